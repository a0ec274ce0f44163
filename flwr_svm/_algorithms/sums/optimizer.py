"""L-BFGS on |W|² / 2 + C * loss, from noisy evaluations that come one at a time.

SciPy's version calls the objective itself, and takes no preconditioner.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from ..._protocol.codec import Floats
from ..._utils.typing import Array
from .bases import Basis

Weights: TypeAlias = Annotated[Array, Floats("n_features", "n_outputs")]

MEMORY = 30
WINDOW = 3  # accepted steps, over which the gain is judged
MAX_REJECTED = 5
N_NOISE_PROBES = 4


class Evaluation(NamedTuple):
    """The weighted sum of the rows' losses, at some weights."""

    loss: float
    gradient: Array  # by the weights
    curvature: float  # The Hessian is about this times the features' mean square.
    loss_noise: float = 0.0
    gradient_noise: float = 0.0  # in each entry of the whitened gradient


@dataclass
class Optimizer:
    """Evaluate at `trial`, call `tell`, and repeat.

    Attributes
    ----------
    trial : ndarray of shape (n_features, n_outputs)
    best : ndarray of shape (n_features, n_outputs)
    caution : float
        A factor on the preconditioner.
    values : list of float
        The objective at each accepted step. With none, the next is taken on trust.
    noise : float
        The deviation of each.
    n_rejected : int
        The steps in a row that did not lower the objective.
    gradient : ndarray of shape (n_features, n_outputs) or None
        Its gradient at `best`.
    moves, changes : list of ndarray
        The latest steps, and how each changed the gradient.
    """

    trial: Weights
    best: Weights
    caution: float
    values: list[float] = field(default_factory=list)
    noise: float = 0.0
    n_rejected: int = 0
    gradient: Weights | None = None
    moves: list[Weights] = field(default_factory=list)
    changes: list[Weights] = field(default_factory=list)

    @classmethod
    def at(cls, start: Array) -> "Optimizer":
        """Begin at some weights."""
        # A start that was fitted to synthetic points is far off where they differ from
        # the rows, and so is their curvature. Later steps find their own length.
        is_warm = start[:-1].any()
        return cls(start, start, 0.5 / np.sqrt(start.shape[1]) if is_warm else 1.0)

    @property
    def value(self) -> float | None:
        """The objective at `best`."""
        return self.values[-1] if self.values else None

    @property
    def result(self) -> Array:
        """The first step's length is a guess, but no model at all would be worse."""
        return self.best if self.best[:-1].any() else self.trial

    def has_converged(self, tolerance: float) -> bool:
        """Tell whether steps now gain only noise, or this share of what they have."""
        if self.n_rejected >= MAX_REJECTED:
            return True
        if len(self.values) <= WINDOW:
            return False
        value = self.values[-1]
        scale = min(self.values[0] - value, abs(value))
        gain = self.values[-1 - WINDOW] - value
        return gain < max(tolerance * scale, WINDOW * self.noise)

    def restart(self) -> None:
        """Forget the values so far, as the objective has changed."""
        self.values = []
        self.n_rejected = 0

    def tell(self, evaluation: Evaluation, C: float, basis: Basis) -> None:
        """Take in the evaluation at `trial`, and choose the next one."""
        value = float(penalty(self.trial) + C * evaluation.loss)
        gradient = _penalised(self.trial) + C * evaluation.gradient
        self.noise = C * evaluation.loss_noise
        if self.values and self.gradient is not None:
            self._remember(self.trial - self.best, gradient - self.gradient)
        if not self.values or value < self.values[-1]:
            self.best = self.trial
            self.values.append(value)
            self.gradient = gradient
            self.n_rejected = 0
        else:  # An overshoot still taught the curvature.
            self.n_rejected += 1
        assert self.gradient is not None

        def precondition(vector: Array) -> Array:
            curvature = C * max(0.0, evaluation.curvature)
            return self.caution * basis.precondition(curvature, vector)

        noise = _expected_square(basis, precondition) * gradient.shape[1]
        noise *= (C * evaluation.gradient_noise) ** 2
        direction = self._newton_step(self.gradient, precondition, noise)
        self.trial = self.best - direction / 2**self.n_rejected

    def _remember(self, move: Array, change: Array) -> None:
        if np.vdot(move, change) > 0:
            self.moves = [*self.moves, move][-MEMORY:]
            self.changes = [*self.changes, change][-MEMORY:]

    def _newton_step(
        self, gradient: Array, precondition: Callable[[Array], Array], noise: float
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
            square = np.vdot(change, precondition(change))
            # The noise of two gradients swells the change, and would shorten the step.
            step *= np.vdot(move, change) / max(square - 2 * noise, square / 4)
        for (move, change), share in zip(pairs, reversed(shares), strict=True):
            correction = np.vdot(change, step) / np.vdot(move, change)
            step = step + (share - correction) * move
        return np.asarray(step)


def penalty(weights: Array) -> float:
    """Return the regulariser."""
    return float(np.vdot(weights, _penalised(weights)) / 2)


def _penalised(weights: Array) -> Array:
    """The intercepts are free, as in LIBSVM."""
    return np.vstack([weights[:-1], np.zeros_like(weights[-1])])


def _expected_square(basis: Basis, precondition: Callable[[Array], Array]) -> float:
    """Return the preconditioned square of unit noise, by Hutchinson's estimator."""
    size = basis.n_features, N_NOISE_PROBES
    probes = basis.gradient(np.random.default_rng(0).choice([-1.0, 1.0], size))
    return float(np.vdot(probes, precondition(probes))) / N_NOISE_PROBES
