"""All that the server holds for one run."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from .._algorithms.base import Method, Run
from .._algorithms.tuning.base import Search
from .._algorithms.validation import Validation
from .._config.study import Study
from .._model.model import Model
from .._protocol.codec import ArrayOf
from .._utils.labels import Labels
from .._utils.typing import Array
from .aggregator import Aggregation
from .audit import Comparison
from .budget import Budget
from .history import History
from .roster import Roster

if TYPE_CHECKING:
    from .keyring import Keyring
    from .program import State


@dataclass(frozen=True)
class Schema:
    """The classes and the number of features of the model to come."""

    classes: Annotated[Array, ArrayOf(None)]
    n_features: int


@dataclass(frozen=True)
class Verdict:
    """How the training ended."""

    status: str
    converged: bool = False
    certified: bool = False


@dataclass
class Job:
    """One run: its plan, its state, and its results so far.

    Attributes
    ----------
    run : Run
        The part that the algorithms can see.
    study : Study
    roster : Roster
    state : State
    method : Method or None
        None if the run only scores a saved model.
    search : Search or None
    keyring : Keyring or None
        With secure aggregation.
    budget : Budget or None
        With differential privacy.
    accept_failures : bool
    settings : dict
        Those that a resumed run must share.
    eval_sets : list of tuple
        The server's test rows as they were given.
    test_rows : dict of str to tuple
        The same as features and labels, by a name for messages.
    notes : list of str
        Warnings for the report, which a resumed run finds again. Those that it would
        not are saved in `state.notes`; those on one model are in `run.progress.notes`.
    is_finished : bool
        Whether the program has returned, so that the model is the last one.
    """

    run: Run
    study: Study
    roster: Roster
    state: "State"
    method: Method[Any] | None = None
    search: Search[Any] | None = None
    keyring: "Keyring | None" = None
    budget: Budget | None = None
    accept_failures: bool = True
    settings: dict[str, Any] = field(default_factory=dict)
    eval_sets: list[tuple[Any, Labels]] = field(default_factory=list)
    test_rows: dict[str, tuple[Array, Labels]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    history: History = field(default_factory=History)
    verdict: Verdict | None = None
    is_finished: bool = False
    validation: Validation = field(default_factory=Validation)

    @cached_property
    def comparison(self) -> Comparison:
        return Comparison(self.roster, self.study, self.test_rows)

    @property
    def aggregation(self) -> Aggregation:
        """How the sites' sums are added up."""
        return self.keyring or Aggregation()

    @property
    def max_rounds(self) -> int:
        """The most training steps. Only a run that trains has them."""
        assert self.run.options.max_rounds is not None
        return self.run.options.max_rounds

    @property
    def sums_statistics(self) -> bool:
        """Whether set-up learns of the rows only by their total."""
        return self.keyring is not None and self.budget is None

    @property
    def calibrates(self) -> bool:
        """Whether probabilities take a phase. With a budget, the method fits them."""
        return self.run.options.probability and self.budget is None

    @property
    def model(self) -> Model:
        """The latest model that was published. There must be one."""
        progress = self.run.progress
        assert progress.svm is not None
        positive = self.run.options.positive
        facts = {
            "n_iter": progress.n_iter,
            "class_weight": progress.class_weight,
            "positive": None if positive is None else str(positive),
        }
        known = {
            name: np.asarray(fact) for name, fact in facts.items() if fact is not None
        }
        preprocessor = self.run.sites.preprocessor
        return Model(progress.svm, preprocessor, progress.sigmoids, known)
