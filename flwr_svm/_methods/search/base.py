"""What the searches' server halves share: the scoreboard, and pruning."""

from abc import abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from ..._config.options import Options
from ..._config.tuning import Tuning, candidates
from ..._preprocessing.statistics import DataStatistics
from ..._protocol.message import Message, compose
from ..._svm.params import Params
from ..._tasks import task_of
from ..._utils.typing import Array
from ..base import Federation, Progress, Replies, ServerHalf
from .folds import fold_request
from .tallies import Tally, tally_for

MAX_ROUNDS = 16
FIRST_PRUNING = 4


class Search(ServerHalf):
    """Scores candidates side by side. A trial is one candidate without one fold."""

    privacy: ClassVar[str]

    def __init__(self, params: Params, sites: Federation, options: Options) -> None:
        super().__init__(params, sites, options)
        if options.method == "private":
            raise ValueError(
                "Tuning is refused with method='private': each candidate would spend "
                "privacy budget, and validation counts are not noised. Tune on public "
                "or made-up data of the same kind, and set gamma from that."
            )
        self.tuning: Tuning = options.tune
        self.is_finished = False
        self._round = self._pool_size = 0
        self._n_preparing = 0  # the rounds that came before the first trial
        self._absent: set[str] = set()  # sites that some step went without
        self._classes: Array = np.empty(0)
        self._cells: list[dict[str, float]] = []
        self._scores: Array = np.empty(0)  # by candidate; NaN if there is none
        self._pruned_in: Array = np.empty(0, np.int64)  # a round of the search, or 0

    @property
    def winner(self) -> Params:
        return self._params_of(self.best)

    def scoreboard(self) -> list[tuple[dict[str, float], float | None, int | None]]:
        """List each candidate's parameters, its score, and when it was pruned."""
        return [
            (cell, None if np.isnan(score) else float(score), int(pruned_in) or None)
            for cell, score, pruned_in in zip(
                self._cells, self._scores, self._pruned_in, strict=True
            )
        ]

    def _list_candidates(self, statistics: DataStatistics) -> None:
        if (fewest := int(statistics.counts.min())) < self.tuning.cv:
            raise ValueError(
                f"Class {statistics.classes[statistics.counts.argmin()].item()!r} has "
                f"{fewest} "
                f"row(s) over all sites, but {self.tuning.cv} folds need one each. Use "
                "fewer folds, merge or drop the class, or train without tuning."
            )
        self._classes = statistics.classes
        self._cells = candidates(self.tuning, self.params, statistics)
        for index in range(len(self._cells)):
            params = self._params_of(index)
            task_of(params).check_trainable(
                params, statistics.classes, statistics.totals
            )
        self._scores = np.full(len(self._cells), np.nan)
        self._pruned_in = np.zeros(len(self._cells), np.int64)

    def update(self, replies: Replies) -> bool:
        self._round += 1
        if replies.sites:
            self._absent |= self.sites.site_statistics.keys() - replies.sites
        is_settled = bool(replies.sites) and self._learn(replies)
        has_scores = not np.isnan(self._scores[self._pruned_in == 0]).all()
        is_decided = has_scores and (self._pruned_in == 0).sum() == 1
        if is_settled or is_decided or self._round >= MAX_ROUNDS:
            if not has_scores:
                raise ValueError(
                    "The search ended without a score for any candidate. Check that "
                    "the sites answer, raise any max_pool_size, or try another grid."
                )
            self.is_finished = True
        return True

    def progress(self) -> Progress:
        return Progress(self.privacy, notes=self._notes(), pool_size=self._pool_size)

    def _notes(self) -> list[str]:
        note = f"The tuning scores may lack the rows of {sorted(self._absent)}."
        return [note] if self._absent else []

    def state(self) -> Message:
        return compose(
            is_finished=self.is_finished,
            absent=sorted(self._absent),
            classes=self._classes,
            names=list(self._cells[0]),
            cells=[list(cell.values()) for cell in self._cells],
            scores=self._scores,
            pruned_in=self._pruned_in,
        )

    def restore(self, state: Message) -> None:
        self._absent = set(state["absent"].tolist())
        names = state["names"].tolist()
        self._cells = [
            dict(zip(names, it, strict=True)) for it in state["cells"].tolist()
        ]
        self._classes, self.is_finished = state["classes"], bool(state["is_finished"])
        self._scores, self._pruned_in = state["scores"], state["pruned_in"]

    @abstractmethod
    def _learn(self, replies: Replies) -> bool:
        """Take in a round, call `_rank`, and tell whether every trial has settled."""

    @property
    def best(self) -> int:
        """Among equals the first wins: the smaller penalty, then the smaller gamma."""
        return int(np.nanargmax(np.where(self._pruned_in, np.nan, self._scores)))

    @cached_property
    def _tally(self) -> Tally:
        params = self.params.resolved(*self.sites.total.shape)
        return tally_for(self.tuning.scoring, params, len(self._classes))

    def _params_of(self, candidate: int) -> Params:
        changes: dict[str, Any] = self._cells[candidate]
        return replace(self.params, **changes)

    def _rank(self, counts: Array, slack: float = 0.0) -> None:
        """Score the candidates from their tallies by fold, and prune the hopeless.

        The gap that a candidate is allowed narrows by the round, down to two standard
        errors of the best score, plus `slack`.
        """
        is_counted = counts.reshape(len(counts), -1).any(axis=1)
        for index in np.flatnonzero((self._pruned_in == 0) & is_counted):
            self._scores[index] = self._tally.score(counts[index]) or 0.0
        age = self._round - self._n_preparing
        if age < FIRST_PRUNING or np.isnan(self._scores).all():
            return
        scores = self._tally.on_unit_scale(self._scores)
        error = float(np.clip(1 - scores[self.best], 0, 1))
        by_class = self._tally.sizes(counts[self.best]).sum(axis=0)
        n_rows = by_class.sum()
        if self.tuning.scoring != "accuracy":  # Such scores hang on the rarest class.
            n_rows = len(by_class) * by_class.min()
        noise = 2 * np.sqrt((error * (1 - error) + 1 / max(n_rows, 1)) / max(n_rows, 1))
        gap = min(0.25, 0.05 + 2 * error) / (age - 2) + noise + slack
        is_hopeless = scores < scores[self.best] - gap
        self._pruned_in[is_hopeless & (self._pruned_in == 0)] = self._round

    def _fold_request(self, site: str) -> Message:
        folds = fold_request(self.sites, site, self._classes, self.tuning.cv)
        return folds | compose(search=self.tuning.method, scoring=self.tuning.scoring)
