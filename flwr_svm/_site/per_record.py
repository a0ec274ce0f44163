"""A site's data for noisy sums, prepared record by record, by public rules alone."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy.sparse import issparse

from .._preprocessing.people import check_groups, person_codes, person_keys
from .._preprocessing.preprocessor import Feature, Preprocessor, as_table, is_table
from .._preprocessing.statistics import MAX_FEATURES
from .._preprocessing.table import Column, Table, check_names, select
from .._protocol.message import RefusalError
from .._svm.rows import Rows, single_rows
from .._utils.labels import Labels
from .._utils.typing import Array
from .._utils.validation import check_dense_size
from .outgoing import logger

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
    groups : array-like of shape (n_samples,), default=None
        Each row's person. Each of a person's k rows then weighs 1 / k.

    Attributes
    ----------
    ids : ndarray of shape (n_samples,) or None
    """

    def __init__(self, X: Any, y: Any, site: str, groups: Any = None) -> None:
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
        _check_zeros_stay(self._table)
        self.ids = check_groups(groups, len(self._y), f"groups at site {site!r}")
        self.is_quiet = False  # whether to leave out notes that were logged before
        self._typed: tuple[object, Table, Array] | None = None

    @cached_property
    def keys(self) -> list[bytes]:
        """What each row's person is known by; see `person_keys`."""
        return person_keys(self._table, self._y, self.ids)

    @property
    def reading(self) -> str:
        """The settings on which `keys` depend. No row has a part in them."""
        table = self._table
        columns = [] if table.is_sparse else sorted(table.columns)
        group = table.people.column if table.people else ""
        rules = table.conventions.to_dict()
        has_ids = self.ids is not None
        content = [columns, group, has_ids, rules, table.decimal, table.parsing]
        return json.dumps(content, sort_keys=True)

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
        self,
        preprocessor: Preprocessor | None,
        classes: Array,
        n_features: int,
        is_wanted: Array | bool = True,
    ) -> Iterator[Rows]:
        """Yield the rows, with NaN where a cell is missing.

        The multiplicities of a person's rows add up to at most 1. That of a row is zero
        if it has no listed class, or unless it `is_wanted`. A chunk is bounded: running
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
        weights = self._weights(codes >= 0) * is_wanted
        step = max(1, CHUNK_CELLS // n_features)
        for start in range(0, max(len(codes), 1), step):
            index = np.arange(start, min(start + step, len(codes)))
            X = _encode(table[index], preprocessor)
            y = Labels(np.maximum(codes[index], 0), classes)
            yield Rows(X, y, weights[index])

    def _weights(self, is_listed: Array) -> Array:
        """Share a weight of 1 among each person's rows of a listed class."""
        if self.ids is None:
            return 1.0 * is_listed
        people = person_codes(self.ids)
        n_listed = np.bincount(people, is_listed)
        return np.asarray(is_listed / np.maximum(n_listed, 1)[people])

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
            logger.warning("At site %r, %d row(s) %s.", self._site, flags.sum(), what)


def no_rows(n_features: int, classes: Array) -> Rows:
    """Return an empty set of rows."""
    y = Labels(np.empty(0, np.int64), classes)
    return single_rows(np.empty((0, n_features)), y)


def _check_zeros_stay(table: Table) -> None:
    """Refuse to read the zeros of a LIBSVM file as anything else.

    Such a file has a column only if some row fills it, so one row would decide whether
    the others' zeros change.
    """
    if not table.is_sparse:
        return
    from .._preprocessing.cells import as_numbers_by_cell
    from .._preprocessing.distinct import respelt

    rules = table.conventions
    names = filter(str.isdecimal, ["1", *rules.missing_in, *rules.values])
    zeros: dict[str, Column] = {name: np.zeros(1) for name in names}
    probe = respelt(Table(table.source, zeros, np.arange(1), conventions=rules))
    if any(as_numbers_by_cell(probe, name)[0] != 0 for name in probe.columns):
        raise RefusalError(
            "its file is in LIBSVM format, so with method='private' 0 can be no mark "
            "of a missing value, nor a spelling; remove it"
        )


def _encode(table: Table, preprocessor: Preprocessor | None) -> Array:
    if preprocessor is None:
        return np.column_stack(cast(list[Array], list(table.columns.values())))
    with np.errstate(all="ignore"):
        return preprocessor.encode(table, lambda *_: None)
