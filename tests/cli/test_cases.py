"""Small exports of the kinds that people bring, from the file to the model."""

import json
import re
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import assert_same_model

from flwr_svm import load_model

ONE_FILE = "a.csv --sites 3 --label outcome"
ONE_WORKBOOK = "a.xlsx --sites 3 --label outcome"
TWO_FILES = "a.csv b.csv --label outcome"

N_ROWS = 36
RNG = np.random.default_rng(0)
IS_ILL = np.arange(N_ROWS) % 2 == 1
PATIENTS = pd.DataFrame(
    {
        "age": RNG.integers(25, 45, N_ROWS) + 35 * IS_ILL,
        "score": RNG.uniform(2, 9, N_ROWS).round(2),
        "outcome": np.where(IS_ILL, "ill", "well"),
    }
)
NEW = pd.DataFrame({"age": [72, 30, 35, 68], "score": [5.5] * 4})


def patients(**columns):
    """Return the patients, with columns that repeat the cells given."""
    repeated = {
        name: (list(cells) * N_ROWS)[:N_ROWS] for name, cells in columns.items()
    }
    return PATIENTS.assign(**repeated)


def write(frame, name="a.csv", **options):
    frame.to_csv(name, index=False, **options)


def write_workbook(cells=(), frame=PATIENTS):
    frame.to_excel("a.xlsx", index=False)
    book = openpyxl.load_workbook("a.xlsx")
    for place, value in dict(cells).items():
        book.active[place] = value
    book.save("a.xlsx")


@pytest.fixture
def train(run):
    """Return the output, the report's warnings and the model, or else the error."""

    def train(arguments=ONE_FILE, status=0):
        output = run(f"train {arguments} --out run", status=status).err
        if status:
            return output
        report = json.loads(Path("run/report.json").read_text())
        return output, " ".join(report["warnings"]), load_model("run/model.npz")

    return train


def columns(model):
    """Return each column's categories, or None for one of numbers."""
    return {column.name: column.categories for column in model._preprocessor.features}


def sizes(model):
    """Count a model's columns of numbers, its columns of text, and its classes."""
    is_text = [categories is not None for categories in columns(model).values()]
    return is_text.count(False), is_text.count(True), len(model.classes_)


def predictions(run):
    return run("predict run/model.npz new.csv").out.split()[1:]


def test_an_id_is_left_out(train, run):
    write(patients(patient_id=1000 + RNG.permutation(N_ROWS)))
    write(NEW.assign(patient_id=range(5000, 5004)), "new.csv")
    output, warnings, _ = train()
    assert re.search("'patient_id' is left out.*--numeric", output)
    assert re.search("'patient_id' is left out.*`numeric`", warnings)
    assert predictions(run) == ["ill", "well", "well", "ill"]
    assert "patient_id" in columns(train(f"{ONE_FILE} --numeric patient_id")[2])


MARKED = [21.5, 30.1, 24.8, 27.3, 22.9, 26.4, 28.2, 25.7, -999]
DATES = [20210314, 20191130, 20220105]
PRESSURES = ["120/80", "135/85", "150/95"]


@pytest.mark.parametrize(
    ("cells", "words", "option"),
    [
        (MARKED, "marks a missing", "--missing=-999"),
        (DATES, "dates", "--drop x"),
        (DATES, "dates", "--numeric x"),
        (PRESSURES, "two numbers", "--drop x"),
        (PRESSURES, "two numbers", "--categorical x"),
        (["2", "1,3", "2,4"], "lists", "--categorical x"),
    ],
)
def test_a_doubtful_column_is_refused_with_a_way_out(train, cells, words, option):
    write(patients(x=cells))
    flag = re.match(r"--\w+", option)[0]
    assert re.search(f"column 'x'.*{words}.*{flag}", train(status=1))
    assert not train(f"{ONE_FILE} {option}")[1]


def test_a_listed_mark_is_an_empty_cell(train):
    write(patients(bmi=MARKED))
    model = train(f"{ONE_FILE} --missing=-999")[2]
    emptied = patients(bmi=MARKED).replace(-999, np.nan)
    write(emptied)
    assert_same_model(model, train()[2], emptied, atol=0)


@pytest.mark.parametrize("mark", [".", ""])
def test_unlabelled_rows(train, mark):
    write(patients(outcome=["ill", "well"] * 5 + ["ill", mark]))
    assert re.search("missing in 3 row.*--skip-unlabelled", train(status=1))
    output, _, model = train(f"{ONE_FILE} --skip-unlabelled")
    assert "left out 3 row" in output
    assert len(model.classes_) == 2


def test_totals_are_skipped(train):
    frame = PATIENTS.assign(outcome=IS_ILL.astype(int))
    totals = ["Total", *frame.sum()]
    frame.insert(0, "patient", [f"P{number}" for number in range(N_ROWS)])
    write_workbook(frame=frame)
    clean = train(f"{ONE_WORKBOOK} --drop patient")[2]
    frame.loc[N_ROWS] = totals
    write_workbook(frame=frame)
    output, warnings, model = train(f"{ONE_WORKBOOK} --drop patient")
    assert "totals" in output
    assert "totals" in warnings
    assert_same_model(model, clean, NEW, atol=0)


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        ({"score": ["5.2 mmol/L", "6.1 mmol/L", "4.8 mmol/L"]}, "", (2, 0, 2)),
        ({"score": ["55%", "60%", "42.5%"]}, "", (2, 0, 2)),
        ({"score": ["4.5", ".", "6.25", "3"]}, "", (2, 0, 2)),
        ({"outcome": ["38.0", "38.00", "38.1"]}, "--categorical outcome", (2, 0, 3)),
        ({"clinic_name": ["east", "west"], "visit_type_id": [1, 2, 3]}, "", (2, 2, 2)),
    ],
)
def test_ordinary_columns(train, cells, options, expected):
    write(patients(**cells))
    assert sizes(train(f"{ONE_FILE} {options}")[2]) == expected


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({"smoker": ["TRUE", "FALSE"]}, {"smoker": [1, 0]}, (3, 0, 2)),
        ({"outcome": [0, 1]}, {"outcome": ["FALSE", "TRUE"]}, (2, 0, 2)),
        ({"outcome": [410, 493]}, {"outcome": [410, 493, "V58"]}, (2, 0, 3)),
    ],
)
def test_sites_that_type_a_column_differently(train, first, second, expected):
    write(patients(**first))
    write(patients(**second)[6:], "b.csv")
    assert sizes(train(TWO_FILES)[2]) == expected


def write_arff(name):
    header = (
        "@relation patients\n@attribute age numeric\n@attribute score numeric\n"
        "@attribute outcome {ill,well}\n@data\n"
    )
    Path(name).write_text(header + PATIENTS.to_csv(index=False, header=False))


def write_libsvm(name):
    rows = zip(IS_ILL, PATIENTS.age, PATIENTS.score, strict=True)
    lines = [f"{int(y)} qid:1 1:{age} 2:{score}\n" for y, age, score in rows]
    Path(name).write_text("".join(lines))


WRITERS = {
    "r.txt": lambda name: PATIENTS.rename(index=lambda row: str(row + 1)).to_csv(
        name, sep=" ", quoting=2, index_label=False
    ),
    "spaces.txt": lambda name: write(PATIENTS, name, sep=" "),
    "a.arff": write_arff,
    "a.dta": lambda name: PATIENTS.to_stata(name, write_index=False),
    "a.csv.zip": lambda name: write(PATIENTS, name),
    "a.svm": write_libsvm,
}


@pytest.mark.parametrize("name", WRITERS)
def test_ordinary_formats(train, name):
    WRITERS[name](name)
    assert sizes(train(f"{name} --sites 3 --label outcome")[2]) == (2, 0, 2)


def test_repeated_headings_can_be_dropped(train):
    frame = patients(first=["Done"], second=["Done"])
    write(frame, header=[*PATIENTS, "Status?", "Status?"])
    assert sizes(train(f"{ONE_FILE} --drop Status?,Status?.1")[2]) == (2, 0, 2)


def test_codes_stay_apart(train):
    codes = ["038", "0038", "0493", "493"]
    write(patients(dx=codes))
    assert set(columns(train()[2])["dx"]) == set(codes)


def test_truths_as_categories(train):
    write(patients(smoker=["TRUE", "FALSE"]))
    write(patients(smoker=[1, 0])[6:], "b.csv")
    model = train(f"{TWO_FILES} --categorical smoker")[2]
    assert len(columns(model)["smoker"]) == 2


def test_spellings_of_a_class(train):
    write(patients(outcome=["No", "Yes"]))
    write(patients(outcome=["N", "Y"])[6:], "b.csv")
    assert "'Y' at 'b.csv' and 'Yes'" in train(TWO_FILES, status=1)
    Path("study.toml").write_text('[values.outcome]\nYes = ["Y"]\nNo = ["N"]')
    _, warnings, model = train(f"{TWO_FILES} --study study.toml")
    assert (warnings, model.classes_.tolist()) == ("", ["No", "Yes"])


def test_an_encoding_for_each_file(train):
    frame = patients(outcome=["guéri", "décédé"])
    write(frame, encoding="cp1252")
    write(frame[6:], "b.csv")
    advice = re.search(r"--encoding \S+", train(TWO_FILES, status=1))[0]
    assert train(f"{TWO_FILES} {advice}")[2].classes_.tolist() == ["décédé", "guéri"]
    assert "--encoding" in train(f"{TWO_FILES} --encoding cp1252", status=1)


def test_typed_cells_are_not_parsed_again(train):
    scores = ["2.125", "3.375", "4.625"]
    write(patients(score=map(float, scores)), sep=";", decimal=",")
    patients(score=map(Decimal, scores))[6:].to_parquet("b.parquet")
    model = train("a.csv b.parquet --label outcome --decimal ,")[2]
    assert model._preprocessor.features[1].centre == pytest.approx(3.375)


def test_excels_errors(train):
    write_workbook({"B3": "#DIV/0!", "B9": "#DIV/0!"})
    output, warnings, _ = train(ONE_WORKBOOK)
    assert re.search("column 'score'.*2 × '#DIV/0!'", output)
    assert "error values" in warnings
    write_workbook({f"B{row}": f"=A{row}/10" for row in range(2, N_ROWS + 2)})
    assert re.search(
        "'score' is empty.*no stored result", train(ONE_WORKBOOK, status=1)
    )


@pytest.mark.parametrize("label", ["0", "1"])
def test_a_record_is_no_header(train, label):
    frame = patients(outcome=[1, 0])[["outcome", "age", "score"]]
    write(frame, header=False)
    assert "--names" in train(f"a.csv --sites 3 --label {label}", status=1)
    write(frame, header=["0", "1", "2"])
    assert list(columns(train("a.csv --sites 3 --label 0")[2])) == ["1", "2"]


def test_a_prediction_for_each_record(train, run):
    write(PATIENTS[["age", "outcome"]])
    train()
    write(pd.DataFrame({"age": [30, None, 70, None]}), "new.csv")
    assert len(predictions(run)) == 4


def test_a_result_below_the_limit(train):
    write(patients(crp=["<0.5", 3.1, 12.4, 7.7, 1.9]))
    assert re.search("'crp'.*--numeric", train(status=1))
    assert columns(train(f"{ONE_FILE} --numeric crp")[2])["crp"] is None


def test_one_error_with_one_suggestion(train):
    frame = patients(
        surname=[f"Name{number}" for number in range(N_ROWS)],
        email=[f"{number}@example.invalid" for number in range(N_ROWS)],
        born=["1961-04-12", "1969-07-20"],
    )
    write(frame)
    suggestion = train(status=1).rpartition("use: ")[2]
    assert list(columns(train(f"{ONE_FILE} {suggestion}")[2])) == ["age", "score"]


@pytest.mark.parametrize("row", [5, 140])
def test_a_cell_beside_the_table(train, row):
    write_workbook({f"F{row}": "ask again"}, pd.concat([PATIENTS] * 4))
    _, warnings, model = train(ONE_WORKBOOK)
    assert "beside the table" in warnings
    assert list(columns(model)) == ["age", "score"]


def test_visits_of_one_patient_earn_no_score_on_random_labels(run):
    rng = np.random.default_rng(0)
    people = np.arange(60).repeat(4)
    markers = rng.normal(size=(60, 6))[people] + rng.normal(0, 0.1, (240, 6))
    outcome = rng.choice(["ill", "well"], 60)[people]
    frame = pd.DataFrame(markers).add_prefix("marker_")
    write(frame.assign(patient_id=1001 + people, outcome=outcome))
    result = run(f"train {ONE_FILE} --validation cv --out run")
    assert "'patient_id' is taken to say whose each row is" in result.out + result.err
    scores = json.loads(Path("run/report.json").read_text())["validation"]["cv"]
    low, high = scores["intervals"]["roc_auc"]
    assert low < 0.5 < high


def test_bounds_in_other_units_are_found_beforehand_and_in_the_first_round(run):
    write(pd.concat([patients(glucose=[90, 144, 157])] * 40))
    facts = 'classes = ["ill", "well"]\nepsilon = 1.0\ndelta = 1e-5\n'
    bounds = "[bounds]\nglucose = [2, 30]\nage = [0, 110]\n"
    Path("study.toml").write_text(facts + bounds)
    exact = "'glucose' has 1,440 of 1,440 cells outside its bounds, 2 to 30"
    assert (
        exact in run("inspect a.csv --label outcome --study study.toml", status=1).out
    )
    site = 'site = "a"\ndata-path = "a.csv"\nlabel = "outcome"\nstudy = "study.toml"\n'
    budget = f"max-epsilon = 1\ndelta = 1e-5\nledger = '{Path.cwd() / 'ledger'}'\n"
    Path("site.toml").write_text(site + budget)
    assert exact in run("check site.toml").out

    command = f"train {ONE_FILE} --study study.toml --method private --out run"
    error = " ".join(run(command, status=1).err.split())
    assert re.search(r"first round.*cells of 'glucose' lie.*leaves 0\.966", error)
    assert not Path("run/model.npz").exists()
