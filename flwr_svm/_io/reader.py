"""Reading files into features and labels, under the options of one command or run."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeAlias, TypeVar

from .._preprocessing.cells import as_categories
from .._preprocessing.conventions import Conventions, split_at_each_equals_sign
from .._preprocessing.distinct import respelt
from .._preprocessing.group_column import (
    find_people,
    guess_notes,
    if_plausible,
    notes_on_repeats,
)
from .._preprocessing.preprocessor import Preprocessor
from .._preprocessing.problems import joined
from .._preprocessing.table import (
    People,
    Table,
    TableError,
    check_marked_columns,
    match_names,
    renamed,
    tidy,
)
from .._utils.typing import Array
from .._utils.validation import NO_WEIGHTS
from .files import TableFile
from .roles import Examined, Target, examine, split_off_label

S = TypeVar("S")
T = TypeVar("T")
# One value for all files, or one for each, with that for the rest under None.
PerFile: TypeAlias = str | Mapping[Path | None, str] | None


@dataclass(frozen=True)
class Reader:
    """The options under which every file of one command or run is read.

    Parameters
    ----------
    label : str, default="label"
        Name of the label column.
    names : sequence of str, default=()
        Column names, for files with no header.
    drop : sequence of str, default=()
        Columns to leave out.
    categorical : sequence of str, default=()
        Columns to read as categories.
    encoding, decimal, sheet : str, mapping or None
        One value for all files, or a mapping as `per_file` returns it.
    trusts_label : bool, default=True
        Whether the label may help to find the header. It must not if a server chose
        it: the row that holds that word would leave the site, as the columns' names.
    log : callable, default=does nothing
        Called with the text of each note.
    missing : sequence of str, default=()
        Further marks of missing values, each for all columns or as COLUMN=MARK.
    numeric : sequence of str, default=()
        Columns to read as numbers, with all other cells missing.
    skip_unlabelled : bool, default=False
        Whether to leave out the rows that have no label.
    awaits_study : bool, default=False
        Whether the server's study file may yet settle ambiguous columns.
    weight : str, default=""
        Name of the column of sample weights, if there is one.
    group : str, default=""
        Name of the column of people's ids. By default, the first whose heading names
        a person.
    estimator : str, default="SVC"
        Name of the scikit-learn class, which decides what kind of label there is.
    aliases : mapping, default={}
        By column, its other names.
    values : mapping, default={}
        By column and value, the value's other spellings.
    """

    label: str = "label"
    names: Sequence[str] = ()
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    encoding: PerFile = "utf-8"
    decimal: PerFile = None
    sheet: PerFile = None
    trusts_label: bool = True
    log: Callable[[str], None] = lambda line: None
    missing: Sequence[str] = ()
    numeric: Sequence[str] = ()
    skip_unlabelled: bool = False
    awaits_study: bool = False
    weight: str = ""
    group: str = ""
    estimator: str = "SVC"
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    values: Mapping[str, Mapping[str, Sequence[str]]] = field(default_factory=dict)

    @property
    def conventions(self) -> Conventions:
        """The options that a model keeps, to read new files as training did."""
        return Conventions.from_options(vars(self))

    def like(self, columns: Preprocessor | None) -> "Reader":
        """Add a model's marks for all columns, and its features' names and values."""
        rules = self.conventions
        if columns:
            rules |= columns.conventions
        missing = [*self.missing, *rules.missing]
        return replace(
            self, missing=missing, aliases=rules.aliases, values=rules.values
        )

    def training_rows(self, path: Path) -> tuple[Table, Array, set[str]]:
        """Read a file for training, or raise with all its problems.

        Parameters
        ----------
        path : Path

        Returns
        -------
        X : Table
            The typed features.
        y : ndarray of shape (n_samples,)
        dropped : set of str
            Those of `drop` that the file has.
        """
        found = self.examine(path)
        self._log_and_check(found)
        return found.table, found.y, found.dropped

    def examine(self, path: Path) -> Examined:
        """Read a file as for training, but return its columns' problems."""
        self._check_roles()
        as_text = [self.label, self.weight, self.group, *self.categorical]
        table = self._read(path, self._header_words, as_text)
        weight = table.spelling(self.weight) if self.weight else None
        if weight is not None and weight in map(table.spelling, self.drop):
            text = f"{self.weight!r} holds the weights, so it cannot be dropped"
            raise TableError(f"{text}.", text)
        features = [self.label, self.weight, *self.categorical, *self.numeric]
        people = if_plausible(self._people(table, features))
        table = replace(table, is_pending=self.awaits_study, people=people)
        table = table.noting(notes_on_repeats(table, people))
        return examine(table, self._target, self.drop)

    def test_rows(self, path: Path) -> tuple[Table, Array]:
        """Return a file's other columns, which a model will type, and its labels."""
        table = self._read(path, self._header_words, [self.label, *self.categorical])
        found = split_off_label(table, self._target)
        self._log_and_check(found)
        return found.table, found.y

    def per_record_rows(
        self, path: Path, features: Collection[str] = ()
    ) -> tuple[Table, Array]:
        """Read a file for the private method, where no cell may cause an error.

        Parameters
        ----------
        path : Path
        features : collection of str, default=()
            The columns that the file's owner has listed for use. A server must have no
            say in them, since they are not taken for people's ids.

        Returns
        -------
        X : Table
            The other columns, untyped. It has no note that tells of rows.
        y : ndarray of shape (n_samples,)
            The labels as text.
        """
        if self.weight:
            raise TableError(f"{NO_WEIGHTS}.", NO_WEIGHTS)
        table = self._file(path, self._header_words).read_per_record()
        table = self._with_options(table, path)
        check_marked_columns(table, self.drop)
        label = table.find(self.label, "to use as the label")
        if self.trusts_label:
            features = [label, *features]
        people = self._people(table, features)
        # A mark for all columns, such as 0, must not take a class away in silence.
        rules = replace(table.conventions, missing=())
        alone = replace(table, columns={label: table.columns[label]}, conventions=rules)
        labels = as_categories(respelt(alone).columns[label])
        table = respelt(table.without({label}))
        notes = tuple(guess_notes(table, people))
        self._log_notes(table.noting(notes))
        settings = [_for_file(self.encoding, path), _for_file(self.sheet, path)]
        parsing = repr([*settings, *self.names])
        table = replace(table, notes=notes, people=people, parsing=parsing)
        return table, labels.as_text()

    def read(
        self, path: Path, expected: Collection[str], as_text: Collection[str] = ()
    ) -> Table:
        """Read a row for every record, even an empty one, to predict its label.

        Parameters
        ----------
        path : Path
        expected : collection of str
            Names of columns, which help to find the header.
        as_text : collection of str, default=()
            The columns whose spelling matters. The others may be parsed as numbers.

        Returns
        -------
        table : Table
            All columns, untyped.
        """
        table = self._read(path, expected, as_text, keeps_empty=True)
        check_marked_columns(table, self.drop)
        self._log_notes(table)
        return table

    def each(self, read: Callable[[S], T], paths: Iterable[S]) -> list[T]:
        """Read all files, and only then raise, with the problems of them all."""
        results = []
        errors = []
        for path in paths:
            try:
                results.append(read(path))
            except TableError as error:
                errors.append(error)
        if errors:
            raise self._joined(errors)
        return results

    @property
    def _target(self) -> Target:
        return Target(
            self.label,
            self.skip_unlabelled,
            is_number=self.estimator.endswith("SVR"),
            is_optional=self.estimator == "OneClassSVM",
            weight=self.weight,
        )

    @property
    def _header_words(self) -> list[str]:
        return [self.label] if self.trusts_label else []

    def _people(self, table: Table, features: Collection[str]) -> People | None:
        if self.group and match_names([self.label], [self.group]):
            text = f"{self.label!r} is the label, so it cannot be the `group`"
            raise TableError(f"{text}. Name the column of people's ids.", text)
        return find_people(table, self.group, features)

    def _check_roles(self) -> None:
        """Refuse options that give one column two roles."""
        numeric = () if self._target.is_number else self.numeric
        for role, names in (("dropped", self.drop), ("numeric", numeric)):
            if match_names([self.label], names):
                text = f"{self.label!r} is the label, so it cannot be {role}"
                raise TableError(f"{text}.", text)
        both = match_names(self.numeric, self.categorical)
        if both:
            text = f"{min(both)!r} cannot be both `numeric` and `categorical`"
            raise TableError(f"{text}. List it under one.", text)

    def _read(
        self,
        path: Path,
        expected: Collection[str],
        as_text: Collection[str],
        keeps_empty: bool = False,
    ) -> Table:
        as_text = self._folded([*as_text, *self.values])
        file = self._file(path, expected)
        table = file.read(self.conventions.missing, as_text, keeps_empty)
        if not len(table):
            raise TableError(
                f"{path} is empty: it must have at least one row of data.",
                "its table is empty",
            )
        return self._with_options(table, path)

    def _file(self, path: Path, expected: Collection[str]) -> TableFile:
        return TableFile(
            path,
            encoding=_for_file(self.encoding, path) or "utf-8",
            decimal=_for_file(self.decimal, path),
            sheet=_for_file(self.sheet, path),
            names=self.names,
            label=self.label,
            expected=self._folded(expected),
        )

    def _with_options(self, table: Table, path: Path) -> Table:
        table = replace(
            table,
            decimal=_for_file(self.decimal, path),
            is_file=True,
            categorical=tuple(self.categorical),
        )
        return renamed(table, self.conventions)

    def _folded(self, names: Iterable[str]) -> set[str]:
        """Return these names and their aliases, case-folded."""
        return {tidy(name).casefold() for name in self.conventions.with_aliases(names)}

    def _joined(self, errors: Sequence[TableError]) -> TableError:
        return joined(errors, {"drop": self.drop, "numeric": self.numeric})

    def _log_notes(self, table: Table) -> None:
        for note in table.notes:
            self.log(note.text)

    def _log_and_check(self, found: Examined) -> None:
        self._log_notes(found.table)
        if found.problems:
            raise self._joined(found.problems)


def per_file(
    settings: Iterable[str], paths: Iterable[Path], has_all: bool = True
) -> dict[Path | None, str]:
    """Read the settings of an option that can differ between files.

    Parameters
    ----------
    settings : iterable of str
        Such as "cp1252" for all files, and "a.csv=cp1252" for one.
    paths : iterable of Path
        The files to be read.
    has_all : bool, default=True
        Whether those are all of a run's files. If not, a setting for another file is
        passed over, and no error.

    Returns
    -------
    values : dict
        The value by path, and under None that for the other files.
    """
    paths = list(paths)
    result: dict[Path | None, str] = {}
    for setting in settings:
        splits = split_at_each_equals_sign(setting)
        found = {
            path: value
            for name, value in splits
            for path in paths
            if name == path.name or Path(name).resolve() == path.resolve()
        }
        if found:
            result.update(found.items())
        elif not splits or not Path(splits[0][0]).suffix:
            # A sheet's name may hold "=".
            result[None] = setting
        elif has_all:
            raise TableError(
                f"{setting!r} is for the file {splits[0][0]!r}, but those given are "
                f"{[str(path) for path in paths[:10]]}. Name one of them.",
                "it has an option for a file that it does not read",
            )
    return result


def _for_file(setting: PerFile, path: Path) -> str | None:
    if isinstance(setting, Mapping):
        return setting.get(path, setting.get(None))
    return setting
