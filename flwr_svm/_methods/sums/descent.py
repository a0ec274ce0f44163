"""One model's way down |W|² / 2 + C * loss. Several can share a space and a message."""

import numpy as np

from ..._protocol.message import Message, compose
from ..._svm.params import NOVELTY, Params
from ..._tasks import task_of
from ..._utils.labels import Labels
from ..._utils.typing import Array
from .lbfgs import LBFGS
from .loss import LossSums, loss_sums
from .spaces import Space
from .stand_ins import StandIns

N_REHEARSALS = 15
# A corner is rounded over this share of the target's deviation, or of the offset.
TARGET_SHARE, OFFSET_SHARE = 0.2, 0.1


class Descent:
    """Have `loss_sums` taken at `trial`, call `tell`, and repeat."""

    def __init__(self, space: Space, start: Array, C: float = 1.0) -> None:
        self.space, self.C = space, C
        self.search = LBFGS(start, self._precondition)
        self._curvature = 0.0
        self._trial = np.empty(0), np.empty(0)
        # A start that was fitted to stand-ins is far off where they differ from the
        # rows, and so is their curvature. Later steps find their own length.
        n_rivals = start.shape[1] - 1
        self._caution = 0.5 / np.sqrt(n_rivals) if n_rivals and start.any() else 1.0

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
        value = float(penalty(W) + self.C * sums.loss)
        self.search.tell(value, _penalised(W) + self.C * sums.gradient)

    def state(self) -> Message:
        return self.search.state() | compose(caution=self._caution)

    def restore(self, state: Message) -> None:
        self.search.restore(state)
        self._caution = float(state["caution"])

    def _precondition(self, gradient: Array) -> Array:
        return self._caution * self.space.solve(self._curvature, gradient)


def penalty(W: Array) -> float:
    return float(np.vdot(W, _penalised(W)) / 2)


def _penalised(W: Array) -> Array:
    """A lone intercept is free, as in LIBSVM. Those of classes are as in LIBLINEAR."""
    return W if W.shape[1] > 1 else np.vstack([W[:-1], [0]])


def constant(params: Params, n_terms: int, n_classes: int) -> Array:
    """Return the weights of the model that knows nothing but the target's mean."""
    W = np.zeros((n_terms, n_classes))
    W[-1] = params.target[0] if params.target else 0
    return W


def corner_width(params: Params) -> float:
    """Return over how much to round off the loss, where the target tells."""
    return TARGET_SHARE * params.target[1] if params.target else 0.0


def rehearsed(
    params: Params,
    space: Space,
    features: Array,
    stand_ins: StandIns,
    class_weights: Array,
) -> tuple[Array, float]:
    """Return the weights that fit the stand-ins, and the width for the loss's corner.

    Stand-ins have no target to regress on and, if they are blind, no class.
    """
    start, width = (
        constant(params, space.n_terms, len(class_weights)),
        corner_width(params),
    )
    weights, task = stand_ins.weights * class_weights[stand_ins.codes], task_of(params)
    y = Labels(stand_ins.codes, np.arange(len(class_weights)))

    def fitted(start: Array, width: float) -> Array:
        descent, loss = Descent(space, start), task.loss(params, width)
        for _ in range(N_REHEARSALS):
            descent.step(loss_sums(loss, features, descent.search.trial, y, weights))
        return descent.search.best

    if params.task == NOVELTY:  # Start from the density, whose scale is about right.
        assert params.nu is not None
        start[:-1, 0] = params.nu * weights @ features[:, :-1]
        start[-1] = -np.quantile(features @ start, params.nu)
        for _ in range(2):
            start = fitted(start, width := OFFSET_SHARE * abs(start[-1, 0]) + 1e-9)
    elif task.has_classes and stand_ins.codes[0] >= 0:
        start = fitted(start, width)
    return start, width
