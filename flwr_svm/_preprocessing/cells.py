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
from .mixed_columns import check_categories, fits_by_mark
from .problems import joined
from .spelling import (
    MAX_FEATURE_VALUE,
    STORED,
    as_digit,
    canonical,
    parse_by_mark,
    split_unit,
    unit_key,
)
from .table import (
    MAX_QUOTED,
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
    """Make each column numbers or categories, or raise with all problems.

    Parameters
    ----------
    table : Table
    categorical, numeric : collection of str, default=()
        The columns that must have that type. The others are typed by their cells.

    Returns
    -------
    table : Table
    """
    table, problems = typed_where_possible(table, categorical, numeric)
    if problems:
        raise joined(problems)
    return table


def typed_where_possible(
    table: Table, categorical: Collection[str] = (), numeric: Collection[str] = ()
) -> tuple[Table, list[TableError]]:
    """Return the columns that `typed` can type, and a problem for each other one."""
    table = respelt(table)
    lenient = set(match_names(table.conventions.numeric, table.columns).values())
    typer = _ColumnTyper(table, set(categorical), set(numeric) | lenient, lenient)
    columns: dict[str, Column] = {}
    problems = []
    for name in table.columns:
        try:
            columns[name] = typer.column(name)
        except TableError as error:
            problems.append(error)
    for name in list(columns):
        try:
            columns[name] = typer.with_settled_mark(name, columns[name])
            _check_finite(table, name, columns[name])
        except TableError as error:
            problems.append(error)
            del columns[name]
    for problem in typer.mixed_mark_errors(columns):
        problems.append(problem)
        columns.pop(str(problem.column), None)
    units = {**table.units, **typer.units}
    table = replace(table, columns=columns, units=units, is_typed=True)
    return table.noting(typer.notes), problems


def as_categories(column: Column) -> Categories:
    """Read each cell as text, with no regard to the others."""
    if isinstance(column, Categories):
        return column
    return spelt(distinct(column), canonical)


def as_numbers_by_cell(table: Table, name: str) -> Array:
    """Read each cell of a column as a number, with no regard to the others.

    Without `decimal`, a cell that either mark could read, such as 1.234, counts only
    if it has the usual mark: a comma in files with semicolons, else a point. Of the
    units, only a percent sign is taken off, since the others may differ between cells.

    Parameters
    ----------
    table : Table
    name : str

    Returns
    -------
    numbers : ndarray of shape (n_samples,)
        NaN where a cell is no finite number.
    """
    column = table.columns[name]
    if isinstance(column, Labelled):
        numbers = column.as_numbers()
    elif isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        numbers = column.astype(np.float64)
    else:
        cells = distinct(column)
        values = [_cell_number(text, table) for text in cells.names]
        numbers = np.array(values, np.float64)[cells.codes]
    return np.where(np.isfinite(numbers), numbers, np.nan)


def label_codes(labels: Array, classes: Array) -> Array:
    """Find each label among the classes, however it is spelt.

    Parameters
    ----------
    labels : ndarray of shape (n_samples,)
    classes : ndarray of shape (n_classes,)

    Returns
    -------
    codes : ndarray of shape (n_samples,)
        Indices into `classes`, and -1 for a label that is not there.
    """
    known = spelt(as_categories(classes), as_digit)
    given = spelt(as_categories(labels), as_digit)
    places = {text: place for place, text in enumerate(known.as_text())}
    places.pop(MISSING, None)
    codes = np.array([places.get(text, -1) for text in given.names], int)
    return np.asarray(codes[given.codes])


def readings(cells: Categories, decimal: str | None) -> dict[str, Array]:
    """Return the column's numbers under each decimal mark that fits all its cells."""
    by_mark = parse_by_mark(cells.names, decimal)
    return {mark: numbers[cells.codes] for mark, numbers in by_mark.items()}


def _cell_number(text: str, table: Table) -> float:
    text = as_digit(text.removesuffix("%").strip())
    by_mark = parse_by_mark([text], table.decimal)
    values = {float(numbers[0]) for numbers in by_mark.values()}
    if len(values) == 1:
        return values.pop()
    if values and table.usual_decimal in text:
        return float(by_mark[table.usual_decimal][0])
    return np.nan


@dataclass
class _ColumnTyper:
    """Types the columns of one table, which tell one another the decimal mark.

    Attributes
    ----------
    table : Table
    categorical, numeric : set of str
        The columns that must have that type.
    lenient : set of str
        The numeric columns in which any other cell counts as missing.
    notes : list of Note
    units : dict of str to str
        The unit that was taken off each column.
    marks : dict of str to str
        The decimal mark of each column that only one mark fits.
    undecided : dict
        The columns that the two marks read differently, with both readings.
    """

    table: Table
    categorical: set[str]
    numeric: set[str]
    lenient: set[str]
    notes: list[Note] = field(default_factory=list)
    units: dict[str, str] = field(default_factory=dict)
    marks: dict[str, str] = field(default_factory=dict)
    undecided: dict[str, dict[str, Array]] = field(default_factory=dict)

    def column(self, name: str) -> Column:
        """Type one column. Its decimal mark may have yet to be settled."""
        table = self.table
        column = table.columns[name]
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
        by_mark = readings(cells, table.decimal)
        if not by_mark:
            bare = self._without_unit(name, cells)
            if name in self.lenient:
                bare = self._without_words(name, bare)
            if bare is not cells:
                by_mark = readings(bare, table.decimal)
            if not by_mark:
                check_categories(
                    table, name, bare, must_be_numeric=name in self.numeric
                )
                return as_codes(cells)
        elif name not in self.numeric and self._note_if_codes(name, cells):
            return as_codes(cells)

        if len(by_mark) == 1:
            self.marks[name] = next(iter(by_mark))
        elif not np.array_equal(by_mark["."], by_mark[","], equal_nan=True):
            self.undecided[name] = by_mark
        return next(iter(by_mark.values()))

    def with_settled_mark(self, name: str, column: Column) -> Column:
        """Settle a column such as 1.234, which either decimal mark can read."""
        if name not in self.undecided:
            return column
        table = self.table
        by_mark = self.undecided[name]
        proven = set(self.marks.values())
        if len(proven) == 1:
            return by_mark[proven.pop()]
        index = int((np.abs(by_mark["."] - by_mark[","]) > 0).argmax())
        cells = distinct(table.columns[name])
        cell = cells.names[cells.codes[index]]
        # Only semicolons suggest a locale in which a point groups thousands.
        if not proven and "." in cell and table.delimiter != ";":
            return by_mark["."]
        raise TableError(
            f"{table.source}, row {table.row_numbers[index]}: column {name!r} holds an "
            f"ambiguous number, {cell!r}, which is {by_mark['.'][index]:g} or "
            f"{by_mark[','][index]:g}. Set the option `decimal` to '.' or ','.",
            f"its column {name!r} holds an ambiguous number, so it must set decimal",
            column=name,
        )

    def mixed_mark_errors(self, columns: dict[str, Column]) -> list[TableError]:
        """Return an error for each column in which 1,3 may be a list, not a number."""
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
        advice = (
            "If its cells are lists, put the column under the option `categorical`, "
            "and if they are numbers, under `numeric`"
        )
        return [
            self.table.ambiguity(name, fact, advice)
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

    def _note_if_codes(self, name: str, cells: Categories) -> bool:
        """Tell whether two numbers differ only in leading zeros, and note it if so."""
        if not re.search(r"\n0\d", "\n" + "\n".join(cells.names)):
            return False
        seen: dict[str, str] = {}
        for text in filter(None, cells.names):
            other = seen.setdefault(re.sub(r"^0+(?=\d)", "", text), text)
            if other != text:
                fact = "is read as codes, since two of its values would be one number"
                advice = "If it holds numbers, list it under the option `numeric`"
                detail = f", {other!r} and {text!r}"
                self.notes.append(self.table.advice(name, fact, advice, detail))
                return True
        return False

    def _without_unit(self, name: str, cells: Categories) -> Categories:
        """Take off a unit that all cells have or, in a numeric column, most that do."""
        pairs = list(map(split_unit, cells.names))
        keys = [unit_key(unit) if unit else "" for _, unit in pairs]
        counts: Counter[str] = Counter()
        for key, text, count in zip(
            keys, cells.names, cells.counts_by_code(), strict=True
        ):
            if text and count and (key or name not in self.numeric):
                counts[key] += count
        if not any(counts) or (len(counts) > 1 and name not in self.lenient):
            return cells
        usual_key = counts.most_common(1)[0][0]
        _, unit = pairs[keys.index(usual_key)]
        self.units[name] = unit
        fact = "is read as numbers"
        self._note(
            name, f"{fact}, in {unit}.", f"{fact}, in one unit", is_reported=False
        )
        names = [
            number if key == usual_key else text
            for text, (number, _), key in zip(cells.names, pairs, keys, strict=True)
        ]
        return Categories(cells.codes, names)

    def _without_words(self, name: str, cells: Categories) -> Categories:
        """Empty the cells that are no number, with a note."""
        fits, mark = fits_by_mark(cells, self.table.decimal)
        is_word = ~fits[mark] & np.array(list(map(bool, cells.names)))
        rows = np.flatnonzero(is_word[cells.codes])
        if not len(rows):
            return cells
        self._note(
            name,
            f"has {len(rows):,} cell(s) that are no number and count as missing, such "
            f"as {cells.names[cells.codes[rows[0]]][:MAX_QUOTED]!r} in row "
            f"{self.table.row_numbers[rows[0]]}.",
            "has cells that are no number and count as missing",
        )
        pairs = zip(cells.names, fits[mark], strict=True)
        return Categories(
            cells.codes, [text if fit else MISSING for text, fit in pairs]
        )


def _has_stored_fractions(column: Column) -> bool:
    return any(text.startswith(STORED) for text in distinct(column).names)


def _check_finite(table: Table, name: str, column: Column) -> None:
    if isinstance(column, Categories):
        return
    is_too_large = np.abs(column) > MAX_FEATURE_VALUE
    if is_too_large.any():
        row = table.row_numbers[is_too_large.argmax()]
        raise TableError(
            f"{table.source}, row {row}: column {name!r} holds infinity or a number "
            "beyond 1e150, but features must be finite. Correct or empty the cell.",
            f"its column {name!r} holds infinity or a number beyond 1e150",
            column=name,
        )
