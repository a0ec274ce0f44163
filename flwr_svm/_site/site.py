"""A site: it works out each reply from its own rows, and hands it to its gate."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from .._data.class_spellings import labels_like
from .._data.eval_set import check_eval_set
from .._data.preprocessor import read_preprocessor
from .._data.table import MAX_NOTES, Table
from .._methods.base import Method
from .._methods.registry import METHODS, SEARCHES
from .._model.model import model_from_message
from .._privacy.noise import GaussianNoise, check_length
from .._privacy.policy import SitePolicy, allows_sums, fewest_in_a_count
from .._protocol.message import (
    BOOLEANS,
    FLOATS,
    LABELS,
    TEXT,
    Message,
    RefusalError,
    compose,
    take,
    take_text,
)
from .._protocol.replies import NoisySumsReply, Sends, SumsReply
from .._svm.tasks import CLASSIFICATION, task_of
from .._utils.labels import Labels
from .._utils.typing import Array, DPHook, StrPath
from .._utils.validation import MAX_NAME_LENGTH, is_site_name
from .data import SiteData, without_small_classes
from .gate import Gate
from .outgoing import Outgoing
from .unchecked import UncheckedData, no_rows


class Site:
    """Answers requests from local rows, as far as its policy allows.

    A request carries all that is needed to answer it, so a site may be rebuilt at any
    time, if its owner keeps `gate.memory`.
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
        self.name, self.gate = name, Gate(name, policy, dp_hook, keeps_memory)
        self._given, self._eval_set, self._model_path = (X, y), eval_set, model_path
        self._min_class_rows = (policy or SitePolicy()).min_class_rows
        self._fewest = fewest_in_a_count(policy)
        # With a privacy budget even failing must not depend on a row, so the data
        # are checked only once a method without a guarantee is allowed to see them.
        if allows_sums(policy) and not (policy and policy.max_epsilon):
            data, _ = self._all_rows, self._test_rows
            if isinstance(dp_hook, GaussianNoise) and len(data.y):
                check_length(dp_hook, data.n_columns)

    def reply(self, arrays: Sequence[Array]) -> Outgoing:
        return self.gate.respond(arrays, self._answer)

    @cached_property
    def _all_rows(self) -> SiteData:
        return SiteData.checked(*self._given, self.name, CLASSIFICATION)

    @cached_property
    def _rows_for_sums(self) -> SiteData:
        return self._all_rows.without_rare(self._min_class_rows, self._fewest)

    @cached_property
    def _unchecked(self) -> UncheckedData:
        return UncheckedData(*self._given, self.name)

    @cached_property
    def _test_rows(self) -> tuple[Table | Array, Labels] | None:
        return check_eval_set(self._eval_set, f"eval_set at site {self.name!r}")

    def _data(self, sends: Sends) -> SiteData:
        return self._all_rows if sends is Sends.ROWS else self._rows_for_sums

    def _answer(self, purpose: str, request: Message) -> Outgoing:
        if purpose == "scores":
            return self._evaluate(request)
        method = stage = _find(METHODS, name := take_text(request, "method"))
        if purpose == "tuning" and method.sends is not Sends.NOISY_SUMS:
            stage = _find(SEARCHES, take_text(request, "search"))
        self.gate.permit(method.sends, f"method={name!r}", method.takes_dp_hook)
        self.gate.permit(stage.sends, "tuning", stage.takes_dp_hook)
        if purpose == "set-up":
            self.gate.log_policy()
        if method.sends is Sends.NOISY_SUMS:
            if purpose == "set-up":
                return self._describe_publicly(request)
            return self.gate.release_noisy(self._noisy_sums(method, request), request)
        if self.gate.has_changed(self._data(method.sends), request):
            return Outgoing(compose(changed=True))
        data = self._data(stage.sends)
        if purpose == "set-up":
            return self.gate.release_counts(self._describe(data, request), len(data.y))
        rows = data.rows(read_preprocessor(request), distinct=stage.sends is Sends.ROWS)
        reply = stage.site(rows, request | compose(min_class_rows=self._min_class_rows))
        return self.gate.release(reply, request, data, self._all_rows)

    def _describe(self, data: SiteData, request: Message) -> SumsReply:
        has_hook = self.gate.dp_hook is not None
        preprocess = bool(take(request, "preprocess", BOOLEANS))
        if preprocess and has_hook:
            raise RefusalError(
                "it has a dp_hook, and preprocessing would send its exact means and "
                "categories; prepare the data first, and set preprocess=False"
            )
        moments = "none" if has_hook else take_text(request, "moments")
        facts = compose(keeps_model=self._model_path is not None, has_hook=has_hook)
        if self._test_rows:
            is_small = self._test_rows[1].counts < self._fewest
            facts |= compose(
                has_test_rows=not is_small.all(),
                n_rare_test_classes=is_small.sum(),
                tests_on_training_rows=self._all_rows.equals(*self._test_rows),
            )
        if not has_hook:
            facts |= compose(checksum=data.checksum)
            facts |= compose(notes=data.notes[:MAX_NOTES]) if data.notes else {}
        return SumsReply(data.describe(preprocess, moments), facts)

    def _describe_publicly(self, request: Message) -> Outgoing:
        census = self._unchecked.describe(take(request, "names", TEXT, None).tolist())
        facts = compose(keeps_model=self._model_path is not None)
        return self.gate.release_reservation(census | facts, request)

    def _noisy_sums(self, method: Method, request: Message) -> NoisySumsReply:
        """Answer on no rows first, so that whatever can go wrong does so there.

        Work on the rows that ended in a refusal would let the server time it for free.
        """
        data, preprocessor = self._unchecked, read_preprocessor(request)
        data.is_quiet = take_text(request, "stage") != "centre"  # a run's first
        classes = take(request, "classes", LABELS, None)
        n_features = take(request, "scaling", FLOATS, 4, None).shape[1]
        data.check(preprocessor, classes, n_features)
        blank = method.site(no_rows(n_features, classes), request)
        assert isinstance(blank, NoisySumsReply)
        chunks = data.chunks(preprocessor, classes, n_features)
        return replace(blank, more=(method.site(it, request).sums for it in chunks))

    def _evaluate(self, request: Message) -> Outgoing:
        """Keep a final model, count its hits and misses on the test rows, or both."""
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
            return Outgoing({})
        self.gate.permit(Sends.SUMS)
        if self._test_rows is None:
            raise RefusalError("it has no test rows")
        X, y, _ = without_small_classes(*self._test_rows, self._fewest)
        if not len(y):
            raise RefusalError("no class of its test rows has min_class_rows rows")
        if not isinstance(X, Table) and X.shape[1] != model.n_features_in_:
            raise RefusalError(
                f"its eval_set has {X.shape[1]} features, but must have the "
                f"{model.n_features_in_} of the training rows"
            )
        machine = model._machine
        y = labels_like(y, machine.classes) if isinstance(X, Table) else y
        scores = task_of(machine.params).score(machine, model._features(X), y)
        reply = self.gate.release_counts(SumsReply(scores.to_message()), len(y))
        return replace(reply, loss=scores.error_rate, metrics=scores.defined_scores())


def _find(known: Mapping[str, Method], name: str) -> Method:
    if name not in known:
        raise RefusalError(f"it does not know the method {name!r}; upgrade it")
    return known[name]
