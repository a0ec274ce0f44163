"""`flwr-svm predict`: write a model's predictions for a file, as CSV."""

import csv
import re
import sys
from argparse import Namespace
from collections.abc import Iterable
from itertools import combinations

import numpy as np

from .._config.settings import reader_from
from .._metrics.calibration import log_probabilities
from .._model.model import NO_PROBABILITIES, Model, load_model
from .._preprocessing.distinct import raw_cells
from .._preprocessing.table import Table, told_apart
from .._svm.params import REGRESSION
from .._tasks import task_of
from .._utils.typing import Array
from .terminal import escape_controls, say, typed_options

_PLAIN_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_FORMULA_STARTS = ("=", "+", "-", "@")


def run(args: Namespace) -> None:
    """Write the copied columns, the prediction, and any further values asked for."""
    model = load_model(args.model)
    _check_flags(args, model)
    to_copy = list(dict.fromkeys(args.copy or ()))
    table = _read(args, model, to_copy)
    copied = [_as_cells(raw_cells(table, name)) for name in to_copy]

    X = model._features(table)
    outputs = {"prediction": _predictions(model, X)}
    if args.decision_values:
        outputs |= _decision_values(model, X)
    if args.probabilities:
        outputs |= _probabilities(model, X)

    # A copied column gets a suffix if an output has its name.
    copied_names = told_apart([*outputs, *to_copy])[len(outputs) :]
    columns = [column.tolist() for column in [*copied, *outputs.values()]]
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(_as_cells([*copied_names, *outputs]))
    writer.writerows(zip(*columns, strict=True))
    sys.stdout.flush()


def _check_flags(args: Namespace, model: Model) -> None:
    """Raise if the model lacks an output that a flag asks for."""
    params = model._svm.params
    lacking = None
    if args.decision_values and params.task == REGRESSION:
        lacking = "--decision-values"
    elif args.probabilities and not task_of(params).has_classes:
        lacking = "--probabilities"
    if lacking:
        raise ValueError(f"A model for {params.task} has no {lacking}. Leave it out.")
    if args.probabilities and model._sigmoids is None:
        raise ValueError(NO_PROBABILITIES)


def _read(args: Namespace, model: Model, to_copy: list[str]) -> Table:
    """Read the file. The model's text columns, and those to copy, stay text."""
    reader = reader_from(typed_options(args), [args.file], log=say)
    preprocessor = model._preprocessor
    if not preprocessor:
        return reader.read(args.file, to_copy, to_copy)
    text_columns = [*preprocessor.text_words, *to_copy]
    return reader.read(args.file, preprocessor.header_words, text_columns)


def _predictions(model: Model, X: Array) -> Array:
    svm = model._svm
    task = task_of(svm.params)
    if not task.has_classes:
        return task.predict(svm, X)
    classes = _as_cells(map(str, svm.classes.tolist()))
    return np.asarray(classes[svm.predict_codes(X)])


def _decision_values(model: Model, X: Array) -> dict[str, Array]:
    """Return the columns of decision values, by heading."""
    svm = model._svm
    classes = svm.classes.tolist()
    if len(classes) <= 2:
        names = ["decision"]
    elif svm.params.decision_function_shape == "ovr":
        names = [f"decision_{label}" for label in classes]
    else:
        pairs = combinations(classes, 2)
        names = [f"decision_{first}_vs_{second}" for first, second in pairs]
    values = svm.decision_function(X).reshape(len(X), -1)
    return dict(zip(names, values.T, strict=True))


def _probabilities(model: Model, X: Array) -> dict[str, Array]:
    """Return the column of each class's probability, by heading."""
    assert model._sigmoids is not None
    _, values = model._svm.predict_with_values(X)
    probabilities = np.exp(log_probabilities(model._sigmoids, values))
    names = [f"probability_{label}" for label in model.classes_.tolist()]
    return dict(zip(names, probabilities.T, strict=True))


def _as_cells(texts: Iterable[str]) -> Array:
    """Make texts safe to print as CSV, and to open in a spreadsheet."""
    is_terminal = sys.stdout.isatty()
    cells = []
    for text in texts:
        # The writer quotes only its own line end, and a bare return would start a row.
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        if is_terminal:
            text = escape_controls(text)
        starts_like_formula = text.lstrip().startswith(_FORMULA_STARTS)
        if starts_like_formula and not _PLAIN_NUMBER.fullmatch(text):
            text = f"'{text}"  # A spreadsheet would run it as a formula.
        cells.append(text)
    return np.array(cells, object)
