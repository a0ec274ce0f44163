"""Whether cross-validation by person is true.

usage: python benchmarks/folds.py FOLDER

The folder holds phoneme.csv.gz; see `common.load`.
"""

import sys

import numpy as np
from common import load_scaled
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold, cross_val_predict
from sklearn.svm import SVC

from flwr_svm import FederatedSVC

METHODS = ("exact", "pooling", "sums")
SETTINGS = {
    "C=1": {"estimator": SVC()},
    "C=100": {"estimator": SVC(C=100)},
    "search": {"tune": {"C": [0.1, 1, 10, 100], "gamma": [0.03, 0.3]}},
}
N_TABLES = 20
N_PEOPLE = 60
N_VISITS = 4
N_SITES = 3


def visits(seed):
    """Return nearly equal rows for each person, random labels, and the people."""
    rng = np.random.default_rng(seed)
    groups = np.arange(N_PEOPLE).repeat(N_VISITS)
    X = rng.normal(size=(N_PEOPLE, 6))[groups] + rng.normal(0, 0.1, (len(groups), 6))
    return X, rng.integers(2, size=N_PEOPLE)[groups], groups


def federated(X, y, groups, method, options):
    """Return the model, cross-validated by person."""
    clf = FederatedSVC(method=method, validation="cv", random_state=0, **options)
    return clf.fit(X, y, sites=groups % N_SITES, groups=groups)


def central_auc(X, y, groups, estimator):
    """Return the AUC of scikit-learn's cross-validation by person."""
    folds = StratifiedGroupKFold(5, shuffle=True, random_state=0)
    values = cross_val_predict(
        estimator, X, y, groups=groups, cv=folds, method="decision_function"
    )
    return roc_auc_score(y, values)


def random_labels():
    """Print the mean AUC, and how many of the intervals hold the true 0.5."""
    tables = [visits(seed) for seed in range(N_TABLES)]
    for name, options in SETTINGS.items():
        for method in METHODS:
            fits = [federated(*table, method, options) for table in tables]
            scores = [clf.report_.validation["cv"] for clf in fits]
            mean = np.mean([each["roc_auc"] for each in scores])
            low, high = np.transpose([each["intervals"]["roc_auc"] for each in scores])
            n_held = np.sum((low < 0.5) & (high > 0.5))
            print(f"random labels, {name}, {method}: {mean:.3f}, {n_held} hold 0.5")


def phoneme(folder):
    """Print the cross-validated AUC beside the central one, and that on new rows."""
    X, T, y, truth = load_scaled(folder, "phoneme")
    groups = np.random.default_rng(0).permutation(len(y)) // N_VISITS
    for name in ("C=1", "C=100"):
        options = SETTINGS[name]
        print(f"phoneme, {name}, central: {central_auc(X, y, groups, **options):.3f}")
        for method in METHODS:
            clf = federated(X, y, groups, method, options)
            found = clf.report_.validation["cv"]["roc_auc"]
            new = roc_auc_score(truth, clf.decision_function(T))
            print(f"phoneme, {name}, {method}: {found:.3f}, on new rows {new:.3f}")


if __name__ == "__main__":
    random_labels()
    phoneme(sys.argv[1])
