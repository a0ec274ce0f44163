"""The cross-validated searches."""

import numpy as np
import pytest
from helpers import (
    APP_DEFAULTS,
    SPLITS,
    ask,
    assert_same_model,
    blobs,
    fails_in,
    nodes_of,
    run,
    together,
)
from sklearn.base import clone
from sklearn.datasets import load_iris, make_moons
from sklearn.model_selection import GridSearchCV, PredefinedSplit, cross_val_predict
from sklearn.svm import SVC, NuSVC

from flwr_svm import (
    FederatedSVC,
    FedSVM,
    GaussianNoise,
    Privacy,
    SitePolicy,
    SVMClient,
    Tuning,
)
from flwr_svm._app.config import options_from
from flwr_svm._federation.local import assign_folds

X, Y = make_moons(900, noise=0.25, random_state=0)
T, TRUTH = make_moons(3000, noise=0.25, random_state=1)
GRID = {"C": [0.01, 1, 30], "gamma": [0.01, 2, 300]}


def tuning_rounds(report):
    return [record for record in report.per_round if record.stage == "tuning"]


def folds_of(y, first_folds, min_rows=1):
    codes = np.unique(y, return_inverse=True)[1]
    return assign_folds(codes, 3, first_folds, min_rows)


@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (SVC(tol=1e-6), {"C": [0.3, 10], "gamma": [0.1, 1]}),
        (SVC(tol=1e-6, kernel="poly", coef0=1), {"C": [0.1, 1]}),
        (NuSVC(tol=1e-6), {"nu": [0.3, 0.6], "gamma": [0.1, 1]}),
    ],
    ids=["rbf", "poly", "nu"],
)
def test_the_exact_search_scores_as_central_cross_validation(estimator, grid):
    nodes = nodes_of(*blobs(450, 3), 3)
    run(strategy := FedSVM(estimator, tune=Tuning(grid, method="exact")), nodes)
    X, y = together(nodes)
    folds = np.concatenate([folds_of(node.y, [i] * 3) for i, node in enumerate(nodes)])
    tuning = strategy.report_.tuning
    for candidate in tuning.candidates:
        central = clone(estimator).set_params(**candidate.params)
        hits = cross_val_predict(central, X, y, cv=PredefinedSplit(folds)) == y
        if candidate.pruned_in:
            assert hits.mean() < tuning.best_score
        else:
            assert candidate.score == pytest.approx(hits.mean())
    assert strategy.report_.certified
    winner = clone(estimator).set_params(**tuning.best_params).fit(X, y)
    assert_same_model(strategy.model_, winner, X)
    sent = [row for node in nodes for row in node.sent_rows()]
    assert strategy.report_.rows_disclosed == len(sent) == len(set(sent))


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("method", ["exact", "pooling", "sums"])
def test_the_default_search_finds_a_good_cell_and_sends_no_row(method, split):
    clf = FederatedSVC(method=method, tune=GRID).fit(X, Y, sites=SPLITS[split](Y, 4))
    central = GridSearchCV(SVC(), GRID, cv=3).fit(X, Y)
    model = SVC(**clf.best_params_).fit(X, Y) if method == "pooling" else clf
    assert model.score(T, TRUTH) > central.score(T, TRUTH) - 0.015
    rounds = tuning_rounds(clf.report_)
    assert 0 < len(rounds) <= 16
    assert not any(record.rows_sent for record in rounds)
    assert any(candidate.pruned_in for candidate in clf.report_.tuning.candidates)
    assert rounds[-1].bytes_up < max(record.bytes_up for record in rounds) / 2


def test_tuning_discloses_what_the_winner_alone_would():
    tuned = FederatedSVC(tune=True, random_state=0).fit(X, Y)
    plain = FederatedSVC(SVC(**tuned.best_params_), random_state=0).fit(X, Y)
    assert len(tuned.report_.tuning.candidates) == 16
    assert tuned.report_.rows_disclosed == plain.report_.rows_disclosed
    assert "Tuning sends sums" in tuned.report_.privacy
    assert not hasattr(plain, "best_params_")


def test_a_large_grid_takes_no_more_rounds():
    grid = {"C": np.logspace(-2, 2, 60)}
    clf = FederatedSVC(SVC(kernel="linear"), tune=grid, n_sites=2).fit(X, Y)
    assert len(tuning_rounds(clf.report_)) <= 16
    assert set(clf.best_params_) == {"C"}


@pytest.mark.parametrize("search", ["sums", "exact"])
def test_the_score_decides(search, exact_sums):
    X, y = blobs(1500, weights=[0.9], class_sep=0.4)
    estimator, grid = SVC(class_weight="balanced"), {"gamma": [0.1, 30]}
    for scoring in ("accuracy", "balanced_accuracy"):
        tune = Tuning(grid, scoring=scoring, method=search)
        clf = FederatedSVC(estimator, tune=tune, random_state=0).fit(X, y)
        central = GridSearchCV(estimator, grid, scoring=scoring, cv=3).fit(X, y)
        assert clf.best_params_["gamma"] == central.best_params_["gamma"]
        assert clf.best_params_["gamma"] == (30 if scoring == "accuracy" else 0.1)


@pytest.mark.parametrize("estimator", [SVC(), NuSVC()], ids=repr)
def test_small_data_and_the_default_grid(estimator):
    X, y = load_iris(return_X_y=True)
    tune = Tuning(method="sums" if type(estimator) is SVC else "exact")
    clf = FederatedSVC(estimator, tune=tune, random_state=0).fit(X, y)
    assert clf.report_.certified
    cells = [
        {k: [v] for k, v in candidate.params.items()}
        for candidate in clf.report_.tuning.candidates
    ]
    central = GridSearchCV(estimator, cells, cv=3).fit(X, y)
    chosen = central.cv_results_["params"].index(clf.best_params_)
    assert central.cv_results_["mean_test_score"][chosen] > central.best_score_ - 0.04


def test_no_fold_isolates_fewer_rows_than_the_site_allows():
    y = np.repeat([0, 1, 2], [7, 11, 30])
    folds = folds_of(y, [0, 2, 1], min_rows=5)
    sizes = [np.bincount(folds[y == label], minlength=3).tolist() for label in range(3)]
    assert sizes == [[7, 0, 0], [5, 0, 6], [10, 10, 10]]


@pytest.mark.parametrize("search", ["sums", "exact"])
def test_sites_that_fail_or_are_empty(search):
    nodes = nodes_of(X, Y, 4)
    nodes[0].tamper = fails_in({2, 4})
    nodes[1].X, nodes[1].y = X[:0], Y[:0]
    run(strategy := FedSVM(tune=Tuning(GRID, method=search), fraction_fit=0.5), nodes)
    assert strategy.report_.certified
    assert list(strategy.report_.failed_sites) == ["s0"]
    assert strategy.report_.tuning.best_params["gamma"] == 2


@pytest.mark.parametrize("failing_round", [2, 3, 4])
@pytest.mark.parametrize("search", ["sums", "exact"])
def test_one_lost_reply_does_not_skew_the_scores(search, failing_round):
    reports = []
    for rounds in ((), {failing_round}):
        nodes = nodes_of(X, Y, 2, "one-class")
        nodes[1].tamper = fails_in(rounds)
        run(strategy := FedSVM(tune=Tuning(GRID, method=search)), nodes)
        reports.append(strategy.report_.tuning)
    assert reports[1].best_params["gamma"] == reports[0].best_params["gamma"]
    assert reports[1].best_score == pytest.approx(reports[0].best_score, abs=0.01)


def test_scores_that_lack_a_site_say_so():
    nodes = nodes_of(X, Y)
    nodes[0].tamper = fails_in(range(3, 99))
    run(strategy := FedSVM(tune=GRID), nodes)
    assert "may lack the rows of ['s0']" in strategy.report_.warnings[0]


def test_the_exact_search_is_subject_to_the_sites_policy():
    policy = SitePolicy(allow_raw_rows=True, allow_sums=True, max_row_share=0.6)
    assert FederatedSVC(tune=GRID, policy=policy).fit(X, Y).report_.certified
    with pytest.raises(ValueError, match="max_row_share"):
        FederatedSVC(tune=Tuning(GRID, method="exact"), policy=policy).fit(X, Y)


def test_a_search_cannot_get_rows_from_a_site_that_allows_only_sums():
    nodes = nodes_of(X, Y)
    run(FedSVM(tune=Tuning(GRID, method="exact")), nodes, 2)
    client = SVMClient(nodes[0].X, nodes[0].y, "s0", policy=SitePolicy(allow_sums=True))
    reply = ask(client, nodes[0].requests()[-1], method="sums")
    assert list(reply) == ["refusal"]
    assert "allow_raw_rows" in str(reply["refusal"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"tune": {}}, "must give lists of values"),
        ({"tune": "yes"}, "must give lists of values"),
        ({"tune": {"C": []}}, "one or more values"),
        ({"tune": {"C": 10}}, "one or more values"),
        ({"tune": {"C": [1, -1]}}, "C=-1"),
        ({"tune": {"C": [np.nan]}}, "C=nan"),
        ({"tune": {"gamma": [1e30]}}, "scale the features"),
        ({"tune": {"gamma": ["big"]}}, "gamma='big'"),
        ({"tune": {"kernel": ["rbf"]}}, "only 'C', 'nu' and 'gamma'"),
        ({"tune": {"nu": [0.1]}}, "SVC has no such"),
        ({"tune": {"C": range(1, 500)}}, "limit is 1,000"),
        ({"tune": GRID, "estimator": SVC(kernel="linear")}, "linear kernel ignores"),
        ({"estimator": NuSVC()}, "only by the search 'exact'"),
        ({"tune": Tuning(method="exact"), "method": "sums"}, "sends rows"),
        (
            {"method": "private", "privacy": Privacy(1.0, 1e-5, (-3, 3), [0, 1])},
            "would spend privacy budget",
        ),
        ({"method": "pooling", "dp_hook": GaussianNoise(1.0, 0.9, 0.9)}, "dp_hook"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        FederatedSVC(**{"tune": True} | options).fit(X, Y)


def test_classes_that_are_too_rare():
    y = Y.copy()
    y[:2] = 2
    with pytest.raises(ValueError, match=r"Class 2 has 2 row\(s\).*3 folds"):
        FederatedSVC(tune=GRID).fit(X, y)
    y[:9] = 2
    sites = np.arange(len(y)) // 300
    clf = FederatedSVC(tune=GRID).fit(X, y, sites)
    [unscored] = clf.report_.warnings
    assert "classes [2] are too rare" in unscored
    with pytest.raises(ValueError, match=r"classes \[True\] are too rare"):
        FederatedSVC(tune=GRID).fit(X, y == 2, sites)
    with pytest.raises(ValueError, match=r"nu=0\.5 is infeasible"):
        FederatedSVC(NuSVC(nu=0.001), tune=Tuning({"nu": [0.5]}, method="exact")).fit(
            X, y
        )
    with pytest.raises(ValueError, match="too rare"):
        FederatedSVC(tune=GRID, n_sites=10).fit(X[:20], Y[:20])


def test_run_config():
    def tuning_from(config):
        return options_from(config, preprocess=False).tune

    assert not tuning_from(APP_DEFAULTS)
    assert tuning_from(APP_DEFAULTS | {"tune": True}) == Tuning()
    changes = {"tune-C": 5, "tune-gamma": "scale, 0.1,", "tune-cv": 4}
    expected = Tuning({"C": [5], "gamma": ["scale", 0.1]}, cv=4)
    assert tuning_from(APP_DEFAULTS | changes) == expected
    with pytest.raises(ValueError, match="tune-C must be numbers"):
        tuning_from(APP_DEFAULTS | {"tune-C": "1;10"})
