"""The model of "exact" and "pooling": support vectors and their coefficients."""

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
    dense_width,
    filled_columns,
    is_wide,
    narrowed,
    widened,
)
from .._utils.typing import Array
from .kernels import blocks, kernel_against, kernel_product
from .params import CLASSIFICATION, Params
from .rows import BaseRows, WeightedRows

# The number of rows from which the spread of the decision values is estimated.
N_PROBES = 128
# Margins are computed a class at a time if there are at least so many classes, and
# more than so many kernel values for each.
MIN_CLASSES = 4
MIN_CLASS_CELLS = 20_000


@dataclass(frozen=True)
class DualModel:
    """The solution of an SVM problem.

    The decision value of class a against class b, positive where a wins, is

        sum(alpha[i, b] * k(x, X[i]) for rows i of class a)
        - sum(alpha[i, a] * k(x, X[i]) for rows i of class b) + intercept[a, b]

    Attributes
    ----------
    params : Params
        The estimator's parameters, resolved.
    classes : ndarray of shape (n_classes,)
        The labels, sorted.
    rows : WeightedRows
        The support vectors, and the few other rows that a refit needs in order to find
        the same solution. They are sorted by class.
    alpha : ndarray of shape (n_rows, n_classes)
        Each row's coefficient against each class, which is zero for its own.
    intercept : ndarray of shape (n_classes, n_classes)
        The intercept of each pair. It is antisymmetric.
    """

    params: Params
    classes: Array
    rows: WeightedRows
    alpha: Array
    intercept: Array

    @property
    def n_features(self) -> int:
        return int(self.rows.X.shape[1])

    @property
    def is_support(self) -> Array:
        """Whether each of `rows` has a coefficient other than zero."""
        return np.asarray(self.alpha.any(axis=1))

    def margins(self, rows: BaseRows) -> Array:
        """Compute the decision value of each row's own class against every class.

        Parameters
        ----------
        rows : BaseRows
            Rows whose labels are among `classes`.

        Returns
        -------
        margins : ndarray of shape (n_samples, n_classes)
            Below 1 where a row lies inside the margin. Infinite against its own class.
        """
        codes = rows.y.codes_in(self.classes)
        margins = self.intercept[codes]
        if self._is_faster_by_class(codes):
            for code in np.unique(codes):
                members = np.flatnonzero(codes == code)
                margins[members] += self._margins_of_class(code, rows.X[members])
        else:
            for block, sums in self._kernel_sums(rows.X):
                own = codes[block]
                index = np.arange(len(own))
                margins[block] += sums[own, index] - sums[:, index, own].T
        margins[np.arange(len(rows)), codes] = np.inf
        return margins

    def _is_faster_by_class(self, codes: Array) -> bool:
        """Tell whether the margins of rows of these classes are worth a pass each."""
        if len(self.classes) < MIN_CLASSES or self.params.kernel == "linear":
            return False
        if (codes < 0).any():
            return False
        return len(codes) * len(self.rows) > MIN_CLASS_CELLS * len(np.unique(codes))

    def _margins_of_class(self, code: int, X: Array) -> Array:
        """Return the margins, less the intercept, of rows that are all of one class.

        That takes only the vectors in this class's pairs: few, if classes are many.
        """
        codes = self.rows.y.codes_in(self.classes)
        used = np.flatnonzero((codes == code) | (self.alpha[:, code] != 0))
        factors = self.alpha[used] * (codes[used] == code)[:, None]
        factors[np.arange(len(used)), codes[used]] = -self.alpha[used, code]
        return kernel_product(X, self.rows.X[used], factors, self.params)

    def _kernel_sums(self, X: Array) -> Iterator[tuple[slice, Array]]:
        """Yield each block of `X` as a slice, with the sums in its decision values.

        The sums have shape (n_classes, block_size, n_classes). Entry [a, i, b] is the
        sum over the vectors of class a, for row i, against class b.
        """
        n_classes = len(self.classes)
        counts = np.bincount(self.rows.y.codes_in(self.classes), minlength=n_classes)
        edges = [0, *np.cumsum(counts).tolist()]
        by_class = [slice(start, end) for start, end in pairwise(edges)]
        width = max(n_classes**2, dense_width(X))
        if (
            self.params.kernel == "linear"
            and len(self.rows) > n_classes**2
            and not is_wide(self.rows.X)
        ):
            # Adding up the vectors first leaves fewer products.
            weights = np.array(
                [self.rows.X[members].T @ self.alpha[members] for members in by_class]
            )
            for block in blocks(len(X), width):
                yield block, dense(X[block]) @ weights
            return
        kernel = kernel_against(self.rows.X, self.params)
        for block in blocks(len(X), max(len(self.rows), width)):
            gram = kernel(X[block])
            sums = np.empty((n_classes, len(gram), n_classes))
            for code, members in enumerate(by_class):
                np.matmul(gram[:, members], self.alpha[members], out=sums[code])
            yield block, sums

    def _reduce_pairwise(self, X: Array, reduce: Callable[[Array], Array]) -> Array:
        """Apply `reduce` to each block's decision values, and concatenate the results.

        It is given an array of shape (block_size, n_classes, n_classes), whose entry
        [i, a, b] is the value of class a against class b for row i.
        """
        results = []
        for _, sums in self._kernel_sums(X):
            values = sums.transpose(1, 0, 2) - sums.transpose(1, 2, 0) + self.intercept
            results.append(reduce(values))
        return np.concatenate(results)

    def _winners(self, values: Array) -> Array:
        """Return the class index that pairwise values elect, as `SVC.predict` does."""
        if self.params.break_ties and len(self.classes) > 2:
            return np.asarray(_ovr_scores(values).argmax(axis=1))
        return np.asarray(_votes(values).argmax(axis=1))

    def predict_codes(self, X: Array) -> Array:
        """Return each row's predicted class index, of shape (n_samples,)."""
        return self._reduce_pairwise(X, self._winners)

    def predict_with_values(self, X: Array) -> tuple[Array, Array]:
        """Compute predictions and one-against-the-rest values, in one pass.

        Parameters
        ----------
        X : {ndarray, SparseRows} of shape (n_samples, n_features)
            The rows.

        Returns
        -------
        codes : ndarray of shape (n_samples,)
            The result of `predict_codes`.
        values : ndarray of shape (n_samples, n_columns)
            A column for each of three or more classes. With two there is one column,
            positive for the second.
        """

        def codes_and_values(pairwise_values: Array) -> Array:
            if len(self.classes) == 2:
                values = pairwise_values[:, 1, :1]
            else:
                values = _ovr_scores(pairwise_values)
            return np.column_stack([self._winners(pairwise_values), values])

        result = self._reduce_pairwise(X, codes_and_values)
        return result[:, 0].astype(np.int64), result[:, 1:]

    def typical_values(self) -> Array:
        """Return the decision values of a sample of the model's own rows."""
        index = np.linspace(0, len(self.rows) - 1, min(N_PROBES, len(self.rows)))
        return self.predict_with_values(self.rows.X[index.astype(np.int64)])[1]

    def decision_function(self, X: Array) -> Array:
        """Return decision values with the shape and signs of `SVC`'s."""
        if len(self.classes) == 2:
            return self._reduce_pairwise(X, lambda values: values[:, 1, 0].copy())
        if self.params.decision_function_shape == "ovr":
            return self._reduce_pairwise(X, _ovr_scores)
        first, second = np.triu_indices(len(self.classes), 1)
        return self._reduce_pairwise(X, lambda values: values[:, first, second])

    def pair_coefficients(self) -> Array:
        """Return each row's signed coefficient in each pair's decision value.

        The result is sparse, of shape (n_pairs, n_rows).
        """
        codes = self.rows.y.codes_in(self.classes)
        pairs = np.triu_indices(len(self.classes), 1)
        n_pairs = len(pairs[0])
        pair_index = np.zeros_like(self.intercept, np.int64)
        pair_index[pairs] = np.arange(n_pairs)

        row, other = np.nonzero(self.alpha)
        first, second = np.sort([codes[row], other], axis=0)
        values = self.alpha[row, other] * np.sign(other - codes[row])
        coordinates = (pair_index[first, second], row)
        result: Array = SparseRows((values, coordinates), (n_pairs, len(codes)))
        return result

    def weights(self) -> Array:
        """Return a linear model's weights, of shape (n_pairs, n_features)."""
        X = self.rows.X
        if not issparse(X):
            return np.asarray(self.pair_coefficients() @ X)
        columns = filled_columns(X)
        weights = self.pair_coefficients() @ narrowed(X, columns)
        return widened(weights, columns, self.n_features)

    def shortened(self) -> "DualModel":
        """Return the same function in fewer rows, where the kernel is linear.

        Each pair's weight vector then takes the place of the support vectors.
        """
        first, second = np.triu_indices(len(self.classes), 1)
        if self.params.kernel != "linear" or len(first) >= len(self.rows):
            return self
        # The last class is first in no pair, so it gets a row with no coefficient.
        index = np.append(np.arange(len(first)), 0)
        codes = np.append(first, second[-1])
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
        """Check and read a model, as a `DualRegressor` if its task has no classes."""
        rows = WeightedRows.from_message(message)
        classes = rows.y.classes
        params = Params.from_json(take_text(message, "params"))
        is_sorted = (np.diff(rows.y.codes) >= 0).all()
        if not (params.allows_n_classes(len(classes)) and is_sorted):
            raise MalformedError("'labels' must hold the model's classes, in order")
        model_class = DualModel if params.task == CLASSIFICATION else DualRegressor
        return model_class(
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
        """Return the function's values, of shape (n_samples,)."""
        values = [sums[0, :, 0] for _, sums in self._kernel_sums(X)]
        return np.asarray(np.concatenate(values) + self.intercept[0, 0])

    def predict_with_values(self, X: Array) -> tuple[Array, Array]:
        return np.zeros(len(X), np.int64), self.decision_function(X)[:, None]

    def residuals(self, rows: BaseRows) -> Array:
        """Return each row's target (0 in novelty detection) less the model's value."""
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


def libsvm_sign(n_classes: int) -> float:
    """Return the factor between LIBSVM's coefficients and scikit-learn's attributes."""
    return -1.0 if n_classes == 2 else 1.0


def other_classes(codes: Array, n_classes: int) -> Array:
    """List, for each row, the class indices other than its own.

    Parameters
    ----------
    codes : ndarray of shape (n_rows,)
        Each row's class index.
    n_classes : int
        The number of classes.

    Returns
    -------
    others : ndarray of shape (n_rows, n_classes - 1)
        In ascending order, which is that of the rows of scikit-learn's `dual_coef_`.
    """
    ranks = np.arange(n_classes - 1)
    return np.asarray(ranks + (ranks >= codes[:, None]))


def _votes(values: Array, draw_to_later: bool = True) -> Array:
    """Count each class's wins. In LIBSVM's `predict`, the later class wins a draw."""
    is_later = np.tri(values.shape[1], k=-1, dtype=bool)
    wins_draw = is_later if draw_to_later else is_later.T
    return np.asarray(((values > 0) | ((values == 0) & wins_draw)).sum(axis=2))


def _ovr_scores(values: Array) -> Array:
    """Return `SVC`'s one-against-the-rest values, of shape (n_samples, n_classes).

    They are the votes plus a confidence below 1/3 in size, which can only break ties.
    """
    votes = _votes(values, draw_to_later=False)
    confidence = values.sum(axis=2)
    return np.asarray(votes + confidence / (3 * (np.abs(confidence) + 1)))
