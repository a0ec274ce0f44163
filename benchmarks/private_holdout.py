"""How often the AUC's interval under "private" holds the truth, and how wide it is.

Usage: python benchmarks/private_holdout.py FOLDER [SET ...]

The population is a set of two classes, cut to balance. Each of 20 models is trained on
a sample of it at 5 sites, and scored on 10 held-out samples. Its true AUC is that on
the whole population. NumPy draws the noise, since OpenDP is slow.
"""

import sys
from dataclasses import replace
from itertools import product

import numpy as np
from common import load, public_facts
from sklearn.metrics import roc_auc_score

from flwr_svm import FederatedSVC
from flwr_svm._algorithms.private.holdout import holdout_query, scores_from
from flwr_svm._privacy import mechanism
from flwr_svm._privacy.accounting import affordable_cost, epsilon_of
from flwr_svm._svm.rows import single_rows
from flwr_svm._utils.labels import Labels

N_MODELS, N_SAMPLES = 20, 10
# The variance of five sites' noise, over that of one site alone.
VARIANCES = {"masked": 5 / 4, "unmasked": 5}
rng = np.random.default_rng(0)


def add_noise(steps, scale):
    return steps + np.rint(rng.normal(0, scale, steps.shape)).astype(np.int64)


def population(folder, name):
    X, T, y, truth = load(folder, name)
    privacy = public_facts(X, T, y)
    X, y = np.vstack([X, T]), np.concatenate([y, truth])
    classes, counts = np.unique(y, return_counts=True)
    rows = np.concatenate([np.flatnonzero(y == it)[: counts.min()] for it in classes])
    return X[rows], y[rows], privacy


def intervals(X, y, privacy, n_rows, cost):
    """Yield true AUCs with their intervals. One site at `cost` stands for the five."""
    privacy = replace(privacy, epsilon=epsilon_of(cost, privacy.delta))
    deviation = mechanism.ROUNDING / np.sqrt(cost)
    for _ in range(N_MODELS):
        rows = rng.integers(len(y), size=n_rows * 4 // 5)
        clf = FederatedSVC(method="private", privacy=privacy, n_sites=1)
        truth = roc_auc_score(y, clf.fit(X[rows], y[rows]).decision_function(X))
        query = holdout_query(clf.model_._svm)
        for _ in range(N_SAMPLES):
            rows = rng.integers(len(y), size=rng.binomial(n_rows, 0.2))
            counts = query.compute(single_rows(X[rows], Labels.of(y[rows])))["counts"]
            scores = scores_from(query, rng.normal(counts, deviation), deviation, None)
            yield truth, *scores.intervals.get("roc_auc", (np.nan, np.nan))


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    mechanism._add_discrete_gaussian = add_noise
    print("| Set | Rows | Epsilon | Sums | Given | Hold the truth | Width | Widest |")
    print("|---" * 8 + "|")
    for name in sys.argv[2:] or ["magic"]:
        data = population(sys.argv[1], name)
        for n_rows, epsilon, sums in product([1000, 10_000], [1, 4], VARIANCES):
            cost = affordable_cost(epsilon, 1e-5) / VARIANCES[sums]
            truth, low, high = np.transpose(list(intervals(*data, n_rows, cost)))
            widths = (high - low)[~np.isnan(low)]
            coverage = np.mean((low <= truth) & (truth <= high))
            print(
                f"| {name} | {n_rows:,} | {epsilon} | {sums} | {len(widths)} | "
                f"{coverage:.1%} | {widths.mean():.3f} | {widths.max():.3f} |",
                flush=True,
            )
