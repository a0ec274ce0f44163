"""Giving each column one type: numbers or categories."""

import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from .._utils.typing import Array
from .ambiguities import partial_labels_error
from .distinct import as_codes, distinct, respelt, spelt, without_noted_marks
from .ids import is_anonymous
from .problems import joined
from .spelling import (
    DATE,
    DURATION,
    NUMBERS,
    STORED,
    TIME,
    as_digit,
    canonical,
    is_number,
    parse,
    split_unit,
    under,
    unit_key,
)
from .table import (
    MISSING,
    Categories,
    Column,
    Labelled,
    Note,
    Table,
    TableError,
    check_names,
    match_names,
    tidy,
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
    table, problems = typed_where_possible(table, categorical, numeric)
    if problems:
        raise joined(problems)
    return table


def typed_where_possible(
    table: Table, categorical: Collection[str] = (), numeric: Collection[str] = ()
) -> tuple[Table, list[TableError]]:
    """Return the columns that can be typed, and a problem for each of the others."""
    table = respelt(table)
    lenient = {*match_names(table.conventions.numeric, table.columns).values()}
    typing = _Typing(table, {*categorical}, {*numeric} | lenient, lenient)
    columns: dict[str, Column] = {}
    problems = []
    for name in table.columns:
        try:
            columns[name] = typing.column(name)
        except TableError as error:
            problems.append(error)
    for name in list(columns):
        try:
            columns[name] = _finite(table, name, typing.settled(name, columns[name]))
        except TableError as error:
            problems.append(error)
            del columns[name]
    for problem in typing.mixed_marks(columns):
        problems.append(problem)
        columns.pop(str(problem.column), None)
    units = {**table.units, **typing.units}
    table = replace(table, columns=columns, units=units, is_typed=True)
    return table.noting(typing.notes), problems


def as_categories(column: Column) -> Categories:
    """Read each cell as text, with no regard to the others."""
    if isinstance(column, Categories):
        return column
    return spelt(distinct(column), canonical)


def as_numbers_by_cell(table: Table, name: str) -> Array:
    """Read each cell with no regard to the others; NaN where it is no number.

    Without `decimal`, a cell that either mark could read, such as 1.234, counts only
    if it has the usual mark: a comma in files with semicolons, else a point. Of the
    units, only a percent sign is taken off, since no cell can vouch for the others'.
    """
    column = table.columns[name]
    if isinstance(column, Labelled):
        numbers = column.numbers[column.codes]
    elif isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        numbers = column.astype(np.float64)
    else:
        cells = spelt(distinct(column), lambda t: as_digit(t.removesuffix("%").strip()))
        usual = "," if table.delimiter == ";" else "."
        numbers = np.full(len(cells.names), np.nan)
        for index, text in enumerate(cells.names):
            found = {
                m: n[0]
                for m in table.decimal or ".,"
                if (n := parse([text], m)) is not None
            }
            if len(set(found.values())) == 1:
                numbers[index] = next(iter(found.values()))
            elif found and usual in text:
                numbers[index] = found[usual]
        numbers = numbers[cells.codes]
    return np.where(np.isfinite(numbers), numbers, np.nan)


def label_codes(labels: Array, classes: Array) -> Array:
    """Return each label's index among `classes`, however it is spelt; -1 if absent."""
    public, own = (spelt(as_categories(a), as_digit) for a in (classes, labels))
    index = {public.names[code]: place for place, code in enumerate(public.codes)}
    index.pop(MISSING, None)
    return np.asarray(
        np.array([index.get(name, -1) for name in own.names], int)[own.codes]
    )


def readings(cells: Categories, decimal: str | None) -> dict[str, Array]:
    """Return the column's numbers under each decimal mark that fits all its cells."""
    found = {}
    for mark in decimal or ".,":
        if (numbers := parse(cells.names, mark)) is not None:
            found[mark] = numbers[cells.codes]
    return found


@dataclass
class _Typing:
    """The typing of one table, whose columns tell one another the decimal mark."""

    table: Table
    categorical: set[str]
    numeric: set[str]
    lenient: set[str]  # numeric, with all other cells missing
    notes: list[Note] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)
    marks: dict[str, str] = field(default_factory=dict)  # where a column proves one
    undecided: dict[str, dict[str, Array]] = field(default_factory=dict)

    def column(self, name: str) -> Column:
        table, column = self.table, self.table.columns[name]
        if name in self.categorical:
            return as_codes(without_noted_marks(table, name, self.notes, keep="."))
        if isinstance(column, Labelled):
            return self._labelled(name, column)
        if isinstance(column, np.ndarray) and column.dtype.kind == "f":
            return column
        if isinstance(column, Categories) and name not in self.numeric:
            return column
        cells = without_noted_marks(table, name, self.notes)
        if name in self.numeric:
            cells = spelt(cells, as_digit)
        if not (found := readings(cells, table.decimal)):
            bare = self._without_unit(name, cells)
            if name in self.lenient:
                bare = self._without_words(name, bare)
            if bare is cells or not (found := readings(bare, table.decimal)):
                _refuse_unless_text(table, name, bare, name in self.numeric)
                return as_codes(cells)
        elif name not in self.numeric and (pair := _two_spellings(cells)):
            fact = "is read as codes, since two of its values would be one number"
            way_out = "If it holds numbers, list it under the option `numeric`"
            self.notes.append(table.advice(name, fact, way_out, f", {pair}"))
            return as_codes(cells)
        if len(found) == 1:
            self.marks[name] = next(iter(found))
        elif not np.array_equal(found["."], found[","], equal_nan=True):
            self.undecided[name] = found
        return next(iter(found.values()))

    def settled(self, name: str, column: Column) -> Column:
        """Settle a column such as 1.234, which either decimal mark can read."""
        if (found := self.undecided.get(name)) is None:
            return column
        table, marks = self.table, {*self.marks.values()}
        if len(marks) == 1:
            return found[marks.pop()]
        index = int((np.abs(found["."] - found[","]) > 0).argmax())
        cells = distinct(table.columns[name])
        cell = cells.names[cells.codes[index]]
        # Only semicolons suggest a locale in which a point groups thousands.
        if not marks and "." in cell and table.delimiter != ";":
            return found["."]
        raise TableError(
            f"{table.source}, row {table.row_numbers[index]}: column {name!r} holds an "
            f"ambiguous number, {cell!r}, which is {found['.'][index]:g} or "
            f"{found[','][index]:g}. Set the option `decimal` to '.' or ','.",
            f"its column {name!r} holds an ambiguous number, so it must set decimal",
            column=name,
        )

    def mixed_marks(self, columns: dict[str, Column]) -> list[TableError]:
        """Refuse the columns whose commas may part the ticked boxes of a form."""
        commas = {name for name, mark in self.marks.items() if mark == ","}
        if self.table.decimal or not commas - self.numeric:
            return []
        if not any(
            isinstance(column, np.ndarray) and (column % 1 > 0).any()
            for name, column in columns.items()
            if name not in commas and name not in self.undecided
        ):
            return []
        fact = "seems to have decimal commas, though other columns have points"
        way_out = (
            "If its cells are lists, put the column under the option `categorical`, "
            "and if they are numbers, under `numeric`"
        )
        return [
            self.table.ambiguity(name, fact, way_out)
            for name in sorted(commas - self.numeric)
            if not _has_stored_fractions(self.table.columns[name])
        ]

    def _note(self, name: str, fact: str, safe: str, is_reported: bool = True) -> None:
        self.notes.append(self.table.note(name, fact, safe, is_reported))

    def _labelled(self, name: str, column: Labelled) -> Column:
        """Take value labels if every value has one, and else the numbers."""
        used = column.used_codes()
        has_label = column.has_label[used]
        if name in self.numeric or not has_label.any():
            return column.as_numbers()
        if has_label.all():
            return Categories(column.codes, column.names)
        # A rating scale has no gaps, and often labels at its ends alone. An end beside
        # another label may be no part of it, as in 5 for "worst" and 6 for "unsure".
        has_gaps = (np.diff(column.numbers[used]) != 1).any()
        if not has_gaps and has_label[[0, -1]].all() and not has_label[[1, -2]].any():
            fact = "is read as numbers, since it is a scale with labels at its ends"
            self._note(name, f"{fact}.", fact, is_reported=False)
            return column.as_numbers()
        if self.table.is_pending:  # The study may yet mark the labelled codes missing.
            return column
        raise partial_labels_error(self.table, name, column)

    def _without_unit(self, name: str, cells: Categories) -> Categories:
        """Take off a unit that all cells have or, in a numeric column, most that do."""
        pairs = list(map(split_unit, cells.names))
        keys = [unit and unit_key(unit) for _, unit in pairs]
        counts: Counter[str] = Counter()
        for key, text, n in zip(keys, cells.names, _counts(cells), strict=True):
            if text and n and (key or name not in self.numeric):
                counts[key] += n
        if not any(counts) or (len(counts) > 1 and name not in self.lenient):
            return cells
        key = counts.most_common(1)[0][0]
        unit = self.units[name] = pairs[keys.index(key)][1]
        fact = "is read as numbers"
        self._note(name, f"{fact}, in {unit}.", f"{fact}, in one unit", False)
        names = [
            number if own == key else text
            for text, (number, _), own in zip(cells.names, pairs, keys, strict=True)
        ]
        return Categories(cells.codes, names)

    def _without_words(self, name: str, cells: Categories) -> Categories:
        fits, mark = _fits(cells, self.table.decimal)
        is_other = ~fits[mark] & np.array(list(map(bool, cells.names)))
        if not (rows := np.flatnonzero(is_other[cells.codes])).size:
            return cells
        self._note(
            name,
            f"has {len(rows):,} cell(s) that are no number and count as missing, such "
            f"as {cells.names[cells.codes[rows[0]]][:60]!r} in row "
            f"{self.table.row_numbers[rows[0]]}.",
            "has cells that are no number and count as missing",
        )
        pairs = zip(cells.names, fits[mark], strict=True)
        return Categories(cells.codes, [t if fit else MISSING for t, fit in pairs])


def _has_stored_fractions(column: Column) -> bool:
    return any(text.startswith(STORED) for text in distinct(column).names)


def _counts(cells: Categories) -> Array:
    return np.bincount(cells.codes, minlength=len(cells.names))


def _fits(cells: Categories, decimal: str | None) -> tuple[dict[str, Array], str]:
    """Tell which cells each decimal mark can read, and which mark reads most."""
    fits = {
        m: np.array([bool(NUMBERS[m].fullmatch(t)) for t in under(m, cells.names)])
        for m in ".,"
    }
    return fits, decimal or max(fits, key=lambda m: _counts(cells)[fits[m]].sum())


def _two_spellings(cells: Categories) -> str | None:
    """Find two cells that differ only in leading zeros, as codes may."""
    if not re.search(r"\n0\d", "\n" + "\n".join(cells.names)):
        return None
    seen: dict[str, str] = {}
    for text in filter(None, cells.names):
        if (other := seen.setdefault(re.sub(r"^0+(?=\d)", "", text), text)) != text:
            return f"{other!r} and {text!r}"
    return None


def _finite(table: Table, name: str, column: Column) -> Column:
    if isinstance(column, np.ndarray) and (np.abs(column) > 1e150).any():
        row = table.row_numbers[(np.abs(column) > 1e150).argmax()]
        raise TableError(
            f"{table.source}, row {row}: column {name!r} holds infinity or a number "
            "beyond 1e150, but features must be finite. Correct or empty the cell.",
            f"its column {name!r} holds infinity or a number beyond 1e150",
            column=name,
        )
    return column


def _refuse_unless_text(table: Table, name: str, cells: Categories, must: bool) -> None:
    """Raise if a column that is not all numbers is no column of categories either."""
    counts = _counts(cells)
    is_filled = np.array([bool(text) for text in cells.names])

    def fail(culprits: Array, rule: str, suggestion: str | None = None) -> TableError:
        if not must and is_anonymous(name, cells):  # or else this way out would fail
            rule += " If it holds codes, list it under `categorical`."
        index = culprits[cells.codes].argmax()
        cell = repr(cells.names[cells.codes[index]][:60])
        return TableError(
            f"{table.source}, row {table.row_numbers[index]}: column {name!r} holds "
            f"{cell}, {rule}",
            f"its column {name!r} holds neither plain numbers nor categories",
            column=name,
            suggestion={suggestion: [name]} if suggestion else None,
        )

    def where(flags: list[Any]) -> Array:
        return np.asarray(np.array(list(map(bool, flags))) & is_filled)

    def is_most(flags: Array) -> bool:
        return bool(2 * counts[flags].sum() >= max(1, counts[is_filled].sum()))

    fits, mark = _fits(cells, table.decimal)
    numbers = fits["."] | fits[","]
    # A few words can fill most cells of a numeric column, as "<5" does in lab results.
    has_many_numbers = numbers.sum() >= max(3, 0.7 * is_filled.sum())
    if must or is_most(numbers) or has_many_numbers:
        strays = is_filled & ~fits[mark]
        if (strays == (strays & numbers)).all():
            rule = f"but the decimal mark here is {mark!r}. Use one mark throughout."
            raise fail(strays, rule)
        rule = "but must hold numbers. Correct or empty the cell, or list"
        if must:
            raise fail(strays, f"{rule} its value under the option `missing`.")
        raise fail(
            strays,
            f"{rule} the column under the option `numeric`, which makes such cells "
            "missing.",
            "numeric",
        )
    way_out = "Convert it, or list it under the option `drop`."
    rule = f"but a column must hold plain numbers or categories. {way_out}"
    if is_most(found := where([DATE.fullmatch(t) for t in cells.names])):
        raise fail(found, f"a date, {rule}", "drop")
    is_titre = all(text.startswith("1:") for text in filter(None, cells.names))
    found = where([TIME.fullmatch(t) or DURATION.fullmatch(t) for t in cells.names])
    has_unit = where([split_unit(t)[1] for t in cells.names])
    if is_most(found & ~has_unit) and not is_titre:
        raise fail(found, f"a time, {rule}", "drop")
    if is_most(has_unit):
        is_one = len({unit_key(split_unit(t)[1]) for t in cells.names} - {""}) == 1
        bare = any(map(is_number, cells.names))
        raise fail(
            has_unit,
            "a number with a unit, but not all its cells have that unit. Convert them, "
            "or list the column under the option `drop`, or under `numeric`, "
            "which makes words and other units missing"
            f"{' and takes bare numbers as they are' if bare else ''}.",
            "numeric" if is_one else "drop",
        )
