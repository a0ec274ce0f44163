"""A fitted one-vs-one SVM, evaluated by blocked matrix products."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from .._protocol.message import (
    FLOATS,
    MalformedError,
    Message,
    compose,
    take,
    take_text,
)
from .._utils.typing import Array
from .params import Params
from .rows import Rows

# Kernel values held at once: 512 KiB, to stay in the processor's cache. But a product
# with few rows is slow, so against many vectors a block grows, up to 32 MiB.
BLOCK_CELLS, MAX_BLOCK_CELLS, MIN_BLOCK_ROWS = 2**16, 2**22, 96


@dataclass(frozen=True)
class Machine:
    """The solution of an SVM problem.

    The decision value of class a against class b, positive where a wins, is

        sum(alpha[i, b] * k(x, X[i]) for rows i of class a)
        - sum(alpha[i, a] * k(x, X[i]) for rows i of class b) + intercept[a, b]

    `rows` are the support vectors and the few others that a refit needs in order
    to find the same solution. Their weights include the class weights.
    """

    params: Params  # with gamma as a number
    classes: Array  # (n_classes,), sorted
    rows: Rows  # sorted by class
    alpha: Array  # (n_rows, n_classes), zero in a row's own class
    intercept: Array  # (n_classes, n_classes), antisymmetric

    @property
    def n_features(self) -> int:
        return int(self.rows.X.shape[1])

    @property
    def support(self) -> Rows:
        """The rows that have a coefficient."""
        return self.rows[np.asarray(self.alpha.any(axis=1))]

    def margins(self, rows: Rows) -> Array:
        """Return each row's margin against each class; infinite against its own."""
        codes = rows.y.codes_in(self.classes)
        margins = self.intercept[codes]
        for block, pulls in self._pulls(rows.X):
            own, index = codes[block], np.arange(pulls.shape[1])
            margins[block] += pulls[own, index] - pulls[:, index, own].T
        margins[np.arange(len(rows)), codes] = np.inf
        return margins

    def _pulls(self, X: Array) -> Iterator[tuple[slice, Array]]:
        """Yield each block's place in `X`, and the sums in its decision values.

        Entry [a, i, b] is that of class a's vectors, for row i, against class b.
        """
        n_classes = len(self.classes)
        edges = [0, *np.cumsum(self.rows.y.present().counts).tolist()]
        kernel = kernel_against(self.rows.X, self.params)
        for block in blocks(len(X), max(len(self.rows), n_classes**2)):
            gram = kernel(X[block])
            pulls = np.empty((n_classes, len(gram), n_classes))
            for pull, (start, end) in zip(pulls, pairwise(edges), strict=True):
                np.matmul(gram[:, start:end], self.alpha[start:end], out=pull)
            yield block, pulls

    def _reduced(self, X: Array, reduce: Callable[[Array], Array]) -> Array:
        """Keep what `reduce` makes of decision values by row, class and class."""
        return np.concatenate(
            [
                reduce(
                    pulls.transpose(1, 0, 2) - pulls.transpose(1, 2, 0) + self.intercept
                )
                for _, pulls in self._pulls(X)
            ]
        )

    def predict_codes(self, X: Array) -> Array:
        """Return the index of each row's class, with ties broken as `SVC` does."""
        breaks_ties = self.params.break_ties and len(self.classes) > 2
        score = _ovr_scores if breaks_ties else _votes
        return self._reduced(X, lambda values: score(values).argmax(axis=1))

    def decision_function(self, X: Array) -> Array:
        """Return decision values with the shape and signs of `SVC`'s."""
        if len(self.classes) == 2:
            return self._reduced(X, lambda values: values[:, 1, 0].copy())
        if self.params.decision_function_shape == "ovr":
            return self._reduced(X, _ovr_scores)
        first, second = np.triu_indices(len(self.classes), 1)
        return self._reduced(X, lambda values: values[:, first, second])

    def to_message(self) -> Message:
        return self.rows.to_message() | compose(
            params=self.params.to_json(), alpha=self.alpha, intercept=self.intercept
        )

    @classmethod
    def from_message(cls, message: Message) -> "Machine":
        rows = Rows.from_message(message)
        classes = rows.y.classes
        if len(classes) < 2 or (np.diff(rows.y.codes) < 0).any():
            raise MalformedError("'labels' must hold two or more classes, in order")
        return cls(
            Params.from_json(take_text(message, "params")),
            classes,
            rows,
            take(message, "alpha", FLOATS, len(rows), len(classes)),
            take(message, "intercept", FLOATS, len(classes), len(classes)),
        )


def blocks(n_rows: int, width: int) -> Iterator[slice]:
    """Split rows for work on `width` values each. Even no rows make one block."""
    step = max(1, BLOCK_CELLS // width, min(MIN_BLOCK_ROWS, MAX_BLOCK_CELLS // width))
    return (slice(start, start + step) for start in range(0, max(n_rows, 1), step))


def kernel_against(vectors: Array, params: Params) -> Callable[[Array], Array]:
    """Return the function that gives the kernel between its rows and `vectors`."""
    gamma = float(params.gamma)
    if params.kernel == "linear":
        return lambda X: X @ vectors.T
    if params.kernel == "poly":
        return lambda X: (gamma * X @ vectors.T + params.coef0) ** params.degree
    if params.kernel == "sigmoid":
        return lambda X: np.tanh(gamma * X @ vectors.T + params.coef0)

    # One product gives -gamma * (|x|² - 2 x·v + |v|²). Centring keeps the three
    # terms from cancelling when the data lie far from the origin.
    centre = vectors.mean(axis=0)
    V = vectors - centre
    right = np.empty((V.shape[1] + 2, len(V)))
    np.multiply(V.T, 2 * gamma, out=right[:-2])
    right[-2], right[-1] = -gamma, -gamma * np.einsum("ij,ij->i", V, V)

    def rbf(X: Array) -> Array:
        left = np.ones((len(X), len(right)))
        X = np.subtract(X, centre, out=left[:, :-2])
        left[:, -2] = np.einsum("ij,ij->i", X, X)
        gram: Array = left @ right
        return np.exp(gram, out=gram)

    return rbf


def _votes(values: Array, draw_to_later: bool = True) -> Array:
    """Count each class's wins. In LIBSVM's `predict`, the later class wins a draw."""
    is_later = np.tri(values.shape[1], k=-1, dtype=bool)
    wins_draw = is_later if draw_to_later else is_later.T
    return np.asarray(((values > 0) | ((values == 0) & wins_draw)).sum(axis=2))


def _ovr_scores(values: Array) -> Array:
    """Add to the votes a confidence below 1/3 in size, which can only break ties."""
    confidence, votes = values.sum(axis=2), _votes(values, draw_to_later=False)
    return np.asarray(votes + confidence / (3 * (np.abs(confidence) + 1)))
