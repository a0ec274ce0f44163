"""A loss as sums over rows."""

from typing import NamedTuple

from ..._svm.losses import Loss
from ..._utils.labels import Labels
from ..._utils.typing import Array


class LossSums(NamedTuple):
    loss: float
    gradient: Array  # (n_terms, n_classes)
    # The Hessian is about this times the terms' mean square.
    curvature: float


def loss_sums(
    loss: Loss, terms: Array, coef: Array, y: Labels, weights: Array
) -> LossSums:
    losses, slopes, curvatures = loss(terms @ coef, y)
    gradient = terms.T @ (weights[:, None] * slopes)
    value = float(weights @ losses)
    if loss.intercept_slope:
        gradient[-1] += loss.intercept_slope * weights.sum()
        value += loss.intercept_slope * weights.sum() * coef[-1, 0]
    return LossSums(value, gradient, float(weights @ curvatures))
