"""Showing how a table's columns are read, and checking the columns to drop."""

import difflib
from collections.abc import Collection, Sequence

from .._algorithms.private.bounds import MAX_SHARE_OUTSIDE
from .._config.study import Study
from .._io.bounds import Outside, cells_outside
from .._io.inspection import describe_columns
from .._io.roles import Examined
from .._preprocessing.table import Table, suggest
from .terminal import show, show_table

_STOPS_A_RUN = (
    "A private run stops if that holds for most rows of all sites. Check the units, "
    "and correct the column or its bounds."
)
_MISSPELLING_CUTOFF = 0.85  # the similarity from which a name counts as a column's


def show_columns(examined: Examined) -> None:
    """Print a line for each column, and then the notes on the table."""
    rows = [("column", "missing", "read as")]
    for column in describe_columns(examined):
        name = column.name if column.name.isprintable() else repr(column.name)
        n_missing = "" if column.n_missing is None else f"{column.n_missing:,}"
        kind = f"{column.kind} ({column.detail})" if column.detail else column.kind
        rows.append((name + examined.table.origin(column.name), n_missing, kind))
    show_table(rows, right_aligned=[1])
    for note in examined.table.notes:
        show(f"  note: {note.text}")


def show_outside(table: Table, study: Study) -> list[Outside]:
    """Print and return the columns that have cells outside the study's bounds."""
    found = cells_outside(table, study.bounds_by_column)
    for outside in found:
        if outside.n_cells > MAX_SHARE_OUTSIDE * outside.n_rows:
            show(f"  warning: {outside}. {_STOPS_A_RUN}")
        else:
            show(f"  note: {outside}. The method 'private' clips them.")
    return found


def check_drops(
    drops: Collection[str],
    typed_drops: Collection[str],
    tables: Sequence[tuple[Table, set[str]]],
) -> list[str]:
    """Raise for a column to drop that no file has, unless it may be another site's.

    Parameters
    ----------
    drops : collection of str
        All columns to drop, the study's included.
    typed_drops : collection of str
        Those given with --drop, which some file must have.
    tables : list of (Table, set of str)
        Each file's features, and which of `drops` it had.

    Returns
    -------
    notes : list of str
        One for each of the study's drops that no file has, and no column resembles.
    """
    columns = list(dict.fromkeys(name for table, _ in tables for name in table.columns))
    found = {name for _, dropped in tables for name in dropped}
    notes = []
    for name in sorted(set(drops) - found):
        if name in typed_drops:
            subject = "The file has" if len(tables) == 1 else "The files have"
            suggestion = suggest(name, columns, "The features")
            raise ValueError(f"{subject} no column {name!r} to drop. {suggestion}")
        close = difflib.get_close_matches(name, columns, 1, _MISSPELLING_CUTOFF)
        if close:
            raise ValueError(
                f"The study drops {name!r}, which no file has, but one has "
                f"{close[0]!r}. Correct the study file, or remove that drop."
            )
        notes.append(f"The study drops {name!r}, which no file has.")
    return notes
