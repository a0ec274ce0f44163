"""Gaussian noise on outgoing rows, which gives no formal guarantee."""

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

    Attributes
    ----------
    scale : ndarray of shape () or (n_features,)
        The standard deviation of the noise.

    See Also
    --------
    Privacy : The budget of `method="private"`, which does give a guarantee.

    Examples
    --------
    >>> import numpy as np
    >>> from flwr_svm import FederatedSVC, GaussianNoise
    >>> noise = GaussianNoise([0.6, 1.1], epsilon=0.9, delta=0.9)
    >>> noise.scale.round(2)
    array([0.54, 0.99])
    >>> noise(np.zeros((3, 2)), np.array([0, 1, 1])).shape
    (3, 2)
    >>> clf = FederatedSVC(method="pooling", dp_hook=noise)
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
        sensitivity = np.asarray(self.sensitivity)
        if not (
            sensitivity.dtype.kind in "iuf"
            and sensitivity.ndim <= 1
            and sensitivity.size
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
        # Keep a copy that cannot change after it has been checked.
        value = tuple(sensitivity.tolist()) if sensitivity.ndim else sensitivity.item()
        object.__setattr__(self, "sensitivity", value)

    @property
    def scale(self) -> Array:
        """The noise's standard deviation: one number, or one for each feature."""
        factor = np.sqrt(2 * np.log(1.25 / self.delta)) / self.epsilon
        return np.asarray(np.multiply(self.sensitivity, factor))

    def __call__(self, X: Array, y: Array) -> Array:
        """Add noise to rows.

        Parameters
        ----------
        X : ndarray of shape (n_samples, n_features)
            The rows that are about to leave.
        y : ndarray of shape (n_samples,)
            Their labels. Not used, but part of every hook's signature.

        Returns
        -------
        X_noisy : ndarray of shape (n_samples, n_features)
            A copy of `X`, with noise.
        """
        check_length(self, np.shape(X)[1])
        rng = np.random.default_rng(self.rng)
        return np.asarray(X + rng.normal(scale=self.scale, size=np.shape(X)))


def check_length(noise: GaussianNoise, n_features: int) -> None:
    """Raise unless the sensitivity is one number, or one for each feature."""
    if noise.scale.shape not in ((), (n_features,)):
        raise ValueError(
            f"sensitivity has {noise.scale.size} value(s), but the rows have "
            f"{n_features} features. Give one number, or one for each feature."
        )
