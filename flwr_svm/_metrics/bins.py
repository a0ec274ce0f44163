"""Curves and their areas from histograms of decision values, which add up over sites.

The idea is Cormode and Markov's (arXiv 2210.12526).
"""

from dataclasses import dataclass, replace

import numpy as np

from .._protocol.spec import Sparse
from .._utils.typing import Array

FINE_BINS = 2**16
MAX_CELLS = 2**22  # in the histograms of all classes together
# A narrow kernel leaves most new rows within a hair of the intercept. So half of the
# bins are spaced logarithmically around it, between these two distances.
_NEAREST = 1e-20
_FARTHEST = 1e3
_ALMOST_ONE = 1 - 1e-12
_MAX_VALUE = 1e150  # Its square is still finite.


def n_value_columns(n_classes: int) -> int:
    """Return the number of decision values a row has: one a class, but one for two."""
    return n_classes if n_classes > 2 else 1


def _softsign(values: Array) -> Array:
    """Map the real line onto (-1, 1), keeping the order."""
    return np.asarray(values / (1 + np.abs(values)))


def _inverse_softsign(values: Array) -> Array:
    """Map (-1, 1) back onto the real line."""
    return np.asarray(values / (1 - np.abs(values)))


@dataclass(frozen=True)
class Bins:
    """Bins for decision values, which depend on no site's rows.

    Each column of values has two histograms: of the rows of its class, and of the rest.

    Attributes
    ----------
    n_classes : int
        The number of classes.
    are_votes : bool
        Whether the values are `SVC`'s one against the rest: a number of votes, plus a
        confidence that breaks ties. Each number of votes then has its own run of bins,
        and the last three attributes are about the confidence.
    n_bins : int
        The number of bins in each histogram.
    intercept : ndarray of shape (n_columns,), float or None
        The value of a row far from all others, around which the bins are very fine.
    centre, scale : ndarray of shape (n_columns,) or float
        Where most values lie, and how far they spread.
    """

    n_classes: int
    are_votes: bool
    n_bins: int
    intercept: Array | float | None = None
    centre: Array | float = 0.0
    scale: Array | float = 1.0

    @classmethod
    def fine(
        cls, n_classes: int, are_votes: bool, intercept: Array | float | None
    ) -> "Bins":
        """Return as many bins as memory allows, up to `FINE_BINS`."""
        n_bins = min(FINE_BINS, MAX_CELLS // (2 * n_classes))
        return cls(n_classes, are_votes, n_bins, intercept)

    def around(self, values: Array) -> "Bins":
        """Return bins centred and scaled on values of shape (n_rows, n_columns)."""
        _, confidence = self._split_votes(values)
        spread = confidence.std(axis=0)
        scale = np.where(spread > 0, spread, 1.0)
        return replace(self, centre=confidence.mean(axis=0), scale=scale)

    @property
    def n_columns(self) -> int:
        """The number of decision values that a row has."""
        return n_value_columns(self.n_classes)

    @property
    def kind(self) -> Sparse:
        """The entry in a `Spec` for the result of `count`."""
        return Sparse((self.n_columns * 2 * self.n_bins,))

    def bins(self, values: Array) -> Array:
        """Return the bin of each decision value, in an array of the same shape."""
        votes, confidence = self._split_votes(values)
        position = (1 + _softsign((confidence - self.centre) / self.scale)) / 2
        if self.intercept is not None:
            gaps = np.clip(confidence - self.intercept, -_FARTHEST, _FARTHEST)
            log_gaps = np.arcsinh(gaps / _NEAREST) / np.arcsinh(_FARTHEST / _NEAREST)
            position = (position + (1 + log_gaps) / 2) / 2
        size = self._bins_per_vote
        within = np.clip(position * size, 0, size - 1).astype(np.int64)
        return np.asarray(votes * size + within)

    def centres(self) -> Array:
        """Return the value at each bin's middle, of shape (n_bins, n_columns).

        This holds only for bins that have no `intercept`.
        """
        size = self._bins_per_vote
        votes, within = np.divmod(np.arange(self.n_bins)[:, None], size)
        standard = _inverse_softsign(2 * (within + 0.5) / size - 1)
        values = np.zeros(self.n_columns) + self.centre + self.scale * standard
        return np.asarray(votes + _softsign(values) / 3 if self.are_votes else values)

    def values_in(self, bins: Array) -> Array:
        """Return a decision value within or next to each of these bins.

        This holds only for one column of values.
        """
        grid = replace(self, intercept=None).centres()[:, 0]
        return np.asarray(np.interp(bins, self.bins(grid), grid))

    @property
    def _bins_per_vote(self) -> int:
        return self.n_bins // self.n_classes if self.are_votes else self.n_bins

    def _split_votes(self, values: Array) -> tuple[Array, Array]:
        """Take apart `SVC`'s votes and its confidence. Other values have 0 votes."""
        values = np.clip(np.nan_to_num(values), -_MAX_VALUE, _MAX_VALUE)
        if not self.are_votes:
            return np.zeros(values.shape, np.int64), values
        votes = np.clip(np.round(values), 0, self.n_classes - 1).astype(np.int64)
        # `SVC` adds a third of the confidence's softsign to the votes.
        softsign = np.clip(3 * (values - votes), -_ALMOST_ONE, _ALMOST_ONE)
        return votes, _inverse_softsign(softsign)

    def histograms(self, values: Array, codes: Array, weights: Array) -> Array:
        """Add up the weights of rows, in dense histograms.

        Parameters
        ----------
        values : ndarray of shape (n_rows, n_columns)
            Decision values.
        codes : ndarray of shape (n_rows,)
            The true class indices.
        weights : ndarray of shape (n_rows,)
            The rows' weights.

        Returns
        -------
        histograms : ndarray of shape (n_columns, 2, n_bins)
            For each column, of the other classes' rows and then of its own class's.
        """
        indices = self._flat_indices(values, codes).ravel()
        totals = np.bincount(indices, weights.repeat(self.n_columns), *self.kind.shape)
        return totals.astype(np.float64).reshape(self.n_columns, 2, self.n_bins)

    def _flat_indices(self, values: Array, codes: Array) -> Array:
        """Return the index of each value in the flattened `histograms`."""
        columns = np.arange(self.n_columns)
        # With two classes, the one column is about the second.
        column_codes = columns + 1 if self.n_classes == 2 else columns
        is_own = codes[:, None] == column_codes
        return np.asarray((2 * columns + is_own) * self.n_bins + self.bins(values))

    def count(self, values: Array, codes: Array, multiplicity: Array) -> Array:
        """Count rows, in sparse histograms.

        Parameters
        ----------
        values : ndarray of shape (n_rows, n_columns)
            Decision values.
        codes : ndarray of shape (n_rows,)
            The true class indices.
        multiplicity : ndarray of shape (n_rows,)
            The number of rows that each stands for.

        Returns
        -------
        counts : ndarray of shape (2, n_filled)
            Indices into the flattened `histograms`, and the count at each.
        """
        indices = self._flat_indices(values, codes).ravel()
        counts = np.repeat(multiplicity, self.n_columns)
        return Sparse.add([np.array([indices, counts], np.int64)])

    def ranking(self, counts: Array, code: int) -> "Ranking":
        """Rank one class against the rest.

        Parameters
        ----------
        counts : ndarray of shape (2, n_filled)
            Sparse histograms, as from `count`.
        code : int
            The index of the positive class.

        Returns
        -------
        ranking : Ranking
        """
        column = 0 if self.n_classes == 2 else code
        histogram, bins = np.divmod(counts[0], self.n_bins)
        is_kept = (histogram // 2 == column) & (counts[1] > 0)
        is_positive = histogram[is_kept] % 2 == 1
        sign = -1  # The highest bin comes first.
        if self.n_classes == 2 and code == 0:  # The column is about the other class.
            is_positive = ~is_positive
            sign = 1
        filled, index = np.unique(sign * bins[is_kept], return_inverse=True)
        sizes = counts[1, is_kept]
        positives = np.bincount(index, sizes * is_positive, len(filled))
        negatives = np.bincount(index, sizes * ~is_positive, len(filled))
        return Ranking(sign * filled, positives, negatives)


@dataclass(frozen=True)
class Ranking:
    """The bins that hold a row, from the one most likely positive to the least.

    The curves and areas are defined only if `has_both`.

    Attributes
    ----------
    bins : ndarray of shape (n_filled,)
        The indices of the bins.
    positives, negatives : ndarray of shape (n_filled,)
        The number of rows in each, of the positive class and of the others.
    """

    bins: Array
    positives: Array
    negatives: Array

    @property
    def has_both(self) -> bool:
        """Whether there are both positive and negative rows."""
        return bool(self.positives.any() and self.negatives.any())

    def roc_auc(self) -> tuple[float, float]:
        """Return the area under the ROC curve, and DeLong's estimate of its variance.

        The variance is 0 unless there are two or more rows of each side.
        """
        positives = self.positives
        negatives = self.negatives
        n_positive = positives.sum()
        n_negative = negatives.sum()
        # By bin, the share of the other side that is ranked correctly. Ties count half.
        negatives_below = 1 - (np.cumsum(negatives) - negatives / 2) / n_negative
        positives_above = (np.cumsum(positives) - positives / 2) / n_positive
        area = float(positives @ negatives_below / n_positive)
        if min(n_positive, n_negative) < 2:
            return area, 0.0
        of_positives = positives @ (negatives_below - area) ** 2 / n_positive
        of_negatives = negatives @ (positives_above - area) ** 2 / n_negative
        variance = of_positives / (n_positive - 1) + of_negatives / (n_negative - 1)
        return area, float(variance)

    def average_precision(self) -> float:
        """Return the mean, over the positive rows, of the precision at their bins."""
        _, precision = self.precision_recall()
        return float(self.positives @ precision / self.positives.sum())

    def roc(self) -> tuple[Array, Array]:
        """Return the false and true positive rates, each of shape (n_filled + 1,)."""
        fpr = np.append(0, np.cumsum(self.negatives) / self.negatives.sum())
        tpr = np.append(0, np.cumsum(self.positives) / self.positives.sum())
        return fpr, tpr

    def precision_recall(self) -> tuple[Array, Array]:
        """Return the recall and then the precision, each of shape (n_filled,)."""
        tp = np.cumsum(self.positives)
        fp = np.cumsum(self.negatives)
        return tp / tp[-1], tp / (tp + fp)
