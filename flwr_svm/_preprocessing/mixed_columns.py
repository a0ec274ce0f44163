"""Refusing columns that are neither plain numbers nor categories."""

import numpy as np

from .._utils.typing import Array
from .ids import is_anonymous
from .spelling import (
    DATE,
    DECIMAL_MARKS,
    DURATION,
    NUMBERS,
    TIME,
    is_number,
    split_unit,
    unit_key,
    with_decimal_mark,
)
from .table import MAX_QUOTED, Categories, Table, TableError

# A column is meant to be numeric if so many of its distinct texts are numbers, though a
# few words fill most cells, as "<5" does in lab results.
_MIN_NUMBERS = 3
_MIN_NUMBER_SHARE = 0.7


def fits_by_mark(
    cells: Categories, decimal: str | None
) -> tuple[dict[str, Array], str]:
    """Tell which texts each decimal mark can read, and which mark reads most cells.

    Parameters
    ----------
    cells : Categories
    decimal : str or None
        The decimal mark, if the user gave it.

    Returns
    -------
    fits : dict of str to ndarray of shape (n_names,)
    mark : str
    """
    fits = {}
    for mark in DECIMAL_MARKS:
        texts = with_decimal_mark(cells.names, mark)
        fits[mark] = np.array([bool(NUMBERS[mark].fullmatch(text)) for text in texts])
    counts = cells.counts_by_code()
    return fits, decimal or max(fits, key=lambda mark: counts[fits[mark]].sum())


def check_categories(
    table: Table, name: str, cells: Categories, must_be_numeric: bool
) -> None:
    """Raise if a column that is not all numbers is no column of categories either.

    Parameters
    ----------
    table : Table
    name : str
        The column.
    cells : Categories
        Its cells.
    must_be_numeric : bool
        If True, this always raises.
    """
    counts = cells.counts_by_code()
    is_filled = np.array([bool(text) for text in cells.names])

    def error(is_at_fault: Array, rule: str, option: str | None = None) -> TableError:
        if not must_be_numeric and is_anonymous(name, cells):  # Else this would fail.
            rule += " If it holds codes, list it under `categorical`."
        index = is_at_fault[cells.codes].argmax()
        cell = cells.names[cells.codes[index]][:MAX_QUOTED]
        return TableError(
            f"{table.source}, row {table.row_numbers[index]}: column {name!r} holds "
            f"{cell!r}, {rule}",
            f"its column {name!r} holds neither plain numbers nor categories",
            column=name,
            suggestion={option: [name]} if option else None,
        )

    def fills_most(flags: Array) -> bool:
        return bool(2 * counts[flags].sum() >= max(1, counts[is_filled].sum()))

    fits, mark = fits_by_mark(cells, table.decimal)
    is_numeric = fits["."] | fits[","]
    min_numbers = max(_MIN_NUMBERS, _MIN_NUMBER_SHARE * is_filled.sum())
    if must_be_numeric or fills_most(is_numeric) or is_numeric.sum() >= min_numbers:
        is_stray = is_filled & ~fits[mark]
        if is_numeric[is_stray].all():
            rule = f"but the decimal mark here is {mark!r}. Use one mark throughout."
            raise error(is_stray, rule)
        rule = "but must hold numbers. Correct or empty the cell, or list"
        if must_be_numeric:
            raise error(is_stray, f"{rule} its value under the option `missing`.")
        rule += (
            " the column under the option `numeric`, which makes such cells missing."
        )
        raise error(is_stray, rule, "numeric")

    rule = (
        "but a column must hold plain numbers or categories. Convert it, or list it "
        "under the option `drop`."
    )
    is_date = np.array([bool(DATE.fullmatch(text)) for text in cells.names])
    if fills_most(is_date):
        raise error(is_date, f"a date, {rule}", "drop")

    units = [split_unit(text)[1] for text in cells.names]
    has_unit = np.array(list(map(bool, units)))
    is_time = np.array(list(map(_is_time, cells.names)))
    are_titres = all(text.startswith("1:") for text in filter(None, cells.names))
    if fills_most(is_time & ~has_unit) and not are_titres:
        raise error(is_time, f"a time, {rule}", "drop")

    if fills_most(has_unit):
        rule = (
            "a number with a unit, but not all its cells have that unit. Convert them, "
            "or list the column under the option `drop`, or under `numeric`, which "
            "makes words and other units missing"
        )
        if any(map(is_number, cells.names)):
            rule += " and takes bare numbers as they are"
        has_one_unit = len(set(map(unit_key, units)) - {""}) == 1
        raise error(has_unit, f"{rule}.", "numeric" if has_one_unit else "drop")


def _is_time(text: str) -> bool:
    return bool(TIME.fullmatch(text) or DURATION.fullmatch(text))
