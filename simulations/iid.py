"""Train on 20 IID sites on Flower's Simulation Engine; compare with a central fit."""

import loopback  # noqa: F401

# isort: split
import logging
import sys

import numpy as np
from flwr.clientapp import ClientApp
from flwr.server import ServerAppComponents, ServerConfig
from flwr.serverapp import ServerApp
from flwr.simulation import run_simulation
from sklearn import metrics
from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split
from sklearn.svm import SVC

from flwr_svm import FedSVM, SVMClient

N_SITES = 20
SCORES = {
    "accuracy": metrics.accuracy_score,
    "balanced accuracy": metrics.balanced_accuracy_score,
    "Cohen's kappa": metrics.cohen_kappa_score,
    "macro F1": lambda true, predicted: metrics.f1_score(
        true, predicted, average="macro"
    ),
}


def main() -> None:
    X, y = make_classification(
        n_samples=10_000,
        n_features=2,
        n_redundant=0,
        n_classes=3,
        n_clusters_per_class=1,
        flip_y=0.1,
        class_sep=0.5,
        random_state=0,
    )
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, random_state=0)

    def client_fn(context):
        index = context.node_config["partition-id"]
        rows = slice(index, None, N_SITES)
        return SVMClient(X[rows], y[rows], site=f"site-{index:02}").to_client()

    strategy = FedSVM(SVC(), eval_set=(X_test, y_test), min_available_clients=N_SITES)
    components = ServerAppComponents(
        strategy=strategy, config=ServerConfig(num_rounds=strategy.num_rounds)
    )
    logging.getLogger("flwr").setLevel(logging.ERROR)  # Leaves one line a round.
    run_simulation(
        ServerApp(server_fn=lambda context: components),
        ClientApp(client_fn=client_fn),
        num_supernodes=N_SITES,
        backend_config={"client_resources": {"num_cpus": 1, "num_gpus": 0}},
    )

    federated = strategy.model_.predict(X_test)
    central = SVC().fit(X, y).predict(X_test)
    print(f"\n{'':18}{'federated':>10}{'central':>10}")
    for name, score in SCORES.items():
        print(
            f"{name:18}{score(y_test, federated):10.4f}{score(y_test, central):10.4f}"
        )
    print(
        f"\nSame prediction for {np.sum(federated == central)} of {len(y_test)} rows."
    )
    print(strategy.report_)
    if not strategy.report_.certified:
        sys.exit("The run did not reach the central model.")


if __name__ == "__main__":
    main()
