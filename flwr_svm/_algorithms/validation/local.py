"""Cross-validating a model of one site's rows alone."""

from dataclasses import replace

import numpy as np

from ..._federation.folds import assign_folds
from ..._metrics.base import Predictions
from ..._metrics.bins import Bins, n_value_columns
from ..._metrics.calibration import N_FOLDS
from ..._metrics.classification import ClassScorer
from ..._metrics.people import PersonScorer
from ..._svm.dual import DualModel
from ..._svm.params import Params
from ..._svm.primal import PrimalModel
from ..._svm.rows import Rows
from ..._svm.solver import as_given
from ..._tasks import task_of
from ..._utils.labels import Labels
from ..._utils.matrices import dense_if_narrow
from ..._utils.typing import Array

MAX_OWN_ROWS = 10_000  # A site's own models take a sample of no more.
NO_VOTES = -0.5  # the value of a class that the site lacks


def cross_val_predict(
    rows: Rows, groups: Array | None, params: Params, classes: Array
) -> Predictions | None:
    """Predict each row by a model of the other folds.

    Parameters
    ----------
    rows : Rows
    groups : ndarray of shape (n_rows,) or None
        Each row's person.
    params : Params
    classes : ndarray of shape (n_classes,)
        Those of the federation, by which the predictions are coded.

    Returns
    -------
    predictions : Predictions or None
        None if the rows are too few to fold.
    """
    own_classes, codes, _ = rows.class_totals()
    if len(own_classes) < min(2, len(classes)):
        return None
    if np.bincount(codes, rows.multiplicity).min() < N_FOLDS:
        return None
    own_codes = Labels.of(own_classes).codes_in(classes)
    if (own_codes < 0).any():
        return None
    first_folds = np.arange(len(own_classes))
    folds = assign_folds(codes, N_FOLDS, first_folds, groups=groups)
    is_multiclass = len(classes) > 2
    columns = own_codes if is_multiclass else np.zeros(1, np.int64)
    predicted = np.zeros(len(rows), np.int64)
    values = np.full((len(rows), n_value_columns(len(classes))), NO_VOTES)
    rng = np.random.default_rng(0)
    for fold in np.unique(folds):
        held_out = np.flatnonzero(folds == fold)
        others = np.flatnonzero(folds != fold)
        sample = rows[np.sort(rng.permutation(others)[:MAX_OWN_ROWS])]
        if np.count_nonzero(sample.y.counts) < len(own_classes):
            return None
        sample = replace(sample, X=dense_if_narrow(sample.X))
        svm = task_of(params).solve(*as_given(params, sample)).svm
        fold_codes, fold_values = svm.predict_with_values(rows.X[held_out])
        if is_multiclass and len(own_classes) == 2:
            fold_values = _as_votes(fold_values)
        predicted[held_out] = own_codes[fold_codes]
        values[np.ix_(held_out, columns)] = fold_values
    return Predictions(rows.y, predicted, values, rows.multiplicity, groups=groups)


def local_scorer(
    svm: DualModel | PrimalModel, own: Predictions | None = None
) -> PersonScorer:
    """Score what `cross_val_predict` gives. Only the order of its bins counts."""
    task = task_of(svm.params)
    if not task.has_classes:
        return PersonScorer(task.scorer(svm), svm.classes)
    n_classes = len(svm.classes)
    bins = Bins.fine(n_classes, n_classes > 2, None)
    if own:
        bins = bins.around(own.values)
    return PersonScorer(ClassScorer(svm.classes, bins), svm.classes)


def _as_votes(values: Array) -> Array:
    """Spread the one value of two classes over two columns, like `SVC`'s votes."""
    confidence = values / (3 * (1 + np.abs(values)))
    return np.hstack([(values < 0) - confidence, (values >= 0) + confidence])
