"""Encoded targets: class labels as integer codes, or real numbers."""

from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from .typing import Array
from .validation import MAX_CLASSES, MAX_MAGNITUDE, DataError

# Labels of more characters are never written out for each row.
LONG_LABEL = 256
_BYTES_PER_CHARACTER = 4  # in NumPy's strings


@dataclass(frozen=True)
class Labels:
    """Each row's class, as an index, so that a long label is stored only once.

    Attributes
    ----------
    codes : ndarray of shape (n_rows,)
        Indices into `classes`.
    classes : ndarray of shape (n_classes,)
        The labels, sorted: strings, booleans or whole numbers. Some may have no row.
    """

    codes: Array
    classes: Array

    @classmethod
    def of(cls, values: Array) -> "Labels":
        """Encode labels of shape (n_rows,), without checking them."""
        classes, codes = np.unique(values, return_inverse=True)
        return cls(codes, classes)

    @classmethod
    def joined(cls, parts: list["Labels"]) -> "Labels":
        """Concatenate targets, whose classes may differ."""
        if isinstance(parts[0], Values):
            return Values.of(np.concatenate([part.values() for part in parts]))
        classes = np.unique(np.concatenate([part.classes for part in parts]))
        return cls(np.concatenate([part.codes_in(classes) for part in parts]), classes)

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, index: Array | slice) -> "Labels":
        return Labels(self.codes[index], self.classes)

    @property
    def are_long(self) -> bool:
        """Whether some label has more than `LONG_LABEL` characters."""
        return self.classes.itemsize > _BYTES_PER_CHARACTER * LONG_LABEL

    @property
    def counts(self) -> Array:
        """The number of rows in each class, of shape (n_classes,)."""
        return np.bincount(self.codes, minlength=len(self.classes))

    def values(self) -> Array:
        """Return each row's label; long ones as objects, which the rows share."""
        classes = self.classes.astype(object) if self.are_long else self.classes
        return np.asarray(classes[self.codes])

    def keys(self) -> Array:
        """Return a number for each row, which is equal where their targets are."""
        return self.present().codes

    def among(self, classes: Array) -> Self:
        """Encode the same rows by other classes; see `codes_in`."""
        return replace(self, codes=self.codes_in(classes), classes=classes)

    def present(self) -> Self:
        """Return the same rows, without the classes that have none."""
        has_rows = self.counts > 0
        if has_rows.all():
            return self
        codes = (np.cumsum(has_rows) - 1)[self.codes]
        return replace(self, codes=codes, classes=self.classes[has_rows])

    def codes_in(self, classes: Array) -> Array:
        """Return each row's index into `classes`, or -1 where they lack its label."""
        code_of = {label: code for code, label in enumerate(classes.tolist())}
        new_codes = [code_of.get(label, -1) for label in self.classes.tolist()]
        return np.asarray(np.array(new_codes, np.int64)[self.codes])


@dataclass(frozen=True)
class Values(Labels):
    """Regression targets. Code that works by class sees all rows as one class.

    Attributes
    ----------
    numbers : ndarray of shape (n_rows,)
        The targets.
    """

    numbers: Array

    @classmethod
    def of(cls, values: Array) -> "Values":
        """Wrap numbers of shape (n_rows,), without checking them."""
        labels = one_class(len(values))
        return cls(labels.codes, labels.classes, values + 0.0)  # -0.0 becomes 0.0

    def __getitem__(self, index: Array | slice) -> "Values":
        return Values(self.codes[index], self.classes, self.numbers[index])

    def values(self) -> Array:
        return self.numbers

    def keys(self) -> Array:
        return self.numbers


def one_class(n_rows: int, label: Any = 0) -> Labels:
    """Return the same label for each of `n_rows` rows."""
    return Labels(np.zeros(n_rows, np.int64), np.array([label]))


def as_cells(y: Any) -> Array:
    """Wrap labels in an array without copying a string for each row."""
    # The object dtype also keeps the NaN in ["a", nan] from becoming the class "nan".
    return np.asarray(y, object if isinstance(y, list | tuple) else None)


def check_labels(y: Any, n_samples: int, name: str = "y") -> Labels:
    """Check and encode class labels.

    Parameters
    ----------
    y : array-like of shape (n_samples,) or (n_samples, 1), or Labels
        All strings, all booleans or all whole numbers.
    n_samples : int
        The number of rows.
    name : str, default="y"
        What to call `y` in errors.

    Returns
    -------
    labels : Labels
        Each of its classes has a row.
    """
    cells = _as_column(y, n_samples, name)
    if isinstance(y, Labels):
        return y.present()
    if cells.dtype.kind in "OT":  # Flower cannot send these, so find a native type.
        values = cells.tolist()
        if values and all(isinstance(value, str) for value in values):
            return _encode_strings(values, name)
        if all(isinstance(value, Real | np.bool_) for value in values):
            cells = np.array(values)
    if cells.dtype.kind not in "biufU" or (
        cells.dtype.kind == "f" and not np.isfinite(cells).all()
    ):
        raise ValueError(
            f"{name} holds missing labels (NaN, None), infinity or mixed types, but "
            "labels must be all strings, all booleans or all whole numbers. Drop "
            "the unlabelled rows and convert the rest to one type."
        )
    if cells.dtype.kind == "f" and (cells % 1).any():
        raise DataError(
            f"Unknown label type: continuous. {name} holds fractions, but a "
            "classifier needs classes. Bin the values, or pass them as strings, or "
            "use SVR.",
            "its labels are fractions, but a classifier needs classes",
        )
    labels = Labels.of(cells)
    _check_n_classes(len(labels.classes), name)
    return labels


def _encode_strings(values: list[str], name: str) -> Labels:
    """Encode strings without making an array that holds one for each row."""
    classes = sorted(set(values))
    _check_n_classes(len(classes), name)
    code_of = {label: code for code, label in enumerate(classes)}
    return Labels(np.array([code_of[value] for value in values]), np.array(classes))


def check_values(y: Any, n_samples: int, name: str = "y") -> Values:
    """Check regression targets.

    Parameters
    ----------
    y : array-like of shape (n_samples,) or (n_samples, 1), or Labels
        Finite numbers.
    n_samples : int
        The number of rows.
    name : str, default="y"
        What to call `y` in errors.

    Returns
    -------
    values : Values
    """
    cells = _as_column(y.values() if isinstance(y, Labels) else y, n_samples, name)
    with suppress(TypeError, ValueError):
        numbers = cells.astype(np.float64)
        if np.abs(numbers).max(initial=0) < MAX_MAGNITUDE:
            return Values.of(numbers)
    raise DataError(
        f"{name} holds text, NaN, infinity or a number beyond 1e30, but regression "
        "needs a finite number for each row. Drop the other rows, or use SVC for "
        "classes.",
        "its targets are not all finite numbers, as regression needs",
    )


def _as_column(y: Any, n_samples: int, name: str) -> Array:
    """Return `y` in shape (n_samples,), or raise unless it has an entry a row."""
    if y is None:
        raise DataError(
            f"This estimator requires y to be passed, but the target y is None. Give "
            f"{name}, or use OneClassSVM.",
            "it has no labels, which only OneClassSVM can do without",
        )
    cells = y.codes if isinstance(y, Labels) else as_cells(y)
    if cells.shape not in ((n_samples,), (n_samples, 1)):
        raise ValueError(
            f"{name} has shape {cells.shape}, but must hold one label for each of "
            f"the {n_samples} rows."
        )
    return cells.reshape(n_samples)


def label_type(labels: Array) -> str:
    """Return "text" or "numeric". Only labels of one type can be compared."""
    return "text" if labels.dtype.kind == "U" else "numeric"


def _check_n_classes(n_classes: int, name: str) -> None:
    """Raise if there are more classes than are supported."""
    if n_classes > MAX_CLASSES:
        raise DataError(
            f"{name} has {n_classes:,} different labels, but at most {MAX_CLASSES} "
            "classes are supported. Check that it is the label, or merge classes.",
            f"it has over {MAX_CLASSES} different labels",
        )
