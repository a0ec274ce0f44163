"""Choosing landmarks among the stand-ins."""

from dataclasses import replace

import numpy as np
from scipy.linalg.lapack import dpstrf

from ..._svm.params import Params
from ..._utils.typing import Array
from .stand_ins import StandIns, matched_weights, own_kernel

# A landmark is near more rows if it lies inside their cloud than if it is one of them,
# and the more so the more features there are. So it moves this share of the way to the
# mean of its neighbours or, if its class has no covariance, to that of its class.
TO_NEIGHBOURS, TO_CLASS = 0.4, 0.8


def place_landmarks(
    stand_ins: StandIns,
    params: Params,
    n_landmarks: int,
    has_covariance: Array,
    kernel_sums: Array,
) -> tuple[StandIns, Array]:
    """Return the stand-ins with the weights that `kernel_sums` imply, and landmarks.

    `kernel_sums` has an entry for each stand-in. A class that has only zeros there
    keeps its equal weights.
    """
    places, weights = np.empty_like(stand_ins.points), stand_ins.weights.copy()
    for code, is_shaped in enumerate(has_covariance):
        own = stand_ins.codes == code
        points = stand_ins.points[own]
        if not is_shaped:
            places[own] = points + TO_CLASS * (points.mean(axis=0) - points)
            continue
        kernel = own_kernel(points, params)
        if kernel_sums[own].any():
            weights[own] = weights[own].sum() * matched_weights(
                kernel, kernel_sums[own]
            )
        kernel *= weights[own]
        means = kernel @ points / kernel.sum(axis=1, keepdims=True)
        places[own] = points + TO_NEIGHBOURS * (means - points)
    # The first to arrive are a draw without replacement, with odds of the root weight.
    arrivals = np.random.default_rng(0).exponential(size=len(weights)) / np.sqrt(
        weights
    )
    chosen = np.argsort(arrivals)[:n_landmarks]
    return replace(stand_ins, weights=weights), places[chosen]


def needed_landmarks(landmarks: Array, params: Params, penalty: float) -> Array:
    """Drop those that the others all but span, by a Cholesky factor with pivots.

    `penalty` is C times the rows' total weight. A direction whose variance is far below
    its inverse costs more in the regulariser than it could gain in the loss.
    """
    kernel = own_kernel(landmarks, params)
    np.fill_diagonal(kernel, 1)  # Rounding must not choose the first pivot.
    negligible = max(1e-8, min(1e-3, 1 / penalty) * (1 - kernel.mean()))
    _, pivots, rank, _ = dpstrf(kernel.T, tol=negligible, overwrite_a=True)
    return np.asarray(landmarks[np.sort(pivots[:rank] - 1)])
