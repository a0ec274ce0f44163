"""The program of "sums": select landmarks, then run L-BFGS on the total loss."""

from dataclasses import dataclass

import numpy as np

from ..._config.options import CV, SITE_OUT, Options
from ..._federation.local import NO_FOLD
from ..._federation.program import Program
from ..._federation.query import Sends
from ..._metrics.calibration import N_FOLDS
from ..._preprocessing.statistics import DataStatistics
from ..._svm.params import Params
from ..._svm.primal import MAX_LANDMARKS, Scaling, check_params
from ..._utils.typing import Array
from ..._utils.validation import check_count
from ..base import Method, Outcome, Progress, Run
from . import sizing
from .bases import Basis, LandmarkBasis, LinearBasis
from .batch import Batch, Family, Member, ModelSpec
from .feature_map import FeatureMap, count_directions
from .gradient import NO_SITE, Objective
from .landmarks import needed_landmarks
from .notes import approximation_notes, validation_notes
from .optimizer import Optimizer
from .scaling import standardised
from .selection import LandmarkSelection
from .warm_start import cold_start, corner_width, warm_start

# The run has converged when a step would gain under this times `tol` of the objective.
TOL_FACTOR = 0.1


@dataclass
class SumsState:
    """The landmark selection while it is under way, and then the models.

    The batch has one family, whose first member is the model itself.
    """

    selection: LandmarkSelection | None = None
    batch: Batch | None = None
    is_held_back: bool = False  # see `sizing.is_held_back`
    explained: float | None = None  # the share of the kernel that the landmarks explain
    is_converged: bool = False


class Sums(Method[SumsState]):
    """Minimises |W|² / 2 + C * (the weighted sum of all rows' losses)."""

    sends = Sends.SUMS
    privacy = (
        "Only sums over rows leave the sites. That is data minimisation, and gives no "
        "formal guarantee."
    )
    max_rounds = 14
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
        params = run.params.resolved(*scaled.shape)
        if params.kernel == "linear":
            batch = self._batch(run, scaling, scaled, corner_width(params))
            basis = LinearBasis(scaled)
            members = self._members(run, batch, basis, None)
            batch.add(Family(FeatureMap(float(params.gamma)), members), basis)
            return SumsState(batch=batch)
        view = sizing.View.of(run.sites)
        limits = run.options.max_rounds or 0, run.options.n_landmarks
        size = sizing.size_of_run(view, *limits)
        selection = LandmarkSelection.plan(
            view, scaling, scaled, [float(params.gamma)], size
        )
        return SumsState(selection, is_held_back=sizing.is_held_back(view, *limits))

    def fit(self, run: Run, state: SumsState) -> Program[Outcome]:
        run.progress = self._progress(run, state)
        if state.selection:
            params = run.params.resolved(*state.selection.scaled.shape)
            yield from state.selection.ask(params)
            state.batch = self._batch_on_landmarks(run, state.selection)
            state.selection = None

        batch = state.batch
        assert batch is not None
        basis = batch.bases[0]
        while not state.is_converged:
            probes = None
            if isinstance(basis, LandmarkBasis) and state.explained is None:
                probes = basis.probes
            totals = yield from batch.step(probes)
            if totals.get("n_probed"):  # The constant feature is no part of the kernel.
                explained = totals["probed"] / totals["n_probed"] - 1
                state.explained = float(np.clip(explained, 0, 1))
            tolerance = TOL_FACTOR * run.params.tol
            optimizers = (member.optimizer for member in batch.members)
            state.is_converged = all(
                each.has_converged(tolerance) for each in optimizers
            )
            run.progress = self._progress(run, state)
        return Outcome()

    def _batch(
        self, run: Run, scaling: Scaling, scaled: DataStatistics, width: float
    ) -> Batch:
        params = run.params.resolved(*scaled.shape)
        weights = _class_weights(run.params, scaled)
        objective = Objective(params, scaled.classes, scaling, weights, width)
        n_folds = N_FOLDS if self._n_folds or self._holds_out_sites else 0
        return Batch(objective, scaled, n_folds)

    def _batch_on_landmarks(self, run: Run, selection: LandmarkSelection) -> Batch:
        """Fix the landmarks, and start from what their selection has shown."""
        scaled = selection.scaled
        params = run.params.resolved(*scaled.shape)
        class_weights = _class_weights(run.params, scaled)
        synthetic, landmarks = selection.result(params)
        n_directions = 0
        if not run.options.n_landmarks:
            penalty = float(class_weights @ scaled.totals)
            landmarks = needed_landmarks(landmarks, params, penalty)
            allowed = sizing.allowed_directions(sizing.View.of(run.sites))
            n_directions = count_directions(landmarks, params, allowed)
        feature_map = FeatureMap(float(params.gamma), landmarks, n_directions)
        basis = LandmarkBasis(params, feature_map)
        features = basis.fit_transform(synthetic, class_weights)
        start, width = warm_start(params, basis, features, synthetic, class_weights)
        batch = self._batch(run, selection.scaling, scaled, width)
        members = self._members(run, batch, basis, start)
        batch.add(Family(feature_map, members, synthetic), basis)
        return batch

    def _members(
        self, run: Run, batch: Batch, basis: Basis, start: Array | None
    ) -> list[Member]:
        """Return the model, and those without a fold or a site.

        The latter start cold. A warm start was fitted to sums over all rows, and would
        flatter them.
        """
        objective = batch.objective
        cold = cold_start(objective.params, basis.n_features, len(objective.classes))
        held_out = [ModelSpec(fold=fold) for fold in range(self._n_folds)]
        if self._holds_out_sites:
            held_out += [
                ModelSpec(site=run.sites.rank(site)) for site in run.sites.with_rows
            ]
        main = Member(ModelSpec(), Optimizer.at(cold if start is None else start))
        return [main, *(Member(spec, Optimizer.at(cold)) for spec in held_out)]

    def _progress(self, run: Run, state: SumsState) -> Progress:
        batch = state.batch
        if batch is None or not batch.sites:
            return Progress()
        main, *others = batch.members
        without_fold = [other for other in others if other.spec.fold != NO_FOLD]
        names = list(run.sites.statistics)
        site_models = {
            names[other.spec.site]: batch.model(other)
            for other in others
            if other.spec.site != NO_SITE
        }
        objective = batch.objective
        return Progress(
            batch.model(main),
            notes=_notes(run, state, batch),
            loss=main.optimizer.value,
            n_iter=np.array(batch.n_steps),
            class_weight=objective.class_weights / (objective.params.C or 1),
            n_landmarks=batch.families[0].feature_map.n_landmarks or None,
            kernel_explained=state.explained,
            fold_models=[batch.model(other) for other in without_fold],
            site_models=site_models,
        )


def _class_weights(params: Params, scaled: DataStatistics) -> Array:
    """Return each class's C. With a standardised target, that is in its deviations."""
    C = params.resolved(*scaled.shape).C or 1
    return C * params.class_weights(scaled.classes, scaled.counts)


def _notes(run: Run, state: SumsState, batch: Batch) -> list[str]:
    family = batch.families[0]
    feature_map = family.feature_map
    notes = []
    if state.explained is not None:
        unlimited = sizing.allowed_directions(sizing.View.of(run.sites).of_total)
        is_projected = 0 < feature_map.n_directions < unlimited
        notes += approximation_notes(
            state.explained, feature_map.n_landmarks, state.is_held_back, is_projected
        )
    is_validated = CV in run.options.validation or SITE_OUT in run.options.validation
    if is_validated and family.synthetic and family.synthetic.codes.max() > 0:
        notes += validation_notes(batch.scaled.n_rows, batch.scaled.n_features)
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
