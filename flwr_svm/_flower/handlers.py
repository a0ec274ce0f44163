"""The site's handlers for Flower's Message API."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from flwr.app import ConfigRecord, Context, Message
from flwr.clientapp import ClientApp

from .._site.outgoing import LoggedError, logged, refusal, tell_operator
from . import ACTION, SITE_KEY
from .client import SVMClient
from .records import from_content, to_content


def register_handlers(
    app: ClientApp, client_fn: Callable[[Context], SVMClient]
) -> None:
    """Make `app` answer `flwr_svm.serverapp.FedSVM`.

    The handlers take the message types "train.svm" and "evaluate.svm", and leave all
    others to the app's own. If `client_fn` raises, the error goes to the site's log,
    and the server learns only that there was one.

    Flower's `LocalDpMod` and `secaggplus_mod` act only on the message type "train", so
    they **protect nothing** here, and Flower gives no way to see that an app has them.
    Use a `SitePolicy` and `method="private"`.

    Parameters
    ----------
    app : ClientApp
        One made without a `client_fn`.
    client_fn : callable
        `client_fn(context) -> SVMClient`, called for every message. Leave out
        `to_client()`.

    See Also
    --------
    flwr_svm.SVMClient : What `client_fn` returns.
    flwr_svm.serverapp.FedSVM : The server's strategy.

    Examples
    --------
    >>> def client_fn(context):
    ...     X, y = load_my_table(context.node_config["data-path"])
    ...     policy = SitePolicy(allow_raw_rows=True)
    ...     return SVMClient(X, y, context.node_config["site"], policy=policy)
    >>> app = ClientApp()
    >>> register_handlers(app, client_fn)
    """
    app.train(ACTION)(partial(handle, client_fn))
    app.evaluate(ACTION)(partial(handle, client_fn))


def handle(
    client_fn: Callable[[Context], SVMClient], message: Message, context: Context
) -> Message:
    """Answer one message. An error becomes a refusal, whose text holds no data."""
    site = str(context.node_config.get("site", f"node {context.node_id}"))
    try:
        client = client_fn(context)
        if not isinstance(client, SVMClient):
            raise TypeError(
                f"client_fn must return an SVMClient; got {type(client).__name__}. "
                "Leave out to_client()."
            )
        site = client._site.name
        client._bind(context.run_config)
        arrays = client.fit(from_content(message.content), {})[0]
    except Exception as error:
        tell_operator(site, error)
        is_logged = isinstance(error, LoggedError)
        send_log = None if is_logged else _send_log(context)
        arrays = logged(refusal(error), send_log).arrays
    content = to_content(arrays, ConfigRecord({SITE_KEY: site}))
    return Message(content, reply_to=message)


def _send_log(context: Context) -> Path | None:
    """Return the send log of node config, for a site whose policy is not at hand."""
    path = context.node_config.get("send-log")
    return Path(str(path)).expanduser() if path else None
