"""Numbers that may stand for a missing value, such as -999."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from .._utils.typing import Array
from .table import Note, Table, TableError, quote_names

_NINES = np.array([10**n - 1 for n in range(2, 10)], float)
_POSITIVE = np.concatenate([_NINES, _NINES - 1, _NINES + 0.9, [777, 888, 7777, 8888]])
USUAL_MARKS = np.concatenate([_POSITIVE, -_POSITIVE, [-9, -88, -77]])
MAX_MARKS = 3  # at each end of a column, as in -99, -98 and -97
MIN_DISTINCT = 20  # values, from which their range says where the column lies
MIN_AMOUNT = 100  # the largest of amounts that are mostly zero, as against counts
MIN_OTHER_VALUES = 5  # beside a usual mark, for a note on it
FAR_RANGES = 2  # A recurring value is a mark if it lies this many ranges from the rest.
FAR_SIZES = 5  # A usual mark need only lie this many times their size from them.
MAX_SURE_MARK = -999  # A usual mark up to this one needs no other values beside it.


def find_sentinels(numbers: Array) -> Array:
    """Return the values that probably mark missing ones.

    Parameters
    ----------
    numbers : ndarray of shape (n_samples,)
        A column's filled cells.

    Returns
    -------
    sentinels : ndarray of shape (n_sentinels,)
    """
    values, counts = np.unique(numbers, return_counts=True)
    is_usual = np.isin(values, USUAL_MARKS)
    if is_usual.all():
        return np.asarray(values[values <= MAX_SURE_MARK])
    is_suspect = (values != 0) & (is_usual | (counts > 1))
    is_mostly_zero = 2 * counts[values == 0].sum() > len(numbers)
    ends = sorted(product(range(MAX_MARKS + 1), repeat=2), key=sum, reverse=True)
    for n_low, n_high in ends[:-1]:
        rest = values[n_low : max(0, len(values) - n_high)]
        outer = np.r_[:n_low, len(values) - n_high : len(values)]
        if not len(rest) or not is_suspect[outer].all():
            continue
        if _are_marks(values[outer], counts[outer] > 1, rest, is_mostly_zero).all():
            return np.asarray(values[outer])
    return np.empty(0)


def _are_marks(
    values: Array, recurs: Array, rest: Array, is_mostly_zero: bool
) -> Array:
    """Tell which of a column's outermost values lie far from the sorted `rest`."""
    low = rest[0]
    high = rest[-1]
    gaps = np.maximum(values - high, low - values)
    is_usual = np.isin(values, USUAL_MARKS)
    is_far = recurs & (len(rest) >= MIN_DISTINCT) & (gaps > FAR_RANGES * (high - low))
    is_far |= is_usual & (gaps > FAR_SIZES * max(-low, high, 1))
    is_far |= is_usual & recurs & (values < 0) & (low >= 0)
    # Gains and costs are mostly zero, with a long tail that is often capped. A few
    # rows of such a column may show just one other value.
    if len(rest) == 1 or (is_mostly_zero and high >= MIN_AMOUNT):
        is_far &= values < 0
    return np.asarray(is_far)


def sentinel_error(table: Table, name: str, numbers: Array) -> TableError | None:
    """Return an error if a column's filled cells seem to hold such marks."""
    sentinels = find_sentinels(numbers)
    if not len(sentinels):
        return None
    shown = [f"{value:.12g}" for value in sentinels]
    option = quote_names(f"{name}={value}" for value in shown)
    return TableError(
        f"{table.source}: column {name!r} holds {', '.join(shown)} in "
        f"{np.isin(numbers, sentinels).sum():,} cell(s), far from its other values. If "
        f"that marks a missing value, add `missing` {option}; if it is a measurement, "
        f"add `numeric` {quote_names([name])}",
        f"its column {name!r} holds a number that looks like a mark for missing "
        "values. If it is one, list it under the option `missing`, and else the "
        "column under `numeric`",
        column=name,
    )


def sentinel_notes(table: Table, name: str, numbers: Array) -> Iterator[Note]:
    """Yield a note on a usual mark that lies apart, but not far enough to stop."""
    if not len(numbers):
        return
    ends = np.array([numbers.min(), numbers.max()])
    if not np.isin(ends, USUAL_MARKS).any():
        return
    rest = numbers[~np.isin(numbers, USUAL_MARKS)]
    if len(rest) < MIN_OTHER_VALUES:
        return
    low = rest.min()
    high = rest.max()
    is_apart = np.maximum(ends - high, low - ends) > high - low
    is_apart |= (ends < 0) & (low >= 0)
    if is_apart.any():
        yield table.advice(
            name,
            "holds a number that often marks missing values, and is taken as it is",
            "If it is a mark, list it under the option `missing`",
            f": {ends[is_apart][0]:.12g}",
        )
