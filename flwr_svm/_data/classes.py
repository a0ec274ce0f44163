"""Reading a label column, and spelling classes alike between tables."""

import re
from collections.abc import Sequence

import numpy as np

from .._utils.typing import Array
from .cells import readings
from .distinct import as_codes, respelt, without_noted_marks
from .spelling import as_digit, canonical, category_for
from .table import MISSING, Categories, Note, Table, TableError

_TRUTHS = {"True", "False", "1", "0"}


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


def as_labels(table: Table, name: str, cells: Categories, as_text: bool) -> Array:
    """Return labels as whole numbers if they are all such, or else as strings."""
    if (rows := table.row_numbers[unlabelled(cells)]).size:
        way_out = ", or leave them out with the option `skip-unlabelled`"
        has_some = len(rows) < len(table)
        raise TableError(
            f"{table.source}: the label {name!r} is missing in {len(rows):,} row(s), "
            f"first in row {rows[0]}, but every row needs one. Fill them in"
            f"{way_out if has_some else ''}.",
            f"the label {name!r} is missing in some of its rows",
            column=name,
            cure={"skip-unlabelled": []} if has_some else None,
        )
    used, codes = np.unique(cells.codes, return_inverse=True)
    cells = as_codes(Categories(codes, [cells.names[code] for code in used]))
    n_classes = len(cells.present())
    if n_classes > max(20, len(table) / 2) or n_classes == len(table) >= 10:
        raise TableError(
            f"{table.source}: the label {name!r} has {n_classes:,} different values in "
            f"{len(table):,} rows, but a classifier needs classes that recur. Choose "
            "another column, or bin this one.",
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


def common_classes(lists: Sequence[Array]) -> Array | None:
    """Return the classes of sites that spell or type their labels differently.

    TRUE and FALSE become 1 and 0, and numbers become text beside codes such as 042 or
    V10. Return None if there is nothing to reconcile, or nothing to do it by.
    """
    parts = [(_is_text(it), {*map(_spelt, it.tolist())}) for it in lists if len(it)]
    names = {name for _, own in parts for name in own}
    if names <= _TRUTHS and names & {"True", "False"} and names & {"1", "0"}:
        return np.unique([int(as_digit(name)) for name in names])
    texts = {name for is_text, own in parts if is_text for name in own}
    numbers = {name for is_text, own in parts if not is_text for name in own}
    are_codes = texts & numbers or all(re.search(r"\d", name) for name in texts)
    return np.array(sorted(names)) if texts and numbers and are_codes else None


def labels_like(labels: Array, classes: Array) -> Array:
    """Spell and type labels as `classes` are. Return them unchanged if that fails."""
    own = labels.tolist()
    known = {_spelt(it): it for it in classes.tolist()}
    names = {it: category_for(_spelt(it), known) for it in set(own)}
    if known.keys().isdisjoint(names.values()):
        return labels
    if _is_text(classes):
        return np.array([names[it] for it in own], object)
    if known.keys() >= {*names.values()}:
        return np.array([known[names[it]] for it in own], classes.dtype)
    return labels


def _is_text(labels: Array) -> bool:
    return labels.dtype.kind in "OUT"


def _spelt(label: object) -> str:
    return label if isinstance(label, str) else canonical(str(label))
