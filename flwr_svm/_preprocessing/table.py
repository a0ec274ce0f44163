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
_MAX_LISTED = 20  # columns, in a message


class TableError(DataError):
    """A table that cannot be used.

    Parameters
    ----------
    text : str
        The message for the table's owner. It may quote cells.
    safe : str
        The message that may leave the site, with no cell, path or row number.
    column : str, default=None
        The column at fault, if there is one.
    suggestion : mapping, default=None
        The options that get past the problem, each with its columns.
    parts : sequence of TableError, default=()
        The single problems, if this error lists several.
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
        self.column = column
        self.suggestion = suggestion or {}
        self.parts = parts


@dataclass(frozen=True)
class Note:
    """Something to tell a table's owner.

    Attributes
    ----------
    text : str
        The note in full. It may quote cells.
    safe : str
        The words that may leave the site, with no cell, path, row number or count.
    column : str or None
    is_reported : bool
        False if the note is too slight for a run's report.
    """

    text: str
    safe: str
    column: str | None = None
    is_reported: bool = True


class NoteWarning(UserWarning):
    """A note on rows that are being predicted, where there is no report to hold it."""

    def __init__(self, note: Note) -> None:
        super().__init__(note.text)
        self.note = note


@contextmanager
def collected_notes() -> Iterator[list[Note]]:
    """Catch each `NoteWarning`, and yield a list that holds their notes at the end."""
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
    """A column of text.

    Attributes
    ----------
    codes : ndarray of shape (n_samples,)
        Each row's index into `names`.
    names : list of str
        The texts. One may be listed twice, or occur in no row.
    """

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
        for name, count in zip(self.names, self.counts_by_code().tolist(), strict=True):
            if count and name != MISSING:
                counts[name] += count
        return counts

    def counts_by_code(self) -> Array:
        """Count the cells of each of `names`."""
        return np.bincount(self.codes, minlength=len(self.names))

    def present(self) -> list[str]:
        """Return the sorted texts that occur in some row."""
        return sorted({self.names[code] for code in np.unique(self.codes)})


@dataclass(frozen=True)
class Labelled(Categories):
    """Numbers with value labels, as in SPSS. A number without one is its own name.

    Attributes
    ----------
    numbers : ndarray of shape (n_names,)
        The number that each of `names` stands for.
    has_label : ndarray of shape (n_names,)
    """

    numbers: Array
    has_label: Array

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
class People:
    """The person that each row of a table belongs to.

    Attributes
    ----------
    ids : ndarray of shape (n_samples,)
        As text, which must not leave the site. A row with an empty id is a person
        of its own.
    column : str
        The column that they come from.
    is_assumed : bool
        Whether that was chosen by its heading, and not by the user.
    """

    ids: Array
    column: str
    is_assumed: bool

    def __getitem__(self, rows: Array) -> Self:
        return replace(self, ids=self.ids[rows])


@dataclass(frozen=True)
class Table:
    """Named columns from a file or a DataFrame.

    Attributes
    ----------
    source : str
        What to call the table in messages.
    columns : dict of str to Column
    row_numbers : ndarray of shape (n_samples,)
        As the user counts them: in a text file, its lines.
    decimal : str or None
        The decimal mark, if the user gave it.
    delimiter : str or None
        That of a text file.
    is_sparse : bool
        Whether a numbered column that is absent is zero, as in a LIBSVM file.
    is_file : bool
    is_part : bool
        Whether it is one part of a table that is split among simulated sites.
    is_pending : bool
        Whether its ambiguous columns await the server's study file.
    label : str
        Name of the label column, once that is split off.
    categorical : tuple of str
        The columns that the user called categorical.
    codes : mapping
        By column and value label, the code that the label stands for.
    is_typed : bool
        Whether each column is numbers or categories, with `conventions` applied.
    conventions : Conventions
    units : mapping of str to str
        By column, the unit that was taken off its numbers.
    notes : tuple of Note
    weights : ndarray of shape (n_samples,) or None
        The sample weights, if a column gave them.
    matrix : sparse matrix of shape (n_samples, n_features) or None
        The features of a LIBSVM file that is too wide for `columns`.
    people : People or None
        Each row's person, if the table has a column of ids.
    original_names : mapping of str to str
        By column that an alias has renamed, the name that it came with.
    parsing : str
        For the private method, the settings by which a file's bytes became cells.
    """

    source: str
    columns: dict[str, Column]
    row_numbers: Array
    decimal: str | None = None
    delimiter: str | None = None
    is_sparse: bool = False
    is_file: bool = False
    is_part: bool = False
    is_pending: bool = False
    label: str = ""
    categorical: tuple[str, ...] = ()
    codes: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    is_typed: bool = False
    conventions: Conventions = field(default_factory=Conventions)
    units: Mapping[str, str] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    weights: Array | None = None
    matrix: Any = None
    people: People | None = None
    original_names: Mapping[str, str] = field(default_factory=dict)
    parsing: str = ""

    def __len__(self) -> int:
        return len(self.row_numbers)

    def __getitem__(self, rows: Array) -> "Table":
        columns: dict[str, Column] = {
            name: column[rows] for name, column in self.columns.items()
        }
        return replace(
            self,
            columns=columns,
            row_numbers=self.row_numbers[rows],
            weights=None if self.weights is None else self.weights[rows],
            matrix=None if self.matrix is None else self.matrix[rows],
            people=None if self.people is None else self.people[rows],
        )

    @property
    def ids(self) -> Array | None:
        """Each row's person, if the table has a column of ids."""
        return None if self.people is None else self.people.ids

    def noting(self, notes: Iterable[Note]) -> "Table":
        """Return the table with these notes added."""
        return replace(self, notes=(*self.notes, *notes))

    def without(self, names: Collection[str]) -> "Table":
        """Return the table without these columns, which it need not have."""
        kept = {
            name: cells for name, cells in self.columns.items() if name not in names
        }
        return replace(self, columns=kept)

    def zeroed(self, names: Collection[str]) -> "Table":
        """Drop columns of a wide LIBSVM file, whose others keep their places."""
        places = [int(name) for name in names if name.isdecimal()]
        if self.matrix is None or not places:
            return self
        matrix: Any = self.matrix.copy()
        matrix.data[np.isin(matrix.indices, places)] = 0
        matrix.eliminate_zeros()
        return replace(self, matrix=matrix)

    def note(self, name: str, fact: str, safe: str, is_reported: bool = True) -> Note:
        """Make a note on a column. `safe` is `fact` with no cell, row or count."""
        text = f"{self.source}: column {name!r} {fact}"
        return Note(text, f"its column {name!r} {safe}", name, is_reported)

    def advice(self, name: str, fact: str, advice: str, detail: str = "") -> Note:
        """Make a note on a column that says what to do about it.

        Parameters
        ----------
        name : str
            The column.
        fact : str
            What is the matter, such as "is mostly empty".
        advice : str
            What to do, without a final stop.
        detail : str, default=""
            Follows `fact` in the site's own log. Only this may tell of cells or rows.

        Returns
        -------
        note : Note
        """
        return self.note(name, f"{fact}{detail}. {advice}.", f"{fact}. {advice}")

    def ambiguity(
        self, name: str, fact: str, advice: str, detail: str = ""
    ) -> TableError:
        """Make the error for a column that can be read in two ways; see `advice`."""
        note = self.advice(name, fact, advice, detail)
        return TableError(note.text, note.safe, column=name)

    @property
    def usual_decimal(self) -> str:
        """The decimal mark that the user gave, or else a comma beside semicolons."""
        if self.decimal:
            return self.decimal
        return "," if self.delimiter == ";" else "."

    @property
    def explicitly_typed(self) -> set[str]:
        """The columns whose type the user has given."""
        named = [*self.categorical, *self.conventions.numeric]
        return {spelt for spelt in map(self.spelling, named) if spelt is not None}

    def spelling(self, name: str) -> str | None:
        """Return the column that goes by this name, or had it before an alias did."""
        name = tidy(name)
        found = match_names([name], self.columns)
        if found:
            return found[name]
        for agreed, others in self.conventions.aliases.items():
            if match_names([name], others):
                return match_names([agreed], self.columns).get(agreed)
        return None

    def origin(self, name: str) -> str:
        """Return the words to follow a column's name if an alias gave it that name."""
        found = match_names([tidy(name)], self.original_names)
        if not found:
            return ""
        return f" ({self.original_names[found[tidy(name)]]!r} in the file)"

    def find(self, name: str, purpose: str) -> str:
        """Return this table's spelling of a column that the user named, or raise."""
        name = tidy(name)
        spelling = self.spelling(name)
        if spelling is not None:
            return spelling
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
    """Refuse a table of over `MAX_COLUMNS` columns."""
    if n_columns > MAX_COLUMNS:
        raise TableError(
            f"{source} has {n_columns:,} columns, but the limit is {MAX_COLUMNS:,}. "
            "Select or reduce the features first.",
            f"its table has over {MAX_COLUMNS:,} columns",
        )


def check_names(names: Sequence[str], source: str) -> None:
    """Refuse too many columns, or two of one name."""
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
    columns = {agreed.get(name, name): cells for name, cells in table.columns.items()}
    codes = {agreed.get(name, name): own for name, own in table.codes.items()}
    originals = {new: table.original_names.get(old, old) for old, new in agreed.items()}
    return replace(
        table,
        columns=columns,
        conventions=conventions,
        codes=codes,
        original_names={**table.original_names, **originals},
    )


def check_marked_columns(table: Table, drop: Collection[str]) -> None:
    """Refuse a mark such as chol=0 whose column is absent, unless that is dropped."""
    for name in table.conventions.split_for(drop).missing_in:
        is_dropped = match_names([name], drop)
        if not is_dropped and not is_implied(name, table.is_sparse):
            table.find(name, "for the option `missing`")


def match_names(wanted: Iterable[str], given: Collection[str]) -> dict[str, str]:
    """Map wanted names to given ones: exactly, or else by case if only one fits."""
    wanted = list(wanted)
    found = {name: name for name in set(wanted).intersection(given)}

    def unmatched(names: Iterable[str]) -> dict[str, list[str]]:
        by_folded: dict[str, list[str]] = {}
        for name in names:
            if name not in found:
                by_folded.setdefault(name.casefold(), []).append(name)
        return by_folded

    candidates = unmatched(given)
    for folded, names in unmatched(wanted).items():
        if len(names) == len(candidates.get(folded, ())) == 1:
            found[names[0]] = candidates[folded][0]
    return found


def suggest(name: str, given: Collection[str], what: str = "Its columns") -> str:
    """Return a sentence that names the nearest of `given`, or else lists a few."""
    alike = [other for other in given if other.casefold() == name.casefold()]
    if len(alike) > 1:
        return f"Several differ from it only in case, such as {alike[1]!r}."
    folded = {other.casefold(): other for other in given}
    nearest = difflib.get_close_matches(name.casefold(), folded, 1)
    if nearest:
        return f"Did you mean {folded[nearest[0]]!r}?"
    shown = [repr(other[:40]) for other in list(given)[:_MAX_LISTED]]
    if len(given) > _MAX_LISTED:
        shown.append("...")
    return f"{what} are {', '.join(shown)}."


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
        table = _with_matrix_columns(table, names)
    found = match_names(names, table.columns)
    columns: dict[str, Column] = {}
    for name in names:
        if name in found:
            columns[name] = table.columns[found[name]]
        elif is_implied(name, table.is_sparse):
            columns[name] = np.zeros(len(table))
        else:
            raise TableError(
                f"{table.source} lacks the column {name!r}, which the model needs. "
                f"{suggest(name, table.columns)} Add or rename it.",
                f"its table lacks the column {name!r}, which the model needs",
            )
    return replace(table, columns=columns)


def _with_matrix_columns(table: Table, names: Sequence[str]) -> Table:
    """Replace a table's sparse matrix by those of its columns that are named."""
    places = [int(name) for name in names if name.isdecimal()]
    places = [place for place in places if place < table.matrix.shape[1]]
    check_dense_size((len(table), len(places)), table.source)
    values = table.matrix[:, places].toarray()
    numbered = dict(zip(map(str, places), values.T, strict=True))
    return replace(table, columns=table.columns | numbered, matrix=None)
