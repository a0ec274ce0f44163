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
from .kernels import blocks, kernel_against
from .params import Params
from .rows import WeightedRows
from .solver import (
    Solution,
    check_kernel_range,
    coefficients,
    fit_estimator,
    solution_of,
)

MIN_ROWS = 1000  # Fewer are quicker to fit afresh.
MAX_KERNEL_BYTES = 512 * 2**20
# A row is single if some margin of it is within a band around 1. The band is the
# wider, the more the model is about to change.
MIN_BAND, MAX_BAND = 0.03, 0.2
MAX_SINGLE_SHARE = 0.45  # Beyond it, several small fits cost more than a large one.
# LIBSVM rounds the kernel to single precision, and a bundle's weight magnifies that.
BUNDLE_SIZE = 32


def refit(params: Params, rows: WeightedRows, earlier: Solution) -> Solution | None:
    """Return what `solve` would, or None where `solve` is the better way to it."""
    classes, codes, _ = rows.class_totals()
    is_plain = params.nu is None and params.is_convex and params.max_iter == -1
    n_new = len(rows) - len(earlier.margins)
    band = np.clip(n_new / len(earlier.svm.rows), MIN_BAND, MAX_BAND)
    if (
        not is_plain
        or len(rows) < MIN_ROWS
        or issparse(rows.X)
        or len(classes) != len(earlier.svm.classes)
        or _is_near(earlier.margins, band).mean() > MAX_SINGLE_SHARE
    ):
        return None
    check_kernel_range(params, rows.X)
    margins = earlier.svm.margins(rows)
    was_inside, is_single = margins < 1, _is_near(margins, band)
    is_single[np.unique(codes, return_index=True)[1]] = True  # No class may vanish.
    bundles = _Bundles(params, rows, codes, was_inside & ~is_single[:, None])
    while 8 * (is_single.sum() + bundles.count) ** 2 <= MAX_KERNEL_BYTES:
        estimator, alpha, intercept, margins = bundles.solve(np.flatnonzero(is_single))
        has_crossed = ((margins < 1) != was_inside).any(axis=1)
        load = alpha / params.C / rows.sample_weight[:, None]
        is_wrong = np.where(margins < 1, load < 1 - 1e-9, load > 1e-9).any(axis=1)
        if estimator.fit_status_ or not (is_wrong & ~is_single).any():
            solution = solution_of(params, rows, estimator, alpha, intercept, margins)
            return None if solution.loose.any() else solution
        # A bundle gives way as a whole, so look first at the rows that made it.
        is_freed = ~is_single & (has_crossed | _is_near(margins, band / 2))
        if not is_freed.any():
            is_freed = ~is_single & is_wrong
        bundles.release(is_freed)
        is_single |= is_freed
    return None


def _is_near(margins: Array, band: float) -> Array:
    return np.asarray((np.abs(margins - 1) < band).any(axis=1))


class _Bundles:
    """Groups of rows of one class that lie inside the same margins."""

    def __init__(
        self, params: Params, rows: WeightedRows, codes: Array, is_inside: Array
    ) -> None:
        self._params, self._rows, self._codes = params, rows, codes
        index = np.flatnonzero(is_inside.any(axis=1))
        keys = np.column_stack([codes[index], np.packbits(is_inside[index], axis=1)])
        kinds = np.unique(keys, axis=0, return_inverse=True)[1].ravel()
        order = np.argsort(kinds, kind="stable")
        rank = np.arange(len(index)) - np.searchsorted(kinds[order], kinds[order])
        is_first = rank % BUNDLE_SIZE == 0
        self.count = int(is_first.sum())
        self._classes = codes[index[order][is_first]]
        self._bundle_of = np.full(len(rows), -1)
        self._bundle_of[index[order]] = np.cumsum(is_first) - 1
        self._sums = self._kernel_sums(self._bundle_of >= 0)

    def release(self, mask: Array) -> None:
        self._sums -= self._kernel_sums(mask & (self._bundle_of >= 0))
        self._bundle_of[mask] = -1

    def solve(self, singles: Array) -> tuple[Any, Array, Array, Array]:
        """Return the estimator, and alpha, intercept and margins for all rows."""
        rows, codes = self._rows, self._codes
        members = self._members(self._bundle_of >= 0)
        weights = members.sum(axis=1)
        kept = np.flatnonzero(weights)
        shares = members[kept] / weights[kept, None]
        means, classes = self._sums[:, kept] / weights[kept], self._classes[kept]
        small = WeightedRows(
            _gram(self._params, rows.X[singles], means[singles], shares @ means),
            Labels.of(np.append(codes[singles], classes)),
            np.append(rows.sample_weight[singles], weights[kept]),
        )
        estimator = fit_estimator(replace(self._params, kernel="precomputed"), small)
        small_alpha, intercept = coefficients(estimator, small.y.codes)
        own, shared = np.split(small_alpha, [len(singles)])
        alpha = shares.T @ shared
        alpha[singles] = own

        is_support = np.asarray(own.any(axis=1))
        is_support[0] = True  # A machine needs a row.
        support = singles[is_support][
            np.argsort(codes[singles[is_support]], kind="stable")
        ]
        labels = rows.class_totals()[0]
        svm = DualModel(self._params, labels, rows[support], alpha[support], intercept)
        margins = svm.margins(rows)
        for code in np.unique(classes):
            sums = means[:, classes == code] @ shared[classes == code]
            is_own = codes == code
            margins[is_own] += sums[is_own]
            margins[~is_own, code] -= sums[~is_own, codes[~is_own]]
        return estimator, alpha, intercept, margins

    def _members(self, mask: Array) -> csr_array:
        """Return the weight of each chosen row (column) in its bundle (row)."""
        index = np.flatnonzero(mask)
        places = self._bundle_of[index], index
        return csr_array(
            (self._rows.sample_weight[index], places), (self.count, len(mask))
        )

    def _kernel_sums(self, mask: Array) -> Array:
        """Return each row's weighted sum of kernel values with each bundle's part."""
        X, sums = self._rows.X, np.zeros((self.count, len(mask)))
        index = np.flatnonzero(mask)
        if not len(index):
            return sums.T
        index = index[np.argsort(self._bundle_of[index], kind="stable")]
        kernel = kernel_against(X, self._params)
        for block in blocks(len(index), len(X)):
            part = index[block]
            present = np.unique(self._bundle_of[part])
            mix = (
                self._bundle_of[part] == present[:, None]
            ) * self._rows.sample_weight[part]
            sums[present] += mix @ kernel(X[part])
        return sums.T


def _gram(params: Params, X: Array, between: Array, among: Array) -> Array:
    """Put together the kernel of the single rows `X` and, after them, the bundles."""
    n, kernel = len(X), kernel_against(X, params)
    gram = np.empty((n + len(among),) * 2)
    for block in blocks(n, n):
        gram[:n][block, :n] = kernel(X[block])
    gram[:n, n:], gram[n:, :n], gram[n:, n:] = between, between.T, (among + among.T) / 2
    return gram
