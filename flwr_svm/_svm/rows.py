"""Labelled rows, and the weights with which a solver takes them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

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
class Labelled:
    """Rows and their labels. Each subclass adds one weight for each row."""

    X: Array  # (n, n_features)
    y: Labels

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, index: Array | slice) -> Self:
        return type(self)(*(part[index] for part in vars(self).values()))

    def class_totals(self) -> tuple[Array, Array, Array]:
        """Return the classes, each row's index among them, and their total weights."""
        y, (*_, weights) = self.y.present(), vars(self).values()
        return y.classes, y.codes, np.bincount(y.codes, weights)

    def to_message(self) -> Message:
        X, y, weights = vars(self).values()
        return compose(rows=X, weights=weights) | write_labels(y)

    @classmethod
    def from_message(cls, message: Message) -> Self:
        X = take(message, "rows", FLOATS, None, None)
        parts = (
            X,
            take_labels(message, len(X)),
            take(message, "weights", FLOATS, len(X)),
        )
        return cls(*parts)  # type: ignore[call-arg]


@dataclass(frozen=True)
class WeightedRows(Labelled):
    """Rows as the solver takes them."""

    sample_weight: Array  # (n,)


@dataclass(frozen=True)
class Rows(Labelled):
    """Rows as sites and the pool hold them: each stands for so many equal ones."""

    copies: Array  # (n,)

    def weighted(
        self, class_weight: Array | None = None, nu_share: Array | float = 0.0
    ) -> WeightedRows:
        """Apply a factor for each class, and add the absent rows that each carries."""
        factors = 1.0 if class_weight is None else class_weight[self.y.present().codes]
        return WeightedRows(self.X, self.y, self.copies * factors + nu_share)


def single_rows(X: Array, y: Labels) -> Rows:
    return Rows(X, y, np.ones(len(X)))


NO_ROWS = single_rows(np.empty((0, 0)), Labels.of(np.empty(0)))


def stack(parts: Iterable[Rows]) -> Rows:
    """Join sets of rows, of which at least one must hold a row."""
    parts = [part for part in parts if len(part)]
    return Rows(
        np.concatenate([part.X for part in parts]),
        Labels.joined([part.y for part in parts]),
        np.concatenate([part.copies for part in parts]),
    )


def merge_repeats(rows: Rows) -> tuple[Rows, Array]:
    """Turn equal rows of one class into one row that has all their copies.

    Also returns where each first stood. The order of the result depends on the
    rows' values alone, not on the order in which they were given.
    """
    table = np.empty((len(rows), rows.X.shape[1] + 1))
    table[:, 0] = rows.y.present().codes
    np.add(rows.X, 0.0, out=table[:, 1:])  # -0.0 becomes 0.0
    keys = table.view((np.void, 8 * table.shape[1])).ravel()
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    copies = np.bincount(group, rows.copies).astype(np.float64)
    return Rows(rows.X[first], rows.y[first], copies), first
