"""A classifier's scores from counts with Gaussian noise, with intervals.

A score is computed from the counts as they are, negative ones included, since clipping
them would bias it. Its interval comes from a parametric bootstrap, which draws both
the people and the noise anew.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..._metrics.base import Scores
from ..._metrics.classification import AREAS, positive_codes
from ..._utils.typing import Array

N_DRAWS = 2000
_MIN_DRAWS = 200
_MAX_DRAWN_CELLS = 2**22
_LEVEL = 0.95
_LOWEST = {"cohen_kappa": -1.0}  # Every other score is at least 0.
_NAMES = (
    "accuracy",
    "balanced_accuracy",
    "cohen_kappa",
    "f1_macro",
    "sensitivity",
    "specificity",
)

# From tables of counts, on the last two axes, to each score by name.
Statistics = Callable[[Array], dict[str, Array]]


def scores_from_histograms(
    counts: Array, n_negative_bins: int, deviation: float, positive: int | None
) -> Scores:
    """Score a model of two classes.

    Parameters
    ----------
    counts : ndarray of shape (2, n_bins)
        The noisy counts of each class, by rising decision value.
    n_negative_bins : int
        So many of the bins are those in which the first class is predicted.
    deviation : float
        That of the noise in each count.
    positive : int or None
        The index of the class of interest. None stands for the second.

    Returns
    -------
    scores : Scores
    """

    def statistics(tables: Array) -> dict[str, Array]:
        sides = np.split(tables, [n_negative_bins], axis=-1)
        confusion = np.stack([side.sum(axis=-1) for side in sides], axis=-1)
        return _rates(confusion, positive) | {"roc_auc": _roc_auc(tables)}

    # The order within a bin is unknown. What that hides grows as the square of the
    # share of pairs that are tied, and is at most half of it.
    tied = float(np.prod(_shares(np.maximum(counts, 0)), axis=0).sum())
    biases = {"roc_auc": min(tied**2, tied / 2)}
    scores = _bootstrapped(counts, deviation, statistics, biases)
    scores.leave_out("the noisy histogram is too coarse for it", "average_precision")
    return scores


def scores_from_confusion(
    counts: Array, deviation: float, positive: int | None
) -> Scores:
    """Score a model of three or more classes.

    Parameters
    ----------
    counts : ndarray of shape (n_classes, n_classes)
        The noisy counts, by true and predicted class.
    deviation : float
        That of the noise in each count.
    positive : int or None
        The index of the class of interest. None stands for the mean over all.

    Returns
    -------
    scores : Scores
    """
    scores = _bootstrapped(counts, deviation, partial(_rates, positive=positive), {})
    reason = "with over two classes, method='private' counts only the predictions"
    scores.leave_out(reason, *AREAS)
    return scores


def _bootstrapped(
    counts: Array, deviation: float, statistics: Statistics, biases: dict[str, float]
) -> Scores:
    """Return the scores, each with an interval that is symmetric until it is cut.

    A score's interval allows for its entry in `biases`, in either direction.
    """
    scores = Scores(n_rows=max(0, round(counts.sum())))
    sizes = counts.sum(axis=1)
    is_drowned = sizes < max(1.0, deviation * np.sqrt(counts.shape[1]))
    if is_drowned.all():
        scores.leave_out("the held-out rows are too few for the noise", *_NAMES, *AREAS)
        return scores

    expected = _plausible_counts(counts)
    rng = np.random.default_rng(0)  # It draws no noise that protects anyone.
    n_draws = int(np.clip(_MAX_DRAWN_CELLS // counts.size, _MIN_DRAWS, N_DRAWS))
    shape = n_draws, *counts.shape
    drawn = statistics(rng.poisson(expected, shape) + rng.normal(0, deviation, shape))
    truths = statistics(expected)
    for name, estimate in statistics(counts).items():
        errors = drawn[name] - truths[name]
        bias = biases.get(name, 0.0)
        radius = float(np.quantile(np.abs([errors - bias, errors + bias]), _LEVEL))
        lowest = _LOWEST.get(name, 0.0)
        value = float(np.clip(estimate, lowest, 1))
        scores.metrics[name] = value
        scores.intervals[name] = max(lowest, value - radius), min(1.0, value + radius)
    if is_drowned.any():
        by_class = scores.metrics.keys() - {"accuracy"}
        reason = "a class has too few held-out rows for the noise"
        scores.leave_out(reason, *sorted(by_class | set(AREAS)))
        scores.intervals = {"accuracy": scores.intervals["accuracy"]}
    return scores


def _plausible_counts(counts: Array) -> Array:
    """Return positive counts near the noisy ones, with about their total by class."""
    # Two more rows a class keep an interval's width where no row is misclassified.
    padded = np.maximum(counts, 0) + 2 / counts.shape[1]
    return np.asarray(_shares(padded) * _at_least_one(counts.sum(axis=1))[:, None])


def _roc_auc(histograms: Array) -> Array:
    negatives, positives = np.moveaxis(_shares(histograms), -2, 0)
    below = np.cumsum(negatives, axis=-1) - negatives / 2
    return np.asarray((positives * below).sum(axis=-1))


def _rates(confusion: Array, positive: int | None) -> dict[str, Array]:
    """Return the scores of confusion matrices, which lie on the last two axes."""
    correct = np.diagonal(confusion, axis1=-2, axis2=-1)
    true = confusion.sum(axis=-1)
    predicted = confusion.sum(axis=-2)
    total = _at_least_one(true.sum(axis=-1, keepdims=True))
    recall = correct / _at_least_one(true)
    specificity = 1 - (predicted - correct) / _at_least_one(total - true)
    accuracy = (correct / total).sum(axis=-1)
    chance = (true * predicted / total**2).sum(axis=-1)
    codes = positive_codes(positive, confusion.shape[-1])
    return {
        "accuracy": accuracy,
        "balanced_accuracy": recall.mean(axis=-1),
        "cohen_kappa": (accuracy - chance) / np.maximum(1 - chance, 1 / total[..., 0]),
        "f1_macro": (2 * correct / _at_least_one(true + predicted)).mean(axis=-1),
        "sensitivity": recall[..., codes].mean(axis=-1),
        "specificity": specificity[..., codes].mean(axis=-1),
    }


def _shares(counts: Array) -> Array:
    return np.asarray(counts / _at_least_one(counts.sum(axis=-1, keepdims=True)))


def _at_least_one(sizes: Array) -> Array:
    """Keep a noisy denominator positive."""
    return np.asarray(np.maximum(sizes, 1))
