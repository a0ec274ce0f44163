"""Refitting an `SVC` from its solution on fewer rows, a pair of classes at a time."""

from dataclasses import replace

import numpy as np
from scipy.sparse import issparse

from .._utils.matrices import row_keys, take_rows
from .._utils.typing import Array
from .params import Params
from .rows import WeightedRows
from .solver import (
    LOAD_TOLERANCE,
    Solution,
    can_fall,
    can_rise,
    check_kernel_range,
    solution_of,
)
from .working_set import PairProblem

# Each pair that has changed takes about as long as a fresh fit of so many rows.
ROWS_PER_PAIR = 50
NEW_ROWS_PER_CHANGE = 10  # So many new rows change one pair, at the least.
MIN_ROWS = 1000  # Fewer are quicker to fit afresh.
# An error up to this may be LIBSVM's rounding, which is not worth a refit.
ROUNDING_ERROR = 1e-4


def refit(params: Params, rows: WeightedRows, earlier: Solution) -> Solution | None:
    """Update a solution after rows were added, or their weights changed.

    Parameters
    ----------
    params : Params
        Resolved parameters.
    rows : WeightedRows
        All rows of the new problem.
    earlier : Solution
        The solution before the change.

    Returns
    -------
    solution : Solution or None
        What `solve` would return, or None if `solve` should be called instead.
    """
    if not _is_applicable(params, rows, earlier):
        return None
    positions = _positions(earlier.rows, rows)
    if (positions < 0).any():
        return None
    check_kernel_range(params, rows.X)
    alpha, margins = _carried_over(earlier, rows, positions)
    codes = rows.y.present().codes
    caps = params.C * rows.sample_weight
    tol = max(params.tol, min(earlier.error, ROUNDING_ERROR))
    pairs = _changed_pairs(codes, alpha / caps[:, None], margins, tol)
    if ROWS_PER_PAIR * len(pairs) > len(rows):
        return None

    intercept = earlier.svm.intercept.copy()
    n_iter = earlier.n_iter.copy()
    distance = 0.0
    for pair_index, first, second in pairs:
        members = np.flatnonzero((codes == first) | (codes == second))
        is_first = codes[members] == first
        signs = np.where(is_first, 1.0, -1.0)
        cells = members, np.where(is_first, second, first)
        problem = PairProblem(
            params,
            take_rows(rows.X, members),
            signs,
            caps[members],
            alpha[cells],
            values=signs * margins[cells] - intercept[first, second],
            intercept=intercept[first, second],
        )
        start = replace(problem, values=problem.values.copy())
        if not problem.solve():
            return None
        distance = max(distance, problem.distance_from(start))
        alpha[cells] = problem.alpha
        margins[cells] = problem.margins
        intercept[first, second] = problem.intercept
        intercept[second, first] = -problem.intercept
        n_iter[pair_index] = problem.n_iter
    solution = solution_of(params, rows, alpha, intercept, n_iter, margins=margins)
    if solution.loose.any():
        return None
    return replace(solution, distance=distance) if params.kernel == "rbf" else solution


def _is_applicable(params: Params, rows: WeightedRows, earlier: Solution) -> bool:
    """Tell whether a refit is valid, and likely to save time."""
    n_new = len(rows) - len(earlier.rows)
    n_likely_changed = min(len(earlier.n_iter), n_new // NEW_ROWS_PER_CHANGE)
    return (
        len(rows) >= max(MIN_ROWS, ROWS_PER_PAIR * n_likely_changed)
        and not issparse(rows.X)
        and params == earlier.svm.params
        and params.nu is None
        and params.is_convex
        and params.max_iter == -1
        and not earlier.stopped_early
        and np.array_equal(rows.y.present().classes, earlier.svm.classes)
    )


def _positions(earlier: WeightedRows, rows: WeightedRows) -> Array:
    """Return the index of each earlier row among `rows`, or -1."""
    index_of = {key: index for index, key in enumerate(_keys(rows))}
    return np.array([index_of.get(key, -1) for key in _keys(earlier)])


def _keys(rows: WeightedRows) -> list[tuple[bytes, int]]:
    """Return hashable keys, which are equal where both features and class are."""
    return list(zip(row_keys(rows.X), rows.y.present().codes.tolist(), strict=True))


def _carried_over(
    earlier: Solution, rows: WeightedRows, positions: Array
) -> tuple[Array, Array]:
    """Return the coefficients and margins of `rows` under the earlier model."""
    alpha = np.zeros((len(rows), len(earlier.svm.classes)))
    np.add.at(alpha, positions, earlier.alpha)
    margins = np.empty_like(alpha)
    margins[positions] = earlier.margins
    new = np.delete(np.arange(len(rows)), positions)
    margins[new] = earlier.svm.margins(rows[new])
    return alpha, margins


def _changed_pairs(codes: Array, load: Array, margins: Array, tol: float) -> Array:
    """Return the index and the two classes of each pair that is no longer optimal."""
    is_too_low = can_rise(load) & (margins < 1 - tol)
    is_too_high = can_fall(load) & (margins > 1 + tol)
    row, other = np.nonzero(is_too_low | is_too_high | (load > 1 + LOAD_TOLERANCE))
    n_classes = load.shape[1]
    is_changed = np.zeros((n_classes, n_classes), bool)
    is_changed[codes[row], other] = True
    first, second = np.triu_indices(n_classes, 1)
    pairs = np.column_stack([np.arange(len(first)), first, second])
    return np.asarray(pairs[is_changed[first, second] | is_changed[second, first]])
