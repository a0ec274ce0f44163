"""The weights at which a model starts."""

import numpy as np

from ..._svm.losses import Loss
from ..._svm.params import NOVELTY, Params
from ..._tasks import task_of
from ..._utils.labels import Labels
from ..._utils.typing import Array
from .bases import Basis
from .optimizer import Evaluation, Optimizer
from .synthetic import SyntheticPoints

N_STEPS = 15
# A corner is rounded over this share of the target's deviation, or of the offset.
TARGET_SHARE = 0.2
OFFSET_SHARE = 0.1


def cold_start(params: Params, n_features: int, n_classes: int) -> Array:
    """Return the weights of the model that knows nothing but the target's mean."""
    weights = np.zeros((n_features, n_classes))
    weights[-1] = params.target[0] if params.target else 0
    return weights


def corner_width(params: Params) -> float:
    """Return over how much to round off the loss, where the target tells."""
    return TARGET_SHARE * params.target[1] if params.target else 0.0


def warm_start(
    params: Params,
    basis: Basis,
    features: Array,
    synthetic: SyntheticPoints,
    class_weights: Array,
) -> tuple[Array, float]:
    """Fit a model to synthetic points, unless they lack the class or the target.

    Parameters
    ----------
    params : Params
    basis : Basis
    features : ndarray of shape (n_points, n_features)
        Those of the points, in that basis.
    synthetic : SyntheticPoints
    class_weights : ndarray of shape (n_classes,)
        With the factor C.

    Returns
    -------
    weights : ndarray of shape (n_features, n_classes)
    width : float
        Over how much to round off the loss's corner.
    """
    start = cold_start(params, basis.n_features, len(class_weights))
    width = corner_width(params)
    sample_weight = synthetic.weights * class_weights[synthetic.codes]
    y = Labels(synthetic.codes, np.arange(len(class_weights)))
    task = task_of(params)

    def fitted(start: Array, width: float) -> Array:
        optimizer = Optimizer.at(start)
        loss = task.loss(params, width)
        for _ in range(N_STEPS):
            evaluation = _evaluate(loss, features, optimizer.trial, y, sample_weight)
            optimizer.tell(evaluation, 1.0, basis)
        return optimizer.best

    if params.task == NOVELTY:  # Start from the density, whose scale is about right.
        assert params.nu is not None
        start[:-1, 0] = params.nu * sample_weight @ features[:, :-1]
        start[-1] = -np.quantile(features @ start, params.nu)
        for _ in range(2):
            width = OFFSET_SHARE * abs(start[-1, 0]) + 1e-9
            start = fitted(start, width)
    elif task.has_classes and synthetic.has_classes:
        start = fitted(start, width)
    return start, width


def _evaluate(
    loss: Loss, features: Array, weights: Array, y: Labels, sample_weight: Array
) -> Evaluation:
    losses, slopes, curvatures = loss(features @ weights, y)
    intercept_slope = loss.intercept_slope * sample_weight.sum()
    value = sample_weight @ losses + intercept_slope * weights[-1, 0]
    gradient = features.T @ (sample_weight[:, None] * slopes)
    gradient[-1] += intercept_slope
    return Evaluation(float(value), gradient, float(sample_weight @ curvatures))
