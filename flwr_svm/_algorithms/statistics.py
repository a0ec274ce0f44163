"""The statistics of all rows as one total, for a set-up that sees no site's own."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from .._federation.dataset import Dataset
from .._federation.local import LocalData
from .._federation.query import SumQuery
from .._federation.study_rules import check_classes, check_columns
from .._preprocessing.dense_statistics import DenseStatistics
from .._preprocessing.preprocessor import Preprocessor, plain_matrix
from .._preprocessing.statistics import DataStatistics
from .._preprocessing.summary import ColumnSummary, Summary
from .._preprocessing.table import Table, select
from .._protocol.codec import ArrayOf
from .._protocol.message import Message, RefusalError, compose
from .._protocol.spec import Counts, Spec
from .._utils.typing import Array


@dataclass(frozen=True)
class ClassSizes(SumQuery):
    """Asks for the number of rows of each listed class."""

    classes: Annotated[Array, ArrayOf(None)]

    is_capped = False

    def reply_spec(self) -> Spec:
        return {"sizes": Counts(self.classes.shape)}

    def compute(self, data: LocalData) -> Message:
        _check_listed_total(data, self.classes)
        codes = data.dataset.y.codes_in(self.classes)
        return compose(sizes=np.bincount(codes, minlength=len(self.classes)))


@dataclass(frozen=True)
class SummedStatistics(SumQuery):
    """Asks for counts and moments over public lists, whatever a site's own rows hold.

    Parameters
    ----------
    classes : ndarray of shape (n_classes,)
    columns : Preprocessor
        The names and the listed categories, and whether the run preprocesses.
    """

    classes: Annotated[Array, ArrayOf(None)]
    columns: Preprocessor

    is_capped = False

    @cached_property
    def lists(self) -> DenseStatistics:
        return DenseStatistics(self.classes, self.columns.features)

    def reply_spec(self) -> Spec:
        return self.lists.spec

    def compute(self, data: LocalData) -> Message:
        _check_listed_total(data, self.classes)
        if self.columns.imputes:
            check_columns(data.study, self.columns.features, with_bounds=False)
        dataset = data.dataset
        n_rare = 0
        if not len(dataset):
            columns = dict.fromkeys(self.columns.names, ColumnSummary())
        elif self.columns.imputes:
            table, n_rare = dataset.shown_table()
            columns = self._summaries(table)
        else:
            columns = self._moments(dataset)
        left_out = {**dataset.left_out, "rare_values": n_rare}
        return self.lists.sums(dataset.y, dataset.weights, columns, left_out)

    def _summaries(self, table: Table) -> dict[str, ColumnSummary]:
        columns = Summary.of(select(table, self.columns.names), True).columns
        for feature in self.columns.features:
            if feature.categories is None and columns[feature.name].categories:
                raise RefusalError(
                    f"its column {feature.name!r} holds text, so under masks the "
                    "study file must list its values under [categories]"
                )
        return dict(columns)

    def _moments(self, dataset: Dataset) -> dict[str, ColumnSummary]:
        names = self.columns.names
        X = dataset.X
        matrix = plain_matrix(select(X, names)) if isinstance(X, Table) else X
        statistics = DataStatistics.of(matrix, dataset.y, "features")
        moments = zip(
            statistics.mean.tolist(), statistics.variance.tolist(), strict=True
        )
        return {
            name: ColumnSummary(len(dataset), mean, variance)
            for name, (mean, variance) in zip(names, moments, strict=True)
        }


def _check_listed_total(data: LocalData, classes: Array) -> None:
    if data.is_seen_alone:
        raise RefusalError("it gives these statistics only as part of a total")
    check_classes(data.study, classes)
