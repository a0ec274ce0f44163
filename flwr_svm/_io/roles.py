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
    label_cells,
    unlabelled,
)


@dataclass
class Examined:
    """A file as training would take it. It can be used if there are no problems."""

    table: Table  # the features, with all notes
    y: Array
    label: str  # as the file spells it
    names: list[str]  # of all the file's columns
    n_unlabelled: int
    problems: list[TableError]
    dropped: set[str] = field(default_factory=set)  # as the user spelt them
    left_out: dict[str, str] = field(default_factory=dict)  # columns, and why


@dataclass(frozen=True)
class Target:
    """The columns that are no features, and how the label's is to be read."""

    label: str
    skip_unlabelled: bool = False
    is_number: bool = False
    is_optional: bool = False  # Training then ignores it.
    weight: str = ""


def split_off_label(
    table: Table, target: Target, categorical: Sequence[str], is_training: bool = False
) -> Examined:
    names, label = list(table.columns), table.spelling(target.label)
    if target.is_optional and (label is None or is_training):
        if label is None and target.label != "label":
            fact = f"has no column {target.label!r}, so its rows have no labels"
            table = table.noting(
                [
                    Note(
                        f"{table.source} {fact}.",
                        f"its table {fact}",
                        None,
                        not is_training,
                    )
                ]
            )
        return Examined(
            table.without({label or ""}),
            np.full(len(table), ""),
            label or "",
            names,
            0,
            [],
        )
    label = table.find(target.label, "to use as the label")
    as_text = label in map(table.spelling, categorical)
    is_vouched = label in table.vouched or table.is_pending
    cells, notes = label_cells(table, label, as_text)
    check_marks(table, label, cells, as_text)
    table = replace(table, label=label)
    table, is_bare = table.without({label}).noting(notes), unlabelled(cells)
    if target.skip_unlabelled and 0 < is_bare.sum() < len(table):
        note = Note(
            f"{table.source}: left out {is_bare.sum():,} row(s) without a label, the "
            f"first at row {table.row_numbers[is_bare][0]}.",
            "rows without a label were left out",
            label,
        )
        table, cells = table[~is_bare].noting([note]), cells[~is_bare]
    found = Examined(table, np.empty(0), label, names, int(is_bare.sum()), [])
    try:
        if target.is_number:
            found.y, notes = as_values(table, label, cells)
            found.table = table.noting(notes)
            doubt = sentinel_error(table, label, found.y)
        else:
            found.y = as_labels(table, label, cells, as_text)
            doubt = twin_error(table, label, set(found.y.tolist()))
        if doubt and not is_vouched:
            raise doubt
    except TableError as error:
        found.problems.append(error)
    return found


def examine(
    table: Table, target: Target, drop: Sequence[str], categorical: Sequence[str]
) -> Examined:
    """Type a file's features, leave out its ids, and gather all that is wrong."""
    check_marked_columns(table, drop)
    if target.weight:
        table = _without_weightless(table, target.weight)
    found = split_off_label(table, target, categorical, is_training=True)
    if target.weight:
        try:
            _leave_out(
                found,
                own := found.table.find(target.weight, "of weights"),
                "the weights",
            )
            found.table = replace(found.table, weights=as_weights(found.table, own))
        except TableError as problem:
            found.problems.append(problem)
    for name in drop:
        if (spelt := table.spelling(name)) is not None:
            found.dropped.add(name)
            _leave_out(found, spelt, "dropped")
        elif name.startswith(UNNAMED) or is_implied(name, table.matrix is not None):
            found.dropped.add(name)  # Skipped as stray notes, or zeroed below.
    found.table = found.table.zeroed(drop)
    _leave_out_unnamed(found)
    texts = _find(found, table, categorical, "categorical")
    numbers = _find(found, table, table.conventions.numeric, "numeric")
    rules = replace(table.conventions, numeric=tuple(sorted(numbers)))
    features = replace(found.table.without(found.left_out), conventions=rules)
    found.table, problems = typed_where_possible(features, texts)
    found.problems += problems
    if not table.is_sparse:
        _sort_out_ids(found, texts | numbers)
    table = found.table.without(found.left_out)
    errors = [] if table.is_pending else list(ambiguities(table))
    found.problems += errors
    sound = table.without({str(error.column) for error in errors})
    found.table = table.noting(column_notes(sound))
    if not len(table):  # All its rows have the weight zero.
        found.table = replace(found.table, notes=())
    elif (
        not found.problems
        and table.matrix is None
        and all(n_missing(column) == len(table) for column in table.columns.values())
    ):
        empty = f": {[*table.columns][:5]} are empty" if table.columns else ""
        text = "has no column besides the label to learn from"
        error = TableError(f"{table.source} {text}{empty}.", f"its table {text}")
        found.problems.append(error)
    return found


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


def _leave_out(found: Examined, name: str, why: str, way_out: str = "") -> None:
    found.left_out[name] = why
    if way_out:
        note = found.table.advice(name, f"is left out as {why}", way_out)
        found.table = found.table.noting([note])


def _find(found: Examined, table: Table, names: Sequence[str], kind: str) -> set[str]:
    own = set()
    for name in names:
        try:
            own.add(table.find(name, f"to treat as {kind}"))
        except TableError as error:
            found.problems.append(error)
    return own


def _leave_out_unnamed(found: Examined) -> None:
    table = found.table
    for name, column in table.columns.items():
        if not name.startswith(UNNAMED) or name in found.left_out:
            continue
        if 5 * distinct(column).counts().total() <= len(table):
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


def _sort_out_ids(found: Examined, vouched: set[str]) -> None:
    table = found.table
    for name, column in list(table.columns.items()):
        if isinstance(column, Labelled):  # Its type awaits the study.
            column = column.as_numbers()
        if isinstance(column, Categories):
            try:
                check_anonymous(table, name, column)
            except TableError as error:
                found.problems.append(compound_error(table, name, column) or error)
                _leave_out(found, name, "names or ids")
        elif name in vouched:
            continue
        elif is_numeric_id(name, column):
            way_out = "To keep it, list it under the option `numeric`"
            _leave_out(found, name, "an id", way_out)
        elif is_numeric_code(name, column):
            fact = "is read as categories, since it holds a few recurring ids"
            way_out = "For numbers, list it under the option `numeric`."
            note = table.note(name, f"{fact}. {way_out}", fact, is_reported=False)
            columns = found.table.columns | {name: as_categories(column)}
            found.table = replace(found.table, columns=columns).noting([note])
