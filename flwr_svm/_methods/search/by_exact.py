"""The search that fits every trial as "exact" would, on one pool for them all."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from ..._data.census import Census
from ..._data.preprocessor import Preprocessor
from ..._protocol.message import (
    MalformedError,
    Message,
    compose,
    nest,
    section,
    take_counts,
)
from ..._svm.machine import Machine
from ..._svm.params import Params
from ..._svm.rows import Rows, merge_repeats, stack
from ..._utils.typing import Array
from ..base import Answer, Options, Sends
from ..exact import MIN_QUOTA, SEED_ROWS
from ..pool import MAX_POOL_SIZE, Pool, Upload, unsent_rows
from ..problem import Problem, violators
from .base import Search, make_folds
from .grid import Tuning

# A trial's score is too low while many of its rows are missing from the pool.
UNSETTLED_SLACK = 0.02


@dataclass(frozen=True)
class _Reply:
    upload: Upload
    folds: Array  # of the rows in the upload
    sizes: Array  # (n_folds, n_classes)
    wanted: Array  # by trial: rows that would change it
    counts: Array  # by trial: confusion counts of its fold


class SearchByExact(Search):
    """A trial is refitted until no site has a row that would change it."""

    sends = Sends.ROWS
    moments = "cells"

    def __init__(
        self,
        params: Params,
        sites: Mapping[str, Census],
        tuning: Tuning,
        final: str,
        options: Options,
    ) -> None:
        super().__init__(params, sites, tuning, final, options)
        if final == "sums":
            raise ValueError(
                "The search 'exact' sends rows, which method='sums' is meant to keep "
                "at the sites. Use the default search, or method='exact'."
            )
        self.pool, self._limit = Pool(), options.max_pool_size or MAX_POOL_SIZE
        self._is_cut = False  # whether the limit kept out rows that a trial wanted
        self._folds: dict[str, Array] = {}  # by site: of its rows in the pool
        self._sizes: dict[str, Array] = {}
        self._open: dict[tuple[int, int], Problem] = {}  # by candidate and fold
        self._asked: list[tuple[int, int]] = []

    def start(self, preprocessor: Preprocessor | None) -> Census:
        census = super().start(preprocessor)
        self._begin()
        return census

    def request(self, site: str) -> Message:
        census, n_rows = self.sites[site], Census.total(self.sites.values()).n_rows
        share = max(SEED_ROWS, self.pool_size) / n_rows
        # Without a model for every trial, more rows of any kind may bring one.
        needs_seeds = site not in self.pool.uploads or len(self._asked) < len(
            self._open
        )
        request = self._fold_request(site) | compose(
            round=self._round,
            known=self.pool.ids(site),
            seed_share=share if needs_seeds else 0.0,
            quota=max(MIN_QUOTA, int(share * census.n_rows)),
            room=self._room(site),
            folds=np.array([fold for _, fold in self._asked], np.int64),
        )
        for index, key in enumerate(self._asked):
            request |= nest(str(index), self._open[key].to_message())
        return request

    def read(self, site: str, reply: Message) -> _Reply:
        census, n_classes, cv = self.sites[site], len(self._classes), self.tuning.cv
        none_due = np.zeros(len(census.classes), bool)
        upload = self.pool.read(site, census, reply, self._room(site), none_due)
        folds = take_counts(reply, "row_folds", len(upload.ids))
        sizes = take_counts(reply, "sizes", cv, n_classes)
        if (folds >= cv).any() or sizes.sum() > census.n_rows:
            raise MalformedError("its folds do not match its rows")
        wanted = take_counts(reply, "wanted", len(self._asked))
        counts = take_counts(reply, "counts", len(self._asked), n_classes, n_classes)
        return _Reply(upload, folds, sizes, wanted, counts)

    def privacy(self) -> str:
        return "Tuning sends raw rows too: those that any candidate needs."

    def notes(self) -> list[str]:
        note = (
            f"The search reached max_pool_size={self._limit:,}, so its scores are only "
            "estimates. Raise the limit, or use the search by sums."
        )
        return super().notes() + [note] * self._is_cut

    def state(self) -> Message:
        state = super().state() | compose(is_cut=self._is_cut)
        if self.is_finished:  # The pool is then the training method's.
            return state
        return (
            state
            | nest("pool", self.pool.state())
            | {
                f"folds.{i}": self._folds[site]
                for i, site in enumerate(self.pool.uploads)
            }
            | compose(sizes=[self._sizes[site] for site in self.pool.uploads])
        )

    def restore(self, state: Message) -> None:
        super().restore(state)
        self._is_cut = bool(state.get("is_cut"))
        if self.is_finished:
            return
        self.pool.restore(section(state, "pool"))
        for index, site in enumerate(self.pool.uploads):
            self._folds[site] = state[f"folds.{index}"]
            self._sizes[site] = state["sizes"][index]
        self._begin()
        self._refit()

    @staticmethod
    def answer(rows: Rows, request: Message) -> Answer:
        codes, folds = make_folds(rows, request)
        classes, held_out = request["classes"], take_counts(request, "folds", None)
        unsent = unsent_rows(len(rows), request)
        groups, share = codes * int(request["cv"]) + folds, float(request["seed_share"])
        chosen = [
            unsent[groups[unsent] == group][: int(np.ceil(share * size))]
            for group, size in zip(*np.unique(groups, return_counts=True), strict=True)
        ]
        wanted = np.zeros(len(held_out), np.int64)
        counts = np.zeros((len(held_out), len(classes), len(classes)), np.int64)
        copies = rows.weights.astype(np.int64)
        for index, fold in enumerate(held_out if len(rows) else []):
            trial = section(request, str(index))
            machine, held = Machine.from_message(trial), folds == fold
            predicted = classes.searchsorted(machine.classes)[
                machine.predict_codes(rows.X[held])
            ]
            np.add.at(counts[index], (codes[held], predicted), copies[held])
            rest = unsent[
                ~held[unsent] & (rows.y[unsent].codes_in(machine.classes) >= 0)
            ]
            picks, backlog = violators(
                rows[rest], trial, int(take_counts(request, "quota"))
            )
            chosen.append(rest[picks])
            wanted[index] = len(picks) + backlog
        own = np.unique(np.concatenate([np.empty(0, np.int64), *chosen]))
        n_left_out = max(0, len(own) - int(take_counts(request, "room")))
        if n_left_out:
            own = _in_turns(unsent[np.isin(unsent, own)], codes)[:-n_left_out]
        sizes = np.zeros((int(request["cv"]), len(classes)), np.int64)
        np.add.at(sizes, (folds[codes >= 0], codes[codes >= 0]), copies[codes >= 0])
        extra = compose(sizes=sizes, wanted=wanted, counts=counts, backlog=n_left_out)
        return Answer(own, extra=extra | compose(row_folds=np.maximum(folds[own], 0)))

    def _room(self, site: str) -> int:
        """Share out by size what the pool may still take."""
        sizes = {name: census.n_rows for name, census in self.sites.items()}
        return max(0, self._limit - len(self.pool)) * sizes[site] // sum(sizes.values())

    def _begin(self) -> None:
        shape = len(self._cells), self.tuning.cv
        self._counts = np.zeros(
            (*shape, len(self._classes), len(self._classes)), np.int64
        )
        self._open = {
            (candidate, fold): Problem(self._params_of(candidate))
            for candidate, fold in np.ndindex(shape)
            if not self._pruned_in[candidate]
        }

    def _learn(self, uploads: Mapping[str, _Reply]) -> bool:
        size_before = len(self.pool)
        for site, reply in uploads.items():
            self.pool.add(site, reply.upload)
            self._folds[site] = np.append(
                self._folds.get(site, reply.folds[:0]), reply.folds
            )
            self._sizes[site] = reply.sizes
            self._is_cut |= reply.upload.backlog > 0
        wanted = np.sum([reply.wanted for reply in uploads.values()], axis=0)
        counts = np.sum([reply.counts for reply in uploads.values()], axis=0)
        for index, key in enumerate(self._asked):
            self._counts[key] = counts[index]
            if not wanted[index] and not self._open[key].is_estimate:
                solution = self._open.pop(key).solution
                # With no well-defined optimum, a good score is luck.
                is_last = np.count_nonzero(self._pruned_in == 0) == 1
                if solution and not solution.is_accurate and not is_last:
                    self._pruned_in[key[0]] = self._round
        is_whole = self._counts.any(axis=(2, 3)).sum(axis=1) == self._n_filled_folds()
        self._rank(self._counts.sum(axis=1) * is_whole[:, None, None], UNSETTLED_SLACK)
        has_grown = len(self.pool) > size_before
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
        sites = sorted(self.pool.uploads)
        if not sites:
            return
        rows = stack(self.pool.uploads[site].rows for site in sites)
        folds = np.concatenate([self._folds[site] for site in sites])
        sizes = np.sum([self._sizes[site] for site in sites], axis=0)
        census = Census.total(self.sites[site] for site in sites)
        self.pool_size = len(rows)
        for fold in range(self.tuning.cv):
            counts = sizes.sum(axis=0) - sizes[fold]
            part = replace(
                census, classes=self._classes[counts > 0], counts=counts[counts > 0]
            )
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


def _in_turns(ids: Array, codes: Array) -> Array:
    """Order rows so that the classes take turns."""
    turns = np.empty(len(ids), np.int64)
    for code in np.unique(codes[ids]):
        is_own = codes[ids] == code
        turns[is_own] = np.arange(is_own.sum())
    return np.asarray(ids[np.argsort(turns, kind="stable")])
