"""Labelled rows with weights."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from .._protocol.message import (
    FLOATS,
    Message,
    compose,
    take,
    take_labels,
    write_labels,
)
from .._utils.labels import Labels
from .._utils.typing import Array


@dataclass(frozen=True)
class Rows:
    """Training rows. A weight of k stands for k copies of a row."""

    X: Array  # (n, n_features)
    y: Labels
    weights: Array  # (n,)

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, index: Array | slice) -> "Rows":
        return Rows(self.X[index], self.y[index], self.weights[index])

    def reweighted(self, weights: Array) -> "Rows":
        return Rows(self.X, self.y, weights)

    def class_totals(self) -> tuple[Array, Array, Array]:
        """Return the classes, each row's index among them, and their total weights."""
        y = self.y.present()
        return y.classes, y.codes, np.bincount(y.codes, self.weights)

    def to_message(self) -> Message:
        return compose(rows=self.X, weights=self.weights) | write_labels(self.y)

    @classmethod
    def from_message(cls, message: Message) -> "Rows":
        X = take(message, "rows", FLOATS, None, None)
        y = take_labels(message, len(X))
        return cls(X, y, take(message, "weights", FLOATS, len(X)))


def unweighted(X: Array, y: Labels) -> Rows:
    """Give each row a weight of 1."""
    return Rows(X, y, np.ones(len(X)))


NO_ROWS = unweighted(np.empty((0, 0)), Labels.of(np.empty(0)))


def stack(parts: Iterable[Rows]) -> Rows:
    """Join sets of rows, of which at least one must hold a row."""
    parts = [part for part in parts if len(part)]
    return Rows(
        np.concatenate([part.X for part in parts]),
        Labels.joined([part.y for part in parts]),
        np.concatenate([part.weights for part in parts]),
    )


def merge_repeats(rows: Rows) -> tuple[Rows, Array]:
    """Turn equal rows of one class into one row that has their summed weight.

    Also returns where each first stood. The order of the result depends on the
    rows' values alone, not on the order in which they were given.
    """
    table = np.empty((len(rows), rows.X.shape[1] + 1))
    table[:, 0] = rows.y.present().codes
    np.add(rows.X, 0.0, out=table[:, 1:])  # -0.0 becomes 0.0
    keys = table.view((np.void, 8 * table.shape[1])).ravel()
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    weights = np.bincount(group, rows.weights).astype(np.float64)
    return rows[first].reweighted(weights), first
