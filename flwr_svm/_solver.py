"""Fitting with scikit-learn, and reading the result through its public attributes."""

import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from ._machine import Machine
from ._params import Params
from ._rows import Rows
from ._typing import Array

SCALING_ADVICE = "Scale the features, for example with StandardScaler"

# With max_iter=-1, the iterations allowed to all class pairs together, and the
# fewest allowed to one. LIBSVM itself stops a pair at ten million.
MAX_ITERATIONS = 10_000_000
MIN_PAIR_ITERATIONS = 1_000_000


class NoMarginError(ValueError):
    """`NuSVC` found a margin of zero, by which its coefficients cannot be divided."""


@dataclass(frozen=True)
class Solution:
    """A fit, with what it says about each of the rows that it was given."""

    machine: Machine
    alpha: Array  # (n_rows, n_classes)
    margins: Array  # (n_rows, n_classes)
    slack: Array  # (n_classes, n_classes); see `_intercept_slack`
    stopped_early: bool


def largest_nu(counts: Array) -> float:
    """Return the bound below which nu must stay, for classes of these sizes."""
    return float(2 * counts.min() / (counts.min() + counts.max()))


def fit_estimator(params: Params, rows: Rows) -> Any:
    """Fit scikit-learn's estimator, with a bound on the solver's work.

    Weights must be positive: LIBSVM drops the other rows and then numbers
    `support_` as if they had never been there.
    """
    if not (rows.weights > 0).all():
        raise ValueError("Row weights must be positive. Leave the other rows out.")
    _check_kernel_range(params, rows.X)
    estimator = params.to_estimator()
    if params.max_iter == -1:
        n_classes = len(np.unique(rows.y))
        share = MAX_ITERATIONS // (n_classes * (n_classes - 1) // 2)
        estimator.set_params(max_iter=max(share, MIN_PAIR_ITERATIONS, 100 * len(rows)))
    with warnings.catch_warnings():
        # Callers read `fit_status_`, and a pool is meant to have few rows a class.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        try:
            return estimator.fit(rows.X, rows.y, sample_weight=rows.weights)
        except ValueError as error:
            if params.nu is None or "not finite" not in str(error):
                raise
            raise NoMarginError(
                f"NuSVC finds no margin between the classes at nu={params.nu}. "
                "Raise nu, or use SVC."
            ) from error


def as_given(params: Params, rows: Rows) -> tuple[Params, Rows]:
    """Pose the problem that the estimator would, if these rows were all there are.

    Where nu is infeasible for them, a value a little below the largest is used.
    """
    classes, codes, counts = rows.class_totals()
    weights = rows.weights * params.class_weights(classes, counts)[codes]
    params = params.resolved(rows.X.shape[1], rows.X.var())
    if params.nu is not None and params.nu >= largest_nu(counts):
        params = replace(params, nu=0.9 * largest_nu(counts))
    return params, rows.reweighted(weights)


def local_support(params: Params, rows: Rows) -> Array | None:
    """Return the indices of the rows' own support vectors; None if no model fits."""
    if len(np.unique(rows.y)) < 2:
        return None
    try:
        return np.asarray(fit_estimator(*as_given(params, rows)).support_, np.int64)
    except ValueError:
        return None


def solve(params: Params, rows: Rows) -> Solution:
    """Fit a machine. `params` must be resolved, and `rows` hold class weights."""
    estimator = fit_estimator(params, rows)
    classes, codes, _ = rows.class_totals()
    alpha, intercept = _coefficients(estimator, codes)

    def machine_of(keep: Array, weights: Array) -> Machine:
        index = np.flatnonzero(keep)
        index = index[np.argsort(codes[index], kind="stable")]
        kept = rows.reweighted(weights)[index]
        return Machine(params, classes, kept, alpha[index], intercept)

    keep = np.asarray(alpha.any(axis=1))
    margins = machine_of(keep, rows.weights).margins(rows)
    distance = np.abs(margins - 1)
    slack = _intercept_slack(params, distance, codes)

    # Keep what a refit needs besides the support vectors: the rows that bound a
    # loose intercept and, since nu is a share, each class's total weight.
    bounds_intercept = (slack[codes] > params.tol) & (
        distance <= slack[codes] + params.tol
    )
    weights = rows.weights.copy()
    for code in range(len(classes)):
        idle = np.flatnonzero((codes == code) & ~keep)
        if not len(idle):
            continue
        nearest = idle[distance[idle].argmin(axis=0)]
        keep[nearest[bounds_intercept[nearest, np.arange(len(classes))]]] = True
        if params.nu is not None:
            farthest = idle[margins[idle].min(axis=1).argmax()]
            keep[farthest] = True
            weights[farthest] += weights[idle[~keep[idle]]].sum()
    machine = machine_of(keep, weights)
    return Solution(machine, alpha, margins, slack, bool(estimator.fit_status_))


def _coefficients(estimator: Any, codes: Array) -> tuple[Array, Array]:
    """Translate `dual_coef_` and `intercept_` into the layout of `Machine`."""
    n_classes = len(estimator.classes_)
    # scikit-learn negates LIBSVM's values when there are two classes.
    sign = -1.0 if n_classes == 2 else 1.0
    # Row r of dual_coef_ is about the r-th class other than the vector's own, and
    # is negative where the vector's class comes second in that pair.
    own = codes[estimator.support_, None]
    other = np.arange(n_classes - 1) + (np.arange(n_classes - 1) >= own)
    alpha = np.zeros((len(codes), n_classes))
    alpha[estimator.support_[:, None], other] = (
        sign * estimator.dual_coef_.T * np.sign(other - own)
    )
    intercept = np.zeros((n_classes, n_classes))
    intercept[np.triu_indices(n_classes, 1)] = sign * estimator.intercept_
    return alpha, intercept - intercept.T


def _intercept_slack(params: Params, distance: Array, codes: Array) -> Array:
    """Return how far outside the margin a new row could still change the model.

    That is zero when a support vector lies on the margin, as one usually does.
    If none does, a whole interval of intercepts is optimal and LIBSVM takes its
    middle, which any row nearer to the margin than the present ones would shift.
    `NuSVC` has one such interval for each side of a pair, `SVC` one for both.
    """
    slack = np.array(
        [distance[codes == code].min(axis=0) for code in range(distance.shape[1])]
    )
    np.fill_diagonal(slack, 0)
    return slack if params.nu is not None else np.minimum(slack, slack.T)


def _check_kernel_range(params: Params, X: Array) -> None:
    """Refuse features whose kernel values overflow LIBSVM's single precision."""
    with np.errstate(over="ignore", invalid="ignore"):
        largest = np.einsum("ij,ij->i", X, X).max()
        if params.kernel == "poly":
            largest = (params.gamma * largest + abs(params.coef0)) ** params.degree
    limit = np.finfo(np.float32 if params.kernel in ("linear", "poly") else float).max
    if not largest < float(limit):
        raise ValueError(
            f"The {params.kernel} kernel overflows: its terms must stay below "
            f"{limit:.0e}. {SCALING_ADVICE}."
        )
