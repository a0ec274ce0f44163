"""A column's distinct cells as text, so that each is examined and respelt once."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd

from .spelling import (
    DECIMAL_MARKS,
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
    """Return a column as its distinct texts, with the usual missing marks empty."""
    if isinstance(column, Categories):
        return column
    cells = column.astype(object)
    if column.dtype == object and pd.api.types.infer_dtype(cells) != "string":
        cells[:] = list(map(cell_text, cells))  # or True and 1 would count as equal
    if column.dtype.kind in "OTU":  # pandas 2 compares strings only up to a NUL.
        for row, cell in enumerate(cells):
            if isinstance(cell, str) and "\0" in cell:
                unpadded = cell.strip().rstrip("\0")  # as from a fixed-width field
                cells[row] = unpadded.replace("\0", "\ufffd")
    codes, values = pd.factorize(cells, use_na_sentinel=False)
    texts = map(str.strip if column.dtype.kind == "T" else cell_text, values)
    names = [MISSING if text in MISSING_MARKS else text for text in texts]
    return Categories(codes, names)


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
    """Return a column of an untyped table, with each cell as its file spells it."""
    column = table.columns[table.find(name, "to copy")]
    if isinstance(column, Categories):
        return list(column.as_text())
    return [cell_text(cell).lstrip(STORED) for cell in column.tolist()]


def spelt(cells: Categories, spell: Callable[[str], str]) -> Categories:
    """Apply a function to each distinct text."""
    return Categories(cells.codes, list(map(spell, cells.names)))


def as_codes(cells: Categories) -> Categories:
    """Spell categories alike, but keep 250.0 and 250.00 apart if both occur."""
    wholes = filter(None, map(WHOLE.fullmatch, set(cells.names)))
    n_spellings = Counter(whole[1] for whole in wholes)

    def spell(text: str) -> str:
        plain = canonical(text)
        return tidy(text) if n_spellings[plain] > 1 else plain

    return spelt(cells, spell)


def without_noted_marks(
    table: Table, name: str, notes: list[Note], keep: str = ""
) -> Categories:
    """Empty the cells of a column that hold a full stop or an error value.

    Parameters
    ----------
    table : Table
    name : str
        The column.
    notes : list of Note
        A note that counts these cells is appended to it.
    keep : str, default=""
        A mark that is a value in this column.

    Returns
    -------
    cells : Categories
    """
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
    found = []
    for mark in sorted(marks):
        what = (
            "formula(s) with no stored result" if mark == UNCOMPUTED else f"× {mark!r}"
        )
        found.append(f"{counts[mark]:,} {what}")
    fact = "has cells that count as missing"
    text = f"{fact}: {', '.join(found)}."
    if marks == {"."}:
        notes.append(table.note(name, text, fact, is_reported=False))
    else:
        advice = "Correct them if they should have values"
        safe = f"has error values, which count as missing. {advice}"
        notes.append(table.note(name, f"{text} {advice}.", safe))
    return spelt(cells, lambda text: MISSING if text in marks else text)


def respelt(table: Table) -> Table:
    """Apply a table's missing marks and spellings of values, each cell by itself."""
    rules = table.conventions
    if table.is_typed or not (rules.missing or rules.missing_in or rules.values):
        return table
    spellings = {
        name: _value_by_spelling(rules.values[listed])
        for listed, name in match_names(rules.values, table.columns).items()
    }
    own_marks: dict[str | None, list[str]] = defaultdict(list)
    for listed, texts in rules.missing_in.items():
        own_marks[table.spelling(listed)] += texts
    columns = dict(table.columns)
    notes = []
    for name, column in table.columns.items():
        texts = [*rules.missing, *own_marks[name]]
        if not texts and not spellings.get(name):
            continue
        marks = _Marks(texts, table.usual_decimal)
        columns[name], n_marked = _respelt_column(
            column, marks, spellings.get(name, {})
        )
        if n_marked:
            fact = "cell(s) with a mark that is listed as missing"
            text = f"has {n_marked:,} {fact}."
            notes.append(table.note(name, text, f"has {fact}", is_reported=False))
    return replace(table, columns=columns).noting(notes)


class _Marks:
    """The user's marks of missing values. -999 also matches -999.0 and -999 kg."""

    def __init__(self, marks: Iterable[str], usual_decimal: str) -> None:
        self._decimal_marks = usual_decimal + DECIMAL_MARKS
        self._texts = {tidy(mark).casefold() for mark in marks} - {MISSING}
        numbers = (_first_reading(text, DECIMAL_MARKS) for text in self._texts)
        self.numbers = [number for number in numbers if number is not None]
        self._digits = {_significant_digits(f"{number:f}") for number in self.numbers}

    def matches(self, text: str) -> bool:
        """Tell whether a cell holds one of the marks."""
        if tidy(text).casefold() in self._texts:
            return True
        text, _ = split_unit(text)
        # Parsing is slow, so only a cell that has some mark's digits is parsed.
        if _significant_digits(text) not in self._digits or re.match(r"0\d", text):
            return False
        return _first_reading(text, self._decimal_marks) in self.numbers


def _respelt_column(
    column: Column, marks: _Marks, spellings: Mapping[str, str]
) -> tuple[Column, int]:
    """Return a column with marks and spellings applied, and count its marked cells."""
    if not spellings and isinstance(column, np.ndarray) and column.dtype.kind == "f":
        is_marked = np.isin(column, marks.numbers)
        return np.where(is_marked, np.nan, column), int(is_marked.sum())
    cells = distinct(column)
    is_marked = np.array(list(map(marks.matches, cells.names)), bool)
    if isinstance(column, Labelled):
        codes = map(cell_text, column.numbers)
        is_marked |= np.array(list(map(marks.matches, codes)), bool)
    keys = [canonical(text).casefold() for text in cells.names] if spellings else []
    if not is_marked.any() and spellings.keys().isdisjoint(keys):
        return column, 0
    names = np.array(cells.names, object)
    for index, key in enumerate(keys):
        in_any_case = spellings.get(key, names[index])
        names[index] = spellings.get(tidy(names[index]), in_any_case)
    names[is_marked] = MISSING
    n_marked = int(is_marked[cells.codes].sum())
    if isinstance(column, Labelled):
        numbers = np.where(is_marked, np.nan, column.numbers)
        return replace(column, names=names.tolist(), numbers=numbers), n_marked
    if isinstance(column, Categories):
        return Categories(cells.codes, names.tolist()), n_marked
    return names[cells.codes], n_marked


def _value_by_spelling(values: Mapping[str, list[str]]) -> dict[str, str]:
    """Map each spelling to its value: as it is written, or else in any case."""
    pairs = [(value, value) for value in values]
    pairs += [(other, value) for value, others in values.items() for other in others]
    agreed: dict[str, str] = {}
    for spell in (tidy, lambda text: canonical(text).casefold()):
        for other, value in pairs:
            agreed.setdefault(spell(other), tidy(value))
    return agreed


def _first_reading(text: str, decimal_marks: str) -> float | None:
    """Return a cell's number under the first of these decimal marks that fits."""
    for mark in decimal_marks:
        numbers = parse([text], mark)
        if numbers is not None:
            return float(numbers[0])
    return None


def _significant_digits(text: str) -> str:
    return re.sub(r"[eE].*|\D", "", text).strip("0")
