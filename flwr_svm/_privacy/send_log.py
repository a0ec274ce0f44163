"""A site's own record of what it sent."""

import json
import os
from datetime import UTC, datetime
from functools import partial

from .._protocol.message import Message, RefusalError, pack, wire_size
from .._utils.files import OWNER_ONLY
from .._utils.typing import Array, StrPath


def log_reply(
    path: StrPath, purpose: str, reply: Message, row_numbers: Array, **extra: object
) -> None:
    """Append a line of JSON. Call it first: what cannot be logged must not leave."""
    entry = {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "purpose": purpose,
        "bytes": wire_size(pack(reply)),
        "arrays": {name: array.shape for name, array in reply.items()},
        "rows": row_numbers.tolist(),
        **extra,
    }
    try:
        create = partial(os.open, mode=OWNER_ONLY)
        with open(path, "a", encoding="utf-8", opener=create) as file:
            file.write(json.dumps(entry) + "\n")
    except OSError as error:
        raise RefusalError(
            f"its send_log (send-log in node config) cannot be written: "
            f"{error.strerror}; it must repair that path"
        ) from error
