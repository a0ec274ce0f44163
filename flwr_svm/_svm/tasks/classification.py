"""`SVC` and `NuSVC`."""

from typing import Any

import numpy as np

from ..._utils.labels import Labels, check_labels
from ..._utils.typing import Array
from ..._utils.validation import MAX_CLASSES
from ..expansion import Expansion
from ..losses import Loss, SquaredHinge
from ..machine import Machine
from ..params import CLASSIFICATION, Params
from ..rows import Rows, WeightedRows
from ..scores import AREAS, SHARES, ClassScoring, grid_for
from ..solver import Fit, largest_nu, solve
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

    def violations(self, machine: Machine, slack: Array, rows: Rows) -> Array:
        margins = machine.margins(rows) - slack[rows.y.codes_in(machine.classes)]
        return np.asarray(1 - margins.min(axis=1))

    def loss(self, params: Params, width: float) -> Loss:
        return SquaredHinge()

    def predict(self, machine: Machine | Expansion, X: Array) -> Array:
        return Labels(machine.predict_codes(X), machine.classes).values()

    def scoring(
        self,
        machine: Machine | Expansion,
        sigmoids: Array | None = None,
        is_dense: bool = True,
        positive: str = "",
    ) -> ClassScoring:
        return ClassScoring(machine.classes, grid_for(machine), sigmoids, not is_dense)
