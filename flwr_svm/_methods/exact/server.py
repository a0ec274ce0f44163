"""The server half: fit the pool, and say how many more rows each site may send."""

from collections import Counter
from collections.abc import Mapping
from math import ceil

import numpy as np

from ..._config.options import Options
from ..._preprocessing.moments import contradicts
from ..._preprocessing.statistics import DataStatistics
from ..._protocol.message import MalformedError, Message, compose, nest, section
from ..._svm.dual import DualModel
from ..._svm.params import Params
from ..._svm.rows import merge_repeats, stack
from ..._utils.typing import Array
from ..base import Federation, Progress, Replies, ServerHalf
from ..pool import MAX_POOL_SIZE, RAW_ROWS, SOLVER_STUCK, Upload, check_range
from .problem import NU_GROWTH, Problem

# The size of the first pool, unless that is more than this share of a class.
SEED_ROWS = 200
SEED_SHARE = 0.1
# Under a poor early model most rows look like violators, so a round may add only
# this many rows for each support vector, or else double the pool. Fewer would cost
# rounds; more, rows.
GROWTH = 2
MIN_QUOTA = 5


class Exact(ServerHalf):
    """The problem is posed over the sites that have rows in the pool, or no weight."""

    def __init__(self, params: Params, sites: Federation, options: Options) -> None:
        super().__init__(params, sites, options)
        if params.gamma == "scale" and params.kernel != "linear":
            self.setup_request = compose(moments="cells")
        self._pool, self._limit = sites.pool, options.max_pool_size or MAX_POOL_SIZE
        self._is_full = False
        # By site: the most violators that it may send, or else seeds of each class.
        self._quotas: dict[str, int] = {}
        self._seeds: dict[str, Array] = {}
        self._problem = Problem.of(params)
        self._violators: dict[str, int] = {}
        self._round = self._pool_size = 0  # The size counts equal rows once.
        self._census = DataStatistics.total([])  # of the sites in the pool

    def agree(self) -> DataStatistics:
        statistics = super().agree()
        if self._limit < len(statistics.classes):
            raise ValueError(
                f"max_pool_size={self._limit} is too small: each of the "
                f"{len(statistics.classes)} classes needs a row. Raise it."
            )
        if self.params.nu and self.params.nu * statistics.n_rows > self._limit:
            raise ValueError(
                f"nu={self.params.nu} makes {self.params.nu * statistics.n_rows:,.0f} "
                f"rows support vectors, which is beyond {self._way_past_limit}."
            )
        return statistics

    def start(self) -> None:
        self._problem = Problem.of(self.params)
        self._fit()  # A search may have left rows in the pool.

    def request(self, site: str) -> Message:
        if len(self._quotas) + len(self._seeds) != len(self.sites.site_statistics):
            self._share_room()
        request = compose(round=self._round, known=self._pool.ids(site))
        if site in self._seeds:
            params = self._resolved.to_json()
            return request | compose(params=params, seeds=self._seeds[site])
        return request | self._problem.to_message() | compose(quota=self._quotas[site])

    def read_rows(self, site: str, reply: Message) -> Upload:
        statistics = self.sites.site_statistics[site]
        seeds = self._seeds.get(site, np.zeros(len(statistics.classes), np.int64))
        limit = int(seeds.sum())
        if site in self._quotas:
            limit = self._quotas[site] + int(self._problem.overloaded.sum())
        upload = self._pool.read(site, statistics, reply, limit, due=seeds > 0)
        if upload.rows:
            check_range(self._resolved, upload.rows)
            has_moments = self.setup_request or statistics.variance.any()
            if has_moments and contradicts(
                upload.rows.X, upload.rows.multiplicity, statistics
            ):
                raise MalformedError(
                    "its rows contradict the means and variances that it gave at set-up"
                )
        return upload

    def update(self, replies: Replies) -> bool:
        self._round, uploads = self._round + 1, replies.uploads
        size_before = len(self._pool)
        is_short = False  # whether the limit kept out a row that is needed
        for site, new in uploads.items():
            self._violators[site] = len(new.rows) + new.backlog
            if len(self._pool) + len(new.ids) <= self._limit:
                self._pool.add(site, new)
            else:  # Its quota dates from before another site joined.
                is_short = True
            if site in self._seeds:
                statistics = self.sites.site_statistics[site]
                totals = self._pool.class_totals(site, statistics)
                is_short |= not bool(totals[statistics.totals > 0].all())
        backlog = sum(upload.backlog for upload in uploads.values())
        has_grown = len(self._pool) > size_before
        is_tight = self._room < len(self.sites.site_statistics) or not has_grown
        if has_changed := self._problem.is_estimate or has_grown:
            self._fit()
        self._is_full |= is_short or (bool(backlog) and is_tight)
        return has_changed or self._is_full

    def state(self) -> Message:
        counts = [self._violators.get(site, 0) for site in self._pool.uploads]
        state = self._pool.state() | compose(round=self._round, violators=counts)
        if self._problem.earlier:
            state |= nest("earlier", self._problem.earlier.to_message())
        return state

    def restore(self, state: Message) -> None:
        self._pool.restore(state)
        self._round, counts = int(state["round"]), state["violators"].tolist()
        self._violators = dict(zip(self._pool.uploads, counts, strict=True))
        self._problem = Problem.of(self.params)
        if earlier := section(state, "earlier"):
            self._problem.earlier = DualModel.from_message(earlier)
        self._fit()

    def progress(self) -> Progress:
        solution, why_stuck = self._problem.solution, None
        if self._is_full:
            why_stuck = f"the pool would outgrow {self._way_past_limit}"
        return Progress(
            RAW_ROWS,
            solution.svm if solution else None,
            why_stuck=why_stuck or (SOLVER_STUCK if self._problem.is_stuck else None),
            why_uncertified=self._why_uncertified(),
            notes=self._notes(),
            pool_size=self._pool_size,
            n_iter=np.asarray(solution.estimator.n_iter_) if solution else None,
            class_weight=self._problem.class_weight,
        )

    def _notes(self) -> list[str]:
        solution = self._problem.solution
        if solution is None or not solution.leeway:
            return []
        return [
            f"The intercept is not unique: any within {solution.leeway:.2g} of this "
            "one is optimal too, and a central fit may take another of them."
        ]

    def _why_uncertified(self) -> str | None:
        if self._problem.solution is None:
            return self._problem.obstacle
        if not self.params.is_convex:
            return f"this {self.params.kernel} kernel is not positive semi-definite"
        if self._problem.overloaded.any():
            return "the pool lacks a row outside the margin in some class"
        if not self._problem.solution.is_accurate:
            return (
                f"the margins are off by up to {self._problem.solution.error:.2g}, "
                "so no one model is the central one; scale the features, lower tol, "
                f"or {'raise nu' if self.params.nu else 'lower C'}"
            )
        return None

    @property
    def _resolved(self) -> Params:
        return self.params.resolved(*self.sites.total.shape)

    @property
    def _room(self) -> int:
        return self._limit - len(self._pool)

    @property
    def _way_past_limit(self) -> str:
        return (
            f"max_pool_size={self._limit:,}. Use method='sums', whose time is linear "
            "in the rows, or raise the limit"
        )

    def _fit(self) -> None:
        if not (sites := sorted(self._pool.uploads)):
            return
        self._census = DataStatistics.total(
            it
            for site, it in sorted(self.sites.site_statistics.items())
            if site in self._pool.uploads or not it.totals.any()
        )
        pool, _ = merge_repeats(stack(self._pool.uploads[site].rows for site in sites))
        self._pool_size = len(pool)
        self._problem.fit(pool, self._census)
        self._quotas, self._seeds = {}, {}
        n_carriers = len(sites) * int(self._problem.overloaded.sum())
        self._is_full = n_carriers > max(0, self._room) or (
            len(pool.y.present().classes) < int(np.count_nonzero(self._census.totals))
        )

    def _share_room(self) -> None:
        """Set every site's quota, so that together they fit into the pool."""
        scoring = sorted(self._pool.uploads) if self._problem.solution else []
        self._seeds = _within(
            {
                site: self._seed_quotas(site)
                for site in self.sites.site_statistics
                if site not in scoring
            },
            self.sites.site_statistics,
            max(0, self._room),
        )
        room = self._room - sum(int(it.sum()) for it in self._seeds.values())
        room -= len(scoring) * int(self._problem.overloaded.sum())
        wishes = {site: self._quota(site) for site in scoring}
        share = min(1, max(0, room) / max(1, sum(wishes.values())))
        self._quotas = {site: int(it * share) for site, it in wishes.items()}

    def _seed_quotas(self, site: str) -> Array:
        """Return how many rows of each of its classes a site should send unscored."""
        statistics, everyone = self.sites.site_statistics[site], self.sites.total
        if not statistics.n_rows or (
            site in self._pool.uploads and not self._problem.lacks_margin
        ):
            return np.zeros(len(statistics.classes), np.int64)
        totals = everyone.counts[everyone.classes.searchsorted(statistics.classes)]
        share = np.minimum(SEED_ROWS / len(everyone.classes) / totals, SEED_SHARE)
        if self.params.nu is not None:
            share = np.maximum(share, SEED_SHARE * self.params.nu)
        if self._problem.lacks_margin:
            share = np.maximum(share, self._pool_size / everyone.n_rows)
        return np.asarray(
            np.ceil(share * statistics.counts * (statistics.totals > 0)), np.int64
        )

    def _quota(self, site: str) -> int:
        """Return a site's part of the rows that this round may add."""
        assert self._problem.solution is not None
        statistics, n_support = (
            self.sites.site_statistics[site],
            len(self._problem.solution.svm.rows),
        )
        if self.params.nu is None:
            budget: float = max(GROWTH * n_support, self._pool_size)
        elif self._problem.is_estimate:
            return self._problem.first_quota(statistics, self._census)
        else:
            budget = NU_GROWTH * n_support
        share = max(
            statistics.n_rows / self._census.n_rows,
            self._violators.get(site, 0) / max(1, sum(self._violators.values())),
        )
        return max(MIN_QUOTA, ceil(budget * share))


def _within(
    seeds: dict[str, Array], sites: Mapping[str, DataStatistics], room: int
) -> dict[str, Array]:
    """Cut seed quotas that would overfill the pool, to leave room for better rows."""
    total = sum(int(it.sum()) for it in seeds.values())
    if total <= room:
        return seeds
    least = {site: np.minimum(it, 1) for site, it in seeds.items()}
    if (spare := room - sum(int(it.sum()) for it in least.values())) >= 0:
        return {s: least[s] + it * spare // (2 * total) for s, it in seeds.items()}
    # The classes take turns, so that there is at least a model.
    turns, places = Counter[object](), []
    for site in sorted(seeds):
        for code in np.flatnonzero(seeds[site]):
            turns[label := sites[site].classes[code].item()] += 1
            places.append((turns[label], site, code))
    for _, site, code in sorted(places)[room:]:
        least[site][code] = 0
    return least
