"""The calibration slope and intercept of a binary classifier's probabilities."""

import numpy as np
import scipy
from scipy.special import expit, logit

from .._utils.typing import Array
from .base import Scores
from .bins import Bins, Ranking

SLOPE = "calibration_slope"
INTERCEPT = "calibration_intercept"

_MAX_NEWTON_STEPS = 100
_TOLERANCE = 1e-10
_MAX_LOGIT = 36.0  # Beyond it, a probability rounds to 1.


def predicted_logits(bins: Bins, ranking: Ranking, code: int, sigmoid: Array) -> Array:
    """Return the log-odds that the model gives one of two classes, by bin.

    Parameters
    ----------
    bins : Bins
    ranking : Ranking
        Of that class.
    code : int
        Its index.
    sigmoid : ndarray of shape (2,)
        The slope and offset of the model's calibration.

    Returns
    -------
    logits : ndarray of shape (n_filled,)
    """
    slope, offset = sigmoid
    logits = slope * bins.values_in(ranking.bins) + offset
    sign = 1 if code else -1  # The sigmoid is about the second class.
    return np.asarray(np.clip(sign * logits, -_MAX_LOGIT, _MAX_LOGIT))


def enter_calibration(scores: Scores, ranking: Ranking, logits: Array) -> None:
    """Record the calibration slope and intercept, with Wald's intervals.

    The slope is that of a logistic regression of the class on the predicted log-odds,
    and is ideally 1. The intercept is that of the same regression with the slope held
    at 1, and is ideally 0.

    Parameters
    ----------
    scores : Scores
        Where to record them.
    ranking : Ranking
        It has both positive and negative rows.
    logits : ndarray of shape (n_filled,)
        The predicted log-odds in each of its bins.
    """
    of_positives = logits[ranking.positives > 0]
    of_negatives = logits[ranking.negatives > 0]
    is_separated = (
        of_positives.min() >= of_negatives.max()
        or of_negatives.min() >= of_positives.max()
    )
    if is_separated:
        scores.leave_out("the classes' probabilities do not overlap", SLOPE)
    else:
        scores.enter(SLOPE, *_slope(ranking, logits), high=np.inf, low=-np.inf)
    scores.enter(INTERCEPT, *_intercept(ranking, logits), high=np.inf, low=-np.inf)


def _slope(ranking: Ranking, logits: Array) -> tuple[float, float]:
    """Return the slope and its variance, by Newton's method."""
    sizes = ranking.positives + ranking.negatives
    scale = logits.std()
    design = np.column_stack([(logits - logits.mean()) / scale, np.ones(len(logits))])
    coef = np.zeros(2)
    for _ in range(_MAX_NEWTON_STEPS):
        proba = expit(design @ coef)
        covariance = np.linalg.pinv((design.T * sizes * proba * (1 - proba)) @ design)
        step = covariance @ design.T @ (ranking.positives - sizes * proba)
        coef += step
        if np.abs(step).max() < _TOLERANCE:
            break
    return float(coef[0] / scale), float(covariance[0, 0] / scale**2)


def _intercept(ranking: Ranking, logits: Array) -> tuple[float, float]:
    """Return the shift that predicts as many positives as are, and its variance."""
    sizes = ranking.positives + ranking.negatives
    n_positive = ranking.positives.sum()

    def excess(shift: float) -> float:
        return float(sizes @ expit(logits + shift) - n_positive)

    centre = logit(n_positive / sizes.sum())
    reach = _MAX_LOGIT + 1
    shift = scipy.optimize.brentq(excess, centre - reach, centre + reach)
    information = sizes @ (expit(logits + shift) * expit(-logits - shift))
    return float(shift), float(1 / information)
