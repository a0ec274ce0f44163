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

# Kernel values held at once: 512 KiB, to stay in the processor's cache.
BLOCK_CELLS = 2**16
# A product with few rows is slow, so against many vectors a block grows, up to 32 MiB.
MIN_BLOCK_ROWS = 96
MAX_BLOCK_CELLS = 2**22


def blocks(n_rows: int, width: int) -> Iterator[slice]:
    """Split rows into blocks that are quick to work on.

    Parameters
    ----------
    n_rows : int
        The number of rows. With none there is still one block, which is empty.
    width : int
        The number of values that the work holds for each row.

    Returns
    -------
    blocks : iterator of slice
    """
    step = max(1, BLOCK_CELLS // width, min(MIN_BLOCK_ROWS, MAX_BLOCK_CELLS // width))
    return (slice(start, start + step) for start in range(0, max(n_rows, 1), step))


def kernel_against(vectors: Array, params: Params) -> Callable[[Array], Array]:
    """Prepare to compute the kernel between many blocks of rows and fixed vectors.

    Parameters
    ----------
    vectors : {ndarray, SparseRows} of shape (n_vectors, n_features)
        Support vectors or landmarks.
    params : Params
        The kernel, with `gamma` as a number.

    Returns
    -------
    kernel : callable
        Maps rows of shape (n_rows, n_features), dense or sparse, to a dense array of
        shape (n_rows, n_vectors).
    """
    gamma = float(params.gamma)
    if params.kernel == "rbf" and not issparse(vectors):
        return _dense_rbf_against(vectors, gamma)
    dot = _dot_against(vectors)
    lengths = squared_lengths(vectors) if params.kernel == "rbf" else 0

    def kernel(X: Array) -> Array:
        products = dot(X)
        if params.kernel == "poly":
            return (gamma * products + params.coef0) ** params.degree
        if params.kernel == "sigmoid":
            return np.asarray(np.tanh(gamma * products + params.coef0))
        if params.kernel == "rbf":
            distances = squared_lengths(X)[:, None] - 2 * products + lengths
            return np.asarray(np.exp(-gamma * distances))
        return products

    return kernel


def _dot_against(vectors: Array) -> Callable[[Array], Array]:
    """Return the function that gives the dot products of its rows with `vectors`."""
    if not issparse(vectors):
        return lambda X: dense(X) @ vectors.T
    columns = filled_columns(vectors)
    transposed = SparseRows(narrowed(vectors, columns).T)
    return lambda X: dense(narrowed(X, columns) @ transposed)


def _dense_rbf_against(vectors: Array, gamma: float) -> Callable[[Array], Array]:
    """Return the rbf kernel against dense vectors, computed by one matrix product.

    The product of [x, |x|², 1] and [2 gamma v, -gamma, -gamma |v|²] is the exponent.
    """
    # Centring keeps the three terms from cancelling far from the origin.
    centre = vectors.mean(axis=0)
    centred = vectors - centre
    right = np.empty((centred.shape[1] + 2, len(centred)))
    np.multiply(centred.T, 2 * gamma, out=right[:-2])
    right[-2] = -gamma
    right[-1] = -gamma * np.einsum("ij,ij->i", centred, centred)

    def rbf(X: Array) -> Array:
        left = np.ones((len(X), len(right)))
        X = np.subtract(dense(X), centre, out=left[:, :-2])
        left[:, -2] = np.einsum("ij,ij->i", X, X)
        gram: Array = left @ right
        return np.exp(gram, out=gram)

    return rbf
