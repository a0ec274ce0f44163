"""Reading a long, clean text file with pandas' parser, many times faster than by cell.

Whatever could be read otherwise than cell by cell is left to that: a column of numbers
comes as numbers only if nothing in its spelling matters, and a file with anything but
plain records is not read here at all.
"""

import re
import warnings
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._preprocessing.spelling import MISSING_MARKS, parse
from .._preprocessing.table import UNNAMED, Column, Table, TableError
from .._utils.typing import Array
from .archives import open_bytes
from .header_footer import may_be_totals, text_columns

MIN_LINES = 1000  # A shorter file gains nothing.
_HEAD, _TAIL = 250, 60  # lines, which are more than a header or a footer is judged by
_BLOCK_BYTES = 2**20
# Before 3.1 the default parser could be off in the last digit.
_IS_EXACT = [*map(int, pd.__version__.split(".")[:2])] >= [3, 1]


@dataclass(frozen=True)
class CleanText:
    path: Path
    encoding: str
    delimiter: str
    decimal: str | None

    def read(
        self, tabulate: Callable[[list[str]], Table], as_text: Collection[str]
    ) -> Table | None:
        """Return the table, or None if the file must be read cell by cell.

        `tabulate` reads some lines in that way. The columns whose folded names are in
        `as_text` keep their spelling.
        """
        probe = f'0"\r\n{self.delimiter}'
        if self.delimiter == " " or probe.encode(self.encoding) != probe.encode():
            return None
        if not self.path.is_file() or not (lines := _scan(self.path, self.delimiter)):
            return None
        try:
            sample = tabulate([it.decode(self.encoding) for it in lines.ends])
        except (TableError, UnicodeError):
            return None
        n_above, names = len(lines.ends) - len(sample), list(sample.columns)
        if (
            sample.notes
            or n_above > 1
            or len(names) != lines.width
            or any(name.startswith(UNNAMED) for name in names)
        ):
            return None
        columns = text_columns(sample)
        marks = {
            name: fitting
            for index, name in enumerate(names)
            if name.casefold() not in as_text
            and index not in lines.padded
            and (fitting := self._marks(columns[name].tolist()))
        }
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", pd.errors.DtypeWarning)
                found = self._columns(names, n_above, marks)
        except ValueError:
            return None
        if found is None or len(found[names[0]]) != lines.count - n_above:
            return None
        if not _are_records(found):
            return None
        whole: dict[str, Column] = dict(found)
        numbers = np.arange(n_above, lines.count) + 1
        return replace(sample, columns=whole, row_numbers=numbers)

    def _marks(self, cells: list[str]) -> str:
        """Return the decimal marks under which these cells are numbers."""
        filled = [it for cell in cells if (it := cell.strip()) not in MISSING_MARKS]
        fitting = (m for m in self.decimal or ".," if parse(filled, m) is not None)
        return "".join(fitting) if filled else ""

    def _columns(
        self, names: list[str], n_above: int, marks: dict[str, str]
    ) -> dict[str, Array] | None:
        """Parse the file. `marks` holds the columns that may be numbers."""
        proven = {it for it in marks.values() if len(it) == 1}
        mark = self.decimal or min(proven, default=".")
        if len(proven) > 1 or mark == self.delimiter:
            return None
        options: dict[str, Any] = {
            "sep": self.delimiter,
            "decimal": mark,
            "encoding": self.encoding,
            "header": None,
            "names": names,
            "skiprows": n_above,
            "skipinitialspace": True,
            "keep_default_na": False,
        } | ({} if _IS_EXACT else {"float_precision": "round_trip"})
        with open_bytes(self.path) as file:
            frame = pd.read_csv(
                file,
                dtype={name: object for name in names if name not in marks},
                na_values={name: list(MISSING_MARKS) for name in marks},
                **options,
            )
        columns = {name: frame.pop(name).to_numpy() for name in names}
        if again := [name for name in marks if not _are_numbers(columns[name])]:
            with open_bytes(self.path) as file:
                frame = pd.read_csv(file, dtype=object, usecols=again, **options)
            columns |= {name: frame[name].to_numpy() for name in again}
        numbers = [name for name in marks if name not in again]
        if not self.decimal:
            # Columns tell one another the decimal mark, which parsed ones cannot.
            is_usual = mark == "." and self.delimiter != ";"
            is_proven = any(len(marks[name]) == 1 for name in numbers)
            has_fractions = any(columns[name].dtype.kind == "f" for name in numbers)
            doubtful = re.compile(r",\d|\d," if is_usual else r"[.,]\d|\d[.,]")
            if (has_fractions and not is_usual and not is_proven) or any(
                doubtful.search("\n".join(pd.unique(column)))
                for column in columns.values()
                if column.dtype == object
            ):
                return None
        return columns | {
            name: columns[name].astype(float, copy=False) for name in numbers
        }


@dataclass(frozen=True)
class _Lines:
    count: int
    width: int  # in cells
    padded: set[int]  # the columns that have a cell with a leading zero, as codes do
    ends: list[bytes]  # the first lines and the last


def _scan(path: Path, delimiter: str) -> _Lines | None:
    """Return None unless the file is long, and each line a record of the same width."""
    count, width, padded, head, tail = 0, 0, set(), b"", b""
    with open_bytes(path) as file:
        while block := file.read(_BLOCK_BYTES) + file.readline():
            if not head:
                block += b"".join(islice(file, _HEAD))
                block = head = block.removeprefix(b"\xef\xbb\xbf")
            if len(block) < _BLOCK_BYTES - 3 or not block.endswith(b"\n"):  # the last
                block = block.rstrip(b"\r\n") + b"\n"
            if b"\0" in block or (
                b"\r" in block and block.count(b"\r") != block.count(b"\r\n")
            ):
                return None
            text = np.frombuffer(block, np.uint8)
            ends, cuts = (np.flatnonzero(text == ord(it)) for it in ("\n", delimiter))
            if b'"' in block:
                quotes = np.flatnonzero(text == ord('"'))
                if (quotes.searchsorted(ends) % 2).any():
                    return None
                cuts = cuts[quotes.searchsorted(cuts) % 2 == 0]
            widths = np.diff(cuts.searchsorted(ends), prepend=0) + 1
            width = width or int(widths[0])
            if width < 2 or (widths != width).any():
                return None
            zeros = _leading_zeros(text, delimiter)
            places = cuts.searchsorted(zeros) - (width - 1) * ends.searchsorted(zeros)
            padded |= {*np.unique(places).tolist()}
            count, tail = count + len(ends), tail[-_BLOCK_BYTES:] + block
    first, last = head.split(b"\n", _HEAD), tail.rsplit(b"\n", _TAIL + 1)
    if count < MIN_LINES or len(first) <= _HEAD or len(last) <= _TAIL + 1:
        return None
    return _Lines(count, width, padded, [it + b"\n" for it in first[:-1] + last[1:-1]])


def _leading_zeros(text: Array, delimiter: str) -> Array:
    """Find each 0 that starts a cell or a word, and has a digit after it."""
    is_digit = text - ord("0") < 10
    is_start = (text[:-1] == ord("0")) & is_digit[1:]
    is_start[1:] &= ~is_digit[:-2] & (text[:-2] != ord("."))
    places = np.flatnonzero(is_start)
    return places[np.isin(text[places - 1], list(f'\n\t "{delimiter}'.encode()))]


def _are_numbers(column: Array) -> bool:
    return column.dtype.kind in "iuf" and not np.isinf(column).any()


def _are_records(columns: dict[str, Array]) -> bool:
    """Rule out empty rows, further headers and totals."""
    rows = np.arange(len(next(iter(columns.values()))))
    for column in columns.values():
        cells = column[rows]
        is_text = cells.dtype == object
        rows = rows[[not it.strip() for it in cells] if is_text else np.isnan(cells)]
        if not len(rows):
            break
    texts = {name: it for name, it in columns.items() if it.dtype == object}
    firsts = [texts[name] for name in list(columns)[:2] if name in texts]
    return not (
        len(rows)
        or may_be_totals(map(pd.unique, firsts), [it[-1] for it in texts.values()])
        or (len(texts) == len(columns) and any(k in it for k, it in texts.items()))
    )
