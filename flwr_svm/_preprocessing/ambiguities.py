"""Typed columns that may not mean what they seem to."""

import re
from collections.abc import Iterable, Iterator

import numpy as np

from .._utils.typing import Array
from .ids import MIN_DISTINCT_IDS
from .lookalikes import find_twins
from .sentinels import sentinel_error, sentinel_notes
from .table import MAX_QUOTED, Categories, Column, Labelled, Note, Table, TableError

MIN_RISING = 20  # Whole numbers that rise down a file for so long are no chance.
_MIN_DAY_COUNT = 10_000  # Spreadsheets and SAS store a date as a number of days.
_MIN_DATE_SHARE = 0.9
_MIN_TERMS = 4  # that a row of totals adds up
_DATE_NAME = re.compile(r"(?:^|[\W_])(?:date|dob|timestamp)(?:$|[\W_])|datum$", re.I)
_COMPOUNDS = {
    "two numbers in one cell": re.compile(r"\d{2,3} ?/ ?\d{2,3}(?: ?mm ?Hg)?"),
    "a number with text": re.compile(r"[<>≤≥]?=? ?-?\d+[.,]\d+ ?[^\W\d][^\s]*"),
}


def n_missing(column: Column) -> int:
    """Count the cells of a typed column that have no value."""
    if isinstance(column, Categories):
        return len(column.codes) - column.counts().total()
    return int(np.isnan(column).sum())


def ambiguities(table: Table) -> Iterator[TableError]:
    """Yield an error for each column that can be read in more than one way.

    A column whose type the user has given is taken as it is.
    """
    if table.is_sparse or not len(table):
        return
    explicitly_typed = table.explicitly_typed
    for name, column in table.columns.items():
        if name in explicitly_typed:
            continue
        error: TableError | None
        if isinstance(column, Labelled):
            error = partial_labels_error(table, name, column)
        elif isinstance(column, Categories):
            error = compound_error(table, name, column)
            error = error or twin_error(table, name, column.counts())
        else:
            error = _number_error(table, name, column[~np.isnan(column)])
        if error:
            yield error
    yield from _unnamed_totals(table)


def column_notes(table: Table) -> Iterator[Note]:
    """Yield what is worth knowing about the columns, though they can be used."""
    explicitly_typed = table.explicitly_typed
    for name, column in table.columns.items():
        yield from emptiness_notes(table, name)
        if (
            isinstance(column, Categories)
            or table.is_sparse
            or name in explicitly_typed
        ):
            continue
        known = column[~np.isnan(column)]
        yield from sentinel_notes(table, name, known)


def twin_error(table: Table, name: str, values: Iterable[object]) -> TableError | None:
    """Return the error for a column that has values such as "Male" and "male"."""
    twins = find_twins(values)
    if twins is None:
        return None
    return table.ambiguity(
        name,
        "has values that differ only in case or a final stop",
        "If they mean the same, spell them alike, or list them under [values] in the "
        "study file. If they differ, list the column under the option `categorical`",
        ", such as {!r} and {!r}".format(*twins),
    )


def partial_labels_error(table: Table, name: str, column: Labelled) -> TableError:
    """Return the error for a column in which only some numbers have value labels."""
    used = column.used_codes()
    last = used[column.has_label[used]][-1]
    return table.ambiguity(
        name,
        "has labels for only some of its values",
        "List a code for no answer under the option `missing`, as COLUMN=CODE. "
        "Else list the column under `numeric` or `categorical`",
        f", such as {column.numbers[last]:g} for {column.names[last]!r}",
    )


def emptiness_notes(table: Table, name: str) -> Iterator[Note]:
    """Yield a note if at least half of a column's cells are missing."""
    count = n_missing(table.columns[name])
    if count and 2 * count >= len(table):
        yield table.advice(
            name,
            "is empty" if count == len(table) else "is mostly empty",
            "If it has merged cells or formulas, fill in their values",
            f": {count:,} of {len(table):,} cells are missing",
        )


def _number_error(table: Table, name: str, known: Array) -> TableError | None:
    """Return the error for numbers that look like dates, ids or missing marks."""
    if not len(known):
        return None
    kind = _whole_number_kind(name, known)
    if kind is None:
        return sentinel_error(table, name, known)
    error = table.ambiguity(
        name,
        f"looks like {kind}",
        "List it under the option `drop` or, to use it as numbers, under `numeric`",
        f", such as {known[0]:.0f}",
    )
    error.suggestion = {"drop": [name]}
    return error


def _whole_number_kind(name: str, known: Array) -> str | None:
    """Say what whole numbers are, if they are dates or merely number the rows."""
    if known[0] % 1 or (known % 1).any():
        return None
    has_date_name = _DATE_NAME.search(re.sub(r"(?=[A-Z][a-z])", " ", name))
    if (has_date_name and known.min() >= _MIN_DAY_COUNT) or _are_digit_dates(known):
        return "dates"
    if len(known) >= MIN_RISING and (np.diff(known) > 0).all():
        return "ids or row numbers, since it rises down the file"
    return None


def _are_digit_dates(numbers: Array) -> bool:
    """Recognise YYYYMMDD, perhaps with HHMM or HHMMSS, and DDMMYYYY or MMDDYYYY."""
    if numbers.min() < 1e6:
        return False
    for date in (numbers, numbers // 1e4, numbers // 1e6):
        if _are_dates(date // 1e4, date // 100 % 100, date % 100):
            return True
    first = numbers // 1e6
    second = numbers // 1e4 % 100
    year = numbers % 1e4
    return _are_dates(year, first, second) or _are_dates(year, second, first)


def _are_dates(year: Array, month: Array, day: Array) -> bool:
    fits = (year >= 1900) & (year < 2100) & (month >= 1) & (month <= 12)
    return bool((fits & (day >= 1) & (day <= 31)).mean() >= _MIN_DATE_SHARE)


def compound_error(table: Table, name: str, column: Categories) -> TableError | None:
    """Return the error for a column whose cells are mostly such as 120/80."""
    counts = column.counts()
    advice = (
        "Give each number a column of its own, or list the column under the option "
        "`drop`"
    )
    if len(counts) < MIN_DISTINCT_IDS:  # More could be refused as ids at some site.
        advice += " or `categorical`"
    for kind, pattern in _COMPOUNDS.items():
        found = [text for text in counts if pattern.fullmatch(text)]
        if 2 * sum(counts[text] for text in found) > counts.total():
            detail = f", such as {found[0][:MAX_QUOTED]!r}"
            error = table.ambiguity(name, f"holds {kind}", advice, detail)
            error.suggestion = {"drop": [name]}
            return error
    return None


def _unnamed_totals(table: Table) -> Iterator[TableError]:
    """Yield an error for a last row that adds up the others without saying so."""
    is_sum = [
        np.isclose(column[-1], np.nansum(column[:-1]), rtol=1e-4)
        for column in table.columns.values()
        if isinstance(column, np.ndarray)
        and abs(column[-1]) > 0
        and np.count_nonzero(np.nan_to_num(column[:-1])) >= _MIN_TERMS
    ]
    if is_sum and 2 * sum(is_sum) >= len(is_sum):
        yield TableError(
            f"{table.source}, row {table.row_numbers[-1]}: its numbers are the sums of "
            "those above. If it holds totals, delete it. If not, move it up.",
            "the last row of its table looks like totals. If so, delete it, and else "
            "move it up",
        )
