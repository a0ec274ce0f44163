"""Made-up points that stand in, at the server, for the rows.

They give the landmarks, the first model and the preconditioner. The rows' own Gram
matrix would serve better, but its null space would give them away.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from ..._preprocessing.statistics import DataStatistics
from ..._protocol.codec import Floats, Ints
from ..._utils.typing import Array

N_BLIND = 4000
POINTS_PER_LANDMARK = 4
MAX_POINTS = 8192
SYNTHETIC_CELLS = 2**23  # the most numbers in the points
MOMENT_RIDGE = 1e-6  # lets columns be constant, or sums of others


@dataclass(frozen=True)
class SyntheticPoints:
    """Scaled points, sorted by class.

    Parameters
    ----------
    points : ndarray of shape (n_points, n_columns)
    codes : ndarray of shape (n_points,)
        The index of each one's class, or -1 if they have none.
    weights : ndarray of shape (n_points,)
        How many rows each stands for.
    """

    points: Annotated[Array, Floats("n_points", None)]
    codes: Annotated[Array, Ints("n_points")]
    weights: Annotated[Array, Floats("n_points")]

    @property
    def has_classes(self) -> bool:
        """Whether the points are of two classes or more."""
        return bool(self.codes[-1] > 0)

    def weighted_by(self, class_weights: Array) -> Array:
        """Return the weights, times those of the points' classes if they have any."""
        if not self.has_classes:
            return self.weights
        return np.asarray(self.weights * class_weights[self.codes])


def blind_rows(scaled: DataStatistics, n_rows: int) -> Array:
    """Draw from the columns' means and variances alone, as set-up gives them."""
    points = np.random.default_rng(0).normal(size=(n_rows, scaled.n_features))
    points *= np.sqrt(scaled.variance)
    points += scaled.mean
    return points


def blind_points(scaled: DataStatistics, n_landmarks: int) -> SyntheticPoints:
    """Draw enough points for so many landmarks, with no regard to class."""
    n_points = max(2 * n_landmarks, min(N_BLIND, SYNTHETIC_CELLS // scaled.n_features))
    weights = np.full(n_points, scaled.totals.sum() / n_points)
    return SyntheticPoints(blind_rows(scaled, n_points), np.full(n_points, -1), weights)


def count_points(counts: Array, n_features: int, n_landmarks: int) -> Array:
    """Share out points for so many landmarks, by the root of each class's size."""
    most = min(SYNTHETIC_CELLS // n_features, MAX_POINTS)
    n_points = max(2 * n_landmarks, min(POINTS_PER_LANDMARK * n_landmarks, most))
    roots = np.sqrt(counts)
    return np.asarray(np.maximum(np.ceil(n_points * roots / roots.sum()), 2), np.int64)


def points_by_class(
    scaled: DataStatistics,
    moments: Mapping[str, Array],
    groups: Array,
    sizes: Array,
    totals: Array,
) -> SyntheticPoints:
    """Draw points from each class's Gaussian, with exactly its mean.

    Parameters
    ----------
    scaled : DataStatistics
        A class of which `moments` hold no row takes these means and variances.
    moments : mapping of str to ndarray
        The totals of `ClassMoments`.
    groups : ndarray of shape (n_classes,)
        The index of each class's covariance, or -1.
    sizes : ndarray of shape (n_classes,)
        The number of points of each class.
    totals : ndarray of shape (n_classes,)
        The total weight of each class's rows.

    Returns
    -------
    synthetic : SyntheticPoints
    """
    rng = np.random.default_rng(0)
    codes = np.repeat(np.arange(len(sizes)), sizes)
    points = np.empty((len(codes), scaled.n_features))
    roots = {
        group: _covariance_root(moments, group, groups == group)
        for group in np.unique(groups[groups >= 0])
    }
    for code, size in enumerate(sizes):
        mean, variance = scaled.mean, scaled.variance
        count = moments["counts"][code]
        if count > 0:
            mean = moments["sums"][code] / count
            variance = np.maximum(moments["squares"][code] / count - mean**2, 0)
        noise = rng.normal(size=(size, len(mean)))
        noise -= noise.mean(axis=0)
        root = roots.get(groups[code])
        noise = noise * np.sqrt(variance) if root is None else noise @ root
        points[codes == code] = mean + noise
    return SyntheticPoints(points, codes, (totals / sizes)[codes])


def second_moments(
    scaled: DataStatistics, moments: Mapping[str, Array]
) -> Array | None:
    """Return the mean products of the columns and a constant, from one covariance.

    That may lack the smaller sites' rows, so it gives only the correlations.
    """
    n_rows = moments["product_counts"].sum()
    if n_rows <= 0:
        return None
    mean = moments["product_sums"].sum(axis=0) / n_rows
    covariance = _unfolded(moments["products"][0], len(mean)) / n_rows
    covariance -= np.outer(mean, mean)
    variance = covariance.diagonal()
    varies = variance > MOMENT_RIDGE * np.maximum(scaled.variance, MOMENT_RIDGE)
    ratios = np.zeros(len(mean))
    ratios[varies] = np.sqrt(scaled.variance[varies] / variance[varies])
    covariance *= np.outer(ratios, ratios)
    np.fill_diagonal(covariance, scaled.variance + MOMENT_RIDGE * (1 + scaled.variance))
    mean = np.append(scaled.mean, 1)
    return np.asarray(np.pad(covariance, (0, 1)) + np.outer(mean, mean))


def _unfolded(triangle: Array, size: int) -> Array:
    """Return the symmetric matrix that has this upper triangle."""
    matrix = np.zeros((size, size))
    matrix[np.triu_indices(size)] = triangle
    return np.asarray(matrix + np.triu(matrix, 1).T)


def _covariance_root(
    moments: Mapping[str, Array], group: int, members: Array
) -> Array | None:
    """Return the symmetric root of some classes' covariance about their own means."""
    counts = moments["product_counts"][members]
    if counts.sum() <= 0:
        return None
    sums = moments["product_sums"][members][counts > 0]
    products = _unfolded(moments["products"][group], sums.shape[1])
    scatter = products - sums.T @ (sums / counts[counts > 0, None])
    values, vectors = np.linalg.eigh(scatter / counts.sum())
    # The root would magnify rounding in a direction in which nothing varies.
    return np.asarray(vectors * np.sqrt(np.maximum(values - 1e-10, 0)) @ vectors.T)
