"""The search that sends no rows: one batch, with a model per candidate and fold."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from ..._config.options import Options
from ..._federation.program import Program
from ..._federation.query import Sends
from ..._protocol.codec import ArrayOf
from ..._svm.params import Params
from ..._svm.primal import lacks_primal
from ..._utils.typing import Array
from ..base import Run
from ..sums import sizing
from ..sums.bases import LandmarkBasis, count_frequencies, draw_frequencies
from ..sums.batch import Batch, Family, Member, ModelSpec
from ..sums.feature_map import FeatureMap
from ..sums.gradient import Objective
from ..sums.landmarks import needed_landmarks
from ..sums.optimizer import Optimizer
from ..sums.scaling import standardised
from ..sums.selection import LandmarkSelection
from ..sums.synthetic import SyntheticPoints
from ..sums.warm_start import cold_start, corner_width, warm_start
from .base import Search, SearchState
from .scoreboard import Scoreboard

TOLERANCE = 1e-3
# The squared hinge is steeper than the hinge, so it stands for `SVC` at a smaller C.
SQUARED_HINGE_FACTOR = 4
# A gradient holds up to this many numbers, if that leaves it the fewest landmarks.
GRADIENT_CELLS = 3072
FEWEST_LANDMARKS = 256
# Landmarks underrate a narrow kernel, so Fourier features stand for `SVC` better. But
# it takes thousands of them, and a gradient has one for each class.
FOURIER_CLASSES = 3
MAX_COLUMNS = 4096  # models times classes; a message then stays under 40 MB


@dataclass
class SumsSearchState(SearchState):
    """The batch has its families once any landmark selection is over."""

    batch: Batch | None = None
    selection: LandmarkSelection | None = None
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
        params = run.params.resolved(*scaled.shape)
        is_rbf = params.kernel == "rbf"
        frequencies = None
        selection = None
        if is_rbf and not self._is_for_sums and n_classes <= FOURIER_CLASSES:
            frequencies = draw_frequencies(total.n_features)
        elif is_rbf:
            view = sizing.View.of(run.sites)
            size = self._size(run, view)
            selection = LandmarkSelection.plan(
                view, scaling, scaled, _gammas(board), size
            )
        objective = Objective(
            params,
            total.classes,
            scaling,
            run.params.class_weights(total.classes, total.counts),
            corner_width(params),
            frequencies,
            self.tuning.scoring,
        )
        return SumsSearchState(
            board, Batch(objective, scaled, self.tuning.cv), selection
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
        if state.selection:
            yield from state.selection.ask(batch.objective.params)
            board.n_steps = state.selection.n_steps
        if not batch.families:
            for index in range(len(_gammas(board))):
                self._add_family(run, state, batch, index)
            state.selection = None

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
            _retire(board, batch)

    def _discard_models(self, state: SumsSearchState) -> None:
        state.batch = None
        state.selection = None

    def _size(self, run: Run, view: sizing.View) -> sizing.Size:
        """Take the landmarks that "sums" would, as far as the messages have room.

        The models give away far more than the selection of landmarks does, so a search
        for `SVC` selects by class however small the sites are.
        """
        n_outputs = max(1, len(view.total.classes) - 1)
        room = max(FEWEST_LANDMARKS, GRADIENT_CELLS // n_outputs)
        if not self._is_for_sums:
            return sizing.Size(sizing.within_reason(room, view.total), is_by_class=True)
        size = sizing.size_of_run(
            view, run.options.max_rounds or 0, run.options.n_landmarks
        )
        return replace(size, n_landmarks=min(size.n_landmarks, room))

    def _add_family(
        self, run: Run, state: SumsSearchState, batch: Batch, index: int
    ) -> None:
        """Add the models of one gamma."""
        objective = batch.objective
        gamma = _gammas(state.board)[index]
        params = replace(objective.params, gamma=gamma)
        # With a standardised target, C is in its deviations.
        unit = (params.C or 1) / (run.params.C or 1)
        if len(objective.classes) > 1 and not self._is_for_sums:
            unit /= SQUARED_HINGE_FACTOR
        penalties = {
            number: candidate.values["C"] * unit
            for number, candidate in enumerate(state.board.candidates)
            if candidate.values.get("gamma", 1.0) == gamma
        }

        if state.selection:
            synthetic, landmarks = state.selection.result(params, index)
            self._add_on_landmarks(batch, params, penalties, synthetic, landmarks)
        else:
            self._add_without_landmarks(batch, params, penalties)

    def _add_on_landmarks(
        self,
        batch: Batch,
        params: Params,
        penalties: dict[int, float],
        synthetic: SyntheticPoints,
        landmarks: Array,
    ) -> None:
        class_weights = batch.objective.class_weights
        total_weight = float(class_weights @ batch.scaled.totals)
        largest = max(penalties.values()) * total_weight
        landmarks = needed_landmarks(landmarks, params, largest)
        feature_map = FeatureMap(float(params.gamma), landmarks)
        basis = LandmarkBasis(params, feature_map)
        features = basis.fit_transform(synthetic, class_weights)
        members = []
        for candidate, C in penalties.items():
            start, _ = warm_start(params, basis, features, synthetic, C * class_weights)
            members += self._members(candidate, C, start)
        batch.add(Family(feature_map, members, synthetic), basis)

    def _add_without_landmarks(
        self, batch: Batch, params: Params, penalties: dict[int, float]
    ) -> None:
        n_frequencies = 0
        if batch.objective.frequencies is not None:
            n_frequencies = count_frequencies(params, batch.scaled)
        feature_map = FeatureMap(float(params.gamma), n_frequencies=n_frequencies)
        basis = batch.basis_for(feature_map)
        start = cold_start(params, basis.n_features, len(batch.objective.classes))
        members = []
        for candidate, C in penalties.items():
            members += self._members(candidate, C, start)
        batch.add(Family(feature_map, members), basis)

    def _members(self, candidate: int, C: float, start: Array) -> list[Member]:
        """Return a candidate's model for each fold."""
        return [
            Member(ModelSpec(C, fold, candidate=candidate), Optimizer.at(start))
            for fold in range(self.tuning.cv)
        ]


def _gammas(board: Scoreboard) -> list[float]:
    gammas = {candidate.values.get("gamma", 1.0) for candidate in board.candidates}
    return sorted(gammas)


def _retire(board: Scoreboard, batch: Batch) -> None:
    """Stop the models that have settled, or whose candidate is pruned."""
    for member in batch.members:
        optimizer = member.optimizer
        is_pruned = board.candidates[member.spec.candidate].pruned_in
        if is_pruned or optimizer.has_converged(TOLERANCE):
            member.is_active = False
            optimizer.moves.clear()  # They would only swell the checkpoint.
            optimizer.changes.clear()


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
