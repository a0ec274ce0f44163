"""Finding the delimiter of text, and splitting the text into records."""

import csv
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._preprocessing.table import TableError
from .records import Record, filled_width, mentions, n_filled

DELIMITERS = "\t;|,"  # In a tie the comma loses, since it may be a decimal mark.


def find_delimiter(
    lines: Sequence[str], expected: Collection[str], n_names: int
) -> str:
    """Choose among the usual delimiters, and spaces where none of those will do.

    Parameters
    ----------
    lines : sequence of str
        The first lines of a file, or its header alone.
    expected : collection of str
        Case-folded names, of which the header probably has one.
    n_names : int
        Number of columns, if the file has no header, and else 0.

    Returns
    -------
    delimiter : str
        A space stands for any run of spaces and tabs.
    """
    rows = {
        delimiter: list(filter(n_filled, _csv_reader(lines, delimiter)))
        for delimiter in DELIMITERS + " "
    }

    def merit(delimiter: str) -> float:
        if len(lines) == 1 and not n_names:  # Any split of one line is regular.
            return max(map(len, rows[delimiter]), default=0)
        return _regularity(rows[delimiter])

    def finds_columns(delimiter: str) -> bool:
        if n_names:
            n_fitting = sum(len(cells) == n_names for cells in rows[delimiter])
            return 2 * n_fitting > len(rows[delimiter])
        return any(mentions(cells, expected) for cells in rows[delimiter])

    best = max(DELIMITERS, key=merit)
    regularity = _regularity(rows[best])
    if regularity == 1 or _regularity(rows[" "]) < 0.5 or finds_columns(best):
        return best
    if regularity < 0.5 or finds_columns(" "):
        return " "
    return best


def text_records(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    """Split lines into records, and refuse a quote that is never closed."""
    rows = _csv_reader(lines, delimiter)
    number = 1
    for cells in rows:
        # A cell may span lines, but one that holds whole rows has swallowed them.
        if rows.line_num > number and any(
            line.count(delimiter) >= len(cells) - 1 > 0
            for cell in cells
            for line in cell.splitlines()[1:]
        ):
            raise TableError(
                f"{path}, row {number}: a quote opens and takes in the rows below it. "
                "Close or remove it.",
                "its table has a quote that is never closed",
            )
        yield number, cells
        number = rows.line_num + 1


def independent_records(
    lines: Sequence[str], start: int, delimiters: str, width: int
) -> Iterator[Record]:
    """Split lines into records, so that no stray quote can swallow another record.

    A quoted cell may span several lines, unless one of them is a record by itself.

    Parameters
    ----------
    lines : sequence of str
        All lines of a file.
    start : int
        Index of the first line to split.
    delimiters : str
        Each record takes the first of these under which it has the right width.
    width : int
        Number of columns.

    Yields
    ------
    record : Record
        It may have the wrong width.
    """

    def split(text: str) -> list[str]:
        for delimiter in delimiters:
            cells = split_line(text, delimiter)
            if has_width(cells, width):
                break
        return cells

    def closing_line(opening: int) -> int:
        for index in range(opening + 1, len(lines)):
            if has_width(split(lines[index].replace('"', "")), width):
                break
            if lines[index].count('"') % 2:
                return index
        return opening

    while start < len(lines):
        end = start + 1
        cells = split(lines[start])
        if lines[start].count('"') % 2 and not has_width(cells, width):
            last = closing_line(start)
            joined = split("".join(lines[start : last + 1]))
            if has_width(joined, width):
                end = last + 1
                cells = joined
        yield start + 1, cells
        start = end


def split_line(text: str, delimiter: str) -> list[str]:
    """Return the cells of one record, or none if it is not well-formed."""
    with suppress(csv.Error):
        return next(_csv_reader([text], delimiter), [])
    return []


def has_width(cells: Sequence[str], width: int) -> bool:
    """Tell whether a row has this many cells, not all blank, and only blanks beyond."""
    return 0 < filled_width(cells) <= width <= len(cells)


def _csv_reader(lines: Iterable[str], delimiter: str) -> Any:
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _regularity(rows: list[list[str]]) -> float:
    """Return the share of rows that are split into the same several cells."""
    widths = Counter(map(len, rows))
    split = [count for width, count in widths.items() if width > 1]
    return max(split, default=0) / max(1, widths.total())
