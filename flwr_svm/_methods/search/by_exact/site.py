"""The site half: each trial's tally, and the rows that would change it."""

import numpy as np

from ...._metrics.base import Predictions
from ...._metrics.classification import plain_bins_for
from ...._protocol.message import Message, compose, section, take_counts, take_text
from ...._protocol.replies import RowsReply
from ...._svm.dual import DualModel
from ...._svm.params import Params
from ...._svm.rows import Rows
from ...._utils.typing import Array
from ...exact.site import violators
from ...pool import unsent_rows
from ..folds import make_folds
from ..tallies import tally_for


def answer(rows: Rows, request: Message) -> RowsReply:
    codes, folds = make_folds(rows, request)
    classes, held_out = request["classes"], take_counts(request, "folds", None)
    unsent = unsent_rows(len(rows), request)
    groups, share = codes * int(request["cv"]) + folds, float(request["seed_share"])
    chosen = [
        unsent[groups[unsent] == group][: int(np.ceil(share * size))]
        for group, size in zip(*np.unique(groups, return_counts=True), strict=True)
    ]
    wanted = np.zeros(len(held_out), np.int64)
    params = Params.from_json(take_text(request, "params"))
    tally = tally_for(take_text(request, "scoring"), params, len(classes))
    counts, y = tally.zeros(len(held_out)), rows.y.among(classes)
    for index, fold in enumerate(held_out if len(rows) else []):
        trial = section(request, str(index))
        svm, held = DualModel.from_message(trial), folds == fold
        predictions = Predictions.by(
            svm, rows.X[held], y[held], rows.multiplicity[held]
        )
        predictions.predicted[:] = classes.searchsorted(svm.classes)[
            predictions.predicted
        ]
        grid = plain_bins_for(svm)
        counts[index] = tally.count(predictions, grid.intercept, grid.are_votes)
        rest = unsent[~held[unsent] & (rows.y[unsent].codes_in(svm.classes) >= 0)]
        picks, backlog = violators(
            rows[rest], trial, int(take_counts(request, "quota"))
        )
        chosen.append(rest[picks])
        wanted[index] = len(picks) + backlog
    own = np.unique(np.concatenate([np.empty(0, np.int64), *chosen]))
    n_left_out = max(0, len(own) - int(take_counts(request, "room")))
    if n_left_out:
        own = _in_turns(unsent[np.isin(unsent, own)], codes)[:-n_left_out]
    sizes = np.zeros((int(request["cv"]), len(classes)))
    np.add.at(sizes, (folds[codes >= 0], codes[codes >= 0]), rows.weights[codes >= 0])
    facts = compose(
        sizes=sizes.ravel(), backlog=n_left_out, row_folds=np.maximum(folds[own], 0)
    )
    return RowsReply(own, compose(wanted=wanted, counts=counts), facts)


def _in_turns(ids: Array, codes: Array) -> Array:
    """Order rows so that the classes take turns."""
    turns = np.empty(len(ids), np.int64)
    for code in np.unique(codes[ids]):
        is_own = codes[ids] == code
        turns[is_own] = np.arange(is_own.sum())
    return np.asarray(ids[np.argsort(turns, kind="stable")])
