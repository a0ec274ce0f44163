"""A task holds what differs between kinds of SVM. So far there is classification."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from .._utils.labels import Labels, check_labels
from .._utils.typing import Array
from .._utils.validation import MAX_CLASSES
from .expansion import Expansion
from .machine import Machine
from .params import Params
from .rows import Rows
from .scores import ClassScoring, grid_for
from .solver import largest_nu


class Task(ABC):
    @abstractmethod
    def targets(self, y: Any, n_rows: int, name: str) -> Labels:
        """Check and encode what a user gave as `y`."""

    @abstractmethod
    def check_trainable(self, params: Params, classes: Array, counts: Array) -> None:
        """Raise unless a central fit could succeed on data of this size."""

    @abstractmethod
    def violations(self, machine: Machine, slack: Array, rows: Rows) -> Array:
        """Return by how much each row, left out of the fit, breaks its optimality."""

    @abstractmethod
    def scoring(
        self, machine: Machine | Expansion, sigmoids: Array | None, is_masked: bool
    ) -> ClassScoring:
        """Return the sums over test rows from which a model's scores follow."""


class Classification(Task):
    def targets(self, y: Any, n_rows: int, name: str) -> Labels:
        return check_labels(y, n_rows, name)

    def check_trainable(self, params: Params, classes: Array, counts: Array) -> None:
        if len(classes) < 2:
            found = f"one class, {classes[0].item()!r}" if counts.any() else "no rows"
            raise ValueError(
                f"The sites together hold {found}, but a classifier needs two or "
                "more classes. Check the labels, or add a site with another class."
            )
        if len(classes) > MAX_CLASSES:
            raise ValueError(
                f"The sites together hold {len(classes)} classes, but at most "
                f"{MAX_CLASSES} are supported. Check that they name classes alike."
            )
        if params.nu is not None and params.nu >= (limit := largest_nu(counts)):
            rarest = classes[counts.argmin()].item()
            raise ValueError(
                f"nu={params.nu} is infeasible: class {rarest!r} has "
                f"{counts.min()} rows against {counts.max()} in the largest "
                f"class, so the largest valid value is just under {limit:.6g}. "
                "Lower nu, or use SVC."
            )
        params.check_class_weight(classes)

    def violations(self, machine: Machine, slack: Array, rows: Rows) -> Array:
        margins = machine.margins(rows) - slack[rows.y.codes_in(machine.classes)]
        return np.asarray(1 - margins.min(axis=1))

    def scoring(
        self, machine: Machine | Expansion, sigmoids: Array | None, is_masked: bool
    ) -> ClassScoring:
        return ClassScoring(machine.classes, grid_for(machine), sigmoids, not is_masked)


CLASSIFICATION = Classification()


def task_of(params: Params) -> Task:
    """Return the task of an estimator. `SVC` and `NuSVC` both classify."""
    return CLASSIFICATION
