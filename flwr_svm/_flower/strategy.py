"""The coordinator as a Flower `Strategy`."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from flwr.common import (
    EvaluateIns,
    EvaluateRes,
    FitIns,
    FitRes,
    MetricsAggregationFn,
    NDArrays,
    Parameters,
    Scalar,
    bytes_to_ndarray,
    ndarrays_to_parameters,
    parameters_to_ndarrays,
)
from flwr.server import ClientManager
from flwr.server.client_proxy import ClientProxy
from flwr.server.strategy import Strategy

from .._coordinator import Coordinator
from .._message import MalformedError, pack, unpack
from .._methods.base import Options
from .._model import Model, model_from_message, model_to_message
from .._privacy.facts import Privacy
from .._reply import Reply
from .._report import Report
from .._validation import check_count
from . import ARRAY_PREFIX, SITE_KEY, defined, logger

Scalars: TypeAlias = dict[str, Scalar]
EvaluateFn: TypeAlias = Callable[[int, NDArrays, Scalars], tuple[float, Scalars] | None]


class FedSVM(Strategy):
    """Train an `SVC` or `NuSVC` across `SVMClient` sites.

    Run it for `num_rounds` rounds. Flower cannot end a run early, so the rounds
    left after convergence are empty: nothing is sent or evaluated in them.

    Parameters
    ----------
    estimator : SVC or NuSVC, default=None
        The model to train. None stands for `SVC()`.
    method : {"exact", "pooling", "sums", "private"}, default="exact"
        "exact" ends at the model that `estimator` would fit on all rows, and
        "pooling" is the classic exchange of support vectors; both send raw rows.
        "sums" sends only sums over rows, and "private" only noised ones, with
        differential privacy. Those two standardise the features, and take only an
        `SVC` with the rbf or linear kernel.
    privacy : Privacy, default=None
        The budget and the public facts, for "private".
    preprocess : bool, default=False
        Whether to impute and standardise numbers and one-hot encode text, as one
        pipeline fitted on all rows would. Sites then also send each column's mean,
        variance and category names. The model keeps the preprocessing.
    max_rounds : int, default=None
        The most training rounds. None stands for 50 with "exact", 3 with "pooling",
        14 with "sums" and 13 with "private".
    max_pool_size : int, default=None
        With "pooling", the most vectors that the pool may hold. Beyond that, each
        class's vectors are clustered into weighted centres.
    eval_set : tuple (X_test, y_test), default=None
        Test rows on the server. Without them, the report's scores come from the
        sites' own test rows, if they have any.
    fraction_fit, min_fit_clients : float and int, default=1.0 and 2
        The share of the sites that a training round asks, and the fewest. Set-up
        asks all, and so do the last rounds of "exact".
    fraction_evaluate, min_evaluate_clients : float and int, default=1.0 and 2
        The same for scoring each new model at the sites. 0.0 turns that off.
    min_available_clients : int, default=2
        The number of sites to wait for before the first round. Set it to all of
        them: the certificate cannot speak for a site that never connected.
    accept_failures : bool, default=True
        Whether to go on without a site that fails. If False, the round's other
        replies wait, and only the failed sites are asked again.
    evaluate_fn : callable, default=None
        `evaluate_fn(server_round, arrays, config) -> (loss, metrics) or None`, called
        after each round that has a model. See `model_from_parameters`.
    on_fit_config_fn, on_evaluate_config_fn : callable, default=None
        `fn(server_round) -> dict`, the `config` that clients receive.
    fit_metrics_aggregation_fn, evaluate_metrics_aggregation_fn : callable, default=None
        `fn([(num_examples, metrics), ...]) -> dict`, added to Flower's history.

    Attributes
    ----------
    num_rounds : int
        The most Flower rounds that the run can need, set-up included.
    model_ : Model
        The latest model. Reading it raises an error while there is none.
    report_ : Report
        The account of the rounds so far.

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
        privacy: Privacy | None = None,
        preprocess: bool = False,
        max_rounds: int | None = None,
        max_pool_size: int | None = None,
        eval_set: Any = None,
        fraction_fit: float = 1.0,
        fraction_evaluate: float = 1.0,
        min_fit_clients: int = 2,
        min_evaluate_clients: int = 2,
        min_available_clients: int = 2,
        accept_failures: bool = True,
        evaluate_fn: EvaluateFn | None = None,
        on_fit_config_fn: Callable[[int], Scalars] | None = None,
        on_evaluate_config_fn: Callable[[int], Scalars] | None = None,
        fit_metrics_aggregation_fn: MetricsAggregationFn | None = None,
        evaluate_metrics_aggregation_fn: MetricsAggregationFn | None = None,
    ) -> None:
        self.fraction_fit = _check_fraction(fraction_fit, "fraction_fit")
        self.fraction_evaluate = _check_fraction(fraction_evaluate, "fraction_evaluate")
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
        self._new_run = partial(
            Coordinator,
            estimator,
            method,
            eval_set,
            Options(max_rounds, max_pool_size, privacy),
            preprocess=preprocess,
            accept_failures=accept_failures,
            log=logger.info,
        )
        self._run = self._new_run()
        if fraction_fit < 1 and not self._run.takes_samples:
            raise ValueError(
                f"method={method!r} sums over all sites in every round, so "
                f"fraction_fit must be 1; got {fraction_fit}."
            )
        self._last_round: int | None = None  # the latest that asked anyone

    @property
    def num_rounds(self) -> int:
        return self._run.num_rounds

    @property
    def model_(self) -> Model:
        return self._run.model

    @property
    def report_(self) -> Report:
        return self._run.report

    def initialize_parameters(self, client_manager: ClientManager) -> Parameters:
        """Start a new run, with no model."""
        if self._last_round is not None:
            self._run, self._last_round = self._new_run(), None
        return ndarrays_to_parameters([])

    def configure_fit(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, FitIns]]:
        """Give each site its own request; none once the run is over."""
        if self._run.done:
            return []
        if self._last_round is None:
            self._wait_for_sites(client_manager)
        self._last_round = server_round
        clients = dict(client_manager.all())
        sample = _sample(client_manager, self.fraction_fit, self.min_fit_clients)
        requests = self._run.requests(clients, sample)
        if not requests:  # Flower will skip aggregate_fit.
            self._run.receive({})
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
        """Pool the rows that the sites sent, and return the model fitted to them."""
        replies = {
            client.cid: _reply(result.metrics, result.parameters.tensors)
            for client, result in results
        }
        self._run.receive(replies, _explain(failures))
        metrics = _aggregate(self.fit_metrics_aggregation_fn, results)
        if not self._run.has_model:
            return None, metrics
        return ndarrays_to_parameters(pack(model_to_message(self.model_))), metrics

    def evaluate(
        self, server_round: int, parameters: Parameters
    ) -> tuple[float, Scalars] | None:
        """Call `evaluate_fn`, in rounds that took place and have a model."""
        if self.evaluate_fn and server_round == self._last_round and parameters.tensors:
            return self.evaluate_fn(
                server_round, parameters_to_ndarrays(parameters), {}
            )
        return None

    def configure_evaluate(
        self, server_round: int, parameters: Parameters, client_manager: ClientManager
    ) -> list[tuple[ClientProxy, EvaluateIns]]:
        """Send a new model to the sites that have test rows."""
        if server_round != self._last_round:
            return []
        clients = dict(client_manager.all())
        sample = _sample(
            client_manager, self.fraction_evaluate, self.min_evaluate_clients
        )
        requests = self._run.evaluation_requests(
            clients.keys() & sample if self.fraction_evaluate else ()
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
        """Score the sites' summed confusion counts. The loss is the error rate."""
        replies = {}
        for client, result in results:
            keys = sorted(key for key in result.metrics if key.startswith(ARRAY_PREFIX))
            tensors = [result.metrics[key] for key in keys]
            replies[client.cid] = _reply(
                result.metrics, [item for item in tensors if isinstance(item, bytes)]
            )
        total = self._run.receive_evaluations(replies, _explain(failures))
        if total is None:
            return None, {}
        scored = [(client, result) for client, result in results if result.num_examples]
        extra = _aggregate(self.evaluate_metrics_aggregation_fn, scored)
        return total.error_rate, {**defined(total.scores()), **extra}

    def _wait_for_sites(self, client_manager: ClientManager) -> None:
        wanted, seen = self.min_available_clients, None
        # num_available refreshes Flower's list of nodes; wait_for alone does not.
        while client_manager.num_available() < wanted:
            client_manager.wait_for(wanted, timeout=1)
            if (
                available := client_manager.num_available()
            ) < wanted and available != seen:
                logger.info("waiting for sites: %d of %d connected", available, wanted)
                seen = available


def model_from_parameters(parameters: Parameters | NDArrays) -> Model:
    """Return the model in the arrays that `FedSVM` gives to `evaluate_fn`.

    It also takes the `Parameters` that `aggregate_fit` returns.
    """
    if isinstance(parameters, Parameters):
        parameters = parameters_to_ndarrays(parameters)
    try:
        return model_from_message(unpack(parameters))
    except MalformedError as error:
        raise ValueError(
            f"These parameters hold no model ({error}). Pass those that FedSVM gave "
            "to evaluate_fn or returned from aggregate_fit."
        ) from None


def _check_fraction(value: float, name: str) -> float:
    if not isinstance(value, Real) or not 0 <= value <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1; got {value!r}.")
    return value


def _sample(client_manager: ClientManager, fraction: float, least: int) -> list[str]:
    """Sample as `FedAvg` does, but never wait for a site that has gone."""
    available = client_manager.num_available()
    size = min(available, max(int(available * fraction), least, 1))
    return [client.cid for client in client_manager.sample(size, min_num_clients=0)]


def _reply(metrics: Scalars, tensors: Sequence[bytes]) -> Reply:
    try:
        arrays = [bytes_to_ndarray(tensor) for tensor in tensors]
    except Exception:  # The coordinator refuses a reply that has no arrays.
        arrays = []
    arrays = [array for array in arrays if isinstance(array, np.ndarray)]
    return Reply(metrics.get(SITE_KEY), arrays, sum(map(len, tensors)))


def _explain(failures: Iterable[tuple[ClientProxy, Any] | BaseException]) -> str:
    """Give Flower's reasons, which do not say which node each is about."""
    texts = {
        str(
            failure if isinstance(failure, BaseException) else failure[1].status.message
        )
        for failure in failures
    }
    last_lines = sorted(text.strip().splitlines()[-1] for text in texts if text.strip())
    return f"no reply ({' or '.join(last_lines)})" if last_lines else "no reply"


def _aggregate(
    function: MetricsAggregationFn | None,
    results: Sequence[tuple[ClientProxy, FitRes | EvaluateRes]],
) -> Scalars:
    if function is None or not results:
        return {}
    return function(
        [
            (
                result.num_examples,
                {
                    k: v
                    for k, v in result.metrics.items()
                    if not k.startswith(ARRAY_PREFIX)
                },
            )
            for _, result in results
        ]
    )
