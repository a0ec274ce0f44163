"""The kinds of sum that a reply can hold: their shapes, bounds and how they add up."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from .._utils.typing import Array
from .message import FLOATS, MalformedError, Message, section, take, take_counts

# Sums are rounded to this grid and noised as integers, since the low bits of
# floating-point noise can give away the value beneath it.
GRID = 2.0**-30
_LARGEST_REAL = 1e150
_LARGEST_NOISY = 2**40


@dataclass(frozen=True)
class Counts:
    """A sum of whole numbers."""

    shape: tuple[int, ...]

    def read(self, reply: Message, name: str) -> Array:
        """Return one site's sum, or raise `MalformedError`."""
        return take_counts(reply, name, *self.shape)

    @staticmethod
    def add(parts: Sequence[Array]) -> Array:
        """Return the total of several sites' sums."""
        return np.asarray(reduce(np.add, parts))


@dataclass(frozen=True)
class Reals(Counts):
    """A sum of real numbers.

    Under masks an entry takes 8 bytes if it has a public `bound`, which no site's part
    may pass in size, and is then right to 2⁻⁶¹ of that times the sites. Without one it
    takes 64 bytes, and is exact from 1e-38 to 1e70.
    """

    bound: float | None = None
    is_signed: bool = True

    def read(self, reply: Message, name: str) -> Array:
        values = take(reply, name, FLOATS, *self.shape)
        lowest = -_LARGEST_REAL if self.is_signed else 0
        if (values < lowest).any() or (values > _LARGEST_REAL).any():
            raise MalformedError(f"its sums in {name!r} are beyond belief")
        return values


@dataclass(frozen=True)
class Fractions(Reals):
    """A masked sum without a bound, whose total is wanted with no rounding."""


@dataclass(frozen=True)
class Noisy(Counts):
    """A sum with noise, which travels as whole steps of `GRID`."""

    def read(self, reply: Message, name: str) -> Array:
        values = take(reply, name, FLOATS, *self.shape)
        if (np.abs(values) > _LARGEST_NOISY).any():
            raise MalformedError(f"its sums in {name!r} are beyond belief")
        return values


@dataclass(frozen=True)
class Sparse(Counts):
    """A long vector of counts, most of them zero.

    It is held as a row of indices and a row of counts. Only under masks does it travel
    whole.
    """

    def read(self, reply: Message, name: str) -> Array:
        pairs = take_counts(reply, name, 2, None)
        if (pairs[0] >= self.shape[0]).any():
            raise MalformedError(f"the array {name!r} has a place beyond its end")
        return pairs

    @staticmethod
    def add(parts: Sequence[Array]) -> Array:
        indices, counts = np.concatenate(parts, axis=1)
        indices, group = np.unique(indices, return_inverse=True)
        return np.array([indices, np.bincount(group, counts, len(indices))], np.int64)


@dataclass(frozen=True)
class Keyed:
    """A sum whose entries are known by name, such as a class. It cannot be masked."""

    parse: Callable[[Message], Any]
    add: Callable[[Sequence[Any]], Any]

    def read(self, reply: Message, name: str) -> Any:
        """Return one site's sum, or raise `MalformedError`."""
        return self.parse(section(reply, name))


# The sums that a query asks for, by name.
Spec: TypeAlias = Mapping[str, Counts | Keyed]
DenseSpec: TypeAlias = Mapping[str, Counts]


def read_sums(spec: Spec, reply: Message) -> dict[str, Any]:
    """Return a site's sums, or raise `MalformedError`."""
    return {name: kind.read(reply, name) for name, kind in spec.items()}


def add_sums(spec: Spec, parts: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the totals of one or more results of `read_sums`."""
    return {
        name: kind.add([part[name] for part in parts]) for name, kind in spec.items()
    }


def nested(prefix: str, spec: Spec) -> dict[str, Counts | Keyed]:
    """Rename a spec's sums as `nest` does a message's arrays."""
    return {f"{prefix}.{name}": kind for name, kind in spec.items()}
