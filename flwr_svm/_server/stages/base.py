"""What a stage is, and what the stages of a run share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from ..._methods.base import Method, Replies
from ..._methods.options import Options
from ..._methods.pool import Upload
from ..._protocol.aggregator import Aggregator
from ..._protocol.message import Message
from ..._report.report import Report
from ..._svm.expansion import Expansion
from ..._svm.machine import Machine
from ..._svm.params import Params
from ..._utils.labels import Labels
from ..._utils.typing import Array
from ..history import History
from ..roster import Roster


@dataclass
class Run:
    options: Options
    params: Params  # to train with: the user's, or a search's winner
    roster: Roster
    accept_failures: bool
    history: History = field(default_factory=History)
    settings: dict[str, Any] = field(default_factory=dict)  # those to resume with
    test_rows: dict[str, tuple[Array, Labels]] = field(default_factory=dict)
    invite: Callable[[], Message] = dict  # for any node that is not yet a site
    machine: Machine | Expansion | None = None  # a new object whenever it has changed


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

    @abstractmethod
    def state(self) -> Message:
        """Return its part of a checkpoint. The names are part of that format."""

    @abstractmethod
    def restore(self, state: Message) -> None: ...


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
        self._sums = self._sums or Aggregator(self.half.layout())
        return None if site in self._sums.parts else self.half.request(site)

    def take(self, site: str, reply: Message) -> None:
        assert self._sums is not None
        upload = self.half.read_rows(site, reply)
        self._sums.add(site, reply)
        self._uploads |= {site: upload} if upload else {}

    def _collect(self) -> Replies:
        totals = self._sums.total() if self._sums else {}
        replies = Replies(
            sorted(self._held), totals, dict(sorted(self._uploads.items()))
        )
        self._sums, self._uploads = None, {}
        return replies

    def figures(self) -> dict[str, Any]:
        it = self.half.progress()
        n_support = (
            it.machine.is_support.sum() if isinstance(it.machine, Machine) else 0
        )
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
