"""Reading options, the study file, `predict --copy`, `inspect` and `check`."""

import csv
import io
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_model

from flwr_svm import load_model
from flwr_svm._privacy.accounting import affordable_cost
from flwr_svm._privacy.ledger import Ledger

RNG = np.random.default_rng(0)
IS_ILL = np.arange(120) % 2 == 0
FRAME = pd.DataFrame(
    {
        "age": RNG.integers(30, 60, 120) + 20 * IS_ILL,
        "creatinine": RNG.normal(1.1, 0.2, 120).round(2),
        "ward": ["süd", "nord", "nord"] * 40,
        "outcome": np.where(IS_ILL, "ill", "well"),
    }
)
A = FRAME[:60]
B = FRAME[60:]
STUDY = """
label = "outcome"
classes = ["ill", "well"]
drop = ["surname"]
missing = [-999]
epsilon = 50
delta = 1e-5
[bounds]
age = [0, 110]
[aliases]
age = ["Alter"]
outcome = ["Befund"]
[values.outcome]
ill = ["krank"]
"""


def write(**frames):
    for name, frame in frames.items():
        frame.to_csv(f"{name}.csv", index=False)


def warnings():
    return json.loads(Path("out/report.json").read_text())["warnings"]


@pytest.fixture
def clean(run):
    write(a=A, b=B)
    run("train a.csv b.csv --label outcome --out clean")
    return load_model("clean/model.npz")


def test_each_file_has_its_own_options(run, clean):
    A.to_csv("a.csv", index=False, encoding="cp1252", sep=";", decimal=",")
    with pd.ExcelWriter("b.xlsx") as book:
        A.to_excel(book, sheet_name="old", index=False)
        B.to_excel(book, sheet_name="x=1", index=False)
    command = "train a.csv b.xlsx --label outcome --out out --sheet b.xlsx=x=1"
    run(f"{command} --encoding ./a.csv=cp1252 --decimal . --decimal a.csv=,")
    assert_same_model(load_model("out/model.npz"), clean, FRAME, atol=0)
    assert "'c.csv'" in run(f"{command} --encoding c.csv=cp1252", status=1).err


def test_one_error_covers_the_sites_and_the_test_file(run):
    odd = FRAME.assign(seen="2020-02-02", outcome=["", *FRAME["outcome"][1:]])
    write(a=odd[:60], b=odd[60:].assign(age=["<18", *B["age"][1:]]), t=odd[:9])
    command = "train a.csv b.csv --test t.csv --label outcome --out out"
    error = run(command, status=1).err
    assert re.findall(r"^- (\w)\.csv", error, re.MULTILINE) == list("aabbt")
    assert "Certified" in run(f"{command} {error.rpartition('use: ')[2]}").out


def test_the_study_file_joins_two_spellings(run, clean):
    Path("study.toml").write_text(STUDY)
    other = B.replace({"ill": "krank"}).assign(surname=[f"Ek{n}" for n in range(60)])
    write(b=other.rename(columns={"age": "Alter", "outcome": "Befund"}))
    run("train a.csv b.csv --study study.toml --method exact --out out")
    assert_same_model(load_model("out/model.npz"), clean, FRAME, atol=0)
    predicted = run("predict out/model.npz b.csv").out.split()[1:]
    assert predicted == clean.predict(B).tolist()
    assert (
        "Leave the option out"
        in run("train a.csv --study study.toml --label ward --out out", status=1).err
    )
    assert (
        "no file has"
        in run("train a.csv --study study.toml --method exact --out out").out
    )


@pytest.mark.parametrize("flag", ["--study", "--privacy"])
def test_a_private_run_reads_by_the_study_and_reports_no_note(run, flag):
    Path("study.toml").write_text(STUDY)
    other = B.replace({"ill": "krank"}).rename(columns={"age": "Alter"})
    write(a=A.assign(creatinine=None), b=other, t=FRAME)
    options = "--method private --kernel linear --test t.csv --out out"
    output = run(f"train a.csv b.csv {flag} study.toml {options}").out
    assert float(re.search(r"accuracy ([\d.]+\d)", output)[1]) > 0.7
    assert "creatinine" not in "".join(warnings())


def test_another_unit_at_one_site_is_named_once(run):
    write(a=A, b=B.assign(creatinine=B["creatinine"] * 88.4))
    files = "a.csv b.csv --label outcome"
    assert "'creatinine' has mean" in run(f"train {files} --out out", status=1).err
    assert "'creatinine'" in run(f"train {files} --numeric creatinine --out out").out
    assert ["'creatinine'" in note for note in warnings()] == [True]
    assert "'creatinine' has mean" in run(f"inspect {files}", status=1).err


def test_copied_cells_keep_their_spelling_and_stay_text(run, clean):
    ids = ["007", "1.50", "", "=1+1", "-4", "a\rb", "NA"]
    new = FRAME[:7].assign(id=ids, prediction="old")
    new.to_csv("new.csv", index=False, quoting=csv.QUOTE_ALL)
    output = run("predict clean/model.npz new.csv --copy ID,prediction").out
    header, *rows = csv.reader(io.StringIO(output))
    assert header == ["ID", "prediction.1", "prediction"]
    assert [row[0] for row in rows] == ["007", "1.50", "", "'=1+1", "-4", "a\nb", "NA"]
    assert [row[2] for row in rows] == clean.predict(FRAME[:7]).tolist()
    error = run("predict clean/model.npz new.csv --copy idd", status=1).err
    assert "Did you mean 'id'" in error


def test_inspect_shows_each_column(run):
    odd = A.assign(patient_id=range(1001, 1061), age=["."] * 3 + [*A["age"][3:]])
    write(a=odd.rename(columns={"ward": "ward\x1b[2J"}))
    output = run("inspect a.csv --label outcome").out
    for line in (r"age +3 +numbers", r"0 +categories \(2 ", r"id +left out \(an id"):
        assert re.search(line, output)
    assert "\x1b" not in output
    assert not list(Path().glob("*/"))


@pytest.mark.parametrize(
    ("other", "options", "cause"),
    [
        (B.assign(age="2020-02-02"), "", "--drop"),
        (B.rename(columns={"age": "aged"}), "", "lacks the column"),
        (B.assign(outcome=[0, 1] * 30), "", "text at 'a.csv' but numbers"),
        (B, "--drop wrad", "Did you mean 'ward'"),
        (B.replace({"ill": "sick"}), "--study study.toml", "b.csv: The label 'sick'"),
    ],
)
def test_inspect_fails_where_training_would(run, other, options, cause):
    Path("study.toml").write_text(STUDY)
    write(a=A, b=other)
    arguments = f"a.csv b.csv --label outcome {options}"
    result = run(f"inspect {arguments}", status=1)
    assert "b.csv: 60 rows" in result.out
    assert cause in result.err
    run(f"train {arguments} --out out", status=1)


@pytest.fixture
def check(run, tmp_path):
    def check(lines, status=0):
        write(a=FRAME.assign(patient_id=range(1001, 1121)))
        start = 'site = "zurich"\ndata-path = "a.csv"\nlabel = "outcome"\n'
        Path("site.toml").write_text(start + lines.replace("HERE", str(tmp_path)))
        before = set(Path().iterdir())
        result = run("check site.toml", status=status)
        assert set(Path().iterdir()) == before
        return result.err if status else result.out

    return check


BUDGET = 'max-epsilon = 3\ndelta = 1e-5\nledger = "HERE/ledger"\n'
ROWS = 'allow-raw-rows = true\nsend-log = "HERE/sent"\n'


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        ("", "refuses refuses refuses refuses"),
        (ROWS, "takes takes takes refuses"),
        ("allow-sums = true", "refuses refuses takes refuses"),
        (BUDGET, "refuses refuses refuses takes"),
        (ROWS + "max-row-share = 0.01", "takes takes would refuses"),
        (BUDGET + 'study = "study.toml"', "refuses refuses refuses refuses"),
    ],
)
def test_check_gives_a_verdict_on_each_method(check, lines, expected):
    Path("study.toml").write_text(STUDY)
    output = check(lines)
    verdicts = dict(
        re.findall(r"^  (\w+): (\w+)", output.partition("Methods")[2], re.M)
    )
    assert verdicts == dict(
        zip(["exact", "pooling", "sums", "private"], expected.split(), strict=True)
    )
    assert ("exact: takes part, but may stop" in output) == ("share" in lines)


def test_check_estimates_the_share_of_rows(check, run):
    output = check(ROWS + 'drop = "ward"\n[other]\napp = 1')
    for line in (
        r"ward +left out \(dropped",
        r"max-row-share +1.0 \(default",
        "other.app",
    ):
        assert re.search(line, output)
    run("train a.csv --sites 3 --label outcome --drop ward --out out")
    share = json.loads(Path("out/report.json").read_text())["rows_disclosed"] / 120
    assert float(re.search(r"about ([\d.]+)", output)[1]) == pytest.approx(
        share, abs=0.2
    )


def test_check_reads_the_ledger(check, tmp_path):
    assert "epsilon 0 of 3" in check(BUDGET)
    ledger = Ledger(str(tmp_path / "ledger"), {})
    ledger.release("run", {}, affordable_cost(1, 1e-5), dict, is_last=True)
    assert re.search(r"epsilon 1 of 3.* up to 2\.\d", check(BUDGET))


@pytest.mark.parametrize(
    ("lines", "cause"),
    [
        ("max_row_share = 0.5", "it must be 'max-row-share'"),
        ("[policy]\nmax-row-share = 0.5", r"below \[policy\]"),
        ('drop = ["ward"]', "text with commas"),
        ('allow-sums = true\ndrop = "wrad"', "Did you mean 'ward'"),
        ('study = "absent.toml"', "absent.toml cannot be read"),
        ("allow-sums = yes", "not valid TOML"),
        pytest.param("a = " + "[" * 5000, "not valid TOML", id="deep"),
    ],
)
def test_check_names_a_mistake(check, lines, cause):
    assert re.search(cause, check(lines, status=1))
