"""What the algorithms that pool rows have in common."""

from abc import ABC
from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np

from .._federation.query import RowQuery, Upload
from .._preprocessing.statistics import DataStatistics
from .._protocol.codec import INLINE, Naturals
from .._protocol.message import MalformedError
from .._svm.params import Params
from .._svm.rows import Rows, stack
from .._svm.solver import SCALING_ADVICE, check_kernel_range
from .._utils.labels import Labels, Values
from .._utils.typing import Array

MAX_POOL_SIZE = 50_000  # The time of a fit grows with the square of this, or faster.
RAW_ROWS = "Raw rows leave the sites, and the model is made of some of them."
SOLVER_STUCK = (
    f"the solver reached its limit of iterations. {SCALING_ADVICE}; or lower C, or "
    "raise nu or max_iter"
)


@dataclass(frozen=True)
class SiteRows:
    """The rows that one site has sent, with the site's own index of each."""

    ids: Annotated[Array, Naturals(None)]
    rows: Annotated[Rows, INLINE]


@dataclass
class Pool:
    """Every row that the sites have sent, so that none need travel twice."""

    by_site: dict[str, SiteRows] = field(default_factory=dict)  # none of them empty

    def __len__(self) -> int:
        return sum(len(part.ids) for part in self.by_site.values())

    def ids(self, site: str) -> Array:
        """Return the indices of a site's pooled rows."""
        return self.by_site[site].ids if site in self.by_site else np.empty(0, np.int64)

    def rows(self, without: str | None = None) -> Rows:
        """Return the rows in the order of the sites' names. There must be some."""
        sites = sorted(self.by_site.keys() - {without})
        return stack(self.by_site[site].rows for site in sites)

    def add(self, site: str, ids: Array, rows: Rows) -> None:
        """Take in new rows of a site."""
        if not rows:
            return
        if site in self.by_site:
            earlier = self.by_site[site]
            ids = np.append(earlier.ids, ids)
            rows = stack([earlier.rows, rows])
        self.by_site[site] = SiteRows(ids, rows)

    def class_counts(self, site: str, classes: Array) -> Array:
        """Count a site's pooled rows of each class, with their multiplicity."""
        if site not in self.by_site:
            return np.zeros(len(classes))
        return _class_counts(self.by_site[site].rows, classes)

    def check(
        self, site: str, upload: Upload, statistics: DataStatistics, is_due: Array
    ) -> None:
        """Raise `MalformedError` unless an upload holds new rows of the site's own.

        Parameters
        ----------
        site : str
        upload : Upload
        statistics : DataStatistics
            Those that the site gave at set-up.
        is_due : ndarray of shape (n_classes,)
            The site's classes of which the pool must then have a row.
        """
        rows = upload.rows
        if (rows.y.codes_in(statistics.classes) < 0).any():
            raise MalformedError("the array 'labels' holds an unknown class")
        if rows and isinstance(rows.y, Values) != (statistics.target is not None):
            raise MalformedError("its targets are not of the kind that it described")
        if len(rows) != len(upload.ids):
            raise MalformedError(f"it holds {len(rows)} rows but {len(upload.ids)} ids")
        if np.isin(upload.ids, self.ids(site)).any():
            raise MalformedError("it repeats rows that the pool already has")
        counts = self.class_counts(site, statistics.classes)
        counts += _class_counts(rows, statistics.classes)
        if (counts > statistics.counts).any() or not counts[is_due].all():
            raise MalformedError("its rows do not match the site's class counts")


@dataclass(frozen=True)
class NewRows(RowQuery, ABC):
    """A choice among the rows that the pool lacks.

    Parameters
    ----------
    known : ndarray of shape (n_known,)
        Indices of the site's rows that the pool has.
    seed : int
        For the order in which the others are looked at, which is no secret.
    """

    known: Annotated[Array, Naturals(None)]
    seed: int

    def unsent(self, n_rows: int) -> Array:
        """Return the indices of the other rows, shuffled."""
        is_unsent = np.ones(n_rows, bool)
        is_unsent[self.known[self.known < n_rows]] = False
        rng = np.random.default_rng(self.seed)
        return np.asarray(rng.permutation(np.flatnonzero(is_unsent)))


def outside_fold(rows: Rows, shares: Array) -> Rows:
    """Return what is left of each row once its share in a fold is taken out."""
    remains = 1 - np.minimum(shares, 1)
    kept = np.flatnonzero(remains > 0)
    rows = rows[kept]
    multiplicity = np.maximum(1, np.rint(rows.multiplicity * remains[kept]))
    if rows.sample_weight is None:
        return replace(rows, multiplicity=multiplicity)
    weights = rows.sample_weight * remains[kept]
    return replace(rows, multiplicity=multiplicity, sample_weight=weights)


def check_range(params: Params, rows: Rows) -> None:
    """Blame the site whose rows would stop the solver."""
    try:
        check_kernel_range(params, rows.X)
    except ValueError as error:
        raise MalformedError(str(error).rstrip(".")) from None


def first_of_each_class(order: Array, y: Labels, quotas: Array) -> Array:
    """Walk the rows in `order`, and take up to a quota of each class."""
    picks = [order[y.codes[order] == code][:quota] for code, quota in enumerate(quotas)]
    return np.concatenate([np.empty(0, np.int64), *picks])


def _class_counts(rows: Rows, classes: Array) -> Array:
    return np.bincount(rows.y.codes_in(classes), rows.multiplicity, len(classes))
