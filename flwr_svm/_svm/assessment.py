"""Scores with their intervals, or with the reason why there is none."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

Z = 1.959964  # for 95%


@dataclass
class Assessment:
    """What sums over some rows say of a model."""

    n_rows: int = 0
    metrics: dict[str, float | None] = field(default_factory=dict)
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    undefined: dict[str, str] = field(default_factory=dict)
    confusion: dict[str, list[Any]] | None = None
    curves: dict[str, Any] = field(default_factory=dict)
    n_lacking: int = 0  # rows that their sites kept out of the curves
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
        self, name: str, value: float, variance: float | None, high: float = 1.0
    ) -> None:
        """Enter a score from 0 to `high`, with the normal interval."""
        self.metrics[name] = value = float(value)
        if variance is not None:
            reach = Z * float(np.sqrt(max(0, variance)))
            self.intervals[name] = max(0.0, value - reach), min(high, value + reach)

    def enter_share(self, name: str, share: float, n_rows: float) -> None:
        """Enter a share of so many rows, with Wilson's interval."""
        self.metrics[name], prior = float(share), Z**2 / n_rows
        reach = np.sqrt(prior * share * (1 - share) + prior**2 / 4)
        low, high = (share + prior / 2 + np.array([-reach, reach])) / (1 + prior)
        self.intervals[name] = max(0.0, float(low)), min(1.0, float(high))

    def enter_mean(
        self, name: str, total: float, squares: float, n_rows: float
    ) -> None:
        """Enter the mean of a loss, from its sum and the sum of its squares."""
        mean = total / n_rows
        variance = (squares / n_rows - mean**2) / (n_rows - 1) if n_rows > 1 else None
        self.enter(name, mean, variance, np.inf)
