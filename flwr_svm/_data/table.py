"""A table with named columns, and the matching of those names."""

import csv
import difflib
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from .._utils.typing import Array
from .._utils.validation import DataError

MAX_COLUMNS = 10_000
MISSING = ""  # the category of a cell that has no value
UNNAMED = "Unnamed: "  # with its place, the name of a column that has none
DELIMITERS = "\t;|,"  # In a tie the comma loses, since it may be a decimal mark.


class TableError(DataError):
    """A table that cannot be used."""


@dataclass(frozen=True)
class Categories:
    """A column of text. Some of `names` may occur in no row."""

    codes: Array
    names: list[str]

    def __getitem__(self, rows: Array) -> "Categories":
        return Categories(self.codes[rows], self.names)

    def counts(self) -> Counter[str]:
        """Count the cells of each category that has any, missing ones aside."""
        counts: Counter[str] = Counter()
        for name, n in zip(self.names, np.bincount(self.codes).tolist(), strict=False):
            if n and name != MISSING:
                counts[name] += n
        return counts

    def present(self) -> list[str]:
        return sorted({self.names[code] for code in np.unique(self.codes)})


# An array is either numbers, with NaN where one is missing, or cells not yet typed.
Column: TypeAlias = Array | Categories


@dataclass(frozen=True)
class Table:
    """Named columns from a file or a DataFrame."""

    source: str  # what to call it in messages
    columns: dict[str, Column]
    row_numbers: Array  # as the user counts them: in a text file, its lines
    decimal: str | None = None  # the decimal mark, if the user gave it
    delimiter: str | None = None
    is_sparse: bool = False  # as in LIBSVM files: a column that is absent is zero

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __getitem__(self, rows: Array) -> "Table":
        columns: dict[str, Column] = {
            name: column[rows] for name, column in self.columns.items()
        }
        return replace(self, columns=columns, row_numbers=self.row_numbers[rows])

    def find(self, name: str, purpose: str) -> str:
        """Return this table's spelling of a column that the user named."""
        name = tidy(name)
        if found := match_names([name], self.columns):
            return found[name]
        # The header may be a row of data, so its cells stay at the site.
        advice = suggest(name, self.columns)
        raise TableError(
            f"{self.source} has no column {name!r} {purpose}. {advice} If it has no "
            "header, give the columns' names with the option `names`.",
            f"its table has no column {name!r} {purpose}",
        )


def tidy(text: object) -> str:
    """Remove the differences that a reader of the text would not see."""
    return unicodedata.normalize("NFC", str(text)).strip("\ufeff\u200b\0").strip()


def check_width(n_columns: int, source: str) -> None:
    if n_columns > MAX_COLUMNS:
        raise TableError(
            f"{source} has {n_columns:,} columns, but the limit is {MAX_COLUMNS:,}. "
            "Select or reduce the features first.",
            f"its table has over {MAX_COLUMNS:,} columns",
        )


def check_names(names: Sequence[str], source: str) -> None:
    check_width(len(names), source)
    seen = set()
    for name in names:
        if name in seen:
            raise TableError(
                f"{source} has two columns named {name!r}, but columns are matched by "
                "name. Rename one or, if the file has no header, use the option "
                "`names`.",
                "its table has two columns of one name",
            )
        seen.add(name)


def match_names(wanted: Iterable[str], given: Collection[str]) -> dict[str, str]:
    """Map wanted names to given ones: exactly, or else by case if only one fits."""
    wanted = list(wanted)
    found = {name: name for name in set(wanted).intersection(given)}
    groups: dict[str, tuple[list[str], list[str]]] = {}
    for side, names in enumerate((wanted, given)):
        for name in names:
            if name not in found:
                groups.setdefault(name.casefold(), ([], []))[side].append(name)
    return found | {a[0]: b[0] for a, b in groups.values() if len(a) == len(b) == 1}


def suggest(name: str, given: Collection[str]) -> str:
    """Name the nearest column, or else list a few."""
    folded = {other.casefold(): other for other in given}
    if alike := [other for other in given if other.casefold() == name.casefold()][1:]:
        return f"Several differ from it only in case, such as {alike[0]!r}."
    if nearest := difflib.get_close_matches(name.casefold(), folded, 1):
        return f"Did you mean {folded[nearest[0]]!r}?"
    shown = ", ".join(repr(other[:40]) for other in list(given)[:20])
    return f"Its columns are {shown}{', ...' if len(given) > 20 else ''}."


def split_names(text: str) -> list[str]:
    """Read a list of names with commas between them, and quotes around any with one."""
    return [
        tidy(name) for row in csv.reader([text], skipinitialspace=True) for name in row
    ]


def is_implied(name: str, is_sparse: bool) -> bool:
    """Tell whether a column that is absent is simply zero, as in a LIBSVM file."""
    return is_sparse and name.isdecimal()


def select(table: Table, names: Sequence[str]) -> Table:
    """Return the columns that a model needs, under its names and in its order."""
    found = match_names(names, table.columns)
    if absent := [
        n for n in names if n not in found and not is_implied(n, table.is_sparse)
    ]:
        advice = suggest(absent[0], table.columns)
        raise TableError(
            f"{table.source} lacks the column {absent[0]!r}, which the model needs. "
            f"{advice} Add or rename it.",
            f"its table lacks the column {absent[0]!r}, which the model needs",
        )
    columns = {
        name: table.columns[found[name]] if name in found else np.zeros(len(table))
        for name in names
    }
    return replace(table, columns=columns)
