"""The driver as a Flower `Strategy`."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, Literal, TypeAlias

from flwr.app import ArrayRecord
from flwr.common import (
    EvaluateIns,
    EvaluateRes,
    FitIns,
    FitRes,
    MetricsAggregationFn,
    NDArrays,
    Parameters,
    Scalar,
    ndarrays_to_parameters,
    parameters_to_ndarrays,
)
from flwr.server import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import Strategy

from .._config.privacy import Privacy
from .._model.model import Model, model_from_message, model_to_message
from .._protocol.message import MalformedError, pack, unpack
from .._utils.typing import StrPath
from .._utils.validation import check_count, check_fraction
from . import ARRAY_PREFIX, SITE_KEY
from .base import StrategyBase, decode_reply, explain_silence, with_shared_docs
from .records import from_record

Scalars: TypeAlias = dict[str, Scalar]
EvaluateFn: TypeAlias = Callable[[int, NDArrays, Scalars], tuple[float, Scalars] | None]


@with_shared_docs
class FedSVM(StrategyBase, Strategy):
    """Train any estimator of `sklearn.svm` across `SVMClient` sites.

    Run it for `num_rounds` rounds. Flower cannot end a run early, so the rounds
    left after convergence are empty: nothing is sent or evaluated in them. For
    the Message API, use `flwr_svm.serverapp.FedSVM`.

    Parameters
    ----------
    {options}
    {run}
    fraction_fit : float, default=1.0
        The share of the sites that a training round asks. Set-up asks all, and so do
        the last rounds of "exact". It must be 1 for "sums" and "private".
    fraction_evaluate : float, default=1.0
        The share of the sites that score the last model. 0.0 turns that off.
    min_fit_clients : int, default=2
        The fewest sites that a training round asks, if so many are connected.
    min_evaluate_clients : int, default=2
        The fewest sites that score the last model, if so many are connected.
    min_available_clients : int, default=2
        The number of sites to wait for before the first round. Set it to all of
        them: the certificate cannot speak for a site that never connected.
        To limit the wait for replies, set `round_timeout` in `ServerConfig`.
    evaluate_fn : callable, default=None
        `evaluate_fn(server_round, arrays, config) -> (loss, metrics) or None`, called
        after each round that has a model. See `model_from_parameters`.
    on_fit_config_fn : callable, default=None
        `fn(server_round) -> dict`, the `config` that clients receive in `fit`.
    on_evaluate_config_fn : callable, default=None
        The same for `evaluate`.
    fit_metrics_aggregation_fn : callable, default=None
        `fn([(num_examples, metrics), ...]) -> dict`, over the results of `fit`. What
        it returns is added to Flower's history.
    evaluate_metrics_aggregation_fn : callable, default=None
        The same over the results of `evaluate`.

    {attributes}

    See Also
    --------
    SVMClient : The sites' side.
    FederatedSVC : The same training in one process, without Flower.

    Examples
    --------
    >>> from flwr.server import ServerAppComponents, ServerConfig
    >>> from sklearn.svm import SVC
    >>> def server_fn(context):
    ...     strategy = FedSVM(SVC(C=10), min_available_clients=20)
    ...     config = ServerConfig(num_rounds=strategy.num_rounds)
    ...     return ServerAppComponents(strategy=strategy, config=config)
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
        fraction_fit: float = 1.0,
        fraction_evaluate: float = 1.0,
        min_fit_clients: int = 2,
        min_evaluate_clients: int = 2,
        min_available_clients: int = 2,
        accept_failures: bool = True,
        wait_timeout: float = 600.0,
        rejoin_timeout: float = 30.0,
        evaluate_fn: EvaluateFn | None = None,
        on_fit_config_fn: Callable[[int], Scalars] | None = None,
        on_evaluate_config_fn: Callable[[int], Scalars] | None = None,
        fit_metrics_aggregation_fn: MetricsAggregationFn | None = None,
        evaluate_metrics_aggregation_fn: MetricsAggregationFn | None = None,
    ) -> None:
        self.fraction_fit = check_fraction(fraction_fit, "fraction_fit")
        self.fraction_evaluate = check_fraction(fraction_evaluate, "fraction_evaluate")
        self.min_fit_clients = check_count(min_fit_clients, "min_fit_clients", 0)
        self.min_evaluate_clients = check_count(
            min_evaluate_clients, "min_evaluate_clients", 0
        )
        self.min_available_clients = check_count(
            min_available_clients, "min_available_clients"
        )
        self.evaluate_fn = evaluate_fn
        self.on_fit_config_fn = on_fit_config_fn
        self.on_evaluate_config_fn = on_evaluate_config_fn
        self.fit_metrics_aggregation_fn = fit_metrics_aggregation_fn
        self.evaluate_metrics_aggregation_fn = evaluate_metrics_aggregation_fn
        super().__init__(locals(), min_available_clients, "fraction_fit")

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters:
        """Start a new run.

        Parameters
        ----------
        client_manager : ClientManager
            Not used.

        Returns
        -------
        parameters : Parameters
            Empty: an SVM starts from no model.
        """
        self._begin()
        return ndarrays_to_parameters([])

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        """Give each site its own request.

        Parameters
        ----------
        server_round : int
            The round, from 1.
        parameters : Parameters
            Not used: the strategy holds the model.
        client_manager : ClientManager
            Lists the connected sites.

        Returns
        -------
        instructions : list of (ClientProxy, FitIns)
            Empty once the run is over.
        """
        if self._run.done:
            return []
        clients: dict[str, ClientProxy] = {}
        requests = self._training_requests(
            server_round,
            partial(_refresh, clients, client_manager),
            self.fraction_fit,
            self.min_fit_clients,
        )
        if not requests:  # Flower will skip aggregate_fit.
            self._run.receive([])
        config = self.on_fit_config_fn(server_round) if self.on_fit_config_fn else {}
        return [
            (clients[node], FitIns(ndarrays_to_parameters(arrays), dict(config)))
            for node, arrays in requests.items()
        ]

    def aggregate_fit(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, FitRes]],
        failures: list[tuple[ClientProxy, FitRes] | BaseException],
    ) -> tuple[Parameters | None, Scalars]:
        """Take in the sites' replies, and move the run on.

        Parameters
        ----------
        server_round : int
            The round, from 1.
        results : list of (ClientProxy, FitRes)
            The replies, which may be refusals.
        failures : list of (ClientProxy, FitRes) or BaseException
            Flower's reasons for the replies that are missing.

        Returns
        -------
        parameters : Parameters or None
            The latest model, if there is one. See `model_from_parameters`.
        metrics : dict
            What `fit_metrics_aggregation_fn` returns, or else empty.
        """
        replies = [
            decode_reply(
                client.cid, result.metrics.get(SITE_KEY), result.parameters.tensors
            )
            for client, result in results
        ]
        self._run.receive(replies, _explain(failures))
        metrics = _aggregate(self.fit_metrics_aggregation_fn, results)
        if not self._run.has_model:
            return None, metrics
        return ndarrays_to_parameters(pack(model_to_message(self.model_))), metrics

    def evaluate(
        self, server_round: int, parameters: Parameters
    ) -> tuple[float, Scalars] | None:
        """Call `evaluate_fn`, in rounds that took place and have a model.

        Parameters
        ----------
        server_round : int
            The round, from 1.
        parameters : Parameters
            The latest model, from `aggregate_fit`.

        Returns
        -------
        result : tuple (loss, metrics) or None
            What `evaluate_fn` returns, or None if it was not called.
        """
        if self.evaluate_fn and server_round == self._last_round and parameters.tensors:
            return self.evaluate_fn(
                server_round, parameters_to_ndarrays(parameters), {}
            )
        return None

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        """Send the last model to the sites that have test rows, or keep a copy.

        Parameters
        ----------
        server_round : int
            The round, from 1.
        parameters : Parameters
            Not used: the strategy holds the model.
        client_manager : ClientManager
            Lists the connected sites.

        Returns
        -------
        instructions : list of (ClientProxy, EvaluateIns)
            Empty in every round but the run's last.
        """
        clients: dict[str, ClientProxy] = {}
        requests = self._evaluation_requests(
            server_round,
            partial(_refresh, clients, client_manager),
            self.fraction_evaluate,
            self.min_evaluate_clients,
        )
        make_config = self.on_evaluate_config_fn
        config = make_config(server_round) if make_config and requests else {}
        return [
            (clients[node], EvaluateIns(ndarrays_to_parameters(arrays), dict(config)))
            for node, arrays in requests.items()
        ]

    def aggregate_evaluate(
        self,
        server_round: int,
        results: list[tuple[ClientProxy, EvaluateRes]],
        failures: list[tuple[ClientProxy, EvaluateRes] | BaseException],
    ) -> tuple[float | None, Scalars]:
        """Score the last model on all the sites' test rows together.

        Parameters
        ----------
        server_round : int
            The round, from 1.
        results : list of (ClientProxy, EvaluateRes)
            The replies, which may be refusals.
        failures : list of (ClientProxy, EvaluateRes) or BaseException
            Flower's reasons for the replies that are missing.

        Returns
        -------
        loss : float or None
            For a classifier, the error rate. None if no site gave scores.
        metrics : dict
            The scores, and what `evaluate_metrics_aggregation_fn` returns.
        """
        replies = [
            decode_reply(
                client.cid, result.metrics.get(SITE_KEY), _blobs_in(result.metrics)
            )
            for client, result in results
        ]
        total = self._run.receive_evaluations(replies, _explain(failures))
        if total is None:
            return None, {}
        scored = [(client, result) for client, result in results if result.num_examples]
        extra = _aggregate(self.evaluate_metrics_aggregation_fn, scored)
        return total.loss, {**total.defined, **extra}


def model_from_parameters(parameters: Parameters | NDArrays | ArrayRecord) -> Model:
    """Return the model in the arrays that `FedSVM` gives to `evaluate_fn`.

    Parameters
    ----------
    parameters : list of ndarray, Parameters or ArrayRecord
        What `evaluate_fn` receives, what `aggregate_fit` returns or, on the Message
        API, the `arrays` of the result of `start`.

    Returns
    -------
    model : Model
        It predicts from raw rows, with any preprocessing of the run.

    Raises
    ------
    ValueError
        If the arrays hold no model.

    Examples
    --------
    >>> def evaluate_fn(server_round, arrays, config):
    ...     predicted = model_from_parameters(arrays).predict(X_test)
    ...     accuracy = float((predicted == y_test).mean())
    ...     return 1 - accuracy, {"accuracy": accuracy}
    >>> strategy = FedSVM(evaluate_fn=evaluate_fn)
    """
    if isinstance(parameters, Parameters):
        parameters = parameters_to_ndarrays(parameters)
    elif isinstance(parameters, ArrayRecord):
        parameters = from_record(parameters)
    try:
        return model_from_message(unpack(parameters))
    except MalformedError as error:
        raise ValueError(
            f"These parameters hold no model ({error}). Pass those that FedSVM gave "
            "to evaluate_fn or returned from aggregate_fit."
        ) from None


def _refresh(clients: dict[str, ClientProxy], manager: ClientManager) -> list[str]:
    """List the nodes that are connected now, and add their proxies to `clients`."""
    manager.num_available()  # This renews Flower's list; `all` alone does not.
    connected = dict(manager.all())
    clients |= connected
    return list(connected)


def _explain(
    failures: Iterable[tuple[ClientProxy, Any] | BaseException],
) -> Callable[[str], str]:
    """Give all of Flower's reasons, which do not say which node each is about."""
    reasons = []
    for failure in failures:
        if isinstance(failure, BaseException):
            reasons.append(str(failure))
        else:
            _, result = failure
            reasons.append(str(result.status.message))
    explanation = explain_silence(reasons)
    return lambda node: explanation


def _aggregate(
    function: MetricsAggregationFn | None,
    results: Sequence[tuple[ClientProxy, FitRes | EvaluateRes]],
) -> Scalars:
    """Apply a user's aggregation function, if there is one, to the sites' metrics."""
    if function is None or not results:
        return {}
    return function(
        [(result.num_examples, _without_blobs(result.metrics)) for _, result in results]
    )


def _blobs_in(metrics: Scalars) -> list[bytes]:
    """Return, in order, the arrays that `SVMClient.evaluate` put in its metrics."""
    values = [metrics[key] for key in sorted(metrics) if key.startswith(ARRAY_PREFIX)]
    return [value for value in values if isinstance(value, bytes)]


def _without_blobs(metrics: Scalars) -> Scalars:
    return {
        key: value for key, value in metrics.items() if not key.startswith(ARRAY_PREFIX)
    }
