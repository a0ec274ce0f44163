"""The app's sites."""

from flwr.app import Context
from flwr.client import Client
from flwr.clientapp import ClientApp

from .._flower.client import SVMClient
from .._privacy.policy import simulated_policy
from .._site_data import without_data
from .config import noise_from, privacy_from
from .task import load_site_rows


def client_fn(context: Context) -> Client:
    index = int(context.node_config["partition-id"])
    n_sites = int(context.node_config["num-partitions"])
    with without_data(ValueError):
        X, y, name = load_site_rows(context.run_config, index, n_sites)
    noise = noise_from(context.run_config)
    policy = simulated_policy(privacy_from(context.run_config))
    return SVMClient(
        X, y, name, state=context.state, dp_hook=noise, policy=policy
    ).to_client()


app = ClientApp(client_fn=client_fn)
