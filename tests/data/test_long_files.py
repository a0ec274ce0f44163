"""A long file gives the same table, whether pandas parses it or each cell is read."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
from exports import read, save

from flwr_svm._io import clean_text
from flwr_svm._io.reader import Reader
from flwr_svm._preprocessing.table import TableError

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "ward": RNG.choice(["east", "west", "roof, top"], 1200),
        "pulse": RNG.integers(40, 140, 1200),
        "mass": RNG.normal(80, 10, 1200),
        "dose": RNG.integers(1000, 9000, 1200) / 1000 + 0.001,
        "label": RNG.choice(["1", "02"], 1200),
    }
).round({"dose": 3})
CSV = FRAME.to_csv(index=False)
LINES = CSV.splitlines(keepends=True)
CELLS = [
    *("", "NA", "?", ".", "#DIV/0!", "-999", "-999.0", "0999", "042", "word", "<5"),
    *("inf", "1e999", "1e3", "NAN", " 7 ", "+7", "1 234", "1,234", "1,5", "1.234"),
    *(
        "TRUE",
        "5 kg",
        "9" * 25,
        "0x10",
        "1_0",
        "\u22125",
        "7\0",
        'a"b',
        "a\nb",
        "Total",
    ),
]
ROWS = ["\n", ",,,,\n", "east,1\n", "east,1,2,3,1,9\n", LINES[0], '"east,1,2,3,1\n']


def outcome(path, **options):
    try:
        table, y, _ = Reader(**options).training_rows(path)
    except TableError as error:
        return str(error)
    return read(path, **options), table.row_numbers.tolist(), y.dtype


@pytest.fixture
def same(tmp_path, monkeypatch):
    """Compare the two ways of reading, and tell whether the parser was used."""
    original, results = clean_text.CleanText.read, []

    def spy(*args):
        results.append(original(*args))
        return results[-1]

    def same(content, name="site.csv", **options):
        path = save(tmp_path, content, name)
        monkeypatch.setattr(clean_text, "_BLOCK_BYTES", 5000)
        monkeypatch.setattr(clean_text.CleanText, "read", spy)
        fast = outcome(path, **options)
        monkeypatch.setattr(clean_text.CleanText, "read", lambda *_: None)
        assert fast == outcome(path, **options)
        return results[-1] is not None

    return same


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CSV, {}),
        (CSV, {"categorical": ["dose"], "drop": ["mass"], "missing": ["77"]}),
        (CSV, {"values": {"pulse": {"1": ["77"]}}, "numeric": ["mass"]}),
        ("\ufeff" + CSV.replace("\n", "\r\n") + "\r\n", {}),
        (CSV.rstrip(), {}),
        ("".join(LINES[1:]), {"names": list(FRAME)}),
        (CSV.replace("east", "süd").encode("cp1252"), {"encoding": "cp1252"}),
        (gzip.compress(CSV.encode()), {"name": "site.csv.gz"}),
        (FRAME.to_csv(index=False, sep=";", decimal=","), {}),
        (FRAME.to_csv(index=False, sep="\t", quoting=1), {}),
    ],
    ids=range(10),
)
def test_clean_files_are_parsed(same, content, options):
    assert same(content, **options)


@pytest.mark.parametrize(
    "style", [{}, {"sep": ";"}, {"sep": ";", "decimal": ","}], ids=str
)
@pytest.mark.parametrize("column", ["pulse", "dose"])
def test_an_odd_cell_deep_in_a_file(same, style, column):
    text = FRAME.to_csv(index=False, **style)
    frame = pd.read_csv(io.StringIO(text), sep=style.get("sep", ","), dtype=str)
    n_parsed = 0
    for cell in CELLS:
        frame.loc[600, column] = cell
        n_parsed += same(frame.to_csv(index=False, **style), missing=["-999"])
    assert 0 < n_parsed < len(CELLS)


@pytest.mark.parametrize("place", [0, 1, 600, 1201])
@pytest.mark.parametrize("row", ROWS)
def test_an_odd_row(same, row, place):
    is_parsed = same("".join([*LINES[:place], row, *LINES[place:]]))
    assert is_parsed == ((row, place) == ("\n", 1201))


@pytest.mark.parametrize("place", [600, 1201])
def test_totals(same, place):
    sums = ",".join(map(str, FRAME.iloc[: place - 1, 1:4].sum()))
    assert not same("".join([*LINES[:place], f"Total,{sums},1\n", *LINES[place:]]))


def test_an_ambiguous_number_is_still_refused(same):
    frame = FRAME[["ward", "dose", "label"]]
    assert not same(frame.to_csv(index=False, sep=";", float_format="%.3f"))
