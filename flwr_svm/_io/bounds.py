"""Counting a table's cells outside the study's bounds, for the table's owner alone."""

from dataclasses import dataclass

import numpy as np

from .._preprocessing.cells import as_numbers_by_cell
from .._preprocessing.table import Table


@dataclass(frozen=True)
class Outside:
    """The cells of one column that "private" would clip."""

    column: str
    low: float
    high: float
    n_cells: int
    n_rows: int

    def __str__(self) -> str:
        return (
            f"column {self.column!r} has {self.n_cells:,} of {self.n_rows:,} cells "
            f"outside its bounds, {self.low:g} to {self.high:g}"
        )


def cells_outside(table: Table, bounds: dict[str, list[float]]) -> list[Outside]:
    """Return an entry for each column that has bounds, and cells beyond them."""
    found = []
    for name, pair in bounds.items():
        spelling = table.spelling(name)
        if spelling is None:
            continue
        low, high = map(float, pair)
        numbers = as_numbers_by_cell(table, spelling)
        n_cells = int(np.sum((numbers < low) | (numbers > high)))
        if n_cells:
            found.append(Outside(name, low, high, n_cells, len(table)))
    return found
