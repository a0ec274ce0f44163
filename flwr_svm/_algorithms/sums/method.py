"""The program of "sums": find where the rows lie, then run L-BFGS on the total loss."""

from dataclasses import dataclass

import numpy as np

from ..._config.options import SITE_OUT, Options
from ..._federation.folds import NO_FOLD
from ..._federation.program import Program
from ..._federation.query import Sends
from ..._metrics.calibration import N_FOLDS
from ..._preprocessing.statistics import DataStatistics
from ..._svm.params import Params
from ..._svm.primal import MAX_LANDMARKS, check_params
from ..._utils.validation import check_count
from ..base import Method, Outcome, Progress, Run
from .batch import Batch, ModelSpec
from .density import DensityEstimate
from .landmarks import count_landmarks
from .notes import approximation_notes, weight_notes
from .objective import NO_SITE, Objective
from .preparation import Preparation
from .scaling import standardised

# A model has converged when its last steps gained under this times `tol` of all gain.
TOL_FACTOR = 5


@dataclass
class SumsState:
    """The preparation while it is under way, and the models.

    After that the batch has one family, whose first member is the model itself.
    """

    batch: Batch
    preparation: Preparation | None = None
    explained: float | None = None  # the share of the kernel that the landmarks explain


class Sums(Method[SumsState]):
    """Minimises |W|² / 2 + C * (the weighted sum of all rows' losses)."""

    sends = Sends.SUMS
    privacy = (
        "Only sums over rows leave the sites, with light noise against rebuilding "
        "rows from them. That gives no formal guarantee."
    )
    max_rounds = 100
    must_converge = True
    stopping_rule = "the loss no longer falls"
    own_options = ("n_landmarks",)

    def __init__(self, options: Options, params: Params) -> None:
        super().__init__(options, params)
        check_params(params, "sums")
        _check_landmarks(options.n_landmarks, params)
        self.moments = "features"
        self._n_folds = N_FOLDS if options.needs_folds else 0
        self._holds_out_sites = SITE_OUT in options.validation
        if self._n_folds or self._holds_out_sites:
            self.settings = {"held_out": [self._n_folds, self._holds_out_sites]}

    def agree(self, run: Run) -> DataStatistics:
        total = super().agree(run)
        standardised(total, run.sites.preprocessor)
        return total

    def start(self, run: Run) -> SumsState:
        scaling, scaled = standardised(run.sites.total, run.sites.preprocessor)
        params = run.params.resolved(*scaled.for_params)
        holds_out = bool(self._n_folds or self._holds_out_sites)
        gammas = [] if params.kernel == "linear" else [float(params.gamma)]
        n_landmarks = run.options.n_landmarks or count_landmarks(scaled)
        density = DensityEstimate.plan(
            run.sites, scaling, scaled, gammas, n_landmarks, holds_out
        )
        class_weights = run.params.class_weights(scaled.classes, scaled.counts)
        objective = Objective(params, scaled.classes, scaling, class_weights)
        return SumsState(
            Batch(objective, scaled, N_FOLDS if holds_out else 0),
            Preparation.of(params, density, bool(run.options.n_landmarks)),
        )

    def fit(self, run: Run, state: SumsState) -> Program[Outcome]:
        run.progress = self._progress(run, state)
        batch = state.batch
        params = batch.objective.params
        if state.preparation:
            # In a short run, half of the rounds are kept for gradients.
            yield from state.preparation.ask(params, (run.options.max_rounds or 0) // 2)
            specs = self._specs(run, params.C or 1.0)
            state.preparation.add_family(batch, float(params.gamma), specs)
            state.preparation = None

        has_landmarks = bool(batch.families[0].feature_map.n_landmarks)
        while batch.families[0].active:
            totals = yield from batch.step(has_landmarks and state.explained is None)
            if totals.get("n_lengths"):
                explained = totals["squared_lengths"] / totals["n_lengths"]
                state.explained = float(np.clip(explained, 0, 1))
            batch.retire(TOL_FACTOR * run.params.tol)
            run.progress = self._progress(run, state)
        return Outcome()

    def _specs(self, run: Run, C: float) -> list[ModelSpec]:
        """Return the model, and those without a fold or a site."""
        specs = [ModelSpec(C)]
        specs += [ModelSpec(C, fold=fold) for fold in range(self._n_folds)]
        if self._holds_out_sites:
            ranks = map(run.sites.rank, run.sites.with_rows)
            specs += [ModelSpec(C, site=rank) for rank in ranks]
        return specs

    def _progress(self, run: Run, state: SumsState) -> Progress:
        batch = state.batch
        if not batch.sites:
            return Progress()
        main, *others = batch.members
        without_fold = [other for other in others if other.spec.fold != NO_FOLD]
        names = list(run.sites.statistics)
        site_models = {
            names[other.spec.site]: batch.model(other)
            for other in others
            if other.spec.site != NO_SITE
        }
        return Progress(
            batch.model(main),
            notes=_notes(run, state, batch),
            loss=main.optimizer.value,
            n_iter=np.array(batch.n_steps),
            class_weight=batch.objective.class_weights,
            n_landmarks=batch.families[0].feature_map.n_landmarks or None,
            kernel_explained=state.explained,
            fold_models=[batch.model(other) for other in without_fold],
            site_models=site_models,
        )


def _notes(run: Run, state: SumsState, batch: Batch) -> list[str]:
    notes = weight_notes(batch.n_capped)
    if state.explained is not None:
        n_landmarks = batch.families[0].feature_map.n_landmarks
        notes += approximation_notes(state.explained, n_landmarks)
    unknown = np.setdiff1d(run.sites.total.classes, batch.objective.classes).tolist()
    if unknown:
        notes.append(
            f"The model lacks the classes {unknown}, whose sites joined after "
            "set-up. Run again with all sites."
        )
    return notes


def _check_landmarks(n_landmarks: int | None, params: Params) -> None:
    if n_landmarks is None:
        return
    if check_count(n_landmarks, "n_landmarks") > MAX_LANDMARKS:
        raise ValueError(
            f"n_landmarks may be at most {MAX_LANDMARKS:,}; got {n_landmarks:,}. For a "
            "kernel that needs more, use method='exact'."
        )
    if params.kernel == "linear":
        raise ValueError(
            f"n_landmarks={n_landmarks} has no use with the linear kernel. Leave it "
            "out, or use kernel='rbf'."
        )
