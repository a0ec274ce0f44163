"""Checks on what users pass in. No error raised here repeats a value of the data."""

from math import prod
from numbers import Integral, Real
from typing import Any, cast

import numpy as np
from scipy import sparse

from .matrices import as_sparse
from .typing import Array

MAX_CLASSES = 256
MAX_DENSE_CELLS = 2**29  # 4 GiB
MAX_SPARSE_SIZE = 2**28  # non-zeros, which then take 3 GiB; rows; and columns
MAX_NAME_LENGTH = 200
MAX_MAGNITUDE = 1e30  # of a sample weight or a regression target
NO_WEIGHTS = (
    "method='private' takes no sample weights, as they would let one row count for "
    "more than the noise hides; leave them out, or use class_weight"
)


class DataError(ValueError):
    """Data that cannot be used.

    Parameters
    ----------
    text : str
        The message, for the data's owner.
    safe : str, default="its data cannot be used"
        The only part that may leave a site. It gives the cause, and perhaps a column's
        name, but no cell, path or row number.
    """

    def __init__(self, text: str, safe: str = "its data cannot be used") -> None:
        super().__init__(text)
        self.safe = safe


def _as_floats(X: Any, name: str) -> Any:
    """Convert `X` to a float64 array or CSR matrix, of any shape and values."""
    from sklearn.utils import check_array

    try:
        return check_array(
            X,
            accept_sparse="csr",
            dtype=np.float64,
            ensure_all_finite=False,
            ensure_2d=False,
            allow_nd=True,
            ensure_min_samples=0,
            ensure_min_features=0,
        )
    except (TypeError, ValueError):
        # scikit-learn's text quotes the offending cells.
        raise ValueError(
            f"{name} must be a table of numbers with rows of equal length. Encode "
            "text as numbers first, for example with OneHotEncoder."
        ) from None


def check_features(X: Any, name: str = "X", n_features: int | None = None) -> Array:
    """Check a matrix of features.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        Finite numbers. There may be no rows.
    name : str, default="X"
        What to call `X` in errors.
    n_features : int, default=None
        The number of columns that it must have.

    Returns
    -------
    X : {ndarray, SparseRows} of shape (n_samples, n_features)
        In float64. A dense array of that type is not copied.
    """
    if sparse.issparse(X) and max(X.nnz, *X.shape) > MAX_SPARSE_SIZE:
        raise ValueError(
            f"{name} has shape {X.shape} and {X.nnz:,} non-zeros, but none of these "
            f"may pass {MAX_SPARSE_SIZE:,}. Hash to fewer columns, or take fewer rows."
        )
    is_ready = type(X) is np.ndarray and X.dtype == np.float64
    matrix = X if is_ready else _as_floats(X, name)
    if matrix.ndim and not matrix.shape[0]:
        return np.empty((0, n_features or 0))
    if matrix.ndim != 2 or not matrix.shape[1]:
        raise ValueError(
            f"{name} has shape {matrix.shape}, but must have shape (n_samples, "
            "n_features). Reshape one feature to (-1, 1) and one row to (1, -1)."
        )
    if n_features is not None and matrix.shape[1] != n_features:
        raise ValueError(
            f"{name} has {matrix.shape[1]} features, but must have the {n_features} "
            "of the training rows. Give the same columns in the same order."
        )
    if sparse.issparse(matrix):
        matrix = as_sparse(matrix)
    _check_finite(matrix, name)
    return cast(Array, matrix)


def _check_finite(X: Any, name: str) -> None:
    """Raise if a matrix holds NaN or infinity, and say where the first one is."""
    is_finite = np.isfinite(X.data if sparse.issparse(X) else X)
    if is_finite.all():
        return
    first = is_finite.argmin()
    if sparse.issparse(X):
        row, column = (coordinate[first] for coordinate in X.tocoo().coords)
    else:
        row, column = np.unravel_index(first, X.shape)
    value = "NaN" if np.isnan(X[row, column]) else "infinity"
    raise DataError(
        f"{name} holds {value} in row {row}, column {column}, but features must "
        "be finite. Impute such values (see SimpleImputer) or drop their rows.",
        f"{name} holds NaN or infinity",
    )


def check_weights(
    weights: Any, n_rows: int, name: str = "sample_weight"
) -> Array | None:
    """Check sample weights.

    Parameters
    ----------
    weights : array-like of shape (n_rows,), float or None
        Finite numbers of zero or more. A single number holds for all rows.
    n_rows : int
        The number of rows.
    name : str, default="sample_weight"
        What to call the weights in errors.

    Returns
    -------
    weights : ndarray of shape (n_rows,) or None
        A copy in float64, or None if every row weighs 1.
    """
    if weights is None:
        return None
    if isinstance(weights, Real):
        weights = np.full(n_rows, weights)
    try:
        values = np.array(weights, np.float64)
    except (TypeError, ValueError):
        values = np.full(n_rows, np.nan)
    if values.shape != (n_rows,):
        raise DataError(
            f"{name} has shape {values.shape}, but must hold one weight for each of "
            f"the {n_rows} rows.",
            "it has not one weight for each row",
        )
    is_valid = (values >= 0) & (values < MAX_MAGNITUDE)
    if not is_valid.all():
        raise DataError(
            f"{name} is negative, missing or no finite number in row "
            f"{is_valid.argmin()}, but weights must be zero or more. To leave a row "
            "out, give it zero.",
            "its weights are not all finite numbers of zero or more",
        )
    return None if (values == 1).all() else values


def check_dense_size(shape: tuple[int, ...], name: str) -> None:
    """Refuse to expand sparse or categorical data beyond what memory can hold."""
    if prod(shape) > MAX_DENSE_CELLS:
        raise ValueError(
            f"{name} expands to shape {shape}, but a table is held dense, up to "
            f"{MAX_DENSE_CELLS:,} cells. Reduce the features first, for example with "
            "TruncatedSVD or by merging categories."
        )


def is_site_name(name: object) -> bool:
    """Tell whether a name is fit to stand in logs and reports."""
    return (
        isinstance(name, str)
        and name.isprintable()
        and 0 < len(name) <= MAX_NAME_LENGTH
    )


def check_count(value: Any, name: str, least: int = 1) -> int:
    """Return the argument `name`, which must be a whole number of `least` or more."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(
            f"{name} must be a whole number of {least} or more; got {value!r}."
        )
    return int(value)


def check_fraction(value: Any, name: str) -> float:
    """Return the argument `name`, which must be a number from 0 to 1."""
    if not (_is_number(value) and 0 <= float(value) <= 1):
        raise ValueError(f"{name} must be a number from 0 to 1; got {value!r}.")
    return float(value)


def check_seconds(value: Any, name: str) -> float:
    """Return the argument `name`, which must be a finite duration of 0 or more."""
    if not (_is_number(value) and 0 <= float(value) < np.inf):
        raise ValueError(f"{name} must be a finite number of seconds; got {value!r}.")
    return float(value)


def _is_number(value: object) -> bool:
    """Tell whether a value is a real number. Python's booleans do not count."""
    return isinstance(value, Real) and not isinstance(value, bool)
