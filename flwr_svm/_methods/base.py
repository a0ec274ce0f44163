"""What a method is: a server half and a site half, which only exchange messages."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._config.options import Options
from .._preprocessing.preprocessor import Preprocessor
from .._preprocessing.statistics import DataStatistics
from .._protocol.message import Message
from .._protocol.replies import Reply, Sends
from .._protocol.spec import Spec
from .._svm.dual import DualModel
from .._svm.params import Params
from .._svm.primal import PrimalModel
from .._svm.rows import Rows
from .._tasks import task_of
from .._utils.typing import Array
from .pool import Pool, Upload


class Federation:
    """What the server knows of the sites' data. Sites can join during a run.

    Under masks, each site's own census counts no rows, and only `total` is known.
    """

    def __init__(self, is_masked: bool = False) -> None:
        self.is_masked = is_masked
        self.site_statistics: dict[
            str, DataStatistics
        ] = {}  # of the rows as they are trained on
        self.masked_total: DataStatistics | None = None
        self.preprocessor: Preprocessor | None = None
        self.pool = Pool()  # a search by rows leaves it to the training
        self._total: DataStatistics | None = None
        self._earlier: tuple[list[Any], dict[str, Array]] | None = None

    def enter(self, site: str, statistics: DataStatistics) -> None:
        self.site_statistics[site], self._total, self._earlier = statistics, None, None

    def remove(self, site: str) -> None:
        del self.site_statistics[site]
        self._total = self._earlier = None

    @property
    def total(self) -> DataStatistics:
        self._total = self._total or DataStatistics.total(self.site_statistics.values())
        return self.masked_total or self._total

    def n_earlier(self, site: str, classes: Array) -> Array:
        """Count for each class the sites that have it, and joined before this one."""
        if self._earlier is None or self._earlier[0] != classes.tolist():
            has = np.array(
                [np.isin(classes, it.classes) for it in self.site_statistics.values()]
            )
            counts = zip(
                self.site_statistics, np.cumsum(has, axis=0) - has, strict=True
            )
            self._earlier = classes.tolist(), dict(counts)
        return self._earlier[1][site]

    def have_rows(self, sites: Iterable[str]) -> bool:
        """Masked sums are always over all sites, and so over all rows."""
        return any(
            self.is_masked or self.site_statistics[site].n_rows for site in sites
        )


@dataclass(frozen=True)
class Replies:
    """What came of one request."""

    sites: list[str]  # those that answered, in order
    sums: Mapping[str, Any]  # their totals
    uploads: Mapping[str, Upload]  # their rows
    n_sharing: int = 1  # so many sites' noise adds up to one site's worth


@dataclass(frozen=True)
class Progress:
    """How far a method has come, and what the report should say of it."""

    privacy: str  # what leaves the sites, and what protects it
    svm: DualModel | PrimalModel | None = None
    is_finished: bool = False  # if it needs no further word from any site
    why_stuck: str | None = None  # with a way out, if more rounds would be wasted
    why_uncertified: str | None = None
    notes: list[str] = field(default_factory=list)
    pool_size: int = 0
    loss: float | None = None
    n_iter: Array | None = None  # of its last fit
    class_weight: Array | None = None
    n_landmarks: int | None = None
    kernel_explained: float | None = None
    epsilon: float | None = None
    delta: float | None = None
    sigmoids: Array | None = None  # if the method calibrates the model itself
    # If it trains them beside the model: one without each fold, or each site.
    fold_models: list[PrimalModel] = field(default_factory=list)
    site_models: dict[str, PrimalModel] = field(default_factory=dict)


class ServerHalf(ABC):
    """The server's side of a method, for one run."""

    def __init__(self, params: Params, sites: Federation, options: Options) -> None:
        self.params, self.sites = params, sites
        self.setup_request: Message = {}  # what it wants to know at set-up
        self.settings: dict[str, Any] = {}  # what a resumed run must share with it

    def agree(self) -> DataStatistics:
        """Return the features and classes of the model to come; raise if none can."""
        total = self.sites.total
        task_of(self.params).check_trainable(self.params, total.classes, total.totals)
        return total

    @abstractmethod
    def start(self) -> None:
        """Prepare the first request."""

    @abstractmethod
    def request(self, site: str) -> Message:
        """Return the next request for a site. Under masks, all must get the same."""

    def ask_anew(self) -> None:  # noqa: B027
        """Note that the open request, which may have been answered, gets new masks."""

    def spec(self) -> Spec:
        """Return the sums that this request asks for."""
        return {}

    def read_rows(self, site: str, reply: Message) -> Upload | None:
        """Check the rows that it asks for, if any, or raise `MalformedError`."""
        return None

    @abstractmethod
    def update(self, replies: Replies) -> bool:
        """Take a step, and tell whether the replies changed anything."""

    @abstractmethod
    def progress(self) -> Progress: ...

    @abstractmethod
    def state(self) -> Message:
        """Return what a checkpoint must hold. Its names are part of that format."""

    @abstractmethod
    def restore(self, state: Message) -> None:
        """Carry on from a saved `state`."""


@dataclass(frozen=True)
class Method:
    """Both halves of a method, and what its stage and the gate must know of it."""

    server: type[ServerHalf]
    site: Callable[[Rows, Message], Reply]
    sends: Sends
    max_rounds: int  # unless the user says otherwise
    stopping_rule: str = ""
    options: tuple[str, ...] = ()  # those that only some methods take
    # Whether it ends at the central model, and so needs to hear every site.
    certifies: bool = False
    takes_dp_hook: bool = False
