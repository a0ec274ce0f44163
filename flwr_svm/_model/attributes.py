"""A machine's numbers, in the shapes and signs of scikit-learn's fitted attributes."""

from typing import TYPE_CHECKING

import numpy as np

from .._svm.dual import DualModel
from .._svm.primal import PrimalModel
from .._utils.matrices import dense, filled_columns, is_wide, narrowed
from .._utils.typing import Array

if TYPE_CHECKING:
    from .model import Model

MAX_WEIGHTS_SHOWN, MAX_PAIRS_SHOWN = 50, 10


def coef(svm: DualModel | PrimalModel) -> Array:
    if svm.params.kernel != "linear":
        raise AttributeError("coef_ is only available when using a linear kernel")
    if isinstance(svm, DualModel):
        return _sign(svm) * svm.weights()
    return np.asarray(_by_pair(svm)[:, :-1] / svm.scaling.scale)


def intercept(svm: DualModel | PrimalModel) -> Array:
    if isinstance(svm, PrimalModel):
        shift = 0 if len(svm.landmarks) else coef(svm) @ svm.scaling.centre
        return np.asarray(_by_pair(svm)[:, -1] - shift)
    if len(svm.classes) == 1:
        return svm.intercept.ravel()
    return _sign(svm) * svm.intercept[np.triu_indices(len(svm.classes), 1)]


def dual_coef(svm: DualModel) -> Array:
    """Row r is about the r-th class other than a vector's own."""
    alpha, own = svm.alpha[svm.is_support], support_codes(svm)[:, None]
    if (n_classes := len(svm.classes)) == 1:
        return np.asarray(alpha.T)
    other = np.arange(n_classes - 1) + (np.arange(n_classes - 1) >= own)
    return np.asarray(
        _sign(svm) * np.take_along_axis(alpha, other, 1) * np.sign(other - own)
    ).T


def support_codes(svm: DualModel) -> Array:
    return np.asarray(svm.rows.y.codes_in(svm.classes)[svm.is_support])


def largest_weights(model: "Model") -> dict[str, dict[str, float]]:
    """Return a linear model's largest weights by name, for each pair of classes."""
    svm, by = model._svm, model._preprocessor
    weights, classes = coef(svm), svm.classes.tolist()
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


def _sign(svm: DualModel | PrimalModel) -> float:
    """scikit-learn negates LIBSVM's values when there are two classes."""
    return -1.0 if len(svm.classes) == 2 else 1.0


def _by_pair(svm: PrimalModel) -> Array:
    if len(svm.classes) == 1:
        return svm.coef.T
    first, second = np.triu_indices(len(svm.classes), 1)
    return np.asarray(
        _sign(svm) * (svm.coef.T[first] - svm.coef.T[second]) / np.sqrt(2)
    )
