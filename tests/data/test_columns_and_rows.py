"""Cells, ids and rows that are not what they seem."""

import re

import pytest
from exports import COLUMNS, CSV, FRAME, LABELS, MASS, PULSE, read, save, with_column

from flwr_svm._io.inspection import describe_columns
from flwr_svm._io.reader import Reader
from flwr_svm._preprocessing.table import TableError

HEADER, _, BODY = CSV.partition("\n")


@pytest.mark.parametrize(
    ("cells", "options", "expected", "note"),
    [
        (["1.5", ".", "2"], {}, [1.5, None, 2], "4 × '.'"),
        (["u", "#NULL!", "v"], {}, ["u", None, "v"], "4 × '#NULL!'"),
        (["u", ".", "#NUM!"], {"categorical": ["x"]}, ["u", ".", None], "#NUM!"),
        (["-77.0", "7.7", "77"], {"missing": ["-77"]}, [None, 7.7, 77], "has 4 cell"),
        (["n.d.", "3", "4"], {"missing": ["N.D."]}, [None, 3, 4], "has 4 cell"),
        (["12%", "7.5 %"], {}, [12, 7.5], "in %"),
        (["80 µmol/L", "95 umol/l"], {}, [80, 95], "in µmol/L"),
        (["$1,200.50", "-$3"], {}, [1200.5, -3], "in $"),
        (["1 day", "3 days"], {}, [1, 3], "in day"),
        (["<2", "3", "4"], {"numeric": ["X"]}, [None, 3, 4], "4 cell(s) that are no"),
        (["2 g", "3 g", "4 kg"], {"numeric": ["x"]}, [2, 3, None], "'4 kg'"),
        (["07", "007", "8"], {}, ["07", "007", "8"], "read as codes"),
        (["07", "007", "8"], {"numeric": ["x"]}, [7, 7, 8], ""),
        (["07", "08", "2.5", "2.50"], {}, [7, 8, 2.5, 2.5], ""),
        (["2A", "3B", "1st"], {}, ["2A", "3B", "1st"], ""),
        (["u\0\0", "u", "u\0v"], {}, ["u", "u", "u\ufffdv"], ""),
        (["1:16", "1:32"], {}, ["1:16", "1:32"], ""),
        (
            ["Y", "ja", "no"],
            {"values": {"X": {"yes": ["y", "ja"]}}},
            ["yes", "yes", "no"],
            "",
        ),
        ([1, 2], {"values": {"x": {"m": [1], "f": [2]}}}, ["m", "f"], ""),
        ([3, 9999, 5], {"numeric": ["x"]}, [3, 9999, 5], ""),
        ([97, 99, 41], {}, [97, 99, 41], ""),
        ([19991231, 20240229], {"numeric": ["x"]}, [19991231, 20240229], ""),
        (["135/85", "90/60"], {"categorical": ["x"]}, ["135/85", "90/60"], ""),
        (["2,4", "1"], {"numeric": ["x"]}, [2.4, 1], ""),
        (["", "", "5"], {}, [None, None, 5], "mostly empty: 8 of 12"),
    ],
)
def test_cells(tmp_path, cells, options, expected, note):
    columns, _, notes = read(save(tmp_path, with_column("x", cells)), **options)
    assert columns["x"][: len(cells)] == expected
    assert note in notes if note else not notes


@pytest.mark.parametrize(
    "cell",
    [
        "07NOV2019",
        "07nov2019:10:15:00",
        "7 November 2019",
        "11/2019",
        "17:45",
        "5:45 PM",
    ],
)
def test_dates_and_times_are_refused(tmp_path, cell):
    with pytest.raises(TableError, match=r"column 'x'.*a (date|time).*`drop`"):
        read(save(tmp_path, with_column("x", [cell])))


def test_labels_with_gaps_and_codes(tmp_path):
    path = save(tmp_path, with_column("label", ["1", ".", "0", "-9"]))
    with pytest.raises(TableError, match=r"missing in 3 row.*`skip-unlabelled`"):
        read(path)
    columns, y, notes = read(path, skip_unlabelled=True, missing=["-9"])
    assert (columns["pulse"], y) == (PULSE[::2], [1, 0] * 3)
    assert "left out 6 row(s)" in notes
    path = save(tmp_path, with_column("label", ["38.0", "38.00"]))
    assert read(path, categorical=["label"])[1] == ["38.0", "38.00"] * 6


@pytest.mark.parametrize(
    "name", ["id", "PatientID", "subject_no", "MRN", "Record Number"]
)
def test_a_numeric_id_is_left_out(tmp_path, name):
    path = save(tmp_path, with_column(name, range(500, 512)))
    columns, _, notes = read(path)
    assert columns == COLUMNS
    assert f"{name!r} is left out" in notes
    assert read(path, numeric=[name])[0][name] == [*range(500, 512)]


@pytest.mark.parametrize(
    "name", ["lipid", "uric_acid", "platelet number", "heat index"]
)
def test_a_measurement_is_no_id(tmp_path, name):
    assert read(save(tmp_path, with_column(name, PULSE)))[0][name] == PULSE


def test_few_recurring_names_are_categories_unless_they_are_peoples(tmp_path):
    columns, _, _ = read(save(tmp_path, with_column("ward_id", [4, 9])))
    assert columns["ward_id"][:2] == ["4", "9"]
    assert "lab_name" in read(save(tmp_path, with_column("lab_name", "abcdef")))[0]
    with pytest.raises(TableError, match="looks like names"):
        read(save(tmp_path, with_column("last_name", "abcdef")))


@pytest.mark.parametrize(
    ("text", "options", "kind"),
    [
        (CSV + "Total,912.75,,\n", {}, "totals"),
        (CSV + "Mean,76.06,,0.5\n\nSource: ward book, page 4\n", {}, "totals"),
        (CSV + "\n(12 rows)\n", {}, "notes"),
        (CSV + "* weighed at home,,,\n", {}, "notes"),
        (
            f"{HEADER}\nYour pulse?,Your weight?,Where?,What next?\n{BODY}",
            {},
            "a header",
        ),
        (f"{HEADER}\nbpm,kg,,\n{BODY}", {}, "a header"),
        (f"Puls,Masse,Ort,Ziel\n{BODY}", {"names": list(FRAME)}, "a header"),
    ],
)
def test_rows_that_are_no_records(tmp_path, text, options, kind):
    columns, y, notes = read(save(tmp_path, text), **options)
    assert (columns, y) == (COLUMNS, LABELS)
    assert f"as {kind}" in notes


def test_subtotals_are_skipped_and_nameless_totals_refused(tmp_path):
    text = (
        "who,x,label\nu,2,0\nv,3,1\nSubtotal,5,1\nu,4,1\nv,7,1\nSubtotal,11,2\nu,1,0\n"
    )
    assert read(save(tmp_path, text))[0]["x"] == [2, 3, 4, 7, 1]
    text = CSV + f"{sum(PULSE)},{sum(MASS)},,home\n"
    with pytest.raises(TableError, match="sums of those above"):
        read(save(tmp_path, text))


@pytest.mark.parametrize("last", ["total,9,1", "Max,3,0", "Min Li,3,0"])
def test_a_record_may_sound_like_totals(tmp_path, last):
    text = f"kind,x,label\npartial,1,0\ntotal,5,1\npartial,2,1\ntotal,7,0\n{last}\n"
    assert len(read(save(tmp_path, text))[1]) == 5


@pytest.mark.parametrize("trusts_label", [True, False])
@pytest.mark.parametrize(
    ("text", "label"),
    [
        (BODY, "home"),
        (BODY, "61"),
        ("5,0.25,1\n7,0.5,0\n", "0"),
        ("Ann,Lund,yes\nBo,Umea,no\nCy,Mora,yes\n", "yes"),
    ],
)
def test_a_first_record_is_no_header(tmp_path, text, label, trusts_label):
    with pytest.raises(TableError, match=r"row 1.*`names`") as caught:
        read(save(tmp_path, text), label=label, trusts_label=trusts_label)
    assert (
        caught.value.safe == "its table seems to have no header, so it must set names"
    )


def test_numbers_can_be_headings(tmp_path):
    assert read(save(tmp_path, "0,1,2\n5,6,1\n7,8,0\n"), label="2")[1] == [1, 0]
    assert read(save(tmp_path, "2019,2023,label\n5,6,1\n7,8,0\n"))[0]["2023"] == [6, 8]


def test_repeated_headings_and_overlong_cells_can_be_dropped(tmp_path):
    text = f"x,x,x.1,x,label\n1,2,3,{'long ' * 40_000},a\n"
    columns, _, _ = read(save(tmp_path, text), drop=["x.3"])
    assert columns == {"x": [1], "x.2": [2], "x.1": [3]}


def test_aliases_name_the_label_and_the_features(tmp_path):
    text = "Ward list\n" + CSV.replace("pulse", "HF").replace("label", "Ziel")
    aliases = {"pulse": ["hf", "bpm"], "label": ["Ziel"]}
    assert read(save(tmp_path, text), aliases=aliases)[:2] == (COLUMNS, LABELS)


def test_one_error_lists_all_files_problems_and_its_way_out_works(tmp_path):
    frame = FRAME.assign(seen="2020-02-02", crp=["<1", *PULSE[1:]], old=1)
    paths = [
        save(tmp_path, frame.to_csv(index=False), "a.csv"),
        save(
            tmp_path,
            FRAME.assign(
                crp=PULSE, **{"full name": [f"Ek {n}x" for n in PULSE]}
            ).to_csv(index=False)
            + "1,2,east,,3,Ek\n",
        ),
    ]
    reader = Reader(drop=["old"])
    with pytest.raises(TableError, match="4 problems") as caught:
        reader.each(reader.training_rows, paths)
    assert str(caught.value).endswith(
        "`drop` 'old,seen,full name' `numeric` crp `skip-unlabelled`"
    )
    assert not re.search(r"Ek|2020|<1|csv|row \d", caught.value.safe)
    suggestion = caught.value.suggestion
    reader = Reader(
        drop=suggestion["drop"], numeric=suggestion["numeric"], skip_unlabelled=True
    )
    assert len(reader.each(reader.training_rows, paths)) == 2


def test_the_safe_text_of_a_note_holds_no_cell_path_or_row(tmp_path):
    frame = FRAME.assign(
        a=[-999, *PULSE[1:]], b=["Ek", *PULSE[1:]], c="135/85", d=20200202
    )
    path = save(tmp_path, frame.to_csv(index=False) + "Signed by Ek\n")
    found = Reader(numeric=["b"]).examine(path)
    notes = [*found.table.notes, *found.problems]
    assert len(notes) == 5
    assert not any(re.search(r"\d|Ek|csv", note.safe) for note in notes)


def test_describing_columns(tmp_path):
    frame = FRAME.assign(id=PULSE, ef=["5%", "."] * 6, day="2020-02-02")
    path = save(tmp_path, frame.to_csv(index=False))
    found = describe_columns(Reader(drop=["mass"]).examine(path))
    assert [
        (column.name, column.kind, column.detail, column.n_missing, len(column.notes))
        for column in found
    ] == [
        ("pulse", "numbers", "", 0, 0),
        ("mass", "left out", "dropped", None, 0),
        ("unit", "categories", "3 values", 0, 0),
        ("label", "label", "2 classes", 0, 0),
        ("id", "left out", "an id", None, 1),
        ("ef", "numbers", "%", 6, 3),
        ("day", "refused", "", None, 1),
    ]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([3, 9999, 5], "`missing` x=9999.*`numeric` x"),
        ([19991231, 20240229], "looks like dates.*`drop`.*`numeric`"),
        (["135/85", "90/60"], "two numbers.*`drop` or `categorical`"),
        (["2,4", "1"], "are lists.*`categorical`.*`numeric`"),
    ],
)
def test_ambiguous_cells_are_refused_with_each_reading(tmp_path, cells, message):
    with pytest.raises(TableError, match=message):
        read(save(tmp_path, with_column("x", cells)))
