"""The last step before anything leaves a site: its own record of it."""

import json
import logging
import os
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial

import numpy as np

from .._protocol.delta import MissingBaseError
from .._protocol.message import (
    MalformedError,
    Message,
    RefusalError,
    compose,
    pack,
    wire_size,
)
from .._utils.files import OWNER_ONLY
from .._utils.typing import Array, StrPath
from .._utils.validation import DataError

logger = logging.getLogger("flwr.svm")


class LoggedError(DataError):
    """An error whose text may leave, and is in the send log if there is one."""


class ChangedDataError(Exception):
    """The site's rows are not those of its handshake."""


class LostKeyError(Exception):
    """The request lists a key for this site whose secret half it no longer has."""


# What the server can mend or must report, by the array that tells it so.
_SIGNALS = {
    ChangedDataError: "changed",
    LostKeyError: "lost_key",
    MissingBaseError: "lost_arrays",
}


@dataclass(frozen=True)
class Outgoing:
    """A reply, with all that a transport may send beside it."""

    message: Message
    row_numbers: Array = field(default_factory=lambda: np.empty(0, np.int64))
    n_examples: int = 0
    purpose: str = "refusal"
    loss: float = 0.0
    metrics: dict[str, float] = field(default_factory=dict)
    error: Exception | None = None  # This stays at the site.

    @property
    def arrays(self) -> list[Array]:
        return pack(self.message)


def refusal(error: Exception, receipt: Message | None = None) -> Outgoing:
    """Reply in place of an exception, whose text may hold data."""
    if type(error) in _SIGNALS:
        signal = _SIGNALS[type(error)]
        return Outgoing({signal: np.array(True)} | (receipt or {}), purpose=signal)
    if isinstance(error, RefusalError):
        reason = str(error)
    elif isinstance(error, MalformedError):
        reason = f"it cannot read the request: {error}"
    elif isinstance(error, DataError):
        reason = f"{error.safe}; the details are in the site's own log"
    else:
        reason = "it met an error, which is in the site's own log"
    return Outgoing(compose(refusal=reason), error=error)


def logged(reply: Outgoing, send_log: StrPath | None) -> Outgoing:
    """Return the reply once it is on record, or else a refusal that says why not."""
    if send_log is None:
        return reply
    entry: dict[str, object] = {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "purpose": reply.purpose,
        "bytes": wire_size(reply.arrays),
        "arrays": {name: array.shape for name, array in reply.message.items()},
        "rows": reply.row_numbers.tolist(),
        "num_examples": reply.n_examples,
    }
    if reply.metrics:
        entry |= {"loss": reply.loss, "metrics": reply.metrics}
    if "refusal" in reply.message:
        entry["refusal"] = str(reply.message["refusal"])
    try:
        create = partial(os.open, mode=OWNER_ONLY)
        with open(send_log, "a", encoding="utf-8", opener=create) as file:
            file.write(json.dumps(entry) + "\n")
    except OSError as error:
        return refusal(
            RefusalError(
                "its send_log (send-log in node config) cannot be written: "
                f"{error.strerror}; it must repair that path"
            )
        )
    return reply


def tell_operator(site: str, error: Exception | None) -> None:
    """Write the whole of an error to the site's own log."""
    if isinstance(error, RefusalError | MalformedError | DataError):
        logger.warning("Site %r refused: %s", site, error)
    elif error:
        logger.error("Site %r failed.", site, exc_info=error)
