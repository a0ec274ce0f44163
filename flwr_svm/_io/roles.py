"""Which of a file's columns is the label, which are features, and which are neither."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from .._preprocessing.ambiguities import (
    ambiguities,
    column_notes,
    compound_error,
    n_missing,
    twin_error,
)
from .._preprocessing.cells import as_categories, typed_where_possible
from .._preprocessing.distinct import distinct
from .._preprocessing.ids import check_anonymous, is_numeric_code, is_numeric_id
from .._preprocessing.sentinels import sentinel_error
from .._preprocessing.table import (
    UNNAMED,
    Categories,
    Labelled,
    Note,
    Table,
    TableError,
    check_marked_columns,
    is_implied,
)
from .._utils.typing import Array
from .labels import (
    as_labels,
    as_values,
    as_weights,
    check_marks,
    has_zero_weight,
    is_empty,
    label_cells,
)

_PERSON = "each row's person"
_MAX_STRAY_SHARE = 0.2  # of rows, that a nameless column of mere notes fills


@dataclass
class Examined:
    """A file as training would take it. It can be used if there are no problems.

    Attributes
    ----------
    table : Table
        The features, with all notes.
    y : ndarray of shape (n_samples,)
    label : str
        Name of the label column, as the file spells it.
    names : list of str
        All the file's columns.
    n_unlabelled : int
        Number of rows without a label.
    problems : list of TableError
    dropped : set of str
        The dropped columns that the file has, as the user spelt them.
    left_out : dict of str to str
        The columns that are no features, each with the reason.
    """

    table: Table
    y: Array
    label: str
    names: list[str]
    n_unlabelled: int = 0
    problems: list[TableError] = field(default_factory=list)
    dropped: set[str] = field(default_factory=set)
    left_out: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Target:
    """The columns of the label and the weights, and how the label is to be read.

    Attributes
    ----------
    label : str
    skip_unlabelled : bool
        Whether to leave out the rows that have no label.
    is_number : bool
        Whether the label is a regression target.
    is_optional : bool
        Whether the label may be absent, as for `OneClassSVM`. Training then ignores it.
    weight : str
        Empty if the rows have no weights.
    """

    label: str
    skip_unlabelled: bool = False
    is_number: bool = False
    is_optional: bool = False
    weight: str = ""


def split_off_label(
    table: Table, target: Target, is_training: bool = False
) -> Examined:
    """Read a table's label column, and leave the other columns untyped.

    Parameters
    ----------
    table : Table
        If its `categorical` names the label, that keeps its spelling.
    target : Target
    is_training : bool, default=False
        Whether the rows are for training, which ignores an optional label.

    Returns
    -------
    found : Examined
    """
    if target.is_optional and (is_training or table.spelling(target.label) is None):
        return _without_labels(table, target, is_training)
    names = list(table.columns)
    label = table.find(target.label, "to use as the label")
    as_text = label in map(table.spelling, table.categorical)
    may_be_ambiguous = label in table.explicitly_typed or table.is_pending
    cells, notes = label_cells(table, label, as_text)
    check_marks(table, label, cells, as_text)
    table = replace(table.without({label}), label=label).noting(notes)

    is_unlabelled = is_empty(cells)
    n_unlabelled = int(is_unlabelled.sum())
    if target.skip_unlabelled and 0 < n_unlabelled < len(table):
        note = Note(
            f"{table.source}: left out {n_unlabelled:,} row(s) without a label, the "
            f"first at row {table.row_numbers[is_unlabelled][0]}.",
            "rows without a label were left out",
            label,
        )
        table = table[~is_unlabelled].noting([note])
        cells = cells[~is_unlabelled]

    found = Examined(table, np.empty(0), label, names, n_unlabelled)
    try:
        if target.is_number:
            found.y, notes = as_values(table, label, cells)
            found.table = table.noting(notes)
            ambiguity = sentinel_error(table, label, found.y)
        else:
            found.y = as_labels(table, label, cells, as_text)
            ambiguity = twin_error(table, label, set(found.y.tolist()))
        if ambiguity and not may_be_ambiguous:
            found.problems.append(ambiguity)
    except TableError as error:
        found.problems.append(error)
    return found


def examine(table: Table, target: Target, drop: Sequence[str]) -> Examined:
    """Type a file's features, leave out its ids, and gather all that is wrong.

    Parameters
    ----------
    table : Table
        All the file's columns, untyped.
    target : Target
    drop : sequence of str
        Columns to leave out. The table need not have them.

    Returns
    -------
    found : Examined
    """
    check_marked_columns(table, drop)
    if target.weight:
        table = _without_weightless(table, target.weight)
    found = split_off_label(table, target, is_training=True)
    if target.weight:
        _read_weights(found, target.weight)
    _leave_out_dropped(found, table, drop)
    _leave_out_unnamed(found)
    people = table.people
    if people and not people.is_assumed:
        found.left_out[people.column] = _PERSON

    texts = _find_columns(found, table, table.categorical, "categorical")
    numbers = _find_columns(found, table, table.conventions.numeric, "numeric")
    rules = replace(table.conventions, numeric=tuple(sorted(numbers)))
    features = replace(found.table.without(found.left_out), conventions=rules)
    found.table, problems = typed_where_possible(features, texts)
    found.problems += problems
    if not table.is_sparse:
        _sort_out_ids(found, texts | numbers)
    if people and people.column not in {found.label, *texts, *numbers}:
        found.left_out.setdefault(people.column, _PERSON)

    features = found.table.without(found.left_out)
    if not len(features):  # All rows have the weight zero.
        found.table = replace(features, notes=())
        return found
    errors = [] if features.is_pending else list(ambiguities(features))
    found.problems += errors
    unambiguous = features.without({str(error.column) for error in errors})
    found.table = features.noting(column_notes(unambiguous))
    if not found.problems:
        _check_any_feature(found)
    return found


def _without_labels(table: Table, target: Target, is_training: bool) -> Examined:
    """Give every row the empty label, and note a label that was named but is absent."""
    names = list(table.columns)
    label = table.spelling(target.label) or ""
    if not label and target.label != "label":
        fact = f"has no column {target.label!r}, so its rows have no labels"
        text = f"{table.source} {fact}."
        note = Note(text, f"its table {fact}", is_reported=not is_training)
        table = table.noting([note])
    return Examined(table.without({label}), np.full(len(table), ""), label, names)


def _read_weights(found: Examined, weight: str) -> None:
    try:
        name = found.table.find(weight, "of weights")
        _leave_out(found, name, "the weights")
        found.table = replace(found.table, weights=as_weights(found.table, name))
    except TableError as error:
        found.problems.append(error)


def _without_weightless(table: Table, weight: str) -> Table:
    """Leave out the rows of weight zero, so that they have no effect on anything."""
    name = table.spelling(weight)
    if name is None:
        return table
    is_zero = has_zero_weight(table, name)
    if not is_zero.any():
        return table
    table = table[np.flatnonzero(~is_zero)]
    columns = {
        name: column.without_unused()
        for name, column in table.columns.items()
        if isinstance(column, Categories)
    }
    text = f"{table.source}: left out {is_zero.sum():,} row(s) of weight zero."
    note = Note(text, "rows of weight zero were left out", is_reported=False)
    return replace(table, columns=table.columns | columns).noting([note])


def _leave_out(found: Examined, name: str, reason: str, advice: str = "") -> None:
    """Record that a column is no feature, with a note if there is advice to give."""
    found.left_out[name] = reason
    if advice:
        note = found.table.advice(name, f"is left out as {reason}", advice)
        found.table = found.table.noting([note])


def _leave_out_dropped(found: Examined, table: Table, drop: Sequence[str]) -> None:
    for name in drop:
        spelling = table.spelling(name)
        if spelling is not None:
            found.dropped.add(name)
            _leave_out(found, spelling, "dropped")
        elif name.startswith(UNNAMED) or is_implied(name, table.matrix is not None):
            found.dropped.add(name)  # Skipped as stray notes, or zeroed below.
    found.table = found.table.zeroed(drop)


def _leave_out_unnamed(found: Examined) -> None:
    """Leave out the columns without a name. One that is well filled is a problem."""
    table = found.table
    for name, column in table.columns.items():
        if not name.startswith(UNNAMED) or name in found.left_out:
            continue
        if distinct(column).counts().total() <= _MAX_STRAY_SHARE * len(table):
            _leave_out(found, name, "stray notes", "To use it, give it a name")
            continue
        _leave_out(found, name, "unnamed")
        error = TableError(
            f"{table.source} has a column without a name, probably row numbers. Name "
            f"it, or list it under the option `drop` as {name!r}.",
            "its table has a column without a name",
            column=name,
            suggestion={"drop": [name]},
        )
        found.problems.append(error)


def _find_columns(
    found: Examined, table: Table, names: Sequence[str], kind: str
) -> set[str]:
    """Return the table's spellings of these columns. An absent one is a problem."""
    spellings = set()
    for name in names:
        try:
            spellings.add(table.find(name, f"to treat as {kind}"))
        except TableError as error:
            found.problems.append(error)
    return spellings


def _sort_out_ids(found: Examined, explicitly_typed: set[str]) -> None:
    """Refuse names, leave out numeric ids, and read a few recurring ids as text."""
    table = found.table
    person_column = table.people.column if table.people else None
    for name, column in table.columns.items():
        if isinstance(column, Labelled):  # Its type awaits the study.
            column = column.as_numbers()
        if isinstance(column, Categories):
            if name == person_column and name not in explicitly_typed:
                continue  # It is no feature, so its values never leave.
            try:
                check_anonymous(table, name, column)
            except TableError as error:
                found.problems.append(compound_error(table, name, column) or error)
                _leave_out(found, name, "names or ids")
        elif name in explicitly_typed:
            continue
        elif is_numeric_id(name, column):
            advice = "To keep it, list it under the option `numeric`"
            _leave_out(found, name, "an id", advice)
        elif is_numeric_code(name, column):
            fact = "is read as categories, since it holds a few recurring ids"
            advice = "For numbers, list it under the option `numeric`."
            note = table.note(name, f"{fact}. {advice}", fact, is_reported=False)
            columns = found.table.columns | {name: as_categories(column)}
            found.table = replace(found.table, columns=columns).noting([note])


def _check_any_feature(found: Examined) -> None:
    """Add a problem if every feature is empty."""
    table = found.table
    if table.matrix is not None:
        return
    if any(n_missing(column) < len(table) for column in table.columns.values()):
        return
    detail = f": {list(table.columns)[:5]} are empty" if table.columns else ""
    text = "has no column besides the label to learn from"
    error = TableError(f"{table.source} {text}{detail}.", f"its table {text}")
    found.problems.append(error)
