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
from .._utils.matrices import row_keys, take_rows, vstack
from .._utils.typing import Array


@dataclass(frozen=True)
class BaseRows:
    """Rows and their targets. Subclasses add arrays with an entry for each row.

    Attributes
    ----------
    X : {ndarray, SparseRows} of shape (n_rows, n_features)
        The features.
    y : Labels
        The targets.
    """

    X: Array
    y: Labels

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, index: Array | slice) -> Self:
        X, *others = vars(self).values()
        parts = (None if part is None else part[index] for part in others)
        return type(self)(take_rows(X, index), *parts)  # type: ignore[arg-type]

    @property
    def weights(self) -> Array:
        """Each row's weight, of shape (n_rows,)."""
        raise NotImplementedError

    def class_totals(self) -> tuple[Array, Array, Array]:
        """Add up the weights by class, over the classes that have a row.

        Returns
        -------
        classes : ndarray of shape (n_classes,)
            The labels, sorted.
        codes : ndarray of shape (n_rows,)
            Each row's index into `classes`.
        totals : ndarray of shape (n_classes,)
            The total weight of each class.
        """
        y = self.y.present()
        return y.classes, y.codes, np.bincount(y.codes, self.weights)

    def _write(self, weights: Array) -> Message:
        """Return a message of the rows, their targets and these weights."""
        return (
            write_matrix("rows", self.X)
            | compose(weights=weights)
            | write_labels(self.y)
        )

    @staticmethod
    def _read(message: Message) -> tuple[Array, Labels, Array]:
        """Check and read what `_write` wrote."""
        X = take_matrix(message, "rows")
        y = take_labels(message, len(X))
        weights = take(message, "weights", FLOATS, len(X))
        return X, y, weights


@dataclass(frozen=True)
class WeightedRows(BaseRows):
    """Rows as the solver takes them.

    Attributes
    ----------
    sample_weight : ndarray of shape (n_rows,)
        Each row's factor on `C`, with multiplicity and class weight included.
    """

    sample_weight: Array

    @property
    def weights(self) -> Array:
        return self.sample_weight

    def to_message(self) -> Message:
        return self._write(self.sample_weight)

    @classmethod
    def from_message(cls, message: Message) -> Self:
        return cls(*cls._read(message))


@dataclass(frozen=True)
class Rows(BaseRows):
    """Rows as the sites and the pool hold them: each stands for some equal rows.

    Attributes
    ----------
    multiplicity : ndarray of shape (n_rows,)
        The number of equal rows that each stands for.
    sample_weight : ndarray of shape (n_rows,) or None
        The user's weights, added up over those equal rows.
    """

    multiplicity: Array
    sample_weight: Array | None = None

    @property
    def weights(self) -> Array:
        return self.multiplicity if self.sample_weight is None else self.sample_weight

    def weighted(
        self, class_weight: Array | None = None, nu_share: Array | float = 0.0
    ) -> WeightedRows:
        """Return the rows with the weights that the solver takes.

        Parameters
        ----------
        class_weight : ndarray of shape (n_classes,), default=None
            A factor for each class that has a row.
        nu_share : float or ndarray of shape (n_rows,), default=0.0
            Further weight that each row carries for rows that are not here. It matters
            because nu is a share of the total weight.

        Returns
        -------
        rows : WeightedRows
        """
        factors = 1.0 if class_weight is None else class_weight[self.y.present().codes]
        return WeightedRows(self.X, self.y, self.weights * factors + nu_share)

    def once(self) -> "Rows":
        """Return the rows with a multiplicity of 1, and the mean of their weights."""
        if self.sample_weight is None:
            return single_rows(self.X, self.y)
        return single_rows(self.X, self.y, self.sample_weight / self.multiplicity)

    def to_message(self) -> Message:
        return self._write(self.multiplicity) | write_weights(self)

    @classmethod
    def from_message(cls, message: Message) -> Self:
        X, y, multiplicity = cls._read(message)
        return cls(X, y, multiplicity, take_weights(message, len(X)))


def write_weights(rows: Rows) -> Message:
    """Return a message of the user's sample weights; an empty one if none."""
    if rows.sample_weight is None:
        return {}
    return compose(sample_weight=rows.sample_weight)


def take_weights(message: Message, n_rows: int) -> Array | None:
    """Check and read what `write_weights` wrote."""
    if "sample_weight" not in message:
        return None
    weights = take(message, "sample_weight", FLOATS, n_rows)
    if not (weights > 0).all():
        raise MalformedError("the array 'sample_weight' must be positive")
    return weights


def single_rows(X: Array, y: Labels, sample_weight: Array | None = None) -> Rows:
    """Return rows that each have a multiplicity of 1."""
    return Rows(X, y, np.ones(len(X)), sample_weight)


NO_ROWS = single_rows(np.empty((0, 0)), Labels.of(np.empty(0)))


def stack(parts: Iterable[Rows]) -> Rows:
    """Concatenate sets of rows, of which at least one must not be empty."""
    parts = [part for part in parts if len(part)]
    is_weighted = any(part.sample_weight is not None for part in parts)
    return Rows(
        vstack([part.X for part in parts]),
        Labels.joined([part.y for part in parts]),
        np.concatenate([part.multiplicity for part in parts]),
        np.concatenate([part.weights for part in parts]) if is_weighted else None,
    )


def merge_repeats(rows: Rows) -> tuple[Rows, Array]:
    """Merge rows of equal features and target, adding multiplicities and weights.

    Parameters
    ----------
    rows : Rows
        The rows, in any order.

    Returns
    -------
    distinct : Rows
        In an order that depends on the rows' values alone.
    first : ndarray of shape (n_distinct,)
        The index in `rows` at which each first occurs.
    """
    X = rows.X
    if issparse(X):  # Compare each row's rank among the distinct ones instead.
        _, ranks = np.unique(np.array(row_keys(X), object), return_inverse=True)
        X = ranks[:, None]
    table = np.empty((len(rows), X.shape[1] + 1))
    table[:, 0] = rows.y.keys()
    np.add(X, 0.0, out=table[:, 1:])  # -0.0 becomes 0.0
    keys = table.view((np.void, table.itemsize * table.shape[1])).ravel()
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    multiplicity = np.bincount(group, rows.multiplicity).astype(np.float64)
    weights = None
    if rows.sample_weight is not None:
        weights = np.bincount(group, rows.sample_weight).astype(np.float64)
    return Rows(rows.X[first], rows.y[first], multiplicity, weights), first
