"""A site: the one gate through which anything leaves it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import fspath
from typing import Any

import numpy as np

from .._data.preprocessor import read_preprocessor
from .._data.table import Table
from .._methods import METHODS
from .._methods.base import Answer, Method, Sends
from .._methods.search import SEARCHES
from .._model.model import Model, model_from_message
from .._privacy.data import UncheckedData
from .._privacy.ledger import IN_MEMORY, Ledger
from .._privacy.mechanism import check_sampler
from .._privacy.noise import GaussianNoise, check_length
from .._privacy.policy import (
    SitePolicy,
    allows_sums,
    check_row_share,
    check_rows_allowed,
    check_spend,
    check_sums_allowed,
)
from .._privacy.send_log import log_reply
from .._protocol.message import (
    BOOLEANS,
    FLOATS,
    LABELS,
    TEXT,
    MalformedError,
    Message,
    RefusalError,
    compose,
    pack,
    take,
    take_counts,
    take_text,
    unpack,
)
from .._svm.metrics import Confusion
from .._svm.rows import Rows, stack, unweighted
from .._utils.typing import Array, DPHook, StrPath
from .._utils.validation import MAX_NAME_LENGTH, is_site_name
from .data import SiteData, check_eval_set, without_data

_NO_ROWS = np.empty(0, np.int64)


class Site:
    """Answers requests from local rows, as far as its policy allows.

    A request carries all that is needed to answer it, so a site may be rebuilt at
    any time. The exception is `memory`, which holds what a DP hook made of each row,
    which rows count against a cap, and any ledger that has no file. The owner must
    keep it between requests.
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        name: str,
        eval_set: Any = None,
        dp_hook: DPHook | None = None,
        policy: SitePolicy | None = None,
        model_path: StrPath | None = None,
    ) -> None:
        if not is_site_name(name):
            raise ValueError(
                f"A site's name must be a string of 1 to {MAX_NAME_LENGTH} printable "
                f"characters; got {name!r}."
            )
        if dp_hook is not None and not callable(dp_hook):
            raise ValueError(
                f"dp_hook must be a function hook(X, y) -> X; got {dp_hook!r}."
            )
        if not isinstance(policy, SitePolicy | None):
            raise ValueError(f"policy must be a SitePolicy or None; got {policy!r}.")
        self.name, self.dp_hook, self.policy = name, dp_hook, policy
        self.memory: Message = {}
        self._given = X, y
        self._eval_set, self._model_path = eval_set, model_path
        self._checked: dict[int, SiteData] = {}
        self._unchecked: UncheckedData | None = None
        # With a privacy budget even failing must not depend on a row, so the data
        # are checked only once a method without a guarantee is allowed to see them.
        if allows_sums(policy) and not (policy and policy.max_epsilon):
            data = self._data(Sends.ROWS)
            self._test_rows()
            if isinstance(dp_hook, GaussianNoise) and len(data.y):
                check_length(dp_hook, data.n_columns)

    def reply(self, arrays: Sequence[Array]) -> tuple[list[Array], int]:
        """Answer a request. Also returns the row count that the site may admit to."""
        request = unpack(arrays)
        # The ticket stays out of the ledger, which must know a repeated request.
        ticket = _pop_ticket(request)
        name = take_text(request, "method")
        method = stage = _find(METHODS, name)
        purpose = f"{name}: {'set-up' if 'setup' in request else 'training'}"
        if "search" in request and method.sends is not Sends.NOISY_SUMS:
            stage = _find(SEARCHES, take_text(request, "search"))
            purpose = f"{name}: tuning"
        if self.dp_hook is not None and not stage.takes_dp_hook:
            cause = f"method={name!r}" if stage is method else "tuning"
            raise RefusalError(
                f"it has a dp_hook, and {cause} would send data without that noise; "
                "use method='pooling', untuned"
            )
        if method.sends is Sends.NOISY_SUMS:
            with without_data():
                reply = self._reply_privately(method, request)
            return self._send(purpose, reply | ticket), 1
        sends_rows = Sends.ROWS in (method.sends, stage.sends)
        (check_rows_allowed if sends_rows else check_sums_allowed)(self.policy)
        with without_data():
            if self._has_changed(self._data(method.sends), request):
                return pack(compose(changed=True) | ticket), 0
            data = self._data(stage.sends)
            reply = self._reply_openly(stage, data, request)
        left = data.row_numbers(reply.get("ids", _NO_ROWS))
        return self._send(purpose, reply | ticket, left), len(data.y)

    def evaluate(self, arrays: Sequence[Array]) -> tuple[list[Array], Confusion | None]:
        """Keep a final model, count its hits and misses on the test rows, or both."""
        request = unpack(arrays)
        ticket, model = _pop_ticket(request), model_from_message(request)
        if request.get("keep") and self._model_path is not None:
            try:
                model.save(self._model_path)
            except OSError as error:
                raise RefusalError(
                    "it could not write the model to its model_path (model-path in "
                    "node config)"
                ) from error
        if not request.get("score", True):
            return pack(ticket), None
        confusion = self._score(model)
        return self._send("scores", confusion.to_message() | ticket), confusion

    def _send(
        self, purpose: str, reply: Message, row_numbers: Array = _NO_ROWS
    ) -> list[Array]:
        if self.policy and self.policy.send_log:
            log_reply(self.policy.send_log, purpose, reply, row_numbers)
        return pack(reply)

    def _score(self, model: Model) -> Confusion:
        check_sums_allowed(self.policy)
        if (test_rows := self._test_rows()) is None:
            raise RefusalError("it has no test rows")
        X, y = test_rows
        if not isinstance(X, Table) and X.shape[1] != model.n_features_in_:
            raise RefusalError(
                f"its eval_set has {X.shape[1]} features, but must have the "
                f"{model.n_features_in_} of the training rows"
            )
        with without_data():
            return Confusion.of(y, model.predict(X))

    def _reply_openly(
        self, method: type[Method[Any]], data: SiteData, request: Message
    ) -> Message:
        if "setup" in request:
            return self._describe(data, request)
        preprocessor = read_preprocessor(request)
        rows = data.rows(preprocessor, distinct=method.sends is Sends.ROWS)
        hook = None
        if self.dp_hook is not None:
            hook = partial(_apply, self.dp_hook, data.places_in(preprocessor))
        least = compose(min_class_rows=(self.policy or SitePolicy()).min_class_rows)
        answer = method.answer(rows, request | least)
        if method.sends is not Sends.ROWS:
            return answer.extra
        self._count_against_cap(rows, answer.own, request)
        return self._release(rows, answer, hook)

    def _has_changed(self, data: SiteData, request: Message) -> bool:
        """The server keeps the checksum, unless a hook forbids anything so exact."""
        if self.dp_hook is not None:
            first = self.memory.setdefault("checksum", np.array(data.checksum))
            return int(first) != data.checksum
        return int(request.get("checksum", data.checksum)) != data.checksum

    def _count_against_cap(self, rows: Rows, ids: Array, request: Message) -> None:
        """The server's word can only add to the count, as it must after a restart."""
        if self.policy is None or self.policy.max_row_share == 1 or not len(ids):
            return
        told = _NO_ROWS
        if "disclosed" in request:
            told = take_counts(request, "disclosed", None)
        earlier = self.memory.get("disclosed", _NO_ROWS)
        disclosed = np.unique(np.concatenate([earlier, told, ids]))
        has_left = np.isin(np.arange(len(rows)), disclosed)
        check_row_share(self.policy, float(np.average(has_left, weights=rows.weights)))
        self.memory["disclosed"] = disclosed

    def _data(self, sends: Sends) -> SiteData:
        """Return the checked data: for sums, without the classes that are too small."""
        least = (
            (self.policy or SitePolicy()).min_class_rows if sends is Sends.SUMS else 1
        )
        if least not in self._checked:
            self._checked[least] = (
                SiteData(*self._given, self.name)
                if least == 1
                else self._data(Sends.ROWS).without_classes_under(least)
            )
        return self._checked[least]

    def _test_rows(self) -> tuple[Table | Array, Array] | None:
        return check_eval_set(self._eval_set, f"eval_set at site {self.name!r}")

    def _describe(self, data: SiteData, request: Message) -> Message:
        has_hook = self.dp_hook is not None
        preprocess = bool(take(request, "preprocess", BOOLEANS))
        if preprocess and has_hook:
            raise RefusalError(
                "it has a dp_hook, and preprocessing would send its exact means and "
                "categories; prepare the data first, and set preprocess=False"
            )
        moments = "none" if has_hook else take_text(request, "moments")
        description = data.describe(preprocess, moments) | compose(
            has_test_rows=self._test_rows() is not None,
            keeps_model=self._model_path is not None,
            has_hook=has_hook,
            n_withheld=data.n_withheld,
        )
        return description | ({} if has_hook else compose(checksum=data.checksum))

    def _reply_privately(self, method: type[Method[Any]], request: Message) -> Message:
        """Nothing here may depend on a row, other than through `Release.noised`."""
        check_sampler()
        check_spend(self.policy, 0)
        path = self.policy.ledger if self.policy else None
        ledger = Ledger(fspath(path or IN_MEMORY), self.memory)
        data = self._unchecked = self._unchecked or UncheckedData(
            *self._given, self.name
        )
        if "setup" in request:
            # A run that the budget could not see through is better not begun.
            if not 0 <= (cost := float(take(request, "cost", FLOATS))) < 1e6:
                raise MalformedError("its privacy cost is out of range")
            check_spend(self.policy, ledger.spent() + cost)
            return data.describe(take(request, "names", TEXT, None).tolist()) | compose(
                has_test_rows=False,
                keeps_model=self._model_path is not None,
                has_hook=False,
                n_withheld=0,
            )
        data.is_quiet = take_text(request, "stage") != "centre"  # a run's first
        chunks = data.chunks(
            read_preprocessor(request),
            take(request, "classes", LABELS, None),
            take(request, "scaling", FLOATS, 4, None).shape[1],
        )
        releases = dict(method.answer(next(chunks), request).releases)
        for rows in chunks:
            for name, part in method.answer(rows, request).releases.items():
                releases[name] = replace(
                    part, values=part.values + releases[name].values
                )
        return ledger.release(
            request,
            sum(release.cost for release in releases.values()),
            partial(check_spend, self.policy),
            lambda: {name: release.noised() for name, release in releases.items()},
        )

    def _release(self, own: Rows, answer: Answer, hook: DPHook | None) -> Message:
        """Turn an answer into the arrays that leave. No row leaves another way."""
        rows = own[answer.own]
        if hook is not None:
            # Received vectors stay: they are not this site's to noise.
            rows = unweighted(self._noised(hook, own, answer.own), rows.y)
        elif answer.received:
            rows = stack([rows, answer.received])
        return answer.extra | compose(
            ids=answer.own,
            rows=rows.X,
            labels=rows.y,
            copies=rows.weights.astype(np.int64),
        )

    def _noised(self, hook: DPHook, own: Rows, ids: Array) -> Array:
        """Hook each row once: fresh noise on a repeat could be averaged away."""
        known = self.memory.get("ids", _NO_ROWS)
        noised = self.memory.get("rows", own.X[:0])
        if len(new := np.setdiff1d(ids, known)):
            rows = own[new]
            result = hook(rows.X, rows.y)
            known, noised = np.append(known, new), np.concatenate([noised, result])
            order = np.argsort(known)
            known, noised = known[order], noised[order]
            self.memory |= compose(ids=known, rows=noised)
        return np.asarray(noised[known.searchsorted(ids)])


def _find(known: Mapping[str, type[Method[Any]]], name: str) -> type[Method[Any]]:
    if name not in known:
        raise RefusalError(f"it does not know the method {name!r}; upgrade it")
    return known[name]


def _pop_ticket(request: Message) -> Message:
    return {"ticket": request.pop("ticket")} if "ticket" in request else {}


def _apply(hook: DPHook, places: Array, X: Array, y: Array) -> Array:
    """Run a hook on columns in the site's own order, which no server can change."""
    result = np.asarray(hook(X[:, places], y), np.float64)
    if result.shape != X.shape or not np.isfinite(result).all():
        raise RefusalError(
            "its dp_hook must return finite numbers in the shape of its X"
        )
    return result[:, np.argsort(places)]
