"""Placing landmarks among synthetic points."""

from dataclasses import replace

import numpy as np
from scipy.linalg.lapack import dpstrf

from ..._preprocessing.statistics import DataStatistics
from ..._svm.kernels import gram_matrix
from ..._svm.params import Params
from ..._utils.typing import Array
from .synthetic import SyntheticPoints

# A landmark is near more rows if it lies inside their cloud than if it is one of them,
# and the more so the more features there are. So it moves this share of the way to the
# mean of its neighbours or, if its class has no covariance, to that of its class.
TO_NEIGHBOURS = 0.4
TO_CLASS = 0.8
# A covariance that classes share describes each the worse, the more features there are.
MANY_FEATURES = 128
N_MATCHINGS = 30
FEWEST_LANDMARKS = 64
MOST_LANDMARKS = 2048
LANDMARK_CELLS = 2**22  # the most numbers in the landmarks


def count_landmarks(statistics: DataStatistics) -> int:
    """Return how many landmarks the rows can need, as far as memory holds them."""
    needed = 2 * max(statistics.n_rows, statistics.n_features)
    affordable = min(MOST_LANDMARKS, LANDMARK_CELLS // statistics.n_features)
    return max(FEWEST_LANDMARKS, min(needed, affordable))


def place_landmarks(
    synthetic: SyntheticPoints,
    params: Params,
    n_landmarks: int,
    groups: Array,
    kernel_sums: Array,
) -> tuple[SyntheticPoints, Array]:
    """Weigh the points by the rows near them, and draw landmarks by those weights.

    Parameters
    ----------
    synthetic : SyntheticPoints
    params : Params
    n_landmarks : int
    groups : ndarray of shape (n_classes,)
        The index of each class's covariance, or -1.
    kernel_sums : ndarray of shape (n_points,)
        The kernel between each point and its class's rows, summed. A class that has
        only zeros keeps its equal weights.

    Returns
    -------
    synthetic : SyntheticPoints
        With the new weights.
    landmarks : ndarray of shape (n_landmarks, n_columns)
    """
    moved = np.empty_like(synthetic.points)
    weights = synthetic.weights.copy()
    for code, group in enumerate(groups):
        own = synthetic.codes == code
        points = synthetic.points[own]
        if group < 0:
            moved[own] = points + TO_CLASS * (points.mean(axis=0) - points)
            continue
        kernel = gram_matrix(points, params)
        if kernel_sums[own].any():
            shares = _matched_weights(kernel, kernel_sums[own])
            weights[own] = weights[own].sum() * shares
        kernel *= weights[own]
        means = kernel @ points / kernel.sum(axis=1, keepdims=True)
        is_vague = (groups == group).sum() > 1 and points.shape[1] > MANY_FEATURES
        share = TO_CLASS if is_vague else TO_NEIGHBOURS
        moved[own] = points + share * (means - points)
    # The first to arrive are a draw without replacement, with odds of the root weight.
    waits = np.random.default_rng(0).exponential(size=len(weights))
    chosen = np.argsort(waits / np.sqrt(weights))[:n_landmarks]
    return replace(synthetic, weights=weights), moved[chosen]


def needed_landmarks(landmarks: Array, params: Params, penalty: float) -> Array:
    """Drop those that the others all but span, by a Cholesky factor with pivots.

    `penalty` is C times the rows' total weight. A direction whose variance is far below
    its inverse costs more in the regulariser than it could gain in the loss.
    """
    kernel = gram_matrix(landmarks, params)
    np.fill_diagonal(kernel, 1)  # Rounding must not choose the first pivot.
    negligible = max(1e-8, min(1e-3, 1 / penalty) * (1 - kernel.mean()))
    _, pivots, rank, _ = dpstrf(kernel.T, tol=negligible, overwrite_a=True)
    return np.asarray(landmarks[np.sort(pivots[:rank] - 1)])


def _matched_weights(kernel: Array, kernel_sums: Array) -> Array:
    """Weigh points so that their kernel sums at each other come near those of the rows.

    The update is multiplicative, so the weights stay positive. They add up to 1.
    """
    weights = np.ones(len(kernel))
    wanted = np.maximum(kernel_sums, 0) + 1e-9
    for _ in range(N_MATCHINGS):
        weights = np.maximum(weights * wanted / (kernel @ weights), 1e-12)
    return np.asarray(weights / weights.sum())
