"""Fitting with scikit-learn, and reading the result through its public attributes."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.sparse import issparse

from .._utils.labels import Values
from .._utils.matrices import dense, filled_columns, narrowed, squared_lengths
from .._utils.typing import Array
from .dual import DualModel
from .params import CLASSIFICATION, Params
from .rows import Rows, WeightedRows

SCALING_ADVICE = "Scale the features, for example with StandardScaler"

# With max_iter=-1, the iterations allowed to all class pairs together, and the
# fewest allowed to one. scikit-learn's copy of LIBSVM has no limit of its own.
MAX_ITERATIONS = 10_000_000
MIN_PAIR_ITERATIONS = 1_000_000
# The largest error in a margin, which is 1, at which a fit counts as a solution.
MAX_ERROR = 0.1
# LIBSVM takes distances as |x|² - 2 x·v + |v|². Beyond this gamma·|x|², what cancels
# there is more than it loses anyway, by keeping the kernel in single precision.
FAR_FROM_ORIGIN = 1e8


class NoMarginError(ValueError):
    """`NuSVC` found a margin of zero, by which its coefficients cannot be divided."""


@dataclass(frozen=True)
class Fit:
    """A machine, with what its solver's result says of the rows that it was given."""

    estimator: Any
    svm: DualModel
    slack: Array  # where a further row would change it; see `Task.violations`
    # The most by which a row breaks the optimality conditions, as a share of the
    # margin. It can exceed tol: LIBSVM rounds the kernel to single precision, and
    # NuSVC's tol holds only before its coefficients are scaled up.
    error: float
    bounded_share: float  # of the coefficients that are not zero
    # How far the intercept could move either way, and still be optimal.
    leeway: float = field(default=0.0, kw_only=True)

    @property
    def stopped_early(self) -> bool:
        return bool(self.estimator.fit_status_)

    @property
    def is_stuck(self) -> bool:
        return self.stopped_early and not self.is_accurate

    @property
    def is_accurate(self) -> bool:
        """A solver that stopped early may only have been circling the optimum."""
        return self.error <= max(MAX_ERROR, 2 * self.svm.params.tol)


@dataclass(frozen=True)
class Solution(Fit):
    """A classifier's fit. Its `slack` is by class and class; see `_intercept_slack`."""

    alpha: Array  # (n_rows, n_classes)
    margins: Array  # (n_rows, n_classes)
    caps: Array  # (n_classes, n_classes): the largest alpha for a row of weight 1
    # (n_classes, n_classes): where no coefficient strictly between its bounds
    # fixes the intercept.
    loose: Array


def largest_nu(counts: Array) -> float:
    """Return the bound below which nu must stay, for classes of these sizes."""
    return float(2 * counts.min() / (counts.min() + counts.max()))


def origin_for(params: Params, X: Array) -> Array | None:
    """Return the point to subtract from the rows, if LIBSVM needs them centred."""
    if params.kernel != "rbf" or issparse(X):
        return None
    centre: Array = X.mean(axis=0)
    return centre if float(params.gamma) * centre @ centre > FAR_FROM_ORIGIN else None


def fit_estimator(params: Params, rows: WeightedRows) -> Any:
    """Fit scikit-learn's estimator, on class codes, with a bound on the solver's work.

    Weights must be positive: LIBSVM drops the other rows and then numbers
    `support_` as if they had never been there.
    """
    from sklearn import config_context
    from sklearn.exceptions import ConvergenceWarning

    if not (rows.sample_weight > 0).all():
        raise ValueError("Row weights must be positive. Leave the other rows out.")
    if params.kernel != "precomputed":
        check_kernel_range(params, rows.X)
    estimator, origin = params.to_estimator(), origin_for(params, rows.X)
    X, y = rows.X if origin is None else rows.X - origin, rows.y.present()
    if params.max_iter == -1:
        n_classes = len(y.classes)
        share = MAX_ITERATIONS // max(1, n_classes * (n_classes - 1) // 2)
        estimator.set_params(max_iter=max(share, MIN_PAIR_ITERATIONS, 100 * len(rows)))
    # Rows and parameters were checked on arrival, and there are many small fits.
    unchecked = config_context(assume_finite=True, skip_parameter_validation=True)
    with warnings.catch_warnings(), unchecked:
        # Callers read `fit_status_`, and a pool is meant to have few rows a class.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        try:
            targets = y.numbers if isinstance(y, Values) else y.codes
            return estimator.fit(X, targets, sample_weight=rows.sample_weight)
        except ValueError as error:
            if params.nu is None or "not finite" not in str(error):
                raise
            if params.task != CLASSIFICATION:
                raise ValueError(
                    f"{params.kind.__name__} has no finite solution at nu={params.nu}. "
                    "Lower nu."
                ) from error
            raise NoMarginError(
                f"NuSVC finds no margin between the classes at nu={params.nu}. "
                "Raise nu, or use SVC."
            ) from error


def as_given(params: Params, rows: Rows) -> tuple[Params, WeightedRows]:
    """Pose the problem that the estimator would, if these rows were all there are.

    Where nu is infeasible for them, a value a little below the largest is used.
    """
    classes, codes, totals = rows.class_totals()
    weighted = rows.weighted(
        params.class_weights(classes, np.bincount(codes, rows.multiplicity))
    )
    target = None
    if isinstance(rows.y, Values):
        target = np.array([rows.y.numbers.mean(), rows.y.numbers.var()])
    params = params.resolved(rows.X.shape[1], _cell_variance(rows), target)
    if len(classes) > 1 and params.nu is not None and params.nu >= largest_nu(totals):
        params = replace(params, nu=0.9 * largest_nu(totals))
    return params, weighted


def _cell_variance(rows: Rows) -> float:
    X, multiplicity = rows.X, rows.multiplicity
    mean = np.average(_row_sums(X) / X.shape[1], weights=multiplicity)
    if issparse(X):
        return float(
            np.average(squared_lengths(X), weights=multiplicity) / X.shape[1] - mean**2
        )
    variance = np.average(((X - mean) ** 2).mean(axis=1), weights=multiplicity)
    return float(variance) if np.ptp(X) else 0


def _row_sums(X: Array) -> Array:
    filled = narrowed(X, filled_columns(X)) if issparse(X) else X
    return np.asarray(filled.sum(axis=1))


def local_support(params: Params, rows: Rows) -> Array | None:
    """Return the indices of the rows' own support vectors; None if no model fits."""
    if np.count_nonzero(rows.y.counts) < 2:
        return None
    try:
        return np.asarray(fit_estimator(*as_given(params, rows)).support_, np.int64)
    except ValueError:
        return None


def solve(params: Params, rows: WeightedRows) -> Solution:
    """Fit a machine. `params` must be resolved."""
    # Where a whole interval of intercepts is optimal LIBSVM takes its middle, unless
    # rounding leaves a coefficient a hair off its bound, which pins it to one end.
    # That depends on the order of the rows, so another order usually cures it.
    for order in _row_orders(len(rows)):
        solution = _solve_in_order(params, rows, order)
        is_pinned = (solution.slack[solution.loose] < 1e-6).any()
        if not is_pinned or solution.stopped_early or not params.is_convex:
            break
    return solution


def _row_orders(n_rows: int) -> Iterator[Array]:
    """Yield the rows' own order, then a few fixed shuffles if the rows are few.

    Among many rows the interval is too narrow to be worth another fit.
    """
    yield np.arange(n_rows)
    for seed in range(3 if n_rows <= 1000 else 0):
        yield np.random.default_rng(seed).permutation(n_rows)


def _solve_in_order(params: Params, rows: WeightedRows, order: Array) -> Solution:
    estimator = fit_estimator(params, rows[order])
    alpha, intercept = coefficients(estimator, rows.class_totals()[1][order])
    return solution_of(params, rows, estimator, alpha[np.argsort(order)], intercept)


def solution_of(
    params: Params,
    rows: WeightedRows,
    estimator: Any,
    alpha: Array,
    intercept: Array,
    margins: Array | None = None,
) -> Solution:
    """Build the machine that has these coefficients, and check them on all rows."""
    classes, codes, totals = rows.class_totals()

    def model_of(keep: Array, weights: Array) -> DualModel:
        index = np.flatnonzero(keep)
        index = index[np.argsort(codes[index], kind="stable")]
        kept = replace(rows, sample_weight=weights)[index]
        return DualModel(params, classes, kept, alpha[index], intercept)

    is_support = np.asarray(alpha.any(axis=1))
    if margins is None:
        margins = model_of(is_support, rows.sample_weight).margins(rows)
    slack = _intercept_slack(params, margins, codes)
    svm = model_of(*_rows_for_refit(params, rows, is_support, margins, slack))

    caps = _caps(params, _by_class(np.sum, alpha, codes), totals)
    load = alpha / caps[codes] / rows.sample_weight[:, None]
    can_rise, can_fall = load < 1 - 1e-9, load > 1e-9
    n_free = _by_class(np.sum, can_rise & can_fall, codes)
    loose = (n_free if params.nu else n_free + n_free.T) + np.eye(len(classes)) == 0
    error = max(
        np.max(1 - margins, where=can_rise, initial=0),
        np.max(margins - 1, where=can_fall, initial=0),
    )
    share = float((~can_rise).sum() / max(1, int(can_fall.sum())))
    return Solution(estimator, svm, slack, error, share, alpha, margins, caps, loose)


def _by_class(reduce: Callable[..., Array], values: Array, codes: Array) -> Array:
    """Reduce an (n_rows, n_classes) array to one row for each class."""
    return np.array(
        [reduce(values[codes == code], axis=0) for code in range(values.shape[1])]
    )


def _caps(params: Params, sums: Array, totals: Array) -> Array:
    """Return each pair's C. For `NuSVC`, that is what LIBSVM multiplied alpha by.

    Before it did, each side's coefficients summed to nu times half the pair's rows.
    """
    if params.nu is None:
        return np.full(sums.shape, params.C)
    caps: Array = sums / (params.nu * np.add.outer(totals, totals) / 2)
    np.fill_diagonal(caps, caps.max() or 1)
    return caps


def _rows_for_refit(
    params: Params, rows: WeightedRows, is_support: Array, margins: Array, slack: Array
) -> tuple[Array, Array]:
    """Choose the rows, and their weights, from which a refit finds the same model.

    Besides the support vectors these are the rows that bound a loose intercept
    and, since nu is a share, one row a class that bears the weight of the rest.
    """
    keep, weights = is_support.copy(), rows.sample_weight.copy()
    y = rows.y.present()
    for code in range(len(y.classes)):
        idle = np.flatnonzero((y.codes == code) & ~is_support)
        if not len(idle):
            continue
        nearest = idle[margins[idle].argmin(axis=0)]
        gap = margins[idle].min(axis=0) - 1
        keep[
            nearest[(slack[code] > params.tol) & (gap <= slack[code] + params.tol)]
        ] = True
        if params.nu is not None:
            farthest = idle[margins[idle].min(axis=1).argmax()]
            keep[farthest] = True
            weights[farthest] += weights[idle[~keep[idle]]].sum()
    return keep, weights


def coefficients(estimator: Any, codes: Array) -> tuple[Array, Array]:
    """Translate `dual_coef_` and `intercept_` into the layout of `DualModel`."""
    n_classes = len(estimator.classes_)
    # scikit-learn negates LIBSVM's values when there are two classes.
    sign = -1.0 if n_classes == 2 else 1.0
    # Row r of dual_coef_ is about the r-th class other than the vector's own, and
    # is negative where the vector's class comes second in that pair.
    own = codes[estimator.support_, None]
    other = np.arange(n_classes - 1) + (np.arange(n_classes - 1) >= own)
    alpha = np.zeros((len(codes), n_classes))
    alpha[estimator.support_[:, None], other] = (
        sign * dense(estimator.dual_coef_).T * np.sign(other - own)
    )
    intercept = np.zeros((n_classes, n_classes))
    intercept[np.triu_indices(n_classes, 1)] = sign * estimator.intercept_
    return alpha, intercept - intercept.T


def _intercept_slack(params: Params, margins: Array, codes: Array) -> Array:
    """Return how far outside the margin a new row could still change the model.

    That is zero when a support vector lies on the margin, as one usually does.
    If none does, a whole interval of intercepts is optimal and LIBSVM takes its
    middle, which any row nearer to the margin than the present ones would shift.
    `NuSVC` has one such interval for each side of a pair, `SVC` one for both.
    """
    slack = _by_class(np.min, np.abs(margins - 1), codes)
    np.fill_diagonal(slack, 0)
    return slack if params.nu is not None else np.minimum(slack, slack.T)


def check_kernel_range(params: Params, X: Array) -> None:
    """Refuse features whose kernel values overflow LIBSVM's single precision."""
    with np.errstate(over="ignore", invalid="ignore"):
        largest = squared_lengths(X).max()
        if params.kernel in ("rbf", "sigmoid"):
            largest = 16 * largest * max(1, float(params.gamma))
        if params.kernel == "poly":
            largest = (params.gamma * largest + abs(params.coef0)) ** params.degree
    limit = np.finfo(np.float32 if params.kernel in ("linear", "poly") else float).max
    if not largest < float(limit):
        raise ValueError(
            f"The {params.kernel} kernel overflows: its terms must stay below "
            f"{limit:.0e}. {SCALING_ADVICE}, or lower gamma."
        )
