"""Rows with their targets, and the weights with which a solver takes them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import issparse

from .._protocol.message import (
    FLOATS,
    MalformedError,
    Message,
    compose,
    take,
    take_labels,
    take_matrix,
    write_labels,
    write_matrix,
)
from .._utils.labels import Labels
from .._utils.matrices import row_keys, vstack
from .._utils.typing import Array


@dataclass(frozen=True)
class Labelled:
    """Rows and their targets. Each subclass gives a row a weight."""

    X: Array  # (n, n_features), dense or `SparseRows`
    y: Labels

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, index: Array | slice) -> Self:
        parts = (it if it is None else it[index] for it in vars(self).values())
        return type(self)(*parts)  # type: ignore[arg-type]

    @property
    def weights(self) -> Array:
        raise NotImplementedError

    def class_totals(self) -> tuple[Array, Array, Array]:
        """Return the classes, each row's index among them, and their total weights."""
        y = self.y.present()
        return y.classes, y.codes, np.bincount(y.codes, self.weights)

    def _written(self, weights: Array) -> Message:
        return (
            write_matrix("rows", self.X)
            | compose(weights=weights)
            | write_labels(self.y)
        )

    @staticmethod
    def _read(message: Message) -> tuple[Array, Labels, Array]:
        X = take_matrix(message, "rows")
        return X, take_labels(message, len(X)), take(message, "weights", FLOATS, len(X))


@dataclass(frozen=True)
class WeightedRows(Labelled):
    """Rows as the solver takes them."""

    sample_weight: Array  # (n,)

    @property
    def weights(self) -> Array:
        return self.sample_weight

    def to_message(self) -> Message:
        return self._written(self.sample_weight)

    @classmethod
    def from_message(cls, message: Message) -> Self:
        return cls(*cls._read(message))


@dataclass(frozen=True)
class Rows(Labelled):
    """Rows as sites and the pool hold them: each stands for so many equal ones."""

    multiplicity: Array  # (n,)
    sample_weight: Array | None = None  # (n,): the user's, added up over the copies

    @property
    def weights(self) -> Array:
        return self.multiplicity if self.sample_weight is None else self.sample_weight

    def weighted(
        self, class_weight: Array | None = None, nu_share: Array | float = 0.0
    ) -> WeightedRows:
        """Apply a factor for each class, and add the absent rows that each carries."""
        factors = 1.0 if class_weight is None else class_weight[self.y.present().codes]
        return WeightedRows(self.X, self.y, self.weights * factors + nu_share)

    def once(self) -> "Rows":
        """Let each row stand for itself alone."""
        weights = (
            None
            if self.sample_weight is None
            else self.sample_weight / self.multiplicity
        )
        return single_rows(self.X, self.y, weights)

    def to_message(self) -> Message:
        return self._written(self.multiplicity) | write_weights(self)

    @classmethod
    def from_message(cls, message: Message) -> Self:
        X, y, multiplicity = cls._read(message)
        return cls(X, y, multiplicity, take_weights(message, len(X)))


def write_weights(rows: Rows) -> Message:
    return (
        {} if rows.sample_weight is None else compose(sample_weight=rows.sample_weight)
    )


def take_weights(message: Message, n_rows: int) -> Array | None:
    if "sample_weight" not in message:
        return None
    if not ((weights := take(message, "sample_weight", FLOATS, n_rows)) > 0).all():
        raise MalformedError("the array 'sample_weight' must be positive")
    return weights


def single_rows(X: Array, y: Labels, sample_weight: Array | None = None) -> Rows:
    return Rows(X, y, np.ones(len(X)), sample_weight)


NO_ROWS = single_rows(np.empty((0, 0)), Labels.of(np.empty(0)))


def stack(parts: Iterable[Rows]) -> Rows:
    """Join sets of rows, of which at least one must hold a row."""
    parts = [part for part in parts if len(part)]
    is_weighted = any(part.sample_weight is not None for part in parts)
    return Rows(
        vstack([part.X for part in parts]),
        Labels.joined([part.y for part in parts]),
        np.concatenate([part.multiplicity for part in parts]),
        np.concatenate([part.weights for part in parts]) if is_weighted else None,
    )


def merge_repeats(rows: Rows) -> tuple[Rows, Array]:
    """Turn equal rows of one target into one row that has all their copies.

    Also returns where each first stood. The order of the result depends on the
    rows' values alone, not on the order in which they were given.
    """
    X = rows.X
    if issparse(X):  # A row's rank among the distinct ones stands in for it.
        X = np.unique(np.array(row_keys(X), object), return_inverse=True)[1][:, None]
    table = np.empty((len(rows), X.shape[1] + 1))
    table[:, 0] = rows.y.keys()
    np.add(X, 0.0, out=table[:, 1:])  # -0.0 becomes 0.0
    keys = table.view((np.void, 8 * table.shape[1])).ravel()
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    multiplicity = np.bincount(group, rows.multiplicity).astype(np.float64)
    weights = (
        None if rows.sample_weight is None else np.bincount(group, rows.weights) + 0.0
    )
    return Rows(rows.X[first], rows.y[first], multiplicity, weights), first
