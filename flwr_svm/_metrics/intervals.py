"""95% intervals that keep their width where a score is 0 or 1."""

from collections.abc import Sequence

import numpy as np
import scipy

from .._utils.typing import Array
from .bins import Ranking

Z = 1.959964  # the 97.5th percentile of the standard normal distribution
# At so many misranked rows, DeLong's variance and Hanley and McNeil's weigh the same.
PRIOR_ERRORS = 5
# An area this close to 0 or 1 has its interval end there.
_EDGE = 1e-12


def wilson_interval(share: float, n_rows: float) -> tuple[float, float]:
    """Return Wilson's score interval for a proportion of `n_rows` rows."""
    prior = Z**2 / n_rows
    radius = np.sqrt(prior * share * (1 - share) + prior**2 / 4)
    low, high = (share + prior / 2 + np.array([-radius, radius])) / (1 + prior)
    return max(0.0, float(low)), min(1.0, float(high))


def effective_sample_size(n_correct: Array, support: Array, factor: float) -> float:
    """Return the size of one sample whose proportion varies as a mean of several does.

    Parameters
    ----------
    n_correct : ndarray of shape (n_classes,)
        The numerator of each class's proportion.
    support : ndarray of shape (n_classes,)
        Its denominator, which must be positive.
    factor : float
        The factor on each class's variance in that of the mean. It is 1 / n_classes²
        if the proportions are independent.

    Returns
    -------
    n_effective : float
        The number of rows to give `wilson_interval`.
    """
    # Smoothing keeps the variance positive at a rate of 0 or 1.
    smoothed = (n_correct + 0.5) / (support + 1)
    variance = factor * (smoothed * (1 - smoothed) / support).sum()
    mean = smoothed.mean()
    return float(mean * (1 - mean) / variance)


def auc_interval(rankings: Sequence[Ranking]) -> tuple[float, float]:
    """Return a score interval for the mean area under some classes' ROC curves.

    This is Newcombe's (Statistics in Medicine 25, 2006), whose variance is a function
    of the true area, and so holds when the classes separate. That function assumes a
    shape of the curve, so it is scaled towards DeLong's estimate as errors accumulate.

    Parameters
    ----------
    rankings : sequence of Ranking
        One for each class against the rest.

    Returns
    -------
    low, high : float
    """
    areas, observed = np.transpose([ranking.roc_auc() for ranking in rankings])
    n_positive = np.array([ranking.positives.sum() for ranking in rankings])
    n_negative = np.array([ranking.negatives.sum() for ranking in rankings])
    expected = _auc_variance(areas, n_positive, n_negative)
    ratios = np.divide(observed, expected, np.ones(len(areas)), where=expected > 0)
    n_errors = np.minimum(n_positive, n_negative) * np.minimum(areas, 1 - areas)
    shrunk = (n_errors * ratios + PRIOR_ERRORS) / (n_errors + PRIOR_ERRORS)
    factors = np.maximum(ratios, shrunk) * share_in_mean(len(rankings))
    area = float(areas.mean())

    def excess(true_area: float) -> float:
        """Return a number that is negative inside the interval, and 0 at its ends."""
        variances = _auc_variance(np.array(true_area), n_positive, n_negative)
        return float((true_area - area) ** 2 - Z**2 * factors @ variances)

    inner = float(np.clip(area, _EDGE, 1 - _EDGE))
    low = scipy.optimize.brentq(excess, 0, inner) if area > _EDGE else 0.0
    high = scipy.optimize.brentq(excess, inner, 1) if area < 1 - _EDGE else 1.0
    return low, high


def share_in_mean(n_classes: int) -> float:
    """Return the factor on one class's variance in that of the mean over classes.

    A row that is confused spoils two classes' curves, so their errors go in pairs.
    """
    return min(2, n_classes) / n_classes**2


def _auc_variance(area: Array, n_positive: Array, n_negative: Array) -> Array:
    """Return Hanley and McNeil's variance, made symmetric in the two sizes."""
    half = (n_positive + n_negative) / 2 - 1
    shape = 1 + half * (1 - area) / (2 - area) + half * area / (1 + area)
    return np.asarray(area * (1 - area) * shape / (n_positive * n_negative))
