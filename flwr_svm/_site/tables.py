"""All that a site holds, checked only when a request first needs it."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from .._config.policy import SitePolicy, fewest_in_a_count
from .._config.study import Study
from .._federation import study_rules
from .._federation.dataset import Dataset
from .._federation.query import Sends
from .._preprocessing.class_spellings import labels_like
from .._preprocessing.eval_set import check_eval_set
from .._preprocessing.group_column import if_plausible, notes_on_repeats
from .._preprocessing.people import check_groups, person_keys
from .._preprocessing.preprocessor import as_table, is_table
from .._preprocessing.table import People, Table
from .._protocol.message import MalformedError, RefusalError
from .._svm.params import CLASSIFICATION, NOVELTY, REGRESSION
from .._tasks import TASKS, Task
from .._tasks.novelty import NO_LABEL
from .._utils.labels import Labels, Values, as_cells
from .._utils.typing import Array
from .._utils.validation import MAX_CLASSES, NO_WEIGHTS, check_features, check_weights
from .holdout import PUBLIC_SEED, toss_coins, without_small_parts
from .per_record import PerRecordData


@dataclass(frozen=True)
class GivenData:
    """A site's data as its owner passed them."""

    X: Any
    y: Any
    eval_set: Any = None
    sample_weight: Any = None
    groups: Any = None


class SiteTables:
    """A site's training and test rows, as one study and one task read them.

    Parameters
    ----------
    site : str
    given : GivenData
    study : Study
    policy : SitePolicy
    task : Task, default=None
        None guesses it from the targets, so that faults can be found before the server
        has named it.
    """

    def __init__(
        self,
        site: str,
        given: GivenData,
        study: Study,
        policy: SitePolicy,
        task: Task | None = None,
    ) -> None:
        self.task = task or TASKS[_likely_task(given)]
        self.study = study
        self._site = site
        self._given = given
        self._policy = policy
        self._source = f"X at site {site!r}"

    def under(self, study: Study, task: Task) -> "SiteTables":
        """Return the same data as another study or task reads them."""
        if study == self.study and task is self.task:
            return self
        if study.classes and not task.has_classes:
            raise RefusalError(
                f"its study file lists classes, so it takes no part in {task.name}"
            )
        return SiteTables(self._site, self._given, study, self._policy, task)

    def training(self, sends: Sends) -> Dataset:
        """Return the training rows; for sums, without what is too rare to hide."""
        return self.all_rows if sends is Sends.ROWS else self._rows_for_sums

    @cached_property
    def all_rows(self) -> Dataset:
        """The training rows that have a weight above zero, and a listed class."""
        dataset = self._checked()
        # Under masks, a refusal over one row would set that row apart.
        is_strict = self._policy.identity_key is None
        n_cells = n_rows = 0
        if isinstance(dataset.X, Table):
            from .._preprocessing.cells import typed

            table = typed(dataset.X, study_rules.categorical_in(self.study, dataset.X))
            dataset.X, n_cells = study_rules.with_listed_categories(
                self.study, table, is_strict
            )
        if self.task.has_classes:
            dataset.y = study_rules.with_listed_classes(
                self.study, dataset.y, is_strict
            )
            n_rows = int(np.sum(dataset.y.codes < 0))
            dataset = dataset.subset(dataset.y.codes >= 0)
        left_out = {"unlisted_rows": n_rows, "unlisted_cells": n_cells, "withheld": 0}
        return replace(dataset, y=dataset.y.present(), left_out=left_out)

    @cached_property
    def split(self) -> "SplitTables":
        """The same data, with a fifth of the people kept out of training."""
        return SplitTables(self)

    @property
    def held_out_rows(self) -> Dataset:
        """The rows that are kept out of training."""
        raise MalformedError("it asks about held-out rows, but holds none out")

    def summed_tables(self, group: str, dataset: Dataset) -> dict[str, Dataset]:
        """Return what a masking site must record before it sums over `dataset`."""
        return {group: dataset}

    @cached_property
    def per_record(self) -> PerRecordData:
        """The training rows for noisy sums, where no row may fail or affect another."""
        if self._weights is not None:
            raise RefusalError(NO_WEIGHTS)
        people = self._people()
        groups = people.ids if people else self._given.groups
        return PerRecordData(*self._respelt(), self._site, groups)

    @cached_property
    def test_rows(self) -> Dataset | None:
        """The test rows, whose columns a model has yet to type."""
        pair = self._given.eval_set
        name = f"eval_set at site {self._site!r}"
        if isinstance(pair, tuple | list) and len(pair) == 2:
            pair = study_rules.respelt_by(self.study, pair[0], pair[1], name)
        checked = check_eval_set(pair, self.task.test_targets, name)
        if checked is None:
            return None
        X, y = checked
        classes = self.study.listed_classes
        if classes is not None and self.task.has_classes:
            y = labels_like(y, classes)
        return Dataset(X, y, name)

    @cached_property
    def digest(self) -> bytes:
        """A hash of the training and the test rows. It must not leave as it is."""
        parts = [self.all_rows]
        if self.test_rows:
            parts.append(self.test_rows)
        content = b"".join(part.digest for part in parts)
        return hashlib.sha256(content).digest()

    @cached_property
    def _rows_for_sums(self) -> Dataset:
        policy = self._policy
        # Under masks the limit is on a class's total, which only the server learns.
        min_class_rows = policy.min_class_rows if policy.identity_key is None else 1
        return self.all_rows.without_rare(min_class_rows, fewest_in_a_count(policy))

    @property
    def _weights(self) -> Any:
        given = self._given
        if given.sample_weight is None and isinstance(given.X, Table):
            return given.X.weights
        return given.sample_weight

    def _respelt(self) -> tuple[Any, Any]:
        given = self._given
        return study_rules.respelt_by(self.study, given.X, given.y, self._source)

    def _checked(self) -> Dataset:
        """Return the rows untyped. Those of weight zero count as absent."""
        X, y = self._respelt()
        if is_table(X):
            X = as_table(X, self._source)
        else:
            X = check_features(X, self._source)
        y = self.task.targets(y, len(X), f"y at site {self._site!r}")
        name = f"sample_weight at site {self._site!r}"
        weights = check_weights(self._weights, len(X), name)
        people = if_plausible(self._people())
        if isinstance(X, Table) and not isinstance(self._given.X, Table):
            X = X.noting(notes_on_repeats(X, people))  # No reader has done so.
        dataset = Dataset(X, y, self._source, weights, ids=self._ids(people, len(X)))
        return dataset if weights is None else dataset.subset(weights > 0)

    def _people(self) -> People | None:
        """Look for a column of ids, unless the owner has passed `groups`."""
        if self._given.groups is not None:
            return None
        return study_rules.people_in(self.study, self._given.X, self._source)

    def _ids(self, people: People | None, n_samples: int) -> Array | None:
        if people:
            return people.ids
        name = f"groups at site {self._site!r}"
        return check_groups(self._given.groups, n_samples, name)


class SplitTables(SiteTables):
    """A site's data, whose training rows are those of four fifths of the people."""

    def __init__(self, whole: SiteTables) -> None:
        super().__init__(
            whole._site, whole._given, whole.study, whole._policy, whole.task
        )
        self._whole = whole

    @cached_property
    def all_rows(self) -> Dataset:
        return self._whole.all_rows.subset(~self._is_held_out)

    @cached_property
    def held_out_rows(self) -> Dataset:
        return self._whole.all_rows.subset(self._is_held_out)

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self._whole.digest + self.all_rows.digest).digest()

    def summed_tables(self, group: str, dataset: Dataset) -> dict[str, Dataset]:
        if group == "test":
            return {group: dataset}
        # A change that is large enough in the whole may be too small in one part.
        return {
            "training": self._whole.training(Sends.SUMS),
            "retained": self.training(Sends.SUMS),
            "held-out": self.held_out_rows,
        }

    @cached_property
    def _is_held_out(self) -> Array:
        dataset = self._whole.all_rows
        keys = person_keys(dataset.X, dataset.y.values(), dataset.ids)
        is_held_out = toss_coins(keys, PUBLIC_SEED)
        if self._policy.identity_key is not None:  # Masks hide small counts.
            return is_held_out
        min_rows = fewest_in_a_count(self._policy)
        return without_small_parts(is_held_out, dataset, min_rows)


def _likely_task(given: GivenData) -> str:
    """Guess the task from the training and the test targets."""
    targets = [given.y]
    if isinstance(given.eval_set, tuple | list) and len(given.eval_set) == 2:
        targets.append(given.eval_set[1])
    if any(y is None for y in targets):
        return NOVELTY
    if isinstance(given.y, Labels):
        return REGRESSION if isinstance(given.y, Values) else CLASSIFICATION
    for y in targets:
        cells = as_cells(y).ravel()
        if not len(cells):
            continue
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
