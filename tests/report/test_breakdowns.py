"""Held-out scores, subgroups, importance and sites' own scores, in built reports."""

import re
from dataclasses import replace

import pytest
from matplotlib.figure import Figure

from flwr_svm import Report
from flwr_svm._report.fields import MaskingReport
from flwr_svm._report.html import render
from flwr_svm._report.methods import methods_paragraph
from flwr_svm._report.score_table import score_csv
from flwr_svm.plotting import plot_sites


def entry(roc_auc, n_rows):
    return {
        "roc_auc": roc_auc,
        "sensitivity": roc_auc - 0.1,
        "n_rows": n_rows,
        "intervals": {"roc_auc": [roc_auc - 0.05, roc_auc + 0.05]},
        "undefined": {},
    }


PLAIN = Report(
    method="sums",
    task="classification",
    status="Converged.",
    converged=True,
    n_sites=3,
    positive="ill",
    settings={"kernel": "linear", "C": 1.0},
    secure_aggregation=MaskingReport(masked=["training"], n_sites=3),
    warnings=["A note."],
)
TOO_FEW = {"roc_auc": None, "undefined": {"roc_auc": "it has too few rows"}}
FULL = replace(
    PLAIN,
    validation={
        "holdout": entry(0.81, 200) | {"sites": {"north": entry(0.72, 60)}},
        "cv": entry(0.83, 800) | {"sites": {"south": entry(0.89, 300)}},
    },
    folds_by_person=True,
    subgroups={
        "sex": {"female": entry(0.66, 50), "male": entry(0.86, 147), "": TOO_FEW}
    },
    subgroup_source="holdout",
    importance={"chol": -0.002, "age": 0.125},
    importance_score="roc_auc",
    importance_source="cv",
)


def headings(report):
    return re.findall("<h2>(.*?)</h2>", render(report))


def test_sections_keep_their_order_and_show_only_with_data():
    always = ["What left the sites", "Notes", "The run", "Methods"]
    assert headings(PLAIN) == ["What was found", *always]
    assert headings(FULL)[1:] == ["Subgroups and sites", "Importance", *always]


def test_the_page_and_the_text_give_each_figure():
    page = render(FULL)
    for text in (page, str(FULL)):
        assert text.index("0.810") < text.index("0.830") < text.index("sex = female")
        assert "0.660 (0.610 to 0.710)" in text
        assert "sex = (missing)" in text
        assert "Fall in ROC AUC" in text
        assert text.index("0.125") < text.index("-0.002")
    for phrase in ("0.720 (0.670 to 0.770)", "0.890 (0.840", "it has too few rows"):
        assert phrase in page
    assert "Rise in RMSE" in str(replace(FULL, importance_score="rmse"))


def test_the_table_has_a_row_for_each():
    keys = ["source", "site", "column", "category", "score"]
    frame = FULL.to_frame().fillna(dict.fromkeys(keys, "-")).set_index(keys)
    values = frame["value"].dropna().to_dict()
    assert {key: values[key] for key in values if "roc_auc" in key[-1]} == {
        ("holdout", "-", "-", "-", "roc_auc"): 0.81,
        ("cv", "-", "-", "-", "roc_auc"): 0.83,
        ("holdout", "north", "-", "-", "roc_auc"): 0.72,
        ("cv", "south", "-", "-", "roc_auc"): 0.89,
        ("holdout", "-", "sex", "female", "roc_auc"): 0.66,
        ("holdout", "-", "sex", "male", "roc_auc"): 0.86,
        ("cv", "-", "age", "-", "roc_auc_importance"): 0.125,
        ("cv", "-", "chol", "-", "roc_auc_importance"): -0.002,
    }
    assert frame["undefined"].dropna().tolist() == ["it has too few rows"]
    assert b"holdout,,sex,female,roc_auc,,0.66,0.61," in score_csv(FULL)


def test_the_forest_plot_has_the_sites_own_scores_under_masks():
    lines = plot_sites(FULL, ax=Figure().subplots()).lines
    drawn = {line.get_label(): line.get_xdata().tolist() for line in lines}
    assert drawn == {"Held-out rows": [0.72], "Federated": [0.89]}


def test_they_are_saved_and_loaded(tmp_path):
    FULL.save(tmp_path / "report.json")
    assert vars(Report.load(tmp_path / "report.json")) == vars(FULL)


def test_columns_and_categories_stay_text():
    trap = "=<script>"
    report = replace(
        FULL, subgroups={trap: {trap: entry(0.7, 9)}}, importance={trap: 0.1}
    )
    assert "<script" not in render(report)
    assert b",=" not in score_csv(report)


@pytest.mark.parametrize(
    ("changes", "said", "unsaid"),
    [
        ({}, "All rows of one person", "independently"),
        ({"folds_by_person": False}, "independently", "All rows of one person"),
        ({"folds_by_person": None}, "on 200 rows that the sites kept out", "person"),
        ({"epsilon": 1, "delta": 1e-5}, "private for each row", "Newcombe"),
        (
            {"epsilon": 1, "delta": 1e-5, "privacy_unit": "person"},
            "private for each person",
            "on 200 rows",
        ),
    ],
)
def test_the_methods_say_what_was_held_out_and_protected(changes, said, unsaid):
    text = methods_paragraph(replace(FULL, **changes))
    assert said in text
    assert unsaid not in text
    assert "by sex, on held-out rows" in text
