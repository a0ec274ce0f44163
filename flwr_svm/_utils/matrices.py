"""Operations on matrices of rows, which may be dense or sparse."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from .typing import Array

# Sparse rows of up to so many columns make a dense pool and a dense model. The solver
# is then quicker.
NARROW = 10_000

_FLOAT_BYTES = 8
_INDEX_BYTES = 4
_MAX_HASHED_COLUMNS = 8
_HASH_FACTOR = 0x9E3779B97F4A7C15  # Knuth's: 2**64 over the golden ratio


class SparseRows(sparse.csr_array):  # type: ignore[misc]
    """A CSR array that, like a dense one, has a length."""

    def __len__(self) -> int:
        return int(self.shape[0])


def as_sparse(X: Any) -> Any:
    """Return a canonical CSR copy, as LIBSVM takes it.

    It has float64 values and sorted int32 indices, and stores no zeros. So equal rows
    have equal bytes.
    """
    rows = SparseRows(X, dtype=np.float64, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    rows.indices = rows.indices.astype(np.int32)
    rows.indptr = rows.indptr.astype(np.int32)
    return rows


def is_wide(X: Any) -> bool:
    """Tell whether rows are sparse, and too wide ever to be made dense."""
    return bool(sparse.issparse(X) and X.shape[1] > NARROW)


def dense(X: Any) -> Array:
    """Return `X` as a NumPy array, without a copy if it is one."""
    return np.asarray(X.toarray() if sparse.issparse(X) else X)


def dense_if_narrow(X: Array) -> Array:
    """Return `X` as a NumPy array, unless it `is_wide`."""
    return X if is_wide(X) else dense(X)


def dense_width(X: Any) -> int:
    """Return the cells that a row takes once dense; 1 if it `is_wide`."""
    return 1 if is_wide(X) else int(X.shape[1])


def take_rows(X: Array, index: Array | slice) -> Array:
    """Return `X[index]`, which is several times as slow if the columns are few."""
    is_positions = isinstance(index, np.ndarray) and index.dtype.kind == "i"
    if is_positions and isinstance(X, np.ndarray) and X.flags.c_contiguous:
        return X.take(np.asarray(index), axis=0)
    return X[index]


def vstack(parts: Sequence[Array]) -> Array:
    """Stack matrices. The result is sparse if any of them is."""
    if not any(map(sparse.issparse, parts)):
        return np.concatenate(parts)
    stacked: Array = as_sparse(sparse.vstack([sparse.csr_array(X) for X in parts]))
    return stacked


def filled_columns(X: Any) -> Array:
    """Return the columns in which sparse rows have a value, sorted."""
    return np.unique(X.indices)


def narrowed(X: Any, columns: Array) -> Any:
    """Select columns of sparse rows, without SciPy's memory for each column of `X`.

    Parameters
    ----------
    X : {ndarray, sparse array} of shape (n_rows, n_features)
        The rows.
    columns : ndarray of shape (n_kept,)
        The columns to keep, sorted.

    Returns
    -------
    rows : SparseRows of shape (n_rows, n_kept)
    """
    X = SparseRows(X)
    indices = columns.searchsorted(X.indices)
    is_kept = np.append(columns, -1)[indices] == X.indices
    indptr = np.append(0, np.cumsum(is_kept))[X.indptr]
    shape = (len(X), len(columns))
    return SparseRows((X.data[is_kept], indices[is_kept], indptr), shape)


def widened(X: Any, columns: Array, width: int) -> Array:
    """Undo `narrowed`: move the columns of `X` to `columns`, among `width` in all."""
    X = SparseRows(X)
    parts = X.data, columns[X.indices], X.indptr
    rows: Array = as_sparse(SparseRows(parts, (len(X), width)))
    return rows


def squared_lengths(X: Any) -> Array:
    """Return each row's squared Euclidean norm, of shape (n_rows,)."""
    if sparse.issparse(X):
        X = SparseRows(X)
        row_of_value = np.repeat(np.arange(len(X)), np.diff(X.indptr))
        return np.bincount(row_of_value, X.data**2, len(X)).astype(np.float64)
    return np.asarray(np.einsum("ij,ij->i", X, X))


def row_keys(X: Any) -> list[bytes]:
    """Return bytes for each row, which are equal where the rows are."""
    if sparse.issparse(X):
        return [
            X.indices[start:end].tobytes() + X.data[start:end].tobytes()
            for start, end in pairwise(X.indptr.tolist())
        ]
    if not X.size:
        return []
    cells = np.ascontiguousarray(X + 0.0)  # -0.0 becomes 0.0
    return list(cells.view((np.void, _FLOAT_BYTES * X.shape[1])).ravel().tolist())


def row_hashes(X: Array) -> Array:
    """Return 64 bits for each dense row, which are equal where the rows are.

    Of many columns only a few are read, so different rows may well share a hash.
    """
    hashes = np.zeros(len(X), np.uint64)
    for column in X.T[:: 1 + X.shape[1] // _MAX_HASHED_COLUMNS]:
        values = np.add(column, 0.0, dtype=np.float64)  # -0.0 becomes 0.0
        hashes ^= values.view(np.uint64)
        hashes ^= hashes >> 32
        hashes *= _HASH_FACTOR
    return hashes


def bytes_of_a_row(X: Any) -> int:
    """Return the most bytes that one row of `X` takes."""
    if sparse.issparse(X):
        n_values = np.diff(X.indptr).max(initial=0)
        return int((_FLOAT_BYTES + _INDEX_BYTES) * n_values)
    return int(_FLOAT_BYTES * X.shape[1])


def for_users(X: Any) -> Any:
    """Return sparse rows as SciPy's own class, and dense ones as they are."""
    return sparse.csr_array(X) if sparse.issparse(X) else X
