"""The holdout, subgroups, importance, and a site's own scores under masks."""

import logging
import re

import numpy as np
import pandas as pd
import pytest
from helpers import Node, blobs, decoded_requests, nodes_of, run
from hypothesis import given
from hypothesis import strategies as st
from masks import Consortium
from sklearn.inspection import permutation_importance
from sklearn.metrics import mean_absolute_error, recall_score, roc_auc_score
from sklearn.svm import SVC

from flwr_svm import (
    FederatedOneClassSVM,
    FederatedSVC,
    FederatedSVR,
    FedSVM,
    Privacy,
    Report,
    SitePolicy,
)
from flwr_svm._metrics.subgroups import _without_small_cells
from flwr_svm._preprocessing.people import person_keys
from flwr_svm._site.holdout import PUBLIC_SEED, toss_coins

LINEAR = SVC(kernel="linear")
METHODS = [
    {"method": "exact"},
    {"method": "pooling"},
    {"method": "sums", "secure_aggregation": False},
    {"method": "sums", "secure_aggregation": True},
]


def patients(n, seed=0):
    """`marker` tells of the outcome, far better in men; `ward` does a little."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "sex": rng.choice(["female", "male"], n),
            "noise": rng.normal(size=n),
            "ward": rng.choice(["a", "b", "c", None], n),
            "marker": rng.normal(size=n),
        }
    )
    slope = np.where(frame["sex"] == "male", 4, 1)
    risk = slope * frame["marker"] + 2 * (frame["ward"] == "a") - 0.5
    return frame, (risk + rng.logistic(size=n) > 0).to_numpy(int)


def is_held_out(X, y, groups):
    return toss_coins(person_keys(X, y, groups.astype(str)), PUBLIC_SEED)


def assert_subgroups_match(report, frame, y, values):
    for column, by_category in report.subgroups.items():
        cells = frame[column].fillna("")
        assert by_category.keys() == set(cells)
        for category, found in by_category.items():
            own = (cells == category).to_numpy()
            assert found["n_rows"] == own.sum()
            auc = roc_auc_score(y[own], values[own])
            assert found["roc_auc"] == pytest.approx(auc, abs=0.002)
            recall = recall_score(y[own], values[own] > 0)
            assert found["sensitivity"] == pytest.approx(recall)


@pytest.mark.parametrize("options", METHODS, ids=str)
def test_held_out_scores_are_those_of_rows_that_the_model_never_saw(options):
    frame, y = patients(900)
    groups = np.arange(900)
    sites = groups % 3
    clf = FederatedSVC(
        LINEAR,
        preprocess=True,
        probability=True,
        validation="holdout",
        subgroups=["sex"],
        importance=True,
        **options,
    )
    report = clf.fit(frame, y, sites=sites, groups=groups).report_
    held = is_held_out(frame, y, groups)
    values = clf.decision_function(frame)
    scores = report.validation["holdout"]
    assert (report.n_rows, scores["n_rows"]) == ((~held).sum(), held.sum())
    auc = roc_auc_score(y[held], values[held])
    assert scores["roc_auc"] == pytest.approx(auc, abs=1e-3)
    assert scores["calibration_slope"] > 0
    assert sorted(scores["sites"]) == ["0", "1", "2"]
    for site, own in scores["sites"].items():
        rows = held & (sites == int(site))
        auc = roc_auc_score(y[rows], values[rows])
        assert own["roc_auc"] == pytest.approx(auc, abs=1e-3)
    assert_subgroups_match(report, frame[held], y[held], values[held])
    assert max(report.importance, key=report.importance.get) == "marker"
    assert {
        report.curves["source"],
        report.subgroup_source,
        report.importance_source,
    } == {"holdout"}


def test_with_a_holdout_exact_ends_at_the_central_model_of_the_rest():
    X, y = blobs(400)
    groups = np.arange(400) // 2
    svc = SVC(tol=1e-6)
    clf = FederatedSVC(svc, validation=["holdout", "cv"]).fit(X, y, groups=groups)
    kept = ~is_held_out(X, y, groups)
    expected = svc.fit(X[kept], y[kept]).decision_function(X)
    assert clf.decision_function(X) == pytest.approx(expected, abs=1e-3)
    assert clf.report_.validation["cv"]["n_rows"] == kept.sum()


def test_a_checkpoint_that_saw_all_rows_cannot_resume_with_a_holdout(tmp_path):
    X, y = blobs(200)
    path = tmp_path / "checkpoint.npz"
    run(FedSVM(checkpoint=path), nodes_of(X, y))
    with pytest.raises(ValueError, match="holdout"):
        run(FedSVM(checkpoint=path, validation="holdout"), nodes_of(X, y))


def test_on_the_servers_test_rows_the_figures_are_scikit_learns(tmp_path):
    (frame, y), (T, truth) = patients(500), patients(600, seed=1)
    clf = FederatedSVC(preprocess=True, subgroups=["sex", "Ward"], importance=True)
    report = clf.fit(frame, y, sites=np.arange(500) % 2, eval_set=(T, truth)).report_
    assert list(report.subgroups) == ["sex", "ward"]
    assert_subgroups_match(report, T, truth, clf.decision_function(T))
    expected = permutation_importance(
        clf, T, truth, scoring="roc_auc", random_state=0
    ).importances_mean
    assert report.importance == pytest.approx(
        dict(zip(T, expected, strict=True)), abs=0.025
    )
    assert (report.importance_score, report.subgroup_source) == ("roc_auc", "test")
    assert not report.validation
    report.save(tmp_path / "report.json")
    loaded = Report.load(tmp_path / "report.json")
    assert loaded.to_frame().equals(report.to_frame())


def test_the_sites_test_rows_serve_too():
    (frame, y), (T, truth) = patients(400), patients(400, seed=1)
    nodes = [
        Node(frame[i::2], y[i::2], f"s{i}", eval_set=(T[i::2], truth[i::2]))
        for i in range(2)
    ]
    run(strategy := FedSVM(preprocess=True, subgroups="sex", importance=True), nodes)
    report = strategy.report_
    assert_subgroups_match(report, T, truth, strategy.model_.decision_function(T))
    assert (report.subgroup_source, report.importance_source) == ("test", "test")


@pytest.mark.parametrize("options", METHODS[::3], ids=str)
def test_without_other_rows_they_come_from_cross_validation(options):
    frame, y = patients(600)
    options = options | {"subgroups": "sex", "importance": True, "random_state": 0}
    report = FederatedSVC(LINEAR, preprocess=True, **options).fit(frame, y).report_
    women, men = report.subgroups["sex"].values()
    assert women["intervals"]["roc_auc"][1] < men["intervals"]["roc_auc"][0]
    n_right = sum(own["accuracy"] * own["n_rows"] for own in (women, men))
    assert n_right == pytest.approx(600 * report.validation["cv"]["accuracy"])
    ranked = sorted(report.importance, key=report.importance.get)
    assert ranked[-2:] == ["ward", "marker"]
    assert abs(report.importance["noise"]) < 0.01


def test_in_regression_importance_is_the_rise_in_error():
    (frame, _), (T, _) = patients(300), patients(500, seed=1)
    y, truth = 10 * frame["marker"], 10 * T["marker"]
    svr = FederatedSVR(preprocess=True, subgroups="sex", importance=True)
    report = svr.fit(frame, y, eval_set=(T, truth)).report_
    men = T["sex"] == "male"
    error = mean_absolute_error(truth[men], svr.predict(T[men]))
    assert report.subgroups["sex"]["male"]["mae"] == pytest.approx(error)
    expected = permutation_importance(
        svr, T, truth, scoring="neg_mean_absolute_error", random_state=0
    ).importances_mean
    assert report.importance_score == "mae"
    assert report.importance["marker"] == pytest.approx(expected[-1], rel=0.1)


def test_sites_of_one_class_measure_importance_by_accuracy():
    X, y = blobs(200)
    report = FederatedSVC(importance=True).fit(X, y, sites=y).report_
    assert report.importance_score == "accuracy"
    assert list(report.importance) == ["x0", "x1", "x2", "x3"]


def test_the_report_shows_no_small_count():
    (frame, y), (T, truth) = patients(300), patients(300, seed=1)
    T.loc[T["ward"] == "c", "ward"] = "b"
    T.loc[:2, "ward"] = "c"
    T.loc[(T["sex"] == "female") & (truth == 1), "sex"] = "male"
    T.loc[np.flatnonzero(truth)[:2], "sex"] = "female"
    clf = FederatedSVC(preprocess=True, subgroups=["sex", "ward"])
    subgroups = clf.fit(frame, y, eval_set=(T, truth)).report_.subgroups
    few = subgroups["ward"]["c"]
    assert (few["n_rows"], few["accuracy"], few["intervals"]) == (None, None, {})
    assert [own["n_rows"] for own in subgroups["ward"].values()].count(None) == 2
    women = subgroups["sex"]["female"]
    assert (women["sensitivity"], list(women["intervals"])) == (None, ["accuracy"])
    assert "under 5 rows" in clf.report_._repr_html_()


@given(st.lists(st.tuples(st.integers(-1, 3), st.integers(0, 1)), max_size=60))
def test_no_small_count_follows_from_a_sites_subgroups(rows):
    members, codes = np.array(rows, int).reshape(-1, 2).T
    shown = _without_small_cells(members, codes, 5)
    assert ((shown == members) | (shown == -1)).all()
    for code in (0, 1):  # The rows in no subgroup count as one, too.
        _, sizes = np.unique(shown[codes == code], return_counts=True)
        assert (sizes >= 5).all() or (shown[codes == code] == -1).all()


def test_an_unmasked_site_keeps_its_small_counts():
    frame, y = patients(400)
    frame.loc[(frame.index % 2 == 0) & (y == 1), "sex"] = "male"
    frame.loc[2 * np.flatnonzero(y[::2])[:2], "sex"] = "female"
    policy = SitePolicy(allow_sums=True)
    nodes = [Node(frame[i::2], y[i::2], f"s{i}", policy=policy) for i in range(2)]
    strategy = FedSVM(LINEAR, method="sums", preprocess=True, subgroups="sex")
    run(strategy, nodes)
    reply = nodes[0].replies()[-1]
    assert reply["subgroups.0.0.confusion"][1].sum() == 0
    assert reply["subgroups.0.withheld"] == 5
    assert any("lack 5 rows" in note for note in strategy.report_.warnings)


def test_under_masks_only_a_site_that_allows_it_shows_its_scores(tmp_path, caplog):
    (X, y), (T, truth) = blobs(450), blobs(450, flip_y=0.3)
    sites = Consortium(tmp_path, test_sites=["s0", "s1", "s2"])
    nodes = sites.nodes(X, y)
    nodes[0].options["policy"] = sites.policy("s0", allow_site_scores=True)
    for index, node in enumerate(nodes):
        node.options["eval_set"] = T[index::3], truth[index::3]
    kinds = ["cv", "each-site-alone"]
    strategy = FedSVM(LINEAR, method="sums", study=sites.study, validation=kinds)
    with caplog.at_level(logging.INFO, "flwr.svm"):
        run(strategy, nodes)
    report = strategy.report_
    assert report.secure_aggregation.own_scores == ["s0"]

    auc = roc_auc_score(truth[::3], strategy.model_.decision_function(T[::3]))
    assert report.per_site["s0"].metrics["roc_auc"] == pytest.approx(auc, abs=1e-3)
    assert not report.per_site["s1"].metrics
    assert list(report.validation["cv"]["sites"]) == ["s0"]
    alone = report.validation["each-site-alone"]
    assert alone["s0"]["roc_auc"] == pytest.approx(
        alone["s0"]["federated"]["roc_auc"], abs=0.05
    )
    assert "allow_site_scores" in alone["s1"]["undefined"]["roc_auc"]

    assert type(decoded_requests(nodes[1])[-2][1]).__name__ == "FoldScores"
    shown, kept = (node.replies()[-1] for node in nodes[:2])
    assert not any(name.startswith("own_scores") for name in kept)
    extra = shown.keys() - kept.keys()
    assert all(name.startswith("own_scores") for name in extra)
    assert max(shown[name].size for name in extra) <= 12
    auc = roc_auc_score(truth[1::3], strategy.model_.decision_function(T[1::3]))
    (line,) = [text for text in caplog.messages if "'s1'" in text and "(test)" in text]
    logged = float(re.search(r"roc_auc ([\d.]+)", line)[1])
    assert logged == pytest.approx(auc, abs=1e-3)


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (FederatedSVC(preprocess=True, subgroups="sx"), "none of the model's columns"),
        (FederatedSVC(preprocess=True, subgroups="marker"), "has no categories"),
        (FederatedSVC(preprocess=True, subgroups=[0]), "must be names"),
        (FederatedSVC(preprocess=True, importance="yes"), "True or False"),
        (FederatedOneClassSVM(preprocess=True, importance=True), "not for OneClassSVM"),
    ],
)
def test_what_cannot_be_measured_is_refused(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(*patients(100))


def test_a_private_run_measures_them_only_on_test_rows():
    X, y = blobs(600)
    privacy = Privacy(8, 1e-5, (-5, 5), [0, 1])
    clf = FederatedSVC(LINEAR, method="private", privacy=privacy, importance=True)
    with pytest.raises(ValueError, match="need test rows"):
        clf.fit(X, y)
    assert (
        len(clf.fit(X[:400], y[:400], eval_set=(X[400:], y[400:])).report_.importance)
        == 4
    )
