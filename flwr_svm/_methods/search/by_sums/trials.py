"""The trials of one gamma, which share their landmarks and what each of them finds."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from ...._protocol.message import Message, compose
from ...._utils.typing import Array
from ...sums.descent import Descent, penalty
from ...sums.loss import LossSums
from ...sums.spaces import LandmarkSpace, Space

TOLERANCE = 1e-3


@dataclass
class Trial:
    candidate: int
    fold: int
    descent: Descent
    counts: Array  # of its fold, at the best point so far


class Trials:
    """`penalties` and `starts` give each candidate's C and its first weights."""

    def __init__(
        self,
        space: Space,
        penalties: Mapping[int, float],
        starts: Mapping[int, Array],
        n_folds: int,
        no_counts: Array,
    ) -> None:
        self._space = space
        self._landmarks = (
            compose(landmarks=space.landmarks)
            if isinstance(space, LandmarkSpace)
            else {}
        )
        self.trials = [
            Trial(
                candidate, fold, Descent(self._space, starts[candidate], C), no_counts
            )
            for candidate, C in penalties.items()
            for fold in range(n_folds)
        ]
        self.asked: list[Trial] = []

    @property
    def trial_weights(self) -> Array:
        return np.array([it.descent.search.trial for it in self.asked])

    def ask(self, is_alive: Array) -> Message:
        """Return the next points of the live candidates that have not settled."""
        self.asked = [
            it
            for it in self.trials
            if is_alive[it.candidate] and it.descent.search.expected_gain > TOLERANCE
        ]
        if not self.asked:
            return {}
        coef = np.array([it.descent.trial for it in self.asked])
        if coef.shape[2] > 1:  # Only differences between classes matter.
            coef = coef[..., :-1] - coef[..., -1:]
        return self._landmarks | compose(
            coef=coef, folds=[it.fold for it in self.asked]
        )

    def forget_values(self) -> None:
        for trial in self.trials:
            trial.descent.search.forget_value()

    def step(
        self, losses: Array, curvatures: Array, gradients: Array, counts: Array
    ) -> None:
        """Tell each trial its own result, and then a better one from another C."""
        if self.trials[0].descent.search.best.shape[1] > 1:
            gradients = np.concatenate(
                [gradients, -gradients.sum(axis=2, keepdims=True)], axis=2
            )
        by_weights = map(self._space.gradient, gradients)
        results = list(map(LossSums, losses, by_weights, curvatures))
        points = [it.descent.search.trial for it in self.asked]
        sizes = np.array(list(map(penalty, points)))
        folds = np.array([it.fold for it in self.asked])
        for own, trial in enumerate(self.asked):
            descent, search = trial.descent, trial.descent.search
            values = np.where(folds == trial.fold, sizes + descent.C * losses, np.inf)
            for at in dict.fromkeys([own, int(values.argmin())]):
                if at == own or values[at] < search.value:
                    search.trial = points[at]
                    descent.step(results[at])
                    if search.best is points[at]:
                        trial.counts = counts[at]
