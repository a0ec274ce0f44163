"""Where the rows lie: up to two steps, which give synthetic points and landmarks.

One gives each class's moments, and so a Gaussian from which points are drawn. The next
gives the kernel sums of each class's rows at its points, and so the points' weights.
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from ..._federation.program import Program, federated_sum
from ..._federation.sites import Sites
from ..._preprocessing.statistics import DataStatistics
from ..._protocol.codec import Floats, Ints
from ..._svm.params import Params
from ..._svm.primal import Scaling
from ..._utils.typing import Array
from .class_sums import PRODUCT_CELLS, ClassMoments, KernelSums, rows_for_covariance
from .landmarks import place_landmarks
from .scaling import jittered_bound
from .synthetic import (
    SyntheticPoints,
    blind_points,
    count_points,
    points_by_class,
    second_moments,
)

# With fewer rows of a class for each feature, one row's label moves the class's points
# enough to flatter a model that is scored on that row.
ROWS_PER_FEATURE = 50


@dataclass
class DensityEstimate:
    """Its plan and its state. It serves kernels that differ only in gamma.

    Attributes
    ----------
    scaling : Scaling
    scaled : DataStatistics
        Those of all rows, after that scaling.
    gammas : ndarray of shape (n_gammas,)
        Empty for the linear kernel, which needs only the moments.
    n_landmarks : int
        The most that there may be.
    is_pooled : bool
        Whether all classes count as one, so that nothing depends on a label.
    groups : ndarray of shape (n_classes,) or (1,)
        The index of each class's covariance, or -1.
    synthetic : SyntheticPoints or None
    second_moments : ndarray or None
        For the linear kernel, if the sites could give a covariance; see `FeatureMap`.
    kernel_sums : ndarray of shape (n_gammas, n_points) or None
    """

    scaling: Scaling
    scaled: DataStatistics
    gammas: Annotated[Array, Floats("n_gammas")]
    n_landmarks: int
    is_pooled: bool
    groups: Annotated[Array, Ints(None)]
    synthetic: SyntheticPoints | None = None
    second_moments: Annotated[Array, Floats(None, None)] | None = None
    kernel_sums: Annotated[Array, Floats("n_gammas", None)] | None = None

    @classmethod
    def plan(
        cls,
        sites: Sites,
        scaling: Scaling,
        scaled: DataStatistics,
        gammas: list[float],
        n_landmarks: int,
        holds_out: bool,
    ) -> "DensityEstimate":
        """Decide what to ask for. `holds_out` tells if rows are to score models."""
        is_scarce = scaled.counts.min() < ROWS_PER_FEATURE * scaled.n_features
        is_pooled = bool(holds_out and is_scarce and len(scaled.classes) > 1)
        counts = _readable_counts(sites)
        if is_pooled or not gammas:
            counts = counts.sum(axis=1, keepdims=True)
        groups = _covariance_groups(counts, scaled.n_features)
        if not is_pooled:
            groups = np.broadcast_to(groups, scaled.classes.shape).copy()
        return cls(scaling, scaled, np.array(gammas), n_landmarks, is_pooled, groups)

    @property
    def n_steps(self) -> int:
        """The number of steps that it has taken."""
        return (self.synthetic is not None) + (self.kernel_sums is not None)

    def ask(self, params: Params, max_steps: int) -> Program[None]:
        """Take the steps that are still to come."""
        if self.synthetic is None and max_steps >= 1:
            yield from self._ask_moments()
        # Without a covariance, the points are too far from the rows to be weighed.
        can_weigh = len(self.gammas) and (self.groups >= 0).any()
        if self.kernel_sums is None and can_weigh and max_steps >= 2:
            yield from self._ask_kernel_sums(params)

    def points(self) -> SyntheticPoints:
        """Return the synthetic points, before any kernel has weighed them."""
        return self._labelled(
            self.synthetic or blind_points(self.scaled, self.n_landmarks)
        )

    def landmarks(self, params: Params) -> tuple[SyntheticPoints, Array]:
        """Return the weighted points and the landmarks for one of the gammas."""
        if self.synthetic is None:
            blind = self.points()
            return blind, blind.points[: self.n_landmarks]
        kernel_sums = np.zeros(len(self.synthetic.points))
        if self.kernel_sums is not None:
            kernel_sums = self.kernel_sums[self.gammas.tolist().index(params.gamma)]
        synthetic, landmarks = place_landmarks(
            self.synthetic, params, self.n_landmarks, self.groups, kernel_sums
        )
        return self._labelled(synthetic), landmarks

    def _labelled(self, synthetic: SyntheticPoints) -> SyntheticPoints:
        if not self.is_pooled:
            return synthetic
        return replace(synthetic, codes=np.full(len(synthetic.codes), -1))

    def _ask_moments(self) -> Program[None]:
        scaled = self.scaled
        query = ClassMoments(
            scaled.classes,
            self.is_pooled,
            self.scaling,
            jittered_bound(scaled),
            self.groups,
        )
        replies = yield from federated_sum(query)
        counts = scaled.counts
        totals = scaled.totals
        if self.is_pooled:
            counts = counts.sum(keepdims=True)
            totals = totals.sum(keepdims=True)
        sizes = count_points(counts, scaled.n_features, self.n_landmarks)
        self.synthetic = points_by_class(
            scaled, replies.totals, self.groups, sizes, totals
        )
        if not len(self.gammas) and self.groups[0] == 0:
            self.second_moments = second_moments(scaled, replies.totals)

    def _ask_kernel_sums(self, params: Params) -> Program[None]:
        assert self.synthetic is not None
        codes = self.synthetic.codes
        is_asked = self.groups[codes] >= 0
        query = KernelSums(
            self.scaled.classes,
            self.is_pooled,
            self.scaling,
            bound=2.0 * self.scaled.n_rows + 10,
            params=params,
            gammas=self.gammas,
            points=self.synthetic.points[is_asked],
            sizes=np.bincount(codes[is_asked], minlength=len(self.groups)),
        )
        replies = yield from federated_sum(query)
        self.kernel_sums = np.zeros((len(self.gammas), len(codes)))
        self.kernel_sums[:, is_asked] = replies.totals["kernel_sums"]


def _readable_counts(sites: Sites) -> Array:
    """Count the rows of each class in each set whose sums the server can read."""
    total = sites.total
    parts = sites.visible or [total]
    counts = np.zeros((len(parts), len(total.classes)), np.int64)
    for row, part in zip(counts, parts, strict=True):
        row[total.classes.searchsorted(part.classes)] = part.counts
    return counts


def _covariance_groups(counts: Array, n_features: int) -> Array:
    """Give each class the index of its covariance, or -1 if it can have none.

    The largest classes have their own, as far as a reply has room. The rest share one.
    """
    most_rows = counts.max(axis=0)
    needed = rows_for_covariance(n_features)
    room = PRODUCT_CELLS // (n_features * (n_features + 1) // 2)
    own = np.argsort(-most_rows, kind="stable")[: (most_rows >= needed).sum()]
    if len(own) < len(most_rows) or len(own) > room:
        own = own[: max(0, room - 1)]
    groups = np.full(len(most_rows), -1)
    groups[own] = np.arange(len(own))
    if room and counts[:, groups < 0].sum(axis=1).max() >= needed:
        groups[groups < 0] = len(own)
    return groups
