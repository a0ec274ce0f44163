"""A site's data for noisy sums, prepared record by record, by public rules alone."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy.sparse import issparse

from .._preprocessing.preprocessor import Feature, Preprocessor, as_table, is_table
from .._preprocessing.statistics import MAX_FEATURES
from .._preprocessing.table import Column, Table, check_names, select
from .._protocol.message import RefusalError
from .._svm.rows import Rows, single_rows
from .._utils.labels import Labels
from .._utils.typing import Array
from .._utils.validation import check_dense_size

CHUNK_CELLS = 2**22


class PerRecordData:
    """Rows of which none can fail, or affect another.

    A cell that is no number counts as missing, an unlisted category as none, and a
    row with an unlisted label counts for nothing. Only the site's log hears of these.

    Parameters
    ----------
    X : Table, DataFrame or array-like of shape (n_samples, n_features)
    y : array-like of shape (n_samples,)
    site : str
    """

    def __init__(self, X: Any, y: Any, site: str) -> None:
        source = f"X at site {site!r}"
        self._site = site
        self._is_named = is_table(X)
        if not self._is_named and np.shape(X) == (0,):
            X = np.empty((0, 0))
        if not self._is_named and issparse(X):
            check_dense_size(X.shape, source)
            X = X.toarray()
        self._table = as_table(X, source)
        self._y = np.asarray(y, object).ravel()
        if len(self._y) != len(self._table):
            raise RefusalError("its y must hold one label for each row of its X")
        self.is_quiet = False  # whether to leave out notes that were logged before
        self._typed: tuple[object, Table, Array] | None = None

    def count_columns(self, names: list[str]) -> int:
        """Check the columns against the public names, and return their number."""
        if bool(names) != self._is_named:
            raise RefusalError(
                "the bounds must be given by column name if, and only if, its data are "
                "a table with named columns"
            )
        table = select(self._table, names) if names else self._table
        return len(table.columns)

    def check(
        self, preprocessor: Preprocessor | None, classes: Array, n_features: int
    ) -> Preprocessor | None:
        """Return the columns for a request, or refuse it without touching a row."""
        if self._is_named and preprocessor is None:  # A LIBSVM file's width is secret.
            raise RefusalError("its table has named columns, but the request has none")
        if not len(classes):
            raise RefusalError("the request lists no class")
        if preprocessor is None and not self._table.columns and not len(self._table):
            return None
        plain = Preprocessor(tuple(map(Feature, self._table.columns)), imputes=False)
        columns = preprocessor or plain
        check_names(columns.names, "the request")
        if not 0 < columns.n_features_out == n_features <= MAX_FEATURES:
            raise RefusalError(
                f"it has {columns.n_features_out} features, not {n_features}"
            )
        select(self._table[np.empty(0, np.int64)], columns.names)
        return columns

    def chunks(
        self, preprocessor: Preprocessor | None, classes: Array, n_features: int
    ) -> Iterator[Rows]:
        """Yield the rows, with NaN where a cell is missing.

        A row of no listed class has a multiplicity of zero. A chunk is bounded: running
        out of memory would give away the row count.
        """
        columns = self.check(preprocessor, classes, n_features)
        if columns is None:
            yield no_rows(n_features, classes)
            return
        key = columns, classes.tolist()
        if self._typed is None or self._typed[0] != key:
            self._typed = key, *self._type(columns, classes)
        _, table, codes = self._typed
        step = max(1, CHUNK_CELLS // n_features)
        for start in range(0, max(len(codes), 1), step):
            index = np.arange(start, min(start + step, len(codes)))
            X = _encode(table[index], preprocessor)
            y = Labels(np.maximum(codes[index], 0), classes)
            yield Rows(X, y, 1.0 * (codes[index] >= 0))

    def _type(self, columns: Preprocessor, classes: Array) -> tuple[Table, Array]:
        """Return the typed table, and each row's index among the classes or -1."""
        from .._preprocessing.cells import (
            as_categories,
            as_numbers_by_cell,
            label_codes,
        )

        table = select(self._table, columns.names)
        typed: dict[str, Column] = {}
        for feature in columns.features:
            name = feature.name
            if feature.categories is None:
                typed[name] = numbers = as_numbers_by_cell(table, name)
                self._log(np.isnan(numbers), f"have no clear number in {name!r}")
            else:
                typed[name] = cells = as_categories(table.columns[name])
                listed = set(feature.categories)
                is_new = np.array([text not in listed for text in cells.names], bool)
                self._log(is_new[cells.codes], f"have no listed category in {name!r}")
        codes = label_codes(self._y, classes)
        self._log(codes < 0, "have no listed label, and are left out")
        return replace(table, columns=typed), codes

    def _log(self, flags: Array, what: str) -> None:
        if flags.any() and not self.is_quiet:
            logging.getLogger("flwr.svm").warning(
                "At site %r, %d row(s) %s.", self._site, flags.sum(), what
            )


def no_rows(n_features: int, classes: Array) -> Rows:
    """Return an empty set of rows."""
    y = Labels(np.empty(0, np.int64), classes)
    return single_rows(np.empty((0, n_features)), y)


def _encode(table: Table, preprocessor: Preprocessor | None) -> Array:
    if preprocessor is None:
        return np.column_stack(cast(list[Array], list(table.columns.values())))
    with np.errstate(all="ignore"):
        return preprocessor.encode(table, lambda *_: None)
