"""What the sites count on a candidate's held-out fold, and the resulting score."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from .._metrics.base import Predictions
from .._metrics.bins import Bins
from .._metrics.classification import AREAS, positive_codes
from .._metrics.confusion import Confusion
from .._protocol.spec import Counts, Reals
from .._svm.losses import median_deviation
from .._svm.params import REGRESSION, Params
from .._tasks.regression import ErrorScorer
from .._utils.labels import Labels
from .._utils.typing import Array

N_BINS = 512


@dataclass(frozen=True)
class ScoreCounts(ABC):
    """The counts behind one score of a search.

    Parameters
    ----------
    scoring : str
        The score's name in scikit-learn.
    n_classes : int
    """

    scoring: str
    n_classes: int

    @staticmethod
    def of(scoring: str, params: Params, n_classes: int) -> "ScoreCounts":
        """Choose the kind. In regression, `params` must have the target's moments."""
        if params.task == REGRESSION:
            mean, deviation = params.target or (0, 1)
            return _ErrorSums(scoring, 1, ErrorScorer(mean, deviation))
        if scoring in AREAS:
            return _RankCounts(scoring, n_classes)
        return _ConfusionCounts(scoring, n_classes)

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]:
        """The shape of one model's counts."""

    def spec(self, n_models: int) -> Counts:
        """Return the kind of sum that holds so many models' counts."""
        return Counts((n_models, *self.shape))

    def zeros(self, *shape: int) -> Array:
        """Return an array of models' counts, all over no rows."""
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
    def score(self, by_fold: Array) -> float | None:
        """Return a candidate's score, if it is defined."""

    def term_size(self, y: Labels) -> float:
        """Return what a typical row with one of these targets adds to an entry."""
        return 1.0

    def on_unit_scale(self, score: float) -> float:
        """Put a score where 1 is perfect, and 0 about as good as a guess."""
        return score


class _ConfusionCounts(ScoreCounts):
    @property
    def shape(self) -> tuple[int, ...]:
        return self.n_classes, self.n_classes

    def count(
        self, rows: Predictions, intercept: Array | float | None, are_votes: bool
    ) -> Array:
        counts = self.zeros()
        cells = rows.y.codes, rows.predicted
        np.add.at(counts, cells, rows.multiplicity.astype(np.int64))
        return counts

    def sizes(self, by_fold: Array) -> Array:
        return np.asarray(by_fold.sum(axis=2))

    def score(self, by_fold: Array) -> float | None:
        confusion = Confusion(np.arange(self.n_classes), by_fold.sum(axis=0))
        return confusion.scores()[self.scoring]


class _RankCounts(ScoreCounts):
    """Each fold's model has a scale of its own, so the folds' areas are averaged."""

    @property
    def _bins(self) -> Bins:
        return Bins(self.n_classes, False, N_BINS)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._bins.n_columns, 2, N_BINS

    def count(
        self, rows: Predictions, intercept: Array | float | None, are_votes: bool
    ) -> Array:
        bins = replace(self._bins, intercept=intercept, are_votes=are_votes)
        counts = self.zeros()
        if rows.values.shape[1] == bins.n_columns:  # A first model may lack a class.
            indices, sizes = bins.count(rows.values, rows.y.codes, rows.multiplicity)
            counts.flat[indices] = sizes
        return counts

    def sizes(self, by_fold: Array) -> Array:
        sizes = by_fold.sum(axis=3)
        return np.asarray(sizes[:, 0] if self.n_classes == 2 else sizes[..., 1])

    def score(self, by_fold: Array) -> float | None:
        bins = self._bins
        areas = []
        for counts in by_fold:
            pairs = np.array([np.arange(counts.size), counts.ravel()])
            for code in positive_codes(None, self.n_classes):
                ranking = bins.ranking(pairs, code)
                if not ranking.has_both:
                    continue
                if self.scoring == "roc_auc":
                    areas.append(ranking.roc_auc()[0])
                else:
                    areas.append(ranking.average_precision())
        return float(np.mean(areas)) if areas else None


@dataclass(frozen=True)
class _ErrorSums(ScoreCounts):
    """The sums of 1, y, y², |e| and e², in standardised units. They may have noise."""

    scorer: ErrorScorer

    @property
    def shape(self) -> tuple[int, ...]:
        return (5,)

    def spec(self, n_models: int) -> Counts:
        return Reals((n_models, *self.shape))

    def zeros(self, *shape: int) -> Array:
        return np.zeros((*shape, *self.shape))

    def count(
        self, rows: Predictions, intercept: Array | float | None, are_votes: bool
    ) -> Array:
        return self.scorer.error_sums(rows)[:5]

    def sizes(self, by_fold: Array) -> Array:
        return np.maximum(np.rint(by_fold[:, :1]), 0)

    def term_size(self, y: Labels) -> float:
        return max(1.0, median_deviation(y.values()) / self.scorer.deviation) ** 2

    def score(self, by_fold: Array) -> float | None:
        n_rows, y, y2, abs_e, e2 = by_fold.sum(axis=0).tolist()
        if n_rows < 1:
            return None
        if self.scoring == "r2":
            total_squares = y2 - y**2 / n_rows
            return 1 - e2 / total_squares if total_squares > 0 else None
        if "absolute" in self.scoring:
            return float(-self.scorer.deviation * abs_e / n_rows)
        return float(-self.scorer.deviation * np.sqrt(max(e2, 0) / n_rows))

    def on_unit_scale(self, score: float) -> float:
        return score if self.scoring == "r2" else 1 + score / self.scorer.deviation
