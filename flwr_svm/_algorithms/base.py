"""What a training method is, and what its program can see."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from .._config.options import Options
from .._federation.program import Program
from .._federation.query import Sends
from .._federation.request import SET_UP
from .._federation.sites import Sites
from .._preprocessing.statistics import DataStatistics
from .._svm.dual import DualModel
from .._svm.params import Params
from .._svm.primal import PrimalModel
from .._tasks import Task, task_of
from .._utils.typing import Array
from .pool import Pool

State = TypeVar("State")


@dataclass(frozen=True)
class Progress:
    """The latest model of a program, and what the report should say of it."""

    svm: DualModel | PrimalModel | None = None
    sigmoids: Array | None = None  # for probabilities
    notes: list[str] = field(default_factory=list)
    pool_size: int = 0
    loss: float | None = None
    n_iter: Array | None = None  # of the last fit
    class_weight: Array | None = None
    n_landmarks: int | None = None
    kernel_explained: float | None = None
    # If they were trained beside the model: one without each fold, or each site.
    fold_models: list[PrimalModel] = field(default_factory=list)
    site_models: dict[str, PrimalModel] = field(default_factory=dict)


@dataclass(frozen=True)
class Outcome:
    """Why a method's program returned. By default, it has converged."""

    why_stuck: str | None = None  # with a way out, if more rounds would be wasted
    why_uncertified: str | None = None


@dataclass
class Run:
    """All that a program can see, besides its own state.

    Attributes
    ----------
    options : Options
    params : Params
        Those to train with: the user's, or the winner of a search.
    sites : Sites
    pool : Pool
        The rows that have left the sites. A search leaves them to the training.
    phase : str
        Set by the top-level program, so that the driver can allot rounds.
    progress : Progress
        Set by a program to publish a model. A run that is cut short ends with it.
    """

    options: Options
    params: Params
    sites: Sites
    pool: Pool = field(default_factory=Pool)
    phase: str = SET_UP
    progress: Progress = field(default_factory=Progress)

    @property
    def task(self) -> Task:
        return task_of(self.params)

    def positive_among(self, classes: Array) -> int | None:
        """Return the index of the class that the user named, however it is spelt."""
        if self.options.positive is None or not self.task.has_classes:
            return None
        from .._preprocessing.cells import label_codes

        named = np.array([self.options.positive], object)
        code = int(label_codes(named, classes)[0])
        return None if code < 0 else code


class Method(ABC, Generic[State]):
    """A way to train. Constructing one checks the user's options.

    Parameters
    ----------
    options : Options
    params : Params

    Attributes
    ----------
    settings : dict
        What a resumed run must share with this one, besides the estimator.
    moments : {"none", "cells", "features"}
        The means and variances that it needs from set-up.
    """

    sends: ClassVar[Sends]
    privacy: ClassVar[str]  # what leaves the sites, and what protects it
    max_rounds: ClassVar[int]  # unless the user says otherwise
    stopping_rule: ClassVar[str]
    own_options: ClassVar[tuple[str, ...]]  # those that only some methods take
    certifies: ClassVar[bool] = False  # whether it ends at the central model
    must_converge: ClassVar[bool] = False  # whether to reach `max_rounds` is to fail
    accepts_dp_hook: ClassVar[bool] = False

    def __init__(self, options: Options, params: Params) -> None:
        self.settings: dict[str, Any] = {}
        self.moments = "none"

    def agree(self, run: Run) -> DataStatistics:
        """Return the features and classes of the model to come, or raise ValueError."""
        total = run.sites.total
        run.task.check_trainable(run.params, total.classes, total.totals)
        return total

    @abstractmethod
    def start(self, run: Run) -> State:
        """Return the state before the first step: a dataclass that the codec takes."""

    @abstractmethod
    def fit(self, run: Run, state: State) -> Program[Outcome]:
        """Train from `state` on, and publish each model in `run.progress`."""
