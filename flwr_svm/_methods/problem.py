"""One central problem, solved on a pool: the server's fit, and a site's check of it."""

import numpy as np

from .._data.census import Census
from .._protocol.message import BOOLEANS, FLOATS, LABELS, Message, compose, take
from .._svm.machine import Machine
from .._svm.params import Params
from .._svm.refit import refit
from .._svm.rows import Rows
from .._svm.solver import NoMarginError, Solution, solve
from .._utils.typing import Array
from . import nu

# With fewer coefficients than this share at their bound, the classes hardly overlap.
SEPARABLE = 0.3
# A site scores rows until it has this many times its quota of violators to pick from.
OVERSAMPLING = 3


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
            census.check_trainable(self.params)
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


def violators(rows: Rows, problem: Message, quota: int) -> tuple[Array, int]:
    """Choose rows that would change the model; estimate how many more there are.

    `rows` must be in random order.
    """
    machine = Machine.from_message(problem)
    n_classes, is_nu = len(machine.classes), machine.params.nu is not None
    slack = take(problem, "slack", FLOATS, n_classes, n_classes)
    is_separable = bool(take(problem, "is_separable", BOOLEANS))
    enough = len(rows) if is_nu else quota * (OVERSAMPLING if is_separable else 1)
    least, found = np.empty(0), np.empty(0, np.int64)
    while len(least) < len(rows) and len(found) <= enough:
        size = max(4 * len(least), 4 * enough + 1)
        part = rows[len(least) : len(least) + size]
        margins = machine.margins(part) - slack[part.y.codes_in(machine.classes)]
        least = np.append(least, margins.min(axis=1))
        found = np.flatnonzero(least < 1 - machine.params.tol)
    # Where classes overlap, the worst rows are mostly noise and would bias the pool.
    if is_nu:  # nu fixes how many rows are support vectors: those of least margin.
        found = found[np.argsort(least[found], kind="stable")]
    elif (
        is_separable and len(found) > quota
    ):  # Draw with odds that grow as far as the decision boundary.
        waits = np.random.default_rng(0).exponential(size=len(found))
        found = found[np.argsort(waits / np.minimum(1 - least[found], 1))]
    chosen = found[:quota]
    backlog = len(found) * len(rows) // max(1, len(least)) - len(chosen)
    carried = rows.y.codes_in(take(problem, "carriers", LABELS, None))
    for code in np.unique(carried[carried >= 0]):
        farthest = np.where(carried == code, least, -np.inf).argmax()
        chosen = np.union1d(chosen, [farthest])
    return chosen, backlog


def _solve_weighted(
    params: Params, pool: Rows, factors: Array, earlier: Solution | None
) -> Solution:
    """Fit an `SVC`, with `factors` on each class's C."""
    _, codes, _ = pool.class_totals()
    weighted = pool.reweighted(pool.weights * factors[codes])
    solution = (earlier and refit(params, weighted, earlier)) or solve(params, weighted)
    if solution.loose.any() and pool.weights.max() > 1:
        # Many intercepts are optimal, and rounding decides which LIBSVM takes. To
        # round as a central fit does, give it repeated rows one by one.
        copies = np.repeat(np.arange(len(pool)), pool.weights.astype(np.int64))
        solution = solve(params, pool[copies].reweighted(factors[codes[copies]]))
    return solution
