"""Probabilities by Platt's sigmoid, as `CalibratedClassifierCV` makes them."""

import numpy as np
import scipy
from scipy.special import expit, log_expit

from .._utils.typing import Array
from .bins import Bins

N_FOLDS, N_BINS = 5, 512


def fit_sigmoids(grid: Bins, histograms: Array) -> Array:
    """Return a slope and an offset for each column of `Bins.histograms`."""
    sigmoids = []
    for values, (others, own) in zip(grid.centres().T, histograms, strict=True):
        sigmoids.append(fit_sigmoid(values, own, others))
    return np.array(sigmoids)


def fit_sigmoid(values: Array, positives: Array, negatives: Array) -> Array:
    """Fit to the rows' weight by value, with Platt's targets just inside 0 and 1."""
    n_positive, n_negative = positives.sum(), negatives.sum()
    sizes = (positives + negatives) / ((n_positive + n_negative) or 1)
    hits = positives * (n_positive + 1) / (n_positive + 2) + negatives / (
        n_negative + 2
    )
    hits = hits / ((n_positive + n_negative) or 1)
    centre = sizes @ values
    scale = np.sqrt(sizes @ (values - centre) ** 2) or 1.0
    terms = np.column_stack([(values - centre) / scale, np.ones(len(values))])

    def loss(line: Array) -> tuple[float, Array]:
        odds = terms @ line
        value = -hits @ log_expit(odds) - (sizes - hits) @ log_expit(-odds)
        return value, terms.T @ (sizes * expit(odds) - hits)

    start = [0, np.log((n_positive + 1) / (n_negative + 1))]
    slope, offset = scipy.optimize.minimize(
        loss, start, jac=True, method="L-BFGS-B", tol=1e-14
    ).x
    return np.array([slope / scale, offset - slope * centre / scale])


def log_probabilities(sigmoids: Array, values: Array) -> Array:
    """Return one column for each class. Several classes' sigmoids are normalised."""
    odds = values * sigmoids[:, 0] + sigmoids[:, 1]
    logs = log_expit(np.hstack([-odds, odds]) if len(sigmoids) == 1 else odds)
    return np.asarray(logs - np.logaddexp.reduce(logs, axis=1, keepdims=True))
