"""The classic method: pool every site's support vectors, fit, and send those back."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from .._data.census import Census
from .._protocol.message import (
    MalformedError,
    Message,
    compose,
    nest,
    section,
    take_text,
)
from .._svm.machine import Machine
from .._svm.params import Params
from .._svm.rows import NO_ROWS, Rows, merge_repeats, stack, unweighted
from .._svm.solver import as_given, local_support, solve
from .._utils.typing import Array
from .._utils.validation import check_count
from .base import Answer, Options
from .pool import (
    SOLVER_STUCK,
    PoolMethod,
    Upload,
    check_range,
    first_of_each_class,
    read_ids,
    read_rows,
)
from .reduction import ReducedPool

# Rows of each class that a site sends in place of support vectors if it cannot fit.
STAND_INS = 10


class Pooling(PoolMethod):
    """Every fit, here or at a site, treats its rows as a data set of their own."""

    default_max_rounds = 3
    stopping_rule = "the support vectors no longer change"
    takes_dp_hook = True

    def __init__(
        self, params: Params, sites: Mapping[str, Census], options: Options
    ) -> None:
        super().__init__(params, sites, options)
        self._vectors = NO_ROWS
        self._limit = options.max_pool_size
        self._is_stuck = False
        self._reduced = None
        if self._limit is not None:
            self._reduced = ReducedPool(check_count(self._limit, "max_pool_size", 2))

    @property
    def dead_end(self) -> str | None:
        return SOLVER_STUCK if self._is_stuck else None

    def check(self, census: Census) -> None:
        super().check(census)
        if self._limit is not None and self._limit < len(census.classes):
            raise ValueError(
                f"max_pool_size={self._limit} is too small: each of the "
                f"{len(census.classes)} classes needs a centre. Raise it."
            )

    def request(self, site: str) -> Message:
        # A site with no rows has nothing to add, so it is shown no one else's.
        shown = self._vectors[np.full(len(self._vectors), self.sites[site].n_rows > 0)]
        return shown.to_message() | compose(params=self.params.to_json())

    def read(self, site: str, reply: Message) -> Upload:
        census = self.sites[site]
        ids = read_ids(reply, census)
        classes = Census.total(self.sites.values()).classes
        limit = len(ids) + len(self._vectors)
        rows = read_rows(reply, census.n_features, classes, limit)
        if len(rows) < len(ids):
            raise MalformedError("it holds fewer rows than ids")
        if rows:
            check_range(self.params.resolved(census.n_features, np.inf), rows)
        return Upload(ids, unweighted(rows.X, rows.y))

    def update(self, uploads: Mapping[str, Upload]) -> bool:
        parts = [self._vectors, *(upload.rows for upload in uploads.values())]
        if not any(parts):
            return False
        reduced = self._reduced
        pool = reduced.add(uploads) if reduced else _without_repeats(stack(parts))[0]
        self.pool_size = len(pool)
        before, self._vectors = self._vectors, pool
        if np.count_nonzero(pool.y.counts) > 1:
            solution = solve(*as_given(self.params, pool))
            self._machine, self._is_stuck = solution.machine, solution.is_stuck
            is_support = np.asarray(solution.alpha.any(axis=1))
            self._vectors = pool[is_support]
            if reduced:
                reduced.keep(is_support)
        return not np.array_equal(before.X, self._vectors.X)

    def settings(self) -> dict[str, Any]:
        return {"max_pool_size": self._limit}

    def state(self) -> Message:
        state = self._vectors.to_message() | compose(pool_size=self.pool_size)
        if self._machine:
            state |= nest("machine", self._machine.to_message())
        return state | (self._reduced.state() if self._reduced else {})

    def restore(self, state: Message) -> None:
        self._vectors = Rows.from_message(state)
        self.pool_size = int(state["pool_size"])
        if machine := section(state, "machine"):
            self._machine = Machine.from_message(machine)
        if self._reduced:
            self._reduced.restore(state, self._vectors)

    @staticmethod
    def answer(rows: Rows, request: Message) -> Answer:
        if not rows:
            return Answer()
        received = Rows.from_message(request)
        both = stack([unweighted(rows.X, rows.y), received])
        pool, first = _without_repeats(both)
        support = local_support(Params.from_json(take_text(request, "params")), pool)
        if support is None:
            order = np.random.default_rng(0).permutation(len(rows))
            quotas = np.full(np.count_nonzero(rows.y.counts), STAND_INS)
            return Answer(first_of_each_class(order, rows.y, quotas))
        chosen = first[support]
        return Answer(chosen[chosen < len(rows)], both[chosen[chosen >= len(rows)]])


def _without_repeats(rows: Rows) -> tuple[Rows, Array]:
    _, first = merge_repeats(rows)
    return rows[first], first
