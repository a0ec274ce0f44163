"""Landmark selection: up to two steps that find where the rows lie.

One gives each class's moments, from which synthetic points are drawn. The next gives
the kernel sums of each class's rows at its points, from which those get their weights.
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from ..._federation.program import Program, federated_sum
from ..._preprocessing.statistics import DataStatistics
from ..._protocol.codec import Floats, Ints, Naturals
from ..._svm.params import Params
from ..._svm.primal import Scaling
from ..._utils.typing import Array
from . import sizing
from .class_sums import ClassMoments, KernelSums
from .landmarks import place_landmarks
from .scaling import moment_bound
from .synthetic import SyntheticPoints, blind_points, points_by_class


@dataclass
class LandmarkSelection:
    """Its plan and its state. It serves kernels that differ only in gamma.

    Attributes
    ----------
    scaling : Scaling
    scaled : DataStatistics
        Those of all rows, after that scaling.
    gammas : ndarray of shape (n_gammas,)
    size : Size
    groups : ndarray of shape (n_classes,)
        The index of each class's covariance, or -1.
    n_points : ndarray of shape (n_classes,)
    most_rows : ndarray of shape (n_classes,)
        The most rows of each class in one reply that the server can read.
    synthetic : SyntheticPoints or None
    kernel_sums : ndarray of shape (n_gammas, n_points) or None
    """

    scaling: Scaling
    scaled: DataStatistics
    gammas: Annotated[Array, Floats("n_gammas")]
    size: sizing.Size
    groups: Annotated[Array, Ints("n_classes")]
    n_points: Annotated[Array, Naturals("n_classes")]
    most_rows: Annotated[Array, Naturals("n_classes")]
    synthetic: SyntheticPoints | None = None
    kernel_sums: Annotated[Array, Floats("n_gammas", None)] | None = None

    @classmethod
    def plan(
        cls,
        view: sizing.View,
        scaling: Scaling,
        scaled: DataStatistics,
        gammas: list[float],
        size: sizing.Size,
    ) -> "LandmarkSelection":
        """Decide what to ask for, by the sizes of the sites."""
        groups = sizing.covariance_groups(view)
        n_points = sizing.points_of_each_class(view, size.n_landmarks)
        most_rows = view.counts.max(axis=0)
        return cls(scaling, scaled, np.array(gammas), size, groups, n_points, most_rows)

    @property
    def n_steps(self) -> int:
        """The number of steps that it has taken."""
        return (self.synthetic is not None) + (self.kernel_sums is not None)

    def ask(self, params: Params) -> Program[None]:
        """Take the steps that are still to come."""
        if not self.size.is_by_class:
            return
        scaled = self.scaled
        if self.synthetic is None:
            bound = moment_bound(scaled)
            replies = yield from federated_sum(
                ClassMoments(scaled.classes, self.scaling, bound, self.groups)
            )
            self.synthetic = points_by_class(
                scaled, replies.totals, self.groups, self.n_points
            )

        n_cells = sizing.CELLS_PER_KERNEL_SUM * self.n_points
        min_rows = np.ceil(n_cells / scaled.n_features).astype(np.int64)
        min_rows = np.maximum(sizing.ROWS_PER_MEAN, min_rows)
        is_class_asked = (self.groups >= 0) & (self.most_rows >= min_rows)
        if self.kernel_sums is None and is_class_asked.any():
            is_asked = is_class_asked[self.synthetic.codes]
            query = KernelSums(
                scaled.classes,
                self.scaling,
                bound=2.0 * scaled.n_rows,
                params=params,
                gammas=self.gammas,
                points=self.synthetic.points[is_asked],
                sizes=self.n_points * is_class_asked,
                min_rows=min_rows,
            )
            replies = yield from federated_sum(query)
            self.kernel_sums = np.zeros((len(self.gammas), len(is_asked)))
            self.kernel_sums[:, is_asked] = replies.totals["kernel_sums"]

    def result(self, params: Params, index: int = 0) -> tuple[SyntheticPoints, Array]:
        """Return the weighted points and the landmarks for one of the gammas."""
        n_landmarks = self.size.n_landmarks
        if self.synthetic is None:
            blind = blind_points(self.scaled, n_landmarks)
            return blind, blind.points[:n_landmarks]
        kernel_sums = np.zeros(self.n_points.sum())
        if self.kernel_sums is not None:
            kernel_sums = self.kernel_sums[index]
        params = replace(params, gamma=float(self.gammas[index]))
        has_covariance = self.groups >= 0
        return place_landmarks(
            self.synthetic, params, n_landmarks, has_covariance, kernel_sums
        )
