"""The entries of `Report.cohort`, with their small counts hidden."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from .._preprocessing.statistics import pooled_moments
from .._preprocessing.summary import ColumnSummary
from .._utils.typing import Array

MAX_SITES = 50  # Of more, only the total is described.


def describe(
    parts: Mapping[str, ColumnSummary], sizes: Mapping[str, int], min_count: int
) -> dict[str, Any]:
    """Describe one column over all sites and, if there are several, at each.

    Parameters
    ----------
    parts : mapping of str to ColumnSummary
        By site. Either all have categories, or none has.
    sizes : mapping of str to int
        Each site's number of rows, which is positive.
    min_count : int
        The smallest count, besides 0, that may be shown.

    Returns
    -------
    entry : dict
        As in `Report.cohort`.
    """
    sites = sorted(parts) if 1 < len(parts) <= MAX_SITES else []
    summaries = [_pooled(list(parts.values())), *(parts[site] for site in sites)]
    n_rows = [sum(sizes.values()), *(sizes[site] for site in sites)]
    if summaries[0].categories is None:
        overall, *by_site = _numeric_entries(summaries, n_rows, min_count)
    else:
        overall, *by_site = _categorical_entries(summaries, n_rows, min_count)
    return overall | {"sites": dict(zip(sites, by_site, strict=True))}


def hidden_cells(counts: Array, min_count: int) -> Array:
    """Choose the counts to hide: the small ones, and those that would give one away.

    Parameters
    ----------
    counts : ndarray of shape (1 + n_sites, n_categories)
        The first row is the sum of any others, and each row's total is public.
    min_count : int

    Returns
    -------
    is_hidden : ndarray of the same shape
        No row has just one hidden cell, nor has any column, unless it has no other.
    """
    is_hidden: Array = (counts > 0) & (counts < min_count)
    n_hidden = 0
    while is_hidden.sum() > n_hidden:
        n_hidden = is_hidden.sum()
        _hide_complements(is_hidden, counts)
        _hide_complements(is_hidden.T, counts.T)
    return is_hidden


def _hide_complements(is_hidden: Array, counts: Array) -> None:
    """In each row with one hidden cell, hide the smallest other; a zero comes last."""
    for row in np.flatnonzero(is_hidden.sum(axis=1) == 1):
        order = np.lexsort((counts[row], counts[row] == 0, is_hidden[row]))
        is_hidden[row, order[0]] = True


def _pooled(parts: list[ColumnSummary]) -> ColumnSummary:
    count = sum(part.count for part in parts)
    if parts[0].categories is None:
        moments = [(part.count, part.mean, part.variance) for part in parts]
        mean, variance = pooled_moments(*np.array(moments).T)
        return ColumnSummary(count, float(mean), float(variance))
    categories: Counter[str] = Counter()
    for part in parts:
        categories.update(part.categories)
    return ColumnSummary(count, categories=dict(categories))


def _numeric_entries(
    summaries: list[ColumnSummary], n_rows: list[int], min_count: int
) -> list[dict[str, Any]]:
    n_filled = np.array([summary.count for summary in summaries])
    counts = _shown_counts(n_filled[:, None], n_rows, min_count)
    lacks_moments = np.array([[_tells_of_few(each, min_count) for each in summaries]])
    _hide_complements(lacks_moments, n_filled[None])
    entries = []
    for index, summary in enumerate(summaries):
        mean = std = None
        if summary.count > 1 and not lacks_moments[0, index]:
            mean = summary.mean
            std = (summary.variance * summary.count / (summary.count - 1)) ** 0.5
        missing = _missing(counts[index][-1], n_rows[index])
        entries.append({"mean": mean, "std": std} | missing)
    return entries


def _tells_of_few(summary: ColumnSummary, min_count: int) -> bool:
    """Tell whether moments are of few cells, or count the few ones or zeros of many."""
    mean = summary.mean
    is_binary = 0 < mean < 1 and np.isclose(summary.variance, mean * (1 - mean))
    if is_binary:
        return round(summary.count * min(mean, 1 - mean)) < min_count
    return 0 < summary.count < min_count


def _categorical_entries(
    summaries: list[ColumnSummary], n_rows: list[int], min_count: int
) -> list[dict[str, Any]]:
    names = list(summaries[0].categories or ())
    table = [
        [(summary.categories or {}).get(name, 0) for name in names]
        for summary in summaries
    ]
    entries = []
    shown = _shown_counts(np.array(table, np.int64), n_rows, min_count)
    for (*counts, n_missing), size in zip(shown, n_rows, strict=True):
        by_name = dict(zip(names, counts, strict=True))
        shares = {name: _share(count, size) for name, count in by_name.items()}
        entries.append(
            {"counts": by_name, "shares": shares} | _missing(n_missing, size)
        )
    return entries


def _shown_counts(
    filled: Array, n_rows: list[int], min_count: int
) -> list[list[int | None]]:
    """Add a last column for the missing cells, and put None for each hidden count."""
    counts = np.column_stack([filled, n_rows - filled.sum(axis=1)])
    shown = counts.astype(object)
    shown[hidden_cells(counts, min_count)] = None
    return list(shown.tolist())


def _missing(n_missing: int | None, n_rows: int) -> dict[str, Any]:
    return {
        "n_rows": n_rows,
        "n_missing": n_missing,
        "missing_share": _share(n_missing, n_rows),
    }


def _share(count: int | None, n_rows: int) -> float | None:
    return None if count is None else count / n_rows
