"""The leading directions of the landmarks' span, as kernel PCA finds them.

If a site is small, the rows are projected on the first few, so that its gradient holds
only so many equations. All sites must use the same number: the model would otherwise
learn to tell their rows apart by what the projection took away.
"""

from functools import lru_cache

import numpy as np

from ..._svm.params import Params
from ..._utils.typing import Array
from .stand_ins import own_kernel

NEEDED_SHARE = 0.95  # of the landmarks' kernel; below it, accuracy falls


def count_directions(landmarks: Array, params: Params, allowed: int) -> int:
    """Return `allowed`, or more if the kernel needs them; or 0, which means all."""
    if allowed >= len(landmarks):
        return 0
    values, _ = _eigenpairs(landmarks, params)
    needed = int(values.cumsum().searchsorted(NEEDED_SHARE * values.sum())) + 1
    return max(allowed, needed) if needed < len(landmarks) else 0


def project(terms: Array, landmarks: Array, params: Params, count: int) -> None:
    """Keep, in place, the part of `terms` in the first `count` directions, if not 0."""
    if count:
        _, vectors = _eigenpairs(landmarks, params)
        terms[:, :-1] = terms[:, :-1] @ vectors[:, :count] @ vectors[:, :count].T


def _eigenpairs(landmarks: Array, params: Params) -> tuple[Array, Array]:
    """Return the values and vectors of the landmarks' kernel, the largest first."""
    return _eigh(landmarks.tobytes(), len(landmarks), params.to_json())


@lru_cache(maxsize=1)  # Every round, and every site in one process, asks the same.
def _eigh(cells: bytes, n_landmarks: int, params: str) -> tuple[Array, Array]:
    landmarks = np.frombuffer(cells).reshape(n_landmarks, -1)
    values, vectors = np.linalg.eigh(own_kernel(landmarks, Params.from_json(params)))
    return values[::-1], np.asfortranarray(vectors[:, ::-1])
