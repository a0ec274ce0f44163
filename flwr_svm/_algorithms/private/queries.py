"""What "private" asks of a site: sums in which no row can weigh much.

Each row's term is a function of that row and the query alone, and is cut to its bound
last of all. So whatever a server puts in a query, adding or removing a row moves a sum
by at most the sensitivity stated here. Each term is multiplied by its row's
multiplicity, and those of one person add up to at most 1, so the same holds for adding
or removing a person.

A row of none of the classes has a multiplicity of zero, and takes as much work as any
other, so that the time does not count the rows of a class.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from ..._federation.query import NoisyHoldoutQuery, NoisySumQuery
from ..._metrics.bins import Bins
from ..._protocol.codec import INLINE, Floats
from ..._protocol.message import MalformedError, Message, compose
from ..._protocol.spec import Noisy, Spec
from ..._svm.losses import hinge
from ..._svm.primal import Scaling, codes_and_values
from ..._svm.rows import Rows
from ..._utils.typing import Array
from .arithmetic import (
    ExactProduct,
    clip_lengths,
    fold_triangle,
    kernel_features,
    scaled_blocks,
)

N_BINS = 16  # for probabilities and scores; each bin adds noise
_OUTSIDE = 1 + 1e-9  # Scaling may round a cell on its bound to just beyond 1.


@dataclass(frozen=True)
class ScaledSums(NoisySumQuery, ABC):
    """Sums over rows that are scaled and clipped by `scaling`."""

    scaling: Annotated[Scaling, INLINE]

    @property
    def n_features(self) -> int:
        return len(self.scaling.centre)


@dataclass(frozen=True)
class NoisyCentre(ScaledSums):
    """Asks for the size of each class, and the total of each column.

    "outside" counts each column's cells beyond its bounds, which `scaling` maps to -1
    and 1. A row's flags are scaled to a length of at most 1.
    """

    is_first = True

    def reply_spec(self) -> Spec:
        by_feature = Noisy((self.n_features,))
        return {
            "counts": Noisy(self.classes.shape),
            "total": by_feature,
            "outside": by_feature,
        }

    def sensitivities(self) -> Mapping[str, float]:
        return {"counts": 1.0, "total": float(np.sqrt(self.n_features)), "outside": 1.0}

    def compute(self, rows: Rows) -> Message:
        counts = np.bincount(rows.y.codes, rows.multiplicity, len(self.classes))
        total = np.zeros(self.n_features)
        for block, Z in scaled_blocks(rows.X, self.scaling, self.n_features):
            total += rows.multiplicity[block] @ np.clip(Z, -1, 1)
        outside = np.zeros(self.n_features)
        limits = np.full(self.n_features, 2.0)
        wider = replace(self.scaling, low=-limits, high=limits)
        for block, Z in scaled_blocks(rows.X, wider, self.n_features):
            flags = 1.0 * (np.abs(Z) > _OUTSIDE)
            outside += rows.multiplicity[block] @ clip_lengths(flags, 1)
        return compose(counts=counts.astype(np.float64), total=total, outside=outside)


@dataclass(frozen=True)
class Cancellation(ScaledSums):
    """Asks for no sum, and so ends the run: a site frees what it had reserved."""

    def reply_spec(self) -> Spec:
        return {}

    def sensitivities(self) -> Mapping[str, float]:
        return {}

    def compute(self, rows: Rows) -> Message:
        return {}


@dataclass(frozen=True)
class NoisySpread(ScaledSums):
    """Asks for the total of each column's absolute values, each less a half."""

    def reply_spec(self) -> Spec:
        return {"spread": Noisy((self.n_features,))}

    def sensitivities(self) -> Mapping[str, float]:
        return {"spread": float(np.sqrt(self.n_features) / 2)}

    def compute(self, rows: Rows) -> Message:
        spread = np.zeros(self.n_features)
        for block, Z in scaled_blocks(rows.X, self.scaling, self.n_features):
            spread += rows.multiplicity[block] @ (np.minimum(np.abs(Z), 1) - 0.5)
        return compose(spread=spread)


@dataclass(frozen=True)
class Projection:
    """From scaled rows to `[kernel at the landmarks, 1] @ basis`.

    Without landmarks, the rows stand in for the kernel values.
    """

    landmarks: Annotated[Array, Floats(None, None)]
    gamma: float
    basis: Annotated[Array, Floats(None, None)]


@dataclass(frozen=True)
class ProjectedSums(ScaledSums, ABC):
    """Sums over the projections of scaled rows."""

    projection: Annotated[Projection, INLINE]

    def __post_init__(self) -> None:
        n_landmarks, n_columns = self.projection.landmarks.shape
        n_terms = (n_landmarks or n_columns) + 1
        if n_columns != self.n_features or len(self.projection.basis) != n_terms:
            raise MalformedError("its landmarks, basis and scaling do not match")

    def _projected(self, rows: Rows) -> Iterator[tuple[slice, Array]]:
        """Yield each block's place among the rows, and its projections."""
        projection = self.projection
        to_features = kernel_features(projection.landmarks, projection.gamma)
        project = ExactProduct(projection.basis)
        width = max(len(self.classes), self.n_features, *projection.basis.shape)
        for block, Z in scaled_blocks(rows.X, self.scaling, width):
            yield block, project(to_features(Z))


@dataclass(frozen=True)
class FeatureSums(ProjectedSums, ABC):
    """Sums over projections of length 1, with class weights of at most 1."""

    class_weights: Annotated[Array, Floats("n_classes")]

    def _blocks(self, rows: Rows) -> Iterator[tuple[slice, Array, Array]]:
        """Yield each block's place, its unit features, and a column of its weights."""
        weights = np.clip(self.class_weights, 0, 1)[rows.y.codes] * rows.multiplicity
        for block, features in self._projected(rows):
            yield block, clip_lengths(features, 0), weights[block, None]


@dataclass(frozen=True)
class NoisyGram(FeatureSums):
    """Asks for the Gram matrix of the last `size` features."""

    size: int

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.size <= self.projection.basis.shape[1]:
            raise MalformedError("its Gram matrix does not match its basis")

    def reply_spec(self) -> Spec:
        return {"gram": Noisy((self.size * (self.size + 1) // 2,))}

    def sensitivities(self) -> Mapping[str, float]:
        return {"gram": 1.0}

    def compute(self, rows: Rows) -> Message:
        total = np.zeros((self.size, self.size))
        for _, features, weights in self._blocks(rows):
            part = features[:, -self.size :]  # It is no longer than 1.
            total += part.T @ (weights * part)
        return compose(gram=fold_triangle(total))


@dataclass(frozen=True)
class NoisyGradient(FeatureSums):
    """Asks for the features times their residuals at `W`: minus half the gradient."""

    W: Annotated[Array, Floats(None, "n_classes")]

    def reply_spec(self) -> Spec:
        return {"residuals": Noisy(self.W.shape)}

    def sensitivities(self) -> Mapping[str, float]:
        return {"residuals": 1.0}

    def compute(self, rows: Rows) -> Message:
        total = np.zeros_like(self.W)
        to_scores = ExactProduct(self.W)
        for block, features, weights in self._blocks(rows):
            _, residuals = hinge(to_scores(features), rows.y.codes[block])
            total += features.T @ (weights * clip_lengths(residuals, 1))
        return compose(residuals=total)


@dataclass(frozen=True)
class ModelSums(ProjectedSums, ABC):
    """Sums over a model's scores. The projection's basis is its coefficients."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.projection.basis.shape[1] != len(self.classes):
            raise MalformedError("its model does not match its classes")


@dataclass(frozen=True)
class NoisyHistograms(ModelSums):
    """Asks for decision values by bin: those of a row's own class, and of the others.

    A row adds one to a single bin or, with several classes, one to its own class's
    histogram and one in all to the others'.
    """

    def reply_spec(self) -> Spec:
        return {"histograms": Noisy((2, N_BINS))}

    def sensitivities(self) -> Mapping[str, float]:
        return {"histograms": 1.0 if len(self.classes) == 2 else float(np.sqrt(2))}

    def compute(self, rows: Rows) -> Message:
        n_classes = len(self.classes)
        bins = Bins(n_classes, False, N_BINS)
        total = np.zeros((2, N_BINS))
        for block, scores in self._projected(rows):
            values = scores / np.sqrt(2)
            is_own = rows.y.codes[block, None] == np.arange(n_classes)
            if n_classes == 2:
                values = np.diff(values)
                is_own = is_own[:, 1:]
            shares = rows.multiplicity[block, None] / np.where(is_own, 1, n_classes - 1)
            np.add.at(total, (is_own.astype(np.int64), bins.bins(values)), shares)
        return compose(histograms=total)


@dataclass(frozen=True)
class HeldOutCounts(ModelSums, NoisyHoldoutQuery, ABC):
    """Counts of held-out rows by class, in which each row falls in a single cell."""

    @property
    @abstractmethod
    def n_cells(self) -> int:
        """The number of cells for each class."""

    @abstractmethod
    def cells(self, scores: Array) -> Array:
        """Return each row's cell, given scores of shape (n_rows, n_classes)."""

    def reply_spec(self) -> Spec:
        return {"counts": Noisy((len(self.classes), self.n_cells))}

    def sensitivities(self) -> Mapping[str, float]:
        return {"counts": 1.0}

    def compute(self, rows: Rows) -> Message:
        counts = np.zeros((len(self.classes), self.n_cells))
        for block, scores in self._projected(rows):
            places = rows.y.codes[block], self.cells(scores)
            np.add.at(counts, places, rows.multiplicity[block])
        return compose(counts=counts)


@dataclass(frozen=True)
class NoisyConfusion(HeldOutCounts):
    """Asks for the confusion matrix of the held-out rows."""

    @property
    def n_cells(self) -> int:
        return len(self.classes)

    def cells(self, scores: Array) -> Array:
        return np.asarray(scores.argmax(axis=1))


@dataclass(frozen=True)
class NoisyRanks(HeldOutCounts):
    """Asks for two classes' histograms of held-out decision values.

    A value's bin is the number of `edges` that lie below it.
    """

    edges: Annotated[Array, Floats(N_BINS - 1)]

    @property
    def n_cells(self) -> int:
        return len(self.edges) + 1

    def cells(self, scores: Array) -> Array:
        _, values = codes_and_values(scores)
        return np.asarray(np.sum(values[:, :1] > self.edges, axis=1))
