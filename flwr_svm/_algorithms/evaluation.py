"""The last exchange of a run: the sites keep the model, and score it on test rows."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from .._federation.local import LocalData
from .._federation.query import Query, SumQuery
from .._metrics.base import Predictions, Scorer
from .._preprocessing.class_spellings import check_test_labels, labels_like
from .._preprocessing.preprocessor import to_features
from .._preprocessing.table import Table
from .._protocol.codec import ArrayOf, Floats
from .._protocol.message import Message, RefusalError
from .._protocol.spec import Spec, read_sums
from .._svm.dual import DualModel
from .._svm.primal import PrimalModel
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
    """

    positive: str
    is_dense: bool

    group = "test"
    is_capped = False

    @cached_property
    def scorer(self) -> Scorer:
        task = task_of(self.svm.params)
        return task.scorer(self.svm, self.sigmoids, self.is_dense, self.positive)

    @property
    def is_maskable(self) -> bool:
        return self.is_dense

    def reply_spec(self) -> Spec:
        return self.scorer.spec

    def compute(self, data: LocalData) -> Message:
        has_curves = data.allows_histograms or not data.is_seen_alone
        n_withheld = data.dataset.left_out.get("withheld_rows", 0)
        return self.scorer.sums(self._predictions(data), has_curves, n_withheld)

    def metrics(self, sums: Message) -> tuple[float, dict[str, float]]:
        scores = self.scorer.evaluate(read_sums(self.scorer.spec, sums), None)
        return scores.loss, scores.defined

    def _predictions(self, data: LocalData) -> Predictions:
        svm = self.svm
        X, y = data.dataset.X, data.dataset.y
        if not len(y):
            return no_predictions(svm)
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
        return Predictions.by(svm, to_features(X, preprocessor, n_features), y)


def no_predictions(svm: DualModel | PrimalModel) -> Predictions:
    """Return a model's predictions for no rows, whose sums are all zero."""
    return Predictions.by(svm, np.empty((0, 0)), Labels.of(svm.classes[:0]))
