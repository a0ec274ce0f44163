"""A batch of models, which are fitted in the same exchanges.

Training is a batch of one. Validation adds a model for each fold or site, and a search
has one for each candidate and fold.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from ..._federation.folds import NO_FOLD
from ..._federation.program import Program, federated_sum
from ..._federation.query import Folds
from ..._preprocessing.statistics import DataStatistics
from ..._protocol.codec import ArrayOf
from ..._protocol.message import Message
from ..._svm.primal import PrimalModel
from ..._utils.typing import Array
from .bases import Basis, CovarianceBasis, DiagonalBasis, FourierBasis, LandmarkBasis
from .feature_map import FeatureMap
from .gradient import LossGradient
from .objective import NO_SITE, Objective, Trials
from .optimizer import Evaluation, Optimizer, penalty
from .scaling import gradient_bound
from .synthetic import SyntheticPoints


@dataclass(frozen=True)
class ModelSpec:
    """One model of a batch; its gamma is that of its family.

    Parameters
    ----------
    C : float
        The estimator's. The noise may cap it; see `Loss.bearable`.
    fold : int, default=NO_FOLD
        The fold that it leaves out.
    site : int, default=NO_SITE
        The rank of the site that it leaves out.
    candidate : int, default=0
        In a search, the index of its candidate.
    """

    C: float
    fold: int = NO_FOLD
    site: int = NO_SITE
    candidate: int = 0


@dataclass
class Member:
    """A model on its way. `counts` are those of its fold, at its best weights."""

    spec: ModelSpec
    optimizer: Optimizer
    counts: Annotated[Array, ArrayOf()] | None = None
    is_active: bool = True  # whether the next step is to evaluate it

    def stop(self) -> None:
        """Evaluate it no more, and drop what would only swell the checkpoint."""
        self.is_active = False
        self.optimizer.moves.clear()
        self.optimizer.changes.clear()


@dataclass
class Family:
    """The models that share a feature map, and so a pass over the rows."""

    feature_map: FeatureMap
    synthetic: SyntheticPoints | None = None
    members: list[Member] = field(default_factory=list)

    @property
    def active(self) -> list[Member]:
        return [member for member in self.members if member.is_active]


@dataclass
class Batch:
    """The state of all the models, and one step for them all.

    Attributes
    ----------
    objective : Objective
    scaled : DataStatistics
        Those of all rows, after the objective's scaling.
    n_folds : int
        0 if no model leaves out a fold or a site.
    families : list of Family
    sites : list of str
        Those whose sums were in the latest step.
    n_steps : int
    n_capped : int
        The rows whose weight a site has lowered.
    """

    objective: Objective
    scaled: DataStatistics
    n_folds: int = 0
    families: list[Family] = field(default_factory=list)
    sites: list[str] = field(default_factory=list)
    n_steps: int = 0
    n_capped: int = 0

    @cached_property
    def bases(self) -> list[Basis]:
        """Each family's. They follow from the state, and so are not saved."""
        return [self.basis_for(family) for family in self.families]

    @property
    def members(self) -> Iterator[Member]:
        for family in self.families:
            yield from family.members

    def basis_for(self, family: Family) -> Basis:
        """Build the basis of a family's feature map."""
        objective = self.objective
        feature_map = family.feature_map
        if feature_map.landmarks is not None:
            assert family.synthetic is not None
            basis = LandmarkBasis(feature_map)
            weights = family.synthetic.weighted_by(objective.class_weights)
            basis.fit_transform(family.synthetic.points, weights)
            return basis
        if objective.frequencies is not None:
            frequencies = objective.frequencies
            return FourierBasis(feature_map, frequencies, self.scaled)
        if feature_map.second_moments is not None:
            return CovarianceBasis(feature_map)
        return DiagonalBasis(self.scaled)

    def add(self, family: Family, basis: Basis) -> None:
        """Add a family, with the basis in which its weights are."""
        self.bases.append(basis)
        self.families.append(family)

    def model(self, member: Member, index: int = 0) -> PrimalModel:
        """Return the best model so far of a member of the family `index`."""
        objective = self.objective
        landmarks = self.families[index].feature_map.landmarks
        if landmarks is None:
            landmarks = np.empty((0, self.scaled.n_features))
        coef = objective.loss.coef(self.bases[index].coef(member.optimizer.result))
        return PrimalModel(
            objective.params, objective.classes, objective.scaling, landmarks, coef
        )

    def step(self, with_lengths: bool = False) -> Program[Mapping[str, Any]]:
        """Have every active model evaluated, and move each on.

        Parameters
        ----------
        with_lengths : bool, default=False
            See `LossGradient`.

        Returns
        -------
        totals : mapping of str to ndarray
            All the sums of the last family.
        """
        pairs = zip(self.families, self.bases, strict=True)
        asked = [(family, basis) for family, basis in pairs if family.active]
        trials = [self._trials(family, basis) for family, basis in asked]
        folds = Folds(self.n_folds, self.objective.classes) if self.n_folds else None
        query = LossGradient(self.objective, trials, with_lengths, folds=folds)
        replies = yield from federated_sum(query)

        if replies.sites != self.sites:  # Other rows make another objective.
            for member in self.members:
                member.optimizer.restart()
        self.sites = replies.sites
        self.n_steps += 1
        self.n_capped = int(replies.totals["n_capped"])
        results = query.split(replies.totals)
        for (family, basis), (totals, noise) in zip(asked, results, strict=True):
            self._tell(family.active, basis, totals, noise)
        return totals

    def retire(self, tolerance: float) -> None:
        """Stop the models that have converged; see `Optimizer.has_converged`."""
        for member in self.members:
            if member.optimizer.has_converged(tolerance):
                member.stop()

    def _trials(self, family: Family, basis: Basis) -> Trials:
        members = family.active
        coef = np.array([basis.coef(member.optimizer.trial) for member in members])
        folds = np.array([member.spec.fold for member in members])
        sites = np.array([member.spec.site for member in members])
        held_out_sites = None if (sites == NO_SITE).all() else sites
        bound = gradient_bound(self.objective.class_weights, self.scaled)
        return Trials(family.feature_map, coef, folds, held_out_sites, bound)

    def _tell(
        self, members: list[Member], basis: Basis, totals: Message, noise: Message
    ) -> None:
        """Tell each model its own result, and then any better one from another C."""
        losses = totals["losses"]
        deviations = float(noise["losses"]), float(noise["gradients"])
        sums = zip(losses, totals["gradients"], totals["curvatures"], strict=True)
        evaluations = [
            Evaluation(loss, basis.gradient(gradient), curvature, *deviations)
            for loss, gradient, curvature in sums
        ]
        points = [member.optimizer.trial for member in members]
        penalties = np.array([penalty(point) for point in points])
        held_out = np.array(
            [(member.spec.fold, member.spec.site) for member in members]
        )

        def tell(member: Member, C: float, index: int) -> None:
            member.optimizer.trial = points[index]
            member.optimizer.tell(evaluations[index], C, basis)
            if "counts" in totals and member.optimizer.best is points[index]:
                member.counts = totals["counts"][index]

        score_noise = float(noise["gradients"]) * basis.noise_gain
        for own, member in enumerate(members):
            C = self.objective.loss.bearable(member.spec.C, score_noise)
            tell(member, C, own)
            has_same_rows = (held_out == held_out[own]).all(axis=1)
            values = np.where(has_same_rows, penalties + C * losses, np.inf)
            best = int(values.argmin())
            if best != own and values[best] < member.optimizer.value:
                tell(member, C, best)
