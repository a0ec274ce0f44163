"""Small exports of the kinds that people bring, where a copy of them is at hand."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from helpers import DATA, assert_same_model

from flwr_svm import load_model

CASES = DATA.parent / "cases"
USUAL = "a.* --sites 3 --label outcome"
BOTH = "a.csv b.csv --label outcome"

pytestmark = pytest.mark.skipif(not CASES.is_dir(), reason="no sample exports here")


@pytest.fixture
def train(run, tmp_path):
    """Train in a case's folder. Return the output, the report's warnings, the model."""

    def train(case, arguments=USUAL, status=0):
        shutil.copytree(CASES / case, tmp_path, dirs_exist_ok=True)
        arguments = arguments.replace("a.*", next(Path().glob("a.*"), Path()).name)
        output = run(f"train {arguments} --out run", status=status).err
        if status:
            return output
        report = json.loads(Path("run/report.json").read_text())
        return output, " ".join(report["warnings"]), load_model("run/model.npz")

    return train


def columns(model):
    """Return each column's categories, or None for one of numbers."""
    return {it.name: it.categories for it in model._preprocessor.features}


def predictions(run):
    return run("predict run/model.npz new.csv").out.split()[1:]


def test_an_id_is_left_out(train, run):
    output, warnings, _ = train("numeric-id")
    assert re.search("'patient_id' is left out.*--numeric", output)
    assert re.search("'patient_id' is left out.*`numeric`", warnings)
    assert predictions(run) == ["ill", "well", "well", "ill"]
    assert "patient_id" in columns(
        train("numeric-id", f"{USUAL} --numeric patient_id")[2]
    )


@pytest.mark.parametrize(
    ("case", "words", "option"),
    [
        ("sentinel", "marks a missing", "--missing=-999"),
        ("date-yyyymmdd", "dates", "--drop {}"),
        ("date-yyyymmdd", "dates", "--numeric {}"),
        ("blood-pressure", "two numbers", "--drop {}"),
        ("blood-pressure", "two numbers", "--categorical {}"),
        ("checkbox-list-as-decimal", "lists", "--categorical {}"),
    ],
)
def test_a_doubtful_column_is_refused_with_a_way_out(train, case, words, option):
    error = train(case, status=1)
    name, flag = re.search("column '(.*?)'", error)[1], re.match(r"--\w+", option)[0]
    assert re.search(f"column '{name}'.*{words}.*{flag}", error)
    assert not train(case, f"{USUAL} {option.format(name)}")[1]


def test_a_listed_mark_is_an_empty_cell(train):
    model = train("sentinel", f"{USUAL} --missing=-999")[2]
    Path("empty.csv").write_text(re.sub(r"-999(\.0)?", "", Path("a.csv").read_text()))
    clean = train("sentinel", "empty.csv --sites 3 --label outcome")[2]
    assert_same_model(model, clean, pd.read_csv("empty.csv"), atol=0)


@pytest.mark.parametrize("case", ["dot-label-as-class", "missing-labels"])
def test_unlabelled_rows(train, case):
    n = re.search(r"missing in (\d+) row.*--skip-unlabelled", train(case, status=1))[1]
    output, _, model = train(case, f"{USUAL} --skip-unlabelled")
    assert n == "3" or case == "missing-labels"
    assert f"left out {n} row" in output
    assert len(model.classes_) == 2


def test_totals_are_skipped(train):
    options = "--sites 3 --label outcome --drop patient"
    output, warnings, model = train("total-row-as-class", f"a.xlsx {options}")
    assert "totals" in output
    assert "totals" in warnings
    clean = train("total-row-as-class", f"b.xlsx {options}")[2]
    assert_same_model(model, clean, pd.read_csv("new.csv"), atol=0)


@pytest.mark.parametrize(
    ("case", "arguments", "n_numeric", "n_text", "n_classes"),
    [
        ("lab-unit-as-category", USUAL, 2, 0, 2),
        ("codes-merged", "leading-zeros.csv --sites 2", 1, 1, 2),
        ("codes-merged", "label-codes.csv --sites 2 --categorical label", 1, 0, 3),
        ("true-false-vs-1-0", "a.csv b.csv", 3, 0, 2),
        ("dot-missing", USUAL, 2, 0, 2),
        ("percent", USUAL, 2, 0, 2),
        ("duplicate-headers", f"{USUAL} --drop Complete?,Complete?.1", 2, 0, 2),
        ("category-named-name-or-id", USUAL, 1, 2, 2),
        ("label-01-vs-truefalse", BOTH, 1, 0, 2),
        ("codes-label-type", "a.csv b.csv", 1, 0, 3),
        ("r-write-table", USUAL, 2, 0, 2),
        ("space-separated", USUAL, 2, 0, 2),
        ("arff", USUAL, 2, 0, 2),
        ("stata", USUAL, 2, 0, 2),
        ("csv-zip", USUAL, 2, 0, 2),
        ("libsvm-qid", "a.* --sites 3", 2, 0, 2),
    ],
)
def test_ordinary_exports(train, case, arguments, n_numeric, n_text, n_classes):
    model = train(case, arguments)[2]
    is_text = [it is not None for it in columns(model).values()]
    found = is_text.count(False), is_text.count(True), len(model.classes_)
    assert found == (n_numeric, n_text, n_classes), columns(model)


def test_codes_stay_apart(train):
    model = train("codes-merged", "leading-zeros.csv --sites 2")[2]
    assert {"042", "0042", "0414", "414"} <= {*columns(model)["dx"]}


def test_truths_as_categories(train):
    model = train("true-false-vs-1-0", "a.csv b.csv --categorical smoker")[2]
    assert len(columns(model)["smoker"]) == 2


def test_spellings_of_a_class(train):
    assert "'Y' at 'b.csv' and 'Yes'" in train("label-yesno-vs-yn", BOTH, status=1)
    Path("study.toml").write_text('[values.outcome]\nYes = ["Y"]\nNo = ["N"]')
    _, warnings, model = train("label-yesno-vs-yn", f"{BOTH} --study study.toml")
    assert (warnings, model.classes_.tolist()) == ("", ["No", "Yes"])


def test_an_encoding_for_each_file(train):
    advice = re.search(r"--encoding \S+", train("mixed-encodings", BOTH, status=1))[0]
    model = train("mixed-encodings", f"{BOTH} {advice}")[2]
    assert model.classes_.tolist() == ["bénin", "sévère"]
    assert "--encoding" in train("mixed-encodings", f"{BOTH} --encoding cp1252", 1)


def test_typed_cells_are_not_parsed_again(train):
    model = train("parquet-decimal", "a.csv b.parquet --label outcome --decimal ,")[2]
    assert 1 < model._preprocessor.features[0].centre < 10


def test_excels_errors(train):
    output, warnings, _ = train("excel-errors", "a.xlsx --sites 3 --label outcome")
    assert re.search(r"column '.*\d × '#DIV/0!'", output)
    assert "error values" in warnings
    error = train("excel-errors", "b.xlsx --sites 3 --label outcome", status=1)
    assert re.search("column '.*' is empty.*no stored result", error)


@pytest.mark.parametrize("label", ["0", "1"])
def test_a_record_is_no_header(train, label):
    arguments = f"a.csv --sites 3 --label {label}"
    assert "--names" in train("headerless-label-index", arguments, status=1)
    Path("b.csv").write_text("0,1,2\n" + Path("a.csv").read_text())
    model = train("headerless-label-index", "b.csv --sites 3 --label 0")[2]
    assert list(columns(model)) == ["1", "2"]


def test_a_prediction_for_each_record(train, run):
    train("predict-blank-rows")
    assert len(predictions(run)) == len(Path("new.csv").read_text().split()) - 1


def test_a_result_below_the_limit(train):
    assert re.search("'crp'.*--numeric", train("lab-below-limit", status=1))
    assert columns(train("lab-below-limit", f"{USUAL} --numeric crp")[2])["crp"] is None


def test_one_error_with_one_cure(train):
    suggestion = train("one-error-a-run", status=1).rpartition("use: ")[2]
    assert list(columns(train("one-error-a-run", f"{USUAL} {suggestion}")[2])) == [
        "age"
    ]


@pytest.mark.parametrize("name", ["a.xlsx", "b.xlsx"])
def test_a_cell_beside_the_table(train, name):
    arguments = f"{name} --sites 3 --label outcome"
    _, warnings, model = train("excel-late-stray-cell", arguments)
    assert "beside the table" in warnings
    assert list(columns(model)) == ["age", "score"]
