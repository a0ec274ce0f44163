"""The preprocessing of wide sparse rows, which keeps their zeros."""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from .._protocol.message import (
    FLOATS,
    MalformedError,
    Message,
    compose,
    take,
    take_counts,
)
from .._utils.matrices import SparseRows, as_sparse
from .._utils.typing import Array
from .._utils.validation import MAX_SPARSE_SIZE, check_features
from .preprocessor import Preprocessor, plain_matrix
from .statistics import DataStatistics, standard_scale
from .table import Table, select


@dataclass(frozen=True, eq=False)
class SparseScaler(Preprocessor):
    """Gives all rows one width, and divides some columns by their deviations."""

    width: int = 0
    columns: Array = field(default_factory=lambda: np.empty(0, np.int64))  # sorted
    scales: Array = field(default_factory=lambda: np.empty(0))

    @classmethod
    def fitted(
        cls, site_statistics: Collection[DataStatistics], scales: bool
    ) -> "SparseScaler":
        scaler = cls((), False, width=max(it.n_features for it in site_statistics))
        if not scales:
            return scaler
        total = DataStatistics.total(
            it.widened(scaler.width) for it in site_statistics if it.n_rows
        )
        deviations = standard_scale(total.mean, total.variance, total.n_rows)
        is_scaled = deviations != 1
        columns = total.moment_columns[is_scaled]
        return replace(
            scaler, imputes=True, columns=columns, scales=deviations[is_scaled]
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SparseScaler) and self.to_json() == other.to_json()

    @property
    def n_features_in(self) -> int:
        return self.width

    @property
    def n_features_out(self) -> int:
        return self.width

    def statistics_after(self, statistics: DataStatistics) -> DataStatistics:
        if statistics.n_features > self.width:
            raise ValueError(
                f"it has {statistics.n_features:,} columns, but the model has "
                f"{self.width:,}"
            )
        statistics = statistics.widened(self.width)
        if not self.imputes:
            return statistics
        scale = self._scale_of(statistics.moment_columns)
        return replace(
            statistics,
            mean=statistics.mean / scale,
            variance=statistics.variance / scale**2,
        )

    def transform(self, X: Any, source: str = "X") -> Array:
        """A LIBSVM file has the columns that it needs, which may be fewer or more."""
        if not isinstance(X, Table):
            rows = as_sparse(check_features(X, source, self.width))
        else:
            if (rows := X.matrix) is None:
                last = max(map(int, filter(str.isdecimal, X.columns)), default=0)
                rows = plain_matrix(select(X, list(map(str, range(last + 1)))))
            rows = as_sparse(rows)
            rows.resize((len(X), self.width))
        rows.data /= self._scale_of(rows.indices)
        result: Array = rows
        return result

    def to_sklearn(self) -> Any:
        from sklearn.preprocessing import MaxAbsScaler

        return MaxAbsScaler().fit(SparseRows([self._scale_of(np.arange(self.width))]))

    def to_json(self) -> str:
        """The arrays travel beside this, which only tells one scaler from another."""
        return self._digest

    def to_message(self) -> Message:
        return compose(
            preprocessor=self.to_json(),
            sparse_width=self.width,
            scaled_columns=self.columns,
            scales=self.scales,
        )

    @classmethod
    def from_message(cls, message: Message) -> "SparseScaler":
        width, columns = (
            int(take_counts(message, "sparse_width")),
            take_counts(message, "scaled_columns", None),
        )
        scales = take(message, "scales", FLOATS, len(columns))
        if (
            width > MAX_SPARSE_SIZE
            or (np.diff(columns) <= 0).any()
            or (scales <= 0).any()
        ):
            raise MalformedError("its sparse columns are not valid")
        return cls((), len(columns) > 0, width=width, columns=columns, scales=scales)

    @cached_property
    def _digest(self) -> str:
        content = b"".join(
            np.asarray(it).tobytes() for it in (self.width, self.columns, self.scales)
        )
        return hashlib.sha256(content).hexdigest()

    def _scale_of(self, columns: Array) -> Array:
        places = self.columns.searchsorted(columns)
        is_scaled = np.append(self.columns, -1)[places] == columns
        return np.where(is_scaled, np.append(self.scales, 1)[places], 1.0)
