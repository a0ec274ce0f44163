"""L-BFGS on |W|² / 2 + C * loss, from noisy evaluations that come one at a time.

SciPy's version calls the objective itself, and takes no preconditioner.
"""

from dataclasses import dataclass, field
from typing import Annotated, NamedTuple, TypeAlias

import numpy as np

from ..._protocol.codec import Floats
from ..._utils.typing import Array
from .bases import Basis

Weights: TypeAlias = Annotated[Array, Floats("n_features", "n_outputs")]

MEMORY = 30
WINDOW = 4  # accepted steps, over which the gain is judged
MAX_REJECTED = 5
MIN_SIGNAL_SHARE = 0.02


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
        A factor on the first step.
    values : list of float
        The objective at each accepted step. With none, the next is taken on trust.
    noise : float
        The deviation of each.
    n_rejected : int
        The steps in a row that raised the objective by more than its noise.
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
        return gain < max(tolerance * scale, 3 * self.noise)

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
        if not self.values or value < self.values[-1] + self.noise:
            self.best = self.trial
            self.values.append(value)
            self.gradient = gradient
            self.n_rejected = 0
        else:  # An overshoot still taught the curvature.
            self.n_rejected += 1
        curvature = C * max(0.0, evaluation.curvature)
        variances = (C * evaluation.gradient_noise) ** 2 * basis.noise_variances
        direction = self._newton_step(basis, curvature, variances)
        self.trial = self.best - direction / 2**self.n_rejected

    def _remember(self, move: Array, change: Array) -> None:
        if np.vdot(move, change) > 0:
            self.moves = [*self.moves, move][-MEMORY:]
            self.changes = [*self.changes, change][-MEMORY:]

    def _newton_step(
        self, basis: Basis, curvature: float, variances: Array | float
    ) -> Array:
        """Apply the estimated inverse Hessian, by the two-loop recursion."""
        assert self.gradient is not None
        pairs = list(zip(self.moves, self.changes, strict=True))
        step = self.gradient
        shares = []
        for move, change in reversed(pairs):
            shares.append(np.vdot(move, step) / np.vdot(move, change))
            step = step - shares[-1] * change
        step = self._preconditioned(step, basis, curvature, variances)
        for (move, change), share in zip(pairs, reversed(shares), strict=True):
            correction = np.vdot(change, step) / np.vdot(move, change)
            step = step + (share - correction) * move
        return np.asarray(step)

    def _preconditioned(
        self, step: Array, basis: Basis, curvature: float, variances: Array | float
    ) -> Array:
        """Divide by the guessed curvature, and damp the axes that hold mostly noise."""
        assert self.gradient is not None
        stacked = np.hstack([step, self.gradient, *self.changes[-1:]])
        step, gradient, *changes = np.hsplit(
            basis.components(stacked), stacked.shape[1] // step.shape[1]
        )
        factors = 1 / (1 + curvature * basis.mean_squares)
        scale = self.caution
        if changes:
            square = (factors * changes[0] ** 2).sum()
            # The noise of two gradients swells the change, and would shorten the step.
            noise = 2 * step.shape[1] * (factors * variances).sum()
            agreement = float(np.vdot(self.moves[-1], self.changes[-1]))
            scale = agreement / max(square - noise, square / 4)
        shares = _signal_shares(gradient, variances, basis.mean_squares)
        return basis.combine(scale * shares * factors * step)


def penalty(weights: Array) -> float:
    """Return the regulariser."""
    return float(np.vdot(weights, _penalised(weights)) / 2)


def _penalised(weights: Array) -> Array:
    """The intercepts are free, as in LIBSVM."""
    return np.vstack([weights[:-1], np.zeros_like(weights[-1])])


def _signal_shares(
    gradient: Array, variances: Array | float, mean_squares: Array
) -> Array:
    """Return Wiener's filter for each axis, from all axes of about its mean square."""
    octaves = np.frexp(np.maximum(mean_squares[:, 0], 1e-12))[1]
    bands = (octaves - octaves.min()) // 2
    power = np.bincount(bands, (gradient**2).mean(axis=1))
    noise = np.bincount(bands, np.broadcast_to(variances, mean_squares.shape)[:, 0])
    shares = 1 - noise / np.maximum(power, np.finfo(float).eps * noise + 1e-300)
    return np.asarray(np.maximum(shares, MIN_SIGNAL_SHARE)[bands, None])
