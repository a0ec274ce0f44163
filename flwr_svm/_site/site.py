"""A site: it works out each reply from its own rows, and hands it to its gate."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from .._config.policy import (
    SitePolicy,
    allows_all_rows,
    allows_histograms,
    allows_sums,
    check_method_allowed,
    within_study,
)
from .._config.study import Study
from .._methods.base import Method
from .._methods.registry import METHODS, SEARCHES
from .._metrics.classification import AREAS
from .._preprocessing.dense_statistics import DenseStatistics
from .._preprocessing.preprocessor import Preprocessor, read_preprocessor
from .._preprocessing.statistics import DataStatistics
from .._preprocessing.table import MAX_NOTES
from .._privacy.noise import GaussianNoise, check_length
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
from .._protocol.spec import read_sums
from .._svm.params import CLASSIFICATION
from .._svm.rows import Rows
from .._tasks import TASKS
from .._utils.matrices import is_wide
from .._utils.typing import Array, DPHook, StrPath
from .._utils.validation import MAX_NAME_LENGTH, is_site_name
from .data import SiteData
from .gate import Gate
from .holdings import Holdings
from .outgoing import Outgoing, logger
from .studied import check_classes, check_columns, check_pending
from .unchecked import no_rows

T = TypeVar("T")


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
        policy: SitePolicy,
        eval_set: Any = None,
        dp_hook: DPHook | None = None,
        model_path: StrPath | None = None,
        keeps_memory: bool = True,
        sample_weight: Any = None,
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
        if not isinstance(policy, SitePolicy):
            raise ValueError(f"policy must be a SitePolicy or None; got {policy!r}.")
        if X is None and y is None:
            X, y = np.empty((0, 0)), np.empty(0)
        self._is_validator = (
            eval_set is not None
            and y is not None
            and np.size(y) == 0
            and allows_sums(policy)
        )
        study = Study.of(policy.study)
        if not self._is_validator:
            policy = within_study(policy, study)
        self.name, self._policy, self._study = name, policy, study
        self.gate = Gate(name, policy, dp_hook, keeps_memory, study)
        self._held = Holdings(name, (X, y, eval_set, sample_weight), study, policy)
        self._model_path = model_path
        # With a privacy budget even failing must not depend on a row, so the data
        # are checked only once a method without a guarantee is allowed to see them.
        if allows_sums(policy) and not policy.max_epsilon:
            data, _ = self._held.all_rows, self._held.test_rows
            if isinstance(dp_hook, GaussianNoise) and len(data.y):
                check_length(dp_hook, data.n_columns)

    def reply(self, arrays: Sequence[Array]) -> Outgoing:
        return self.gate.respond(arrays, self._answer)

    def _answer(self, purpose: str, request: Message) -> Outgoing:
        gate = self.gate
        check_method_allowed(self._study, str(request.get("method", "")))
        if purpose == "scores":
            return self._evaluate(request)
        is_outside = "only_scores" in request or (
            self._is_validator and not gate.masking
        )
        if purpose == "set-up" and is_outside:
            return self._introduce_validator(request)
        method = stage = _find(METHODS, name := take_text(request, "method"))
        if purpose == "tuning" and method.sends is not Sends.NOISY_SUMS:
            stage = _find(SEARCHES, take_text(request, "search"))
        gate.permit(method.sends, f"method={name!r}", method.takes_dp_hook)
        gate.permit(stage.sends, "tuning", stage.takes_dp_hook)
        if purpose == "set-up" and not gate.masks:
            gate.log_policy()
        if method.sends is Sends.NOISY_SUMS:
            if purpose == "set-up":
                return self._describe_publicly(request)
            return gate.release_noisy(self._noisy_sums(method, request), request)
        held = self._holdings(request)
        if name not in held.task.methods:
            raise RefusalError(f"{held.task.name} has no method {name!r}")
        if gate.masking and not gate.masks:
            return self._offer_key(request)
        if self._has_changed(held.data(method.sends), request):
            return Outgoing(compose(changed=True))
        data = held.data(stage.sends)
        self._check_listed("training")
        if purpose == "set-up":
            describe = self._describe_densely if gate.masks else self._describe
            return gate.release_counts(describe(data, request), len(data.y))
        rows = data.rows(read_preprocessor(request), distinct=stage.sends is Sends.ROWS)
        own = request | compose(min_class_rows=held.min_class_rows)
        if method.sends is not Sends.ROWS:  # Leaving out all but one would show it.
            own |= compose(known=np.empty(0, np.int64))
        if gate.masks:  # The server may not choose in which fold a site begins.
            own |= compose(rank=gate.masks.rank)

        if purpose == "tuning" and str(request.get("scoring")) in AREAS:
            self._check_histograms("tuning by that score")

        def answer() -> Outgoing:
            if purpose in ("calibration", "validation"):
                return self._judge(purpose, rows, own)
            return gate.release(stage.site(rows, own), request, data, held.all_rows)

        return gate.unless_failing(answer, "training")

    def _holdings(self, request: Message) -> Holdings:
        """A site with no study file of its own takes the server's."""
        study, task = (
            self._held.study,
            _find(TASKS, str(request.get("task", CLASSIFICATION))),
        )
        if not self._study:
            study = Study.from_dict(json.loads(str(request.get("study", "{}"))))
        self._held = self._held.under(study, self._policy, task)
        return self._held

    def _has_changed(self, data: SiteData, request: Message) -> bool:
        if self.gate.masking:
            return self.gate.masking.has_changed(self.gate.memory, self._held.digest)
        return self.gate.has_changed(data, request)

    def _describe(self, data: SiteData, request: Message) -> SumsReply:
        held, has_hook = self._held, self.gate.dp_hook is not None
        check_pending(held.study, held.all_rows.X, held.all_rows.y)
        preprocess = bool(take(request, "preprocess", BOOLEANS))
        if preprocess and has_hook:
            raise RefusalError(
                "it has a dp_hook, and preprocessing would send its exact means and "
                "categories; prepare the data first, and set preprocess=False"
            )
        moments = "none" if has_hook else take_text(request, "moments")
        by_column = preprocess or moments == "features"
        if by_column and is_wide(data.matrix) and not allows_all_rows(self._policy):
            raise RefusalError(
                "its rows are wide and sparse, so a column's mean is often one row's "
                "cell; use method='exact' with no preprocessing, or let it allow raw "
                "rows with no cap"
            )
        facts = self._facts() | compose(has_hook=has_hook)
        if held.test_rows:
            facts |= compose(
                tests_on_training_rows=held.all_rows.equals(*held.test_rows)
            )
        if not has_hook:
            facts |= compose(checksum=data.checksum)
            facts |= compose(notes=data.notes[:MAX_NOTES]) if data.notes else {}
        return SumsReply(data.describe(preprocess, moments), facts)

    def _facts(self) -> Message:
        """Return what the server must know to plan the scores."""
        facts, held = compose(keeps_model=self._model_path is not None), self._held
        if not allows_histograms(self._policy):
            facts |= compose(withholds_histograms=True)
        if held.test_rows:
            is_small = held.test_rows[1].counts < held.fewest
            facts |= compose(
                has_test_rows=not is_small.all(), n_rare_test_classes=is_small.sum()
            )
        return facts

    def _introduce_validator(self, request: Message) -> Outgoing:
        """Whatever the method, a site that only scores needs to allow only sums."""
        self.gate.permit(Sends.SUMS)
        self.gate.log_policy()
        self._holdings(request)
        empty = DataStatistics.total([]).to_message() | compose(is_validator=True)
        if self.gate.masking:
            return self.gate.release_key(empty, request, None)
        return self.gate.release_counts(SumsReply(empty, self._facts()), 0)

    def _judge(self, purpose: str, rows: Rows, request: Message) -> Outgoing:
        """Add up the training rows' out-of-fold values."""
        from .scoring import calibration_sums, validation_sums

        self.gate.permit(Sends.SUMS, purpose, takes_hook=False)
        self._check_histograms(purpose)
        if purpose == "calibration":
            sums = calibration_sums(rows, request)
        else:
            sums = validation_sums(rows, request, self.gate.masks is not None)
        return self.gate.release_counts(SumsReply(sums), int(rows.multiplicity.sum()))

    def _check_histograms(self, use: str) -> None:
        if not allows_histograms(self._policy):
            raise RefusalError(
                f"{use} sends histograms of its rows' scores, which its cap cannot "
                "count; it must set allow_sums (allow-sums=true in node config)"
            )

    def _offer_key(self, request: Message) -> Outgoing:
        assert self.gate.masking is not None
        held, identity = self._held, self.gate.masking.identity
        if held.task.has_classes and not held.study.classes:
            raise RefusalError("under masks its study file must list the classes")
        self._check_listed("training")
        self._check_listed("test")
        for note in () if identity.is_made_up else held.all_rows.notes:
            logger.warning("Site %r: %s.", self.name, note)
        outline = held.all_rows.outline(bool(take(request, "preprocess", BOOLEANS)))
        facts = compose(keeps_model=self._model_path is not None)
        return self.gate.release_key(outline | facts, request, held.digest)

    def _check_listed(self, group: str) -> None:
        """The others count on its rows to hide theirs, and zeros would hide nobody."""
        if not self.gate.masking or self.gate.masking.identity.is_made_up:
            return
        held = self._held
        has_rows = held.test_rows if group == "test" else len(held.data(Sends.SUMS).y)
        if (
            not has_rows
            and self.name in self.gate.masking.identity.roster.groups[group]
        ):
            raise RefusalError(
                f"it has no {group} rows that it may sum, but its study file counts on "
                "them; correct test_sites and validators at every site"
            )

    def _describe_densely(self, data: SiteData, request: Message) -> SumsReply:
        columns = Preprocessor.from_json(take_text(request, "columns"))
        lists = DenseStatistics(
            take(request, "classes", LABELS, None), columns.features
        )
        if self._held.task.has_classes:
            check_classes(self._held.study, lists.classes)
        if columns.imputes:
            check_columns(self._held.study, columns.features, with_bounds=False)
        return SumsReply(data.dense_sums(lists, columns.imputes))

    def _describe_publicly(self, request: Message) -> Outgoing:
        names = take(request, "names", TEXT, None).tolist()
        facts = compose(keeps_model=self._model_path is not None)
        statistics = self._held.unchecked.describe(names)
        return self.gate.release_reservation(statistics | facts, request)

    def _noisy_sums(self, method: Method, request: Message) -> NoisySumsReply:
        """Answer on no rows first, so that whatever can go wrong does so there.

        Work on the rows that ended in a refusal would let the server time it for free.
        """
        data, preprocessor = self._held.unchecked, read_preprocessor(request)
        data.is_quiet = take_text(request, "stage") != "centre"  # a run's first
        classes = take(request, "classes", LABELS, None)
        check_classes(self._held.study, classes)
        if preprocessor:
            check_columns(self._held.study, preprocessor.features, with_bounds=True)
        n_features = take(request, "scaling", FLOATS, 4, None).shape[1]
        data.check(preprocessor, classes, n_features)
        blank = method.site(no_rows(n_features, classes), request)
        assert isinstance(blank, NoisySumsReply)
        chunks = data.chunks(preprocessor, classes, n_features)
        return replace(blank, more=(method.site(it, request).sums for it in chunks))

    def _evaluate(self, request: Message) -> Outgoing:
        """Keep a final model, count its hits and misses on the test rows, or both."""
        from .._model.model import model_from_message  # It imports scikit-learn.
        from .scoring import judge_test_rows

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
        held, masks, svm = self._holdings(request), self.gate.masks, model._svm
        scoring = held.task.scorer(
            svm, model._sigmoids, bool(masks), str(request.get("positive", ""))
        )
        if masks:  # They hide small counts, so every row is in.
            self._check_listed("test")
            rows = (
                held.test_rows
                if self.name in masks.identity.roster.groups["test"]
                else None
            )

            def answer() -> Outgoing:
                sums = scoring.sums(judge_test_rows(model, rows))
                return self.gate.release_counts(SumsReply(sums), 1, ["test"])

            return self.gate.unless_failing(answer, "test")
        if held.test_rows is None:
            raise RefusalError("it has no test rows")
        shown = SiteData(*held.test_rows, "").without_rare(held.fewest, 1)
        if not len(y := shown.y):
            raise RefusalError("no class of its test rows has min_class_rows rows")
        sums = scoring.sums(
            judge_test_rows(model, (shown.X, y)),
            allows_histograms(self._policy),
            len(held.test_rows[1]) - len(y),
        )
        # Flower's own history takes the scores that follow from these sums.
        own = scoring.evaluate(read_sums(scoring.spec, sums), None)
        reply = self.gate.release_counts(SumsReply(sums), len(y))
        return replace(reply, loss=own.loss, metrics=own.defined)


def _find(known: Mapping[str, T], name: str) -> T:
    if name not in known:
        raise RefusalError(f"it does not know the method or task {name!r}; upgrade it")
    return known[name]
