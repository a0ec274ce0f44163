"""From the steps before the descent to the families of a batch, each at its start."""

from dataclasses import dataclass, replace

import numpy as np

from ..._federation.program import Program
from ..._svm.params import NOVELTY, Params
from ..._utils.labels import Labels
from ..._utils.typing import Array
from .bases import Basis, LandmarkBasis, count_frequencies
from .batch import Batch, Family, Member, ModelSpec
from .density import DensityEstimate
from .feature_map import FeatureMap
from .landmarks import needed_landmarks
from .noise import SEARCH_SIGMA, SIGMA
from .optimizer import Optimizer
from .synthetic import SyntheticPoints
from .target import TargetScale
from .warm_start import density_start, offset_width, warm_start

TARGET_SHARE = 0.2  # A regressor's corners are rounded over this much of the spread.
# The most that C times a synthetic point's weight may be, on average. Points are fewer
# than rows, so more would overfit them, and the first rounds would go on undoing that.
MAX_POINT_PENALTY = 2.0


@dataclass
class Preparation:
    """What the server learns of the rows before the first gradient.

    Attributes
    ----------
    density : DensityEstimate or None
        None for random Fourier features.
    target : TargetScale or None
        In regression.
    keeps_landmarks : bool
        Whether to keep even those that the others all but span.
    """

    density: DensityEstimate | None
    target: TargetScale | None
    keeps_landmarks: bool = False

    @classmethod
    def of(
        cls, params: Params, density: DensityEstimate | None, keeps_landmarks: bool
    ) -> "Preparation":
        """Plan it, for resolved parameters."""
        target = TargetScale.around(*params.target) if params.target else None
        return cls(density, target, keeps_landmarks)

    @property
    def n_steps(self) -> int:
        """The number of steps that it has taken."""
        return sum(part.n_steps for part in (self.density, self.target) if part)

    def ask(self, params: Params, max_steps: int) -> Program[None]:
        """Take the steps that are still to come."""
        if self.density:
            yield from self.density.ask(params, max_steps)
            max_steps -= self.density.n_steps
        if self.target:
            yield from self.target.ask(max_steps)

    def add_family(self, batch: Batch, gamma: float, specs: list[ModelSpec]) -> None:
        """Add the models of one gamma to a batch, and settle the width of its loss."""
        family, basis, features = self._family(batch, gamma, specs)
        start = np.zeros((basis.n_features, batch.objective.loss.n_outputs))
        if self.target:
            start[-1] = self.target.centre
            width = TARGET_SHARE * self.target.spread
            batch.objective = replace(batch.objective, width=width)
        starts = dict.fromkeys((spec.C for spec in specs), start)
        synthetic = family.synthetic
        if batch.objective.params.task == NOVELTY:
            assert synthetic is not None
            start = _novelty_start(batch, basis, features, synthetic)
            starts = dict.fromkeys(starts, start)
        elif synthetic and synthetic.has_classes:
            starts = {
                C: _classifier_start(batch, basis, features, synthetic, C)
                for C in starts
            }
        family.members = [Member(spec, Optimizer.at(starts[spec.C])) for spec in specs]
        batch.add(family, basis)

    def _family(
        self, batch: Batch, gamma: float, specs: list[ModelSpec]
    ) -> tuple[Family, Basis, Array]:
        """Return it without members, its basis, and its synthetic points' features."""
        objective = batch.objective
        params = replace(objective.params, gamma=gamma)
        if self.density is None:
            n_frequencies = count_frequencies(params, batch.scaled)
            family = Family(FeatureMap(gamma, n_frequencies=n_frequencies))
            return family, batch.basis_for(family), np.empty(0)
        if params.kernel == "linear":
            feature_map = FeatureMap(gamma, second_moments=self.density.second_moments)
            synthetic = self.density.points()
            family = Family(feature_map, synthetic)
            basis = batch.basis_for(family)
            return family, basis, basis.features(synthetic.points)

        synthetic, landmarks = self.density.landmarks(params)
        if not self.keeps_landmarks:
            total_weight = float(objective.class_weights @ batch.scaled.totals)
            penalty = total_weight * max(spec.C for spec in specs)
            landmarks = needed_landmarks(landmarks, params, penalty)
        family = Family(FeatureMap(gamma, landmarks), synthetic)
        nystroem = LandmarkBasis(family.feature_map)
        weights = synthetic.weighted_by(objective.class_weights)
        return family, nystroem, nystroem.fit_transform(synthetic.points, weights)


def _classifier_start(
    batch: Batch, basis: Basis, features: Array, synthetic: SyntheticPoints, C: float
) -> Array:
    objective = batch.objective
    # The sites have yet to say how much noise they add.
    sigma = SEARCH_SIGMA if objective.scoring else SIGMA
    noise = sigma * objective.class_weights.max() * np.sqrt(basis.squared_length)
    C = objective.loss.bearable(C, noise * basis.noise_gain)
    weights = synthetic.weighted_by(objective.class_weights)
    weights = weights * min(C, MAX_POINT_PENALTY / weights.mean())
    y = Labels(synthetic.codes, objective.classes)
    start = np.zeros((basis.n_features, objective.loss.n_outputs))
    return warm_start(objective.loss, basis, features, y, weights, start)


def _novelty_start(
    batch: Batch, basis: Basis, features: Array, synthetic: SyntheticPoints
) -> Array:
    """Fit the points twice, as the loss's width follows from the offset."""
    nu = batch.objective.params.nu
    assert nu is not None
    y = Labels(synthetic.codes, batch.objective.classes)
    start = density_start(nu, features, synthetic.weights)
    for _ in range(2):
        batch.objective = replace(batch.objective, width=offset_width(start))
        loss = batch.objective.loss
        start = warm_start(loss, basis, features, y, synthetic.weights, start)
    return start
