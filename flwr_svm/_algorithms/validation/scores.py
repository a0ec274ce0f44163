"""The program that validates: by folds, by leaving out a site, and each site alone."""

from dataclasses import replace

from ..._config.options import ALONE, CV, SITE_OUT
from ..._federation.program import Program, Replies, gather
from ..._federation.query import Folds
from ..._metrics.base import Scores
from ..._metrics.breakdown import Breakdown
from ..._metrics.calibration import N_FOLDS
from ..._protocol.message import section
from ..base import Run
from .held_out import HeldOutModels
from .local import local_scorer
from .queries import FoldScores, SiteScores
from .results import Validation

NO_MODEL = "the other sites' rows give no model of all the classes"
WITHHELD = "its policy lets no histograms of its scores out; they need allow_sums"
KEPT = "it keeps its scores in its own log; to show them it must set allow_site_scores"


def validate(
    run: Run, held_out: HeldOutModels, breakdown: Breakdown, validation: Validation
) -> Program[None]:
    """Enter each kind of validation but the holdout, and `breakdown`'s scores."""
    kinds = run.options.validation
    queries = _queries(run, held_out, breakdown)
    replies = yield from gather(queries)
    held_out.note_absent(replies.sites)

    query = queries[replies.sites[0]]
    by_site: dict[str, Scores] = {}
    if query.folds:
        validation.n_folds = query.folds.n_folds
        validation.is_nested = held_out.is_nested
        overall, by_site = _fold_scores(run, query, replies)
        if CV in kinds:
            validation.enter(CV, overall, by_site)
        if breakdown and overall.n_rows:
            validation.breakdown = breakdown.evaluate(
                query.scorer, replies.totals, query.positive, run.sites.min_count
            )
    alone = _scores_alone(run, query, replies) if ALONE in kinds else {}
    for site in run.sites.with_rows:
        reason = _why_silent(run, site, queries, replies)
        silent = Scores.all_undefined(reason, run.task.scores)
        if SITE_OUT in kinds:
            scores = silent
            if site in replies.by_site:
                scores = _scores_of_others(run, queries[site], replies, site)
            validation.results.setdefault(SITE_OUT, {})[site] = scores.as_dict()
        if ALONE in kinds:
            entry = alone.get(site, silent).as_dict()
            entry["federated"] = by_site.get(site, silent).as_dict()
            validation.results.setdefault(ALONE, {})[site] = entry
    if run.options.tune:
        held_out.notes += _tuning_notes(kinds, validation.is_nested)


def _queries(
    run: Run, held_out: HeldOutModels, breakdown: Breakdown
) -> dict[str, FoldScores]:
    kinds = run.options.validation
    svm = held_out.svm
    models = held_out.for_validation() if CV in kinds or ALONE in kinds else []
    query = FoldScores(
        svm,
        models,
        run.progress.sigmoids,
        run.positive_among(svm.classes),
        breakdown,
        own_params=run.params if ALONE in kinds else None,
        folds=Folds(len(models), svm.classes) if models else None,
    )
    is_by_site = SITE_OUT in kinds or ALONE in kinds
    if run.options.secure_aggregation or not is_by_site:
        return dict.fromkeys(held_out.willing_sites, query)
    by_site = SiteScores(**vars(query), with_others=SITE_OUT in kinds, others=None)
    if SITE_OUT not in kinds:
        return dict.fromkeys(held_out.willing_sites, by_site)
    return {
        site: replace(by_site, others=held_out.without(site))
        for site in held_out.willing_sites
    }


def _fold_scores(
    run: Run, query: FoldScores, replies: Replies
) -> tuple[Scores, dict[str, Scores]]:
    """Return the cross-validated scores, and those of each site that shows its own."""
    total = run.sites.total
    small = total.classes[total.counts < N_FOLDS].tolist()
    if small:
        reason = f"the classes {small} have too few rows for {N_FOLDS} folds"
        scores = Scores.all_undefined(reason, run.task.scores)
        return scores, dict.fromkeys(replies.by_site, scores)
    by_site = run.sites.own_scores_on(CV)
    for site, sums in replies.by_site.items():
        by_site[site] = query.scorer.evaluate(section(sums, CV), query.positive)
    overall = query.scorer.evaluate(section(replies.totals, CV), query.positive)
    return overall, by_site


def _scores_of_others(
    run: Run, query: FoldScores, replies: Replies, site: str
) -> Scores:
    assert isinstance(query, SiteScores)
    if query.others is None:
        return Scores.all_undefined(NO_MODEL, run.task.scores)
    sums = section(replies.by_site[site], "others")
    return query.scorer_of_others.evaluate(sums, query.positive)


def _scores_alone(run: Run, query: FoldScores, replies: Replies) -> dict[str, Scores]:
    by_site = run.sites.own_scores_on(ALONE)
    scorer = local_scorer(query.svm)
    for site, sums in replies.by_site.items():
        by_site[site] = scorer.evaluate(section(sums, "alone"), query.positive)
    reason = f"it has too few rows for {N_FOLDS} folds"
    if run.task.has_classes:
        reason = f"it has one class, or one too small for {N_FOLDS} folds"
    for site in replies.by_site.keys() | run.sites.own_scores.keys():
        if site not in by_site or not by_site[site].n_rows:
            by_site[site] = Scores.all_undefined(reason, run.task.scores)
    return by_site


def _why_silent(
    run: Run, site: str, queries: dict[str, FoldScores], replies: Replies
) -> str:
    """Say why a site would have no scores of its own."""
    if site in run.sites.own_scores or site in replies.by_site:
        return "it has too few rows"
    if site in replies.sites:
        return KEPT
    return "it did not answer" if site in queries else WITHHELD


def _tuning_notes(kinds: list[str], is_nested: bool) -> list[str]:
    flattered = [SITE_OUT, ALONE] if is_nested else [CV, SITE_OUT, ALONE]
    named = [kind for kind in flattered if kind in kinds]
    if not named:
        return []
    return [
        f"The validation by {named} is optimistic: the tuning chose its settings on "
        "the same rows."
    ]
