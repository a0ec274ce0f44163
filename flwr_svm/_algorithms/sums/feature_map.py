"""From scaled rows to the features over which the sites take their sums."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Annotated

import numpy as np

from ..._protocol.codec import Floats
from ..._protocol.message import MalformedError
from ..._svm.kernels import kernel_against
from ..._svm.params import Params
from ..._utils.typing import Array
from .sizing import MOST_LANDMARKS

NEEDED_SHARE = 0.95  # of the landmarks' kernel; below it, accuracy falls


@dataclass(frozen=True)
class FeatureMap:
    """The kernel at landmarks, random Fourier features, or else the rows themselves.

    The last feature is always 1.

    Parameters
    ----------
    gamma : float
    landmarks : ndarray of shape (n_landmarks, n_columns), default=None
    n_directions : int, default=0
        If not 0, the kernel values are projected on so many leading directions of the
        landmarks' span, as in kernel PCA. A small site's gradient then holds only so
        many equations. All sites must use the same number: the model would otherwise
        learn to tell their rows apart by what the projection took away.
    n_frequencies : int, default=0
        How many of a batch's frequencies to use. Each gives a sine and a cosine.
    """

    gamma: float
    landmarks: Annotated[Array, Floats(None, None)] | None = None
    n_directions: int = 0
    n_frequencies: int = 0

    def __post_init__(self) -> None:
        if self.n_directions and not 0 < self.n_landmarks <= MOST_LANDMARKS:
            raise MalformedError("it asks to project on no landmarks, or too many")

    @property
    def n_landmarks(self) -> int:
        return 0 if self.landmarks is None else len(self.landmarks)

    def function(
        self, params: Params, frequencies: Array | None = None
    ) -> Callable[[Array], Array]:
        """Return the function from scaled rows to their features."""
        if frequencies is not None:
            used = np.sqrt(2 * self.gamma) * frequencies[:, : self.n_frequencies]
            return partial(_fourier_features, used.T.astype(np.float32))
        if self.landmarks is None:
            return _with_constant
        params = replace(params, gamma=self.gamma)
        kernel = kernel_against(self.landmarks, params)
        if not self.n_directions:
            return lambda Z: _with_constant(kernel(Z))
        leading = _eigenpairs(self.landmarks, params)[1][:, : self.n_directions]
        return lambda Z: _with_constant(kernel(Z) @ leading @ leading.T)


def count_directions(landmarks: Array, params: Params, allowed: int) -> int:
    """Return `allowed`, or more if the kernel needs them; or 0, which means all."""
    if allowed >= len(landmarks):
        return 0
    values, _ = _eigenpairs(landmarks, params)
    needed = int(values.cumsum().searchsorted(NEEDED_SHARE * values.sum())) + 1
    return max(allowed, needed) if needed < len(landmarks) else 0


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


def _eigenpairs(landmarks: Array, params: Params) -> tuple[Array, Array]:
    """Return the values and vectors of the landmarks' kernel, the largest first."""
    return _eigh(landmarks.tobytes(), len(landmarks), params.to_json())


@lru_cache(maxsize=1)  # Every round, and every site in one process, asks the same.
def _eigh(cells: bytes, n_landmarks: int, params: str) -> tuple[Array, Array]:
    landmarks = np.frombuffer(cells).reshape(n_landmarks, -1)
    values, vectors = np.linalg.eigh(gram_matrix(landmarks, Params.from_json(params)))
    return values[::-1], np.asfortranarray(vectors[:, ::-1])
