"""A column's distinct cells as text, so that each is examined and respelt once."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from .._utils.typing import Array
from .spelling import (
    MISSING_MARKS,
    NOTED_MARKS,
    STORED,
    UNCOMPUTED,
    WHOLE,
    canonical,
    parse,
    split_unit,
)
from .table import (
    MISSING,
    Categories,
    Column,
    Labelled,
    Note,
    Table,
    TableError,
    match_names,
    tidy,
)

UNREADABLE = "(unreadable)"  # the text of a cell that cannot be converted


def distinct(column: Column) -> Categories:
    if isinstance(column, Categories):
        return column
    cells = column.astype(object)
    if column.dtype == object and pd.api.types.infer_dtype(cells) != "string":
        cells[:] = list(map(cell_text, cells))  # or True and 1 would count as equal
    if column.dtype.kind in "OTU":  # pandas 2 compares strings only up to a NUL.
        for row in [
            n for n, it in enumerate(cells) if isinstance(it, str) and "\0" in it
        ]:
            cells[row] = cell_text(cells[row]).replace("\0", "\ufffd")
    codes, values = pd.factorize(cells, use_na_sentinel=False)
    texts = map(str.strip if column.dtype.kind == "T" else cell_text, values)
    return Categories(codes, [MISSING if t in MISSING_MARKS else t for t in texts])


def cell_text(value: Any) -> str:
    """Return a cell as text, after `STORED` if it was stored as a fraction."""
    if isinstance(value, str):
        return value.strip()
    try:
        if pd.isna(value) is True:
            return MISSING
        if isinstance(value, float | np.floating) and np.isfinite(value):
            return str(int(value)) if value % 1 == 0 else f"{STORED}{value}"
        return f"{STORED}{value}" if isinstance(value, Decimal) else str(value)
    except (ValueError, ArithmeticError):
        return UNREADABLE


def raw_cells(table: Table, name: str) -> list[str]:
    """Return a column of a table that is not yet typed as its file spells it."""
    column = table.columns[table.find(name, "to copy")]
    if isinstance(column, Categories):
        return [column.names[code] for code in column.codes]
    return [cell_text(cell).lstrip(STORED) for cell in column.tolist()]


def spelt(cells: Categories, spell: Callable[[str], str]) -> Categories:
    return Categories(cells.codes, list(map(spell, cells.names)))


def as_codes(cells: Categories) -> Categories:
    """Spell categories alike, but keep 250.0 and 250.00 apart if both occur."""
    padded = Counter(m[1] for t in {*cells.names} if (m := WHOLE.fullmatch(t)))
    return spelt(cells, lambda t: tidy(t) if padded[canonical(t)] > 1 else canonical(t))


def without_noted_marks(
    table: Table, name: str, notes: list[Note], keep: str = ""
) -> Categories:
    """Empty the cells that hold `.` or an error value, and add a note of them."""
    column = table.columns[name]
    cells = distinct(column)
    marks = NOTED_MARKS.intersection(cells.names) - {keep}
    if not marks or (table.is_typed and isinstance(column, Categories)):
        return cells
    counts = cells.counts()
    if counts.keys() == {UNCOMPUTED}:
        raise TableError(
            f"{table.source}: column {name!r} is empty, since its formulas have no "
            "stored result. Open the workbook in a spreadsheet program, and save it.",
            f"its column {name!r} holds only formulas with no stored result",
            column=name,
            suggestion={"drop": [name]},
        )
    found = ", ".join(
        f"{counts[mark]:,} "
        + ("formula(s) with no stored result" if mark == UNCOMPUTED else f"× {mark!r}")
        for mark in sorted(marks)
    )
    is_error = marks != {"."}
    way_out = " Correct them if they should have values." if is_error else ""
    fact = "has cells that count as missing"
    safe = (
        f"has error values, which count as missing.{way_out[:-1]}" if is_error else fact
    )
    notes.append(table.note(name, f"{fact}: {found}.{way_out}", safe, is_error))
    return spelt(cells, lambda text: MISSING if text in marks else text)


def respelt(table: Table) -> Table:
    """Apply a table's missing marks and spellings of values, each cell by itself."""
    rules = table.conventions
    if table.is_typed or not (rules.missing or rules.missing_in or rules.values):
        return table
    values = {v: k for k, v in match_names(rules.values, table.columns).items()}
    own_marks: dict[str | None, list[str]] = defaultdict(list)
    for name, listed in rules.missing_in.items():
        own_marks[table.spelling(name)] += listed
    columns, notes = dict(table.columns), []
    for name, column in table.columns.items():
        agreed = _agreed(rules.values[values[name]]) if name in values else {}
        marks = (*rules.missing, *own_marks[name])
        if not agreed and not marks:
            continue
        is_mark, numbers = _marks(table, marks)
        if not agreed and isinstance(column, np.ndarray) and column.dtype.kind == "f":
            is_marked = np.isin(column, numbers)
            columns[name] = np.where(is_marked, np.nan, column)
            notes += _count_marks(table, name, is_marked)
            continue
        cells = distinct(column)
        marked = np.array(list(map(is_mark, cells.names)), bool)
        keys = [canonical(text).casefold() for text in cells.names] if agreed else []
        if isinstance(column, Labelled):
            marked |= np.array([is_mark(cell_text(n)) for n in column.numbers], bool)
        if not marked.any() and agreed.keys().isdisjoint(keys):
            continue
        names = np.array(cells.names, object)
        for index, key in enumerate(keys):
            names[index] = agreed.get(tidy(names[index]), agreed.get(key, names[index]))
        names[marked] = MISSING
        if isinstance(column, Labelled):
            own = np.where(marked, np.nan, column.numbers)
            columns[name] = replace(column, names=names.tolist(), numbers=own)
        elif isinstance(column, Categories):
            columns[name] = Categories(cells.codes, names.tolist())
        else:
            columns[name] = names[cells.codes]
        notes += _count_marks(table, name, marked[cells.codes])
    return replace(table, columns=columns).noting(notes)


def _count_marks(table: Table, name: str, is_marked: Array) -> list[Note]:
    fact, n = "cell(s) with a mark that is listed as missing", is_marked.sum()
    return [table.note(name, f"has {n:,} {fact}.", f"has {fact}", False)] if n else []


def _agreed(values: Mapping[str, list[str]]) -> dict[str, str]:
    """Map each spelling to its value: as it is written, or else in any case."""
    pairs = [(value, value) for value in values]
    pairs += [(other, value) for value, others in values.items() for other in others]
    agreed: dict[str, str] = {}
    for spell in (tidy, lambda text: canonical(text).casefold()):
        for other, value in pairs:
            agreed.setdefault(spell(other), tidy(value))
    return agreed


def _marks(
    table: Table, marks: Iterable[str]
) -> tuple[Callable[[str], bool], list[float]]:
    """Return a test for the user's missing marks, and those that are numbers.

    By that test, -999 matches -999.0 and -999 kg.
    """
    texts = {tidy(mark).casefold() for mark in marks} - {MISSING}
    usual = table.decimal or ("," if table.delimiter == ";" else ".")

    def number(text: str, marks: str) -> float | None:
        found = (parse([text], mark) for mark in marks)
        return next((float(it[0]) for it in found if it is not None), None)

    numbers = [it for text in texts if (it := number(text, ".,")) is not None]
    # Parsing is slow, so only a cell that has some mark's digits is parsed.
    digits = {_digits(f"{it:f}") for it in numbers}

    def is_mark(text: str) -> bool:
        if tidy(text).casefold() in texts:
            return True
        text, _ = split_unit(text)
        return (
            _digits(text) in digits
            and not re.match(r"0\d", text)
            and number(text, usual + ".,") in numbers
        )

    return is_mark, numbers


def _digits(text: str) -> str:
    return re.sub(r"[eE].*|\D", "", text).strip("0")
