"""The loss that "sums" minimises, as sums over rows."""

from typing import NamedTuple

import numpy as np

from ..._svm.expansion import hinge
from ..._utils.typing import Array


class LossSums(NamedTuple):
    loss: float
    gradient: Array  # (n_terms, n_classes)
    # The Hessian is about this times the terms' mean square.
    curvature: float


def loss_sums(terms: Array, coef: Array, codes: Array, weights: Array) -> LossSums:
    """Add up the squared hinge over weighted rows."""
    losses, residuals = hinge(terms @ coef, codes)
    gradient = -2 * (terms.T @ (weights[:, None] * residuals))
    curvature = float(weights @ curvatures(residuals))
    return LossSums(float(weights @ losses), gradient, curvature)


def curvatures(residuals: Array) -> Array:
    """Only a margin that a row lies inside bends its loss."""
    n_classes = residuals.shape[1]
    return np.asarray((residuals < 0).sum(axis=1) * n_classes / (n_classes - 1))
