"""Made-up rows that stand in, at the server, for the real ones.

They give the landmarks, the first model and the preconditioner. The rows' own Gram
matrix would serve better, but its null space would give them away.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..._preprocessing.statistics import DataStatistics
from ..._protocol.message import Message
from ..._svm.kernels import kernel_against
from ..._svm.params import Params
from ..._utils.typing import Array
from .sizing import STAND_IN_CELLS

N_BLIND = 4000
N_MATCHINGS = 30


@dataclass(frozen=True)
class StandIns:
    points: Array  # (n, n_features), scaled, and sorted by class
    codes: Array  # (n,): the index of each one's class, or -1 if they have none
    weights: Array  # (n,): how many rows each stands for

    def to_message(self) -> Message:
        return dict(vars(self))


def blind_rows(scaled: DataStatistics, n: int) -> Array:
    """Draw from the features' means and variances alone, as set-up gives them."""
    points = np.random.default_rng(0).normal(size=(n, scaled.n_features))
    points *= np.sqrt(scaled.variance)
    points += scaled.mean
    return points


def blind_stand_ins(scaled: DataStatistics, n_landmarks: int) -> StandIns:
    n = max(2 * n_landmarks, min(N_BLIND, STAND_IN_CELLS // scaled.n_features))
    weights = np.full(n, scaled.totals.sum() / n)
    return StandIns(blind_rows(scaled, n), np.full(n, -1), weights)


def class_stand_ins(
    scaled: DataStatistics, moments: Mapping[str, Array], groups: Array, sizes: Array
) -> StandIns:
    """Draw `sizes` points from the classes' Gaussians, with exactly their means.

    `moments` are totals of `site.class_moments`. A class of which they hold no row
    takes the moments of all rows.
    """
    rng, codes = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    points = np.empty((len(codes), scaled.n_features))
    roots = {
        group: _covariance_root(moments, group, groups == group)
        for group in np.unique(groups[groups >= 0])
    }
    for code, size in enumerate(sizes):
        mean, variance = scaled.mean, scaled.variance
        if (count := moments["counts"][code]) > 0:
            mean = moments["sums"][code] / count
            variance = np.maximum(moments["squares"][code] / count - mean**2, 0)
        noise = rng.normal(size=(size, len(mean)))
        noise -= noise.mean(axis=0)
        root = roots.get(groups[code])
        noise = noise * np.sqrt(variance) if root is None else noise @ root
        points[codes == code] = mean + noise
    return StandIns(points, codes, (scaled.totals / sizes)[codes])


def matched_weights(kernel: Array, kernel_sums: Array) -> Array:
    """Weigh points so that their kernel sums at each other come near those of the rows.

    The update is multiplicative, so the weights stay positive. They add up to 1.
    """
    weights, wanted = np.ones(len(kernel)), np.maximum(kernel_sums, 0) + 1e-9
    for _ in range(N_MATCHINGS):
        weights = np.maximum(weights * wanted / (kernel @ weights), 1e-12)
    return np.asarray(weights / weights.sum())


def own_kernel(points: Array, params: Params) -> Array:
    return kernel_against(points, params)(points)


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
