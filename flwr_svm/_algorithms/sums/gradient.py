"""The one query behind every model that is fitted from sums."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from ..._federation.local import NO_FOLD, LocalData
from ..._federation.query import SumQuery
from ..._metrics.base import Predictions
from ..._metrics.classification import AREAS
from ..._protocol.codec import INLINE, ArrayOf, Floats, Ints
from ..._protocol.message import MalformedError, Message, compose, nest
from ..._protocol.spec import Counts, Keyed, Reals, Spec, nested
from ..._svm.kernels import blocks
from ..._svm.losses import Loss
from ..._svm.params import Params
from ..._svm.primal import Scaling, codes_and_values
from ..._svm.rows import Rows
from ..._tasks import task_of
from ..._utils.typing import Array
from ..score_counts import ScoreCounts
from .feature_map import FeatureMap

NO_SITE = -1
BLOCKS_PER_COUNT = 32  # Counting is slow on few rows.


@dataclass(frozen=True)
class Objective:
    """What all the models of a batch share.

    Parameters
    ----------
    params : Params
        Resolved; a feature map has its own gamma.
    classes : ndarray of shape (n_classes,)
        A row of another class, from a site that joined late, counts for nothing.
    scaling : Scaling
    class_weights : ndarray of shape (n_classes,)
    width : float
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
    width: float
    frequencies: Annotated[Array, Floats(None, None)] | None = None
    scoring: str = ""

    @cached_property
    def loss(self) -> Loss:
        return task_of(self.params).loss(self.params, self.width)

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
        With one output too few, the last class has a score of zero.
    held_out_folds : ndarray of shape (n_models,)
        The fold that each model leaves out, or `NO_FOLD`.
    held_out_sites : ndarray of shape (n_models,) or None
        The rank of the site that each model leaves out, or `NO_SITE`.
    bound : float
        On each entry of a gradient.
    probes : ndarray of shape (n_features, n_probes), default=None
        Coefficients whose squared scores are to be added up.
    """

    feature_map: Annotated[FeatureMap, INLINE]
    coef: Annotated[Array, Floats("n_models", "n_features", None)]
    held_out_folds: Annotated[Array, Ints("n_models")]
    held_out_sites: Annotated[Array, Ints("n_models")] | None
    bound: float
    probes: Annotated[Array, Floats("n_features", None)] | None = None


@dataclass(frozen=True)
class LossGradient(SumQuery):
    """Asks for each model's loss, its gradient and its curvature, over its own rows."""

    objective: Annotated[Objective, INLINE]
    trials: list[Trials]

    def __post_init__(self) -> None:
        if sum(bool(trials.feature_map.n_directions) for trials in self.trials) > 1:
            raise MalformedError("it asks for more than one projection")

    @property
    def is_maskable(self) -> bool:
        return all(trials.held_out_sites is None for trials in self.trials)

    @property
    def sends_histograms(self) -> bool:
        return self.objective.scoring in AREAS

    def reply_spec(self) -> Spec:
        spec: dict[str, Counts | Keyed] = {}
        for index, trials in enumerate(self.trials):
            spec |= nested(str(index), self._spec_of(trials))
        return spec

    def compute(self, data: LocalData) -> Message:
        rows = data.rows
        rows = replace(rows, y=rows.y.among(self.objective.classes))
        folds = np.full(len(rows), NO_FOLD)
        if self.folds:
            folds = data.assign_folds(self.folds)
        is_known = rows.y.codes >= 0
        if not is_known.all():
            rows = rows[is_known]
            folds = folds[is_known]
        sums: Message = {}
        for index, trials in enumerate(self.trials):
            sums |= nest(
                str(index), _sums(self.objective, trials, rows, folds, data.rank)
            )
        return sums

    def _spec_of(self, trials: Trials) -> Spec:
        n_models = len(trials.coef)
        has_linear_term = bool(self.objective.loss.intercept_slope)
        spec: dict[str, Counts] = {
            "losses": Reals((n_models,), is_signed=has_linear_term),
            "gradients": Reals(trials.coef.shape, trials.bound),
            "curvatures": Reals((n_models,), is_signed=False),
        }
        if trials.probes is not None:
            spec["probed"] = Reals((), is_signed=False)
            spec["n_probed"] = Reals((), is_signed=False)
        if self.objective.scoring:
            spec["counts"] = self.objective.score_counts.spec(n_models)
        return spec


def _sums(
    objective: Objective, trials: Trials, rows: Rows, folds: Array, rank: int
) -> Message:
    """Evaluate all the models of one feature map in one pass over the rows."""
    n_models, _, n_outputs = trials.coef.shape
    n_classes = len(objective.classes)
    to_features = trials.feature_map.function(objective.params, objective.frequencies)
    coef = np.hstack(list(trials.coef))
    intercepts = coef[-1].copy()  # They may be too large for single precision.
    coef[-1] = 0
    row_weights = objective.class_weights[rows.y.codes] * rows.weights
    losses = np.zeros(n_models)
    curvatures = np.zeros(n_models)
    total_weights = np.zeros(n_models)
    gradients = np.zeros_like(coef)
    probed = 0.0
    counter = _HeldOutCounter(objective, rows, intercepts, n_models)

    width = max(len(objective.scaling.centre), *coef.shape)
    for block in blocks(len(rows), width) if rows else ():
        features = to_features(objective.scaling(rows.X[block]))
        outputs = features @ coef.astype(features.dtype, copy=False) + intercepts
        # The loss gets an entry for each row, and within that for each model.
        row = np.arange(block.start, block.start + len(features)).repeat(n_models)
        scores = np.zeros((len(row), n_classes))
        scores[:, :n_outputs] = outputs.reshape(len(row), n_outputs)
        row_losses, slopes, row_curvatures = objective.loss(scores, rows.y[row])

        is_held_out = _is_held_out(trials, folds[block], rank)
        weights = np.where(is_held_out, 0.0, row_weights[block, None])
        losses += np.einsum("rm,rm->m", weights, row_losses.reshape(weights.shape))
        curvatures += np.einsum(
            "rm,rm->m", weights, row_curvatures.reshape(weights.shape)
        )
        total_weights += np.einsum("rm->m", weights)
        slopes = weights.reshape(-1, 1) * slopes[:, :n_outputs]
        slopes = slopes.reshape(outputs.shape).astype(features.dtype, copy=False)
        gradients += features.T @ slopes

        if objective.scoring:
            entries = np.flatnonzero(is_held_out)
            counter.add(row[entries], entries % n_models, scores[entries])
        if trials.probes is not None:
            probed += rows.multiplicity[block] @ ((features @ trials.probes) ** 2).sum(
                axis=1
            )

    gradients = np.stack(np.hsplit(gradients, n_models))
    intercept_slopes = objective.loss.intercept_slope * total_weights
    gradients[:, -1, 0] += intercept_slopes
    losses += intercept_slopes * trials.coef[:, -1, 0]
    sums = compose(losses=losses, gradients=gradients, curvatures=curvatures)
    if trials.probes is not None:
        sums |= compose(probed=probed, n_probed=float(rows.multiplicity.sum()))
    if objective.scoring:
        sums |= compose(counts=counter.total())
    return sums


def _is_held_out(trials: Trials, folds: Array, rank: int) -> Array:
    """Tell which models leave out which rows; of shape (n_rows, n_models)."""
    is_held_out = folds[:, None] == trials.held_out_folds
    is_held_out &= trials.held_out_folds != NO_FOLD
    if trials.held_out_sites is not None:
        is_held_out |= trials.held_out_sites == rank
    return np.asarray(is_held_out)


class _HeldOutCounter:
    """Gathers the scores of held-out rows, and counts them a few blocks at a time."""

    def __init__(
        self, objective: Objective, rows: Rows, intercepts: Array, n_models: int
    ) -> None:
        self._objective = objective
        self._rows = rows
        self._intercepts = intercepts
        self._n_models = n_models
        self._pending: list[tuple[Array, Array, Array]] = []
        self._counted: Array | int = 0

    def add(self, row: Array, model: Array, scores: Array) -> None:
        self._pending.append((row, model, scores))
        if len(self._pending) == BLOCKS_PER_COUNT:
            self._counted = self.total()
            self._pending = []

    def total(self) -> Array:
        score_counts = self._objective.score_counts
        counts = score_counts.zeros(self._n_models) + self._counted
        if not self._pending:
            return counts
        row, model, scores = map(np.concatenate, zip(*self._pending, strict=True))
        n_classes = scores.shape[1]
        if n_classes > 1:
            scores -= scores.mean(axis=1, keepdims=True)
        for index in range(self._n_models):
            own = row[model == index]
            predicted, values = codes_and_values(scores[model == index])
            multiplicity = self._rows.multiplicity[own]
            predictions = Predictions(
                self._rows.y[own], predicted, values, multiplicity
            )
            intercept = None
            if n_classes == 2:
                intercept = -self._intercepts[index] / np.sqrt(2)
            counts[index] += score_counts.count(predictions, intercept, False)
        return counts
