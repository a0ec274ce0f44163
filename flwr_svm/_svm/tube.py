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
from .solver import Fit, can_fall, can_rise, fit_estimator

UNBOUNDED = 1e300  # stands for the end of a band that is open on that side
# Leeway in the intercept is reported from this share of the decision values' scale.
NOTABLE_LEEWAY = 1e-3
# In novelty detection, that scale is at least this share of the coefficients' sum.
_MIN_SCALE_SHARE = 1e-3


def solve_tube(params: Params, rows: WeightedRows, total: float | None = None) -> Fit:
    """Fit a regressor or a novelty detector.

    Parameters
    ----------
    params : Params
        Resolved parameters.
    rows : WeightedRows
        The rows to fit.
    total : float, default=None
        If `rows` are part of a table whose other rows lie inside the band, the weight
        of that table. nu is a share of it, so `rows` must weigh more than that share.

    Returns
    -------
    fit : Fit
        Its `slack` holds the lower and the upper edge of the band.
    """
    is_novelty = params.task == NOVELTY
    weights = rows.sample_weight
    posed = params
    if params.nu is not None and total is not None:
        posed = replace(params, nu=min(1.0, params.nu * total / weights.sum()))
    estimator = fit_estimator(posed, rows)
    scale = _value_scale(estimator, posed, rows)
    if is_novelty and scale < 1:
        # Decision values shrink with nu, and tol must stay a small share of them.
        params = replace(params, tol=params.tol * scale)
        estimator = fit_estimator(replace(posed, tol=params.tol), rows)
    alpha = np.zeros(len(rows))
    alpha[estimator.support_] = dense(estimator.dual_coef_)[0]
    intercept = np.reshape(estimator.intercept_, (1, 1))

    def model_of(keep: Array, weights: Array, intercept: Array) -> DualRegressor:
        kept = replace(rows, sample_weight=weights)[keep]
        return DualRegressor(params, rows.y.classes, kept, alpha[keep, None], intercept)

    is_support = alpha != 0
    if not is_support.any():
        is_support[0] = True  # A model needs at least one row.
    residuals = model_of(is_support, weights, intercept).residuals(rows)
    load = alpha / (params.C or 1) / weights
    upper = _upper_edge(load, residuals)
    lower = -_upper_edge(-load, -residuals)[::-1]
    # At the optimum neither interval is reversed.
    error = max(upper[0] - upper[1], lower[0] - lower[1], 0.0)

    min_shift, max_shift = _optimal_shifts(params, upper, lower)
    leeway = 0.0
    if params.tol < max_shift - min_shift < UNBOUNDED / 4:
        # LIBSVM takes the middle too, unless rounding leaves a coefficient a hair off
        # its bound. That pins the intercept to one end, and depends on the pool.
        leeway = (max_shift - min_shift) / 2
        shift = (max_shift + min_shift) / 2
        intercept = intercept + shift
        residuals = residuals - shift
        upper = upper - shift
        lower = lower - shift

    # Take the inner end of each interval: a row beyond it would, if nothing else, move
    # the middle of a loose intercept.
    band = np.array([-UNBOUNDED if is_novelty else lower[1], upper[0]])
    keep, kept_weights = _rows_for_refit(params, rows, alpha, residuals, total)
    return Fit(
        model_of(keep, kept_weights, intercept),
        n_iter=np.asarray(estimator.n_iter_),
        stopped_early=bool(estimator.fit_status_),
        slack=band,
        error=max(0.0, error - params.tol) / scale,
        bounded_share=float((~can_rise(np.abs(load))).sum() / is_support.sum()),
        leeway=leeway if leeway > NOTABLE_LEEWAY * scale else 0.0,
        estimator=estimator,
    )


def _upper_edge(load: Array, residuals: Array) -> Array:
    """Return the interval of residuals in which the band's upper edge may lie.

    It starts at the farthest row whose coefficient could still grow, and ends at the
    nearest one that has a coefficient. `load` is each one's share of its bound.
    """
    start = residuals.max(where=can_rise(load), initial=-UNBOUNDED)
    end = residuals.min(where=can_fall(load), initial=UNBOUNDED)
    return np.array([start, end])


def _optimal_shifts(params: Params, upper: Array, lower: Array) -> Array:
    """Return the least and the most that could be added to the intercept."""
    if params.task == NOVELTY:
        return upper
    if params.nu is not None:  # The tube's width is free too.
        return np.asarray((upper + lower) / 2)
    epsilon = params.epsilon or 0
    upper = upper - epsilon
    lower = lower + epsilon
    return np.array([max(upper[0], lower[0]), min(upper[1], lower[1])])


def _value_scale(estimator: Any, params: Params, rows: WeightedRows) -> float:
    """Return the scale of the decision values, even if the offset is about zero."""
    if params.target:
        return params.target[1]
    floor = 1.0
    if params.task == NOVELTY:
        alpha_sum = (params.nu or 1) * rows.sample_weight.sum()
        floor = min(1.0, _MIN_SCALE_SHARE * alpha_sum)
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
    keep = alpha != 0
    weights = rows.sample_weight.copy()
    inactive = np.flatnonzero(~keep)
    if len(inactive):
        keep[inactive[residuals[inactive].argmax()]] = True
        keep[inactive[residuals[inactive].argmin()]] = True
    if params.nu is not None:
        depths = residuals if params.task == NOVELTY else np.abs(residuals)
        deepest = depths.argmin()
        keep[deepest] = True
        weights[deepest] += max(0, (total or weights.sum()) - weights[keep].sum())
    return keep, weights
