"""What a site adds up about a model: on its test rows, and out of fold."""

from dataclasses import replace

import numpy as np

from .._methods.held_out.site import alone, alone_scoring, out_of_fold
from .._metrics.base import Predictions
from .._metrics.classification import calibration_bins_for
from .._model.model import Model, model_from_message
from .._preprocessing.class_spellings import check_test_labels, labels_like
from .._preprocessing.table import Table
from .._protocol.message import Message, RefusalError, compose, nest, section, take_text
from .._svm.params import Params
from .._svm.primal import PrimalModel
from .._svm.rows import Rows
from .._tasks import task_of
from .._utils.labels import Labels
from .._utils.typing import Array


def judge_test_rows(
    model: Model, rows: tuple[Table | Array, Labels] | None
) -> Predictions:
    svm = model._svm
    if rows is None:
        return Predictions.by(svm, np.empty((0, 0)), Labels.of(svm.classes[:0]))
    X, y = rows
    if not isinstance(X, Table) and X.shape[1] != model.n_features_in_:
        raise RefusalError(
            f"its eval_set has {X.shape[1]} features, but must have the "
            f"{model.n_features_in_} of the training rows"
        )
    if task_of(svm.params).has_classes:
        if isinstance(X, Table):
            y = labels_like(y, svm.classes)
        check_test_labels(y, svm.classes)
    return Predictions.by(svm, model._features(X), y)


def calibration_sums(rows: Rows, request: Message) -> Message:
    svm = model_from_message(request)._svm
    predictions = out_of_fold(rows, svm, request)
    codes = predictions.y.codes_in(svm.classes)
    predictions, codes = predictions[codes >= 0], codes[codes >= 0]
    grid = calibration_bins_for(svm)
    return compose(
        histograms=grid.histograms(predictions.values, codes, predictions.weights)
    )


def validation_sums(rows: Rows, request: Message, is_masked: bool) -> Message:
    model, sums = model_from_message(request), compose()
    svm, task = model._svm, task_of(model._svm.params)
    if is_masked and (request.get("with_others") or "own_params" in request):
        raise RefusalError("under masks it gives no figure about itself alone")
    if request.get("with_cv"):
        scoring = task.scorer(svm, model._sigmoids)
        sums |= nest("cv", scoring.sums(out_of_fold(rows, svm, request)))
    if request.get("with_others"):
        given = section(request, "others")  # There is none if they lack a class.
        others, own_rows = (
            (type(svm).from_message(given), rows) if given else (svm, rows[:0])
        )
        predictions = Predictions.of_rows(others, own_rows)
        sums |= nest("others", task.scorer(others).sums(predictions))
    if "own_params" in request:
        if isinstance(svm, PrimalModel) and len(rows):
            rows = replace(rows, X=svm.scaling(rows.X))
        own = alone(
            rows, Params.from_json(take_text(request, "own_params")), svm.classes
        )
        scoring = alone_scoring(svm, own)
        sums |= nest("alone", scoring.sums(own or judge_test_rows(model, None)))
    return sums
