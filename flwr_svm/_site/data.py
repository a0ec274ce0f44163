"""A site's data as it was given, and as the rows that a run trains on."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .._preprocessing.checksum import checksum
from .._preprocessing.class_spellings import labels_like
from .._preprocessing.dense_statistics import DenseStatistics
from .._preprocessing.preprocessor import Preprocessor, as_table, plain_matrix
from .._preprocessing.sparse_scaler import SparseScaler
from .._preprocessing.statistics import MAX_FEATURES, DataStatistics
from .._preprocessing.summary import ColumnSummary, Summary
from .._preprocessing.table import (
    MISSING,
    Categories,
    Column,
    Table,
    match_names,
    select,
)
from .._protocol.message import Message, RefusalError, compose
from .._svm.rows import Rows, merge_repeats, single_rows
from .._utils.labels import Labels
from .._utils.matrices import NARROW, is_wide
from .._utils.typing import Array


@dataclass
class SiteData:
    """A typed table or an array, which is prepared when the server says how."""

    X: Table | Array
    y: Labels
    source: str
    left_out: Mapping[str, int] = field(default_factory=dict)  # see `LEFT_OUT`
    weights: Array | None = None
    # With preprocessing, a category or column of fewer values counts as missing.
    fewest_values: int = 1
    # Where each distinct row first stands.
    _firsts: Array = field(default_factory=lambda: np.empty(0, np.int64), init=False)
    _prepared: tuple[object, Rows] | None = field(default=None, init=False)

    @property
    def matrix(self) -> Array | None:
        """The features, unless they are in named columns."""
        return self.X.matrix if isinstance(self.X, Table) else self.X

    @property
    def n_columns(self) -> int:
        if self.matrix is not None:
            return int(self.matrix.shape[1])
        return len(as_table(self.X, self.source).columns)

    @property
    def cells(self) -> list[Column]:
        """All that it holds besides the targets."""
        columns = [*self.X.columns.values()] if isinstance(self.X, Table) else []
        return columns + [it for it in (self.matrix, self.weights) if it is not None]

    @cached_property
    def checksum(self) -> int:
        return checksum(self.cells, self.y)

    def equals(self, X: Table | Array, y: Labels) -> bool:
        """Tell whether test rows are these very rows."""
        own = self.X
        if len(y) != len(self.y) or isinstance(X, Table) != isinstance(own, Table):
            return False
        with suppress(ValueError):
            if isinstance(X, Table) and isinstance(own, Table) and own.columns:
                from .._preprocessing.cells import typed

                text = {k for k, v in own.columns.items() if isinstance(v, Categories)}
                X = typed(select(X, list(own.columns)), text)
            return SiteData(X, y, "", weights=self.weights).checksum == self.checksum
        return False

    @property
    def notes(self) -> list[str]:
        """The notes from reading the table, in the words that may leave."""
        notes = self.X.notes if isinstance(self.X, Table) else ()
        return list(dict.fromkeys(it.safe for it in notes if it.is_reported))

    def row_numbers(self, ids: Array) -> Array:
        """Translate ids of distinct rows into a file's lines, or else positions."""
        places = self._firsts[ids] if len(ids) else ids
        return self.X.row_numbers[places] if isinstance(self.X, Table) else places

    def places_in(self, preprocessor: Preprocessor | None) -> Array:
        """Return where each own column ends up, if all that happens is reordering."""
        if is_wide(self.matrix):
            raise RefusalError(
                f"it has a dp_hook, which takes no sparse rows of over {NARROW:,} "
                "columns"
            )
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
        is_small = self.y.counts < class_rows
        left_out = {**self.left_out, "withheld": int(is_small.sum())}
        return replace(
            self.of_rows(~is_small[self.y.codes]),
            left_out=left_out,
            fewest_values=values,
        )

    def of_rows(self, is_kept: Array) -> "SiteData":
        if is_kept.all():
            return self
        rows = np.flatnonzero(is_kept)
        weights = None if self.weights is None else self.weights[rows]
        return replace(self, X=self.X[rows], y=self.y[rows].present(), weights=weights)

    def describe(self, preprocess: bool, moments: str) -> Message:
        """Return the sums of set-up: the census and, for named columns, a summary."""
        X, n_rare, matrix = self.X, 0, self.matrix
        if stays_sparse := bool(len(X) and is_wide(matrix)):
            moments = "features" if preprocess else moments
        elif preprocess or not len(X):
            matrix, moments = np.empty((0, self.n_columns)), "none"
        if matrix is None:
            matrix = plain_matrix(as_table(X, self.source))
        message = DataStatistics.of(matrix, self.y, moments, self.weights).to_message()
        if stays_sparse:
            message |= compose(is_wide=True, is_open_ended=isinstance(X, Table))
        elif len(X) and (preprocess or isinstance(X, Table)):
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
        if width > MAX_FEATURES or (
            is_wide(self.matrix) and (preprocess or isinstance(X, Table))
        ):
            raise RefusalError(
                "its rows have too many columns for sums; use method='exact'"
            )
        if not width or not (preprocess or isinstance(X, Table)):
            return DataStatistics(
                width, np.empty(0), np.empty(0, np.int64)
            ).to_message()
        summary = Summary.of(as_table(X, self.source), False)
        if summary.is_sparse:  # Its last column is the last that some row has.
            last = max(map(int, filter(str.isdecimal, summary.columns)), default=1)
            spare = range(last + 1, min(NARROW + 1, 2 ** last.bit_length()))
            padding = dict.fromkeys(map(str, spare), ColumnSummary())
            summary = replace(summary, columns=summary.columns | padding)
        statistics = DataStatistics(
            len(summary.columns), np.empty(0), np.empty(0, np.int64)
        )
        return statistics.to_message() | compose(summary=summary.to_json())

    def dense_sums(self, lists: DenseStatistics, preprocess: bool) -> Message:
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
            statistics = DataStatistics.of(matrix, self.y, "features")
            moments = zip(
                names,
                statistics.mean.tolist(),
                statistics.variance.tolist(),
                strict=True,
            )
            columns = {name: ColumnSummary(len(X), *own) for name, *own in moments}
        return lists.sums(
            self.y, self.weights, columns, {**self.left_out, "rare_values": n_rare}
        )

    def rows(self, preprocessor: Preprocessor | None, distinct: bool) -> Rows:
        """Return the rows in the table's order. A distinct row's id is its place."""
        if self._prepared is None or self._prepared[0] != (preprocessor, distinct):
            X = self.X
            if not len(X):
                X = np.empty((0, 0))
            elif isinstance(preprocessor, SparseScaler):
                X = preprocessor.transform(X, self.source)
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
            rows = single_rows(X, y, self.weights)
            if distinct:
                rows, first = merge_repeats(rows)
                rows, self._firsts = rows[np.argsort(first)], np.sort(first)
            self._prepared = (preprocessor, distinct), rows
        return self._prepared[1]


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
