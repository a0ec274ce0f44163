"""Subgroups and importance, measured in the same exchange as the overall scores."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .._protocol.message import Message, nest, section
from .._protocol.spec import Counts, Keyed, Spec, nested
from .importance import Importance
from .people import PersonScorer
from .scored_rows import ScoredRows
from .subgroups import Subgroups


@dataclass
class BreakdownScores:
    """What a `Breakdown` found, as the report's fields of the same names hold it."""

    subgroups: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)
    importance: dict[str, float] = field(default_factory=dict)
    importance_score: str | None = None
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Breakdown:
    """What is to be measured besides the overall scores. By default, nothing.

    Attributes
    ----------
    subgroups : list of Subgroups
    importance : Importance or None
    """

    subgroups: list[Subgroups] = field(default_factory=list)
    importance: Importance | None = None

    def __bool__(self) -> bool:
        return bool(self.subgroups or self.importance)

    def spec(self, scorer: PersonScorer) -> Spec:
        """Return the name, kind and shape of each sum."""
        spec: dict[str, Counts | Keyed] = {}
        for index, subgroups in enumerate(self.subgroups):
            spec |= nested(f"subgroups.{index}", subgroups.spec(scorer.coarse()))
        if self.importance:
            spec |= nested("importance", self.importance.spec)
        return spec

    def sums(self, scorer: PersonScorer, scored: ScoredRows, min_count: int) -> Message:
        """Compute one site's sums, none over under `min_count` rows of a class."""
        sums: Message = {}
        for index, subgroups in enumerate(self.subgroups):
            own = subgroups.sums(scorer.coarse(), scored, min_count)
            sums |= nest(f"subgroups.{index}", own)
        if self.importance:
            sums |= nest("importance", self.importance.sums(scored, min_count))
        return sums

    def evaluate(
        self,
        scorer: PersonScorer,
        total: Mapping[str, Any],
        positive: int | None,
        min_count: int,
    ) -> BreakdownScores:
        """Compute the figures from the totals, and hide counts under `min_count`."""
        found = BreakdownScores()
        for index, subgroups in enumerate(self.subgroups):
            own = section(dict(total), f"subgroups.{index}")
            found.subgroups[subgroups.column] = subgroups.evaluate(
                scorer.coarse(), own, positive, min_count
            )
            if own["withheld"]:
                found.notes.append(
                    f"The subgroups of {subgroups.column!r} lack "
                    f"{int(own['withheld']):,} rows, which sites withheld to hide "
                    "counts under min_class_rows. Under masks they withhold none."
                )
        if self.importance:
            own = section(dict(total), "importance")
            found.importance_score, found.importance = self.importance.evaluate(own)
            if not found.importance:
                found.notes.append("No site had enough rows to measure importance.")
        return found
