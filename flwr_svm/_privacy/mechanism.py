"""The discrete Gaussian mechanism, through which every private sum leaves a site."""

from dataclasses import dataclass

import numpy as np

from .._protocol.message import MalformedError, RefusalError
from .._protocol.spec import GRID
from .._utils.typing import Array

# Room in the sensitivity for rounding to the grid, and for rounding in the sum itself.
ROUNDING = 1.001
# Between these costs the noise spans many grid steps, and fits in 64 bits.
_MIN_COST = 1e-12
_MAX_COST = 1e4


@dataclass(frozen=True)
class Release:
    """A sum that is to be released with noise.

    Parameters
    ----------
    values : ndarray
        The true sum, of any shape.
    sensitivity : float
        The most that one row can move the sum, in Euclidean norm.
    cost : float
        The mu² to spend on it; see `accounting`.
    """

    values: Array
    sensitivity: float
    cost: float

    def __post_init__(self) -> None:
        if not _MIN_COST <= self.cost <= _MAX_COST:
            raise MalformedError("a privacy cost must lie between 1e-12 and 1e4")

    @property
    def deviation(self) -> float:
        """The standard deviation of the noise in each entry."""
        return float(ROUNDING * self.sensitivity / np.sqrt(self.cost))

    def noised(self, n_sharing: int = 1) -> Array:
        """Round the sum to multiples of `GRID`, and add this site's share of noise.

        On so fine a grid, the shares of `n_sharing` sites add up to one Gaussian: the
        gap that Kairouz, Liu and Steinke (2021) bound is below exp(-1e9) an entry.

        Parameters
        ----------
        n_sharing : int, default=1
            The number of honest sites whose noise adds up under masks. Each adds
            `1 / n_sharing` of the variance.

        Returns
        -------
        steps : ndarray of int64, of the shape of `values`
            The noisy sum, in units of `GRID`.
        """
        steps = np.rint(self.values.ravel() / GRID).astype(np.int64)
        scale = self.deviation / np.sqrt(n_sharing) / GRID
        return _add_discrete_gaussian(steps, float(scale)).reshape(self.values.shape)


def check_sampler() -> None:
    """Refuse unless OpenDP, which draws the noise, is installed."""
    try:
        import opendp  # noqa: F401
    except ImportError:
        raise RefusalError(
            "method='private' draws its noise with OpenDP; install flwr-svm with the "
            "extra 'private'"
        ) from None


def _add_discrete_gaussian(steps: Array, scale: float) -> Array:
    """Add exactly sampled noise, from the system's entropy. OpenDP takes no seed."""
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    mechanism = measurements.make_gaussian(
        domains.vector_domain(domains.atom_domain(T="i64")),
        metrics.l2_distance(T="f64"),
        scale,
    )
    return np.array(mechanism(steps), np.int64)
