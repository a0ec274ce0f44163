"""A fitted SVM, evaluated by blocked matrix products."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.sparse import issparse

from .._protocol.message import (
    FLOATS,
    MalformedError,
    Message,
    compose,
    take,
    take_text,
)
from .._utils.labels import Labels, Values
from .._utils.matrices import (
    SparseRows,
    dense,
    filled_columns,
    is_wide,
    narrowed,
    widened,
)
from .._utils.typing import Array
from .kernels import blocks, kernel_against
from .params import CLASSIFICATION, Params
from .rows import Labelled, WeightedRows

N_PROBES = 128  # rows, from which the spread of the decision values is estimated
MIN_CLASS_CELLS = 20_000  # kernel values, from which a class is worth its own pass


@dataclass(frozen=True)
class DualModel:
    """The solution of an SVM problem.

    The decision value of class a against class b, positive where a wins, is

        sum(alpha[i, b] * k(x, X[i]) for rows i of class a)
        - sum(alpha[i, a] * k(x, X[i]) for rows i of class b) + intercept[a, b]

    `rows` are the support vectors and the few others that a refit needs in order
    to find the same solution.
    """

    params: Params  # with gamma as a number
    classes: Array  # (n_classes,), sorted
    rows: WeightedRows  # sorted by class
    alpha: Array  # (n_rows, n_classes), zero in a row's own class
    intercept: Array  # (n_classes, n_classes), antisymmetric

    @property
    def n_features(self) -> int:
        return int(self.rows.X.shape[1])

    @property
    def is_support(self) -> Array:
        return np.asarray(self.alpha.any(axis=1))

    def margins(self, rows: Labelled) -> Array:
        """Return each row's margin against each class; infinite against its own."""
        codes = rows.y.codes_in(self.classes)
        margins = self.intercept[codes]
        if self._pays_by_class(codes):
            for code in np.unique(codes):
                own = np.flatnonzero(codes == code)
                margins[own] += self._sums_for_class(code, rows.X[own])
        else:
            for block, sums in self._class_sums(rows.X):
                own, index = codes[block], np.arange(sums.shape[1])
                margins[block] += sums[own, index] - sums[:, index, own].T
        margins[np.arange(len(rows)), codes] = np.inf
        return margins

    def _pays_by_class(self, codes: Array) -> bool:
        if len(self.classes) < 4 or self.params.kernel == "linear" or (codes < 0).any():
            return False
        return len(codes) * len(self.rows) > MIN_CLASS_CELLS * len(np.unique(codes))

    def _sums_for_class(self, code: int, X: Array) -> Array:
        """Use only the vectors in this class's pairs, a small part of many classes'."""
        codes = self.rows.y.codes_in(self.classes)
        used = np.flatnonzero((codes == code) | (self.alpha[:, code] != 0))
        factors = self.alpha[used] * (codes[used] == code)[:, None]
        factors[np.arange(len(used)), codes[used]] = -self.alpha[used, code]
        kernel = kernel_against(self.rows.X[used], self.params)
        width = max(len(used), 1 if is_wide(X) else self.n_features)
        return np.vstack([kernel(X[it]) @ factors for it in blocks(len(X), width)])

    def _class_sums(self, X: Array) -> Iterator[tuple[slice, Array]]:
        """Yield each block's place in `X`, and the sums in its decision values.

        Entry [a, i, b] is that of class a's vectors, for row i, against class b.
        """
        n_classes = len(self.classes)
        counts = np.bincount(self.rows.y.codes_in(self.classes), minlength=n_classes)
        edges = [0, *np.cumsum(counts).tolist()]
        width = 1 if is_wide(X) else self.n_features  # of a row once it is dense
        if (
            self.params.kernel == "linear"
            and len(self.rows) > n_classes**2
            and not is_wide(self.rows.X)
        ):
            parts = [slice(*ends) for ends in pairwise(edges)]
            weights = np.array([self.rows.X[it].T @ self.alpha[it] for it in parts])
            for block in blocks(len(X), max(n_classes**2, width)):
                yield block, dense(X[block]) @ weights
            return
        kernel = kernel_against(self.rows.X, self.params)
        for block in blocks(len(X), max(len(self.rows), n_classes**2, width)):
            gram = kernel(X[block])
            sums = np.empty((n_classes, len(gram), n_classes))
            for part, (start, end) in zip(sums, pairwise(edges), strict=True):
                np.matmul(gram[:, start:end], self.alpha[start:end], out=part)
            yield block, sums

    def _reduced(self, X: Array, reduce: Callable[[Array], Array]) -> Array:
        """Keep what `reduce` makes of decision values by row, class and class."""
        return np.concatenate(
            [
                reduce(
                    sums.transpose(1, 0, 2) - sums.transpose(1, 2, 0) + self.intercept
                )
                for _, sums in self._class_sums(X)
            ]
        )

    def predict_codes(self, X: Array) -> Array:
        """Return the index of each row's class, with ties broken as `SVC` does."""
        breaks_ties = self.params.break_ties and len(self.classes) > 2
        score = _ovr_scores if breaks_ties else _votes
        return self._reduced(X, lambda values: score(values).argmax(axis=1))

    def predict_with_values(self, X: Array) -> tuple[Array, Array]:
        """Return `predict_codes`, and one-against-the-rest values."""
        is_binary = len(self.classes) == 2
        score = _ovr_scores if self.params.break_ties and not is_binary else _votes

        def both(values: Array) -> Array:
            own = values[:, 1, :1] if is_binary else _ovr_scores(values)
            return np.column_stack([score(values).argmax(axis=1), own])

        result = self._reduced(X, both)
        return result[:, 0].astype(np.int64), result[:, 1:]

    def typical_values(self) -> Array:
        """Return the decision values of a sample of the model's own rows."""
        places = np.linspace(0, len(self.rows) - 1, min(N_PROBES, len(self.rows)))
        return self.predict_with_values(self.rows.X[places.astype(np.int64)])[1]

    def decision_function(self, X: Array) -> Array:
        """Return decision values with the shape and signs of `SVC`'s."""
        if len(self.classes) == 2:
            return self._reduced(X, lambda values: values[:, 1, 0].copy())
        if self.params.decision_function_shape == "ovr":
            return self._reduced(X, _ovr_scores)
        first, second = np.triu_indices(len(self.classes), 1)
        return self._reduced(X, lambda values: values[:, first, second])

    def pair_coefficients(self) -> Array:
        """Return each row's factor (columns) in each pair's decision value (rows)."""
        codes = self.rows.y.codes_in(self.classes)
        row, other = np.nonzero(self.alpha)
        first, second = np.sort([codes[row], other], axis=0)
        places = np.zeros_like(self.intercept, np.int64)
        pairs = np.triu_indices(len(self.classes), 1)
        places[pairs] = np.arange(len(pairs[0]))
        values = self.alpha[row, other] * np.sign(other - codes[row])
        shape = len(pairs[0]), len(codes)
        result: Array = SparseRows((values, (places[first, second], row)), shape)
        return result

    def weights(self) -> Array:
        """Return the weights of a linear model: a row for each pair of classes."""
        X = self.rows.X
        if not issparse(X):
            return np.asarray(self.pair_coefficients() @ X)
        columns = filled_columns(X)
        weights = self.pair_coefficients() @ narrowed(X, columns)
        return widened(weights, columns, self.n_features)

    def shortened(self) -> "DualModel":
        """Return the same function, with a linear one's weights in place of rows."""
        first, second = np.triu_indices(len(self.classes), 1)
        if self.params.kernel != "linear" or len(first) >= len(self.rows):
            return self
        # One more row, of no effect, lets the last class be named.
        index, codes = np.append(np.arange(len(first)), 0), np.append(first, second[-1])
        alpha = np.zeros((len(index), len(self.classes)))
        alpha[index[:-1], second] = 1
        rows = WeightedRows(
            self.weights()[index], Labels(codes, self.classes), np.ones(len(index))
        )
        return replace(self, rows=rows, alpha=alpha)

    def to_message(self) -> Message:
        return self.rows.to_message() | compose(
            params=self.params.to_json(), alpha=self.alpha, intercept=self.intercept
        )

    @classmethod
    def from_message(cls, message: Message) -> "DualModel":
        rows = WeightedRows.from_message(message)
        classes = rows.y.classes
        params = Params.from_json(take_text(message, "params"))
        kind = DualModel if params.task == CLASSIFICATION else DualRegressor
        is_sound = len(classes) > 1 if kind is DualModel else len(classes) == 1
        if not is_sound or (np.diff(rows.y.codes) < 0).any():
            raise MalformedError("'labels' must hold the model's classes, in order")
        return kind(
            params,
            classes,
            rows,
            take(message, "alpha", FLOATS, len(rows), len(classes)),
            take(message, "intercept", FLOATS, len(classes), len(classes)),
        )


class DualRegressor(DualModel):
    """The solution of a problem without classes: regression, or novelty detection.

    Its value is sum(alpha[i, 0] * k(x, X[i])) + intercept[0, 0].
    """

    def decision_function(self, X: Array) -> Array:
        values = [sums[0, :, 0] for _, sums in self._class_sums(X)]
        return np.asarray(np.concatenate(values) + self.intercept[0, 0])

    def predict_with_values(self, X: Array) -> tuple[Array, Array]:
        return np.zeros(len(X), np.int64), self.decision_function(X)[:, None]

    def residuals(self, rows: Labelled) -> Array:
        """Return how far each row's target, or else 0, lies above the function."""
        targets = rows.y.numbers if isinstance(rows.y, Values) else 0
        return targets - self.decision_function(rows.X)

    def pair_coefficients(self) -> Array:
        result: Array = SparseRows(self.alpha.T)
        return result

    def shortened(self) -> DualModel:
        if self.params.kernel != "linear":
            return self
        rows = WeightedRows(self.weights(), Values.of(np.zeros(1)), np.ones(1))
        return replace(self, rows=rows, alpha=np.ones((1, 1)))


def _votes(values: Array, draw_to_later: bool = True) -> Array:
    """Count each class's wins. In LIBSVM's `predict`, the later class wins a draw."""
    is_later = np.tri(values.shape[1], k=-1, dtype=bool)
    wins_draw = is_later if draw_to_later else is_later.T
    return np.asarray(((values > 0) | ((values == 0) & wins_draw)).sum(axis=2))


def _ovr_scores(values: Array) -> Array:
    """Add to the votes a confidence below 1/3 in size, which can only break ties."""
    confidence, votes = values.sum(axis=2), _votes(values, draw_to_later=False)
    return np.asarray(votes + confidence / (3 * (np.abs(confidence) + 1)))
