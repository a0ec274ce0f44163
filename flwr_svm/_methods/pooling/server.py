"""The server half: fit the sites' support vectors beside its own, and keep the new."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._data.census import Census
from ..._protocol.message import MalformedError, Message, compose, nest, section
from ..._svm.machine import Machine
from ..._svm.params import Params
from ..._svm.rows import NO_ROWS, Rows, stack, write_weights
from ..._svm.solver import as_given, solve
from ..._utils.matrices import row_keys
from ..base import Federation, Progress, Replies, ServerHalf
from ..options import Options
from ..pool import RAW_ROWS, SOLVER_STUCK, Upload, check_range, read_ids, read_rows
from .reduction import ReducedPool
from .site import without_repeats


class Pooling(ServerHalf):
    """Every fit, here or at a site, treats its rows as a data set of their own."""

    def __init__(self, params: Params, sites: Federation, options: Options) -> None:
        super().__init__(params, sites, options)
        self._limit = options.max_pool_size
        self.settings = {"max_pool_size": self._limit}
        # Folds need all the rows that have left, each with its site.
        self._keeps_rows = options.probability or bool(options.validation)
        self.settings |= {"keeps_rows": True} if self._keeps_rows else {}
        self._reduced = ReducedPool(self._limit) if self._limit else None
        self._machine: Machine | None = None
        self._is_stuck, self._pool_size = False, 0
        self._shown: tuple[Rows | None, Message] = None, {}  # one request for all sites
        self._facts: dict[str, Any] = {}  # about the latest fit

    def agree(self) -> Census:
        census = super().agree()
        if self._limit is not None and self._limit < len(census.classes):
            raise ValueError(
                f"max_pool_size={self._limit} is too small: each of the "
                f"{len(census.classes)} classes needs a centre. Raise it."
            )
        return census

    def start(self) -> None:
        self._vectors = NO_ROWS

    def request(self, site: str) -> Message:
        # A site with no rows has nothing to add, so it is shown no one else's.
        if not self.sites.censuses[site].n_rows:
            return NO_ROWS.to_message() | compose(params=self.params.to_json())
        if self._shown[0] is not self._vectors:
            self._shown = (
                self._vectors,
                self._vectors.to_message() | compose(params=self.params.to_json()),
            )
        return self._shown[1]

    def read_rows(self, site: str, reply: Message) -> Upload:
        census = self.sites.censuses[site]
        ids = read_ids(reply, census)
        classes = self.sites.total.classes
        limit = len(ids) + len(self._vectors)
        rows = read_rows(reply, census.n_features, classes, limit)
        if len(rows) < len(ids):
            raise MalformedError("it holds fewer rows than ids")
        if rows:
            check_range(self.params.resolved(census.n_features, np.inf), rows)
        return Upload(
            ids, rows.once(), facts=compose(copies=rows.copies) | write_weights(rows)
        )

    def update(self, replies: Replies) -> bool:
        uploads = replies.uploads
        for site, new in uploads.items() if self._keeps_rows else ():
            fresh = np.flatnonzero(~np.isin(new.ids, self.sites.pool.ids(site)))
            rows = replace(new.rows, **new.facts)[fresh]  # type: ignore[arg-type]
            self.sites.pool.add(site, Upload(new.ids[fresh], rows))
        parts = [self._vectors, *(upload.rows for upload in uploads.values())]
        if not any(parts):
            return False
        reduced = self._reduced
        pool = reduced.add(uploads) if reduced else without_repeats(stack(parts))[0]
        self._pool_size = len(pool)
        before, self._vectors = self._vectors, pool
        if np.count_nonzero(pool.y.counts) > 1:
            solution = solve(*as_given(self.params, pool))
            self._machine, self._is_stuck = solution.machine, solution.is_stuck
            classes, codes, _ = pool.class_totals()
            weights = self.params.class_weights(
                classes, np.bincount(codes, pool.copies)
            )
            self._facts = {
                "n_iter": solution.estimator.n_iter_,
                "class_weight": weights,
            }
            is_support = np.asarray(solution.alpha.any(axis=1))
            self._vectors = pool[is_support]
            if reduced:
                reduced.keep(is_support)
        return row_keys(before.X) != row_keys(self._vectors.X)

    def progress(self) -> Progress:
        why_stuck = SOLVER_STUCK if self._is_stuck else None
        return Progress(
            RAW_ROWS,
            self._machine,
            why_stuck=why_stuck,
            pool_size=self._pool_size,
            **self._facts,
        )

    def state(self) -> Message:
        state = self._vectors.to_message() | compose(pool_size=self._pool_size)
        if self._keeps_rows:
            state |= nest("pool", self.sites.pool.state())
        if self._machine:
            state |= nest("machine", self._machine.to_message())
        return state | (self._reduced.state() if self._reduced else {})

    def restore(self, state: Message) -> None:
        self._vectors = Rows.from_message(state)
        self._pool_size = int(state["pool_size"])
        if self._keeps_rows:
            self.sites.pool.restore(section(state, "pool"))
        if machine := section(state, "machine"):
            self._machine = Machine.from_message(machine)
        if self._reduced:
            self._reduced.restore(state, self._vectors)
