"""The task of `SVR` and `NuSVR`, and its scores."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._metrics.base import Predictions, Scorer, Scores
from .._protocol.message import Message, compose
from .._protocol.spec import Counts, Reals, Spec
from .._svm.dual import DualModel
from .._svm.losses import Loss, RoundedTube
from .._svm.params import REGRESSION, Params
from .._svm.primal import PrimalModel
from .._utils.labels import Labels, check_values
from .._utils.typing import Array
from .base import FunctionTask

N_ERROR_SUMS = 10
# The agreement curve groups rows by their prediction, over so many standard deviations
# of the target each way. A smaller group is not shown: its mean is nearly one person's.
N_GROUPS = 16
GROUP_RANGE = 3
MIN_GROUP_SIZE = 5

_MAX_STANDARDISED = 1e15  # Its fourth power still fits in a masked sum.
# A target whose variance is below this share of its mean square counts as constant.
_MIN_VARIANCE_SHARE = 1e-12
# Below this share, rounding swamps the fourth moment that the interval of R² needs.
_MIN_SHARE_FOR_INTERVAL = 1e-6


class Regression(FunctionTask):
    """Predicting a real number."""

    name = REGRESSION
    methods = ("exact", "sums")
    options = ("tune", "validation")
    scores = ("r2", "mae", "rmse")
    tuning_scores = ("r2", "neg_mean_absolute_error", "neg_root_mean_squared_error")

    def targets(self, y: Any, n_rows: int, name: str) -> Labels:
        return check_values(y, n_rows, name)

    def loss(self, params: Params, n_classes: int, width: float) -> Loss:
        return RoundedTube(params.epsilon or 0.0, width)

    def predict(self, svm: DualModel | PrimalModel, X: Array) -> Array:
        return svm.decision_function(X)

    def scorer(
        self,
        svm: DualModel | PrimalModel,
        sigmoids: Array | None = None,
        is_dense: bool = True,
        positive: str = "",
    ) -> "ErrorScorer":
        mean, deviation = svm.params.target or (0, 1)
        return ErrorScorer(mean, deviation)


@dataclass(frozen=True)
class ErrorScorer(Scorer):
    """Scores a regressor, from sums over standardised targets and predictions.

    Standardising keeps the terms of a variance from cancelling. The sums are "errors",
    as from `error_sums`; "groups", the moments behind the agreement curve; and
    "lacking", the number of rows that are in no group.

    Attributes
    ----------
    mean, deviation : float
        The mean and standard deviation of the training target.
    """

    mean: float
    deviation: float

    @property
    def spec(self) -> Spec:
        return {
            "errors": Reals((N_ERROR_SUMS,)),
            "groups": Reals((4, N_GROUPS)),
            "lacking": Counts(()),
        }

    def error_sums(self, rows: Predictions) -> Array:
        """Compute the sums from which the scores and their variances follow.

        Parameters
        ----------
        rows : Predictions
            Targets y, with predictions whose error is e.

        Returns
        -------
        sums : ndarray of shape (10,)
            The sums of 1, y, y², |e|, e², e⁴, e²y, e²y², y³ and y⁴, standardised.
        """
        y, y_pred = self._standardised(rows)
        e2 = (y - y_pred) ** 2
        terms = [np.ones(len(y)), y, y**2, np.sqrt(e2), e2]
        terms += [e2**2, e2 * y, e2 * y**2, y**3, y**4]  # These are for the intervals.
        return np.asarray(np.array(terms) @ rows.multiplicity)

    def sums(
        self, rows: Predictions, has_curves: bool = True, n_lacking: int = 0
    ) -> Message:
        if has_curves:
            groups = self._group_sums(rows)
        else:
            groups = np.zeros((4, N_GROUPS))
            n_lacking += int(rows.multiplicity.sum())
        return compose(errors=self.error_sums(rows), groups=groups, lacking=n_lacking)

    def evaluate(self, total: Mapping[str, Any], positive: int | None) -> Scores:
        # Each name stands for a sum over rows; see `error_sums`.
        n, y, y2, abs_e, e2, e4, *_ = total["errors"]
        scores = Scores(n_rows=round(n))
        if not scores.n_rows:
            return scores
        unit = self.deviation
        scores.n_lacking = int(total["lacking"])
        scores.loss = float(e2 / n * unit**2)

        total_squares = y2 - y**2 / n
        if total_squares > _MIN_VARIANCE_SHARE * y2:
            variance = _r2_variance(total["errors"])
            scores.enter("r2", 1 - e2 / total_squares, variance, low=-np.inf)
        else:
            scores.leave_out("the rows all have one target", "r2")

        scores.enter_mean("mae", abs_e * unit, e2 * unit**2, n)
        # Enter the mean squared error, and take the root of it and of its interval.
        scores.enter_mean("rmse", e2, e4, n)
        scores.metrics["rmse"] = float(unit * np.sqrt(e2 / n))
        if "rmse" in scores.intervals:
            low, high = scores.intervals["rmse"]
            scores.intervals["rmse"] = unit * low**0.5, unit * high**0.5
        scores.curves = self._curves(total["groups"])
        return scores

    def _standardised(self, rows: Predictions) -> Array:
        """Return the targets and the predictions, in shape (2, n_rows)."""
        values = np.array([rows.y.values(), rows.values[:, 0]])
        values = (values - self.mean) / self.deviation
        return np.asarray(np.clip(values, -_MAX_STANDARDISED, _MAX_STANDARDISED))

    def _group_sums(self, rows: Predictions) -> Array:
        """Return the sums of 1, the prediction, y and y², in shape (4, N_GROUPS)."""
        y, y_pred = self._standardised(rows)
        position = (y_pred / GROUP_RANGE + 1) * N_GROUPS / 2
        groups = np.clip(position, 0, N_GROUPS - 1).astype(np.int64)
        sums = [
            np.bincount(groups, rows.multiplicity * term, N_GROUPS)
            for term in (1, y_pred, y, y**2)
        ]
        return np.array(sums, np.float64)

    def _curves(self, group_sums: Array) -> dict[str, Any]:
        """Return the target's mean and spread in each group, against the prediction."""
        # Sizes are sums of floats, which may fall just short of a whole number.
        shown = group_sums[:, group_sums[0] >= MIN_GROUP_SIZE - 0.5]
        sizes = shown[0]
        if not len(sizes):
            return {}
        y_pred, y, y2 = shown[1:] / sizes
        spread = np.sqrt(np.maximum(y2 - y**2, 0))
        lines = {"Mean": y, "+ 1 deviation": y + spread, "- 1 deviation": y - spread}
        points = {
            name: {
                "x": (y_pred * self.deviation + self.mean).tolist(),
                "y": (line * self.deviation + self.mean).tolist(),
                "n_rows": sizes.round().astype(int).tolist(),
            }
            for name, line in lines.items()
        }
        return {"agreement": points}


def _r2_variance(error_sums: Array) -> float | None:
    """Return the variance of R² by the delta method, unless rounding would decide it.

    The squares are about these rows' own mean. At one site, or in a subgroup, that may
    lie far from the training mean.
    """
    n, y, y2, _, e2, e4, e2y, e2y2, y3, y4 = error_sums
    mean = y / n
    total_squares = y2 - mean * y
    if total_squares < _MIN_SHARE_FOR_INTERVAL * y2:
        return None
    centred_e2y2 = e2y2 - 2 * mean * e2y + mean**2 * e2
    centred_y4 = y4 - 4 * mean * y3 + 6 * mean**2 * y2 - 3 * mean**3 * y
    ratio = e2 / total_squares
    scatter = e4 - 2 * ratio * centred_e2y2 + ratio**2 * centred_y4
    return float(scatter / total_squares**2)
