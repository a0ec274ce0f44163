"""`OneClassSVM`."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._metrics.base import Predictions, Scorer, Scores
from .._metrics.bins import Bins
from .._metrics.classification import AREAS, NOT_ALLOWED, SHARES, enter_areas
from .._metrics.curves import points_of
from .._protocol.message import Message, compose
from .._protocol.spec import Counts, Sparse, Spec
from .._svm.dual import DualModel
from .._svm.losses import Loss, RoundedHinge
from .._svm.params import NOVELTY, Params
from .._svm.primal import PrimalModel
from .._utils.labels import Labels, check_labels, one_class
from .._utils.typing import Array
from .base import FunctionTask

NO_LABEL = ""
# Test rows by their label. One site cannot tell whether 1 means an inlier, as beside
# -1, or an outlier, as beside 0; the totals can.
NAMED, ONES, OTHERS, UNLABELLED = range(4)


class Novelty(FunctionTask):
    name, methods, options = NOVELTY, ("exact", "sums"), ("positive",)
    scores = ("outlier_share",)

    def targets(self, y: Any, n_rows: int, name: str) -> Labels:
        return one_class(n_rows)

    def test_targets(self, y: Any, n_rows: int, name: str) -> Labels:
        return (
            one_class(n_rows, NO_LABEL) if y is None else check_labels(y, n_rows, name)
        )

    def loss(self, params: Params, width: float) -> Loss:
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
    offset: float  # the size of the decision value far from all training rows
    positive: str  # the outliers' label; by default -1 or, where no row has that, 1

    @property
    def _grid(self) -> Bins:
        return Bins.fine(2, False, 1.0)

    @property
    def spec(self) -> Spec:
        ranks = Sparse((UNLABELLED * self._grid.n_bins,))
        return {
            "flagged": Counts((UNLABELLED + 1, 2)),
            "ranks": ranks,
            "lacking": Counts(()),
        }

    def sums(
        self, rows: Predictions, has_curves: bool = True, n_lacking: int = 0
    ) -> Message:
        groups = np.array(list(map(self._group, rows.y.classes.tolist())), np.int64)[
            rows.y.codes
        ]
        values, multiplicity = rows.values[:, 0], rows.multiplicity.astype(np.int64)
        flagged = np.zeros((UNLABELLED + 1, 2), np.int64)
        np.add.at(flagged, (groups, (values <= 0).astype(np.int64)), multiplicity)
        places = groups * self._grid.n_bins + self._grid.bins(-values / self.offset)
        is_ranked = (groups < UNLABELLED) & has_curves
        return compose(
            flagged=flagged,
            ranks=Sparse.add([np.array([places, multiplicity])[:, is_ranked]]),
            lacking=n_lacking
            + int(multiplicity[groups < UNLABELLED].sum()) * (not has_curves),
        )

    def evaluate(self, total: Mapping[str, Any], positive: int | None) -> Scores:
        flagged, sizes = total["flagged"], total["flagged"].sum(axis=1)
        result = Scores(n_rows=int(sizes.sum()), n_lacking=int(total["lacking"]))
        if not result.n_rows:
            return result
        result.loss = float(flagged[:, 1].sum() / result.n_rows)
        result.enter_share("outlier_share", result.loss, result.n_rows)
        if not sizes[:UNLABELLED].any():
            return result
        outliers = NAMED if self.positive or sizes[NAMED] else ONES
        own, others = (
            flagged[outliers],
            flagged[:UNLABELLED].sum(axis=0) - flagged[outliers],
        )
        if not own.any() or not others.any():
            reason = (
                "the rows are all outliers or all inliers; `positive` names the "
                "outliers' label"
            )
            result.leave_out(reason, *AREAS, *SHARES)
            return result
        result.positive = self.positive or (-1 if outliers == NAMED else 1)
        result.enter_share("sensitivity", own[1] / own.sum(), own.sum())
        result.enter_share("specificity", others[0] / others.sum(), others.sum())
        groups, bins = np.divmod(total["ranks"][0], self._grid.n_bins)
        places = (groups == outliers) * self._grid.n_bins + bins
        ranking = self._grid.ranking(np.array([places, total["ranks"][1]]), 1)
        if not len(places):
            result.leave_out(NOT_ALLOWED, *AREAS)
            return result
        enter_areas(result, [ranking] * ranking.has_both)
        if ranking.has_both:
            curves = {
                "roc": ranking.roc(),
                "precision_recall": ranking.precision_recall(),
            }
            result.curves = {
                k: {str(result.positive): points_of(*it)} for k, it in curves.items()
            }
        return result

    def _group(self, label: Any) -> int:
        if label == NO_LABEL:
            return UNLABELLED
        if _plain(label) == _plain(self.positive or -1):
            return NAMED
        return ONES if _plain(label) == 1 else OTHERS


def _plain(label: Any) -> str | float:
    text = str(label).casefold()
    with suppress(ValueError):
        return float({"true": 1, "false": 0}.get(text, text))
    return text
