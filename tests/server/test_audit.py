"""Runs that would mislead: bad moments, repeated tables, sites that are not there."""

import json

import numpy as np
import pandas as pd
import pytest
from grid import grid_of
from helpers import Node, assert_same_model, blobs, nodes_of, run, together
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from flwr_svm import FederatedSVC, FedSVM, SitePolicy, serverapp

X, Y = blobs(600)
FRAME = pd.DataFrame(X, columns=list("abcd"))


def claiming(**moments):
    """Falsify a site's moments: of the column 'a', or else of all its cells."""

    def tamper(server_round, message):
        if "summary" in message:
            summary = json.loads(str(message["summary"]))
            summary["columns"]["a"] |= moments
            message["summary"] = np.array(json.dumps(summary))
        elif "mean" in message:
            message |= {k: np.full_like(message[k], v) for k, v in moments.items()}

    return tamper


@pytest.mark.parametrize(
    "moments",
    [
        {"mean": 1e6},
        {"variance": 1e8},
        {"variance": 1e60},
        {"mean": 1e9, "variance": 1e18},
        {"mean": 1e200},
        {"mean": 0.0, "variance": 0.0},
    ],
    ids=str,
)
@pytest.mark.parametrize("preprocess", [False, True])
def test_false_moments_are_never_certified_and_their_site_is_named(preprocess, moments):
    nodes = nodes_of(FRAME if preprocess else X, Y, 4)
    nodes[3].tamper = claiming(**moments)
    run(strategy := FedSVM(preprocess=preprocess), nodes)
    report = strategy.report_
    assert not report.certified
    assert "['s3']" in report.status
    assert set(report.failed_sites) <= {"s3"}


@pytest.mark.parametrize("method", ["exact", "sums"])
def test_a_site_in_other_units_is_named_but_believed(method):
    sites = np.arange(600) % 4
    frame = FRAME.assign(b=(FRAME["b"] + 5) * np.where(sites == 2, 1000, 1))
    clf = FederatedSVC(SVC(tol=1e-6), method=method, preprocess=True)
    report = clf.fit(frame, Y, sites=sites).report_
    assert "Site '2' has values far from the other sites' in 'b'" in report.warnings[0]
    if method == "exact":
        assert report.certified
        central = make_pipeline(StandardScaler(), SVC(tol=1e-6)).fit(frame, Y)
        assert_same_model(clf, central, frame)


@pytest.mark.parametrize("split", ["iid", "skewed", "one-class"])
@pytest.mark.parametrize("preprocess", [False, True])
def test_honest_sites_draw_no_warning(preprocess, split):
    strategy = FedSVM(preprocess=preprocess, eval_set=(FRAME[:99], Y[:99]))
    run(strategy, nodes_of(FRAME, Y, 6, split))
    assert (strategy.report_.certified, strategy.report_.warnings) == (True, [])


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (X, {}),
        (X, {"estimator": SVC(kernel="linear")}),
        (FRAME, {"estimator": SVC(kernel="linear")}),
        (FRAME, {"preprocess": True}),
    ],
)
def test_a_table_that_is_there_twice(rows, options):
    a, b, c = ((rows[i::3], Y[i::3]) for i in range(3))
    nodes = [Node(*a, "a"), Node(*a, "twin"), Node(*b, "b"), Node(*c, "c", eval_set=c)]
    with pytest.raises(ValueError, match="held by site 'a' and site 'twin', so"):
        run(FedSVM(**options), nodes)
    assert not any(node.sent_rows() for node in nodes)
    run(strategy := FedSVM(eval_set=b, **options), [nodes[0], *nodes[2:]])
    assert [note.split(", so")[0] for note in strategy.report_.warnings] == [
        "The same table is held by site 'b' and the test rows",
        "The same table is held by site 'c' and its own test rows",
    ]


@pytest.mark.parametrize("holder", ["the test rows", "its own test rows"])
def test_a_resumed_run_warns_of_scores_on_training_rows(holder, tmp_path):
    path = tmp_path / "checkpoint.npz"
    nodes = nodes_of(X, Y)
    run(FedSVM(checkpoint=path), nodes, 3)
    training_rows = nodes[0].X, nodes[0].y
    if holder == "the test rows":
        strategy = serverapp.FedSVM(checkpoint=path, eval_set=training_rows)
    else:
        strategy = serverapp.FedSVM(checkpoint=path)
        nodes[0].options["eval_set"] = training_rows
    strategy.start(grid_of(nodes))
    (warning,) = strategy.report_.warnings
    assert warning.startswith(f"The same table is held by site 's0' and {holder}")


def test_with_preprocessing_a_repeated_table_is_known_in_any_order():
    nodes = [Node(FRAME, Y, "a"), Node(FRAME.iloc[::-1, ::-1], Y[::-1], "b")]
    with pytest.raises(ValueError, match="site 'a' and site 'b'"):
        run(FedSVM(preprocess=True), nodes)


def test_a_site_that_refuses_after_set_up_is_not_among_the_rows():
    nodes = nodes_of(X, Y)
    nodes[0].options = {"policy": SitePolicy(allow_raw_rows=True, max_row_share=0.01)}
    run(strategy := FedSVM(SVC(tol=1e-6)), nodes)
    assert strategy.report_.n_rows == 400
    assert_same_model(strategy.model_, SVC(tol=1e-6).fit(*together(nodes[1:])), X)


@pytest.mark.parametrize("method", ["exact", "sums"])
def test_a_run_resumed_without_a_site_says_that_it_keeps_its_data(method, tmp_path):
    options = {"method": method, "checkpoint": tmp_path / "c.npz", "rejoin_timeout": 0}
    run(FedSVM(**options), nodes_of(X, Y), 3)
    run(strategy := FedSVM(**options), nodes_of(X, Y)[:2])
    assert "resumed without ['s2']" in strategy.report_.warnings[-1]
    assert "['s2']" in strategy.report_.status
    assert (tmp_path / "c.npz").stat().st_mode & 0o077 == 0
