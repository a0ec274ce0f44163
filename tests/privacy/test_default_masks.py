"""When "auto" masks a run, what it says when it does not, and rare classes."""

import json

import numpy as np
import pandas as pd
import pytest
from flwr.app import Context, RecordDict
from grid import MemoryGrid, grid_of
from helpers import (
    APP_DEFAULTS,
    CLIENT_APP,
    SERVER_APP,
    Node,
    blobs,
    command_line,
    decoded_requests,
    nodes_of,
    run,
)
from masks import Consortium, write_study
from sklearn.svm import SVC, SVR, OneClassSVM

from flwr_svm import (
    FederatedOneClassSVM,
    FederatedSVC,
    FederatedSVR,
    FedSVM,
    Privacy,
    SitePolicy,
    Tuning,
    serverapp,
)
from flwr_svm._app.server_app import strategy_from

X, Y = blobs(240)
LINEAR = SVC(kernel="linear")
SUMS = {"estimator": LINEAR, "method": "sums"}
PRIVATE = SUMS | {"method": "private", "privacy": Privacy(8, 1e-5, (-5, 5), [0, 1])}
GRID = {"C": [0.1, 1]}


def why_unmasked(report):
    """Return the reason in a report, which has one exactly if it has no masks."""
    report = report if isinstance(report, dict) else vars(report)
    notes = [note for note in report["warnings"] if "was not masked" in note]
    assert len(notes) == (report["secure_aggregation"] is None)
    return "".join(notes)


@pytest.mark.parametrize(
    "estimator",
    [
        FederatedSVC(**SUMS),
        FederatedSVC(**PRIVATE),
        FederatedSVC(**SUMS, tune=GRID, validation="cv", probability=True),
        FederatedSVR(SVR(kernel="linear"), method="sums"),
        FederatedOneClassSVM(OneClassSVM(), method="sums", n_landmarks=8),
    ],
    ids=["sums", "private", "with folds", "regression", "novelty"],
)
def test_simulated_sites_are_masked_by_default(estimator):
    report = estimator.set_params(random_state=0).fit(X, Y).report_
    assert not why_unmasked(report)
    assert report.secure_aggregation.n_sites == 5


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"secure_aggregation": False}, "secure_aggregation is off"),
        ({"n_sites": 2}, "2 site(s) have training rows, and a masked total needs 3"),
        (PRIVATE | {"n_sites": 2}, "2 site(s) have training rows"),
        ({"policy": SitePolicy(allow_sums=True, max_colluding=4)}, "total needs 6"),
        ({"tune": Tuning(GRID, cv=11)}, "11 folds"),
        ({"validation": "leave-one-site-out"}, "sums without single sites"),
        (PRIVATE | {"n_sites": 101, "max_rounds": 4}, "over 100 simulated sites"),
    ],
)
def test_without_masks_the_run_goes_on_and_says_why(options, reason):
    clf = FederatedSVC(**SUMS | options, random_state=0).fit(X, Y)
    assert reason in why_unmasked(clf.report_)


def test_a_method_that_sends_rows_has_no_note_on_masks():
    assert FederatedSVC(random_state=0).fit(X, Y).report_.warnings == []


def test_tables_that_masks_cannot_take_are_trained_on_without():
    clf = FederatedSVC(**SUMS, random_state=0).fit(X * 1e60, Y)
    assert "cannot take these tables" in why_unmasked(clf.report_)
    assert clf.score(X * 1e60, Y) > 0.85


def test_a_simulated_policy_keeps_its_own_study(tmp_path):
    study = write_study(tmp_path / "study.toml", classes=[0, 2])
    policy = SitePolicy(allow_sums=True, study=study)
    with pytest.raises(ValueError, match="not among the study file's classes"):
        FederatedSVC(**SUMS, policy=policy).fit(X, Y)


def test_the_same_random_state_gives_the_same_masked_model():
    first, second = (
        FederatedSVC(**SUMS, probability=True, random_state=0).fit(X, Y) for _ in "ab"
    )
    assert np.array_equal(first.predict_proba(X), second.predict_proba(X))


@pytest.mark.parametrize("options", [SUMS, PRIVATE], ids=["sums", "private"])
def test_a_roster_turns_masks_on_with_either_api(options, tmp_path):
    sites = Consortium(tmp_path)
    nodes = sites.nodes(X, Y, is_private=options is PRIVATE)
    run(legacy := FedSVM(**options, study=sites.study), nodes)
    (strategy := serverapp.FedSVM(**options, study=sites.study)).start(grid_of(nodes))
    assert why_unmasked(legacy.report_) == why_unmasked(strategy.report_) == ""


@pytest.mark.parametrize(
    ("options", "content", "reason"),
    [
        (SUMS, {"sites": {}}, "no study file lists the sites' keys"),
        (SUMS, {"test_sites": ["s0", "s1"]}, "2 site(s) have test rows"),
        (SUMS, {"validators": ["s2"]}, "2 site(s) have training rows"),
        (SUMS, {"classes": []}, "does not list the classes"),
    ],
)
def test_a_study_that_falls_short_is_named(options, content, reason, tmp_path):
    study = Consortium(tmp_path, **content).study
    run(strategy := FedSVM(**options, study=study), nodes_of(X, Y, eval_set=(X, Y)))
    assert reason in why_unmasked(strategy.report_)
    assert strategy.report_.n_test_rows == 3 * len(Y)


def test_an_outside_validator_still_scores_a_private_run(tmp_path):
    study = Consortium(tmp_path, 4, validators=["s3"]).study
    nodes = [*nodes_of(X, Y), Node(None, None, "s3", eval_set=(X, Y))]
    run(strategy := FedSVM(**PRIVATE, study=study), nodes)
    assert "validators" in why_unmasked(strategy.report_)
    assert strategy.report_.n_test_rows == len(Y)


def test_sites_without_keys_cannot_turn_the_masks_off(tmp_path):
    with pytest.raises(ValueError, match="secure_aggregation=False"):
        run(FedSVM(**SUMS, study=Consortium(tmp_path).study), nodes_of(X, Y))


@pytest.mark.parametrize("was_masked", [False, True])
def test_a_resumed_run_keeps_what_its_checkpoint_says(was_masked, tmp_path):
    # Two sites with test rows would rule masks out for a new run, and none would not.
    sites = Consortium(tmp_path, test_sites=["s0", "s1"] if was_masked else [])
    nodes = sites.nodes(X, Y) if was_masked else nodes_of(X, Y)
    for node in nodes:
        node.options["eval_set"] = X, Y
    options = SUMS | {"study": sites.study, "checkpoint": tmp_path / "checkpoint.npz"}
    run(FedSVM(**options, secure_aggregation=was_masked), nodes, 4)
    run(resumed := FedSVM(**options), nodes)
    assert resumed.report_.converged
    assert bool(resumed.report_.secure_aggregation) == was_masked
    assert ("checkpoint of an unmasked" in why_unmasked(resumed.report_)) != was_masked


@pytest.fixture
def files(tmp_path):
    frame = pd.DataFrame(X + 10, columns=list("pqrs")).assign(label=Y)
    paths = [tmp_path / f"{name}.csv" for name in "abc"]
    for index, path in enumerate(paths):
        frame[index::3].to_csv(path, index=False)
    return paths


def train(files, *flags):
    out = files[0].parent / "out"
    options = ["--method", "sums", "--kernel", "linear", "--out", out, *flags]
    if command_line(list(map(str, ["train", *files, *options]))):
        return None
    return json.loads((out / "report.json").read_text())


def test_the_command_line_masks_unless_told_not_to(files):
    assert not why_unmasked(train(files))
    assert "is off" in why_unmasked(train(files, "--no-secure-aggregation"))
    assert "2 site(s)" in why_unmasked(train(files[:2]))
    assert train(files[:2], "--secure-aggregation") is None


@pytest.mark.parametrize("flags", [[], ["--secure-aggregation"]])
def test_a_file_in_other_units_is_named_under_masks(files, flags, capsys):
    frame = pd.read_csv(files[2])
    frame.assign(q=18 * frame.q).to_csv(files[2], index=False)
    assert train(files, *flags) is None
    error = capsys.readouterr().err
    assert "The column 'q'" in error
    assert "at 'c.csv'" in error


def test_labels_that_a_server_would_reconcile_are_masked_too(files):
    pd.read_csv(files[2]).astype({"label": bool}).to_csv(files[2], index=False)
    report = train(files)
    assert not why_unmasked(report)
    assert report["n_rows"] == len(Y)


def test_a_site_far_from_the_others_is_named_under_masks():
    sites = np.array(list("abc"))[np.arange(len(Y)) % 3]
    rows = X + np.outer(sites == "b", [0, 0, 500, 0])
    report = FederatedSVC(**SUMS).fit(rows, Y, sites=sites).report_
    assert not why_unmasked(report)
    assert "Site 'b' has values far from the other sites' in column 2" in str(report)


def simulated_app(config, n_sites):
    nodes = [{"partition-id": i, "num-partitions": n_sites} for i in range(n_sites)]
    return MemoryGrid(CLIENT_APP, nodes, config)


@pytest.mark.parametrize(
    ("changes", "n_sites", "reason"),
    [
        ({}, 3, ""),
        ({"secure-aggregation": True}, 3, ""),
        ({"secure-aggregation": False}, 3, "is off"),
        ({}, 2, "2 site(s)"),
    ],
)
def test_the_simulated_app_masks_by_default(changes, n_sites, reason, tmp_path):
    config = APP_DEFAULTS | {"method": "sums", "kernel": "linear"} | changes
    config |= {"dataset": "breast-cancer", "out-dir": str(tmp_path)}
    SERVER_APP(simulated_app(config, n_sites), Context(1, 0, {}, RecordDict(), config))
    report = json.loads((tmp_path / "report.json").read_text())
    assert reason in why_unmasked(report)
    assert bool(report["secure_aggregation"]) == (not reason)
    assert report["metrics"]["accuracy"] > 0.9


def test_the_simulated_app_resumes_an_unmasked_run_of_files(files, tmp_path):
    config = APP_DEFAULTS | {"method": "sums", "kernel": "linear"}
    config |= {"files": ", ".join(map(str, files))}
    checkpoint = tmp_path / "checkpoint.npz"
    for changes in ({"secure-aggregation": False}, {}):
        strategy = strategy_from(config | changes, checkpoint, n_simulated=3)
        strategy.start(simulated_app(config | changes, 3))
    assert "checkpoint of an unmasked run" in why_unmasked(strategy.report_)
    strategy = strategy_from(config, n_simulated=3)
    strategy.start(simulated_app(config, 3))
    assert not why_unmasked(strategy.report_)


def with_few_cases(n_cases):
    """Return labels with a third class, and three sites that share its cases."""
    labels = np.where(np.arange(len(Y)) < n_cases, 2, Y)
    return labels, np.arange(len(Y)) % 3


def test_under_masks_no_site_withholds_its_few_cases():
    y, sites = with_few_cases(6)
    clf = FederatedSVC(**SUMS, probability=True).fit(X, y, sites=sites)
    assert clf.classes_.tolist() == [0, 1, 2]
    assert clf.report_.n_rows == len(y)


@pytest.mark.parametrize("option", [{"probability": True}, {"validation": "cv"}])
def test_without_masks_withheld_cases_rule_out_biased_figures(option):
    y, sites = with_few_cases(14)  # The last site has four.
    clf = FederatedSVC(**SUMS, **option, secure_aggregation=False)
    with pytest.raises(ValueError, match=r"\['2'\].*biased.*masks.*lower min_class_"):
        clf.fit(X, y, sites=sites)
    clf.set_params(policy=SitePolicy(allow_sums=True, min_class_rows=4))
    assert clf.fit(X, y, sites=sites).report_.n_rows == len(y)


def test_a_class_that_is_rare_in_total_is_in_no_other_sum(tmp_path):
    y, _ = with_few_cases(6)
    sites = Consortium(tmp_path, classes=[0, 1, 2])
    nodes = sites.nodes(X, y)
    nodes[1].options["policy"] = sites.policy("s1", min_class_rows=7)
    options = SUMS | {"study": sites.study, "validation": "cv"}
    options["checkpoint"] = tmp_path / "checkpoint.npz"
    run(FedSVM(**options), nodes, 4)
    run(resumed := FedSVM(**options), nodes)
    report = resumed.report_
    assert "[2] were left out: they have fewer than min_class_rows=7" in str(report)
    assert report.n_rows == report.validation["cv"]["n_rows"] == len(y) - 6
    assert resumed.model_._svm.scaling.centre == pytest.approx(X[6:].mean(axis=0))
    assert decoded_requests(nodes[0])[-1][0].rare_classes.tolist() == [2]
