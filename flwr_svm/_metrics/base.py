"""From judged rows to sums, and from those to scores with their intervals."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from .._protocol.message import Message
from .._protocol.spec import Spec
from .._svm.dual import DualModel
from .._svm.primal import PrimalModel
from .._svm.rows import Rows
from .._utils.labels import Labels
from .._utils.typing import Array
from .intervals import Z, wilson_interval


@dataclass(frozen=True)
class Predictions:
    """Rows, each with what a model makes of it."""

    y: Labels
    predicted: Array  # places among the classes
    values: Array  # (n_rows, n_classes) for over two classes, else (n_rows, 1)
    multiplicity: Array
    sample_weight: Array | None = None

    @classmethod
    def by(
        cls,
        svm: DualModel | PrimalModel,
        X: Array,
        y: Labels,
        multiplicity: Array | None = None,
    ) -> "Predictions":
        multiplicity = np.ones(len(y)) if multiplicity is None else multiplicity
        if len(y):
            return cls(y, *svm.predict_with_values(X), multiplicity)
        n_classes = len(svm.classes)  # X may not even have the number of features.
        return cls(
            y,
            np.empty(0, np.int64),
            np.empty((0, n_classes if n_classes > 2 else 1)),
            multiplicity,
        )

    @classmethod
    def of_rows(cls, svm: DualModel | PrimalModel, rows: Rows) -> "Predictions":
        predictions = cls.by(svm, rows.X, rows.y, rows.multiplicity)
        return replace(predictions, sample_weight=rows.sample_weight)

    @property
    def weights(self) -> Array:
        return self.multiplicity if self.sample_weight is None else self.sample_weight

    def __getitem__(self, index: Array) -> "Predictions":
        parts = self.predicted[index], self.values[index], self.multiplicity[index]
        return Predictions(self.y[index], *parts, self.weights[index])

    def put(self, index: Array, svm: DualModel | PrimalModel, X: Array) -> None:
        """Let another model of the same classes judge some of the rows."""
        self.predicted[index], self.values[index] = svm.predict_with_values(X[index])


class Scorer(ABC):
    """Which sums a site adds up. The server and the sites each build it alike."""

    @property
    @abstractmethod
    def spec(self) -> Spec: ...

    @abstractmethod
    def sums(
        self, rows: Predictions, has_curves: bool = True, n_lacking: int = 0
    ) -> Message:
        """Without `has_curves`, the rows count in no histogram."""

    @abstractmethod
    def evaluate(self, total: Mapping[str, Any], positive: int | None) -> "Scores":
        """`positive` is the place of the class of interest, if the user named one."""


@dataclass
class Scores:
    """What sums over some rows say of a model."""

    n_rows: int = 0
    metrics: dict[str, float | None] = field(default_factory=dict)
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    undefined: dict[str, str] = field(default_factory=dict)
    confusion: dict[str, list[Any]] | None = None
    curves: dict[str, Any] = field(default_factory=dict)
    n_lacking: int = 0  # rows that their sites kept out of the curves
    positive: Any = None  # the outliers' label, which the test rows may decide
    loss: float = 0.0  # for Flower's history

    @property
    def defined(self) -> dict[str, float]:
        """The scores that Flower's `metrics` can hold."""
        return {name: it for name, it in self.metrics.items() if it is not None}

    def as_dict(self) -> dict[str, Any]:
        extras = {"intervals": self.intervals, "undefined": self.undefined}
        return {**self.metrics, "n_rows": self.n_rows, **extras}

    def leave_out(self, reason: str, *names: str) -> None:
        self.metrics |= dict.fromkeys(names)
        self.undefined |= dict.fromkeys(names, reason)

    def enter(
        self,
        name: str,
        value: float,
        variance: float | None,
        high: float = 1.0,
        low: float = 0.0,
    ) -> None:
        """Enter a score from `low` to `high`, with the normal interval."""
        self.metrics[name] = value = float(value)
        if variance is not None:
            reach = Z * float(np.sqrt(max(0, variance)))
            self.intervals[name] = max(low, value - reach), min(high, value + reach)

    def enter_share(self, name: str, share: float, n_rows: float) -> None:
        """Enter a share of so many rows, with Wilson's interval."""
        self.metrics[name] = float(share)
        self.intervals[name] = wilson_interval(share, n_rows)

    def enter_mean(
        self, name: str, total: float, squares: float, n_rows: float
    ) -> None:
        """Enter the mean of a loss, from its sum and the sum of its squares."""
        mean = total / n_rows
        variance = (squares / n_rows - mean**2) / (n_rows - 1) if n_rows > 1 else None
        self.enter(name, mean, variance, np.inf)
