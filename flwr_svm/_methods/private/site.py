"""The site half: sums in which no row can weigh much.

Each row's term is a function of that row and the request alone, and is cut to its
bound last of all. So whatever a server puts in a request, adding or removing a row
moves a sum by at most the sensitivity stated here.
"""

from collections.abc import Callable, Iterator

import numpy as np

from ..._metrics.bins import Bins
from ..._protocol.message import (
    FLOATS,
    LABELS,
    MalformedError,
    Message,
    take,
    take_counts,
    take_text,
)
from ..._protocol.replies import NoisySumsReply
from ..._svm.kernels import BLOCK_CELLS
from ..._svm.losses import hinge
from ..._svm.primal import Scaling
from ..._svm.rows import Rows
from ..._utils.typing import Array

# The stage that sums residuals, against the gradient. Ledgers and checkpoints hold this
# word, so it cannot change.
GRADIENT = "pull"
N_BINS = 16  # for probabilities; each bin adds noise


def answer(rows: Rows, request: Message) -> NoisySumsReply:
    """Return the true sums for a request.

    `rows.y` has the request's classes. A row of none has no copies, and takes as much
    work as any other, so that the time does not count the rows of a class.
    """
    stage = take_text(request, "stage")
    scaling = Scaling.from_message(request)
    n_classes, d = len(take(request, "classes", LABELS, None)), len(scaling.centre)
    X, codes, counted = rows.X, rows.y.codes, rows.multiplicity
    with np.errstate(all="ignore"):
        if stage == "centre":
            counts = np.bincount(codes, counted, n_classes).astype(np.float64)
            total = sum(
                counted[block] @ np.clip(Z, -1, 1)
                for block, Z in _blocks(X, scaling, d)
            )
            sums = {"counts": (counts, 1.0), "total": (total, np.sqrt(d))}
        elif stage == "spread":
            spread = sum(
                counted[block] @ (np.minimum(np.abs(Z), 1) - 0.5)
                for block, Z in _blocks(X, scaling, d)
            )
            sums = {"spread": (spread, np.sqrt(d) / 2)}
        elif stage == "calibration":
            sums = {
                stage: (
                    _histograms(rows, request),
                    1.0 if n_classes == 2 else np.sqrt(2),
                )
            }
        else:
            sums = {stage: (_model_sum(stage, rows, request), 1.0)}
    return NoisySumsReply(
        {name: np.asarray(values) for name, (values, _) in sums.items()},
        [float(sensitivity) for _, sensitivity in sums.values()],
        take(request, "costs", FLOATS, len(sums)),
    )


def fold_triangle(matrix: Array) -> Array:
    """Return a symmetric matrix's upper triangle, as a vector of the same length."""
    first, second = np.triu_indices(len(matrix))
    return np.asarray(matrix[first, second] * np.where(first == second, 1, np.sqrt(2)))


def unfold_triangle(vector: Array, size: int) -> Array:
    first, second = np.triu_indices(size)
    matrix = np.zeros((size, size))
    matrix[first, second] = matrix[second, first] = vector / np.where(
        first == second, 1, np.sqrt(2)
    )
    return matrix


def n_leading(request: Message) -> int:
    """Return how many features, from the last, the Gram matrix covers."""
    size: int = request["basis"].shape[1]
    if "n_leading" not in request:
        return size
    return min(size, int(take_counts(request, "n_leading", least=1)))


def _model_sum(stage: str, rows: Rows, request: Message) -> Array:
    """Sum the outer products of unit features with themselves, or with residuals."""
    scaling = Scaling.from_message(request)
    X, codes, d = rows.X, rows.y.codes, len(scaling.centre)
    weights = np.clip(take(request, "class_weights", FLOATS, len(rows.y.classes)), 0, 1)
    factors = weights[codes] * rows.multiplicity
    landmarks = take(request, "landmarks", FLOATS, None, d)
    gamma = float(take(request, "gamma", FLOATS))
    basis = take(request, "basis", FLOATS, (len(landmarks) or d) + 1, None)
    if stage == "gram":
        size = n_leading(request)
        total = np.zeros((size, size))
    elif stage == GRADIENT:
        W = take(request, "W", FLOATS, basis.shape[1], len(weights))
        total, to_scores = np.zeros_like(W), _Product(W)
    else:
        raise MalformedError("it names no known stage")
    terms, to_features = _terms(landmarks, gamma), _Product(basis)
    for block, Z in _blocks(X, scaling, max(d, *basis.shape, len(weights))):
        features = _cut(to_features(terms(Z)), 0)
        if stage == "gram":
            other = features = features[:, -size:]  # A part is no longer than 1.
        else:
            other = _cut(hinge(to_scores(features), codes[block])[1], 1)
        total += features.T @ (factors[block, None] * other)
    return fold_triangle(total) if stage == "gram" else total


def _histograms(rows: Rows, request: Message) -> Array:
    """Count decision values by bin: those of a row's own class, and of the others.

    A row adds one to a single bin or, with several classes, one to its own class's
    histogram and one in all to the others'.
    """
    scaling, n_classes = Scaling.from_message(request), len(rows.y.classes)
    landmarks = take(request, "landmarks", FLOATS, None, d := len(scaling.centre))
    gamma = float(take(request, "gamma", FLOATS))
    coef = take(request, "coef", FLOATS, (len(landmarks) or d) + 1, n_classes)
    grid, total = Bins(n_classes, False, N_BINS), np.zeros((2, N_BINS))
    terms, to_values = _terms(landmarks, gamma), _Product(coef)
    for block, Z in _blocks(rows.X, scaling, max(d, *coef.shape)):
        values = to_values(terms(Z)) / np.sqrt(2)
        is_own = rows.y.codes[block, None] == np.arange(n_classes)
        if n_classes == 2:
            values, is_own = np.diff(values), is_own[:, 1:]
        shares = rows.multiplicity[block, None] / np.where(is_own, 1, n_classes - 1)
        np.add.at(total, (is_own.astype(np.int64), grid.bins(values)), shares)
    return total


def _terms(landmarks: Array, gamma: float) -> Callable[[Array], Array]:
    """Return the map from rows to their kernel values, followed by a 1."""
    to_landmarks, squares = _Product(landmarks.T), (landmarks**2).sum(axis=1)

    def terms(Z: Array) -> Array:
        if len(landmarks):
            distances = np.add.outer((Z * Z).sum(axis=1), squares)
            distances -= 2 * to_landmarks(Z)
            Z = np.exp(-gamma * distances)
        return np.column_stack([Z, np.ones(len(Z))])

    return terms


def _blocks(X: Array, scaling: Scaling, width: int) -> Iterator[tuple[slice, Array]]:
    step = max(1, BLOCK_CELLS // max(1, width))
    for start in range(0, max(len(X), 1), step):
        block = slice(start, start + step)
        yield block, scaling(np.ascontiguousarray(X[block]))


def _cut(vectors: Array, shortest: float) -> Array:
    """Scale each row longer than `shortest` to length 1; zero any that is extreme."""
    return _divided(vectors, np.maximum(_lengths(vectors), shortest))


class _Product:
    """Multiplies rows by a matrix, so that a row's result is the same wherever it is.

    BLAS rounds differently in different parts of a block. A server could send values
    that magnify this, and one added row would then change the terms of all that it
    displaces. Integer vectors no longer than 2²⁶ multiply without any rounding.
    """

    def __init__(self, matrix: Array) -> None:
        self._columns, self._scales = _as_integers(np.ascontiguousarray(matrix.T))

    def __call__(self, vectors: Array) -> Array:
        rows, scales = _as_integers(vectors)
        product: Array = rows @ self._columns.T
        product *= scales
        product *= self._scales.T
        return product


def _as_integers(vectors: Array) -> tuple[Array, Array]:
    """Split each row into whole numbers, and the size of their unit."""
    scales = _lengths(vectors) / 2.0**26
    integers = _divided(vectors, scales)
    return np.trunc(integers, out=integers), scales


def _divided(vectors: Array, lengths: Array) -> Array:
    """Zero the rows whose length is NaN, or may have lost to overflow or underflow."""
    is_sound = (lengths > 1e-140) & (lengths < 1e140)
    return np.where(is_sound, vectors * (1 / lengths), 0.0)


def _lengths(vectors: Array) -> Array:
    return np.asarray(np.sqrt((vectors * vectors).sum(axis=1, keepdims=True)))
