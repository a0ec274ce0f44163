"""A site's data, prepared by public rules alone."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import numpy as np
from scipy.sparse import issparse

from .._data.census import Census
from .._data.preprocessor import Feature, Preprocessor, as_table, is_table
from .._data.summary import MAX_FEATURES
from .._data.table import Column, Table, check_names, select
from .._protocol.message import Message, RefusalError
from .._svm.rows import Rows, unweighted
from .._utils.typing import Array

CHUNK_CELLS = 2**22


class UncheckedData:
    """The data as the private method sees them: no row can fail, or affect another.

    A cell that is no number counts as missing, an unlisted category as none, and a
    row with an unlisted label is left out. Only the site's own log hears of these.
    """

    def __init__(self, X: Any, y: Any, site: str) -> None:
        self._site, source = site, f"X at site {site!r}"
        self._is_named = is_table(X)
        if not self._is_named and np.shape(X) == (0,):
            X = np.empty((0, 0))
        if not self._is_named and issparse(X):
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
        return Census(n_columns, np.empty(0), np.empty(0, np.int64)).to_message()

    def chunks(
        self, preprocessor: Preprocessor | None, classes: Array, n_features: int
    ) -> Iterator[Rows]:
        """Yield features, with NaN where missing, and indices into `classes`.

        The server chooses the width, so it is checked before any row is touched, and
        a chunk is bounded: running out of memory would give away the row count.
        """
        plain = Preprocessor(tuple(map(Feature, self._table.columns)), imputes=False)
        by = preprocessor or plain
        check_names(by.names, "the request")
        if not self._table.columns and not len(self._table) and preprocessor is None:
            yield unweighted(np.empty((0, n_features)), np.empty(0, np.int64))
            return
        if not 0 < by.n_features_out == n_features <= MAX_FEATURES:
            raise RefusalError(f"it has {by.n_features_out} features, not {n_features}")
        if self._typed is None or self._typed[0] != (by, classes.tolist()):
            self._typed = (by, classes.tolist()), *self._type(by, classes)
        _, table, codes = self._typed
        step = max(1, CHUNK_CELLS // n_features)
        kept = np.flatnonzero(codes >= 0)
        for start in range(0, max(len(kept), 1), step):
            part = table[kept[start : start + step]]
            with np.errstate(all="ignore"):
                X = (
                    preprocessor.encode(part, lambda *_: None)
                    if preprocessor
                    else np.column_stack(cast(list[Array], list(part.columns.values())))
                )
            yield unweighted(X, codes[kept[start : start + step]])

    def _type(self, by: Preprocessor, classes: Array) -> tuple[Table, Array]:
        from .._data.cells import as_categories, as_numbers_by_cell, label_codes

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
