"""Solving a large `SVC` problem quickly, given its solution on fewer rows.

LIBSVM has no warm start, but most rows will stay on their side of the margin. Those
outside it can be left out. Those inside it keep their largest coefficient, so many
can be bundled into one row, whose kernel values are their mean and whose weight is
their sum. LIBSVM solves that small problem from a precomputed kernel; rows that then
lie on the wrong side get a coefficient of their own, until none does.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array, issparse

from .._utils.labels import Labels
from .._utils.typing import Array
from .dual import DualModel
from .kernels import TILE_SIDE, blocks, fill_gram, kernel_against
from .params import Params
from .rows import WeightedRows
from .screening import estimate_margins
from .solver import (
    Solution,
    can_fall,
    can_rise,
    check_kernel_range,
    coefficients,
    fit_estimator,
    solution_of,
)

MIN_ROWS = 1000  # Fewer are quicker to fit afresh.
MAX_KERNEL_BYTES = 512 * 2**20
# A row is *single*, with a coefficient of its own, if one of its margins is within a
# band around 1. The more the model is about to change, the wider is the band.
MIN_BAND = 0.03
MAX_BAND = 0.2
MAX_SINGLE_SHARE = 0.45  # Beyond it, several small fits cost more than a large one.
# LIBSVM rounds the kernel to single precision, and a bundle's weight magnifies that.
BUNDLE_SIZE = 32
_FLOAT_BYTES = 8


def refit(params: Params, rows: WeightedRows, earlier: Solution) -> Solution | None:
    """Solve a problem that has grown, starting from its earlier solution.

    Parameters
    ----------
    params : Params
        Resolved parameters.
    rows : WeightedRows
        All rows of the new problem.
    earlier : Solution
        The solution on fewer rows.

    Returns
    -------
    solution : Solution or None
        What `solve` would return, or None if `solve` should be called instead.
    """
    classes, codes, _ = rows.class_totals()
    is_plain_svc = params.nu is None and params.is_convex and params.max_iter == -1
    n_new = len(rows) - len(earlier.margins)
    band = np.clip(n_new / len(earlier.svm.rows), MIN_BAND, MAX_BAND)
    if (
        not is_plain_svc
        or len(rows) < MIN_ROWS
        or issparse(rows.X)
        or len(classes) != len(earlier.svm.classes)
        or _is_near_margin(earlier.margins, band).mean() > MAX_SINGLE_SHARE
    ):
        return None
    check_kernel_range(params, rows.X)

    margins, _ = estimate_margins(earlier.svm, rows)  # Only a first guess rests on it.
    was_inside = margins < 1
    is_single = _is_near_margin(margins, band)
    _, first_of_class = np.unique(codes, return_index=True)
    is_single[first_of_class] = True  # No class may vanish.
    bundles = _Bundles(params, rows, codes, was_inside & ~is_single[:, None])

    while _FLOAT_BYTES * (is_single.sum() + bundles.count) ** 2 <= MAX_KERNEL_BYTES:
        estimator, alpha, intercept, margins = bundles.solve(np.flatnonzero(is_single))
        is_inside = margins < 1
        load = alpha / params.C / rows.sample_weight[:, None]
        is_violator = np.where(is_inside, can_rise(load), can_fall(load)).any(axis=1)
        if estimator.fit_status_ or not (is_violator & ~is_single).any():
            solution = solution_of(params, rows, estimator, alpha, intercept, margins)
            return None if solution.loose.any() else solution
        # When a bundle leaves its bound, all its rows become violators. So start
        # with the likely causes: rows that have crossed a margin, or are near one.
        has_crossed = (is_inside != was_inside).any(axis=1)
        is_released = ~is_single & (has_crossed | _is_near_margin(margins, band / 2))
        if not is_released.any():
            is_released = ~is_single & is_violator
        bundles.release(is_released)
        is_single |= is_released
    return None


def _is_near_margin(margins: Array, band: float) -> Array:
    """Tell for each row whether one of its margins is within `band` of 1."""
    return np.asarray((np.abs(margins - 1) < band).any(axis=1))


class _Bundles:
    """Groups of rows of one class that lie inside the same margins.

    Parameters
    ----------
    params : Params
        Resolved parameters.
    rows : WeightedRows
        All rows of the problem.
    codes : ndarray of shape (n_rows,)
        Their class indices.
    is_inside : ndarray of shape (n_rows, n_classes)
        Whether each row is inside its margin against each class. A row that is inside
        none joins no bundle.

    Attributes
    ----------
    count : int
        The number of bundles, including any that `release` has emptied.
    """

    def __init__(
        self, params: Params, rows: WeightedRows, codes: Array, is_inside: Array
    ) -> None:
        self._params = params
        self._rows = rows
        self._codes = codes

        # Sort the rows into groups, by class and margins, and cut those into bundles.
        index = np.flatnonzero(is_inside.any(axis=1))
        keys = np.column_stack([codes[index], np.packbits(is_inside[index], axis=1)])
        groups = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
        order = np.argsort(groups, kind="stable")
        index = index[order]
        groups = groups[order]
        rank_in_group = np.arange(len(index)) - np.searchsorted(groups, groups)
        starts_bundle = rank_in_group % BUNDLE_SIZE == 0

        self.count = int(starts_bundle.sum())
        self._bundle_codes = codes[index[starts_bundle]]
        self._bundle_of = np.full(len(rows), -1)  # -1 for a row that is in none
        self._bundle_of[index] = np.cumsum(starts_bundle) - 1
        # Each row's kernel values against each bundle's members, weighted and summed
        self._sums = np.zeros((len(rows), self.count))
        self._add_to_sums(self._bundle_of >= 0, rows.sample_weight)

    def release(self, mask: Array) -> None:
        """Take the rows in `mask`, of shape (n_rows,), out of their bundles."""
        self._add_to_sums(mask & (self._bundle_of >= 0), -self._rows.sample_weight)
        self._bundle_of[mask] = -1

    def solve(self, singles: Array) -> tuple[Any, Array, Array, Array]:
        """Solve the small problem of the bundles and the rows at `singles`.

        Returns the fitted estimator, and alpha, intercept and margins for all rows.
        """
        rows = self._rows
        codes = self._codes
        members = self._member_weights()
        weights = members.sum(axis=1)
        kept = np.flatnonzero(weights)
        shares = members[kept] / weights[kept, None]
        bundle_codes = self._bundle_codes[kept]

        between = self._sums[singles][:, kept] / weights[kept]
        among = (shares @ self._sums)[:, kept] / weights[kept]
        gram = _gram(self._params, rows.X[singles], between, among)
        small = WeightedRows(
            gram,
            Labels.of(np.append(codes[singles], bundle_codes)),
            np.append(rows.sample_weight[singles], weights[kept]),
        )
        estimator = fit_estimator(replace(self._params, kernel="precomputed"), small)
        small_alpha, intercept = coefficients(estimator, small.y.codes)
        single_alpha, bundle_alpha = np.split(small_alpha, [len(singles)])
        alpha = shares.T @ bundle_alpha
        alpha[singles] = single_alpha

        # The bundles' part of the margins needs no further kernel values.
        margins = self._model_of(singles, alpha, intercept).margins(rows)
        loads = np.zeros((self.count, len(intercept)))
        loads[kept] = bundle_alpha / weights[kept, None]
        for code in np.unique(bundle_codes):
            # The bundles are sorted by class.
            of_class = slice(*self._bundle_codes.searchsorted([code, code + 1]))
            sums = self._sums[:, of_class] @ loads[of_class]
            is_own = codes == code
            margins[is_own] += sums[is_own]
            margins[~is_own, code] -= sums[~is_own, codes[~is_own]]
        return estimator, alpha, intercept, margins

    def _model_of(self, singles: Array, alpha: Array, intercept: Array) -> DualModel:
        """Return the part of the model that is made of the single rows."""
        is_support = np.asarray(alpha[singles].any(axis=1))
        is_support[0] = True  # A model needs at least one row.
        support = singles[is_support]
        support = support[np.argsort(self._codes[support], kind="stable")]
        classes = self._rows.y.present().classes
        vectors = self._rows[support]
        return DualModel(self._params, classes, vectors, alpha[support], intercept)

    def _member_weights(self) -> csr_array:
        """Return each row's weight in each bundle, of shape (count, n_rows)."""
        index = np.flatnonzero(self._bundle_of >= 0)
        coordinates = (self._bundle_of[index], index)
        shape = (self.count, len(self._rows))
        return csr_array((self._rows.sample_weight[index], coordinates), shape)

    def _add_to_sums(self, mask: Array, weights: Array) -> None:
        """Add the weighted kernel columns of the rows in `mask` to their bundles'."""
        X = self._rows.X
        index = np.flatnonzero(mask)
        index = index[np.argsort(self._bundle_of[index], kind="stable")]
        # About a bundle against some of the rows stays in the processor's cache. With
        # many features the product takes most of the time, and is quicker if larger.
        step = int(np.clip(X.shape[1], BUNDLE_SIZE, TILE_SIDE))
        parts = []
        for start in range(0, len(index), step):
            part = index[start : start + step]
            bundles = np.unique(self._bundle_of[part])
            is_member = self._bundle_of[part] == bundles[:, None]
            parts.append((X[part], bundles, is_member * weights[part]))
        for block in blocks(len(X), BUNDLE_SIZE):
            kernel = kernel_against(X[block], self._params)
            sums = np.zeros(self._sums[block].shape[::-1])
            for members, bundles, factors in parts:
                sums[bundles] += factors @ kernel(members)
            self._sums[block] += sums.T


def _gram(params: Params, X: Array, between: Array, among: Array) -> Array:
    """Assemble the kernel matrix of the single rows `X` and, after them, the bundles.

    `between` has shape (n_singles, n_bundles), and `among` (n_bundles, n_bundles).
    """
    n_singles = len(X)
    size = n_singles + len(among)
    gram = np.empty((size, size))
    fill_gram(X, params, out=gram[:n_singles, :n_singles])
    gram[:n_singles, n_singles:] = between
    gram[n_singles:, :n_singles] = between.T
    gram[n_singles:, n_singles:] = (among + among.T) / 2
    return gram
