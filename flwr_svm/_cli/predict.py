"""`flwr-svm predict`."""

import csv
import re
import sys
from argparse import Namespace
from itertools import combinations

import numpy as np

from .._methods.settings import reader_from
from .._model.model import Model, load_model
from .._utils.typing import Array
from .terminal import given, say

_PLAIN_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def run(args: Namespace) -> None:
    model = load_model(args.model)
    names = getattr(model, "feature_names_in_", None)
    table = reader_from(given(args), log=say).read(
        args.file, [] if names is None else names
    )
    X = model._features(table)
    machine = model._machine
    columns = {"prediction": _as_cells(model.classes_)[machine.predict_codes(X)]}
    if args.decision_values:
        values = machine.decision_function(X).reshape(len(X), -1)
        columns |= dict(zip(_decision_names(model), values.T, strict=True))
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(
        zip(*(column.tolist() for column in columns.values()), strict=True)
    )
    sys.stdout.flush()


def _as_cells(classes: Array) -> Array:
    """Put a quote before any label that a spreadsheet would run as a formula."""
    return np.array(
        [
            f"'{text}"
            if text.lstrip().startswith(tuple("=+-@"))
            and not _PLAIN_NUMBER.fullmatch(text)
            else text
            for text in map(str, classes.tolist())
        ],
        object,
    )


def _decision_names(model: Model) -> list[str]:
    classes = model.classes_.tolist()
    if len(classes) == 2:
        return ["decision"]
    if model._machine.params.decision_function_shape == "ovr":
        return [f"decision_{label}" for label in classes]
    return [f"decision_{a}_vs_{b}" for a, b in combinations(classes, 2)]
