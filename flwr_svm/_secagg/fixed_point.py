"""Sums as integers that wrap around, the form in which masks can cancel.

Most entries are one 64-bit word. Those without a bound are `WORDS` words with carries,
since totals of separate words would tell how many sites have a negative value.
"""

from fractions import Fraction
from math import ceil, log2, prod
from typing import Any

import numpy as np

from .._protocol.message import UNSIGNED, MalformedError, Message, take
from .._protocol.spec import GRID, Counts, DenseSpec, Fractions, Noisy, Reals, Sparse
from .._utils.typing import Array

WORDS = 8
MAX_SPARSE = 2**23
_ONE = 2**256  # in a wide entry
# Every site adds this to one entry. Any other total shows masks that did not cancel.
_KNOWN = 0x5555_5555_5555_5555


class WrongTotalError(ValueError):
    """A masked total that must not be used."""


class Integers:
    """One site's sums, or a running total, laid out flat."""

    def __init__(self, spec: DenseSpec) -> None:
        sizes = [0, 0]
        for kind in spec.values():
            sizes[_is_wide(kind)] += prod(kind.shape)
        self._spec = spec
        # The last two are the known number, and whether a value was out of range.
        self._narrow = np.zeros(sizes[0] + 2, "<u8")
        self._halves = np.zeros((sizes[1], 2 * WORDS), np.int64)  # with carries pending

    @classmethod
    def encode(cls, spec: DenseSpec, sums: Message, n_sites: int) -> "Integers":
        """Never fails for a value, since that would tell of one site's rows."""
        sums = {name: _whole(spec.get(name), it) for name, it in sums.items()}
        if {k: it.shape for k, it in sums.items()} != {
            k: it.shape for k, it in spec.items()
        }:
            raise MalformedError("its layout is not that of the reply")
        narrow, wide, is_over = [], [], False
        for name, kind in spec.items():
            values = sums[name].ravel()
            if _is_wide(kind):
                limit = 2**511 // n_sites - 1
                steps = [_wide_steps(it, limit) for it in values.tolist()]
                is_over |= any(abs(it) == limit for it in steps)
                wide += [it.to_bytes(8 * WORDS, "little", signed=True) for it in steps]
            elif isinstance(kind, Reals):
                with np.errstate(all="ignore"):
                    scaled = values.astype(np.float64) * _scale(kind, n_sites)
                is_inside = np.abs(scaled) <= 2**62 / n_sites
                is_over |= not is_inside.all()
                narrow.append(np.rint(np.where(is_inside, scaled, 0)).astype(np.int64))
            elif values.dtype.kind in "bi":  # Counts, and noised steps of the grid.
                narrow.append(values.astype(np.int64))
            else:
                raise MalformedError(f"its layout takes {name!r} for whole numbers")
        result = cls(spec)
        result.add_words(
            np.concatenate([*narrow, np.array([_KNOWN, is_over])]).astype("<u8"),
            np.frombuffer(b"".join(wide), "<u8"),
        )
        return result

    @classmethod
    def failed(cls, spec: DenseSpec) -> "Integers":
        """Stand in for sums that could not be worked out."""
        result = cls(spec)
        result._narrow[-2:] = _KNOWN, 1
        return result

    @property
    def is_over(self) -> bool:
        return bool(self._narrow[-1])

    def spoil(self, stream: bytes | bytearray) -> None:
        """Add a mask that never cancels, to all but the two entries that say so."""
        checks = self._narrow[-2:].copy()
        self.add_stream(stream, subtract=False)
        self._narrow[-2:] = checks

    @property
    def n_bytes(self) -> int:
        return self._narrow.nbytes + 4 * self._halves.size

    def add_words(self, narrow: Array, wide: Array, subtract: bool = False) -> None:
        operation = np.subtract if subtract else np.add
        operation(self._narrow, narrow, out=self._narrow)
        halves = wide.view("<u4").reshape(self._halves.shape)
        operation(self._halves, halves, out=self._halves)

    def add_stream(self, stream: bytes | bytearray, subtract: bool) -> None:
        """Add a mask of `n_bytes` bytes."""
        words, split = np.frombuffer(stream, "<u8"), len(self._narrow)
        self.add_words(words[:split], words[split:], subtract)

    def add_message(self, reply: Message) -> None:
        """Add another's `to_message`, or raise `MalformedError` and add nothing."""
        narrow = take(reply, "masked", UNSIGNED, len(self._narrow))
        wide = take(reply, "masked_wide", UNSIGNED, len(self._halves), WORDS)
        self.add_words(narrow.astype("<u8"), np.ascontiguousarray(wide, "<u8"))

    def to_message(self) -> Message:
        halves = self._halves.copy()
        for place in range(2 * WORDS - 1):
            halves[:, place + 1] += halves[:, place] >> 32
        return {"masked": self._narrow, "masked_wide": halves.astype("<u4").view("<u8")}

    def decode(self, n_sites: int) -> dict[str, Array]:
        """Return a total over all sites, or raise if it cannot be right."""
        known, n_over = self._narrow[-2:].tolist()
        if known != n_sites * _KNOWN % 2**64:
            raise WrongTotalError(
                "The sites' masks did not cancel, so the total was not used. They do "
                "so only if all sites get the same request and run config, and list "
                "the same classes and categories. Give every site the same study file "
                "and version of flwr-svm."
            )
        if n_over:
            raise WrongTotalError(
                f"The sums of {n_over} site(s) passed their public bound, or failed as "
                "their logs say, so the total was not used. Look for values beyond "
                "1e30, and scale or remove them."
            )
        narrow = self._narrow.astype(np.int64)
        wide, sums = self.to_message()["masked_wide"], {}
        for name, kind in self._spec.items():
            size = prod(kind.shape)
            if _is_wide(kind):
                steps = (
                    int.from_bytes(it, "little", signed=True) for it in wide[:size]
                )
                exact = np.array([Fraction(it, _ONE) for it in steps], object)
                values = exact if isinstance(kind, Fractions) else exact.astype(float)
                wide = wide[size:]
            else:
                values, narrow = narrow[:size], narrow[size:]
                if isinstance(kind, Reals | Noisy):
                    values = values / _scale(kind, n_sites)
            sums[name] = values.reshape(kind.shape)
            if isinstance(kind, Sparse):
                sums[name] = np.array(
                    [places := np.flatnonzero(values), values[places]]
                )
        return sums


def _whole(kind: Counts | None, values: Array) -> Array:
    if not isinstance(kind, Sparse):
        return values
    if len(kind.shape) != 1 or kind.shape[0] > MAX_SPARSE or values.shape[:1] != (2,):
        raise MalformedError("its layout is not that of the reply")
    # Folding, unlike refusing, cannot tell of a row.
    whole = np.bincount(values[0] % kind.shape[0], values[1], kind.shape[0])
    return whole.astype(np.int64)


def _is_wide(kind: Counts) -> bool:
    return isinstance(kind, Reals) and kind.bound is None


def _scale(kind: Reals | Noisy, n_sites: int) -> float:
    if isinstance(kind, Noisy):
        return 1 / GRID
    if not (isinstance(kind.bound, int | float) and 0 <= kind.bound < 1e300):
        raise MalformedError("its layout has a bound that is not a positive number")
    return 2.0 ** (62 - ceil(log2(max(kind.bound, 1e-200) * n_sites)))


def _wide_steps(value: Any, limit: int) -> int:
    if isinstance(value, float) and not np.isfinite(value):
        return limit
    return max(-limit, min(limit, round(Fraction(value) * _ONE)))
