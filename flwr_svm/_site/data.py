"""A site's data as it was given, and as the rows that a run trains on."""

import hashlib
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Any

import numpy as np

from .._data.census import Census
from .._data.preprocessor import Preprocessor, as_table, is_table, plain_matrix
from .._data.summary import Summary
from .._data.table import Categories, Table, TableError, match_names
from .._protocol.message import Message, RefusalError, compose
from .._svm.rows import Rows, merge_repeats, unweighted
from .._utils.typing import Array
from .._utils.validation import check_features, check_labels


class SiteData:
    """Checks a table or an array at once, and prepares it when the server says how."""

    def __init__(self, X: Any, y: Any, site: str) -> None:
        self._source = f"X at site {site!r}"
        self.X: Table | Array
        if is_table(X):
            from .._data.cells import typed

            with without_data(ValueError):
                self.X = typed(as_table(X, self._source))
        else:
            self.X = check_features(X, self._source)
        self.y = check_labels(y, len(self.X), f"y at site {site!r}")
        self.n_withheld = 0  # classes left out for having too few rows
        self._checksum: int | None = None
        self._firsts = np.empty(0, np.int64)  # where each distinct row first stands
        self._prepared: tuple[tuple[Preprocessor | None, bool], Rows] | None = None

    @property
    def n_columns(self) -> int:
        return len(self.X.columns) if isinstance(self.X, Table) else self.X.shape[1]

    @property
    def checksum(self) -> int:
        """32 bits that change with any cell or label, and with the rows' order."""
        if self._checksum is None:
            digest = hashlib.sha256()
            columns = self.X.columns.values() if isinstance(self.X, Table) else [self.X]
            for column in (*columns, self.y):
                if isinstance(column, Categories):
                    keys = [zlib.crc32(name.encode()) for name in column.names]
                    column = np.array(keys, np.uint32)[column.codes]
                digest.update(np.ascontiguousarray(column).tobytes())
            self._checksum = int.from_bytes(digest.digest()[:4])
        return self._checksum

    def row_numbers(self, ids: Array) -> Array:
        """Translate ids of distinct rows into a file's lines, or else positions."""
        places = self._firsts[ids]
        return self.X.row_numbers[places] if isinstance(self.X, Table) else places

    def places_in(self, preprocessor: Preprocessor | None) -> Array:
        """Return where each own column ends up, if all that happens is reordering."""
        if preprocessor is None or not len(self.X):
            return np.arange(self.n_columns)
        own = list(as_table(self.X, self._source).columns)
        found = match_names(own, preprocessor.names)
        if preprocessor.imputes or not len(found) == len(own) == len(
            preprocessor.features
        ):
            raise RefusalError("it has a dp_hook, so it takes no change to its columns")
        places = {name: place for place, name in enumerate(preprocessor.names)}
        return np.array([places[found[name]] for name in own])

    def without_classes_under(self, least: int) -> "SiteData":
        _, codes, counts = np.unique(self.y, return_inverse=True, return_counts=True)
        rest = copy(self)
        rest.n_withheld = int((counts < least).sum())
        rest._prepared = rest._checksum = None
        if rest.n_withheld:
            rows = np.flatnonzero(counts[codes] >= least)
            rest.X, rest.y = self.X[rows], self.y[rows]
        return rest

    def describe(self, preprocess: bool, moments: str) -> Message:
        """Return the census and, for named columns, their summary."""
        X = self.X
        if preprocess or not len(X):
            census = Census.of(np.empty((0, self.n_columns)), self.y, "none")
            X = as_table(X, self._source) if len(X) else X
        else:
            matrix = plain_matrix(X) if isinstance(X, Table) else X
            census = Census.of(matrix, self.y, moments)
        message = census.to_message()
        if isinstance(X, Table) and len(X):
            message |= compose(summary=Summary.of(X, preprocess).to_json())
        return message

    def rows(self, preprocessor: Preprocessor | None, distinct: bool) -> Rows:
        """Return the rows in the table's order. A distinct row's id is its place."""
        if self._prepared is None or self._prepared[0] != (preprocessor, distinct):
            X = self.X
            if not len(X):
                X = np.empty((0, 0))
            elif preprocessor:
                X = preprocessor.transform(as_table(X, self._source))
            elif isinstance(X, Table):
                X = plain_matrix(X)
            rows = unweighted(X, self.y)
            if distinct:
                rows, first = merge_repeats(rows)
                rows, self._firsts = rows[np.argsort(first)], np.sort(first)
            self._prepared = (preprocessor, distinct), rows
        return self._prepared[1]


def check_eval_set(
    eval_set: Any, name: str = "eval_set"
) -> tuple[Table | Array, Array] | None:
    """Return the test rows and their labels, or None if there are none."""
    if eval_set is None:
        return None
    if not isinstance(eval_set, Sequence) or len(eval_set) != 2:
        raise ValueError(f"{name} must be one pair, (X_test, y_test).")
    X = (as_table if is_table(eval_set[0]) else check_features)(
        eval_set[0], f"X of {name}"
    )
    y = check_labels(eval_set[1], len(X), f"y of {name}")
    return (X, y) if len(X) else None


@contextmanager
def without_data(kind: type[ValueError] = RefusalError) -> Iterator[None]:
    """Raise a table's errors again, with any cell that they quote left out."""
    try:
        yield
    except TableError as error:
        raise kind(error.safe) from None
