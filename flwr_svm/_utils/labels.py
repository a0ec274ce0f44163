"""Targets: labels as codes, so that their length costs nothing a row, or numbers."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np

from .typing import Array
from .validation import MAX_CLASSES, DataError

# Labels of more characters are never written out for each row.
LONG_LABEL = 256


@dataclass(frozen=True)
class Labels:
    """Each row's class, as an index into `classes`, some of which may have no row."""

    codes: Array  # (n_rows,)
    classes: Array  # (n_classes,), sorted: strings, booleans or whole numbers

    @classmethod
    def of(cls, values: Array) -> "Labels":
        classes, codes = np.unique(values, return_inverse=True)
        return cls(codes, classes)

    @classmethod
    def joined(cls, parts: list["Labels"]) -> "Labels":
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
        return self.classes.itemsize > 4 * LONG_LABEL

    @property
    def counts(self) -> Array:
        return np.bincount(self.codes, minlength=len(self.classes))

    def values(self) -> Array:
        """Return each row's label; long ones as objects, which the rows share."""
        classes = self.classes.astype(object) if self.are_long else self.classes
        return np.asarray(classes[self.codes])

    def keys(self) -> Array:
        """Return a number for each row, which is equal where their targets are."""
        return self.present().codes

    def among(self, classes: Array) -> Self:
        """Code the rows by other classes; see `codes_in`."""
        return replace(self, codes=self.codes_in(classes), classes=classes)

    def present(self) -> Self:
        """Leave out the classes that have no row."""
        has_rows = self.counts > 0
        if has_rows.all():
            return self
        codes = (np.cumsum(has_rows) - 1)[self.codes]
        return replace(self, codes=codes, classes=self.classes[has_rows])

    def codes_in(self, classes: Array) -> Array:
        """Return each row's index among other classes; -1 where they lack its own."""
        places = {label: place for place, label in enumerate(classes.tolist())}
        found = [places.get(label, -1) for label in self.classes.tolist()]
        return np.asarray(np.array(found, np.int64)[self.codes])


@dataclass(frozen=True)
class Values(Labels):
    """Each row's number. All rows count as one class, for whatever goes by class."""

    numbers: Array

    @classmethod
    def of(cls, values: Array) -> "Values":
        return cls(**vars(one_class(len(values))), numbers=values + 0.0)

    def __getitem__(self, index: Array | slice) -> "Values":
        return Values(self.codes[index], self.classes, self.numbers[index])

    def values(self) -> Array:
        return self.numbers

    keys = values


def one_class(n_rows: int, label: Any = 0) -> Labels:
    return Labels(np.zeros(n_rows, np.int64), np.array([label]))


def as_cells(y: Any) -> Array:
    """Wrap labels in an array without copying a string for each row."""
    # As objects, NumPy also leaves the NaN in ["a", nan] from becoming a class.
    return np.asarray(y, object if isinstance(y, list | tuple) else None)


def check_labels(y: Any, n_samples: int, name: str = "y") -> Labels:
    """Encode `y`, which must hold strings, booleans or whole numbers."""
    cells = _one_a_row(y, n_samples, name)
    if isinstance(y, Labels):
        return y.present()
    if cells.dtype.kind in "OT":  # Flower cannot send these, so find a native type.
        values = cells.tolist()
        if values and all(isinstance(value, str) for value in values):
            places = {label: place for place, label in enumerate(sorted(set(values)))}
            _check_number(len(places), name)
            return Labels(np.array([places[it] for it in values]), np.array([*places]))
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
    _check_number(len(labels.classes), name)
    return labels


def check_values(y: Any, n_samples: int, name: str = "y") -> Values:
    """Wrap `y`, which must hold finite numbers."""
    cells = _one_a_row(y.values() if isinstance(y, Labels) else y, n_samples, name)
    try:
        if np.abs(numbers := cells.astype(np.float64)).max(initial=0) < 1e30:
            return Values.of(numbers)
    except (TypeError, ValueError):
        pass
    raise DataError(
        f"{name} holds text, NaN, infinity or a number beyond 1e30, but regression "
        "needs a finite number for each row. Drop the other rows, or use SVC for "
        "classes.",
        "its targets are not all finite numbers, as regression needs",
    )


def _one_a_row(y: Any, n_samples: int, name: str) -> Array:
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
    """Name the sort of labels. Those of one sort can be compared with each other."""
    return "text" if labels.dtype.kind == "U" else "numeric"


def _check_number(n_classes: int, name: str) -> None:
    if n_classes > MAX_CLASSES:
        raise DataError(
            f"{name} has {n_classes:,} different labels, but at most {MAX_CLASSES} "
            "classes are supported. Check that it is the label, or merge classes.",
            f"it has over {MAX_CLASSES} different labels",
        )
