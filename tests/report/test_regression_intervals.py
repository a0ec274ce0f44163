"""The interval of R², against the delta method on the rows themselves."""

import numpy as np
import pytest

from flwr_svm._metrics.base import Predictions
from flwr_svm._tasks.regression import ErrorScorer
from flwr_svm._utils.labels import check_values

RNG = np.random.default_rng(0)
PREDICTED = RNG.exponential(size=200)
Y = PREDICTED + np.sqrt(PREDICTED) * RNG.normal(size=200)


def scores_of_rows_shifted_by(shift):
    """Score rows that lie so many deviations above the training target's mean."""
    y = check_values(Y + shift, len(Y))
    values = PREDICTED[:, None] + shift
    rows = Predictions(y, np.zeros(len(Y), int), values, np.ones(len(Y)))
    scorer = ErrorScorer(mean=Y.mean(), deviation=1.0)
    return scorer.evaluate(scorer.sums(rows), None)


@pytest.mark.parametrize("shift", [0, -1, 4, 100])
def test_the_interval_does_not_depend_on_the_training_mean(shift):
    errors = (Y - PREDICTED) ** 2
    squares = (Y - Y.mean()) ** 2
    ratio = errors.sum() / squares.sum()
    radius = 1.959964 * np.linalg.norm(errors - ratio * squares) / squares.sum()
    expected = 1 - ratio - radius, 1 - ratio + radius
    assert scores_of_rows_shifted_by(shift).intervals["r2"] == pytest.approx(expected)


def test_there_is_no_interval_where_rounding_would_decide_it():
    scores = scores_of_rows_shifted_by(1e5)
    assert scores.metrics["r2"] is not None
    assert "r2" not in scores.intervals
