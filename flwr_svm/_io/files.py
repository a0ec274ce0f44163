"""From a file of any format to a table whose columns are not yet typed."""

import csv
import shlex
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from .._preprocessing.cells import as_categories
from .._preprocessing.table import Table, TableError, tidy
from . import formats, per_record, sheets
from .archives import check_expansion, inner_suffix, is_archive, open_text
from .arff import arff_records
from .clean_text import CleanText
from .delimited import find_delimiter, text_records
from .libsvm import is_libsvm, read_libsvm
from .records import HEAD_ROWS
from .table_shape import TableShape

_BINARY_SUFFIXES = (*sheets.SUFFIXES, *formats.PARQUET, *formats.STATISTICAL)
_MAX_CELL_LENGTH = 2**31 - 1  # A long cell harms only a column that is used.


@dataclass(frozen=True)
class TableFile:
    """One file, with the options that say how to read it.

    Parameters
    ----------
    path : Path
    encoding : str
    decimal : str or None
        The decimal mark, if the user gave it.
    sheet : str or None
        The sheet of a workbook, if the user named it.
    names : sequence of str
        The columns' names if the file has no header, and else empty.
    label : str
        The name for the label of a LIBSVM file.
    expected : set of str
        Case-folded names of columns, which help to find the header.
    """

    path: Path
    encoding: str
    decimal: str | None
    sheet: str | None
    names: Sequence[str]
    label: str
    expected: set[str]

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            text = f"decimal must be '.' or ','; got {self.decimal!r}"
            raise TableError(f"{text}.", text)

    def read(
        self, marks: Sequence[str], as_text: Collection[str], keeps_empty: bool
    ) -> Table:
        """Read the file as a whole. Skip titles and footers, and refuse broken rows.

        Parameters
        ----------
        marks : sequence of str
            The user's marks of missing values.
        as_text : collection of str
            Case-folded names of the columns that must keep their spelling.
        keeps_empty : bool
            Whether a row of empty cells is a record.

        Returns
        -------
        table : Table
        """
        path = self.path
        shape = TableShape(
            str(path), self.names, self.expected, marks, keeps_empty=keeps_empty
        )
        with self._explaining_errors():
            check_expansion(path)
            suffix = inner_suffix(path)
            if suffix in formats.PARQUET:
                return formats.read_parquet(path)
            if suffix in formats.STATISTICAL:
                return formats.read_statistical(path, self.encoding)
            if suffix in sheets.SUFFIXES:
                records = sheets.sheet_records(path, self.sheet, self.expected)
                return replace(shape, is_sheet=True).tabulate(records)
            with open_text(path, self.encoding) as file:
                if suffix == ".arff":
                    return _read_arff(file, shape)
                return self._read_text(file, shape, as_text)

    def read_per_record(self) -> Table:
        """Read the file so that no record can fail it, or affect another."""
        path = self.path
        names = list(map(tidy, self.names))
        with self._explaining_errors():
            suffix = inner_suffix(path)
            if suffix in formats.PARQUET:
                return formats.read_parquet(path, per_record=True)
            if suffix in formats.STATISTICAL:
                return formats.read_statistical(path, self.encoding, per_record=True)
            if suffix in sheets.SUFFIXES:
                rows = sheets.sheet_records(
                    path, self.sheet, self.expected, per_record=True
                )
                return per_record.from_records(
                    str(path), rows, names, self.expected, is_sheet=True
                )
            with open_text(path, self.encoding, errors="replace") as file:
                if suffix == ".arff":
                    names, _, records = arff_records(file)
                    return per_record.from_records(
                        str(path), records, names, self.expected
                    )
                allows_spaces = suffix not in (".csv", ".tsv")
                return per_record.from_text(
                    str(path), file, names, self.expected, self.label, allows_spaces
                )

    def _read_text(
        self, file: TextIO, shape: TableShape, as_text: Collection[str]
    ) -> Table:
        head = list(islice(file, HEAD_ROWS))
        if is_libsvm(head):
            return read_libsvm(str(self.path), chain(head, file), self.label)
        delimiter = find_delimiter(head, self.expected, len(self.names))
        has_quotes = all(line.startswith('"') for line in head if line.strip())

        def tabulate(lines: Iterable[str]) -> Table:
            records = text_records(self.path, lines, delimiter)
            table = replace(shape, has_quotes=has_quotes).tabulate(records)
            return replace(table, delimiter=delimiter)

        if len(head) == HEAD_ROWS:
            clean = CleanText(self.path, file.encoding, delimiter, self.decimal)
            table = clean.read(tabulate, as_text)
            if table is not None:
                return table
        return tabulate(chain(head, file))

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        """Turn whatever goes wrong in reading the file into a `TableError`."""
        path = self.path
        csv.field_size_limit(_MAX_CELL_LENGTH)
        try:
            if is_archive(path) and inner_suffix(path) in _BINARY_SUFFIXES:
                text = "is compressed, which only text files may be"
                raise TableError(f"{path} {text}. Unpack it.", f"its file {text}")
            yield
        except TableError:
            raise
        except UnicodeError:
            other = "cp1252" if self.encoding == "utf-8" else "utf-8"
            raise TableError(
                f"{path} is not {self.encoding} text. Save it as UTF-8, or name this "
                f"file's encoding, as in `encoding` {shlex.quote(f'{path}={other}')}",
                f"its file is not {self.encoding} text, so it must set encoding",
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


def _read_arff(file: TextIO, shape: TableShape) -> Table:
    names, nominal, records = arff_records(file)
    table = replace(shape, names=names).tabulate(records)
    if not len(table):
        return table
    categories = {name: as_categories(table.columns[name]) for name in nominal}
    return replace(table, columns=table.columns | categories)
