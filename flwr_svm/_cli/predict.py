"""`flwr-svm predict`."""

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
from .._preprocessing.table import told_apart
from .._svm.params import REGRESSION
from .._tasks import task_of
from .._utils.typing import Array
from .terminal import given, inert, say

_PLAIN_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def run(args: Namespace) -> None:
    model = load_model(args.model)
    params = model._svm.params
    for flag, lacks in (
        ("decision_values", params.task == REGRESSION),
        ("probabilities", not task_of(params).has_classes),
    ):
        if lacks and vars(args)[flag]:
            raise ValueError(
                f"A model for {params.task} has no --{flag.replace('_', '-')}. Leave "
                "it out."
            )
    if args.probabilities and model._sigmoids is None:
        raise ValueError(NO_PROBABILITIES)
    by, copied = model._preprocessor, list(dict.fromkeys(args.copy or ()))
    reader = reader_from(given(args), [args.file], log=say)
    words, texts = (by.header_words, by.text_words) if by else (copied, [])
    table = reader.read(args.file, words, [*texts, *copied])
    cells = [_as_cells(raw_cells(table, name)) for name in copied]
    X = model._features(table)
    svm = model._svm
    if (task := task_of(svm.params)).has_classes:
        classes = _as_cells(map(str, svm.classes.tolist()))
        columns = {"prediction": classes[svm.predict_codes(X)]}
    else:
        columns = {"prediction": task.predict(svm, X)}
    if args.decision_values:
        values = svm.decision_function(X).reshape(len(X), -1)
        columns |= dict(zip(_decision_names(model), values.T, strict=True))
    if args.probabilities:
        assert model._sigmoids is not None
        chances = np.exp(
            log_probabilities(model._sigmoids, svm.predict_with_values(X)[1])
        )
        headings = (f"probability_{label}" for label in model.classes_.tolist())
        columns |= dict(zip(headings, chances.T, strict=True))
    names = told_apart([*columns, *copied])[len(columns) :]
    columns = dict(zip(names, cells, strict=True)) | columns
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(_as_cells(columns))
    writer.writerows(
        zip(*(column.tolist() for column in columns.values()), strict=True)
    )
    sys.stdout.flush()


def _as_cells(texts: Iterable[str]) -> Array:
    """Put a quote before any text that a spreadsheet would run as a formula."""
    # The writer quotes only its own line end, and a bare return would start a row.
    texts = (re.sub("\r\n?", "\n", text) if "\r" in text else text for text in texts)
    return np.array(
        [
            f"'{text}"
            if text.lstrip().startswith(tuple("=+-@"))
            and not _PLAIN_NUMBER.fullmatch(text)
            else text
            for text in (map(inert, texts) if sys.stdout.isatty() else texts)
        ],
        object,
    )


def _decision_names(model: Model) -> list[str]:
    classes = model._svm.classes.tolist()
    if len(classes) <= 2:
        return ["decision"]
    if model._svm.params.decision_function_shape == "ovr":
        return [f"decision_{label}" for label in classes]
    return [f"decision_{a}_vs_{b}" for a, b in combinations(classes, 2)]
