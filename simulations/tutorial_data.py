"""The data and noise settings of Sherpa.ai's tutorial on federated kernel SVMs."""

from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split

from flwr_svm.sensitivity import (
    sample_sensitivity,
    support_vector_distance,
    variance_sensitivity,
)

EPSILON = DELTA = 0.9


def make_rows(n_rows, class_sep, seed):
    return make_classification(
        n_samples=n_rows,
        n_features=2,
        n_redundant=0,
        n_classes=3,
        n_clusters_per_class=1,
        flip_y=0.1,
        class_sep=class_sep,
        random_state=seed,
    )


def load(seed):
    """Return 8,000 shuffled training rows and 2,000 test rows: X, X_test, y, y_test."""
    return train_test_split(
        *make_rows(10_000, 0.5, seed), test_size=0.2, random_state=seed
    )


def sensitivities(estimator, seed):
    """Return the sampled estimate and the variances, from 400 rows that no site has."""
    X, y = make_rows(400, 0.1, seed)

    def query(X, y):
        return clone(estimator).fit(X, y).support_vectors_

    sampled = sample_sensitivity(
        query, support_vector_distance, X, y, n=200, m=100, random_state=seed
    )
    return sampled, variance_sensitivity(X)
