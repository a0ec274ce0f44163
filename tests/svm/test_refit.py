"""Refitting a pool that has grown, without solving it afresh."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import SPLITS, assert_same_model, blobs
from sklearn.datasets import make_classification
from sklearn.svm import SVC

from flwr_svm import FederatedSVC
from flwr_svm._svm import dual, refit, working_set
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


def assert_is_central(solution, estimator, rows):
    central = estimator.fit(rows.X, rows.y.values(), rows.sample_weight)
    assert_same_model(solution.svm, central, rows.X)
    np.testing.assert_allclose(solution.margins, solution.svm.margins(rows), atol=1e-8)


@pytest.fixture
def no_fresh_fit(monkeypatch):
    monkeypatch.setattr(working_set, "MAX_WORKING_SHARE", 1)
    monkeypatch.setattr(working_set.PairProblem, "_fit_afresh", lambda self: False)


@pytest.mark.usefixtures("no_fresh_fit")
@pytest.mark.parametrize("sample_size", [100, 600])
@pytest.mark.parametrize("n_earlier", [100, 1490])
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_working_sets_end_at_a_weighted_central_fit(
    estimator, n_classes, n_earlier, sample_size, monkeypatch
):
    monkeypatch.setattr(working_set, "SAMPLE_SIZE", sample_size)
    params, rows, earlier = problem(estimator, n_classes, n_earlier)
    assert_is_central(refit.refit(params, rows, earlier), estimator, rows)


@pytest.mark.usefixtures("no_fresh_fit")
@pytest.mark.parametrize("factor", [0.9, 3])
def test_working_sets_follow_a_change_in_a_class_weight(factor):
    params, rows, earlier = problem(ESTIMATORS[0], 2, 1400)
    weights = rows.sample_weight * np.where(rows.y.codes, factor, 1)
    rows = WeightedRows(rows.X, rows.y, weights)
    assert_is_central(refit.refit(params, rows, earlier), ESTIMATORS[0], rows)


@pytest.mark.usefixtures("no_fresh_fit")
def test_a_hard_margin_keeps_its_small_coefficients():
    X = np.random.default_rng(0).normal(size=(1500, 4))
    y = X[:, 0] > 0
    X[:, 0] += 0.1 * y
    rows = WeightedRows(X, Labels.of(y), np.ones(len(y)))
    estimator = SVC(C=1e10, gamma=0.3, tol=1e-6)
    params = Params.from_estimator(estimator)
    solution = refit.refit(params, rows, solve(params, rows[:1000]))
    assert solution.alpha[solution.alpha > 0].min() < 1e-9 * estimator.C
    assert_is_central(solution, estimator, rows)


@pytest.mark.parametrize("limit", ["MAX_VARIABLES", "MAX_WORKING_SHARE"])
def test_beyond_a_limit_the_pair_is_fitted_afresh(limit, monkeypatch):
    monkeypatch.setattr(working_set, limit, 0)
    monkeypatch.delattr(working_set, "_gram")
    params, rows, earlier = problem(ESTIMATORS[0], 2, 1000)
    assert_is_central(refit.refit(params, rows, earlier), ESTIMATORS[0], rows)


def test_passes_that_cannot_reach_tol_come_to_an_end(monkeypatch):
    passes = []
    monkeypatch.setattr(
        working_set.PairProblem, "_optimise", lambda *_: passes.append(1) or True
    )
    params, rows, earlier = problem(ESTIMATORS[0], 2, 1400)
    assert_is_central(refit.refit(params, rows, earlier), ESTIMATORS[0], rows)
    assert 1 < len(passes) < 20


@pytest.mark.parametrize(
    "estimator", [SVC(C=1e9), SVC(class_weight={0: 1, 1: 1e9})], ids=repr
)
def test_a_large_run_with_a_hard_margin_is_certified(estimator):
    X, y = make_classification(3000, 20, n_informative=10, random_state=0)
    clf = FederatedSVC(estimator, n_sites=4, random_state=0).fit(X, y)
    assert clf.report_.certified
    assert_same_model(clf, estimator.fit(X, y), X, atol=0.02)


def test_a_working_set_that_cannot_restore_the_balance_is_not_trusted():
    params, rows, earlier = problem(ESTIMATORS[0], 2, 1490)
    weights = rows.sample_weight * np.where(rows.y.codes, 0.2, 1)
    rows = WeightedRows(rows.X, rows.y, weights)
    assert_is_central(refit.refit(params, rows, earlier), ESTIMATORS[0], rows)


def test_a_solution_with_other_rows_or_parameters_is_no_start():
    params, rows, earlier = problem(ESTIMATORS[0], 2, 1200)
    assert refit.refit(params, rows[1:], earlier) is None
    assert refit.refit(replace(params, gamma=0.31), rows, earlier) is None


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
    solution = refit.refit(params, rows, earlier)
    assert_is_central(solution, estimator, rows)
    is_same = solution.svm.intercept == earlier.svm.intercept
    assert 0.5 < is_same.mean() < 1


def test_margins_by_class_are_those_of_one_pass(monkeypatch):
    _, rows, solution = problem(ESTIMATORS[1], 8, 600)
    margins = []
    for cells in (0, np.inf):
        monkeypatch.setattr(dual, "MIN_CLASS_CELLS", cells)
        margins.append(solution.svm.margins(rows))
    np.testing.assert_allclose(*margins, atol=1e-9)
