"""Rounds and rows disclosed by "exact" on public data sets.

Usage: python benchmarks/disclosure.py FOLDER

FOLDER holds NAME.csv.gz for each set below, with the class in a column "label".
"""

import sys

import numpy as np
from common import load
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from flwr_svm import FederatedSVC
from flwr_svm._splits import dirichlet_split, iid_split, one_class_split

C_OF = {
    "phoneme": 1,
    "pendigits": 10,
    "magic": 1,
    "htru2": 1,
    "shuttle": 10,
    "skin": 10,
}
N_SITES = 20


def measure(folder: str, name: str, C: float) -> list[str]:
    X, T, y, _ = load(folder, name)
    scaler = StandardScaler().fit(X)
    X, T = scaler.transform(X), scaler.transform(T)
    central = SVC(C=C).fit(X, y)
    expected = central.predict(T)
    cells, agreement = [f"{len(X):,}", f"{len(central.support_):,}"], 1.0
    for sites in (
        iid_split(len(y), N_SITES, 0),
        dirichlet_split(y, N_SITES, 0.3, 0),
        one_class_split(y, N_SITES, 0),
    ):
        clf = FederatedSVC(SVC(C=C)).fit(X, y, sites=sites)
        cells.append(f"{clf.report_.rows_disclosed:,} ({clf.report_.rounds})")
        agreement = min(agreement, np.mean(clf.predict(T) == expected))
    return [*cells, f"{agreement:.2%}"]


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    print("| Set, C | Rows | Central vectors | IID | Skewed | One class | Agreement |")
    print("|---" * 7 + "|")
    for name, C in C_OF.items():
        cells = measure(sys.argv[1], name, C)
        print(f"| {name}, {C} | {' | '.join(cells)} |", flush=True)
