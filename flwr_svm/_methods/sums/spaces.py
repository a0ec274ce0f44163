"""The orthonormal features in which the server takes its steps.

In those, the squared length of the weights `W` is the SVM's regulariser. Sites see
only `coef`, the same model over their own terms. The last feature is always 1.
"""

from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.linalg import cholesky, eigh, solve_triangular

from ..._preprocessing.statistics import DataStatistics
from ..._svm.kernels import blocks, kernel_against
from ..._svm.params import Params
from ..._utils.typing import Array
from .directions import project
from .stand_ins import StandIns, own_kernel

RIDGE = 1e-8  # lets landmarks coincide
N_PROBES = 32  # of each kind


class Space(Protocol):
    n_terms: int

    def coef(self, W: Array) -> Array:
        """Turn weights into coefficients of the terms."""

    def gradient(self, by_coef: Array) -> Array:
        """Turn a gradient by those coefficients into one by the weights."""

    def solve(self, curvature: float, gradient: Array) -> Array:
        """Divide by 1 + `curvature` times a guess at the features' mean square."""


class LinearSpace:
    """The features themselves, taken as uncorrelated, so that no matrix is needed."""

    def __init__(self, scaled: DataStatistics) -> None:
        self.n_terms = scaled.n_features + 1
        self._mean = np.append(scaled.mean, 1)[:, None]
        self._variance = np.append(scaled.variance, 0)[:, None]

    def coef(self, W: Array) -> Array:
        return W

    def gradient(self, by_coef: Array) -> Array:
        return by_coef

    def solve(self, curvature: float, gradient: Array) -> Array:
        """The means add one direction, which Sherman and Morrison's formula takes."""
        diagonal = 1 + curvature * self._variance
        mean = self._mean / diagonal
        share = curvature / (1 + curvature * np.vdot(mean, self._mean))
        return np.asarray(gradient / diagonal - share * mean * (mean.T @ gradient))


class LandmarkSpace:
    """Nyström's features: the kernel at the landmarks, over its Cholesky factor.

    That factor is unique, so saved weights mean the same on any machine.
    """

    def __init__(self, params: Params, landmarks: Array) -> None:
        self._params, self.landmarks = params, landmarks
        self.n_terms = len(landmarks) + 1
        kernel = np.eye(self.n_terms)
        kernel[:-1, :-1] = own_kernel(landmarks, params)
        np.fill_diagonal(kernel[:-1], 1 + RIDGE)
        self._factor = cholesky(kernel, lower=True, overwrite_a=True)
        self._values, self._vectors = np.empty(0), np.empty((self.n_terms, 0))

    def meet(
        self, stand_ins: StandIns, class_weights: Array, n_directions: int = 0
    ) -> Array:
        """Take the mean square from the stand-ins, and return their features.

        If the sites project their rows, so must this, or steps would stray unchecked.
        """
        weights = stand_ins.weights * class_weights[stand_ins.codes]
        terms = np.ones((len(weights), self.n_terms))
        kernel = kernel_against(self.landmarks, self._params)
        for block in blocks(len(terms), max(self.landmarks.shape)):
            terms[block, :-1] = kernel(stand_ins.points[block])
            project(terms[block], self.landmarks, self._params, n_directions)
        features = self._divided(terms.T, overwrite_b=True).T
        features[np.abs(features) < 1e-100] = 0  # Products that underflow are slow.
        scaled = features * np.sqrt(weights / weights.sum())[:, None]
        values, self._vectors = eigh(scaled.T @ scaled, overwrite_a=True, driver="evd")
        self._values = np.maximum(values, 0)
        return features

    def coef(self, W: Array) -> Array:
        return self._divided(W, trans="T")

    def weights(self, coef: Array) -> Array:
        return np.asarray(self._factor.T @ coef)

    def gradient(self, by_coef: Array) -> Array:
        return self._divided(by_coef)

    def solve(self, curvature: float, gradient: Array) -> Array:
        parts = self._vectors.T @ gradient / (1 + curvature * self._values[:, None])
        return np.asarray(self._vectors @ parts)

    @cached_property
    def probes(self) -> Array:
        """Return coefficients whose squared scores add up to about |features|².

        The leading directions are taken in full, and random mixtures stand for the rest
        (Hutchinson's estimator). The exact length would cost a site m² for each row.
        """
        if self.n_terms <= 2 * N_PROBES:
            return self.coef(np.eye(self.n_terms))
        leading = self._vectors[:, -N_PROBES:]
        mixtures = np.random.default_rng(0).choice([-1.0, 1.0], leading.shape)
        mixtures -= leading @ (leading.T @ mixtures)
        return self.coef(np.hstack([leading, mixtures / np.sqrt(N_PROBES)]))

    def _divided(self, values: Array, **options: object) -> Array:
        return np.asarray(
            solve_triangular(
                self._factor, values, lower=True, check_finite=False, **options
            )
        )
