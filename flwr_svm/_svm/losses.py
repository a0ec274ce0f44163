"""Smooth versions of LIBSVM's losses, for the methods that follow a gradient."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from .._utils.labels import Labels
from .._utils.typing import Array


class Loss(ABC):
    """A loss for each row, as a function of the model's scores.

    Attributes
    ----------
    intercept_slope : float
        The objective has a further term: this times the intercept, times the rows'
        total weight.
    """

    intercept_slope = 0.0

    @abstractmethod
    def __call__(self, scores: Array, y: Labels) -> tuple[Array, Array, Array]:
        """Evaluate the loss and its derivatives.

        Parameters
        ----------
        scores : ndarray of shape (n_rows, n_classes)
            The model's scores. A task without classes has one column.
        y : Labels
            The rows' targets.

        Returns
        -------
        losses : ndarray of shape (n_rows,)
        gradients : ndarray of shape (n_rows, n_classes)
            The derivative of each row's loss by each of its scores.
        curvatures : ndarray of shape (n_rows,)
            A rough second derivative of each row's loss.
        """


class SquaredHinge(Loss):
    """The classifier's loss; see `hinge`."""

    def __call__(self, scores: Array, y: Labels) -> tuple[Array, Array, Array]:
        losses, residuals = hinge(scores, y.codes)
        n_classes = scores.shape[1]
        # Only the margins that a row lies inside add to its curvature.
        curvatures = (residuals < 0).sum(axis=1) * n_classes / (n_classes - 1)
        return losses, -2 * residuals, curvatures


@dataclass
class RoundedTube(Loss):
    """`SVR`'s loss, with each corner rounded off over `width`."""

    epsilon: float
    width: float

    def __call__(self, scores: Array, y: Labels) -> tuple[Array, Array, Array]:
        errors = scores - y.values()[:, None]
        above = _smooth_ramp(errors - self.epsilon, self.width)
        below = _smooth_ramp(-errors - self.epsilon, self.width)
        return (
            above.values + below.values,
            above.slopes - below.slopes,
            above.curvatures + below.curvatures,
        )


@dataclass
class RoundedHinge(Loss):
    """`OneClassSVM`'s loss, with its corner rounded off over `width`."""

    width: float
    intercept_slope: float = 0.0  # nu

    def __call__(self, scores: Array, y: Labels) -> tuple[Array, Array, Array]:
        ramp = _smooth_ramp(-scores, self.width)
        return ramp.values, -ramp.slopes, ramp.curvatures


def hinge(scores: Array, codes: Array) -> tuple[Array, Array]:
    """Compute Weston and Watkins's multiclass squared hinge loss.

    Parameters
    ----------
    scores : ndarray of shape (n_rows, n_classes)
        Each row's score for each class.
    codes : ndarray of shape (n_rows,)
        Each row's class index.

    Returns
    -------
    losses : ndarray of shape (n_rows,)
    residuals : ndarray of shape (n_rows, n_classes)
        Minus half the gradient of each row's loss by its scores.
    """
    own = np.arange(len(codes)), codes
    gaps = np.maximum(0, 1 - (scores[own][:, None] - scores) / np.sqrt(2))
    gaps[own] = 0
    residuals = -gaps / np.sqrt(2)
    residuals[own] = -residuals.sum(axis=1)
    return (gaps * gaps).sum(axis=1), residuals


class _Ramp(NamedTuple):
    values: Array  # (n_rows,)
    slopes: Array  # (n_rows, 1)
    curvatures: Array  # (n_rows,): of a parabola that lies above the ramp


def _smooth_ramp(gaps: Array, width: float) -> _Ramp:
    """Evaluate max(0, gap), with its corner rounded off over `width`."""
    slopes = np.clip(gaps / width + 0.5, 0, 1)
    values = np.where(slopes < 1, width * slopes**2 / 2, gaps)
    curvatures = 1 / np.maximum(2 * np.abs(gaps[:, 0]), width)
    return _Ramp(values[:, 0], slopes, curvatures)
