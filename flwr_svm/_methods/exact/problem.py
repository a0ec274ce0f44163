"""One central problem, solved on a pool."""

import numpy as np

from ..._data.census import Census
from ..._protocol.message import Message, compose
from ..._svm.machine import Machine
from ..._svm.params import Params
from ..._svm.refit import refit
from ..._svm.rows import Rows, single_rows
from ..._svm.solver import NoMarginError, Solution, solve
from ..._svm.tasks import task_of
from ..._utils.typing import Array
from . import nu

# With fewer coefficients than this share at their bound, the classes hardly overlap.
SEPARABLE = 0.3


class Problem:
    """Holds the latest solution for one set of parameters, as the pool grows."""

    def __init__(self, params: Params) -> None:
        self.params = params
        self.solution: Solution | None = None
        self.obstacle: str | None = None  # why there is no solution
        # For NuSVC: the model that chose the carriers, the classes that lack a sound
        # one, whether the model is a first estimate, and whether the pool was too
        # poor to give any model.
        self.earlier: Machine | None = None
        self.overloaded: Array = np.empty(0, bool)
        self.is_estimate = self.lacks_margin = False

    @property
    def is_stuck(self) -> bool:
        return bool(self.solution and self.solution.is_stuck)

    def fit(self, pool: Rows, census: Census) -> None:
        """Solve the problem of all the rows in `census`, with only `pool` at hand."""
        if self.params.nu is not None and (self.solution or self.obstacle):
            self.earlier = self.solution.machine if self.solution else None
        latest, census = self.solution, census.of_classes(pool.y.present().classes)
        self.solution, self.overloaded = None, np.zeros(len(census.classes), bool)
        self.is_estimate = self.lacks_margin = False
        try:
            task_of(self.params).check_trainable(
                self.params, census.classes, census.counts
            )
        except ValueError as error:  # Sites that are yet to send may mend this.
            self.obstacle = str(error)
            return
        params = self.params.resolved(census.n_features, census.cell_variance)
        if params.nu is None:
            factors = self.params.class_weights(census.classes, census.counts)
            self.solution = _solve_weighted(params, pool, factors, latest)
            return
        try:
            if self.earlier and len(self.earlier.classes) == len(census.classes):
                self.solution, self.overloaded = nu.solve_with_carriers(
                    params, pool, census.counts, self.earlier.margins(pool)
                )
            else:
                self.solution = nu.solve_as_sample(params, pool, census.counts)
                self.is_estimate = True
        except NoMarginError as error:
            self.obstacle, self.lacks_margin = str(error), True

    def to_message(self) -> Message:
        """Return what `violators` needs."""
        assert self.solution is not None
        machine = self.solution.machine
        return machine.to_message() | compose(
            slack=self.solution.slack,
            is_separable=self.solution.bounded_share < SEPARABLE,
            carriers=machine.classes[self.overloaded],
        )


def _solve_weighted(
    params: Params, pool: Rows, factors: Array, earlier: Solution | None
) -> Solution:
    """Fit an `SVC`, with `factors` on each class's C."""
    weighted = pool.weighted(factors)
    solution = (earlier and refit(params, weighted, earlier)) or solve(params, weighted)
    if solution.loose.any() and pool.copies.max() > 1:
        # Many intercepts are optimal, and rounding decides which LIBSVM takes. To
        # round as a central fit does, give it repeated rows one by one.
        copies = np.repeat(np.arange(len(pool)), pool.copies.astype(np.int64))
        repeated = single_rows(pool.X[copies], pool.y[copies])
        solution = solve(params, repeated.weighted(factors))
    return solution
