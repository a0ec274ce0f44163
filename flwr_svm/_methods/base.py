"""What the coordinator and a site need from a method."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from .._census import Census
from .._message import FLOATS, LABELS, MalformedError, Message, take, take_counts
from .._params import Params
from .._rows import Rows
from .._solver import Solution
from .._typing import Array


@dataclass(frozen=True)
class Answer:
    """What a site half proposes to send. It names rows; only the gate copies them."""

    own: Array  # indices into the site's distinct rows
    received: Rows | None = None  # global vectors to send back
    extra: Message = field(default_factory=dict)


@dataclass(frozen=True)
class Upload:
    """A site's checked reply: its own rows first, then any that it sends back."""

    ids: Array  # the site's index of each of its own rows
    rows: Rows
    backlog: int = 0  # rows that it would have sent but for its quota


@dataclass(frozen=True)
class Options:
    """The user's settings that only one method reads."""

    max_pool_size: int | None = None


class Method(ABC):
    """An instance is the server half of one run; `answer` is the site half."""

    default_max_rounds: ClassVar[int]
    # Whether the method ends at the central model, and so needs to hear every site.
    certifies: ClassVar[bool] = False
    takes_dp_hook: ClassVar[bool] = False
    takes_options: ClassVar[tuple[str, ...]] = ()

    def __init__(
        self, params: Params, sites: Mapping[str, Census], options: Options
    ) -> None:
        self.params = params
        self.sites = sites  # a live view: sites can join during the run
        self.solution: Solution | None = None
        self.pool_size = 0

    def check(self, census: Census) -> None:
        """Raise if the method cannot train on sites that together look like this."""
        census.check_trainable(self.params)

    @abstractmethod
    def request(self, site: str) -> Message:
        """Return the next request for a site."""

    @abstractmethod
    def read(self, site: str, reply: Message) -> Upload:
        """Check a site's reply to its request, or raise `MalformedError`."""

    @abstractmethod
    def update(self, uploads: Mapping[str, Upload]) -> bool:
        """Take in a round's uploads, and tell whether another round is needed."""

    def doubt(self) -> str | None:
        """Give the reason, if any, why a converged model may not be the central one."""
        return None

    @staticmethod
    @abstractmethod
    def answer(rows: Rows, request: Message) -> Answer:
        """Answer a request from a site's distinct rows."""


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
