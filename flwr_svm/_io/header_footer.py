"""Rows that are no records: further headers, totals, and notes below a table."""

import re
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import cast

import numpy as np
import pandas as pd

from .._preprocessing.spelling import STORED, is_missing, is_number
from .._preprocessing.table import Note, Table, TableError, tidy
from .._utils.typing import Array

_SAMPLE = 200  # rows by which a column is judged
_MAX_FOOTER = 50
_TOTAL = re.compile(
    r"(?:(?:grand|sub|overall|column)[- ]?)?(?:totals?|totale|totaal|sums?|summe|somme"
    r"|gesamt\w*|insgesamt|mean|average|avg|median|mittelwert|moyenne|minimum|maximum)"
    r"\b.{0,30}|.{1,30} (?:sub)?total"
    r"|(?:min|max|count|overall|sd|std?\.? ?(?:dev)?)\W?",
    re.IGNORECASE,
)
_TOTAL_PARTS = ("otal", "OTAL", "umme", "esamt")
_PROSE = re.compile(
    r"[#*†(=].*|--+.*|.*:|.*[^\W\d]{2}.*[\s:=].*|.*[\s=].*[^\W\d]{3}.*|n ?=.*", re.I
)


def text_columns(table: Table) -> dict[str, Array]:
    """Return the columns of a table that has just been read from text."""
    return cast(dict[str, Array], table.columns)


def is_word(cell: str) -> bool:
    """Tell a heading from a measurement such as <5 or 60 kg."""
    return not re.match(r"\W{0,3}\d", cell)


def may_be_totals(firsts: Iterable[Array], last_row: Iterable[str]) -> bool:
    """Tell whether a table's first two columns, or its last row, speak of totals."""
    texts = ["\n".join(cells) for cells in firsts]
    return any(word in text for text in texts for word in _TOTAL_PARTS) or any(
        _TOTAL.fullmatch(tidy(cell)[:80]) for cell in last_row
    )


def without_margins(
    table: Table,
    expected: set[str],
    uneven: Collection[int],
    marks: Collection[str],
    has_names: bool,
) -> Table:
    """Skip what is no record, with a note. `uneven` rows had the wrong length."""
    rows = _Rows(table, expected, uneven, {mark.casefold() for mark in marks})
    kinds = dict(rows.footer())
    end = min(kinds, default=len(table))
    notes = []
    for index, is_sure in rows.headers(end, has_names):
        if not is_sure:
            raise TableError(
                f"{table.source}, row {table.row_numbers[index]}: "
                f"{', '.join(rows.cells(index))[:60]!r} looks like a second header, "
                "such as a form's questions. If it is one, delete it. If it is a "
                "record, move it to the end.",
                "the first record of its table looks like a header. If it is one, "
                "delete it, and else move it to the end",
            )
        kinds[index] = "a header"
    kinds |= dict.fromkeys(rows.subtotals(end), "totals")
    for kind in dict.fromkeys(kinds.values()):
        own = sorted(index for index in kinds if kinds[index] == kind)
        cell = next(filter(None, rows.cells(own[0])), "")
        notes.append(
            Note(
                f"{table.source}: skipped {len(own):,} row(s) as {kind}, the first at "
                f"row {table.row_numbers[own[0]]} ({cell[:40]!r}).",
                f"rows of its file were skipped as {kind}",
            )
        )
    if kinds:
        table = table[np.delete(np.arange(len(table)), list(kinds))]
    return table.noting(notes)


class _Rows:
    """A table of text, seen row by row."""

    def __init__(
        self, table: Table, expected: set[str], uneven: Collection[int], marks: set[str]
    ) -> None:
        self._names, self._columns = [*table.columns], [*text_columns(table).values()]
        self._numbers, self._uneven, self._marks = table.row_numbers, uneven, marks
        self._is_expected = [name.casefold() in expected for name in self._names]

    def cells(self, index: int) -> list[str]:
        return [self._value(column[index]) for column in self._columns]

    def footer(self) -> Iterator[tuple[int, str]]:
        """Yield the last rows, from the bottom, for as long as they are no records."""
        last = len(self._numbers) - 1
        for index in range(last, max(0, last - _MAX_FOOTER), -1):
            filled = {at: it[:80] for at, it in enumerate(self.cells(index)) if it}
            if not filled or len(self._columns) == 1:
                return
            if len(filled) > 1 and self._is_totals(index, filled):
                yield index, "totals"
            elif self._is_note(index, filled):
                yield index, "notes"
            else:
                return

    def _is_totals(self, index: int, filled: dict[int, str]) -> bool:
        place, word = next(iter(filled.items()))
        if not _TOTAL.fullmatch(word):
            return False
        if word.casefold() in ("min", "max"):  # These are also first names.
            above = self._matrix[:index]
            ends = (np.fmin.reduce(above), np.fmax.reduce(above))
            own = self._matrix[index]
            return any(((end == own) | np.isnan(own)).all() for end in ends)
        # "Total" can also be a category, such as a kind of operation.
        texts = [at for at, cell in filled.items() if not is_number(cell)]
        return not any(self._recurs(index, at) for at in texts) or (
            self._sums_up(0, index) and index > 2 and place == 0
        )

    def _is_note(self, index: int, filled: dict[int, str]) -> bool:
        (place, text), *others = filled.items()
        is_uneven = self._numbers[index] in self._uneven
        if not is_uneven and 2 * len(filled) > len(self._columns):
            return False
        is_apart = self._numbers[index] > self._numbers[index - 1] + 1 and not others
        above = [
            it[:80]
            for it in map(self._value, self._columns[place][:index][:_SAMPLE])
            if it
        ]
        # In a column of full names, words alone do not make a note.
        stands_out = (is_uneven and not others) or 2 * sum(
            bool(_PROSE.fullmatch(it)) for it in above
        ) <= len(above)
        is_prose = (_PROSE.fullmatch(text) or _TOTAL.fullmatch(text)) and stands_out
        has_values = any(self._is_expected[at] for at, _ in others) and not (
            is_uneven and all(map(is_word, filled.values()))
        )
        return bool(
            (is_prose or (is_apart and text[0].isalpha()))
            and not has_values
            and not self._recurs(index, place)
        )

    def _recurs(self, index: int, place: int) -> bool:
        column = self._columns[place]
        return bool((column[:index] == column[index]).any())

    def headers(self, end: int, has_names: bool) -> Iterator[tuple[int, bool]]:
        """Yield the first rows that are headers, and whether that is beyond doubt."""
        for index in range(min(2, end - 3)):
            cells = self.cells(index)
            if has_names and cells == [*map(str, range(max(3, len(cells))))]:
                yield index, False
            if any(map(is_number, cells)):
                return
            n_over_numbers = n_over_categories = 0
            for cell, column in zip(cells, self._columns, strict=True):
                if not cell:
                    continue
                sample = column[index + 1 : min(end, _SAMPLE)]
                below = [it for it in map(self._value, sample) if it]
                if cell in below:
                    return
                if 2 * sum(map(is_number, below)) > len(below):
                    n_over_numbers += is_word(cell)
                else:
                    n_over_categories += 0 < 3 * len({*below}) <= len(below)
            is_sure = n_over_numbers > 1 or bool(
                n_over_numbers and (has_names or n_over_categories) and all(cells)
            )
            if not is_sure and n_over_numbers + n_over_categories < 2:
                return
            yield index, is_sure

    def subtotals(self, end: int) -> list[int]:
        """Return the rows that say "total", and add up those above or below them."""
        has_word = np.zeros(end, bool)
        for column in self._columns[:2]:
            for word in _TOTAL_PARTS:
                has_word |= np.strings.find(column[:end], word) >= 0
        rows = np.flatnonzero(has_word).tolist()
        if 3 * len(rows) > end + 1:
            return []
        found = [
            index
            for above, index in pairwise([-1, *rows])
            if (self._sums_up(above + 1, index) if index else self._sums_up(1, end, 0))
        ]
        return found if 2 * len(found) > len(rows) else []  # A few fit by chance.

    def _value(self, cell: str) -> str:
        return "" if is_missing(cell) or cell.casefold() in self._marks else tidy(cell)

    @cached_property
    def _matrix(self) -> Array:
        """The cells as numbers, roughly, and NaN where they are none."""
        plain = (
            np.strings.replace(np.strings.lstrip(it, STORED), ",", ".").astype(object)
            for it in self._columns
        )
        return np.array([pd.to_numeric(it, "coerce") for it in plain], float).T

    def _sums_up(self, start: int, stop: int, index: int | None = None) -> bool:
        """Tell whether most numbers of a row, by default `stop`, add up those rows."""
        if stop - start < 2:
            return False
        rows, own = (
            self._matrix[start:stop],
            self._matrix[stop if index is None else index],
        )
        rows = np.where(np.isfinite(rows), rows, 0)
        is_telling = (np.abs(own) > 0) & (np.count_nonzero(rows, axis=0) > 1)
        fits = np.isclose(own, rows.sum(axis=0), rtol=1e-6)[is_telling]
        return bool(2 * fits.sum() > len(fits))
