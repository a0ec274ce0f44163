"""The last exchange of a run: the sites keep the model, and score it on test rows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

import numpy as np

from .._config.options import TEST
from .._federation.local import LocalData
from .._federation.query import Query, SumQuery
from .._metrics.base import Predictions, Scorer, Scores
from .._metrics.breakdown import Breakdown
from .._metrics.people import PersonScorer
from .._metrics.scored_rows import ScoredRows
from .._preprocessing.class_spellings import check_test_labels, labels_like
from .._preprocessing.preprocessor import to_features
from .._preprocessing.table import Table
from .._protocol.codec import ArrayOf, Floats
from .._protocol.message import Message, RefusalError
from .._protocol.spec import Spec, read_sums
from .._svm.dual import DualModel
from .._svm.primal import PrimalModel
from .._svm.rows import single_rows
from .._tasks import task_of
from .._utils.labels import Labels
from .._utils.typing import Array


@dataclass(frozen=True)
class FinalModel(Query):
    """The trained model, for a site that has a `model_path`. See `Model`."""

    svm: DualModel | PrimalModel
    sigmoids: Annotated[Array, Floats(None, 2)] | None
    facts: dict[str, Annotated[Array, ArrayOf()]]

    accepts_dp_hook = True  # A hook is for the training rows.


@dataclass(frozen=True)
class FinalScores(FinalModel, SumQuery):
    """Asks, besides, for the sums over the test rows from which the scores follow.

    Parameters
    ----------
    positive : str
        The user's option, as text.
    is_dense : bool
        Whether the counts are over the model's classes alone. If not, a site names any
        others that it has.
    positive_code : int, default=None
        The index of the class that `positive` names.
    breakdown : Breakdown, default=Breakdown()
    """

    positive: str
    is_dense: bool
    positive_code: int | None = None
    breakdown: Breakdown = field(default_factory=Breakdown)

    group = "test"
    is_capped = False

    @cached_property
    def scorer(self) -> Scorer:
        task = task_of(self.svm.params)
        return task.scorer(self.svm, self.sigmoids, self.is_dense, self.positive)

    @cached_property
    def dense_scorer(self) -> PersonScorer:
        """That of the subgroups."""
        return person_scorer(self.svm, self.sigmoids)

    @property
    def is_maskable(self) -> bool:
        return self.is_dense

    def reply_spec(self) -> Spec:
        return {**self.scorer.spec, **self.breakdown.spec(self.dense_scorer)}

    def compute(self, data: LocalData) -> Message:
        has_curves = data.allows_histograms or not data.is_seen_alone
        n_withheld = data.dataset.left_out.get("withheld_rows", 0)
        scored = self._scored(data)
        sums = self.scorer.sums(scored.predictions, has_curves, n_withheld)
        if not has_curves:  # A cap can count the breakdown no better than the curves.
            scored = scored[np.empty(0, np.int64)]
        min_count = data.min_count_in_sums
        return sums | self.breakdown.sums(self.dense_scorer, scored, min_count)

    def own_scores(self, data: LocalData) -> dict[str, Scores]:
        scored = self._scored(data).without_small_classes(data.min_count)
        totals = read_sums(self.scorer.spec, self.scorer.sums(scored.predictions))
        return {TEST: self.scorer.evaluate_unseen(totals, self.positive_code)}

    def metrics(self, sums: Message) -> tuple[float, dict[str, float]]:
        scores = self.scorer.evaluate(read_sums(self.scorer.spec, sums), None)
        return scores.loss, scores.defined

    def _scored(self, data: LocalData) -> ScoredRows:
        svm = self.svm
        X, y = data.dataset.X, data.dataset.y
        if not len(y):
            return ScoredRows(single_rows(np.empty((0, 0)), _no_labels(svm)), svm)
        preprocessor = data.preprocessor
        n_features = preprocessor.n_features_in if preprocessor else svm.n_features
        if not isinstance(X, Table) and X.shape[1] != n_features:
            raise RefusalError(
                f"its eval_set has {X.shape[1]} features, but must have the "
                f"{n_features} of the training rows"
            )
        if task_of(svm.params).has_classes:
            if isinstance(X, Table):
                y = labels_like(y, svm.classes)
            check_test_labels(y, svm.classes)
        return ScoredRows(single_rows(to_features(X, preprocessor, n_features), y), svm)


def person_scorer(
    svm: DualModel | PrimalModel, sigmoids: Array | None = None
) -> PersonScorer:
    """Return a model's scorer, with dense sums and intervals that count people."""
    return PersonScorer(task_of(svm.params).scorer(svm, sigmoids), svm.classes)


def no_predictions(svm: DualModel | PrimalModel) -> Predictions:
    """Return a model's predictions for no rows, whose sums are all zero."""
    return Predictions.by(svm, np.empty((0, 0)), _no_labels(svm))


def _no_labels(svm: DualModel | PrimalModel) -> Labels:
    return Labels.of(svm.classes[:0])
