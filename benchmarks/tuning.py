"""Both searches over 5 skewed sites, beside a central GridSearchCV on the same grid.

Usage: python benchmarks/tuning.py FOLDER [SET ...]
"""

import sys
import time
from pathlib import Path

from common import load_scaled
from sklearn.datasets import load_svmlight_files
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from flwr_svm import FederatedSVC, Tuning
from flwr_svm._simulation.splits import dirichlet_split


def rows(folder, name):
    if name != "svmguide1":
        return load_scaled(folder, name)
    paths = [Path(folder, "libsvm", file) for file in (name, f"{name}.t")]
    X, y, T, truth = load_svmlight_files(paths)
    return X.toarray(), T.toarray(), y, truth


def timed(estimator, *arguments):
    start = time.process_time()
    return estimator.fit(*arguments), time.process_time() - start


def compare(folder, name):
    X, T, y, truth = rows(folder, name)
    sites = dirichlet_split(y, 5, 0.3, 0)
    fits = [
        timed(FederatedSVC(tune=Tuning(method=method)), X, y, sites)
        for method in ("sums", "exact")
    ]
    cells = [candidate.params for candidate in fits[0][0].report_.tuning.candidates]
    grid = {key: sorted({cell[key] for cell in cells}) for key in cells[0]}
    central, seconds = timed(GridSearchCV(SVC(), grid, cv=3), X, y)
    for title, (clf, own) in zip(
        ("central", "sums", "exact"), [(central, seconds), *fits], strict=True
    ):
        best = ", ".join(f"{value:g}" for value in clf.best_params_.values())
        traffic = " | | "
        report = getattr(clf, "report_", None)
        if report:
            rounds = sum(entry.stage == "tuning" for entry in report.per_round)
            share = report.rows_disclosed / len(y)
            traffic = f"{rounds} | {share:.0%} | {report.bytes_up / 1e6:.0f}"
        print(
            f"| {name} | {title} | {best} | {clf.score(T, truth):.4f} | "
            f"{own / seconds:.2f} | {traffic} |",
            flush=True,
        )


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    print("| Set | Search | C, gamma | Accuracy | CPU | Rounds | Rows out | MB up |")
    print("|---" * 8 + "|")
    with threadpool_limits(1):
        for name in sys.argv[2:] or ("phoneme", "pendigits", "svmguide1"):
            compare(sys.argv[1], name)
