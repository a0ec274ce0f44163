"""Solving a many-class `SVC` problem anew only for the pairs that new rows disturb."""

from copy import copy

import numpy as np
from scipy.sparse import issparse

from .._utils.typing import Array
from .dual import DualModel
from .params import Params
from .rows import WeightedRows
from .solver import Solution, coefficients, fit_estimator, solution_of

MIN_ROWS = 1000  # Fewer are quicker to fit afresh.
MAX_CHANGED_SHARE = 0.6  # Beyond it, one fit of all pairs is quicker.
ROUNDING = 1e-4  # An error up to this may be LIBSVM's own, which no refit would mend.


def refit_pairs(
    params: Params, rows: WeightedRows, earlier: Solution
) -> Solution | None:
    """Return what `solve` would, or None where `solve` is the better way to it."""
    (classes, codes, _), svm = rows.class_totals(), earlier.svm
    if (
        len(classes) < 4
        or len(rows) < MIN_ROWS
        or len(rows) - len(earlier.margins) > len(classes) ** 2
        or issparse(rows.X)
        or params != svm.params
        or params.nu is not None
        or not params.is_convex
        or earlier.stopped_early
        or not np.array_equal(classes, svm.classes)
        or (alpha := _coefficients_of(rows, codes, svm)) is None
    ):
        return None
    margins, load = (
        svm.margins(rows),
        alpha / params.C / rows.sample_weight[:, None],
    )
    allowed = max(params.tol, min(earlier.error, ROUNDING))
    is_wrong = (margins < 1 - allowed) & (load < 1 - 1e-9) | (load > 1 + 1e-9)
    row, other = np.nonzero(is_wrong)
    is_changed = earlier.loose.copy()
    is_changed[codes[row], other] = is_changed[other, codes[row]] = True
    pairs = np.transpose(np.triu_indices(len(classes), 1))
    changed = np.flatnonzero(is_changed[*pairs.T])
    if len(changed) > MAX_CHANGED_SHARE * len(pairs):
        return None
    estimator, intercept = copy(earlier.estimator), svm.intercept.copy()
    estimator.n_iter_ = estimator.n_iter_.copy()
    for place in changed:
        pair = pairs[place]
        index = np.flatnonzero(np.isin(codes, pair))
        sides = (codes[index] == pair[1]).astype(np.int64)
        if (fit := fit_estimator(params, rows[index])).fit_status_:
            return None
        own, intercept[np.ix_(pair, pair)] = coefficients(fit, sides)
        alpha[index, pair[1 - sides]] = own.sum(axis=1)
        estimator.n_iter_[place] = fit.n_iter_[0]
    solution = solution_of(params, rows, estimator, alpha, intercept)
    return None if solution.loose.any() else solution


def _coefficients_of(rows: WeightedRows, codes: Array, svm: DualModel) -> Array | None:
    """Give each row its coefficients in the machine; None if a vector is not there."""
    places = {
        (it.tobytes(), code): i
        for i, (it, code) in enumerate(zip(rows.X, codes, strict=True))
    }
    vectors = zip(svm.rows.X, svm.rows.y.codes_in(svm.classes), strict=True)
    found = np.array([places.get((it.tobytes(), code), -1) for it, code in vectors])
    if found.min() < 0:
        return None
    alpha = np.zeros((len(rows), len(svm.classes)))
    np.add.at(alpha, found, svm.alpha)
    return alpha
