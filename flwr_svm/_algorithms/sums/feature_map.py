"""From scaled rows to the features over which the sites take their sums."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Annotated

import numpy as np
from scipy.linalg import cholesky, solve_triangular

from ..._protocol.codec import Floats
from ..._svm.kernels import kernel_against
from ..._svm.params import Params
from ..._utils.typing import Array

RIDGE = 1e-8  # lets landmarks coincide


@dataclass(frozen=True)
class FeatureMap:
    """The kernel at landmarks, random Fourier features, or else the rows themselves.

    The last feature is always 1.

    Parameters
    ----------
    gamma : float
    landmarks : ndarray of shape (n_landmarks, n_columns), default=None
    n_frequencies : int, default=0
        How many of a batch's frequencies to use. Each gives a sine and a cosine.
    second_moments : ndarray of shape (n_columns + 1, n_columns + 1), default=None
        For the rows themselves: the mean product of each two features, if it is known.
    """

    gamma: float
    landmarks: Annotated[Array, Floats(None, None)] | None = None
    n_frequencies: int = 0
    second_moments: Annotated[Array, Floats("n_terms", "n_terms")] | None = None

    @property
    def n_landmarks(self) -> int:
        return 0 if self.landmarks is None else len(self.landmarks)

    @property
    def is_linear(self) -> bool:
        """Whether the features are the rows, whose length has no bound."""
        return self.landmarks is None and not self.n_frequencies

    def function(
        self, params: Params, frequencies: Array | None = None
    ) -> Callable[[Array], Array]:
        """Return the function from scaled rows to their features."""
        if self.is_linear:
            return _with_constant
        if self.landmarks is not None:
            kernel = kernel_against(self.landmarks, replace(params, gamma=self.gamma))
            return lambda Z: _with_constant(kernel(Z))
        assert frequencies is not None
        used = np.sqrt(2 * self.gamma) * frequencies[:, : self.n_frequencies]
        return partial(_fourier_features, used.T.astype(np.float32))

    def factor(self, params: Params) -> Array | None:
        """Return the Cholesky factor that whitens the features, if they need one.

        At landmarks it gives Nyström's features, whose length is at most 1.
        """
        if self.landmarks is not None:
            kernel = replace(params, gamma=self.gamma).to_json()
            return _kernel_factor(self.landmarks.tobytes(), self.n_landmarks, kernel)
        if self.second_moments is not None:
            return np.asarray(cholesky(self.second_moments, lower=True))
        return None

    def whiten(self, params: Params, columns: Array) -> Array:
        """Whiten each column of an array of shape (n_features, n_columns)."""
        factor = self.factor(params)
        if factor is None:
            return columns
        return np.asarray(
            solve_triangular(factor, columns, lower=True, check_finite=False)
        )


def gram_matrix(points: Array, params: Params) -> Array:
    """Return the kernel between each two points."""
    return kernel_against(points, params)(points)


def _with_constant(values: Array) -> Array:
    features = np.ones((len(values), values.shape[1] + 1))
    features[:, :-1] = values
    return features


def _fourier_features(frequencies: Array, Z: Array) -> Array:
    """Single precision is several times faster, and ample for a ranking."""
    phases = frequencies @ Z.T.astype(np.float32)
    size = len(phases)
    features = np.empty((2 * size + 1, len(Z)), np.float32)
    np.cos(phases, out=features[:size])
    np.sin(phases, out=features[size:-1])
    features[:-1] *= np.float32(size**-0.5)
    features[-1] = 1
    return features.T


@lru_cache(maxsize=4)  # Every round, and every site in one process, asks the same.
def _kernel_factor(cells: bytes, n_landmarks: int, params: str) -> Array:
    landmarks = np.frombuffer(cells).reshape(n_landmarks, -1)
    kernel = np.eye(n_landmarks + 1)
    kernel[:-1, :-1] = gram_matrix(landmarks, Params.from_json(params))
    np.fill_diagonal(kernel[:-1], 1 + RIDGE)
    factor: Array = cholesky(kernel, lower=True, overwrite_a=True)
    factor[np.abs(factor) < 1e-100] = 0  # Products that underflow are slow.
    return factor
