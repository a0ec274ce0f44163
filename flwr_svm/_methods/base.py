"""What the coordinator and a site need from a method."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, ClassVar, Generic, Literal, TypeVar

import numpy as np

from .._data.census import Census
from .._data.preprocessor import Preprocessor
from .._privacy.facts import Privacy
from .._privacy.mechanism import Release
from .._protocol.message import Message
from .._svm.expansion import Expansion
from .._svm.machine import Machine
from .._svm.params import Params
from .._svm.rows import Rows
from .._utils.typing import Array
from .._utils.validation import check_count

U = TypeVar("U")  # a site's reply, once checked


class Sends(Enum):
    """What a method takes from a site, which decides the rules at the site's gate."""

    ROWS = auto()
    SUMS = auto()
    NOISY_SUMS = auto()


@dataclass(frozen=True)
class Answer:
    """What a site half proposes to send. Only the gate copies rows or adds noise."""

    own: Array = field(default_factory=lambda: np.empty(0, np.int64))  # row ids
    received: Rows | None = None  # global vectors to send back
    extra: Message = field(default_factory=dict)
    releases: Mapping[str, Release] = field(default_factory=dict)


@dataclass(frozen=True)
class Options:
    """The user's settings for the method. None stands for one not given."""

    max_rounds: int | None = None
    max_pool_size: int | None = None
    privacy: Privacy | None = None


class Method(ABC, Generic[U]):
    """An instance is the server half of one run; `answer` is the site half."""

    default_max_rounds: ClassVar[int]
    sends: ClassVar[Sends]
    stopping_rule: ClassVar[str]
    # Whether the method ends at the central model, and so needs to hear every site.
    certifies: ClassVar[bool] = False
    takes_dp_hook: ClassVar[bool] = False
    takes_options: ClassVar[tuple[str, ...]] = ()

    # The means and variances that sites give at set-up: of all cells or each feature.
    moments: Literal["none", "cells", "features"] = "none"

    def __init__(
        self, params: Params, sites: Mapping[str, Census], options: Options
    ) -> None:
        self.params = params
        self.sites = sites  # a live view: sites can join during the run
        given = (
            self.default_max_rounds
            if options.max_rounds is None
            else options.max_rounds
        )
        self.max_rounds = check_count(given, "max_rounds")
        self.pool_size = 0
        self.is_finished = False  # True once it needs no further word from any site
        self._machine: Machine | Expansion | None = None
        self.forgetful: set[str] = set()  # sites that would not know a repeated request

    @property
    def machine(self) -> Machine | Expansion | None:
        """The latest model."""
        return self._machine

    @property
    def dead_end(self) -> str | None:
        """The reason, with a way out, why more rounds would be wasted."""
        return None

    def setup_request(self) -> Message:
        return {}

    def check(self, census: Census) -> None:
        """Raise if the method cannot train on sites that together look like this."""
        census.check_trainable(self.params)

    def public_preprocessor(self) -> Preprocessor | None:
        """Return preprocessing that needs no word from the sites, if there is any."""
        return None

    def start(self, preprocessor: Preprocessor | None) -> Census:
        """End the set-up, and return the features and classes of the model to come."""
        return Census.total(self.sites.values())

    def may_ask(self, site: str) -> bool:
        """Tell whether a site can be asked for this step, perhaps again, at no cost."""
        return True

    def rows_of(self, site: str) -> Rows | None:
        """Return the rows on which a certificate would rest, if a site sent any."""
        return None

    @abstractmethod
    def request(self, site: str) -> Message:
        """Return the next request for a site."""

    @abstractmethod
    def read(self, site: str, reply: Message) -> U:
        """Check a site's reply to its request, or raise `MalformedError`."""

    @abstractmethod
    def update(self, uploads: Mapping[str, U]) -> bool:
        """Take in a round's uploads, and tell whether they changed anything."""

    def figures(self) -> dict[str, Any]:
        """Return the fields of a round's report that show how far it has come."""
        machine = self.machine
        return {
            "pool_size": self.pool_size,
            "n_support": len(machine.support) if isinstance(machine, Machine) else 0,
            "epsilon": self.epsilon(),
        }

    def settings(self) -> dict[str, Any]:
        """Return the options that a resumed run must share with the saved one."""
        return {}

    @abstractmethod
    def state(self) -> Message:
        """Return what a checkpoint must hold. Its names are part of that format."""

    @abstractmethod
    def restore(self, state: Message) -> None:
        """Carry on from a saved `state`, in place of `start`."""

    def doubt(self) -> str | None:
        """Give the reason, if any, why a converged model may not be the central one."""
        return None

    @abstractmethod
    def privacy(self) -> str:
        """Say what leaves the sites, and what protects it."""

    def epsilon(self) -> float | None:
        return None

    def delta(self) -> float | None:
        return None

    def notes(self) -> list[str]:
        """Return what the user should know about this run besides its result."""
        return []

    @staticmethod
    @abstractmethod
    def answer(rows: Rows, request: Message) -> Answer:
        """Answer a request from a site's rows."""
