"""Building a table for the private method, where no row may fail or affect another.

The format, the delimiter and the columns follow from the header alone. Each record is
then read by itself, and one that is not well-formed is left out, which only the site's
own log is told.
"""

import logging
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from .._preprocessing.table import Column, Table, check_names, tidy, told_apart
from .delimited import (
    DELIMITERS,
    find_delimiter,
    has_width,
    independent_records,
    split_line,
)
from .libsvm import read_libsvm_per_record, starts_like_libsvm
from .records import Record, filled_width, mentions, padded


def from_text(
    source: str,
    file: Iterable[str],
    names: list[str],
    expected: Collection[str],
    label: str,
    allows_spaces: bool,
) -> Table:
    """Read delimited or LIBSVM text.

    Parameters
    ----------
    source : str
        What to call the file in messages.
    file : iterable of str
        Its lines.
    names : list of str
        The columns' names if the file has no header, and else empty.
    expected : collection of str
        Case-folded names. If there are any, the header is the first line with one.
    label : str
        The name for the label of a LIBSVM file.
    allows_spaces : bool
        Whether spaces may be the delimiter.

    Returns
    -------
    table : Table
    """
    lines = [line.replace("\0", "\ufffd") for line in file]
    delimiters = DELIMITERS + " " if allows_spaces else DELIMITERS
    if names and lines:  # No line may choose the delimiter for the others.
        records = independent_records(lines, 0, delimiters, len(names))
        return from_records(source, records, names, expected)
    for index, line in enumerate(lines):
        if starts_like_libsvm(line):
            return read_libsvm_per_record(source, lines, label)
        delimiter = find_delimiter([line], (), 0)
        header = split_line(line, delimiter)
        if delimiter in delimiters and _is_header(header, expected):
            width = filled_width(header)
            records = independent_records(lines, index + 1, delimiter, width)
            if line.startswith('"'):
                records = _without_row_names(records, lines, width)
            table = from_records(source, chain([(0, header)], records), [], expected)
            return replace(table, delimiter=delimiter)
    if expected:  # Take any header, so that the error can suggest a label.
        return from_text(source, lines, names, (), label, allows_spaces)
    return read_libsvm_per_record(source, lines, label)


def from_records(
    source: str,
    records: Iterable[Record],
    names: list[str],
    expected: Collection[str],
    is_sheet: bool = False,
) -> Table:
    """Tabulate records under `names`, or else their header; see `from_text`."""
    records = iter(records)
    if not names:
        header = next(
            (cells for _, cells in records if _is_header(cells, expected)), []
        )
        names = told_apart([tidy(name) for name in header[: filled_width(header)]])
    check_names(names, source)
    rows = {}
    n_broken = 0
    for number, cells in records:
        if is_sheet:  # Nothing can shift its cells, so what is beside them is a note.
            cells = padded(cells, len(names))
        if has_width(cells, len(names)):
            rows[number] = cells
        elif filled_width(cells):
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
    records: Iterable[Record], lines: Sequence[str], width: int
) -> Iterator[Record]:
    """Cut off the quoted name with which R's write.table starts a row."""
    for number, cells in records:
        if filled_width(cells) == width + 1 and lines[number - 1].startswith('"'):
            cells = cells[1:]
        yield number, cells


def _is_header(cells: Sequence[str], expected: Collection[str]) -> bool:
    has_several_names = sum(bool(tidy(cell)) for cell in cells) > 1
    return has_several_names and (not expected or mentions(cells, expected))
