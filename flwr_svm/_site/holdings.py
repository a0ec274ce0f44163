"""All that a site holds, checked only when a request first needs it."""

import hashlib
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from .._config.policy import SitePolicy, fewest_in_a_count
from .._config.study import Study
from .._preprocessing.checksum import digest
from .._preprocessing.class_spellings import labels_like
from .._preprocessing.eval_set import check_eval_set
from .._preprocessing.preprocessor import as_table, is_table
from .._preprocessing.table import Table
from .._protocol.message import RefusalError
from .._protocol.replies import Sends
from .._svm.params import CLASSIFICATION, NOVELTY, REGRESSION
from .._tasks import TASKS, Task
from .._tasks.novelty import NO_LABEL
from .._utils.labels import Labels, Values, as_cells
from .._utils.typing import Array
from .._utils.validation import MAX_CLASSES, NO_WEIGHTS, check_features, check_weights
from . import studied
from .data import SiteData
from .unchecked import UncheckedData


class Holdings:
    """A site's training and test rows, as one study and one task read them."""

    def __init__(
        self,
        site: str,
        given: tuple[Any, Any, Any, Any],
        study: Study,
        policy: SitePolicy,
        task: Task | None = None,
    ) -> None:
        """`given` is the user's X, y, eval_set and sample_weight."""
        self.task = task or TASKS[_likely_task(*given[1:3])]
        self._site, self._given, self.study = site, given, study
        self._source = f"X at site {site!r}"
        self.min_class_rows = policy.min_class_rows
        self.fewest = fewest_in_a_count(policy)
        # Under masks, a refusal over one row would set that row apart.
        self._is_strict = policy.identity_key is None

    def under(self, study: Study, policy: SitePolicy, task: Task) -> "Holdings":
        if study == self.study and task is self.task:
            return self
        if study.classes and not task.has_classes:
            raise RefusalError(
                f"its study file lists classes, so it takes no part in {task.name}"
            )
        return Holdings(self._site, self._given, study, policy, task)

    def data(self, sends: Sends) -> SiteData:
        return self.all_rows if sends is Sends.ROWS else self._rows_for_sums

    @cached_property
    def all_rows(self) -> SiteData:
        study, n_cells = self.study, 0
        X, y = studied.respelt_by(study, *self._given[:2], self._source)
        X = (as_table if is_table(X) else check_features)(X, self._source)
        y = self.task.targets(y, len(X), f"y at site {self._site!r}")
        weights = check_weights(
            self._weights, len(X), f"sample_weight at site {self._site!r}"
        )
        data = SiteData(X, y, self._source, weights=weights)
        if weights is not None:  # Such rows count as absent, even from the statistics.
            data = data.of_rows(weights > 0)
        if isinstance(data.X, Table):
            from .._preprocessing.cells import typed

            table = typed(data.X, studied.categorical_in(study, data.X))
            data.X, n_cells = studied.with_listed_categories(
                study, table, self._is_strict
            )
        n_rows = 0
        if self.task.has_classes:
            data.y = studied.with_listed_classes(study, data.y, self._is_strict)
            n_rows = int(np.sum(data.y.codes < 0))
            data = data.of_rows(data.y.codes >= 0)
        left_out = {"unlisted_rows": n_rows, "unlisted_cells": n_cells, "withheld": 0}
        return replace(data, y=data.y.present(), left_out=left_out)

    @property
    def _weights(self) -> Any:
        X, _, _, given = self._given
        return X.weights if given is None and isinstance(X, Table) else given

    @cached_property
    def _rows_for_sums(self) -> SiteData:
        return self.all_rows.without_rare(self.min_class_rows, self.fewest)

    @cached_property
    def unchecked(self) -> UncheckedData:
        if self._weights is not None:
            raise RefusalError(NO_WEIGHTS)
        X, y = studied.respelt_by(self.study, *self._given[:2], self._source)
        return UncheckedData(X, y, self._site)

    @cached_property
    def test_rows(self) -> tuple[Table | Array, Labels] | None:
        pair, name = self._given[2], f"eval_set at site {self._site!r}"
        if isinstance(pair, tuple | list) and len(pair) == 2:
            pair = studied.respelt_by(self.study, pair[0], pair[1], name)
        rows, classes = (
            check_eval_set(pair, self.task.test_targets, name),
            self.study.listed_classes,
        )
        if rows is None or classes is None or not self.task.has_classes:
            return rows
        return rows[0], labels_like(rows[1], classes)

    @cached_property
    def digest(self) -> bytes:
        """A hash of the training and the test rows. It must not leave as it is."""
        parts = [
            self.all_rows,
            *([SiteData(*self.test_rows, "")] if self.test_rows else []),
        ]
        return hashlib.sha256(b"".join(digest(it.cells, it.y) for it in parts)).digest()


def _likely_task(y: Any, eval_set: Any) -> str:
    """Guess, so that faults can be found before the server has named the task."""
    is_pair = isinstance(eval_set, tuple | list) and len(eval_set) == 2
    given = [y, eval_set[1]] if is_pair else [y]
    if any(it is None for it in given):
        return NOVELTY
    if isinstance(y, Labels):
        return REGRESSION if isinstance(y, Values) else CLASSIFICATION
    for cells in filter(np.size, (as_cells(it).ravel() for it in given)):
        if (
            isinstance(cells[0], str)
            and cells[0] == NO_LABEL
            and (cells == NO_LABEL).all()
        ):
            return NOVELTY
        if isinstance(cells[0], Real):
            with suppress(TypeError, ValueError), np.errstate(invalid="ignore"):
                values = np.unique(cells.astype(np.float64))
                if len(values) > MAX_CLASSES or (values % 1 > 0).any():
                    return REGRESSION
    return CLASSIFICATION
