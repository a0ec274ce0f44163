"""The site half: the features of the search, and what it adds up over them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import ndtri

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
from ..folds import make_folds

# Each frequency gives a sine and a cosine. A smooth kernel does with the first few.
MIN_FREQUENCIES, MAX_FREQUENCIES = 128, 1024


def answer(rows: Rows, request: Message) -> SumsReply:
    least = int(take_counts(request, "min_class_rows", least=1))
    codes, folds = make_folds(rows, request, least)
    is_known, reply = codes >= 0, compose()
    coded = Rows(rows.X, Labels(codes, request["classes"]), rows.copies)
    if not is_known.all():
        coded, folds = coded[is_known], folds[is_known]
    for index, gamma in enumerate(take(request, "gammas", FLOATS, None)):
        points = section(request, str(index))
        reply |= nest(str(index), trial_sums(coded, folds, request, points, gamma))
    return SumsReply(reply)


def trial_sums(
    rows: Rows, folds: Array, request: Message, points: Message, gamma: float
) -> Message:
    """Evaluate one gamma's trials: the loss outside each's fold, and counts inside."""
    weights = take(request, "class_weights", FLOATS, len(request["classes"]))
    coef = take(points, "coef", FLOATS, None, None, len(weights) - 1)
    held_out, wide = take_counts(points, "folds", len(coef)), np.hstack(list(coef))
    scaling = Scaling.from_message(request)
    terms_of = terms_for(request, gamma, len(wide))
    losses, gradients = np.zeros(len(coef)), np.zeros_like(wide)
    counts = np.zeros((len(coef), len(weights), len(weights)), np.int64)
    for block in blocks(len(rows), max(wide.shape)) if rows else ():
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
        factors = weights[own] * ~is_held
        losses += np.bincount(trial, factors * loss)
        residuals = (factors[:, None] * residuals[:, :-1]).reshape(len(terms), -1)
        gradients -= 2 * (terms.T @ residuals.astype(terms.dtype))
    by_trial = np.stack(np.hsplit(gradients, len(coef)))
    return compose(losses=losses, gradients=by_trial, counts=counts)


def count_frequencies(sample: Array, params: Params) -> int:
    """Allow four for each direction in which the kernel varies on a sample."""
    values = np.linalg.eigvalsh(kernel_against(sample, params)(sample))
    rank = np.count_nonzero(values > 1e-4 * values[-1])
    return int(np.clip(4 * rank, MIN_FREQUENCIES, MAX_FREQUENCIES))


def draw_frequencies(n_features: int) -> Array:
    """Draw normal vectors that are spread more evenly than random ones."""
    from scipy.stats import qmc

    uniform = qmc.Sobol(n_features, seed=0).random(MAX_FREQUENCIES)
    return np.asarray(ndtri(np.clip(uniform, 1e-9, 1 - 1e-9)).T)


def terms_for(space: Message, gamma: float, n_terms: int) -> Callable[[Array], Array]:
    """Return the function that turns scaled rows into terms, the last of them 1."""
    if "frequencies" in space:
        frequencies = take(space, "frequencies", FLOATS, None, None)[:, : n_terms // 2]
        return partial(_fourier_terms, np.sqrt(2 * gamma) * frequencies)
    if "landmarks" not in space:
        return lambda Z: np.column_stack([Z, np.ones(len(Z))])
    params = replace(Params.from_json(take_text(space, "params")), gamma=gamma)
    kernel = kernel_against(take(space, "landmarks", FLOATS, None, None), params)
    return lambda Z: np.column_stack([kernel(Z), np.ones(len(Z))])


def _fourier_terms(frequencies: Array, Z: Array) -> Array:
    """Single precision is several times faster, and ample for a ranking."""
    phases = frequencies.T.astype(np.float32) @ Z.T.astype(np.float32)
    size = len(phases)
    terms = np.empty((2 * size + 1, len(Z)), np.float32)
    np.cos(phases, out=terms[:size])
    np.sin(phases, out=terms[size:-1])
    terms[:-1] *= np.float32(size**-0.5)
    terms[-1] = 1
    return terms.T
