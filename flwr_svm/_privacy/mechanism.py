"""The discrete Gaussian mechanism, which alone turns a private sum into a message."""

from dataclasses import dataclass

import numpy as np

from .._protocol.message import MalformedError, RefusalError
from .._protocol.spec import GRID
from .._utils.typing import Array

# Room in the sensitivity for rounding to the grid, and for rounding in the sum itself.
ROUNDING = 1.001


@dataclass(frozen=True)
class Release:
    """A true sum, which one row can move by at most `sensitivity` in length."""

    values: Array
    sensitivity: float
    cost: float  # see `accounting`

    def __post_init__(self) -> None:
        # Within these bounds the noise spans many grid steps, and fits in 64 bits.
        if not 1e-12 <= self.cost <= 1e4:
            raise MalformedError("a privacy cost must lie between 1e-12 and 1e4")

    @property
    def deviation(self) -> float:
        return float(ROUNDING * self.sensitivity / np.sqrt(self.cost))

    def noised(self, n_sharing: int = 1) -> Array:
        """Return whole steps of `GRID`, with a share of the noise's variance.

        On so fine a grid, the shares of `n_sharing` sites add up to one Gaussian: the
        gap that Kairouz, Liu and Steinke (2021) bound is below exp(-1e9) an entry.
        """
        steps = np.rint(self.values.ravel() / GRID).astype(np.int64)
        scale = self.deviation / np.sqrt(n_sharing) / GRID
        return _add_discrete_gaussian(steps, float(scale)).reshape(self.values.shape)


def check_sampler() -> None:
    try:
        import opendp  # noqa: F401
    except ImportError:
        raise RefusalError(
            "method='private' draws its noise with OpenDP; install flwr-svm with the "
            "extra 'private'"
        ) from None


def _add_discrete_gaussian(steps: Array, scale: float) -> Array:
    """Sample exactly, from the operating system's entropy. OpenDP takes no seed."""
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    mechanism = measurements.make_gaussian(
        domains.vector_domain(domains.atom_domain(T="i64")),
        metrics.l2_distance(T="f64"),
        scale,
    )
    return np.array(mechanism(steps), np.int64)
