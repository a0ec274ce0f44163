"""Giving each column one type: numbers or categories."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from .._utils.typing import Array
from .table import MISSING, Categories, Column, Table, TableError, check_names, tidy

MISSING_MARKS = {"", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"}

_STORED = "\u200b"  # invisible, and removed by `tidy`
_BOOLEANS = {"true": "True", "false": "False"}
# A whole number with idle zeros. Just three of them could instead be thousands.
_WHOLE = re.compile(r"(-?(?:0|[1-9]\d*))[.,](?:0{1,2}|0{4,})")
_GROUPING = "'\u2019 \xa0\u202f\u2009"
# A number under each decimal mark, with or without marks between its thousands.
_NUMBERS = {
    mark: re.compile(
        rf"[-+\u2212]?(?=[{mark}]?\d)"
        rf"(?:[1-9]\d{{0,2}}(?:[{other}{_GROUPING}]\d{{3}})+|\d*)"
        rf"(?:[{mark}]\d*)?(?:[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_TO_PLAIN = {
    mark: str.maketrans(mark + "\u2212", ".-", other + _GROUPING)
    for mark, other in (".,", ",.")
}
_WITH_UNIT = re.compile(
    r"[-+]?[$€£¥]\s?[-+]?[\d.,\s]+|[-+]?\d[\d.,]*\s?"
    r"(?:[%$€£¥]|°[CF]?|[kmµ]?g|[ckm]?m|m?[lL]|lbs?|mmHg|bpm|days?\b.*|years?)"
)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(?:(?:19|20)\d\d-(?:0\d|1[0-2])|\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2(?:\d\d|\d{4})"
    rf"|\d\d?\.?[- ]{_MONTH}[- ]\d{{2,4}}|{_MONTH} \d\d?,? \d{{4}})(?:[T ].*)?",
    re.IGNORECASE,
)


def from_frame(frame: Any, source: str) -> Table:
    """Wrap a DataFrame. Its `category` columns are categories whatever they hold."""
    names = [tidy(name) for name in frame.columns]
    check_names(names, source)
    columns: dict[str, Column] = {}
    for name, (_, series) in zip(names, frame.items(), strict=True):
        if isinstance(series.dtype, pd.CategoricalDtype):
            columns[name] = as_categories(series.to_numpy(object))
        elif series.dtype.kind in "iuf":
            columns[name] = series.to_numpy(np.float64, na_value=np.nan)
        else:
            columns[name] = series.to_numpy(object)
    return Table(source, columns, np.arange(len(frame)))


def typed(
    table: Table, categorical: Collection[str] = (), numeric: Collection[str] = ()
) -> Table:
    """Type every column: as told for those named, and by its cells for the rest."""
    columns: dict[str, Column] = {}
    marks: set[str] = set()  # the decimal marks for which some column gives proof
    undecided: dict[str, dict[str, Array]] = {}
    for name, column in table.columns.items():
        if name in categorical:
            columns[name] = as_categories(column)
        elif (isinstance(column, Categories) and name not in numeric) or (
            isinstance(column, np.ndarray) and column.dtype.kind == "f"
        ):
            columns[name] = column
        else:
            cells = _distinct(column)
            if name in numeric:
                cells = _booleans_as_numbers(cells)
            readings = _readings(cells, table.decimal)
            if not readings:
                _refuse_unless_text(table, name, cells, name in numeric)
                columns[name] = _canonical(cells)
                continue
            columns[name] = next(iter(readings.values()))
            if len(readings) == 1:
                marks.update(readings)
            elif not np.array_equal(readings["."], readings[","], equal_nan=True):
                undecided[name] = readings
    for name, readings in undecided.items():
        columns[name] = readings[_decimal_mark(table, name, readings, marks)]
    for name, column in columns.items():
        if isinstance(column, np.ndarray) and (np.abs(column) > 1e150).any():
            row = table.row_numbers[(np.abs(column) > 1e150).argmax()]
            raise TableError(
                f"{table.source}, row {row}: column {name!r} holds infinity or a "
                "number beyond 1e150, but features must be finite. Correct or empty "
                "the cell.",
                f"its column {name!r} holds infinity or a number beyond 1e150",
            )
    return replace(table, columns=columns)


def as_categories(column: Column) -> Categories:
    return column if isinstance(column, Categories) else _canonical(_distinct(column))


def as_numbers_by_cell(table: Table, name: str) -> Array:
    """Read each cell with no regard to the others; NaN where it is no number.

    Without `decimal`, a cell that either mark could read, such as 1.234, counts only
    if it has the usual mark: a comma in files with semicolons, else a point.
    """
    column = table.columns[name]
    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        numbers = column.astype(np.float64)
    else:
        cells = _booleans_as_numbers(_distinct(column))
        usual = "," if table.delimiter == ";" else "."
        numbers = np.full(len(cells.names), np.nan)
        for index, text in enumerate(cells.names):
            found = {
                m: n[0]
                for m in table.decimal or ".,"
                if (n := _parse([text], m)) is not None
            }
            if len(set(found.values())) == 1:
                numbers[index] = next(iter(found.values()))
            elif found and usual in text:
                numbers[index] = found[usual]
        numbers = numbers[cells.codes]
    return np.where(np.isfinite(numbers), numbers, np.nan)


def label_codes(labels: Array, classes: Array) -> Array:
    """Return each label's index among `classes`, however it is spelt; -1 if absent."""
    public, own = (_booleans_as_numbers(as_categories(a)) for a in (classes, labels))
    index = {public.names[code]: place for place, code in enumerate(public.codes)}
    index.pop(MISSING, None)
    return np.asarray(
        np.array([index.get(name, -1) for name in own.names], int)[own.codes]
    )


def as_labels(table: Table, name: str, as_text: bool) -> Array:
    """Return a column as whole numbers if it holds only those, or else as strings."""
    cells = as_categories(table.columns[name])
    if MISSING in cells.present():
        rows = table.row_numbers[np.equal(cells.names, MISSING)[cells.codes]]
        raise TableError(
            f"{table.source}: the label {name!r} is missing in {len(rows):,} row(s), "
            f"first in row {rows[0]}, but every row needs one. Fill in or delete them.",
            f"the label {name!r} is missing in some of its rows",
        )
    n_classes = len(cells.present())
    if n_classes > max(20, len(table) / 2) or n_classes == len(table) >= 10:
        raise TableError(
            f"{table.source}: the label {name!r} has {n_classes:,} different values in "
            f"{len(table):,} rows, but a classifier needs classes that recur. Choose "
            "another column, or bin this one.",
            f"its label {name!r} has too many different values",
        )
    text = np.array(cells.names, object)[cells.codes]  # Rows share each string.
    readings = _readings(cells, table.decimal)
    if as_text or not readings or any(re.match(r"0\d", label) for label in cells.names):
        return text
    # A label such as 1,000 is a 1 with idle zeros: classes do not run to thousands.
    numbers = min(readings.values(), key=lambda reading: np.abs(reading).sum())
    is_whole = (np.abs(numbers) < 2**53).all() and not (numbers % 1).any()
    return numbers.astype(np.int64) if is_whole else text


def _distinct(column: Column) -> Categories:
    """Find a column's distinct cells as text, so that each is examined once."""
    if isinstance(column, Categories):
        return column
    cells = column.astype(object)
    if column.dtype == object and pd.api.types.infer_dtype(cells) != "string":
        cells[:] = list(map(cell_text, cells))  # or True and 1 would count as equal
    codes, values = pd.factorize(cells, use_na_sentinel=False)
    texts = list(map(cell_text, values))
    return Categories(codes, [MISSING if t in MISSING_MARKS else t for t in texts])


def cell_text(value: Any) -> str:
    """Return a cell as text, after `_STORED` if it was stored as a fraction."""
    if isinstance(value, str):
        return value.strip()
    try:
        if pd.isna(value) is True:
            return MISSING
        if isinstance(value, float | np.floating) and np.isfinite(value):
            return str(int(value)) if value % 1 == 0 else f"{_STORED}{value}"
        return str(value)
    except (ValueError, ArithmeticError):
        return "(unreadable)"


def _under(mark: str, texts: list[str]) -> list[str]:
    """Write stored fractions with the decimal mark under which they will be read."""
    return [t[1:].replace(".", mark) if t[:1] == _STORED else t for t in texts]


def _canonical(cells: Categories) -> Categories:
    """Spell alike what programs save differently: 1 and 1.0, TRUE and true."""
    names = []
    for name in map(tidy, cells.names):
        whole = _WHOLE.fullmatch(name)
        names.append(whole[1] if whole else _BOOLEANS.get(name.lower(), name))
    return Categories(cells.codes, names)


def _booleans_as_numbers(cells: Categories) -> Categories:
    digits = {"true": "1", "false": "0"}
    return Categories(cells.codes, [digits.get(t.lower(), t) for t in cells.names])


def _readings(cells: Categories, decimal: str | None) -> dict[str, Array]:
    """Return the column's numbers under each decimal mark that fits all its cells."""
    readings = {}
    for mark in decimal or ".,":
        if (numbers := _parse(cells.names, mark)) is not None:
            readings[mark] = numbers[cells.codes]
    return readings


def _parse(texts: list[str], mark: str) -> Array | None:
    texts = _under(mark, texts)
    if not all(map(_NUMBERS[mark].fullmatch, filter(None, texts))):
        return None
    # One translation of all cells together is many times faster than one of each.
    plain = "\n".join(texts).translate(_TO_PLAIN[mark]).split("\n")
    return np.array([float(text or "nan") for text in plain[: len(texts)]])


def _decimal_mark(
    table: Table, name: str, readings: dict[str, Array], marks: set[str]
) -> str:
    """Settle a column such as 1.234, which either decimal mark can read."""
    if len(marks) == 1:
        return next(iter(marks))
    index = int((np.abs(readings["."] - readings[","]) > 0).argmax())
    cell = str(table.columns[name][index])  # type: ignore[index]
    # Only semicolons suggest a locale in which a point groups thousands.
    if not marks and "." in cell and table.delimiter != ";":
        return "."
    shown = f"{cell!r}, which is {readings['.'][index]:g} or {readings[','][index]:g}"
    raise TableError(
        f"{table.source}, row {table.row_numbers[index]}: column {name!r} holds an "
        f"ambiguous number, {shown}. Set the option `decimal` to '.' or ','.",
        f"its column {name!r} holds an ambiguous number, so it must set decimal",
    )


def _refuse_unless_text(table: Table, name: str, cells: Categories, must: bool) -> None:
    """Raise if a column that is not all numbers is no column of categories either."""
    counts = np.bincount(cells.codes, minlength=len(cells.names))
    is_filled = np.array([bool(text) for text in cells.names])

    def fail(culprits: Array, rule: str) -> TableError:
        index = culprits[cells.codes].argmax()
        cell = repr(cells.names[cells.codes[index]][:60])
        return TableError(
            f"{table.source}, row {table.row_numbers[index]}: column {name!r} holds "
            f"{cell}, {rule}",
            f"its column {name!r} holds neither plain numbers nor categories",
        )

    def where(flags: Iterable[object]) -> Array:
        return np.asarray(np.array([bool(flag) for flag in flags]) & is_filled)

    def is_most(flags: Array) -> bool:
        return bool(2 * counts[flags].sum() >= counts[is_filled].sum())

    fits = {m: where(map(_NUMBERS[m].fullmatch, _under(m, cells.names))) for m in ".,"}
    mark = table.decimal or max(fits, key=lambda m: counts[fits[m]].sum())
    is_number = fits["."] | fits[","]
    # A few words can fill most cells of a numeric column, as "<5" does in lab results.
    has_many_numbers = is_number.sum() >= max(3, 0.7 * is_filled.sum())
    if must or is_most(is_number) or has_many_numbers:
        strays = is_filled & ~fits[mark]
        if (strays == (strays & is_number)).all():
            raise fail(
                strays,
                f"but the decimal mark here is {mark!r}. Use one mark throughout.",
            )
        way_out = "" if must else ", or list the column under the option `categorical`"
        raise fail(
            strays, f"but must hold numbers. Correct or empty the cell{way_out}."
        )
    for pattern, what in ((_DATE, "a date"), (_WITH_UNIT, "a number with a unit")):
        if is_most(found := where(map(pattern.fullmatch, cells.names))):
            raise fail(
                found,
                f"{what}, but a column must hold plain numbers or categories. Convert "
                "it, or list it under the option `drop` or `categorical`.",
            )
