"""Regression and novelty detection by "sums", and the cost of sparse text.

Usage: python benchmarks/tasks.py FOLDER

Scores are the mean over three 80/20 splits, on 5 sites, with masks.
"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import load, peak_bytes
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.feature_extraction.text import HashingVectorizer
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, OneClassSVM

from flwr_svm import FederatedOneClassSVM, FederatedSVC, FederatedSVR

OPTIONS = {"method": "sums", "secure_aggregation": True, "n_sites": 5}
MAX_ROWS = 8000


def text():
    """Print the cost of training on made-up documents of 100 words each."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=10_000)
    words = rng.zipf(1.2, (10_000, 100))
    words[:, :5] = -rng.integers(1, 200, (10_000, 5)) - 150 * y[:, None]
    documents = (map(str, document) for document in words)
    X = HashingVectorizer(analyzer=list).transform(documents)
    start = time.process_time()
    report = FederatedSVC(SVC(kernel="linear"), random_state=0).fit(X, y).report_
    n_sent = report.rows_sent * X.nnz / len(y)
    print(
        f"10,000 documents of 2^20 features: peak {peak_bytes() / 1e6:,.0f} MB, "
        f"{report.bytes_up / n_sent:.0f} bytes up for each non-zero of the rows sent, "
        f"{time.process_time() - start:.0f} CPU s, certified: {report.certified}\n"
    )


def regression(X, y, C, seed):
    X, T, y, truth = train_test_split(X, y, test_size=0.2, random_state=seed)
    svr = TransformedTargetRegressor(SVR(C=C), transformer=StandardScaler())
    ours = FederatedSVR(svr, random_state=seed, **OPTIONS)
    fits = make_pipeline(StandardScaler(), svr), ours
    return [model.fit(X, y).score(T, truth) for model in fits]


def novelty(folder, name, gamma, seed):
    """Return the central and the masked AUC, with the most common class as normal."""
    X, T, y, truth = load(folder, name, seed)
    normal = pd.Series(y).mode()[0]
    svm = OneClassSVM(nu=0.1, gamma=gamma / X.shape[1])
    ours = FederatedOneClassSVM(svm, random_state=seed, **OPTIONS)
    fits = make_pipeline(StandardScaler(), svm), ours
    rows = X[y == normal][:MAX_ROWS]
    decisions = [model.fit(rows).decision_function(T) for model in fits]
    return [roc_auc_score(truth == normal, values) for values in decisions]


def print_row(name, setting, score, *arguments):
    central, ours = np.mean([score(*arguments, seed) for seed in range(3)], axis=0)
    print(f"| {name} | {setting} | {central:.3f} | {ours:.3f} |", flush=True)


def main(folder):
    warnings.simplefilter("ignore")
    text()
    wine = pd.read_csv(Path(folder, "as-found", "winequality-red.csv"), sep=";")
    sets = {
        "diabetes": load_diabetes(return_X_y=True),
        "red wine": (wine.to_numpy()[:, :-1], wine["quality"].to_numpy(float)),
        "Friedman 1": make_friedman1(5000, noise=1, random_state=0),
    }
    print("| Set | Setting | Central | Masked |\n|---|---|---|---|")
    for name, data in sets.items():
        for C in (1, 10):
            print_row(f"{name}, R²", f"C = {C}", regression, *data, C)
    for name in ("htru2", "magic", "shuttle"):
        for gamma in (1, 4):
            print_row(
                f"{name}, AUC", f"gamma × d = {gamma}", novelty, folder, name, gamma
            )


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
