"""The site half: the survey of "sums", and then the sums of every trial."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ...._metrics.base import Predictions
from ...._protocol.message import (
    FLOATS,
    Message,
    compose,
    nest,
    section,
    take,
    take_counts,
    take_text,
)
from ...._protocol.replies import SumsReply
from ...._svm.kernels import blocks, kernel_against
from ...._svm.params import Params
from ...._svm.primal import Scaling, codes_and_values
from ...._svm.rows import Rows
from ...._tasks import task_of
from ...._utils.typing import Array
from ...sums import site as sums
from ..folds import make_folds
from ..tallies import Tally, tally_for
from .fourier import fourier_terms

BLOCKS_A_TALLY = 32  # Counting is slow on few rows.


def answer(rows: Rows, request: Message) -> SumsReply:
    if "step" in request:
        return sums.answer(rows, request)
    least = int(take_counts(request, "min_class_rows", least=1))
    codes, folds = make_folds(rows, request, least)
    is_known, reply = codes >= 0, compose()
    coded = replace(rows, y=rows.y.among(request["classes"]))
    if not is_known.all():
        coded, folds = coded[is_known], folds[is_known]
    for index, gamma in enumerate(take(request, "gammas", FLOATS, None)):
        if points := section(request, str(index)):
            reply |= nest(str(index), trial_sums(coded, folds, request, points, gamma))
    return SumsReply(reply)


def trial_sums(
    rows: Rows, folds: Array, request: Message, points: Message, gamma: float
) -> Message:
    """Evaluate one gamma's trials: the loss outside each's fold, and counts inside."""
    weights = take(request, "class_weights", FLOATS, len(request["classes"]))
    coef = take(points, "coef", FLOATS, None, None, n_sent := max(1, len(weights) - 1))
    params, scaling = (
        Params.from_json(take_text(request, "params")),
        Scaling.from_message(request),
    )
    loss = task_of(params).loss(params, float(take(request, "width", FLOATS)))
    tally, d = (
        tally_for(take_text(request, "scoring"), params, len(weights)),
        len(scaling.centre),
    )
    terms_of = _terms_for(request | points, gamma, d, coef.shape[1])
    held_out, wide = take_counts(points, "folds", len(coef)), np.hstack(list(coef))
    (losses, bends), gradients = np.zeros((2, len(coef))), np.zeros_like(wide)
    counts, held = tally.zeros(len(coef)), []
    # An intercept far from zero would not survive single precision.
    intercepts, wide[-1] = wide[-1].copy(), 0
    for block in blocks(len(rows), max(d, *wide.shape)) if rows else ():
        terms = terms_of(scaling(rows.X[block]))
        # One entry for each row, and within it for each trial.
        row, trial = np.divmod(np.arange(len(terms) * len(coef)), len(coef))
        row += block.start
        is_held, scores = (
            folds[row] == held_out[trial],
            np.zeros((len(row), len(weights))),
        )
        scores[:, :n_sent] = (terms @ wide.astype(terms.dtype) + intercepts).reshape(
            len(row), -1
        )
        held.append((row[is_held], trial[is_held], scores[is_held]))
        values, slopes, curvatures = loss(scores, rows.y[row])
        factors = weights[rows.y.codes[row]] * rows.weights[row] * ~is_held
        losses += np.bincount(trial, factors * values)
        bends += np.bincount(trial, factors * curvatures)
        slopes = (factors[:, None] * slopes[:, :n_sent]).reshape(len(terms), -1)
        gradients += terms.T @ slopes.astype(terms.dtype)
        if len(held) == BLOCKS_A_TALLY or block.stop >= len(rows):
            centres = (
                -intercepts / np.sqrt(2) if len(weights) == 2 else [None] * len(coef)
            )
            counts += _tallies(
                tally, rows, centres, *map(np.concatenate, zip(*held, strict=True))
            )
            held.clear()
    by_trial = np.stack(np.hsplit(gradients, len(coef)))
    return compose(losses=losses, curvatures=bends, gradients=by_trial, counts=counts)


def _tallies(
    tally: Tally, rows: Rows, centres: Any, row: Array, trial: Array, scores: Array
) -> Array:
    """Count held-out scores by trial. `centres` are the trials' intercepts, or None."""
    if scores.shape[1] > 1:
        scores -= scores.mean(axis=1, keepdims=True)
    counts = tally.zeros(len(centres))
    for index, centre in enumerate(centres):
        own = row[trial == index]
        predictions = Predictions(
            rows.y[own],
            *codes_and_values(scores[trial == index]),
            rows.multiplicity[own],
        )
        counts[index] = tally.count(predictions, centre, False)
    return counts


def _terms_for(
    space: Message, gamma: float, n_features: int, n_terms: int
) -> Callable[[Array], Array]:
    """Return the function that turns scaled rows into terms, the last of them 1."""
    if "frequencies" in space:
        frequencies = take(space, "frequencies", FLOATS, n_features, None)
        return fourier_terms(frequencies, gamma, n_terms)
    if "landmarks" not in space:
        return lambda Z: np.column_stack([Z, np.ones(len(Z))])
    params = replace(Params.from_json(take_text(space, "params")), gamma=gamma)
    kernel = kernel_against(take(space, "landmarks", FLOATS, None, n_features), params)
    return lambda Z: np.column_stack([kernel(Z), np.ones(len(Z))])
