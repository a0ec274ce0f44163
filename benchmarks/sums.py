"""Accuracy of "sums" beside a central SVC, and its growth up to a million rows.

Usage: python benchmarks/sums.py [FOLDER]      (without a folder: only the growth)
"""

import sys
import time

from common import load, peak_bytes
from sklearn.datasets import make_classification
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from flwr_svm import FederatedSVC
from flwr_svm._splits import dirichlet_split, iid_split, one_class_split


def accuracy(folder):
    print("| Set | Central | IID | Skewed | One class |\n" + "|---" * 5 + "|")
    for name in ("phoneme", "pendigits", "magic", "htru2", "adult"):
        X, T, y, truth = load(folder, name)
        scores = [make_pipeline(StandardScaler(), SVC()).fit(X, y).score(T, truth)]
        for sites in (
            iid_split(len(y), 20, 0),
            dirichlet_split(y, 20, 0.3, 0),
            one_class_split(y, 20, 0),
        ):
            scores.append(FederatedSVC(method="sums").fit(X, y, sites).score(T, truth))
        print(f"| {name} | {' | '.join(f'{s:.3f}' for s in scores)} |", flush=True)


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


if __name__ == "__main__":
    accuracy(sys.argv[1]) if len(sys.argv) > 1 else growth()
