"""The one query behind every model that is fitted from sums."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, TypeAlias

import numpy as np

from ..._federation.local import NO_FOLD, LocalData
from ..._federation.query import PerturbedSumQuery
from ..._metrics.base import Predictions
from ..._metrics.classification import AREAS
from ..._protocol.codec import INLINE, ArrayOf, Floats, Ints
from ..._protocol.message import Message, compose, digest, nest, section
from ..._protocol.spec import Counts, Keyed, Reals, Spec, nested
from ..._svm.kernels import blocks
from ..._svm.losses import Loss
from ..._svm.params import Params
from ..._svm.primal import Scaling, codes_and_values
from ..._svm.rows import Rows
from ..._tasks import task_of
from ..._utils.block_cache import BlockCache
from ..._utils.typing import Array
from ..score_counts import ScoreCounts
from .feature_map import FeatureMap, ScaledFeatures
from .noise import SEARCH_SIGMA, SIGMA, capped_weights, root_mean_square

FeatureBlocks: TypeAlias = Iterator[tuple[slice, Array]]

NO_SITE = -1
BLOCK_CELLS = 2**20  # The loss is slow on few rows.
BLOCKS_PER_COUNT = 2  # So is counting.
N_SAMPLED = 32  # Whitening one row costs as much as all other work on a thousand.


@dataclass(frozen=True)
class Objective:
    """What all the models of a batch share.

    Parameters
    ----------
    params : Params
        Resolved; a feature map has its own gamma, and a model its own C.
    classes : ndarray of shape (n_classes,)
        A row of another class, from a site that joined late, counts for nothing.
    scaling : Scaling
    class_weights : ndarray of shape (n_classes,)
    width : float, default=1.0
        Over how much a corner of the loss is rounded off.
    frequencies : ndarray of shape (n_columns, n_frequencies), default=None
        For random Fourier features.
    scoring : str, default=""
        The score, if any, for which each model counts its held-out fold.
    """

    params: Params
    classes: Annotated[Array, ArrayOf("n_classes")]
    scaling: Annotated[Scaling, INLINE]
    class_weights: Annotated[Array, Floats("n_classes")]
    width: float = 1.0
    frequencies: Annotated[Array, Floats(None, None)] | None = None
    scoring: str = ""

    @cached_property
    def loss(self) -> Loss:
        return task_of(self.params).loss(self.params, len(self.classes), self.width)

    @cached_property
    def score_counts(self) -> ScoreCounts:
        return ScoreCounts.of(self.scoring, self.params, len(self.classes))


@dataclass(frozen=True)
class Trials:
    """The points at which to evaluate the models of one feature map.

    Parameters
    ----------
    feature_map : FeatureMap
    coef : ndarray of shape (n_models, n_features, n_outputs)
    held_out_folds : ndarray of shape (n_models,)
        The fold that each model leaves out, or `NO_FOLD`.
    held_out_sites : ndarray of shape (n_models,) or None
        The rank of the site that each model leaves out, or `NO_SITE`.
    bound : float
        On each entry of a gradient.
    """

    feature_map: Annotated[FeatureMap, INLINE]
    coef: Annotated[Array, Floats("n_models", "n_features", None)]
    held_out_folds: Annotated[Array, Ints("n_models")]
    held_out_sites: Annotated[Array, Ints("n_models")] | None
    bound: float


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
        passes = self._feature_passes(rows.X, data.dataset.cache)
        for index, trials in enumerate(self.trials):
            own = _sums(self.objective, trials, passes[index], rows, folds, data.rank)
            if self.with_lengths:
                squares = _squared_lengths(self.objective, trials.feature_map, rows)
                own |= compose(squared_lengths=squares.sum(), n_lengths=len(squares))
            sums |= nest(str(index), own)
        return sums

    def deviations(self, data: LocalData) -> Mapping[str, float]:
        """Scale sigma to the heaviest class, a typical weight and a typical row."""
        objective = self.objective
        rows = replace(data.rows, y=data.rows.y.among(objective.classes))
        is_search = bool(objective.scoring) or len(self.trials) > 1
        sigma = SEARCH_SIGMA if is_search else SIGMA
        weight = np.abs(objective.class_weights).max()
        weight *= root_mean_square(capped_weights(rows.weights))
        deviations: dict[str, float] = {}
        for index, trials in enumerate(self.trials):
            length = 1.0
            if trials.feature_map.is_linear and rows:
                squares = _squared_lengths(objective, trials.feature_map, rows)
                length = np.sqrt(1 + np.median(squares))
            sizes = {
                "gradients": weight * length,
                "losses": weight * objective.loss.unit(rows.y),
                "curvatures": weight * objective.loss.max_curvature,
                "squared_lengths": length**2,
            }
            if objective.scoring:
                sizes["counts"] = objective.score_counts.term_size(rows.y)
            deviations |= {f"{index}.{name}": sigma * sizes[name] for name in sizes}
        return {name: float(deviations[name]) for name in self._noisy_names}

    def split(self, totals: Mapping[str, Any]) -> list[tuple[Message, Message]]:
        """Return, for each of `trials`, its totals and their noise's deviations."""
        noise = dict(zip(self._noisy_names, np.sqrt(totals["variances"]), strict=True))
        return [
            (section(dict(totals), str(index)), section(noise, str(index)))
            for index in range(len(self.trials))
        ]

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

    def _feature_passes(self, X: Array, cache: BlockCache) -> list[FeatureBlocks]:
        """Return the rows' features for each of `trials`, to be read once."""
        objective = self.objective
        keys = []
        passes = []
        for trials in self.trials:
            n_models, n_features, n_outputs = trials.coef.shape
            width = max(X.shape[1], n_features, n_models * n_outputs)
            slices = list(blocks(len(X), width, BLOCK_CELLS)) if len(X) else []
            features = ScaledFeatures(
                objective.scaling, trials.feature_map, objective.frequencies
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


def _sums(
    objective: Objective,
    trials: Trials,
    feature_blocks: FeatureBlocks,
    rows: Rows,
    folds: Array,
    rank: int,
) -> Message:
    """Evaluate all the models of one feature map in one pass over the rows."""
    n_models, _, n_outputs = trials.coef.shape
    coef = np.hstack(list(trials.coef))
    intercepts = coef[-1].copy()  # They may be too large for single precision.
    coef[-1] = 0
    row_weights = objective.class_weights[rows.y.codes] * rows.weights
    losses = np.zeros(n_models)
    curvatures = np.zeros(n_models)
    gradients = np.zeros_like(coef)
    total_weights = np.zeros(n_models)
    counter = _HeldOutCounter(objective, rows, trials.coef[:, -1])

    for block, features in feature_blocks:
        outputs = features @ coef.astype(features.dtype, copy=False) + intercepts
        # The loss gets an entry for each row, and within that for each model.
        row = np.arange(block.start, block.start + len(features)).repeat(n_models)
        entries = outputs.reshape(len(row), n_outputs)
        row_losses, slopes, row_curvatures = objective.loss(entries, rows.y[row])

        is_held_out = _is_held_out(trials, folds[block], rank)
        weights = np.where(is_held_out, 0.0, row_weights[block, None])
        losses += np.einsum("rm,rm->m", weights, row_losses.reshape(weights.shape))
        curvatures += np.einsum(
            "rm,rm->m", weights, row_curvatures.reshape(weights.shape)
        )
        total_weights += np.einsum("rm->m", weights)
        slopes = (weights.reshape(-1, 1) * slopes).reshape(outputs.shape)
        gradients += trials.feature_map.weighted_sums(features, slopes)

        if objective.scoring:
            held_out = np.flatnonzero(is_held_out)
            counter.add(row[held_out], held_out % n_models, entries[held_out])

    intercept_slopes = objective.loss.intercept_slope * total_weights
    gradients[-1, ::n_outputs] += intercept_slopes
    losses += intercept_slopes * trials.coef[:, -1, 0]
    gradients = trials.feature_map.whiten(gradients)
    gradients = np.stack(np.hsplit(gradients, n_models))
    sums = compose(losses=losses, gradients=gradients, curvatures=curvatures)
    if objective.scoring:
        sums |= compose(counts=counter.total())
    return sums


def _squared_lengths(
    objective: Objective, feature_map: FeatureMap, rows: Rows
) -> Array:
    """Return those of a few rows' whitened features, less 1 for the constant."""
    if not rows:
        return np.empty(0)
    sample = rows.X[:: -(-len(rows) // N_SAMPLED)]
    to_features = feature_map.function(objective.frequencies)
    features = to_features(objective.scaling(sample))
    whitened = feature_map.whiten(features.T)
    return np.asarray(np.maximum((whitened**2).sum(axis=0) - 1, 0))


def _is_held_out(trials: Trials, folds: Array, rank: int) -> Array:
    """Tell which models leave out which rows; of shape (n_rows, n_models)."""
    is_held_out = folds[:, None] == trials.held_out_folds
    is_held_out &= trials.held_out_folds != NO_FOLD
    if trials.held_out_sites is not None:
        is_held_out |= trials.held_out_sites == rank
    return np.asarray(is_held_out)


class _HeldOutCounter:
    """Gathers the outputs of held-out rows, and counts them a few blocks at a time."""

    def __init__(self, objective: Objective, rows: Rows, intercepts: Array) -> None:
        self._objective = objective
        self._rows = rows
        self._intercepts = intercepts  # of shape (n_models, n_outputs)
        self._pending: list[tuple[Array, Array, Array]] = []
        self._counted: Array | int = 0

    def add(self, row: Array, model: Array, outputs: Array) -> None:
        self._pending.append((row, model, outputs))
        if len(self._pending) == BLOCKS_PER_COUNT:
            self._counted = self.total()
            self._pending = []

    def total(self) -> Array:
        objective = self._objective
        counts = objective.score_counts.zeros(len(self._intercepts)) + self._counted
        if not self._pending:
            return counts
        row, model, outputs = map(np.concatenate, zip(*self._pending, strict=True))
        scores = objective.loss.scores(outputs)
        _, intercepts = codes_and_values(objective.loss.scores(self._intercepts))
        for index, intercept in enumerate(intercepts):
            own = row[model == index]
            predicted, values = codes_and_values(scores[model == index])
            multiplicity = self._rows.multiplicity[own]
            predictions = Predictions(
                self._rows.y[own], predicted, values, multiplicity
            )
            offset = intercept[0] if len(objective.classes) == 2 else None
            counts[index] += objective.score_counts.count(predictions, offset, False)
        return counts
