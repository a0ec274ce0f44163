"""The site half: the sums of the survey, and then a trial model's loss and gradient."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..._metrics.calibration import N_FOLDS
from ..._protocol.message import (
    FLOATS,
    LABELS,
    MalformedError,
    Message,
    compose,
    take,
    take_counts,
    take_text,
)
from ..._protocol.replies import SumsReply
from ..._svm.kernels import blocks, kernel_against
from ..._svm.params import Params
from ..._svm.primal import PrimalModel, Scaling
from ..._svm.rows import Rows
from ..._tasks import task_of
from ..._utils.typing import Array
from ..search.folds import make_folds
from .directions import project
from .loss import LossSums, loss_sums
from .sizing import MOST_LANDMARKS, PRODUCT_CELLS

MOMENTS, KERNEL_SUMS = "class moments", "kernel sums"
NO_ROWS, ALL_ROWS = N_FOLDS, N_FOLDS + 1  # what a rider holds out, if not a fold


def answer(rows: Rows, request: Message) -> SumsReply:
    if "step" not in request:
        return SumsReply(model_sums(rows, request))
    steps = {MOMENTS: class_moments, KERNEL_SUMS: kernel_sums}
    if (step := take_text(request, "step")) not in steps:
        raise MalformedError("it names no known step")
    return SumsReply(steps[step](rows, request))


def model_sums(rows: Rows, request: Message) -> Message:
    """Sum the loss of the model and any riders, and any probes' squared scores."""
    model = PrimalModel.from_message(request)
    class_weights = take(request, "class_weights", FLOATS, len(model.classes))
    loss = task_of(model.params).loss(
        model.params, float(take(request, "width", FLOATS))
    )
    # A site that joined late may have a class that the model lacks.
    y = rows.y.among(model.classes)
    weights = class_weights[y.codes] * rows.weights * (y.codes >= 0)
    coefs, is_in = model.coef[None], np.ones((1, len(rows)), bool)
    if "riders" in request:
        riders = take(request, "riders", FLOATS, None, *model.coef.shape)
        held_out = take_counts(request, "held_out", len(riders))[:, None]
        _, folds = make_folds(rows, request, int(request["min_class_rows"]))
        coefs = np.concatenate([coefs, riders])
        is_in = np.vstack([is_in, (held_out != folds) & (held_out != ALL_ROWS)])
    totals = np.zeros(len(coefs)), np.zeros_like(coefs), np.zeros(len(coefs))
    sums, probes = compose(), None
    if "probes" in request:
        probes = take(request, "probes", FLOATS, len(model.coef), None)
        sums = compose(probed=0.0, n_probed=0.0)
    n_directions = 0
    if "n_directions" in request:
        if not 0 < len(model.landmarks) <= MOST_LANDMARKS:
            raise MalformedError("it asks to project on no landmarks, or too many")
        n_directions = int(take_counts(request, "n_directions"))
    for block, terms in model.blocks(rows.X) if rows else ():
        project(terms, model.landmarks, model.params, n_directions)
        for index, coef in enumerate(coefs):
            parts = loss_sums(
                loss, terms, coef, y[block], weights[block] * is_in[index, block]
            )
            for total, part in zip(totals, parts, strict=True):
                total[index] += part
        if probes is not None:
            multiplicity = rows.multiplicity[block] * (y.codes[block] >= 0)
            sums["probed"] += multiplicity @ ((terms @ probes) ** 2).sum(axis=1)
            sums["n_probed"] += multiplicity.sum()
    for name, total in zip(LossSums._fields, totals, strict=True):
        sums |= {name: np.asarray(total[0])} | (
            {f"rider.{name}": total[1:]} if len(total) > 1 else {}
        )
    return sums


def class_moments(rows: Rows, request: Message) -> Message:
    """Sum each class's scaled rows and their squares, and each group's products.

    A class or a group with fewer rows than the request names is left out.
    """
    scaling, members = Scaling.from_message(request), _members(rows, request)
    groups = take_counts(request, "groups", len(members)) - 1
    for_mean, for_products = _fewest(request, 2)
    d, n_groups = len(scaling.centre), int(groups.max(initial=-1)) + 1
    if n_groups * d * (d + 1) // 2 > PRODUCT_CELLS:
        raise MalformedError("it asks for too many covariances")
    sizes = np.array([len(it) * (len(it) >= for_mean) for it in members])
    has_products = np.array(
        [it >= 0 and sizes[groups == it].sum() >= for_products for it in groups]
    )
    counts, (sums, squares) = np.zeros(len(sizes)), np.zeros((2, len(sizes), d))
    products = np.zeros((n_groups, d, d))
    for code in np.flatnonzero(sizes):
        for Z, multiplicity in _scaled_blocks(rows, members[code], scaling, d):
            counts[code] += multiplicity.sum()
            sums[code] += multiplicity @ Z
            squares[code] += multiplicity @ Z**2
            if has_products[code]:
                products[groups[code]] += Z.T @ (multiplicity[:, None] * Z)
    reply = compose(counts=counts, sums=sums, squares=squares)
    if n_groups:
        reply |= compose(
            product_counts=counts * has_products,
            product_sums=sums * has_products[:, None],
            products=products[:, *np.triu_indices(d)],
        )
    return reply


def kernel_sums(rows: Rows, request: Message) -> Message:
    """For each gamma, sum the kernel between each stand-in and its class's rows."""
    scaling, members = Scaling.from_message(request), _members(rows, request)
    sizes = take_counts(request, "sizes", len(members))
    fewest = _fewest(request, len(members))
    points = take(request, "stand_ins", FLOATS, sizes.sum(), len(scaling.centre))
    params = Params.from_json(take_text(request, "params"))
    gammas = take(request, "gammas", FLOATS, None)
    sums, ends = np.zeros((len(gammas), len(points))), sizes.cumsum()
    for own, size, end, least in zip(members, sizes, ends, fewest, strict=True):
        if not size or len(own) < max(least, 1):
            continue
        for total, gamma in zip(sums[:, end - size : end], gammas, strict=True):
            kernel = kernel_against(
                points[end - size : end], replace(params, gamma=gamma)
            )
            width = max(size, points.shape[1])
            for Z, multiplicity in _scaled_blocks(rows, own, scaling, width):
                total += multiplicity @ kernel(Z)
    return compose(kernel_sums=sums)


def _fewest(request: Message, size: int) -> Array:
    """Under masks there is no least number: it could leave one site in the total."""
    return take_counts(request, "fewest_rows", size) * ("rank" not in request)


def _members(rows: Rows, request: Message) -> list[Array]:
    """Return the places of the rows of each class that the request names."""
    classes = take(request, "classes", LABELS, None)
    codes = rows.y.codes_in(classes) if rows else np.empty(0)
    return [np.flatnonzero(codes == code) for code in range(len(classes))]


def _scaled_blocks(
    rows: Rows, places: Array, scaling: Scaling, width: int
) -> Iterator[tuple[Array, Array]]:
    for block in blocks(len(places), width):
        yield scaling(rows.X[places[block]]), rows.multiplicity[places[block]]
