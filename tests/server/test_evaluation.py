"""Scores, probabilities and validation, against scikit-learn on the pooled rows."""

import json

import numpy as np
import pytest
from helpers import Node, ask, blobs, fails_in, nodes_of, run
from masks import Consortium
from sklearn import metrics
from sklearn.calibration import CalibratedClassifierCV
from sklearn.model_selection import LeaveOneGroupOut, StratifiedKFold, cross_val_predict
from sklearn.svm import SVC, NuSVC

from flwr_svm import (
    FederatedSVC,
    FedSVM,
    GaussianNoise,
    Privacy,
    Report,
    SitePolicy,
    Tuning,
    load_model,
)

ALL = ["cv", "leave-one-site-out", "each-site-alone"]
FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)
OVERFITTED = SVC(C=100, gamma=20)


def split(n_classes=2, n_rows=600):
    X, y = blobs(n_rows + 450, n_classes, flip_y=0.15)
    return X[:n_rows], y[:n_rows], X[n_rows:], y[n_rows:]


def against_rest(y, values):
    return y if values.ndim == 1 else np.eye(values.shape[1])[y]


def with_test_rows(nodes, T, truth):
    for index, node in enumerate(nodes):
        node.options["eval_set"] = T[index :: len(nodes)], truth[index :: len(nodes)]
    return nodes


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("case", ["exact", "overfitted", "pooling", "sums", "masked"])
def test_scores_from_the_sites_are_those_of_the_pooled_rows(case, n_classes, tmp_path):
    X, y, T, truth = split(n_classes, 300)
    nodes, options = nodes_of(X, y), {"method": case}
    if case == "overfitted":
        options = {"estimator": SVC(C=100, gamma=200)}
    elif case == "masked":
        listed = {"classes": list(range(n_classes)), "test_sites": ["s0", "s1", "s2"]}
        sites = Consortium(tmp_path, **listed)
        nodes = sites.nodes(X, y)
        options = {"method": "sums", "secure_aggregation": True, "study": sites.study}
    run(
        strategy := FedSVM(probability=True, **options), with_test_rows(nodes, T, truth)
    )
    model, found = strategy.model_, strategy.report_.metrics
    values, chances = model.decision_function(T), model.predict_proba(T)
    own, rates = (
        against_rest(truth, values),
        {"average": "macro"} if n_classes > 2 else {},
    )
    if case != "overfitted" or n_classes == 2:  # Such votes differ by less than a bin.
        assert found["roc_auc"] == pytest.approx(
            metrics.roc_auc_score(own, values), abs=1e-3
        )
        expected = metrics.average_precision_score(own, values)
        assert found["average_precision"] == pytest.approx(expected, abs=2e-3)
    squares = (chances - np.eye(n_classes)[truth]) ** 2
    assert found["brier"] == pytest.approx(
        squares.sum(axis=1).mean() / (1 + (n_classes == 2))
    )
    assert found["log_loss"] == pytest.approx(metrics.log_loss(truth, chances))
    assert found["sensitivity"] == pytest.approx(
        metrics.recall_score(truth, model.predict(T), **rates)
    )
    assert all(len(node.evaluations) == 1 for node in nodes)


@pytest.mark.parametrize("n_classes", [2, 4])
def test_the_intervals_agree_with_a_bootstrap(n_classes):
    X, y, T, truth = split(n_classes)
    clf = FederatedSVC(probability=True, random_state=0).fit(X, y, eval_set=(T, truth))
    values, chances, predicted = (
        clf.decision_function(T),
        clf.predict_proba(T),
        clf.predict(T),
    )
    own, rng = against_rest(truth, values), np.random.default_rng(0)
    draws = [
        (
            metrics.roc_auc_score(own[at], values[at]),
            metrics.log_loss(truth[at], chances[at]),
            metrics.balanced_accuracy_score(truth[at], predicted[at]),
        )
        for at in rng.integers(len(T), size=(300, len(T)))
    ]
    ends = np.percentile(draws, [2.5, 97.5], axis=0).T
    for name, (low, high) in zip(
        ["roc_auc", "log_loss", "balanced_accuracy"], ends, strict=True
    ):
        assert clf.report_.intervals[name] == pytest.approx(
            (low, high), abs=0.2 * (high - low)
        )


def test_the_positive_class_is_the_users_and_the_report_names_it():
    X, y, T, truth = split()
    names = np.array(["ill", "well"])
    clf = FederatedSVC(probability=True, random_state=0)
    assert clf.fit(X, names[y], eval_set=(T, names[truth])).report_.positive == "well"
    report = (
        clf.set_params(positive="ill")
        .fit(X, names[y], eval_set=(T, names[truth]))
        .report_
    )
    is_ill, chances = truth == 0, clf.predict_proba(T)[:, 0]
    assert "The positive class is 'ill'" in str(report)
    assert report.metrics["specificity"] == pytest.approx(
        np.mean(clf.predict(T)[~is_ill] == "well")
    )
    expected = metrics.average_precision_score(is_ill, chances)
    assert report.metrics["average_precision"] == pytest.approx(expected, abs=2e-3)
    for line in report.curves["thresholds"]:
        expected = np.mean(chances[is_ill] >= line["probability"])
        assert line["sensitivity"] == pytest.approx(expected, abs=0.01)
    with pytest.raises(ValueError, match="positive='sick' is none of the classes"):
        clf.set_params(positive="sick").fit(X, names[y])


@pytest.mark.parametrize(
    ("estimator", "n_classes"),
    [(SVC(), 2), (OVERFITTED, 2), (SVC(C=10), 3), (NuSVC(), 2)],
    ids=repr,
)
def test_exact_matches_central_calibration_and_folds_at_no_cost(estimator, n_classes):
    X, y, T, truth = split(n_classes, 1500)
    plain = FederatedSVC(estimator, random_state=0).fit(X, y).report_
    clf = FederatedSVC(estimator, probability=True, validation=ALL, random_state=0)
    report = clf.fit(X, y, eval_set=(T, truth)).report_
    central = CalibratedClassifierCV(estimator, cv=FOLDS, ensemble=False).fit(X, y)
    expected = metrics.log_loss(truth, central.predict_proba(T))
    assert report.metrics["log_loss"] == pytest.approx(expected, abs=0.01)
    values = cross_val_predict(estimator, X, y, cv=FOLDS, method="decision_function")
    expected = metrics.roc_auc_score(against_rest(y, values), values)
    assert report.validation["cv"]["roc_auc"] == pytest.approx(expected, abs=0.01)
    assert report.validation["cv"]["n_rows"] == len(y)
    assert (report.rows_disclosed, report.rounds) == (
        plain.rows_disclosed,
        plain.rounds + 3,  # the folds, calibration and validation
    )
    assert report.certified


@pytest.mark.parametrize("method", ["exact", "pooling", "sums"])
def test_a_site_whose_labels_are_reversed_fails_when_left_out_but_not_alone(method):
    X, y = blobs(900, class_sep=2)
    sites = np.arange(len(y)) % 5
    y = np.where(sites == 0, 1 - y, y)
    clf = FederatedSVC(method=method, validation=ALL).fit(X, y, sites=sites)
    left_out, alone = (clf.report_.validation[kind] for kind in ALL[1:])
    assert left_out["0"]["roc_auc"] < 0.15 < 0.85 < left_out["1"]["roc_auc"]
    assert alone["0"]["federated"]["roc_auc"] < 0.2 < 0.85 < alone["0"]["roc_auc"]


@pytest.mark.parametrize(
    "options",
    [
        {"method": "exact"},
        {"method": "sums", "secure_aggregation": False},
        {"method": "sums", "secure_aggregation": True},
    ],
)
def test_cross_validation_finds_nothing_in_noise(options):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(300, 30)), rng.integers(2, size=300)
    clf = FederatedSVC(
        SVC(C=100), validation="cv", probability=True, random_state=0, **options
    )
    assert clf.fit(X, y).score(X, y) > 0.8
    assert abs(clf.report_.validation["cv"]["roc_auc"] - 0.5) < 0.11
    assert np.abs(clf.predict_proba(X) - 0.5).mean() < 0.2


def test_leaving_out_a_shifted_site_is_near_the_central_result():
    X, y = blobs(900, flip_y=0.2)
    sites = np.array(["a", "b", "c"])[np.arange(900) % 3]
    X[sites == "c"] += 0.5
    svc = SVC(gamma=0.2)
    clf = FederatedSVC(svc, validation="leave-one-site-out").fit(X, y, sites=sites)
    values = cross_val_predict(
        svc, X, y, groups=sites, cv=LeaveOneGroupOut(), method="decision_function"
    )
    for site, found in clf.report_.validation["leave-one-site-out"].items():
        expected = metrics.roc_auc_score(y[sites == site], values[sites == site])
        assert found["roc_auc"] == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_private_probabilities_come_out_of_the_same_epsilon(n_classes):
    X, y, T, truth = split(n_classes, 6000)
    privacy = Privacy(2, 1e-5, (-5, 5), range(n_classes))
    clf = FederatedSVC(
        SVC(kernel="linear"),
        method="private",
        privacy=privacy,
        n_sites=1,
        probability=True,
    )
    assert clf.fit(X, y).report_.epsilon == 2
    assert metrics.log_loss(truth, clf.predict_proba(T)) < 0.85 * np.log(n_classes)


def test_probabilities_are_absent_unless_asked_for_and_are_saved(tmp_path):
    X, y, T, _ = split(3, 200)
    plain = FederatedSVC(random_state=0).fit(X, y)
    assert not hasattr(plain, "predict_proba")
    assert not hasattr(plain.model_, "predict_log_proba")
    clf = FederatedSVC(probability=True, random_state=0).fit(X, y)
    clf.model_.save(tmp_path / "model.npz")
    np.testing.assert_array_equal(
        load_model(tmp_path / "model.npz").predict_proba(T), clf.predict_proba(T)
    )
    assert clf.predict_proba(T).sum(axis=1) == pytest.approx(1)


def test_what_cannot_be_scored_is_null_with_its_reason(tmp_path):
    X, y, T, truth = split(3, 200)
    y = np.where((y == 2) & (np.cumsum(y == 2) > 3), 1, y)
    with pytest.raises(ValueError, match=r"classes \[2\] have under 5 rows"):
        FederatedSVC(probability=True).fit(X, y)
    clf = FederatedSVC(validation=ALL)
    report = clf.fit(X, y, sites=y, eval_set=(T, np.r_[9, truth[1:]])).report_
    assert report.metrics["roc_auc"] is report.metrics["sensitivity"] is None
    assert "a class that the model lacks" in report.undefined["roc_auc"]
    cv, left_out, alone = (report.validation[kind] for kind in ALL)
    assert cv["roc_auc"] is left_out["0"]["roc_auc"] is alone["0"]["roc_auc"] is None
    assert "[2] have too few rows" in cv["undefined"]["roc_auc"]
    assert "no model of all the classes" in left_out["0"]["undefined"]["roc_auc"]
    assert "one class" in alone["0"]["undefined"]["roc_auc"]
    report.save(tmp_path / "report.json")
    report.save_html(tmp_path / "report.html")
    assert "NaN" not in json.dumps(json.loads((tmp_path / "report.json").read_text()))
    assert Report.load(tmp_path / "report.json").undefined == report.undefined

    report = FederatedSVC().fit(X, y == 0, eval_set=(T[:9], np.ones(9, bool))).report_
    assert report.metrics["roc_auc"] is report.metrics["specificity"] is None
    assert report.undefined["roc_auc"] == "the rows are all of one class"


@pytest.mark.parametrize("method", ["exact", "pooling", "sums", "private"])
def test_a_site_with_only_test_rows_validates_any_run(method):
    X, y, T, truth = split(2, 200)
    outside = Node(
        None, None, "outside", eval_set=(T, truth), policy=SitePolicy(allow_sums=True)
    )
    privacy = Privacy(5, 1e-5, (-5, 5), [0, 1]) if method == "private" else None
    strategy = FedSVM(SVC(kernel="linear"), method=method, privacy=privacy)
    run(strategy, [*nodes_of(X, y), outside])
    report = strategy.report_
    assert (report.failed_sites, report.certified, len(outside.fits)) == (
        {},
        method == "exact",
        1,
    )
    expected = metrics.roc_auc_score(truth, strategy.model_.decision_function(T))
    assert report.per_site["outside"].metrics["roc_auc"] == pytest.approx(
        expected, abs=1e-3
    )


def test_histograms_obey_the_sites_policies():
    X, y, T, truth = split(2, 300)
    nodes = with_test_rows(nodes_of(X, y), T, truth)
    nodes[0].options["policy"] = SitePolicy(allow_raw_rows=True, max_row_share=0.99)
    rare = np.flatnonzero((truth == 1) | (np.cumsum(truth == 0) <= 2))
    outside = Node(
        None,
        None,
        "t",
        eval_set=(T[rare], truth[rare]),
        policy=SitePolicy(allow_sums=True),
    )
    run(strategy := FedSVM(validation="cv"), [*nodes, outside])
    report = strategy.report_
    assert (report.failed_sites, report.certified) == ({}, True)
    assert "lack 152 test row(s)" in str(report)
    assert "validation lacks the rows of ['s0']" in str(report)
    assert report.validation["cv"]["n_rows"] == len(y) - len(nodes[0].y)
    assert report.per_site["s0"].metrics["accuracy"] > 0.5
    assert "allow_sums" in report.per_site["s0"].undefined["roc_auc"]
    request = nodes[1].requests()[-1]
    assert "allow_sums" in str(
        ask(nodes[0].svm_client(), request, checksum=nodes[0].replies()[0]["checksum"])[
            "refusal"
        ]
    )


def test_a_lost_reply_is_asked_for_again():
    X, y, *_ = split(2, 200)
    run(clean := FedSVM(probability=True, validation="cv"), nodes_of(X, y))
    nodes, n_rounds = nodes_of(X, y), clean.report_.rounds
    nodes[0].tamper = fails_in([n_rounds - 1, n_rounds + 1])
    run(strategy := FedSVM(probability=True, validation="cv"), nodes)
    assert strategy.report_.validation == clean.report_.validation


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"validation": "loo"}, "validation takes any of"),
        ({"validation": 5}, "validation takes any of"),
        ({"probability": "yes"}, "True or False"),
        (
            {"method": "sums", "secure_aggregation": True, "validation": ALL},
            "single sites",
        ),
        (
            {
                "method": "private",
                "privacy": Privacy(1, 1e-5, (0, 1), [0, 1]),
                "validation": ALL,
            },
            "refused with method='private'",
        ),
        (
            {
                "method": "pooling",
                "dp_hook": GaussianNoise(1, 0.9, 0.9),
                "probability": True,
            },
            "dp_hook",
        ),
        (
            {
                "probability": True,
                "policy": SitePolicy(allow_raw_rows=True, max_row_share=0.9),
            },
            "allow_sums",
        ),
    ],
)
def test_what_cannot_be_had_is_refused_before_training(options, message):
    with pytest.raises(ValueError, match=message):
        FederatedSVC(**options).fit(*blobs())


@pytest.mark.parametrize("search", ["sums", "exact"])
def test_a_search_by_area_gets_no_histograms_past_a_cap(search):
    policy = SitePolicy(allow_raw_rows=True, max_row_share=0.9)
    nodes = nodes_of(*blobs(), policy=policy)
    tune = Tuning({"C": [1, 10]}, method=search, scoring="roc_auc")
    with pytest.raises(ValueError, match="histograms of its rows' scores"):
        run(FedSVM(tune=tune), nodes)
