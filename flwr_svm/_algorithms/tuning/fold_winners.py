"""What is to score each fold of a search: the candidate that won on the other folds.

The overall winner was chosen for its score on every fold, which flatters that score.
"""

from dataclasses import dataclass, field

from ..._svm.primal import PrimalModel
from ..sums.batch import Batch
from .scoreboard import Candidate, Scoreboard


@dataclass
class FoldWinners:
    """Each fold's candidate and, for "sums", that one's model without the fold."""

    candidates: list[Candidate]
    models: list[PrimalModel] = field(default_factory=list)

    @classmethod
    def of(cls, board: Scoreboard, batch: Batch | None) -> "FoldWinners | None":
        """Read a finished search. One from an earlier format of checkpoint has none."""
        winners = board.fold_winners
        if not winners:
            return None
        candidates = [board.candidates[index] for index in winners]
        if batch is None:
            return cls(candidates)
        models = {
            member.spec.fold: batch.model(member, index)
            for index, family in enumerate(batch.families)
            for member in family.members
            if member.spec.candidate == winners[member.spec.fold]
        }
        return cls(candidates, [models[fold] for fold in range(len(winners))])
