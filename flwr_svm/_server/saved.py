"""What a checkpoint holds. These fields, and those of their types, are its format."""

from dataclasses import dataclass

from .._algorithms.pool import Pool
from .budget import Spending
from .history import History
from .program import State
from .roster import SavedRoster


@dataclass(frozen=True)
class SavedRun:
    """A run at one of its yields. The history is by site, and not by node."""

    state: State
    pool: Pool
    roster: SavedRoster
    history: History
    spending: Spending | None
