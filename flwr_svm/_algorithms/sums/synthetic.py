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
from .sizing import SYNTHETIC_CELLS

N_BLIND = 4000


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
        return bool(self.codes[0] >= 0)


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


def points_by_class(
    scaled: DataStatistics, moments: Mapping[str, Array], groups: Array, sizes: Array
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
    return SyntheticPoints(points, codes, (scaled.totals / sizes)[codes])


def _covariance_root(
    moments: Mapping[str, Array], group: int, members: Array
) -> Array | None:
    """Return the symmetric root of some classes' covariance about their own means."""
    counts = moments["product_counts"][members]
    if counts.sum() <= 0:
        return None
    sums = moments["product_sums"][members][counts > 0]
    products = np.zeros((sums.shape[1], sums.shape[1]))
    products[np.triu_indices(len(products))] = moments["products"][group]
    scatter = products - sums.T @ (sums / counts[counts > 0, None])
    values, vectors = np.linalg.eigh(scatter / counts.sum(), UPLO="U")
    # The root would magnify rounding in a direction in which nothing varies.
    return np.asarray(vectors * np.sqrt(np.maximum(values - 1e-10, 0)) @ vectors.T)
