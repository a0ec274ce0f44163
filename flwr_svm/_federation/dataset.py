"""A site's table as it was given, and as the rows that a run trains on."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from .._preprocessing.checksum import checksum, digest
from .._preprocessing.class_spellings import labels_like
from .._preprocessing.people import person_codes
from .._preprocessing.preprocessor import Preprocessor, as_table, plain_matrix
from .._preprocessing.sparse_scaler import SparseScaler
from .._preprocessing.table import MISSING, Categories, Column, Table
from .._svm.rows import Rows, merge_repeats, single_rows
from .._svm.violation_bounds import ViolationBounds
from .._utils.block_cache import BlockCache
from .._utils.labels import Labels
from .._utils.typing import Array


@dataclass
class Dataset:
    """A typed table or an array, which is preprocessed when the server says how.

    Parameters
    ----------
    X : Table or ndarray of shape (n_samples, n_features)
    y : Labels
    source : str
        What to call it in messages.
    weights : ndarray of shape (n_samples,), default=None
    left_out : mapping of str to int, default={}
        Counts of what the site has left out, by reason.
    min_value_rows : int, default=1
        With preprocessing, a category or column of fewer cells counts as missing.
    ids : ndarray of shape (n_samples,), default=None
        Each row's person, as text that must not leave. An empty id is nobody else's.

    Attributes
    ----------
    cache : BlockCache
        The rows' features, as the latest query needed them.
    violation_bounds : ViolationBounds
    """

    X: Table | Array
    y: Labels
    source: str
    weights: Array | None = None
    left_out: Mapping[str, int] = field(default_factory=dict)
    min_value_rows: int = 1
    ids: Array | None = None
    cache: BlockCache = field(default_factory=BlockCache, init=False, compare=False)
    violation_bounds: ViolationBounds = field(
        default_factory=ViolationBounds, init=False, compare=False
    )
    # Where each distinct row first stands.
    _firsts: Array = field(default_factory=lambda: np.empty(0, np.int64), init=False)
    _prepared: tuple[object, Rows] | None = field(default=None, init=False)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def matrix(self) -> Array | None:
        """The features, unless they are in named columns."""
        return self.X.matrix if isinstance(self.X, Table) else self.X

    @property
    def table(self) -> Table:
        """The features as named columns; those of an array are x0, x1 and so on."""
        return as_table(self.X, self.source)

    @property
    def n_columns(self) -> int:
        if self.matrix is not None:
            return int(self.matrix.shape[1])
        return len(self.table.columns)

    @property
    def cells(self) -> list[Column]:
        """All that it holds besides the targets."""
        columns = list(self.X.columns.values()) if isinstance(self.X, Table) else []
        others = (self.matrix, self.weights)
        return columns + [array for array in others if array is not None]

    @cached_property
    def groups(self) -> Array | None:
        """A code from 0 for each row's person; None if the rows have no ids."""
        return None if self.ids is None else person_codes(self.ids)

    @cached_property
    def checksum(self) -> int:
        return checksum(self.cells, self.y)

    @cached_property
    def digest(self) -> bytes:
        """A hash of the rows, which must not leave."""
        return digest(self.cells, self.y)

    @property
    def notes(self) -> list[str]:
        """The notes from reading the table, in the words that may leave."""
        notes = self.X.notes if isinstance(self.X, Table) else ()
        return list(dict.fromkeys(note.safe for note in notes if note.is_reported))

    def row_numbers(self, ids: Array) -> Array:
        """Translate ids of distinct rows into a file's lines, or else positions."""
        positions = self._firsts[ids] if len(ids) else ids
        return self.X.row_numbers[positions] if isinstance(self.X, Table) else positions

    def subset(self, is_kept: Array) -> "Dataset":
        """Return the rows for which a boolean mask is set."""
        if is_kept.all():
            return self
        rows = np.flatnonzero(is_kept)
        weights = None if self.weights is None else self.weights[rows]
        ids = None if self.ids is None else self.ids[rows]
        y = self.y[rows].present()
        return replace(self, X=self.X[rows], y=y, weights=weights, ids=ids)

    def without_classes(self, classes: Array | None) -> "Dataset":
        """Return the rows of all other classes."""
        return self if classes is None else self.subset(self.y.codes_in(classes) < 0)

    def without_rare(self, min_class_rows: int, min_value_rows: int) -> "Dataset":
        """Withhold the classes, categories and columns that have fewer rows."""
        is_small = self.y.counts < min_class_rows
        kept = self.subset(~is_small[self.y.codes])
        withheld = {
            "withheld": int(is_small.sum()),
            "withheld_rows": len(self) - len(kept),
        }
        left_out = {**self.left_out, **withheld}
        return replace(kept, left_out=left_out, min_value_rows=min_value_rows)

    def shown_table(self) -> tuple[Table, int]:
        """Return the table with its rare values emptied, and the number of those."""
        table = self.table
        if self.min_value_rows == 1:
            return table, 0
        columns: dict[str, Column] = dict(table.columns)
        n_rare = 0
        for name, column in table.columns.items():
            if isinstance(column, Categories):
                counts = column.counts()
                rare = {text for text in counts if counts[text] < self.min_value_rows}
                names = [MISSING if text in rare else text for text in column.names]
                columns[name] = Categories(column.codes, names)
                n_rare += len(rare)
            elif 0 < np.count_nonzero(~np.isnan(column)) < self.min_value_rows:
                columns[name] = np.full(len(column), np.nan)
                n_rare += 1
        return replace(table, columns=columns), n_rare

    def rows(self, preprocessor: Preprocessor | None, is_distinct: bool) -> Rows:
        """Return the rows in the table's order. A distinct row's id is its index."""
        key = preprocessor, is_distinct
        if self._prepared is None or self._prepared[0] != key:
            y = self.y
            if preprocessor and preprocessor.classes:
                y = labels_like(y, np.array(preprocessor.classes))
            rows = single_rows(self._features(preprocessor), y, self.weights)
            if is_distinct:
                rows, firsts = merge_repeats(rows)
                rows = rows[np.argsort(firsts)]
                self._firsts = np.sort(firsts)
            self._prepared = key, rows
        return self._prepared[1]

    def _features(self, preprocessor: Preprocessor | None) -> Array:
        if not len(self):
            return np.empty((0, 0))
        if preprocessor is None:
            return plain_matrix(self.X) if isinstance(self.X, Table) else self.X
        if isinstance(preprocessor, SparseScaler):
            return preprocessor.transform(self.X, self.source)
        if preprocessor.imputes:
            return preprocessor.transform(self.shown_table()[0])
        return preprocessor.transform(self.table)
