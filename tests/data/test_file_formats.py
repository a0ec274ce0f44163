"""Every format gives the clean table, to the private method too."""

import bz2
import gzip
import lzma
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from exports import COLUMNS, CSV, FRAME, LABELS, MASS, PULSE, fitted, read, save

from flwr_svm._io import archives
from flwr_svm._io.reader import Reader, per_file
from flwr_svm._preprocessing.cells import as_categories, as_numbers_by_cell
from flwr_svm._preprocessing.distinct import raw_cells
from flwr_svm._preprocessing.table import TableError

ARFF = """% made up
@RELATION wards
@attribute 'pulse' INTEGER
@attribute mass real
@attribute unit {east, 'west', roof}
@attribute label {home,stay}
@data
""" + FRAME.to_csv(index=False, header=False).replace("west", "'west'")
R_TABLE = FRAME.rename(index=lambda n: f"r{n}").to_csv(
    sep=" ", quoting=2, index_label=False
)
TEXTS = {
    "a.txt": FRAME.to_csv(index=False, sep=" "),
    "aligned.dat": FRAME.to_string(index=False),
    "commas.txt": FRAME.to_csv(index=False, sep=" ", decimal=","),
    "r.txt": R_TABLE,
    "r.tsv": R_TABLE.replace(" ", "\t"),
    "a.arff": ARFF,
    "a.arff.gz": gzip.compress(ARFF.encode()),
    "a.csv.bz2": bz2.compress(CSV.encode()),
    "a.csv.xz": lzma.compress(CSV.encode()),
}
CODED = FRAME.assign(unit=[1, 2, 3] * 4, label=[0, 1] * 6)
VALUE_LABELS = {
    "unit": {1: "east", 2: "west", 3: "roof"},
    "label": {0: "home", 1: "stay"},
}


def assert_clean(path):
    assert read(path)[:2] == (COLUMNS, LABELS)
    table, y = Reader().per_record_rows(path)
    units = as_categories(table.columns["unit"])
    assert as_numbers_by_cell(table, "mass").tolist() == MASS
    assert units.as_text().tolist() == COLUMNS["unit"]
    assert y.tolist() == LABELS


def workbook(folder, cells=(), other=()):
    book = openpyxl.Workbook()
    for row in [list(FRAME), *FRAME.to_numpy().tolist()]:
        book.active.append(row)
    for sheet, changes in ((book.active, cells), (book.create_sheet("other"), other)):
        for place, value in dict(changes).items():
            sheet[place] = value
    book.save(folder / "a.xlsx")
    return folder / "a.xlsx"


@pytest.mark.parametrize("name", TEXTS)
def test_text(tmp_path, name):
    assert_clean(save(tmp_path, TEXTS[name], name))


def test_sparse_arff_rows_default_to_zero_and_the_first_value(tmp_path):
    text = ARFF.partition("@data")[0] + "@data\n{0 5, 3 stay}\n{1 2.5, 2 'west'}\n"
    assert read(save(tmp_path, text, "a.arff"))[:2] == (
        {"pulse": [5, 0], "mass": [0, 2.5], "unit": ["east", "west"]},
        ["stay", "home"],
    )


def test_a_zip_holds_one_table(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("export/a.arff", ARFF)
        archive.writestr("__MACOSX/._a.arff", "")
    assert_clean(tmp_path / "a.zip")
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.writestr("b.csv", CSV)
    with pytest.raises(TableError, match=r"holds 2 files.*Unpack"):
        read(tmp_path / "a.zip")


def test_an_archive_that_expands_hugely_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_EXPANDED", 2**20)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.csv", "\n" * 2**22)
    save(tmp_path, gzip.compress(b"\n" * 2**22), "a.gz")
    for name in ("a.zip", "a.gz"):
        with pytest.raises(TableError, match="expands to over 1 MiB"):
            read(tmp_path / name)


@pytest.mark.parametrize("kind", ["dta", "sav"])
def test_value_labels(tmp_path, kind):
    path = tmp_path / f"a.{kind}"
    getattr(pyreadstat, f"write_{kind}")(
        CODED, path, variable_value_labels=VALUE_LABELS
    )
    assert_clean(path)
    assert read(path, numeric=["unit"])[0]["unit"] == [1, 2, 3] * 4
    assert read(path, missing=["3"])[0]["unit"] == ["east", "west", None] * 4


def test_sas_transport(tmp_path):
    pyreadstat.write_xport(FRAME, tmp_path / "a.xpt")
    assert_clean(tmp_path / "a.xpt")


def test_spss_missing_codes_and_partial_labels(tmp_path):
    pyreadstat.write_sav(
        FRAME.assign(mass=[-1.0, *MASS[1:]]),
        tmp_path / "a.sav",
        missing_ranges={"mass": [-1.0]},
        variable_value_labels={"pulse": {95: "not taken"}, "mass": {-1: "refused"}},
    )
    with pytest.raises(TableError, match="95 for 'not taken'"):
        read(tmp_path / "a.sav")
    columns, *_ = read(tmp_path / "a.sav", numeric=["pulse"])
    assert (columns["mass"], columns["pulse"]) == ([None, *MASS[1:]], PULSE)


def test_statas_short_floats_keep_their_digits(tmp_path):
    frame = FRAME.assign(mass=np.float32(5.1))
    frame.to_stata(tmp_path / "a.dta", write_index=False)
    assert read(tmp_path / "a.dta")[0]["mass"] == [5.1] * 12


def test_parquet_decimals_and_long_ids_stay_as_stored(tmp_path):
    frame = FRAME.assign(mass=Decimal("1.125"), key=2**60 + 1)
    frame.to_parquet(path := tmp_path / "a.parquet")
    assert read(path, decimal=",")[0]["mass"] == [1.125] * 12
    assert raw_cells(Reader().read(path, []), "key")[0] == str(2**60 + 1)


def test_error_values_and_bare_formulas_are_counted(tmp_path):
    path = workbook(tmp_path, {"B2": "#REF!", "B3": "=1+1", "C2": "#VALUE!"})
    columns, _, notes = read(path)
    assert (columns["mass"], columns["unit"][0]) == ([None, None, *MASS[2:]], None)
    assert "1 × '#REF!', 1 formula(s) with no stored result" in notes
    with pytest.raises(TableError, match=r"'mass' is empty.*no stored result"):
        read(workbook(tmp_path, {f"B{row}": "=A2" for row in range(2, 14)}))


@pytest.mark.parametrize(
    ("cells", "other", "note"),
    [
        ({"G5": "ask again"}, {}, "right of the table"),
        ({"A16": "Compiled by the ward office"}, {}, "as notes"),
        ({}, {"XFD9000": "oops"}, ""),
    ],
)
def test_stray_cells_harm_nothing(tmp_path, cells, other, note):
    columns, y, notes = read(workbook(tmp_path, cells, other))
    assert (columns, y) == (COLUMNS, LABELS)
    assert note in notes


def test_libsvm_with_qid_in_an_archive(tmp_path):
    path = save(tmp_path, lzma.compress(b"1 qid:7 1:4 2:5\n0 qid:7 2:6\n"), "a.xz")
    assert read(path)[:2] == ({"1": [4, 0], "2": [5, 6]}, [1, 0])


def test_libsvm_files_are_never_shifted_in_silence(tmp_path):
    zero = save(tmp_path, "1 0:4 1:5\n0 1:6\n", "zero")
    one = save(tmp_path, "1 1:4 2:5\n0 2:6\n", "one")
    with pytest.raises(TableError, match=r"from 0 to 1.*from 1 to 2"):
        fitted(zero, one)
    for trained, new in ((zero, one), (one, zero)):
        with pytest.raises(TableError, match="must count from the same number"):
            fitted(trained).transform(Reader().read(new, []))
    with pytest.warns(UserWarning, match="only zeros in column 0"):
        fitted(zero).transform(Reader().read(save(tmp_path, "0 1:6\n", "new"), []))


def test_options_for_one_file(tmp_path):
    text = CSV.replace("home", "guéri")
    old, new = save(tmp_path, text.encode("cp1252"), "old.csv"), save(tmp_path, text)
    with pytest.raises(TableError, match=r"`encoding` \S*old.csv=cp1252"):
        read(old)
    encoding = per_file([f"{old}=cp1252"], [old, new])
    assert read(old, encoding=encoding) == read(new, encoding=encoding)
    assert per_file(["n=5", "old.csv=a=b"], [old]) == {None: "n=5", old: "a=b"}
    with pytest.raises(ValueError, match=r"for the file 'odl\.csv'"):
        per_file(["odl.csv=cp1252"], [old])


def test_one_row_changes_no_other_for_the_private_method(tmp_path):
    reader = Reader(
        missing=["-1"], aliases={"x": ["X1"]}, values={"label": {"a": ["A1"]}}
    )
    for odd in (
        "9 b",
        "Total 3",
        "-1 b",
        "x " * 9,
        '"7',
        "1,5 b",
        "9" * 200_000 + " b",
    ):
        text = f"X1 label\n{odd}\n-1.0 A1\n12% b\n"
        table, y = reader.per_record_rows(
            save(tmp_path, gzip.compress(text.encode()), "a.gz")
        )
        numbers = pd.Series(as_numbers_by_cell(table, "x")).fillna(-5).tolist()
        assert (numbers[-2:], y[-2:].tolist(), table.notes) == (
            [-5, 12],
            ["a", "b"],
            (),
        )
