"""What the strategies for Flower's two APIs have in common."""

import random
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from .._algorithms import METHODS
from .._config.options import Options, documented
from .._config.study import Study
from .._federation.query import Sends
from .._model.model import Model
from .._report.report import Report
from .._server.driver import Driver
from .._server.envelope import Envelope
from .._server.roster import NO_REPLY
from .._utils.typing import Array
from . import logger
from .records import decoded
from .waiting import NodeWaiter

ListNodes = Callable[[], Collection[str]]

with_shared_docs = documented(
    run="""\
eval_set : tuple (X_test, y_test), default=None
    Test rows on the server. Without them, the report's scores come from the
    sites' own test rows, if they have any.
checkpoint : path, default=None
    A file to which every round is saved, with the rows sent so far. If it exists,
    the run resumes from it; the settings and the sites' data must be the same.
accept_failures : bool, default=True
    Whether to go on without a site that fails. If False, the round's other
    replies wait, and only the failed sites are asked again.
wait_timeout : float, default=600.0
    The seconds to wait for enough sites, before a `TimeoutError`.
rejoin_timeout : float, default=30.0
    The seconds to wait, once, for a site that has gone offline to come back.""",
    attributes="""\
Attributes
----------
num_rounds : int
    The most Flower rounds that the run can need, set-up included.
model_ : Model
    The latest model. Reading it raises an error while there is none.
report_ : Report
    The account of the rounds so far.""",
)


class StrategyBase:
    """Holds the current run, and chooses the nodes for each of its rounds."""

    def __init__(self, arguments: Mapping[str, Any], least: int, fraction: str) -> None:
        """`arguments` are the strategy's, and `fraction` names one of them."""
        self._new_run = partial(
            Driver,
            options := Options.among(arguments),
            arguments["eval_set"],
            accept_failures=arguments["accept_failures"],
            checkpoint=arguments["checkpoint"],
            log=logger.info,
        )
        timeouts = arguments["wait_timeout"], arguments["rejoin_timeout"]
        if options.secure_aggregation and options.method != "private":
            least = max(least, len(Study.of(options.study).sites))
        self._new_waiter = partial(NodeWaiter, least, *timeouts)
        self._run, self._waiter = self._new_run(), self._new_waiter()
        self._last_round: int | None = None  # the latest that asked anyone
        if arguments[fraction] < 1 and METHODS[options.method].sends is not Sends.ROWS:
            raise ValueError(
                f"This method sums over all sites in every round, so {fraction} must "
                f"be 1; got {arguments[fraction]}."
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

    def _only_score(self, model: Model) -> None:
        """Make the runs to come score a saved model, and train none."""
        self._new_run = partial(self._new_run, model=model, checkpoint=None)
        self._run = self._new_run()

    def _begin(self) -> None:
        if self._last_round is not None:
            self._run, self._waiter = self._new_run(), self._new_waiter()
            self._last_round = None

    def _training_requests(
        self, server_round: int, list_nodes: ListNodes, fraction: float, least: int
    ) -> dict[str, list[Array]]:
        self._last_round = server_round
        nodes = self._waiter.gather(list_nodes, self._run.roster.nodes.values())
        return self._run.requests(nodes, _sample(nodes, fraction, max(least, 1)))

    def _evaluation_requests(
        self, server_round: int, list_nodes: ListNodes, fraction: float, least: int
    ) -> dict[str, list[Array]]:
        if server_round != self._last_round:
            return {}
        nodes = list_nodes()
        sample = _sample(nodes, fraction, max(least, 1)) if fraction else []
        return self._run.evaluation_requests(nodes, sample)


def decode_reply(node: str, site: object, blobs: Sequence[bytes]) -> Envelope:
    return Envelope(node, site, decoded(blobs), sum(map(len, blobs)))


def silence(reasons: Iterable[str]) -> str:
    """Explain a missing reply by Flower's reasons, which may be whole tracebacks."""
    last_lines = {text.strip().splitlines()[-1] for text in reasons if text.strip()}
    return f"{NO_REPLY} ({' or '.join(sorted(last_lines))})" if last_lines else NO_REPLY


def _sample(nodes: Collection[str], fraction: float, least: int) -> list[str]:
    """Sample as `FedAvg` does, but never wait for a site that has gone."""
    size = min(len(nodes), max(int(len(nodes) * fraction), least))
    return random.sample(sorted(nodes), size)
