"""One batch of requests, and the sorting of what comes back."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from typing import TypeVar

import numpy as np

from .._federation.request import TRAINING, TUNING
from .._protocol.delta import DeltaEncoder, Kept
from .._protocol.message import (
    MalformedError,
    Message,
    RefusalError,
    compose,
    n_floats,
    pack,
    wire_size,
)
from .._utils.typing import Array
from .._utils.validation import is_site_name
from .envelope import Envelope, one_line
from .history import History
from .replies import read_ids
from .roster import NO_REPLY, Roster

T = TypeVar("T")

MAX_LOSSES = 2  # A node that forgets so often gets whole requests from then on.


def no_reply(node: str) -> str:
    """Give the reason for a silent node, where the transport knows no other."""
    return NO_REPLY


class Exchange:
    """Books all traffic, and matches replies to requests by an id that they echo.

    Without the id, a late copy of "I have nothing to add" could certify a model that
    the site has never seen.

    Attributes
    ----------
    connected : collection of str
        The nodes that the transport had for the latest batch.
    alive : list of str
        The nodes that answered it, if only to refuse.
    """

    def __init__(self, roster: Roster, history: History) -> None:
        self.connected: Collection[str] = ()
        self.alive: list[str] = []
        self._roster = roster
        self._history = history
        self._request_id = 0
        self._asked: set[str] = set()
        self._skipped: dict[str, str] = {}
        # By node: the arrays that it keeps, and those that it will if it says so.
        self._kept: dict[str, dict[str, Kept]] = {}
        self._offered: dict[str, dict[str, Kept]] = {}
        self._losses: Counter[str] = Counter()

    def send(
        self,
        requests: Mapping[str, Message],
        connected: Collection[str],
        may_skip: bool = True,
        is_last: bool = False,
    ) -> dict[str, list[Array]]:
        """Return what can be delivered. The other nodes will count as failed.

        Parameters
        ----------
        requests : mapping of str to dict
            By node.
        connected : collection of str
        may_skip : bool, default=True
            Whether to pass over the nodes that have long been silent.
        is_last : bool, default=False
            Whether no node could be asked again, so that all get whole arrays.

        Returns
        -------
        requests : dict of str to list of ndarray
        """
        self._request_id += 1
        self.connected = connected
        self._asked = set(requests)
        self._skipped = self._roster.resting if may_skip else {}
        self._offered = {}
        if is_last:
            self._kept.clear()
        encoder = DeltaEncoder()
        packed = {}
        for node, request in requests.items():
            if node in connected and node not in self._skipped:
                message, self._offered[node] = encoder.encode(
                    request, self._kept.pop(node, {})
                )
                packed[node] = pack(message | compose(request_id=self._request_id))
                traffic = self._history.latest.traffic_of(node)
                traffic.bytes_down += wire_size(packed[node])
        return packed

    def read(
        self,
        replies: Iterable[Envelope],
        why_silent: Callable[[str], str],
        read: Callable[[str, Message], T],
    ) -> dict[str, T]:
        """Return what `read` makes of each sound reply; book the rest as failures."""
        record = self._history.latest
        current = self._sort(replies)
        self.alive = list(current)
        results = {}
        for node in sorted(sorted(self._asked), key=self._roster.name_of):
            record.traffic_of(node)  # Even a silent node is in the account.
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
        node = reply.node
        message = reply.open()
        if "lost_arrays" in message:
            self._losses[node] += 1
            raise RefusalError("it has lost the last request, and will get a whole one")
        if "keeps" in message and self._losses[node] < MAX_LOSSES:
            self._kept[node] = self._offered.get(node, {})
        return message

    def _sort(self, replies: Iterable[Envelope]) -> dict[str, Envelope]:
        """Book every reply, and keep one for each node that answered this batch."""
        current: dict[str, Envelope] = {}
        for reply in replies:
            node = reply.node
            if is_site_name(reply.site) and not self._roster.is_admitted(node):
                self._roster.names[node] = str(reply.site)
            self._history.latest.traffic_of(node).bytes_up += reply.size
            request_id = None
            with suppress(MalformedError, RefusalError):
                message = reply.open()
                self._count_data(node, message)
                if "request_id" in message:
                    request_id = message["request_id"].tolist()
            if request_id is None:  # A refusal has none, and yields to any other reply.
                is_current = node not in current
            else:
                is_current = request_id == self._request_id
            if is_current and node in self._asked:
                current[node] = reply
        return current

    def _count_data(self, node: str, reply: Message) -> None:
        """Rows and sums have left their site even if the reply is late, or refused."""
        history = self._history
        site = self._roster.name_of(node)
        statistics = self._roster.sites.statistics.get(site)
        if statistics is None:
            return
        ids = np.empty(0, np.int64)
        with suppress(MalformedError):
            ids = read_ids(reply, statistics)
        arrays = [np.atleast_1d(reply.get(key, [])) for key in ("rows", "multiplicity")]
        n_sent = max(map(len, arrays))
        history.count_rows(node, site, ids, n_sent)
        # A site's cap counts no handshake, no scores, and no figures beside rows.
        is_capped = reply.keys().isdisjoint(["n_features", "ranks", "ids"])
        if is_capped and history.latest.phase in (TUNING, TRAINING):
            worth = n_floats(reply) / max(1, statistics.n_features)
            history.in_sums[site] = history.in_sums.get(site, 0.0) + worth
