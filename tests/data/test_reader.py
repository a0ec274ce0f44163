"""Files as people save them: the clean file's table, or a message with the cause."""

import gzip

import numpy as np
import pandas as pd
import pytest
from exports import save
from tables import patients

from flwr_svm._io.reader import Reader
from flwr_svm._preprocessing.table import Categories, TableError

FRAME = patients()
CLEAN = FRAME.to_csv(index=False)


def contents(path, **options):
    table, y, _ = Reader(**{"label": "outcome"} | options).training_rows(path)
    return y.tolist(), {
        name.lower(): c.as_text().tolist()
        if isinstance(c, Categories)
        else np.nan_to_num(c, nan=-999).tolist()
        for name, c in table.columns.items()
    }


@pytest.fixture
def read(tmp_path):
    def read(text, name="site.csv", **options):
        return contents(save(tmp_path, text, name), **options)

    return read


def test_the_clean_file(read):
    y, columns = read(CLEAN)
    assert y == FRAME["outcome"].tolist()
    assert columns["dose"] == FRAME["dose"].fillna(-999).tolist()
    assert columns["ward"] == FRAME["ward"].fillna("").tolist()


def saved(frame=FRAME, **options):
    return frame.to_csv(index=False, **options)


VARIANTS = {
    "semicolons": saved(sep=";"),
    "tabs": saved(sep="\t"),
    "decimal commas": saved(sep=";", decimal=","),
    "quoted decimal commas": saved(decimal=","),
    "BOM": "\ufeff" + saved(quoting=1),
    "CRLF": saved(lineterminator="\r\n"),
    "CR": saved(lineterminator="\r"),
    "no final newline": CLEAN.rstrip(),
    "spaces": saved(sep=";").replace(";", " ; "),
    "spaces and quotes": saved(sep=";", quoting=1).replace(";", " ; "),
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,,\n", 5) + " \n",
    "title": "Patients, exported in May, by ward\n\n" + CLEAN,
    "padded title": "Patients;;;;\n;;;;\n" + saved(sep=";", decimal=","),
    "sep line": "sep=;\n" + saved(sep=";"),
    "trailing delimiter": CLEAN.replace("\n", ",\n"),
    "?": saved(na_rep="?"),
    "NA": saved(na_rep="NA"),
    "order and case": saved(FRAME.iloc[:, ::-1].rename(columns=str.upper)),
    "1.0": saved(FRAME.astype({"outcome": float, "age": float})),
    "1,0": saved(FRAME.astype({"outcome": float}), sep=";", decimal=","),
    "TRUE": CLEAN.replace("True", "TRUE").replace("False", "false"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_give_the_clean_table(read, variant):
    assert read(VARIANTS[variant]) == read(CLEAN)


def test_other_formats_give_the_clean_table(read, tmp_path):
    FRAME.to_parquet(tmp_path / "a.parquet")
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"About": ["These data are made up."]}).to_excel(
            book, sheet_name="notes"
        )
        FRAME.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
        book.sheets["data"]["A1"] = "Patients"
    clean = read(CLEAN)
    assert contents(tmp_path / "a.parquet") == contents(tmp_path / "a.xlsx") == clean
    assert read(gzip.compress(saved(sep="\t").encode()), "a.tsv.gz") == clean
    assert read(saved(header=False), names=list(FRAME)) == clean
    assert read(CLEAN, names=list(FRAME)) == clean
    for encoding in ("cp1252", "utf-16"):
        assert read(CLEAN.encode(encoding), encoding=encoding) == clean
    with pytest.raises(TableError, match=r"site\.csv is not utf-8.*`encoding`"):
        read(CLEAN.encode("cp1252"))


def test_two_likely_sheets_need_a_choice(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        FRAME.to_excel(book, sheet_name="2025", index=False)
        FRAME[:9].to_excel(book, sheet_name="2026", index=False)
    with pytest.raises(TableError, match=r"'2025', '2026'.*`sheet`"):
        contents(tmp_path / "a.xlsx")
    assert len(contents(tmp_path / "a.xlsx", sheet="2026")[0]) == 9


def test_libsvm(read):
    y, columns = read("+1 1:0.5 3:2\r\n-1 2:1e-1\r\n-1", "data")
    assert (y, columns) == (
        [1, -1, -1],
        {"1": [0.5, 0, 0], "2": [0, 0.1, 0], "3": [2, 0, 0]},
    )


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("x,outcome\n1.234,a\n2.500,b", {}, [1.234, 2.5]),
        ('x,outcome\n"1,234.5",a\n7,b', {}, [1234.5, 7]),
        ("x;outcome\n1.234,5;a\n\u22127;b", {}, [1234.5, -7]),
        ("x;outcome\n1 234,5;a\n1E3;b", {}, [1234.5, 1000]),
        ("x;z;outcome\n1.234;0,5;a\n2;1;b", {}, [1234, 2]),
        ("x;outcome\n1,234;a\n0,500;b", {}, [1.234, 0.5]),
        ("x;outcome\n1,234;a\n2;b", {"decimal": ","}, [1.234, 2]),
        ("x;outcome\n1,234;a\n2;b", {"decimal": "."}, [1234, 2]),
        ("x,outcome\n1,a\n2.0,b\nIV,b", {"categorical": ["X"]}, ["1", "2", "IV"]),
        ("x,outcome\nE10,a\nE11,b", {}, ["E10", "E11"]),
        ("x,outcome\n1.000000,a\n1,b", {"categorical": ["x"]}, ["1", "1"]),
        ("x,X,outcome\n1,5,a\n2,6,b", {"drop": ["X"]}, [1, 2]),
    ],
)
def test_cells(read, text, options, expected):
    assert read(text, **options)[1]["x"] == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("x,outcome\n", "is empty"),
        ("x,outcme\n1,a", "no column 'outcome'.*Did you mean 'outcme'"),
        ("x,Outcome,OUTCOME\n1,a,b", "only in case"),
        ("1,2,a\n3,4,b", "looks like a record.*`names`"),
        (",x,outcome\n0,1,a", "without a name.*`drop`"),
        (
            "x,outcome\n1,a\n\nhigh,b\n3,a",
            "row 4: column 'x' holds 'high'.*`categorical`",
        ),
        ("x,z,outcome\n1,2,a\n1,b", r"row 3: it has 2 cell\(s\).*3 columns"),
        ("x,outcome\n1,a\n1,2,b", r"row 3: it has 3 cell\(s\)"),
        ('x,outcome\n1,"a\n2,b\n3,a', "row 2: a quote opens"),
        ("x,outcome\n1,a\n2,?\n3,", r"missing in 2 row\(s\), first in row 3"),
        ("x,outcome\n2024-01-31,a", "column 'x' holds '2024-01-31', a date.*`drop`"),
        ("x,outcome\n31.01.2024 09:00,a", "a date"),
        (
            "x,outcome\n" + "<5,a\n" * 9 + "6,a\n7,b\n8.5,b",
            "row 2: column 'x' holds '<5'",
        ),
        ("x,outcome\nu,a\nx,outcome\nv,b", "row 3: the header is repeated"),
        ("x,outcome\n60 kg,a\n130 lb,b", "a number with a unit"),
        ("x,outcome\n2020-01,a", "a date"),
        ("x,outcome\n1,a\ninf,b\n2,a", "row 3: column 'x'"),
        ("x,outcome\n1e999,a", "row 2: column 'x' holds infinity"),
        ("x;outcome\n1,234;a\n2;b", "row 2: column 'x'.*1.234.*`decimal`"),
        ("x;outcome\n1.234;a\n2;b", "ambiguous number"),
        ("x;outcome\n1.5;a\n2.5;a\n3,5;b", "row 4.*Use one mark"),
        (
            "x,outcome\n" + "".join(f"1,{i}.5\n" for i in range(30)),
            "30 different values",
        ),
        ("outcome\na\nb", "no column besides the label"),
        (",".join(map(str, range(100_002))) + "\n", "the limit is 100,000"),
        ("1 1:1 2000000000:1\n", "beyond the limit of 268,435,456"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_files(read, text, message):
    with pytest.raises(TableError, match=rf"site\.csv.*{message}"):
        read(text)


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.csv.gz"])
def test_damaged_files(read, name):
    with pytest.raises(TableError, match=f"{name} cannot be read"):
        read(b"junk", name)


@pytest.mark.parametrize(
    "text", ["x,outcome\n1,a\nSmith,b\n2,a", "Smith,1\nJones,2", "Smith,Smith\n1,2"]
)
def test_the_text_that_may_leave_a_site_holds_no_cell(read, text):
    with pytest.raises(TableError, match="Smith") as caught:
        read(text)
    assert "Smith" not in caught.value.safe


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ("1,000 2,000", [1, 2]),
        ("1.000 2.000", [1, 2]),
        ("01 1", ["01", "1"]),
        ("E10 E11", ["E10", "E11"]),
    ],
)
def test_labels(read, labels, expected):
    rows = "".join(f"1;{label}\n" for label in labels.split())
    assert read(f"x;outcome\n{rows}")[0] == expected


@pytest.mark.parametrize("options", [{}, {"decimal": ","}])
def test_a_sheets_own_numbers_ignore_the_decimal_mark(tmp_path, options):
    frame = pd.DataFrame({"x": [1.234, -2.5], "z": ["1,5", 2.345], "outcome": [0, 1]})
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    assert contents(tmp_path / "a.xlsx", **options)[1] == {
        "x": [1.234, -2.5],
        "z": [1.5, 2.345],
    }


def test_a_named_parquet_index_is_a_column(read, tmp_path):
    FRAME.set_index("age").to_parquet(tmp_path / "a.parquet")
    assert contents(tmp_path / "a.parquet") == read(CLEAN)


def test_empty_rows_among_the_data_are_mentioned(read):
    lines = []
    read("x,outcome\n1,a\n,\n2,b\n,\n", log=lines.append)
    assert lines[0].endswith("skipped 1 empty row(s), the first at row 3")
