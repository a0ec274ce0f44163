"""Refitting a pool that has grown, without solving it afresh."""

import numpy as np
import pytest
from helpers import SPLITS, assert_same_model, blobs
from sklearn.svm import SVC

from flwr_svm import FederatedSVC
from flwr_svm._svm import dual, refit
from flwr_svm._svm.pairs import refit_pairs
from flwr_svm._svm.params import Params
from flwr_svm._svm.rows import WeightedRows
from flwr_svm._svm.solver import solve
from flwr_svm._utils.labels import Labels

ESTIMATORS = [
    SVC(tol=1e-6, gamma=0.3, C=0.3),
    SVC(tol=1e-6, gamma=0.1, C=10),
    SVC(tol=1e-6, gamma=1.0, kernel="linear"),
    SVC(tol=1e-6, gamma=0.1, kernel="poly", coef0=1),
]


def problem(estimator, n_classes, n_earlier):
    """Return parameters, rows, and the solution on the first `n_earlier` rows."""
    X, y = blobs(1500, n_classes, flip_y=0.2)
    weights = np.random.default_rng(0).choice([0.5, 1, 3], len(y))
    rows = WeightedRows(X, Labels.of(y), weights)
    params = Params.from_estimator(estimator)
    return params, rows, solve(params, rows[:n_earlier])


@pytest.mark.parametrize("n_earlier", [100, 1490])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_refit_equals_a_weighted_central_fit(
    estimator, n_classes, n_earlier, monkeypatch
):
    monkeypatch.setattr(refit, "MAX_SINGLE_SHARE", 1)
    params, rows, earlier = problem(estimator, n_classes, n_earlier)
    solution = refit.refit(params, rows, earlier)
    central = estimator.fit(rows.X, rows.y.values(), rows.sample_weight)
    assert_same_model(solution.svm, central, rows.X)
    assert solution.estimator.shape_fit_[0] < len(rows)
    np.testing.assert_allclose(solution.margins, solution.svm.margins(rows), atol=1e-8)


def test_refit_keeps_to_its_memory_limit(monkeypatch):
    monkeypatch.setattr(refit, "MAX_KERNEL_BYTES", 1000)
    assert refit.refit(*problem(ESTIMATORS[0], 2, 1000)) is None


@pytest.mark.parametrize("split", SPLITS)
def test_a_large_run_with_repeats_and_weights_is_central(split):
    X, y = blobs(4000, 3, flip_y=0.3, weights=[0.6, 0.3])
    X = X.round(1)
    estimator = SVC(tol=1e-6, class_weight="balanced")
    clf = FederatedSVC(estimator).fit(X, y, sites=SPLITS[split](y, 4))
    assert clf.report_.certified
    assert_same_model(clf, estimator.fit(X, y), X)
    assert_same_model(clf.model_.to_sklearn(), estimator, X)


@pytest.mark.parametrize(
    ("n_earlier", "factor"),
    [(1497, 1), (1500, 0.1), (1500, 9)],
    ids=["more rows", "lighter", "heavier"],
)
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_only_the_pairs_that_changed_are_fitted_anew(estimator, n_earlier, factor):
    params, rows, earlier = problem(estimator, 8, n_earlier)
    weights = rows.sample_weight.copy()
    weights[earlier.margins.min(axis=1).argmin()] *= factor
    rows = WeightedRows(rows.X, rows.y, weights)
    solution = refit_pairs(params, rows, earlier)
    central = estimator.fit(rows.X, rows.y.values(), weights)
    assert_same_model(solution.svm, central, rows.X)
    is_same = solution.svm.intercept == earlier.svm.intercept
    assert 0.5 < is_same.mean() < 1


def test_margins_by_class_are_those_of_one_pass(monkeypatch):
    _, rows, solution = problem(ESTIMATORS[1], 8, 600)
    margins = []
    for cells in (0, np.inf):
        monkeypatch.setattr(dual, "MIN_CLASS_CELLS", cells)
        margins.append(solution.svm.margins(rows))
    np.testing.assert_allclose(*margins, atol=1e-9)
