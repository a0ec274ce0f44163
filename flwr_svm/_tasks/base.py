"""The interface of a task, and what the tasks without classes share."""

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
    """The steps of a run that depend on what the estimator predicts.

    Attributes
    ----------
    name : str
        The value of `Params.task`.
    methods : tuple of str
        The training methods that support the task.
    options : tuple of str
        The options that it takes, of those that only some tasks do.
    scores : tuple of str
        The scores that every report has, if only as None.
    tuning_scores : tuple of str
        The scores by which a search can rank candidates. The first is the default.
    has_classes : bool
        Whether it is classification. If not, all rows count as one class.
    """

    name: ClassVar[str]
    methods: ClassVar[tuple[str, ...]]
    options: ClassVar[tuple[str, ...]]
    scores: ClassVar[tuple[str, ...]]
    tuning_scores: ClassVar[tuple[str, ...]] = ()
    has_classes: ClassVar[bool] = False

    @abstractmethod
    def targets(self, y: Any, n_rows: int, name: str) -> Labels:
        """Check and encode the targets of training rows.

        Parameters
        ----------
        y : array-like of shape (n_rows,), Labels or None
            What the user gave.
        n_rows : int
            The number of rows.
        name : str
            What to call `y` in errors.

        Returns
        -------
        targets : Labels
        """

    def test_targets(self, y: Any, n_rows: int, name: str) -> Labels:
        """Check and encode the targets of test rows; see `targets`."""
        return self.targets(y, n_rows, name)

    @abstractmethod
    def check_trainable(self, params: Params, classes: Array, totals: Array) -> None:
        """Raise unless a central fit on the rows of all sites could succeed.

        Parameters
        ----------
        params : Params
            The estimator's parameters.
        classes : ndarray of shape (n_classes,)
            The labels that the sites hold.
        totals : ndarray of shape (n_classes,)
            The total weight of each.
        """

    @abstractmethod
    def solve(self, params: Params, rows: WeightedRows) -> Fit:
        """Fit the rows as the whole training set. `params` must be resolved."""

    @abstractmethod
    def violations(self, svm: DualModel, slack: Array, rows: Rows) -> Array:
        """Measure how far rows that were left out of a fit break its optimality.

        Parameters
        ----------
        svm : DualModel
            The fit's model.
        slack : ndarray
            The fit's `slack`.
        rows : Rows
            The rows to check.

        Returns
        -------
        violations : ndarray of shape (n_rows,)
            Positive for a row that would change the model. Without nu, a value above
            `tol` may be an estimate, and any other an upper bound.
        """

    @abstractmethod
    def loss(self, params: Params, n_classes: int, width: float) -> Loss:
        """Return the loss that "sums" minimises, with corners rounded over `width`."""

    @abstractmethod
    def predict(self, svm: DualModel | PrimalModel, X: Array) -> Array:
        """Return the result of `Model.predict`, for preprocessed rows."""

    @abstractmethod
    def scorer(
        self,
        svm: DualModel | PrimalModel,
        sigmoids: Array | None = None,
        is_dense: bool = True,
        positive: str = "",
    ) -> Scorer:
        """Return the scorer for a model.

        Parameters
        ----------
        svm : DualModel or PrimalModel
            The model to score.
        sigmoids : ndarray of shape (n_columns, 2), default=None
            A classifier's calibration, if its probabilities are to be scored too.
        is_dense : bool, default=True
            Whether the sums must have the same shape at every site, as masks need. If
            not, a classifier's sums also name the labels that the model lacks.
        positive : str, default=""
            In novelty detection, the outliers' label as text, if the user gave one.

        Returns
        -------
        scorer : Scorer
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
        lower, upper = slack
        return np.asarray(np.maximum(residuals - upper, lower - residuals))
