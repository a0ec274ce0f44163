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
        `client_fn(context) -> SVMClient`, called for every message.

    Examples
    --------
    >>> def client_fn(context):
    ...     X, y = load_my_table(context.node_config["data-path"])
    ...     policy = SitePolicy(allow_raw_rows=True)
    ...     return SVMClient(X, y, context.node_config["site"], policy=policy)
    >>> app = ClientApp()
    >>> register_handlers(app, client_fn)
    """
    app.train(ACTION)(partial(_handle, client_fn))
    app.evaluate(ACTION)(partial(_handle, client_fn))


def _handle(
    client_fn: Callable[[Context], SVMClient], message: Message, context: Context
) -> Message:
    site = str(context.node_config.get("site", f"node {context.node_id}"))
    try:
        client = client_fn(context)
        if not isinstance(client, SVMClient):
            raise TypeError(
                f"client_fn must return an SVMClient; got {type(client).__name__}. "
                "Leave out to_client()."
            )
        site = client._site.name
        if masking := client._site.gate.masking:
            masking.run_config = context.run_config
        arrays = client.fit(from_content(message.content), {})[0]
    except Exception as error:
        tell_operator(site, error)
        log = (
            None
            if isinstance(error, LoggedError)
            else context.node_config.get("send-log")
        )
        arrays = logged(
            refusal(error), Path(str(log)).expanduser() if log else None
        ).arrays
    content = to_content(arrays, ConfigRecord({SITE_KEY: site}))
    return Message(content, reply_to=message)
