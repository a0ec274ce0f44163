"""Under "private", no cell causes an error or changes how another is read."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
from exports import save

from flwr_svm._io.reader import Reader
from flwr_svm._preprocessing.cells import as_categories


def texts(path, **options):
    """Return each column's cells as text, with the labels last."""
    table, y = Reader(**options).per_record_rows(path)
    columns = map(as_categories, table.columns.values())
    return [*(cells.as_text().tolist() for cells in columns), [*y]]


BAD_TEXT = pa.array([b"a", b"b", b"Z\xfcrich"]).view(pa.string())
LAST_SECOND = 253402300799  # of the year 9999
ARROW_COLUMNS = {
    "late in a zone": pa.array([1, 2, LAST_SECOND], pa.timestamp("s", "Europe/Zurich")),
    "far timestamp": pa.array([1, 2, 2**62], pa.timestamp("us")),
    "far duration": pa.array([1, 2, 2**62], pa.duration("s")),
    "late date": pa.array([1, 2, 3_000_000], pa.date32()),
    "early date": pa.array([1, 2, -719_163], pa.date32()),
    "24:00": pa.array([1, 2, 86_400], pa.time32("s")),
    "bad text": BAD_TEXT,
    "bad category": BAD_TEXT.dictionary_encode(),
    "date in a list": pa.array([[1], [2], [3_000_000]], pa.list_(pa.date32())),
    "least integer": pa.array([1, None, -(2**63)]),
    "empty truth": pa.array([True, False, None]),
}


@pytest.mark.parametrize("kind", ARROW_COLUMNS)
def test_a_bad_parquet_cell_spoils_only_itself(tmp_path, kind):
    table = pa.table({"x": ARROW_COLUMNS[kind], "label": [0, 1, 0]})
    pq.write_table(table, tmp_path / "all.parquet")
    pq.write_table(table[:2], tmp_path / "good.parquet")
    cells, y = texts(tmp_path / "all.parquet")
    assert y == ["0", "1", "0"]
    assert cells[:2] == texts(tmp_path / "good.parquet")[0]


def test_parquet_from_pandas_keeps_its_index_and_spelling(tmp_path):
    frame = pd.DataFrame(
        {
            "day": pd.to_datetime(["2020-01-31", None]),
            "ward": pd.Categorical(["east", None]),
            "dose": np.float32([5.1, np.nan]),
            "label": [True, False],
        }
    )
    frame.set_index("day").to_parquet(tmp_path / "a.parquet")
    assert texts(tmp_path / "a.parquet") == [
        ["2020-01-31 00:00:00", ""],
        ["east", ""],
        ["5.1", ""],
        ["True", "False"],
    ]


@pytest.mark.parametrize(
    ("suffix", "writer"), [("dta", "dta"), ("sav", "sav"), ("xpt", "xport")]
)
def test_a_bad_byte_spoils_only_its_cell(tmp_path, suffix, writer):
    path = tmp_path / f"a.{suffix}"
    frame = pd.DataFrame({"town": ["Genève", "Zurich"], "label": [0, 1]})
    getattr(pyreadstat, f"write_{writer}")(frame, path)
    path.write_bytes(path.read_bytes().replace(b"Zurich", b"Z\xfcrich"))
    assert texts(path) == [["Genève", "Z\ufffdrich"], ["0", "1"]]


@pytest.mark.parametrize(("version", "name"), [(114, "x"), (117, "x"), (118, "état")])
def test_stata_text_is_decoded_as_its_version_says(tmp_path, version, name):
    frame = pd.DataFrame({name: pd.Categorical(["guéri", "b"]), "label": ["é", "e"]})
    frame.to_stata(tmp_path / "a.dta", version=version, write_index=False)
    assert texts(tmp_path / "a.dta") == [["guéri", "b"], ["é", "e"]]
    assert list(Reader().per_record_rows(tmp_path / "a.dta")[0].columns) == [name]


def test_quoted_lines_that_look_like_records_are_records(tmp_path):
    path = save(tmp_path, 'label,x\n0,"one\n1,two\n1,three"\n')
    assert texts(path)[1] == ["0", "1", "1"]


@pytest.mark.parametrize(
    "line",
    ["x 1:1", "1 2:1 1:1", "1 -1:1", "1 oh", f"1 {2**31 - 1}:1", f"1 {10**30}:1", "1"],
)
def test_a_bad_libsvm_line_harms_no_other(tmp_path, line):
    path = save(tmp_path, f"1 1:5 2:x\n{line}\n0 2:7 # note\n", "a.svm")
    first, second, y = texts(path)
    assert [first[0], second[0], y[0]] == ["5", "", "1"]
    assert [first[-1], second[-1], y[-1]] == ["0", "7", "0"]


@pytest.mark.parametrize("text", ["", "\n", "1\n", "1 2:1 1:1\n"])
def test_a_libsvm_file_need_not_have_a_value(tmp_path, text):
    assert len(texts(save(tmp_path, text, "a.svm"))) == 1


@pytest.mark.parametrize(
    "header", ["a|b,x,label", "a b;x;label", '"a,b,c,d"\tx\tlabel']
)
def test_the_header_alone_tells_the_delimiter(tmp_path, header):
    row = header[-6].join("123")
    assert texts(save(tmp_path, f"{header}\n{row}\n")) == [["1"], ["2"], ["3"]]
