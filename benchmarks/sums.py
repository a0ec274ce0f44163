"""The time and memory of "sums", up to a million rows."""

import time

from common import peak_bytes
from sklearn.datasets import make_classification

from flwr_svm import FederatedSVC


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
    growth()
