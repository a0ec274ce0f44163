"""The price of Gaussian noise, in (epsilon, delta).

A sum of sensitivity 1 with noise of deviation s costs 1 / s². Costs add up, even if
each release is chosen after seeing the last, and a total cost c is exactly
sqrt(c)-Gaussian differential privacy (Dong, Roth and Su, 2022).
"""

from math import exp, sqrt
from numbers import Real

import scipy
from scipy.special import log_ndtr, ndtr

MAX_EPSILON = 100
MIN_EPSILON = 1e-3

# The rest of delta covers the gap between discrete and rounded continuous noise.
_DELTA_SHARE = 0.999


def check_budget(epsilon: object, delta: object, name: str = "epsilon") -> None:
    if not (isinstance(epsilon, Real) and MIN_EPSILON <= float(epsilon) <= MAX_EPSILON):
        raise ValueError(
            f"{name} must be a number from {MIN_EPSILON} to {MAX_EPSILON}, such as 1; "
            f"got {epsilon!r}."
        )
    if not (isinstance(delta, Real) and 1e-15 <= float(delta) < 1):
        raise ValueError(
            "delta must be at least 1e-15 and below 1, and should be well below one "
            f"over the number of rows, such as 1e-5; got {delta!r}."
        )


def affordable_cost(epsilon: float, delta: float) -> float:
    """Return the largest total cost that is still (epsilon, delta)-private."""
    mu = scipy.optimize.brentq(
        lambda mu: _excess(epsilon, delta, mu), 1e-9, 1e3, xtol=1e-18
    )
    return float(mu**2)


def epsilon_of(cost: float, delta: float) -> float:
    """Return the smallest epsilon that a total cost meets at this delta."""
    if not cost or _excess(0, delta, sqrt(cost)) <= 0:
        return 0.0
    top = cost + 20 * sqrt(cost)
    return float(
        scipy.optimize.brentq(lambda eps: _excess(eps, delta, sqrt(cost)), 0, top)
    )


def _excess(epsilon: float, delta: float, mu: float) -> float:
    """Return the delta that mu-Gaussian privacy needs at epsilon, less that allowed."""
    tail = exp(min(0, epsilon + log_ndtr(-mu / 2 - epsilon / mu)))
    return float(ndtr(mu / 2 - epsilon / mu) - tail - _DELTA_SHARE * delta)
