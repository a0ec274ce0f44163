"""Permutation importance: how much worse a score gets when a column is shuffled.

A site shuffles among its own rows, and sends one number for each column and score. The
values of shuffled rows stay there, since rows could be rebuilt from them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from scipy.sparse import issparse

from .._protocol.codec import Naturals
from .._protocol.message import MalformedError, Message, compose
from .._protocol.spec import Counts, Reals, Spec
from .._utils.matrices import dense
from .._utils.typing import Array
from .base import Predictions
from .bins import Ranking
from .scored_rows import ScoredRows

MAX_COLUMNS = 500
# A site takes a sample of at most so many rows. With fewer, it shuffles each column
# again, until it has scored so many or has done so `MAX_REPEATS` times.
N_ROWS_SCORED = 2000
MAX_REPEATS = 10
_TOO_MANY = "it asks for the importance of too many columns"


@dataclass(frozen=True)
class Importance:
    """The columns to shuffle, in the order of their features.

    Attributes
    ----------
    columns : list of str
    widths : ndarray of shape (n_columns,)
        The number of features of each, which are shuffled together.
    n_classes : int
        1 in regression.
    """

    columns: list[str]
    widths: Annotated[Array, Naturals(None)]
    n_classes: int

    def __post_init__(self) -> None:
        if not len(self.widths) == len(self.columns) <= MAX_COLUMNS:
            raise MalformedError(_TOO_MANY)

    @property
    def scores(self) -> list[str]:
        """The scores to measure. The first that some site has is reported."""
        if self.n_classes == 1:
            return ["mae"]
        return ["roc_auc", "accuracy"] if self.n_classes == 2 else ["accuracy"]

    @property
    def spec(self) -> Spec:
        """By score: the rows that have it, and their number times each worsening."""
        n_scores = len(self.scores)
        return {
            "n_rows": Counts((n_scores,)),
            "worsening": Reals((n_scores, len(self.columns))),
        }

    def sums(self, scored: ScoredRows, min_count: int) -> Message:
        """Compute one site's sums, without its classes of under `min_count` rows."""
        scored = scored.without_small_classes(min_count)
        worsening = np.full((len(self.scores), len(self.columns)), np.nan)
        if len(scored) > 1:
            worsening = self._worsening(scored)
        n_rows = len(scored) * ~np.isnan(worsening).any(axis=1)
        weighted = n_rows[:, None] * np.nan_to_num(worsening)
        return compose(n_rows=n_rows.astype(np.int64), worsening=weighted)

    def evaluate(self, total: Mapping[str, Any]) -> tuple[str | None, dict[str, float]]:
        """Return the score's name, and by column the sites' mean worsening of it."""
        for index, score in enumerate(self.scores):
            if total["n_rows"][index]:
                means = total["worsening"][index] / total["n_rows"][index]
                return score, dict(zip(self.columns, means.tolist(), strict=True))
        return None, {}

    def _worsening(self, scored: ScoredRows) -> Array:
        """Return an array of shape (n_scores, n_columns), with NaN where undefined."""
        rng = np.random.default_rng(0)
        sample = scored[np.sort(rng.permutation(len(scored))[:N_ROWS_SCORED])]
        n_repeats = min(MAX_REPEATS, N_ROWS_SCORED // len(sample))
        orders = [rng.permutation(len(sample)) for _ in range(n_repeats)]
        classes = sample.svm.classes
        if issparse(sample.rows.X) and sample.rows.X.shape[1] > MAX_COLUMNS:
            raise MalformedError(_TOO_MANY)
        X = dense(sample.rows.X)
        ends = np.cumsum(self.widths)
        shuffled = X.copy()
        losses = np.zeros((len(self.scores), len(self.columns)))
        for index, features in enumerate(map(slice, ends - self.widths, ends)):
            for order in orders:
                shuffled[:, features] = X[order, features]
                losses[:, index] += self._losses(sample.predict(shuffled), classes)
            shuffled[:, features] = X[:, features]
        baseline = self._losses(sample.predict(X), classes)
        return np.asarray(losses / n_repeats - baseline[:, None])

    def _losses(self, rows: Predictions, classes: Array) -> Array:
        """Return each of `scores`, with the sign by which more is worse."""
        codes = rows.y.codes_in(classes)
        return np.array([_LOSSES[score](rows, codes) for score in self.scores])


def _absolute_error(rows: Predictions, codes: Array) -> float:
    return float(np.abs(rows.y.values() - rows.values[:, 0]).mean())


def _error_rate(rows: Predictions, codes: Array) -> float:
    return float(np.mean(rows.predicted != codes))


def _area_above_curve(rows: Predictions, codes: Array) -> float:
    levels, places = np.unique(-rows.values[:, 0], return_inverse=True)
    positives = np.bincount(places, codes == 1)
    negatives = np.bincount(places, codes == 0)
    ranking = Ranking(levels, positives, negatives)
    return 1 - ranking.roc_auc()[0] if ranking.has_both else np.nan


_LOSSES = {
    "mae": _absolute_error,
    "accuracy": _error_rate,
    "roc_auc": _area_above_curve,
}
