"""The search that fits each candidate and fold as "exact" would, on one pool."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated

import numpy as np

from ..._config.options import Options
from ..._federation.program import Program, gather
from ..._federation.query import Folds, Sends, Upload
from ..._preprocessing.statistics import DataStatistics
from ..._protocol.codec import ArrayOf, Floats, Naturals
from ..._protocol.message import MalformedError
from ..._svm.dual import DualModel
from ..._svm.params import Params
from ..._svm.rows import merge_repeats
from ..._utils.typing import Array
from ..base import Progress, Run
from ..exact.problem import Problem
from ..exact.quotas import MIN_QUOTA, SEED_ROWS
from ..pool import MAX_POOL_SIZE, outside_fold
from ..score_counts import ScoreCounts
from .base import Search, SearchState
from .fold_violators import FoldViolators
from .scoreboard import Scoreboard

# A model's score is too low while many of its rows are missing from the pool.
UNSETTLED_SLACK = 0.02


@dataclass
class FoldFit:
    """One candidate without one fold, while some row may still change its model."""

    candidate: int
    fold: int
    earlier: DualModel | None = None  # see `Problem`


@dataclass
class ExactSearchState(SearchState):
    """The fits that are still open, and the folds of the run's pool.

    Attributes
    ----------
    fits : list of FoldFit
    counts : ndarray of shape (n_candidates, n_folds, ...) or None
    shares : dict of str to ndarray of shape (n_pooled, n_folds)
        By site: the share of each of its pooled rows that is in each fold.
    folds : dict of str to ndarray of shape (n_pooled,)
        The same as an earlier format of checkpoint has it: one fold for each row.
    sizes : dict of str to ndarray of shape (n_folds, n_classes)
        By site: the weight of all its rows.
    is_cut : bool
        Whether the pool's limit kept out rows that a fit wanted.
    """

    fits: list[FoldFit] = field(default_factory=list)
    counts: Annotated[Array, ArrayOf()] | None = None
    shares: dict[str, Annotated[Array, Floats(None, None)]] = field(
        default_factory=dict
    )
    folds: dict[str, Annotated[Array, Naturals(None)]] = field(default_factory=dict)
    sizes: dict[str, Annotated[Array, Floats(None, None)]] = field(default_factory=dict)
    is_cut: bool = False


Problems = list[tuple[FoldFit, Problem]]


class SearchByExact(Search[ExactSearchState]):
    """Refits each model until no site has a row that would change it."""

    sends = Sends.ROWS
    privacy = "Tuning sends raw rows too: those that any candidate needs."
    moments = "cells"

    def __init__(self, options: Options, params: Params) -> None:
        super().__init__(options, params)
        if options.method == "sums":
            raise ValueError(
                "The search 'exact' sends rows, which method='sums' is meant to keep "
                "at the sites. Use the default search, or method='exact'."
            )
        self._limit = options.max_pool_size or MAX_POOL_SIZE

    def start(self, run: Run) -> ExactSearchState:
        board = Scoreboard.of(self.tuning, run.params, run.sites.total)
        return ExactSearchState(board, open_fits(board, self.tuning.cv))

    def notes(self, state: ExactSearchState) -> list[str]:
        notes = super().notes(state)
        if state.is_cut:
            notes.append(
                f"The search reached max_pool_size={self._limit:,}, so its scores are "
                "only estimates. Raise the limit, or use the search by sums."
            )
        return notes

    def _search(self, run: Run, state: ExactSearchState) -> Program[None]:
        board = state.board
        params = run.params.resolved(*run.sites.total.for_params)
        score_counts = ScoreCounts.of(self.tuning.scoring, params, len(board.classes))
        if state.counts is None:
            state.counts = score_counts.zeros(len(board.candidates), self.tuning.cv)
        for site in list(state.folds):
            state.shares[site] = np.eye(self.tuning.cv)[state.folds.pop(site)]
        grid = [candidate.applied_to(run.params) for candidate in board.candidates]
        problems = [
            (fit, Problem.of(grid[fit.candidate], fit.earlier)) for fit in state.fits
        ]
        problems = self._refit(run, state, problems)
        while board.is_open and problems:
            asked = [(fit, problem) for fit, problem in problems if problem.solution]
            queries = self._queries(
                run, board, asked, needs_seeds=len(asked) < len(problems)
            )
            replies = yield from gather(queries, check=partial(self._check, run))
            board.count_step(run.sites.statistics.keys() - replies.sites)

            size_before = len(run.pool)
            self._add_to_pool(run, state, replies.uploads)
            settled = _take_counts(state, asked, replies.uploads)
            board.rank(
                score_counts, _whole_counts(state), board.n_steps, UNSETTLED_SLACK
            )
            has_grown = len(run.pool) > size_before
            problems = [
                (fit, problem)
                for fit, problem in problems
                if problem not in settled and (has_grown or problem.is_estimate)
            ]
            problems = self._refit(run, state, _alive(board, problems))

    def _discard_models(self, state: ExactSearchState) -> None:
        state.fits = []
        state.counts = None
        state.shares = {}
        state.folds = {}
        state.sizes = {}

    def _queries(
        self, run: Run, board: Scoreboard, asked: Problems, needs_seeds: bool
    ) -> dict[str, FoldViolators]:
        """Return each site's query. Seeds are for the fits that have no model yet."""
        total = run.sites.total
        share = max(SEED_ROWS, len(run.pool)) / total.n_rows
        room = max(0, self._limit - len(run.pool))
        query = partial(
            FoldViolators,
            seed=board.n_steps,
            params=run.params.resolved(*total.for_params),
            scoring=self.tuning.scoring,
            models=[problem.pool_model() for _, problem in asked],
            held_out_folds=np.array([fit.fold for fit, _ in asked], np.int64),
            folds=Folds(self.tuning.cv, board.classes),
        )
        return {
            site: query(
                known=run.pool.ids(site),
                seed_share=share
                if needs_seeds or site not in run.pool.by_site
                else 0.0,
                quota=max(MIN_QUOTA, int(share * own.n_rows)),
                room=room * own.n_rows // total.n_rows,
            )
            for site, own in run.sites.statistics.items()
        }

    def _check(self, run: Run, site: str, upload: Upload) -> None:
        statistics = run.sites.statistics[site]
        run.pool.check(
            site, upload, statistics, np.zeros(len(statistics.classes), bool)
        )
        weight = upload.figures["sizes"].sum()
        is_too_heavy = weight > statistics.totals.sum() * (1 + 1e-9)
        if is_too_heavy or (upload.figures["shares"] > 1).any():
            raise MalformedError("its folds do not match its rows")

    def _add_to_pool(
        self, run: Run, state: ExactSearchState, uploads: Mapping[str, Upload]
    ) -> None:
        for site, upload in uploads.items():
            run.pool.add(site, upload.ids, upload.rows)
            shares = upload.figures["shares"].reshape(-1, self.tuning.cv)
            state.shares[site] = np.vstack([state.shares.get(site, shares[:0]), shares])
            state.sizes[site] = upload.figures["sizes"].reshape(self.tuning.cv, -1)
            state.is_cut |= bool(upload.figures["backlog"])

    def _refit(self, run: Run, state: ExactSearchState, problems: Problems) -> Problems:
        """Solve each problem on the pool, and return those that are still open."""
        board = state.board
        if run.pool:
            self._solve(run, state, problems)
            for fit, problem in problems:
                fit.earlier = problem.earlier
                # Rows will not mend these, and a stuck solver is slow in every round.
                if problem.is_stuck or not (problem.solution or problem.lacks_margin):
                    board.prune(board.candidates[fit.candidate])
        problems = _alive(board, problems)
        state.fits = [fit for fit, _ in problems]
        run.progress = Progress(pool_size=len(run.pool))
        return problems

    def _solve(self, run: Run, state: ExactSearchState, problems: Problems) -> None:
        sites = sorted(run.pool.by_site)
        rows = run.pool.rows()
        shares = np.vstack([state.shares[site] for site in sites])
        sizes = np.sum([state.sizes[site] for site in sites], axis=0)
        pooled = DataStatistics.total(run.sites.statistics[site] for site in sites)
        for fold in range(self.tuning.cv):
            totals = np.delete(sizes, fold, axis=0).sum(axis=0)
            classes = state.board.classes[totals > 0]
            totals = totals[totals > 0]
            counts = totals
            if pooled.weights is not None:
                counts = pooled.of_classes(classes).counts
            statistics = replace(pooled, classes=classes, counts=counts, weights=totals)
            others = outside_fold(rows, shares[:, fold])
            training, _ = merge_repeats(others[others.y.codes_in(classes) >= 0])
            for fit, problem in problems:
                if fit.fold == fold:
                    problem.fit(training, statistics)


def open_fits(board: Scoreboard, n_folds: int) -> list[FoldFit]:
    """Return a fit for each fold of each candidate that is not pruned."""
    return [
        FoldFit(number, fold)
        for number, candidate in enumerate(board.candidates)
        for fold in range(n_folds)
        if not candidate.pruned_in
    ]


def _alive(board: Scoreboard, problems: Problems) -> Problems:
    return [
        (fit, problem)
        for fit, problem in problems
        if not board.candidates[fit.candidate].pruned_in
    ]


def _take_counts(
    state: ExactSearchState, asked: Problems, uploads: Mapping[str, Upload]
) -> set[Problem]:
    """Book each fit's counts, and return the problems that no row would change."""
    assert state.counts is not None
    board = state.board
    wanted = np.sum([upload.figures["wanted"] for upload in uploads.values()], axis=0)
    counts = np.sum([upload.figures["counts"] for upload in uploads.values()], axis=0)
    settled = set()
    for index, (fit, problem) in enumerate(asked):
        state.counts[fit.candidate, fit.fold] = counts[index]
        if wanted[index] or problem.is_estimate:
            continue
        settled.add(problem)
        # With no well-defined optimum, a good score is luck.
        if (
            problem.solution
            and not problem.solution.is_accurate
            and len(board.alive) > 1
        ):
            board.prune(board.candidates[fit.candidate])
    return settled


def _whole_counts(state: ExactSearchState) -> Array:
    """Return the counts, with zeros for the candidates that lack some fold's."""
    assert state.counts is not None
    n_filled = np.count_nonzero(np.sum(list(state.sizes.values()), axis=(0, 2)))
    counts = state.counts.copy()
    n_counted = counts.reshape(*counts.shape[:2], -1).any(axis=2).sum(axis=1)
    counts[n_counted != n_filled] = 0
    return counts
