"""The server's end of the wire: requests go to sites by name, and replies return."""

import secrets
import socket
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import tomli_w
from flwr.app import Message
from flwr.serverapp import Grid

from .._flower import ACTION
from .._flower.base import decode_reply
from .._flower.records import blobs_of, to_bare_content
from .._server.envelope import Envelope
from .._utils.typing import Array
from . import Log
from . import flower_internals as flower
from .invitation import StudyInvitation
from .keys import node_keys
from .listener import Listener
from .programs import LOG_NAME, FlowerProgram
from .seats import Seat, Turn
from .status import Stage, Status

MAX_DELIVERIES = 5  # of one request

_POLL_SECONDS = 0.02
_REMINDER_SECONDS = 60  # before the first line on a slow site; then it doubles
_FAREWELL_SECONDS = 15
_TTL_MARGIN_SECONDS = 3600


class Hub:
    """Carries a study's messages. `open_hub` makes one.

    A reply counts as that of the site whose key pushed it, whatever name it gives.

    Attributes
    ----------
    status : Status
        What the sites are told.
    """

    def __init__(
        self,
        grid: Grid,
        superlink: FlowerProgram,
        seats: Mapping[str, Seat],
        status: Status,
        log: Log,
    ) -> None:
        self.status = status
        self._grid = grid
        self._superlink = superlink
        self._seats = seats
        self._log = log
        self._n_joins: Counter[str] = Counter()  # those that have been announced

    def wait_for_sites(self, seconds: float) -> list[str]:
        """Wait until all sites have joined, and return those that have not."""

        def absent() -> list[str]:
            return [site for site in self._seats if not self._n_joins[site]]

        return self._wait(absent, seconds)

    def exchange(
        self, requests: Mapping[str, list[Array]], seconds: float
    ) -> list[Envelope]:
        """Send each site its request, and return the replies that come in time.

        A site that loses its request, as by a restart, gets it again.
        """
        replies: dict[str, Envelope] = {}
        n_deliveries: Counter[str] = Counter()
        awaited = set(requests)

        def send(sites: Collection[str]) -> None:
            n_deliveries.update(sites)
            self._push({site: requests[site] for site in sites}, seconds)

        def collect() -> list[str]:
            for site in sorted(awaited):
                turn = self._seats[site].turn
                assert turn is not None
                if not turn.is_answered and not turn.is_lost:
                    continue
                reply = self._pull(site, turn) if turn.is_answered else None
                if reply:
                    replies[site] = reply
                if reply or n_deliveries[site] == MAX_DELIVERIES:
                    awaited.remove(site)
                else:
                    send([site])
            return sorted(awaited)

        if requests:
            send(list(requests))
        self._wait(collect, seconds)
        return list(replies.values())

    def announce(self, stage: Stage) -> None:
        """Set the study's last stage, and give the sites a moment to hear of it."""
        self.status.stage = stage
        present = [seat for seat in self._seats.values() if seat.n_joins]
        deadline = time.monotonic() + _FAREWELL_SECONDS
        while time.monotonic() < deadline:
            if all(seat.stage_told == stage for seat in present):
                return
            time.sleep(_POLL_SECONDS)

    def _wait(self, awaited: Callable[[], list[str]], seconds: float) -> list[str]:
        """Call `awaited` until it names no site or time is up; return its last list."""
        start = time.monotonic()
        next_reminder = _REMINDER_SECONDS
        while True:
            if not self._superlink.is_running:
                raise self._superlink.failure()
            self._announce_joins()
            sites = awaited()
            elapsed = time.monotonic() - start
            if not sites or elapsed >= seconds:
                return sites
            if elapsed >= next_reminder:
                next_reminder *= 2
                self._log(f"waiting for {', '.join(sites)}")
            time.sleep(_POLL_SECONDS)

    def _announce_joins(self) -> None:
        for site, seat in self._seats.items():
            n_before = self._n_joins[site]
            n_joins = seat.n_joins
            if n_joins == n_before:
                continue
            self._n_joins[site] = n_joins
            if n_before:
                self._log(f"{site} is back")
            else:
                count = f"{len(self._n_joins)} of {len(self._seats)}"
                self._log(f"{site} has joined ({count})")

    def _push(self, requests: Mapping[str, list[Array]], seconds: float) -> None:
        messages = [
            Message(
                to_bare_content(arrays),
                dst_node_id=self._seats[site].node_id,
                message_type=f"train.{ACTION}",
                ttl=seconds + _TTL_MARGIN_SECONDS,
            )
            for site, arrays in requests.items()
        ]
        request_ids = self._grid.push_messages(messages)
        for site, request_id in zip(requests, request_ids, strict=True):
            self._seats[site].turn = Turn(request_id)

    def _pull(self, site: str, turn: Turn) -> Envelope | None:
        """Fetch a reply. None if the SuperLink has none, or none that can be read."""
        try:
            (message,) = self._grid.pull_messages([turn.request_id])
            blobs = blobs_of(message.content)
        except flower.CALL_ERRORS:
            raise
        except Exception:  # A site's bytes can make Flower raise nearly any error.
            return None
        return decode_reply(site, site, blobs)


def bundle_for(invitation: StudyInvitation) -> dict[str, bytes]:
    """Return the files of the app that Flower needs for a run. It has no code."""
    app = {
        "publisher": "flwr-svm",
        "components": {
            "serverapp": "flwr_svm._app.server_app:app",
            "clientapp": "flwr_svm._app.client_app:app",
        },
        "config": {"invitation": invitation.fingerprint},
    }
    project = {"name": "study", "version": "1.0.0"}
    content = {"project": project, "tool": {"flwr": {"app": app}}}
    return {"pyproject.toml": tomli_w.dumps(content).encode()}


@contextmanager
def open_hub(
    invitation: StudyInvitation, port: socket.socket, tls_file: Path, log: Log
) -> Iterator[Hub]:
    """Start a SuperLink with one run and the listener, and stop both afterwards.

    Parameters
    ----------
    invitation : StudyInvitation
    port : socket
        The public port, already listening.
    tls_file : Path
        The server's certificate and key. The SuperLink's log is kept beside it.
    log : callable
        Called with each line of progress.

    Yields
    ------
    hub : Hub
    """
    keys = node_keys(invitation.study)
    status = Status(invitation.fingerprint, secrets.token_hex(16))
    superlink = FlowerProgram("flower-superlink", tls_file.with_name(LOG_NAME))
    try:
        with ExitStack() as stack:
            stack.callback(superlink.stop)
            superlink.start(["--enable-supernode-auth"])  # Its state is in memory.
            node_ids = flower.register_nodes(superlink, keys)
            run_id = flower.submit_run(superlink, bundle_for(invitation))
            tasks = stack.enter_context(closing(flower.TaskQueue(superlink)))
            grid = stack.enter_context(tasks.grid(run_id))
            seats = {site: Seat(key, node_ids[site]) for site, key in keys.items()}
            listener = Listener(seats.values(), status, superlink, tls_file)
            stack.callback(listener.stop)
            listener.start(port)
            yield Hub(grid, superlink, seats, status, log)
    except flower.CALL_ERRORS as error:
        raise superlink.failure() from error
