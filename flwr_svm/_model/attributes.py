"""A machine's numbers, in the shapes and signs of scikit-learn's fitted attributes."""

from typing import TYPE_CHECKING

import numpy as np

from .._svm.expansion import Expansion
from .._svm.machine import Machine
from .._utils.matrices import dense, filled_columns, is_wide, narrowed
from .._utils.typing import Array

if TYPE_CHECKING:
    from .model import Model

MAX_WEIGHTS_SHOWN, MAX_PAIRS_SHOWN = 50, 10


def coef(machine: Machine | Expansion) -> Array:
    if machine.params.kernel != "linear":
        raise AttributeError("coef_ is only available when using a linear kernel")
    if isinstance(machine, Machine):
        return _sign(machine) * machine.weights()
    return np.asarray(_by_pair(machine)[:, :-1] / machine.scaling.scale)


def intercept(machine: Machine | Expansion) -> Array:
    if isinstance(machine, Expansion):
        shift = 0 if len(machine.landmarks) else coef(machine) @ machine.scaling.centre
        return np.asarray(_by_pair(machine)[:, -1] - shift)
    if len(machine.classes) == 1:
        return machine.intercept.ravel()
    return _sign(machine) * machine.intercept[np.triu_indices(len(machine.classes), 1)]


def dual_coef(machine: Machine) -> Array:
    """Row r is about the r-th class other than a vector's own."""
    alpha, own = machine.alpha[machine.is_support], support_codes(machine)[:, None]
    if (n_classes := len(machine.classes)) == 1:
        return np.asarray(alpha.T)
    other = np.arange(n_classes - 1) + (np.arange(n_classes - 1) >= own)
    return np.asarray(
        _sign(machine) * np.take_along_axis(alpha, other, 1) * np.sign(other - own)
    ).T


def support_codes(machine: Machine) -> Array:
    return np.asarray(machine.rows.y.codes_in(machine.classes)[machine.is_support])


def largest_weights(model: "Model") -> dict[str, dict[str, float]]:
    """Return a linear model's largest weights by name, for each pair of classes."""
    machine, by = model._machine, model._preprocessor
    weights, classes = coef(machine), machine.classes.tolist()
    names = [
        it.name if category is None else f"{it.name} = {category or '(missing)'}"
        for it in (by.in_output_order if by else ())
        for category in ([None] if it.categories is None else it.categories)
    ]
    pairs = zip(*np.triu_indices(len(classes), 1), strict=True)
    order = -1 if len(classes) == 2 else 1
    titles = [
        " against ".join(str(classes[it]) for it in pair[::order]) for pair in pairs
    ]
    result = {}
    for index, title in enumerate(titles[:MAX_PAIRS_SHOWN] or [""]):
        row = weights[[index]]
        columns = filled_columns(row) if is_wide(row) else np.arange(row.shape[1])
        values = dense(narrowed(row, columns) if is_wide(row) else row)[0]
        largest = np.argsort(-np.abs(values), kind="stable")[:MAX_WEIGHTS_SHOWN]
        result[title] = {
            names[column] if names else f"x{column}": float(value)
            for column, value in zip(columns[largest], values[largest], strict=True)
        }
    return result


def _sign(machine: Machine | Expansion) -> float:
    """scikit-learn negates LIBSVM's values when there are two classes."""
    return -1.0 if len(machine.classes) == 2 else 1.0


def _by_pair(machine: Expansion) -> Array:
    if len(machine.classes) == 1:
        return machine.coef.T
    first, second = np.triu_indices(len(machine.classes), 1)
    return np.asarray(
        _sign(machine) * (machine.coef.T[first] - machine.coef.T[second]) / np.sqrt(2)
    )
