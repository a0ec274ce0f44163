"""Smooth stand-ins for LIBSVM's losses, for the methods that follow a gradient."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from .._utils.labels import Labels
from .._utils.typing import Array


class Loss(ABC):
    # The objective grows by this times the intercept, for each unit of the rows'
    # weight.
    intercept_slope = 0.0

    @abstractmethod
    def __call__(self, scores: Array, y: Labels) -> tuple[Array, Array, Array]:
        """Return each row's loss, its slope by each score, and about its curvature."""


class SquaredHinge(Loss):
    def __call__(self, scores: Array, y: Labels) -> tuple[Array, Array, Array]:
        losses, residuals = hinge(scores, y.codes)
        n_classes = scores.shape[
            1
        ]  # Only a margin that a row lies inside bends its loss.
        curvatures = (residuals < 0).sum(axis=1) * n_classes / (n_classes - 1)
        return losses, -2 * residuals, curvatures


@dataclass
class RoundedTube(Loss):
    """`SVR`'s loss, with each corner rounded off over `width`."""

    epsilon: float
    width: float

    def __call__(self, scores: Array, y: Labels) -> tuple[Array, Array, Array]:
        errors = scores - y.values()[:, None]
        above = _ramp(errors - self.epsilon, self.width)
        below = _ramp(-errors - self.epsilon, self.width)
        return above[0] + below[0], above[1] - below[1], above[2] + below[2]


@dataclass
class RoundedHinge(Loss):
    """`OneClassSVM`'s loss, with its corner rounded off over `width`."""

    width: float
    intercept_slope: float = 0.0  # nu

    def __call__(self, scores: Array, y: Labels) -> tuple[Array, Array, Array]:
        losses, slopes, curvatures = _ramp(-scores, self.width)
        return losses, -slopes, curvatures


def hinge(scores: Array, codes: Array) -> tuple[Array, Array]:
    """Return each row's squared hinge loss, and its residual, one entry for each class.

    This is Weston and Watkins's loss; the residual is minus half its gradient.
    """
    own = np.arange(len(codes)), codes
    gaps = np.maximum(0, 1 - (scores[own][:, None] - scores) / np.sqrt(2))
    gaps[own] = 0
    residuals = -gaps / np.sqrt(2)
    residuals[own] = -residuals.sum(axis=1)
    return (gaps * gaps).sum(axis=1), residuals


def _ramp(gaps: Array, width: float) -> tuple[Array, Array, Array]:
    """Round off max(0, gap). The curvature is that of a parabola above it."""
    slopes = np.clip(gaps / width + 0.5, 0, 1)
    losses = np.where(slopes < 1, width * slopes**2 / 2, gaps)
    return losses[:, 0], slopes, 1 / np.maximum(2 * np.abs(gaps[:, 0]), width)
