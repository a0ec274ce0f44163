"""The server half: a survey for landmarks, then L-BFGS on the total of the losses."""

from collections import Counter
from dataclasses import replace
from functools import partial

import numpy as np

from ..._config.options import CV, SITE_OUT, Options
from ..._preprocessing.statistics import DataStatistics
from ..._protocol.message import Message, compose, nest, section
from ..._protocol.spec import Reals, Spec
from ..._svm.params import NOVELTY, Params
from ..._svm.primal import MAX_LANDMARKS, PrimalModel, check_params
from ..._utils.typing import Array
from ..._utils.validation import check_count
from ..base import Federation, Progress, Replies, ServerHalf
from .descent import Descent, constant, corner_width, rehearsed
from .directions import count_directions
from .landmarks import needed_landmarks
from .loss import LossSums
from .notes import approximation_notes, validation_notes
from .riders import Riders
from .scaling import gradient_bound, rescaled, standardised, term_size
from .sizing import allowed_directions, exposure_notes, is_held_back, size_of_run
from .spaces import LandmarkSpace, LinearSpace
from .stand_ins import StandIns, blind_stand_ins
from .survey import Survey

# The run has converged when a step would gain under this times `tol` of the objective.
TOL_FACTOR = 0.1
PRIVACY = (
    "Only sums over rows leave the sites. That is data minimisation, and gives no "
    "formal guarantee."
)


class Sums(ServerHalf):
    """Minimises |W|² / 2 + C * (the weighted sum of all rows' losses)."""

    def __init__(self, params: Params, sites: Federation, options: Options) -> None:
        super().__init__(params, sites, options)
        check_params(params, "sums")
        self._n_landmarks = _checked_landmarks(options.n_landmarks, params)
        self._max_rounds = options.max_rounds or 0
        self.setup_request = compose(moments="features")
        self._survey: Survey | None = None  # while it is under way
        self._stand_ins: StandIns | None = None
        self._heard: set[str] = set()  # the sites of the latest gradient
        self._n_sent: Counter[str] = Counter()  # by site: the numbers in its sums
        self._is_held_back = False
        self._n_directions = 0  # on which the sites project their rows, if they do
        self._explained: float | None = None
        self._is_validated = bool({CV, SITE_OUT} & {*(options.validation or ())})
        self._riders = riders = Riders(sites, options)
        if riders.n_folds or riders.has_sites:
            self.settings = {"held_out": [riders.n_folds, riders.has_sites]}
        self._width, self._n_gradients = 0.0, 0
        self._request: Message = {}  # the part that all sites share

    def agree(self) -> DataStatistics:
        standardised(statistics := super().agree(), self.sites.preprocessor)
        return statistics

    def start(self) -> None:
        statistics, sites = self.sites.total, self.sites
        scaling, self._scaled = standardised(statistics, sites.preprocessor)
        params = self.params.resolved(*self._scaled.shape)
        self._weights = (params.C or 1) * self.params.class_weights(
            statistics.classes, statistics.counts
        )
        coef = constant(params, statistics.n_features + 1, len(statistics.classes))
        no_landmarks = np.empty((0, statistics.n_features))
        self._blank = PrimalModel(
            params, statistics.classes, scaling, no_landmarks, coef
        )
        if params.kernel == "linear":
            self._width = corner_width(params)
            self._begin(Descent(LinearSpace(self._scaled), coef))
            return
        size = size_of_run(sites, self._max_rounds, self._n_landmarks, sites.is_masked)
        self._is_held_back = is_held_back(sites, self._max_rounds, self._n_landmarks)
        self._survey = Survey.plan(sites, self._scaled, [params], size)
        self._end_survey()

    def request(self, site: str) -> Message:
        if self._survey:
            self._request = (
                self._request
                or self._survey.request() | self._blank.scaling.to_message()
            )
            return self._request
        if not self._request:
            trial = replace(self._blank, coef=self._descent.trial).to_message()
            self._request = (
                trial
                | self._probes
                | compose(class_weights=self._weights, width=self._width)
            )
            if self._n_directions:
                self._request |= compose(n_directions=self._n_directions)
        return self._request | self._riders.request(site, self._blank.classes)

    def spec(self) -> Spec:
        if self._survey:
            return self._survey.spec()
        statistics, shape = self.sites.total, self._blank.coef.shape
        size = term_size(rescaled(statistics, self._blank.scaling), self.params)
        bound_at = partial(
            gradient_bound,
            weight=self._weights.max() * statistics.totals.sum(),
            size=size,
        )
        names = ["curvature", *(("probed", "n_probed") if self._probes else ())]
        spec = dict.fromkeys(names, Reals((), is_signed=False))
        spec["loss"] = Reals((), is_signed=self.params.task == NOVELTY)
        spec["gradient"] = Reals(shape, bound_at(self._descent.search.trial))
        return spec | self._riders.spec(shape, bound_at)

    def update(self, replies: Replies) -> bool:
        sums, self._request = replies.sums, {}
        size = sum(map(np.size, sums.values()))
        self._n_sent.update(dict.fromkeys(replies.sites, size))
        if not self.sites.have_rows(replies.sites):
            return False
        if self._survey:
            self._survey.update(sums)
            self._end_survey()
            return True
        if set(replies.sites) != self._heard:
            self._heard = set(replies.sites)
            for descent in (self._descent, *self._riders.descents):
                descent.search.forget_value()
        self._n_gradients += 1
        self._riders.tell(sums)
        self._descent.tell(LossSums(*(sums[name] for name in LossSums._fields)))
        if sums.get("n_probed"):  # The constant feature is no part of the kernel.
            self._explained = float(
                np.clip(sums["probed"] / sums["n_probed"] - 1, 0, 1)
            )
        return True

    def progress(self) -> Progress:
        if not self._heard:
            return Progress(PRIVACY)
        search, riders = self._descent.search, self._riders
        gain = max(it.search.expected_gain for it in (self._descent, *riders.descents))
        others = [replace(self._blank, coef=it.best) for it in riders.descents]
        return Progress(
            PRIVACY,
            replace(self._blank, coef=self._descent.best),
            is_finished=gain < TOL_FACTOR * self.params.tol,
            fold_models=others[: riders.n_folds],
            site_models=dict(
                zip(riders.left_out, others[riders.n_folds :], strict=True)
            ),
            n_iter=np.array(self._n_gradients),
            class_weight=self._weights / (self._blank.params.C or 1),
            notes=self._notes(),
            loss=float(search.value) if np.isfinite(search.value) else None,
            n_landmarks=len(self._blank.landmarks) or None,
            kernel_explained=self._explained,
        )

    def state(self) -> Message:
        state = (
            compose(class_weights=self._weights, is_held_back=self._is_held_back)
            | compose(sites=list(self._n_sent), n_sent=list(self._n_sent.values()))
            | compose(
                heard=sorted(self._heard),
                width=self._width,
                n_gradients=self._n_gradients,
                n_directions=self._n_directions,
            )
            | nest("blank", self._blank.to_message())
        )
        if self._survey:
            return state | nest("survey", self._survey.state())
        if self._stand_ins:
            state |= nest("stand_ins", self._stand_ins.to_message())
        if self._explained is not None:
            state |= compose(explained=self._explained)
        return (
            state
            | nest("search", self._descent.state())
            | nest("riders", self._riders.state())
        )

    def restore(self, state: Message) -> None:
        self._blank = blank = PrimalModel.from_message(section(state, "blank"))
        statistics = self.sites.total.of_classes(blank.classes)
        self._scaled = rescaled(statistics, blank.scaling)
        self._weights, self._heard = state["class_weights"], {*state["heard"].tolist()}
        self._is_held_back = bool(state.get("is_held_back", False))
        self._explained = float(state["explained"]) if "explained" in state else None
        self._width, self._n_gradients = (
            float(state.get("width", 0)),
            int(state.get("n_gradients", 0)),
        )
        self._n_directions = int(state.get("n_directions", 0))
        is_format_1 = "basis" in state
        sent = state["n_replies"] * blank.coef.size if is_format_1 else state["n_sent"]
        self._n_sent.update(
            dict(zip(state["sites"].tolist(), sent.tolist(), strict=True))
        )
        if saved := section(state, "survey"):
            self._survey = Survey.restored(self._scaled, [blank.params], saved)
            return
        # Format 1 kept its weights in another basis, so only its best model carries on.
        start = state["basis"] @ state["search.best"] if is_format_1 else blank.coef
        if len(blank.landmarks):
            self._stand_ins = (
                blind_stand_ins(self._scaled, len(blank.landmarks))
                if is_format_1
                else StandIns(**section(state, "stand_ins"))
            )
            space, _ = self._space(self._stand_ins)
            self._descent = Descent(space, space.weights(start))
        else:
            self._descent = Descent(LinearSpace(self._scaled), start)
        if not is_format_1:
            self._descent.restore(section(state, "search"))
        self._begin(self._descent, section(state, "riders"))

    def _begin(self, descent: Descent, riders: Message | None = None) -> None:
        self._descent, blank = (
            descent,
            constant(self._blank.params, *self._blank.coef.shape),
        )
        self._riders.start(descent.space, blank, riders or {})

    @property
    def _probes(self) -> Message:
        """They ride with the first gradient, to measure what the landmarks explain."""
        space = self._descent.space
        if isinstance(space, LandmarkSpace) and self._explained is None:
            return compose(probes=space.probes)
        return {}

    def _end_survey(self) -> None:
        """Once it is done, fix the landmarks, and start from what it has shown."""
        if not (self._survey and self._survey.is_done):
            return
        (self._stand_ins, landmarks), self._survey = self._survey.result(), None
        if not self._n_landmarks:
            penalty = float(self._weights @ self._scaled.totals)
            landmarks = needed_landmarks(landmarks, self._blank.params, penalty)
            allowed = allowed_directions(self.sites, self.sites.is_masked)
            self._n_directions = count_directions(
                landmarks, self._blank.params, allowed
            )
        coef = np.zeros((len(landmarks) + 1, len(self._weights)))
        self._blank = replace(self._blank, landmarks=landmarks, coef=coef)
        space, features = self._space(self._stand_ins)
        start, self._width = rehearsed(
            self._blank.params, space, features, self._stand_ins, self._weights
        )
        self._begin(Descent(space, start))

    def _space(self, stand_ins: StandIns) -> tuple[LandmarkSpace, Array]:
        space = LandmarkSpace(self._blank.params, self._blank.landmarks)
        return space, space.meet(stand_ins, self._weights, self._n_directions)

    def _notes(self) -> list[str]:
        blank, classes = self._blank, self.sites.total.classes
        notes = exposure_notes(self.sites, blank.n_features, self._n_sent)
        if self._explained is not None:
            with_masks = allowed_directions(self.sites, is_masked=True)
            is_projected = 0 < self._n_directions < with_masks
            notes += approximation_notes(
                self._explained, len(blank.landmarks), self._is_held_back, is_projected
            )
        if self._is_validated and self._stand_ins and self._stand_ins.codes.max() > 0:
            notes += validation_notes(self._scaled.n_rows, blank.n_features)
        if unknown := np.setdiff1d(classes, blank.classes).tolist():
            notes.append(
                f"The model lacks the classes {unknown}, whose sites joined after "
                "set-up. Run again with all sites."
            )
        return notes


def _checked_landmarks(n_landmarks: int | None, params: Params) -> int | None:
    if n_landmarks is None:
        return None
    if (count := check_count(n_landmarks, "n_landmarks")) > MAX_LANDMARKS:
        raise ValueError(
            f"n_landmarks may be at most {MAX_LANDMARKS:,}; got {count:,}. For a "
            "kernel that needs more, use method='exact'."
        )
    if params.kernel == "linear":
        raise ValueError(
            f"n_landmarks={count} has no use with the linear kernel. Leave it out, or "
            "use kernel='rbf'."
        )
    return count
