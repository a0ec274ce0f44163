"""Refitting a many-class `SVC` only for the pairs of classes that have changed."""

from copy import copy

import numpy as np
from scipy.sparse import issparse

from .._utils.typing import Array
from .dual import DualModel
from .params import Params
from .rows import WeightedRows
from .solver import (
    LOAD_TOLERANCE,
    Solution,
    can_rise,
    coefficients,
    fit_estimator,
    solution_of,
)

# With fewer rows or classes, it is quicker to fit afresh.
MIN_ROWS = 1000
MIN_CLASSES = 4
MAX_CHANGED_SHARE = 0.6  # Beyond it, one fit of all pairs is quicker.
# An error up to this may be LIBSVM's rounding, which no refit would remove.
ROUNDING_ERROR = 1e-4


def refit_pairs(
    params: Params, rows: WeightedRows, earlier: Solution
) -> Solution | None:
    """Update a solution after a few rows were added, or some weights changed.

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
    classes, codes, _ = rows.class_totals()
    if not _is_applicable(params, rows, classes, earlier):
        return None
    alpha = _earlier_alpha(rows, codes, earlier.svm)
    if alpha is None:
        return None
    pairs = np.transpose(np.triu_indices(len(classes), 1))
    is_changed = _changed_pairs(rows, codes, alpha, earlier)
    changed = np.flatnonzero(is_changed[pairs[:, 0], pairs[:, 1]])
    if len(changed) > MAX_CHANGED_SHARE * len(pairs):
        return None

    intercept = earlier.svm.intercept.copy()
    estimator = copy(earlier.estimator)
    estimator.n_iter_ = estimator.n_iter_.copy()
    for pair_index in changed:
        pair = pairs[pair_index]
        members = np.flatnonzero(np.isin(codes, pair))
        pair_estimator = fit_estimator(params, rows[members])
        if pair_estimator.fit_status_:
            return None
        sides = (codes[members] == pair[1]).astype(np.int64)
        pair_alpha, pair_intercept = coefficients(pair_estimator, sides)
        alpha[members, pair[1 - sides]] = pair_alpha.sum(axis=1)
        intercept[np.ix_(pair, pair)] = pair_intercept
        estimator.n_iter_[pair_index] = pair_estimator.n_iter_[0]
    solution = solution_of(params, rows, estimator, alpha, intercept)
    return None if solution.loose.any() else solution


def _is_applicable(
    params: Params, rows: WeightedRows, classes: Array, earlier: Solution
) -> bool:
    """Tell whether a refit by pairs is valid, and likely to save time."""
    n_new = len(rows) - len(earlier.margins)
    return (
        len(classes) >= MIN_CLASSES
        and len(rows) >= MIN_ROWS
        and n_new <= len(classes) ** 2
        and not issparse(rows.X)
        and params == earlier.svm.params
        and params.nu is None
        and params.is_convex
        and not earlier.stopped_early
        and np.array_equal(classes, earlier.svm.classes)
    )


def _earlier_alpha(rows: WeightedRows, codes: Array, svm: DualModel) -> Array | None:
    """Return each row's coefficients in `svm`; None if one of its rows is missing."""
    index_of = {key: index for index, key in enumerate(_keys(rows.X, codes))}
    model_keys = _keys(svm.rows.X, svm.rows.y.codes_in(svm.classes))
    found = np.array([index_of.get(key, -1) for key in model_keys])
    if found.min() < 0:
        return None
    alpha = np.zeros((len(rows), len(svm.classes)))
    np.add.at(alpha, found, svm.alpha)
    return alpha


def _keys(X: Array, codes: Array) -> list[tuple[bytes, int]]:
    """Return hashable keys, which are equal where both features and class are."""
    return [(row.tobytes(), code) for row, code in zip(X, codes.tolist(), strict=True)]


def _changed_pairs(
    rows: WeightedRows, codes: Array, alpha: Array, earlier: Solution
) -> Array:
    """Mark the pairs, in shape (n_classes, n_classes), that may not be optimal now."""
    params = earlier.svm.params
    load = alpha / params.C / rows.sample_weight[:, None]
    tolerance = max(params.tol, min(earlier.error, ROUNDING_ERROR))
    is_inside = earlier.svm.margins(rows) < 1 - tolerance
    is_over_cap = load > 1 + LOAD_TOLERANCE
    row, other = np.nonzero((is_inside & can_rise(load)) | is_over_cap)
    is_changed = earlier.loose.copy()
    is_changed[codes[row], other] = True
    is_changed[other, codes[row]] = True
    return is_changed
