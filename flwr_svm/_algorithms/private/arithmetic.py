"""Arithmetic in which a row's result depends on no other row, and stays in bounds."""

from collections.abc import Callable, Iterator

import numpy as np

from ..._svm.kernels import BLOCK_CELLS
from ..._svm.primal import Scaling
from ..._utils.typing import Array


class ExactProduct:
    """Multiplies rows by a matrix, so that a row's result is the same wherever it is.

    BLAS rounds differently in different parts of a block. A server could send values
    that magnify this, and one added row would then change the terms of all that it
    displaces. Integer vectors no longer than 2²⁶ multiply without any rounding.
    """

    def __init__(self, matrix: Array) -> None:
        self._columns, self._scales = _as_integers(np.ascontiguousarray(matrix.T))

    def __call__(self, vectors: Array) -> Array:
        rows, scales = _as_integers(vectors)
        product: Array = rows @ self._columns.T
        product *= scales
        product *= self._scales.T
        return product


def kernel_features(landmarks: Array, gamma: float) -> Callable[[Array], Array]:
    """Return the map from rows to their kernel values, or themselves, and a 1."""
    to_landmarks = ExactProduct(landmarks.T)
    squares = (landmarks**2).sum(axis=1)

    def features(Z: Array) -> Array:
        if len(landmarks):
            distances = np.add.outer((Z * Z).sum(axis=1), squares)
            distances -= 2 * to_landmarks(Z)
            Z = np.exp(-gamma * distances)
        return np.column_stack([Z, np.ones(len(Z))])

    return features


def scaled_blocks(
    X: Array, scaling: Scaling, width: int
) -> Iterator[tuple[slice, Array]]:
    """Yield each block's place in `X`, and its scaled rows. No rows make one block."""
    step = max(1, BLOCK_CELLS // max(1, width))
    for start in range(0, max(len(X), 1), step):
        block = slice(start, start + step)
        yield block, scaling(np.ascontiguousarray(X[block]))


def clip_lengths(vectors: Array, shortest: float) -> Array:
    """Scale each row longer than `shortest` to length 1; zero any that is extreme."""
    return _divided(vectors, np.maximum(_lengths(vectors), shortest))


def fold_triangle(matrix: Array) -> Array:
    """Return a symmetric matrix's upper triangle, as a vector of the same length."""
    first, second = np.triu_indices(len(matrix))
    return np.asarray(matrix[first, second] * np.where(first == second, 1, np.sqrt(2)))


def unfold_triangle(vector: Array, size: int) -> Array:
    """Undo `fold_triangle`."""
    first, second = np.triu_indices(size)
    entries = vector / np.where(first == second, 1, np.sqrt(2))
    matrix = np.zeros((size, size))
    matrix[first, second] = entries
    matrix[second, first] = entries
    return matrix


def _as_integers(vectors: Array) -> tuple[Array, Array]:
    """Split each row into whole numbers, and the size of their unit."""
    scales = _lengths(vectors) / 2.0**26
    integers = _divided(vectors, scales)
    return np.trunc(integers, out=integers), scales


def _divided(vectors: Array, lengths: Array) -> Array:
    """Zero the rows whose length is NaN, or may have lost to overflow or underflow."""
    is_sound = (lengths > 1e-140) & (lengths < 1e140)
    return np.where(is_sound, vectors * (1 / lengths), 0.0)


def _lengths(vectors: Array) -> Array:
    return np.asarray(np.sqrt((vectors * vectors).sum(axis=1, keepdims=True)))
