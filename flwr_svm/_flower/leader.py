"""What the strategies for Flower's two APIs have in common."""

import random
from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np
from flwr.common import bytes_to_ndarray

from .._model.model import Model
from .._protocol.reply import Reply
from .._report.report import Report
from .._server.coordinator import Coordinator
from .._server.roster import NO_REPLY
from .._utils.typing import Array
from .attendance import Attendance

ListNodes = Callable[[], Collection[str]]


class Leader:
    """Holds the current run, and chooses the nodes for each of its rounds."""

    def __init__(
        self,
        new_run: Callable[[], Coordinator],
        new_attendance: Callable[[], Attendance],
        fraction: float,
        fraction_name: str,
    ) -> None:
        self._new_run, self._new_attendance = new_run, new_attendance
        self._run, self._attendance = new_run(), new_attendance()
        self._last_round: int | None = None  # the latest that asked anyone
        if fraction < 1 and not self._run.takes_samples:
            raise ValueError(
                "This method sums over all sites in every round, so "
                f"{fraction_name} must be 1; got {fraction}."
            )

    @property
    def num_rounds(self) -> int:
        return self._run.num_rounds

    @property
    def model_(self) -> Model:
        return self._run.model

    @property
    def report_(self) -> Report:
        return self._run.report

    def _begin(self) -> None:
        if self._last_round is not None:
            self._run, self._attendance = self._new_run(), self._new_attendance()
            self._last_round = None

    def _training_requests(
        self, server_round: int, list_nodes: ListNodes, fraction: float, least: int
    ) -> dict[str, list[Array]]:
        self._last_round = server_round
        nodes = self._attendance.gather(list_nodes, self._run.roster.nodes.values())
        return self._run.requests(nodes, _sample(nodes, fraction, max(least, 1)))

    def _evaluation_requests(
        self, server_round: int, list_nodes: ListNodes, fraction: float, least: int
    ) -> dict[str, list[Array]]:
        if server_round != self._last_round:
            return {}
        nodes = list_nodes()
        sample = _sample(nodes, fraction, max(least, 1)) if fraction else []
        return self._run.evaluation_requests(nodes, sample)


def decode_reply(node: str, site: object, blobs: Sequence[bytes]) -> Reply:
    """Turn what Flower delivered into arrays, or into none if it is garbled."""
    try:
        arrays = [bytes_to_ndarray(blob) for blob in blobs]
    except Exception:  # The coordinator refuses a reply that has no arrays.
        arrays = []
    arrays = [array for array in arrays if isinstance(array, np.ndarray)]
    return Reply(node, site, arrays, sum(map(len, blobs)))


def silence(reasons: Iterable[str]) -> str:
    """Explain a missing reply by Flower's reasons, which may be whole tracebacks."""
    last_lines = {text.strip().splitlines()[-1] for text in reasons if text.strip()}
    return f"{NO_REPLY} ({' or '.join(sorted(last_lines))})" if last_lines else NO_REPLY


def _sample(nodes: Collection[str], fraction: float, least: int) -> list[str]:
    """Sample as `FedAvg` does, but never wait for a site that has gone."""
    size = min(len(nodes), max(int(len(nodes) * fraction), least))
    return random.sample(sorted(nodes), size)
