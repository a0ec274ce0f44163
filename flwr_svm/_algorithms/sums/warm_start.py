"""The weights at which a model starts."""

import numpy as np

from ..._svm.losses import Loss
from ..._utils.labels import Labels
from ..._utils.typing import Array
from .bases import Basis
from .optimizer import Evaluation, Optimizer

N_STEPS = 15
OFFSET_SHARE = 0.1  # A novelty detector's corner is rounded over this much.


def warm_start(
    loss: Loss, basis: Basis, features: Array, y: Labels, weights: Array, start: Array
) -> Array:
    """Fit a model to synthetic points.

    Parameters
    ----------
    loss : Loss
    basis : Basis
    features : ndarray of shape (n_points, n_features)
        Those of the points, in that basis.
    y : Labels
    weights : ndarray of shape (n_points,)
        With the factor C.
    start : ndarray of shape (n_features, n_outputs)

    Returns
    -------
    weights : ndarray of shape (n_features, n_outputs)
    """
    optimizer = Optimizer.at(start)
    for _ in range(N_STEPS):
        evaluation = _evaluate(loss, features, optimizer.trial, y, weights)
        optimizer.tell(evaluation, 1.0, basis)
    return optimizer.best


def density_start(nu: float, features: Array, weights: Array) -> Array:
    """Return the points' kernel density as a novelty detector, on about its scale."""
    start = np.zeros((features.shape[1], 1))
    start[:-1, 0] = nu * weights @ features[:, :-1]
    start[-1] = -np.quantile(features @ start, nu)
    return start


def offset_width(start: Array) -> float:
    """Return over how much to round off the corner of a novelty detector's loss."""
    return OFFSET_SHARE * abs(float(start[-1, 0])) + 1e-9


def _evaluate(
    loss: Loss, features: Array, weights: Array, y: Labels, sample_weight: Array
) -> Evaluation:
    losses, slopes, curvatures = loss(features @ weights.astype(features.dtype), y)
    intercept_slope = loss.intercept_slope * sample_weight.sum()
    value = sample_weight @ losses + intercept_slope * weights[-1, 0]
    slopes = (sample_weight[:, None] * slopes).astype(features.dtype)
    gradient = (features.T @ slopes).astype(np.float64)
    gradient[-1] += intercept_slope
    return Evaluation(float(value), gradient, float(sample_weight @ curvatures))
