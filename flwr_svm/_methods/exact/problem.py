"""One central problem, solved on a pool."""

from abc import ABC, abstractmethod
from dataclasses import replace
from math import ceil

import numpy as np

from ..._preprocessing.statistics import DataStatistics
from ..._protocol.message import Message, compose
from ..._svm.dual import DualModel, DualRegressor
from ..._svm.pairs import refit_pairs
from ..._svm.params import NOVELTY, Params
from ..._svm.refit import refit
from ..._svm.rows import Rows
from ..._svm.solver import Fit, NoMarginError, Solution, solve
from ..._svm.tube import UNBOUNDED, solve_tube
from ..._tasks import task_of
from ..._utils.typing import Array
from . import nu

# With fewer coefficients than this share at their bound, the classes hardly overlap.
SEPARABLE = 0.3
# nu says how many rows are needed. The first pool has this share more, and grows by it.
NU_GROWTH = 0.3


class Problem(ABC):
    """Holds the latest solution for one set of parameters, as the pool grows."""

    def __init__(self, params: Params) -> None:
        self.params = params
        self.solution: Fit | None = None
        self.obstacle: str | None = None  # why there is no solution
        self.class_weight: Array | None = None
        # With nu: the model before, the classes that lack a sound carrier, whether the
        # model is only an estimate, and whether the pool was too poor to give any.
        self.earlier: DualModel | None = None
        self.overloaded: Array = np.empty(0, bool)
        self.is_estimate = self.lacks_margin = False
        self._message: Message = {}

    @staticmethod
    def of(params: Params) -> "Problem":
        return (_Pairs if task_of(params).has_classes else _Tube)(params)

    @property
    def is_stuck(self) -> bool:
        return bool(self.solution and self.solution.is_stuck)

    def fit(self, pool: Rows, statistics: DataStatistics) -> None:
        """Solve the problem of all rows, with only `pool` at hand."""
        if self.params.nu is not None and (self.solution or self.obstacle):
            self.earlier = self.solution.svm if self.solution else None
        latest, self._message = self.solution, {}
        # As in scikit-learn, a class without weight still counts in "balanced".
        has_rows = np.isin(statistics.classes, pool.y.present().classes)
        counted = statistics.of_classes(
            statistics.classes[has_rows | (statistics.totals == 0)]
        )
        statistics = statistics.of_classes(statistics.classes[has_rows])
        self.solution, self.overloaded = None, np.zeros(len(statistics.classes), bool)
        self.is_estimate = self.lacks_margin = False
        try:
            task_of(self.params).check_trainable(
                self.params, counted.classes, counted.totals
            )
        except ValueError as error:  # Sites that are yet to send may mend this.
            self.obstacle = str(error)
            return
        factors = self.params.class_weights(counted.classes, counted.counts)
        self.class_weight = factors[counted.totals > 0]
        self._solve(
            self.params.resolved(*statistics.shape), pool, statistics.totals, latest
        )

    def to_message(self) -> Message:
        """Return what `violators` needs. All sites get the same arrays."""
        assert self.solution is not None
        svm = self.solution.svm
        self._message = self._message or svm.shortened().to_message() | compose(
            slack=self.solution.slack,
            is_separable=self.solution.bounded_share < SEPARABLE,
            carriers=svm.classes[self.overloaded],
        )
        return self._message

    @abstractmethod
    def first_quota(self, site: DataStatistics, everyone: DataStatistics) -> int:
        """Return how many rows a site may send against an estimate."""

    @abstractmethod
    def _solve(
        self, params: Params, pool: Rows, totals: Array, latest: Fit | None
    ) -> None: ...


class _Pairs(Problem):
    def first_quota(self, site: DataStatistics, everyone: DataStatistics) -> int:
        assert self.params.nu is not None
        least = nu.least_support_shares(
            self.params.nu, np.maximum(everyone.totals, 1e-300)
        )
        own = np.minimum(least[everyone.classes.searchsorted(site.classes)], 1)
        return ceil((1 + NU_GROWTH) * float(own @ site.counts))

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
            self.obstacle, self.lacks_margin = str(error), True

    def _solve_weighted(
        self, params: Params, pool: Rows, latest: Fit | None
    ) -> Solution:
        weighted = pool.weighted(self.class_weight)
        solution = None
        if isinstance(latest, Solution):
            solution = refit_pairs(params, weighted, latest) or refit(
                params, weighted, latest
            )
        solution = solution or solve(params, weighted)
        if solution.loose.any() and pool.multiplicity.max() > 1:
            # Many intercepts are optimal, and rounding decides which LIBSVM takes. To
            # round as a central fit does, give it repeated rows one by one.
            multiplicity = np.repeat(
                np.arange(len(pool)), pool.multiplicity.astype(np.int64)
            )
            solution = solve(
                params, pool.once()[multiplicity].weighted(self.class_weight)
            )
        return solution


class _Tube(Problem):
    def first_quota(self, site: DataStatistics, everyone: DataStatistics) -> int:
        assert self.params.nu is not None
        return ceil(site.n_rows * (NU_GROWTH * self.params.nu if self.earlier else 1))

    def _solve(
        self, params: Params, pool: Rows, totals: Array, latest: Fit | None
    ) -> None:
        total, pooled = float(totals[0]), pool.weights.sum()
        if params.nu is None or pooled >= total * min(1.02 * params.nu, 1 - 1e-9):
            self.solution = solve_tube(params, pool.weighted(), total)
            return
        # The pool is too light to hold the support vectors, so take it for a sample.
        fit = solve_tube(params, pool.weighted(np.array([total / pooled])))
        band = np.array([-UNBOUNDED if params.task == NOVELTY else 0, 0], np.float64)
        if self.earlier:  # It is no fair sample any more, so ask for the worst rows.
            band[1] = -2 * params.tol
            if params.task == NOVELTY:
                band[1] -= 2 * np.abs(fit.svm.decision_function(pool.X)).max()
        else:
            assert isinstance(fit.svm, DualRegressor)
            share = min(1, (1 + NU_GROWTH) * params.nu) / (
                1 if params.task == NOVELTY else 2
            )
            ends = np.quantile(
                fit.svm.residuals(pool),
                [share, 1 - share],
                weights=pool.weights,
                method="inverted_cdf",
            )
            band = np.array([band[0] or ends[0], ends[1]])
        self.solution, self.is_estimate = replace(fit, slack=band), True
