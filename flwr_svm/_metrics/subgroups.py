"""Scores for each value of a categorical column."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._protocol.message import MalformedError, Message, compose, nest, section
from .._protocol.spec import Counts, Keyed, Spec, nested
from .._utils.typing import Array
from .base import Scores
from .people import PersonScorer
from .scored_rows import ScoredRows

MAX_SUBGROUPS = 50  # of one column; each has a histogram of its own
_NO_SUBGROUP = -1


@dataclass(frozen=True)
class Subgroups:
    """A column's categories, whose one-hot features begin at `start`.

    Its sums are those of a scorer for each category, and "withheld", the number of rows
    that a site has put in none.
    """

    column: str
    start: int
    categories: list[str]

    def __post_init__(self) -> None:
        if self.start < 0 or not 0 < len(self.categories) <= MAX_SUBGROUPS:
            raise MalformedError("it asks for too few subgroups, or too many")

    def spec(self, scorer: PersonScorer) -> Spec:
        """Return the name, kind and shape of each sum."""
        spec: dict[str, Counts | Keyed] = {"withheld": Counts(())}
        for index in range(len(self.categories)):
            spec |= nested(str(index), scorer.spec)
        return spec

    def sums(self, scorer: PersonScorer, scored: ScoredRows, min_count: int) -> Message:
        """Compute one site's sums, in which no class has under `min_count` rows."""
        members = self._members(scored)
        shown = _without_small_cells(members, scored.rows.y.codes, min_count)
        sums = compose(withheld=np.count_nonzero(shown != members))
        for index in range(len(self.categories)):
            own = scored.predictions[np.flatnonzero(shown == index)]
            sums |= nest(str(index), scorer.sums(own))
        return sums

    def evaluate(
        self,
        scorer: PersonScorer,
        total: Mapping[str, Any],
        positive: int | None,
        min_count: int,
    ) -> dict[str, dict[str, Any]]:
        """Return an entry of `Report.subgroups`, with no count under `min_count`."""
        entries = {}
        for index, category in enumerate(self.categories):
            own = section(dict(total), str(index))
            scores = scorer.evaluate(own, positive)
            if scores.n_rows:
                class_sizes = own["people"][1:, 0]
                entries[category] = _entry(scores, class_sizes, min_count)
        _hide_a_second_size(list(entries.values()))
        return entries

    def _members(self, scored: ScoredRows) -> Array:
        """Return each row's category. One that training did not see is in none."""
        if not len(scored):
            return np.empty(0, np.int64)
        is_set = scored.rows.X[:, self.start : self.start + len(self.categories)] == 1
        return np.where(is_set.any(axis=1), is_set.argmax(axis=1), _NO_SUBGROUP)


def _without_small_cells(members: Array, codes: Array, min_count: int) -> Array:
    """Take out of its subgroup each class that has under `min_count` rows there.

    The sums over all rows, less those of the subgroups, are those of the rest. So
    further rows of the class join the rest, until that is large enough too.
    """
    members = members.copy()
    rng = np.random.default_rng(0)
    for code in np.unique(codes):
        rows = rng.permutation(np.flatnonzero(codes == code))
        while True:
            sizes = np.bincount(members[rows] + 1, minlength=2)
            n_rest = sizes[0]
            sizes = sizes[1:]
            small = np.flatnonzero((sizes > 0) & (sizes < min_count))
            if len(small):
                leaving = rows[np.isin(members[rows], small)]
            elif 0 < n_rest < min_count and sizes.any():
                leaving = rows[members[rows] == sizes.argmax()][: min_count - n_rest]
            else:
                break
            members[leaving] = _NO_SUBGROUP
    return members


def _entry(scores: Scores, class_sizes: Array, min_count: int) -> dict[str, Any]:
    """Leave out the scores from which a small count would follow."""
    if scores.n_rows < min_count:
        hidden = Scores.all_undefined(f"it has under {min_count} rows", scores.metrics)
        return hidden.as_dict() | {"n_rows": None}
    if ((class_sizes > 0) & (class_sizes < min_count)).any():
        names = [name for name in scores.metrics if name != "accuracy"]
        scores.leave_out(f"a class has under {min_count} rows in it", *names)
        scores.intervals = {"accuracy": scores.intervals["accuracy"]}
    return scores.as_dict()


def _hide_a_second_size(entries: list[dict[str, Any]]) -> None:
    """Hide the next size too, where a lone hidden one would follow by subtraction."""
    shown = [entry for entry in entries if entry["n_rows"] is not None]
    if shown and len(shown) == len(entries) - 1:
        min(shown, key=lambda entry: entry["n_rows"])["n_rows"] = None
