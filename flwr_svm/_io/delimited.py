"""Splitting text into records."""

import csv
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from .._preprocessing.table import DELIMITERS, TableError
from .table_shape import Record, mentions, n_filled


def find_delimiter(head: list[str], expected: set[str], n_names: int) -> str:
    """Choose among the usual delimiters, and spaces where none of those will do."""
    rows = {m: [*filter(n_filled, _reader(head, m))] for m in DELIMITERS + " "}
    best = max(DELIMITERS, key=lambda mark: _regularity(rows[mark]))
    if _regularity(rows[" "]) < 0.5 or _regularity(rows[best]) == 1:
        return best

    def fits(mark: str) -> bool:
        if n_names:
            return 2 * sum(len(it) == n_names for it in rows[mark]) > len(rows[mark])
        return any(mentions(cells, expected) for cells in rows[mark])

    is_split = _regularity(rows[best]) >= 0.5
    return " " if not fits(best) and (fits(" ") or not is_split) else best


def text_records(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    rows = _reader(lines, delimiter)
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


def _reader(lines: Iterable[str], delimiter: str) -> Any:
    if delimiter == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _regularity(rows: list[list[str]]) -> float:
    """Return the share of rows that are split into the same several cells."""
    widths = Counter(map(len, rows))
    split = [count for width, count in widths.items() if width > 1]
    return max(split, default=0) / max(1, widths.total())
