"""L-BFGS that is driven from outside, one evaluation at a time.

SciPy's version calls the objective itself, and takes no preconditioner.
"""

from collections.abc import Callable

import numpy as np

from ..._protocol.message import Message, compose
from ..._utils.typing import Array


class LBFGS:
    """Evaluate at `trial`, call `tell`, and repeat. `best` is the result so far."""

    def __init__(self, start: Array, precondition: Callable[[Array], Array]) -> None:
        self.trial = self.best = start
        self.expected_gain = np.inf  # as a share of the objective
        self._precondition = precondition  # a first guess at the inverse Hessian
        self._pairs: list[tuple[Array, Array]] = []
        self._at_best: tuple[float, Array] | None = None

    @property
    def value(self) -> float:
        """The objective at `best`."""
        return np.inf if self._at_best is None else self._at_best[0]

    def forget_value(self) -> None:
        """Take the next evaluation on trust, because the objective has changed."""
        self._at_best = None

    def tell(self, value: float, gradient: Array) -> None:
        step = 1.0
        if self._at_best is not None:
            move, change = self.trial - self.best, gradient - self._at_best[1]
            if np.vdot(move, change) > 0:
                self._pairs.append((move, change))
        if self._at_best is None or value <= self._at_best[0]:
            self.best, self._at_best = self.trial, (value, gradient)
        else:  # An overshoot still taught the curvature.
            step = 0.5
        value, gradient = self._at_best
        direction = self._newton_step(gradient)
        self.expected_gain = (
            float(np.vdot(direction, gradient)) / 2 / max(abs(value), 1e-300)
        )
        self.trial = self.best - step * direction

    def state(self) -> Message:
        state = compose(trial=self.trial, best=self.best, pairs=self._pairs)
        if self._at_best is not None:
            state |= compose(value=self._at_best[0], gradient=self._at_best[1])
        return state

    def restore(self, state: Message) -> None:
        self.trial, self.best = state["trial"], state["best"]
        self._pairs = [(move, change) for move, change in state["pairs"]]
        if "value" in state:
            self._at_best = float(state["value"]), state["gradient"]

    def _newton_step(self, gradient: Array) -> Array:
        """Apply the estimated inverse Hessian, by the two-loop recursion."""
        result, shares = gradient, []
        for move, change in reversed(self._pairs):
            shares.append(np.vdot(move, result) / np.vdot(move, change))
            result = result - shares[-1] * change
        result = self._precondition(result)
        if self._pairs:
            move, change = self._pairs[-1]
            result *= np.vdot(move, change) / np.vdot(
                change, self._precondition(change)
            )
        for (move, change), share in zip(self._pairs, reversed(shares), strict=True):
            result = (
                result
                + (share - np.vdot(change, result) / np.vdot(move, change)) * move
            )
        return np.asarray(result)
