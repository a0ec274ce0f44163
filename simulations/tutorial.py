"""Classic pooling, with and without noise, on Flower's Simulation Engine.

Prints the table of scores, and saves four pictures of decision regions and a chart.
"""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt
import tutorial_data
from engine import print_scores, score, simulate
from sklearn.base import clone
from sklearn.svm import SVC, NuSVC

from flwr_svm import GaussianNoise
from flwr_svm.plotting import plot_decision_regions, plot_scores

TITLES = {
    "central": "Central",
    "federated": "Federated",
    "noise-sampled": "Noise, sampled sensitivity",
    "noise-variance": "Noise, variance rule",
}


def parse_args():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--seed", type=int, default=0, help="of the data; the noise is never seeded")
    kernels = ["linear", "poly", "rbf", "sigmoid"]
    add("--kernel", choices=kernels, default="linear", help="the kernel")
    add("--estimator", choices=["SVC", "NuSVC"], default="SVC", help="the model")
    add("--sites", type=int, default=20, help="the number of IID sites")
    add("--out", type=Path, default=Path("out/tutorial"), help="folder for pictures")
    args = parser.parse_args()
    if args.sites < 1 or args.seed < 0:
        parser.error("--sites must be 1 or more, and --seed 0 or more")
    return args


def save_pictures(models, X_test, y_test, folder):
    scores = {key: score(model, X_test, y_test) for key, model in models.items()}
    for key, model in models.items():
        figure, ax = plt.subplots(figsize=(7, 4.5), layout="constrained")
        title = (
            f"{TITLES[key]}: balanced accuracy {scores[key]['balanced_accuracy']:.3f}"
        )
        plot_decision_regions(model, X_test, y_test, ax=ax, title=title)
        figure.savefig(folder / f"{key}.png", dpi=120)
    figure, ax = plt.subplots(figsize=(7, 3), layout="constrained")
    f1 = {TITLES[key]: scores[key]["f1_macro"] for key in models}
    plot_scores(f1, ax=ax, title=f"Macro F1 on {len(y_test):,} test rows")
    figure.savefig(folder / "f1.png", dpi=120)


def main():
    args = parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    estimator = {"SVC": SVC, "NuSVC": NuSVC}[args.estimator](kernel=args.kernel)
    X, X_test, y, y_test = tutorial_data.load(args.seed)
    sampled, variances = tutorial_data.sensitivities(estimator, args.seed)

    def pool(key, n_rounds, dp_hook=None):
        print(f"\n{TITLES[key]}", flush=True)
        options = {"method": "pooling", "max_rounds": n_rounds}
        strategy = simulate(
            X, y, args.sites, estimator, dp_hook, eval_set=(X_test, y_test), **options
        )
        models[key] = strategy.model_
        return [entry.metrics for entry in strategy.report_.per_round[1:]]

    models = {"central": clone(estimator).fit(X, y)}
    table = {"Central": score(models["central"], X_test, y_test)}
    for number, scores in enumerate(pool("federated", 3), start=1):
        table[f"Federated, round {number}"] = scores
    for key, sensitivity in [
        ("noise-sampled", sampled.sensitivity),
        ("noise-variance", variances),
    ]:
        noise = GaussianNoise(sensitivity, tutorial_data.EPSILON, tutorial_data.DELTA)
        table[TITLES[key]] = pool(key, 1, noise)[0]

    print_scores(table)
    print(
        f"\nSampled sensitivity: largest {sampled.sensitivity:.2f}, mean "
        f"{sampled.mean:.2f} ({sampled.m} pairs, confidence {sampled.confidence:.2f})"
        f"\nVariance rule: {variances[0]:.3f}, {variances[1]:.3f}"
        "\nThe noise is a heuristic, and gives no privacy guarantee."
    )
    save_pictures(models, X_test, y_test, args.out)
    print(f"Pictures are in {args.out.resolve()}")


if __name__ == "__main__":
    main()
