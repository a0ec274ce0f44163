"""Readers of a stored report.json find the same fields in a new one."""

import json

import pandas as pd
import pytest
from helpers import FORMATS, Node, run
from sklearn.svm import SVC

from flwr_svm import FedSVM, Report


def paths(content, prefix=""):
    """List the fields that hold something, at any depth."""
    if isinstance(content, dict):
        return {it for k, v in content.items() for it in paths(v, f"{prefix}.{k}")}
    if isinstance(content, list):
        return {it for item in content for it in paths(item, prefix)}
    return set() if content is None else {prefix}


def test_every_field_of_format_1_is_still_written(tmp_path):
    stored = json.loads((FORMATS / "report-1.json").read_text())
    X = pd.read_csv(FORMATS / "patients.csv")
    y = X.pop("outcome")
    halves = [(X[i::2], y[i::2]) for i in range(2)]
    nodes = [Node(*halves[i], f"s{i}", eval_set=halves[1 - i]) for i in range(2)]
    run(strategy := FedSVM(SVC(tol=1e-6), preprocess=True, tune={"C": [1, 10]}), nodes)
    strategy.report_.save(tmp_path / "report.json")
    new = json.loads((tmp_path / "report.json").read_text())
    assert paths(stored) <= paths(new)
    for name in ("certified", "n_rows", "confusion"):
        assert new[name] == stored[name]
    assert {it: new["metrics"][it] for it in stored["metrics"]} == pytest.approx(
        stored["metrics"]
    )


@pytest.mark.parametrize("version", ["1", "2", "2-validation"])
def test_a_stored_report_opens_whole(version, tmp_path):
    stored = json.loads((FORMATS / f"report-{version}.json").read_text())
    report = Report.load(FORMATS / f"report-{version}.json")
    report.save(tmp_path / "report.json")
    report.save_html(tmp_path / "report.html")
    again = json.loads((tmp_path / "report.json").read_text())
    assert paths(stored) == paths(again)
    scores = stored["metrics"] or stored["validation"]["cv"]
    assert f"accuracy {scores['accuracy']:.3f}" in str(report)


def test_a_damaged_or_newer_report_is_named(tmp_path):
    for text, message in (("{", "damaged"), ('{"format_version": 99}', "Upgrade")):
        (tmp_path / "report.json").write_text(text)
        with pytest.raises(ValueError, match=message):
            Report.load(tmp_path / "report.json")
