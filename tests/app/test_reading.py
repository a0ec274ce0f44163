"""Reading options and the study file, in run config and in node config."""

import json
import logging

import numpy as np
import pandas as pd
import pytest
from flwr.app import Context, RecordDict
from grid import MemoryGrid
from helpers import APP_DEFAULTS, CLIENT_APP, SERVER_APP, assert_same_model, blobs

from flwr_svm import load_model
from flwr_svm._privacy import mechanism

X, Y = blobs(120, class_sep=2, flip_y=0)
FRAME = pd.DataFrame(X.round(2), columns=list("pqrs")).assign(ill=Y)
EMPTY = FRAME.assign(p=FRAME["p"].mask(np.arange(120) < 6))
MARKED = EMPTY.fillna(-999)
ROWS = {"allow-raw-rows": True}
FACTS = "epsilon = 50\ndelta = 1e-5\nclasses = [0, 1]\n[bounds]\np = [-8, 8]\n"


@pytest.fixture
def train(tmp_path):
    """Train on two real sites, or on the two files, with a table or two."""

    def train(frames, run=(), node=ROWS, is_simulated=False, **style):
        frames = frames if isinstance(frames, list) else [frames] * 2
        paths = [tmp_path / "a.csv", tmp_path / "b.csv"]
        for index, (frame, path) in enumerate(zip(frames, paths, strict=True)):
            frame[index::2].to_csv(path, index=False, **(style if index else {}))
        config = APP_DEFAULTS | {"label": "ill", "out-dir": str(tmp_path / "out")}
        config |= dict(run)
        nodes = [{"site": file.stem, "data-path": str(file)} | node for file in paths]
        if "max-epsilon" in node:
            for own in nodes:
                own["ledger"] = own["data-path"] + ".ledger"
        if is_simulated:
            config["files"] = ",".join(map(str, paths))
            nodes = [{"partition-id": n, "num-partitions": 2} for n in range(2)]
        grid = MemoryGrid(CLIENT_APP, nodes, config)
        SERVER_APP(grid, Context(1, 0, {}, RecordDict(), config))
        report = json.loads((tmp_path / "out" / "report.json").read_text())
        return load_model(tmp_path / "out" / "model.npz"), report

    return train


@pytest.fixture
def study(tmp_path):
    def study(text, name="study.toml"):
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return study


@pytest.mark.parametrize("place", ["run", "node", "simulation"])
def test_options_work_in_either_config(train, place):
    odd = MARKED.astype(object)
    odd.loc[[4, 5], "p"] = "<1"
    odd = pd.concat([odd, FRAME[:2].assign(ill=None)])
    options = {"missing": -999, "numeric": "p", "skip-unlabelled": True}
    if place == "node":
        model, _ = train(odd, node=ROWS | options)
    else:
        model, _ = train(odd, options, is_simulated=place == "simulation")
    assert_same_model(model, train(EMPTY)[0], FRAME, atol=0)


@pytest.mark.parametrize("is_simulated", [False, True])
def test_an_option_for_one_file(train, is_simulated):
    run = {"encoding": "utf-8, b.csv=utf-16", "decimal": "b.csv=,, a.csv=."}
    style = {"encoding": "utf-16", "sep": ";", "decimal": ","}
    model, _ = train(FRAME, run, is_simulated=is_simulated, **style)
    assert_same_model(model, train(FRAME)[0], FRAME, atol=0)


def test_only_the_safe_words_of_a_refusal_leave(train, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("flwr.svm"), "handlers", [caplog.handler])
    _, report = train([MARKED, FRAME])
    assert report["failed_sites"]["a"].startswith("its column 'p' holds a number")
    assert "-999" not in json.dumps(report["failed_sites"])
    assert "holds -999" in caplog.text


def test_sites_may_spell_truth_differently(train, tmp_path):
    words = FRAME.assign(ill=Y.astype(bool))
    words.to_csv(test := tmp_path / "test.csv", index=False)
    model, report = train([FRAME, words], node=ROWS | {"test-path": str(test)})
    assert_same_model(model, train(FRAME)[0], FRAME, atol=0)
    assert report["metrics"]["accuracy"] == (model.predict(FRAME) == Y).mean()


@pytest.mark.parametrize("place", ["server", "both", "simulation"])
def test_the_study_file(train, study, place):
    path = study('label = "ill"\nmissing = [-999]\ndrop = ["s"]\n[aliases]\nq = ["Q2"]')
    frames = [MARKED, MARKED.rename(columns={"q": "Q2"})]
    run = {"study-file": path, "label": "ill" if place == "server" else ""}
    node = ROWS | ({"study": path} if place == "both" else {})
    model, _ = train(frames, run, node, is_simulated=place == "simulation")
    assert_same_model(model, train(EMPTY, {"drop": "s"})[0], FRAME, atol=0)


def test_a_sites_own_copy_wins(train, study):
    own = {"study": study('label = "ill"\nmissing = [-999]\ndrop = ["s"]')}
    run = {
        "study-file": study('drop = ["q"]', "other.toml"),
        "missing": str(FRAME["q"][9]),
        "names": "s,q,r,p,ill",
    }
    model, _ = train(MARKED, run, ROWS | own)
    assert_same_model(model, train(EMPTY, {"drop": "s"})[0], FRAME, atol=0)
    with pytest.raises(ValueError, match="pins label to 'ill'"):
        train(MARKED, {"label": "p"}, ROWS | own)


def test_a_broken_study_file_is_refused_without_its_path(train, study, tmp_path):
    with pytest.raises(ValueError, match="its study file cannot be used") as caught:
        train(FRAME, node=ROWS | {"study": study("lable = 'ill'")})
    assert str(tmp_path) not in str(caught.value)


def test_under_private_a_mark_is_missing_and_no_note_leaves(
    train, study, tmp_path, monkeypatch
):
    monkeypatch.setattr(mechanism, "_add_discrete_gaussian", lambda steps, _: steps)
    run = {"method": "private", "kernel": "linear", "study-file": study(FACTS)}
    results = []
    for frame in (MARKED.assign(patient_id=range(120), q=None), EMPTY):
        budget = {"max-epsilon": 50, "delta": 1e-5}
        results.append(train(frame, run | {"missing": "-999"}, budget))
        for ledger in tmp_path.glob("*.ledger"):
            ledger.unlink()
    assert_same_model(results[0][0], results[1][0], FRAME, atol=1e-6)
    assert results[0][1]["warnings"] == results[1][1]["warnings"]
