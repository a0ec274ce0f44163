"""Curves and their areas from histograms of decision values, which add up over sites.

The idea is Cormode and Markov's (arXiv 2210.12526).
"""

from dataclasses import dataclass, replace

import numpy as np

from .._protocol.spec import Sparse
from .._utils.typing import Array

FINE_BINS, MAX_CELLS = 2**16, 2**22
# A narrow kernel leaves most new rows within a hair of the intercept. Half of a fine
# grid is logarithmic around that, from this distance outwards.
_NEAREST, _FARTHEST = 1e-20, 1e3
_ALMOST_1 = 1 - 1e-12


def _squashed(values: Array) -> Array:
    return np.asarray(values / (1 + np.abs(values)))


def _stretched(values: Array) -> Array:
    """Undo `_squashed`."""
    return np.asarray(values / (1 - np.abs(values)))


@dataclass(frozen=True)
class Bins:
    """Public bins for decision values: one column for two classes, else one each.

    `intercept`, `centre` and `scale` have an entry for each column. With votes, they
    are about the confidence that breaks a tie between equal numbers of votes.
    """

    n_classes: int
    are_votes: bool  # whether the values are `SVC`'s one against the rest
    n_bins: int
    intercept: Array | float | None = None
    centre: Array | float = 0.0
    scale: Array | float = 1.0

    @classmethod
    def fine(
        cls, n_classes: int, are_votes: bool, intercept: Array | float | None
    ) -> "Bins":
        n_bins = min(FINE_BINS, MAX_CELLS // (2 * n_classes))
        return cls(n_classes, are_votes, n_bins, intercept)

    def around(self, values: Array) -> "Bins":
        """Return the grid that is finest where these decision values lie."""
        _, confidence = self._split(values)
        spread = confidence.std(axis=0)
        scale = np.where(spread > 0, spread, 1.0)
        return replace(self, centre=confidence.mean(axis=0), scale=scale)

    @property
    def n_columns(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1

    @property
    def kind(self) -> Sparse:
        return Sparse((self.n_columns * 2 * self.n_bins,))

    def bins(self, values: Array) -> Array:
        votes, confidence = self._split(values)
        places = (1 + _squashed((confidence - self.centre) / self.scale)) / 2
        if self.intercept is not None:
            gaps = np.clip(confidence - self.intercept, -_FARTHEST, _FARTHEST)
            near = np.arcsinh(gaps / _NEAREST) / np.arcsinh(_FARTHEST / _NEAREST)
            places = (places + (1 + near) / 2) / 2
        size = self._bins_per_vote
        within = np.clip(places * size, 0, size - 1).astype(np.int64)
        return np.asarray(votes * size + within)

    def centres(self) -> Array:
        """Undo `bins` for a grid without an intercept; shape (n_bins, n_columns)."""
        size = self._bins_per_vote
        votes, within = np.divmod(np.arange(self.n_bins)[:, None], size)
        standard = _stretched(2 * (within + 0.5) / size - 1)
        values = np.zeros(self.n_columns) + self.centre + self.scale * standard
        return np.asarray(votes + _squashed(values) / 3 if self.are_votes else values)

    @property
    def _bins_per_vote(self) -> int:
        return self.n_bins // self.n_classes if self.are_votes else self.n_bins

    def _split(self, values: Array) -> tuple[Array, Array]:
        """Take apart `SVC`'s votes and its confidence. Other values have no votes."""
        values = np.clip(np.nan_to_num(values), -1e150, 1e150)
        if not self.are_votes:
            return np.zeros(values.shape, np.int64), values
        votes = np.clip(np.round(values), 0, self.n_classes - 1).astype(np.int64)
        return votes, _stretched(np.clip(3 * (values - votes), -_ALMOST_1, _ALMOST_1))

    def histograms(self, values: Array, codes: Array, weights: Array) -> Array:
        """Add up rows' weights, as `count` does rows; shape (n_columns, 2, n_bins)."""
        places = self._places(values, codes).ravel()
        totals = np.bincount(places, weights.repeat(self.n_columns), *self.kind.shape)
        return totals.astype(np.float64).reshape(self.n_columns, 2, self.n_bins)

    def _places(self, values: Array, codes: Array) -> Array:
        columns = np.arange(self.n_columns)
        is_own = codes[:, None] == columns + (self.n_classes == 2)
        return np.asarray((2 * columns + is_own) * self.n_bins + self.bins(values))

    def count(self, values: Array, codes: Array, multiplicity: Array) -> Array:
        """Count rows by column, by whether they are of its class, and by bin."""
        places = self._places(values, codes)
        counts = np.repeat(multiplicity, self.n_columns)
        return Sparse.add([np.array([places.ravel(), counts], np.int64)])

    def ranking(self, counts: Array, code: int) -> "Ranking":
        """Return a class's rows and the others', from the likeliest bin down."""
        column = 0 if self.n_classes == 2 else code
        group, bins = np.divmod(counts[0], self.n_bins)
        is_kept = (group // 2 == column) & (counts[1] > 0)
        sign = 1 if self.n_classes == 2 and code == 0 else -1
        found, index = np.unique(sign * bins[is_kept], return_inverse=True)
        is_own, sizes = (group[is_kept] % 2 == 1) ^ (sign == 1), counts[1, is_kept]
        own, others = (
            np.bincount(index, sizes * it, len(found)) for it in (is_own, ~is_own)
        )
        return Ranking(sign * found, own, others)


@dataclass(frozen=True)
class Ranking:
    """The bins that hold a row. It needs rows both of the class and of others."""

    bins: Array
    positives: Array
    negatives: Array

    @property
    def has_both(self) -> bool:
        return bool(self.positives.any() and self.negatives.any())

    def roc_auc(self) -> tuple[float, float]:
        """Return the area, and DeLong's variance; 0 unless each side has two rows."""
        p, n = self.positives, self.negatives
        below = 1 - (np.cumsum(n) - n / 2) / n.sum()  # a positive's share of negatives
        above = (np.cumsum(p) - p / 2) / p.sum()
        area = float(p @ below / p.sum())
        if min(p.sum(), n.sum()) < 2:
            return area, 0.0
        parts = ((p, below), (n, above))
        variance = sum(w @ (v - area) ** 2 / w.sum() / (w.sum() - 1) for w, v in parts)
        return area, float(variance)

    def average_precision(self) -> float:
        return float(self.positives @ self.precision_recall()[1] / self.positives.sum())

    def roc(self) -> tuple[Array, Array]:
        """Return the false and the true positive rates."""
        x, y = (
            np.append(0, np.cumsum(it) / it.sum())
            for it in (self.negatives, self.positives)
        )
        return x, y

    def precision_recall(self) -> tuple[Array, Array]:
        """Return the recalls and the precisions."""
        hits = np.cumsum(self.positives)
        return hits / hits[-1], hits / (hits + np.cumsum(self.negatives))
