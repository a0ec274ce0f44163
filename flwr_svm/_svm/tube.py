"""Fitting the estimators that have one function: `SVR`, `NuSVR` and `OneClassSVM`.

A row matters to such a function only if its residual lies outside a band. That is the
tube in regression, and all below zero in novelty detection.
"""

from dataclasses import replace

import numpy as np

from .._utils.matrices import dense
from .._utils.typing import Array
from .machine import Function
from .params import NOVELTY, Params
from .rows import WeightedRows
from .solver import Fit, fit_estimator

UNBOUNDED = 1e300


def solve_tube(params: Params, rows: WeightedRows, total: float | None = None) -> Fit:
    """Fit rows of a table that weighs `total`, whose other rows lie inside the band.

    nu is a share of that whole, so these rows must weigh more than that share.
    """
    weights, posed = rows.sample_weight, params
    if params.nu is not None and total is not None:
        posed = replace(params, nu=min(1.0, params.nu * total / weights.sum()))
    estimator = fit_estimator(posed, rows)
    alpha = np.zeros(len(rows))
    alpha[estimator.support_] = dense(estimator.dual_coef_)[0]
    intercept = np.reshape(estimator.intercept_, (1, 1))

    def function_of(keep: Array, weights: Array) -> Function:
        kept = replace(rows, sample_weight=weights)[keep]
        return Function(params, rows.y.classes, kept, alpha[keep, None], intercept)

    keep = alpha != 0
    keep[0] |= not keep.any()  # A machine needs a row.
    residuals = function_of(keep, weights).residuals(rows)
    load, is_novelty = alpha / (params.C or 1) / weights, params.task == NOVELTY
    # The band ends at the farthest rows whose coefficients could still grow. A row
    # beyond those would move the middle of a loose intercept, if nothing else.
    high = residuals.max(where=load < 1 - 1e-9, initial=-UNBOUNDED)
    low = residuals.min(where=load > 1e-9 - 1, initial=UNBOUNDED)
    error = max(
        high - residuals.min(where=load > 1e-9, initial=UNBOUNDED),
        residuals.max(where=load < -1e-9, initial=-UNBOUNDED) - low,
        0.0,
    )
    unit = params.target[1] if params.target else max(1, abs(intercept[0, 0]))
    return Fit(
        estimator,
        function_of(*_rows_for_refit(params, rows, alpha, residuals, total)),
        np.array([-UNBOUNDED if is_novelty else low, high]),
        max(0.0, error - params.tol) / unit,
        float((np.abs(load) > 1 - 1e-9).sum() / keep.sum()),
    )


def _rows_for_refit(
    params: Params,
    rows: WeightedRows,
    alpha: Array,
    residuals: Array,
    total: float | None,
) -> tuple[Array, Array]:
    """Choose the rows, and their weights, from which a refit finds the same function.

    Besides the support vectors these are the two other rows nearest to the band's ends.
    Since nu is a share, one row that is far from them bears the weight of the rest.
    """
    keep, weights = alpha != 0, rows.sample_weight.copy()
    if len(idle := np.flatnonzero(~keep)):
        own = residuals[idle]
        keep[idle[[own.argmax(), own.argmin()]]] = True
    if params.nu is not None:
        depths = residuals if params.task == NOVELTY else np.abs(residuals)
        keep[deepest := depths.argmin()] = True
        weights[deepest] += max(0, (total or weights.sum()) - weights[keep].sum())
    return keep, weights
