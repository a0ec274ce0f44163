"""Readers of a stored report.json find the same fields in a new one."""

import json

import pandas as pd
import pytest
from helpers import FORMATS, Node, blobs, run
from sklearn.svm import SVC

from flwr_svm import FederatedSVC, FedSVM, Privacy, Report


def paths(content, prefix=""):
    """List the fields that hold something, at any depth."""
    found = set()
    if isinstance(content, dict):
        for key, value in content.items():
            found |= paths(value, f"{prefix}.{key}")
    elif isinstance(content, list):
        for item in content:
            found |= paths(item, prefix)
    elif content is not None:
        found.add(prefix)
    return found


def test_every_field_of_format_1_is_still_written(tmp_path, exact_sums):
    stored = json.loads((FORMATS / "report-1.json").read_text())
    X = pd.read_csv(FORMATS / "patients.csv")
    y = X.pop("outcome")
    halves = [(X[i::2], y[i::2]) for i in range(2)]
    nodes = [Node(*halves[i], f"s{i}", eval_set=halves[1 - i]) for i in range(2)]
    strategy = FedSVM(SVC(tol=1e-6), preprocess=True, tune={"C": [1, 10]})
    run(strategy, nodes)
    strategy.report_.save(tmp_path / "report.json")
    new = json.loads((tmp_path / "report.json").read_text())
    assert paths(stored) - {".warnings"} <= paths(new)
    assert new["warnings"] == []  # Nothing in this run calls for a note.
    for name in ("certified", "n_rows", "confusion"):
        assert new[name] == stored[name]
    for name, score in stored["metrics"].items():
        assert new["metrics"][name] == pytest.approx(score)


@pytest.mark.parametrize("version", ["1", "2", "2-validation", "3"])
def test_a_stored_report_opens_whole(version, tmp_path):
    stored = json.loads((FORMATS / f"report-{version}.json").read_text())
    report = Report.load(FORMATS / f"report-{version}.json")
    report.save(tmp_path / "report.json")
    report.save_html(tmp_path / "report.html")
    again = json.loads((tmp_path / "report.json").read_text())
    assert paths(stored) == paths(again)
    del stored["format_version"]
    if version != "1":
        assert {name: again[name] for name in stored} == stored
    scores = stored["metrics"] or stored["validation"]["cv"]
    assert f"accuracy {scores['accuracy']:.3f}" in str(report)


@pytest.mark.parametrize(
    "options",
    [
        {"tune": {"C": [1, 10]}, "probability": True, "validation": "cv"},
        {"method": "sums", "secure_aggregation": True},
        {"method": "private", "privacy": Privacy(2, 1e-5, (-6, 6), [0, 1])},
    ],
)
def test_a_saved_report_loads_with_its_nested_objects(options, tmp_path):
    X, y = blobs(150)
    report = FederatedSVC(n_sites=3, **options).fit(X, y, eval_set=(X, y)).report_
    report.save(tmp_path / "report.json")
    loaded = Report.load(tmp_path / "report.json")
    nested = ("per_round", "per_site", "tuning", "secure_aggregation", "intervals")
    for name in (*nested, "cohort", "outcome"):
        assert getattr(loaded, name) == getattr(report, name)
    assert str(loaded) == str(report)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rounds": "many"}, "At rounds: .*integer.*got 'many'"),
        ({"per_site": {"a": {"colour": 1}}}, "At per_site.a.colour"),
    ],
)
def test_a_damaged_field_is_named(change, message, tmp_path):
    content = json.loads((FORMATS / "report-2.json").read_text()) | change
    (tmp_path / "report.json").write_text(json.dumps(content))
    with pytest.raises(ValueError, match=message):
        Report.load(tmp_path / "report.json")


def test_a_damaged_or_newer_report_is_named(tmp_path):
    for text, message in (("{", "damaged"), ('{"format_version": 99}', "Upgrade")):
        (tmp_path / "report.json").write_text(text)
        with pytest.raises(ValueError, match=message):
            Report.load(tmp_path / "report.json")
