"""Smooth versions of LIBSVM's losses, for the methods that follow a gradient."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.linalg import helmert

from .._utils.labels import Labels
from .._utils.typing import Array

# Noise in a gradient moves the optimum's scores by up to C times its deviation. C is
# capped so that this stays within so many margins, or widths of a regressor's corner.
NOISE_IN_MARGINS = 6.0
NOISE_IN_WIDTHS = 5.0


class Loss(ABC):
    """A loss for each row, as a function of the model's outputs.

    Its slope is bounded, so that no row weighs much in a gradient.

    Attributes
    ----------
    n_outputs : int
    intercept_slope : float
        The objective has a further term: this times the intercept, times the rows'
        total weight.
    """

    n_outputs = 1
    intercept_slope = 0.0

    @abstractmethod
    def __call__(self, outputs: Array, y: Labels) -> tuple[Array, Array, Array]:
        """Evaluate the loss and its derivatives.

        Parameters
        ----------
        outputs : ndarray of shape (n_rows, n_outputs)
        y : Labels
            The rows' targets.

        Returns
        -------
        losses : ndarray of shape (n_rows,)
        gradients : ndarray of shape (n_rows, n_outputs)
            The derivative of each row's loss by each of its outputs.
        curvatures : ndarray of shape (n_rows,)
            A rough second derivative of each row's loss.
        """

    @property
    @abstractmethod
    def max_curvature(self) -> float:
        """The most that one row adds to the curvature."""

    @abstractmethod
    def bearable(self, C: float, noise: float) -> float:
        """Return what takes the place of `C`, where gradients have so much noise."""

    def unit(self, y: Labels) -> float:
        """Return the size of a typical row's loss, from its targets alone."""
        return 1.0

    def scores(self, outputs: Array) -> Array:
        """Turn outputs into a `PrimalModel`'s scores. The map is linear."""
        return outputs

    def coef(self, coef: Array) -> Array:
        """Turn the coefficients of the outputs into those of a `PrimalModel`."""
        return self.scores(coef)


class HuberHinge(Loss):
    """Weston and Watkins's hinge, squared up to a length of 1 and linear beyond.

    Only differences between the classes' scores matter, so the outputs are orthonormal
    contrasts, of which there is one fewer.
    """

    def __init__(self, n_classes: int) -> None:
        self.n_outputs = n_classes - 1
        self.contrasts: Array = helmert(n_classes)

    def __call__(self, outputs: Array, y: Labels) -> tuple[Array, Array, Array]:
        squares, residuals = hinge(self.scores(outputs), y.codes)
        lengths = np.maximum(np.sqrt(squares), 1)
        losses = squares / lengths - np.minimum(squares, 1) / 2
        slopes = -(residuals / lengths[:, None]) @ self.contrasts.T
        # Only the margins that a row lies inside add to its curvature.
        n_margins = (residuals < 0).sum(axis=1)
        return losses, slopes, n_margins / lengths / self.n_outputs

    @property
    def max_curvature(self) -> float:
        return 1.0

    def bearable(self, C: float, noise: float) -> float:
        """Twice C makes the squared part that of `LinearSVC`'s loss."""
        return 1 / (0.5 / C + noise / NOISE_IN_MARGINS)

    def scores(self, outputs: Array) -> Array:
        return np.asarray(outputs @ self.contrasts)


@dataclass
class RoundedTube(Loss):
    """`SVR`'s loss, with each corner rounded off over `width`."""

    epsilon: float
    width: float

    def __call__(self, outputs: Array, y: Labels) -> tuple[Array, Array, Array]:
        errors = outputs - y.values()[:, None]
        above = _smooth_ramp(errors - self.epsilon, self.width)
        below = _smooth_ramp(-errors - self.epsilon, self.width)
        return (
            above.values + below.values,
            above.slopes - below.slopes,
            above.curvatures + below.curvatures,
        )

    @property
    def max_curvature(self) -> float:
        return 2 / self.width

    def bearable(self, C: float, noise: float) -> float:
        return 1 / (1 / C + noise / (NOISE_IN_WIDTHS * self.width))

    def unit(self, y: Labels) -> float:
        return max(self.width, median_deviation(y.values()))


@dataclass
class RoundedHinge(Loss):
    """`OneClassSVM`'s loss, with its corner rounded off over `width`."""

    width: float
    intercept_slope: float = 0.0  # nu

    def __call__(self, outputs: Array, y: Labels) -> tuple[Array, Array, Array]:
        ramp = _smooth_ramp(-outputs, self.width)
        return ramp.values, -ramp.slopes, ramp.curvatures

    @property
    def max_curvature(self) -> float:
        return 1 / self.width

    def bearable(self, C: float, noise: float) -> float:
        """C would only scale the model, so a cap gains nothing."""
        return C

    def unit(self, y: Labels) -> float:
        return max(1.0, self.width)

    def coef(self, coef: Array) -> Array:
        """Keep a row that is far from all others an outlier.

        Where the landmarks miss more than a share nu of the rows, the optimum's offset
        falls to zero or, by the rounding, below it.
        """
        return np.vstack([coef[:-1], np.minimum(coef[-1], -self.width / 10)])


def median_deviation(values: Array) -> float:
    """Return the median distance from the median; 0 if there are no values."""
    if not len(values):
        return 0.0
    return float(np.median(np.abs(values - np.median(values))))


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
