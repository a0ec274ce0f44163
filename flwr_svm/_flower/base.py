"""What the strategies for Flower's two APIs have in common."""

import random
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial
from typing import Any

from .._algorithms import METHODS
from .._config.options import Options, documented
from .._federation.query import Sends
from .._model.model import Model
from .._report.report import Report
from .._server.driver import Driver
from .._server.envelope import Envelope
from .._server.roster import NO_REPLY
from .._utils.typing import Array
from . import logger
from .records import decoded
from .waiting import ListNodes, NodeWaiter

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
    """Holds the current run, and chooses the nodes for each of its rounds.

    Parameters
    ----------
    arguments : mapping of str to object
        The arguments of the strategy's constructor, by name.
    min_available : int
        The number of nodes to wait for before the first round.
    fraction_name : str
        The name of the argument that gives the share of nodes in a training round.
    """

    def __init__(
        self, arguments: Mapping[str, Any], min_available: int, fraction_name: str
    ) -> None:
        options = Options.among(arguments)
        self._new_run = partial(
            Driver,
            options,
            arguments["eval_set"],
            accept_failures=arguments["accept_failures"],
            checkpoint=arguments["checkpoint"],
            log=logger.info,
        )
        self._min_available = min_available
        self._timeouts = arguments["wait_timeout"], arguments["rejoin_timeout"]
        self._reset()
        fraction = arguments[fraction_name]
        if fraction < 1 and METHODS[options.method].sends is not Sends.ROWS:
            raise ValueError(
                f"This method sums over all sites in every round, so {fraction_name} "
                f"must be 1; got {fraction}."
            )

    @property
    def num_rounds(self) -> int:
        """The most Flower rounds that the run can need, set-up included."""
        return self._run.num_rounds

    @property
    def model_(self) -> Model:
        """The latest model. It raises `NotFittedError` while there is none."""
        return self._run.model

    @property
    def report_(self) -> Report:
        """The account of the rounds so far."""
        return self._run.report

    def _only_score(self, model: Model) -> None:
        """Make the runs to come score a saved model, and train none."""
        self._new_run = partial(self._new_run, model=model, checkpoint=None)
        self._reset()

    def _reset(self) -> None:
        self._run = self._new_run()
        min_nodes = max(self._min_available, self._run.n_sites_needed)
        self._waiter = NodeWaiter(min_nodes, *self._timeouts)
        self._last_round: int | None = None  # the latest that asked anyone

    def _begin(self) -> None:
        """Start a new run, unless the current one has had no round yet."""
        if self._last_round is not None:
            self._reset()

    def _training_requests(
        self, server_round: int, list_nodes: ListNodes, fraction: float, min_nodes: int
    ) -> dict[str, list[Array]]:
        """Wait for the nodes, and return a round's requests by node."""
        self._last_round = server_round
        nodes = self._waiter.gather(list_nodes, self._run.roster.nodes.values())
        return self._run.requests(nodes, _sample(nodes, fraction, min_nodes))

    def _evaluation_requests(
        self, server_round: int, list_nodes: ListNodes, fraction: float, min_nodes: int
    ) -> dict[str, list[Array]]:
        """Return the requests about the last model by node, if it is time for them."""
        if server_round != self._last_round:
            return {}
        nodes = list_nodes()
        sample = _sample(nodes, fraction, min_nodes) if fraction else []
        return self._run.evaluation_requests(nodes, sample)


def decode_reply(node: str, site: object, blobs: Sequence[bytes]) -> Envelope:
    """Wrap a node's reply for the driver.

    Parameters
    ----------
    node : str
        Flower's id of the node.
    site : object
        The name that the node gave, not yet checked.
    blobs : sequence of bytes
        The reply's arrays, in NumPy's format.

    Returns
    -------
    envelope : Envelope
    """
    return Envelope(node, site, decoded(blobs), sum(map(len, blobs)))


def explain_silence(reasons: Iterable[str]) -> str:
    """Explain a missing reply by Flower's reasons, which may be whole tracebacks."""
    last_lines = {text.strip().splitlines()[-1] for text in reasons if text.strip()}
    return f"{NO_REPLY} ({' or '.join(sorted(last_lines))})" if last_lines else NO_REPLY


def _sample(nodes: Collection[str], fraction: float, min_nodes: int) -> list[str]:
    """Sample as `FedAvg` does, but never wait for a site that has gone."""
    n_wanted = max(int(len(nodes) * fraction), min_nodes, 1)
    return random.sample(sorted(nodes), min(n_wanted, len(nodes)))
