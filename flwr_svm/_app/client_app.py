"""The app's sites: real ones, with a file of their own, or simulated ones."""

from functools import partial

from flwr.app import Context, Message
from flwr.clientapp import ClientApp

from .._config.policy import simulated_policy
from .._federation.request import asks_for_masks
from .._flower import ACTION
from .._flower.client import SVMClient
from .._flower.handlers import handle
from .._flower.records import from_content
from .._protocol.message import unpack
from .config import noise_from, privacy_from
from .node import log_for, real_client


def client_fn(context: Context, message: Message) -> SVMClient:
    """Build the node's client, anew for each message."""
    # Flower's Simulation Engine sets these two keys, and no others.
    if set(context.node_config) == {"partition-id", "num-partitions"}:
        request = unpack(from_content(message.content))
        return _simulated_client(context, asks_for_masks(request))
    return real_client(context)


def _simulated_client(context: Context, is_masked: bool) -> SVMClient:
    # These imports are slow, and a real site starts a process for every message.
    from .._simulation.made_up import made_up_policy
    from .task import load_site_rows, simulated_study

    config = context.run_config
    index = int(context.node_config["partition-id"])
    n_sites = int(context.node_config["num-partitions"])
    X, y, name = load_site_rows(config, index, n_sites, log_for(context))
    noise = noise_from(config)
    policy = simulated_policy(privacy_from(config))
    if is_masked:
        policy = made_up_policy(policy, simulated_study(config, n_sites), name)
    if config.get("model-file"):
        return SVMClient(
            None, None, name, state=context.state, eval_set=(X, y), policy=policy
        )
    return SVMClient(X, y, name, state=context.state, dp_hook=noise, policy=policy)


def _answer(message: Message, context: Context) -> Message:
    return handle(partial(client_fn, message=message), message, context)


app = ClientApp()
app.train(ACTION)(_answer)
app.evaluate(ACTION)(_answer)
