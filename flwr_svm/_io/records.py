"""Rows of text cells, as text files, ARFF files and sheets all yield them."""

from collections.abc import Collection, Sequence
from typing import TypeAlias

from .._preprocessing.table import tidy

# A row's number in its file, and its cells.
Record: TypeAlias = tuple[int, list[str]]

HEAD_ROWS = 100  # from which a file's format, delimiter and header are found


def n_filled(cells: Sequence[str]) -> int:
    """Count the cells that are not blank."""
    return sum(bool(cell.strip()) for cell in cells)


def filled_width(cells: Sequence[str]) -> int:
    """Count the cells up to the last that is not blank."""
    width = len(cells)
    while width and not cells[width - 1].strip():
        width -= 1
    return width


def mentions(cells: Sequence[str], names: Collection[str]) -> bool:
    """Tell whether any cell is one of these case-folded names."""
    return any(tidy(cell).casefold() in names for cell in cells)


def padded(cells: list[str], width: int) -> list[str]:
    """Cut a row to a width, or fill it up with empty cells."""
    return cells[:width] + [""] * (width - len(cells))
