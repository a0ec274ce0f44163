"""`SVR` and `NuSVR`."""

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

N_GROUPS, REACH = 16, 3  # of rows by their prediction, over so many deviations each way
FEWEST_IN_GROUP = 5


class Regression(FunctionTask):
    name, methods, options = REGRESSION, ("exact", "sums"), ("tune", "validation")
    scores = ("r2", "mae", "rmse")
    tuning_scores = ("r2", "neg_mean_absolute_error", "neg_root_mean_squared_error")

    def targets(self, y: Any, n_rows: int, name: str) -> Labels:
        return check_values(y, n_rows, name)

    def loss(self, params: Params, width: float) -> Loss:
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
        return ErrorScorer(*svm.params.target or (0, 1))


@dataclass(frozen=True)
class ErrorScorer(Scorer):
    """Sums are in deviations from the training target's mean, so that none cancels."""

    mean: float
    deviation: float

    @property
    def spec(self) -> Spec:
        return {
            "errors": Reals((8,)),
            "groups": Reals((4, N_GROUPS)),
            "lacking": Counts(()),
        }

    def error_sums(self, rows: Predictions) -> Array:
        y, predicted = self._scaled(rows)
        squares = (y - predicted) ** 2
        terms = [
            y**0,
            y,
            y**2,
            np.sqrt(squares),
            squares,
            squares**2,
            squares * y**2,
            y**4,
        ]
        return np.asarray(np.array(terms) @ rows.multiplicity)

    def sums(
        self, rows: Predictions, has_curves: bool = True, n_lacking: int = 0
    ) -> Message:
        y, predicted = self._scaled(rows)
        at = np.clip((predicted / REACH + 1) * N_GROUPS / 2, 0, N_GROUPS - 1).astype(
            np.int64
        )
        terms = (1, predicted, y, y**2)
        groups = [
            np.bincount(at, rows.multiplicity * it * has_curves, N_GROUPS)
            for it in terms
        ]
        return compose(
            errors=self.error_sums(rows),
            groups=np.array(groups, np.float64),
            lacking=n_lacking + int(rows.multiplicity.sum()) * (not has_curves),
        )

    def evaluate(self, total: Mapping[str, Any], positive: int | None) -> Scores:
        n, y, y2, absolute, e2, e4, e2y2, y4 = total["errors"]
        result, unit = Scores(n_rows=round(n)), self.deviation
        if not result.n_rows:
            return result
        result.n_lacking, result.loss = (
            int(total.get("lacking", 0)),
            float(e2 / n * unit**2),
        )
        if (spread := y2 - y**2 / n) > 1e-12 * y2:
            # By the delta method, for a ratio of two means.
            share = e2 / spread
            variance = (
                e4 - 2 * share * e2y2 + share**2 * y4 - (e2 - share * y2) ** 2 / n
            ) / spread**2
            result.enter("r2", 1 - share, variance, low=-np.inf)
        else:
            result.leave_out("the rows all have one target", "r2")
        result.enter_mean("mae", absolute * unit, e2 * unit**2, n)
        result.enter_mean("rmse", e2, e4, n)
        result.metrics["rmse"] = float(unit * np.sqrt(e2 / n))
        if ends := result.intervals.get("rmse"):
            result.intervals["rmse"] = unit * ends[0] ** 0.5, unit * ends[1] ** 0.5
        if "groups" in total:
            result.curves = self._curves(total["groups"])
        return result

    def _scaled(self, rows: Predictions) -> tuple[Array, Array]:
        pair = (
            np.array([rows.y.values(), rows.values[:, 0]]) - self.mean
        ) / self.deviation
        return np.clip(pair[0], -1e15, 1e15), np.clip(pair[1], -1e15, 1e15)

    def _curves(self, groups: Array) -> dict[str, Any]:
        """Show no group so small that its mean is nearly a person's value."""
        sizes, *sums = groups[:, groups[0] >= FEWEST_IN_GROUP - 0.5]
        x, y, squares = np.array(sums) / sizes
        spread = np.sqrt(np.maximum(squares - y**2, 0))
        lines = {"Mean": y, "+ 1 deviation": y + spread, "- 1 deviation": y - spread}
        points = {
            name: {
                "x": (x * self.deviation + self.mean).tolist(),
                "y": (it * self.deviation + self.mean).tolist(),
                "n_rows": sizes.round().astype(int).tolist(),
            }
            for name, it in lines.items()
        }
        return {"agreement": points} if len(sizes) else {}
