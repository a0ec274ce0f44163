"""A site's data, prepared by public rules alone."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from .._census import Census
from .._data.preprocessor import Feature, Preprocessor, as_table, is_table
from .._data.table import Column, select
from .._message import Message, RefusalError
from .._rows import Rows, unweighted
from .._typing import Array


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
        self._prepared: tuple[object, Rows] | None = None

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

    def rows(
        self, preprocessor: Preprocessor | None, classes: Array, n_features: int
    ) -> Rows:
        """Return the features, with NaN where missing, and indices into `classes`."""
        key = preprocessor, classes.tolist()
        if self._prepared is None or self._prepared[0] != key:
            self._prepared = key, self._prepare(preprocessor, classes)
        rows = self._prepared[1]
        if rows.X.shape[1] not in (0, n_features):
            raise RefusalError(f"it has {rows.X.shape[1]} features, not {n_features}")
        return rows

    def _prepare(self, preprocessor: Preprocessor | None, classes: Array) -> Rows:
        from .._data.cells import as_categories, as_numbers_by_cell

        table = select(self._table, preprocessor.names) if preprocessor else self._table
        features = (
            preprocessor.features if preprocessor else map(Feature, table.columns)
        )
        columns: dict[str, Column] = {}
        for feature in features:
            column = table.columns[feature.name]
            if feature.categories is None:
                columns[feature.name] = numbers = as_numbers_by_cell(
                    column, table.decimal
                )
                self._note(np.isnan(numbers), f"have no number in {feature.name!r}")
            else:
                columns[feature.name] = as_categories(column)
        if preprocessor:
            with np.errstate(all="ignore"):
                X = preprocessor.encode(
                    replace(table, columns=columns),
                    lambda name, _, is_new: self._note(
                        is_new, f"have no listed category in {name!r}"
                    ),
                )
        else:
            X = np.array(list(columns.values())).reshape(len(columns), len(table)).T

        public, own = as_categories(classes), as_categories(self._y)
        index = {public.names[code]: place for place, code in enumerate(public.codes)}
        codes = np.array([index.get(name, -1) for name in own.names], int)[own.codes]
        self._note(codes < 0, "have no listed label, and are left out")
        return unweighted(X, codes)[codes >= 0]

    def _note(self, flags: Array, what: str) -> None:
        if flags.any():
            logging.getLogger("flwr.svm").warning(
                "At site %r, %d row(s) %s.", self._site, flags.sum(), what
            )
