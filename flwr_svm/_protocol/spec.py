"""The kinds of sum that a request can ask for."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeAlias

import numpy as np

from .._utils.typing import Array
from .message import FLOATS, MalformedError, Message, section, take, take_counts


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
    """A sum of real numbers.

    Under masks an entry takes 8 bytes if it has a public `bound`, which no site's part
    may pass in size, and is then right to 2⁻⁶¹ of that times the sites. Without one it
    takes 64 bytes, and is exact from 1e-38 to 1e70.
    """

    bound: float | None = None
    is_signed: bool = True

    def read(self, reply: Message, name: str) -> Array:
        values = take(reply, name, FLOATS, *self.shape)
        if (np.abs(values) > 1e150).any() or not (
            self.is_signed or (values >= 0).all()
        ):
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
        if (np.abs(values) > 2**40).any():
            raise MalformedError(f"its sums in {name!r} are beyond belief")
        return values


@dataclass(frozen=True)
class Sparse(Counts):
    """A long vector of counts, most of them zero, held as a row of places and a row of
    counts. Only under masks does it travel whole."""

    def read(self, reply: Message, name: str) -> Array:
        pairs = take_counts(reply, name, 2, None)
        if (pairs[0] >= self.shape[0]).any():
            raise MalformedError(f"the array {name!r} has a place beyond its end")
        return pairs

    @staticmethod
    def add(parts: Sequence[Array]) -> Array:
        places, counts = np.concatenate(parts, axis=1)
        places, group = np.unique(places, return_inverse=True)
        return np.array([places, np.bincount(group, counts, len(places))], np.int64)


@dataclass(frozen=True)
class Keyed:
    """A sum whose entries are known by name, such as a class, and not by place.

    It cannot be masked.
    """

    parse: Callable[[Message], Any]
    add: Callable[[Sequence[Any]], Any]

    def read(self, reply: Message, name: str) -> Any:
        return self.parse(section(reply, name))


# Sums are rounded to this grid and noised as integers, since the low bits of
# floating-point noise can give away the value beneath it.
GRID = 2.0**-30

# The sums that a request asks for, by name.
Spec: TypeAlias = Mapping[str, Counts | Keyed]
DenseSpec: TypeAlias = Mapping[str, Counts]

_KINDS = {it.__name__: it for it in (Counts, Reals, Fractions, Noisy, Sparse)}


def read_sums(spec: Spec, reply: Message) -> dict[str, Any]:
    """Return a site's sums, or raise `MalformedError`."""
    return {name: kind.read(reply, name) for name, kind in spec.items()}


def nested(prefix: str, spec: Spec) -> dict[str, Counts | Keyed]:
    """Rename a layout's sums as `nest` does a message's."""
    return {f"{prefix}.{name}": kind for name, kind in spec.items()}


def layout_to_json(spec: Spec) -> str:
    return json.dumps({k: [type(it).__name__, vars(it)] for k, it in spec.items()})


def layout_from_json(text: str) -> DenseSpec:
    try:
        return {
            name: _KINDS[kind](**fields | {"shape": tuple(fields["shape"])})
            for name, (kind, fields) in json.loads(text).items()
        }
    except (ValueError, TypeError, KeyError, AttributeError):
        raise MalformedError("its layout is not valid") from None
