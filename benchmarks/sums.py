"""The method "sums" beside a central SVC, and its time and memory on large tables.

Usage: python benchmarks/sums.py accuracy FOLDER [SET ...]
       python benchmarks/sums.py growth
       python benchmarks/sums.py wide

Accuracy is the mean over three 80/20 splits, on 5 sites of equal size, at SVC's default
settings and at tuned ones.
"""

import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from common import load, peak_bytes
from sklearn.datasets import load_digits, make_classification
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from flwr_svm import FederatedSVC

# C, and gamma times the number of features.
TUNED = {
    "phoneme": (10, 16),
    "magic": (10, 1),
    "pendigits": (10, 1),
    "digits": (10, 1),
    "shuttle": (100, 4),
    "embeddings": (10, 1),
    "wide": (1, 1),
    "26-classes": (10, 1),
}


def shifted(n_rows, n_features, seed):
    """Return normal rows, with 50 features shifted by 1 in one of two classes."""
    X = np.random.default_rng(seed).normal(size=(n_rows, n_features))
    y = np.arange(n_rows) % 2
    X[y == 1, :50] += 1
    return X, y


def rows(folder, name, seed):
    test_size = 1000 if name in ("embeddings", "wide") else 0.2
    if name == "digits":
        X, y = load_digits(return_X_y=True)
    elif name == "wide":
        X, y = shifted(1200, 2000, seed)
    elif name == "embeddings":
        shape = {"n_informative": 40, "n_redundant": 200, "n_classes": 4}
        X, y = make_classification(4000, 384, **shape, random_state=0)
    elif name == "26-classes":
        shape = {"n_informative": 12, "n_classes": 26, "class_sep": 2}
        X, y = make_classification(10_000, 16, **shape, random_state=0)
    else:
        return load(folder, name, seed)
    return train_test_split(X, y, test_size=test_size, random_state=seed, stratify=y)


def compared(estimator, X, T, y, truth, seed):
    """Return the central, masked and unmasked accuracy, and the masked run's report."""
    options = {"method": "sums", "n_sites": 5, "random_state": seed}
    fits = [
        make_pipeline(StandardScaler(), estimator),
        FederatedSVC(estimator, secure_aggregation=True, **options),
        FederatedSVC(estimator, **options),
    ]
    scores = [clf.fit(X, y).score(T, truth) for clf in fits]
    report = fits[1].report_
    return *scores, report.n_landmarks, report.kernel_explained, report.rounds


def accuracy(folder, *names):
    print("| Set | C, gamma × d | Central | Masked | Unmasked ", end="")
    print("| Landmarks | Explained | Rounds |\n" + "|---" * 8 + "|")
    for name in names or TUNED:
        splits = [rows(folder, name, seed) for seed in range(3)]
        for C, gamma in dict.fromkeys([(1, 1), TUNED.get(name, (1, 1))]):
            estimator = SVC(C=C, gamma=gamma / splits[0][0].shape[1])
            figures = [
                compared(estimator, *split, seed) for seed, split in enumerate(splits)
            ]
            *scores, n_landmarks, explained, n_rounds = np.mean(figures, axis=0)
            cells = " | ".join(f"{score:.3f}" for score in scores)
            print(
                f"| {name} | {C}, {gamma} | {cells} "
                f"| {n_landmarks:,.0f} | {explained:.0%} | {n_rounds:.0f} |",
                flush=True,
            )


def growth():
    X, y = make_classification(
        1_000_000, 20, n_informative=8, n_classes=3, random_state=0
    )
    seconds = []
    for n_rows in (100_000, 1_000_000):
        start = time.process_time()
        clf = FederatedSVC(method="sums", n_sites=20, random_state=0).fit(
            X[:n_rows], y[:n_rows]
        )
        seconds.append(time.process_time() - start)
        print(f"{n_rows:9,} rows: {seconds[-1]:.0f} CPU s, {clf.report_.rounds} rounds")
    peak = peak_bytes()
    print(f"{seconds[1] / seconds[0]:.1f} times as long; peak {peak / 1e6:,.0f} MB")


def wide():
    for kernel in ("linear", "rbf"):
        for is_masked in (False, True):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                print(pool.submit(_wide_fit, kernel, is_masked).result(), flush=True)


def _wide_fit(kernel, is_masked):
    X, y = shifted(400, 20_000, 0)
    estimator = SVC(kernel=kernel)
    clf = FederatedSVC(estimator, method="sums", secure_aggregation=is_masked)
    clf.set_params(n_sites=5, random_state=0).fit(X[:200], y[:200])
    peak = peak_bytes()
    central = make_pipeline(StandardScaler(), estimator).fit(X[:200], y[:200])
    ours = clf.score(X[200:], y[200:])
    theirs = central.score(X[200:], y[200:])
    setting = f"{kernel}, masked" if is_masked else kernel
    return (
        f"200 rows of 20,000 columns, {setting}: peak "
        f"{peak / 1e6:,.0f} MB, accuracy {ours:.3f} (central {theirs:.3f})"
    )


if __name__ == "__main__":
    parts = {"accuracy": accuracy, "growth": growth, "wide": wide}
    part, *arguments = sys.argv[1:] or ["growth"]
    if part not in parts or (part == "accuracy") != bool(arguments):
        sys.exit(__doc__)
    with threadpool_limits(1):
        parts[part](*arguments)
