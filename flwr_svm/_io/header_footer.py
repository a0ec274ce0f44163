"""Rows that are no records: further headers, totals, and notes below a table."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import cast

import numpy as np
import pandas as pd

from .._preprocessing.spelling import STORED, is_missing, is_number
from .._preprocessing.table import MAX_QUOTED, Note, Table, TableError, tidy
from .._utils.typing import Array

_SAMPLE_ROWS = 200  # that show what a column usually holds
_MAX_HEADER_ROWS = 2  # below the first
_MAX_FOOTER_ROWS = 50
_MIN_RECORDS = 3  # below a row, to tell that it is a header
_MIN_ROWS_PER_CATEGORY = 3
_MIN_ROWS_PER_SUBTOTAL = 3  # with the subtotal itself
_MAX_MATCHED = 80  # characters of a cell, which bounds the time that a pattern takes
_TOTAL = re.compile(
    r"(?:(?:grand|sub|overall|column)[- ]?)?(?:totals?|totale|totaal|sums?|summe|somme"
    r"|gesamt\w*|insgesamt|mean|average|avg|median|mittelwert|moyenne|minimum|maximum)"
    r"\b.{0,30}|.{1,30} (?:sub)?total"
    r"|(?:min|max|count|overall|sd|std?\.? ?(?:dev)?)\W?",
    re.IGNORECASE,
)
_TOTAL_STEMS = ("otal", "OTAL", "umme", "esamt")  # for a fast search of whole columns
_PROSE = re.compile(
    r"[#*†(=].*|--+.*|.*:|.*[^\W\d]{2}.*[\s:=].*|.*[\s=].*[^\W\d]{3}.*|n ?=.*", re.I
)


def text_columns(table: Table) -> dict[str, Array]:
    """Return the columns of a table that has just been read from text, as arrays."""
    return cast(dict[str, Array], table.columns)


def is_word(cell: str) -> bool:
    """Tell a heading from a measurement such as <5 or 60 kg."""
    return not re.match(r"\W{0,3}\d", cell)


def may_be_totals(first_columns: Iterable[Array], last_row: Iterable[str]) -> bool:
    """Tell whether a table's first two columns, or its last row, speak of totals."""
    for cells in first_columns:
        text = "\n".join(cells)
        if any(stem in text for stem in _TOTAL_STEMS):
            return True
    return any(_TOTAL.fullmatch(tidy(cell)[:_MAX_MATCHED]) for cell in last_row)


def without_header_footer(
    table: Table,
    expected: set[str],
    uneven: Collection[int],
    marks: Collection[str],
    has_names: bool,
) -> Table:
    """Skip the rows that are no records, with a note.

    Parameters
    ----------
    table : Table
        Columns of text.
    expected : set of str
        Case-folded names of columns that a record fills, such as the label.
    uneven : collection of int
        The numbers of the rows that had the wrong length.
    marks : collection of str
        The user's marks of missing values.
    has_names : bool
        Whether the user named the columns, so that no header has been taken off.

    Returns
    -------
    table : Table
    """
    rows = _Rows(table, expected, uneven, marks)
    kinds = dict(rows.footer())
    end = min(kinds, default=len(table))
    for index, is_sure in rows.headers(end, has_names):
        if not is_sure:
            raise TableError(
                f"{table.source}, row {table.row_numbers[index]}: "
                f"{', '.join(rows.cells(index))[:MAX_QUOTED]!r} looks like a second "
                "header, such as a form's questions. If it is one, delete it. If it is "
                "a record, move it to the end.",
                "the first record of its table looks like a header. If it is one, "
                "delete it, and else move it to the end",
            )
        kinds[index] = "a header"
    kinds |= dict.fromkeys(rows.subtotals(end), "totals")
    notes = []
    for kind in dict.fromkeys(kinds.values()):
        skipped = sorted(index for index in kinds if kinds[index] == kind)
        cell = next(filter(None, rows.cells(skipped[0])), "")
        text = (
            f"{table.source}: skipped {len(skipped):,} row(s) as {kind}, the first at "
            f"row {table.row_numbers[skipped[0]]} ({cell[:40]!r})."
        )
        notes.append(Note(text, f"rows of its file were skipped as {kind}"))
    if kinds:
        table = table[np.delete(np.arange(len(table)), list(kinds))]
    return table.noting(notes)


class _Rows:
    """A table of text, seen row by row. An `index` is a row's, a `place` a column's."""

    def __init__(
        self,
        table: Table,
        expected: set[str],
        uneven: Collection[int],
        marks: Collection[str],
    ) -> None:
        self._columns = list(text_columns(table).values())
        self._is_expected = [name.casefold() in expected for name in table.columns]
        self._row_numbers = table.row_numbers
        self._uneven = uneven
        self._marks = {mark.casefold() for mark in marks}

    def cells(self, index: int) -> list[str]:
        """Return a row's cells, with the missing ones empty."""
        return [self._value(column[index]) for column in self._columns]

    def footer(self) -> Iterator[tuple[int, str]]:
        """Yield the last rows, from the bottom, for as long as they are no records."""
        last = len(self._row_numbers) - 1
        for index in range(last, max(0, last - _MAX_FOOTER_ROWS), -1):
            filled = {
                place: cell[:_MAX_MATCHED]
                for place, cell in enumerate(self.cells(index))
                if cell
            }
            if not filled or len(self._columns) == 1:
                return
            if len(filled) > 1 and self._is_totals(index, filled):
                yield index, "totals"
            elif self._is_note(index, filled):
                yield index, "notes"
            else:
                return

    def headers(self, end: int, has_names: bool) -> Iterator[tuple[int, bool]]:
        """Yield the first rows that are headers, and whether that is beyond doubt."""
        for index in range(min(_MAX_HEADER_ROWS, end - _MIN_RECORDS)):
            cells = self.cells(index)
            is_counted = cells == list(map(str, range(len(cells))))
            if has_names and is_counted and len(cells) > 2:
                yield index, False
            if any(map(is_number, cells)):
                return
            n_over_numbers = n_over_categories = 0
            for cell, column in zip(cells, self._columns, strict=True):
                if not cell:
                    continue
                below = self._values(column[index + 1 : min(end, _SAMPLE_ROWS)])
                if cell in below:
                    return
                if 2 * sum(map(is_number, below)) > len(below):
                    if is_word(cell):
                        n_over_numbers += 1
                elif 0 < _MIN_ROWS_PER_CATEGORY * len(set(below)) <= len(below):
                    n_over_categories += 1
            has_other_sign = (has_names or n_over_categories > 0) and all(cells)
            if n_over_numbers > 1 or (n_over_numbers and has_other_sign):
                yield index, True
            elif n_over_numbers + n_over_categories > 1:
                yield index, False
            else:
                return

    def subtotals(self, end: int) -> list[int]:
        """Return the rows that say "total", and add up those above or below them."""
        has_word = np.zeros(end, bool)
        for column in self._columns[:2]:
            for stem in _TOTAL_STEMS:
                has_word |= np.strings.find(column[:end], stem) >= 0
        candidates = np.flatnonzero(has_word).tolist()
        if _MIN_ROWS_PER_SUBTOTAL * len(candidates) > end + 1:
            return []
        found = []
        for previous, index in pairwise([-1, *candidates]):
            summed = range(previous + 1, index) if index else range(1, end)
            if self._is_sum(index, summed):
                found.append(index)
        return found if 2 * len(found) > len(candidates) else []  # A few fit by chance.

    def _is_totals(self, index: int, filled: dict[int, str]) -> bool:
        first_place, word = next(iter(filled.items()))
        if not _TOTAL.fullmatch(word):
            return False
        if word.casefold() in ("min", "max"):  # These are also first names.
            above = self._numbers[:index]
            row = self._numbers[index]
            extremes = (np.fmin.reduce(above), np.fmax.reduce(above))
            return any(((extreme == row) | np.isnan(row)).all() for extreme in extremes)
        # "Total" can also be a category, such as a kind of operation.
        text_places = [place for place, cell in filled.items() if not is_number(cell)]
        if not any(self._recurs(index, place) for place in text_places):
            return True
        return first_place == 0 and index > 2 and self._is_sum(index, range(index))

    def _is_note(self, index: int, filled: dict[int, str]) -> bool:
        first_place, *other_places = filled
        text = filled[first_place]
        is_uneven = self._row_numbers[index] in self._uneven
        if not is_uneven and 2 * len(filled) > len(self._columns):
            return False
        if self._recurs(index, first_place):
            return False
        # A sentence with commas spills into other columns, and is still a note.
        is_sentence = is_uneven and all(map(is_word, filled.values()))
        if not is_sentence and any(self._is_expected[place] for place in other_places):
            return False
        follows_gap = self._row_numbers[index] > self._row_numbers[index - 1] + 1
        if follows_gap and not other_places and text[0].isalpha():
            return True
        if not _PROSE.fullmatch(text) and not _TOTAL.fullmatch(text):
            return False
        if is_uneven and not other_places:
            return True
        # In a column of full names, words alone do not make a note.
        above = self._values(self._columns[first_place][: min(index, _SAMPLE_ROWS)])
        n_prose = sum(bool(_PROSE.fullmatch(cell[:_MAX_MATCHED])) for cell in above)
        return 2 * n_prose <= len(above)

    def _recurs(self, index: int, place: int) -> bool:
        """Tell whether a cell's text is also found above it."""
        column = self._columns[place]
        return bool((column[:index] == column[index]).any())

    def _is_sum(self, index: int, summed: range) -> bool:
        """Tell whether most numbers of a row are the sums of those of other rows."""
        if len(summed) < 2:
            return False
        row = self._numbers[index]
        terms = self._numbers[summed.start : summed.stop]
        terms = np.where(np.isfinite(terms), terms, 0)
        is_telling = (np.abs(row) > 0) & (np.count_nonzero(terms, axis=0) > 1)
        fits = np.isclose(row, terms.sum(axis=0), rtol=1e-6)[is_telling]
        return bool(2 * fits.sum() > len(fits))

    def _value(self, cell: str) -> str:
        return "" if is_missing(cell) or cell.casefold() in self._marks else tidy(cell)

    def _values(self, cells: Array) -> list[str]:
        """Return the cells that are not missing."""
        return list(filter(None, map(self._value, cells)))

    @cached_property
    def _numbers(self) -> Array:
        """The cells as numbers, roughly, and NaN where they are none."""
        columns = []
        for cells in self._columns:
            plain = np.strings.replace(np.strings.lstrip(cells, STORED), ",", ".")
            columns.append(pd.to_numeric(plain.astype(object), "coerce"))
        return np.array(columns, float).T
