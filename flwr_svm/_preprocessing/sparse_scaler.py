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
    """Gives all rows one width, and divides some columns by their deviations.

    Attributes
    ----------
    width : int
        Number of features.
    columns : ndarray of shape (n_scaled,)
        The sorted indices of the columns that are scaled.
    scales : ndarray of shape (n_scaled,)
    """

    width: int = 0
    columns: Array = field(default_factory=lambda: np.empty(0, np.int64))
    scales: Array = field(default_factory=lambda: np.empty(0))

    @classmethod
    def fitted(
        cls, site_statistics: Collection[DataStatistics], scales: bool
    ) -> "SparseScaler":
        """Fit to the sites' statistics. Without `scales`, only the width is set."""
        width = max(statistics.n_features for statistics in site_statistics)
        scaler = cls((), imputes=False, width=width)
        if not scales:
            return scaler
        total = DataStatistics.total(
            statistics.widened(width)
            for statistics in site_statistics
            if statistics.n_rows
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
        """Return the statistics that a site's rows have once they are transformed."""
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
        """Return scaled sparse rows. A LIBSVM file is padded or cut to the width."""
        if isinstance(X, Table):
            rows = as_sparse(_numbered_columns(X))
            rows.resize((len(X), self.width))
        else:
            rows = as_sparse(check_features(X, source, self.width))
        rows.data /= self._scale_of(rows.indices)
        result: Array = rows
        return result

    def to_sklearn(self) -> Any:
        from sklearn.preprocessing import MaxAbsScaler

        return MaxAbsScaler().fit(SparseRows([self._scale_of(np.arange(self.width))]))

    def to_json(self) -> str:
        """Return a hash that tells one scaler from another. The arrays travel apart."""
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
        width = int(take_counts(message, "sparse_width"))
        columns = take_counts(message, "scaled_columns", None)
        scales = take(message, "scales", FLOATS, len(columns))
        is_sorted = (np.diff(columns) > 0).all()
        if width > MAX_SPARSE_SIZE or not is_sorted or (scales <= 0).any():
            raise MalformedError("its sparse columns are not valid")
        return cls((), len(columns) > 0, width=width, columns=columns, scales=scales)

    @cached_property
    def _digest(self) -> str:
        parts = (np.asarray(self.width), self.columns, self.scales)
        return hashlib.sha256(b"".join(part.tobytes() for part in parts)).hexdigest()

    def _scale_of(self, columns: Array) -> Array:
        """Return the divisor of each of these columns, which is 1 if it has none."""
        places = self.columns.searchsorted(columns)
        is_scaled = np.append(self.columns, -1)[places] == columns
        return np.where(is_scaled, np.append(self.scales, 1)[places], 1.0)


def _numbered_columns(table: Table) -> Any:
    """Return a LIBSVM table's features, with each column at its own number."""
    if table.matrix is not None:
        return table.matrix
    last = max(map(int, filter(str.isdecimal, table.columns)), default=0)
    return plain_matrix(select(table, list(map(str, range(last + 1)))))
