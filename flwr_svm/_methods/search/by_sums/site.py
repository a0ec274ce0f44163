"""The site half: the survey of "sums", and then the sums of every trial."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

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
from ...._svm.expansion import Scaling, hinge
from ...._svm.kernels import blocks, kernel_against
from ...._svm.params import Params
from ...._svm.rows import Rows
from ...._utils.labels import Labels
from ...._utils.typing import Array
from ...sums import site as sums
from ...sums.loss import curvatures
from ..folds import make_folds
from .fourier import fourier_terms


def answer(rows: Rows, request: Message) -> SumsReply:
    if "step" in request:
        return sums.answer(rows, request)
    least = int(take_counts(request, "min_class_rows", least=1))
    codes, folds = make_folds(rows, request, least)
    is_known, reply = codes >= 0, compose()
    coded = Rows(rows.X, Labels(codes, request["classes"]), rows.copies)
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
    coef = take(points, "coef", FLOATS, None, None, len(weights) - 1)
    scaling = Scaling.from_message(request)
    d = len(scaling.centre)
    terms_of = _terms_for(request | points, gamma, d, coef.shape[1])
    held_out, wide = take_counts(points, "folds", len(coef)), np.hstack(list(coef))
    (losses, bends), gradients = np.zeros((2, len(coef))), np.zeros_like(wide)
    counts = np.zeros((len(coef), len(weights), len(weights)), np.int64)
    for block in blocks(len(rows), max(d, *wide.shape)) if rows else ():
        terms = terms_of(scaling(rows.X[block]))
        # One entry for each row, and within it for each trial.
        own = np.repeat(rows.y.codes[block], len(coef))
        trial = np.tile(np.arange(len(coef)), len(terms))
        is_held = (folds[block, None] == held_out).ravel()
        scores = np.zeros((len(own), len(weights)))
        scores[:, :-1] = (terms @ wide.astype(terms.dtype)).reshape(len(own), -1)
        predicted = scores[is_held].argmax(axis=1)
        np.add.at(counts, (trial[is_held], own[is_held], predicted), 1)
        loss, residuals = hinge(scores, own)
        factors = weights[own] * np.repeat(rows.copies[block], len(coef)) * ~is_held
        losses += np.bincount(trial, factors * loss)
        bends += np.bincount(trial, factors * curvatures(residuals))
        residuals = (factors[:, None] * residuals[:, :-1]).reshape(len(terms), -1)
        gradients -= 2 * (terms.T @ residuals.astype(terms.dtype))
    by_trial = np.stack(np.hsplit(gradients, len(coef)))
    return compose(losses=losses, curvatures=bends, gradients=by_trial, counts=counts)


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
