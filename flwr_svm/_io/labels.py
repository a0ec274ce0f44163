"""Reading a column of labels, of targets or of weights."""

import re
from dataclasses import replace
from typing import cast

import numpy as np

from .._preprocessing.ambiguities import column_notes
from .._preprocessing.cells import readings, typed
from .._preprocessing.conventions import Conventions
from .._preprocessing.distinct import as_codes, respelt, without_noted_marks
from .._preprocessing.spelling import as_digit, parse, split_unit
from .._preprocessing.table import MISSING, Categories, Note, Table, TableError, tidy
from .._utils.typing import Array

_ZERO = re.compile(r"[-+]?(?:0+[.,]?0*|[.,]0+)(?:[eE][-+]?\d+)?")


def label_cells(
    table: Table, name: str, as_text: bool
) -> tuple[Categories, list[Note]]:
    """Return a label column's cells, with every missing one empty."""
    alone = respelt(table.without(table.columns.keys() - {name}))
    notes = list(alone.notes[len(table.notes) :])
    cells = without_noted_marks(alone, name, notes, keep="." if as_text else "")
    return cells, notes


def unlabelled(cells: Categories) -> Array:
    return np.asarray(np.array([t == MISSING for t in cells.names], bool)[cells.codes])


def check_marks(table: Table, name: str, cells: Categories, as_text: bool) -> None:
    """Refuse a mark for all columns, such as 0, that seems to empty real labels."""
    rules = table.conventions
    if not rules.missing:
        return
    unmarked = replace(table, conventions=replace(rules, missing=()))
    given, _ = label_cells(unmarked, name, as_text)
    is_marked = unlabelled(cells) & ~unlabelled(given)
    others = [as_digit(text) for text in cells.counts()]
    numbers = parse(others, ".")
    for mark, count in given[is_marked].counts().items():
        own = parse([as_digit(mark)], ".")
        is_class = len(others) < 2 or (own is not None and own[0] == 0)
        if own is not None and numbers is not None and len(numbers):
            is_class |= numbers.min() <= own[0] <= numbers.max() + 1
        if is_class:
            raise TableError(
                f"{table.source}: the option `missing` has {mark!r} for all columns, "
                f"but that is also the label {name!r} of {count:,} row(s). Name each "
                f"column in which it marks a missing value, as in "
                f"`missing` COLUMN={mark}",
                f"a mark for missing values is also a value of its label {name!r}; "
                "name the mark's columns, as in COLUMN=MARK",
                column=name,
            )


def _check_filled(table: Table, name: str, cells: Categories) -> None:
    if (rows := table.row_numbers[unlabelled(cells)]).size:
        way_out = ", or leave them out with the option `skip-unlabelled`"
        has_some = len(rows) < len(table)
        raise TableError(
            f"{table.source}: the label {name!r} is missing in {len(rows):,} row(s), "
            f"first in row {rows[0]}, but every row needs one. Fill them in"
            f"{way_out if has_some else ''}.",
            f"the label {name!r} is missing in some of its rows",
            column=name,
            suggestion={"skip-unlabelled": []} if has_some else None,
        )


def as_values(table: Table, name: str, cells: Categories) -> tuple[Array, list[Note]]:
    """Return the numbers of a target, and any notes on them."""
    _check_filled(table, name, cells)
    alone = replace(table, columns={name: cells}, notes=(), conventions=Conventions())
    alone = typed(alone, numeric=[name])
    return cast(Array, alone.columns[name]), [*alone.notes, *column_notes(alone)]


def has_zero_weight(table: Table, name: str) -> Array:
    """Tell which rows have the weight zero, each by its own cell alone."""
    cells, _ = label_cells(table, name, as_text=False)
    numbers = (split_unit(tidy(as_digit(text)))[0] for text in cells.names)
    is_zero = np.array([bool(_ZERO.fullmatch(text)) for text in numbers], bool)
    return np.asarray(is_zero[cells.codes])


def as_weights(table: Table, name: str) -> Array:
    cells, _ = label_cells(table, name, False)
    weights = np.where(unlabelled(cells), -1.0, 0.0)
    if not weights.any():
        weights, _ = as_values(table, name, cells)
    if (rows := table.row_numbers[weights < 0]).size:
        raise TableError(
            f"{table.source}: the weight {name!r} is missing or negative in "
            f"{len(rows):,} row(s), first in row {rows[0]}. Give each row zero or "
            "more.",
            f"the weight {name!r} is missing or negative in some of its rows",
            column=name,
        )
    return weights


def as_labels(table: Table, name: str, cells: Categories, as_text: bool) -> Array:
    """Return labels as whole numbers if they are all such, or else as strings."""
    _check_filled(table, name, cells)
    used, codes = np.unique(cells.codes, return_inverse=True)
    cells = as_codes(Categories(codes, [cells.names[code] for code in used]))
    n_classes = len(cells.present())
    if n_classes > max(20, len(table) / 2) or n_classes == len(table) >= 10:
        raise TableError(
            f"{table.source}: the label {name!r} has {n_classes:,} different values in "
            f"{len(table):,} rows, but a classifier needs classes that recur. Choose "
            "another column, bin this one, or set `estimator` to SVR.",
            f"its label {name!r} has too many different values",
            column=name,
        )
    text = np.array(cells.names, object)[cells.codes]  # Rows share each string.
    found = readings(cells, table.decimal)
    if as_text or not found or any(re.match(r"0\d", label) for label in cells.names):
        return text
    # A label such as 1,000 is a 1 with idle zeros: classes do not run to thousands.
    numbers = min(found.values(), key=lambda reading: np.abs(reading).sum())
    is_whole = (np.abs(numbers) < 2**53).all() and not (numbers % 1).any()
    return numbers.astype(np.int64) if is_whole else text
