"""Folds by person, intervals that count people, and validation after a search."""

import numpy as np
import pytest
from helpers import Node, blobs, decoded_requests, run
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.preprocessing import scale
from sklearn.svm import SVC, SVR

from flwr_svm import FederatedSVC, FederatedSVR, FedSVM, Tuning
from flwr_svm._federation.folds import assign_folds


def visits(seed, n_people=90):
    """Four nearly equal rows to a person, and random labels."""
    rng = np.random.default_rng(seed)
    groups = np.arange(n_people).repeat(4)
    X = rng.normal(size=(n_people, 6))[groups] + rng.normal(0, 0.1, (len(groups), 6))
    return X, rng.integers(2, size=n_people)[groups], groups


def answers(seed=0):
    """Yes/no columns, so that many people have equal rows."""
    rng = np.random.default_rng(seed)
    X = rng.integers(2, size=(400, 4)).astype(float)
    return X, (X[:, :3].sum(axis=1) + rng.logistic(size=400) > 1.5).astype(int)


def folds_at_one_site(y, n_folds, groups=None):
    return PredefinedSplit(assign_folds(y, n_folds, np.zeros(2, int), 1, groups))


@given(
    st.lists(st.tuples(st.integers(-1, 2), st.integers(0, 15)), max_size=80),
    st.integers(1, 6),
)
def test_a_person_has_one_fold_and_no_fold_a_small_part_of_a_class(rows, min_rows):
    codes, groups = np.array(rows, int).reshape(-1, 2).T
    folds = assign_folds(codes, 5, np.array([0, 3, 1]), min_rows, groups)
    assert np.array_equal(folds < 0, codes < 0)
    for person in np.unique(groups):
        assert len(set(folds[(groups == person) & (codes >= 0)])) <= 1
    for code in range(3):
        _, sizes = np.unique(folds[codes == code], return_counts=True)
        assert len(sizes) <= 1 or sizes.min() >= min_rows


def test_people_are_spread_evenly_by_class():
    _, y, groups = visits(0)
    folds = assign_folds(y, 5, np.array([0, 0]), 5, groups)
    for label in (0, 1):
        assert np.ptp(np.bincount(folds[y == label], minlength=5)) <= 4


@pytest.mark.parametrize(
    "options",
    [
        {"method": "exact"},
        {"method": "pooling"},
        {"method": "sums", "n_landmarks": 60},
        {"tune": Tuning({"C": [1, 100]}, method="exact")},
    ],
    ids=str,
)
def test_recognising_people_earns_no_score(options):
    """One table's AUC has a deviation of 0.06, so four are averaged."""
    options = options | {"validation": "cv", "probability": True, "n_sites": 3}
    clf = FederatedSVC(SVC(C=10), random_state=0, **options)
    X, y, _ = visits(0)
    assert clf.fit(X, y).report_.validation["cv"]["roc_auc"] > 0.8
    assert clf.report_.folds_by_person is False
    areas = []
    for X, y, groups in map(visits, range(4)):
        areas.append(clf.fit(X, y, groups=groups).report_.validation["cv"]["roc_auc"])
        assert clf.report_.folds_by_person
        assert np.abs(clf.predict_proba(X) - 0.5).mean() < 0.2
    assert np.mean(areas) == pytest.approx(0.5, abs=0.09)


def test_a_sites_own_model_keeps_people_together_too():
    X, y, groups = visits(0)
    clf = FederatedSVC(SVC(C=100), validation="each-site-alone", n_sites=1)
    (own,) = clf.fit(X, y, groups=groups).report_.validation["each-site-alone"].values()
    low, high = own["intervals"]["roc_auc"]
    assert low < 0.5 < high


@pytest.mark.parametrize("is_weighted", [False, True])
def test_equal_rows_of_different_people_are_dealt_apart(is_weighted):
    X, y = answers()
    weights = np.random.default_rng(0).uniform(0.2, 3, len(y)) if is_weighted else None
    svc = SVC(gamma=1, tol=1e-6)
    clf = FederatedSVC(svc, validation="cv", n_sites=1).fit(X, y, sample_weight=weights)
    predicted = cross_val_predict(
        svc, X, y, cv=folds_at_one_site(y, 5), params={"sample_weight": weights}
    )
    accuracy = clf.report_.validation["cv"]["accuracy"]
    assert accuracy == pytest.approx(np.mean(predicted == y), abs=0.005)


@pytest.mark.parametrize("has_groups", [False, True])
def test_the_exact_search_scores_as_a_central_one_on_the_same_folds(has_groups):
    X, y, groups = visits(1) if has_groups else (*answers(), None)
    svc = SVC(tol=1e-6)
    tuning = Tuning({"C": [0.3, 3], "gamma": [0.5]}, method="exact")
    clf = FederatedSVC(svc, tune=tuning, n_sites=1).fit(X, y, groups=groups)
    folds = folds_at_one_site(y, 3, groups)
    for candidate in clf.report_.tuning.candidates:
        central = SVC(tol=1e-6, **candidate.params)
        hits = cross_val_predict(central, X, y, cv=folds) == y
        assert candidate.score == pytest.approx(hits.mean())


def test_each_fold_is_scored_by_the_winner_of_the_others():
    optimism = [check_nested_accuracy(seed) for seed in range(4)]
    assert np.mean(optimism) > 0.01


def check_nested_accuracy(seed):
    """Compare with scikit-learn, and return by how much the best score is higher."""
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(120, 5)), rng.integers(2, size=120)
    grid = {"C": [0.5, 1, 2], "gamma": [0.3, 0.6, 1.2]}
    strategy = FedSVM(SVC(tol=1e-6), tune=Tuning(grid, method="exact"), validation="cv")
    run(strategy, [Node(X, y, "a"), Node(X[:0], y[:0], "b")])
    report = strategy.report_

    split = folds_at_one_site(y, 3)
    alive = [each for each in report.tuning.candidates if not each.pruned_in]
    hits = np.array(
        [
            cross_val_predict(SVC(tol=1e-6, **c.params), X, y, cv=split) == y
            for c in alive
        ]
    )
    n_right = sum(
        hits[hits[:, others].sum(axis=1).argmax(), fold].sum()
        for others, fold in split.split()
    )
    # The pool may lack a row of a candidate that lost overall, which can turn one.
    assert abs(round(report.validation["cv"]["accuracy"] * len(y)) - n_right) <= 1
    assert (report.is_nested, report.n_folds) == (True, 3)
    assert not any("optimistic" in note for note in report.warnings)
    return report.tuning.best_score - n_right / len(y)


def test_after_a_search_by_sums_the_score_is_near_a_central_one():
    X, y = blobs(600, flip_y=0.15)
    grid = {"C": [0.3, 3], "gamma": [0.1, 0.5]}
    clf = FederatedSVC(method="sums", tune=grid, n_landmarks=24, validation="cv")
    report = clf.fit(X, y, sites=np.arange(600) % 3).report_
    central = SVC(**clf.best_params_)
    values = cross_val_predict(central, scale(X), y, cv=3, method="decision_function")
    assert report.is_nested
    expected = roc_auc_score(y, values)
    assert report.validation["cv"]["roc_auc"] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("task", ["classes", "numbers"])
def test_copies_of_each_persons_row_do_not_narrow_an_interval(task):
    X, y = blobs(200, flip_y=0.3)
    sites = np.arange(200) % 2
    copies = np.arange(200).repeat(4)
    if task == "classes":
        once, four = (FederatedSVC(SVC(C=C), validation="cv") for C in (1, 0.25))
    else:
        y = y + X[:, 0]
        once, four = (FederatedSVR(SVR(C=C), validation="cv") for C in (1, 0.25))
    once.fit(X, y, sites=sites, groups=np.arange(200))
    four.fit(X[copies], y[copies], sites=sites[copies], groups=copies)
    expected, found = (each.report_.validation["cv"] for each in (once, four))
    assert found["n_rows"] == 800
    assert found["intervals"].keys() == expected["intervals"].keys()
    for name, ends in expected["intervals"].items():
        assert np.ptp(found["intervals"][name]) == pytest.approx(np.ptp(ends), rel=0.03)


def test_the_rows_of_a_site_that_gave_no_folds_are_not_scored():
    X, y = blobs(300)

    def drop_folds(server_round, message):
        if "shares.5" in message:
            raise ConnectionError("the line is down")

    nodes = [Node(X[i::3], y[i::3], f"s{i}") for i in range(3)]
    nodes[0].tamper = drop_folds
    run(strategy := FedSVM(validation="cv"), nodes)
    assert strategy.report_.validation["cv"]["n_rows"] == 200
    assert any("lacks the rows of ['s0']" in note for note in strategy.report_.warnings)
    asked = [type(query).__name__ for _, query in decoded_requests(nodes[0])]
    assert "FoldScores" not in asked
