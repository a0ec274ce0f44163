"""How much a run asks of the sites.

Every sum is an equation in the rows behind it, and rows can be rebuilt once the
equations come near their cells in number. So each kind of sum is sized to the fewest
rows over which the server sees it: one site's or, under masks, all of them.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ..._preprocessing.statistics import DataStatistics
from ..._utils.typing import Array
from ..base import Federation

FEWEST_LANDMARKS, BLIND_LANDMARKS, MOST_LANDMARKS = 64, 512, 2048
STAND_INS_PER_LANDMARK = 4
CELLS_PER_LANDMARK, CELLS_PER_KERNEL_SUM = 8, 2
ROWS_PER_MEAN = 5
ROWS_PER_FEATURE = 1.5  # A covariance of fewer rows than features gives their span.
# The most numbers in the landmarks, in the stand-ins, and in a reply's covariances.
LANDMARK_CELLS, STAND_IN_CELLS, PRODUCT_CELLS = 2**22, 2**23, 2**21
# In a shorter run, two rounds are worth more as gradients than as a survey.
FEWEST_ROUNDS = 5


@dataclass(frozen=True)
class Size:
    n_landmarks: int  # at most
    surveys: bool  # whether it may ask where the rows of each class lie


def size_of_run(
    sites: Federation, max_rounds: int, n_landmarks: int | None, is_masked: bool
) -> Size:
    """Size a run with the RBF kernel. `n_landmarks` is the user's choice, if any."""
    total, has_time = sites.total, max_rounds >= FEWEST_ROUNDS
    if n_landmarks:
        return Size(n_landmarks, has_time)
    n_rows: float = _fewest_rows(sites, is_masked)
    if not is_masked:  # A gradient holds one sum for each class but one.
        n_rows /= max(1, len(total.classes) - 1)
    allowed = int(n_rows * total.n_features / CELLS_PER_LANDMARK)
    if allowed < BLIND_LANDMARKS or not has_time:
        return Size(min(BLIND_LANDMARKS, _most_held(total)), False)
    return Size(within_reason(min(allowed, MOST_LANDMARKS), total), True)


def allowed_directions(sites: Federation, is_masked: bool) -> int:
    """Return in how many directions to ask for gradients, if so few will do.

    To divide them among the classes would cost a run with many much of its accuracy.
    """
    return _fewest_rows(sites, is_masked) * sites.total.n_features // CELLS_PER_LANDMARK


def _fewest_rows(sites: Federation, is_masked: bool) -> int:
    if is_masked:
        return sites.total.n_rows
    return min(it.n_rows for it in sites.site_statistics.values() if it.n_rows)


def within_reason(n_landmarks: int, total: DataStatistics) -> int:
    """Cut a number of well placed landmarks to what the rows need, and memory holds."""
    return min(n_landmarks, _most_held(total), max(FEWEST_LANDMARKS, 2 * total.n_rows))


def _most_held(total: DataStatistics) -> int:
    return max(FEWEST_LANDMARKS, LANDMARK_CELLS // total.n_features)


def is_held_back(sites: Federation, max_rounds: int, n_landmarks: int | None) -> bool:
    """Tell whether masks would let a run ask for more than it does."""
    size, with_masks = (
        size_of_run(sites, max_rounds, n_landmarks, it)
        for it in (sites.is_masked, True)
    )
    if sites.is_masked or not with_masks.surveys:
        return False
    seen, d = seen_counts(sites), sites.total.n_features
    lost = covariance_groups(seen.sum(axis=0)[None], d) >= 0
    lost &= covariance_groups(seen, d) < 0
    return size != with_masks or bool(lost.any())


def count_stand_ins(n_landmarks: int, n_features: int) -> int:
    most = min(STAND_IN_CELLS // n_features, STAND_INS_PER_LANDMARK * MOST_LANDMARKS)
    return max(2 * n_landmarks, min(STAND_INS_PER_LANDMARK * n_landmarks, most))


def seen_counts(sites: Federation) -> Array:
    """Count each class's rows (columns) behind each reply that the server can read."""
    total = sites.total
    parts = [total] if sites.is_masked else [*sites.site_statistics.values()]
    counts = np.zeros((len(parts), len(total.classes)), np.int64)
    for row, part in zip(counts, parts, strict=True):
        if part.n_rows:
            row[total.classes.searchsorted(part.classes)] = part.counts
    return counts


def rows_for_covariance(n_features: int) -> int:
    return max(2 * ROWS_PER_MEAN, int(np.ceil(ROWS_PER_FEATURE * n_features)))


def covariance_groups(seen: Array, n_features: int) -> Array:
    """Give each class the index of its covariance, or -1 if it can have none.

    The largest classes have their own, as far as a reply has room. The rest share one.
    """
    least, most_rows = rows_for_covariance(n_features), seen.max(axis=0)
    room = PRODUCT_CELLS // (n_features * (n_features + 1) // 2)
    own = np.argsort(-most_rows, kind="stable")[: (most_rows >= least).sum()]
    if len(own) < len(most_rows) or len(own) > room:
        own = own[: max(0, room - 1)]
    groups = np.full(len(most_rows), -1)
    groups[own] = np.arange(len(own))
    if room and seen[:, groups < 0].sum(axis=1).max() >= least:
        groups[groups < 0] = len(own)
    return groups


def stand_ins_by_class(seen: Array, n_landmarks: int, n_features: int) -> Array:
    """Share out the stand-ins by the root of each class's size, within its cells."""
    roots = np.sqrt(seen.sum(axis=0))
    shares = np.ceil(count_stand_ins(n_landmarks, n_features) * roots / roots.sum())
    allowed = np.minimum(shares, seen.max(axis=0) * n_features // CELLS_PER_KERNEL_SUM)
    sizes = allowed if allowed.sum() >= n_landmarks else shares
    return np.asarray(np.maximum(sizes, 2), np.int64)


def exposure_notes(
    sites: Federation,
    n_features: int,
    n_sent: Mapping[str, int],
    when: str = "",
) -> list[str]:
    """Name the sites whose sums, `n_sent` numbers each, could determine their rows."""
    if sites.is_masked:
        note = (
            f"Rows could be reconstructed from the totals{when}, which hold more "
            "numbers than all the tables together. Masks do not prevent that; "
            "method='private' does."
        )
        n_cells = sites.total.n_rows * n_features
        return [note] if n_cells < max(n_sent.values(), default=0) else []
    exposed = [
        site
        for site, count in sorted(n_sent.items())
        if 0 < sites.site_statistics[site].n_rows * n_features < count
    ]
    note = (
        f"Rows could be reconstructed at {len(exposed)} small site(s), which sent more "
        f"numbers{when} than their tables hold: {', '.join(exposed)}."
    )
    return [note] if exposed else []
