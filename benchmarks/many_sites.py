"""Time and memory in one process, for 100,000 rows dealt to ever more sites.

Usage: python benchmarks/many_sites.py
"""

from measure import measure
from sklearn.datasets import make_classification
from sklearn.svm import SVC

from flwr_svm._simulation.splits import iid_split

if __name__ == "__main__":
    X, y = make_classification(101_000, 20, class_sep=2, flip_y=0.005, random_state=0)
    data = X[:100_000], X[-1000:], y[:100_000], y[-1000:]
    for method in ("exact", "sums"):
        for n_sites in (10, 100, 1000):
            result = measure(method, SVC(), data, iid_split(100_000, n_sites, 0))
            print(
                f"{method}, {n_sites:,} sites: {result['cpu']:.0f} CPU s, peak "
                f"{result['peak'] / 1e6:,.0f} MB, {result['report'].rounds} rounds",
                flush=True,
            )
