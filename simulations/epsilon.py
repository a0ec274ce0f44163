"""Plot the private method's accuracy against epsilon, beside the central model.

Usage: python simulations/epsilon.py [PICTURE]      (default: out/epsilon.png)

The 20 masked sites run in one process, which gives the same models as Flower, sooner.
"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import tutorial_data
from sklearn.metrics import balanced_accuracy_score
from sklearn.svm import SVC

from flwr_svm import FederatedSVC, Privacy

EPSILONS = [0.03, 0.1, 0.3, 1, 3]
REPEATS = 3


def main(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    X, X_test, y, y_test = tutorial_data.load(seed=0)

    def score(model):
        return balanced_accuracy_score(y_test, model.fit(X, y).predict(X_test))

    scores = []
    for epsilon in EPSILONS:
        privacy = Privacy(epsilon, delta=1e-5, bounds=(-6, 6), classes=[0, 1, 2])
        clf = FederatedSVC(method="private", privacy=privacy, n_sites=20)
        scores.append([score(clf) for _ in range(REPEATS)])
        print(
            f"epsilon {epsilon:<5} balanced accuracy {np.mean(scores[-1]):.3f}",
            flush=True,
        )
    central = score(SVC())
    print(f"central       balanced accuracy {central:.3f}")

    figure, ax = plt.subplots(figsize=(6.5, 4), layout="constrained")
    ax.axhline(
        central, color="#E69F00", linestyle="--", label="Central SVC, no privacy"
    )
    label = f"Private: mean and range of {REPEATS} runs"
    ax.plot(EPSILONS, np.mean(scores, axis=1), "o-", color="#0072B2", label=label)
    ax.fill_between(
        EPSILONS, np.min(scores, 1), np.max(scores, 1), color="#0072B2", alpha=0.2
    )
    ax.axhline(1 / 3, color="grey", linestyle=":", label="Chance")
    ax.set(xscale="log", xlabel="ε (δ = 0.00001)", ylabel="Balanced accuracy")
    ax.set_xticks(EPSILONS, map(str, EPSILONS))
    ax.set_title("The price of privacy: 8,000 rows at 20 sites")
    ax.legend(loc="center right")
    figure.savefig(path, dpi=120)
    print(f"The picture is {path.resolve()}")


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "out/epsilon.png"))
