"""The server half: fit the sites' support vectors beside its own, and keep the new."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._config.options import Options
from ..._preprocessing.statistics import DataStatistics
from ..._protocol.message import MalformedError, Message, compose, nest, section
from ..._svm.dual import DualModel
from ..._svm.params import Params
from ..._svm.rows import NO_ROWS, Rows, stack, write_weights
from ..._svm.solver import as_given, solve
from ..._utils.matrices import row_keys
from ..base import Federation, Progress, Replies, ServerHalf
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
        self._svm: DualModel | None = None
        self._is_stuck, self._pool_size = False, 0
        self._shown: tuple[Rows | None, Message] = None, {}  # one request for all sites
        self._facts: dict[str, Any] = {}  # about the latest fit

    def agree(self) -> DataStatistics:
        statistics = super().agree()
        if self._limit is not None and self._limit < len(statistics.classes):
            raise ValueError(
                f"max_pool_size={self._limit} is too small: each of the "
                f"{len(statistics.classes)} classes needs a centre. Raise it."
            )
        return statistics

    def start(self) -> None:
        self._vectors = NO_ROWS

    def request(self, site: str) -> Message:
        # A site with no rows has nothing to add, so it is shown no one else's.
        if not self.sites.site_statistics[site].n_rows:
            return NO_ROWS.to_message() | compose(params=self.params.to_json())
        if self._shown[0] is not self._vectors:
            self._shown = (
                self._vectors,
                self._vectors.to_message() | compose(params=self.params.to_json()),
            )
        return self._shown[1]

    def read_rows(self, site: str, reply: Message) -> Upload:
        statistics = self.sites.site_statistics[site]
        ids = read_ids(reply, statistics)
        classes = self.sites.total.classes
        limit = len(ids) + len(self._vectors)
        rows = read_rows(reply, statistics.n_features, classes, limit)
        if len(rows) < len(ids):
            raise MalformedError("it holds fewer rows than ids")
        if rows:
            check_range(self.params.resolved(statistics.n_features, np.inf), rows)
        return Upload(
            ids,
            rows.once(),
            facts=compose(multiplicity=rows.multiplicity) | write_weights(rows),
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
            self._svm, self._is_stuck = solution.svm, solution.is_stuck
            classes, codes, _ = pool.class_totals()
            weights = self.params.class_weights(
                classes, np.bincount(codes, pool.multiplicity)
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
            self._svm,
            why_stuck=why_stuck,
            pool_size=self._pool_size,
            **self._facts,
        )

    def state(self) -> Message:
        state = self._vectors.to_message() | compose(pool_size=self._pool_size)
        if self._keeps_rows:
            state |= nest("pool", self.sites.pool.state())
        if self._svm:
            state |= nest("machine", self._svm.to_message())
        return state | (self._reduced.state() if self._reduced else {})

    def restore(self, state: Message) -> None:
        self._vectors = Rows.from_message(state)
        self._pool_size = int(state["pool_size"])
        if self._keeps_rows:
            self.sites.pool.restore(section(state, "pool"))
        if svm := section(state, "machine"):
            self._svm = DualModel.from_message(svm)
        if self._reduced:
            self._reduced.restore(state, self._vectors)
