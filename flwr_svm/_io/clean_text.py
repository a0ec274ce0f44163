"""Reading a long, clean text file with pandas' parser, many times faster than by cell.

This is only a short cut, and gives the same table. A column comes as numbers only if
nothing in its spelling matters, and a file with anything but plain records is not read
here at all.
"""

import re
import warnings
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .._preprocessing.ids import names_a_person
from .._preprocessing.spelling import MISSING_MARKS, parse_by_mark
from .._preprocessing.table import UNNAMED, Column, Table, TableError
from .._utils.typing import Array
from .archives import open_bytes
from .header_footer import may_be_totals, text_columns

MIN_LINES = 1000  # A shorter file gains nothing.
# More lines than a header or a footer is found from.
_HEAD_LINES = 250
_TAIL_LINES = 60
_BLOCK_BYTES = 2**20
_LAST_ASCII = 127
# Before 3.1 the default parser could be off in the last digit.
_PARSES_EXACTLY = [*map(int, pd.__version__.split(".")[:2])] >= [3, 1]


@dataclass(frozen=True)
class CleanText:
    """A text file that pandas may be able to parse.

    Parameters
    ----------
    path : Path
    encoding : str
    delimiter : str
    decimal : str or None
        The decimal mark, if the user gave it.
    """

    path: Path
    encoding: str
    delimiter: str
    decimal: str | None

    def read(
        self, tabulate: Callable[[list[str]], Table], as_text: Collection[str]
    ) -> Table | None:
        """Return the table, or None if the file must be read cell by cell.

        Parameters
        ----------
        tabulate : callable
            Reads lines cell by cell. It is given the first lines and the last.
        as_text : collection of str
            Case-folded names of the columns that must keep their spelling.

        Returns
        -------
        table : Table or None
        """
        probe = f'0"\r\n{self.delimiter}'
        extends_ascii = probe.encode().decode(self.encoding, "replace") == probe
        if self.delimiter == " " or not extends_ascii or not self.path.is_file():
            return None
        scan = _scan(self.path, self.delimiter)
        if scan is None:
            return None
        try:
            sample = tabulate([line.decode(self.encoding) for line in scan.end_lines])
        except (TableError, UnicodeError):
            return None
        n_above = len(scan.end_lines) - len(sample)
        names = list(sample.columns)
        if (
            sample.notes
            or n_above > 1
            or len(names) != scan.width
            or any(name.startswith(UNNAMED) for name in names)
        ):
            return None

        marks = {}
        for index, (name, cells) in enumerate(text_columns(sample).items()):
            is_text = name.casefold() in as_text or names_a_person(name)
            if is_text or index in scan.zero_padded:
                continue
            fitting = self._fitting_marks(cells.tolist())
            if fitting:
                marks[name] = fitting
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", pd.errors.DtypeWarning)
                parsed = self._parse(names, n_above, marks)
        except ValueError:
            return None
        if parsed is None or len(parsed[names[0]]) != scan.n_lines - n_above:
            return None
        if _has_empty_row(parsed) or _may_have_totals_or_header(parsed):
            return None
        columns: dict[str, Column] = dict(parsed)
        row_numbers = np.arange(n_above, scan.n_lines) + 1
        return replace(sample, columns=columns, row_numbers=row_numbers)

    def _fitting_marks(self, cells: list[str]) -> str:
        """Return the decimal marks under which these cells are numbers."""
        filled = [cell for cell in map(str.strip, cells) if cell not in MISSING_MARKS]
        if not filled:
            return ""
        return "".join(parse_by_mark(filled, self.decimal))

    def _parse(
        self, names: list[str], n_above: int, marks: dict[str, str]
    ) -> dict[str, Array] | None:
        """Parse the file. `marks` has the fitting marks of each column of numbers."""
        proven = {fitting for fitting in marks.values() if len(fitting) == 1}
        mark = self.decimal or min(proven, default=".")
        if len(proven) > 1 or mark == self.delimiter:
            return None
        options = {"names": names, "skiprows": n_above, "decimal": mark}
        columns = self._read_csv(
            dtype={name: object for name in names if name not in marks},
            na_values={name: list(MISSING_MARKS) for name in marks},
            **options,
        )
        numeric = {name: marks[name] for name in marks if _are_numbers(columns[name])}
        failed = [name for name in marks if name not in numeric]
        if failed:
            columns |= self._read_csv(dtype=object, usecols=failed, **options)
        if not self.decimal and self._is_mark_in_doubt(mark, columns, numeric):
            return None
        for name in numeric:
            columns[name] = columns[name].astype(float, copy=False)
        return columns

    def _read_csv(self, **options: Any) -> dict[str, Array]:
        if not _PARSES_EXACTLY:
            options["float_precision"] = "round_trip"
        with open_bytes(self.path) as file:
            frame = pd.read_csv(
                file,
                sep=self.delimiter,
                encoding=self.encoding,
                header=None,
                skipinitialspace=True,
                keep_default_na=False,
                **options,
            )
        return {name: frame.pop(name).to_numpy() for name in list(frame)}

    def _is_mark_in_doubt(
        self, mark: str, columns: dict[str, Array], numeric: dict[str, str]
    ) -> bool:
        """Tell whether columns must settle the decimal mark, as parsed ones cannot."""
        if mark == "." and self.delimiter != ";":
            other_number = re.compile(r",\d|\d,")
        else:
            other_number = re.compile(r"[.,]\d|\d[.,]")
            is_proven = any(len(fitting) == 1 for fitting in numeric.values())
            has_fractions = any(columns[name].dtype.kind == "f" for name in numeric)
            if has_fractions and not is_proven:
                return True
        return any(
            other_number.search("\n".join(pd.unique(column)))
            for column in columns.values()
            if column.dtype == object
        )


@dataclass(frozen=True)
class _Scan:
    """What one pass over a file's bytes has found."""

    n_lines: int
    width: int  # in cells
    zero_padded: set[int]  # the columns that have a cell such as 042, as codes do
    end_lines: list[bytes]  # the first lines and the last


def _scan(path: Path, delimiter: str) -> _Scan | None:
    """Return None unless the file is long, and each line a record of the same width."""
    n_lines = width = 0
    zero_padded = set()
    head = tail = b""
    for block in _blocks(path):
        has_bare_return = b"\r" in block and block.count(b"\r") != block.count(b"\r\n")
        if b"\0" in block or has_bare_return:
            return None
        text = np.frombuffer(block, np.uint8)
        line_ends = np.flatnonzero(text == ord("\n"))
        cell_ends = np.flatnonzero(text == ord(delimiter))
        if b'"' in block:
            quotes = np.flatnonzero(text == ord('"'))
            if (quotes.searchsorted(line_ends) % 2).any():
                return None
            cell_ends = cell_ends[quotes.searchsorted(cell_ends) % 2 == 0]
        widths = np.diff(cell_ends.searchsorted(line_ends), prepend=0) + 1
        width = width or int(widths[0])
        if width < 2 or (widths != width).any():
            return None
        zeros = _leading_zeros(text, delimiter)
        rows = line_ends.searchsorted(zeros)
        columns = cell_ends.searchsorted(zeros) - (width - 1) * rows
        zero_padded.update(np.unique(columns).tolist())
        n_lines += len(line_ends)
        head = head or block
        tail = tail[-_BLOCK_BYTES:] + block
    first = head.split(b"\n", _HEAD_LINES)[:-1]
    last = tail.rsplit(b"\n", _TAIL_LINES + 1)[1:-1]
    if n_lines < MIN_LINES or len(first) < _HEAD_LINES or len(last) < _TAIL_LINES:
        return None
    return _Scan(n_lines, width, zero_padded, [line + b"\n" for line in first + last])


def _blocks(path: Path) -> Iterator[bytes]:
    """Yield a file in blocks of whole lines, without the empty lines at its end."""
    with open_bytes(path) as file:
        block = file.read(_BLOCK_BYTES) + b"".join(islice(file, _HEAD_LINES + 1))
        while file.peek(1):
            yield block
            block = file.read(_BLOCK_BYTES) + file.readline()
        yield block.rstrip(b"\r\n") + b"\n"


def _leading_zeros(text: Array, delimiter: str) -> Array:
    """Find each 0 that may start a cell or a word, and has a digit after it."""
    is_digit = text - ord("0") < 10
    is_start = (text[:-1] == ord("0")) & is_digit[1:]
    is_start[1:] &= ~is_digit[:-2] & (text[:-2] != ord("."))
    places = np.flatnonzero(is_start)
    before = text[places - 1]
    separators = list(f'\n\t "{delimiter}'.encode())
    return places[np.isin(before, separators) | (before > _LAST_ASCII)]


def _are_numbers(column: Array) -> bool:
    return column.dtype.kind in "iuf" and not np.isinf(column).any()


def _has_empty_row(columns: dict[str, Array]) -> bool:
    rows = np.arange(len(next(iter(columns.values()))))
    for column in columns.values():
        if column.dtype == object:
            rows = rows[[not cell.strip() for cell in column[rows]]]
        else:
            rows = rows[np.isnan(column[rows])]
        if not len(rows):
            return False
    return True


def _may_have_totals_or_header(columns: dict[str, Array]) -> bool:
    texts = {name: cells for name, cells in columns.items() if cells.dtype == object}
    first_columns = [pd.unique(texts[name]) for name in [*columns][:2] if name in texts]
    if may_be_totals(first_columns, [cells[-1] for cells in texts.values()]):
        return True
    # A repeated header would have turned every column into text.
    is_all_text = len(texts) == len(columns)
    return is_all_text and any(name in cells for name, cells in texts.items())
