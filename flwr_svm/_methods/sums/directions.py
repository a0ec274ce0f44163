"""The leading directions of the landmarks' span, as kernel PCA finds them.

A small site projects its rows on the first few. Its gradient then holds only so many
equations in those rows, and larger sites still use every landmark.
"""

from functools import lru_cache

import numpy as np

from ..._svm.params import Params
from ..._utils.typing import Array
from .stand_ins import own_kernel

NEEDED_SHARE = 0.95  # of the landmarks' kernel; below it, accuracy falls


def needed_directions(landmarks: Array, params: Params) -> int:
    """Count those that a model cannot do without: many, if the kernel is narrow."""
    values, _ = _eigh(landmarks.tobytes(), len(landmarks), params.to_json())
    return int(values.cumsum().searchsorted(NEEDED_SHARE * values.sum())) + 1


def project(terms: Array, landmarks: Array, params: Params, count: int) -> None:
    """Keep, in place, the part of `terms` in the first `count` directions."""
    if count < len(landmarks):
        _, vectors = _eigh(landmarks.tobytes(), len(landmarks), params.to_json())
        terms[:, :-1] = terms[:, :-1] @ vectors[:, :count] @ vectors[:, :count].T


@lru_cache(maxsize=1)  # Every round, and every site in one process, asks the same.
def _eigh(cells: bytes, n_landmarks: int, params: str) -> tuple[Array, Array]:
    landmarks = np.frombuffer(cells).reshape(n_landmarks, -1)
    values, vectors = np.linalg.eigh(own_kernel(landmarks, Params.from_json(params)))
    return values[::-1], np.asfortranarray(vectors[:, ::-1])
