"""The method "sums" beside a central SVC, and its time and memory on large tables.

Usage: python benchmarks/sums.py accuracy FOLDER [SET ...]
       python benchmarks/sums.py growth
       python benchmarks/sums.py wide

Growth is with no features kept between rounds.
Accuracy is at SVC's default settings and at tuned ones. Each way of dealing the rows to
sites gets an 80/20 split of its own.
"""

import multiprocessing
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
from common import heart, load, peak_bytes
from sklearn.datasets import load_breast_cancer, load_digits, make_classification
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from flwr_svm import FederatedSVC
from flwr_svm._simulation.splits import iid_split
from flwr_svm._utils import block_cache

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
    "heart": (1, 0.25),
    "cancer": (10, 0.25),
}
# The number of sites, and whether the rows are sorted by class before they are dealt.
MASKED = [(5, False), (5, True), (20, False), (20, True)]
UNMASKED = MASKED[:2]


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
    elif name == "cancer":
        X, y = load_breast_cancer(return_X_y=True)
    elif name == "heart":
        X, y, _ = heart(folder)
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


def gap(estimator, split, dealing, is_masked, central, seed):
    """Return the accuracy less the central one, and the rounds of descent."""
    X, T, y, truth = split
    n_sites, is_by_class = dealing
    sites = iid_split(len(y), n_sites, seed)
    if is_by_class:
        sites[np.argsort(y, kind="stable")] = np.sort(sites)
    clf = FederatedSVC(estimator, method="sums", secure_aggregation=is_masked)
    clf.fit(X, y, sites)
    n_steps = clf.n_iter_.max() if clf.report_.converged else np.inf
    return clf.score(T, truth) - central, n_steps


def accuracy(folder, *names):
    print("| Set | C, gamma × d | Central | Masked | Worst | Rounds ", end="")
    print("| Unmasked | Worst | Rounds |\n" + "|---" * 9 + "|")
    for name in names or TUNED:
        splits = [rows(folder, name, seed) for seed in range(len(MASKED))]
        for C, gamma in dict.fromkeys([(1, 1), TUNED.get(name, (1, 1))]):
            estimator = SVC(C=C, gamma=gamma / splits[0][0].shape[1])
            pipeline = make_pipeline(StandardScaler(), estimator)
            central = [pipeline.fit(X, y).score(T, truth) for X, T, y, truth in splits]
            cells = [name, f"{C}, {gamma}", f"{np.mean(central):.3f}"]
            for is_masked, dealings in [(True, MASKED), (False, UNMASKED)]:
                gaps, n_steps = np.transpose(
                    [
                        gap(estimator, splits[i], dealing, is_masked, central[i], i)
                        for i, dealing in enumerate(dealings)
                    ]
                )
                cells += [f"{gaps.mean():+.3f}", f"{gaps.min():+.3f}"]
                cells.append(f"{n_steps.min():.0f} to {n_steps.max():.0f}")
            print(f"| {' | '.join(cells)} |", flush=True)


def growth():
    block_cache.MAX_BYTES = 0  # Kept features would favour the smaller table.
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
    with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
        parts[part](*arguments)
