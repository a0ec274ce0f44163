"""The strategy for Flower's Message API."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from .._config.privacy import Privacy
from .._model.model import model_to_message
from .._protocol.message import pack
from .._server.envelope import Envelope
from .._utils.typing import Array, StrPath
from .._utils.validation import check_count, check_fraction, check_seconds
from . import ACTION, SITE_KEY, logger
from .base import StrategyBase, decode_reply, explain_silence, with_shared_docs
from .records import blobs_of, to_content, to_record


@with_shared_docs
class FedSVM(StrategyBase, Strategy):
    """Train any estimator of `sklearn.svm` across nodes that use `register_handlers`.

    This is `flwr_svm.FedSVM` for the Message API, and ends at the same model.
    `evaluate_fn` and the configs go to `start`.

    Parameters
    ----------
    {options}
    {run}
    fraction_train : float, default=1.0
        The share of the sites that a training round asks. Set-up asks all, and so do
        the last rounds of "exact". It must be 1 for "sums" and "private".
    fraction_evaluate : float, default=1.0
        The share of the sites that score the last model. 0.0 turns that off.
    min_train_nodes : int, default=2
        The fewest sites that a training round asks, if so many are connected.
    min_evaluate_nodes : int, default=2
        The fewest sites that score the last model, if so many are connected.
    min_available_nodes : int, default=2
        The number of sites to wait for before the first round. Set it to all of them.

    {attributes}

    See Also
    --------
    flwr_svm.clientapp.register_handlers : The sites' side.
    flwr_svm.FederatedSVC : The same training in one process, without Flower.

    Examples
    --------
    >>> from sklearn.svm import SVC
    >>> def main(grid, context):
    ...     strategy = FedSVM(SVC(C=10), min_available_nodes=3)
    ...     strategy.start(grid)
    ...     strategy.model_.save("model.npz")
    """

    def __init__(
        self,
        estimator: Any = None,
        *,
        method: str = "exact",
        tune: Any = False,
        privacy: Privacy | None = None,
        study: StrPath | None = None,
        preprocess: bool = False,
        max_rounds: int | None = None,
        max_pool_size: int | None = None,
        n_landmarks: int | None = None,
        secure_aggregation: bool | Literal["auto"] = "auto",
        probability: bool = False,
        validation: str | Sequence[str] | None = None,
        subgroups: str | Sequence[str] | None = None,
        importance: bool = False,
        positive: Any = None,
        eval_set: Any = None,
        checkpoint: StrPath | None = None,
        fraction_train: float = 1.0,
        fraction_evaluate: float = 1.0,
        min_train_nodes: int = 2,
        min_evaluate_nodes: int = 2,
        min_available_nodes: int = 2,
        accept_failures: bool = True,
        wait_timeout: float = 600.0,
        rejoin_timeout: float = 30.0,
    ) -> None:
        self.fraction_train = check_fraction(fraction_train, "fraction_train")
        self.fraction_evaluate = check_fraction(fraction_evaluate, "fraction_evaluate")
        self.min_train_nodes = check_count(min_train_nodes, "min_train_nodes", 0)
        self.min_evaluate_nodes = check_count(
            min_evaluate_nodes, "min_evaluate_nodes", 0
        )
        self.min_available_nodes = check_count(
            min_available_nodes, "min_available_nodes"
        )
        self._timeout: float | None = None
        self._is_evaluating = False
        super().__init__(locals(), min_available_nodes, "fraction_train")

    def start(
        self,
        grid: Grid,
        initial_arrays: ArrayRecord | None = None,
        num_rounds: int | None = None,
        timeout: float = 3600,
        train_config: ConfigRecord | None = None,
        evaluate_config: ConfigRecord | None = None,
        evaluate_fn: Callable[[int, ArrayRecord], MetricRecord | None] | None = None,
    ) -> Result:
        """Train until the method has converged, and no longer.

        Parameters
        ----------
        grid : Grid
            The one that Flower gives to the `ServerApp`.
        initial_arrays : ArrayRecord, default=None
            None or empty: to carry on from an earlier run, use `checkpoint`.
        num_rounds : int, default=None
            The most rounds, set-up included. None stands for `self.num_rounds`. A
            run that needs more ends there, with a warning.
        timeout : float, default=3600
            The seconds after which a site that has not replied counts as failed.
        train_config, evaluate_config : ConfigRecord, default=None
            Sent with every request, as the record "config".
        evaluate_fn : callable, default=None
            `evaluate_fn(server_round, arrays) -> MetricRecord or None`, called after
            each round that has a model. See `model_from_parameters`.

        Returns
        -------
        result : Result
            The last model's arrays, and the metrics by round.
        """
        if initial_arrays:
            raise ValueError(
                f"initial_arrays holds {len(initial_arrays)} array(s), but an SVM "
                "starts from none. Leave it out; to resume a run, use checkpoint."
            )
        limit = self.num_rounds if num_rounds is None else num_rounds
        self._timeout = check_seconds(timeout, "timeout")
        self._begin()
        check_count(limit, "num_rounds")
        self.summary()
        result = Result()
        for server_round in range(1, limit + 1):
            messages = self.configure_train(
                server_round, result.arrays, train_config or ConfigRecord(), grid
            )
            replies = self._deliver(grid, messages)
            arrays, metrics = self.aggregate_train(server_round, replies)
            if server_round == limit:
                self._run.cut_short(
                    f"the run stopped at num_rounds={limit}, but may need "
                    f"{self.num_rounds}. Leave num_rounds out"
                )
            result.arrays = arrays or result.arrays
            if metrics:
                result.train_metrics_clientapp[server_round] = metrics
            messages = self.configure_evaluate(
                server_round, result.arrays, evaluate_config or ConfigRecord(), grid
            )
            replies = self._deliver(grid, messages)
            metrics = self.aggregate_evaluate(server_round, replies)
            if metrics:
                result.evaluate_metrics_clientapp[server_round] = metrics
            if evaluate_fn and arrays:
                metrics = evaluate_fn(server_round, arrays)
                if metrics:
                    result.evaluate_metrics_serverapp[server_round] = metrics
            if self._run.done:
                break
        return result

    def summary(self) -> None:
        """Log the settings."""
        logger.info(
            "method %r, on %d or more sites, in at most %d rounds",
            self.report_.method,
            self.min_available_nodes,
            self.num_rounds,
        )

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Give each site its own request.

        Parameters
        ----------
        server_round : int
            The round, from 1.
        arrays : ArrayRecord
            Not used: the strategy holds the model.
        config : ConfigRecord
            Sent with every request, as the record "config".
        grid : Grid
            The one that Flower gives to the `ServerApp`.

        Returns
        -------
        messages : list of Message
            Empty once the run is over.
        """
        if self._run.done:
            return []
        requests = self._training_requests(
            server_round,
            partial(_nodes, grid),
            self.fraction_train,
            self.min_train_nodes,
        )
        return self._messages("train", server_round, requests, config)

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Take in the sites' replies, and move the run on.

        Parameters
        ----------
        server_round : int
            The round, from 1.
        replies : iterable of Message
            A node whose reply is an error, or is missing, counts as failed.

        Returns
        -------
        arrays : ArrayRecord or None
            The latest model, if there is one. See `model_from_parameters`.
        metrics : MetricRecord or None
            The round's "rows_disclosed" and "bytes_up". None once the run is over.
        """
        if server_round != self._last_round:
            return None, None
        self._run.receive(*_open(replies))
        last = self.report_.per_round[-1]
        metrics = MetricRecord(
            {"rows_disclosed": last.rows_disclosed, "bytes_up": last.bytes_up}
        )
        if not self._run.has_model:
            return None, metrics
        return to_record(pack(model_to_message(self.model_))), metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Send the last model to the sites that have test rows, or keep a copy.

        Parameters
        ----------
        server_round : int
            The round, from 1.
        arrays : ArrayRecord
            Not used: the strategy holds the model.
        config : ConfigRecord
            Sent with every request, as the record "config".
        grid : Grid
            The one that Flower gives to the `ServerApp`.

        Returns
        -------
        messages : list of Message
            Empty in every round but the run's last.
        """
        requests = self._evaluation_requests(
            server_round,
            partial(_nodes, grid),
            self.fraction_evaluate,
            self.min_evaluate_nodes,
        )
        self._is_evaluating = bool(requests)
        return self._messages("evaluate", server_round, requests, config)

    def aggregate_evaluate(
        self, server_round: int, replies: Iterable[Message]
    ) -> MetricRecord | None:
        """Score the last model on all the sites' test rows together.

        Parameters
        ----------
        server_round : int
            The round, from 1.
        replies : iterable of Message
            A node whose reply is an error, or is missing, counts as failed.

        Returns
        -------
        metrics : MetricRecord or None
            The scores, or None if no site gave any.
        """
        if not self._is_evaluating:
            return None
        total = self._run.receive_evaluations(*_open(replies))
        return MetricRecord(dict(total.defined)) if total else None

    def _messages(
        self,
        kind: str,
        server_round: int,
        requests: Mapping[str, list[Array]],
        config: ConfigRecord,
    ) -> list[Message]:
        """Address each request to its node. `kind` is "train" or "evaluate"."""
        return [
            Message(
                to_content(arrays, config),
                dst_node_id=int(node),
                message_type=f"{kind}.{ACTION}",
                ttl=self._timeout,  # No site should send what nobody waits for.
                group_id=str(server_round),
            )
            for node, arrays in requests.items()
        ]

    def _deliver(self, grid: Grid, messages: list[Message]) -> Iterable[Message]:
        if not messages:
            return []
        return grid.send_and_receive(messages, timeout=self._timeout)


def _nodes(grid: Grid) -> list[str]:
    return [str(node) for node in grid.get_node_ids()]


def _open(messages: Iterable[Message]) -> tuple[list[Envelope], Callable[[str], str]]:
    """Return the replies, and a function that explains why a node gave none."""
    replies = []
    errors = {}
    for message in messages:
        node = str(message.metadata.src_node_id)
        if message.has_error():
            errors[node] = message.error.reason or ""
            continue
        config = message.content.config_records.get("config", ConfigRecord())
        blobs = blobs_of(message.content)
        replies.append(decode_reply(node, config.get(SITE_KEY), blobs))
    return replies, lambda node: explain_silence(
        [errors.get(node, "timed out or offline")]
    )
