"""L-BFGS on |W|² / 2 + C * loss, driven from outside, one evaluation at a time.

SciPy's version calls the objective itself, and takes no preconditioner.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from ..._protocol.codec import Floats
from ..._utils.typing import Array
from .bases import Basis

Weights: TypeAlias = Annotated[Array, Floats("n_features", "n_classes")]


class Evaluation(NamedTuple):
    """The weighted sum of the rows' losses, at some weights."""

    loss: float
    gradient: Array  # by the weights
    curvature: float  # The Hessian is about this times the features' mean square.


@dataclass
class Optimizer:
    """Evaluate at `trial`, call `tell`, and repeat.

    Attributes
    ----------
    trial : ndarray of shape (n_features, n_classes)
    best : ndarray of shape (n_features, n_classes)
    caution : float
        A factor on the preconditioner.
    value : float or None
        The objective at `best`. With None, the next evaluation is taken on trust.
    gradient : ndarray of shape (n_features, n_classes) or None
        Its gradient there.
    expected_gain : float or None
        That of the next step, as a share of the objective.
    moves, changes : list of ndarray
        The steps so far, and how each changed the gradient.
    """

    trial: Weights
    best: Weights
    caution: float
    value: float | None = None
    gradient: Weights | None = None
    expected_gain: float | None = None
    moves: list[Weights] = field(default_factory=list)
    changes: list[Weights] = field(default_factory=list)

    @classmethod
    def at(cls, start: Array) -> "Optimizer":
        """Begin at some weights."""
        # A start that was fitted to synthetic points is far off where they differ from
        # the rows, and so is their curvature. Later steps find their own length.
        n_rivals = start.shape[1] - 1
        caution = 0.5 / np.sqrt(n_rivals) if n_rivals and start.any() else 1.0
        return cls(start, start, caution)

    @property
    def result(self) -> Array:
        """The first step's length is a guess, but no model at all would be worse."""
        return self.best if self.best.any() else self.trial

    def has_converged(self, tolerance: float) -> bool:
        """Tell whether a step would gain under this share of the objective."""
        return self.expected_gain is not None and self.expected_gain < tolerance

    def tell(self, evaluation: Evaluation, C: float, basis: Basis) -> None:
        """Take in the evaluation at `trial`, and choose the next one."""
        value = float(penalty(self.trial) + C * evaluation.loss)
        gradient = _penalised(self.trial) + C * evaluation.gradient
        length = 1.0
        if self.value is not None and self.gradient is not None:
            self._remember(self.trial - self.best, gradient - self.gradient)
        if self.value is None or value <= self.value:
            self.best = self.trial
            self.value = value
            self.gradient = gradient
        else:  # An overshoot still taught the curvature.
            length = 0.5
        assert self.gradient is not None

        def precondition(vector: Array) -> Array:
            return self.caution * basis.precondition(C * evaluation.curvature, vector)

        direction = self._newton_step(self.gradient, precondition)
        gain = float(np.vdot(direction, self.gradient)) / 2
        self.expected_gain = min(gain / max(abs(self.value), 1e-300), 1e300)
        self.trial = self.best - length * direction

    def _remember(self, move: Array, change: Array) -> None:
        if np.vdot(move, change) > 0:
            self.moves.append(move)
            self.changes.append(change)

    def _newton_step(
        self, gradient: Array, precondition: Callable[[Array], Array]
    ) -> Array:
        """Apply the estimated inverse Hessian, by the two-loop recursion."""
        pairs = list(zip(self.moves, self.changes, strict=True))
        step = gradient
        shares = []
        for move, change in reversed(pairs):
            shares.append(np.vdot(move, step) / np.vdot(move, change))
            step = step - shares[-1] * change
        step = precondition(step)
        if pairs:
            move, change = pairs[-1]
            step *= np.vdot(move, change) / np.vdot(change, precondition(change))
        for (move, change), share in zip(pairs, reversed(shares), strict=True):
            correction = np.vdot(change, step) / np.vdot(move, change)
            step = step + (share - correction) * move
        return np.asarray(step)


def penalty(weights: Array) -> float:
    """Return the regulariser."""
    return float(np.vdot(weights, _penalised(weights)) / 2)


def _penalised(weights: Array) -> Array:
    """A lone intercept is free, as in LIBSVM. Those of classes are as in LIBLINEAR."""
    return weights if weights.shape[1] > 1 else np.vstack([weights[:-1], [0]])
