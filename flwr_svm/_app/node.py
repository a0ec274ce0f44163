"""The client of a real site."""

from collections.abc import Callable

from flwr.app import ConfigRecord, Context

from .._config.node import NodeConfig
from .._flower import logger
from .._flower.client import SVMClient
from .._protocol.message import RefusalError
from .config import noise_from

_HAS_READ = "flwr-svm.has-read"


def real_client(context: Context) -> SVMClient:
    site, run = NodeConfig(context.node_config), context.run_config
    has_label = (
        run["label"] or run.get("study-file") or run["estimator"] == "OneClassSVM"
    )
    if not has_label:  # The server has a built-in set.
        raise RefusalError("it has a table of its own, so run config must set label")
    X, y, eval_set = site.rows(run, log_for(context))
    return SVMClient(
        X,
        y,
        site.name,
        state=context.state,
        eval_set=eval_set,
        dp_hook=noise_from(run),
        policy=site.policy,
        model_path=site.model_path,
    )


def log_for(context: Context) -> Callable[[str], None]:
    """A site reads its table for every message, but logs the notes once a run."""
    if _HAS_READ in context.state:
        return lambda line: None
    context.state[_HAS_READ] = ConfigRecord()
    return logger.warning
