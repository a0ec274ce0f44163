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


def figures_of(estimator, data):
    central, found = measure("central", estimator, data), {}
    sites, n_rows = dirichlet_split(data[2], 20, 0.3, 0), len(data[2])
    for method in COLOURS:
        ours = measure(method, estimator, data, sites, alternate=central["cpu"] < 4)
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
    axes, places = figure.subplots(1, 3, sharey=True), np.arange(len(results))
    titles = {
        "gap": "Accuracy less the central fit's, in points",
        "cpu": "CPU time over the central fit's",
        "out": "Rows that left their site, in %",
    }
    for ax, (key, title) in zip(axes, titles.items(), strict=True):
        for method, colour in COLOURS.items():
            values = [it[method][key] for it in results.values()]
            shift = 0.12 if method == "exact" else -0.12
            ax.plot(values, places - shift, "o", color=colour, label=method)
        ax.set_title(title, fontsize=10)
        ax.axvline(key == "cpu", color="grey", linewidth=1, zorder=0)
        ax.grid(axis="y", alpha=0.3)
    vectors = [it["exact"]["vectors"] for it in results.values()]
    axes[2].plot(vectors, places - 0.12, "k|", ms=10, label="central support vectors")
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
            estimator, data = (
                SVC(C=10 if name == "skin" else 1),
                load_scaled(folder, name),
            )
        results[title := f"{name}, {len(data[2]):,} rows"] = figures_of(estimator, data)
        for method, it in results[title].items():
            print(
                title,
                method,
                *(f"{k} {v:.2f}" for k, v in it.items()),
                sep=" | ",
                flush=True,
            )
    draw(results, path)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 3 else sys.exit(__doc__)
