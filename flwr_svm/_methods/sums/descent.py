"""One model's way down |W|² / 2 + C * loss. Several can share a space and a message."""

import numpy as np

from ..._protocol.message import Message, compose
from ..._utils.typing import Array
from .lbfgs import LBFGS
from .loss import LossSums, loss_sums
from .spaces import Space
from .stand_ins import StandIns

N_REHEARSALS = 15


class Descent:
    """Have `loss_sums` taken at `trial`, call `tell`, and repeat."""

    def __init__(self, space: Space, start: Array, C: float = 1.0) -> None:
        self.space, self.C = space, C
        self.search = LBFGS(start, self._precondition)
        self._curvature = 0.0
        self._trial = np.empty(0), np.empty(0)
        # A start that was fitted to stand-ins is far off where they differ from the
        # rows, and so is their curvature. Later steps find their own length.
        self._caution = 0.5 / np.sqrt(start.shape[1] - 1) if start.any() else 1.0

    @property
    def trial(self) -> Array:
        """The coefficients to try, which are worked out once for all sites."""
        if self._trial[0] is not self.search.trial:
            self._trial = self.search.trial, self.space.coef(self.search.trial)
        return self._trial[1]

    @property
    def best(self) -> Array:
        """The first step's length is a guess, but no model at all would be worse."""
        search = self.search
        return self.space.coef(search.best if search.best.any() else search.trial)

    def tell(self, sums: LossSums) -> None:
        self.step(sums._replace(gradient=self.space.gradient(sums.gradient)))

    def step(self, sums: LossSums) -> None:
        """The same, for a gradient that is already by the weights."""
        W, self._curvature = self.search.trial, self.C * float(sums.curvature)
        value = float(np.vdot(W, W) / 2 + self.C * sums.loss)
        self.search.tell(value, W + self.C * sums.gradient)

    def state(self) -> Message:
        return self.search.state() | compose(caution=self._caution)

    def restore(self, state: Message) -> None:
        self.search.restore(state)
        self._caution = float(state["caution"])

    def _precondition(self, gradient: Array) -> Array:
        return self._caution * self.space.solve(self._curvature, gradient)


def rehearsed(
    space: Space, features: Array, stand_ins: StandIns, class_weights: Array
) -> Array:
    """Return the weights that fit the stand-ins, or zeros if those have no classes."""
    descent = Descent(space, np.zeros((space.n_terms, len(class_weights))))
    weights = stand_ins.weights * class_weights[stand_ins.codes]
    for _ in range(N_REHEARSALS if stand_ins.codes[0] >= 0 else 0):
        W = descent.search.trial
        descent.step(loss_sums(features, W, stand_ins.codes, weights))
    return descent.search.best
