"""The figures of examples/classic-pooling: many seeds, in one process.

Usage: python simulations/tutorial_seeds.py [scores | reduction]
"""

import sys
import time

import numpy as np
import tutorial_data
from engine import score
from sklearn.svm import SVC

from flwr_svm import FederatedSVC, GaussianNoise

ESTIMATOR = SVC(kernel="linear")
POOL_LIMIT = 500


def pool(seed, n_rounds, sensitivity=None, **options):
    X, X_test, y, y_test = tutorial_data.load(seed)
    if sensitivity is not None:
        options["dp_hook"] = GaussianNoise(
            sensitivity,
            tutorial_data.EPSILON,
            tutorial_data.DELTA,
            rng=np.random.default_rng(seed),  # so that the figures can be repeated
        )
    clf = FederatedSVC(ESTIMATOR, method="pooling", max_rounds=n_rounds, **options)
    return clf.fit(X, y, np.arange(len(y)) % 20, eval_set=(X_test, y_test)).report_


def scores(seed):
    X, X_test, y, y_test = tutorial_data.load(seed)
    sampled, variances = tutorial_data.sensitivities(ESTIMATOR, seed)
    rows = {"central": score(ESTIMATOR.fit(X, y), X_test, y_test)}
    for entry in pool(seed, 3).per_round[1:]:
        rows[f"round {entry.round - 1}"] = entry.metrics
    rows["noise, sampled"] = pool(seed, 1, sampled.sensitivity).metrics
    rows["noise, variance"] = pool(seed, 1, variances).metrics
    figures = {
        f"{row}: {name}": values[name]
        for row, values in rows.items()
        for name in ("balanced_accuracy", "cohen_kappa", "f1_macro")
    }
    gap = figures["round 1: balanced_accuracy"] - figures["central: balanced_accuracy"]
    return figures | {
        "round 1 minus central": gap,
        "sampled sensitivity: largest": sampled.sensitivity,
        "sampled sensitivity: mean": sampled.mean,
        "variance: feature 1": variances[0],
        "variance: feature 2": variances[1],
    }


def reduction(seed):
    figures = {}
    variances = tutorial_data.sensitivities(ESTIMATOR, seed)[1]
    for limit in (POOL_LIMIT, None):
        start = time.process_time()
        report = pool(seed, 10, variances, max_pool_size=limit)
        figures |= {
            f"limit {limit}: accuracy": report.metrics["accuracy"],
            f"limit {limit}: largest pool": max(r.pool_size for r in report.per_round),
            f"limit {limit}: training rounds": report.rounds - 1,
            f"limit {limit}: CPU seconds": time.process_time() - start,
        }
    return figures


if __name__ == "__main__":
    experiments = {"scores": (scores, 8), "reduction": (reduction, 5)}
    if len(sys.argv) != 2 or sys.argv[1] not in experiments:
        sys.exit(__doc__)
    experiment, n_seeds = experiments[sys.argv[1]]
    results = []
    for seed in range(n_seeds):
        results.append(experiment(seed))
        print(f"seed {seed} done", file=sys.stderr)
    for name in results[0]:
        values = [result[name] for result in results if name in result]
        print(
            f"{name:40}{np.mean(values):.3f} ({min(values):.3f} to {max(values):.3f})"
        )
