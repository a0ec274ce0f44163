"""The program of "pooling": fit the sites' support vectors, and keep the new ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Annotated

import numpy as np

from ..._config.options import SITE_OUT, Options
from ..._federation.program import Program, gather
from ..._federation.query import Sends, Upload
from ..._preprocessing.statistics import DataStatistics
from ..._protocol.codec import Floats, Ints
from ..._svm.dual import DualModel
from ..._svm.params import Params
from ..._svm.rows import NO_ROWS, Rows, merge_repeats, stack
from ..._svm.solver import as_given, solve
from ..._utils.matrices import row_keys
from ..._utils.typing import Array
from ..base import Method, Outcome, Progress, Run
from ..pool import RAW_ROWS, SOLVER_STUCK, check_range
from .queries import SupportVectors
from .reduction import Membership


@dataclass
class PoolingState:
    """The server's support vectors, and its latest fit."""

    vectors: Rows = NO_ROWS
    membership: Membership = field(default_factory=Membership)  # with `max_pool_size`
    pool_size: int = 0
    svm: DualModel | None = None
    n_iter: Annotated[Array, Ints()] | None = None
    class_weight: Annotated[Array, Floats(None)] | None = None
    is_converged: bool = False

    @property
    def progress(self) -> Progress:
        return Progress(
            self.svm,
            pool_size=self.pool_size,
            n_iter=self.n_iter,
            class_weight=self.class_weight,
        )


class Pooling(Method[PoolingState]):
    """Every fit, here or at a site, treats its rows as a data set of their own."""

    sends = Sends.ROWS
    privacy = RAW_ROWS
    max_rounds = 3
    stopping_rule = "the support vectors no longer change"
    own_options = ("max_pool_size",)
    accepts_dp_hook = True

    def __init__(self, options: Options, params: Params) -> None:
        super().__init__(options, params)
        self._limit = options.max_pool_size
        self.settings = {"max_pool_size": self._limit}
        # Folds need all the rows that have left, each with its site.
        self._keeps_rows = options.needs_folds or SITE_OUT in options.validation
        if self._keeps_rows:
            self.settings["keeps_rows"] = True

    def agree(self, run: Run) -> DataStatistics:
        total = super().agree(run)
        if self._limit is not None and self._limit < len(total.classes):
            raise ValueError(
                f"max_pool_size={self._limit} is too small: each of the "
                f"{len(total.classes)} classes needs a centre. Raise it."
            )
        return total

    def start(self, run: Run) -> PoolingState:
        return PoolingState()

    def fit(self, run: Run, state: PoolingState) -> Program[Outcome]:
        run.progress = state.progress
        version = 0
        while not state.is_converged:
            queries = _queries(run, state.vectors)
            replies = yield from gather(
                queries, check=partial(_check, run), version=version
            )
            if self._keeps_rows:
                _keep_new_rows(run, replies.uploads)

            before = state.vectors
            is_stuck = self._refit(run.params, state, replies.uploads)
            run.progress = state.progress
            if is_stuck:
                return Outcome(why_stuck=SOLVER_STUCK)
            if row_keys(before.X) == row_keys(state.vectors.X):
                state.is_converged = replies.is_complete
            else:
                version += 1
        return Outcome()

    def _refit(
        self, params: Params, state: PoolingState, uploads: Mapping[str, Upload]
    ) -> bool:
        """Fit the vectors and the uploads, and tell whether the solver got stuck."""
        parts = [state.vectors, *(upload.rows.once() for upload in uploads.values())]
        if not any(parts):
            return False
        if self._limit:
            pool = state.membership.add(state.vectors, uploads, self._limit)
        else:
            pool = stack(parts)
            pool = pool[merge_repeats(pool)[1]]
        state.pool_size = len(pool)
        state.vectors = pool
        classes, codes, _ = pool.class_totals()
        if len(classes) < 2:
            return False
        solution = solve(*as_given(params, pool))
        is_support = np.asarray(solution.alpha.any(axis=1))
        state.vectors = pool[is_support]
        state.membership.keep(is_support)
        state.svm = solution.svm
        state.n_iter = solution.n_iter
        counts = np.bincount(codes, pool.multiplicity)
        state.class_weight = params.class_weights(classes, counts)
        return solution.is_stuck


def _queries(run: Run, vectors: Rows) -> dict[str, SupportVectors]:
    """A site with no rows has nothing to add, so it is shown no one else's."""
    return {
        site: SupportVectors(run.params, vectors if statistics.n_rows else NO_ROWS)
        for site, statistics in run.sites.statistics.items()
    }


def _check(run: Run, site: str, upload: Upload) -> None:
    if upload.rows:
        n_features = run.sites.statistics[site].n_features
        check_range(run.params.resolved(n_features, np.inf), upload.rows)


def _keep_new_rows(run: Run, uploads: Mapping[str, Upload]) -> None:
    for site, upload in uploads.items():
        new = np.flatnonzero(~np.isin(upload.ids, run.pool.ids(site)))
        run.pool.add(site, upload.ids[new], upload.rows[new])
