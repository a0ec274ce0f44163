"""A site's passes over its rows, each for all the models of one feature map."""

from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from ..._federation.folds import NO_FOLD
from ..._metrics.base import Predictions
from ..._protocol.message import Message, compose
from ..._svm.kernels import blocks
from ..._svm.primal import codes_and_values
from ..._svm.rows import Rows
from ..._utils.typing import Array
from .feature_map import FeatureMap
from .objective import Objective, Trials

FeatureBlocks: TypeAlias = Iterator[tuple[slice, Array]]

BLOCK_CELLS = 2**21  # The loss and the counts are slow on few rows.
N_SAMPLED = 32  # Whitening one row costs as much as all other work on a thousand.


def row_blocks(trials: Trials, X: Array) -> list[slice]:
    n_models, n_features, n_outputs = trials.coef.shape
    width = max(X.shape[1], n_features, n_models * n_outputs)
    return list(blocks(len(X), width, BLOCK_CELLS)) if len(X) else []


def loss_sums(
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
    counts = objective.score_counts.zeros(n_models) if objective.scoring else None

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

        if counts is not None:
            counts += _held_out_counts(
                objective, trials, rows[block], is_held_out, outputs
            )

    intercept_slopes = objective.loss.intercept_slope * total_weights
    gradients[-1, ::n_outputs] += intercept_slopes
    losses += intercept_slopes * trials.coef[:, -1, 0]
    gradients = trials.feature_map.whiten(gradients)
    gradients = np.stack(np.hsplit(gradients, n_models))
    sums = compose(losses=losses, gradients=gradients, curvatures=curvatures)
    if counts is not None:
        sums |= compose(counts=counts)
    return sums


def squared_lengths(objective: Objective, feature_map: FeatureMap, rows: Rows) -> Array:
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


def _held_out_counts(
    objective: Objective, trials: Trials, rows: Rows, is_held_out: Array, outputs: Array
) -> Array:
    """Count, for each model, how it scores those of `rows` that it leaves out."""
    counts = objective.score_counts.zeros(len(trials.coef))
    outputs = outputs.reshape(*is_held_out.shape, -1)
    _, intercepts = codes_and_values(objective.loss.scores(trials.coef[:, -1]))
    for model, intercept in enumerate(intercepts):
        own = np.flatnonzero(is_held_out[:, model])
        predicted, values = codes_and_values(objective.loss.scores(outputs[own, model]))
        multiplicity = rows.multiplicity[own]
        predictions = Predictions(rows.y[own], predicted, values, multiplicity)
        offset = intercept[0] if len(objective.classes) == 2 else None
        counts[model] += objective.score_counts.count(predictions, offset, False)
    return counts
