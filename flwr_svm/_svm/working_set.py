"""Solving a two-class `SVC` problem from coefficients that are nearly right.

This is the decomposition method of Osuna, Freund and Girosi (1997). LIBSVM optimises
a working set of rows while the others keep their coefficients, until no row breaks the
optimality conditions. Most rows lie far from the margin, and never join it.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._utils.labels import Labels
from .._utils.matrices import take_rows
from .._utils.typing import Array
from .kernels import gram_matrix, kernel_product
from .params import Params
from .rows import WeightedRows
from .solver import MAX_ITERATIONS, fit_estimator

MAX_PASSES = 15  # besides one for each sample's worth of rows
MAX_VARIABLES = 8192  # Their kernel matrix takes 512 MiB.
# A working set holds the free rows, some rows near the margin, and a sample of the
# violators. The worst violators alone would be mostly noise.
N_NEIGHBOURS = 150
SAMPLE_SIZE = 600  # or as many as the free rows
MAX_WORKING_SHARE = 0.6  # Beyond it, a fresh fit is quicker.
# While the optimality gap exceeds the first, a pass need only reach the second.
WIDE_GAP = 0.2
ROUGH_TOL = 0.05
_ROUNDING = 1e-12
_PULL = 1e12  # see `_best_steps`


@dataclass
class PairProblem:
    """The dual problem of two classes, and the point that its solver has reached.

    Attributes
    ----------
    params : Params
        Resolved parameters of `SVC`, with a positive semi-definite kernel.
    X : ndarray of shape (n_rows, n_features)
    signs : ndarray of shape (n_rows,)
        Each row's class, as 1 or -1.
    caps : ndarray of shape (n_rows,)
        The upper bound on each row's coefficient.
    alpha : ndarray of shape (n_rows,)
        The coefficients.
    values : ndarray of shape (n_rows,)
        The decision values that they give, before the intercept is added.
    intercept : float
    n_iter : int
        LIBSVM's iterations so far.
    """

    params: Params
    X: Array
    signs: Array
    caps: Array
    alpha: Array
    values: Array
    intercept: float
    n_iter: int = 0

    @property
    def margins(self) -> Array:
        return np.asarray(self.signs * (self.values + self.intercept))

    @property
    def _can_rise(self) -> Array:
        return self.alpha < self.caps

    @property
    def _can_fall(self) -> Array:
        return self.alpha > 0

    def solve(self) -> bool:
        """Move to the optimum, and tell whether that has succeeded."""
        self._move(np.minimum(self.alpha, self.caps))
        for _ in range(MAX_PASSES + len(self.X) // SAMPLE_SIZE):
            is_working = self._working_set()
            if is_working.mean() > MAX_WORKING_SHARE or not self._optimise(is_working):
                break
            if self._gap() <= self.params.tol:
                return True
            if self.n_iter > MAX_ITERATIONS:
                break
        return self._fit_afresh()

    def distance_from(self, other: "PairProblem") -> float:
        """Return the norm of the change in the weights, plus that in the intercept."""
        changes = self.signs * (self.alpha - other.alpha)
        square = abs(changes @ (self.values - other.values))
        rounding = _ROUNDING * np.abs(changes).sum() * self.alpha.sum()
        return float(np.sqrt(square + rounding) + abs(self.intercept - other.intercept))

    def _working_set(self) -> Array:
        """Mark the rows whose coefficients the next pass may change."""
        margins = self.margins
        is_free = self._can_rise & self._can_fall
        is_violator = np.where(margins < 1, self._can_rise, self._can_fall)
        violators = np.flatnonzero(is_violator & ~is_free)
        step = 1 + len(violators) // max(SAMPLE_SIZE, is_free.sum())
        distances = np.where(is_free | is_violator, np.inf, np.abs(margins - 1))
        is_working: Array = is_free.copy()
        is_working[violators[::step]] = True
        is_working[np.argsort(distances, kind="stable")[:N_NEIGHBOURS]] = True
        return is_working

    def _directions(self) -> tuple[Array, Array]:
        """Tell which signed coefficients can go up, and which can go down."""
        is_positive = self.signs > 0
        can_go_up = np.where(is_positive, self._can_rise, self._can_fall)
        can_go_down = np.where(is_positive, self._can_fall, self._can_rise)
        return can_go_up, can_go_down

    def _gap(self) -> float:
        """Return what LIBSVM compares with `tol`: the most that two rows violate."""
        can_go_up, can_go_down = self._directions()
        residuals = self.signs - self.values
        highest = residuals.max(where=can_go_up, initial=-np.inf)
        lowest = residuals.min(where=can_go_down, initial=np.inf)
        return float(highest - lowest)

    def _optimise(self, is_working: Array) -> bool:
        """Solve for the working set, and tell whether that has succeeded."""
        can_go_up, can_go_down = self._directions()
        only_up = np.flatnonzero(is_working & ~can_go_down)
        only_down = np.flatnonzero(is_working & ~can_go_up)
        free = np.flatnonzero(can_go_up & can_go_down)
        # A free row has a variable for each direction.
        parts = [only_up, only_down, free, free]
        index = np.concatenate(parts)
        if len(index) > MAX_VARIABLES:
            return False
        directions = np.repeat([1, -1, 1, -1], [len(part) for part in parts])
        is_rise = directions == self.signs[index]
        room = np.where(is_rise, (self.caps - self.alpha)[index], self.alpha[index])

        working = np.concatenate(parts[:-1])
        gram = _gram(self.params, take_rows(self.X, working), len(free))
        residuals = (self.signs - self.values)[index]
        excess = float(self.signs @ self.alpha)
        params = self.params
        if self._gap() > WIDE_GAP:
            params = replace(params, tol=max(params.tol, ROUGH_TOL))
        result = _best_steps(params, gram, directions, room, residuals, excess)
        if result is None:
            return False
        steps, self.intercept, n_iter = result
        self.n_iter += n_iter

        alpha = self.alpha + self.signs * np.bincount(index, steps, len(self.alpha))
        # A step to a bound may miss it by a rounding error.
        alpha = np.where(alpha < _ROUNDING * self.alpha, 0, alpha)
        alpha = np.where(alpha > (1 - _ROUNDING) * self.caps, self.caps, alpha)
        changes = self.signs * (alpha - self.alpha)
        self.values[working] += gram[: len(working), : len(working)] @ changes[working]
        self._move(alpha, stale=np.flatnonzero(~is_working))
        return True

    def _fit_afresh(self) -> bool:
        """Solve for all rows at once, and tell whether that has succeeded."""
        rows = WeightedRows(self.X, Labels.of(self.signs), self.caps)
        estimator = fit_estimator(replace(self.params, C=1.0), rows)
        alpha = np.zeros(len(rows))
        alpha[estimator.support_] = np.abs(estimator.dual_coef_[0])
        self.alpha = np.zeros(len(rows))
        self.values = np.zeros(len(rows))
        self._move(alpha)
        self.intercept = float(estimator.intercept_[0])
        self.n_iter += int(estimator.n_iter_[0])
        return not estimator.fit_status_

    def _move(self, alpha: Array, stale: Array | slice = slice(None)) -> None:
        """Take new coefficients, and update the values of the rows at `stale`."""
        changes = self.signs * (alpha - self.alpha)
        changed = np.flatnonzero(changes)
        self.alpha = alpha
        if not len(changed):
            return
        X = take_rows(self.X, stale)
        vectors = take_rows(self.X, changed)
        self.values[stale] += kernel_product(X, vectors, changes[changed], self.params)


def _gram(params: Params, X: Array, n_repeated: int) -> Array:
    """Return the kernel among the rows `X`, of which the last few come once more.

    Two further rows and columns are left for `_best_steps` to fill.
    """
    n_rows = len(X)
    size = n_rows + n_repeated
    gram = np.empty((size + 2, size + 2))
    gram_matrix(X, params, out=gram[:n_rows, :n_rows])
    repeated = slice(n_rows - n_repeated, n_rows)
    gram[n_rows:size, :n_rows] = gram[repeated, :n_rows]
    for row in gram[:size]:
        row[n_rows:size] = row[repeated]
    return gram


def _best_steps(
    params: Params,
    gram: Array,
    directions: Array,
    room: Array,
    residuals: Array,
    excess: float,
) -> tuple[Array, float, int] | None:
    """Minimise steps K steps / 2 - residuals · steps, where they add up to -`excess`.

    Each step has the sign of its direction, and a size of at most its room. With the
    directions as classes, that is LIBSVM's problem but for the linear term and the
    excess. Two made-up rows supply both: their kernel values carry the one, and their
    weights differ by the other. A negative diagonal pulls them to their bounds.

    Returns the steps, the intercept and the number of iterations; None on failure.
    """
    weights = room.sum() + np.maximum([excess, -excess], 0)
    linear_term = directions - residuals
    # LIBSVM rounds the kernel to single precision. The second row makes up for that.
    first = (linear_term / weights[0]).astype(np.float32).astype(np.float64)
    second = (first * weights[0] - linear_term) / weights[1]
    gram[-2:, :-2] = first, second
    gram[:-2, -2:] = gram[-2:, :-2].T
    gram[-2:, -2:] = np.diag(-_PULL / weights)

    y = Labels(np.append(directions > 0, [1, 0]), np.arange(2))
    rows = WeightedRows(gram, y, np.append(room, weights))
    estimator = fit_estimator(replace(params, kernel="precomputed", C=1.0), rows)
    coef = np.zeros(len(rows))
    coef[estimator.support_] = estimator.dual_coef_[0]
    if estimator.fit_status_ or (np.abs(coef[-2:]) < weights).any():
        return None
    return coef[:-2], float(estimator.intercept_[0]), int(estimator.n_iter_[0])
