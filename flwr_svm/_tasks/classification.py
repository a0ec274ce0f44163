"""`SVC` and `NuSVC`."""

from typing import Any

import numpy as np

from .._metrics.classification import AREAS, SHARES, ClassScorer, bins_for
from .._svm.dual import DualModel
from .._svm.losses import Loss, SquaredHinge
from .._svm.params import CLASSIFICATION, Params
from .._svm.primal import PrimalModel
from .._svm.rows import Rows, WeightedRows
from .._svm.solver import Fit, largest_nu, solve
from .._utils.labels import Labels, check_labels
from .._utils.typing import Array
from .._utils.validation import MAX_CLASSES
from .base import Task


class Classification(Task):
    name, has_classes = CLASSIFICATION, True
    methods = ("exact", "pooling", "sums", "private")
    options = ("tune", "probability", "validation", "positive")
    scores = ("accuracy", "balanced_accuracy", *AREAS, *SHARES)
    tuning_scores = ("accuracy", "balanced_accuracy", "cohen_kappa", "f1_macro", *AREAS)

    def targets(self, y: Any, n_rows: int, name: str) -> Labels:
        return check_labels(y, n_rows, name)

    def check_trainable(self, params: Params, classes: Array, totals: Array) -> None:
        if len(classes) > MAX_CLASSES:
            raise ValueError(
                f"The sites together hold {len(classes)} classes, but at most "
                f"{MAX_CLASSES} are supported. Check that they name classes alike."
            )
        every_class, classes, totals = classes, classes[totals > 0], totals[totals > 0]
        if len(classes) < 2:
            found = f"one class, {classes[0].item()!r}" if len(classes) else "no rows"
            found += " whose weight is above zero" * (
                len(classes) < len(every_class) or not len(classes)
            )
            raise ValueError(
                f"The sites together hold {found}, but a classifier needs two or "
                "more classes. Check the labels, or add a site with another class."
            )
        if params.nu is not None and params.nu >= (limit := largest_nu(totals)):
            rarest = classes[totals.argmin()].item()
            raise ValueError(
                f"nu={params.nu} is infeasible: class {rarest!r} has "
                f"{totals.min():.10g} rows against {totals.max():.10g} in the largest "
                f"class, so the largest valid value is just under {limit:.6g}. "
                "Lower nu, or use SVC."
            )
        params.check_class_weight(every_class)

    def solve(self, params: Params, rows: WeightedRows) -> Fit:
        return solve(params, rows)

    def violations(self, svm: DualModel, slack: Array, rows: Rows) -> Array:
        margins = svm.margins(rows) - slack[rows.y.codes_in(svm.classes)]
        return np.asarray(1 - margins.min(axis=1))

    def loss(self, params: Params, width: float) -> Loss:
        return SquaredHinge()

    def predict(self, svm: DualModel | PrimalModel, X: Array) -> Array:
        return Labels(svm.predict_codes(X), svm.classes).values()

    def scorer(
        self,
        svm: DualModel | PrimalModel,
        sigmoids: Array | None = None,
        is_dense: bool = True,
        positive: str = "",
    ) -> ClassScorer:
        return ClassScorer(svm.classes, bins_for(svm), sigmoids, not is_dense)
