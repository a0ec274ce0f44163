"""What a stage is, and what the stages of a run share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ..._config.options import Options
from ..._config.study import Study
from ..._methods.base import Method, Replies
from ..._methods.pool import Upload
from ..._model.model import Model
from ..._protocol.message import Message, compose
from ..._protocol.spec import Spec
from ..._report.report import Report
from ..._svm.dual import DualModel
from ..._svm.params import CLASSIFICATION, Params
from ..._svm.primal import PrimalModel
from ..._tasks import Task, task_of
from ..._utils.labels import Labels
from ..._utils.typing import Array
from ..aggregator import Aggregator
from ..history import History
from ..roster import Roster

if TYPE_CHECKING:
    from ..keyring import Keyring


@dataclass
class Run:
    options: Options
    params: Params  # to train with: the user's, or a search's winner
    roster: Roster
    accept_failures: bool
    study: Study
    keyring: "Keyring | None" = None  # under masks
    history: History = field(default_factory=History)
    settings: dict[str, Any] = field(default_factory=dict)  # those to resume with
    test_rows: dict[str, tuple[Array, Labels]] = field(default_factory=dict)
    invite: Callable[[], Message] = dict  # for any node that is not yet a site
    svm: DualModel | PrimalModel | None = None  # a new object whenever it has changed
    sigmoids: Array | None = None
    notes: list[str] = field(default_factory=list)  # for the report
    facts: Message = field(default_factory=dict)  # about the fit; see `Model`

    @property
    def task(self) -> Task:
        return task_of(self.params)

    @property
    def model(self) -> Model:
        assert self.svm is not None
        return Model(
            self.svm, self.roster.sites.preprocessor, self.sigmoids, self.facts
        )

    def positive_among(self, classes: Array) -> int | None:
        """Return the place of the class that the user named, however it is spelt."""
        if (positive := self.options.positive) is None or not self.task.has_classes:
            return None
        from ..._preprocessing.cells import label_codes

        code = int(label_codes(np.array([positive], object), classes)[0])
        return None if code < 0 else code

    @cached_property
    def preamble(self) -> Message:
        """What every request carries. With noise, sites use only their own study."""
        study = (
            "{}" if self.options.privacy or self.keyring else self.study.about_tables()
        )
        served = compose(study=study) if study != "{}" else {}
        served |= (
            compose(task=self.task.name) if self.task.name != CLASSIFICATION else {}
        )
        return compose(method=self.options.method) | served

    def aggregator(self, spec: Spec, stage: str) -> Aggregator:
        """Return what takes one request's sums: under masks, if the run has them."""
        if self.keyring:
            return self.keyring.aggregator(spec, stage)
        return Aggregator(spec)

    def is_void(self, sums: Aggregator | None) -> bool:
        """Tell whether a request needs new masks; raise if there can be none."""
        if self.keyring and self.keyring.is_void(sums):
            return bool(self.keyring.key_list())
        return False


class Stage(ABC):
    """Makes requests, takes their replies, and says when it is done."""

    name: ClassVar[str]

    def __init__(self, run: Run, max_rounds: int) -> None:
        self.run, self.max_rounds = run, max_rounds
        self.is_done = False
        self.has_progress = False  # whether a checkpoint would save any work

    def start(self) -> None:  # noqa: B027
        """Begin or, after `restore`, carry on. The stages before are done."""

    def takes_sample(self, is_everyone: bool) -> bool:
        """Open a round, and tell whether a sample of the sites will do for it."""
        return False

    def request(self, site: str) -> Message | None:
        """Return this round's request for a site that has introduced itself, if any."""
        return None

    def take(self, site: str, reply: Message) -> None:  # noqa: B027
        """Hold a site's reply, or raise `MalformedError`."""

    @abstractmethod
    def advance(self) -> None:
        """Close a round."""

    def figures(self) -> dict[str, Any]:
        """Return the fields of a round's report that show how far it has come."""
        return {}

    @abstractmethod
    def fill(self, report: Report) -> None:
        """Add its part to a report."""

    def state(self) -> Message:
        """Return its part of a checkpoint. The names are part of that format."""
        return {}

    def restore(self, state: Message) -> None:  # noqa: B027
        """Carry on from `state`. A stage that saved nothing starts again."""


class MethodStage(Stage):
    """Runs a method's server half, and holds each step's replies until it is due."""

    def __init__(self, run: Run, method: Method, max_rounds: int) -> None:
        super().__init__(run, max_rounds)
        self.method = method
        self.half = method.server(run.params, run.roster.sites, run.options)
        self._sums: Aggregator | None = None
        self._uploads: dict[str, Upload] = {}

    @property
    def _held(self) -> set[str]:
        return set(self._sums.parts if self._sums else ())

    def request(self, site: str) -> Message | None:
        self._sums = self._sums or self.run.aggregator(self.half.spec(), self.name)
        if not self._sums.wants(site):
            return None
        return self.half.request(site) | self._sums.request

    def take(self, site: str, reply: Message) -> None:
        assert self._sums is not None
        upload = self.half.read_rows(site, reply)
        self._sums.add(site, reply)
        self._uploads |= {site: upload} if upload else {}

    def _has_masked_total(self) -> bool:
        """Tell whether all masks are in. If they never can be, start the step again."""
        if self.run.is_void(self._sums):
            self._sums = None
            self.half.ask_anew()
        return self._sums is not None and not self._sums.lacking

    def _collect(self) -> Replies:
        sums, uploads = (
            self._sums or Aggregator({}),
            dict(sorted(self._uploads.items())),
        )
        replies = Replies(sorted(sums.parts), sums.total(), uploads, sums.n_sharing)
        self._sums, self._uploads = None, {}
        return replies

    def figures(self) -> dict[str, Any]:
        it = self.half.progress()
        n_support = it.svm.is_support.sum() if isinstance(it.svm, DualModel) else 0
        return {
            "pool_size": it.pool_size,
            "n_support": int(n_support),
            "loss": it.loss,
            "epsilon": it.epsilon,
        }

    def fill(self, report: Report) -> None:
        progress = self.half.progress()
        report.privacy = f"{progress.privacy} {report.privacy}".strip()
        report.warnings += progress.notes
        report.epsilon, report.delta = progress.epsilon, progress.delta
        report.n_landmarks = progress.n_landmarks
        report.kernel_explained = progress.kernel_explained
