"""Sums as fixed-point integers that wrap around, so that masks can cancel.

A *narrow* entry is one 64-bit word. A real number without a public bound is a *wide*
entry: one integer of `WORDS` words. Its words must carry into each other, since totals
of separate words would tell how many sites have a negative value.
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

_WORD_BYTES = 8
_HALF_WORD_BITS = 32
_NARROW_BITS = 62  # A narrow total stays within 2**62, well inside an int64.
_WIDE_ONE = 2**256  # the number 1 in a wide entry
_WIDE_LIMIT = 2**511
_MIN_BOUND = 1e-200
_MAX_BOUND = 1e300
# Two check entries follow the narrow ones. Every site adds `_CHECK_VALUE` to the first,
# so any other total shows masks that did not cancel. The second counts the sites whose
# sums were out of range.
_N_CHECKS = 2
_CHECK_VALUE = 0x5555_5555_5555_5555


class WrongTotalError(ValueError):
    """A masked total that must not be used."""


class Integers:
    """One site's sums, or a running total over sites, as flat integers.

    A new instance is all zeros.

    Parameters
    ----------
    spec : dict of str to Counts
        The kind and the shape of each sum.
    """

    def __init__(self, spec: DenseSpec) -> None:
        n_wide = sum(prod(kind.shape) for kind in spec.values() if _is_wide(kind))
        n_narrow = sum(prod(kind.shape) for kind in spec.values()) - n_wide
        self._spec = spec
        self._narrow = np.zeros(n_narrow + _N_CHECKS, "<u8")
        # Each half of a word has an int64 to itself, which leaves room for carries.
        self._half_words = np.zeros((n_wide, 2 * WORDS), np.int64)

    @classmethod
    def encode(cls, spec: DenseSpec, sums: Message, n_sites: int) -> "Integers":
        """Convert a site's sums to integers.

        A value out of range sets `is_out_of_range`. It raises no error, since that
        would tell the server about one site's rows.

        Parameters
        ----------
        spec : dict of str to Counts
            The kind and the shape of each sum.
        sums : dict of str to ndarray
            The sums, with the names and shapes of `spec`.
        n_sites : int
            The number of sites in the total, for which the scale leaves room.

        Returns
        -------
        integers : Integers
        """
        sums = {name: _densify(spec.get(name), values) for name, values in sums.items()}
        shapes = {name: values.shape for name, values in sums.items()}
        if shapes != {name: kind.shape for name, kind in spec.items()}:
            raise MalformedError("its layout is not that of the reply")
        narrow = []
        wide = []
        is_out_of_range = False
        for name, kind in spec.items():
            values = sums[name].ravel()
            if _is_wide(kind):
                limit = _WIDE_LIMIT // n_sites - 1
                for value in values.tolist():
                    steps = _wide_steps(value, limit)
                    is_out_of_range |= abs(steps) == limit
                    wide.append(
                        steps.to_bytes(_WORD_BYTES * WORDS, "little", signed=True)
                    )
            elif isinstance(kind, Reals):
                with np.errstate(all="ignore"):
                    scaled = values.astype(np.float64) * _scale(kind, n_sites)
                is_inside = np.abs(scaled) <= 2**_NARROW_BITS / n_sites
                is_out_of_range |= not is_inside.all()
                narrow.append(np.rint(np.where(is_inside, scaled, 0)).astype(np.int64))
            elif values.dtype.kind in "bi":  # Counts, and noisy sums in steps of GRID.
                narrow.append(values.astype(np.int64))
            else:
                raise MalformedError(f"its layout takes {name!r} for whole numbers")
        narrow.append(np.array([_CHECK_VALUE, is_out_of_range]))
        result = cls(spec)
        result._add_words(
            np.concatenate(narrow).astype("<u8"), np.frombuffer(b"".join(wide), "<u8")
        )
        return result

    @classmethod
    def failed(cls, spec: DenseSpec) -> "Integers":
        """Return zeros marked as out of range, for sums that could not be computed."""
        result = cls(spec)
        result._narrow[-_N_CHECKS:] = _CHECK_VALUE, 1
        return result

    @property
    def is_out_of_range(self) -> bool:
        """Whether a sum passed its bound or failed. Valid only before masking."""
        return bool(self._narrow[-1])

    @property
    def n_bytes(self) -> int:
        """The length of a mask."""
        return self._narrow.nbytes + _WORD_BYTES * WORDS * len(self._half_words)

    def spoil(self, stream: bytes | bytearray) -> None:
        """Add a mask that never cancels, to all but the two check entries."""
        checks = self._narrow[-_N_CHECKS:].copy()
        self.add_stream(stream, subtract=False)
        self._narrow[-_N_CHECKS:] = checks

    def add_stream(self, stream: bytes | bytearray, subtract: bool) -> None:
        """Add or subtract a mask of `n_bytes` bytes."""
        words = np.frombuffer(stream, "<u8")
        n_narrow = len(self._narrow)
        self._add_words(words[:n_narrow], words[n_narrow:], subtract)

    def add_message(self, reply: Message) -> None:
        """Add another's `to_message`, or raise `MalformedError` and add nothing."""
        narrow = take(reply, "masked", UNSIGNED, len(self._narrow))
        wide = take(reply, "masked_wide", UNSIGNED, len(self._half_words), WORDS)
        self._add_words(narrow.astype("<u8"), np.ascontiguousarray(wide, "<u8"))

    def to_message(self) -> Message:
        """Return the narrow and the wide entries as unsigned 64-bit words."""
        return {"masked": self._narrow, "masked_wide": self._wide_words()}

    def decode(self, n_sites: int) -> dict[str, Array]:
        """Convert a total over all sites back to numbers.

        Parameters
        ----------
        n_sites : int
            The number of sites in the total, as given to `encode`.

        Returns
        -------
        sums : dict of str to ndarray
            With the shapes of the spec. A `Sparse` sum has shape (2, n_nonzero): its
            indices and its counts.

        Raises
        ------
        WrongTotalError
            If the masks did not cancel, or a site's sums were out of range.
        """
        self._check_total(n_sites)
        narrow = self._narrow.astype(np.int64)
        wide = self._wide_words()
        sums = {}
        for name, kind in self._spec.items():
            size = prod(kind.shape)
            if _is_wide(kind):
                values = _wide_values(wide[:size])
                wide = wide[size:]
                if not isinstance(kind, Fractions):
                    values = values.astype(float)
            else:
                values = narrow[:size]
                narrow = narrow[size:]
                if isinstance(kind, Reals | Noisy):
                    values = values / _scale(kind, n_sites)
            if isinstance(kind, Sparse):
                indices = np.flatnonzero(values)
                sums[name] = np.array([indices, values[indices]])
            else:
                sums[name] = values.reshape(kind.shape)
        return sums

    def _check_total(self, n_sites: int) -> None:
        check_total, n_out_of_range = self._narrow[-_N_CHECKS:].tolist()
        if check_total != n_sites * _CHECK_VALUE % 2**64:
            raise WrongTotalError(
                "The sites' masks did not cancel, so the total was not used. They do "
                "so only if all sites get the same request and run config, and list "
                "the same classes and categories. Give every site the same study file "
                "and version of flwr-svm."
            )
        if n_out_of_range:
            raise WrongTotalError(
                f"The sums of {n_out_of_range} site(s) passed their public bound, or "
                "failed, so the total was not used. Masks hide which; each site's own "
                "log says what to do. The usual causes are a text column that the "
                "study file does not list under [categories], a table that has changed "
                "by a few rows since an earlier run, max_row_share, and values beyond "
                "1e30."
            )

    def _add_words(self, narrow: Array, wide: Array, subtract: bool = False) -> None:
        operation = np.subtract if subtract else np.add
        operation(self._narrow, narrow, out=self._narrow)
        half_words = wide.view("<u4").reshape(self._half_words.shape)
        operation(self._half_words, half_words, out=self._half_words)

    def _wide_words(self) -> Array:
        """Propagate the carries, and return words of shape (n_wide, WORDS)."""
        half_words = self._half_words.copy()
        for index in range(2 * WORDS - 1):
            half_words[:, index + 1] += half_words[:, index] >> _HALF_WORD_BITS
        return half_words.astype("<u4").view("<u8")


def _densify(kind: Counts | None, values: Array) -> Array:
    """Expand the indices and counts of a `Sparse` sum. Other kinds pass through."""
    if not isinstance(kind, Sparse):
        return values
    if len(kind.shape) != 1 or kind.shape[0] > MAX_SPARSE or values.shape[:1] != (2,):
        raise MalformedError("its layout is not that of the reply")
    indices, counts = values
    length = kind.shape[0]
    # An index beyond the end wraps around, since an error would tell of a row.
    return np.bincount(indices % length, counts, length).astype(np.int64)


def _is_wide(kind: Counts) -> bool:
    return isinstance(kind, Reals) and kind.bound is None


def _scale(kind: Reals | Noisy, n_sites: int) -> float:
    """Return the power of two by which a narrow entry is multiplied."""
    if isinstance(kind, Noisy):
        return 1 / GRID
    if not (isinstance(kind.bound, int | float) and 0 <= kind.bound < _MAX_BOUND):
        raise MalformedError("its layout has a bound that is not a positive number")
    largest_total = max(kind.bound, _MIN_BOUND) * n_sites
    return 2.0 ** (_NARROW_BITS - ceil(log2(largest_total)))


def _wide_steps(value: Any, limit: int) -> int:
    """Return a number as a wide integer, clipped to `limit`; NaN gives `limit`."""
    if isinstance(value, float) and not np.isfinite(value):
        return limit
    return max(-limit, min(limit, round(Fraction(value) * _WIDE_ONE)))


def _wide_values(words: Array) -> Array:
    """Convert words of shape (n_entries, WORDS) to an array of exact fractions."""
    steps = [int.from_bytes(entry, "little", signed=True) for entry in words]
    return np.array([Fraction(step, _WIDE_ONE) for step in steps], object)
