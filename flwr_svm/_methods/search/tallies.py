"""What the sites count on a trial's fold, and the score from the totals."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from ..._metrics.base import Predictions
from ..._metrics.bins import Bins
from ..._metrics.classification import AREAS
from ..._metrics.confusion import Confusion
from ..._protocol.spec import Counts, Reals
from ..._svm.params import REGRESSION, Params
from ..._tasks.regression import ErrorScorer
from ..._utils.typing import Array

N_BINS = 512


@dataclass(frozen=True)
class Tally(ABC):
    scoring: str
    n_classes: int

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    def kind(self, n_trials: int) -> Counts:
        return Counts((n_trials, *self.shape))

    def zeros(self, *shape: int) -> Array:
        return np.zeros((*shape, *self.shape), np.int64)

    @abstractmethod
    def count(
        self, rows: Predictions, intercept: Array | float | None, are_votes: bool
    ) -> Array:
        """Count rows that are coded by the search's classes. See also `Bins`."""

    @abstractmethod
    def sizes(self, by_fold: Array) -> Array:
        """Return the rows that were counted, by fold and class."""

    @abstractmethod
    def score(self, by_fold: Array) -> float | None: ...

    def on_unit_scale(self, scores: Array) -> Array:
        """Put scores where 1 is perfect, and 0 about as good as a guess."""
        return scores


class _Confusions(Tally):
    @property
    def shape(self) -> tuple[int, ...]:
        return self.n_classes, self.n_classes

    def count(
        self, rows: Predictions, intercept: Array | float | None, are_votes: bool
    ) -> Array:
        counts = self.zeros()
        np.add.at(
            counts, (rows.y.codes, rows.predicted), rows.multiplicity.astype(np.int64)
        )
        return counts

    def sizes(self, by_fold: Array) -> Array:
        return np.asarray(by_fold.sum(axis=2))

    def score(self, by_fold: Array) -> float | None:
        return Confusion(np.arange(self.n_classes), by_fold.sum(axis=0)).scores()[
            self.scoring
        ]


class _Ranks(Tally):
    """Each fold's model has a scale of its own, so the folds' areas are averaged."""

    @property
    def _grid(self) -> Bins:
        return Bins(self.n_classes, False, N_BINS)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._grid.n_columns, 2, N_BINS

    def count(
        self, rows: Predictions, intercept: Array | float | None, are_votes: bool
    ) -> Array:
        grid, counts = (
            replace(self._grid, intercept=intercept, are_votes=are_votes),
            self.zeros(),
        )
        if rows.values.shape[1] == grid.n_columns:  # A first model may lack a class.
            places, sizes = grid.count(rows.values, rows.y.codes, rows.multiplicity)
            counts.flat[places] = sizes
        return counts

    def sizes(self, by_fold: Array) -> Array:
        sizes = by_fold.sum(axis=3)
        return np.asarray(sizes[:, 0] if self.n_classes == 2 else sizes[..., 1])

    def score(self, by_fold: Array) -> float | None:
        rankings = (
            self._grid.ranking(np.array([np.arange(counts.size), counts.ravel()]), code)
            for counts in by_fold
            for code in range(self.n_classes - self._grid.n_columns, self.n_classes)
        )
        areas = [
            it.roc_auc()[0] if self.scoring == "roc_auc" else it.average_precision()
            for it in rankings
            if it.has_both
        ]
        return float(np.mean(areas)) if areas else None


@dataclass(frozen=True)
class _Errors(Tally):
    errors: ErrorScorer

    @property
    def shape(self) -> tuple[int, ...]:
        return (8,)

    def kind(self, n_trials: int) -> Counts:
        return Reals((n_trials, *self.shape))

    def zeros(self, *shape: int) -> Array:
        return np.zeros((*shape, *self.shape))

    def count(
        self, rows: Predictions, intercept: Array | float | None, are_votes: bool
    ) -> Array:
        return self.errors.error_sums(rows)

    def sizes(self, by_fold: Array) -> Array:
        return by_fold[:, :1]

    def score(self, by_fold: Array) -> float | None:
        found = self.errors.evaluate({"errors": by_fold.sum(axis=0)}, None).metrics
        if self.scoring == "r2":
            return found["r2"]
        return -(found["mae" if "absolute" in self.scoring else "rmse"] or 0.0)

    def on_unit_scale(self, scores: Array) -> Array:
        return scores if self.scoring == "r2" else 1 + scores / self.errors.deviation


def tally_for(scoring: str, params: Params, n_classes: int) -> Tally:
    """`params` must have the target's moments, in regression."""
    if params.task == REGRESSION:
        return _Errors(scoring, 1, ErrorScorer(*params.target or (0, 1)))
    return (_Ranks if scoring in AREAS else _Confusions)(scoring, n_classes)
