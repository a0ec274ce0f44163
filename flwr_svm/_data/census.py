"""What sites say about their data at set-up, and what that adds up to."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import numpy as np

from .._protocol.message import (
    FLOATS,
    LABELS,
    MalformedError,
    Message,
    compose,
    take,
    take_counts,
)
from .._utils.labels import Labels
from .._utils.typing import Array
from .._utils.validation import MAX_CLASSES


@dataclass(frozen=True)
class Census:
    """The size of one site's data, or of several sites' together."""

    n_features: int
    classes: Array  # (n_classes,), sorted
    counts: Array  # (n_classes,)
    # Of each feature or, where that is all that is needed, of all cells at once.
    mean: Array = field(default_factory=lambda: np.zeros(1))
    variance: Array = field(default_factory=lambda: np.zeros(1))

    @classmethod
    def of(cls, X: Array, y: Labels, moments: str) -> "Census":
        y = y.present()
        census = cls(X.shape[1], y.classes, y.counts)
        if moments == "none" or not len(X):
            return census
        columns = X.T if moments == "features" else X.reshape(1, -1)
        mean, variance = np.array([moments_of(column) for column in columns]).T
        return replace(census, mean=mean, variance=variance)

    @classmethod
    def total(cls, parts: Iterable["Census"]) -> "Census":
        parts = [part for part in parts if part.n_rows]
        if not parts:
            return cls(0, np.empty(0), np.empty(0, np.int64))
        classes = np.unique(np.concatenate([part.classes for part in parts]))
        counts = np.zeros(len(classes), np.int64)
        for part in parts:
            counts[classes.searchsorted(part.classes)] += part.counts
        mean, variance = pooled_moments(
            np.array([[part.n_rows] for part in parts]),
            np.array(np.broadcast_arrays(*(part.mean for part in parts))),
            np.array(np.broadcast_arrays(*(part.variance for part in parts))),
        )
        return cls(parts[0].n_features, classes, counts, mean, variance)

    @property
    def cell_variance(self) -> float:
        """The variance of all cells at once, which `gamma="scale"` needs."""
        return float(self.variance.mean() + self.mean.var())

    @property
    def n_rows(self) -> int:
        return int(self.counts.sum())

    def of_classes(self, classes: Array) -> "Census":
        """Keep the counts of these classes alone, and the moments of all rows."""
        kept = np.isin(self.classes, classes)
        return replace(self, classes=self.classes[kept], counts=self.counts[kept])

    def matches(self, other: "Census") -> bool:
        return (
            np.array_equal(self.classes, other.classes)
            and np.array_equal(self.counts, other.counts)
            and np.allclose([self.mean, self.variance], [other.mean, other.variance])
        )

    def to_message(self) -> Message:
        return compose(
            n_features=self.n_features,
            classes=self.classes,
            counts=self.counts,
            mean=self.mean,
            variance=self.variance,
        )

    @classmethod
    def from_message(cls, message: Message) -> "Census":
        classes = take(message, "classes", LABELS, None)
        if len(classes) > MAX_CLASSES or (classes[1:] <= classes[:-1]).any():
            raise MalformedError(
                f"the array 'classes' must hold up to {MAX_CLASSES} labels, in order"
            )
        if classes.dtype.kind == FLOATS and (classes % 1).any():
            raise MalformedError("the array 'classes' holds fractions")
        n_features = int(take_counts(message, "n_features", least=min(1, len(classes))))
        mean = take(message, "mean", FLOATS, None)
        variance = take(message, "variance", FLOATS, len(mean))
        if len(mean) not in (1, n_features or 1) or (variance < 0).any():
            raise MalformedError("its means and variances are not valid")
        if max(np.abs(mean).max(), np.sqrt(variance.max())) > 1e150:
            raise MalformedError("its features pass 1e150; scale them")
        return cls(
            n_features,
            classes,
            take_counts(message, "counts", len(classes), least=1),
            mean,
            variance,
        )


def moments_of(values: Array) -> tuple[float, float]:
    """Return the mean and the variance, which for a constant is exactly zero."""
    shifted = values - values[0]
    return float(values[0] + shifted.mean()), float(shifted.var())


def pooled_moments(
    counts: Array, means: Array, variances: Array
) -> tuple[Array, Array]:
    """Combine groups' means and variances, stacked along the first axis."""
    share = counts / np.maximum(counts.sum(axis=0), 1)
    # Measured from one group's mean, constant data get a variance of exactly zero.
    origin = np.take_along_axis(means, share.argmax(axis=0)[None], axis=0)[0]
    mean = origin + (share * (means - origin)).sum(axis=0)
    return mean, (share * (variances + (means - mean) ** 2)).sum(axis=0)


def standard_scale(mean: Array, variance: Array, n_rows: int) -> Array:
    """Return the deviation or, as `StandardScaler` does, 1 where that is only rounding.

    The bound on the rounding is Chan, Golub and LeVeque's (1983).
    """
    error, deviation = n_rows * np.finfo(float).eps, np.sqrt(variance)
    is_constant = deviation <= np.hypot(np.sqrt(error) * deviation, error * mean)
    return np.where(is_constant, 1.0, deviation)
