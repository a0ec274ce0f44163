"""Running a federation on Flower's Simulation Engine, and scoring its model."""

import loopback  # noqa: F401

# isort: split
import logging
import os

from flwr.clientapp import ClientApp
from flwr.server import ServerAppComponents, ServerConfig
from flwr.serverapp import ServerApp
from flwr.simulation import run_simulation
from sklearn import metrics

from flwr_svm import FedSVM, SitePolicy, SVMClient


def simulate(X, y, n_sites, estimator, dp_hook=None, **options):
    """Deal shuffled rows out to IID sites, train, and return the strategy."""

    def client_fn(context):
        index = context.node_config["partition-id"]
        rows = slice(index, None, n_sites)
        client = SVMClient(
            X[rows],
            y[rows],
            f"site-{index:02}",
            state=context.state,
            dp_hook=dp_hook,
            policy=SitePolicy(allow_raw_rows=True),
        )
        return client.to_client()

    strategy = FedSVM(estimator, min_available_clients=n_sites, **options)
    components = ServerAppComponents(
        strategy=strategy, config=ServerConfig(num_rounds=strategy.num_rounds)
    )
    # Leave one line a round: quieten Flower, and Ray's tip about GPUs.
    logging.getLogger("flwr").setLevel(logging.ERROR)
    os.environ["RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO"] = "0"
    run_simulation(
        ServerApp(server_fn=lambda context: components),
        ClientApp(client_fn=client_fn),
        num_supernodes=n_sites,
        backend_config={"client_resources": {"num_cpus": 1, "num_gpus": 0}},
    )
    if strategy.report_.failed_sites:
        raise SystemExit(str(strategy.report_))
    return strategy


def score(model, X_test, y_test):
    """Score any classifier, under the names that the report uses."""
    predicted = model.predict(X_test)
    return {
        "accuracy": metrics.accuracy_score(y_test, predicted),
        "balanced_accuracy": metrics.balanced_accuracy_score(y_test, predicted),
        "cohen_kappa": metrics.cohen_kappa_score(y_test, predicted),
        "f1_macro": metrics.f1_score(y_test, predicted, average="macro"),
    }


def print_scores(rows):
    print(f"\n{'':30}{'accuracy':>10}{'balanced':>10}{'kappa':>10}{'macro F1':>10}")
    for name, scores in rows.items():
        print(f"{name:30}" + "".join(f"{value:10.3f}" for value in scores.values()))
