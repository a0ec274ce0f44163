"""One batch of requests, and the sorting of what comes back."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import TypeVar

import numpy as np

from .._methods.pool import read_ids
from .._protocol.delta import Kept, Packer
from .._protocol.message import (
    MalformedError,
    Message,
    RefusalError,
    compose,
    n_floats,
    pack,
    wire_size,
)
from .._protocol.replies import Sends
from .._utils.typing import Array
from .._utils.validation import is_site_name
from .envelope import Envelope, one_line
from .history import History
from .roster import NO_REPLY, Roster

T = TypeVar("T")

MAX_LOSSES = 2  # A node that forgets so often gets whole requests from then on.


def no_reply(node: str) -> str:
    return NO_REPLY


class Exchange:
    """Books all traffic, and matches replies to requests by a ticket that they echo.

    Without the ticket, a late copy of "I have nothing to add" could certify a model
    that the site has never seen.
    """

    def __init__(self, roster: Roster, history: History) -> None:
        self._roster, self._history = roster, history
        self._ticket = 0
        self._asked: list[str] = []
        self._skipped: dict[str, str] = {}
        # By node: the arrays that it keeps, and those that it will if it says so.
        self._kept: dict[str, dict[str, Kept]] = {}
        self._offered: dict[str, dict[str, Kept]] = {}
        self._losses: Counter[str] = Counter()
        self.connected: Collection[str] = ()
        self.alive: list[str] = []  # the nodes that answered, if only to refuse

    def send(
        self,
        requests: Mapping[str, Message],
        connected: Collection[str],
        may_skip: bool = True,
        is_last: bool = False,
    ) -> dict[str, list[Array]]:
        """Return what can be delivered. The other nodes will count as failed."""
        self._ticket += 1
        if is_last:  # A site that has lost what it kept could not be asked again.
            self._kept.clear()
        self._asked, self.connected = list(requests), connected
        self._skipped = self._roster.resting if may_skip else {}
        packer, packed, self._offered = Packer(), {}, {}
        for node, request in requests.items():
            if node in connected and node not in self._skipped:
                message, self._offered[node] = packer.packed(
                    request, self._kept.pop(node, {})
                )
                packed[node] = arrays = pack(message | compose(ticket=self._ticket))
                self._history.latest.traffic[node].bytes_down += wire_size(arrays)
        return packed

    def read(
        self,
        replies: Iterable[Envelope],
        why_silent: Callable[[str], str],
        read: Callable[[str, Message], T],
    ) -> dict[str, T]:
        """Return what `read` makes of each sound reply; book the rest as failures."""
        record, results = self._history.latest, {}
        current = self._sort(replies)
        self.alive = list(current)
        for node in sorted(self._asked, key=self._roster.name_of):
            record.traffic[node].bytes_up += 0  # Even a silent node is in the account.
            try:
                if node not in current:
                    raise RefusalError(self._skipped.get(node) or why_silent(node))
                results[node] = read(node, self._open(current[node]))
            except MalformedError as error:
                record.failures[node] = f"its reply was refused: {error}"
            except RefusalError as error:
                record.failures[node] = one_line(str(error))
        return results

    def _open(self, reply: Envelope) -> Message:
        node, message = reply.node, reply.open()
        if "lost_arrays" in message:
            self._losses[node] += 1
            raise RefusalError("it has lost the last request, and will get a whole one")
        if message.pop("keeps", None) is not None and self._losses[node] < MAX_LOSSES:
            self._kept[node] = self._offered.get(node, {})
        return message

    def _sort(self, replies: Iterable[Envelope]) -> dict[str, Envelope]:
        """Book every reply, and keep one for each node that answered this batch."""
        current: dict[str, Envelope] = {}
        for reply in replies:
            node, ticket = reply.node, None
            if is_site_name(reply.site) and not self._roster.is_admitted(node):
                self._roster.names[node] = str(reply.site)
            self._history.latest.traffic[node].bytes_up += reply.size
            with suppress(MalformedError, RefusalError):
                message = reply.open()
                self._count_rows(node, message)
                ticket = message["ticket"].tolist() if "ticket" in message else None
            # A refusal has no ticket, and so yields to a reply that has one.
            is_current = ticket == self._ticket or (
                ticket is None and node not in current
            )
            if is_current and node in self._asked:
                current[node] = reply
        return current

    def _count_rows(self, node: str, reply: Message) -> None:
        """Rows have left their site even if the reply is late, or then refused."""
        site, ids = self._roster.name_of(node), np.empty(0, np.int64)
        if site in self._roster.sites.site_statistics:
            with suppress(MalformedError):
                ids = read_ids(reply, self._roster.sites.site_statistics[site])
            n_sent = max(
                len(np.atleast_1d(reply.get(it, []))) for it in ("rows", "multiplicity")
            )
            self._history.count_rows(node, site, ids, n_sent)
            is_counted = self._history.latest.stage in ("tuning", "training")
            is_counted &= "n_features" not in reply and "ranks" not in reply
            if str(reply.get("kind")) == Sends.SUMS and is_counted:
                width = max(1, self._roster.sites.site_statistics[site].n_features)
                self._history.in_sums[site] += n_floats(reply) / width
