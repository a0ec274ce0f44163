"""Privacy accounting for the Gaussian mechanism.

A sum of sensitivity 1 with noise of standard deviation sigma is mu-Gaussian
differentially private, with mu = 1 / sigma (Dong, Roth and Su, 2022). Under composition
the values of mu² add up, even if each release is chosen after seeing the last. So
throughout the package, the *cost* of a release or of a run is its mu².
"""

from math import exp, sqrt
from numbers import Real

import scipy
from scipy.special import log_ndtr, ndtr

MAX_EPSILON = 100
MIN_EPSILON = 1e-3
MIN_DELTA = 1e-15

# The rest of delta covers the gap between discrete and rounded continuous noise.
_DELTA_SHARE = 0.999
_MIN_MU = 1e-9
_MAX_MU = 1e3
_MU_TOLERANCE = 1e-18
# The privacy loss is normal, with mean mu² / 2 and standard deviation mu. No epsilon
# of interest lies more than this many deviations above mu².
_MAX_DEVIATIONS = 20


def check_budget(epsilon: object, delta: object, name: str = "epsilon") -> None:
    """Raise unless `epsilon` and `delta` are in range. `name` is that of `epsilon`."""
    if not (isinstance(epsilon, Real) and MIN_EPSILON <= float(epsilon) <= MAX_EPSILON):
        raise ValueError(
            f"{name} must be a number from {MIN_EPSILON} to {MAX_EPSILON}, such as 1; "
            f"got {epsilon!r}."
        )
    if not (isinstance(delta, Real) and MIN_DELTA <= float(delta) < 1):
        raise ValueError(
            f"delta must be at least {MIN_DELTA} and below 1, and should be well below "
            f"one over the number of rows, such as 1e-5; got {delta!r}."
        )


def affordable_cost(epsilon: float, delta: float) -> float:
    """Return the largest mu² that is still (epsilon, delta)-differentially private.

    Examples
    --------
    >>> mu_squared = affordable_cost(1, 1e-5)
    >>> round(mu_squared, 4)
    0.0718
    >>> round(epsilon_of(2 * mu_squared, 1e-5), 2)  # two such runs
    1.47
    """
    mu = scipy.optimize.brentq(
        lambda mu: _excess_delta(epsilon, delta, mu),
        _MIN_MU,
        _MAX_MU,
        xtol=_MU_TOLERANCE,
    )
    return float(mu**2)


def epsilon_of(cost: float, delta: float) -> float:
    """Return the smallest epsilon that a total mu² of `cost` meets at this delta."""
    mu = sqrt(cost)
    if not cost or _excess_delta(0, delta, mu) <= 0:
        return 0.0
    upper_bound = cost + _MAX_DEVIATIONS * mu
    epsilon = scipy.optimize.brentq(
        lambda epsilon: _excess_delta(epsilon, delta, mu), 0, upper_bound
    )
    return float(epsilon)


def _excess_delta(epsilon: float, delta: float, mu: float) -> float:
    """Return the delta that mu-Gaussian privacy needs at epsilon, less that allowed."""
    tail = exp(min(0, epsilon + log_ndtr(-mu / 2 - epsilon / mu)))
    return float(ndtr(mu / 2 - epsilon / mu) - tail - _DELTA_SHARE * delta)
