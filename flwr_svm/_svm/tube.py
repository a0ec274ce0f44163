"""Fitting the estimators that have one function: `SVR`, `NuSVR` and `OneClassSVM`.

A row matters to such a function only if its residual lies outside a band. That is the
tube in regression, and all below zero in novelty detection.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from .._utils.matrices import dense
from .._utils.typing import Array
from .dual import DualRegressor
from .params import NOVELTY, Params
from .rows import WeightedRows
from .solver import Fit, fit_estimator

UNBOUNDED = 1e300
NOTABLE_LEEWAY = 1e-3  # as a share of the decision values' scale


def solve_tube(params: Params, rows: WeightedRows, total: float | None = None) -> Fit:
    """Fit rows of a table that weighs `total`, whose other rows lie inside the band.

    nu is a share of that whole, so these rows must weigh more than that share.
    """
    weights, posed = rows.sample_weight, params
    if params.nu is not None and total is not None:
        posed = replace(params, nu=min(1.0, params.nu * total / weights.sum()))
    estimator = fit_estimator(posed, rows)
    unit = params.target[1] if params.target else _offset_size(estimator, posed, rows)
    if params.task == NOVELTY and unit < 1:
        # Decision values shrink with nu, and tol must stay a small share of them.
        params = replace(params, tol=params.tol * unit)
        estimator = fit_estimator(replace(posed, tol=params.tol), rows)
    alpha = np.zeros(len(rows))
    alpha[estimator.support_] = dense(estimator.dual_coef_)[0]
    intercept = np.reshape(estimator.intercept_, (1, 1))

    def function_of(keep: Array, weights: Array) -> DualRegressor:
        kept = replace(rows, sample_weight=weights)[keep]
        return DualRegressor(params, rows.y.classes, kept, alpha[keep, None], intercept)

    keep = alpha != 0
    keep[0] |= not keep.any()  # A machine needs a row.
    residuals = function_of(keep, weights).residuals(rows)
    load, is_novelty = alpha / (params.C or 1) / weights, params.task == NOVELTY
    # A row beyond the band would move the middle of a loose intercept, if nothing else.
    upper, lower = _edge(load, residuals), -_edge(-load, -residuals)[::-1]
    error = max(upper[0] - upper[1], lower[0] - lower[1], 0.0)
    least, most = _optimal_shifts(params, upper, lower)
    leeway = 0.0
    if params.tol < most - least < UNBOUNDED / 4:
        # LIBSVM takes the middle too, unless rounding leaves a coefficient a hair off
        # its bound. That pins the intercept to one end, and depends on the pool.
        leeway, shift = (most - least) / 2, (most + least) / 2
        intercept = intercept + shift
        residuals, upper, lower = residuals - shift, upper - shift, lower - shift
    return Fit(
        estimator,
        function_of(*_rows_for_refit(params, rows, alpha, residuals, total)),
        np.array([-UNBOUNDED if is_novelty else lower[1], upper[0]]),
        max(0.0, error - params.tol) / unit,
        float((np.abs(load) > 1 - 1e-9).sum() / keep.sum()),
        leeway=leeway if leeway > NOTABLE_LEEWAY * unit else 0.0,
    )


def _edge(load: Array, residuals: Array) -> Array:
    """Return the interval of residuals in which the band's upper edge may lie.

    It starts at the farthest row whose coefficient could still grow, and ends at the
    nearest one that has a coefficient. `load` is each one's share of its bound.
    """
    start = residuals.max(where=load < 1 - 1e-9, initial=-UNBOUNDED)
    end = residuals.min(where=load > 1e-9, initial=UNBOUNDED)
    return np.array([start, end])


def _optimal_shifts(params: Params, upper: Array, lower: Array) -> Array:
    """Return the least and the most that could be added to the intercept."""
    if params.task == NOVELTY:
        return upper
    if params.nu is not None:  # The tube's width is free too.
        return np.asarray((upper + lower) / 2)
    upper, lower = upper - (params.epsilon or 0), lower + (params.epsilon or 0)
    return np.array([max(upper[0], lower[0]), min(upper[1], lower[1])])


def _offset_size(estimator: Any, params: Params, rows: WeightedRows) -> float:
    """Return the scale of the decision values, even if the offset is about zero."""
    floor = 1.0
    if params.task == NOVELTY:
        floor = min(1.0, 1e-3 * (params.nu or 1) * rows.sample_weight.sum())
    return max(abs(float(estimator.intercept_[0])), floor)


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
