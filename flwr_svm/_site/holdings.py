"""All that a site holds, checked only when a request first needs it."""

import hashlib
from functools import cached_property
from typing import Any

from .._data.checksum import digest
from .._data.class_spellings import labels_like
from .._data.eval_set import check_eval_set
from .._data.preprocessor import as_table, is_table
from .._data.table import Table
from .._privacy.policy import SitePolicy, fewest_in_a_count
from .._privacy.study import Study
from .._protocol.replies import Sends
from .._svm.tasks import CLASSIFICATION
from .._utils.labels import Labels
from .._utils.typing import Array
from .._utils.validation import check_features
from . import studied
from .data import SiteData
from .unchecked import UncheckedData


class Holdings:
    """A site's training and test rows, as one study reads them."""

    def __init__(
        self,
        site: str,
        given: tuple[Any, Any, Any],
        study: Study,
        policy: SitePolicy | None,
    ) -> None:
        """`given` is the user's X, y and eval_set."""
        self._site, self._given, self.study = site, given, study
        self._source = f"X at site {site!r}"
        self.min_class_rows = (policy or SitePolicy()).min_class_rows
        self.fewest = fewest_in_a_count(policy)
        # Under masks, a refusal over one row would set that row apart.
        self._is_strict = policy is None or policy.identity_key is None

    def under(self, study: Study, policy: SitePolicy | None) -> "Holdings":
        return (
            self
            if study == self.study
            else Holdings(self._site, self._given, study, policy)
        )

    def data(self, sends: Sends) -> SiteData:
        return self.all_rows if sends is Sends.ROWS else self._rows_for_sums

    @cached_property
    def all_rows(self) -> SiteData:
        study, n_cells = self.study, 0
        X, y = studied.respelt_by(study, *self._given[:2], self._source)
        if is_table(X):
            from .._data.cells import typed

            table = as_table(X, self._source)
            table = typed(table, studied.categorical_in(study, table))
            X, n_cells = studied.with_listed_categories(study, table, self._is_strict)
        else:
            X = check_features(X, self._source)
        y = CLASSIFICATION.targets(y, len(X), f"y at site {self._site!r}")
        X, y, n_rows = studied.with_listed_classes(study, X, y, self._is_strict)
        left_out = {"unlisted_rows": n_rows, "unlisted_cells": n_cells, "withheld": 0}
        return SiteData(X, y, self._source, left_out)

    @cached_property
    def _rows_for_sums(self) -> SiteData:
        return self.all_rows.without_rare(self.min_class_rows, self.fewest)

    @cached_property
    def unchecked(self) -> UncheckedData:
        X, y = studied.respelt_by(self.study, *self._given[:2], self._source)
        return UncheckedData(X, y, self._site)

    @cached_property
    def test_rows(self) -> tuple[Table | Array, Labels] | None:
        pair, name = self._given[2], f"eval_set at site {self._site!r}"
        if isinstance(pair, tuple | list) and len(pair) == 2:
            pair = studied.respelt_by(self.study, pair[0], pair[1], name)
        rows, classes = check_eval_set(pair, name), self.study.listed_classes
        return (
            rows
            if rows is None or classes is None
            else (rows[0], labels_like(rows[1], classes))
        )

    @cached_property
    def digest(self) -> bytes:
        """A hash of the training and the test rows. It must not leave as it is."""
        result = hashlib.sha256()
        for X, y in filter(None, [(self.all_rows.X, self.all_rows.y), self.test_rows]):
            result.update(
                digest(X.columns.values() if isinstance(X, Table) else [X], y)
            )
        return result.digest()
