"""What the methods that pool rows have in common."""

from dataclasses import dataclass

import numpy as np

from .._census import Census
from .._message import FLOATS, LABELS, MalformedError, Message, take, take_counts
from .._rows import Rows
from .._solver import Solution
from .._typing import Array
from .base import Method, Sends


@dataclass(frozen=True)
class Upload:
    """A site's checked reply: its own rows first, then any that it sends back."""

    ids: Array  # the site's index of each of its own rows
    rows: Rows
    backlog: int = 0  # rows that it would have sent but for its quota


class PoolMethod(Method[Upload]):
    """A method whose model is scikit-learn's, fitted on rows from the sites."""

    sends = Sends.ROWS
    solution: Solution | None = None

    @property
    def is_stuck(self) -> bool:
        solution = self.solution
        return bool(solution and solution.stopped_early and not solution.is_accurate)

    def privacy(self) -> str:
        return "Raw rows leave the sites, and the model is made of some of them."


def read_ids(reply: Message, site: Census) -> Array:
    """Return the indices of the site's own rows in a reply."""
    ids = take_counts(reply, "ids", None)
    if (ids >= site.n_rows).any() or len(np.unique(ids)) < len(ids):
        raise MalformedError(
            f"the array 'ids' must name each of the site's {site.n_rows} rows at "
            "most once"
        )
    return ids


def read_rows(reply: Message, n_features: int, classes: Array, limit: int) -> Rows:
    """Return the rows in a reply: at most `limit`, all of the given classes."""
    X = take(reply, "rows", FLOATS, None, None)
    if len(X):  # A site without rows may not know how many features there are.
        take(reply, "rows", FLOATS, None, n_features)
    if len(X) > limit:
        raise MalformedError(f"it holds {len(X)} rows, but the limit was {limit}")
    y = take(reply, "labels", LABELS, len(X))
    if not set(np.unique(y).tolist()) <= set(classes.tolist()):
        raise MalformedError("the array 'labels' holds an unknown class")
    y = y.astype(classes.dtype)
    return Rows(X, y, take_counts(reply, "copies", len(X), least=1).astype(np.float64))


def first_of_each_class(order: Array, y: Array, quotas: Array) -> Array:
    """Walk the rows in `order`, taking up to a quota of each class (sorted)."""
    picks = [
        order[y[order] == label][:quota]
        for label, quota in zip(np.unique(y), quotas, strict=True)
    ]
    return np.concatenate([np.empty(0, np.int64), *picks])
