"""Reading a file into a table of untyped cells."""

import csv
import gzip
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import TextIO, TypeAlias

import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_file

from .._utils.typing import Array
from .._utils.validation import check_dense_size
from .cells import as_categories, as_labels, cell_text, from_frame, typed
from .table import (
    Column,
    Table,
    TableError,
    check_names,
    check_width,
    match_names,
    tidy,
)

# A row's number in its file, and its cells.
Record: TypeAlias = tuple[int, list[str]]

_EXCEL = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_PARQUET = (".parquet", ".pq")
_LIBSVM_LINE = re.compile(r"[-+.\de]+(\s+\d+:[-+.\deE]+)+\s*(#.*)?")
_DELIMITERS = "\t;|,"  # In a tie the comma loses, since it may be a decimal mark.
_HEAD_ROWS = 100
_CHUNK_CELLS = 200_000
_UNNAMED = "Unnamed: "


@dataclass(frozen=True)
class Reader:
    """The options under which every file of one command or run is read."""

    label: str = "label"
    names: Sequence[str] = ()
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    encoding: str = "utf-8"
    decimal: str | None = None
    sheet: str | None = None
    log: Callable[[str], None] = lambda line: None

    def training_rows(self, path: Path) -> tuple[Table, Array, set[str]]:
        """Return a file's typed features, its labels, and which of `drop` it had."""
        if match_names([self.label], self.drop):
            raise TableError(f"{self.label!r} is the label, so it cannot be dropped.")
        table, y = self.test_rows(path)
        dropped = match_names(self.drop, table.columns)
        columns = {k: v for k, v in table.columns.items() if k not in dropped.values()}
        table = replace(table, columns=columns)
        if unnamed := [name for name in columns if name.startswith(_UNNAMED)]:
            raise TableError(
                f"{path} has a column without a name, probably row numbers. Name it, "
                f"or list it under the option `drop` as {unnamed[0]!r}."
            )
        if not columns:
            raise TableError(f"{path} has no column besides the label to learn from.")
        categorical = {
            table.find(name, "to treat as categorical")
            for name in self.categorical
            if name.casefold() != self.label.casefold()
        }
        return typed(table, categorical), y, set(dropped)

    def test_rows(self, path: Path) -> tuple[Table, Array]:
        """Return a file's other columns, which a model will type, and its labels."""
        table = self.read(path, [self.label])
        label = table.find(self.label, "to use as the label")
        y = as_labels(
            table, label, as_text=bool(match_names([self.label], self.categorical))
        )
        del table.columns[label]
        return table, y

    def unchecked_rows(self, path: Path) -> tuple[Table, Array]:
        """Return a file's columns and labels as they are, whatever the cells hold.

        The label has no part in finding the header here. A server that chooses it
        could otherwise learn whether some cell holds that word.
        """
        table = self.read(path, [])
        labels = as_categories(
            table.columns.pop(table.find(self.label, "to use as the label"))
        )
        return table, np.array(labels.names, object)[labels.codes]

    def read(self, path: Path, expected: Collection[str]) -> Table:
        """Read any supported file. `expected` names help to find its header."""
        if self.decimal not in (None, ".", ","):
            raise TableError(f"decimal must be '.' or ','; got {self.decimal!r}.")
        try:
            table = self._read(path, {tidy(name).casefold() for name in expected})
        except TableError:
            raise
        except UnicodeError:
            raise TableError(
                f"{path} is not {self.encoding} text. Save it as UTF-8, or name its "
                "encoding with the option `encoding`, such as cp1252 or utf-16."
            ) from None
        except ImportError:
            raise TableError(
                f"Reading {path} needs the extra `formats`. Install flwr-svm with it."
            ) from None
        except Exception as error:  # Each format's library has errors of its own.
            cause = getattr(error, "strerror", None) or str(error)
            raise TableError(
                f"{path} cannot be read: {cause}. It must be a whole CSV, TSV, Excel, "
                "Parquet or LIBSVM file.",
                "" if isinstance(error, OSError) else cause,
            ) from None
        if not len(table):
            raise TableError(f"{path} is empty: it must have at least one row of data.")
        return replace(table, decimal=self.decimal)

    def _read(self, path: Path, expected: set[str]) -> Table:
        if path.suffix.lower() in _PARQUET:
            frame = pd.read_parquet(path)
            if named := [name for name in frame.index.names if name is not None]:
                frame = frame.reset_index(named)
            table = from_frame(frame, str(path))
            return replace(table, row_numbers=table.row_numbers + 1)
        if path.suffix.lower() in _EXCEL:
            return self._tabulate(path, self._sheet_records(path, expected), expected)
        with self._open(path) as file:
            head = list(islice(file, _HEAD_ROWS))
            if any(_LIBSVM_LINE.fullmatch(line.strip()) for line in head):
                return self._read_libsvm(path)
            if head:
                head[0] = head[0].removeprefix("\ufeff")
            delimiter = max(_DELIMITERS, key=lambda mark: _regularity(head, mark))
            records = _text_records(path, chain(head, file), delimiter)
            return replace(self._tabulate(path, records, expected), delimiter=delimiter)

    def _open(self, path: Path) -> TextIO:
        if path.suffix.lower() == ".gz":
            return gzip.open(path, "rt", encoding=self.encoding, newline="")
        return path.open(encoding=self.encoding, newline="")

    def _read_libsvm(self, path: Path) -> Table:
        X, y = load_svmlight_file(str(path), zero_based=True)
        check_width(X.shape[1] - 1, str(path))
        check_dense_size(X.shape, str(path))
        dense = X.toarray(order="F")
        columns: dict[str, Column] = {
            str(index): dense[:, index]
            for index in range(0 if dense[:, 0].any() else 1, X.shape[1])
        }
        rows = np.arange(1, len(y) + 1)
        return Table(str(path), columns | {self.label: y}, rows, is_sparse=True)

    def _sheet_records(self, path: Path, expected: set[str]) -> Iterator[Record]:
        frames = pd.read_excel(
            path, None, header=None, dtype=object, na_filter=False, engine="calamine"
        )
        sheets = {
            name: [list(map(cell_text, row)) for row in frame.to_numpy()]
            for name, frame in frames.items()
        }
        chosen = [name for name, rows in sheets.items() if rows]
        if self.sheet is not None:
            chosen = [name for name in sheets if name == self.sheet]
        elif len(chosen) > 1:
            chosen = [
                name
                for name in chosen
                if any(_mentions(row, expected) for row in sheets[name][:_HEAD_ROWS])
            ]
        if len(chosen) != 1 and any(sheets.values()):
            raise TableError(
                f"{path} has the sheets {list(sheets)}. Name the one to read with the "
                "option `sheet`."
            )
        return enumerate(sheets[chosen[0]] if chosen else [], start=1)

    def _tabulate(
        self, path: Path, records: Iterable[Record], expected: set[str]
    ) -> Table:
        emptied: list[int] = []  # rows that have delimiters, but no values
        records = _without_blanks(records, emptied)
        head = list(islice(records, _HEAD_ROWS))
        if not head:
            return Table(str(path), {}, np.empty(0))
        start = self._first_row([cells for _, cells in head], expected)
        if start:
            self.log(f"{path}: skipped the title above row {head[start][0]}")
        names = [tidy(name) for name in self.names or head[start][1]]
        if [tidy(cell).casefold() for cell in head[start][1]] == [
            n.casefold() for n in names
        ]:
            start += 1
        while not names[-1] and not any(
            _filled(c[len(names) - 1 :]) for _, c in head[start:]
        ):
            names.pop()
        names = [name or f"{_UNNAMED}{index}" for index, name in enumerate(names)]
        check_names(names, str(path))
        row_numbers, cells = _collect(path, chain(head[start:], records), names)
        columns: dict[str, Column] = {
            name: column
            for name, column in zip(names, cells, strict=True)
            if not name.startswith(_UNNAMED) or any(map(str.strip, column))
        }
        if inside := [
            n for n in emptied if head[0][0] < n < row_numbers.max(initial=0)
        ]:
            self.log(
                f"{path}: skipped {len(inside):,} empty row(s), the first at row "
                f"{inside[0]}"
            )
        return Table(str(path), columns, row_numbers)

    def _first_row(self, head: list[list[str]], expected: set[str]) -> int:
        """Find the header, or the first row of data, below any title."""
        width = max(map(_filled, head))
        if self.names:
            is_title = [_filled(c) == 1 < width and len(c[0].split()) > 1 for c in head]
            return is_title.index(False)
        wide = [index for index, cells in enumerate(head) if 2 * _filled(cells) > width]
        named = [index for index in wide if _mentions(head[index], expected)]
        return (named or wide)[0]


def _without_blanks(records: Iterable[Record], emptied: list[int]) -> Iterator[Record]:
    for number, cells in records:
        if any(map(str.strip, cells)):
            yield number, cells
        elif len(cells) > 1:
            emptied.append(number)


def _filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _mentions(cells: Sequence[str], expected: set[str]) -> bool:
    return any(tidy(cell).casefold() in expected for cell in cells)


def _regularity(lines: list[str], delimiter: str) -> float:
    """Return the share of rows that a delimiter splits into the same several cells."""
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    widths = Counter(len(cells) for cells in rows if _filled(cells))
    split = [count for width, count in widths.items() if width > 1]
    return max(split, default=0) / max(1, widths.total())


def _text_records(path: Path, lines: Iterable[str], delimiter: str) -> Iterator[Record]:
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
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
                "Close or remove it."
            )
        yield number, cells
        number = rows.line_num + 1


def _collect(
    path: Path, records: Iterator[Record], names: list[str]
) -> tuple[Array, list[Array]]:
    """Gather rows into compact columns of text, a chunk at a time."""
    width, text = len(names), np.dtypes.StringDType()
    numbers: list[int] = []
    parts: list[list[Array]] = [[np.empty(0, text)] for _ in range(width)]
    while chunk := list(islice(records, max(1, _CHUNK_CELLS // width))):
        for number, cells in chunk:
            if len(cells) != width and (len(cells) < width or _filled(cells[width:])):
                raise TableError(
                    f"{path}, row {number}: there are {len(cells)} cells, but the "
                    f"table has {width} columns. Add the missing cells, or put quotes "
                    "around a cell that holds the delimiter."
                )
            if cells == names and not all(map(str.isdecimal, names)):
                raise TableError(
                    f"{path}, row {number}: the header is repeated. Delete the row."
                )
            numbers.append(number)
        columns = zip(*(cells for _, cells in chunk), strict=False)
        for part, column in zip(parts, columns, strict=False):
            part.append(np.array(column, text))
    return np.array(numbers), [np.concatenate(parts.pop(0)) for _ in range(width)]
