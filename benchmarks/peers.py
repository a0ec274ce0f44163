"""Every method beside the central SVC and classic pooling, in one table.

Usage: python benchmarks/peers.py FOLDER [SET | SET:tuned ...]

One-shot pooling is NVIDIA FLARE's algorithm, and 3-round pooling the tutorial's.
"""

import sys

import numpy as np
from common import load_scaled, tutorial_data
from measure import METHODS, measure
from sklearn.datasets import make_classification
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sums import TUNED, rows

from flwr_svm._simulation.splits import dirichlet_split, iid_split

ESTIMATORS = {
    "tutorial": SVC(kernel="linear"),
    "phoneme": SVC(),
    "pendigits": SVC(C=10),
    "magic": SVC(),
    "htru2": SVC(),
    "shuttle": SVC(C=10),
    "skin": SVC(C=10),
    "adult": SVC(),
}
TUNED_SETS = ["digits", "phoneme", "26-classes", "pendigits", "magic", "shuttle"]
CPU_LIMIT = 150  # seconds, for pooling, which can take an hour
COLUMNS = (
    "Data",
    "Method",
    "Accuracy",
    "Agreement",
    "Rounds",
    "Rows out",
    "Rows sent",
    "MB up",
    "MB down",
    "CPU s",
    "CPU ratio",
    "Path ratio",
    "Predict ratio",
    "Peak MB",
)


def print_row(*cells):
    print(f"| {' | '.join(cells + ('',) * (len(COLUMNS) - len(cells)))} |", flush=True)


def print_result(title, method, result, central):
    if result is None:
        blanks = [""] * (COLUMNS.index("CPU s") - COLUMNS.index("Accuracy"))
        print_row(title, method, *blanks, f"over {CPU_LIMIT}")
        return
    report = result["report"]
    if report:
        counts = report.rounds, report.rows_disclosed, report.rows_sent
        traffic = [f"{count:,}" for count in counts]
        traffic += [
            f"{size / 1e6:.1f}" for size in (report.bytes_up, report.bytes_down)
        ]
    else:
        traffic = ["", f"({result['n_support']:,} vectors)", "", "", ""]
    print_row(
        title,
        method,
        f"{result['accuracy']:.3f}",
        f"{np.mean(result['predicted'] == central['predicted']):.2%}",
        *traffic,
        f"{result['cpu']:.2f}",
        *(
            f"{result[key] / (result['central_cpu'] or central['cpu']):.2f}"
            for key in ("cpu", "path")
        ),
        f"{result['predict_cpu'] / central['predict_cpu']:.2f}",
        f"{result['peak'] / 1e6:,.0f}",
    )


def compare(name, estimator, data, splits, methods):
    central = measure("central", estimator, data)
    print_result(f"{name}, {len(data[0]):,} rows", "central", central, central)
    for split, sites in splits.items():
        for method in methods:
            limit = [CPU_LIMIT] if "pooling" in method else []
            is_quick = central["cpu"] < 1
            result = measure(method, estimator, data, sites, is_quick, *limit)
            print_result(split, method, result, central)


def tuned(folder, name):
    """Return the estimator at the settings that tuning picks, and standardised data."""
    X, T, y, truth = rows(folder, name, 0)
    scaler = StandardScaler().fit(X)
    C, gamma = TUNED[name]
    data = scaler.transform(X), scaler.transform(T), y, truth
    return SVC(C=C, gamma=gamma / X.shape[1]), data


def growth():
    X, y = make_classification(105_000, 20, class_sep=2, flip_y=0.005, random_state=0)
    for n_rows, site_counts in ((10_000, [20]), (100_000, [20, 200])):
        data = X[:n_rows], X[-5000:], y[:n_rows], y[-5000:]
        splits = {f"{n} sites": iid_split(n_rows, n, 0) for n in site_counts}
        compare("synthetic", SVC(), data, splits, ("exact", "sums"))


def main(folder, *names):
    print_row(*COLUMNS)
    print("|---" * len(COLUMNS) + "|")
    tuned_names = [f"{name}:tuned" for name in TUNED_SETS]
    for name in names or [*ESTIMATORS, *tuned_names, "synthetic"]:
        if name == "synthetic":
            growth()
            continue
        if name.endswith(":tuned"):
            estimator, data = tuned(folder, name.removesuffix(":tuned"))
        elif name == "tutorial":
            estimator = ESTIMATORS[name]
            data = tutorial_data.load(0)
        else:
            estimator = ESTIMATORS[name]
            data = load_scaled(folder, name)
        y = data[2]
        splits = {
            "IID": iid_split(len(y), 20, 0),
            "skewed": dirichlet_split(y, 20, 0.3, 0),
        }
        compare(name, estimator, data, splits, METHODS)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(*sys.argv[1:])
