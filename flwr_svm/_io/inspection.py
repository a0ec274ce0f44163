"""An account of how each column of a file is read."""

from dataclasses import dataclass

from .._preprocessing.ambiguities import n_missing
from .._preprocessing.table import Categories
from .roles import Examined


@dataclass(frozen=True)
class ColumnReading:
    """One column, for the file's owner: the details and notes may quote its cells."""

    name: str
    kind: str  # "label", "numbers", "categories", "left out" or "refused"
    detail: str  # the unit, the number of categories, or why it is left out
    n_missing: int | None  # None if the column is not read
    notes: tuple[str, ...]


def describe_columns(found: Examined) -> list[ColumnReading]:
    """Describe a file's columns, in its order."""
    table, refused = found.table, {it.column for it in found.problems}
    notes: dict[str | None, list[str]] = {}
    for problem in found.problems:
        notes.setdefault(problem.column, []).append(str(problem))
    for note in table.notes:
        notes.setdefault(note.column, []).append(note.text)

    def reading(name: str) -> tuple[str, str, int | None]:
        if name == found.label:
            detail = "" if name in refused else f"{len({*found.y.tolist()}):,} classes"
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
        ColumnReading(name, *reading(name), tuple(notes.get(name, ())))
        for name in found.names
    ]
