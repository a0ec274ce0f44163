"""A batch of models, which are fitted in the same exchanges.

Training is a batch of one. Validation adds a model for each fold or site, and a search
has one for each candidate and fold.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from ..._federation.local import NO_FOLD
from ..._federation.program import Program, federated_sum
from ..._federation.query import Folds
from ..._preprocessing.statistics import DataStatistics
from ..._protocol.codec import ArrayOf
from ..._protocol.message import section
from ..._svm.primal import PrimalModel
from ..._utils.typing import Array
from .bases import Basis, FourierBasis, LandmarkBasis, LinearBasis
from .feature_map import FeatureMap
from .gradient import NO_SITE, LossGradient, Objective, Trials
from .optimizer import Evaluation, Optimizer, penalty
from .scaling import gradient_bound
from .synthetic import SyntheticPoints


@dataclass(frozen=True)
class ModelSpec:
    """One model of a batch; its gamma is that of its family.

    Parameters
    ----------
    C : float, default=1.0
        A factor on the objective's class weights.
    fold : int, default=NO_FOLD
        The fold that it leaves out.
    site : int, default=NO_SITE
        The rank of the site that it leaves out.
    candidate : int, default=0
        In a search, the index of its candidate.
    """

    C: float = 1.0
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


@dataclass
class Family:
    """The models that share a feature map, and so a pass over the rows."""

    feature_map: FeatureMap
    members: list[Member]
    synthetic: SyntheticPoints | None = None  # with landmarks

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
    """

    objective: Objective
    scaled: DataStatistics
    n_folds: int = 0
    families: list[Family] = field(default_factory=list)
    sites: list[str] = field(default_factory=list)
    n_steps: int = 0

    @cached_property
    def bases(self) -> list[Basis]:
        """Each family's. They follow from the state, and so are not saved."""
        return [
            self.basis_for(family.feature_map, family.synthetic)
            for family in self.families
        ]

    @property
    def members(self) -> Iterator[Member]:
        for family in self.families:
            yield from family.members

    def basis_for(
        self, feature_map: FeatureMap, synthetic: SyntheticPoints | None = None
    ) -> Basis:
        """Build the basis of a feature map."""
        objective = self.objective
        if synthetic is not None:
            basis = LandmarkBasis(objective.params, feature_map)
            basis.fit_transform(synthetic, objective.class_weights)
            return basis
        if objective.frequencies is not None:
            frequencies = objective.frequencies
            return FourierBasis(objective.params, feature_map, frequencies, self.scaled)
        return LinearBasis(self.scaled)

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
        coef = self.bases[index].coef(member.optimizer.result)
        return PrimalModel(
            objective.params, objective.classes, objective.scaling, landmarks, coef
        )

    def step(self, probes: Array | None = None) -> Program[Mapping[str, Any]]:
        """Have every active model evaluated, and move each on.

        Parameters
        ----------
        probes : ndarray of shape (n_features, n_probes), default=None
            See `Trials`.

        Returns
        -------
        totals : mapping of str to ndarray
            All the sums of the last family.
        """
        pairs = zip(self.families, self.bases, strict=True)
        asked = [(family, basis) for family, basis in pairs if family.active]
        trials = [self._trials(family, basis, probes) for family, basis in asked]
        folds = Folds(self.n_folds, self.objective.classes) if self.n_folds else None
        replies = yield from federated_sum(
            LossGradient(self.objective, trials, folds=folds)
        )

        if replies.sites != self.sites:  # Other rows make another objective.
            for member in self.members:
                member.optimizer.value = None
        self.sites = replies.sites
        self.n_steps += 1
        for index, (family, basis) in enumerate(asked):
            totals = section(replies.totals, str(index))
            self._tell(family.active, basis, totals)
        return totals

    @property
    def _omits_last_class(self) -> bool:
        """Only differences between classes matter, and a search's replies are large."""
        return bool(self.objective.scoring) and len(self.objective.classes) > 1

    def _trials(self, family: Family, basis: Basis, probes: Array | None) -> Trials:
        members = family.active
        weights = np.array([member.optimizer.trial for member in members])
        coef = np.array([basis.coef(trial) for trial in weights])
        if self._omits_last_class:
            coef = coef[..., :-1] - coef[..., -1:]
        folds = np.array([member.spec.fold for member in members])
        sites = np.array([member.spec.site for member in members])
        held_out_sites = None if (sites == NO_SITE).all() else sites
        objective = self.objective
        bound = gradient_bound(
            weights, objective.class_weights, self.scaled, objective.params
        )
        return Trials(family.feature_map, coef, folds, held_out_sites, bound, probes)

    def _tell(
        self, members: list[Member], basis: Basis, totals: Mapping[str, Array]
    ) -> None:
        """Tell each model its own result, and then any better one from another C."""
        losses = totals["losses"]
        gradients = totals["gradients"]
        if self._omits_last_class:
            last = -gradients.sum(axis=2, keepdims=True)
            gradients = np.concatenate([gradients, last], axis=2)
        evaluations = list(
            map(
                Evaluation, losses, map(basis.gradient, gradients), totals["curvatures"]
            )
        )
        points = [member.optimizer.trial for member in members]
        penalties = np.array([penalty(point) for point in points])
        held_out = np.array(
            [(member.spec.fold, member.spec.site) for member in members]
        )

        def tell(member: Member, index: int) -> None:
            member.optimizer.trial = points[index]
            member.optimizer.tell(evaluations[index], member.spec.C, basis)
            if "counts" in totals and member.optimizer.best is points[index]:
                member.counts = totals["counts"][index]

        for own, member in enumerate(members):
            tell(member, own)
            has_same_rows = (held_out == held_out[own]).all(axis=1)
            values = np.where(has_same_rows, penalties + member.spec.C * losses, np.inf)
            best = int(values.argmin())
            if best != own and values[best] < member.optimizer.value:
                tell(member, best)
