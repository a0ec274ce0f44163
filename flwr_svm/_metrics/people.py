"""Intervals that count people, where one person has several rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._protocol.message import Message, compose
from .._protocol.spec import Counts, Sparse, Spec, read_sums
from .._utils.typing import Array
from .base import Predictions, Scorer, Scores
from .curves import error_bars


@dataclass(frozen=True)
class PersonScorer(Scorer):
    """Gives another scorer's scores, with intervals for fewer rows.

    One person's rows are taken to err together. With k rows to a person, the variance
    of a mean then grows by the design effect, Σk² / Σk. The largest is used, of that of
    all rows and those of the classes.

    Attributes
    ----------
    scorer : Scorer
        Its sums must be dense.
    classes : ndarray of shape (n_classes,)
        The model's labels.
    """

    scorer: Scorer
    classes: Array

    @property
    def spec(self) -> Spec:
        return {**self.scorer.spec, "people": Counts((len(self.classes) + 1, 2))}

    def coarse(self) -> "PersonScorer":
        return replace(self, scorer=self.scorer.coarse())

    def sums(
        self, rows: Predictions, has_curves: bool = True, n_lacking: int = 0
    ) -> Message:
        people = np.arange(len(rows.y)) if rows.groups is None else rows.groups
        codes = rows.y.codes_in(self.classes)
        parts = [people, *(people[codes == code] for code in range(len(self.classes)))]
        sizes = [np.unique(part, return_counts=True)[1] for part in parts]
        moments = np.array([[own.sum(), own @ own] for own in sizes], np.int64)
        return self.scorer.sums(rows, has_curves, n_lacking) | compose(people=moments)

    def totals(self, rows: Predictions) -> dict[str, Any]:
        """Return the totals over these rows alone."""
        return read_sums(self.spec, self.sums(rows))

    def evaluate(self, total: Mapping[str, Any], positive: int | None) -> Scores:
        return self._widened(self.scorer.evaluate, total, positive)

    def evaluate_unseen(self, total: Mapping[str, Any], positive: int | None) -> Scores:
        return self._widened(self.scorer.evaluate_unseen, total, positive)

    def _widened(
        self,
        evaluate: Callable[[Mapping[str, Any], int | None], Scores],
        total: Mapping[str, Any],
        positive: int | None,
    ) -> Scores:
        scores = evaluate(total, positive)
        n_rows, squares = total["people"].T
        design_effect = float((squares / np.maximum(n_rows, 1)).max())
        if design_effect <= 1:
            return scores
        shrunk = {
            name: _divided(kind, total[name], design_effect)
            for name, kind in self.scorer.spec.items()
        }
        wider = evaluate(shrunk, positive).intervals
        scores.intervals = {
            name: wider[name] for name in wider if name in scores.defined
        }
        for line in scores.curves.get("calibration", {}).values():
            line |= error_bars(line["y"], np.array(line["n_rows"]) / design_effect)
        return scores


def _divided(kind: object, total: Array, divisor: float) -> Array:
    """Return the total that so many times fewer such rows would have."""
    if isinstance(kind, Sparse):
        return np.array([total[0], total[1] / divisor])
    return total / divisor
