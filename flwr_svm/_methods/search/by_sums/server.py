"""The server half: one survey, then a descent for each trial, in the same messages."""

from collections import Counter
from dataclasses import replace

import numpy as np

from ...._config.options import Options
from ...._protocol.message import Message, compose, nest, section
from ...._protocol.spec import Counts, Reals, Spec
from ...._svm.params import Params
from ...._svm.primal import lacks_primal
from ...._utils.typing import Array
from ...base import Federation, Replies
from ...sums.descent import constant, corner_width, rehearsed
from ...sums.landmarks import needed_landmarks
from ...sums.scaling import gradient_bound, standardised, term_size
from ...sums.sizing import Size, exposure_notes, size_of_run, within_reason
from ...sums.spaces import LandmarkSpace, LinearSpace
from ...sums.survey import Survey
from ..base import Search
from .fourier import FourierSpace, draw_frequencies
from .trials import Trials

# The squared hinge is steeper than the hinge, so it stands for `SVC` at a smaller C.
SQUARED_HINGE_FACTOR = 4
# A gradient holds up to this many numbers, if that leaves it the fewest landmarks.
GRADIENT_CELLS, FEWEST_LANDMARKS = 3072, 256
# Landmarks underrate a narrow kernel, so Fourier features stand for `SVC` better. But
# it takes thousands of them, and a gradient has one for each class.
FOURIER_CLASSES = 3
MAX_COLUMNS = 4096  # trials times classes; a message then stays under 40 MB


class SearchBySums(Search):
    """Scores each candidate by a model that is fitted from sums."""

    privacy = "Tuning sends sums over rows and each fold's counts, but no rows."

    def __init__(self, params: Params, sites: Federation, options: Options) -> None:
        super().__init__(params, sites, options)
        self.setup_request = compose(moments="features")
        if given := lacks_primal(params):
            raise ValueError(
                f"{given} can be tuned only by the search 'exact', which sends most "
                "rows. To allow that, use Tuning(method='exact'), --tune-method exact "
                "or tune-method='exact'."
            )
        self._options, self._is_for_sums = options, options.method == "sums"
        self._survey: Survey | None = None  # while it is under way
        self._groups: list[Trials] = []  # one for each gamma
        self._heard: set[str] = set()
        self._numbers_sent: Counter[str] = Counter()
        self._n_features = 0
        self._unscored: list[object] = []

    def start(self) -> None:
        """Begin, even after `restore`: trials are large to save, and cost no rows."""
        statistics, preprocessor = self.sites.total, self.sites.preprocessor
        # The search must see the features as the winner will.
        scaling, self._scaled = standardised(
            statistics, preprocessor, self._is_for_sums
        )
        self._list_candidates(self._scaled if self._is_for_sums else statistics)
        n_columns = len(self._cells) * self.tuning.cv * len(statistics.classes)
        if n_columns > MAX_COLUMNS:
            raise ValueError(
                f"Candidates times folds times classes make {n_columns:,}, but the "
                f"limit is {MAX_COLUMNS:,}. Use a coarser grid, or fewer folds."
            )
        self._n_features = statistics.n_features
        self._weights = self.params.class_weights(statistics.classes, statistics.counts)
        gammas = sorted({cell.get("gamma", 1.0) for cell in self._cells})
        params = self.params.resolved(*self._scaled.shape)
        self._kernels = [replace(params, gamma=gamma) for gamma in gammas]
        self._common = scaling.to_message() | compose(
            params=params.to_json(),
            gammas=gammas,
            class_weights=self._weights,
            width=corner_width(params),
        )
        has_room = not self._is_for_sums and len(statistics.classes) <= FOURIER_CLASSES
        if self.params.kernel == "rbf" and has_room:
            self._common |= compose(frequencies=draw_frequencies(statistics.n_features))
        elif self.params.kernel == "rbf":
            size = self._size()
            self._survey = Survey.plan(self.sites, self._scaled, self._kernels, size)
        self._begin_trials()

    def request(self, site: str) -> Message:
        request = self._fold_request(site) | self._common
        return request | (self._survey.request() if self._survey else self._points)

    def spec(self) -> Spec:
        if self._survey:
            return self._survey.spec()
        spec: dict[str, Counts] = {}
        size = term_size(self._scaled, self.params)
        weight = self._weights.max() * self.sites.total.totals.sum()
        for index, group in enumerate(self._groups):
            if n_asked := len(group.asked):
                bound = gradient_bound(group.trial_weights, weight, size)
                shape = self._points[f"{index}.coef"].shape
                spec |= {
                    f"{index}.losses": Reals((n_asked,), is_signed=False),
                    f"{index}.curvatures": Reals((n_asked,), is_signed=False),
                    f"{index}.gradients": Reals(shape, bound),
                    f"{index}.counts": self._tally.kind(n_asked),
                }
        return spec

    def _notes(self) -> list[str]:
        notes = super()._notes() + exposure_notes(
            self.sites, self._n_features, self._numbers_sent, " in tuning"
        )
        return notes + self._rare_class_notes()

    def state(self) -> Message:
        return super().state() | compose(
            sites=list(self._numbers_sent),
            numbers_sent=list(self._numbers_sent.values()),
            n_features=self._n_features,
            unscored=self._unscored,
        )

    def restore(self, state: Message) -> None:
        super().restore(state)
        sites, counts = state["sites"].tolist(), state["numbers_sent"].tolist()
        self._numbers_sent = Counter(dict(zip(sites, counts, strict=True)))
        self._n_features = int(state["n_features"])
        self._unscored = state["unscored"].tolist()

    def _size(self) -> Size:
        """Take the landmarks that "sums" would, as far as the messages have room.

        The trials give away far more than a survey does, so a search for `SVC` surveys
        however small the sites are.
        """
        options, sites = self._options, self.sites
        room = max(FEWEST_LANDMARKS, GRADIENT_CELLS // max(1, len(self._classes) - 1))
        if not self._is_for_sums:
            return Size(within_reason(room, sites.total), surveys=True)
        rounds = options.max_rounds or 0
        size = size_of_run(sites, rounds, options.n_landmarks, sites.is_masked)
        return replace(size, n_landmarks=min(size.n_landmarks, room))

    def _begin_trials(self) -> None:
        """Do so once any survey is done."""
        if self._survey and not self._survey.is_done:
            return
        self._groups = list(map(self._trials_of, range(len(self._kernels))))
        self._survey, self._n_preparing = None, self._round
        self._choose_trials()

    def _trials_of(self, index: int) -> Trials:
        kernel, scaled, weights = self._kernels[index], self._scaled, self._weights
        is_steeper = len(weights) > 1 and not self._is_for_sums
        # With a standardised target, C is in its deviations.
        unit = (
            (kernel.C or 1)
            / (self.params.C or 1)
            / (SQUARED_HINGE_FACTOR if is_steeper else 1)
        )
        penalties = {
            candidate: cell["C"] * unit
            for candidate, cell in enumerate(self._cells)
            if cell.get("gamma", 1.0) == kernel.gamma
        }
        if self._survey:
            stand_ins, landmarks = self._survey.result(index)
            largest = max(penalties.values()) * float(weights @ scaled.totals)
            space = LandmarkSpace(kernel, needed_landmarks(landmarks, kernel, largest))
            features = space.meet(stand_ins, weights)
            starts = {
                candidate: rehearsed(kernel, space, features, stand_ins, C * weights)[0]
                for candidate, C in penalties.items()
            }
            return Trials(space, penalties, starts, self.tuning.cv, self._tally.zeros())
        plain = (
            FourierSpace(kernel, self._common["frequencies"], scaled)
            if "frequencies" in self._common
            else LinearSpace(scaled)
        )
        starts = dict.fromkeys(penalties, constant(kernel, plain.n_terms, len(weights)))
        return Trials(plain, penalties, starts, self.tuning.cv, self._tally.zeros())

    def _learn(self, replies: Replies) -> bool:
        size = sum(map(np.size, replies.sums.values()))
        self._numbers_sent.update(dict.fromkeys(replies.sites, size))
        if self._survey:
            self._survey.update(replies.sums)
            self._begin_trials()
            return False
        has_changed, self._heard = set(replies.sites) != self._heard, set(replies.sites)
        counts = self._tally.zeros(len(self._cells), self.tuning.cv)
        for index, group in enumerate(self._groups):
            if has_changed:
                group.forget_values()
            if group.asked:
                group.step(**section(dict(replies.sums), str(index)))
            for trial in group.trials:
                counts[trial.candidate, trial.fold] = trial.counts
        if np.isnan(self._scores).all():
            self._check_classes(self._tally.sizes(counts[0]))
        self._rank(counts)
        self._choose_trials()
        return not self._points

    def _check_classes(self, sizes: Array) -> None:
        """A class in one fold alone is never trained on when it is validated."""
        self._unscored = self._classes[np.count_nonzero(sizes, axis=0) < 2].tolist()
        if len(self._classes) - len(self._unscored) < min(2, len(self._classes)):
            raise ValueError(self._rare_class_notes()[0])

    def _rare_class_notes(self) -> list[str]:
        note = (
            f"The classes {self._unscored} are too rare for the search by sums to "
            "score, as it needs min_class_rows rows of one site in each of two folds. "
            "Use the search 'exact', or train without tuning."
        )
        return [note] if self._unscored else []

    def _choose_trials(self) -> None:
        self._points: Message = {}
        for index, group in enumerate(self._groups):
            self._points |= nest(str(index), group.ask(self._pruned_in == 0))
