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
NO_WEIGHTS = (
    "method='private' takes no sample weights, as they would let one row count for "
    "more than the noise hides; leave them out, or use class_weight"
)


class DataError(ValueError):
    """Data that cannot be used. The text is for their owner.

    Only `safe` may leave a site. It gives the cause, and perhaps a column's name, but
    no cell, path or row number.
    """

    def __init__(self, text: str, safe: str = "its data cannot be used") -> None:
        super().__init__(text)
        self.safe = safe


def _as_floats(X: Any, name: str) -> Any:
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
    """Return `X` as a finite float64 matrix, dense or CSR, which may have no rows."""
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
    matrix = as_sparse(matrix) if sparse.issparse(matrix) else matrix
    finite = np.isfinite(matrix.data if sparse.issparse(matrix) else matrix)
    if not finite.all():
        places = (
            matrix.tocoo().coords if sparse.issparse(matrix) else np.nonzero(~finite)
        )
        row, column = (it[finite.argmin() * sparse.issparse(matrix)] for it in places)
        value = "NaN" if np.isnan(matrix[row, column]) else "infinity"
        raise DataError(
            f"{name} holds {value} in row {row}, column {column}, but features must "
            "be finite. Impute such values (see SimpleImputer) or drop their rows.",
            f"{name} holds NaN or infinity",
        )
    return cast(Array, matrix)


def check_weights(
    weights: Any, n_rows: int, name: str = "sample_weight"
) -> Array | None:
    """Return a weight for each row; None if each weighs 1."""
    if weights is None:
        return None
    try:
        values = np.array(
            np.full(n_rows, weights) if isinstance(weights, Real) else weights,
            np.float64,
        )
    except (TypeError, ValueError):
        values = np.full(n_rows, np.nan)
    if values.shape != (n_rows,):
        raise DataError(
            f"{name} has shape {values.shape}, but must hold one weight for each of "
            f"the {n_rows} rows.",
            "it has not one weight for each row",
        )
    if not (is_sound := (values >= 0) & (values < 1e30)).all():
        raise DataError(
            f"{name} is negative, missing or no finite number in row "
            f"{is_sound.argmin()}, but weights must be zero or more. To leave a row "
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
    """Return an argument that must be a whole number."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(
            f"{name} must be a whole number of {least} or more; got {value!r}."
        )
    return int(value)


def check_fraction(value: Any, name: str) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not 0 <= float(value) <= 1
    ):
        raise ValueError(f"{name} must be a number from 0 to 1; got {value!r}.")
    return float(value)


def check_seconds(value: Any, name: str) -> float:
    if (
        isinstance(value, bool)
        or not isinstance(value, Real)
        or not 0 <= float(value) < np.inf
    ):
        raise ValueError(f"{name} must be a finite number of seconds; got {value!r}.")
    return float(value)
