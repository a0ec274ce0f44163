"""Probabilities by Platt's sigmoid, as `CalibratedClassifierCV` makes them."""

import numpy as np
import scipy
from scipy.special import expit, log_expit

from .._utils.typing import Array
from .bins import Bins

N_FOLDS = 5
N_BINS = 512
_TOLERANCE = 1e-14


def fit_sigmoids(bins: Bins, histograms: Array) -> Array:
    """Fit a sigmoid to each column of decision values.

    Parameters
    ----------
    bins : Bins
        The bins of the histograms.
    histograms : ndarray of shape (n_columns, 2, n_bins)
        The total of `bins.histograms` over all sites.

    Returns
    -------
    sigmoids : ndarray of shape (n_columns, 2)
        Each column's slope and offset.
    """
    sigmoids = []
    for values, (negatives, positives) in zip(
        bins.centres().T, histograms, strict=True
    ):
        sigmoids.append(fit_sigmoid(values, positives, negatives))
    return np.array(sigmoids)


def fit_sigmoid(values: Array, positives: Array, negatives: Array) -> Array:
    """Fit Platt's sigmoid to binned decision values.

    Parameters
    ----------
    values : ndarray of shape (n_bins,)
        The decision value of each bin.
    positives, negatives : ndarray of shape (n_bins,)
        The weight in each bin of the class's rows, and of the others.

    Returns
    -------
    sigmoid : ndarray of shape (2,)
        The slope and offset. The probability is `expit(slope * value + offset)`.
    """
    n_positive = positives.sum()
    n_negative = negatives.sum()
    total = (n_positive + n_negative) or 1
    weights = (positives + negatives) / total
    # Platt's targets lie just inside 0 and 1, which keeps the slope finite.
    from_positives = positives * (n_positive + 1) / (n_positive + 2)
    from_negatives = negatives / (n_negative + 2)
    targets = (from_positives + from_negatives) / total

    centre = weights @ values
    scale = np.sqrt(weights @ (values - centre) ** 2) or 1.0
    design = np.column_stack([(values - centre) / scale, np.ones(len(values))])

    def loss_and_gradient(coef: Array) -> tuple[float, Array]:
        logits = design @ coef
        loss = -targets @ log_expit(logits) - (weights - targets) @ log_expit(-logits)
        return loss, design.T @ (weights * expit(logits) - targets)

    start = [0, np.log((n_positive + 1) / (n_negative + 1))]
    slope, offset = scipy.optimize.minimize(
        loss_and_gradient, start, jac=True, method="L-BFGS-B", tol=_TOLERANCE
    ).x
    return np.array([slope / scale, offset - slope * centre / scale])


def log_probabilities(sigmoids: Array, values: Array) -> Array:
    """Turn decision values into log-probabilities.

    Parameters
    ----------
    sigmoids : ndarray of shape (n_columns, 2)
        Each column's slope and offset.
    values : ndarray of shape (n_rows, n_columns)
        Decision values.

    Returns
    -------
    log_proba : ndarray of shape (n_rows, n_classes)
        Normalised, so that each row's probabilities add up to 1.
    """
    logits = values * sigmoids[:, 0] + sigmoids[:, 1]
    if len(sigmoids) == 1:
        logits = np.hstack([-logits, logits])
    log_proba = log_expit(logits)
    return np.asarray(log_proba - np.logaddexp.reduce(log_proba, axis=1, keepdims=True))
