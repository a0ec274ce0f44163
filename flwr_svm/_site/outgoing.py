"""The last step before anything leaves a site: its own record of it."""

import logging
from dataclasses import dataclass, field

import numpy as np

from .._privacy.send_log import log_reply
from .._protocol.message import MalformedError, Message, RefusalError, compose, pack
from .._utils.typing import Array, StrPath
from .._utils.validation import DataError

logger = logging.getLogger("flwr.svm")


@dataclass(frozen=True)
class Outgoing:
    """A reply, with all that a carrier may send beside it."""

    message: Message
    purpose: str
    row_numbers: Array = field(default_factory=lambda: np.empty(0, np.int64))
    n_examples: int = 0
    loss: float = 0.0
    metrics: dict[str, float] = field(default_factory=dict)
    error: Exception | None = None  # This stays at the site.

    @property
    def arrays(self) -> list[Array]:
        return pack(self.message)


def refusal(error: Exception) -> Outgoing:
    """Reply in place of an exception, whose text may hold data."""
    if isinstance(error, RefusalError):
        reason = str(error)
    elif isinstance(error, MalformedError):
        reason = f"it cannot read the request: {error}"
    elif isinstance(error, DataError):
        reason = f"{error.safe}; the details are in the site's own log"
    else:
        reason = "it met an error, which is in the site's own log"
    return Outgoing(compose(refusal=reason), "refusal", error=error)


def logged(reply: Outgoing, send_log: StrPath | None) -> Outgoing:
    """Return the reply once it is on record, or else a refusal that says why not."""
    if send_log is None:
        return reply
    extra: dict[str, object] = {"num_examples": reply.n_examples}
    if reply.metrics:
        extra |= {"loss": reply.loss, "metrics": reply.metrics}
    if "refusal" in reply.message:
        extra["refusal"] = str(reply.message["refusal"])
    try:
        log_reply(send_log, reply.purpose, reply.message, reply.row_numbers, **extra)
    except RefusalError as error:
        return refusal(error)
    return reply


def tell_operator(site: str, error: Exception | None) -> None:
    """Write the whole of an error to the site's own log."""
    if isinstance(error, RefusalError | MalformedError | DataError):
        logger.warning("Site %r refused: %s", site, error)
    elif error:
        logger.error("Site %r failed.", site, exc_info=error)
