"""Finding the table among a file's rows: its header, its width and its records."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice, pairwise

import numpy as np

from .._preprocessing.spelling import is_missing, is_number
from .._preprocessing.table import (
    MAX_QUOTED,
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
from .header_footer import is_word, text_columns, without_header_footer
from .records import HEAD_ROWS, Record, filled_width, mentions, n_filled, padded

_CHUNK_CELLS = 200_000
_MIN_SERIES = 4  # numeric headings, from which even steps are no chance
_MAX_STEP_RATIO = 1.5  # of the largest step between them to the smallest


@dataclass
class TableShape:
    """Builds one table of text from a file's records.

    Parameters
    ----------
    source : str
        What to call the file in messages.
    names : sequence of str
        The columns' names if the user gave them, and else empty.
    expected : set of str
        Case-folded names of columns, which help to find the header.
    marks : sequence of str, default=()
        The user's marks of missing values.
    is_sheet : bool, default=False
        Whether rows end with their last filled cell, as a sheet's do.
    has_quotes : bool, default=False
        Whether each line of the file starts with a quote.
    keeps_empty : bool, default=False
        Whether a row of empty cells is a record.
    """

    source: str
    names: Sequence[str]
    expected: set[str]
    marks: Sequence[str] = ()
    is_sheet: bool = False
    has_quotes: bool = False
    keeps_empty: bool = False
    _notes: list[Note] = field(default_factory=list, init=False)
    # By row number, the widths of the blank rows and of those that do not fit.
    _blank_rows: dict[int, int] = field(default_factory=dict, init=False)
    _uneven_rows: dict[int, int] = field(default_factory=dict, init=False)
    # The numbers of the rows that have cells to the right of the table.
    _stray_rows: list[int] = field(default_factory=list, init=False)

    def tabulate(self, records: Iterable[Record]) -> Table:
        """Return the table, with notes on what was skipped. Call this only once."""
        records = self._without_blanks(records)
        head = list(islice(records, HEAD_ROWS))
        if not head:
            return Table(self.source, {}, np.empty(0))
        start = self._first_row([cells for _, cells in head])
        top, first = head[start]
        if start:
            self._note(f"skipped the title above row {top}", "a title was skipped")
        header = [tidy(name) for name in self.names or first]
        if _folded(first) == _folded(header):
            start += 1
        below = [cells for _, cells in head[start:]]
        records = chain(head[start:], records)
        if self._has_row_names(header, below):
            self._note("left out R's row names", "R's row names were left out")
            records = ((number, cells[1:]) for number, cells in records)
            below = [cells[1:] for cells in below]

        names = self._column_names(header, below)
        if not self.names:
            self._check_header(top, header, below)
        table = self._collect(records, names, self._max_width(header, names, below))
        table = without_header_footer(
            table, self.expected, self._uneven_rows, self.marks, bool(self.names)
        )
        self._check_rows(table, len(names))
        unused = {
            name
            for name, column in text_columns(table).items()
            if name.startswith(UNNAMED) and not any(map(str.strip, column))
        }
        table = self._with_empty_rows(table.without(unused), top)
        return table.noting(self._notes)

    def _note(self, text: str, safe: str, is_reported: bool = False) -> None:
        note = Note(f"{self.source}: {text}", f"in its file, {safe}", None, is_reported)
        self._notes.append(note)

    def _without_blanks(self, records: Iterable[Record]) -> Iterator[Record]:
        for number, cells in records:
            if any(map(str.strip, cells)):
                yield number, cells
            else:
                self._blank_rows[number] = len(cells)

    def _first_row(self, head: list[list[str]]) -> int:
        """Return the index of the header, or of the first record, below any title."""
        width = max(map(n_filled, head))
        if self.names:
            is_title = [
                n_filled(cells) == 1 < width and len(cells[0].split()) > 1
                for cells in head
            ]
            return is_title.index(False)
        wide = [
            index for index, cells in enumerate(head) if 2 * n_filled(cells) > width
        ]
        # A name such as "0" could be a cell of any row.
        words = {name for name in self.expected if not is_number(name)}
        named = [index for index in wide if mentions(head[index], words)]
        return (named or wide)[0]

    def _has_row_names(self, header: list[str], below: list[list[str]]) -> bool:
        """Recognise R's write.table, whose header has no cell above the rows' names."""
        if self.is_sheet or self.names or set(map(len, below)) != {len(header) + 1}:
            return False
        if not any(cells[-1].strip() for cells in below):
            return False
        firsts = [cells[0] for cells in below]
        if len(firsts) > 2 and firsts == [str(n + 1) for n in range(len(firsts))]:
            return True
        return self.has_quotes and len(set(firsts)) == len(firsts)

    def _column_names(self, header: list[str], below: list[list[str]]) -> list[str]:
        """Return a distinct name for each column that has a heading or is in use."""
        widths = sorted(map(filled_width, below)) or [0]
        if self.is_sheet and not self.names:
            median_width = widths[len(widths) // 2]
            header = padded(header, max(len(header), median_width))
        header = header[: max(filled_width(header), widths[-1])]
        check_width(len(header), self.source)
        if self.names:
            check_names([name for name in header if name], self.source)
        names = told_apart(header)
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
        return names

    def _max_width(
        self, header: list[str], names: list[str], below: list[list[str]]
    ) -> float:
        """Return how long a row may be, if its further cells are to count as notes."""
        if self.names and any(filled_width(cells) > len(names) for cells in below):
            return 0
        if self.is_sheet:
            return np.inf
        n_as_long_as_header = sum(len(cells) == len(header) for cells in below)
        return len(header) if 2 * n_as_long_as_header > len(below) else 0

    def _check_header(
        self, row: int, header: list[str], below: list[list[str]]
    ) -> None:
        """Refuse a record in the header's place: its cells would leave as names."""
        if len(self.expected) > 1 and set(_folded(header)) >= self.expected:
            return
        below = [cells for cells in below if list(map(tidy, cells)) != header]
        numbers = []
        recurs_below = False
        has_word_over_numbers = False
        for index, name in enumerate(header):
            if is_number(name):
                numbers.append(name)
            elif not is_missing(name):
                column = [tidy(cells[index]) for cells in below if index < len(cells)]
                column = [cell for cell in column if not is_missing(cell)]
                if name in column:
                    recurs_below = True
                elif name.casefold() in self.expected:
                    return
                elif is_word(name) and 2 * sum(map(is_number, column)) > len(column):
                    has_word_over_numbers = True
        has_values = bool(numbers) and not _is_series(numbers)
        if has_word_over_numbers:
            is_record = recurs_below and has_values
        else:
            is_record = recurs_below or has_values
        if is_record:
            raise TableError(
                f"{self.source}, row {row}: {', '.join(header)[:MAX_QUOTED]!r} looks "
                "like a record, but the first row must be a header. Add one, or give "
                "the columns' names with the option `names`.",
                "its table seems to have no header, so it must set names",
            )

    def _collect(
        self, records: Iterator[Record], names: list[str], max_width: float
    ) -> Table:
        """Gather rows into compact columns of text, a chunk at a time."""
        width = len(names)
        chunk_size = max(1, _CHUNK_CELLS // width)
        text = np.dtypes.StringDType()
        row_numbers: list[int] = []
        parts: list[list[Array]] = [[np.empty(0, text)] for _ in range(width)]
        for chunk in iter(lambda: list(islice(records, chunk_size)), []):
            rows = []
            for number, cells in chunk:
                if len(cells) != width:
                    cells = self._fit(number, cells, width, max_width)
                if cells == names and not all(map(str.isdecimal, names)):
                    raise TableError(
                        f"{self.source}, row {number}: the header is repeated. Delete "
                        "the row.",
                        "its table repeats its header",
                    )
                if cells:
                    row_numbers.append(number)
                    rows.append(cells)
            for part, column in zip(parts, zip(*rows, strict=True), strict=False):
                part.append(np.array(column, text))
        columns: dict[str, Column] = {
            name: np.concatenate(parts.pop(0)) for name in names
        }
        return Table(self.source, columns, np.array(row_numbers, np.int64))

    def _fit(
        self, number: int, cells: list[str], width: int, max_width: float
    ) -> list[str]:
        """Cut or pad a row to the table's width; to nothing if it lies outside."""
        if len(cells) < width and not self.is_sheet:
            self._uneven_rows[number] = len(cells)
        elif n_filled(cells[width:]):
            if len(cells) > max_width:
                self._uneven_rows[number] = len(cells)
            else:
                self._stray_rows.append(number)
                if not n_filled(cells[:width]):
                    return []
        return padded(cells, width)

    def _check_rows(self, table: Table, width: int) -> None:
        """Refuse the uneven rows that were no footer, and note stray cells."""
        rows = table.row_numbers[np.isin(table.row_numbers, list(self._uneven_rows))]
        if len(rows):
            more = ""
            if len(rows) > 1:
                more = f" So it is in {len(rows) - 1:,} more row(s)."
            raise TableError(
                f"{self.source}, row {rows[0]}: it has {self._uneven_rows[rows[0]]} "
                f"cell(s), but the table has {width} columns.{more} Add the missing "
                "cells, or put quotes around a cell that holds the delimiter.",
                "its table has rows of uneven length",
            )
        if self._stray_rows:
            self._note(
                f"skipped cells to the right of the table in {len(self._stray_rows):,} "
                f"row(s), the first in row {self._stray_rows[0]}. To use them, give "
                "their column a name.",
                "cells beside the table were skipped",
                is_reported=True,
            )

    def _empty_rows(self, table: Table, top: int) -> list[int]:
        """Return the numbers of the blank rows that could be records."""
        end = table.row_numbers.max(initial=0)
        has_one_column = len(table.columns) == 1
        rows = []
        for number, width in self._blank_rows.items():
            if top < number < end:
                if width > 1 or has_one_column or self.is_sheet:
                    rows.append(number)
            elif number > top and has_one_column and width == 1 and self.keeps_empty:
                rows.append(number)
        return rows

    def _with_empty_rows(self, table: Table, top: int) -> Table:
        """Mention the empty rows among the records, or put them back as records."""
        rows = self._empty_rows(table, top)
        if not rows:
            return table
        found = f"{len(rows):,} empty row(s), the first at row {rows[0]}"
        if not self.keeps_empty:
            self._note(f"skipped {found}", "empty rows were skipped")
            return table
        fact = "count as records with every value missing"
        self._note(f"{found}, {fact}.", f"empty rows {fact}", is_reported=True)
        row_numbers = np.concatenate([table.row_numbers, rows])
        empty = np.full(len(rows), "", np.dtypes.StringDType())
        columns: dict[str, Column] = {
            name: np.append(cells, empty) for name, cells in text_columns(table).items()
        }
        table = Table(self.source, columns, row_numbers, notes=table.notes)
        return table[row_numbers.argsort()]


def _folded(cells: Sequence[str]) -> list[str]:
    return [tidy(cell).casefold() for cell in cells]


def _is_series(numbers: list[str]) -> bool:
    """Recognise headings such as 0, 1, 2, years or wavelengths, which rise evenly."""
    if len(numbers) > 1 and numbers == list(map(str, range(len(numbers)))):
        return True
    are_plain = all(re.fullmatch(r"\d+(\.\d+)?", number) for number in numbers)
    if len(numbers) < _MIN_SERIES or not are_plain:
        return False
    steps = [high - low for low, high in pairwise(map(float, numbers))]
    return 0 < max(steps) < _MAX_STEP_RATIO * min(steps)
