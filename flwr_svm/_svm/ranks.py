"""Curves and their areas from histograms of decision values, which add up over sites.

The idea is Cormode and Markov's (arXiv 2210.12526).
"""

from dataclasses import dataclass

import numpy as np

from .._protocol.layout import Sparse
from .._utils.typing import Array

FINE_BINS, MAX_CELLS = 2**16, 2**22
# A narrow kernel leaves most new rows within a hair of the intercept. Half of a fine
# grid is logarithmic around that, from this distance outwards.
_NEAREST, _FARTHEST = 1e-20, 1e3


@dataclass(frozen=True)
class Grid:
    """Public bins for decision values: one column for two classes, else one each."""

    n_classes: int
    are_votes: bool  # whether the values are `SVC`'s one against the rest
    n_bins: int
    intercept: float | None = None

    @classmethod
    def fine(cls, n_classes: int, are_votes: bool, intercept: float | None) -> "Grid":
        n_bins = min(FINE_BINS, MAX_CELLS // (2 * n_classes))
        return cls(n_classes, are_votes, n_bins, intercept)

    @property
    def n_columns(self) -> int:
        return self.n_classes if self.n_classes > 2 else 1

    @property
    def kind(self) -> Sparse:
        return Sparse((self.n_columns * 2 * self.n_bins,))

    def bins(self, values: Array) -> Array:
        values = np.nan_to_num(values, posinf=1e300, neginf=-1e300)
        if self.are_votes:
            places = (values + 0.5) / self.n_classes
        else:
            places = (1 + values / (1 + np.abs(values))) / 2
        if self.intercept is not None:
            gaps = np.clip(values - self.intercept, -_FARTHEST, _FARTHEST)
            near = np.arcsinh(gaps / _NEAREST) / np.arcsinh(_FARTHEST / _NEAREST)
            places = (places + (1 + near) / 2) / 2
        return np.clip(places * self.n_bins, 0, self.n_bins - 1).astype(np.int64)

    def centres(self, bins: Array) -> Array:
        """Undo `bins`, for a grid without an intercept."""
        places = (bins + 0.5) / self.n_bins
        if self.are_votes:
            return places * self.n_classes - 0.5
        return np.asarray((2 * places - 1) / (1 - np.abs(2 * places - 1)))

    def count(self, values: Array, codes: Array, copies: Array) -> Array:
        """Count rows by column, by whether they are of its class, and by bin."""
        columns = np.arange(self.n_columns)
        is_own = codes[:, None] == columns + (self.n_classes == 2)
        places = (2 * columns + is_own) * self.n_bins + self.bins(values)
        counts = np.repeat(copies, self.n_columns)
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

    def roc_auc(self) -> tuple[float, float | None]:
        """Return the area, and DeLong's variance if each side has two rows."""
        p, n = self.positives, self.negatives
        below = 1 - (np.cumsum(n) - n / 2) / n.sum()  # a positive's share of negatives
        above = (np.cumsum(p) - p / 2) / p.sum()
        area = float(p @ below / p.sum())
        if min(p.sum(), n.sum()) < 2:
            return area, None
        parts = ((p, below), (n, above))
        variance = sum(w @ (v - area) ** 2 / w.sum() / (w.sum() - 1) for w, v in parts)
        return area, float(variance)

    def average_precision(self) -> tuple[float, float]:
        """Return the area, and a variance as if it were a share of the positives."""
        n_positive = self.positives.sum()
        area = float(self.positives @ self.precision_recall()[1] / n_positive)
        return area, area * (1 - area) / n_positive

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
