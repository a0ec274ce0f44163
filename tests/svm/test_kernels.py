"""Kernel matrices, and fits from them, against scikit-learn's."""

import numpy as np
import pytest
from sklearn.datasets import make_classification
from sklearn.metrics.pairwise import pairwise_kernels
from sklearn.svm import SVC, NuSVC

from flwr_svm._svm.kernels import TILE_SIDE, gram_matrix
from flwr_svm._svm.params import Params
from flwr_svm._svm.rows import single_rows
from flwr_svm._svm.solver import local_support
from flwr_svm._utils.labels import Labels


@pytest.mark.parametrize("n_rows", [1, TILE_SIDE, 2 * TILE_SIDE + 3])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_a_gram_matrix_is_filled_in_whole(kernel, n_rows):
    X = np.random.default_rng(0).normal(size=(n_rows, 4))
    settings = {"gamma": 0.3, "coef0": 1.0, "degree": 3}
    gram = np.full((n_rows, n_rows), np.nan)
    gram_matrix(X, Params.from_estimator(SVC(kernel=kernel, **settings)), out=gram)
    truth = pairwise_kernels(X, metric=kernel, filter_params=True, **settings)
    np.testing.assert_allclose(gram, truth, atol=1e-12)


@pytest.mark.parametrize("kind", [SVC, NuSVC])
def test_local_support_vectors_of_many_features_are_libsvms(kind):
    X, y = make_classification(400, 20, n_informative=5, n_classes=3, random_state=0)
    estimator = kind(tol=1e-8)
    rows = single_rows(X, Labels.of(y))
    support = local_support(Params.from_estimator(estimator), rows)
    np.testing.assert_array_equal(support, estimator.fit(X, y).support_)
