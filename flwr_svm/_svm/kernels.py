"""Kernel values, a block of rows at a time."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import DTypeLike
from scipy.sparse import issparse

from .._utils.matrices import (
    SparseRows,
    dense,
    dense_width,
    filled_columns,
    narrowed,
    squared_lengths,
)
from .._utils.typing import Array
from .params import Params

# Kernel values held at once: 512 KiB, to stay in the processor's cache.
BLOCK_CELLS = 2**16
TILE_SIDE = 2**8  # of a square block
# A product with few rows is slow, so against many vectors a block grows, up to 32 MiB.
MIN_BLOCK_ROWS = 96
MAX_BLOCK_CELLS = 2**22
# In single precision, products of smaller kernel values underflow, which is slow.
MIN_EXPONENT = -40.0
FARTHEST = 1e15  # Its square is finite in single precision.


def blocks(n_rows: int, width: int, n_cells: int = BLOCK_CELLS) -> Iterator[slice]:
    """Split rows into blocks that are quick to work on.

    Parameters
    ----------
    n_rows : int
        The number of rows. With none there is still one block, which is empty.
    width : int
        The number of values that the work holds for each row.
    n_cells : int, default=BLOCK_CELLS
        About how many values a block is to hold.

    Returns
    -------
    blocks : iterator of slice
    """
    step = max(1, n_cells // width, min(MIN_BLOCK_ROWS, MAX_BLOCK_CELLS // width))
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
        return DenseRBF(vectors, gamma)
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


def kernel_product(X: Array, vectors: Array, factors: Array, params: Params) -> Array:
    """Multiply the kernel between rows and vectors by factors, a block at a time.

    Parameters
    ----------
    X : {ndarray, SparseRows} of shape (n_rows, n_features)
    vectors : {ndarray, SparseRows} of shape (n_vectors, n_features)
    factors : ndarray of shape (n_vectors,) or (n_vectors, n_columns)
    params : Params
        The kernel, with `gamma` as a number.

    Returns
    -------
    product : ndarray of shape (n_rows,) or (n_rows, n_columns)
    """
    kernel = kernel_against(vectors, params)
    width = max(len(vectors), dense_width(X))
    return np.concatenate([kernel(X[rows]) @ factors for rows in blocks(len(X), width)])


def gram_matrix(X: Array, params: Params, out: Array | None = None) -> Array:
    """Compute the kernel between all pairs of rows.

    Parameters
    ----------
    X : ndarray of shape (n_rows, n_features)
    params : Params
        The kernel, with `gamma` as a number.
    out : ndarray of shape (n_rows, n_rows), default=None
        Where to write it.

    Returns
    -------
    gram : ndarray of shape (n_rows, n_rows)
    """
    if out is None:
        out = np.empty((len(X), len(X)))
    sides = list(blocks(len(X), TILE_SIDE))
    for index, columns in enumerate(sides):
        kernel = kernel_against(X[columns], params)
        out[columns, columns] = kernel(X[columns])
        for rows in sides[:index]:
            tile = kernel(X[rows])
            out[rows, columns] = tile
            out[columns, rows] = tile.T
    return out


def _dot_against(vectors: Array) -> Callable[[Array], Array]:
    """Return the function that gives the dot products of its rows with `vectors`."""
    if not issparse(vectors):
        return lambda X: dense(X) @ vectors.T
    columns = filled_columns(vectors)
    transposed = SparseRows(narrowed(vectors, columns).T)
    return lambda X: dense(narrowed(X, columns) @ transposed)


class DenseRBF:
    """The rbf kernel against dense vectors, computed by one matrix product.

    The product of [x, |x|², 1] and [2 gamma v, -gamma, -gamma |v|²] is the exponent.

    Parameters
    ----------
    vectors : ndarray of shape (n_vectors, n_features)
    gamma : float
    dtype : {np.float64, np.float32}, default=np.float64
        Single precision is about twice as fast.
    with_constant : bool, default=False
        Whether to add a last column of ones.
    """

    def __init__(
        self,
        vectors: Array,
        gamma: float,
        dtype: DTypeLike = np.float64,
        with_constant: bool = False,
    ) -> None:
        n_vectors, n_features = vectors.shape
        self._gamma = gamma
        # Centring keeps the three terms from cancelling far from the origin.
        self._centre = np.ones(n_vectors) @ vectors / n_vectors  # quicker than mean
        centred = vectors - self._centre
        squares = np.einsum("ij,ij->i", centred, centred)
        self._radius = np.sqrt(squares.max())
        self._right = np.zeros((n_features + 2, n_vectors + with_constant), dtype)
        terms = self._right[:, :n_vectors]
        np.multiply(centred.T, 2 * gamma, out=terms[:-2])
        terms[-2] = -gamma
        terms[-1] = -gamma * squares

    def __call__(self, X: Array) -> Array:
        """Return the kernel, of shape (n_rows, n_vectors + with_constant)."""
        left = np.ones((len(X), len(self._right)))
        centred = np.subtract(dense(X), self._centre, out=left[:, :-2])
        left[:, -2] = np.einsum("ij,ij->i", centred, centred)
        if self._right.dtype == np.float64:
            exponents: Array = left @ self._right
        else:
            exponents = self._single_exponents(left)
        return np.exp(exponents, out=exponents)

    def _single_exponents(self, left: Array) -> Array:
        reach = np.sqrt(left[:, -2].max(initial=0)) + self._radius
        left[:, :-2] = left[:, :-2].clip(-FARTHEST, FARTHEST)
        left[:, -2] = left[:, -2].clip(0, FARTHEST**2)
        exponents: Array = left.astype(np.float32) @ self._right
        if not self._gamma * reach**2 < -MIN_EXPONENT:
            np.clip(exponents, MIN_EXPONENT, 0, out=exponents)
        return exponents
