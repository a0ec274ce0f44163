"""The exact method against a central fit."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from helpers import SPLITS, assert_same_model, blobs
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, NuSVC

from flwr_svm import FederatedSVC, Tuning, load_model
from flwr_svm._svm import solver as _solver
from flwr_svm._svm.params import Params
from flwr_svm._svm.rows import WeightedRows
from flwr_svm._utils.labels import Labels

TIGHT = {"tol": 1e-6, "decision_function_shape": "ovo"}


def check(estimator, X, y, sites, **options):
    clf = FederatedSVC(estimator, **options).fit(X, y, sites=sites)
    central = clone(estimator).fit(X, y)
    assert clf.report_.certified, clf.report_
    assert_same_model(clf, central, X)
    assert_same_model(clf.model_.to_sklearn(), central, X)
    return clf


def test_a_problem_small_enough_to_solve_by_hand():
    # The widest gap is between 1 and 3, so f(x) = x - 2.
    X, y = [[0], [1], [3], [7]], ["no", "no", "yes", "yes"]
    clf = FederatedSVC(SVC(kernel="linear", C=100)).fit(X, y, sites=list("aabb"))
    assert clf.decision_function([[0], [2], [5]]) == pytest.approx([-2, 0, 3], abs=1e-3)
    assert clf.model_.support_vectors_.tolist() == [[1], [3]]


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize(
    "estimator",
    [
        SVC(**TIGHT),
        SVC(C=10, class_weight="balanced", **TIGHT),
        SVC(kernel="linear", class_weight={0: 3.0}, **TIGHT),
        SVC(kernel="poly", degree=2, coef0=1, gamma="auto", **TIGHT),
        NuSVC(nu=0.3, **TIGHT),
        NuSVC(nu=0.4, kernel="linear", **TIGHT),
        NuSVC(nu=0.35, kernel="poly", coef0=1, **TIGHT),
    ],
    ids=repr,
)
def test_equals_the_central_fit(estimator, n_classes, split):
    weights = np.linspace(1, 2, n_classes)
    X, y = blobs(400, n_classes, weights=list(weights / weights.sum()))
    repeats = np.random.default_rng(0).integers(60, size=120)
    X, y = np.vstack([X, X[repeats]]), np.append(y, y[repeats])
    clf = check(estimator, X, y, SPLITS[split](y, 6))
    assert clf.report_.rows_disclosed < len(X)


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    n=st.integers(30, 300),
    n_classes=st.integers(2, 4),
    split=st.sampled_from(sorted(SPLITS)),
    n_sites=st.integers(4, 12),
    n_repeats=st.integers(0, 50),
    kernel=st.sampled_from(["rbf", "linear", "poly"]),
    estimator=st.one_of(
        st.builds(
            SVC,
            C=st.sampled_from([0.01, 0.3, 1, 10]),
            class_weight=st.sampled_from([None, "balanced"]),
        ),
        st.builds(NuSVC, nu=st.sampled_from([0.4, 0.5])),
    ),
)
def test_equals_the_central_fit_on_any_split(
    seed, n, n_classes, split, n_sites, n_repeats, kernel, estimator
):
    rng = np.random.default_rng(seed)
    X, y = blobs(n, n_classes, seed, class_sep=1.5)
    rows = np.append(np.arange(n), rng.integers(n, size=n_repeats))
    X, y = X[rows], y[rows]
    estimator.set_params(kernel=kernel, **TIGHT)
    if isinstance(estimator, NuSVC):
        assume(estimator.nu < _solver.largest_nu(np.bincount(y)))
    # There must be one central answer: LIBSVM's can depend on the order of the rows.
    orders = [rng.permutation(len(y)) for _ in range(6)]
    answers = [clone(estimator).fit(X[i], y[i]).decision_function(X) for i in orders]
    assume(np.ptp(answers, axis=0).max() < 2e-4)
    check(estimator, X, y, SPLITS[split](y, n_sites))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("estimator", [SVC(C=0.125), NuSVC(nu=0.5)], ids=repr)
def test_intercept_is_central_when_no_vector_lies_on_the_margin(estimator, seed):
    y = np.arange(40) // 20
    X = np.random.default_rng(seed).normal(size=(40, 1)) + 2.5 * y[:, None]
    check(
        clone(estimator).set_params(kernel="linear", **TIGHT), X, y, np.arange(40) % 2
    )


@pytest.mark.parametrize(
    "estimator",
    [SVC(kernel="sigmoid", gamma=0.02), NuSVC(kernel="sigmoid", gamma=0.02)],
)
def test_sigmoid_converges_without_a_certificate(estimator):
    X, y = blobs(400, 3)
    clf = FederatedSVC(estimator, random_state=0).fit(X, y)
    assert (clf.report_.converged, clf.report_.certified) == (True, False)
    assert "positive semi-definite" in clf.report_.status
    assert np.mean(clf.predict(X) == clone(estimator).fit(X, y).predict(X)) > 0.98


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_intercept_is_central_with_a_tiny_c_and_repeated_rows(class_weight, seed):
    X, y = blobs(80, 4, seed)
    rows = np.append(np.arange(80), np.random.default_rng(seed).integers(20, size=30))
    estimator = SVC(C=0.01, class_weight=class_weight, **TIGHT)
    check(estimator, X[rows], y[rows], np.arange(110) % 3)


def test_indefinite_polynomial_has_no_certificate():
    clf = FederatedSVC(SVC(kernel="poly", coef0=-1), random_state=0).fit(*blobs())
    assert not clf.report_.certified


def test_nu_too_small_for_any_margin_has_no_certificate():
    X, y = blobs(300, flip_y=0.6)
    clf = FederatedSVC(NuSVC(nu=0.1, kernel="linear"), random_state=0).fit(X, y)
    assert not clf.report_.certified
    assert "raise nu" in clf.report_.status


@pytest.mark.parametrize("estimator", [SVC(**TIGHT), NuSVC(**TIGHT)], ids=repr)
def test_sites_of_20_200_and_2000_rows_and_of_one(estimator):
    X, y = blobs(2221)
    check(estimator, X, y, np.repeat(list("abcd"), [1, 20, 200, 2000]))


def test_sites_that_share_only_some_classes():
    X, y = blobs(300, 3)
    check(SVC(**TIGHT), X, y, (y == 2) | ((y == 1) & (np.arange(300) % 2 == 0)))


def test_a_95_to_5_site_trains_at_nu_one_half():
    X, y = blobs(400, flip_y=0)
    sites = np.zeros(400, int)
    sites[np.flatnonzero(y == 0)[:95]] = sites[np.flatnonzero(y == 1)[:5]] = 1
    check(NuSVC(nu=0.5, **TIGHT), X, y, sites)
    pooled = FederatedSVC(NuSVC(nu=0.5), method="pooling").fit(X, y, sites=sites)
    assert pooled.report_.per_round[1].per_site["1"].rows_disclosed > 0
    assert not pooled.report_.failed_sites


@pytest.mark.parametrize("method", ["exact", "pooling"])
def test_infeasible_nu_names_the_largest_valid_value(method):
    X, y = blobs(200)[0], np.repeat([0, 1], [180, 20])
    with pytest.raises(ValueError, match=r"nu=0\.5 is infeasible.*just under 0\.2\."):
        FederatedSVC(NuSVC(), method=method).fit(X, y)
    assert FederatedSVC(NuSVC(nu=0.199), method=method).fit(X, y).report_.rounds > 1


def test_nusvc_ignores_class_weight_as_scikit_learn_does():
    X, y = blobs(weights=[0.7])
    estimator = NuSVC(nu=0.4, class_weight="balanced", **TIGHT)
    check(estimator, X, y, np.arange(300) % 3)
    assert "no effect on NuSVC" in FederatedSVC(estimator).fit(X, y).report_.warnings[0]


def test_equal_rows_with_different_labels_stay_apart():
    X, y = blobs(100)
    X, y = np.vstack([X, X[:30]]), np.append(y, 1 - y[:30])
    check(SVC(**TIGHT), X, y, np.arange(130) % 3)


def test_constant_features():
    X, y = np.full((30, 2), 0.1), np.arange(30) % 3 == 0
    check(SVC(**TIGHT), X, y, np.arange(30) % 4)


def test_zero_weights_never_reach_libsvm():
    X, y = blobs(20)
    rows = WeightedRows(X, Labels.of(y), np.arange(20.0))
    with pytest.raises(ValueError, match="must be positive"):
        _solver.fit_estimator(Params.from_estimator(SVC()), rows)
    with pytest.raises(ValueError, match="class 0 the weight 0"):
        FederatedSVC(SVC(class_weight={0: 0})).fit(X, y)


def test_max_rounds_returns_the_last_model_with_a_warning():
    X, y = blobs(1000)
    with pytest.warns(ConvergenceWarning, match="max_rounds=2"):
        clf = FederatedSVC(max_rounds=2, random_state=0).fit(X, y)
    report = clf.report_
    assert (report.converged, report.certified, report.rounds) == (False, False, 3)
    assert clf.score(X, y) > 0.8


@pytest.mark.parametrize("method", ["exact", "pooling"])
@pytest.mark.parametrize("kernel", ["linear", "poly"])
def test_solver_is_bounded_on_unscaled_features(kernel, method, monkeypatch):
    monkeypatch.setattr(_solver, "MAX_ITERATIONS", 20_000)
    monkeypatch.setattr(_solver, "MIN_PAIR_ITERATIONS", 20_000)
    X, y = blobs(400, flip_y=0.5)
    clf = FederatedSVC(SVC(kernel=kernel, gamma=1), method=method, random_state=0)
    with pytest.warns(ConvergenceWarning, match="StandardScaler"):
        clf.fit(X * [1e4, 1, 1e3, 1], y)
    assert not clf.report_.converged


def test_overflowing_kernel_advises_scaling():
    X, y = blobs()
    with pytest.raises(ValueError, match=r"overflows.*StandardScaler"):
        FederatedSVC(SVC(kernel="poly", gamma=1)).fit(X * 1e10, y)


def test_a_pool_that_would_outgrow_its_limit_stops_the_run():
    X, y = blobs(2000, flip_y=0.3)
    with pytest.warns(ConvergenceWarning, match="max_pool_size=500. Use method='sums'"):
        clf = FederatedSVC(max_pool_size=500, random_state=0).fit(X, y)
    assert 400 < clf.report_.rows_disclosed <= 500
    assert not clf.report_.converged
    needed = FederatedSVC(random_state=0).fit(X, y).report_.rows_disclosed
    clf = FederatedSVC(max_pool_size=needed + 100, random_state=0).fit(X, y)
    assert clf.report_.certified
    with pytest.raises(ValueError, match="1,000 rows support vectors"):
        FederatedSVC(NuSVC(), max_pool_size=500).fit(X, y)


@pytest.mark.parametrize("limit", [3, 30, 70, 150])
@pytest.mark.parametrize("estimator", [SVC(), NuSVC(nu=0.001)], ids=repr)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_seeds_keep_to_the_pools_limit(estimator, limit):
    X, y = blobs(2000, 3, flip_y=0.3)
    clf = FederatedSVC(estimator, max_pool_size=limit, n_sites=20, random_state=0)
    report = clf.fit(X, y).report_
    assert limit / 2 <= report.rows_disclosed <= limit
    assert not report.certified
    assert list(clf.classes_) == [0, 1, 2]


@pytest.mark.parametrize("limit", [40, 200])
def test_the_exact_search_keeps_to_the_pools_limit(limit):
    tune = Tuning({"C": [1, 10]}, method="exact")
    clf = FederatedSVC(tune=tune, max_pool_size=limit, random_state=0)
    with pytest.warns(ConvergenceWarning, match=f"max_pool_size={limit}"):
        report = clf.fit(*blobs(2000, 3, flip_y=0.3)).report_
    assert report.rows_disclosed <= limit
    assert not report.certified
    assert "The search reached max_pool_size" in report.warnings[0]


@pytest.mark.parametrize("offset", [1e4, 1e7, 1e9])
@pytest.mark.parametrize("estimator", [SVC(**TIGHT), NuSVC(**TIGHT)], ids=repr)
def test_rows_far_from_the_origin_give_the_model_of_centred_ones(estimator, offset):
    X, y = blobs(1500, 3)
    far = X + offset
    clf = FederatedSVC(estimator, random_state=0).fit(far, y)
    expected = estimator.fit(far - offset, y).decision_function(far - offset)
    assert clf.report_.certified
    for model in (clf, clf.model_.to_sklearn()):
        assert model.decision_function(far) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize("break_ties", [False, True])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_an_exact_tie_falls_as_in_scikit_learn(n_classes, break_ties, kernel):
    X, y = [[-1], [1], [9]][:n_classes], [0, 1, 2][:n_classes]
    estimator = SVC(kernel=kernel, break_ties=break_ties)
    clf = FederatedSVC(estimator).fit(X, y, sites=y)
    assert clf.predict([[0]]) == estimator.fit(X, y).predict([[0]])
    assert_same_model(clf, estimator, [[0]])


@pytest.mark.parametrize("method", ["exact", "sums"])
def test_a_column_that_differs_only_by_rounding_is_constant(method, exact_sums):
    X, y = blobs(400)
    sites = np.arange(400) % 2
    noisy = np.column_stack([X, np.where(sites, 0.3, 0.1 + 0.2)])
    clf = FederatedSVC(SVC(**TIGHT), method=method, preprocess=method == "exact")
    clf.fit(noisy, y, sites=sites)
    central = make_pipeline(StandardScaler(), SVC(**TIGHT)).fit(noisy, y)
    if method == "sums":
        central = clone(clf).fit(noisy.round(9), y, sites=sites)
    assert_same_model(clf, central, noisy + 1e-9)


@pytest.mark.parametrize("method", ["exact", "pooling", "sums"])
@pytest.mark.parametrize("container", [list, pd.Series])
def test_a_labels_length_costs_nothing_a_row(container, method, tmp_path):
    X, codes = blobs(3000, flip_y=0.2)
    names = ["well", "x" * 20_000]
    y = container([names[code] for code in codes])
    # Many landmarks would take more memory than the labels may.
    options = {"method": method, "n_landmarks": 32 if method == "sums" else None}
    tracemalloc.start()
    clf = FederatedSVC(**options, random_state=0).fit(X, y, eval_set=(X, y))
    clf.model_.save(tmp_path / "model.npz")
    predicted = load_model(tmp_path / "model.npz").predict(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3000 * 20_000 * 4 / 3
    short = FederatedSVC(**options, random_state=0).fit(X, codes)
    assert predicted.tolist() == [names[code] for code in short.predict(X)]
