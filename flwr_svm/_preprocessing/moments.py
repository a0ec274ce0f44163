"""Judging the means and variances that sites give, on which the scaling rests."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from .._utils.matrices import is_wide, squared_lengths
from .._utils.typing import Array
from .statistics import DataStatistics, pooled_moments, standard_scale

# In deviations of the other sites' values: a site this far from them is named.
FAR = 10
# The others must have this many values, or their spread says little.
MIN_VALUES = 20


@dataclass(frozen=True)
class Outlier:
    """A site whose values in one column lie far from those of all the others."""

    site: int
    column: int
    centre: float  # the others' mean
    gap: float  # the root mean square distance of its values from there
    distance: float  # the same, in the others' deviations


def outliers(counts: Array, means: Array, variances: Array) -> Iterator[Outlier]:
    """Find each column's farthest site. All arrays have shape (n_sites, n_columns)."""
    columns = np.arange(counts.shape[1])
    is_known = (counts > 0) | ~counts.any(axis=0)
    middle = np.nanmedian(np.where(is_known, means, np.nan), axis=0)
    spreads = np.hypot(np.sqrt(variances), means - middle)
    farthest = np.where(counts > 0, spreads, -1).argmax(axis=0)
    others = counts * (np.arange(len(counts))[:, None] != farthest)
    mean, variance = pooled_moments(others, means, variances)
    own = farthest, columns
    gaps = np.hypot(np.sqrt(variances[own]), means[own] - mean)
    deviation = standard_scale(mean, variance, int(counts.sum(axis=0).max()))
    # A column that is constant elsewhere gives no measure.
    is_measured = (others.sum(axis=0) >= MIN_VALUES) & (deviation == np.sqrt(variance))
    for column in np.flatnonzero(is_measured & (gaps > FAR * deviation)).tolist():
        gap = gaps[column]
        yield Outlier(
            farthest[column], column, mean[column], gap, gap / deviation[column]
        )


def contradicts(X: Array, multiplicity: Array, statistics: DataStatistics) -> bool:
    """Tell whether these rows alone spread more than their whole table is said to."""
    if is_wide(X):
        most = 4 * statistics.n_rows * statistics.n_features * statistics.mean_square
        return not multiplicity @ squared_lengths(X) <= most
    with np.errstate(all="ignore"):
        squares = multiplicity @ (X - statistics.mean) ** 2
        squares = squares if len(statistics.mean) > 1 else squares.mean()
        rounding = 3 * statistics.variance + (1e-9 * statistics.mean) ** 2 + 1e-18
        return not (
            squares <= statistics.n_rows * (statistics.variance + rounding)
        ).all()
