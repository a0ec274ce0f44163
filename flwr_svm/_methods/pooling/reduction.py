"""A pool of limited size, in which weighted centres stand for many vectors."""

import warnings
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..._protocol.message import Message, compose
from ..._svm.rows import NO_ROWS, Rows, stack
from ..._utils.matrices import (
    SparseRows,
    as_sparse,
    filled_columns,
    is_wide,
    narrowed,
    widened,
)
from ..._utils.typing import Array
from ..pool import Upload


class ReducedPool:
    """Remembers which rows each centre stands for, so that none counts twice."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._rows = NO_ROWS
        self._places: dict[tuple[str, int], int] = {}  # (site, id) -> index in _rows

    def add(self, uploads: Mapping[str, Upload]) -> Rows:
        """Take in the sites' own rows that are new, and return the pool."""
        parts, size = [self._rows], len(self._rows)
        for site, upload in uploads.items():
            ids = upload.ids.tolist()
            new = [i for i, id_ in enumerate(ids) if (site, id_) not in self._places]
            self._places |= {(site, ids[i]): size + n for n, i in enumerate(new)}
            parts.append(upload.rows[np.array(new, np.int64)])
            size += len(new)
        self._rows = stack(parts)
        if size > self._limit:
            self._move(*cluster_by_class(self._rows, self._limit))
        return self._rows

    def keep(self, mask: Array) -> None:
        """Forget the other centres; their rows count as new if they come again."""
        self._move(self._rows[mask], np.where(mask, np.cumsum(mask) - 1, -1))

    def state(self) -> Message:
        return compose(
            sites=[site for site, _ in self._places],
            ids=[id_ for _, id_ in self._places],
            places=list(self._places.values()),
        )

    def restore(self, state: Message, rows: Rows) -> None:
        keys = zip(state["sites"].tolist(), state["ids"].tolist(), strict=True)
        self._rows = rows
        self._places = dict(zip(keys, state["places"].tolist(), strict=True))

    def _move(self, rows: Rows, new_places: Array) -> None:
        self._rows = rows
        self._places = {
            key: int(new_places[place])
            for key, place in self._places.items()
            if new_places[place] >= 0
        }


def cluster_by_class(rows: Rows, limit: int) -> tuple[Rows, Array]:
    """Replace rows by at most `limit` k-means centres, each with its members' weight.

    Classes share the centres by their number of rows. Also returns each row's centre.
    """
    from sklearn.cluster import KMeans  # Sites never need it, and start often.
    from sklearn.exceptions import ConvergenceWarning

    if is_wide(rows.X) and len(columns := filled_columns(rows.X)) < rows.X.shape[1]:
        narrow = replace(rows, X=as_sparse(narrowed(rows.X, columns)))
        centres, centre_of = cluster_by_class(narrow, limit)
        return replace(
            centres, X=widened(centres.X, columns, rows.X.shape[1])
        ), centre_of
    classes, codes, _ = rows.class_totals()
    spare = np.bincount(codes) - 1
    quotas = 1 + (limit - len(classes)) * spare // spare.sum()
    centre_of = np.empty(len(rows), np.int64)
    for code, quota in enumerate(quotas):
        members = rows[codes == code]
        with warnings.catch_warnings():  # Equal rows can leave some centres empty.
            warnings.simplefilter("ignore", ConvergenceWarning)
            found = KMeans(quota, n_init=1, random_state=0).fit_predict(
                members.X, sample_weight=members.weights
            )
        centre_of[codes == code] = quotas[:code].sum() + found
    _, first, centre_of = np.unique(centre_of, return_index=True, return_inverse=True)
    sizes, weights = (
        np.bincount(centre_of, it) for it in (rows.multiplicity, rows.weights)
    )
    members = SparseRows((rows.weights, (centre_of, np.arange(len(rows)))))
    means = members @ rows.X / weights[:, None]
    means = as_sparse(means) if is_wide(means) else means
    is_weighted = rows.sample_weight is not None
    return Rows(
        means, rows.y[first], sizes, weights if is_weighted else None
    ), centre_of
