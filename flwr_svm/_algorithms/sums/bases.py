"""The orthonormal bases in which the server takes its steps.

In those, the squared length of the weights is the SVM's regulariser. Sites are sent
`coef`, the same model over their own features, and return a whitened gradient.
"""

import numpy as np
from scipy.linalg import eigh, solve_triangular
from scipy.special import ndtri

from ..._preprocessing.statistics import DataStatistics
from ..._svm.kernels import gram_matrix
from ..._svm.params import Params
from ..._utils.typing import Array
from .feature_map import FeatureMap
from .synthetic import blind_rows

# A smooth kernel does with the first few frequencies.
MIN_FREQUENCIES = 128
MAX_FREQUENCIES = 1024
PRECONDITIONER_ROWS = 256
PRECONDITIONER_RANK = 32


class Basis:
    """By default, the sites' features count as orthonormal and uncorrelated.

    Attributes
    ----------
    n_features : int
    mean_squares : ndarray of shape (n_components, 1)
        A guess at the features' mean square along each of their principal axes.
    noise_variances : ndarray of shape (n_components, 1) or float
        Along each, that of a gradient whose whitened entries have unit noise.
    squared_length : float
        That of a typical row's whitened features.
    noise_gain : float
        How far such noise moves a row's score.
    """

    n_features: int
    mean_squares: Array
    noise_variances: Array | float = 1.0
    squared_length = 1.0
    noise_gain = 1.0

    def coef(self, weights: Array) -> Array:
        """Turn weights into coefficients of the sites' features."""
        return weights

    def gradient(self, whitened: Array) -> Array:
        """Turn a whitened gradient into one by the weights."""
        return whitened

    def features(self, Z: Array) -> Array:
        """For the linear kernel: return the features by which the weights go."""
        return np.column_stack([Z, np.ones(len(Z))])

    def components(self, vectors: Array) -> Array:
        """Resolve each column along the principal axes."""
        return vectors

    def combine(self, components: Array) -> Array:
        """Undo `components`."""
        return components


class DiagonalBasis(Basis):
    """The centred columns, taken as uncorrelated, so that no matrix is needed."""

    def __init__(self, scaled: DataStatistics) -> None:
        self.n_features = scaled.n_features + 1
        self.mean_squares = np.append(scaled.variance, 1)[:, None]
        self.squared_length = float(1 + (scaled.variance + scaled.mean**2).sum())
        self.noise_gain = self.squared_length**0.5
        self._mean = np.append(scaled.mean, 0)

    def coef(self, weights: Array) -> Array:
        return np.vstack([weights[:-1], weights[-1] - self._mean @ weights])

    def gradient(self, whitened: Array) -> Array:
        return np.asarray(whitened - np.outer(self._mean, whitened[-1]))

    def features(self, Z: Array) -> Array:
        return np.asarray(super().features(Z) - self._mean)


class SpectralBasis(Basis):
    """Features whose mean square is known as a whole matrix."""

    def components(self, vectors: Array) -> Array:
        return np.asarray(self._axes.T @ vectors)

    def combine(self, components: Array) -> Array:
        return np.asarray(self._axes @ components)

    def _decompose(self, mean_square: Array) -> None:
        values, axes = eigh(mean_square, driver="evd")
        self._axes = axes.astype(np.float64)
        self.mean_squares = np.maximum(values, 0, dtype=np.float64)[:, None]


class CovarianceBasis(SpectralBasis):
    """The scaled columns, whose second moments are known."""

    def __init__(self, feature_map: FeatureMap) -> None:
        assert feature_map.second_moments is not None
        self.n_features = len(feature_map.second_moments)
        self.squared_length = self.n_features
        self.noise_gain = self.squared_length**-0.5
        self._factor = feature_map.factor()
        self._decompose(feature_map.second_moments)
        self.noise_variances = self.mean_squares

    def gradient(self, whitened: Array) -> Array:
        return np.asarray(self._factor @ whitened)


class LandmarkBasis(SpectralBasis):
    """Nyström's features: the kernel at the landmarks, over its Cholesky factor.

    That factor is unique, so saved weights mean the same on any machine.
    """

    def __init__(self, feature_map: FeatureMap) -> None:
        self.n_features = feature_map.n_landmarks + 1
        self._feature_map = feature_map
        self._factor = feature_map.factor()

    def fit_transform(self, points: Array, weights: Array) -> Array:
        """Take the mean square from weighted points, and return their features."""
        assert self._factor is not None
        features = self._feature_map.function()(points)
        factor = _flushed(self._factor.astype(features.dtype))
        features = solve_triangular(
            factor, features.T, lower=True, overwrite_b=True, check_finite=False
        ).T
        roots = np.sqrt(weights / weights.sum()).astype(features.dtype)
        scaled = _flushed(features) * roots[:, None]
        self._decompose(scaled.T @ scaled)
        return np.asarray(features)

    def coef(self, weights: Array) -> Array:
        coef = solve_triangular(
            self._factor, weights, trans="T", lower=True, check_finite=False
        )
        return np.asarray(coef)

    def weights(self, coef: Array) -> Array:
        """Undo `coef`."""
        assert self._factor is not None
        return np.asarray(self._factor.T @ coef)


class FourierBasis(Basis):
    """Random Fourier features, whose leading directions come from made-up rows."""

    def __init__(
        self,
        feature_map: FeatureMap,
        frequencies: Array,
        scaled: DataStatistics,
    ) -> None:
        self.n_features = 2 * feature_map.n_frequencies + 1
        sample = blind_rows(scaled, PRECONDITIONER_ROWS)
        features = feature_map.function(frequencies)(sample).astype(np.float64)
        values, mixes = np.linalg.eigh(features @ features.T)
        kept = np.flatnonzero(values > 1e-12 * values[-1])[-PRECONDITIONER_RANK:]
        self._axes = features.T @ mixes[:, kept] / np.sqrt(values[kept])
        # All that those leave over takes the mean square of the least of them.
        leading = values[kept] / len(features)
        self.mean_squares = np.pad(leading, (self.n_features, 0), "edge")[:, None]

    def components(self, vectors: Array) -> Array:
        leading = self._axes.T @ vectors
        return np.vstack([vectors - self._axes @ leading, leading])

    def combine(self, components: Array) -> Array:
        rest, leading = np.split(components, [self.n_features])
        return np.asarray(rest + self._axes @ leading)


def _flushed(values: Array) -> Array:
    """Set tiny values to zero, in place. Products that underflow are slow."""
    values[np.abs(values) < np.finfo(values.dtype).tiny ** (1 / 3)] = 0
    return values


def draw_frequencies(n_columns: int) -> Array:
    """Draw normal vectors that are spread more evenly than random ones."""
    from scipy.stats import qmc

    uniform = qmc.Sobol(n_columns, seed=0).random(MAX_FREQUENCIES)
    return np.asarray(ndtri(np.clip(uniform, 1e-9, 1 - 1e-9)).T)


def count_frequencies(params: Params, scaled: DataStatistics) -> int:
    """Return how many frequencies a kernel needs, by its rank on made-up rows."""
    sample = blind_rows(scaled, PRECONDITIONER_ROWS)
    values = np.linalg.eigvalsh(gram_matrix(sample, params))
    rank = np.count_nonzero(values > 1e-4 * values[-1])
    return int(np.clip(4 * rank, MIN_FREQUENCIES, MAX_FREQUENCIES))
