"""One central problem, solved on a pool."""

from abc import ABC, abstractmethod
from dataclasses import replace
from math import ceil

import numpy as np

from ..._preprocessing.statistics import DataStatistics
from ..._svm.dual import DualModel, DualRegressor
from ..._svm.params import NOVELTY, Params
from ..._svm.refit import refit
from ..._svm.rows import Rows
from ..._svm.solver import Fit, NoMarginError, Solution, solve
from ..._svm.tube import UNBOUNDED, solve_tube
from ..._svm.violation_bounds import ModelStep
from ..._tasks import task_of
from ..._utils.typing import Array
from . import nu
from .queries import PoolModel

# With fewer coefficients than this share at their bound, the classes hardly overlap.
SEPARABLE = 0.3
# nu says how many rows are needed. The first pool has this share more, and grows by it.
NU_GROWTH = 0.3


class Problem(ABC):
    """Holds the latest solution for one set of parameters, as the pool grows.

    Parameters
    ----------
    params : Params
    earlier : DualModel, default=None
        With nu, the model before the next one, which chooses its carriers.

    Attributes
    ----------
    solution : Fit or None
    obstacle : str or None
        Why there is no solution.
    class_weight : ndarray of shape (n_classes,) or None
    overloaded : ndarray of shape (n_classes,)
        With nu, whether each class lacks a sound carrier.
    is_estimate : bool
        With nu, whether the pool was taken for a sample of the rows.
    lacks_margin : bool
        With nu, whether the pool was too poor to give any model.
    """

    def __init__(self, params: Params, earlier: DualModel | None = None) -> None:
        self.params = params
        self.earlier = earlier
        self.solution: Fit | None = None
        self._latest: Fit | None = None  # the solution before
        self.obstacle: str | None = None
        self.class_weight: Array | None = None
        self.overloaded: Array = np.empty(0, bool)
        self.is_estimate = False
        self.lacks_margin = False

    @staticmethod
    def of(params: Params, earlier: DualModel | None = None) -> "Problem":
        """Return the kind of problem that the estimator poses."""
        kind = _PairwiseProblem if task_of(params).has_classes else _TubeProblem
        return kind(params, earlier)

    @property
    def is_stuck(self) -> bool:
        return bool(self.solution and self.solution.is_stuck)

    def fit(self, pool: Rows, statistics: DataStatistics) -> None:
        """Solve the problem of all rows, of these `statistics`, with only `pool`."""
        latest = self._latest = self.solution
        if self.params.nu is not None and (latest or self.obstacle):
            self.earlier = latest.svm if latest else None
        is_pooled = np.isin(statistics.classes, pool.y.present().classes)
        statistics = statistics.of_classes(statistics.classes[is_pooled])
        self.solution = None
        self.overloaded = np.zeros(len(statistics.classes), bool)
        self.is_estimate = False
        self.lacks_margin = False
        task = task_of(self.params)
        try:
            task.check_trainable(self.params, statistics.classes, statistics.totals)
        except ValueError as error:  # Sites that are yet to send may mend this.
            self.obstacle = str(error)
            return
        self.class_weight = self.params.class_weights(
            statistics.classes, statistics.counts
        )
        params = self.params.resolved(*statistics.for_params)
        self._solve(params, pool, statistics.totals, latest)

    def pool_model(self) -> PoolModel:
        """Return the solution as the sites get it."""
        assert self.solution is not None
        svm = self.solution.svm
        is_separable = bool(self.solution.bounded_share < SEPARABLE)
        carriers = svm.classes[self.overloaded]
        step = ModelStep.between(self._latest, self.solution)
        slack = self.solution.slack
        return PoolModel(svm.shortened(), slack, is_separable, carriers, step)

    @abstractmethod
    def first_quota(self, site: DataStatistics, total: DataStatistics) -> int:
        """Return how many rows a site may send against an estimate."""

    @abstractmethod
    def _solve(
        self, params: Params, pool: Rows, totals: Array, latest: Fit | None
    ) -> None: ...


class _PairwiseProblem(Problem):
    """Classification: one margin for each pair of classes."""

    def first_quota(self, site: DataStatistics, total: DataStatistics) -> int:
        assert self.params.nu is not None
        shares = nu.least_support_shares(self.params.nu, total.totals)
        own_shares = np.minimum(shares[total.classes.searchsorted(site.classes)], 1)
        return ceil((1 + NU_GROWTH) * float(own_shares @ site.counts))

    def _solve(
        self, params: Params, pool: Rows, totals: Array, latest: Fit | None
    ) -> None:
        if params.nu is None:
            self.solution = self._solve_weighted(params, pool, latest)
            return
        try:
            if self.earlier and len(self.earlier.classes) == len(totals):
                self.solution, self.overloaded = nu.solve_with_carriers(
                    params, pool, totals, self.earlier.margins(pool)
                )
            else:
                self.solution = nu.solve_as_sample(params, pool, totals)
                self.is_estimate = True
        except NoMarginError as error:
            self.obstacle = str(error)
            self.lacks_margin = True

    def _solve_weighted(
        self, params: Params, pool: Rows, latest: Fit | None
    ) -> Solution:
        weighted = pool.weighted(self.class_weight)
        solution = None
        if isinstance(latest, Solution):
            solution = refit(params, weighted, latest)
        solution = solution or solve(params, weighted)
        if solution.loose.any() and pool.multiplicity.max() > 1:
            # Many intercepts are optimal, and rounding decides which LIBSVM takes. To
            # round as a central fit does, give it repeated rows one by one.
            repeats = np.repeat(
                np.arange(len(pool)), pool.multiplicity.astype(np.int64)
            )
            solution = solve(params, pool.once()[repeats].weighted(self.class_weight))
        return solution


class _TubeProblem(Problem):
    """Regression and novelty detection: one function, and a band of residuals."""

    def first_quota(self, site: DataStatistics, total: DataStatistics) -> int:
        assert self.params.nu is not None
        share = NU_GROWTH * self.params.nu if self.earlier else 1
        return ceil(share * site.n_rows)

    def _solve(
        self, params: Params, pool: Rows, totals: Array, latest: Fit | None
    ) -> None:
        total = float(totals[0])
        pooled = pool.weights.sum()
        if params.nu is None or pooled >= total * min(1.02 * params.nu, 1 - 1e-9):
            self.solution = solve_tube(params, pool.weighted(), total)
            return
        # The pool is too light to hold the support vectors, so take it for a sample.
        fit = solve_tube(params, pool.weighted(np.array([total / pooled])))
        assert isinstance(fit.svm, DualRegressor)
        if self.earlier:  # It is no fair sample any more.
            band = _band_of_worst_rows(params, fit.svm, pool)
        else:
            band = _band_of_quantiles(params, fit.svm, pool)
        self.solution = replace(fit, slack=band)
        self.is_estimate = True


def _band_of_worst_rows(params: Params, svm: DualRegressor, pool: Rows) -> Array:
    """Return a band that every row violates, so that the sites send their worst."""
    if params.task != NOVELTY:
        return np.array([0.0, -2 * params.tol])
    reach = np.abs(svm.decision_function(pool.X)).max()
    return np.array([-UNBOUNDED, -2 * params.tol - 2 * reach])


def _band_of_quantiles(params: Params, svm: DualRegressor, pool: Rows) -> Array:
    """Return a band that somewhat more than the share nu of all rows violate."""
    assert params.nu is not None
    is_one_sided = params.task == NOVELTY
    share = min(1, (1 + NU_GROWTH) * params.nu)
    tail = share if is_one_sided else share / 2
    low, high = np.quantile(
        svm.residuals(pool),
        [tail, 1 - tail],
        weights=pool.weights,
        method="inverted_cdf",
    )
    return np.array([-UNBOUNDED if is_one_sided else low, high])
