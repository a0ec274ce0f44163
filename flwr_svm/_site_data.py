"""A site's data as it was given, and as the rows that a run trains on."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ._census import Census
from ._data.preprocessor import Preprocessor, as_table, is_table, plain_matrix
from ._data.summary import Summary
from ._data.table import Table, TableError
from ._message import Message, RefusalError, compose
from ._rows import Rows, merge_repeats, unweighted
from ._typing import Array
from ._validation import check_features, check_labels


class SiteData:
    """Checks a table or an array at once, and prepares it when the server says how."""

    def __init__(self, X: Any, y: Any, site: str) -> None:
        self._source = f"X at site {site!r}"
        self.X: Table | Array
        if is_table(X):
            from ._data.cells import typed

            with without_data(ValueError):
                self.X = typed(as_table(X, self._source))
        else:
            self.X = check_features(X, self._source)
        self.y = check_labels(y, len(self.X), f"y at site {site!r}")
        self._prepared: tuple[Preprocessor | None, Rows] | None = None

    @property
    def n_columns(self) -> int:
        return len(self.X.columns) if isinstance(self.X, Table) else self.X.shape[1]

    def describe(self, preprocess: bool, with_moments: bool) -> Message:
        """Return the census and, for named columns, their summary."""
        X = self.X
        if preprocess:
            census = Census.of(np.empty((0, self.n_columns)), self.y, False)
            X = as_table(X, self._source) if len(X) else X
        else:
            matrix = plain_matrix(X) if isinstance(X, Table) else X
            census = Census.of(matrix, self.y, with_moments)
        message = census.to_message()
        if isinstance(X, Table) and len(X):
            message |= compose(summary=Summary.of(X, preprocess).to_json())
        return message

    def rows(self, preprocessor: Preprocessor | None) -> Rows:
        """Return the distinct rows in the table's order. A row's id is its place."""
        if self._prepared is None or self._prepared[0] != preprocessor:
            X = self.X
            if preprocessor and len(X):
                X = preprocessor.transform(as_table(X, self._source))
            elif isinstance(X, Table):
                X = plain_matrix(X) if len(X) else np.empty((0, 0))
            if not len(X):
                X = np.empty(
                    (0, preprocessor.n_features_out if preprocessor else X.shape[1])
                )
            rows, first = merge_repeats(unweighted(X, self.y))
            self._prepared = preprocessor, rows[np.argsort(first)]
        return self._prepared[1]


def check_eval_set(
    eval_set: Any, name: str = "eval_set"
) -> tuple[Table | Array, Array] | None:
    """Return the test rows and their labels, or None if there are none."""
    if eval_set is None:
        return None
    if not isinstance(eval_set, Sequence) or len(eval_set) != 2:
        raise ValueError(f"{name} must be one pair, (X_test, y_test).")
    X = (as_table if is_table(eval_set[0]) else check_features)(
        eval_set[0], f"X of {name}"
    )
    y = check_labels(eval_set[1], len(X), f"y of {name}")
    return (X, y) if len(X) else None


@contextmanager
def without_data(kind: type[ValueError] = RefusalError) -> Iterator[None]:
    """Raise a table's errors again, with any cell that they quote left out."""
    try:
        yield
    except TableError as error:
        raise kind(error.safe) from None
