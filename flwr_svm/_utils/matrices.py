"""Rows that may be dense or sparse."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from .typing import Array

# Sparse rows of up to so many columns make a dense pool and a dense model. The solver
# is then quicker.
NARROW = 10_000


class SparseRows(sparse.csr_array):  # type: ignore[misc]
    """A CSR array that, like a dense one, has a length."""

    def __len__(self) -> int:
        return int(self.shape[0])


def as_sparse(X: Any) -> Any:
    """Return a copy in which equal rows have equal bytes, as LIBSVM takes them."""
    rows = SparseRows(X, dtype=np.float64, copy=True)
    rows.sum_duplicates()
    rows.eliminate_zeros()
    rows.indices, rows.indptr = (
        rows.indices.astype(np.int32),
        rows.indptr.astype(np.int32),
    )
    return rows


def is_wide(X: Any) -> bool:
    """Tell whether rows stay sparse throughout."""
    return bool(sparse.issparse(X) and X.shape[1] > NARROW)


def dense(X: Any) -> Array:
    return np.asarray(X.toarray() if sparse.issparse(X) else X)


def dense_if_narrow(X: Array) -> Array:
    return X if is_wide(X) else dense(X)


def vstack(parts: Sequence[Array]) -> Array:
    if not any(map(sparse.issparse, parts)):
        return np.concatenate(parts)
    stacked: Array = as_sparse(sparse.vstack([sparse.csr_array(it) for it in parts]))
    return stacked


def filled_columns(X: Any) -> Array:
    """Return the columns in which sparse rows have a value, sorted."""
    return np.unique(X.indices)


def narrowed(X: Any, columns: Array) -> Any:
    """Keep some columns of sparse rows. SciPy would take memory for all of them."""
    X = SparseRows(X)
    places = columns.searchsorted(X.indices)
    is_kept = np.append(columns, -1)[places] == X.indices
    ends = np.append(0, np.cumsum(is_kept))[X.indptr]
    shape = len(X), len(columns)
    return SparseRows((X.data[is_kept], places[is_kept], ends), shape)


def widened(X: Any, columns: Array, width: int) -> Array:
    """Undo `narrowed`, with zeros in the other columns."""
    X = SparseRows(X)
    parts = X.data, columns[X.indices], X.indptr
    rows: Array = as_sparse(SparseRows(parts, (len(X), width)))
    return rows


def squared_lengths(X: Any) -> Array:
    if sparse.issparse(X):
        X = SparseRows(X)
        owners = np.repeat(np.arange(len(X)), np.diff(X.indptr))
        return np.bincount(owners, X.data**2, len(X)).astype(np.float64)
    return np.asarray(np.einsum("ij,ij->i", X, X))


def row_keys(X: Any) -> list[bytes]:
    """Return bytes for each row, which are equal where the rows are."""
    if sparse.issparse(X):
        parts = (slice(*ends) for ends in pairwise(X.indptr.tolist()))
        return [X.indices[it].tobytes() + X.data[it].tobytes() for it in parts]
    cells = np.ascontiguousarray(X + 0.0)  # -0.0 becomes 0.0
    return (
        list(cells.view((np.void, 8 * X.shape[1])).ravel().tolist()) if X.size else []
    )


def bytes_of_a_row(X: Any) -> int:
    """Return the most that one row takes."""
    return int(
        12 * np.diff(X.indptr).max(initial=0) if sparse.issparse(X) else 8 * X.shape[1]
    )


def for_users(X: Any) -> Any:
    """Return sparse rows as SciPy's own class."""
    return sparse.csr_array(X) if sparse.issparse(X) else X
