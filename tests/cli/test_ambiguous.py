"""Files that could be read wrongly are read rightly, or refused with a way out."""

import re
import tracemalloc
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from helpers import assert_same_model
from masks import write_study

from flwr_svm import Report, load_model
from flwr_svm._io.reader import Reader
from flwr_svm._preprocessing.sentinels import find_sentinels

TRAIN = "train --sites 3 --label outcome --out run"


def patients(n_rows=120, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "age": rng.integers(30, 90, n_rows),
            "bmi": rng.normal(27, 4, n_rows).round(1),
            "smoker": rng.integers(1, 3, n_rows),
        }
    )
    return frame.assign(outcome=np.where(frame.smoker == 2, "ill", "well"))


@pytest.fixture
def train(run):
    def train(frame, options="", status=0):
        frame.to_csv("a.csv", index=False)
        output = run(f"{TRAIN} a.csv {options}", status=status)
        return output.err if status else load_model("run/model.npz")

    return train


def report():
    return Report.load("run/report.json")


def test_a_budget_is_not_ignored(train):
    study = {"epsilon": 1, "delta": 1e-5, "classes": ["ill", "well"]}
    write_study(Path("study.toml"), **study, bounds={"age": [0, 110]})
    assert "--method private" in train(patients(), "--study study.toml", status=1)
    assert not Path("run/model.npz").exists()
    train(patients(), "--study study.toml --method exact")
    assert "has no differential privacy" in " ".join(report().warnings)


def test_epsilon_selects_no_estimator(train):
    error = train(patients(), "--epsilon 1", status=1)
    assert re.search("--estimator SVR.*privacy budget.*--method private", error)


@pytest.mark.parametrize(
    ("rest", "marks"),
    [
        (np.linspace(18, 40, 50), [-200, -200]),
        (np.linspace(18, 40, 50), [500, 500, -77, -77]),
        (np.linspace(18, 40, 50), [-99, -98, -99, -98]),
        (np.arange(30, 40), [-999]),
        (np.arange(20, 80), [-9, -9]),
        (np.tile([0, 0, 1], 9), [99]),
        (np.arange(50) % 5 + 1, [99, 98]),
    ],
)
def test_marks_are_found(rest, marks):
    assert set(find_sentinels(np.r_[rest, marks].astype(float))) == set(marks)


@pytest.mark.parametrize(
    "numbers",
    [
        np.r_[np.linspace(200, 240, 50), 0, 0],
        np.r_[np.linspace(18, 40, 50), 500],
        np.r_[np.linspace(18, 40, 50), 80, 80],
        np.r_[np.zeros(500), np.linspace(500, 9000, 30), 99999, 99999],
        np.r_[np.arange(35, 51), 99],
        np.r_[1, 2, 3, 50, 50],
    ],
)
def test_ordinary_numbers_are_no_marks(numbers):
    assert not len(find_sentinels(numbers.astype(float)))


def test_a_far_value_stops_the_run_and_both_readings_go_on(train):
    frame = patients()
    is_marked = frame.index % 40 == 0  # Split in three, it might recur at no site.
    marked = frame.assign(bmi=frame.bmi.mask(is_marked, -200))
    error = train(marked, status=1)
    as_missing, as_number = re.findall(r"add (--\w+ [^;\s]+)", error)
    assert (as_missing, as_number) == ("--missing bmi=-200", "--numeric bmi")
    emptied = frame.assign(bmi=frame.bmi.mask(is_marked))
    assert_same_model(train(marked, as_missing), train(emptied), emptied, atol=0)
    centre = train(marked, as_number)._preprocessor.features[1].centre
    assert centre == pytest.approx(marked.bmi.mean())


def test_a_far_value_stops_a_prediction(train, run):
    train(patients())
    frame = patients(seed=1)
    frame.assign(bmi=frame.bmi.mask(frame.index < 3, -200)).to_csv(
        "new.csv", index=False
    )
    assert "bmi=-200" in run("predict run/model.npz new.csv", status=1).err
    for option in ("--missing bmi=-200", "--numeric bmi"):
        assert len(run(f"predict run/model.npz new.csv {option}").out.split()) == 121


@pytest.mark.parametrize("option", ["--missing bmi=0", "--study study.toml"])
def test_a_mark_for_one_column(train, option):
    write_study(Path("study.toml"), missing=["BMI=0"])
    frame = patients().assign(visits=np.arange(120) % 3)
    marked, emptied = (
        frame.assign(bmi=frame.bmi.mask(frame.index % 5 == 0, mark))
        for mark in (0, np.nan)
    )
    model, clean = train(marked, option), train(emptied)
    np.testing.assert_allclose(
        model.decision_function(marked), clean.decision_function(emptied)
    )


def test_a_mark_for_a_column_that_does_not_exist(train):
    assert "Did you mean 'bmi'" in train(patients(), "--missing bmu=0", status=1)


@pytest.mark.parametrize("option", ["", "--skip-unlabelled"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_mark_for_all_columns_takes_no_class_away(train, option, n_classes):
    frame = patients().assign(outcome=np.arange(120) % n_classes)
    error = train(frame, f"--missing=0 {option}", status=1)
    assert "--missing COLUMN=0" in error
    assert "skip-unlabelled" not in error


def test_nor_does_it_under_private(tmp_path):
    patients().assign(outcome=np.arange(120) % 2).to_csv(
        tmp_path / "a.csv", index=False
    )
    _, y = Reader("outcome", missing=["0"]).per_record_rows(tmp_path / "a.csv")
    assert y.tolist() == ["0", "1"] * 60


def test_ids_are_known_by_their_cells(train):
    ids = np.cumsum(np.arange(120) % 3 + 1)
    model = train(patients().assign(idcode=ids))
    assert "idcode" not in model.feature_names_in_
    frame = patients().assign(ref=ids)
    assert re.search("'ref'.*--drop.*--numeric", train(frame, status=1))
    assert "ref" in train(frame, "--numeric ref").feature_names_in_


def test_a_row_of_questions(train):
    answers = pd.DataFrame(
        {"Q1": ["Agree", "Neutral", "No"] * 20, "outcome": ["Yes", "No"] * 30}
    )
    questions = pd.DataFrame({"Q1": ["Is it well run?"], "outcome": ["Would you?"]})
    assert "row 2" in train(pd.concat([questions, answers]), status=1)


@pytest.mark.parametrize("column", ["outcome", "ward"])
def test_two_spellings_in_one_file(train, column):
    frame = patients().assign(ward=["north", "south"] * 60)
    frame.loc[:9, column] = frame[column].str.upper()
    assert re.search(r"\[values\].*--categorical", train(frame, status=1))
    write_study(
        Path("s.toml"), **{f"values.{column}": {k: [] for k in frame[column][10:]}}
    )
    merged = train(frame, "--study s.toml")
    assert (len(merged.classes_), merged._preprocessor.n_features_out) == (2, 5)
    apart = train(frame, f"--categorical {column}")
    assert len(apart.classes_) + apart._preprocessor.n_features_out == 9


def test_the_label_twice(run):
    frame = patients()
    pd.concat([frame, frame.outcome], axis=1).to_csv("a.csv", index=False)
    assert "two columns named 'outcome'" in run(f"{TRAIN} a.csv", status=1).err


def stata(frame, name="a.dta", **labels):
    pyreadstat.write_dta(frame, name, variable_value_labels=labels)


def test_codes_that_share_a_label_stay_apart(run):
    stata(patients(), smoker={1: "Other", 2: "Other"})
    run(f"{TRAIN} a.dta --test a.dta")
    assert report().metrics["accuracy"] == 1


@pytest.mark.parametrize(
    "files", ["a.dta --test a.csv", "a.csv --categorical smoker --test a.dta"]
)
def test_value_labels_and_their_codes_are_one(run, files):
    stata(patients(), smoker={1: "Never", 2: "Daily"})
    patients().to_csv("a.csv", index=False)
    run(f"{TRAIN} {files}")
    assert (report().metrics["accuracy"], report().warnings[1:]) == (1, [])


def test_a_site_with_labels_and_one_with_codes(run):
    stata(patients(), smoker={1: "Never", 2: "Daily"})
    patients(seed=1).to_csv("b.csv", index=False)
    command = "train a.dta b.csv --label outcome --out run"
    for option in ("", "--categorical smoker"):
        assert "[values]" in run(f"{command} {option}", status=1).err
    write_study(Path("s.toml"), **{"values.smoker": {"Never": [1], "Daily": [2]}})
    run(f"{command} --study s.toml")
    categories = load_model("run/model.npz")._preprocessor.features[2].categories
    assert categories == ("Daily", "Never")


def test_a_code_with_a_label_among_numbers(run):
    frame = patients().assign(pain=[1, 2, 3, 4, 5, 9] * 20)
    stata(frame, pain={9: "Refused"})
    assert "9 for 'Refused'" in run(f"{TRAIN} a.dta", status=1).err
    run(f"{TRAIN} a.dta --missing pain=9")
    stata(frame[frame.pain < 9], pain={1: "None", 5: "Worst"})
    run(f"{TRAIN} a.dta")
    assert load_model("run/model.npz")._preprocessor.features[3].centre == 3


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-8"])
def test_a_byte_order_mark_tells_the_encoding(train, run, encoding):
    frame = patients().replace("ill", "sévère")
    clean = train(frame)
    text = "\ufeff" + frame.to_csv(sep="\t", index=False, lineterminator="\r\n")
    Path("a.txt").write_bytes(text.encode(encoding))
    run(f"{TRAIN} a.txt")
    model = load_model("run/model.npz")
    assert model.classes_.tolist() == ["sévère", "well"]
    assert_same_model(model, clean, frame, atol=0)
    assert set(Reader("outcome").per_record_rows(Path("a.txt"))[1]) == {
        "sévère",
        "well",
    }


@pytest.mark.parametrize("labels", [(1, 0), ("Ill", "well"), ("sick", "fine")])
def test_test_rows_with_other_labels(train, run, labels):
    train(patients())
    frame = patients(seed=1)
    frame.assign(outcome=np.where(frame.outcome == "ill", *labels)).to_csv(
        "new.csv", index=False
    )
    in_training = train(patients(), "--test new.csv", status=1).rpartition("error: ")[2]
    later = run("evaluate run/model.npz new.csv --label outcome", status=1).err
    assert "Label both in the same way" in in_training
    assert in_training in later


def test_test_rows_in_other_words(train):
    frame = patients().replace({"smoker": {1: "No", 2: "Yes"}})
    frame.replace({"smoker": {"No": "N", "Yes": "Y"}}).to_csv("new.csv", index=False)
    assert "other values than in training" in train(frame, "--test new.csv", status=1)
    frame.assign(smoker=frame.smoker.mask(frame.index < 2, "Pipe")).to_csv(
        "new.csv", index=False
    )
    train(frame, "--test new.csv")
    assert "2 row(s) have a category" in " ".join(report().warnings)


def test_a_site_in_another_unit(run):
    patients().to_csv("a.csv", index=False)
    frame = patients(seed=1)
    frame.assign(age=12 * frame.age).to_csv("b.csv", index=False)
    for command in ("train --out run", "inspect"):
        command += " a.csv b.csv --label outcome"
        assert re.search("'age'.*--drop.*--numeric", run(command, status=1).err)
        assert "taken as they are" in run(f"{command} --numeric age").out


def test_notes_stand_below_the_scores(run):
    patients().assign(patient_id=np.arange(120)).to_csv("a.csv", index=False)
    printed = run(f"{TRAIN} a.csv --validation cv").out
    page = Path("run/report.html").read_text(encoding="utf-8")
    for text in (printed, page, str(report())):
        assert text.index("ROC AUC") < text.index("Notes") < text.index("as an id")
    assert "Sensitivity for 'well'" in printed
    assert "Specificity for 'well'" in page


def test_single_precision_is_read_as_it_was_typed(tmp_path):
    frame = patients().astype({"bmi": np.float32})
    frame.loc[0, "bmi"] = np.nan
    frame.to_parquet(tmp_path / "a.parquet")
    table, *_ = Reader("outcome").training_rows(tmp_path / "a.parquet")
    np.testing.assert_array_equal(table.columns["bmi"], [np.nan, *patients().bmi[1:]])


@pytest.mark.parametrize("options", ["", "--kernel linear", "--method pooling"])
def test_the_last_column_of_a_libsvm_file_costs_nothing(run, options):
    def values(last):
        lines = [f"{n % 4} 1:{n % 4 + n / 20} {last - n % 3}:{n}" for n in range(20)]
        Path("a.svm").write_text("\n".join(lines))
        run(f"train a.svm --sites 2 --gamma 0.1 --out run {options}")
        return run("predict run/model.npz a.svm --decision-values").out

    narrow = values(20_000)
    tracemalloc.start()
    wide = values(2**28 - 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert wide == narrow
    assert peak < 50e6


@pytest.mark.parametrize("added", ["#N/A", "=1/0", "far"])
def test_no_cell_of_a_workbook_changes_another_under_private(tmp_path, added):
    def read(has_more):
        book = openpyxl.Workbook()
        book.active.append(["ward", "dose", "outcome"])
        for number in range(5):
            book.active.append(["north_x000D_", number, "ill"])
            book.active.cell(number + 2, 2).number_format = "[h]"
        if has_more:
            book.active.append([added, 1, "well"])
            book.active.cell(7, 800 if added == "far" else 1, added)
        book.save(tmp_path / "a.xlsx")
        table, _ = Reader("outcome").per_record_rows(tmp_path / "a.xlsx")
        return [column[:5].tolist() for column in table.columns.values()]

    assert read(has_more=True) == read(has_more=False)


@pytest.mark.parametrize(
    "labels",
    [{1: "None", 5: "Worst", 6: "Unsure"}, {1: "Unsure", 2: "None", 6: "Worst"}],
)
def test_a_label_beside_the_end_of_a_scale(run, labels):
    stata(patients().assign(pain=[1, 2, 3, 4, 5, 6] * 20), pain=labels)
    assert "labels for only some" in run(f"{TRAIN} a.dta", status=1).err
    unsure = next(code for code, text in labels.items() if text == "Unsure")
    run(f"{TRAIN} a.dta --missing pain={unsure}")


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        ("smoker (1=yes)", ""),
        ('bmi, "x" = 1', ""),
        (">=65", ""),
        ("%", ""),
        ("mass", " kg"),
        ("mass", " kg/m2"),
        ("share", "%"),
    ],
)
def test_the_advised_options_work(train, name, unit):
    frame = patients()
    numbers = frame.pop("bmi").mask(frame.index < 2, -999)
    frame[name] = numbers.astype(str) + unit
    as_missing, as_number = re.findall(r"add (--[^;\n]+)", train(frame, status=1))
    for option, kept in ((as_missing, numbers[2:]), (as_number, numbers)):
        centre = train(frame, option)._preprocessor.features[2].centre
        assert centre == pytest.approx(kept.mean())


@pytest.mark.parametrize(("option", "mark"), [("<=5", "<=5"), ("bmi=n=0", "n=0")])
def test_a_mark_may_hold_an_equals_sign(train, option, mark):
    frame = patients().astype({"bmi": object})
    frame.loc[:3, "bmi"] = mark
    model = train(frame, f"--missing {option}")
    assert model._preprocessor.features[1].categories is None


@pytest.mark.parametrize("n_values", [30, 120])
def test_many_blood_pressures_can_only_be_split_or_dropped(train, n_values):
    frame = patients().assign(bp=[f"{100 + n % n_values}/80" for n in range(120)])
    error = train(frame, status=1)
    assert "two numbers" in error
    assert re.findall(r"--\w+", error) == ["--drop"]
    train(frame, "--drop bp")


def test_a_dropped_column_with_a_mark_may_be_absent(run):
    patients().assign(chol=-999).to_csv("a.csv", index=False)
    patients(seed=1).to_csv("b.csv", index=False)
    run("train a.csv b.csv --label outcome --out run --drop chol --missing chol=-999")
    reader = Reader("outcome", drop=["chol"], missing=["chol=-999"])
    assert len(reader.per_record_rows(Path("b.csv"))[1]) == 120
