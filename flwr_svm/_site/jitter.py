"""Light noise on the rows themselves, for sums that could single one out.

If one row alone fills a column, that column's products with the others are the row. A
narrow kernel locates the rows of a small table, and so do many histograms of their
scores. From jittered rows, each gives only the jittered row, however often it is asked
for. Like the noise on sums, this is no formal guarantee.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import cholesky

from .._federation.dataset import Dataset
from .._preprocessing.preprocessor import Preprocessor
from .._protocol.message import digest
from .._svm.kernels import blocks
from .._utils.matrices import dense
from .._utils.typing import Array
from .light_noise import standard_normal

USUAL_SCORE = 3.0  # A row with a larger z-score gets more, in proportion.
MAX_SHAPED_COLUMNS = 2048  # With more, each column's noise is independent.
MIN_ROWS = 5
RIDGE = 1e-8


class Jitter:
    """Adds Gaussian noise whose covariance is a share of the site's own.

    Correlations thus survive (Kim, 1986). A row gets the same noise in every query
    that asks for the same size.

    Parameters
    ----------
    dataset : Dataset
    preprocessor : Preprocessor or None
    """

    def __init__(self, dataset: Dataset, preprocessor: Preprocessor | None) -> None:
        self._dataset = dataset
        self._preprocessor = preprocessor

    def __call__(self, X: Array, size: float, scale: Array) -> Array:
        """Jitter some of the site's preprocessed rows.

        Parameters
        ----------
        X : {ndarray, SparseRows} of shape (n_rows, n_features)
        size : float
            The noise's deviation, as a share of the spread of the site's rows.
        scale : ndarray of shape (n_features,)
            The spread to assume if the site has too few rows to have one.

        Returns
        -------
        jittered : {ndarray, SparseRows} of shape (n_rows, n_features)
        """
        if not size or not len(X):
            return X
        X = dense(X)
        key = digest(self._dataset.digest, f"jitter {size:.6g}")
        seeds = [digest(key, row.tobytes()) for row in X]
        noise = standard_normal(seeds, X.shape[1])
        if len(self._dataset) < MIN_ROWS:
            return np.asarray(X + size * noise * scale)
        if X.shape[1] <= MAX_SHAPED_COLUMNS:
            noise = noise @ self._correlation_root
        largest = np.abs(self._scores(X)).max(axis=1, keepdims=True)
        sizes = size * np.maximum(1, largest / USUAL_SCORE)
        return np.asarray(X + sizes * noise * self._deviations)

    def _blocks(self) -> list[Array]:
        X = self._dataset.rows(self._preprocessor, is_distinct=False).X
        return [X[block] for block in blocks(*X.shape)]

    @cached_property
    def _means(self) -> Array:
        total = sum(dense(X).sum(axis=0) for X in self._blocks())
        return np.asarray(total / len(self._dataset))

    @cached_property
    def _deviations(self) -> Array:
        total = sum(((dense(X) - self._means) ** 2).sum(axis=0) for X in self._blocks())
        return np.asarray(np.sqrt(total / len(self._dataset)))

    @cached_property
    def _correlation_root(self) -> Array:
        total = sum(Z.T @ Z for Z in map(self._scores, self._blocks()))
        correlations = np.asarray(total / len(self._dataset))
        np.fill_diagonal(correlations, 1 + RIDGE)
        return np.asarray(cholesky(correlations))

    def _scores(self, X: Array) -> Array:
        scales = np.where(self._deviations > 0, self._deviations, 1)
        return np.asarray((dense(X) - self._means) / scales)
