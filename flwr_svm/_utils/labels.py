"""Labels as codes, so that a label's length costs nothing a row."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from .typing import Array
from .validation import MAX_CLASSES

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

    def present(self) -> "Labels":
        """Leave out the classes that have no row."""
        has_rows = self.counts > 0
        return Labels((np.cumsum(has_rows) - 1)[self.codes], self.classes[has_rows])

    def codes_in(self, classes: Array) -> Array:
        """Return each row's index among other classes; -1 where they lack its own."""
        places = {label: place for place, label in enumerate(classes.tolist())}
        found = [places.get(label, -1) for label in self.classes.tolist()]
        return np.asarray(np.array(found, np.int64)[self.codes])


def as_cells(y: Any) -> Array:
    """Wrap labels in an array without copying a string for each row."""
    # As objects, NumPy also leaves the NaN in ["a", nan] from becoming a class.
    return np.asarray(y, object if isinstance(y, list | tuple) else None)


def check_labels(y: Any, n_samples: int, name: str = "y") -> Labels:
    """Encode `y`, which must hold strings, booleans or whole numbers."""
    cells = y.codes if isinstance(y, Labels) else as_cells(y)
    if cells.shape not in ((n_samples,), (n_samples, 1)):
        raise ValueError(
            f"{name} has shape {cells.shape}, but must hold one label for each of "
            f"the {n_samples} rows."
        )
    if isinstance(y, Labels):
        return y.present()
    cells = cells.reshape(n_samples)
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
        raise ValueError(
            f"Unknown label type: continuous. {name} holds fractions, but a "
            "classifier needs classes. Bin the values, or pass them as strings."
        )
    labels = Labels.of(cells)
    _check_number(len(labels.classes), name)
    return labels


def label_type(labels: Array) -> str:
    """Name the sort of labels. Those of one sort can be compared with each other."""
    return "text" if labels.dtype.kind == "U" else "numeric"


def _check_number(n_classes: int, name: str) -> None:
    if n_classes > MAX_CLASSES:
        raise ValueError(
            f"{name} has {n_classes:,} different labels, but at most {MAX_CLASSES} "
            "classes are supported. Check that it is the label, or merge classes."
        )
