"""A site's data as the private method sees them, prepared by public rules alone."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy.sparse import issparse

from .._preprocessing.preprocessor import Feature, Preprocessor, as_table, is_table
from .._preprocessing.statistics import MAX_FEATURES, DataStatistics
from .._preprocessing.table import Column, Table, check_names, select
from .._protocol.message import Message, RefusalError
from .._svm.rows import Rows, single_rows
from .._utils.labels import Labels
from .._utils.typing import Array
from .._utils.validation import check_dense_size

CHUNK_CELLS = 2**22


class UncheckedData:
    """No row can fail, or affect another.

    A cell that is no number counts as missing, an unlisted category as none, and a
    row with an unlisted label counts for nothing. Only the site's log hears of these.
    """

    def __init__(self, X: Any, y: Any, site: str) -> None:
        self._site, source = site, f"X at site {site!r}"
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

    def describe(self, names: list[str]) -> Message:
        """Check the columns against the public ones, and give only their number."""
        if bool(names) != self._is_named:
            raise RefusalError(
                "the bounds must be given by column name if, and only if, its data are "
                "a table with named columns"
            )
        n_columns = len(
            select(self._table, names).columns if names else self._table.columns
        )
        return DataStatistics(
            n_columns, np.empty(0), np.empty(0, np.int64)
        ).to_message()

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
        by = preprocessor or plain
        check_names(by.names, "the request")
        if not 0 < by.n_features_out == n_features <= MAX_FEATURES:
            raise RefusalError(f"it has {by.n_features_out} features, not {n_features}")
        select(self._table[np.empty(0, np.int64)], by.names)
        return by

    def chunks(
        self, preprocessor: Preprocessor | None, classes: Array, n_features: int
    ) -> Iterator[Rows]:
        """Yield features, with NaN where missing, and indices into `classes`.

        A chunk is bounded: running out of memory would give away the row count.
        """
        if (by := self.check(preprocessor, classes, n_features)) is None:
            yield no_rows(n_features, classes)
            return
        if self._typed is None or self._typed[0] != (by, classes.tolist()):
            self._typed = (by, classes.tolist()), *self._type(by, classes)
        _, table, codes = self._typed
        step = max(1, CHUNK_CELLS // n_features)
        for start in range(0, max(len(codes), 1), step):
            index = np.arange(start, min(start + step, len(codes)))
            part, own = table[index], codes[index]
            with np.errstate(all="ignore"):
                X = (
                    preprocessor.encode(part, lambda *_: None)
                    if preprocessor
                    else np.column_stack(cast(list[Array], list(part.columns.values())))
                )
            yield Rows(X, Labels(np.maximum(own, 0), classes), 1.0 * (own >= 0))

    def _type(self, by: Preprocessor, classes: Array) -> tuple[Table, Array]:
        from .._preprocessing.cells import (
            as_categories,
            as_numbers_by_cell,
            label_codes,
        )

        table = select(self._table, by.names)
        columns: dict[str, Column] = {}
        for feature in by.features:
            name = feature.name
            if feature.categories is None:
                columns[name] = numbers = as_numbers_by_cell(table, name)
                self._note(np.isnan(numbers), f"have no clear number in {name!r}")
            else:
                columns[name] = cells = as_categories(table.columns[name])
                listed = set(feature.categories)
                is_new = np.array([c not in listed for c in cells.names], bool)
                self._note(is_new[cells.codes], f"have no listed category in {name!r}")
        codes = label_codes(self._y, classes)
        self._note(codes < 0, "have no listed label, and are left out")
        return replace(table, columns=columns), codes

    def _note(self, flags: Array, what: str) -> None:
        if flags.any() and not self.is_quiet:
            logging.getLogger("flwr.svm").warning(
                "At site %r, %d row(s) %s.", self._site, flags.sum(), what
            )


def no_rows(n_features: int, classes: Array) -> Rows:
    return single_rows(
        np.empty((0, n_features)), Labels(np.empty(0, np.int64), classes)
    )
