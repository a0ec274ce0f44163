"""The command line, from files to predictions."""

import csv
import io
import itertools
import json
import os
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from grid import MemoryGrid
from helpers import (
    APP_DEFAULTS,
    CLIENT_APP,
    DATA,
    assert_same_model,
    needs_data,
)
from sklearn.datasets import dump_svmlight_file
from sklearn.metrics import recall_score
from sklearn.svm import SVC
from tables import central_pipeline, patients

from flwr_svm import load_model
from flwr_svm._app.server_app import strategy_from

FRAME = patients(120)


@pytest.fixture
def cli(run):
    """Run a command in a folder that holds a.csv and b.csv, saved differently."""
    FRAME[:60].to_csv("a.csv", index=False)
    other = (
        FRAME[60:].iloc[:, ::-1].astype({"outcome": float}).rename(columns=str.title)
    )
    other.to_csv("b.csv", index=False, sep=";", decimal=",")
    return run


def report():
    return json.loads(Path("out/report.json").read_text())


@pytest.mark.parametrize(("flag", "positive"), [("", 0), ("--positive 1", 1)])
def test_evaluate_keeps_the_positive_class_of_training(cli, flag, positive):
    cli("train a.csv --label outcome --positive 0 --out first")
    cli(f"evaluate first/model.npz b.csv --label outcome --out out {flag}")
    predicted = load_model("first/model.npz").predict(FRAME[60:])
    expected = recall_score(FRAME["outcome"][60:], predicted, pos_label=positive)
    assert report()["positive"] == positive
    assert report()["metrics"]["sensitivity"] == pytest.approx(expected)


def test_a_drop_that_no_file_has_blames_no_single_file(cli):
    result = cli("train a.csv b.csv --label outcome --drop zzz --out out", status=1)
    assert "The files have no column 'zzz' to drop. The features are" in result.err


def test_train_and_predict(cli):
    result = cli(
        "train a.csv b.csv --label outcome --out out --test a.csv -C 3 --tol 1e-6"
    )
    central = central_pipeline(C=3, tol=1e-6).fit(FRAME.iloc[:, :-1], FRAME["outcome"])
    assert "round 2:" in result.err
    for text in ("Certified", "accuracy", "b.csv", "model.npz"):
        assert text in result.out
    score = central.score(FRAME[:60], FRAME["outcome"][:60])
    assert report()["metrics"]["accuracy"] == pytest.approx(score)
    output = pd.read_csv(
        io.StringIO(cli("predict out/model.npz b.csv --decision-values").out)
    )
    assert output["prediction"].tolist() == central.predict(FRAME[60:]).tolist()
    assert np.allclose(
        output["decision"], central.decision_function(FRAME[60:]), atol=1e-3
    )


def test_the_app_reads_the_same_files(cli, tmp_path):
    cli("train a.csv b.csv --label outcome --drop smoker --out out")
    files = f"{tmp_path / 'a.csv'}, {tmp_path / 'b.csv'}"
    config = APP_DEFAULTS | {"files": files, "label": "outcome", "drop": "smoker"}
    strategy = strategy_from(config)
    nodes = [{"partition-id": index, "num-partitions": 2} for index in range(2)]
    strategy.start(MemoryGrid(CLIENT_APP, nodes, config))
    assert_same_model(strategy.model_, load_model("out/model.npz"), FRAME, atol=0)


def test_one_file_split_into_sites(cli):
    cli("train a.csv --label outcome --sites 4 --nu 0.3 --method pooling --out out")
    assert [site["n_rows"] for site in report()["per_site"].values()] == [15] * 4
    assert report()["metrics"] is None


def test_labels_cannot_become_formulas(cli):
    labels = ["=1+1", "-3", "@SUM(A1)", "-cmd", "a,b"]
    frame = pd.DataFrame({"x": np.repeat(range(5), 4), "label": np.repeat(labels, 4)})
    frame.to_csv("f.csv", index=False)
    cli("train f.csv -C 100 --out out")
    output = pd.read_csv(
        io.StringIO(cli("predict out/model.npz f.csv --decision-values").out)
    )
    assert output["prediction"][::4].tolist() == [
        "'=1+1",
        "-3",
        "'@SUM(A1)",
        "'-cmd",
        "a,b",
    ]
    assert all(name.startswith("decision_") for name in output.columns[1:])
    assert (output.iloc[:, 1:].dtypes == "float64").all()


def test_prediction_warns_of_new_categories_and_refuses_stray_words(cli):
    cli("train a.csv --label outcome --out out")
    FRAME[:4].assign(ward="east").to_csv("new.csv")
    result = cli("predict out/model.npz new.csv")
    assert "warning: new.csv: 4 row(s)" in result.err
    assert len(result.out.splitlines()) == 5
    FRAME[:1].assign(age="old").to_csv("new.csv")
    assert "row 2: column 'age'" in cli("predict out/model.npz new.csv", status=1).err
    FRAME.drop(columns="age").to_csv("new.csv")
    assert (
        "lacks the column 'age'" in cli("predict out/model.npz new.csv", status=1).err
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.csv --label outcom", "Did you mean 'outcome'"),
        ("a.csv none.csv", "none.csv cannot be read: No such file"),
        ("a.csv ./a.csv", "named twice"),
        ("a.csv short.csv", "'short.csv' lacks the column 'dose'"),
        ("a.csv latin.csv", "--encoding"),
        ("a.csv --encoding klingon", "unknown encoding"),
        ("a.csv b.csv --sites 3", "--sites splits one file"),
        ("a.csv --sites 0", "--sites must be"),
        ("a.csv --drop dos", "no column 'dos' to drop. Did you mean 'dose'"),
        ("a.csv --test short.csv", "short.csv lacks the column 'dose'"),
        ("a.csv -C nan", "'C' parameter"),
        ("a.csv -C 1 --nu 0.2", "NuSVC has no --C"),
        ("a.csv --nu 0.999", "infeasible"),
        ("a.csv --no-preprocess", "holds missing values"),
        ("named.csv", "'name' looks like names"),
    ],
)
def test_errors_name_the_cause_and_leave_the_old_model(
    cli, tmp_path, arguments, message
):
    FRAME.drop(columns="dose").to_csv("short.csv", index=False)
    FRAME.to_csv("latin.csv", index=False, encoding="cp1252")
    FRAME.assign(name=[f"P{i}" for i in range(120)]).to_csv("named.csv", index=False)
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "model.npz").write_text("old")
    assert message in cli(f"train --label outcome --out out {arguments}", status=1).err
    assert (tmp_path / "out" / "model.npz").read_text() == "old"


def test_unlike_hospitals_with_gaps_train_to_the_central_pipeline(cli):
    table = patients(240).sort_values("age", ignore_index=True)
    table.loc[180:230, "dose"] = np.nan  # The last hospital seldom records it.
    paths = [f"hospital-{index}.csv" for index in range(4)]
    for index, path in enumerate(paths):
        table[60 * index : 60 * (index + 1)].to_csv(path, index=False, na_rep="?")
    cli("train --label outcome --out out --tol 1e-6", *paths)
    y = table.pop("outcome")
    central = central_pipeline(tol=1e-6).fit(table, y)
    model = load_model("out/model.npz")
    assert_same_model(model, central, table)
    assert np.array_equal(model.predict(table), central.predict(table))


def as_census(frame):
    """No header, a space after each comma, "?" for gaps, and a blank last line."""
    text = frame.to_csv(index=False, header=False, na_rep="?")
    return text.replace(",", ", ") + "\n"


def as_quoted(frame):
    """Semicolons, and quotes around the header and all text."""
    return frame.to_csv(index=False, sep=";", quoting=csv.QUOTE_NONNUMERIC)


def as_windows(frame):
    """No header, Windows line ends, and none after the last row."""
    return frame.to_csv(index=False, header=False, lineterminator="\r\n").rstrip()


@pytest.mark.parametrize(
    ("name", "as_text", "options"),
    [
        ("census.data", as_census, "--names age,dose,ward,smoker,outcome"),
        ("quoted.csv", as_quoted, ""),
        ("windows.csv", as_windows, "--names age,dose,ward,smoker,outcome"),
    ],
)
def test_files_in_the_styles_of_public_data_sets(cli, name, as_text, options):
    table = FRAME.replace({"south, old": "south"})
    Path(name).write_bytes(as_text(table).encode())
    cli(f"train {name} --label outcome --sites 5 --tol 1e-6 --out out {options}")
    assert report()["n_rows"] == len(table)
    y = table.pop("outcome")
    central = central_pipeline(tol=1e-6).fit(table, y)
    assert_same_model(load_model("out/model.npz"), central, table)


def test_libsvm_files_of_different_widths(cli):
    rng = np.random.default_rng(0)
    X = (rng.random((300, 12)) < 0.4).astype(float)
    y = np.where(X[:, :4].sum(axis=1) + rng.normal(0, 0.5, 300) > 1.5, 1, -1)
    X[:200, 10:] = 0  # Only the test file has the last two columns.
    dump_svmlight_file(X[:200], y[:200], "train", zero_based=False)
    dump_svmlight_file(X[200:], y[200:], "train.t", zero_based=False)
    options = "--sites 5 --no-preprocess --gamma 0.1 --tol 1e-6"
    cli(f"train train --test train.t --out out {options}")
    central = SVC(gamma=0.1, tol=1e-6).fit(X[:200, :10], y[:200])
    expected = central.score(X[200:, :10], y[200:])
    assert report()["metrics"]["accuracy"] == pytest.approx(expected)


@needs_data
def test_a1a_has_the_accuracy_that_libsvm_publishes(cli):
    folder = DATA / "libsvm"
    command = f"train --out out --sites 5 --no-preprocess --gamma {1 / 119}"
    cli(command, folder / "a1a", "--test", folder / "a1a.t")
    assert report()["metrics"]["accuracy"] == pytest.approx(0.83586, abs=2.5 / 30_956)


def test_only_numbered_columns_are_zero_when_absent(cli, tmp_path):
    (tmp_path / "p.svm").write_text("0 0:1 1:1\n1 0:2 2:1\n")
    (tmp_path / "q.svm").write_text("0 1:1 5:2\n1 2:2 5:1\n")
    cli("train p.svm q.svm --out out")
    assert sorted(load_model("out/model.npz").feature_names_in_) == list("012345")
    cli("train a.csv --label outcome --out out")
    assert "lacks the column 'age'" in cli("predict out/model.npz p.svm", status=1).err


def test_several_test_files_are_scored_together(cli):
    cli("train a.csv --label outcome --out out --test a.csv --test b.csv")
    hits = load_model("out/model.npz").predict(FRAME) == FRAME["outcome"]
    assert report()["metrics"]["accuracy"] == pytest.approx(hits.mean())
    assert "site 'a.csv' and test file 1" in report()["warnings"][0]


@pytest.mark.parametrize("failing", [2, 3, 4, 6, 9])
def test_the_three_files_are_replaced_together(cli, failing, monkeypatch):
    cli("train a.csv --label outcome --out out")
    before = {path: path.read_bytes() for path in Path("out").iterdir()}
    assert Path("out/model.npz").stat().st_mode & 0o077 == 0
    calls = itertools.count(1)
    replace = Path.replace

    def fail_once(source, target):
        if next(calls) == failing:
            raise OSError("No space left on device")
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", fail_once)
    cli("train b.csv --label outcome --out out", status=1)
    assert {path: path.read_bytes() for path in Path("out").iterdir()} == before


def test_a_folder_that_cannot_be_written_stops_the_run_at_once(cli, monkeypatch):
    def read_only(**options):  # Permissions would not stop a superuser.
        raise PermissionError(13, os.strerror(13))

    monkeypatch.setattr(tempfile, "TemporaryFile", read_only)
    error = cli("train a.csv --label outcome --out out", status=1).err
    assert "Cannot write to out: Permission denied" in error
    assert "round" not in error


def test_running_out_of_memory_is_named(cli, monkeypatch):
    def run(args):
        raise MemoryError

    monkeypatch.setattr("flwr_svm._cli.train.run", run)
    assert cli("train a.csv --out out", status=1).err == "error: out of memory\n"


@pytest.mark.parametrize("cell", ["`word`", "it's `drop` it"])
def test_backticks_in_a_cell_stay_as_they_are(cli, cell):
    FRAME.assign(age=[cell, *FRAME["age"][1:]]).to_csv("c.csv", index=False)
    error = cli("train c.csv --label outcome --out out", status=1).err
    assert repr(cell) in error
    assert "--numeric" in error
