"""Margins in single precision, with a bound on their error.

Most rows lie far from the margin, and a rough value shows on which side.

Let u be the unit roundoff, and x and v a row and a vector, centred and scaled so that
their kernel value is exp(-|x - v|²). That exponent is a dot product of d + 2 terms,
whose sizes add up to at most 2 (|x|² + |v|²). In whatever order n terms are added, the
error is at most n u times their sizes, to first order (Higham, Accuracy and Stability
of Numerical Algorithms, section 3.1). So a term alpha k(x, v) has a relative error of

    2 (d + 4) u (|x|² + |v|²)   from the exponent and the rounding of its factors,
    2 u MAX_EXP_ULPS + u        from the exponential and the rounding of alpha,
    u CHUNK_SIZE                from the sum over a chunk of vectors.

The chunks are added in double precision.
"""

from collections.abc import Iterator

import numpy as np
from numpy.lib.introspect import opt_func_info
from scipy.sparse import issparse

from .._utils.matrices import dense
from .._utils.typing import Array
from .dual import DualModel
from .kernels import blocks
from .rows import BaseRows

# With fewer kernel values, or more classes, `DualModel.margins` is as quick.
MIN_CELLS = 50_000
MAX_CLASSES = 32
# If the bound may well be as wide as the margin, it would clear too few rows.
MAX_TYPICAL_ERROR = 1.0

CHUNK_SIZE = 128
MAX_EXP_ULPS = 8  # NumPy's own tests allow 3.
# While errors in the exponent stay below the first, the second covers all terms of
# higher order, and the rounding of the bound itself.
MAX_DRIFT = 0.01
HEADROOM = 1.05
# Smaller kernel values are raised to this, as underflow is slow.
MIN_KERNEL = 2.0**-100

_ROUNDOFF = 2.0**-24
_SUM_ERROR = (CHUNK_SIZE + 2 * MAX_EXP_ULPS + 1) * _ROUNDOFF
_TILE_CELLS = 2**17  # 512 KiB


def least_margins(svm: DualModel, rows: BaseRows, slacks: Array) -> Array:
    """Compute each row's least margin, precisely enough to compare it with 1 - tol.

    Parameters
    ----------
    svm : DualModel
        A classifier.
    rows : BaseRows
        Rows whose labels are among its classes.
    slacks : ndarray of shape (n_rows, n_classes)
        What to subtract from each margin first.

    Returns
    -------
    margins : ndarray of shape (n_rows,)
        On the same side of 1 - tol as the true values. One that is far above it may be
        a lower bound, and one that is far below it an estimate.
    """
    margins, errors = estimate_margins(svm, rows)
    least: Array = (margins - slacks).min(axis=1)
    threshold = 1 - svm.params.tol
    doubtful = np.flatnonzero(np.abs(least - threshold) < errors)
    least -= errors * (least > threshold)
    if len(doubtful):
        least[doubtful] = (svm.margins(rows[doubtful]) - slacks[doubtful]).min(axis=1)
    return least


def estimate_margins(svm: DualModel, rows: BaseRows) -> tuple[Array, Array]:
    """Estimate `svm.margins(rows)`, or compute it where that is as quick.

    Parameters
    ----------
    svm : DualModel
        A classifier.
    rows : BaseRows
        Rows whose labels are among its classes.

    Returns
    -------
    margins : ndarray of shape (n_rows, n_classes)
    errors : ndarray of shape (n_rows,)
        The most by which a row's margins can be off. It is zero for a row that was
        computed in double precision.
    """
    codes = rows.y.codes_in(svm.classes)
    model = _single_model(svm, codes)
    if model is None:
        return svm.margins(rows), np.zeros(len(rows))
    # With the rows along the last axis, operations over a few classes are quick.
    margins = np.empty((len(svm.classes), len(rows)))
    errors = np.empty(len(rows))
    width = max(CHUNK_SIZE, svm.n_features)
    for block in blocks(len(rows), width, _TILE_CELLS):
        margins[:, block], errors[block] = model.margins(rows.X[block], codes[block])
    remote = np.flatnonzero(np.isinf(errors))
    if len(remote):
        margins[:, remote] = svm.margins(rows[remote]).T
        errors[remote] = 0
    return margins.T, errors


def _single_model(svm: DualModel, codes: Array) -> "_SingleModel | None":
    """Return the model in single precision, if that serves rows of these classes."""
    if svm.params.kernel != "rbf" or issparse(svm.rows.X):
        return None
    if len(codes) * len(svm.rows) < MIN_CELLS or len(svm.classes) > MAX_CLASSES:
        return None
    if (codes < 0).any():
        return None
    with np.errstate(over="ignore", invalid="ignore"):
        model = _SingleModel(svm)
    return model if model.is_useful else None


def _quickest_exponential() -> tuple[np.ufunc, float]:
    """Return an exponential function for single precision, and the log of its base."""
    # exp2 takes half the time of exp, but only on processors where it is vectorised.
    targets = opt_func_info("^exp2$").get("exp2", {}).get("ff", {})
    if targets.get("current", "baseline").startswith("baseline"):
        return np.exp, 1.0
    return np.exp2, float(np.log(2))


_POWER, _LOG_BASE = _quickest_exponential()


class _SingleModel:
    """A classifier with the rbf kernel and dense vectors, in single precision.

    A point's *drift* is its part of the bound on the error in an exponent.

    Attributes
    ----------
    is_useful : bool
        Whether the bound holds for these vectors, and is narrow enough to be of use.
    """

    def __init__(self, svm: DualModel) -> None:
        self._intercept = svm.intercept
        self._counts = svm.rows.y.among(svm.classes).counts
        self._centre = np.ones(len(svm.rows)) @ svm.rows.X / len(svm.rows)
        self._scale = np.sqrt(float(svm.params.gamma) / _LOG_BASE)
        self._drift_per_square = 2 * (svm.n_features + 4) * _ROUNDOFF * _LOG_BASE

        vectors, squares = self._scaled(svm.rows.X)
        self._radius = np.sqrt(squares.max())
        terms = [2 * vectors, -np.ones_like(squares), -squares]
        self._vectors = np.vstack(terms, dtype=np.float32).T

        # Two further sums, beside those for each class, give the bound.
        alpha = np.ascontiguousarray(svm.alpha.T)
        sizes = np.abs(alpha).max(axis=0)
        drifts = self._drift_per_square * squares
        term_errors = sizes * (_SUM_ERROR + drifts)
        self._factors = np.vstack([alpha, sizes, term_errors], dtype=np.float32)
        # This covers the raised kernel values, and any underflow.
        self._least_error = 2 * MIN_KERNEL * (sizes.sum() + len(sizes))

        typical_error = term_errors.sum() + sizes @ drifts
        self.is_useful = drifts.max() < MAX_DRIFT and typical_error < MAX_TYPICAL_ERROR

    def margins(self, X: Array, codes: Array) -> tuple[Array, Array]:
        """Return margins of shape (n_classes, n_rows), and each row's bound.

        The bound is infinite for a row that is too remote to have one.
        """
        with np.errstate(over="ignore", invalid="ignore"):
            points, squares = self._scaled(X)
            drifts = self._drift_per_square * squares
            terms = np.vstack([points, squares, np.ones(len(X))], dtype=np.float32)
        is_remote = ~(drifts < MAX_DRIFT)
        terms[:, is_remote] = 0
        drifts[is_remote] = 0

        margins = self._intercept.T.take(codes, axis=1)
        errors = np.full(len(X), self._least_error)
        own_cells = codes * len(X) + np.arange(len(X))
        for code, sums in enumerate(self._sums_by_class(terms)):
            margins += sums[:-2] * (codes == code)
            margins[code] -= sums.take(own_cells)
            errors += drifts * sums[-2] + sums[-1]
        margins.put(own_cells, np.inf)
        errors[is_remote] = np.inf
        return margins, HEADROOM * errors

    def _scaled(self, X: Array) -> tuple[Array, Array]:
        """Return centred and scaled rows as columns, and their squared lengths."""
        points = np.subtract(dense(X).T, self._centre[:, None], order="C")
        points *= self._scale
        return points, np.einsum("ij,ij->j", points, points)

    def _sums_by_class(self, terms: Array) -> Iterator[Array]:
        """Yield, for each class, the factors' products with its vectors' kernel."""
        min_exponent = np.float32(np.log(MIN_KERNEL) / _LOG_BASE)
        reach = np.sqrt(terms[-2].max()) + self._radius
        may_underflow = reach**2 > -min_exponent
        ends = np.cumsum(self._counts).tolist()
        for first, end in zip([0, *ends], ends, strict=False):
            sums = np.zeros((len(self._factors), terms.shape[1]))
            for start in range(first, end, CHUNK_SIZE):
                chunk = slice(start, min(start + CHUNK_SIZE, end))
                exponents = self._vectors[chunk] @ terms
                if may_underflow:
                    exponents.clip(min_exponent, 0, out=exponents)
                sums += self._factors[:, chunk] @ _POWER(exponents, out=exponents)
            yield sums
