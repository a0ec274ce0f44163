"""Scores from confusion matrices, which add up across sites as scores do not."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .._protocol.message import (
    LABELS,
    MalformedError,
    Message,
    compose,
    take,
    take_counts,
)
from .._utils.labels import Labels, label_type
from .._utils.typing import Array
from .._utils.validation import MAX_CLASSES


@dataclass(frozen=True)
class Confusion:
    """A confusion matrix, with its labels.

    Attributes
    ----------
    labels : ndarray of shape (n_labels,)
        The labels, sorted.
    counts : ndarray of shape (n_labels, n_labels)
        Entry [i, j] counts the rows of label i that are predicted as j.
    """

    labels: Array
    counts: Array

    @classmethod
    def of(cls, y_true: Labels, y_pred: Labels) -> "Confusion":
        """Count rows, over the labels that are true or predicted for any of them."""
        labels = np.union1d(y_true.present().classes, y_pred.present().classes)
        counts = np.zeros((len(labels), len(labels)), np.int64)
        np.add.at(counts, (y_true.codes_in(labels), y_pred.codes_in(labels)), 1)
        return cls(labels, counts)

    @classmethod
    def total(cls, parts: Sequence["Confusion"]) -> "Confusion":
        """Add up matrices whose labels may differ."""
        labels = np.unique(np.concatenate([part.labels for part in parts]))
        counts = np.zeros((len(labels), len(labels)), np.int64)
        for part in parts:
            index = labels.searchsorted(part.labels)
            np.add.at(counts, np.ix_(index, index), part.counts)
        return cls(labels, counts)

    @property
    def error_rate(self) -> float:
        """The share of rows that are misclassified."""
        return float(1 - self.counts.trace() / self.counts.sum())

    def scores(self) -> dict[str, float | None]:
        """Return scikit-learn's scores of the same names; None where undefined."""
        shares = self.counts / self.counts.sum()
        correct = shares.diagonal()
        true = shares.sum(axis=1)
        predicted = shares.sum(axis=0)
        is_seen = true + predicted > 0
        recall = correct[true > 0] / true[true > 0]
        f1 = 2 * correct[is_seen] / (true + predicted)[is_seen]
        accuracy = float(correct.sum())
        chance = float(true @ predicted)
        return {
            "accuracy": accuracy,
            "balanced_accuracy": float(recall.mean()),
            "cohen_kappa": (accuracy - chance) / (1 - chance) if chance < 1 else None,
            "f1_macro": float(f1.mean()),
        }

    def to_message(self) -> Message:
        return compose(labels=self.labels, confusion=self.counts)

    @classmethod
    def from_message(cls, message: Message, classes: Array) -> "Confusion":
        """Check and read a site's matrix. Its labels must be of the model's type."""
        labels = take(message, "labels", LABELS, None)
        if label_type(labels) != label_type(classes) or len(labels) > 2 * MAX_CLASSES:
            raise MalformedError(
                f"the test labels must be {label_type(classes)}, like the training "
                f"labels, and of at most {MAX_CLASSES} classes"
            )
        counts = take_counts(message, "confusion", len(labels), len(labels))
        if not counts.any():
            raise MalformedError("the array 'confusion' counts no rows")
        return cls(labels, counts)
