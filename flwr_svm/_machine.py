"""A fitted one-vs-one SVM, evaluated by blocked matrix products."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ._message import FLOATS, MalformedError, Message, compose, take, take_text
from ._params import Params
from ._rows import Rows
from ._typing import Array

# Kernel values held at once: 4 MiB, whatever the number of rows.
BLOCK_CELLS = 2**19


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

    def pair_values(self, X: Array, reduce: Callable[[Array, slice], Array]) -> Array:
        """Compute decision values block by block, keeping what `reduce` makes of them.

        `reduce` gets an array of shape (block size, n_classes, n_classes) and the
        block's place in `X`.
        """
        n_classes = len(self.classes)
        edges = [*np.searchsorted(self.rows.y, self.classes), len(self.rows)]
        kernel = kernel_against(self.rows.X, self.params)
        step = max(1, BLOCK_CELLS // max(len(self.rows), n_classes**2))
        results = []
        for start in range(0, max(len(X), 1), step):
            block = slice(start, start + step)
            gram = kernel(X[block])
            pull = np.empty((len(gram), n_classes, n_classes))
            for code in range(n_classes):
                own = slice(edges[code], edges[code + 1])
                pull[:, code] = gram[:, own] @ self.alpha[own]
            values = pull - pull.transpose(0, 2, 1) + self.intercept
            results.append(reduce(values, block))
        return np.concatenate(results)

    def margins(self, rows: Rows) -> Array:
        """Return each row's margin against each class; infinite against its own."""
        codes = np.searchsorted(self.classes, rows.y)
        margins = self.pair_values(
            rows.X, lambda values, block: values[np.arange(len(values)), codes[block]]
        )
        margins[np.arange(len(rows)), codes] = np.inf
        return margins

    def predict_codes(self, X: Array) -> Array:
        """Return the index of each row's class, with ties broken as `SVC` does."""
        score = _ovr_scores if self.params.break_ties else _votes
        return self.pair_values(X, lambda values, _: score(values).argmax(axis=1))

    def decision_function(self, X: Array) -> Array:
        """Return decision values with the shape and signs of `SVC`'s."""
        if len(self.classes) == 2:
            return self.pair_values(X, lambda values, _: values[:, 1, 0].copy())
        if self.params.decision_function_shape == "ovr":
            return self.pair_values(X, lambda values, _: _ovr_scores(values))
        first, second = np.triu_indices(len(self.classes), 1)
        return self.pair_values(X, lambda values, _: values[:, first, second])

    def to_message(self) -> Message:
        return self.rows.to_message() | compose(
            params=self.params.to_json(), alpha=self.alpha, intercept=self.intercept
        )

    @classmethod
    def from_message(cls, message: Message) -> "Machine":
        rows = Rows.from_message(message)
        classes = np.unique(rows.y)
        if len(classes) < 2 or (rows.y[1:] < rows.y[:-1]).any():
            raise MalformedError("'labels' must hold two or more classes, in order")
        return cls(
            Params.from_json(take_text(message, "params")),
            classes,
            rows,
            take(message, "alpha", FLOATS, len(rows), len(classes)),
            take(message, "intercept", FLOATS, len(classes), len(classes)),
        )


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
    right = gamma * np.column_stack([2 * V, -np.ones(len(V)), -(V * V).sum(axis=1)]).T

    def rbf(X: Array) -> Array:
        X = X - centre
        gram: Array = np.column_stack([X, (X * X).sum(axis=1), np.ones(len(X))]) @ right
        return np.exp(gram, out=gram)

    return rbf


def _votes(values: Array) -> Array:
    """Count each class's wins. As in LIBSVM, a draw goes to the later class."""
    is_later = np.tri(values.shape[1], k=-1, dtype=bool)
    return np.asarray(((values > 0) | ((values == 0) & is_later)).sum(axis=2))


def _ovr_scores(values: Array) -> Array:
    """Add to the votes a confidence below 1/3 in size, which can only break ties."""
    confidence = values.sum(axis=2)
    return np.asarray(_votes(values) + confidence / (3 * (np.abs(confidence) + 1)))
