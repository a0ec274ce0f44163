"""The candidates of a search, their scores, and the rule for pruning."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np

from ..._config.tuning import Tuning, candidates
from ..._preprocessing.statistics import DataStatistics
from ..._protocol.codec import ArrayOf, Floats
from ..._svm.params import Params
from ..._tasks import task_of
from ..._utils.typing import Array
from ..score_counts import ScoreCounts

MAX_STEPS = 16
FIRST_PRUNING = 4


@dataclass
class Candidate:
    """One cell of the grid.

    Attributes
    ----------
    values : dict of str to float
    score : float or None
    pruned_in : int
        A step of the search, or 0.
    scores_without : ndarray of shape (n_folds,) or None
        For each fold, the score on all the others.
    """

    values: dict[str, float]
    score: float | None = None
    pruned_in: int = 0
    scores_without: Annotated[Array, Floats(None)] | None = field(
        default=None, compare=False
    )

    def applied_to(self, params: Params) -> Params:
        """Return the user's parameters with this candidate's values."""
        changes: dict[str, Any] = self.values
        return replace(params, **changes)


@dataclass
class Scoreboard:
    """What every search keeps.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
    candidates : list of Candidate
    n_steps : int
    absent : list of str
        The sites that some step went without.
    is_finished : bool
    """

    classes: Annotated[Array, ArrayOf(None)]
    candidates: list[Candidate]
    n_steps: int = 0
    absent: list[str] = field(default_factory=list)
    is_finished: bool = False

    @classmethod
    def of(
        cls, tuning: Tuning, params: Params, statistics: DataStatistics
    ) -> "Scoreboard":
        """List the candidates for data of these statistics, or raise ValueError."""
        rarest = statistics.counts.argmin()
        if statistics.counts[rarest] < tuning.cv:
            raise ValueError(
                f"Class {statistics.classes[rarest].item()!r} has "
                f"{statistics.counts[rarest]} row(s) over all sites, but {tuning.cv} "
                "folds need one each. Use fewer folds, merge or drop the class, or "
                "train without tuning."
            )
        listed = [
            Candidate(values) for values in candidates(tuning, params, statistics)
        ]
        for candidate in listed:
            own = candidate.applied_to(params)
            task_of(own).check_trainable(own, statistics.classes, statistics.totals)
        return cls(statistics.classes, listed)

    @property
    def alive(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if not candidate.pruned_in]

    @property
    def best(self) -> Candidate | None:
        """Among equals the first wins: the smaller penalty, then the smaller gamma."""
        scored = [candidate for candidate in self.alive if candidate.score is not None]
        return max(scored, key=lambda candidate: candidate.score or 0.0, default=None)

    @property
    def fold_winners(self) -> list[Candidate]:
        """For each fold, the candidate that is best on the others.

        The overall winner was chosen for its score on every fold, which flatters that
        score. A board from an earlier format of checkpoint gives none.
        """
        scored = [each for each in self.alive if each.scores_without is not None]
        if not scored:
            return []
        scores = np.array([each.scores_without for each in scored])
        return [scored[best] for best in scores.argmax(axis=0)]

    @property
    def is_open(self) -> bool:
        """Whether a further step could change the winner, and may be taken."""
        is_decided = self.best is not None and len(self.alive) == 1
        return not is_decided and self.n_steps < MAX_STEPS

    def count_step(self, absent: set[str]) -> None:
        """Note a step, and the sites that it went without."""
        self.n_steps += 1
        self.absent = sorted(absent.union(self.absent))

    def prune(self, candidate: Candidate) -> None:
        candidate.pruned_in = max(1, self.n_steps)

    def rank(
        self, score_counts: ScoreCounts, counts: Array, age: int, slack: float = 0.0
    ) -> None:
        """Score the candidates, and prune the hopeless.

        The gap that a candidate is allowed narrows by the step, down to two standard
        errors of the best score.

        Parameters
        ----------
        score_counts : ScoreCounts
        counts : ndarray of shape (n_candidates, n_folds, ...)
            A candidate whose counts are all zero keeps its score.
        age : int
            The number of steps in which the candidates were evaluated.
        slack : float, default=0.0
            A further gap to allow.
        """
        for candidate, by_fold in zip(self.candidates, counts, strict=True):
            if not candidate.pruned_in and by_fold.any():
                candidate.score = score_counts.score(by_fold) or 0.0
                candidate.scores_without = _scores_without(score_counts, by_fold)
        best = self.best
        if age < FIRST_PRUNING or best is None or best.score is None:
            return
        top = score_counts.on_unit_scale(best.score)
        error = float(np.clip(1 - top, 0, 1))
        by_class = score_counts.sizes(counts[self.candidates.index(best)]).sum(axis=0)
        n_rows = by_class.sum()
        if score_counts.scoring != "accuracy":  # Such scores hang on the rarest class.
            n_rows = len(by_class) * by_class.min()
        n_rows = max(n_rows, 1)
        noise = 2 * np.sqrt((error * (1 - error) + 1 / n_rows) / n_rows)
        gap = min(0.25, 0.05 + 2 * error) / (age - 2) + noise + slack
        for candidate in self.alive:
            if candidate.score is None:
                continue
            if score_counts.on_unit_scale(candidate.score) < top - gap:
                self.prune(candidate)


def _scores_without(score_counts: ScoreCounts, by_fold: Array) -> Array:
    """Score all folds but one, in turn. An undefined score counts as 0."""
    scores = []
    for fold in range(len(by_fold)):
        others = np.delete(by_fold, fold, axis=0)
        score = score_counts.score(others) if others.any() else None
        scores.append(score or 0.0)
    return np.array(scores, np.float64)
