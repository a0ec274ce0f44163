"""From what the server holds to the report."""

from dataclasses import replace
from typing import Any

from .._algorithms.base import Method
from .._algorithms.tuning.base import Search
from .._algorithms.tuning.scoreboard import Scoreboard
from .._config.options import TEST
from .._metrics.breakdown import BreakdownScores
from .._model.attributes import largest_weights
from .._preprocessing.statistics import DataStatistics
from .._report.fields import CandidateReport, SiteReport, TuningReport, versions
from .._report.report import Report
from .._svm.dual import DualModel
from .audit import withholding_notes
from .breakdown import source_of
from .budget import LOST_STEP, Budget
from .cohort import describe_columns, describe_outcome
from .evaluation import Evaluation
from .job import Job


def round_figures(job: Job) -> dict[str, Any]:
    """Return the fields of a round's report that show how far the run has come."""
    if job.method is None:
        return {}
    progress = job.run.progress
    svm = progress.svm
    return {
        "pool_size": progress.pool_size,
        "n_support": int(svm.is_support.sum()) if isinstance(svm, DualModel) else 0,
        "loss": progress.loss,
        "epsilon": job.budget.epsilon if job.budget else None,
    }


def build_report(job: Job, status: str, evaluation: Evaluation) -> Report:
    """Return the account of the run so far. `status` holds until the training ends."""
    report = Report(
        method=job.run.options.method,
        task=job.run.task.name,
        status=status,
        settings=dict(job.settings),
        versions=dict(versions()),
        missing_sites=list(job.roster.missing),
        warnings=list(job.notes),
        secure_aggregation=job.keyring.report if job.keyring else None,
    )
    if job.method is None:
        report.method = "evaluation"
        report.status = "Scored a saved model."
        report.privacy = (
            "Only confusion counts and histograms of scores leave the sites."
        )
        report.warnings += withholding_notes(job.roster)
    else:
        _add_sites(report, job)
        if job.search:
            _add_tuning(report, job, job.search)
        _add_training(report, job, job.method)
        if job.verdict and not job.budget:
            _add_cohort(report, job)
        report.privacy = _privacy(job, job.method)
    if job.budget:
        _add_budget(report, job, job.budget)
    _add_validation(report, job)
    evaluation.fill(report)
    if evaluation.breakdown:
        _add_breakdown(report, evaluation.breakdown, TEST)
    elif job.validation.breakdown:
        _add_breakdown(report, job.validation.breakdown, source_of(job))
    if report.secure_aggregation:
        shown = sorted(job.run.sites.own_scores)
        report.secure_aggregation = replace(report.secure_aggregation, own_scores=shown)
    job.history.fill(report, job.roster.name_of)
    return report


def _add_sites(report: Report, job: Job) -> None:
    sites = job.run.sites
    if job.state.schema:
        report.warnings += [found.text for found in job.comparison.differences()]
    report.warnings += withholding_notes(job.roster) + job.state.notes
    report.n_sites = len(_trainers(job))
    if sites.summed:
        report.n_rows = sites.summed.n_rows
    if sites.sizes_are_secret:
        return
    for site, statistics in sites.statistics.items():
        report.per_site[site] = SiteReport(n_rows=statistics.n_rows)
    report.n_rows = sum(own.n_rows for own in _taking_part(job).values())


def _trainers(job: Job) -> list[str]:
    """Return the sites that may have rows, less any lost before its first step."""
    unheard = job.roster.missing.keys() - job.history.steps.by_site.keys()
    return [site for site in job.run.sites.with_rows if site not in unheard]


def _taking_part(job: Job) -> dict[str, DataStatistics]:
    """Return the statistics of each site whose rows count; under masks, their total."""
    sites = job.run.sites
    if sites.summed:
        return {"all sites": sites.summed}
    return {site: sites.statistics[site] for site in _trainers(job)}


def _add_cohort(report: Report, job: Job) -> None:
    sites = _taking_part(job)
    if sites:
        report.min_count = job.roster.min_class_rows
        report.outcome = describe_outcome(job, sites)
        report.cohort = describe_columns(job, sites)


def _add_tuning(report: Report, job: Job, search: Search[Any]) -> None:
    state = job.state.tuning
    candidates = []
    best = None
    if state:
        board: Scoreboard = state.board
        candidates = [
            CandidateReport(
                params=each.values, score=each.score, pruned_in=each.pruned_in or None
            )
            for each in board.candidates
        ]
        best = board.best if board.is_finished else None
        report.warnings += search.notes(state)
    report.tuning = TuningReport(
        method=search.tuning.method,
        scoring=search.tuning.scoring,
        cv=search.tuning.cv,
        best_params=best.values if best else None,
        best_score=best.score if best else None,
        candidates=candidates,
    )


def _add_training(report: Report, job: Job, method: Method[Any]) -> None:
    progress = job.run.progress
    report.warnings += progress.notes
    report.n_landmarks = progress.n_landmarks
    report.kernel_explained = progress.kernel_explained
    report.settings["max_rounds"] = job.max_rounds
    if progress.sigmoids is not None:
        report.settings["probability"] = True
    if job.verdict:
        report.status = job.verdict.status
        report.converged = job.verdict.converged
        report.certified = job.verdict.certified
        if progress.svm and job.run.params.kernel == "linear":
            report.weights = largest_weights(job.model)
    gone = [site for site in job.roster.unreturned if site in report.missing_sites]
    if gone:
        report.warnings.append(
            f"This run resumed without {gone}, but the checkpoint and the model "
            "still hold the rows or sums that came from there. To withdraw a site, "
            "delete the checkpoint and train anew."
        )


def _add_validation(report: Report, job: Job) -> None:
    validation = job.validation
    report.validation = validation.results
    report.curves = dict(validation.curves)
    report.n_folds = validation.n_folds
    report.is_nested = validation.is_nested
    if not validation.results:
        return
    handshakes = job.roster.handshakes
    trainers = _trainers(job)
    by_row = [site for site in trainers if not handshakes[site].has_groups]
    by_row = [site for site in by_row if site not in job.study.validators]
    report.folds_by_person = not by_row
    if by_row and any(handshakes[site].has_groups for site in trainers):
        report.warnings.append(
            f"The sites {by_row} have no `groups`, so each of their rows was taken for "
            "another person. If one person has several, the scores are optimistic."
        )


def _add_breakdown(report: Report, found: BreakdownScores, source: str | None) -> None:
    report.warnings += found.notes
    if found.subgroups:
        report.subgroups = found.subgroups
        report.subgroup_source = source
    if found.importance:
        report.importance = found.importance
        report.importance_score = found.importance_score
        report.importance_source = source


def _add_budget(report: Report, job: Job, budget: Budget) -> None:
    report.epsilon = budget.epsilon
    report.delta = budget.privacy.delta
    report.privacy_unit = _privacy_unit(job)
    if budget.has_lost_steps:
        report.warnings.append(LOST_STEP)
    run = job.run
    if job.verdict and run.options.probability and run.progress.sigmoids is None:
        report.warnings.append(
            "The model has no probabilities: the budget for them was lost."
        )


def _privacy_unit(job: Job) -> str:
    """Return "person" only if every site that trains knows its people."""
    handshakes = job.roster.handshakes
    have_groups = {handshakes[site].has_groups for site in job.run.sites.with_rows}
    return "person" if have_groups == {True} else "row"


def _privacy(job: Job, method: Method[Any]) -> str:
    """Say what leaves the sites, and what protects it."""
    roster = job.roster
    if roster.n_hooked:
        return (
            f"{roster.n_hooked} of {len(roster.handshakes)} sites add noise to the "
            "rows that they send. That is a heuristic, and gives no privacy guarantee."
        )
    sentences = [method.privacy]
    if job.budget:
        asked = job.budget.privacy
        epsilon = max(job.budget.epsilon, asked.epsilon)
        sentences.append(
            f"Each {_privacy_unit(job)} has differential privacy at "
            f"epsilon={epsilon:.4g}, delta={asked.delta:g} or better in this run."
        )
    if job.search:
        sentences.append(job.search.privacy)
    return " ".join(sentences)
