"""Estimates of sensitivity, for `GaussianNoise`.

Neither estimate is a bound, so noise scaled by one gives no differential privacy.
Take them from public or synthetic rows: the estimate reveals its input.
"""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, e, exp, log, sqrt
from numbers import Real
from typing import Any, TypeVar

import numpy as np
from scipy.spatial.distance import pdist
from scipy.special import lambertw
from sklearn.utils import check_random_state

from ._utils.matrices import dense
from ._utils.typing import Array
from ._utils.validation import check_count, check_features

__all__ = [
    "SensitivityEstimate",
    "sample_sensitivity",
    "support_vector_distance",
    "variance_sensitivity",
]

_T = TypeVar("_T")
_MAX_PAIRS = 1_000_000
# At or below this gamma the formula for m is not evaluated, since it may overflow.
_MIN_GAMMA = 1e-9
_TOO_MANY_PAIRS = 10**20


@dataclass(frozen=True)
class SensitivityEstimate:
    """The result of `sample_sensitivity`.

    Attributes
    ----------
    sensitivity : float
        The k-th smallest of the sampled distances.
    mean : float
        Their mean.
    confidence : float
        1 - gamma: a lower bound on the chance that a further pair, drawn in the
        same way, is no farther apart than `sensitivity`.
    m : int
        The number of pairs drawn.
    k : int
        The rank of `sensitivity` among their distances, from 1 to `m`.
    """

    sensitivity: float
    mean: float
    confidence: float
    m: int
    k: int


def sample_sensitivity(
    query: Callable[[Array, Array], _T],
    distance: Callable[[_T, _T], float],
    X: Any,
    y: Any,
    *,
    n: int,
    m: int | None = None,
    gamma: float | None = None,
    random_state: Any = None,
) -> SensitivityEstimate:
    """Estimate how far one row can move a query, by trying neighbouring data sets.

    This is the sampler of Rubinstein and Aldà, "Pain-Free Random Differential
    Privacy with Sensitivity Sampling", ICML 2017.

    Parameters
    ----------
    query : callable
        `query(X, y)`, computed on each data set.
    distance : callable
        `distance(a, b) -> float`, between two results of `query`.
    X : array-like of shape (n_samples, n_features)
        The rows to draw from, without replacement.
    y : array-like of shape (n_samples,)
        Their targets.
    n : int
        The size of each data set. The two of a pair differ in one row.
    m : int, default=None
        The number of pairs. None stands for the fewest that reach `gamma`.
    gamma : float, default=None
        The accepted chance that a pair exceeds the estimate. None stands for the
        smallest that `m` pairs allow. Give `m`, `gamma` or both.
    random_state : int, RandomState instance or None, default=None
        Controls the draws.

    Returns
    -------
    estimate : SensitivityEstimate
        The sensitivity, and the confidence with which it holds.

    Examples
    --------
    One row between 0 and 1 moves a sum by at most 1:

    >>> import numpy as np
    >>> from flwr_svm.sensitivity import sample_sensitivity
    >>> X = np.linspace(0, 1, 500).reshape(-1, 1)
    >>> estimate = sample_sensitivity(
    ...     lambda X, y: X.sum(), lambda a, b: abs(a - b), X, X[:, 0], n=50, m=100
    ... )
    >>> estimate.sensitivity <= 1
    True
    >>> round(estimate.confidence, 2)
    0.84
    """
    m, k, gamma = _plan_sampling(m, gamma)
    X = dense(check_features(X))
    y = np.asarray(y)
    if y.shape[:1] != X.shape[:1]:
        raise ValueError(f"y has shape {y.shape}, but X has {len(X)} rows.")
    if check_count(n, "n") >= len(X):
        raise ValueError(
            f"A pair of sets of n={n} rows needs {n + 1} rows; X has {len(X)}. Lower n."
        )
    rng = np.random.default_rng(check_random_state(random_state).randint(2**31))
    distances = np.empty(m)
    for index in range(m):
        rows = rng.choice(len(X), n + 1, replace=False)
        # The two sets differ in their last row.
        first = rows[:-1]
        second = np.delete(rows, n - 1)
        distances[index] = distance(
            query(X[first], y[first]), query(X[second], y[second])
        )
        if not 0 <= distances[index] < np.inf:
            raise ValueError(
                f"distance returned {distances[index]}, but must return a finite "
                "number of 0 or more."
            )
    estimate = float(np.sort(distances)[k - 1])
    return SensitivityEstimate(estimate, float(distances.mean()), 1 - gamma, m, k)


def support_vector_distance(a: Any, b: Any) -> float:
    """Compute the largest distance among the vectors that only one of two sets has.

    Use it as the `distance` of `sample_sensitivity`, with a query that returns a
    model's support vectors.

    Parameters
    ----------
    a : array-like of shape (n_vectors_a, n_features)
        One set of vectors.
    b : array-like of shape (n_vectors_b, n_features)
        The other set.

    Returns
    -------
    distance : float
        The Euclidean distance, or 0 if fewer than two vectors are unshared.

    Examples
    --------
    >>> from flwr_svm.sensitivity import support_vector_distance
    >>> support_vector_distance([[0, 0], [9, 9]], [[9, 9], [3, 4]])
    5.0
    """
    a = dense(check_features(a, "a"))
    b = dense(check_features(b, "b", a.shape[1] or None))
    unshared = set(map(tuple, a.tolist())) ^ set(map(tuple, b.tolist()))
    return float(pdist(list(unshared)).max()) if len(unshared) > 1 else 0.0


def variance_sensitivity(X: Any) -> Array:
    """Compute each feature's variance, as a rule of thumb for its sensitivity.

    There is no theory behind the rule.

    Parameters
    ----------
    X : array-like of shape (n_samples, n_features)
        Two or more rows.

    Returns
    -------
    sensitivity : ndarray of shape (n_features,)
        The variances, with `n_samples` as the divisor.

    Examples
    --------
    >>> from flwr_svm.sensitivity import variance_sensitivity
    >>> variance_sensitivity([[0, 10], [2, 14]])
    array([1., 4.])
    """
    X = dense(check_features(X))
    if len(X) < 2:
        raise ValueError(f"A variance needs two or more rows; X has {len(X)}.")
    return np.asarray(X.var(axis=0))


def _plan_sampling(m: int | None, gamma: float | None) -> tuple[int, int, float]:
    """Return the number of pairs m, the rank k, and gamma.

    With probability 1 - rho, the sampled distribution function is within
    sqrt(ln(1 / rho) / 2m) of the true one. Each rho below minimises what is not given.
    """
    if gamma is not None and not (isinstance(gamma, Real) and 0 < gamma < 1):
        raise ValueError(f"gamma must lie between 0 and 1; got {gamma!r}.")
    if m is None:
        if gamma is None:
            raise ValueError("Give m, the number of pairs, or gamma, or both.")
        m = _fewest_pairs(gamma)
    if check_count(m, "m") > _MAX_PAIRS:
        raise ValueError(
            f"That takes {m:,} pairs, but the limit is {_MAX_PAIRS:,}. Lower m, or "
            "raise gamma."
        )
    rho = exp(lambertw(-1 / (4 * m), -1).real / 2)
    min_gamma = rho + sqrt(log(1 / rho) / (2 * m))
    if gamma is None:
        return m, m, min(min_gamma, 1.0)
    if gamma < min_gamma:
        raise ValueError(
            f"m={m} pairs allow no gamma below {min_gamma:.4f}; got {gamma}. Raise "
            "either, or leave one out."
        )
    k = min(m, ceil(m * (1 - gamma + min_gamma)))
    return m, k, gamma


def _fewest_pairs(gamma: float) -> int:
    """Return the smallest number of pairs that reaches this gamma."""
    if gamma <= _MIN_GAMMA:
        return _TOO_MANY_PAIRS
    rho = exp(lambertw(-gamma / (2 * sqrt(e)), -1).real + 0.5)
    return ceil(log(1 / rho) / (2 * (gamma - rho) ** 2))
