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
    """Build the client of a site that reads its own files, under its own policy."""
    site = NodeConfig(context.node_config)
    run = context.run_config
    needs_label = run["estimator"] != "OneClassSVM"
    if needs_label and not run["label"] and not run.get("study-file"):
        # The server would take the run to be on a built-in data set.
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
    """Return the log for notes on a table: silent after a run's first message.

    A site reads its table again for every message.
    """
    if _HAS_READ in context.state:
        return lambda line: None
    context.state[_HAS_READ] = ConfigRecord()
    return logger.warning
