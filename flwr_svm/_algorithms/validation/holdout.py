"""The program that scores the model on the people who were kept out of training."""

from ..._config.options import HOLDOUT
from ..._federation.program import Program, federated_sum
from ..._metrics.base import Scores
from ..._metrics.breakdown import Breakdown
from ..._protocol.message import section
from ..base import Run
from .held_out import HeldOutModels
from .queries import HoldoutScores
from .results import Validation

NO_ROWS = "the sites had too few rows to hold any out"


def score_holdout(
    run: Run, held_out: HeldOutModels, breakdown: Breakdown, validation: Validation
) -> Program[None]:
    """Enter the scores, and those of `breakdown`, in `validation`."""
    positive = run.positive_among(held_out.svm.classes)
    query = HoldoutScores(held_out.svm, run.progress.sigmoids, positive, breakdown)
    replies = yield from federated_sum(query, sites=held_out.willing_sites)
    held_out.note_absent(replies.sites)

    scorer = query.scorer
    overall = scorer.evaluate_unseen(section(replies.totals, HOLDOUT), positive)
    if not overall.n_rows:
        validation.enter(HOLDOUT, Scores.all_undefined(NO_ROWS, run.task.scores), {})
        return
    by_site = run.sites.own_scores_on(HOLDOUT)
    for site, sums in replies.by_site.items():
        by_site[site] = scorer.evaluate_unseen(section(sums, HOLDOUT), positive)
    by_site = {site: scores for site, scores in by_site.items() if scores.n_rows}
    validation.enter(HOLDOUT, overall, by_site)
    if breakdown:
        validation.breakdown = breakdown.evaluate(
            scorer, replies.totals, positive, run.sites.min_count
        )
