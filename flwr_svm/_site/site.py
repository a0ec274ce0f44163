"""A site: it decodes each request, and hands it to its gate."""

import json
from collections.abc import Mapping, Sequence, Sized
from dataclasses import replace
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from .._algorithms import METHODS
from .._algorithms.evaluation import FinalModel
from .._config.policy import (
    SitePolicy,
    allows_sums,
    check_method_allowed,
    in_force,
    is_simulated,
    within_study,
)
from .._config.study import Study
from .._federation.handshake import Invitation
from .._federation.query import NoisySumQuery, Query, RowQuery, Sends, SumQuery
from .._federation.request import Header, decode_request
from .._privacy.noise import GaussianNoise, check_length
from .._protocol.codec import encode
from .._protocol.delta import apply_deltas
from .._protocol.message import (
    MalformedError,
    Message,
    RefusalError,
    compose,
    nest,
    section,
    take_counts,
    unpack,
)
from .._tasks import TASKS
from .._utils.typing import Array, DPHook, StrPath
from .._utils.validation import MAX_NAME_LENGTH, is_site_name
from .gate import Gate
from .limits import check_size
from .outgoing import Outgoing, logged, logger, refusal
from .tables import GivenData, SiteTables

T = TypeVar("T")


class Site:
    """Answers requests from local rows, as far as its policy allows.

    A request carries all that is needed to answer it, so a site may be rebuilt at any
    time, if its owner keeps `gate.memory`. The parameters are those of `SVMClient`.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        name: str,
        policy: SitePolicy,
        eval_set: Any = None,
        dp_hook: DPHook | None = None,
        model_path: StrPath | None = None,
        keeps_memory: bool = True,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> None:
        _check_arguments(name, policy, dp_hook)
        if X is None and y is None:
            X = np.empty((0, 0))
            y = np.empty(0)
        has_no_rows = isinstance(y, Sized) and len(y) == 0
        self._is_validator = (
            has_no_rows and eval_set is not None and allows_sums(policy)
        )
        self._study = Study.of(policy.study)
        if not self._is_validator:
            policy = within_study(policy, self._study)
        self.name = name
        self.gate = Gate(name, policy, dp_hook, self._study)
        self._policy = policy
        self._model_path = model_path
        self._keeps_memory = keeps_memory
        given = GivenData(X, y, eval_set, sample_weight, groups)
        self._tables = SiteTables(name, given, self._study, policy)
        # With a privacy budget even failing must not depend on a row, so the data
        # are checked only once a method without a guarantee is allowed to see them.
        if allows_sums(policy) and not policy.max_epsilon:
            dataset = self._tables.all_rows
            _ = self._tables.test_rows
            if isinstance(dp_hook, GaussianNoise) and len(dataset):
                check_length(dp_hook, dataset.n_columns)

    def reply(self, arrays: Sequence[Array]) -> Outgoing:
        """Return the logged reply to a request: a refusal, if anything fails."""
        gate = self.gate
        kept = section(gate.memory, "kept")
        for name in kept:
            del gate.memory[f"kept.{name}"]
        receipt: Message = {}
        try:
            request, keeps = apply_deltas(unpack(arrays), kept)
            if "request_id" in request:
                receipt["request_id"] = take_counts(request, "request_id")
                del request["request_id"]  # The ledger must know a repeated request.
            check_size(request)
            header, query = decode_request(request)
            reply = self._answer(header, query, request)
            # They may be other sites' rows, and no request builds on the last one.
            if keeps and self._keeps_memory and not isinstance(query, FinalModel):
                gate.memory |= nest("kept", keeps)
                receipt |= compose(keeps=True)
            purpose = f"{header.method}: {header.purpose}"
            reply = replace(reply, message=reply.message | receipt, purpose=purpose)
        except Exception as error:
            reply = refusal(error, receipt)
        return logged(reply, self._policy.send_log)

    def _answer(self, header: Header, query: Query, request: Message) -> Outgoing:
        gate = self.gate
        gate.open(header, query, request)
        check_method_allowed(self._study, header.method)
        if isinstance(query, Invitation):
            return self._shake_hands(header, query)
        if isinstance(query, FinalModel):
            if query.svm.params.task != header.task:
                raise MalformedError("its model is not one of the run's task")
            self._keep(header, query)
            if not isinstance(query, SumQuery):
                return Outgoing({})
        if isinstance(query, SumQuery) and query.group == "test":
            gate.permit(Sends.SUMS)
            return gate.release_sums(header, query, self._tables_for(header))
        sends = self._permit_method(header)
        if isinstance(query, NoisySumQuery):
            return gate.release_noisy(header, query, self._tables, request)
        if sends is Sends.NOISY_SUMS:
            raise RefusalError(f"method={header.method!r} asks only for noisy sums")
        tables = self._tables_for(header)
        gate.check_unchanged(header, tables, sends)
        if isinstance(query, RowQuery):
            return gate.release_rows(header, query, tables)
        if isinstance(query, SumQuery):
            return gate.release_sums(header, query, tables)
        raise MalformedError("it names only a kind of query")

    def _shake_hands(self, header: Header, invitation: Invitation) -> Outgoing:
        gate = self.gate
        # Under masks a validator takes part in every sum, with no rows.
        if invitation.only_scores or (self._is_validator and not gate.masking):
            gate.permit(Sends.SUMS)
            self._log_policy()
            handshake, n_rows = gate.release_validator(
                invitation, self._tables_for(header)
            )
        else:
            sends = self._permit_method(header)
            self._log_policy()
            tables = self._tables
            if sends is not Sends.NOISY_SUMS:  # Those go by the site's own study alone.
                tables = self._tables_for(header)
            handshake, n_rows = gate.release_handshake(
                header, invitation, tables, sends
            )
        handshake = replace(handshake, keeps_model=self._model_path is not None)
        return Outgoing(encode(handshake), n_examples=n_rows)

    def _permit_method(self, header: Header) -> Sends:
        """Refuse a method that the site may not take part in; return what it sends."""
        method = _find(METHODS, header.method)
        use = f"method={header.method!r}"
        self.gate.permit(method.sends, use, method.accepts_dp_hook)
        if header.method not in _find(TASKS, header.task).methods:
            raise RefusalError(f"{header.task} has no method {header.method!r}")
        return method.sends

    def _tables_for(self, header: Header) -> SiteTables:
        """Read the data for the run. A site with no study file takes the server's."""
        study = self._study or _served_study(header.study)
        self._tables = self._tables.under(study, _find(TASKS, header.task))
        return self._tables.split if header.holds_out else self._tables

    def _keep(self, header: Header, final: FinalModel) -> None:
        if self._model_path is None:
            return
        from .._model.model import Model  # It imports scikit-learn.

        model = Model(final.svm, header.preprocessor, final.sigmoids, final.facts)
        try:
            model.save(self._model_path)
        except OSError as error:
            raise RefusalError(
                "it could not write the model to its model_path (model-path in node "
                "config)"
            ) from error

    def _log_policy(self) -> None:
        masking = self.gate.masking
        has_made_up_key = masking and masking.identity.is_made_up
        if not is_simulated(self._policy) and not has_made_up_key:
            logger.info("Site %r has the policy %s", self.name, in_force(self._policy))


def _check_arguments(name: object, policy: object, dp_hook: object) -> None:
    if not is_site_name(name):
        raise ValueError(
            f"A site's name must be a string of 1 to {MAX_NAME_LENGTH} printable "
            f"characters; got {name!r}."
        )
    if dp_hook is not None and not callable(dp_hook):
        raise ValueError(
            f"dp_hook must be a function hook(X, y) -> X; got {dp_hook!r}."
        )
    check_policy(policy)


def check_policy(policy: object) -> None:
    """Raise unless the user's `policy` is one."""
    if not isinstance(policy, SitePolicy):
        raise ValueError(f"policy must be a SitePolicy or None; got {policy!r}.")


@lru_cache(maxsize=1)  # Every request of a run repeats it.
def _served_study(text: str) -> Study:
    return Study.from_dict(json.loads(text))


def _find(known: Mapping[str, T], name: str) -> T:
    if name not in known:
        raise RefusalError(f"it does not know the method or task {name[:100]!r}")
    return known[name]
