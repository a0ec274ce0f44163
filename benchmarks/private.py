"""Balanced accuracy of "private" at epsilon 1, delta 1e-5, on 20 sites and 5 seeds.

Usage: python benchmarks/private.py FOLDER [SET | SET:balanced | SET:linear ...]

The bounds are each set's range rounded outward, standing in for public knowledge.
"""

import sys

import numpy as np
from common import load, public_facts, tutorial_data
from sklearn.datasets import load_breast_cancer, load_digits
from sklearn.metrics import balanced_accuracy_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from flwr_svm import FederatedSVC

BUILT_IN = {"cancer": load_breast_cancer, "digits": load_digits}
VARIANTS = {
    "": {},
    "balanced": {"class_weight": "balanced"},
    "linear": {"kernel": "linear"},
}
SETS = ["tutorial", "magic", "pendigits", "adult", "cancer", "digits", "shuttle"]


def rows(folder, name, seed):
    if name == "tutorial":
        return tutorial_data.load(seed)
    if name in BUILT_IN:
        X, y = BUILT_IN[name](return_X_y=True)
        return train_test_split(X, y, test_size=0.2, random_state=seed, stratify=y)
    return load(folder, name, seed)


def score(X, T, y, truth, seed, estimator=None, is_masked=False):
    privacy = public_facts(X, T, y)
    clf = FederatedSVC(
        estimator, method="private", privacy=privacy, n_sites=20, random_state=seed
    )
    clf.set_params(secure_aggregation=is_masked)
    return balanced_accuracy_score(truth, clf.fit(X, y).predict(T))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    print("| Set | Central | Masked | Unmasked |\n|---|---|---|---|")
    for name in sys.argv[2:] or SETS:
        name, _, variant = name.partition(":")
        estimator = SVC(**VARIANTS[variant])
        scores = []
        for seed in range(5):
            data = rows(sys.argv[1], name, seed)
            X, T, y, truth = data
            central = make_pipeline(StandardScaler(), estimator).fit(X, y).predict(T)
            ours = [score(*data, seed, estimator, masks) for masks in (True, False)]
            scores.append([balanced_accuracy_score(truth, central), *ours])
        cells = (
            f"{column.mean():.3f} ({column.min():.3f} to {column.max():.3f})"
            for column in np.transpose(scores)
        )
        print(f"| {name} {variant} | {' | '.join(cells)} |", flush=True)
