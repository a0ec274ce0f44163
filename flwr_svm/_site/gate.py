"""A site: the one gate through which anything leaves it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import fspath
from typing import Any

import numpy as np

from .._data.eval_set import check_eval_set
from .._data.preprocessor import read_preprocessor
from .._data.table import Table
from .._methods import METHODS
from .._methods.base import Answer, Method, Sends
from .._methods.search import SEARCHES
from .._model.model import Model, model_from_message
from .._privacy.data import UncheckedData, no_rows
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
    fewest_in_a_count,
    in_force,
)
from .._protocol.message import (
    BOOLEANS,
    FLOATS,
    LABELS,
    TEXT,
    MalformedError,
    Message,
    RefusalError,
    compose,
    n_floats,
    take,
    take_counts,
    take_text,
    unpack,
    write_labels,
)
from .._svm.metrics import Confusion
from .._svm.rows import Rows, stack, unweighted
from .._utils.labels import Labels
from .._utils.typing import Array, DPHook, StrPath
from .._utils.validation import MAX_NAME_LENGTH, is_site_name
from .data import SiteData, without_small_classes
from .limits import check_size
from .outgoing import Outgoing, logged, logger, refusal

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
        keeps_memory: bool = True,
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
        self._keeps_memory = keeps_memory
        self._given = X, y
        self._eval_set, self._model_path = eval_set, model_path
        self._checked: dict[Sends, SiteData] = {}
        self._unchecked: UncheckedData | None = None
        # With a privacy budget even failing must not depend on a row, so the data
        # are checked only once a method without a guarantee is allowed to see them.
        if allows_sums(policy) and not (policy and policy.max_epsilon):
            data = self._data(Sends.ROWS)
            self._test_rows()
            if isinstance(dp_hook, GaussianNoise) and len(data.y):
                check_length(dp_hook, data.n_columns)

    def reply(self, arrays: Sequence[Array]) -> Outgoing:
        """Answer a request of set-up, tuning or training."""
        return self._pass_gate(self._reply, arrays)

    def evaluate(self, arrays: Sequence[Array]) -> Outgoing:
        """Keep a final model, count its hits and misses on the test rows, or both."""
        return self._pass_gate(self._evaluate, arrays)

    def _pass_gate(
        self, answer: Callable[[Message], Outgoing], arrays: Sequence[Array]
    ) -> Outgoing:
        try:
            request = unpack(arrays)
            # The ticket stays out of the ledger, which must know a repeated request.
            ticket = {"ticket": request.pop("ticket")} if "ticket" in request else {}
            check_size(request)
            reply = answer(request)
            reply = replace(reply, message=reply.message | ticket)
        except Exception as error:
            reply = refusal(error)
        return logged(reply, self.policy.send_log if self.policy else None)

    def _reply(self, request: Message) -> Outgoing:
        name = take_text(request, "method")
        method = stage = _find(METHODS, name)
        purpose = f"{name}: {'set-up' if 'setup' in request else 'training'}"
        if "setup" in request and self.policy and self.policy.ledger != IN_MEMORY:
            logger.info("Site %r has the policy %s", self.name, in_force(self.policy))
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
            reply = self._reply_privately(method, request)
            return Outgoing(reply, purpose, n_examples=1)
        sends_rows = Sends.ROWS in (method.sends, stage.sends)
        (check_rows_allowed if sends_rows else check_sums_allowed)(self.policy)
        if self._has_changed(self._data(method.sends), request):
            return Outgoing(compose(changed=True), f"{name}: its data have changed")
        data = self._data(stage.sends)
        reply = self._reply_openly(stage, data, request)
        left = data.row_numbers(reply.get("ids", _NO_ROWS))
        return Outgoing(reply, purpose, left, len(data.y))

    def _evaluate(self, request: Message) -> Outgoing:
        model = model_from_message(request)
        if request.get("keep") and self._model_path is not None:
            try:
                model.save(self._model_path)
            except OSError as error:
                raise RefusalError(
                    "it could not write the model to its model_path (model-path in "
                    "node config)"
                ) from error
        if not request.get("score", True):
            return Outgoing({}, "the model's receipt")
        confusion = self._score(model)
        return Outgoing(
            confusion.to_message(),
            "scores",
            n_examples=int(confusion.counts.sum()),
            loss=confusion.error_rate,
            metrics=confusion.defined_scores(),
        )

    def _score(self, model: Model) -> Confusion:
        check_sums_allowed(self.policy)
        if (test_rows := self._test_rows()) is None:
            raise RefusalError("it has no test rows")
        X, y, _ = without_small_classes(*test_rows, fewest_in_a_count(self.policy))
        if not len(y):
            raise RefusalError("no class of its test rows has min_class_rows rows")
        if not isinstance(X, Table) and X.shape[1] != model.n_features_in_:
            raise RefusalError(
                f"its eval_set has {X.shape[1]} features, but must have the "
                f"{model.n_features_in_} of the training rows"
            )
        return Confusion.of(y, model._predict(X))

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
            # The server chooses the features, so more of them must not make sums cheap.
            width = max(1, min(rows.X.shape[1], data.n_columns))
            self._count_against_cap(request, _NO_ROWS, n_floats(answer.extra) / width)
            return answer.extra
        self._count_against_cap(request, answer.own, 0)
        return self._release(rows, answer, hook)

    def _has_changed(self, data: SiteData, request: Message) -> bool:
        """The server keeps the checksum, unless a hook forbids anything so exact."""
        if self.dp_hook is not None:
            first = self.memory.setdefault("checksum", np.array(data.checksum))
            return int(first) != data.checksum
        return int(request.get("checksum", data.checksum)) != data.checksum

    def _count_against_cap(self, request: Message, ids: Array, worth: float) -> None:
        """Count rows, and sums that are `worth` so many rows, against max_row_share.

        The server's word can only add to the count, as it must after a restart.
        """
        policy = self.policy
        if policy is None or policy.max_row_share == 1:
            return
        data, worth = self._data(Sends.ROWS), worth * (not policy.allow_sums)
        if not len(data.y) or not (worth or len(ids)):
            return
        told, in_sums = _NO_ROWS, float(self.memory.get("in_sums", 0))
        if "disclosed" in request:
            told = take_counts(request, "disclosed", None)
        if "in_sums" in request and not policy.allow_sums:
            in_sums = max(in_sums, float(take(request, "in_sums", FLOATS)))
        earlier = self.memory.get("disclosed", _NO_ROWS)
        disclosed, n_left = np.unique(np.concatenate([earlier, told, ids])), 0.0
        if len(disclosed):
            # Other columns would merge other rows, and give the same ids to new ones.
            columns = request.get("preprocessor", np.array(""))
            if self.memory.setdefault("preprocessor", columns) != columns:
                raise RefusalError(
                    "the run's preprocessing changed after rows had left"
                )
            copies = data.rows(read_preprocessor(request), distinct=True).weights
            n_left = copies[disclosed[disclosed < len(copies)]].sum()
        in_sums += worth
        check_row_share(policy, (n_left + in_sums) / len(data.y), in_sums > 0)
        self.memory |= compose(disclosed=disclosed, in_sums=in_sums)

    def _data(self, sends: Sends) -> SiteData:
        """Return the checked data: for sums, without what is too rare to count."""
        if sends not in self._checked:
            self._checked[sends] = (
                SiteData.checked(*self._given, self.name)
                if sends is Sends.ROWS
                else self._data(Sends.ROWS).without_rare(
                    (self.policy or SitePolicy()).min_class_rows,
                    fewest_in_a_count(self.policy),
                )
            )
        return self._checked[sends]

    def _test_rows(self) -> tuple[Table | Array, Labels] | None:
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
            has_test_rows=False,
            keeps_model=self._model_path is not None,
            has_hook=has_hook,
        )
        if test_rows := self._test_rows():
            is_small = test_rows[1].counts < fewest_in_a_count(self.policy)
            description |= compose(
                has_test_rows=not is_small.all(),
                n_rare_test_classes=is_small.sum(),
                tests_on_training_rows=self._data(Sends.ROWS).equals(*test_rows),
            )
        return description | ({} if has_hook else compose(checksum=data.checksum))

    def _reply_privately(self, method: type[Method[Any]], request: Message) -> Message:
        """Nothing here may depend on a row, other than through `Release.noised`."""
        check_sampler()
        check_total = partial(check_spend, self.policy)
        check_total(0)
        path = fspath((self.policy and self.policy.ledger) or IN_MEMORY)
        ledger, run = Ledger(path, self.memory), str(request.get("run", ""))
        data = self._unchecked = self._unchecked or UncheckedData(
            *self._given, self.name
        )
        if "setup" in request:
            if not 0 <= (cost := float(take(request, "cost", FLOATS))) < 1e6:
                raise MalformedError("its privacy cost is out of range")
            description = data.describe(take(request, "names", TEXT, None).tolist())
            ledger.reserve(run, cost, check_total)
            return description | compose(
                has_test_rows=False,
                keeps_model=self._model_path is not None,
                has_hook=False,
                n_withheld=0,
                is_forgetful=path == IN_MEMORY and not self._keeps_memory,
            )
        data.is_quiet = take_text(request, "stage") != "centre"  # a run's first
        preprocessor = read_preprocessor(request)
        classes = take(request, "classes", LABELS, None)
        n_features = take(request, "scaling", FLOATS, 4, None).shape[1]
        # Whatever can go wrong goes wrong here, on no rows. Work on the rows that ended
        # in a refusal would let the server time it for free.
        data.check(preprocessor, classes, n_features)
        releases = dict(method.answer(no_rows(n_features, classes), request).releases)

        def noised_sums() -> Message:
            for rows in data.chunks(preprocessor, classes, n_features):
                for name, part in method.answer(rows, request).releases.items():
                    total = part.values + releases[name].values
                    releases[name] = replace(part, values=total)
            return {name: release.noised() for name, release in releases.items()}

        cost = sum(release.cost for release in releases.values())
        is_last = "left" in request and int(take_counts(request, "left")) == 1
        return ledger.release(run, request, cost, check_total, noised_sums, is_last)

    def _release(self, own: Rows, answer: Answer, hook: DPHook | None) -> Message:
        """Turn an answer into the arrays that leave. No row leaves another way."""
        rows = own[answer.own]
        if hook is not None:
            # Received vectors stay: they are not this site's to noise.
            rows = unweighted(self._noised(hook, own, answer.own), rows.y)
        elif answer.received:
            rows = stack([rows, answer.received])
        copies = rows.weights.astype(np.int64)
        sent = compose(ids=answer.own, rows=rows.X, copies=copies)
        return answer.extra | sent | write_labels(rows.y.present())

    def _noised(self, hook: DPHook, own: Rows, ids: Array) -> Array:
        """Hook each row once: fresh noise on a repeat could be averaged away."""
        known = self.memory.get("ids", _NO_ROWS)
        noised = self.memory.get("rows", own.X[:0])
        if len(new := np.setdiff1d(ids, known)):
            rows = own[new]
            result = hook(rows.X, rows.y.values())
            known, noised = np.append(known, new), np.concatenate([noised, result])
            order = np.argsort(known)
            known, noised = known[order], noised[order]
            self.memory |= compose(ids=known, rows=noised)
        return np.asarray(noised[known.searchsorted(ids)])


def _find(known: Mapping[str, type[Method[Any]]], name: str) -> type[Method[Any]]:
    if name not in known:
        raise RefusalError(f"it does not know the method {name!r}; upgrade it")
    return known[name]


def _apply(hook: DPHook, places: Array, X: Array, y: Array) -> Array:
    """Run a hook on columns in the site's own order, which no server can change."""
    result = np.asarray(hook(X[:, places], y), np.float64)
    if result.shape != X.shape or not np.isfinite(result).all():
        raise RefusalError(
            "its dp_hook must return finite numbers in the shape of its X"
        )
    return result[:, np.argsort(places)]
