"""The program that validates: by folds, by leaving out a site, and each site alone."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..._config.options import ALONE, CV, SITE_OUT
from ..._federation.program import Program, Replies, gather
from ..._metrics.base import Scorer, Scores
from ..._metrics.calibration import N_FOLDS
from ..._protocol.message import section
from ..._protocol.spec import add_sums, read_sums
from ..base import Run
from .held_out import HeldOutModels
from .local import local_scorer
from .queries import FoldScores, SiteScores

NO_MODEL = "the other sites' rows give no model of all the classes"
WITHHELD = "its policy lets no histograms of its scores out; they need allow_sums"


@dataclass
class Validation:
    """The report's `validation`, and the curves of any cross-validation."""

    results: dict[str, Any] = field(default_factory=dict)
    curves: dict[str, Any] = field(default_factory=dict)


def validate(run: Run, held_out: HeldOutModels) -> Program[Validation]:
    """Return the figures for each kind of validation that the user asked for."""
    kinds = run.options.validation
    queries = {site: _query(run, held_out, site) for site in held_out.willing_sites}
    replies = yield from gather(queries)

    validation = Validation()
    by_site: dict[str, Scores] = {}
    if CV in kinds or ALONE in kinds:
        scorer = queries[replies.sites[0]].scorer
        overall, by_site = _fold_scores(run, held_out, scorer, replies)
    if CV in kinds:
        sites = {site: by_site[site].as_dict() for site in sorted(by_site)}
        validation.results[CV] = overall.as_dict() | {"sites": sites}
        validation.curves = overall.curves
    for site in run.sites.with_rows:
        query = queries.get(site)
        sums = replies.by_site.get(site)
        silent = _undefined(run, "it did not answer" if query else WITHHELD)
        if SITE_OUT in kinds:
            scores = _scores_of_others(run, query, sums) if sums else silent
            validation.results.setdefault(SITE_OUT, {})[site] = scores.as_dict()
        if ALONE in kinds:
            scores = _scores_alone(run, held_out, sums) if sums else silent
            entry = scores.as_dict()
            entry["federated"] = by_site.get(site, silent).as_dict()
            validation.results.setdefault(ALONE, {})[site] = entry

    held_out.note_absent(replies.sites)
    if run.sites.total.weights is not None:
        held_out.notes.append("The scores count each row once, whatever its weight.")
    if run.options.tune:
        held_out.notes.append(
            "The validation is optimistic: the tuning chose its settings on the "
            "same rows."
        )
    return validation


def _query(run: Run, held_out: HeldOutModels, site: str) -> FoldScores:
    kinds = run.options.validation
    fields = held_out.fields_for(site)
    fields["sigmoids"] = run.progress.sigmoids
    if set(kinds) == {CV}:
        return FoldScores(**fields)
    return SiteScores(
        **fields,
        with_folds=CV in kinds or ALONE in kinds,
        with_others=SITE_OUT in kinds,
        others=held_out.without(site) if SITE_OUT in kinds else None,
        own_params=run.params if ALONE in kinds else None,
    )


def _fold_scores(
    run: Run, held_out: HeldOutModels, scorer: Scorer, replies: Replies
) -> tuple[Scores, dict[str, Scores]]:
    """Return the cross-validated scores, and each site's if they can be read."""
    parts = {site: [section(sums, "cv")] for site, sums in replies.by_site.items()}
    everyone = [section(replies.totals, "cv")]
    for site in sorted(parts.keys() & held_out.pooled.keys()):
        pooled = read_sums(scorer.spec, scorer.sums(held_out.pooled[site]))
        parts[site].append(pooled)
        everyone.append(pooled)
    total = run.sites.total
    small = total.classes[total.counts < N_FOLDS].tolist()
    if small:
        reason = f"the classes {small} have too few rows for {N_FOLDS} folds"
        undefined = _undefined(run, reason)
        return undefined, dict.fromkeys(parts, undefined)
    positive = run.positive_among(held_out.svm.classes)
    by_site = {
        site: scorer.evaluate(add_sums(scorer.spec, own), positive)
        for site, own in parts.items()
    }
    return scorer.evaluate(add_sums(scorer.spec, everyone), positive), by_site


def _scores_of_others(
    run: Run, query: FoldScores | None, sums: dict[str, Any]
) -> Scores:
    assert isinstance(query, SiteScores)
    if query.others is None:
        return _undefined(run, NO_MODEL)
    positive = run.positive_among(query.svm.classes)
    return query.scorer_of_others.evaluate(section(sums, "others"), positive)


def _scores_alone(run: Run, held_out: HeldOutModels, sums: Mapping[str, Any]) -> Scores:
    positive = run.positive_among(held_out.svm.classes)
    scores = local_scorer(held_out.svm).evaluate(section(dict(sums), "alone"), positive)
    if scores.n_rows:
        return scores
    if run.task.has_classes:
        return _undefined(
            run, f"it has one class, or one too small for {N_FOLDS} folds"
        )
    return _undefined(run, f"it has too few rows for {N_FOLDS} folds")


def _undefined(run: Run, reason: str) -> Scores:
    scores = Scores()
    scores.leave_out(reason, *run.task.scores)
    return scores
