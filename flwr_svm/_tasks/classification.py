"""The task of `SVC` and `NuSVC`."""

from typing import Any

import numpy as np

from .._metrics.classification import AREAS, SHARES, ClassScorer, bins_for
from .._svm.dual import DualModel
from .._svm.losses import HuberHinge, Loss
from .._svm.params import CLASSIFICATION, Params
from .._svm.primal import PrimalModel
from .._svm.rows import Rows, WeightedRows
from .._svm.screening import least_margins
from .._svm.solver import Fit, largest_nu, solve
from .._utils.labels import Labels, check_labels
from .._utils.typing import Array
from .._utils.validation import MAX_CLASSES
from .base import Task


class Classification(Task):
    """Predicting one of two or more classes."""

    name = CLASSIFICATION
    has_classes = True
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
        has_weight = totals > 0
        _check_two_classes(classes, has_weight)
        if params.nu is not None:
            _check_nu(params.nu, classes[has_weight], totals[has_weight])
        params.check_class_weight(classes)

    def solve(self, params: Params, rows: WeightedRows) -> Fit:
        return solve(params, rows)

    def violations(self, svm: DualModel, slack: Array, rows: Rows) -> Array:
        slacks = slack.T.take(rows.y.codes_in(svm.classes), axis=1).T
        if svm.params.nu is not None:  # Carriers are chosen from the other rows.
            return np.asarray(1 - (svm.margins(rows) - slacks).min(axis=1))
        return 1 - least_margins(svm, rows, slacks)

    def loss(self, params: Params, n_classes: int, width: float) -> Loss:
        return HuberHinge(n_classes)

    def predict(self, svm: DualModel | PrimalModel, X: Array) -> Array:
        return Labels(svm.predict_codes(X), svm.classes).values()

    def scorer(
        self,
        svm: DualModel | PrimalModel,
        sigmoids: Array | None = None,
        is_dense: bool = True,
        positive: str = "",
    ) -> ClassScorer:
        return ClassScorer(
            svm.classes, bins_for(svm), sigmoids, names_labels=not is_dense
        )


def _check_two_classes(classes: Array, has_weight: Array) -> None:
    """Raise unless two or more classes have rows of positive weight."""
    present = classes[has_weight]
    if len(present) >= 2:
        return
    if not len(present):
        found = "no rows whose weight is above zero"
    elif len(present) < len(classes):
        found = f"one class, {present[0].item()!r} whose weight is above zero"
    else:
        found = f"one class, {present[0].item()!r}"
    raise ValueError(
        f"The sites together hold {found}, but a classifier needs two or "
        "more classes. Check the labels, or add a site with another class."
    )


def _check_nu(nu: float, classes: Array, totals: Array) -> None:
    """Raise if nu is infeasible for classes of these total weights."""
    limit = largest_nu(totals)
    if nu >= limit:
        rarest = classes[totals.argmin()].item()
        raise ValueError(
            f"nu={nu} is infeasible: class {rarest!r} has "
            f"{totals.min():.10g} rows against {totals.max():.10g} in the largest "
            f"class, so the largest valid value is just under {limit:.6g}. "
            "Lower nu, or use SVC."
        )
