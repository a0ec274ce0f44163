"""Whether cross-validation by person is true.

usage: python benchmarks/folds.py FOLDER

The folder holds each of `SETS`; see `common.load`. A set is cut to `MAX_ROWS` rows,
which are dealt at random to made-up people.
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
SETS = ("phoneme", "magic", "htru2")
MAX_ROWS = 4000
N_TABLES = 60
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


def summary(aucs):
    """Describe the mean AUC of the first 20 tables, and that of all."""
    error = np.std(aucs, ddof=1) / np.sqrt(len(aucs))
    return f"{np.mean(aucs[:20]):.3f} on 20, {np.mean(aucs):.3f} ± {error:.3f} on all"


def random_labels():
    """Print the mean AUC, and how many of the intervals hold the true 0.5."""
    tables = [visits(seed) for seed in range(N_TABLES)]
    for name, options in SETTINGS.items():
        if "estimator" in options:
            aucs = [central_auc(*table, **options) for table in tables]
            print(f"random labels, {name}, central: {summary(aucs)}")
        for method in METHODS:
            fits = [federated(*table, method, options) for table in tables]
            scores = [clf.report_.validation["cv"] for clf in fits]
            aucs = [each["roc_auc"] for each in scores]
            low, high = np.transpose([each["intervals"]["roc_auc"] for each in scores])
            n_held = np.sum((low < 0.5) & (high > 0.5))
            print(f"random labels, {name}, {method}: {summary(aucs)}, {n_held} hold")


def public_set(folder, name):
    """Print the cross-validated AUC beside the central one of the same model."""
    X, _, y, _ = load_scaled(folder, name)
    X, y = X[:MAX_ROWS], y[:MAX_ROWS]
    groups = np.random.default_rng(0).permutation(len(y)) // N_VISITS
    of_svc = central_auc(X, y, groups, SVC())
    of_sums = central_auc(X, y, groups, FederatedSVC(method="sums", n_sites=1))
    print(f"{name}, central: SVC {of_svc:.3f}, sums at one site {of_sums:.3f}")
    for method in METHODS:
        clf = federated(X, y, groups, method, {})
        print(f"{name}, {method}: {clf.report_.validation['cv']['roc_auc']:.3f}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    for name in SETS:
        public_set(sys.argv[1], name)
    random_labels()
