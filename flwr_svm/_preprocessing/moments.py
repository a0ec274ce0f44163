"""Checking the means and variances that sites give, on which the scaling rests."""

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
_SLACK = 4  # Rows may spread this many times more than their table is said to.
_PRECISION = 1e-9  # the rounding error that is allowed, relative and absolute


@dataclass(frozen=True)
class Outlier:
    """A site whose values in one column lie far from those of all the others.

    Attributes
    ----------
    site, column : int
    centre : float
        The mean of the other sites' values.
    gap : float
        The root mean square distance of the site's values from `centre`.
    distance : float
        The same, in standard deviations of the other sites' values.
    """

    site: int
    column: int
    centre: float
    gap: float
    distance: float


def outliers(counts: Array, means: Array, variances: Array) -> Iterator[Outlier]:
    """Find each column's farthest site, if it is far from the others.

    Parameters
    ----------
    counts, means, variances : ndarray of shape (n_sites, n_columns)
        Of each site's filled cells.

    Yields
    ------
    outlier : Outlier
    """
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
    """Tell whether some rows alone spread more than their whole table is said to.

    Parameters
    ----------
    X : {ndarray, sparse matrix} of shape (n_samples, n_features)
        Rows that a site has sent.
    multiplicity : ndarray of shape (n_samples,)
        How often each occurs at the site.
    statistics : DataStatistics
        What the site said of all its rows.

    Returns
    -------
    contradicts : bool
    """
    if is_wide(X):
        total = statistics.n_rows * statistics.n_features * statistics.mean_square
        return not multiplicity @ squared_lengths(X) <= _SLACK * total
    with np.errstate(all="ignore"):
        squares = multiplicity @ (X - statistics.mean) ** 2
        if len(statistics.mean) == 1:
            squares = squares.mean()
        rounding = (_PRECISION * statistics.mean) ** 2 + _PRECISION**2
        limit = statistics.n_rows * (_SLACK * statistics.variance + rounding)
        return not (squares <= limit).all()
