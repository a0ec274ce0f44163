"""A table with named columns, and the matching of those names."""

import csv
import difflib
import io
import shlex
import unicodedata
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np

from .._utils.typing import Array
from .._utils.validation import DataError, check_dense_size
from .conventions import Conventions

MAX_COLUMNS = 100_000
MAX_NOTES = 30  # of one site, in a report
MISSING = ""  # the category of a cell that has no value
UNNAMED = "Unnamed: "  # with its place, the name of a column that has none
MAX_QUOTED = 60  # characters of a cell, in a message


class TableError(DataError):
    """A table that cannot be used.

    `suggestion` holds the options that get past the problem, each with its columns.
    `parts` holds the single problems, if this error lists several.
    """

    def __init__(
        self,
        text: str,
        safe: str = "its data cannot be used",
        *,
        column: str | None = None,
        suggestion: Mapping[str, Sequence[str]] | None = None,
        parts: Sequence["TableError"] = (),
    ) -> None:
        super().__init__(text, safe)
        self.column, self.suggestion, self.parts = column, suggestion or {}, parts


@dataclass(frozen=True)
class Note:
    """Something to tell a table's owner. As with an error, only `safe` may leave."""

    text: str
    safe: str
    column: str | None = None
    is_reported: bool = True  # False if it is too slight for a run's report


class NoteWarning(UserWarning):
    """A note on rows that are being predicted, where there is no report to hold it."""

    def __init__(self, note: Note) -> None:
        super().__init__(note.text)
        self.note = note


@contextmanager
def collected_notes() -> Iterator[list[Note]]:
    """Yield a list that, at the end, holds the notes in place of their warnings."""
    notes: list[Note] = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", NoteWarning)
        yield notes
    for warning in caught:
        if isinstance(warning.message, NoteWarning):
            notes.append(warning.message.note)
        else:
            warnings.warn(warning.message, stacklevel=3)


@dataclass(frozen=True)
class Categories:
    """A column of text. Some of `names` may occur in no row."""

    codes: Array
    names: list[str]

    def __getitem__(self, rows: Array) -> Self:
        return replace(self, codes=self.codes[rows])

    def as_text(self) -> Array:
        """Return each row's text, as an array of objects that share their strings."""
        return np.asarray(np.array(self.names, object)[self.codes])

    def without_unused(self) -> Self:
        """Drop the names that occur in no row."""
        used, codes = np.unique(self.codes, return_inverse=True)
        return replace(self, codes=codes, names=[self.names[code] for code in used])

    def counts(self) -> Counter[str]:
        """Count the cells of each category that has any, missing ones aside."""
        counts: Counter[str] = Counter()
        for name, n in zip(self.names, np.bincount(self.codes).tolist(), strict=False):
            if n and name != MISSING:
                counts[name] += n
        return counts

    def present(self) -> list[str]:
        return sorted({self.names[code] for code in np.unique(self.codes)})


@dataclass(frozen=True)
class Labelled(Categories):
    """Numbers with value labels, as in SPSS. One without a label is its own name."""

    numbers: Array  # (len(names),)
    has_label: Array  # (len(names),)

    def without_unused(self) -> Self:
        """Drop the values that occur in no row."""
        used = np.unique(self.codes)
        kept = super().without_unused()
        return replace(kept, numbers=self.numbers[used], has_label=self.has_label[used])

    def as_numbers(self) -> Array:
        """Return each row's number, with NaN where it is missing."""
        return np.asarray(self.numbers[self.codes])

    def used_codes(self) -> Array:
        """Return the codes of the numbers that occur, in rising order."""
        used = np.unique(self.codes)
        return np.asarray(used[~np.isnan(self.numbers[used])])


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
    is_file: bool = False
    is_part: bool = False  # of one table that is dealt out to simulated sites
    is_pending: bool = False  # whether it has yet to be checked for ambiguous columns
    label: str = ""  # the name of the label column, once that is split off
    categorical: tuple[str, ...] = ()  # the columns that the user called so
    # By column and value label: the code that the label stands for.
    codes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    is_typed: bool = False  # If so, `conventions` have been applied to its cells.
    conventions: Conventions = field(default_factory=Conventions)
    units: Mapping[str, str] = field(default_factory=dict)  # taken off the numbers
    notes: tuple[Note, ...] = ()
    weights: Array | None = None  # of the rows, if a column gave them
    matrix: Any = None  # the features of a LIBSVM file that is too wide for `columns`

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __getitem__(self, rows: Array) -> "Table":
        columns: dict[str, Column] = {
            name: column[rows] for name, column in self.columns.items()
        }
        weights, matrix = (
            it if it is None else it[rows] for it in (self.weights, self.matrix)
        )
        return replace(
            self,
            columns=columns,
            row_numbers=self.row_numbers[rows],
            weights=weights,
            matrix=matrix,
        )

    def noting(self, notes: Iterable[Note]) -> "Table":
        return replace(self, notes=(*self.notes, *notes))

    def without(self, names: Collection[str]) -> "Table":
        columns = {k: v for k, v in self.columns.items() if k not in names}
        return replace(self, columns=columns)

    def zeroed(self, names: Collection[str]) -> "Table":
        """Drop columns of a wide LIBSVM file, whose others keep their places."""
        places = [int(it) for it in names if it.isdecimal()]
        if self.matrix is None or not places:
            return self
        matrix: Any = self.matrix.copy()
        matrix.data[np.isin(matrix.indices, places)] = 0
        matrix.eliminate_zeros()
        return replace(self, matrix=matrix)

    def note(self, name: str, fact: str, safe: str, is_reported: bool = True) -> Note:
        """Say something of a column. `safe` is `fact` with no cell, row or count."""
        text = f"{self.source}: column {name!r} {fact}"
        return Note(text, f"its column {name!r} {safe}", name, is_reported)

    def advice(self, name: str, fact: str, way_out: str, detail: str = "") -> Note:
        """Note a column, with a way out. Only `detail` may tell of cells or rows."""
        return self.note(name, f"{fact}{detail}. {way_out}.", f"{fact}. {way_out}")

    def ambiguity(
        self, name: str, fact: str, way_out: str, detail: str = ""
    ) -> TableError:
        """Refuse a column that only its owner can tell how to read; see `advice`."""
        note = self.advice(name, fact, way_out, detail)
        return TableError(note.text, note.safe, column=name)

    @property
    def explicitly_typed(self) -> set[str]:
        """The columns whose type the user has given."""
        named = [*self.categorical, *self.conventions.numeric]
        return {spelt for spelt in map(self.spelling, named) if spelt is not None}

    def spelling(self, name: str) -> str | None:
        """Return the column that goes by this name, or had it before an alias did."""
        name = tidy(name)
        if found := match_names([name], self.columns):
            return found[name]
        for agreed, others in self.conventions.aliases.items():
            if match_names([name], others):
                return match_names([agreed], self.columns).get(agreed)
        return None

    def find(self, name: str, purpose: str) -> str:
        """Return this table's spelling of a column that the user named."""
        name = tidy(name)
        if (found := self.spelling(name)) is not None:
            return found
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


def told_apart(names: Sequence[str]) -> list[str]:
    """Let pandas name a header's repeated and empty headings: a, a.1, Unnamed: 2."""
    if all(names) and len(set(names)) == len(names):
        return list(names)
    import pandas as pd

    header = io.StringIO(newline="")
    csv.writer(header, quoting=csv.QUOTE_ALL).writerow(names)
    header.seek(0)
    return list(pd.read_csv(header, engine="python", skip_blank_lines=False).columns)


def renamed(table: Table, conventions: Conventions) -> Table:
    """Add conventions to a table's own, and give its columns their agreed names."""
    conventions = table.conventions | conventions.split_for(table.columns)
    agreed: dict[str, str] = {}
    present = match_names(conventions.aliases, table.columns)
    for name, others in conventions.aliases.items():
        if name in present:
            continue
        found = sorted({*match_names(map(tidy, others), table.columns).values()})
        if len(found) > 1:
            raise TableError(
                f"{table.source} has the columns {found[0]!r} and {found[1]!r}, but "
                f"both are aliases of {name!r}. Remove one, or its alias.",
                f"its table has two columns that are aliases of {name!r}",
            )
        if found:
            agreed.setdefault(found[0], tidy(name))
    columns = {agreed.get(k, k): v for k, v in table.columns.items()}
    codes = {agreed.get(k, k): v for k, v in table.codes.items()}
    return replace(table, columns=columns, conventions=conventions, codes=codes)


def check_marked_columns(table: Table, drop: Collection[str] = ()) -> None:
    """Refuse a mark such as chol=0 whose column is absent, unless that is dropped."""
    for name in table.conventions.split_for(drop).missing_in:
        is_dropped = match_names([name], drop)
        if not is_dropped and not is_implied(name, table.is_sparse):
            table.find(name, "for the option `missing`")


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


def suggest(name: str, given: Collection[str], what: str = "Its columns") -> str:
    """Name the nearest column, or else list a few."""
    folded = {other.casefold(): other for other in given}
    if alike := [other for other in given if other.casefold() == name.casefold()][1:]:
        return f"Several differ from it only in case, such as {alike[0]!r}."
    if nearest := difflib.get_close_matches(name.casefold(), folded, 1):
        return f"Did you mean {folded[nearest[0]]!r}?"
    shown = ", ".join(repr(other[:40]) for other in list(given)[:20])
    return f"{what} are {shown}{', ...' if len(given) > 20 else ''}."


def split_names(text: str) -> list[str]:
    """Read a list of names with commas between them, and quotes around any with one."""
    return [
        tidy(name) for row in csv.reader([text], skipinitialspace=True) for name in row
    ]


def quote_names(names: Iterable[str]) -> str:
    """Write names as one word of a shell command, which `split_names` reads back."""
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(dict.fromkeys(names))
    return shlex.quote(line.getvalue())


def is_implied(name: str, is_sparse: bool) -> bool:
    """Tell whether a column that is absent is simply zero, as in a LIBSVM file."""
    return is_sparse and name.isdecimal()


def select(table: Table, names: Sequence[str]) -> Table:
    """Return the columns that a model needs, under its names and in its order."""
    if table.matrix is not None:
        places = [
            int(it)
            for it in names
            if it.isdecimal() and int(it) < table.matrix.shape[1]
        ]
        check_dense_size((len(table), len(places)), table.source)
        numbered = zip(
            map(str, places), table.matrix[:, places].toarray().T, strict=True
        )
        table = replace(table, columns=table.columns | dict(numbered), matrix=None)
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
