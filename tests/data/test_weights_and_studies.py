"""Rows of weight zero, and tables that await the server's study."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from exports import FRAME, PULSE, read, save
from helpers import Node, run
from masks import write_study
from sklearn.svm import SVR

from flwr_svm import FedSVM
from flwr_svm._io.reader import Reader

WEIGHTED = FRAME.assign(label=[0, 1] * 6, w=[1, 2.5, 2] * 4)


@pytest.mark.parametrize("estimator", ["SVC", "SVR"])
@pytest.mark.parametrize("label", ["unsure", 0.5, -999, 99, ".", "#REF!", None])
def test_the_label_of_a_weightless_row_has_no_effect(tmp_path, label, estimator):
    row = WEIGHTED[:1].assign(label=label, w=0, mass="heavy")
    frame = pd.concat([WEIGHTED[:6].astype(object), row, WEIGHTED[6:].astype(object)])
    options = {"weight": "w", "estimator": estimator}
    *found, notes = read(save(tmp_path, frame.to_csv(index=False)), **options)
    *clean, _ = read(save(tmp_path, WEIGHTED.to_csv(index=False)), **options)
    assert repr(found) == repr(clean)
    assert notes.endswith("site.csv: left out 1 row(s) of weight zero.")


def test_nor_has_a_category_that_only_such_rows_hold(tmp_path):
    frame = WEIGHTED.assign(label=pd.Categorical(["."] + ["a"] * 11), w=range(12))
    frame.to_parquet(tmp_path / "a.parquet")
    assert "'.'" not in read(tmp_path / "a.parquet", weight="w")[2]


@pytest.mark.parametrize("estimator", ["SVC", "SVR"])
def test_a_file_of_weightless_rows_has_no_notes(tmp_path, estimator):
    frame = WEIGHTED.assign(w=0, mass=None, label=None)
    path = save(tmp_path, frame.to_csv(index=False) + "Signed by Ek\n")
    assert read(path, weight="w", estimator=estimator)[1:] == ([], "")


def first_reply(path, study, estimator=None, **options):
    """Read a file as a site that awaits the study does, and return its first reply."""
    study = write_study(path.with_name("study.toml"), **study)
    kind = "SVR" if estimator else "SVC"
    reader = Reader(awaits_study=True, estimator=kind, **options)
    node = Node(*reader.training_rows(path)[:2], "site")
    strategy = FedSVM(estimator, study=study, preprocess=True, min_available_clients=1)
    try:
        run(strategy, [node], 1)
    except (ValueError, RuntimeError):
        assert "refusal" in node.replies()[0]
    return {key: str(value) for key, value in node.replies()[0].items()}


@pytest.mark.parametrize(
    ("cells", "estimator", "option"),
    [(["A", "a"] * 6, None, "categorical"), ([*PULSE[2:], 999, 999], SVR(), "numeric")],
)
def test_an_option_settles_the_label_by_its_name(tmp_path, cells, estimator, option):
    frame = FRAME.drop(columns="label").assign(y=cells)
    path = save(tmp_path, frame.to_csv(index=False))
    study = {"missing": ["unknown"]}
    assert "'y'" in first_reply(path, study, estimator, label="y")["refusal"]
    settled = first_reply(path, study, estimator, label="y", **{option: ["y"]})
    assert "refusal" not in settled


def test_the_study_settles_partial_value_labels(tmp_path):
    path = tmp_path / "a.dta"
    labels = {"pain": {1: "none", 5: "worst", 9: "unsure"}}
    frame = FRAME.assign(pain=[1, 2, 3, 4, 5, 9] * 2)
    pyreadstat.write_dta(frame, path, variable_value_labels=labels)
    assert "only some" in first_reply(path, {"missing": ["unknown"]})["refusal"]
    summary = first_reply(path, {"missing": ["pain=9"]})["summary"]
    assert '"pain": {"count": 10, "mean": 3.0' in summary


def test_the_study_takes_back_a_note_on_a_mark(tmp_path):
    frame = FRAME.assign(pulse=np.r_[-9, PULSE[1:]])
    path = save(tmp_path, frame.to_csv(index=False))
    assert "taken as it is" in str(first_reply(path, {"missing": ["unknown"]}))
    assert "taken as it is" not in str(first_reply(path, {"missing": ["pulse=-9"]}))
