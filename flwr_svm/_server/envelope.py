"""A node's reply as it reaches the server."""

from dataclasses import dataclass

from .._protocol.message import MalformedError, Message, RefusalError, take_text, unpack
from .._utils.typing import Array

MAX_REPLY_BYTES = 256 * 2**20
MAX_REASON_LENGTH = 500


@dataclass(frozen=True)
class Envelope:
    """What came back from a node, not yet checked."""

    node: str
    site: object  # the name that the node gave
    arrays: list[Array]
    size: int  # in bytes, as sent

    def open(self) -> Message:
        """Return the message, or raise if it is too large, garbled or a refusal."""
        if self.size > MAX_REPLY_BYTES:
            raise MalformedError(
                f"it has {self.size:,} bytes, but the limit is {MAX_REPLY_BYTES:,}"
            )
        message = unpack(self.arrays)
        if "refusal" in message:
            raise RefusalError(take_text(message, "refusal"))
        return message


def one_line(text: str) -> str:
    """Keep a site's own words from flooding or forging the log."""
    return "".join(c if c.isprintable() else " " for c in text[:MAX_REASON_LENGTH])
