"""The site half: its rows' out-of-fold values, from the federation or from itself."""

from dataclasses import replace

import numpy as np

from ..._metrics.base import Predictions, Scorer
from ..._metrics.bins import Bins
from ..._metrics.calibration import N_FOLDS
from ..._metrics.classification import ClassScorer
from ..._protocol.message import FLOATS, Message, take, take_counts
from ..._svm.dual import DualModel
from ..._svm.params import Params
from ..._svm.primal import PrimalModel
from ..._svm.rows import Rows
from ..._svm.solver import as_given
from ..._tasks import task_of
from ..._utils.labels import Labels
from ..._utils.matrices import dense_if_narrow
from ..._utils.typing import Array
from ..search.folds import make_folds

MAX_OWN_ROWS = 10_000  # A site's own models take a sample of no more.


def out_of_fold(
    rows: Rows, svm: DualModel | PrimalModel, request: Message
) -> Predictions:
    """Judge the rows that the server does not hold."""
    if isinstance(svm, DualModel):
        rows = rows[~np.isin(np.arange(len(rows)), take_counts(request, "known", None))]
        return Predictions.of_rows(svm, rows)
    predictions = Predictions.of_rows(svm, rows)
    folds = make_folds(rows, request, int(request["min_class_rows"]))[1]
    for fold in np.unique(folds[folds >= 0]):
        coef = take(request, f"fold.{fold}.coef", FLOATS, *svm.coef.shape)
        predictions.put(folds == fold, replace(svm, coef=coef), rows.X)
    return predictions


def alone(rows: Rows, params: Params, classes: Array) -> Predictions | None:
    """Cross-validate a model of these rows alone; None if they are too few to fold."""
    own, codes, _ = rows.class_totals()
    if (
        len(own) < min(2, len(classes))
        or np.bincount(codes, rows.multiplicity).min() < N_FOLDS
    ):
        return None
    places = Labels.of(own).codes_in(classes)
    values = np.full((len(rows), len(classes) if len(classes) > 2 else 1), -0.5)
    predictions = Predictions(
        rows.y, np.zeros(len(rows), np.int64), values, rows.multiplicity
    )
    folds, rng = deal(rows.y, N_FOLDS), np.random.default_rng(0)
    if (folds < 0).any() or (places < 0).any():
        return None
    for fold in np.unique(folds):
        rest, held = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
        sample = rows[np.sort(rng.permutation(rest)[:MAX_OWN_ROWS])]
        if np.count_nonzero(sample.y.counts) < len(own):
            return None
        sample = replace(sample, X=dense_if_narrow(sample.X))
        svm = task_of(params).solve(*as_given(params, sample)).svm
        predicted, found = svm.predict_with_values(rows.X[held])
        predictions.predicted[held] = places[predicted]
        if len(own) == 2 < len(classes):  # Spread the one value as votes would be.
            lean = found / (3 * (1 + np.abs(found)))
            found = np.hstack([(found < 0) - lean, (found >= 0) + lean])
        predictions.values[np.ix_(held, places if len(classes) > 2 else places[:1])] = (
            found
        )
    return predictions


def alone_scoring(
    svm: DualModel | PrimalModel, own: Predictions | None = None
) -> Scorer:
    """Score what `alone` gives. The site chooses the bins: only their order counts."""
    task, n_classes = task_of(svm.params), len(svm.classes)
    if not task.has_classes:
        return task.scorer(svm)
    grid = Bins.fine(n_classes, n_classes > 2, None)
    return ClassScorer(svm.classes, grid.around(own.values) if own else grid)


def deal(y: Labels, n_folds: int) -> Array:
    """Shuffle each class evenly into folds. A class's only row gets -1."""
    order = np.random.default_rng(0).permutation(len(y))
    order = order[np.argsort(y.codes[order], kind="stable")]
    folds = np.empty(len(y), np.int64)
    folds[order] = np.arange(len(y)) % n_folds
    return np.where(y.counts[y.codes] > 1, folds, -1)
