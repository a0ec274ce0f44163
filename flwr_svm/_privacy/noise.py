"""Gaussian noise on outgoing rows: a heuristic."""

from dataclasses import dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from .._utils.typing import Array


@dataclass(frozen=True)
class GaussianNoise:
    """A `dp_hook` that adds Gaussian noise to the features of outgoing rows.

    This is a heuristic, and gives **no** differential privacy: which rows leave,
    how many, and their labels are all unprotected, and an estimated sensitivity is
    no true bound. `report_.epsilon` therefore stays None. For a guarantee, use
    `method="private"`.

    Feature j gets a standard deviation of
    `sensitivity[j] * sqrt(2 * ln(1.25 / delta)) / epsilon`.

    Parameters
    ----------
    sensitivity : float or array-like of shape (n_features,)
        Positive, in the features' own units. See `flwr_svm.sensitivity`.
    epsilon : float
        Above 0 and at most 1, the range for which the formula was derived.
    delta : float
        Between 0 and 1.
    rng : numpy.random.Generator, default=None
        For experiments that must repeat: whoever knows its seed can subtract the
        noise. By default every call is seeded by the operating system.

    Examples
    --------
    >>> GaussianNoise([0.6, 1.1], epsilon=0.9, delta=0.9).scale.round(2)
    array([0.54, 0.99])
    """

    sensitivity: Any
    epsilon: float
    delta: float
    rng: np.random.Generator | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if not (isinstance(self.epsilon, Real) and 0 < self.epsilon <= 1):
            raise ValueError(
                f"epsilon must be above 0 and at most 1; got {self.epsilon!r}. For "
                "less noise than epsilon=1 gives, lower the sensitivity."
            )
        if not (isinstance(self.delta, Real) and 0 < self.delta < 1):
            raise ValueError(f"delta must lie between 0 and 1; got {self.delta!r}.")
        given = np.asarray(self.sensitivity)
        if not (
            given.dtype.kind in "iuf"
            and given.ndim <= 1
            and given.size
            and ((self.scale > 0) & np.isfinite(self.scale)).all()
        ):
            raise ValueError(
                "sensitivity must be one positive, finite number, or one for each "
                f"feature; got {self.sensitivity!r}. Zero would send a feature "
                "unnoised: drop a constant feature instead."
            )
        if not isinstance(self.rng, np.random.Generator | None):
            raise ValueError(
                f"rng must be None or a numpy.random.Generator; got {self.rng!r}."
            )
        # A copy that cannot change after it has been checked.
        value = tuple(given.tolist()) if given.ndim else given.item()
        object.__setattr__(self, "sensitivity", value)

    @property
    def scale(self) -> Array:
        """The noise's standard deviation: one number, or one for each feature."""
        factor = np.sqrt(2 * np.log(1.25 / self.delta)) / self.epsilon
        return np.asarray(np.multiply(self.sensitivity, factor))

    def __call__(self, X: Array, y: Array) -> Array:
        check_length(self, np.shape(X)[1])
        rng = np.random.default_rng(self.rng)
        return np.asarray(X + rng.normal(scale=self.scale, size=np.shape(X)))


def check_length(noise: GaussianNoise, n_features: int) -> None:
    """Refuse a sensitivity of the wrong length."""
    if noise.scale.shape not in ((), (n_features,)):
        raise ValueError(
            f"sensitivity has {noise.scale.size} value(s), but the rows have "
            f"{n_features} features. Give one number, or one for each feature."
        )
