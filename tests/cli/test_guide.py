"""The guide in docs/evaluation.md, command by command, on made-up hospitals."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, blobs, command_line
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from flwr_svm import Report, load_model

SITES = ["north", "south", "east", "west", "lyon", "porto", "new"]


def test_from_the_files_to_the_table_and_the_figure(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    X, y = blobs(1050, flip_y=0.15)
    frame = pd.DataFrame(X).add_prefix("x").assign(disease=np.where(y, "yes", "no"))
    frame["sex"] = np.resize(["female", "male"], len(frame))
    for index, name in enumerate(SITES):
        frame[150 * index :][:150].to_csv(f"{name}.csv", index=False)
    text = (ROOT / "docs" / "evaluation.md").read_text(encoding="utf-8")
    printed = {}
    for command in re.findall(
        r"^flwr-svm (.*)", text.replace("\\\n", ""), re.MULTILINE
    ):
        words = shlex.split(command)
        assert not command_line(words)
        printed[words[0]] = capsys.readouterr().out
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names := {})
    names["write_table_and_figure"]("study")

    central = make_pipeline(StandardScaler(), SVC())
    expected = cross_val_score(central, X[:600], y[:600], scoring="roc_auc").mean()
    score, low, high = pd.read_csv("study/table.csv", index_col=0).loc["roc_auc"]
    assert low < score == pytest.approx(expected, abs=0.02)
    assert score < high
    assert (tmp_path / "study" / "figure.pdf").stat().st_size > 5000

    report = Report.load("study/report.json")
    assert report.rows_disclosed == 0
    assert report.cohort["sex"]["counts"] == {"female": 300, "male": 300}
    assert report.subgroups["sex"]["female"]["n_rows"] == 300
    assert len(report.validation["cv"]["sites"]) == 4

    model, features = load_model("study/model.npz"), frame.drop(columns="disease")
    outside = roc_auc_score(y[600:900], model.decision_function(features[600:900]))
    assert Report.load("outside/report.json").metrics["roc_auc"] == pytest.approx(
        outside, abs=1e-3
    )
    written = [float(line.split(",")[-1]) for line in printed["predict"].split()[1:]]
    assert written == pytest.approx(model.predict_proba(features[900:])[:, 1], abs=1e-4)
