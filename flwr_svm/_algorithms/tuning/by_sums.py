"""The search that sends no rows: one batch, with a model per candidate and fold."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from ..._config.options import Options
from ..._federation.program import Program
from ..._federation.query import Sends
from ..._preprocessing.statistics import DataStatistics
from ..._protocol.codec import ArrayOf
from ..._svm.params import Params
from ..._svm.primal import lacks_primal
from ..._utils.typing import Array
from ..base import Run
from ..sums.bases import draw_frequencies
from ..sums.batch import Batch, ModelSpec
from ..sums.density import DensityEstimate
from ..sums.landmarks import count_landmarks
from ..sums.objective import Objective
from ..sums.preparation import Preparation
from ..sums.scaling import standardised
from .base import Search, SearchState
from .scoreboard import Scoreboard

TOLERANCE = 0.01
MAX_PREPARING_STEPS = 6
# These models fit more closely than `SVC`, so they stand for it at a smaller C.
STAND_IN_FACTOR = 4
# A gradient holds up to this many numbers, if that leaves it the fewest landmarks.
GRADIENT_CELLS = 3072
FEWEST_LANDMARKS = 256
# Landmarks underrate a narrow kernel, so Fourier features stand for `SVC` better. But
# it takes thousands of them, and a gradient has one for each class.
FOURIER_CLASSES = 3
MAX_COLUMNS = 4096  # models times classes; a message then stays under 40 MB


@dataclass
class SumsSearchState(SearchState):
    """The batch has its families once the preparation is over."""

    batch: Batch | None = None
    preparation: Preparation | None = None
    unscored: Annotated[Array, ArrayOf(None)] | None = None  # classes that are too rare


class SearchBySums(Search[SumsSearchState]):
    """Scores each candidate by a model that is fitted from sums."""

    sends = Sends.SUMS
    privacy = "Tuning sends sums over rows and each fold's counts, but no rows."
    moments = "features"

    def __init__(self, options: Options, params: Params) -> None:
        super().__init__(options, params)
        obstacle = lacks_primal(params)
        if obstacle:
            raise ValueError(
                f"{obstacle} can be tuned only by the search 'exact', which sends most "
                "rows. To allow that, use Tuning(method='exact'), --tune-method exact "
                "or tune-method='exact'."
            )
        # If not, the winner is an `SVC`, for which these models only stand in.
        self._is_for_sums = options.method == "sums"

    def start(self, run: Run) -> SumsSearchState:
        total = run.sites.total
        # The search must see the features as the winner will.
        scaling, scaled = standardised(total, run.sites.preprocessor, self._is_for_sums)
        board = Scoreboard.of(
            self.tuning, run.params, scaled if self._is_for_sums else total
        )
        n_classes = len(total.classes)
        n_columns = len(board.candidates) * self.tuning.cv * n_classes
        if n_columns > MAX_COLUMNS:
            raise ValueError(
                f"Candidates times folds times classes make {n_columns:,}, but the "
                f"limit is {MAX_COLUMNS:,}. Use a coarser grid, or fewer folds."
            )
        params = run.params.resolved(*scaled.for_params)
        is_rbf = params.kernel == "rbf"
        frequencies = None
        density = None
        if is_rbf and not self._is_for_sums and n_classes <= FOURIER_CLASSES:
            frequencies = draw_frequencies(total.n_features)
        else:
            gammas = _gammas(board) if is_rbf else []
            n_landmarks = _count_landmarks(run, scaled)
            density = DensityEstimate.plan(
                run.sites, scaling, scaled, gammas, n_landmarks, holds_out=True
            )
        objective = Objective(
            params,
            total.classes,
            scaling,
            run.params.class_weights(total.classes, total.counts),
            frequencies=frequencies,
            scoring=self.tuning.scoring,
        )
        return SumsSearchState(
            board,
            Batch(objective, scaled, self.tuning.cv),
            Preparation.of(params, density, keeps_landmarks=False),
        )

    def notes(self, state: SumsSearchState) -> list[str]:
        notes = super().notes(state)
        if state.unscored is not None and len(state.unscored):
            notes.append(_unscored_text(state.unscored))
        return notes

    def _search(self, run: Run, state: SumsSearchState) -> Program[None]:
        board = state.board
        batch = state.batch
        assert batch is not None
        if state.preparation:
            params = batch.objective.params
            yield from state.preparation.ask(params, MAX_PREPARING_STEPS)
            board.n_steps = state.preparation.n_steps
            for gamma in _gammas(board):
                specs = self._specs(run, board, params, gamma)
                state.preparation.add_family(batch, gamma, specs)
            state.preparation = None

        score_counts = batch.objective.score_counts
        while board.is_open and any(member.is_active for member in batch.members):
            yield from batch.step()
            board.count_step(run.sites.statistics.keys() - batch.sites)
            counts = score_counts.zeros(len(board.candidates), self.tuning.cv)
            for member in batch.members:
                counts[member.spec.candidate, member.spec.fold] = member.counts
            if state.unscored is None:
                state.unscored = _unscored(board.classes, score_counts.sizes(counts[0]))
            board.rank(score_counts, counts, batch.n_steps)
            batch.retire(TOLERANCE)
            for member in batch.members:
                if board.candidates[member.spec.candidate].pruned_in:
                    member.stop()

    def _discard_models(self, state: SumsSearchState) -> None:
        state.batch = None
        state.preparation = None

    def _specs(
        self, run: Run, board: Scoreboard, params: Params, gamma: float
    ) -> list[ModelSpec]:
        """Return a model for each fold, and each candidate of one gamma."""
        # With a standardised target, C is in its deviations.
        unit = (params.C or 1) / (run.params.C or 1)
        if run.task.has_classes and not self._is_for_sums:
            unit /= STAND_IN_FACTOR
        return [
            ModelSpec(candidate.values["C"] * unit, fold, candidate=index)
            for index, candidate in enumerate(board.candidates)
            if candidate.values.get("gamma", 1.0) == gamma
            for fold in range(self.tuning.cv)
        ]


def _count_landmarks(run: Run, scaled: DataStatistics) -> int:
    """Take the landmarks that "sums" would, as far as the messages have room."""
    n_outputs = max(1, len(scaled.classes) - 1)
    room = max(FEWEST_LANDMARKS, GRADIENT_CELLS // n_outputs)
    return min(room, run.options.n_landmarks or count_landmarks(scaled))


def _gammas(board: Scoreboard) -> list[float]:
    gammas = {candidate.values.get("gamma", 1.0) for candidate in board.candidates}
    return sorted(gammas)


def _unscored(classes: Array, sizes: Array) -> Array:
    """Return the classes in one fold alone, which are never trained on when scored."""
    unscored = classes[np.count_nonzero(sizes, axis=0) < 2]
    if len(classes) - len(unscored) < min(2, len(classes)):
        raise ValueError(_unscored_text(unscored))
    return np.asarray(unscored)


def _unscored_text(classes: Array) -> str:
    return (
        f"The classes {classes.tolist()} are too rare for the search by sums to "
        "score, as it needs min_class_rows rows of one site in each of two folds. "
        "Use the search 'exact', or train without tuning."
    )
