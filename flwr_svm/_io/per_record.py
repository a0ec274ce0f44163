"""Reading a file for the private method, where no row may fail or affect another.

The format, the delimiter and the columns follow from the header alone. Each record is
then read by itself, and one that is not well-formed is left out, which only the site's
own log is told.
"""

import csv
import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain

import numpy as np

from .._preprocessing.table import (
    DELIMITERS,
    Column,
    Table,
    check_names,
    tidy,
    told_apart,
)
from .._utils.matrices import NARROW
from .._utils.typing import Array

_LIBSVM_START = re.compile(r"\s*[-+.\d][^\s;|]*\s+(?:qid|\d+):")
_LIBSVM_CELL = re.compile(r"(?<!\S)([0-9]{1,9}):(\S*)")


def from_text(
    source: str,
    file: Iterable[str],
    names: list[str],
    words: set[str],
    label: str,
    spaces: bool = False,
) -> Table:
    """Read delimited or LIBSVM text. The header holds one of `words`, if any.

    With `spaces`, those part the cells of a header that has no other delimiter.
    """
    lines = [line.removeprefix("\ufeff").replace("\0", "\ufffd") for line in file]
    marks = DELIMITERS + " " * spaces
    for start, line in enumerate(lines):
        if names:  # With no header, no line may choose the delimiter for the others.
            records = _records(lines, 0, marks, len(names))
            return from_records(source, records, names, words)
        if _LIBSVM_START.match(line):
            break
        mark = max(DELIMITERS, key=lambda it: len(_split(line, it)))
        if spaces and mark not in line:
            mark = " "
        if _is_header(header := _split(line, mark), words):
            records = _records(lines, start + 1, mark, _width(header))
            if line.startswith('"'):
                records = _without_row_names(records, lines, _width(header))
            table = from_records(source, chain([(0, header)], records), [], words)
            return replace(table, delimiter=mark)
    else:
        if words and any(map(str.strip, lines)):  # The error then suggests a label.
            return from_text(source, lines, names, set(), label, spaces)
    return _from_libsvm(source, lines, label)


def from_records(
    source: str,
    records: Iterable[tuple[int, list[str]]],
    names: list[str],
    words: set[str],
    is_sheet: bool = False,
) -> Table:
    """Tabulate numbered rows of cells, under `names` or else their header."""
    records = iter(records)
    if not names:
        header = next((cells for _, cells in records if _is_header(cells, words)), [])
        names = told_apart([tidy(name) for name in header[: _width(header)]])
    check_names(names, source)
    rows, n_broken = {}, 0
    for number, cells in records:
        if is_sheet:  # Nothing can shift its cells, so what is beside them is a note.
            cells = cells[: len(names)] + [""] * (len(names) - len(cells))
        if _fits(cells, len(names)):
            rows[number] = cells[: len(names)]
        elif _width(cells):
            n_broken += 1
    if n_broken:
        logging.getLogger("flwr.svm").warning(
            "%s: %d row(s) do not fit the header, and are left out.", source, n_broken
        )
    text = np.dtypes.StringDType()
    columns: dict[str, Column] = {
        name: np.array([cells[index] for cells in rows.values()], text)
        for index, name in enumerate(names)
    }
    return Table(source, columns, np.array(list(rows), np.int64))


def _without_row_names(
    records: Iterable[tuple[int, list[str]]], lines: Sequence[str], width: int
) -> Iterator[tuple[int, list[str]]]:
    """Cut off the quoted name with which R's write.table starts a row."""
    for number, cells in records:
        has_name = _width(cells) == width + 1 and lines[number - 1].startswith('"')
        yield number, cells[has_name:]


def _records(
    lines: Sequence[str], start: int, marks: str, width: int
) -> Iterator[tuple[int, list[str]]]:
    """Split lines. A quoted cell may span several, unless one is a record by itself."""

    def split(text: str) -> list[str]:
        tries = [_split(text, mark) for mark in marks]
        return next((cells for cells in tries if _fits(cells, width)), tries[-1])

    while start < len(lines):
        end, cells = start + 1, split(lines[start])
        if lines[start].count('"') % 2 and not _fits(cells, width):
            for last in range(end, len(lines)):
                if _fits(split(lines[last].replace('"', "")), width):
                    break
                if lines[last].count('"') % 2:
                    if _fits(joined := split("".join(lines[start : last + 1])), width):
                        end, cells = last + 1, joined
                    break
        yield start + 1, cells
        start = end


def _from_libsvm(source: str, lines: Sequence[str], label: str) -> Table:
    """Read each line alone. Columns beyond `NARROW` are left out."""
    rows = {
        n: it
        for n, line in enumerate(lines, 1)
        if (it := line.partition("#")[0].strip())
    }
    values: dict[int, Array] = defaultdict(lambda: np.zeros(len(rows)))
    for row, line in enumerate(rows.values()):
        for index, text in _LIBSVM_CELL.findall(line):
            if int(index) <= NARROW:
                values[int(index)][row] = _number(text)
    columns: dict[str, Column] = {str(it): values[it] for it in sorted(values)}
    columns[label] = np.array([_number(line.split()[0]) for line in rows.values()])
    return Table(source, columns, np.array(list(rows), np.int64), is_sparse=True)


def _number(text: str) -> float:
    with suppress(ValueError):
        return float(text)
    return np.nan


def _split(text: str, mark: str) -> list[str]:
    if mark == " ":
        text = text.replace("\t", " ").strip()
    with suppress(csv.Error):
        return next(csv.reader([text], delimiter=mark, skipinitialspace=True), [])
    return []


def _is_header(cells: Sequence[str], words: Collection[str]) -> bool:
    filled = [name.casefold() for cell in cells if (name := tidy(cell))]
    return len(filled) > 1 and (not words or any(name in words for name in filled))


def _width(cells: Sequence[str]) -> int:
    """Count the cells up to the last that is not blank."""
    return max((n for n, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _fits(cells: Sequence[str], width: int) -> bool:
    return 0 < _width(cells) <= width <= len(cells)
