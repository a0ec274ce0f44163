"""The program that scores a private model on the people that were held out."""

import numpy as np

from ..._federation.program import OutOfRoundsError, Program, federated_sum
from ..._metrics.base import Scores
from ..._privacy.mechanism import ROUNDING
from ..._svm.primal import PrimalModel
from ..._utils.typing import Array
from ..base import Run
from .noisy_scores import scores_from_confusion, scores_from_histograms
from .queries import N_BINS, HeldOutCounts, NoisyConfusion, NoisyRanks, Projection

_N_PROBES = 500
_NO_TOTAL = (
    "the sites that were first asked did not all answer, and to ask others would cost "
    "further epsilon"
)


def score_privately(run: Run) -> Program[Scores]:
    """Spend the held-out people's whole budget on one table of counts."""
    svm = run.progress.svm
    assert isinstance(svm, PrimalModel)
    query = holdout_query(svm)
    try:
        replies = yield from federated_sum(query, shares=[1.0])
    except OutOfRoundsError:
        return Scores.all_undefined(_NO_TOTAL, run.task.scores)
    deviation = ROUNDING * replies.noise
    positive = run.positive_among(svm.classes)
    return scores_from(query, replies.totals["counts"], deviation, positive)


def scores_from(
    query: HeldOutCounts, counts: Array, deviation: float, positive: int | None
) -> Scores:
    """Return the scores from a query's total, whose noise has this deviation."""
    if isinstance(query, NoisyRanks):
        n_negative_bins = int(np.sum(query.edges <= 0))
        return scores_from_histograms(counts, n_negative_bins, deviation, positive)
    return scores_from_confusion(counts, deviation, positive)


def holdout_query(svm: PrimalModel) -> HeldOutCounts:
    """Return the query for a model. It follows from the model alone."""
    projection = Projection(svm.landmarks, float(svm.params.gamma), svm.coef)
    if len(svm.classes) > 2:
        return NoisyConfusion(svm.classes, svm.scaling, projection)
    return NoisyRanks(svm.classes, svm.scaling, projection, _bin_edges(svm))


def _bin_edges(svm: PrimalModel) -> Array:
    """Spread the bins over the model's values on made-up rows, with an edge at zero.

    Real rows may lie wider or elsewhere, so the bins grow quickly towards both ends.
    """
    scaling = svm.scaling
    Z = np.random.default_rng(0).normal(size=(_N_PROBES, len(scaling.centre)))
    values = svm.decision_function(scaling.centre + scaling.scale * Z)
    positions = np.linspace(-1, 1, N_BINS + 1)[1:-1]
    spread = 1.5 * values.std() * positions / np.sqrt(1 - positions**2)
    edges = values.mean() + spread
    edges[np.abs(edges).argmin()] = 0
    return np.sort(edges)
