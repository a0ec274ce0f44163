"""From scaled rows to the features over which the sites take their sums."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from typing import Annotated, NamedTuple

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg import cholesky, solve_triangular

from ..._protocol.codec import Floats, encode
from ..._protocol.message import compose, digest, message_fields
from ..._svm.kernels import DenseRBF, blocks
from ..._svm.primal import Scaling
from ..._utils.typing import Array

RIDGE = 1e-8  # lets landmarks coincide
# Single precision serves where there are enough landmarks for the time to matter, and
# it moves the whitened features, whose length is 1, by less than this.
MIN_SINGLE_LANDMARKS = 512
MAX_ROUNDING = 3e-3
N_PROBES = 32


class _Whitening(NamedTuple):
    factor: Array
    dtype: DTypeLike  # of the kernel values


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

    def function(self, frequencies: Array | None = None) -> Callable[[Array], Array]:
        """Return the function from scaled rows to their features."""
        if self.is_linear:
            return _with_constant
        if self.landmarks is not None:
            dtype = self._whitening().dtype
            return DenseRBF(self.landmarks, self.gamma, dtype, with_constant=True)
        assert frequencies is not None
        used = np.sqrt(2 * self.gamma) * frequencies[:, : self.n_frequencies]
        return partial(_fourier_features, used.T.astype(np.float32))

    def factor(self) -> Array | None:
        """Return the Cholesky factor that whitens the features, if they need one.

        At landmarks it gives Nyström's features, whose length is at most 1.
        """
        if self.landmarks is not None:
            return self._whitening().factor
        if self.second_moments is not None:
            return np.asarray(cholesky(self.second_moments, lower=True))
        return None

    def whiten(self, columns: Array) -> Array:
        """Whiten each column of an array of shape (n_features, n_columns)."""
        factor = self.factor()
        if factor is None:
            return columns
        return np.asarray(
            solve_triangular(factor, columns, lower=True, check_finite=False)
        )

    def weighted_sums(self, features: Array, weights: Array) -> Array:
        """Return `features.T @ weights`, as precisely as `whiten` needs it."""
        weights = weights.astype(features.dtype, copy=False)
        if self.n_frequencies or features.dtype == np.float64:
            return np.asarray(features.T @ weights)
        # Whitening would magnify the rounding of a long sum in single precision.
        sums = np.zeros((features.shape[1], weights.shape[1]))
        used = np.flatnonzero(weights.any(axis=1))
        for block in blocks(len(used), features.shape[1]):
            sums += features[used[block]].T @ weights[used[block]]
        return sums

    def _whitening(self) -> _Whitening:
        assert self.landmarks is not None
        return _whitening(self.landmarks.tobytes(), self.n_landmarks, self.gamma)


@dataclass(frozen=True)
class ScaledFeatures:
    """The function from a site's rows to their features, prepared on first use."""

    jitter: Callable[[Array, float, Array], Array]
    jitter_size: float
    scaling: Scaling
    feature_map: FeatureMap
    frequencies: Array | None

    def __call__(self, X: Array) -> Array:
        jittered = self.jitter(X, self.jitter_size, self.scaling.scale)
        return self._to_features(self.scaling(jittered))

    @property
    def key(self) -> bytes:
        """A hash that, at one site, only equal functions share."""
        parts = self.scaling.to_message() | encode(self.feature_map)
        if self.frequencies is not None:
            parts |= compose(frequencies=self.frequencies)
        return digest(str(self.jitter_size), *message_fields(parts))

    @cached_property
    def _to_features(self) -> Callable[[Array], Array]:
        return self.feature_map.function(self.frequencies)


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
def _whitening(cells: bytes, n_landmarks: int, gamma: float) -> _Whitening:
    landmarks = np.frombuffer(cells).reshape(n_landmarks, -1)
    double = DenseRBF(landmarks, gamma, with_constant=True)
    kernel = np.eye(n_landmarks + 1)
    kernel[:-1, :-1] = double(landmarks)[:, :-1]
    np.fill_diagonal(kernel[:-1], 1 + RIDGE)
    factor: Array = cholesky(kernel, lower=True, overwrite_a=True)
    factor[np.abs(factor) < 1e-100] = 0  # Products that underflow are slow.
    if n_landmarks < MIN_SINGLE_LANDMARKS:
        return _Whitening(factor, np.float64)

    # The landmarks stand in for rows, so that the choice tells nothing of those.
    probes = landmarks[:: n_landmarks // N_PROBES]
    with np.errstate(all="ignore"):
        single = DenseRBF(landmarks, gamma, np.float32, with_constant=True)
        errors = (single(probes) - double(probes)).T
    whitened = solve_triangular(factor, errors, lower=True, check_finite=False)
    is_ample = np.linalg.norm(whitened, axis=0).max() < MAX_ROUNDING
    return _Whitening(factor, np.float32 if is_ample else np.float64)
