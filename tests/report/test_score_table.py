"""`Report.to_frame` and scores.csv."""

import csv
import io

import pandas as pd
import pytest
from helpers import blobs, command_line

from flwr_svm import Report
from flwr_svm._report.fields import SiteReport
from flwr_svm._report.score_table import score_csv


def test_train_writes_every_score_of_the_report_once(tmp_path):
    X, y = blobs(240)
    file = tmp_path / "all.csv"
    pd.DataFrame(X).add_prefix("x").assign(label=y).to_csv(file, index=False)
    kinds = "cv,leave-one-site-out,each-site-alone"
    options = f"--sites 2 --validation {kinds} --test {file} --out {tmp_path}"
    assert command_line(["train", str(file), *options.split()]) == 0
    report = Report.load(tmp_path / "report.json")
    frame = report.to_frame()
    written = pd.read_csv(tmp_path / "scores.csv")
    assert list(written) == list(frame)
    for name in frame:
        expected = frame[name].dropna().to_dict()
        assert written[name].dropna().to_dict() == pytest.approx(expected)

    rows = frame.fillna({"site": ""}).set_index(["source", "site", "score"])
    assert rows.index.is_unique
    validation = report.validation
    entries = {
        ("test", ""): report.metrics | {"intervals": report.intervals, "n_rows": 240},
        ("cv", ""): validation["cv"],
        ("cv", "site-1"): validation["cv"]["sites"]["site-1"],
        ("leave-one-site-out", "site-0"): validation["leave-one-site-out"]["site-0"],
        ("each-site-alone", "site-1"): validation["each-site-alone"]["site-1"],
    }
    for key, entry in entries.items():
        row = rows.loc[(*key, "sensitivity")]
        assert row["value"] == entry["sensitivity"]
        assert [row["low"], row["high"]] == list(entry["intervals"]["sensitivity"])
        assert (row["n_rows"], row["positive"]) == (entry["n_rows"], 1)
    assert len(frame) == 8 * len(report.metrics)


def test_a_run_without_scores_gives_an_empty_table_with_its_columns():
    frame = Report(method="exact", status="").to_frame()
    assert frame.empty
    assert frame["value"].dtype == float


@pytest.mark.parametrize(
    ("name", "written"),
    [
        ("=1+1", "'=1+1"),
        ("-2+3", "'-2+3"),
        (" @SUM(A1)", "' @SUM(A1)"),
        ("a;+b", "a;'+b"),
        ("-1", "-1"),
        ('St "Anne", Malmö-Syd', 'St "Anne", Malmö-Syd'),
    ],
)
def test_a_name_is_never_a_formula(name, written):
    site = SiteReport(metrics={"calibration_intercept": -0.5})
    report = Report(method="exact", status="", positive=name, per_site={name: site})
    [row] = csv.DictReader(io.StringIO(score_csv(report).decode("utf-8-sig")))
    assert (row["site"], row["positive"], row["value"]) == (written, written, "-0.5")
    assert report.to_frame()["site"].item() == name
