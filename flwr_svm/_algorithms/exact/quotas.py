"""How many rows each site may send in a round, so that all fit into the pool."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from math import ceil

import numpy as np

from ..._preprocessing.statistics import DataStatistics
from ..._utils.typing import Array
from ..base import Run
from .problem import NU_GROWTH, Problem

# The size of the first pool, unless that is more than this share of a class.
SEED_ROWS = 200
SEED_SHARE = 0.1
# Under a poor early model most rows look like violators, so a round may add only
# this many rows for each support vector, or else double the pool. Fewer would cost
# rounds; more, rows.
GROWTH = 2
MIN_QUOTA = 5


@dataclass(frozen=True)
class Quotas:
    """Shares out the room in the pool.

    Parameters
    ----------
    run : Run
    problem : Problem
    pooled : DataStatistics
        Those of the sites that have rows in the pool.
    pool_size : int
        The number of distinct rows in the pool.
    n_violators : mapping of str to int
        How many each site found last time.
    """

    run: Run
    problem: Problem
    pooled: DataStatistics
    pool_size: int
    n_violators: Mapping[str, int]

    def within(self, room: int) -> tuple[dict[str, Array], dict[str, int]]:
        """Return by site the seeds of each class, or else the number of violators."""
        statistics = self.run.sites.statistics
        scoring = self.run.pool.by_site.keys() if self.problem.solution else set()
        seeds = {site: self._seeds(site) for site in statistics if site not in scoring}
        seeds = _seeds_within(seeds, statistics, max(0, room))
        room -= sum(int(quotas.sum()) for quotas in seeds.values())
        room -= len(scoring) * int(self.problem.overloaded.sum())
        n_found = max(1, sum(self.n_violators.values()))
        wishes = {site: self._violators(site, n_found) for site in scoring}
        share = min(1, max(0, room) / max(1, sum(wishes.values())))
        return seeds, {site: int(wish * share) for site, wish in wishes.items()}

    def _seeds(self, site: str) -> Array:
        """Return how many rows of each of its classes a site should send unscored."""
        own = self.run.sites.statistics[site]
        total = self.run.sites.total
        has_sent = site in self.run.pool.by_site
        if not own.n_rows or (has_sent and not self.problem.lacks_margin):
            return np.zeros(len(own.classes), np.int64)
        counts = total.counts[total.classes.searchsorted(own.classes)]
        share = np.minimum(SEED_ROWS / len(total.classes) / counts, SEED_SHARE)
        if self.run.params.nu is not None:
            share = np.maximum(share, SEED_SHARE * self.run.params.nu)
        if self.problem.lacks_margin:
            share = np.maximum(share, self.pool_size / total.n_rows)
        return np.asarray(np.ceil(share * own.counts), np.int64)

    def _violators(self, site: str, n_found: int) -> int:
        """Return a site's part of the rows that this round may add."""
        assert self.problem.solution is not None
        own = self.run.sites.statistics[site]
        if self.problem.is_estimate:
            return self.problem.first_quota(own, self.pooled)
        n_support = len(self.problem.solution.svm.rows)
        growth = NU_GROWTH * n_support
        if self.run.params.nu is None:
            growth = max(GROWTH * n_support, self.pool_size)
        by_size = own.n_rows / self.pooled.n_rows
        by_need = self.n_violators.get(site, 0) / n_found
        return max(MIN_QUOTA, ceil(growth * max(by_size, by_need)))


def _seeds_within(
    seeds: dict[str, Array], sites: Mapping[str, DataStatistics], room: int
) -> dict[str, Array]:
    """Cut seed quotas that would overfill the pool, to leave room for better rows."""
    n_wanted = sum(int(quotas.sum()) for quotas in seeds.values())
    if n_wanted <= room:
        return seeds
    least = {site: np.minimum(quotas, 1) for site, quotas in seeds.items()}
    spare = room - sum(int(quotas.sum()) for quotas in least.values())
    if spare >= 0:
        return {
            site: least[site] + seeds[site] * spare // (2 * n_wanted) for site in seeds
        }
    # The classes take turns, so that there is at least a model.
    turns: Counter[object] = Counter()
    queue = []
    for site in sorted(seeds):
        for code in np.flatnonzero(seeds[site]):
            label = sites[site].classes[code].item()
            turns[label] += 1
            queue.append((turns[label], site, code))
    for _, site, code in sorted(queue)[room:]:
        least[site][code] = 0
    return least
