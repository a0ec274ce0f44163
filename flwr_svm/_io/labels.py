"""Reading a column of labels, of targets or of weights."""

import re
from dataclasses import replace
from typing import cast

import numpy as np

from .._preprocessing.ambiguities import column_notes
from .._preprocessing.cells import readings, typed
from .._preprocessing.conventions import Conventions
from .._preprocessing.distinct import as_codes, respelt, without_noted_marks
from .._preprocessing.spelling import MAX_EXACT_INTEGER, as_digit, parse, split_unit
from .._preprocessing.table import MISSING, Categories, Note, Table, TableError, tidy
from .._utils.typing import Array

_USUAL_MAX_CLASSES = 20  # More classes than this must have two rows each, on average.
_MIN_ROWS_TO_RECUR = 10  # Among so many rows, some class must recur.
_ZERO = re.compile(r"[-+]?(?:0+[.,]?0*|[.,]0+)(?:[eE][-+]?\d+)?")


def label_cells(
    table: Table, name: str, as_text: bool
) -> tuple[Categories, list[Note]]:
    """Return a column's cells, with every missing one empty, and any notes on them.

    With `as_text`, a full stop is a value and not a mark.
    """
    alone = respelt(table.without(table.columns.keys() - {name}))
    notes = list(alone.notes[len(table.notes) :])
    cells = without_noted_marks(alone, name, notes, keep="." if as_text else "")
    return cells, notes


def is_empty(cells: Categories) -> Array:
    """Tell for each row whether its cell is missing."""
    is_missing = np.array([text == MISSING for text in cells.names], bool)
    return np.asarray(is_missing[cells.codes])


def check_marks(table: Table, name: str, cells: Categories, as_text: bool) -> None:
    """Refuse a mark for all columns, such as 0, that seems to empty real labels."""
    rules = table.conventions
    if not rules.missing:
        return
    unmarked = replace(table, conventions=replace(rules, missing=()))
    given, _ = label_cells(unmarked, name, as_text)
    is_marked = is_empty(cells) & ~is_empty(given)
    classes = [as_digit(text) for text in cells.counts()]
    class_numbers = parse(classes, ".")
    for mark, count in given[is_marked].counts().items():
        if len(classes) < 2 or _is_among_codes(mark, class_numbers):
            raise TableError(
                f"{table.source}: the option `missing` has {mark!r} for all columns, "
                f"but that is also the label {name!r} of {count:,} row(s). Name each "
                f"column in which it marks a missing value, as in "
                f"`missing` COLUMN={mark}",
                f"a mark for missing values is also a value of its label {name!r}; "
                "name the mark's columns, as in COLUMN=MARK",
                column=name,
            )


def as_labels(table: Table, name: str, cells: Categories, as_text: bool) -> Array:
    """Return class labels, as whole numbers if they are all such, or else as strings.

    Parameters
    ----------
    table : Table
        The rows that the labels belong to.
    name : str
        Name of the label column.
    cells : Categories
        The column, from `label_cells`.
    as_text : bool
        Whether the labels are strings in any case.

    Returns
    -------
    y : ndarray of shape (n_samples,)
    """
    _check_filled(table, name, cells)
    cells = as_codes(cells.without_unused())
    n_classes = len(cells.present())
    has_too_many = n_classes > max(_USUAL_MAX_CLASSES, len(table) / 2)
    if has_too_many or n_classes == len(table) >= _MIN_ROWS_TO_RECUR:
        raise TableError(
            f"{table.source}: the label {name!r} has {n_classes:,} different values in "
            f"{len(table):,} rows, but a classifier needs classes that recur. Choose "
            "another column, bin this one, or set `estimator` to SVR.",
            f"its label {name!r} has too many different values",
            column=name,
        )
    by_mark = readings(cells, table.decimal)
    has_leading_zeros = any(re.match(r"0\d", label) for label in cells.names)
    if as_text or not by_mark or has_leading_zeros:
        return cells.as_text()
    # A label such as 1,000 is a 1 with idle zeros: classes do not run to thousands.
    numbers = min(by_mark.values(), key=lambda reading: np.abs(reading).sum())
    is_whole = (np.abs(numbers) < MAX_EXACT_INTEGER).all() and not (numbers % 1).any()
    return numbers.astype(np.int64) if is_whole else cells.as_text()


def as_values(table: Table, name: str, cells: Categories) -> tuple[Array, list[Note]]:
    """Return the numbers of a regression target, and any notes on them."""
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
    """Return a column of sample weights, and refuse a missing or negative one."""
    cells, _ = label_cells(table, name, as_text=False)
    is_invalid = is_empty(cells)
    if not is_invalid.any():
        weights, _ = as_values(table, name, cells)
        is_invalid = weights < 0
    if is_invalid.any():
        rows = table.row_numbers[is_invalid]
        raise TableError(
            f"{table.source}: the weight {name!r} is missing or negative in "
            f"{len(rows):,} row(s), first in row {rows[0]}. Give each row zero or "
            "more.",
            f"the weight {name!r} is missing or negative in some of its rows",
            column=name,
        )
    return weights


def _is_among_codes(mark: str, class_numbers: Array | None) -> bool:
    """Tell whether a mark is 0, or a number that continues those of the classes."""
    parsed = parse([as_digit(mark)], ".")
    if parsed is None:
        return False
    if parsed[0] == 0:
        return True
    if class_numbers is None:
        return False
    return bool(class_numbers.min() <= parsed[0] <= class_numbers.max() + 1)


def _check_filled(table: Table, name: str, cells: Categories) -> None:
    rows = table.row_numbers[is_empty(cells)]
    if not len(rows):
        return
    advice = "Fill them in"
    suggestion: dict[str, list[str]] = {}
    if len(rows) < len(table):
        advice += ", or leave them out with the option `skip-unlabelled`"
        suggestion["skip-unlabelled"] = []
    raise TableError(
        f"{table.source}: the label {name!r} is missing in {len(rows):,} row(s), "
        f"first in row {rows[0]}, but every row needs one. {advice}.",
        f"the label {name!r} is missing in some of its rows",
        column=name,
        suggestion=suggestion,
    )
