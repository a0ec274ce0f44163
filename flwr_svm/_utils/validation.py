"""Checks on what users pass in. No error raised here repeats a value of the data."""

import unicodedata
import warnings
from collections.abc import Iterable
from math import prod
from numbers import Integral, Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .typing import Array

MAX_CLASSES = 256
MAX_DENSE_CELLS = 2**29
MAX_NAME_LENGTH = 200


class DataError(ValueError):
    """Data that cannot be used. The text is for their owner.

    Only `safe` may leave a site. It gives the cause, and perhaps a column's name, but
    no cell, path or row number.
    """

    def __init__(self, text: str, safe: str = "its data cannot be used") -> None:
        super().__init__(text)
        self.safe = safe


def check_features(X: Any, name: str = "X", n_features: int | None = None) -> Array:
    """Return `X` as a dense, finite float64 matrix, which may have no rows."""
    if sparse.issparse(X):
        check_dense_size(X.shape, name)
        X = X.toarray()
    try:
        matrix: Array = check_array(
            X,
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
    if matrix.ndim and not len(matrix):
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
    finite = np.isfinite(matrix)
    if not finite.all():
        row, column = np.unravel_index(finite.argmin(), finite.shape)
        value = "NaN" if np.isnan(matrix[row, column]) else "infinity"
        raise DataError(
            f"{name} holds {value} in row {row}, column {column}, but features must "
            "be finite. Impute such values (see SimpleImputer) or drop their rows.",
            f"{name} holds NaN or infinity",
        )
    return matrix


def check_dense_size(shape: tuple[int, ...], name: str) -> None:
    """Refuse to expand sparse or categorical data beyond what memory can hold."""
    if prod(shape) > MAX_DENSE_CELLS:
        raise ValueError(
            f"{name} expands to shape {shape}, but rows are held dense, up to "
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


def warn_of_twins(values: Iterable[object], where: str) -> None:
    """Point out two names that were probably meant as one."""
    seen: dict[str, object] = {}
    for value in values:
        plain = unicodedata.normalize("NFKC", str(value)).casefold().rstrip(".,;")
        if (twin := seen.setdefault(plain, value)) != value:
            warnings.warn(
                f"{twin!r} and {value!r} both occur in {where}, and count as "
                "different. If they mean the same, spell them alike.",
                stacklevel=2,
            )
            return
