"""Kernel values, a block of rows at a time."""

from collections.abc import Callable, Iterator

import numpy as np
from scipy.sparse import issparse

from .._utils.matrices import (
    SparseRows,
    dense,
    filled_columns,
    narrowed,
    squared_lengths,
)
from .._utils.typing import Array
from .params import Params

# Kernel values held at once: 512 KiB, to stay in the processor's cache. But a product
# with few rows is slow, so against many vectors a block grows, up to 32 MiB.
BLOCK_CELLS, MAX_BLOCK_CELLS, MIN_BLOCK_ROWS = 2**16, 2**22, 96


def blocks(n_rows: int, width: int) -> Iterator[slice]:
    """Split rows for work on `width` values each. Even no rows make one block."""
    step = max(1, BLOCK_CELLS // width, min(MIN_BLOCK_ROWS, MAX_BLOCK_CELLS // width))
    return (slice(start, start + step) for start in range(0, max(n_rows, 1), step))


def kernel_against(vectors: Array, params: Params) -> Callable[[Array], Array]:
    """Return the function that gives the kernel between its rows and `vectors`."""
    if params.kernel == "rbf" and not issparse(vectors):
        return _dense_rbf(vectors, float(params.gamma))
    gamma, columns = float(params.gamma), vectors.T
    if issparse(vectors):
        used = filled_columns(vectors)
        columns = SparseRows(narrowed(vectors, used).T)
    lengths = squared_lengths(vectors) if params.kernel == "rbf" else 0

    def kernel(X: Array) -> Array:
        products = dense(
            (narrowed(X, used) if issparse(vectors) else dense(X)) @ columns
        )
        if params.kernel == "poly":
            return (gamma * products + params.coef0) ** params.degree
        if params.kernel == "sigmoid":
            return np.asarray(np.tanh(gamma * products + params.coef0))
        if params.kernel == "rbf":
            distances = squared_lengths(X)[:, None] - 2 * products + lengths
            return np.asarray(np.exp(-gamma * distances))
        return products

    return kernel


def _dense_rbf(vectors: Array, gamma: float) -> Callable[[Array], Array]:
    # One product gives -gamma * (|x|² - 2 x·v + |v|²). Centring keeps the three
    # terms from cancelling when the data lie far from the origin.
    centre = vectors.mean(axis=0)
    V = vectors - centre
    right = np.empty((V.shape[1] + 2, len(V)))
    np.multiply(V.T, 2 * gamma, out=right[:-2])
    right[-2], right[-1] = -gamma, -gamma * np.einsum("ij,ij->i", V, V)

    def rbf(X: Array) -> Array:
        left = np.ones((len(X), len(right)))
        X = np.subtract(dense(X), centre, out=left[:, :-2])
        left[:, -2] = np.einsum("ij,ij->i", X, X)
        gram: Array = left @ right
        return np.exp(gram, out=gram)

    return rbf
