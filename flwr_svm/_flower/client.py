"""A site as a Flower `NumPyClient`."""

from collections.abc import Mapping
from typing import Any

from flwr.app import Array, ArrayRecord, RecordDict
from flwr.client import NumPyClient
from flwr.common import NDArrays, Scalar, ndarray_to_bytes

from .._config.policy import SitePolicy
from .._privacy.ledger import IN_MEMORY
from .._site.outgoing import LoggedError, Outgoing, logged, refusal, tell_operator
from .._site.site import Site
from .._utils.typing import DPHook, StrPath
from .._utils.validation import DataError
from . import ARRAY_PREFIX, SITE_KEY

_STATE_KEY = "flwr-svm"


class SVMClient(NumPyClient):
    """One site of a federation that `FedSVM` leads.

    The server chooses the estimator and the method. Nothing leaves the site unless its
    `policy` allows it. Rows that leave reach the server, and some the other sites too.

    Parameters
    ----------
    X : {array-like, sparse matrix, DataFrame} of shape (n_samples, n_features)
        The site's training rows, in the same order every time that the client is
        built during a run. With None for `X` and `y`, the site only scores its
        `eval_set`, in a run of any method. A DataFrame's columns are matched by
        name, and may hold text and missing values if the server preprocesses.
    y : array-like of shape (n_samples,)
        Their labels: strings, booleans or whole numbers. In regression any numbers,
        and for `OneClassSVM` None.
    site : str
        The site's name, which no other site may have.
    state : RecordDict, default=None
        Flower's `context.state`. With it the site downloads only what has changed.
        Required with `dp_hook`, and with a policy that caps the share of rows, has an
        identity key or keeps its ledger in memory.
    eval_set : tuple (X_test, y_test), default=None
        The site's test rows. Only confusion counts and histograms of scores leave.
    dp_hook : callable, default=None
        `hook(X, y) -> X`, applied to the rows that leave. The site then answers
        only `method="pooling"`. Each row is hooked once and the result kept in
        `state`; a restarted node or a new run hooks it afresh.
    policy : SitePolicy, default=None
        What may leave the site. With None nothing may, so every request is refused.
    model_path : path, default=None
        Where the site keeps a copy of the final model.
    sample_weight : array-like of shape (n_samples,), default=None
        As in scikit-learn. A row's weight leaves with it, and a row of weight zero
        counts as absent: nothing of it leaves. Not for "private".
    groups : array-like of shape (n_samples,), default=None
        The id of each row's person, which never leaves the site. A person's rows are
        held out together, and "private" then protects the person. With None, the ids
        are in the study's `group` column, or else in one whose heading names a person.
    run_config : dict, default=None
        Flower's `context.run_config`, which the masks cover, since it may affect how a
        site reads its data. A site with an identity key refuses to mask without it.
        `register_handlers` supplies it.

    Raises
    ------
    ValueError
        If the data cannot be used, or if `dp_hook` or the policy needs `state` and
        there is none. The text holds no data; the site's own log has the details.

    See Also
    --------
    FedSVM : The server's strategy.
    SitePolicy : What may leave a site.
    flwr_svm.clientapp.register_handlers : Use this client on the Message API.

    Examples
    --------
    >>> def client_fn(context):
    ...     X, y = load_my_table(context.node_config["data-path"])
    ...     policy = SitePolicy(allow_raw_rows=True)
    ...     client = SVMClient(X, y, context.node_config["site"], policy=policy)
    ...     return client.to_client()
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        site: str,
        *,
        state: RecordDict | None = None,
        eval_set: Any = None,
        dp_hook: DPHook | None = None,
        policy: SitePolicy | None = None,
        model_path: StrPath | None = None,
        sample_weight: Any = None,
        groups: Any = None,
        run_config: Mapping[str, Any] | None = None,
    ) -> None:
        if dp_hook is not None and state is None:
            raise ValueError(
                "A dp_hook needs `state`: Flower rebuilds the client for every "
                "message, and a row noised twice gives more away. Pass "
                "state=context.state."
            )
        if policy is None:
            policy = SitePolicy()
        try:
            self._site = Site(
                X,
                y,
                site,
                policy,
                eval_set=eval_set,
                dp_hook=dp_hook,
                model_path=model_path,
                keeps_memory=state is not None,
                sample_weight=sample_weight,
                groups=groups,
            )
        except DataError as error:  # Flower sends an exception's text to the server.
            tell_operator(site, error)
            text = f"Site {site!r} cannot take part: {error.safe}."
            logged(refusal(error), policy.send_log)
            kind = LoggedError if policy.send_log else DataError
            raise kind(f"{text} The site's log has more.", error.safe) from None
        if state is None and _needs_state(policy):
            raise ValueError(
                "A policy with max_row_share, identity_key or a ledger in memory needs "
                "`state`: Flower rebuilds the client for every message, so it would "
                "forget what has left. Pass state=context.state."
            )
        self._state = RecordDict() if state is None else state
        self._bind(run_config)

    def fit(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[NDArrays, int, dict[str, Scalar]]:
        """Answer the server's request for this round.

        A request that the site cannot or may not answer gets a refusal in reply.

        Parameters
        ----------
        parameters : list of ndarray
            The request from `FedSVM`.
        config : dict
            Not used: the request holds all that the site needs.

        Returns
        -------
        arrays : list of ndarray
            The reply. The first array names the others.
        num_examples : int
            The site's number of rows. It is 1 with masked or noisy sums, which hide
            that number, and 0 with a refusal.
        metrics : dict
            The site's name, under "site".
        """
        reply = self._reply(parameters)
        return reply.arrays, reply.n_examples, {SITE_KEY: self._site.name}

    def evaluate(
        self, parameters: NDArrays, config: dict[str, Scalar]
    ) -> tuple[float, int, dict[str, Scalar]]:
        """Score the last model on the site's test rows, and keep any copy of it.

        Parameters
        ----------
        parameters : list of ndarray
            The request from `FedSVM`, with the model.
        config : dict
            Not used.

        Returns
        -------
        loss : float
            For a classifier, the error rate. Under masks it is 0.
        num_examples : int
            The number of test rows; 1 under masks, and 0 if there are no scores.
        metrics : dict
            The site's name, its scores unless they are masked, and the reply's arrays
            as bytes.
        """
        reply = self._reply(parameters)
        metrics: dict[str, Scalar] = {SITE_KEY: self._site.name, **reply.metrics}
        for index, array in enumerate(reply.arrays):
            metrics[f"{ARRAY_PREFIX}{index:03}"] = ndarray_to_bytes(array)
        return reply.loss, reply.n_examples, metrics

    def _bind(self, run_config: Mapping[str, Any] | None) -> None:
        """Make any masks depend on run config."""
        masking = self._site.gate.masking
        if masking:
            masking.run_config = run_config

    def _reply(self, arrays: NDArrays) -> Outgoing:
        """Answer a request, with the gate's memory kept in Flower's state."""
        gate = self._site.gate
        stored = self._state.array_records.get(_STATE_KEY, ArrayRecord())
        gate.memory = {name: array.numpy() for name, array in stored.items()}
        reply = self._site.reply(arrays)
        tell_operator(self._site.name, reply.error)
        if gate.memory or stored:
            self._state[_STATE_KEY] = ArrayRecord(
                {name: Array(array) for name, array in gate.memory.items()}
            )
        return reply


def _needs_state(policy: SitePolicy) -> bool:
    """Tell whether a policy depends on what the site remembers between messages."""
    return (
        policy.ledger == IN_MEMORY
        or policy.max_row_share < 1
        or bool(policy.identity_key)
    )
