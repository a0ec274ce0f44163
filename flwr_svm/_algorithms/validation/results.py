"""What validation finds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..._metrics.base import Scores
from ..._metrics.breakdown import BreakdownScores


@dataclass
class Validation:
    """The results so far, for the report.

    Attributes
    ----------
    results : dict
        The report's `validation`.
    curves : dict
        The report's `curves`, from the overall scores that were entered last.
    n_folds : int or None
        Those of any cross-validation.
    is_nested : bool
        Whether each fold was scored by the candidate that was best on the others.
    breakdown : BreakdownScores or None
    """

    results: dict[str, Any] = field(default_factory=dict)
    curves: dict[str, Any] = field(default_factory=dict)
    n_folds: int | None = None
    is_nested: bool = False
    breakdown: BreakdownScores | None = None

    def enter(self, kind: str, overall: Scores, by_site: Mapping[str, Scores]) -> None:
        """Record the scores of "cv" or "holdout"."""
        sites = {site: by_site[site].as_dict() for site in sorted(by_site)}
        self.results[kind] = overall.as_dict() | {"sites": sites}
        if overall.curves:
            self.curves = {"source": kind} | overall.curves
