"""What a task is."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np

from .._metrics.base import Scorer
from .._svm.dual import DualModel, DualRegressor
from .._svm.losses import Loss
from .._svm.params import Params
from .._svm.primal import PrimalModel
from .._svm.rows import Rows, WeightedRows
from .._svm.solver import Fit
from .._svm.tube import solve_tube
from .._utils.labels import Labels
from .._utils.typing import Array


class Task(ABC):
    name: ClassVar[str]
    methods: ClassVar[tuple[str, ...]]
    options: ClassVar[tuple[str, ...]]  # of those that only some tasks take
    scores: ClassVar[tuple[str, ...]]  # those that every report has, if only as None
    tuning_scores: ClassVar[tuple[str, ...]] = ()  # The first is the default.
    # Without classes, all rows count as one for whatever goes by class.
    has_classes: ClassVar[bool] = False

    @abstractmethod
    def targets(self, y: Any, n_rows: int, name: str) -> Labels:
        """Check and encode what a user gave as `y`."""

    def test_targets(self, y: Any, n_rows: int, name: str) -> Labels:
        return self.targets(y, n_rows, name)

    @abstractmethod
    def check_trainable(self, params: Params, classes: Array, totals: Array) -> None:
        """Raise unless a central fit could succeed on classes of these weights."""

    @abstractmethod
    def solve(self, params: Params, rows: WeightedRows) -> Fit:
        """Fit all the rows that there are. `params` must be resolved."""

    @abstractmethod
    def violations(self, svm: DualModel, slack: Array, rows: Rows) -> Array:
        """Return by how much each row, left out of the fit, breaks its optimality."""

    @abstractmethod
    def loss(self, params: Params, width: float) -> Loss:
        """Return what "sums" minimises. A corner is rounded off over `width`."""

    @abstractmethod
    def predict(self, svm: DualModel | PrimalModel, X: Array) -> Array: ...

    @abstractmethod
    def scorer(
        self,
        svm: DualModel | PrimalModel,
        sigmoids: Array | None = None,
        is_dense: bool = True,
        positive: str = "",
    ) -> Scorer:
        """Return the sums over rows from which a model's scores follow.

        Only dense ones can be masked. `positive` is the user's option, as text.
        """


class FunctionTask(Task):
    """A task whose model is one function, and whose `slack` is a band of residuals."""

    def check_trainable(self, params: Params, classes: Array, totals: Array) -> None:
        if not totals.any():
            raise ValueError(
                "The sites together hold no rows whose weight is above zero. Check the "
                "tables and the weights."
            )

    def solve(self, params: Params, rows: WeightedRows) -> Fit:
        return solve_tube(params, rows)

    def violations(self, svm: DualModel, slack: Array, rows: Rows) -> Array:
        assert isinstance(svm, DualRegressor)
        residuals = svm.residuals(rows)
        return np.asarray(np.maximum(residuals - slack[1], slack[0] - residuals))
