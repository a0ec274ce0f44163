"""A pool of limited size, in which weighted centres stand for many vectors."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np

from ..._federation.query import Upload
from ..._protocol.codec import Naturals
from ..._svm.rows import Rows, stack
from ..._utils.matrices import (
    SparseRows,
    as_sparse,
    filled_columns,
    is_wide,
    narrowed,
    widened,
)
from ..._utils.typing import Array


@dataclass
class Membership:
    """Which centre stands for each of the sites' rows, so that none counts twice."""

    # By site: a row of the site's own indices, over a row of indices of centres.
    by_site: dict[str, Annotated[Array, Naturals(2, None)]] = field(
        default_factory=dict
    )

    def add(self, centres: Rows, uploads: Mapping[str, Upload], limit: int) -> Rows:
        """Return at most `limit` centres, for the old ones and the sites' new rows."""
        parts = [centres]
        size = len(centres)
        for site, upload in uploads.items():
            known = self.by_site.get(site, np.empty((2, 0), np.int64))
            new = np.flatnonzero(~np.isin(upload.ids, known[0]))
            members = np.array([upload.ids[new], size + np.arange(len(new))])
            self.by_site[site] = np.hstack([known, members])
            parts.append(upload.rows.once()[new])
            size += len(new)
        rows = stack(parts)
        if size <= limit:
            return rows
        rows, centre_of = cluster_by_class(rows, limit)
        self._renumber(centre_of)
        return rows

    def keep(self, is_kept: Array) -> None:
        """Forget the other centres; their rows count as new if they come again."""
        self._renumber(np.where(is_kept, np.cumsum(is_kept) - 1, -1))

    def _renumber(self, new_indices: Array) -> None:
        for site, (ids, centres) in self.by_site.items():
            members = np.array([ids, new_indices[centres]])
            self.by_site[site] = members[:, members[1] >= 0]


def cluster_by_class(rows: Rows, limit: int) -> tuple[Rows, Array]:
    """Replace rows by k-means centres, each with the weight of its members.

    Parameters
    ----------
    rows : Rows
    limit : int
        The most centres. The classes share them by their numbers of rows.

    Returns
    -------
    centres : Rows
    centre_of : ndarray of shape (n_rows,)
        The index of each row's centre.
    """
    n_features = rows.X.shape[1]
    columns = filled_columns(rows.X) if is_wide(rows.X) else np.arange(n_features)
    if len(columns) < n_features:
        narrow = replace(rows, X=as_sparse(narrowed(rows.X, columns)))
        centres, centre_of = cluster_by_class(narrow, limit)
        return replace(centres, X=widened(centres.X, columns, n_features)), centre_of
    clusters = _clusters(rows, limit)
    _, first, centre_of = np.unique(clusters, return_index=True, return_inverse=True)
    sizes = np.bincount(centre_of, rows.multiplicity)
    weights = np.bincount(centre_of, rows.weights)
    members = SparseRows((rows.weights, (centre_of, np.arange(len(rows)))))
    means = members @ rows.X / weights[:, None]
    if is_wide(means):
        means = as_sparse(means)
    sample_weight = None if rows.sample_weight is None else weights
    return Rows(means, rows.y[first], sizes, sample_weight), centre_of


def _clusters(rows: Rows, limit: int) -> Array:
    from sklearn.cluster import KMeans  # Sites never need it, and start often.
    from sklearn.exceptions import ConvergenceWarning

    classes, codes, _ = rows.class_totals()
    spare = np.bincount(codes) - 1
    quotas = 1 + (limit - len(classes)) * spare // spare.sum()
    clusters = np.empty(len(rows), np.int64)
    for code, quota in enumerate(quotas):
        members = rows[codes == code]
        kmeans = KMeans(quota, n_init=1, random_state=0)
        with warnings.catch_warnings():  # Equal rows can leave some centres empty.
            warnings.simplefilter("ignore", ConvergenceWarning)
            found = kmeans.fit_predict(members.X, sample_weight=members.weights)
        clusters[codes == code] = quotas[:code].sum() + found
    return clusters
