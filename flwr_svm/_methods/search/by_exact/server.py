"""The server half: refit each trial until no site has a row that would change it."""

from dataclasses import replace

import numpy as np

from ...._config.options import Options
from ...._preprocessing.statistics import DataStatistics
from ...._protocol.message import (
    FLOATS,
    MalformedError,
    Message,
    compose,
    nest,
    section,
    take,
    take_counts,
)
from ...._protocol.spec import Counts, Spec
from ...._svm.params import Params
from ...._svm.rows import merge_repeats, stack
from ...._utils.typing import Array
from ...base import Federation, Replies
from ...exact.problem import Problem
from ...exact.server import MIN_QUOTA, SEED_ROWS
from ...pool import MAX_POOL_SIZE, Upload
from ..base import Search

# A trial's score is too low while many of its rows are missing from the pool.
UNSETTLED_SLACK = 0.02


class SearchByExact(Search):
    privacy = "Tuning sends raw rows too: those that any candidate needs."

    def __init__(self, params: Params, sites: Federation, options: Options) -> None:
        super().__init__(params, sites, options)
        self.setup_request = compose(moments="cells")
        if options.method == "sums":
            raise ValueError(
                "The search 'exact' sends rows, which method='sums' is meant to keep "
                "at the sites. Use the default search, or method='exact'."
            )
        self._pool, self._limit = sites.pool, options.max_pool_size or MAX_POOL_SIZE
        self._is_cut = False  # whether the limit kept out rows that a trial wanted
        self._folds: dict[str, Array] = {}  # by site: of its rows in the pool
        self._sizes: dict[str, Array] = {}
        self._open: dict[tuple[int, int], Problem] = {}  # by candidate and fold
        self._asked: list[tuple[int, int]] = []

    def start(self) -> None:
        if not self._cells:  # or else it carries on from a checkpoint
            self._list_candidates(self.sites.total)
            self._begin()

    def request(self, site: str) -> Message:
        statistics, n_rows = self.sites.site_statistics[site], self.sites.total.n_rows
        share = max(SEED_ROWS, self._pool_size) / n_rows
        # Without a model for every trial, more rows of any kind may bring one.
        needs_seeds = site not in self._pool.uploads or len(self._asked) < len(
            self._open
        )
        request = self._fold_request(site) | compose(
            round=self._round,
            known=self._pool.ids(site),
            seed_share=share if needs_seeds else 0.0,
            quota=max(MIN_QUOTA, int(share * statistics.n_rows)),
            room=self._room(site),
            params=self.params.resolved(*self.sites.total.shape).to_json(),
            folds=np.array([fold for _, fold in self._asked], np.int64),
        )
        for index, key in enumerate(self._asked):
            request |= nest(str(index), self._open[key].to_message())
        return request

    def spec(self) -> Spec:
        """By trial: how many rows would change it, and its fold's tally."""
        n_trials = len(self._asked)
        return {"wanted": Counts((n_trials,)), "counts": self._tally.kind(n_trials)}

    def read_rows(self, site: str, reply: Message) -> Upload:
        statistics, n_classes, cv = (
            self.sites.site_statistics[site],
            len(self._classes),
            self.tuning.cv,
        )
        none_due = np.zeros(len(statistics.classes), bool)
        upload = self._pool.read(site, statistics, reply, self._room(site), none_due)
        folds = take_counts(reply, "row_folds", len(upload.ids))
        sizes = take(reply, "sizes", FLOATS, cv * n_classes).reshape(cv, n_classes)
        if (
            (folds >= cv).any()
            or sizes.min() < 0
            or sizes.sum() > statistics.totals.sum() * (1 + 1e-9)
        ):
            raise MalformedError("its folds do not match its rows")
        return replace(upload, facts=compose(folds=folds, sizes=sizes))

    def _notes(self) -> list[str]:
        note = (
            f"The search reached max_pool_size={self._limit:,}, so its scores are only "
            "estimates. Raise the limit, or use the search by sums."
        )
        return super()._notes() + [note] * self._is_cut

    def state(self) -> Message:
        state = super().state() | compose(is_cut=self._is_cut)
        if self.is_finished:  # The pool is then the training method's.
            return state
        return (
            state
            | nest("pool", self._pool.state())
            | {
                f"folds.{i}": self._folds[site]
                for i, site in enumerate(self._pool.uploads)
            }
            | compose(sizes=[self._sizes[site] for site in self._pool.uploads])
        )

    def restore(self, state: Message) -> None:
        super().restore(state)
        self._is_cut = bool(state.get("is_cut"))
        if self.is_finished:
            return
        self._pool.restore(section(state, "pool"))
        for index, site in enumerate(self._pool.uploads):
            self._folds[site] = state[f"folds.{index}"]
            self._sizes[site] = state["sizes"][index]
        self._begin()
        self._refit()

    def _room(self, site: str) -> int:
        """Share out by size what the pool may still take."""
        room = max(0, self._limit - len(self._pool))
        return room * self.sites.site_statistics[site].n_rows // self.sites.total.n_rows

    def _begin(self) -> None:
        shape = len(self._cells), self.tuning.cv
        self._counts = self._tally.zeros(*shape)
        self._open = {
            (candidate, fold): Problem.of(self._params_of(candidate))
            for candidate, fold in np.ndindex(shape)
            if not self._pruned_in[candidate]
        }

    def _learn(self, replies: Replies) -> bool:
        size_before = len(self._pool)
        for site, upload in replies.uploads.items():
            self._pool.add(site, upload)
            folds, self._sizes[site] = upload.facts["folds"], upload.facts["sizes"]
            self._folds[site] = np.append(self._folds.get(site, folds[:0]), folds)
            self._is_cut |= upload.backlog > 0
        wanted, counts = replies.sums["wanted"], replies.sums["counts"]
        for index, key in enumerate(self._asked):
            self._counts[key] = counts[index]
            if not wanted[index] and not self._open[key].is_estimate:
                solution = self._open.pop(key).solution
                # With no well-defined optimum, a good score is luck.
                is_last = np.count_nonzero(self._pruned_in == 0) == 1
                if solution and not solution.is_accurate and not is_last:
                    self._pruned_in[key[0]] = self._round
        is_whole = (
            self._counts.reshape(*self._counts.shape[:2], -1).any(axis=2).sum(axis=1)
            == self._n_filled_folds()
        )
        self._rank((self._counts.T * is_whole).T, UNSETTLED_SLACK)
        has_grown = len(self._pool) > size_before
        self._open = {
            key: problem
            for key, problem in self._open.items()
            if not self._pruned_in[key[0]] and (has_grown or problem.is_estimate)
        }
        self._refit()
        return not self._open

    def _n_filled_folds(self) -> int:
        return int(np.count_nonzero(np.sum(list(self._sizes.values()), axis=(0, 2))))

    def _refit(self) -> None:
        sites = sorted(self._pool.uploads)
        if not sites:
            return
        rows = stack(self._pool.uploads[site].rows for site in sites)
        folds = np.concatenate([self._folds[site] for site in sites])
        sizes = np.sum([self._sizes[site] for site in sites], axis=0)
        statistics = DataStatistics.total(
            self.sites.site_statistics[site] for site in sites
        )
        self._pool_size = len(rows)
        for fold in range(self.tuning.cv):
            totals = np.delete(sizes, fold, axis=0).sum(axis=0)
            classes, totals = self._classes[totals > 0], totals[totals > 0]
            counts = (
                totals
                if statistics.weights is None
                else statistics.of_classes(classes).counts
            )
            part = replace(statistics, classes=classes, counts=counts, weights=totals)
            pool, _ = merge_repeats(
                rows[(folds != fold) & (rows.y.codes_in(part.classes) >= 0)]
            )
            for (_, held_out), problem in self._open.items():
                if held_out == fold:
                    problem.fit(pool, part)
        for (candidate, _), problem in self._open.items():
            # Rows will not mend these, and a stuck solver would be slow every round.
            if problem.is_stuck or not (problem.solution or problem.lacks_margin):
                self._pruned_in[candidate] = max(1, self._round)
        self._open = {
            k: it for k, it in self._open.items() if not self._pruned_in[k[0]]
        }
        self._asked = [key for key, problem in self._open.items() if problem.solution]
