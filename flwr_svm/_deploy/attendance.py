"""A site's part in a study, from its consent to the study's end."""

import time
from collections.abc import Mapping
from contextlib import closing
from typing import Any

from flwr.app import RecordDict

from .._flower.records import from_content, to_bare_content
from .._protocol.message import wire_size
from .._report.text import format_bytes
from .._site.outgoing import Outgoing, tell_operator
from .._utils.text import printable
from . import Log
from .invited_site import InvitedSite
from .member import Member
from .server_link import NoAnswerError, ServerLink
from .status import Stage, Status
from .supernode import SuperNode

MAX_NODE_FAILURES = 5  # in a row, while the server answers

_MAX_PURPOSE_LENGTH = 60  # The server words it.
_STATUS_SECONDS = 2
_BUSY_POLL_SECONDS = 0.2
_IDLE_POLL_SECONDS = 0.5
_IDLE_AFTER_SECONDS = 30
# After a refusal or the last model: how long to go on without word from the server.
_LAST_WORD_SECONDS = 30
_STAGE_LINES = {
    Stage.WAITING: "connected; the study begins once all sites have joined",
    Stage.RUNNING: "the study is under way",
    Stage.STOPPED: "the server has stopped with an error; ask the coordinator",
}


class Attendance:
    """Keeps a site in its study, through lost connections and restarts of the server.

    Parameters
    ----------
    member : Member
    site : InvitedSite
    wait : float
        The seconds to wait for a server that has gone.
    log : callable
        Called with each line of progress.
    """

    def __init__(
        self, member: Member, site: InvitedSite, wait: float, log: Log
    ) -> None:
        self._member = member
        self._site = site
        self._wait = wait
        self._log = log
        self._node: SuperNode | None = None
        self._status: Status | None = None  # the latest; None while the server is gone
        self._session = ""  # that of the server when the node was started
        self._n_node_failures = 0
        self._refusal = ""  # the reason, if the latest reply was one
        self._has_met_server = member.folder.send_log.exists()
        self._is_gone_announced = False
        self._last_contact = self._last_reply = time.monotonic()

    def run(self) -> None:
        """Answer the server until the study is over, or raise."""
        member = self._member
        try:
            with closing(ServerLink(member.invitation, member.node_key)) as link:
                while not self._is_over(link):
                    self._work()
        finally:
            self._stop_node()

    def _is_over(self, link: ServerLink) -> bool:
        try:
            status = link.status()
        except NoAnswerError:
            if not self._has_met_server:
                raise
            return self._is_over_without_server()
        if status != self._status and status.stage in _STAGE_LINES:
            self._log(_STAGE_LINES[status.stage])
        self._status = status
        self._has_met_server = True
        self._is_gone_announced = False
        self._last_contact = time.monotonic()
        if status.stage is Stage.FINISHED:
            return True
        is_silent = _since(self._last_reply) > _LAST_WORD_SECONDS
        if status.stage is Stage.STOPPED or is_silent:
            self._raise_any_refusal()
        return False

    def _is_over_without_server(self) -> bool:
        self._raise_any_refusal()
        address = self._member.invitation.address
        self._status = None
        silence = _since(self._last_contact)
        if self._member.folder.model_file.exists():
            return silence >= min(self._wait, _LAST_WORD_SECONDS)
        if silence >= self._wait:
            raise TimeoutError(
                f"The server at {address} has not answered for {self._wait:g} s; once "
                "the coordinator has started it again, run the same join command again."
            )
        if not self._is_gone_announced:
            self._is_gone_announced = True
            self._log(f"no answer from {address}; waiting for the server to come back")
        return False

    def _raise_any_refusal(self) -> None:
        if self._refusal and not self._member.folder.model_file.exists():
            raise ValueError(
                f"This site has refused the server: {self._refusal}. If that can be "
                "mended, run the same join command again."
            )

    def _work(self) -> None:
        """Answer requests until it is time to ask for the status again."""
        status = self._status
        if status is None or status.stage is Stage.STOPPED:
            time.sleep(_STATUS_SECONDS)
            return
        try:
            node = self._node_for(status.session)
            start = time.monotonic()
            while _since(start) < _STATUS_SECONDS:
                if not node.answer_next(self._answer):
                    is_idle = _since(self._last_reply) > _IDLE_AFTER_SECONDS
                    time.sleep(_IDLE_POLL_SECONDS if is_idle else _BUSY_POLL_SECONDS)
        except ConnectionError:
            self._stop_node()
            self._n_node_failures += 1
            if self._n_node_failures >= MAX_NODE_FAILURES:
                raise

    def _node_for(self, session: str) -> SuperNode:
        """Return a running node. A server that has restarted knows no earlier one."""
        if session != self._session:
            self._stop_node()
            self._session = session
            self._n_node_failures = 0
        if self._node is None:
            self._node = SuperNode(self._member)
            self._node.start()
        return self._node

    def _stop_node(self) -> None:
        if self._node:
            self._node.stop()
        self._node = None

    def _answer(self, content: RecordDict, run_config: Mapping[str, Any]) -> RecordDict:
        site = self._site
        reply = site.reply_in_run(from_content(content), run_config)
        tell_operator(site.name, reply.error)
        if site.own_scores:
            self._member.folder.save_scores(site.own_scores)
        # A failure that the masks hide is no refusal: leaving would show whose it was.
        self._refusal = printable(str(reply.message.get("refusal", "")))
        self._n_node_failures = 0
        self._last_reply = time.monotonic()
        self._log(_describe(reply))
        return to_bare_content(reply.arrays)


def _since(moment: float) -> float:
    return time.monotonic() - moment


def _describe(reply: Outgoing) -> str:
    """Say in a line what is leaving."""
    n_rows = len(reply.row_numbers)
    rows = f"{n_rows:,} rows" if n_rows else "no rows"
    purpose = reply.purpose[:_MAX_PURPOSE_LENGTH]
    return f"sent {format_bytes(wire_size(reply.arrays))}, {rows} ({purpose!r})"
