"""How accurate, how fast, and what leaves: at tuned settings, over 20 skewed sites.

Usage: python benchmarks/overview.py FOLDER PICTURE
"""

import sys

import numpy as np
from common import load_scaled
from matplotlib.figure import Figure
from measure import measure
from peers import TUNED_SETS, tuned
from sklearn.svm import SVC

from flwr_svm._simulation.splits import dirichlet_split

COLOURS = {"exact": "#0072b2", "masked sums": "#e69f00"}
SHIFT = 0.12  # of a marker from its row, so that the two methods do not overlap
QUICK_SECONDS = 4


def figures_of(estimator, data):
    """Return each method's figures, beside those of the central fit."""
    central = measure("central", estimator, data)
    is_quick = central["cpu"] < QUICK_SECONDS
    y = data[2]
    n_rows = len(y)
    sites = dirichlet_split(y, 20, 0.3, 0)
    found = {}
    for method in COLOURS:
        ours = measure(method, estimator, data, sites, alternate=is_quick)
        found[method] = {
            "gap": 100 * (ours["accuracy"] - central["accuracy"]),
            "cpu": ours["cpu"] / (ours["central_cpu"] or central["cpu"]),
            "out": 100 * ours["report"].rows_disclosed / n_rows,
            "rounds": ours["report"].rounds,
            "MB down": ours["report"].bytes_down / 1e6,
            "vectors": 100 * central["n_support"] / n_rows,
            "central s": central["cpu"],
        }
    return found


def draw(results, path):
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    axes = figure.subplots(1, 3, sharey=True)
    places = np.arange(len(results))
    titles = {
        "gap": "Accuracy less the central fit's, in points",
        "cpu": "CPU time over the central fit's",
        "out": "Rows that left their site, in %",
    }
    for ax, (key, title) in zip(axes, titles.items(), strict=True):
        for method, colour in COLOURS.items():
            values = [result[method][key] for result in results.values()]
            shift = SHIFT if method == "exact" else -SHIFT
            ax.plot(values, places - shift, "o", color=colour, label=method)
        ax.set_title(title, fontsize=10)
        parity = 1 if key == "cpu" else 0
        ax.axvline(parity, color="grey", linewidth=1, zorder=0)
        ax.grid(axis="y", alpha=0.3)
    vectors = [result["exact"]["vectors"] for result in results.values()]
    axes[2].plot(vectors, places - SHIFT, "k|", ms=10, label="central support vectors")
    axes[1].set_xscale("log")
    axes[1].xaxis.set_major_formatter("{x:g}")
    axes[0].set_yticks(places, results)
    axes[0].invert_yaxis()
    figure.legend(
        *axes[2].get_legend_handles_labels(), loc="outside lower center", ncols=3
    )
    figure.savefig(path, dpi=110)


def main(folder, path):
    results = {}
    for name in [*TUNED_SETS, "skin", "adult"]:
        if name in TUNED_SETS:
            estimator, data = tuned(folder, name)
        else:
            estimator = SVC(C=10 if name == "skin" else 1)
            data = load_scaled(folder, name)
        title = f"{name}, {len(data[2]):,} rows"
        results[title] = figures_of(estimator, data)
        for method, figures in results[title].items():
            cells = (f"{key} {value:.2f}" for key, value in figures.items())
            print(title, method, *cells, sep=" | ", flush=True)
    draw(results, path)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
