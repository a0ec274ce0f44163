"""What the methods that pool rows have in common."""

from dataclasses import dataclass, field

import numpy as np

from .._preprocessing.statistics import DataStatistics
from .._protocol.message import (
    MalformedError,
    Message,
    compose,
    nest,
    section,
    take_counts,
    take_labels,
    take_matrix,
)
from .._svm.params import Params
from .._svm.rows import Rows, stack, take_weights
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
class Upload:
    """A site's checked reply: its own rows first, then any that it sends back."""

    ids: Array  # the site's index of each of its own rows
    rows: Rows
    backlog: int = 0  # rows that it would have sent but for its quota
    facts: Message = field(default_factory=dict)  # whatever else a method needs


class Pool:
    """Every row that the sites have sent, so that none need travel twice."""

    def __init__(self) -> None:
        self.uploads: dict[str, Upload] = {}  # of the sites that have sent a row

    def __len__(self) -> int:
        return sum(len(upload.ids) for upload in self.uploads.values())

    def ids(self, site: str) -> Array:
        return self.uploads[site].ids if site in self.uploads else np.empty(0, np.int64)

    def read(
        self,
        site: str,
        statistics: DataStatistics,
        reply: Message,
        limit: int,
        due: Array,
    ) -> Upload:
        """Check new rows. With the earlier ones, they must have the classes `due`."""
        ids = read_ids(reply, statistics)
        rows = read_rows(reply, statistics.n_features, statistics.classes, limit)
        if rows and isinstance(rows.y, Values) != (statistics.target is not None):
            raise MalformedError("its targets are not of the kind that it described")
        if len(rows) != len(ids):
            raise MalformedError(f"it holds {len(rows)} rows but {len(ids)} ids")
        if not set(ids.tolist()).isdisjoint(self.ids(site).tolist()):
            raise MalformedError("it repeats rows that the pool already has")
        totals = self.class_totals(site, statistics)
        totals += np.bincount(rows.y.codes, rows.multiplicity, len(totals))
        if (totals > statistics.counts).any() or not totals[due].all():
            raise MalformedError("its rows do not match the site's class counts")
        return Upload(ids, rows, int(take_counts(reply, "backlog")))

    def class_totals(self, site: str, statistics: DataStatistics) -> Array:
        """Count a site's pooled rows of each of its classes, with their copies."""
        if site not in self.uploads:
            return np.zeros(len(statistics.classes))
        rows = self.uploads[site].rows
        codes = rows.y.codes_in(statistics.classes)
        return np.bincount(codes, rows.multiplicity, len(statistics.classes))

    def add(self, site: str, new: Upload) -> None:
        if old := self.uploads.get(site):
            new = Upload(np.append(old.ids, new.ids), stack([old.rows, new.rows]))
        if new.rows:
            self.uploads[site] = new

    def state(self) -> Message:
        state = compose(sites=list(self.uploads))
        for index, upload in enumerate(self.uploads.values()):
            part = upload.rows.to_message() | compose(ids=upload.ids)
            state |= nest(str(index), part)
        return state

    def restore(self, state: Message) -> None:
        for index, site in enumerate(state["sites"].tolist()):
            part = section(state, str(index))
            self.uploads[site] = Upload(part["ids"], Rows.from_message(part))


def read_ids(reply: Message, site: DataStatistics) -> Array:
    """Return the indices of the site's own rows in a reply."""
    ids = take_counts(reply, "ids", None)
    if (ids >= site.n_rows).any() or len(set(ids.tolist())) < len(ids):
        raise MalformedError(
            f"the array 'ids' must name each of the site's {site.n_rows} rows at "
            "most once"
        )
    return ids


def read_rows(reply: Message, n_features: int, classes: Array, limit: int) -> Rows:
    """Return the rows in a reply: at most `limit`, all of the given classes."""
    if len(multiplicity := take_counts(reply, "multiplicity", None, least=1)) > limit:
        raise MalformedError(
            f"it holds {len(multiplicity)} rows, but the limit was {limit}"
        )
    X = take_matrix(reply, "rows")
    # A site without rows may not know how many features there are.
    if len(X) != len(multiplicity) or (len(X) and X.shape[1] != n_features):
        raise MalformedError(
            f"the array 'rows' has shape {X.shape}, but must have shape "
            f"{len(multiplicity), n_features}"
        )
    y = take_labels(reply, len(X)).among(classes)
    if (y.codes < 0).any():
        raise MalformedError("the array 'labels' holds an unknown class")
    return Rows(X, y, multiplicity.astype(np.float64), take_weights(reply, len(X)))


def check_range(params: Params, rows: Rows) -> None:
    """Blame the site whose rows would stop the solver."""
    try:
        check_kernel_range(params, rows.X)
    except ValueError as error:
        raise MalformedError(str(error).rstrip(".")) from None


def unsent_rows(n_rows: int, request: Message) -> Array:
    """List the rows that the pool lacks, in a random order that is no secret."""
    known, is_unsent = take_counts(request, "known", None), np.ones(n_rows, bool)
    is_unsent[known[known < n_rows]] = False
    rng = np.random.default_rng(take_counts(request, "round").item())
    return np.asarray(rng.permutation(np.flatnonzero(is_unsent)))


def first_of_each_class(order: Array, y: Labels, quotas: Array) -> Array:
    """Walk the rows in `order`, taking up to a quota of each class (sorted)."""
    picks = [order[y.codes[order] == code][:quota] for code, quota in enumerate(quotas)]
    return np.concatenate([np.empty(0, np.int64), *picks])
