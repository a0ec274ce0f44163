"""Finding the table among a file's rows: its header, its width and its records."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise
from typing import TypeAlias

import numpy as np

from .._preprocessing.spelling import is_missing, is_number
from .._preprocessing.table import (
    UNNAMED,
    Column,
    Note,
    Table,
    TableError,
    check_names,
    check_width,
    tidy,
    told_apart,
)
from .._utils.typing import Array
from .header_footer import is_word, text_columns, without_margins

# A row's number in its file, and its cells.
Record: TypeAlias = tuple[int, list[str]]

HEAD_ROWS = 100
_CHUNK_CELLS = 200_000


@dataclass
class TableShape:
    """The making of one table from numbered rows of cells."""

    source: str
    names: Sequence[str]  # if the user gave them
    expected: set[str]  # folded names of columns, which help to find the header
    marks: Sequence[str] = ()  # the user's, of missing values
    is_sheet: bool = False  # Its rows end with their last filled cell.
    has_quotes: bool = False  # at the start of its rows
    keeps_empty: bool = False  # whether a row of empty cells is a record
    notes: list[Note] = field(default_factory=list)
    _blanks: list[tuple[int, int]] = field(default_factory=list)  # number and width
    _uneven: dict[int, int] = field(default_factory=dict)  # widths, by row number
    _strays: list[int] = field(default_factory=list)

    def tabulate(self, records: Iterable[Record]) -> Table:
        records = self._without_blanks(records)
        head = list(islice(records, HEAD_ROWS))
        if not head:
            return Table(self.source, {}, np.empty(0))
        start = self._first_row([cells for _, cells in head])
        top, first = head[start]
        if start:
            self._note(f"skipped the title above row {top}", "a title was skipped")
        header = [tidy(name) for name in self.names or first]
        if [tidy(it).casefold() for it in first] == [it.casefold() for it in header]:
            start += 1
        below = [cells for _, cells in head[start:]]
        records = chain(head[start:], records)
        if self._has_row_names(header, below):
            self._note("left out R's row names", "R's row names were left out")
            records = ((number, cells[1:]) for number, cells in records)
            below = [cells[1:] for cells in below]
        names, room = self._columns(header, below)
        if not self.names:
            self._check_header(top, header, below)
        table = self._collect(records, names, room)
        table = without_margins(
            table, self.expected, self._uneven, self.marks, bool(self.names)
        )
        self._check_rows(table, len(names))
        unused = {
            name
            for name, column in text_columns(table).items()
            if name.startswith(UNNAMED) and not any(map(str.strip, column))
        }
        table = self._with_empty_rows(table.without(unused), top)
        return table.noting(self.notes)

    def _note(self, text: str, safe: str, is_reported: bool = False) -> None:
        note = Note(f"{self.source}: {text}", f"in its file, {safe}", None, is_reported)
        self.notes.append(note)

    def _without_blanks(self, records: Iterable[Record]) -> Iterator[Record]:
        for number, cells in records:
            if any(map(str.strip, cells)):
                yield number, cells
            else:
                self._blanks.append((number, len(cells)))

    def _first_row(self, head: list[list[str]]) -> int:
        """Find the header, or the first row of data, below any title."""
        width = max(map(n_filled, head))
        if self.names:
            return [
                n_filled(c) == 1 < width and len(c[0].split()) > 1 for c in head
            ].index(False)
        wide = [
            index for index, cells in enumerate(head) if 2 * n_filled(cells) > width
        ]
        words = {it for it in self.expected if not is_number(it)}  # Any row has a 0.
        named = [index for index in wide if mentions(head[index], words)]
        return (named or wide)[0]

    def _has_row_names(self, header: list[str], below: list[list[str]]) -> bool:
        """Tell R's write.table, whose header has no cell above the rows' names."""
        if self.is_sheet or self.names or {*map(len, below)} != {len(header) + 1}:
            return False
        firsts = [cells[0] for cells in below]
        counts = len(firsts) > 2 and firsts == [str(n + 1) for n in range(len(firsts))]
        is_unique = self.has_quotes and len({*firsts}) == len(firsts)
        return (counts or is_unique) and any(cells[-1].strip() for cells in below)

    def _columns(
        self, header: list[str], below: list[list[str]]
    ) -> tuple[list[str], float]:
        """Return the columns' names, and how far to their right notes may stand."""
        is_padded = 2 * sum(len(cells) == len(header) for cells in below) > len(below)
        room = np.inf if self.is_sheet else len(header) if is_padded else 0
        reach = max(map(_reach, below), default=0)
        if self.is_sheet and not self.names:
            usual = sorted(map(_reach, below))[len(below) // 2] if below else 0
            header = header + [""] * (usual - len(header))
        header = header[: max(_reach(header), min(reach, len(header)))]
        check_width(len(header), self.source)
        names = told_apart(header)
        if self.names:
            check_names([name for name in header if name], self.source)
        for old, new in zip(header, names, strict=True):
            if old != new and {old.casefold()} == self.expected:
                raise TableError(
                    f"{self.source} has two columns named {old!r}, so the label could "
                    "be a feature too. Rename or delete the one that is not the label.",
                    "its table has two columns with the label's name",
                )
            if old and old != new:
                self._note(
                    f"the header repeats {old!r}, so a later column is named {new!r}. "
                    "List it under the option `drop` if it is not a feature.",
                    "two columns have one name",
                    is_reported=True,
                )
        return names, 0 if self.names and reach > len(names) else room

    def _check_header(
        self, row: int, header: list[str], below: list[list[str]]
    ) -> None:
        """Refuse a record in the header's place: its cells would leave as names."""
        folded = {name.casefold() for name in header}
        if len(self.expected) > 1 and folded >= self.expected:
            return
        below = [cells for cells in below if [*map(tidy, cells)] != header]
        numbers, recurs, heads_numbers = [], False, False
        for index, name in enumerate(header):
            if is_number(name):
                numbers.append(name)
            elif not is_missing(name):
                column = [tidy(cells[index]) for cells in below if index < len(cells)]
                column = [cell for cell in column if not is_missing(cell)]
                if name in column:
                    recurs = True
                elif name.casefold() in self.expected:
                    return
                elif is_word(name) and 2 * sum(map(is_number, column)) > len(column):
                    heads_numbers = True
        is_counted = len(numbers) > 1 and numbers == [*map(str, range(len(numbers)))]
        has_values = numbers and not is_counted and not _is_scale(numbers)
        is_record = (recurs and has_values) if heads_numbers else (recurs or has_values)
        if is_record:
            raise TableError(
                f"{self.source}, row {row}: {', '.join(header)[:60]!r} looks like a "
                "record, but the first row must be a header. Add one, or give the "
                "columns' names with the option `names`.",
                "its table seems to have no header, so it must set names",
            )

    def _collect(
        self, records: Iterator[Record], names: list[str], room: float
    ) -> Table:
        """Gather rows into compact columns of text, a chunk at a time."""
        width, text = len(names), np.dtypes.StringDType()
        numbers: list[int] = []
        parts: list[list[Array]] = [[np.empty(0, text)] for _ in range(width)]
        while chunk := list(islice(records, max(1, _CHUNK_CELLS // width))):
            rows = []
            for number, cells in chunk:
                if len(cells) != width and not (
                    cells := self._fit(number, cells, width, room)
                ):
                    continue
                if cells == names and not all(map(str.isdecimal, names)):
                    raise TableError(
                        f"{self.source}, row {number}: the header is repeated. Delete "
                        "the row.",
                        "its table repeats its header",
                    )
                numbers.append(number)
                rows.append(cells)
            for part, column in zip(parts, zip(*rows, strict=True), strict=False):
                part.append(np.array(column, text))
        columns: dict[str, Column] = {n: np.concatenate(parts.pop(0)) for n in names}
        return Table(self.source, columns, np.array(numbers, np.int64))

    def _fit(self, number: int, cells: list[str], width: int, room: float) -> list[str]:
        """Cut or pad a row to the table's width; to nothing if it lies outside."""
        if len(cells) < width and not self.is_sheet:
            self._uneven[number] = len(cells)
        elif n_filled(cells[width:]):
            if len(cells) > room:
                self._uneven[number] = len(cells)
            else:
                self._strays.append(number)
                if not n_filled(cells[:width]):
                    return []
        return cells[:width] + [""] * (width - len(cells))

    def _check_rows(self, table: Table, width: int) -> None:
        rows = table.row_numbers[np.isin(table.row_numbers, [*self._uneven])]
        if len(rows):
            more = (
                f" So it is in {len(rows) - 1:,} more row(s)." if len(rows) > 1 else ""
            )
            raise TableError(
                f"{self.source}, row {rows[0]}: it has {self._uneven[rows[0]]} "
                f"cell(s), but the table has {width} columns.{more} Add the missing "
                "cells, or put quotes around a cell that holds the delimiter.",
                "its table has rows of uneven length",
            )
        if self._strays:
            self._note(
                f"skipped cells to the right of the table in {len(self._strays):,} "
                f"row(s), the first in row {self._strays[0]}. To use them, give their "
                "column a name.",
                "cells beside the table were skipped",
                is_reported=True,
            )

    def _with_empty_rows(self, table: Table, top: int) -> Table:
        """Mention the empty rows among the records, or put them back as records."""
        end, is_narrow = table.row_numbers.max(initial=0), len(table.columns) == 1
        rows = [
            number
            for number, width in self._blanks
            if (top < number < end and (width > 1 or is_narrow or self.is_sheet))
            or (number > top and is_narrow and width == 1 and self.keeps_empty)
        ]
        if not rows:
            return table
        found = f"{len(rows):,} empty row(s), the first at row {rows[0]}"
        if not self.keeps_empty:
            self._note(f"skipped {found}", "empty rows were skipped")
            return table
        fact = "count as records with every value missing"
        self._note(f"{found}, {fact}.", f"empty rows {fact}", is_reported=True)
        numbers = np.concatenate([table.row_numbers, rows])
        empty = np.full(len(rows), "", np.dtypes.StringDType())
        columns: dict[str, Column] = {
            name: np.append(it, empty) for name, it in text_columns(table).items()
        }
        return Table(self.source, columns, numbers, notes=table.notes)[
            numbers.argsort()
        ]


def n_filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def mentions(cells: Sequence[str], expected: set[str]) -> bool:
    return any(tidy(cell).casefold() in expected for cell in cells)


def _reach(cells: Sequence[str]) -> int:
    """Count the cells up to the last that is not blank."""
    return max((n for n, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _is_scale(numbers: list[str]) -> bool:
    """Tell headings such as years or wavelengths, which rise in even steps."""
    if len(numbers) < 4 or not all(re.fullmatch(r"\d+(\.\d+)?", it) for it in numbers):
        return False
    steps = [b - a for a, b in pairwise(map(float, numbers))]
    return 0 < max(steps) < 1.5 * min(steps)
