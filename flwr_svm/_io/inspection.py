"""An account of how each column of a file is read."""

from collections import defaultdict
from dataclasses import dataclass

from .._preprocessing.ambiguities import n_missing
from .._preprocessing.table import Categories
from .roles import Examined


@dataclass(frozen=True)
class ColumnReading:
    """How one column is read. It is for the file's owner, and may quote cells.

    Attributes
    ----------
    name : str
    kind : {"label", "numbers", "categories", "left out", "refused"}
    detail : str
        The unit, the number of categories, or why the column is left out.
    n_missing : int or None
        None if the column is not read.
    notes : tuple of str
    """

    name: str
    kind: str
    detail: str
    n_missing: int | None
    notes: tuple[str, ...]


def describe_columns(found: Examined) -> list[ColumnReading]:
    """Describe a file's columns, in its order."""
    table = found.table
    refused = {problem.column for problem in found.problems}
    notes = defaultdict(list)
    for problem in found.problems:
        notes[problem.column].append(str(problem))
    for note in table.notes:
        notes[note.column].append(note.text)

    def reading(name: str) -> tuple[str, str, int | None]:
        if name == found.label:
            n_classes = len(set(found.y.tolist()))
            detail = "" if name in refused else f"{n_classes:,} classes"
            return "label", detail, found.n_unlabelled
        if name in refused:
            return "refused", "", None
        if name in found.left_out:
            return "left out", found.left_out[name], None
        column = table.columns[name]
        if isinstance(column, Categories):
            return "categories", f"{len(column.counts()):,} values", n_missing(column)
        return "numbers", table.units.get(name, ""), n_missing(column)

    return [
        ColumnReading(name, *reading(name), tuple(notes[name])) for name in found.names
    ]
