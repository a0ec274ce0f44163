"""The one query behind every model that is fitted from sums."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from ..._federation.folds import NO_FOLD
from ..._federation.local import LocalData
from ..._federation.query import PerturbedSumQuery
from ..._metrics.classification import AREAS
from ..._protocol.codec import INLINE
from ..._protocol.message import Message, compose, digest, nest, section
from ..._protocol.spec import Counts, Keyed, Reals, Spec, nested
from ..._svm.rows import Rows
from ..._utils.typing import Array
from .feature_map import ScaledFeatures
from .noise import (
    SEARCH_SIGMA,
    SIGMA,
    capped_weights,
    coarse,
    jitter_size,
    typical_weight,
)
from .objective import Objective, Trials
from .passes import (
    FeatureBlocks,
    loss_sums,
    row_blocks,
    squared_lengths,
)


@dataclass(frozen=True)
class LossGradient(PerturbedSumQuery):
    """Asks for each model's loss, whitened gradient and curvature, over its own rows.

    Parameters
    ----------
    objective : Objective
    trials : list of Trials
    with_lengths : bool, default=False
        Whether to add up the squared length of a few rows' whitened features, too.
    """

    objective: Annotated[Objective, INLINE]
    trials: list[Trials]
    with_lengths: bool = False

    @property
    def is_maskable(self) -> bool:
        return all(trials.held_out_sites is None for trials in self.trials)

    @property
    def sends_histograms(self) -> bool:
        return self.objective.scoring in AREAS

    def reply_spec(self) -> Spec:
        spec: dict[str, Counts | Keyed] = {
            "variances": Reals((len(self._noisy_names),), is_signed=False),
            "n_capped": Counts(()),
        }
        for index, trials in enumerate(self.trials):
            spec |= nested(str(index), self._spec_of(trials))
        return spec

    def compute(self, data: LocalData) -> Message:
        rows, folds = self._rows_and_folds(data)
        weights = capped_weights(rows.weights)
        sums = compose(n_capped=np.count_nonzero(weights < rows.weights))
        rows = replace(rows, sample_weight=weights)
        objective = self.objective
        passes = self._feature_passes(rows.X, data)
        for index, trials in enumerate(self.trials):
            own = loss_sums(objective, trials, passes[index], rows, folds, data.rank)
            if self.with_lengths:
                squares = squared_lengths(objective, trials.feature_map, rows)
                own |= compose(squared_lengths=squares.sum(), n_lengths=len(squares))
            sums |= nest(str(index), own)
        return sums

    def deviations(self, data: LocalData) -> Mapping[str, float]:
        """Scale sigma to the heaviest class, a typical weight and a typical row."""
        objective = self.objective
        rows = replace(data.rows, y=data.rows.y.among(objective.classes))
        sigma = SEARCH_SIGMA if self._is_search else SIGMA
        weight = np.abs(objective.class_weights).max()
        weight *= coarse(typical_weight(capped_weights(rows.weights)))
        deviations: dict[str, float] = {}
        for index, trials in enumerate(self.trials):
            length = 1.0
            if trials.feature_map.is_linear and rows:
                squares = squared_lengths(objective, trials.feature_map, rows)
                length = coarse(np.sqrt(1 + np.median(squares)))
            sizes = {
                "gradients": weight * length,
                "losses": weight * coarse(objective.loss.unit(rows.y)),
                "curvatures": weight * objective.loss.max_curvature,
                "squared_lengths": length**2,
            }
            if objective.scoring:
                sizes["counts"] = coarse(objective.score_counts.term_size(rows.y))
            deviations |= {f"{index}.{name}": sigma * sizes[name] for name in sizes}
        return {name: float(deviations[name]) for name in self._noisy_names}

    def split(self, totals: Mapping[str, Any]) -> list[tuple[Message, Message]]:
        """Return, for each of `trials`, its totals and their noise's deviations."""
        noise = dict(zip(self._noisy_names, np.sqrt(totals["variances"]), strict=True))
        return [
            (section(dict(totals), str(index)), section(noise, str(index)))
            for index in range(len(self.trials))
        ]

    @property
    def _is_search(self) -> bool:
        return bool(self.objective.scoring) or len(self.trials) > 1

    @property
    def _narrowest(self) -> float:
        """The gamma by which the rows are jittered; see `jitter_size`."""
        if self._is_search:
            return np.inf
        maps = [trials.feature_map for trials in self.trials]
        return max((one.gamma for one in maps if not one.is_linear), default=0.0)

    @cached_property
    def _noisy_names(self) -> list[str]:
        """Every sum of real numbers gets noise."""
        return [
            f"{index}.{name}"
            for index, trials in enumerate(self.trials)
            for name, kind in self._spec_of(trials).items()
            if isinstance(kind, Reals)
        ]

    def _spec_of(self, trials: Trials) -> Spec:
        n_models = len(trials.coef)
        spec: dict[str, Counts] = {
            "losses": Reals((n_models,)),
            "gradients": Reals(trials.coef.shape, trials.bound),
            "curvatures": Reals((n_models,)),
        }
        if self.with_lengths:
            spec["squared_lengths"] = Reals(())
            spec["n_lengths"] = Counts(())
        if self.objective.scoring:
            spec["counts"] = self.objective.score_counts.spec(n_models)
        return spec

    def _feature_passes(self, X: Array, data: LocalData) -> list[FeatureBlocks]:
        """Return the rows' features for each of `trials`, to be read once."""
        objective = self.objective
        size = jitter_size(data, len(X), self._narrowest, self.sends_histograms)
        cache = data.dataset.cache
        keys = []
        passes = []
        for trials in self.trials:
            slices = row_blocks(trials, X)
            features = ScaledFeatures(
                data.jitter,
                size,
                objective.scaling,
                trials.feature_map,
                objective.frequencies,
            )
            keys.append(digest(features.key, str(slices[:1])))
            passes.append(cache.map(keys[-1], features, X, slices))
        cache.keep_only(keys)
        return passes

    def _rows_and_folds(self, data: LocalData) -> tuple[Rows, Array]:
        """Return the rows of the objective's classes, and the fold of each."""
        rows = replace(data.rows, y=data.rows.y.among(self.objective.classes))
        folds = np.full(len(rows), NO_FOLD)
        if self.folds:
            folds = data.assign_folds(self.folds)
        is_known = rows.y.codes >= 0
        if is_known.all():
            return rows, folds
        return rows[is_known], folds[is_known]
