"""From predictions to sums over rows, and from their totals to scores."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._protocol.message import Message
from .._protocol.spec import Spec
from .._svm.dual import DualModel
from .._svm.primal import PrimalModel
from .._utils.labels import Labels
from .._utils.typing import Array
from .bins import n_value_columns
from .intervals import Z, wilson_interval


@dataclass(frozen=True)
class Predictions:
    """The targets of some rows, with a model's output for each.

    Attributes
    ----------
    y : Labels
        The true labels or targets.
    predicted : ndarray of shape (n_rows,)
        Indices into the model's classes. They are 0 in a task without classes.
    values : ndarray of shape (n_rows, n_columns)
        Decision values; see `n_value_columns`.
    multiplicity : ndarray of shape (n_rows,)
        The number of equal rows that each stands for.
    sample_weight : ndarray of shape (n_rows,) or None
        The user's weights. Calibration uses them, but scores do not.
    groups : ndarray of shape (n_rows,) or None
        Each row's person, if that is known.
    """

    y: Labels
    predicted: Array
    values: Array
    multiplicity: Array
    sample_weight: Array | None = None
    groups: Array | None = None

    @classmethod
    def by(
        cls,
        svm: DualModel | PrimalModel,
        X: Array,
        y: Labels,
        multiplicity: Array | None = None,
    ) -> "Predictions":
        """Apply a model to rows.

        Parameters
        ----------
        svm : DualModel or PrimalModel
            The model.
        X : {ndarray, SparseRows} of shape (n_rows, n_features)
            Preprocessed rows. If there are none, it may have any number of columns.
        y : Labels
            Their targets.
        multiplicity : ndarray of shape (n_rows,), default=None
            None stands for 1.

        Returns
        -------
        predictions : Predictions
        """
        if multiplicity is None:
            multiplicity = np.ones(len(y))
        if len(y):
            predicted, values = svm.predict_with_values(X)
        else:
            predicted = np.empty(0, np.int64)
            values = np.empty((0, n_value_columns(len(svm.classes))))
        return cls(y, predicted, values, multiplicity)

    @property
    def weights(self) -> Array:
        """The user's weights or, if there are none, the multiplicities."""
        return self.multiplicity if self.sample_weight is None else self.sample_weight

    def __getitem__(self, index: Array) -> "Predictions":
        return Predictions(
            self.y[index],
            self.predicted[index],
            self.values[index],
            self.multiplicity[index],
            self.weights[index],
            None if self.groups is None else self.groups[index],
        )


class Scorer(ABC):
    """Defines the sums that each site computes, and the scores that follow from them.

    The server and the sites build equal scorers from the model.
    """

    @property
    @abstractmethod
    def spec(self) -> Spec:
        """The name, kind and shape of each sum."""

    @abstractmethod
    def sums(
        self, rows: Predictions, has_curves: bool = True, n_lacking: int = 0
    ) -> Message:
        """Compute one site's sums.

        Parameters
        ----------
        rows : Predictions
            The site's rows, with the model's output.
        has_curves : bool, default=True
            If False the rows count in no histogram, and are reported as lacking.
        n_lacking : int, default=0
            The number of further rows to report as lacking from the histograms.

        Returns
        -------
        sums : Message
            The arrays that `spec` lists.
        """

    @abstractmethod
    def evaluate(self, total: Mapping[str, Any], positive: int | None) -> "Scores":
        """Compute scores from the totals over sites.

        Parameters
        ----------
        total : mapping
            The total of each sum in `spec`.
        positive : int or None
            For a classifier, the index of the class of interest. None stands for the
            second of two classes, or the mean over several.

        Returns
        -------
        scores : Scores
        """

    def coarse(self) -> "Scorer":
        """Return a scorer with shorter sums, for when there are many sets of them."""
        return self

    def evaluate_unseen(
        self, total: Mapping[str, Any], positive: int | None
    ) -> "Scores":
        """Do as `evaluate`, on rows that shaped neither the model nor its calibration.

        Some scores mean something only on those.
        """
        return self.evaluate(total, positive)


@dataclass
class Scores:
    """A model's scores on some rows.

    Attributes
    ----------
    n_rows : int
        The number of rows.
    metrics : dict
        Each score by name, or None where it is undefined.
    intervals : dict
        The 95% interval of each score that has one.
    undefined : dict
        The reason for each score that is None.
    confusion : dict or None
        For a classifier, the "labels" and "counts" of the confusion matrix.
    curves : dict
        The points of the report's plots.
    n_lacking : int
        The number of rows that their sites kept out of the curves.
    positive : label or None
        In novelty detection, the outliers' label, which the test rows may decide.
    loss : float
        For Flower's history: the error rate, mean squared error or share of outliers.
    """

    n_rows: int = 0
    metrics: dict[str, float | None] = field(default_factory=dict)
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    undefined: dict[str, str] = field(default_factory=dict)
    confusion: dict[str, list[Any]] | None = None
    curves: dict[str, Any] = field(default_factory=dict)
    n_lacking: int = 0
    positive: Any = None
    loss: float = 0.0

    @classmethod
    def all_undefined(cls, reason: str, names: Iterable[str]) -> "Scores":
        """Return scores that all lack a value, for one reason."""
        scores = cls()
        scores.leave_out(reason, *names)
        return scores

    @property
    def defined(self) -> dict[str, float]:
        """The scores that Flower's `metrics` can hold."""
        return {
            name: value for name, value in self.metrics.items() if value is not None
        }

    def as_dict(self) -> dict[str, Any]:
        """Return the scores in the form of an entry of `Report.validation`."""
        extras = {"intervals": self.intervals, "undefined": self.undefined}
        return {**self.metrics, "n_rows": self.n_rows, **extras}

    def leave_out(self, reason: str, *names: str) -> None:
        """Record that these scores are undefined, and why."""
        self.metrics |= dict.fromkeys(names)
        self.undefined |= dict.fromkeys(names, reason)

    def enter(
        self,
        name: str,
        value: float,
        variance: float | None,
        high: float = 1.0,
        low: float = 0.0,
    ) -> None:
        """Record a score, with the normal interval.

        Parameters
        ----------
        name : str
            The score's name.
        value : float
            Its estimate.
        variance : float or None
            The variance of that estimate. With None there is no interval.
        high, low : float, default=1.0 and 0.0
            The range of the score, to which the interval is clipped.
        """
        value = float(value)
        self.metrics[name] = value
        if variance is not None:
            radius = Z * float(np.sqrt(max(0, variance)))
            self.intervals[name] = max(low, value - radius), min(high, value + radius)

    def enter_share(self, name: str, share: float, n_rows: float) -> None:
        """Record a proportion of `n_rows` rows, with Wilson's interval."""
        self.metrics[name] = float(share)
        self.intervals[name] = wilson_interval(share, n_rows)

    def enter_mean(
        self, name: str, total: float, squares: float, n_rows: float
    ) -> None:
        """Record the mean of a loss, given its sum and the sum of its squares."""
        mean = total / n_rows
        variance = (squares / n_rows - mean**2) / (n_rows - 1) if n_rows > 1 else None
        self.enter(name, mean, variance, high=np.inf)
