"""Finding a model's support vectors among the rows that `fit` was given."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse

from .._model.model import Model
from .._preprocessing.table import Table
from .._svm.dual import DualModel
from .._svm.kernels import blocks
from .._utils.labels import Labels, Values
from .._utils.matrices import dense_if_narrow, dense_width, row_hashes, row_keys
from .._utils.typing import Array

_BUCKET_BITS = 20


@dataclass(frozen=True)
class Support:
    """The training rows that are support vectors.

    A model holds equal rows as one vector, while scikit-learn lists each of them. So
    here equal rows share the coefficients of their vector, in proportion to weight.

    Attributes
    ----------
    positions : ndarray of shape (n_SV,)
        The positions among the rows given to `fit`, sorted by class as in `SVC`.
    model_rows : ndarray of shape (n_SV,)
        The index of each among the model's rows.
    shares : ndarray of shape (n_SV,)
        The share of each in the coefficients of that row of the model.
    """

    positions: Array
    model_rows: Array
    shares: Array

    @classmethod
    def find(
        cls,
        model: Model,
        X: Table | Array,
        y: Any,
        weights: Array | None,
        positions: Array,
    ) -> Self | None:
        """Match the model's support vectors to training rows by value.

        Parameters
        ----------
        model : Model
            The trained model.
        X : Table or ndarray of shape (n_rows, n_features)
            The rows of positive weight, before any preprocessing.
        y : Labels
            Their targets.
        weights : ndarray of shape (n_rows,) or None
            Their sample weights.
        positions : ndarray of shape (n_rows,)
            Their positions among the rows given to `fit`.

        Returns
        -------
        support : Support or None
            None if the model is from sums, or has a vector that is none of these
            rows, such as a noised row or the centre of a cluster.
        """
        svm = model._svm
        if not isinstance(svm, DualModel):
            return None
        model_rows = _match_rows(svm, model._features(X), y)
        found = np.flatnonzero(model_rows >= 0)
        codes = svm.rows.y.codes[model_rows[found]]
        found = found[np.argsort(codes, kind="stable")]
        model_rows = model_rows[found]
        if len(np.unique(model_rows)) < svm.is_support.sum():
            return None
        weights = np.ones(len(found)) if weights is None else weights[found]
        shares = weights / np.bincount(model_rows, weights)[model_rows]
        return cls(positions[found], model_rows, shares)

    def expand(self, model: Model) -> Model:
        """Return the same function, with one support vector for each of `positions`."""
        if not len(self.positions):
            return model
        svm = model._dual_model
        rows = svm.rows[self.model_rows]
        alpha = svm.alpha[self.model_rows] * self.shares[:, None]
        return Model(replace(svm, rows=rows, alpha=alpha), facts=model._facts)


def _match_rows(svm: DualModel, X: Array, y: Labels) -> Array:
    """Return the index of the support vector that equals each row, or else -1."""
    support = np.flatnonzero(svm.is_support)
    vectors = svm.rows[support]
    keys = _keys(vectors.X, vectors.y, svm.classes)
    index_of = dict(zip(keys, support.tolist(), strict=True))
    matches = np.full(len(X), -1)
    candidates = _candidates(X, vectors.X)
    for block in blocks(len(candidates), dense_width(X)):
        index = candidates[block]
        keys = _keys(X[index], y[index], svm.classes)
        matches[index] = [index_of.get(key, -1) for key in keys]
    return matches


def _candidates(X: Array, vectors: Array) -> Array:
    """Return the indices of the rows that may equal a vector, ruling most out."""
    if issparse(X) or issparse(vectors) or not len(vectors):
        return np.arange(len(X))
    is_taken = np.zeros(2**_BUCKET_BITS, bool)
    is_taken[row_hashes(vectors) >> (64 - _BUCKET_BITS)] = True
    return np.flatnonzero(is_taken[row_hashes(X) >> (64 - _BUCKET_BITS)])


def _keys(X: Array, y: Labels, classes: Array) -> list[tuple[bytes, Any]]:
    """Return hashable keys, which are equal where both features and target are."""
    targets = y.numbers if isinstance(y, Values) else y.codes_in(classes)
    return list(zip(row_keys(dense_if_narrow(X)), targets.tolist(), strict=True))
