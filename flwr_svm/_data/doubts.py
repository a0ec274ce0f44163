"""Warnings about typed columns that can be used, but may not mean what they seem to."""

import re
import shlex
from collections.abc import Collection, Iterator

import numpy as np

from .._utils.typing import Array
from .table import MISSING, Categories, Column, Note, Table

_NINES = np.array([10**n - 1 for n in range(2, 10)], float)
_CODES = np.concatenate([_NINES, _NINES - 1, _NINES + 0.9, [777, 888, 7777, 8888]])
_SENTINELS = np.concatenate([_CODES, -_CODES, [-9, -88, -77]])
_DATE_NAME = re.compile(r"(?:^|[\W_])(?:date|dob|timestamp)(?:$|[\W_])|datum$", re.I)
_COMPOUNDS = {
    "two numbers in one cell": re.compile(r"\d{2,3} ?/ ?\d{2,3}(?: ?mm ?Hg)?"),
    "a number with text": re.compile(r"[<>≤≥]?=? ?-?\d+[.,]\d+ ?[^\W\d][^\s]*"),
}


def n_missing(column: Column) -> int:
    if isinstance(column, Categories):
        return len(column.codes) - column.counts().total()
    return int(np.isnan(column).sum())


def doubts(table: Table, vouched: Collection[str]) -> Iterator[Note]:
    """Yield the warnings about a table. The user has given the type of `vouched`."""
    for name, column in table.columns.items():
        yield from emptiness(table, name)
        if isinstance(column, Categories):
            if name not in vouched:
                yield from _compounds(table, name, column)
        elif len(known := column[~np.isnan(column)]) and not table.is_sparse:
            yield from sentinels(table, name, known)
            if name not in vouched and (kind := _no_measure(name, known)):
                yield table.warning(
                    name,
                    f"is read as numbers, but looks like {kind}",
                    "List it under the option `drop` or, to keep it, `numeric`",
                    f", such as {known[0]:.0f}",
                )
    yield from _unnamed_totals(table)


def emptiness(table: Table, name: str) -> Iterator[Note]:
    n = n_missing(table.columns[name])
    if n and 2 * n >= len(table):
        fact = "is empty" if n == len(table) else "is mostly empty"
        yield table.warning(
            name,
            fact,
            "If it has merged cells or formulas, fill in their values",
            f": {n:,} of {len(table):,} cells are missing",
        )


def sentinels(table: Table, name: str, known: Array) -> Iterator[Note]:
    """Name a value such as -999 that lies far outside all the others."""
    if not np.isin([known.min(), known.max()], _SENTINELS).any():
        return
    is_code = np.isin(known, _SENTINELS)
    rest, codes = known[~is_code], np.unique(known[is_code])
    far = codes <= -999
    if len(rest):
        low, high = rest.min(), rest.max()
        reach = high - low if len(rest) >= 5 else 5 * np.abs(rest).max()
        far = (
            (codes > high + reach) | (codes < low - reach) | ((codes < 0) & (low >= 0))
        )
    if far.any():
        marks = ",".join(f"{code:.12g}" for code in codes[far])
        yield table.note(
            name,
            f"holds {marks} in {np.isin(known, codes[far]).sum():,} cell(s), far from "
            "its other values. If that marks a missing value, use the option "
            f"`missing`={shlex.quote(','.join([*table.conventions.missing, marks]))}",
            "holds a number that looks like a mark for missing values. If it is one, "
            "list it under the option `missing`",
        )


def _no_measure(name: str, known: Array) -> str | None:
    """Say what whole numbers are, if they are dates or merely count the rows."""
    if known[0] % 1 or (known % 1).any():
        return None
    if known.min() >= 1e4 and _DATE_NAME.search(re.sub(r"(?=[A-Z][a-z])", " ", name)):
        return "dates"
    if known.min() >= 1e6:
        for day in (known, known // 1e4, known // 1e6):  # with a time of day, or none
            if _are_dates(day // 1e4, day // 100 % 100, day % 100):
                return "dates"
        first, second, year = known // 1e6, known // 1e4 % 100, known % 1e4
        if _are_dates(year, first, second) or _are_dates(year, second, first):
            return "dates"
    is_counter = len(known) >= 20 and (np.diff(known) == 1).all()
    return "row numbers" if is_counter and known[0] in (0, 1) else None


def _are_dates(year: Array, month: Array, day: Array) -> bool:
    fits = (year >= 1900) & (year < 2100) & (month >= 1) & (month <= 12)
    return bool((fits & (day >= 1) & (day <= 31)).mean() >= 0.9)


def _compounds(table: Table, name: str, column: Categories) -> Iterator[Note]:
    counts = column.counts()
    for kind, pattern in _COMPOUNDS.items():
        found = [text for text in counts if text != MISSING and pattern.fullmatch(text)]
        if 2 * sum(counts[text] for text in found) > counts.total():
            yield table.warning(
                name,
                f"is read as categories, but holds {kind}",
                "Give each number a column of its own, or list the column under the "
                "option `drop` or `categorical`",
                f", such as {found[0][:60]!r}",
            )


def _unnamed_totals(table: Table) -> Iterator[Note]:
    """Point out a last row that adds up the others, though no word in it says so."""
    sums = [
        np.isclose(column[-1], np.nansum(column[:-1]), rtol=1e-4)
        for column in table.columns.values()
        if isinstance(column, np.ndarray)
        and abs(column[-1]) > 0
        and np.count_nonzero(np.nan_to_num(column[:-1])) >= 4
    ]
    if sums and 2 * sum(sums) >= len(sums):
        yield Note(
            f"{table.source}, row {table.row_numbers[-1]}: its numbers are the sums of "
            "those above, but it is read as a record. If it holds totals, delete it.",
            "the last row of its table looks like totals. If so, delete it",
        )
