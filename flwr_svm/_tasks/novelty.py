"""The task of `OneClassSVM`, and its scores."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._metrics.base import Predictions, Scorer, Scores
from .._metrics.bins import Bins
from .._metrics.classification import AREAS, NOT_ALLOWED, SHARES, enter_areas
from .._metrics.curves import ranking_curves
from .._protocol.message import Message, compose
from .._protocol.spec import Counts, Sparse, Spec
from .._svm.dual import DualModel
from .._svm.losses import Loss, RoundedHinge
from .._svm.params import NOVELTY, Params
from .._svm.primal import PrimalModel
from .._utils.labels import Labels, check_labels, one_class
from .._utils.typing import Array
from .base import FunctionTask

NO_LABEL = ""  # the label of test rows that were given none
# Groups of test rows: those with the label that `positive` names (by default -1), with
# the label 1, with another, and with none. One site cannot tell whether 1 means an
# inlier, as beside -1, or an outlier, as beside 0; the totals can.
N_GROUPS = 4
NAMED, ONES, OTHERS, UNLABELLED = range(N_GROUPS)
# For the anomaly score, which is 0 on the boundary and 1 far from all training rows.
_BINS = Bins.fine(2, are_votes=False, intercept=1.0)


class Novelty(FunctionTask):
    """Telling rows like the training rows from outliers. Training takes no labels."""

    name = NOVELTY
    methods = ("exact", "sums")
    options = ("positive",)
    scores = ("outlier_share",)

    def targets(self, y: Any, n_rows: int, name: str) -> Labels:
        return one_class(n_rows)

    def test_targets(self, y: Any, n_rows: int, name: str) -> Labels:
        if y is None:
            return one_class(n_rows, NO_LABEL)
        return check_labels(y, n_rows, name)

    def loss(self, params: Params, n_classes: int, width: float) -> Loss:
        return RoundedHinge(width, params.nu or 0.0)

    def predict(self, svm: DualModel | PrimalModel, X: Array) -> Array:
        return np.where(svm.decision_function(X) > 0, 1, -1)

    def scorer(
        self,
        svm: DualModel | PrimalModel,
        sigmoids: Array | None = None,
        is_dense: bool = True,
        positive: str = "",
    ) -> "OutlierScorer":
        offset = svm.intercept if isinstance(svm, DualModel) else svm.coef[-1]
        return OutlierScorer(abs(offset.item()) or 1.0, positive)


@dataclass(frozen=True)
class OutlierScorer(Scorer):
    """Scores a novelty detector, on test rows with or without labels.

    Its sums are "flagged", which counts each group's rows by whether they are predicted
    to be outliers; "ranks", a histogram of anomaly scores for each labelled group; and
    "lacking", the number of labelled rows that are in no histogram.

    Attributes
    ----------
    offset : float
        The size of the decision value far from all training rows.
    positive : str
        The outliers' label. If empty, it is -1 or, where no row has that, 1.
    """

    offset: float
    positive: str

    @property
    def spec(self) -> Spec:
        return {
            "flagged": Counts((N_GROUPS, 2)),
            "ranks": Sparse(((N_GROUPS - 1) * _BINS.n_bins,)),
            "lacking": Counts(()),
        }

    def sums(
        self, rows: Predictions, has_curves: bool = True, n_lacking: int = 0
    ) -> Message:
        class_groups = [self._group_of(label) for label in rows.y.classes.tolist()]
        groups = np.array(class_groups, np.int64)[rows.y.codes]
        values = rows.values[:, 0]
        multiplicity = rows.multiplicity.astype(np.int64)
        flagged = np.zeros((N_GROUPS, 2), np.int64)
        np.add.at(flagged, (groups, (values <= 0).astype(np.int64)), multiplicity)

        is_labelled = groups != UNLABELLED
        if not has_curves:
            n_lacking += int(multiplicity[is_labelled].sum())
        indices = groups * _BINS.n_bins + _BINS.bins(-values / self.offset)
        counts = np.array([indices, multiplicity])[:, is_labelled & has_curves]
        return compose(flagged=flagged, ranks=Sparse.add([counts]), lacking=n_lacking)

    def evaluate(self, total: Mapping[str, Any], positive: int | None) -> Scores:
        flagged = total["flagged"]
        scores = Scores(n_rows=int(flagged.sum()), n_lacking=int(total["lacking"]))
        if not scores.n_rows:
            return scores
        scores.loss = float(flagged[:, 1].sum() / scores.n_rows)
        scores.enter_share("outlier_share", scores.loss, scores.n_rows)
        labelled = flagged[:UNLABELLED]
        if not labelled.any():
            return scores

        if self.positive or labelled[NAMED].any():
            outlier_group = NAMED
            outlier_label = self.positive or -1
        else:
            outlier_group = ONES
            outlier_label = 1
        outliers = labelled[outlier_group]
        inliers = labelled.sum(axis=0) - outliers
        if not outliers.any() or not inliers.any():
            reason = (
                "the rows are all outliers or all inliers; `positive` names the "
                "outliers' label"
            )
            scores.leave_out(reason, *AREAS, *SHARES)
            return scores
        scores.positive = outlier_label
        scores.enter_share("sensitivity", outliers[1] / outliers.sum(), outliers.sum())
        scores.enter_share("specificity", inliers[0] / inliers.sum(), inliers.sum())
        _enter_curves(scores, total["ranks"], outlier_group)
        return scores

    def _group_of(self, label: Any) -> int:
        """Return the group of the test rows that have this label."""
        if label == NO_LABEL:
            return UNLABELLED
        if _normalised(label) == _normalised(self.positive or -1):
            return NAMED
        return ONES if _normalised(label) == 1 else OTHERS


def _enter_curves(scores: Scores, ranks: Array, outlier_group: int) -> None:
    """Record the curves, and their areas, of one group against the other two."""
    if not ranks.size:
        scores.leave_out(NOT_ALLOWED, *AREAS)
        return
    groups, bins = np.divmod(ranks[0], _BINS.n_bins)
    indices = np.where(groups == outlier_group, _BINS.n_bins + bins, bins)
    ranking = _BINS.ranking(np.array([indices, ranks[1]]), 1)
    if not ranking.has_both:
        enter_areas(scores, [])
        return
    enter_areas(scores, [ranking])
    scores.curves = ranking_curves({str(scores.positive): ranking})


def _normalised(label: Any) -> str | float:
    """Return a form of a label in which 1, "1.0" and "True" are equal."""
    text = str(label).casefold()
    with suppress(ValueError):
        return float({"true": 1, "false": 0}.get(text, text))
    return text
