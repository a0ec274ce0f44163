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
from .dual import DualModel, libsvm_sign, other_classes
from .kernels import gram_matrix
from .params import CLASSIFICATION, Params
from .rows import Rows, WeightedRows

SCALING_ADVICE = "Scale the features, for example with StandardScaler"

# With max_iter=-1, the iterations allowed to all class pairs together, and the
# fewest allowed to one. scikit-learn's copy of LIBSVM has no limit of its own.
MAX_ITERATIONS = 10_000_000
MIN_PAIR_ITERATIONS = 1_000_000
MIN_ITERATIONS_PER_ROW = 100
# The largest error in a margin, which is 1, at which a fit counts as a solution.
MAX_ERROR = 0.1
# LIBSVM takes distances as |x|² - 2 x·v + |v|². Beyond this gamma·|x|², what cancels
# there is more than it loses anyway, by keeping the kernel in single precision.
FAR_FROM_ORIGIN = 1e8
# A row's *load* is its coefficient as a share of the upper bound. A load this close
# to 0 or to 1 counts as being at that bound.
LOAD_TOLERANCE = 1e-9
# LIBSVM computes only the kernel values that it needs, but one at a time. Computing
# them all by matrix products is quicker for few rows with enough features.
MIN_GRAM_FEATURES = 8
MAX_GRAM_ROWS = 1000

# An intercept with less slack than this lies at one end of its optimal interval.
_PINNED_SLACK = 1e-6
# Such a fit is tried again in other orders, unless it has so many rows that the
# interval is too narrow to matter.
_N_SHUFFLES = 3
_MAX_ROWS_TO_SHUFFLE = 1000
# An infeasible nu is replaced by this share of the largest feasible one.
_FEASIBLE_NU_SHARE = 0.9


class NoMarginError(ValueError):
    """`NuSVC` found a margin of zero, by which its coefficients cannot be divided."""


@dataclass(frozen=True)
class Fit:
    """A fitted model, with what the solver's result says of the rows it was given.

    Attributes
    ----------
    svm : DualModel
        The model.
    n_iter : ndarray of shape (n_pairs,) or ()
        The solver's iterations.
    stopped_early : bool
        Whether it reached its limit of iterations.
    slack : ndarray
        Says where a further row would change the model; see `Task.violations`. Without
        classes, it is the lowest and highest residual at which a row would not.
    error : float
        The most by which a row breaks the optimality conditions, as a share of the
        margin. It can exceed `tol`: LIBSVM rounds the kernel to single precision, and
        `NuSVC`'s `tol` holds only before its coefficients are scaled up.
    bounded_share : float
        The share of the non-zero coefficients that are at their upper bound.
    leeway : float
        How far the intercept could move either way, and still be optimal.
    estimator : estimator or None
        scikit-learn's, unless the model was updated from an earlier one.
    distance : float or None
        If it was, the most by which any row's margin can differ, where that is known.
    """

    svm: DualModel
    n_iter: Array
    stopped_early: bool
    slack: Array
    error: float
    bounded_share: float
    leeway: float = field(default=0.0, kw_only=True)
    estimator: Any = field(default=None, kw_only=True)
    distance: float | None = field(default=None, kw_only=True)

    @property
    def is_stuck(self) -> bool:
        """Whether the solver stopped early, and far from the optimum."""
        return self.stopped_early and not self.is_accurate

    @property
    def is_accurate(self) -> bool:
        """Whether `error` is small, as it can be even if the solver stopped early."""
        return self.error <= max(MAX_ERROR, 2 * self.svm.params.tol)


@dataclass(frozen=True)
class Solution(Fit):
    """A classifier's fit, with arrays about all the rows that it was given.

    Its `slack` has shape (n_classes, n_classes); see `_intercept_slack`.

    Attributes
    ----------
    rows : WeightedRows
    alpha : ndarray of shape (n_rows, n_classes)
        Each row's coefficient against each class.
    margins : ndarray of shape (n_rows, n_classes)
        Each row's margin against each class.
    caps : ndarray of shape (n_classes, n_classes)
        Each pair's upper bound on the coefficient of a row of weight 1.
    loose : ndarray of shape (n_classes, n_classes)
        True for the pairs in which no coefficient lies strictly between its bounds, so
        that a whole interval of intercepts is optimal.
    """

    rows: WeightedRows
    alpha: Array
    margins: Array
    caps: Array
    loose: Array


def can_rise(load: Array) -> Array:
    """Tell which coefficients are below their upper bound, given their loads."""
    return load < 1 - LOAD_TOLERANCE


def can_fall(load: Array) -> Array:
    """Tell which coefficients are above zero, given their loads."""
    return load > LOAD_TOLERANCE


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
    """Fit scikit-learn's estimator, with a limit on the solver's iterations.

    Parameters
    ----------
    params : Params
        Resolved parameters.
    rows : WeightedRows
        The weights must be positive: LIBSVM drops other rows, and then numbers
        `support_` as if they had never been there.

    Returns
    -------
    estimator : estimator
        Fitted on class indices, not labels, and on rows less their `origin_for`.

    Raises
    ------
    NoMarginError
        If `NuSVC` finds a margin of zero.
    """
    from sklearn import config_context
    from sklearn.exceptions import ConvergenceWarning

    if not (rows.sample_weight > 0).all():
        raise ValueError("Row weights must be positive. Leave the other rows out.")
    if params.kernel != "precomputed":
        check_kernel_range(params, rows.X)
    origin = origin_for(params, rows.X)
    X = rows.X if origin is None else rows.X - origin
    y = rows.y.present()
    targets = y.numbers if isinstance(y, Values) else y.codes
    if params.max_iter == -1:
        params = replace(params, max_iter=_iteration_limit(len(rows), len(y.classes)))
    estimator = params.to_estimator()
    # Rows and parameters were checked on arrival, and there are many small fits.
    no_checks = config_context(assume_finite=True, skip_parameter_validation=True)
    with warnings.catch_warnings(), no_checks:
        # Callers read `fit_status_`, and a pool is meant to have few rows a class.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        try:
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


def _fit_for_support(params: Params, rows: WeightedRows) -> Any:
    """Do as `fit_estimator`, but from a precomputed kernel where that is quicker."""
    n_rows, n_features = rows.X.shape
    is_quicker = n_features >= MIN_GRAM_FEATURES and n_rows <= MAX_GRAM_ROWS
    if not is_quicker or params.kernel != "rbf" or issparse(rows.X):
        return fit_estimator(params, rows)
    check_kernel_range(params, rows.X)
    gram = gram_matrix(rows.X, params)
    return fit_estimator(replace(params, kernel="precomputed"), replace(rows, X=gram))


def _iteration_limit(n_rows: int, n_classes: int) -> int:
    """Return the iterations allowed to each pair of classes, if the user set none."""
    n_pairs = max(1, n_classes * (n_classes - 1) // 2)
    return max(
        MAX_ITERATIONS // n_pairs, MIN_PAIR_ITERATIONS, MIN_ITERATIONS_PER_ROW * n_rows
    )


def as_given(params: Params, rows: Rows) -> tuple[Params, WeightedRows]:
    """Pose the problem that the estimator would, if these rows were all there are.

    Parameters
    ----------
    params : Params
        The user's parameters.
    rows : Rows
        The rows, such as those of one site.

    Returns
    -------
    params : Params
        Resolved on these rows. If nu is infeasible for them, it is a little below the
        largest feasible value.
    rows : WeightedRows
        With the class weights applied.
    """
    classes, codes, totals = rows.class_totals()
    counts = np.bincount(codes, rows.multiplicity)
    weighted = rows.weighted(params.class_weights(classes, counts))
    target = None
    if isinstance(rows.y, Values):
        target = np.array([rows.y.numbers.mean(), rows.y.numbers.var()])
    params = params.resolved(rows.X.shape[1], _cell_variance(rows), target)
    if len(classes) > 1 and params.nu is not None and params.nu >= largest_nu(totals):
        params = replace(params, nu=_FEASIBLE_NU_SHARE * largest_nu(totals))
    return params, weighted


def _cell_variance(rows: Rows) -> float:
    """Return the variance of all cells together, from which `gamma="scale"` follows."""
    X = rows.X
    n_features = X.shape[1]
    mean = np.average(_row_sums(X) / n_features, weights=rows.multiplicity)
    if issparse(X):
        mean_square = np.average(squared_lengths(X), weights=rows.multiplicity)
        return float(mean_square / n_features - mean**2)
    if not np.ptp(X):  # Rounding could leave a tiny variance, and so a huge gamma.
        return 0.0
    return float(np.average(((X - mean) ** 2).mean(axis=1), weights=rows.multiplicity))


def _row_sums(X: Array) -> Array:
    """Add up each row, without taking memory for the empty columns of sparse rows."""
    filled = narrowed(X, filled_columns(X)) if issparse(X) else X
    return np.asarray(filled.sum(axis=1))


def local_support(params: Params, rows: Rows) -> Array | None:
    """Return the indices of the support vectors of these rows alone; None if no fit."""
    if np.count_nonzero(rows.y.counts) < 2:
        return None
    try:
        return np.asarray(_fit_for_support(*as_given(params, rows)).support_, np.int64)
    except ValueError:
        return None


def solve(params: Params, rows: WeightedRows) -> Solution:
    """Fit a classifier.

    Parameters
    ----------
    params : Params
        Resolved parameters of `SVC` or `NuSVC`.
    rows : WeightedRows
        Rows of two or more classes.

    Returns
    -------
    solution : Solution
    """
    # Where a whole interval of intercepts is optimal LIBSVM takes its middle, unless
    # rounding leaves a coefficient a hair off its bound, which pins it to one end.
    # That depends on the order of the rows, so another order usually avoids it.
    for order in _row_orders(len(rows)):
        solution = _solve_in_order(params, rows, order)
        is_pinned = (solution.slack[solution.loose] < _PINNED_SLACK).any()
        if not is_pinned or solution.stopped_early or not params.is_convex:
            break
    return solution


def _row_orders(n_rows: int) -> Iterator[Array]:
    """Yield the rows' own order, then a few fixed shuffles if the rows are few."""
    yield np.arange(n_rows)
    if n_rows <= _MAX_ROWS_TO_SHUFFLE:
        for seed in range(_N_SHUFFLES):
            yield np.random.default_rng(seed).permutation(n_rows)


def _solve_in_order(params: Params, rows: WeightedRows, order: Array) -> Solution:
    """Fit the rows in this order, and return the solution in their own."""
    estimator = fit_estimator(params, rows[order])
    alpha, intercept = _coefficients(estimator, rows.y.present().codes[order])
    alpha = alpha[np.argsort(order)]
    solution = solution_of(params, rows, alpha, intercept, estimator.n_iter_)
    stopped_early = bool(estimator.fit_status_)
    return replace(solution, stopped_early=stopped_early, estimator=estimator)


def solution_of(
    params: Params,
    rows: WeightedRows,
    alpha: Array,
    intercept: Array,
    n_iter: Array,
    margins: Array | None = None,
) -> Solution:
    """Build the model that has these coefficients, and check their optimality.

    Parameters
    ----------
    params : Params
        Resolved parameters.
    rows : WeightedRows
        All rows of the problem.
    alpha : ndarray of shape (n_rows, n_classes)
        Each row's coefficient against each class.
    intercept : ndarray of shape (n_classes, n_classes)
        The intercept of each pair.
    n_iter : ndarray of shape (n_pairs,)
        The iterations that each pair took.
    margins : ndarray of shape (n_rows, n_classes), default=None
        The rows' margins, if they are known already.

    Returns
    -------
    solution : Solution
    """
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
    keep, weights = _rows_for_refit(params, rows, is_support, margins, slack)
    svm = model_of(keep, weights)

    caps = _caps(params, _by_class(np.sum, alpha, codes), totals)
    load = alpha / caps[codes] / rows.sample_weight[:, None]
    is_below_cap = can_rise(load)
    is_positive = can_fall(load)
    n_free = _by_class(np.sum, is_below_cap & is_positive, codes)
    if not params.nu:
        # In `SVC`, a free coefficient on either side fixes the intercept.
        n_free = n_free + n_free.T
    loose = n_free == 0
    np.fill_diagonal(loose, False)
    error = max(
        np.max(1 - margins, where=is_below_cap, initial=0),
        np.max(margins - 1, where=is_positive, initial=0),
    )
    bounded_share = float((~is_below_cap).sum() / max(1, int(is_positive.sum())))
    return Solution(
        svm,
        n_iter,
        stopped_early=False,
        slack=slack,
        error=error,
        bounded_share=bounded_share,
        rows=rows,
        alpha=alpha,
        margins=margins,
        caps=caps,
        loose=loose,
    )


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
    keep = is_support.copy()
    weights = rows.sample_weight.copy()
    y = rows.y.present()
    for code in range(len(y.classes)):
        inactive = np.flatnonzero((y.codes == code) & ~is_support)
        if not len(inactive):
            continue
        own_margins = margins[inactive]
        nearest = inactive[own_margins.argmin(axis=0)]
        gaps = own_margins.min(axis=0) - 1
        is_bounding = (slack[code] > params.tol) & (gaps <= slack[code] + params.tol)
        keep[nearest[is_bounding]] = True
        if params.nu is not None:
            farthest = inactive[own_margins.min(axis=1).argmax()]
            keep[farthest] = True
            weights[farthest] += weights[inactive[~keep[inactive]]].sum()
    return keep, weights


def _coefficients(estimator: Any, codes: Array) -> tuple[Array, Array]:
    """Translate `dual_coef_` and `intercept_` into the layout of `DualModel`.

    Row r of `dual_coef_` is about the r-th class other than a vector's own, and is
    negative where the vector's class comes second in that pair.

    Parameters
    ----------
    estimator : SVC or NuSVC
        A fitted classifier.
    codes : ndarray of shape (n_rows,)
        The class indices on which it was fitted.

    Returns
    -------
    alpha : ndarray of shape (n_rows, n_classes)
    intercept : ndarray of shape (n_classes, n_classes)
    """
    n_classes = len(estimator.classes_)
    sign = libsvm_sign(n_classes)
    support = estimator.support_
    others = other_classes(codes[support], n_classes)
    signs = sign * np.sign(others - codes[support, None])
    alpha = np.zeros((len(codes), n_classes))
    alpha[support[:, None], others] = signs * dense(estimator.dual_coef_).T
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
    """Raise if computing the kernel of these rows would overflow in LIBSVM."""
    with np.errstate(over="ignore", invalid="ignore"):
        largest = squared_lengths(X).max()
        if params.kernel in ("rbf", "sigmoid"):
            # A squared distance is up to 4 times the largest squared length. The
            # further factor of 4 is headroom.
            largest = 16 * largest * max(1, float(params.gamma))
        if params.kernel == "poly":
            largest = (params.gamma * largest + abs(params.coef0)) ** params.degree
    # LIBSVM stores kernel values in single precision; rbf and sigmoid ones are small.
    limit = np.finfo(np.float32 if params.kernel in ("linear", "poly") else float).max
    if not largest < float(limit):
        raise ValueError(
            f"The {params.kernel} kernel overflows: its terms must stay below "
            f"{limit:.0e}. {SCALING_ADVICE}, or lower gamma."
        )
