"""Showing how a table's columns are read."""

from collections.abc import Sequence

from .._io.inspection import describe_columns
from .._io.roles import Examined
from .terminal import show


def show_columns(found: Examined) -> None:
    """Print a line for each column, and then the notes on the table."""
    rows = [("column", "missing", "read as")]
    for it in describe_columns(found):
        missing = "" if it.n_missing is None else f"{it.n_missing:,}"
        kind = f"{it.kind} ({it.detail})" if it.detail else it.kind
        rows.append(
            (it.name if it.name.isprintable() else repr(it.name), missing, kind)
        )
    show_table(rows, "<><")
    for note in found.table.notes:
        show(f"  note: {note.text}")


def show_table(rows: Sequence[Sequence[str]], sides: str) -> None:
    """Print rows, with each column aligned as its character in `sides` says."""
    widths = [min(40, max(map(len, column))) for column in zip(*rows, strict=True)]
    for row in rows:
        cells = map(format, row, map("{}{}".format, sides, widths))
        show(f"  {'  '.join(cells)}".rstrip())
