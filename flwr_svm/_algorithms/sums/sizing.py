"""How much a run asks of the sites.

Every sum is an equation in the rows behind it, and rows can be rebuilt once the
equations come near their cells in number. So each kind of sum is sized to the fewest
rows over which the server sees it: one site's, or all of them.
"""

from dataclasses import dataclass

import numpy as np

from ..._federation.sites import Sites
from ..._preprocessing.statistics import DataStatistics
from ..._utils.typing import Array

FEWEST_LANDMARKS = 64
BLIND_LANDMARKS = 512
MOST_LANDMARKS = 2048
POINTS_PER_LANDMARK = 4
CELLS_PER_LANDMARK = 8
CELLS_PER_KERNEL_SUM = 2
ROWS_PER_MEAN = 5
ROWS_PER_FEATURE = 1.5  # A covariance of fewer rows than features gives their span.
# The most numbers in the landmarks, in the synthetic points, and in one reply's
# covariances.
LANDMARK_CELLS = 2**22
SYNTHETIC_CELLS = 2**23
PRODUCT_CELLS = 2**21
# In a shorter run, two rounds are worth more as gradients than to select landmarks.
FEWEST_ROUNDS = 5


@dataclass(frozen=True)
class Size:
    """The most landmarks of a run, and whether it may ask where each class lies."""

    n_landmarks: int
    is_by_class: bool


@dataclass(frozen=True)
class View:
    """The sets of rows whose sums the server can read.

    Parameters
    ----------
    total : DataStatistics
    parts : list of DataStatistics
        Each site's; or none, if the server reads only the total.
    """

    total: DataStatistics
    parts: list[DataStatistics]

    @classmethod
    def of(cls, sites: Sites) -> "View":
        """Return the view that the server has of these sites."""
        return cls(sites.total, sites.visible)

    @property
    def of_total(self) -> "View":
        """The view that it would have under secure aggregation."""
        return View(self.total, [])

    @property
    def fewest_rows(self) -> int:
        return min(part.n_rows for part in self.parts or [self.total])

    @property
    def counts(self) -> Array:
        """The rows of each class in each set, of shape (n_sets, n_classes)."""
        parts = self.parts or [self.total]
        counts = np.zeros((len(parts), len(self.total.classes)), np.int64)
        for row, part in zip(counts, parts, strict=True):
            row[self.total.classes.searchsorted(part.classes)] = part.counts
        return counts


def size_of_run(view: View, max_rounds: int, n_landmarks: int | None) -> Size:
    """Size a run with the RBF kernel. `n_landmarks` is the user's choice, if any."""
    total = view.total
    has_time = max_rounds >= FEWEST_ROUNDS
    if n_landmarks:
        return Size(n_landmarks, has_time)
    n_rows: float = view.fewest_rows
    if view.parts:  # A gradient holds one sum for each class but one.
        n_rows /= max(1, len(total.classes) - 1)
    allowed = int(n_rows * total.n_features / CELLS_PER_LANDMARK)
    if allowed < BLIND_LANDMARKS or not has_time:
        return Size(min(BLIND_LANDMARKS, _most_in_memory(total)), False)
    return Size(within_reason(min(allowed, MOST_LANDMARKS), total), True)


def allowed_directions(view: View) -> int:
    """Return in how many directions to ask for gradients, if so few will do.

    To divide them among the classes would cost a run with many much of its accuracy.
    """
    return view.fewest_rows * view.total.n_features // CELLS_PER_LANDMARK


def within_reason(n_landmarks: int, total: DataStatistics) -> int:
    """Cut a number of well placed landmarks to what the rows need, and memory holds."""
    needed = max(FEWEST_LANDMARKS, 2 * total.n_rows)
    return min(n_landmarks, _most_in_memory(total), needed)


def is_held_back(view: View, max_rounds: int, n_landmarks: int | None) -> bool:
    """Tell whether a run could ask for more if it read only totals."""
    unlimited = size_of_run(view.of_total, max_rounds, n_landmarks)
    if not unlimited.is_by_class:
        return False
    if size_of_run(view, max_rounds, n_landmarks) != unlimited:
        return True
    could_have = covariance_groups(view.of_total) >= 0
    return bool((could_have & (covariance_groups(view) < 0)).any())


def rows_for_covariance(n_features: int) -> int:
    """Return the fewest rows of which the server may read a covariance."""
    return max(2 * ROWS_PER_MEAN, int(np.ceil(ROWS_PER_FEATURE * n_features)))


def covariance_groups(view: View) -> Array:
    """Give each class the index of its covariance, or -1 if it can have none.

    The largest classes have their own, as far as a reply has room. The rest share one.
    """
    n_features = view.total.n_features
    counts = view.counts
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


def points_of_each_class(view: View, n_landmarks: int) -> Array:
    """Share out synthetic points by the root of each class's size, within its cells."""
    n_features = view.total.n_features
    counts = view.counts
    most = min(SYNTHETIC_CELLS // n_features, POINTS_PER_LANDMARK * MOST_LANDMARKS)
    n_points = max(2 * n_landmarks, min(POINTS_PER_LANDMARK * n_landmarks, most))
    roots = np.sqrt(counts.sum(axis=0))
    shares = np.ceil(n_points * roots / roots.sum())
    allowed = np.minimum(
        shares, counts.max(axis=0) * n_features // CELLS_PER_KERNEL_SUM
    )
    sizes = allowed if allowed.sum() >= n_landmarks else shares
    return np.asarray(np.maximum(sizes, 2), np.int64)


def _most_in_memory(total: DataStatistics) -> int:
    return max(FEWEST_LANDMARKS, LANDMARK_CELLS // total.n_features)
