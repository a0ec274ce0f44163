"""What the searches share: folds, the scoreboard, and pruning."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..._data.census import Census
from ..._data.preprocessor import Preprocessor
from ..._protocol.message import (
    LABELS,
    MalformedError,
    Message,
    compose,
    take,
    take_counts,
)
from ..._report.report import CandidateReport, TuningReport
from ..._svm.metrics import Confusion
from ..._svm.params import Params
from ..._svm.rows import Rows
from ..._utils.typing import Array
from ..base import Method, Options
from .grid import MAX_FITS, Tuning, candidates, check_grid

MAX_ROUNDS = 16
FIRST_PRUNING = 4


class Search(Method[Any]):
    """Scores candidates side by side. A trial is one candidate without one fold."""

    default_max_rounds = MAX_ROUNDS
    stopping_rule = "the scores have settled"

    def __init__(
        self,
        params: Params,
        sites: Mapping[str, Census],
        tuning: Tuning,
        final: str,
        options: Options,
    ) -> None:
        """`final` names the method that will train the winner."""
        super().__init__(params, sites, Options())
        if final == "private":
            raise ValueError(
                "Tuning is refused with method='private': each candidate would spend "
                "privacy budget, and validation counts are not noised. Tune on public "
                "or made-up data of the same kind, and set gamma from that."
            )
        check_grid(tuning, params)
        self.tuning = tuning
        self._round = 0
        self._absent: set[str] = set()  # sites that some step went without
        self._classes: Array = np.empty(0)
        self._cells: list[dict[str, float]] = []
        self._scores: Array = np.empty(0)  # by candidate; NaN if there is none
        self._pruned_in: Array = np.empty(0, np.int64)  # a round of the search, or 0

    @property
    def winner(self) -> Params:
        return self._params_of(self._leader)

    @property
    def report(self) -> TuningReport:
        return TuningReport(
            method=self.tuning.method,
            scoring=self.tuning.scoring,
            cv=self.tuning.cv,
            best_params=self._cells[self._leader] if self.is_finished else None,
            best_score=float(self._scores[self._leader]) if self.is_finished else None,
            candidates=[
                CandidateReport(
                    params=cell,
                    score=None if np.isnan(score) else float(score),
                    pruned_in=int(pruned_in) or None,
                )
                for cell, score, pruned_in in zip(
                    self._cells, self._scores, self._pruned_in, strict=True
                )
            ],
        )

    def start(self, preprocessor: Preprocessor | None) -> Census:
        census = super().start(preprocessor)
        self._list_candidates(census)
        return census

    def _list_candidates(self, census: Census) -> None:
        if (fewest := int(census.counts.min())) < self.tuning.cv:
            raise ValueError(
                f"Class {census.classes[census.counts.argmin()].item()!r} has {fewest} "
                f"row(s) over all sites, but {self.tuning.cv} folds need one each. Use "
                "fewer folds, merge or drop the class, or train without tuning."
            )
        self._classes = census.classes
        self._cells = candidates(self.tuning, self.params, census)
        for index in range(len(self._cells)):
            census.check_trainable(self._params_of(index))
        self._scores = np.full(len(self._cells), np.nan)
        self._pruned_in = np.zeros(len(self._cells), np.int64)

    def update(self, uploads: Mapping[str, Any]) -> bool:
        self._round += 1
        if uploads:
            self._absent |= self.sites.keys() - uploads.keys()
        is_settled = bool(uploads) and self._learn(uploads)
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

    def notes(self) -> list[str]:
        note = f"The tuning scores may lack the rows of {sorted(self._absent)}."
        return [note] if self._absent else []

    def resume(self, preprocessor: Preprocessor | None) -> None:
        """Carry on with an unfinished search, after `restore` and a set-up round."""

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
    def _learn(self, uploads: Mapping[str, Any]) -> bool:
        """Take in a round, call `_rank`, and tell whether every trial has settled."""

    @property
    def _leader(self) -> int:
        """Among equals the first wins: the smaller penalty, then the smaller gamma."""
        return int(np.nanargmax(np.where(self._pruned_in, np.nan, self._scores)))

    def _params_of(self, candidate: int) -> Params:
        changes: dict[str, Any] = self._cells[candidate]
        return replace(self.params, **changes)

    def _rank(self, counts: Array, slack: float = 0.0) -> None:
        """Score the candidates from their confusion counts, and prune the hopeless.

        The gap that a candidate is allowed narrows by the round, down to two standard
        errors of the best score, plus `slack`.
        """
        for index in np.flatnonzero((self._pruned_in == 0) & counts.any(axis=(1, 2))):
            score = Confusion(self._classes, counts[index]).scores()[
                self.tuning.scoring
            ]
            self._scores[index] = 0.0 if score is None else score
        if self._round < FIRST_PRUNING or np.isnan(self._scores).all():
            return
        error = float(np.clip(1 - self._scores[self._leader], 0, 1))
        by_class = counts[self._leader].sum(axis=1)
        n_rows = by_class.sum()
        if self.tuning.scoring != "accuracy":  # Such scores hang on the rarest class.
            n_rows = len(by_class) * by_class.min()
        noise = 2 * np.sqrt((error * (1 - error) + 1 / max(n_rows, 1)) / max(n_rows, 1))
        gap = min(0.25, 0.05 + 2 * error) / (self._round - 2) + noise + slack
        is_hopeless = self._scores < self._scores[self._leader] - gap
        self._pruned_in[is_hopeless & (self._pruned_in == 0)] = self._round

    def _fold_request(self, site: str) -> Message:
        """Start each site on another fold, so that rare classes reach all folds."""
        names = list(self.sites)
        offsets = np.zeros(len(self._classes), np.int64)
        for earlier in names[: names.index(site)]:
            offsets += np.isin(self._classes, self.sites[earlier].classes)
        return compose(
            search=self.tuning.method,
            cv=self.tuning.cv,
            classes=self._classes,
            offsets=offsets,
        )


def make_folds(rows: Rows, request: Message, least: int = 1) -> tuple[Array, Array]:
    """Return each row's class index and fold; both are -1 for an unknown class.

    A class is dealt evenly to as many folds as can have `least` of its rows each.
    """
    classes = take(request, "classes", LABELS, None)
    offsets = take_counts(request, "offsets", len(classes))
    if (cv := int(take_counts(request, "cv", least=2))) > MAX_FITS:
        raise MalformedError("it asks for too many folds")
    codes, folds = rows.y.codes_in(classes), np.full(len(rows), -1)
    rng = np.random.default_rng(0)
    for code in range(len(classes)):
        members = rng.permutation(np.flatnonzero(codes == code))
        n_groups = int(np.clip(len(members) // least, 1, cv))
        folds[members] = (offsets[code] + np.arange(len(members)) % n_groups) % cv
    return codes, folds
