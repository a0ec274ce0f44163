"""Stopping a run after any round, and carrying on in a new one."""

import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from helpers import FORMATS, Node, assert_same_model, blobs, fails_in, nodes_of, run
from scipy import sparse
from sklearn import svm
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC, NuSVC
from stored import GRID, LINEAR, RUNS, SIDE, WEIGHTS, set_up
from tables import central_pipeline

from flwr_svm import FedSVM, Privacy, SitePolicy, Tuning, load_model
from flwr_svm._privacy.accounting import epsilon_of
from flwr_svm._privacy.ledger import Ledger

X, Y = blobs(400, 3)
PRIVACY = Privacy(8.0, 1e-5, (-6, 6), [0, 1, 2])
SETTINGS = {
    "exact": {"estimator": SVC(class_weight="balanced")},
    "nu": {"estimator": NuSVC(nu=0.3)},
    "tables": {"preprocess": True},
    "pooling": {"method": "pooling"},
    "reduced": {"method": "pooling", "max_pool_size": 60},
    "sums": {"method": "sums"},
}
GRID_SEARCH = {"C": [0.1, 10], "gamma": [0.1, 1]}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "checkpoint.npz"


def restarted(nodes):
    """Return the same sites on new nodes, with no state."""
    return [Node(n.X, n.y, n.site, cid=f"new-{n.cid}", **n.options) for n in nodes]


@pytest.mark.parametrize("n_rounds", [2, 3, 4, 99])
@pytest.mark.parametrize("name", SETTINGS)
def test_a_resumed_run_ends_as_an_unbroken_one(name, n_rounds, path):
    rows = pd.DataFrame(X, columns=list("abcd")) if name == "tables" else X
    options = SETTINGS[name] | {"eval_set": (rows, Y)}
    run(unbroken := FedSVM(**options), nodes_of(rows, Y))
    run(FedSVM(checkpoint=path, **options), before := nodes_of(rows, Y), n_rounds)
    run(resumed := FedSVM(checkpoint=path, **options), after := restarted(before))

    assert_same_model(resumed.model_, unbroken.model_, rows, atol=1e-12)
    for field in ("status", "rows_disclosed", "rows_sent", "metrics", "warnings"):
        assert getattr(resumed.report_, field) == getattr(unbroken.report_, field)
    assert list(resumed.report_.per_site) == ["s0", "s1", "s2"]
    if "method" not in options:
        for old, new in zip(before, after, strict=True):
            assert not set(old.sent_rows()) & set(new.sent_rows())


@pytest.mark.parametrize("name", [*SETTINGS, "tuned"])
def test_a_checkpoint_gives_its_model_without_the_sites(name, path):
    options = SETTINGS.get(name, {"tune": {"C": [10]}})
    rows = pd.DataFrame(X, columns=list("abcd"))
    stopped = FedSVM(checkpoint=path, **options)
    run(stopped, nodes_of(rows, Y), 4)
    reopened = FedSVM(checkpoint=path, **options)
    assert_same_model(reopened.model_, stopped.model_, rows, atol=1e-12)


@pytest.mark.parametrize("is_lost", [False, True], ids=["between", "in flight"])
@pytest.mark.parametrize("n_rounds", [1, 2, 3, 4, 5, 6])
def test_no_privacy_budget_is_asked_for_twice(n_rounds, is_lost, path, tmp_path):
    nodes = nodes_of(*blobs(3000, 3), 2)
    for node in nodes:  # The cap leaves nothing to spare.
        ledger = tmp_path / node.site
        node.options = {"policy": SitePolicy(max_epsilon=8, delta=1e-5, ledger=ledger)}
    options = {"method": "private", "privacy": PRIVACY, "max_rounds": 6}

    class Crashing(FedSVM):
        def aggregate_fit(self, server_round, results, failures):
            if is_lost and server_round > n_rounds:  # The sites have paid by now.
                return None, {}
            return super().aggregate_fit(server_round, results, failures)

    run(Crashing(checkpoint=path, **options), nodes, n_rounds + is_lost)
    run(resumed := FedSVM(checkpoint=path, **options), restarted(nodes))
    report = resumed.report_
    assert (report.converged, report.failed_sites, report.epsilon) == (True, {}, 8)
    with closing(sqlite3.connect(tmp_path / "s0")) as ledger:
        assert ledger.execute("SELECT count(*) FROM releases").fetchone() == (6,)
    run(again := FedSVM(checkpoint=path, **options), restarted(nodes))
    assert_same_model(again.model_, resumed.model_, X, atol=0)


@pytest.mark.parametrize("n_rounds", [3, 5, 18])
@pytest.mark.parametrize("search", ["sums", "exact"])
def test_a_tuned_run_resumes(search, n_rounds, path):
    options = {"estimator": SVC(tol=1e-6), "tune": Tuning(GRID_SEARCH, method=search)}
    run(unbroken := FedSVM(**options), nodes_of(X, Y))
    run(FedSVM(checkpoint=path, **options), before := nodes_of(X, Y), n_rounds)
    run(resumed := FedSVM(checkpoint=path, **options), after := restarted(before))
    assert resumed.report_.certified
    assert_same_model(resumed.model_, unbroken.model_, X)
    for old, new in zip(before, after, strict=True):
        assert not set(old.sent_rows()) & set(new.sent_rows())


def test_a_site_that_died_is_certified_when_it_returns(path):
    nodes = nodes_of(X, Y)
    nodes[1].tamper = fails_in(range(3, 99))
    options = {"checkpoint": path, "rejoin_timeout": 0}
    for present in (nodes, restarted(nodes[::2])):
        run(strategy := FedSVM(SVC(tol=1e-6), **options), present)
        assert strategy.report_.missing_sites == ["s1"]
        assert not strategy.report_.certified
    run(strategy := FedSVM(SVC(tol=1e-6), **options), restarted(nodes))
    assert strategy.report_.certified
    assert_same_model(strategy.model_, SVC(tol=1e-6).fit(X, Y), X)


def test_more_rounds_can_be_added(path):
    with pytest.warns(ConvergenceWarning):
        run(FedSVM(max_rounds=2, checkpoint=path), nodes_of(X, Y))
    run(strategy := FedSVM(checkpoint=path), nodes_of(X, Y))
    assert strategy.report_.certified


def test_other_settings_or_data_are_refused_and_the_file_is_kept(path):
    run(FedSVM(checkpoint=path), nodes_of(X, Y), 3)
    saved = path.read_bytes()
    with pytest.raises(ValueError, match=r"C=1.0, but this one has C=2.*delete"):
        FedSVM(SVC(C=2), checkpoint=path)
    with pytest.raises(ValueError, match=r"'s0' has other data.*delete"):
        run(FedSVM(checkpoint=path), nodes_of(X[:, ::-1], Y))
    assert path.read_bytes() == saved


def test_a_damaged_or_newer_file(path):
    run(FedSVM(checkpoint=path), nodes_of(X, Y), 3)
    with np.load(path) as archive:
        arrays = dict(archive)
    path.write_bytes(path.read_bytes()[:-99])
    with pytest.raises(ValueError, match="damaged"):
        FedSVM(checkpoint=path)
    np.savez(path, **arrays | {"checkpoint_version": 99})
    with pytest.raises(ValueError, match="upgrade"):
        FedSVM(checkpoint=path)


def test_a_failed_write_leaves_the_last_checkpoint(path, monkeypatch):
    run(FedSVM(checkpoint=path), nodes_of(X, Y), 3)
    saved = path.read_bytes()

    def fill_disk(file, **arrays):
        file.write(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(np, "savez", fill_disk)
    with pytest.raises(OSError, match="No space"):
        run(FedSVM(checkpoint=path), nodes_of(X, Y))
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == saved


# Each stored file is of a run with these settings, stopped after that many rounds.
STORED = {
    "exact": ({"estimator": NuSVC(nu=0.4, tol=1e-6)}, 3),
    "pooling": ({"estimator": LINEAR, "method": "pooling", "max_pool_size": 20}, 2),
    "tuning": (
        {"estimator": LINEAR, "tune": Tuning({"C": [1, 10]}, method="exact")},
        2,
    ),
    "tuned": ({"estimator": LINEAR, "tune": {"C": [1]}}, 2),
    "sums": ({"estimator": LINEAR, "method": "sums"}, 4),
    "private": (
        {
            "estimator": LINEAR,
            "method": "private",
            "privacy": Privacy(50.0, 1e-5, (0, 16), [0, 1]),
        },
        6,
    ),
}


def stored_sites():
    return [Node(GRID[i::2], SIDE[i::2], f"s{i}") for i in range(2)]


@pytest.mark.parametrize("name", STORED)
def test_format_1_still_resumes(name, path):
    options, n_rounds = STORED[name]
    shutil.copy(FORMATS / f"checkpoint-1-{name}.npz", path)
    strategy = FedSVM(checkpoint=path, **options)
    assert strategy.report_.rounds == n_rounds
    run(strategy, stored_sites())
    assert not strategy.report_.failed_sites
    assert np.mean(strategy.model_.predict(GRID) == SIDE) > 0.9
    if name == "exact":
        assert_same_model(strategy.model_, options["estimator"].fit(GRID, SIDE), GRID)


def test_format_1_of_a_table_still_resumes(path):
    shutil.copy(FORMATS / "checkpoint-1-table.npz", path)
    table = pd.read_csv(FORMATS / "patients.csv")
    y = table.pop("outcome")
    strategy = FedSVM(SVC(tol=1e-6), preprocess=True, checkpoint=path)
    run(strategy, [Node(table[i::2], y[i::2], f"s{i}") for i in range(2)])
    assert (strategy.report_.certified, strategy.report_.n_rows) == (True, 40)
    assert_same_model(strategy.model_, central_pipeline(tol=1e-6).fit(table, y), table)


def test_format_2_holds_long_labels_once(path):
    labels = np.array(["near", "far" * 100])[SIDE]
    nodes = [Node(GRID[i::2], labels[i::2], f"s{i}") for i in range(2)]
    shutil.copy(FORMATS / "checkpoint-2-exact.npz", path)
    run(strategy := FedSVM(LINEAR, checkpoint=path), nodes)
    for model in (strategy.model_, load_model(FORMATS / "model-2.npz")):
        assert_same_model(model, LINEAR.fit(GRID, labels), GRID)


def test_format_2_of_a_calibrated_run_by_sums_resumes(path):
    shutil.copy(FORMATS / "checkpoint-2-sums.npz", path)
    options = {"method": "sums", "probability": True, "n_landmarks": 8}
    run(strategy := FedSVM(checkpoint=path, **options), stored_sites())
    for model in (strategy.model_, load_model(FORMATS / "model-2-calibrated.npz")):
        assert np.mean(model.predict_proba(GRID).argmax(axis=1) == SIDE) > 0.9


@pytest.mark.parametrize("name", ["SVR", "OneClassSVM"])
def test_format_2_holds_the_other_tasks(name, path):
    central = getattr(svm, name)(tol=1e-6).fit(GRID, SIDE)
    shutil.copy(FORMATS / f"checkpoint-2-{name}.npz", path)
    run(strategy := FedSVM(clone(central), checkpoint=path), stored_sites())
    method = "predict" if name == "SVR" else "decision_function"
    for model in (strategy.model_, load_model(FORMATS / f"model-2-{name}.npz")):
        np.testing.assert_allclose(
            getattr(model, method)(GRID), getattr(central, method)(GRID), atol=1e-3
        )


def test_format_2_holds_sparse_rows():
    rows = sparse.hstack([sparse.csr_array((256, 20_000)), GRID], "csr")
    assert_same_model(
        load_model(FORMATS / "model-2-sparse.npz"), LINEAR.fit(rows, SIDE), rows
    )


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("name", RUNS)
def test_a_stored_run_resumes_from_its_middle(name, version, path, tmp_path):
    options, nodes = set_up(name, tmp_path)
    shutil.copy(FORMATS / f"checkpoint-{version}-{name}.npz", path)
    strategy = FedSVM(checkpoint=path, **options)
    assert strategy.report_.rounds == RUNS[name][1]
    run(strategy, nodes)
    report = strategy.report_
    assert not report.failed_sites
    assert report.rounds > RUNS[name][1] + 1
    assert np.mean(strategy.model_.predict(GRID) == SIDE) > 0.9
    if report.method == "exact":
        central = clone(LINEAR)
        if report.tuning:
            central.set_params(**report.tuning.best_params)
        central.fit(GRID, SIDE, WEIGHTS if name == "weighted" else None)
        assert report.certified
        assert_same_model(strategy.model_, central, GRID)


@pytest.mark.parametrize(
    ("name", "ledger"),
    [("private", "ledger-1-private"), ("masked-private", "ledger-2-masked-private")],
)
def test_a_stored_ledger_pays_for_the_rest_of_its_run(name, ledger, path, tmp_path):
    """The ledger has paid for one step more than the checkpoint knows of."""
    options, nodes = set_up(name, tmp_path)
    shutil.copy(FORMATS / f"checkpoint-2-{name}.npz", path)
    shutil.copy(FORMATS / f"{ledger}.sqlite", tmp_path / "s0.sqlite")
    run(strategy := FedSVM(checkpoint=path, **options), nodes)
    assert not strategy.report_.failed_sites
    assert strategy.report_.epsilon == pytest.approx(50)
    spent = Ledger(str(tmp_path / "s0.sqlite"), {}).spent()
    assert epsilon_of(spent, 1e-5) == pytest.approx(50)


def test_format_3_holds_a_model():
    model = load_model(FORMATS / "model-3.npz")
    assert_same_model(model, clone(LINEAR).fit(GRID, SIDE), GRID)


def test_an_upgraded_run_by_sums_ends_near_an_unbroken_one(path, exact_sums):
    options = {"method": "sums", "probability": True, "n_landmarks": 8}
    shutil.copy(FORMATS / "checkpoint-2-sums.npz", path)
    resumed = FedSVM(checkpoint=path, **options)
    unbroken = FedSVM(**options)
    run(resumed, stored_sites())
    run(unbroken, stored_sites())
    np.testing.assert_allclose(
        resumed.model_.predict_proba(GRID),
        unbroken.model_.predict_proba(GRID),
        atol=0.1,
    )


def test_a_site_that_refuses_a_resumed_run_is_named_with_its_reason(path):
    nodes = nodes_of(X, Y)
    run(FedSVM(checkpoint=path), nodes, 3)
    nodes[1].options = {"policy": SitePolicy(allow_sums=True)}
    resumed = FedSVM(checkpoint=path, rejoin_timeout=0, max_rounds=3)
    with pytest.warns(ConvergenceWarning, match="'s1' failed: .*allow_raw_rows"):
        run(resumed, restarted(nodes))
