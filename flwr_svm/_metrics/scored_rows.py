"""Rows, each with the model that is to score it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from .._svm.dual import DualModel
from .._svm.primal import PrimalModel
from .._svm.rows import Rows
from .._utils.typing import Array
from .base import Predictions
from .bins import n_value_columns


@dataclass(frozen=True)
class ScoredRows:
    """Rows that `svm` scores or, where they have a fold, the model without that fold.

    Attributes
    ----------
    rows : Rows
        Preprocessed, and each of multiplicity 1.
    svm : DualModel or PrimalModel
    groups : ndarray of shape (n_rows,) or None
        Each row's person.
    fold_models : sequence of DualModel or PrimalModel
        They have the classes of `svm`.
    folds : ndarray of shape (n_rows,) or None
        Indices into `fold_models`, or -1.
    """

    rows: Rows
    svm: DualModel | PrimalModel
    groups: Array | None = None
    fold_models: Sequence[DualModel | PrimalModel] = ()
    folds: Array | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Array) -> "ScoredRows":
        return replace(
            self,
            rows=self.rows[index],
            groups=None if self.groups is None else self.groups[index],
            folds=None if self.folds is None else self.folds[index],
        )

    @cached_property
    def predictions(self) -> Predictions:
        """The models' output for the rows."""
        return self.predict(self.rows.X)

    def predict(self, X: Array) -> Predictions:
        """Return the output for the rows, if they had the features `X`."""
        rows = self.rows
        folds = np.full(len(rows), -1) if self.folds is None else self.folds
        models = [*self.fold_models, self.svm]
        predicted = np.empty(len(rows), np.int64)
        values = np.empty((len(rows), n_value_columns(len(self.svm.classes))))
        for fold in np.unique(folds):
            own = np.flatnonzero(folds == fold)
            predicted[own], values[own] = models[fold].predict_with_values(X[own])
        return Predictions(
            rows.y,
            predicted,
            values,
            rows.multiplicity,
            rows.sample_weight,
            self.groups,
        )

    def without_small_classes(self, min_count: int) -> "ScoredRows":
        """Return the rows of the classes that have `min_count` or more."""
        y = self.rows.y
        is_kept = y.counts[y.codes] >= min_count
        return self if is_kept.all() else self[np.flatnonzero(is_kept)]
