"""What a search is."""

from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar

from ..._config.options import Options
from ..._config.tuning import Tuning
from ..._federation.program import OutOfRoundsError, Program
from ..._federation.query import Sends
from ..._svm.params import Params
from ..base import Run
from .scoreboard import Scoreboard


@dataclass
class SearchState:
    """The part of its state that every search has."""

    board: Scoreboard


State = TypeVar("State", bound=SearchState)


class Search(ABC, Generic[State]):
    """Scores candidates side by side. Constructing one checks the user's options.

    Parameters
    ----------
    options : Options
    params : Params
    """

    sends: ClassVar[Sends]
    privacy: ClassVar[str]
    moments: ClassVar[str]  # see `Method`

    def __init__(self, options: Options, params: Params) -> None:
        self.tuning: Tuning = options.tune

    @abstractmethod
    def start(self, run: Run) -> State:
        """Return the state before the first step."""

    def tune(self, run: Run, state: State) -> Program[Params]:
        """Search from `state` on, and return the winner's parameters."""
        board = state.board
        if not board.is_finished:
            with suppress(OutOfRoundsError):
                yield from self._search(run, state)
        if board.best is None:
            raise ValueError(
                "The search ended without a score for any candidate. Check that "
                "the sites answer, raise any max_pool_size, or try another grid."
            )
        board.is_finished = True
        self._discard_models(state)
        return board.best.applied_to(run.params)

    def notes(self, state: State) -> list[str]:
        """Return what the report should say of the search."""
        absent = state.board.absent
        return [f"The tuning scores may lack the rows of {absent}."] if absent else []

    @abstractmethod
    def _search(self, run: Run, state: State) -> Program[None]:
        """Take steps while the board is open, and some model has not settled."""

    @abstractmethod
    def _discard_models(self, state: State) -> None:
        """Keep no more of a finished search than its report needs."""
