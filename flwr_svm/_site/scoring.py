"""What a site adds up about a model: on its test rows, and out of fold."""

from dataclasses import replace

import numpy as np

from .._data.class_spellings import check_test_labels, labels_like
from .._data.table import Table
from .._methods.held_out.site import alone, alone_scoring, out_of_fold
from .._model.model import Model, model_from_message
from .._protocol.message import Message, RefusalError, compose, nest, section, take_text
from .._svm.assessment import Judged
from .._svm.expansion import Expansion
from .._svm.params import Params
from .._svm.rows import Rows
from .._svm.scores import calibration_grid_for
from .._svm.tasks import task_of
from .._utils.labels import Labels
from .._utils.typing import Array


def judge_test_rows(model: Model, rows: tuple[Table | Array, Labels] | None) -> Judged:
    machine = model._machine
    if rows is None:
        return Judged.by(machine, np.empty((0, 0)), Labels.of(machine.classes[:0]))
    X, y = rows
    if not isinstance(X, Table) and X.shape[1] != model.n_features_in_:
        raise RefusalError(
            f"its eval_set has {X.shape[1]} features, but must have the "
            f"{model.n_features_in_} of the training rows"
        )
    if task_of(machine.params).has_classes:
        if isinstance(X, Table):
            y = labels_like(y, machine.classes)
        check_test_labels(y, machine.classes)
    return Judged.by(machine, model._features(X), y)


def calibration_sums(rows: Rows, request: Message) -> Message:
    machine = model_from_message(request)._machine
    judged = out_of_fold(rows, machine, request)
    codes = judged.y.codes_in(machine.classes)
    judged, codes = judged[codes >= 0], codes[codes >= 0]
    grid = calibration_grid_for(machine)
    return compose(histograms=grid.histograms(judged.values, codes, judged.weights))


def validation_sums(rows: Rows, request: Message, is_masked: bool) -> Message:
    model, sums = model_from_message(request), compose()
    machine, task = model._machine, task_of(model._machine.params)
    if is_masked and (request.get("with_others") or "own_params" in request):
        raise RefusalError("under masks it gives no figure about itself alone")
    if request.get("with_cv"):
        scoring = task.scoring(machine, model._sigmoids)
        sums |= nest("cv", scoring.sums(out_of_fold(rows, machine, request)))
    if request.get("with_others"):
        given = section(request, "others")  # There is none if they lack a class.
        others, own_rows = (
            (type(machine).from_message(given), rows) if given else (machine, rows[:0])
        )
        judged = Judged.of_rows(others, own_rows)
        sums |= nest("others", task.scoring(others).sums(judged))
    if "own_params" in request:
        if isinstance(machine, Expansion) and len(rows):
            rows = replace(rows, X=machine.scaling(rows.X))
        own = alone(
            rows, Params.from_json(take_text(request, "own_params")), machine.classes
        )
        scoring = alone_scoring(machine, own)
        sums |= nest("alone", scoring.sums(own or judge_test_rows(model, None)))
    return sums
