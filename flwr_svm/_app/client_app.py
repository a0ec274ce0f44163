"""The app's sites: real ones, with a file of their own, or simulated ones."""

from flwr.app import Context
from flwr.clientapp import ClientApp

from .._config.policy import simulated_policy
from .._flower.client import SVMClient
from .._flower.handlers import register_handlers
from .config import noise_from, privacy_from
from .node import log_for, real_client


def client_fn(context: Context) -> SVMClient:
    # Flower's Simulation Engine sets these two keys, and no others.
    is_simulated = set(context.node_config) == {"partition-id", "num-partitions"}
    return (_simulated_client if is_simulated else real_client)(context)


def _simulated_client(context: Context) -> SVMClient:
    # A real site starts often, and needs none of this.
    from .._simulation.made_up import made_up_policy
    from .task import load_site_rows, simulated_study

    index = int(context.node_config["partition-id"])
    n_sites = int(context.node_config["num-partitions"])
    X, y, name = load_site_rows(context.run_config, index, n_sites, log_for(context))
    noise = noise_from(context.run_config)
    policy = simulated_policy(privacy_from(context.run_config))
    if context.run_config.get("secure-aggregation") is True:
        policy = made_up_policy(
            policy, simulated_study(context.run_config, n_sites), name
        )
    if context.run_config.get("model-file"):
        return SVMClient(
            None, None, name, state=context.state, eval_set=(X, y), policy=policy
        )
    return SVMClient(X, y, name, state=context.state, dp_hook=noise, policy=policy)


app = ClientApp()
register_handlers(app, client_fn)
