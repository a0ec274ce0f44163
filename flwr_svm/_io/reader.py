"""Reading a file into a table, under the options of one command or run."""

import codecs
import csv
import io
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import TextIO, TypeAlias, TypeVar

import numpy as np
import webencodings

from .._preprocessing.cells import as_categories
from .._preprocessing.conventions import Conventions
from .._preprocessing.distinct import respelt
from .._preprocessing.preprocessor import Preprocessor
from .._preprocessing.problems import joined
from .._preprocessing.table import (
    Table,
    TableError,
    check_marked_columns,
    match_names,
    renamed,
    tidy,
)
from .._utils.typing import Array
from .._utils.validation import NO_WEIGHTS
from . import formats, per_record, sheets
from .archives import check_expansion, inner_suffix, is_archive, open_bytes
from .clean_text import CleanText
from .delimited import find_delimiter, text_records
from .libsvm import is_libsvm, read_libsvm
from .roles import Examined, Target, examine, split_off_label
from .table_shape import HEAD_ROWS, TableShape

S = TypeVar("S")
T = TypeVar("T")
# One value for all files, or one for each, with that for the rest under None.
PerFile: TypeAlias = str | Mapping[Path | None, str] | None

_BINARY = (*sheets.SUFFIXES, *formats.PARQUET, *formats.STATISTICAL)


@dataclass(frozen=True)
class Reader:
    """The options under which every file of one command or run is read."""

    label: str = "label"
    names: Sequence[str] = ()
    drop: Sequence[str] = ()
    categorical: Sequence[str] = ()
    encoding: PerFile = "utf-8"
    decimal: PerFile = None
    sheet: PerFile = None
    # Whether the label may help to find the header. It must not if a server chose it:
    # the row that holds that word would leave the site, as the columns' names.
    trusts_label: bool = True
    log: Callable[[str], None] = lambda line: None  # It is told each note's text.
    missing: Sequence[str] = ()  # marks, each for all columns or as COLUMN=MARK
    numeric: Sequence[str] = ()
    skip_unlabelled: bool = False
    awaits_study: bool = False  # whether a study file may yet settle ambiguous columns
    weight: str = ""
    estimator: str = "SVC"  # It decides what kind of label there is.
    # By column: its other names, and the other spellings of each of its values.
    aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    values: Mapping[str, Mapping[str, Sequence[str]]] = field(default_factory=dict)

    @property
    def conventions(self) -> Conventions:
        return Conventions.from_options(vars(self))

    def like(self, columns: Preprocessor | None) -> "Reader":
        """Add a model's marks and spellings, so that a label is read as it was."""
        rules = self.conventions | (columns.conventions if columns else Conventions())
        missing = [*self.missing, *rules.missing]
        return replace(
            self, missing=missing, aliases=rules.aliases, values=rules.values
        )

    def training_rows(self, path: Path) -> tuple[Table, Array, set[str]]:
        """Return a file's typed features, its labels, and which of `drop` it had."""
        found = self.examine(path)
        self._logged(found.table)
        if found.problems:
            raise self._joined(found.problems)
        return found.table, found.y, found.dropped

    def examine(self, path: Path) -> Examined:
        """Read a file as for training, but return its columns' problems."""
        numeric = () if self._target.is_number else self.numeric
        for verb, names in (("dropped", self.drop), ("numeric", numeric)):
            if match_names([self.label], names):
                text = f"{self.label!r} is the label, so it cannot be {verb}"
                raise TableError(f"{text}.", text)
        if both := match_names(self.numeric, self.categorical):
            text = f"{min(both)!r} cannot be both `numeric` and `categorical`"
            raise TableError(f"{text}. List it under one.", text)
        texts = [self.label, self.weight, *self.categorical]
        table = self._table(path, self._header_words, texts)
        if self.weight and {table.spelling(self.weight)} & {
            *map(table.spelling, self.drop)
        } - {None}:
            text = f"{self.weight!r} holds the weights, so it cannot be dropped"
            raise TableError(f"{text}.", text)
        table = replace(table, is_pending=self.awaits_study)
        return examine(table, self._target, self.drop, self.categorical)

    def test_rows(self, path: Path) -> tuple[Table, Array]:
        """Return a file's other columns, which a model will type, and its labels."""
        table = self._table(path, self._header_words, [self.label, *self.categorical])
        found = split_off_label(table, self._target, self.categorical)
        self._logged(found.table)
        if found.problems:
            raise self._joined(found.problems)
        return found.table, found.y

    def per_record_rows(self, path: Path) -> tuple[Table, Array]:
        """Return a file's columns and labels as they are, whatever its rows hold."""
        if self.weight:
            raise TableError(f"{NO_WEIGHTS}.", NO_WEIGHTS)
        with self._explaining(path):
            table = self._with_options(self._read_per_record(path), path)
        check_marked_columns(table, self.drop)
        label = table.find(self.label, "to use as the label")
        # A mark for all columns, such as 0, must not take a class away in silence.
        rules = replace(table.conventions, missing=())
        alone = replace(table, columns={label: table.columns[label]}, conventions=rules)
        labels = as_categories(respelt(alone).columns[label])
        # Notes tell of rows, so the table carries none that could be sent on.
        table = replace(self._logged(respelt(table.without({label}))), notes=())
        return table, np.array(labels.names, object)[labels.codes]

    def read(
        self,
        path: Path,
        expected: Collection[str],
        as_text: Collection[str] | None = None,
    ) -> Table:
        """Read a row for every record, even an empty one, to predict its label.

        `expected` names help to find the header. Naming the columns whose spelling
        matters, `as_text`, lets the others be read faster.
        """
        table = self._table(path, expected, as_text, keeps_empty=True)
        check_marked_columns(table, self.drop)
        return self._logged(table)

    def each(self, read: Callable[[S], T], paths: Iterable[S]) -> list[T]:
        """Read all files, and only then raise, with the problems of them all."""
        results, errors = [], []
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
        is_number, is_optional = (
            self.estimator.endswith("SVR"),
            self.estimator == "OneClassSVM",
        )
        return Target(
            self.label, self.skip_unlabelled, is_number, is_optional, self.weight
        )

    @property
    def _header_words(self) -> list[str]:
        return [self.label] if self.trusts_label else []

    def _folded(self, names: Iterable[str]) -> set[str]:
        return {tidy(name).casefold() for name in self.conventions.with_aliases(names)}

    def _joined(self, errors: Sequence[TableError]) -> TableError:
        return joined(errors, {"drop": self.drop, "numeric": self.numeric})

    def _logged(self, table: Table) -> Table:
        for note in table.notes:
            self.log(note.text)
        return table

    def _encoding(self, path: Path) -> str:
        return _for_file(self.encoding, path) or "utf-8"

    def _with_options(self, table: Table, path: Path) -> Table:
        table = replace(
            table,
            decimal=_for_file(self.decimal, path),
            is_file=True,
            categorical=tuple(self.categorical),
        )
        return renamed(table, self.conventions)

    def _table(
        self,
        path: Path,
        expected: Collection[str],
        as_text: Collection[str] | None,
        keeps_empty: bool = False,
    ) -> Table:
        shape = TableShape(
            str(path),
            self.names,
            self._folded(expected),
            self.conventions.missing,
            keeps_empty=keeps_empty,
        )
        with self._explaining(path):
            check_expansion(path)
            table = self._read(path, shape, as_text)
        if not len(table):
            raise TableError(
                f"{path} is empty: it must have at least one row of data.",
                "its table is empty",
            )
        return self._with_options(table, path)

    @contextmanager
    def _explaining(self, path: Path) -> Iterator[None]:
        """Turn whatever goes wrong in reading a file into a `TableError`."""
        if (decimal := _for_file(self.decimal, path)) not in (None, ".", ","):
            text = f"decimal must be '.' or ','; got {decimal!r}"
            raise TableError(f"{text}.", text)
        csv.field_size_limit(2**31 - 1)  # A long cell harms only a column that is used.
        try:
            if is_archive(path) and inner_suffix(path) in _BINARY:
                text = "is compressed, which only text files may be"
                raise TableError(f"{path} {text}. Unpack it.", f"its file {text}")
            yield
        except TableError:
            raise
        except UnicodeError:
            encoding = self._encoding(path)
            other = "cp1252" if encoding == "utf-8" else "utf-8"
            raise TableError(
                f"{path} is not {encoding} text. Save it as UTF-8, or name this "
                f"file's encoding, as in `encoding` {shlex.quote(f'{path}={other}')}",
                f"its file is not {encoding} text, so it must set encoding",
            ) from None
        except ImportError:
            raise TableError(
                f"Reading {path} needs the extra 'formats'. Install flwr-svm with it.",
                "it must install flwr-svm with the extra 'formats'",
            ) from None
        except Exception as error:  # Each format's library has errors of its own.
            system_cause = getattr(error, "strerror", None)
            raise TableError(
                f"{path} cannot be read: {system_cause or error}. It must be a whole "
                "CSV, TSV, Excel, Parquet, Stata, SPSS, SAS, ARFF or LIBSVM file.",
                f"its file cannot be read: {system_cause or 'it is not well-formed'}",
            ) from None

    def _read(
        self, path: Path, shape: TableShape, as_text: Collection[str] | None
    ) -> Table:
        suffix = inner_suffix(path)
        if suffix in formats.PARQUET:
            return formats.read_parquet(path)
        if suffix in formats.STATISTICAL:
            return formats.read_statistical(path, self._encoding(path))
        if suffix in sheets.SUFFIXES:
            sheet = _for_file(self.sheet, path)
            rows = sheets.sheet_records(path, sheet, shape.expected)
            return replace(shape, is_sheet=True).tabulate(rows)
        with self._open(path) as file:
            if suffix == ".arff":
                names, nominal, records = formats.arff_records(file)
                table = replace(shape, names=names).tabulate(records)
                return formats.with_categories(table, nominal if len(table) else [])
            head = list(islice(file, HEAD_ROWS))
            if head:
                head[0] = head[0].removeprefix("\ufeff")
            if is_libsvm(head):
                return read_libsvm(str(path), chain(head, file), self.label)
            delimiter = find_delimiter(head, shape.expected, len(self.names))
            shape.has_quotes = all(line[0] == '"' for line in head if line.strip())

            def tabulate(lines: Iterable[str]) -> Table:
                table = deepcopy(shape).tabulate(text_records(path, lines, delimiter))
                return replace(table, delimiter=delimiter)

            if as_text is not None and len(head) == HEAD_ROWS:
                decimal = _for_file(self.decimal, path)
                clean = CleanText(path, file.encoding, delimiter, decimal)
                if found := clean.read(
                    tabulate, self._folded([*as_text, *self.values])
                ):
                    return found
            return tabulate(chain(head, file))

    def _read_per_record(self, path: Path) -> Table:
        names, words = list(map(tidy, self.names)), self._folded(self._header_words)
        suffix = inner_suffix(path)
        if suffix in formats.PARQUET:
            return formats.read_parquet(path, per_record=True)
        if suffix in formats.STATISTICAL:
            return formats.read_statistical(path, self._encoding(path), per_record=True)
        if suffix in sheets.SUFFIXES:
            sheet = _for_file(self.sheet, path)
            rows = sheets.sheet_records(path, sheet, words, by_record=True)
            return per_record.from_records(str(path), rows, names, words, is_sheet=True)
        with self._open(path, errors="replace") as file:
            if suffix == ".arff":
                names, _, records = formats.arff_records(file)
                return per_record.from_records(str(path), records, names, words)
            spaces = suffix not in (".csv", ".tsv")
            return per_record.from_text(
                str(path), file, names, words, self.label, spaces
            )

    @contextmanager
    def _open(self, path: Path, errors: str = "strict") -> Iterator[TextIO]:
        with open_bytes(path) as raw:
            named = webencodings.Encoding("", codecs.lookup(self._encoding(path)))
            # A byte order mark wins over the encoding that was named.
            _, encoding = webencodings.decode(raw.peek(3)[:3], named, "ignore")
            name = encoding.codec_info.name
            with io.TextIOWrapper(raw, name, errors, newline="") as file:
                yield file


def per_file(
    settings: Iterable[str], paths: Iterable[Path], has_all: bool = True
) -> dict[Path | None, str]:
    """Read settings such as "cp1252" and "a.csv=cp1252", where a.csv is of `paths`.

    Unless those are all of a run's files, a setting for another is passed over.
    """
    paths = list(paths)
    result: dict[Path | None, str] = {}
    for setting in settings:
        splits = [
            (setting[:n], setting[n + 1 :]) for n, c in enumerate(setting) if c == "="
        ]
        found = {
            path: value
            for left, value in splits
            for path in paths
            if left == path.name or Path(left).resolve() == path.resolve()
        }
        if not found and splits and Path(splits[0][0]).suffix:  # A sheet may hold "=".
            if not has_all:
                continue
            raise TableError(
                f"{setting!r} is for the file {splits[0][0]!r}, but those given are "
                f"{[str(path) for path in paths[:10]]}. Name one of them.",
                "it has an option for a file that it does not read",
            )
        result.update(found.items() or [(None, setting)])
    return result


def _for_file(setting: PerFile, path: Path) -> str | None:
    if isinstance(setting, Mapping):
        return setting.get(path, setting.get(None))
    return setting
