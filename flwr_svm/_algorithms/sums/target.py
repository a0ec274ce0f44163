"""The centre and spread of a regression's target, which no wild value can move."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from ..._federation.local import LocalData
from ..._federation.program import Program, federated_sum
from ..._federation.query import SumQuery
from ..._protocol.codec import Floats
from ..._protocol.message import Message, compose
from ..._protocol.spec import Counts, Spec
from ..._utils.typing import Array

N_BINS = 32
QUANTILES = [0.05, 0.5, 0.95]
REACH = 4.5  # By Cantelli's inequality, those lie within so many deviations.
NORMAL_RANGE = 3.29  # from the first to the last, in deviations
RESOLVED_BINS = 4
MAX_STEPS = 5


@dataclass(frozen=True)
class TargetCounts(SumQuery):
    """Asks for a coarse histogram of the targets. Its end bins take all beyond them."""

    low: float
    high: float

    def reply_spec(self) -> Spec:
        return {"counts": Counts((N_BINS,))}

    def compute(self, data: LocalData) -> Message:
        edges = np.linspace(self.low, self.high, N_BINS + 1)[1:-1]
        bins = edges.searchsorted(data.rows.y.values())
        return compose(counts=np.bincount(bins, minlength=N_BINS))


@dataclass
class TargetScale:
    """Starts at the mean and the deviation, and closes in on the bulk of the targets.

    That takes one step, unless wild values have swollen the deviation. If nearly all
    targets are equal, it never resolves them, and the deviation stands.

    Attributes
    ----------
    centre, spread : float
    interval : ndarray of shape (2,) or None
        What the next histogram is to cover.
    n_steps : int
    """

    centre: float
    spread: float
    interval: Annotated[Array, Floats(2)] | None
    n_steps: int = 0

    @classmethod
    def around(cls, mean: float, deviation: float) -> "TargetScale":
        """Begin from the target's moments."""
        return cls(mean, deviation, mean + REACH * deviation * np.array([-1, 1]))

    def ask(self, max_steps: int) -> Program[None]:
        """Take the steps that are still to come."""
        while self.interval is not None and self.n_steps < min(max_steps, MAX_STEPS):
            low, high = self.interval.tolist()
            replies = yield from federated_sum(TargetCounts(low, high))
            self.n_steps += 1
            counts = replies.totals["counts"]
            edges = np.linspace(low, high, N_BINS + 1)
            first, middle, last = (counts.cumsum() / counts.sum()).searchsorted(
                QUANTILES
            )
            self.interval = edges[[first, last + 1]]
            if last - first >= RESOLVED_BINS:
                self.centre = float(edges[middle : middle + 2].mean())
                self.spread = float(edges[last] - edges[first]) / NORMAL_RANGE
                self.interval = None
