"""The program of "exact": fit the pool, ask for its violators, and repeat."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ..._config.options import Options
from ..._federation.program import Program, gather
from ..._federation.query import Sends, Upload
from ..._preprocessing.moments import contradicts
from ..._preprocessing.statistics import DataStatistics
from ..._protocol.message import MalformedError
from ..._svm.dual import DualModel
from ..._svm.params import Params
from ..._svm.rows import merge_repeats
from ..base import Method, Outcome, Progress, Run
from ..pool import MAX_POOL_SIZE, RAW_ROWS, SOLVER_STUCK, check_range
from .problem import Problem
from .queries import Seeds, Violators
from .quotas import Quotas


@dataclass
class ExactState:
    """What the model does not follow from; the pool itself is the run's."""

    n_rounds: int = 0
    n_violators: dict[str, int] = field(default_factory=dict)  # by site, last time
    earlier: DualModel | None = None  # see `Problem`


class Exact(Method[ExactState]):
    """Ends at the central model of all the sites that have sent rows."""

    sends = Sends.ROWS
    privacy = RAW_ROWS
    max_rounds = 50
    stopping_rule = "no site has a row left inside the margin"
    own_options = ("max_pool_size",)
    certifies = True

    def __init__(self, options: Options, params: Params) -> None:
        super().__init__(options, params)
        if params.gamma == "scale" and params.kernel != "linear":
            self.moments = "cells"
        self._limit = options.max_pool_size or MAX_POOL_SIZE
        self._way_past_limit = (
            f"max_pool_size={self._limit:,}. Use method='sums', whose time is linear "
            "in the rows, or raise the limit"
        )

    def agree(self, run: Run) -> DataStatistics:
        total = super().agree(run)
        if self._limit < len(total.classes):
            raise ValueError(
                f"max_pool_size={self._limit} is too small: each of the "
                f"{len(total.classes)} classes needs a row. Raise it."
            )
        nu = run.params.nu
        if nu and nu * total.n_rows > self._limit:
            raise ValueError(
                f"nu={nu} makes {nu * total.n_rows:,.0f} rows support vectors, which "
                f"is beyond {self._way_past_limit}."
            )
        return total

    def start(self, run: Run) -> ExactState:
        return ExactState()

    def fit(self, run: Run, state: ExactState) -> Program[Outcome]:
        problem = Problem.of(run.params, state.earlier)
        _refit(run, state, problem)  # A search or an earlier run may have left rows.
        version = 0
        while True:
            queries = self._queries(run, state, problem)
            check = partial(self._check, run, queries)
            replies = yield from gather(queries, check=check, version=version)
            state.n_rounds += 1

            size_before = len(run.pool)
            is_full = self._add_to_pool(run, state, queries, replies.uploads)
            if len(run.pool) > size_before or problem.is_estimate:
                version += 1
                _refit(run, state, problem)
                is_full |= self._lacks_room(run, problem)
            elif replies.is_complete and not is_full:
                return Outcome(why_uncertified=_why_uncertified(problem))

            if is_full:
                return Outcome(
                    why_stuck=f"the pool would outgrow {self._way_past_limit}"
                )
            if problem.is_stuck:
                return Outcome(why_stuck=SOLVER_STUCK)

    def _queries(
        self, run: Run, state: ExactState, problem: Problem
    ) -> dict[str, Seeds | Violators]:
        pool_size = run.progress.pool_size
        quotas = Quotas(run, problem, _pooled(run), pool_size, state.n_violators)
        seeds, violators = quotas.within(self._limit - len(run.pool))
        params = run.params.resolved(*run.sites.total.for_params)
        queries: dict[str, Seeds | Violators] = {}
        for site, by_class in seeds.items():
            queries[site] = Seeds(run.pool.ids(site), state.n_rounds, params, by_class)
        if violators:
            model = problem.pool_model()
            for site, quota in violators.items():
                queries[site] = Violators(
                    run.pool.ids(site), state.n_rounds, model, quota
                )
        return queries

    def _check(
        self,
        run: Run,
        queries: Mapping[str, Seeds | Violators],
        site: str,
        upload: Upload,
    ) -> None:
        statistics = run.sites.statistics[site]
        query = queries[site]
        is_due = np.zeros(len(statistics.classes), bool)
        if isinstance(query, Seeds):
            is_due = query.quotas > 0
        run.pool.check(site, upload, statistics, is_due)
        rows = upload.rows
        if not rows:
            return
        check_range(run.params.resolved(*run.sites.total.for_params), rows)
        has_moments = self.moments != "none" or statistics.variance.any()
        if has_moments and contradicts(rows.X, rows.multiplicity, statistics):
            raise MalformedError(
                "its rows contradict the means and variances that it gave at set-up"
            )

    def _add_to_pool(
        self,
        run: Run,
        state: ExactState,
        queries: Mapping[str, Seeds | Violators],
        uploads: Mapping[str, Upload],
    ) -> bool:
        """Take in new rows, and tell whether the limit keeps out needed ones."""
        pool = run.pool
        size_before = len(pool)
        has_backlog = False
        lacks_seeds = False
        for site, upload in uploads.items():
            pool.add(site, upload.ids, upload.rows)
            backlog = int(upload.figures.get("backlog", 0))
            state.n_violators[site] = len(upload.rows) + backlog
            has_backlog |= backlog > 0
            if isinstance(queries[site], Seeds):
                classes = run.sites.statistics[site].classes
                lacks_seeds |= not pool.class_counts(site, classes).all()
        room = self._limit - len(pool)
        is_tight = room < len(run.sites.statistics) or len(pool) == size_before
        return lacks_seeds or (has_backlog and is_tight)

    def _lacks_room(self, run: Run, problem: Problem) -> bool:
        """Tell whether the limit keeps out carriers, or a whole class."""
        n_carriers = len(run.pool.by_site) * int(problem.overloaded.sum())
        if n_carriers > max(0, self._limit - len(run.pool)):
            return True
        return len(problem.overloaded) < len(_pooled(run).classes)


def _pooled(run: Run) -> DataStatistics:
    """Return the statistics of the sites that have rows in the pool."""
    sites = sorted(run.pool.by_site)
    return DataStatistics.total(run.sites.statistics[site] for site in sites)


def _refit(run: Run, state: ExactState, problem: Problem) -> None:
    """Solve the problem on the pool, and publish the model."""
    if not run.pool:
        run.progress = Progress()
        return
    rows, _ = merge_repeats(run.pool.rows())
    problem.fit(rows, _pooled(run))
    state.earlier = problem.earlier
    solution = problem.solution
    if solution is None:
        run.progress = Progress(pool_size=len(rows))
        return
    notes = []
    if solution.leeway:
        notes.append(
            f"The intercept is not unique: any within {solution.leeway:.2g} of this "
            "one is optimal too, and a central fit may take another of them."
        )
    run.progress = Progress(
        solution.svm,
        notes=notes,
        pool_size=len(rows),
        n_iter=solution.n_iter,
        class_weight=problem.class_weight,
    )


def _why_uncertified(problem: Problem) -> str | None:
    params = problem.params
    if problem.solution is None:
        return problem.obstacle
    if not params.is_convex:
        return f"this {params.kernel} kernel is not positive semi-definite"
    if problem.overloaded.any():
        return "the pool lacks a row outside the margin in some class"
    if not problem.solution.is_accurate:
        return (
            f"the margins are off by up to {problem.solution.error:.2g}, so no one "
            "model is the central one; scale the features, lower tol, or "
            + ("raise nu" if params.nu else "lower C")
        )
    return None
