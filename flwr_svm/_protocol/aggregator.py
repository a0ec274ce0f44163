"""The one place where the sites' sums are checked and added up."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from .._utils.typing import Array
from .message import FLOATS, MalformedError, Message, take, take_counts


@dataclass(frozen=True)
class Counts:
    """A sum of whole numbers."""

    shape: tuple[int, ...]

    def read(self, reply: Message, name: str) -> Array:
        return take_counts(reply, name, *self.shape)

    @staticmethod
    def add(parts: Sequence[Array]) -> Array:
        return np.asarray(reduce(np.add, parts))


@dataclass(frozen=True)
class Reals(Counts):
    """A sum of real numbers, each from `low` to `high`."""

    low: float = -1e150
    high: float = 1e150

    def read(self, reply: Message, name: str) -> Array:
        values = take(reply, name, FLOATS, *self.shape)
        if (values < self.low).any() or (values > self.high).any():
            raise MalformedError(f"its sums in {name!r} are beyond belief")
        return values


@dataclass(frozen=True)
class Keyed:
    """A sum whose entries are known by name, such as a class, and not by place."""

    parse: Callable[[Message], Any]
    add: Callable[[Sequence[Any]], Any]

    def read(self, reply: Message, name: str) -> Any:
        return self.parse(reply)


# The sums that a request asks for, by name.
Layout: TypeAlias = Mapping[str, Counts | Keyed]


class Aggregator:
    """Holds the sites' answers to one request, until their total is wanted."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.parts: dict[str, dict[str, Any]] = {}  # by site

    def add(self, site: str, reply: Message) -> None:
        """Take in a site's sums, or raise `MalformedError` and take none."""
        self.parts[site] = {k: it.read(reply, k) for k, it in self._layout.items()}

    def total(self) -> dict[str, Any]:
        """Add in the order of the sites' names, so that rounding is always the same."""
        parts = [self.parts[site] for site in sorted(self.parts)]
        return {
            name: it.add([part[name] for part in parts])
            for name, it in self._layout.items()
            if parts
        }
