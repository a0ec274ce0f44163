"""A site's data as it was given, and as the rows that a run trains on."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .._data.census import Census, moments_of
from .._data.checksum import checksum
from .._data.class_spellings import labels_like
from .._data.preprocessor import Preprocessor, as_table, plain_matrix
from .._data.summary import ColumnSummary, Summary
from .._data.table import (
    MAX_COLUMNS,
    MISSING,
    Categories,
    Column,
    Table,
    match_names,
    select,
)
from .._data.totals import DenseCensus
from .._protocol.message import Message, RefusalError, compose
from .._svm.rows import Rows, merge_repeats, single_rows
from .._utils.labels import Labels
from .._utils.typing import Array


@dataclass
class SiteData:
    """A typed table or an array, which is prepared when the server says how."""

    X: Table | Array
    y: Labels
    source: str
    left_out: Mapping[str, int] = field(default_factory=dict)  # see `LEFT_OUT`
    # With preprocessing, a category or column of fewer values counts as missing.
    fewest_values: int = 1
    _firsts: Array = field(init=False)  # where each distinct row first stands
    _prepared: tuple[object, Rows] | None = field(default=None, init=False)

    @property
    def n_columns(self) -> int:
        return len(self.X.columns) if isinstance(self.X, Table) else self.X.shape[1]

    @cached_property
    def checksum(self) -> int:
        X = self.X
        return checksum(X.columns.values() if isinstance(X, Table) else [X], self.y)

    def equals(self, X: Table | Array, y: Labels) -> bool:
        """Tell whether test rows are these very rows."""
        own = self.X
        if len(y) != len(self.y) or isinstance(X, Table) != isinstance(own, Table):
            return False
        with suppress(ValueError):
            if isinstance(X, Table) and isinstance(own, Table):
                from .._data.cells import typed

                text = {k for k, v in own.columns.items() if isinstance(v, Categories)}
                X = typed(select(X, list(own.columns)), text)
            return SiteData(X, y, "").checksum == self.checksum
        return False

    @property
    def notes(self) -> list[str]:
        """The warnings from reading the table, in the words that may leave."""
        notes = self.X.notes if isinstance(self.X, Table) else ()
        return list(dict.fromkeys(it.safe for it in notes if it.is_warning))

    def row_numbers(self, ids: Array) -> Array:
        """Translate ids of distinct rows into a file's lines, or else positions."""
        places = self._firsts[ids] if len(ids) else ids
        return self.X.row_numbers[places] if isinstance(self.X, Table) else places

    def places_in(self, preprocessor: Preprocessor | None) -> Array:
        """Return where each own column ends up, if all that happens is reordering."""
        if preprocessor is None or not len(self.X):
            return np.arange(self.n_columns)
        own = list(as_table(self.X, self.source).columns)
        found = match_names(own, preprocessor.names)
        if preprocessor.imputes or not len(found) == len(own) == len(
            preprocessor.features
        ):
            raise RefusalError("it has a dp_hook, so it takes no change to its columns")
        places = {name: place for place, name in enumerate(preprocessor.names)}
        return np.array([places[found[name]] for name in own])

    def without_rare(self, class_rows: int, values: int) -> "SiteData":
        """Withhold the classes, and the categories and columns, that have fewer."""
        X, y, n_withheld = without_small_classes(self.X, self.y, class_rows)
        return SiteData(
            X, y, self.source, {**self.left_out, "withheld": n_withheld}, values
        )

    def describe(self, preprocess: bool, moments: str) -> Message:
        """Return the sums of set-up: the census and, for named columns, a summary."""
        X, n_rare = self.X, 0
        if preprocess or not len(X):
            census = Census.of(np.empty((0, self.n_columns)), self.y, "none")
        else:
            matrix = plain_matrix(X) if isinstance(X, Table) else X
            census = Census.of(matrix, self.y, moments)
        message = census.to_message()
        if len(X) and (preprocess or isinstance(X, Table)):
            table = as_table(X, self.source)
            summary = Summary.of(table, preprocess)  # This also refuses names and ids.
            if preprocess and self.fewest_values > 1:
                table, n_rare = _without_rare_values(table, self.fewest_values)
                summary = Summary.of(table, preprocess)
            message |= compose(summary=summary.to_json())
        return message | compose(
            n_withheld=self.left_out["withheld"], n_rare_values=n_rare
        )

    def outline(self, preprocess: bool) -> Message:
        """Return the columns' names or number, and nothing about the rows."""
        X, width = self.X, self.n_columns
        if not width or not (preprocess or isinstance(X, Table)):
            return Census(width, np.empty(0), np.empty(0, np.int64)).to_message()
        summary = Summary.of(as_table(X, self.source), False)
        if summary.is_sparse:  # Its last column is the last that some row has.
            last = max(map(int, filter(str.isdecimal, summary.columns)), default=1)
            spare = range(last + 1, min(MAX_COLUMNS, 2 ** last.bit_length()))
            padding = dict.fromkeys(map(str, spare), ColumnSummary())
            summary = replace(summary, columns=summary.columns | padding)
        census = Census(len(summary.columns), np.empty(0), np.empty(0, np.int64))
        return census.to_message() | compose(summary=summary.to_json())

    def dense_sums(self, lists: DenseCensus, preprocess: bool) -> Message:
        """Return the sums of set-up over public lists, so that they can be masked."""
        X, names, n_rare = self.X, [it.name for it in lists.features], 0
        if not len(X):
            columns = dict.fromkeys(names, ColumnSummary())
        elif preprocess:
            table = select(as_table(X, self.source), names)
            table, n_rare = _without_rare_values(table, self.fewest_values)
            columns = Summary.of(table, True).columns
            for feature in lists.features:
                if feature.categories is None and columns[feature.name].categories:
                    raise RefusalError(
                        f"its column {feature.name!r} holds text, so under masks the "
                        "study file must list its values under [categories]"
                    )
        else:
            matrix = plain_matrix(select(X, names)) if isinstance(X, Table) else X
            columns = {
                name: ColumnSummary(len(X), *moments_of(values))
                for name, values in zip(names, matrix.T, strict=True)
            }
        return lists.sums(self.y, columns, {**self.left_out, "rare_values": n_rare})

    def rows(self, preprocessor: Preprocessor | None, distinct: bool) -> Rows:
        """Return the rows in the table's order. A distinct row's id is its place."""
        if self._prepared is None or self._prepared[0] != (preprocessor, distinct):
            X = self.X
            if not len(X):
                X = np.empty((0, 0))
            elif preprocessor:
                table = as_table(X, self.source)
                if preprocessor.imputes and self.fewest_values > 1:
                    table, _ = _without_rare_values(table, self.fewest_values)
                X = preprocessor.transform(table)
            elif isinstance(X, Table):
                X = plain_matrix(X)
            y = self.y
            if preprocessor and preprocessor.classes:
                y = labels_like(y, np.array(preprocessor.classes))
            rows = single_rows(X, y)
            if distinct:
                rows, first = merge_repeats(rows)
                rows, self._firsts = rows[np.argsort(first)], np.sort(first)
            self._prepared = (preprocessor, distinct), rows
        return self._prepared[1]


def without_small_classes(
    X: Table | Array, y: Labels, least: int
) -> tuple[Table | Array, Labels, int]:
    """Leave out the classes of fewer than `least` rows, and count them."""
    is_small = y.counts < least
    if not is_small.any():
        return X, y, 0
    rows = np.flatnonzero(~is_small[y.codes])
    return X[rows], y[rows].present(), int(is_small.sum())


def _without_rare_values(table: Table, least: int) -> tuple[Table, int]:
    """Empty each category, and each column of numbers, that fewer cells hold."""
    columns: dict[str, Column] = dict(table.columns)
    n_rare = 0
    for name, column in table.columns.items():
        if isinstance(column, Categories):
            rare = {it for it, count in column.counts().items() if count < least}
            names = [MISSING if it in rare else it for it in column.names]
            columns[name] = Categories(column.codes, names)
            n_rare += len(rare)
        elif 0 < np.count_nonzero(~np.isnan(column)) < least:
            columns[name] = np.full(len(column), np.nan)
            n_rare += 1
    return replace(table, columns=columns), n_rare
