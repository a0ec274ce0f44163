"""What sites say about their data at set-up, and what that adds up to."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import issparse

from .._protocol.message import (
    FLOATS,
    LABELS,
    MalformedError,
    Message,
    compose,
    take,
    take_counts,
    take_matrix,
    write_matrix,
)
from .._utils.labels import Labels, Values
from .._utils.matrices import (
    NARROW,
    dense,
    filled_columns,
    is_wide,
    narrowed,
    widened,
)
from .._utils.typing import Array
from .._utils.validation import MAX_CLASSES
from .spelling import MAX_FEATURE_VALUE

MAX_FEATURES = 120_000  # Of wider rows, only the filled columns have moments.
_MAX_EXPANDED_CELLS = 2**24  # of sparse rows that are made dense for their moments


@dataclass(frozen=True)
class DataStatistics:
    """The size, classes and moments of one site's data, or of several sites' together.

    Attributes
    ----------
    n_features : int
    classes : ndarray of shape (n_classes,)
        Sorted.
    counts : ndarray of shape (n_classes,)
        Number of rows of each class.
    mean, variance : ndarray of shape (n_features,), (n_columns,) or (1,)
        Of each feature, of each of `columns`, or of all cells at once.
    weights : ndarray of shape (n_classes,) or None
        The sum of each class's sample weights, if rows have any.
    target : ndarray of shape (2,) or None
        In regression, the target's mean and variance.
    columns : ndarray of shape (n_columns,) or None
        The features that have moments, if all others are zero.
    """

    n_features: int
    classes: Array
    counts: Array
    mean: Array = field(default_factory=lambda: np.zeros(1))
    variance: Array = field(default_factory=lambda: np.zeros(1))
    weights: Array | None = None
    target: Array | None = None
    columns: Array | None = None

    @classmethod
    def of(
        cls, X: Array, y: Labels, moments: str, weights: Array | None = None
    ) -> "DataStatistics":
        """Compute the statistics of one site's rows.

        Parameters
        ----------
        X : {ndarray, sparse matrix} of shape (n_samples, n_features)
        y : Labels
        moments : {"features", "cells", "none"}
            Whether to compute a mean and a variance of each feature, of all cells at
            once, or not at all.
        weights : ndarray of shape (n_samples,), default=None

        Returns
        -------
        statistics : DataStatistics
        """
        y = y.present()
        statistics = cls(X.shape[1], y.classes, y.counts)
        if weights is not None and len(y):
            statistics = replace(statistics, weights=np.bincount(y.codes, weights))
        if isinstance(y, Values) and len(y):
            statistics = replace(statistics, target=np.array(moments_of(y.numbers)))
        if moments == "none" or not len(X):
            return statistics
        if moments == "features" and issparse(X) and X.shape[1] > MAX_FEATURES:
            columns = np.union1d(filled_columns(X), [0])
            statistics = replace(statistics, columns=columns)
            X = narrowed(X, columns)
        mean, variance = _moments(X, moments == "features")
        return replace(statistics, mean=mean, variance=variance)

    @classmethod
    def total(cls, parts: Iterable["DataStatistics"]) -> "DataStatistics":
        """Return the statistics of several sites' rows together."""
        parts = [part for part in parts if part.n_rows]
        if not parts:
            return cls(0, np.empty(0), np.empty(0, np.int64))
        classes = np.unique(np.concatenate([part.classes for part in parts]))
        counts = np.zeros(len(classes), np.int64)
        weights = np.zeros(len(classes))
        for part in parts:
            places = classes.searchsorted(part.classes)
            counts[places] += part.counts
            weights[places] += part.totals
        columns = None
        if any(part.columns is not None for part in parts):
            columns = np.unique(np.concatenate([part.moment_columns for part in parts]))
            parts = [part._of_columns(columns) for part in parts]
        sizes = np.array([part.n_rows for part in parts])
        mean, variance = pooled_moments(
            sizes[:, None],
            np.array(np.broadcast_arrays(*(part.mean for part in parts))),
            np.array(np.broadcast_arrays(*(part.variance for part in parts))),
        )
        total = cls(
            parts[0].n_features, classes, counts, mean, variance, columns=columns
        )
        if any(part.weights is not None for part in parts):
            total = replace(total, weights=weights)
        targets = [part.target for part in parts if part.target is not None]
        if len(targets) == len(parts):
            target = pooled_moments(sizes, *np.transpose(targets))
            total = replace(total, target=np.array(target))
        return total

    @property
    def totals(self) -> Array:
        """The total weight of each class."""
        return self.counts if self.weights is None else self.weights

    @property
    def for_params(self) -> tuple[int, float, Array | None]:
        """The arguments of `Params.resolved`: width, variance and target's moments."""
        return self.n_features, self.cell_variance, self.target

    @property
    def cell_variance(self) -> float:
        """The variance of all cells at once, which `gamma="scale"` needs."""
        if self.columns is None:
            return float(self.variance.mean() + self.mean.var())
        return float(self.mean_square - (self.mean.sum() / self.n_features) ** 2)

    @property
    def mean_square(self) -> float:
        """The mean of all cells' squares."""
        n_columns = len(self.mean) if self.columns is None else self.n_features
        return float((self.variance + self.mean**2).sum() / n_columns)

    @property
    def moment_columns(self) -> Array:
        """The features that `mean` and `variance` are of, if they are by feature."""
        return np.arange(len(self.mean)) if self.columns is None else self.columns

    def _of_columns(self, columns: Array) -> "DataStatistics":
        """Give moments for these columns, which must include its own."""
        mean, variance = np.zeros((2, len(columns)))
        places = columns.searchsorted(self.moment_columns)
        mean[places], variance[places] = self.mean, self.variance
        return replace(self, mean=mean, variance=variance, columns=columns)

    @cached_property
    def n_rows(self) -> int:
        """The number of rows of all classes."""
        return int(self.counts.sum())

    def of_classes(self, classes: Array) -> "DataStatistics":
        """Keep the counts of these classes alone, and the moments of all rows."""
        kept = np.isin(self.classes, classes)
        weights = None if self.weights is None else self.weights[kept]
        return replace(
            self, classes=self.classes[kept], counts=self.counts[kept], weights=weights
        )

    def widened(self, n_features: int) -> "DataStatistics":
        """Add columns of zeros, up to this number of features."""
        is_by_column = self.columns is not None or len(self.mean) == self.n_features
        if is_by_column and n_features > MAX_FEATURES:
            return replace(self, n_features=n_features, columns=self.moment_columns)
        if is_by_column:
            padding = (0, n_features - len(self.mean))
            mean = np.pad(self.mean, padding)
            variance = np.pad(self.variance, padding)
        else:
            share = self.n_features / n_features
            mean = share * self.mean
            variance = share * (self.variance + (1 - share) * self.mean**2)
        return replace(self, n_features=n_features, mean=mean, variance=variance)

    def matches(self, other: "DataStatistics") -> bool:
        """Tell whether classes and counts are equal, and moments nearly so."""
        if not np.array_equal(self.moment_columns, other.moment_columns):
            columns = np.union1d(self.moment_columns, other.moment_columns)
            return self._of_columns(columns).matches(other._of_columns(columns))
        return (
            np.array_equal(self.classes, other.classes)
            and np.array_equal(self.counts, other.counts)
            and np.allclose([self.mean, self.variance], [other.mean, other.variance])
        )

    def to_message(self) -> Message:
        """Return the arrays that a site sends. Mostly zero moments are sparse."""
        message = compose(
            n_features=self.n_features, classes=self.classes, counts=self.counts
        )
        is_mostly_zero = len(self.mean) > 2 * np.count_nonzero(self.variance)
        if self.columns is not None or (len(self.mean) > NARROW and is_mostly_zero):
            values = np.array([self.mean, self.variance])
            moments = widened(values, self.moment_columns, self.n_features)
            message |= write_matrix("moments", moments)
        else:
            message |= compose(mean=self.mean, variance=self.variance)
        if self.weights is not None:
            message["class_totals"] = self.weights
        if self.target is not None:
            message["target"] = self.target
        return message

    @classmethod
    def from_message(cls, message: Message) -> "DataStatistics":
        """Undo `to_message`, and refuse statistics that no data could have."""
        classes = take(message, "classes", LABELS, None)
        if len(classes) > MAX_CLASSES or (classes[1:] <= classes[:-1]).any():
            raise MalformedError(
                f"the array 'classes' must hold up to {MAX_CLASSES} labels, in order"
            )
        if classes.dtype.kind == FLOATS and (classes % 1).any():
            raise MalformedError("the array 'classes' holds fractions")
        n_features = int(take_counts(message, "n_features", least=min(1, len(classes))))
        mean, variance, columns = _read_moments(message, n_features)
        weights = target = None
        if "class_totals" in message:
            weights = take(message, "class_totals", FLOATS, len(classes))
        if "target" in message:
            target = take(message, "target", FLOATS, 2)
        has_negative_weight = weights is not None and (weights < 0).any()
        if has_negative_weight or (target is not None and target[1] < 0):
            raise MalformedError("its weights or its target's variance are negative")
        counts = take_counts(message, "counts", len(classes), least=1)
        return cls(
            n_features, classes, counts, mean, variance, weights, target, columns
        )


def _read_moments(
    message: Message, n_features: int
) -> tuple[Array, Array, Array | None]:
    """Return a message's means and variances, and their columns if it has only some."""
    columns = None
    if "moments.width" in message:
        moments = take_matrix(message, "moments")
        if moments.shape != (2, n_features):
            raise MalformedError("its moments are not those of its columns")
        if n_features > MAX_FEATURES:
            columns = np.union1d(filled_columns(moments), [0])
            moments = narrowed(moments, columns)
        message = dict(zip(("mean", "variance"), dense(moments), strict=True))
    mean = take(message, "mean", FLOATS, None)
    variance = take(message, "variance", FLOATS, len(mean))
    is_whole = columns is not None or len(mean) in (1, n_features or 1)
    if not is_whole or (variance < 0).any():
        raise MalformedError("its means and variances are not valid")
    if max(np.abs(mean).max(), np.sqrt(variance.max())) > MAX_FEATURE_VALUE:
        raise MalformedError("its features pass 1e150; scale them")
    return mean, variance, columns


def _moments(X: Any, by_column: bool) -> Array:
    """Return a row of means and a row of variances."""
    if issparse(X) and (is_wide(X) or X.shape[0] * X.shape[1] > _MAX_EXPANDED_CELLS):
        from sklearn.utils.sparsefuncs import mean_variance_axis

        if by_column:
            return np.array(mean_variance_axis(X, axis=0))
        size = X.shape[0] * X.shape[1]
        mean = X.data.sum() / size
        squares = ((X.data - mean) ** 2).sum() + (size - X.nnz) * mean**2
        return np.array([[mean], [squares / size]])
    columns = dense(X).T if by_column else dense(X).reshape(1, -1)
    return np.array([moments_of(column) for column in columns]).T


def moments_of(values: Array) -> tuple[float, float]:
    """Return the mean and the variance, which for a constant is exactly zero."""
    shifted = values - values[0]
    return float(values[0] + shifted.mean()), float(shifted.var())


def pooled_moments(
    counts: Array, means: Array, variances: Array
) -> tuple[Array, Array]:
    """Combine the means and variances of groups.

    Parameters
    ----------
    counts, means, variances : ndarray of shape (n_groups, ...)

    Returns
    -------
    mean, variance : ndarray of shape (...)
    """
    share = counts / np.maximum(counts.sum(axis=0), 1)
    # Measured from one group's mean, constant data get a variance of exactly zero.
    origin = np.take_along_axis(means, share.argmax(axis=0)[None], axis=0)[0]
    mean = origin + (share * (means - origin)).sum(axis=0)
    return mean, (share * (variances + (means - mean) ** 2)).sum(axis=0)


def standard_scale(mean: Array, variance: Array, n_rows: int) -> Array:
    """Return the deviation or, as `StandardScaler` does, 1 where that is only rounding.

    The bound on the rounding is Chan, Golub and LeVeque's (1983).

    Parameters
    ----------
    mean, variance : ndarray of shape (n_features,)
    n_rows : int
        The number of rows that they were computed from.

    Returns
    -------
    scale : ndarray of shape (n_features,)
    """
    error = n_rows * np.finfo(float).eps
    deviation = np.sqrt(variance)
    is_constant = deviation <= np.hypot(np.sqrt(error) * deviation, error * mean)
    return np.where(is_constant, 1.0, deviation)
