"""CPU time on one thread, of all sites and the server together, over a baseline's.

Usage: python benchmarks/speed.py FOLDER [WORK ...]

The baseline is scikit-learn on the pooled rows or commit 70a37a8, which is taken from
this clone. Each fit has a process of its own. Fits alternate with the baseline up to
20 times, or until it has taken half a minute, and the least time counts.
"""

import json
import os
import subprocess
import sys
import tarfile
import time
import warnings
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import load, load_scaled, peak_bytes, public_facts
from sklearn.datasets import make_classification
from sklearn.kernel_approximation import Nystroem
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC
from threadpoolctl import threadpool_limits

from flwr_svm import FederatedSVC

ROOT = Path(__file__).parents[1]
RELEASE = "70a37a8"
N_TEST_ROWS = 10_000
N_REPEATS = 20
BASELINE_SECONDS = 30


def synthetic(n_rows):
    X, y = make_classification(
        n_rows + N_TEST_ROWS, 20, n_informative=8, random_state=0
    )
    return X[:n_rows], X[n_rows:], y[:n_rows], y[n_rows:]


def nystroem(folder):
    features = Nystroem(n_components=1024, random_state=0)
    return make_pipeline(StandardScaler(), features, LinearSVC()), synthetic(90_000)


def sums(folder):
    return FederatedSVC(method="sums", n_sites=5, random_state=0), synthetic(90_000)


def large_sums(folder):
    clf = FederatedSVC(method="sums", secure_aggregation=True, n_sites=5)
    return clf.set_params(random_state=0), synthetic(900_000)


def exact(folder, name, C):
    clf = FederatedSVC(SVC(C=C), n_sites=20, random_state=0)
    return clf, load_scaled(folder, name)


def private(folder):
    X, T, y, _ = data = load(folder, "pendigits")
    clf = FederatedSVC(method="private", secure_aggregation=True, n_sites=20)
    return clf.set_params(privacy=public_facts(X, T, y), random_state=0), data


FITS = {
    "nystroem": nystroem,
    "sums": sums,
    "large-sums": large_sums,
    "magic": lambda folder: exact(folder, "magic", C=1),
    "skin": lambda folder: exact(folder, "skin", C=10),
    "pendigits": lambda folder: exact(folder, "pendigits", C=10),
    "private": private,
}
WORKS = [name for name in FITS if name != "nystroem"]


def fit_here(folder, name):
    """Return the figures of one fit in this process."""
    clf, (X, T, y, truth) = FITS[name](folder)
    start = time.process_time()
    clf.fit(X, y)
    figures = {"CPU s": time.process_time() - start, "GB": peak_bytes() / 1e9}
    figures["accuracy"] = clf.score(T, truth)
    if isinstance(clf, FederatedSVC):
        figures["rounds"] = clf.report_.rounds
        figures["rows out"] = clf.report_.rows_disclosed
    return figures


def fit_apart(folder, name, source):
    """Return the figures of one fit, with the package that lies in `source`."""
    command = [sys.executable, __file__, folder, "--fit", name]
    environment = os.environ | {"PYTHONPATH": str(source)}
    return json.loads(subprocess.check_output(command, env=environment))


def compare(folder, work, release):
    baseline = ("nystroem", ROOT) if work == "sums" else (work, release)
    pairs = []
    for _ in range(N_REPEATS):
        pairs.append([fit_apart(folder, work, ROOT), fit_apart(folder, *baseline)])
        if sum(theirs["CPU s"] for _, theirs in pairs) > BASELINE_SECONDS:
            break
    ours, theirs = (
        min(fits, key=lambda figures: figures["CPU s"])
        for fits in zip(*pairs, strict=True)
    )
    cells = [
        f"{key} {value:.6g} against {theirs.get(key, np.nan):.6g}"
        for key, value in ours.items()
    ]
    print(f"{work}: {ours['CPU s'] / theirs['CPU s']:.2f}", *cells, sep=" | ")


def main(folder, *works):
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=ROOT)
    with TemporaryDirectory() as release, tarfile.open(fileobj=BytesIO(archive)) as tar:
        tar.extractall(release, filter="data")
        for work in works or WORKS:
            compare(folder, work, release)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [folder, "--fit", name]:
            with threadpool_limits(1), warnings.catch_warnings(action="ignore"):
                print(json.dumps(fit_here(folder, name)))
        case [folder, *works] if set(works) <= set(WORKS):
            main(folder, *works)
        case _:
            sys.exit(__doc__)
