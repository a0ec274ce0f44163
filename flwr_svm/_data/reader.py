"""Reading a file into a table of untyped cells."""

import csv
import gzip
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import TextIO, TypeAlias

import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_file

from .._utils.typing import Array
from .._utils.validation import check_dense_size
from . import unchecked
from .cells import as_categories, as_labels, cell_text, from_frame, typed
from .table import (
    DELIMITERS,
    UNNAMED,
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
_HEAD_ROWS = 100
_CHUNK_CELLS = 200_000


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
    # Whether the label may help to find the header. It must not if a server chose it:
    # the row that holds that word would leave the site, as the columns' names.
    trusts_label: bool = True
    log: Callable[[str], None] = lambda line: None

    def training_rows(self, path: Path) -> tuple[Table, Array, set[str]]:
        """Return a file's typed features, its labels, and which of `drop` it had."""
        if match_names([self.label], self.drop):
            text = f"{self.label!r} is the label, so it cannot be dropped"
            raise TableError(f"{text}.", text)
        table, y = self.test_rows(path)
        dropped = match_names(self.drop, table.columns)
        columns = {k: v for k, v in table.columns.items() if k not in dropped.values()}
        table = replace(table, columns=columns)
        if unnamed := [name for name in columns if name.startswith(UNNAMED)]:
            raise TableError(
                f"{path} has a column without a name, probably row numbers. Name it, "
                f"or list it under the option `drop` as {unnamed[0]!r}.",
                "its table has a column without a name",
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
        table = self.read(path, self._header_words)
        label = table.find(self.label, "to use as the label")
        y = as_labels(
            table, label, as_text=bool(match_names([self.label], self.categorical))
        )
        del table.columns[label]
        return table, y

    def unchecked_rows(self, path: Path) -> tuple[Table, Array]:
        """Return a file's columns and labels as they are, whatever its rows hold."""
        with self._explaining(path):
            table = replace(self._read_unchecked(path), decimal=self.decimal)
        labels = as_categories(
            table.columns.pop(table.find(self.label, "to use as the label"))
        )
        return table, np.array(labels.names, object)[labels.codes]

    def read(self, path: Path, expected: Collection[str]) -> Table:
        """Read any supported file. `expected` names help to find its header."""
        with self._explaining(path):
            table = self._read(path, _folded(expected))
        if not len(table):
            raise TableError(
                f"{path} is empty: it must have at least one row of data.",
                "its table is empty",
            )
        return replace(table, decimal=self.decimal)

    @property
    def _header_words(self) -> list[str]:
        return [self.label] if self.trusts_label else []

    @contextmanager
    def _explaining(self, path: Path) -> Iterator[None]:
        """Turn whatever goes wrong in reading a file into a `TableError`."""
        if self.decimal not in (None, ".", ","):
            text = f"decimal must be '.' or ','; got {self.decimal!r}"
            raise TableError(f"{text}.", text)
        try:
            yield
        except TableError:
            raise
        except UnicodeError:
            raise TableError(
                f"{path} is not {self.encoding} text. Save it as UTF-8, or name its "
                "encoding with the option `encoding`, such as cp1252 or utf-16.",
                f"its file is not {self.encoding} text, so it must set encoding",
            ) from None
        except ImportError:
            raise TableError(
                f"Reading {path} needs the extra 'formats'. Install flwr-svm with it.",
                "it must install flwr-svm with the extra 'formats'",
            ) from None
        except Exception as error:  # Each format's library has errors of its own.
            system_cause = getattr(error, "strerror", None)
            raise TableError(
                f"{path} cannot be read: {system_cause or error}. It must be a whole "
                "CSV, TSV, Excel, Parquet or LIBSVM file.",
                f"its file cannot be read: {system_cause or 'it is not well-formed'}",
            ) from None

    def _read_unchecked(self, path: Path) -> Table:
        names, words = list(map(tidy, self.names)), _folded(self._header_words)
        if path.suffix.lower() in _PARQUET:
            return self._read(path, set())
        if path.suffix.lower() in _EXCEL:
            records = self._sheet_records(path, words)
            return unchecked.from_records(str(path), records, names, words)
        with self._open(path, errors="replace") as file:
            return unchecked.from_text(str(path), file, names, words, self.label)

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
            delimiter = max(DELIMITERS, key=lambda mark: _regularity(head, mark))
            records = _text_records(path, chain(head, file), delimiter)
            return replace(self._tabulate(path, records, expected), delimiter=delimiter)

    def _open(self, path: Path, errors: str = "strict") -> TextIO:
        opener = gzip.open if path.suffix.lower() == ".gz" else open
        return opener(path, "rt", encoding=self.encoding, errors=errors, newline="")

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
                "option `sheet`.",
                "it must set sheet to the name of one of its workbook's sheets",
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
        names = [name or f"{UNNAMED}{index}" for index, name in enumerate(names)]
        check_names(names, str(path))
        row_numbers, cells = _collect(path, chain(head[start:], records), names)
        columns: dict[str, Column] = {
            name: column
            for name, column in zip(names, cells, strict=True)
            if not name.startswith(UNNAMED) or any(map(str.strip, column))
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


def _folded(names: Iterable[str]) -> set[str]:
    return {tidy(name).casefold() for name in names}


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
                "Close or remove it.",
                "its table has a quote that is never closed",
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
                    "around a cell that holds the delimiter.",
                    "its table has rows of uneven length",
                )
            if cells == names and not all(map(str.isdecimal, names)):
                raise TableError(
                    f"{path}, row {number}: the header is repeated. Delete the row.",
                    "its table repeats its header",
                )
            numbers.append(number)
        columns = zip(*(cells for _, cells in chunk), strict=False)
        for part, column in zip(parts, columns, strict=False):
            part.append(np.array(column, text))
    return np.array(numbers), [np.concatenate(parts.pop(0)) for _ in range(width)]
