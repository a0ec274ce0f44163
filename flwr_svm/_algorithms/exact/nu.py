"""Fitting `NuSVC` on a pool as if the rows outside it were there.

nu is a share of all rows, so a plain fit on the pool solves another problem. But
a row outside the margin matters only through its weight. So in each class one such
row, the carrier, takes on the weight of all the class's absent rows.
"""

import numpy as np

from ..._svm.params import Params
from ..._svm.rows import Rows
from ..._svm.solver import Solution, solve
from ..._utils.typing import Array

_ATTEMPTS = 3


def least_support_shares(nu: float, totals: Array) -> Array:
    """Return the share of each class that nu forces to be support vectors."""
    second, largest = np.sort(totals)[-2:]
    rival = np.where(totals == largest, second, largest)
    return np.asarray(nu * (totals + rival) / 2 / totals)


def solve_as_sample(params: Params, pool: Rows, totals: Array) -> Solution:
    """Estimate the central model, taking the pool as a random sample of each class."""
    return solve(params, pool.weighted(totals / pool.class_totals()[2]))


def solve_with_carriers(
    params: Params, pool: Rows, totals: Array, margins: Array
) -> tuple[Solution, Array]:
    """Fit the pool, choosing carriers by the `margins` that an earlier model gave.

    Also tells for each class whether its carrier is overloaded: whether its
    coefficient reaches its true weight. If none is, the result is the solution of
    the central problem with the absent rows' coefficients held at zero.
    """
    _, codes, pooled = pool.class_totals()
    carriers = _farthest_rows(margins, codes)
    lacking = np.where(totals - pooled > 1e-12 * totals, totals - pooled, 0)
    for _ in range(_ATTEMPTS):
        absent = np.bincount(carriers, lacking, len(pool))
        solution = solve(params, pool.weighted(nu_share=absent))
        load = solution.alpha[carriers] / solution.caps
        is_full = load.max(axis=1) > pool.weights[carriers] * (1 - 1e-9)
        overloaded = is_full & (lacking > 0)
        better = np.where(overloaded, _farthest_rows(solution.margins, codes), carriers)
        if np.array_equal(better, carriers):
            break
        carriers = better
    return solution, overloaded


def _farthest_rows(margins: Array, codes: Array) -> Array:
    least = margins.min(axis=1)
    return np.array(
        [
            np.where(codes == code, least, -np.inf).argmax()
            for code in range(margins.shape[1])
        ]
    )
