"""A model's coefficients, in the shapes and signs of scikit-learn's attributes."""

from itertools import combinations, islice
from typing import TYPE_CHECKING

import numpy as np

from .._svm.dual import DualModel, libsvm_sign, other_classes
from .._svm.primal import PrimalModel
from .._utils.matrices import dense, filled_columns, is_wide, narrowed
from .._utils.typing import Array

if TYPE_CHECKING:
    from .model import Model

MAX_WEIGHTS_SHOWN = 50
MAX_PAIRS_SHOWN = 10


def coef(svm: DualModel | PrimalModel) -> Array:
    """Return a linear model's `coef_`, of shape (n_pairs, n_features)."""
    if svm.params.kernel != "linear":
        raise AttributeError("coef_ is only available when using a linear kernel")
    if isinstance(svm, DualModel):
        return libsvm_sign(len(svm.classes)) * svm.weights()
    return np.asarray(_pairwise_coef(svm)[:, :-1] / svm.scaling.scale)


def intercept(svm: DualModel | PrimalModel) -> Array:
    """Return `intercept_`, of shape (n_pairs,)."""
    if isinstance(svm, PrimalModel):
        # A linear model's `coef_` applies to features that are not centred.
        shift = 0 if len(svm.landmarks) else coef(svm) @ svm.scaling.centre
        return np.asarray(_pairwise_coef(svm)[:, -1] - shift)
    n_classes = len(svm.classes)
    if n_classes == 1:
        return svm.intercept.ravel()
    return libsvm_sign(n_classes) * svm.intercept[np.triu_indices(n_classes, 1)]


def dual_coef(svm: DualModel) -> Array:
    """Return `dual_coef_`, of shape (max(1, n_classes - 1), n_SV).

    This is the inverse of `solver.coefficients`, which describes the layout.
    """
    alpha = svm.alpha[svm.is_support]
    n_classes = len(svm.classes)
    if n_classes == 1:
        return np.asarray(alpha.T)
    codes = support_codes(svm)
    others = other_classes(codes, n_classes)
    signs = libsvm_sign(n_classes) * np.sign(others - codes[:, None])
    return np.asarray(signs * np.take_along_axis(alpha, others, axis=1)).T


def support_codes(svm: DualModel) -> Array:
    """Return the class index of each support vector, of shape (n_SV,)."""
    return np.asarray(svm.rows.y.codes_in(svm.classes)[svm.is_support])


def largest_weights(model: "Model") -> dict[str, dict[str, float]]:
    """Return a linear model's largest weights, for the report.

    Parameters
    ----------
    model : Model
        A model with the linear kernel.

    Returns
    -------
    weights : dict
        For each pair of classes, under a title such as "well against ill", the weights
        by feature name, largest in size first. Without classes the one title is "".
    """
    weights = coef(model._svm)
    names = _feature_names(model)
    result = {}
    for pair, title in enumerate(_pair_titles(model._svm.classes)):
        row = weights[[pair]]
        if is_wide(row):
            columns = filled_columns(row)
            row = narrowed(row, columns)
        else:
            columns = np.arange(row.shape[1])
        values = dense(row)[0]
        largest = np.argsort(-np.abs(values), kind="stable")[:MAX_WEIGHTS_SHOWN]
        result[title] = {
            names[column] if names else f"x{column}": float(value)
            for column, value in zip(columns[largest], values[largest], strict=True)
        }
    return result


def _feature_names(model: "Model") -> list[str]:
    """Name the features after preprocessing. The list is empty if there is none."""
    if not model._preprocessor:
        return []
    names = []
    for feature in model._preprocessor.in_output_order:
        if feature.categories is None:
            names.append(feature.name)
            continue
        for category in feature.categories:
            names.append(f"{feature.name} = {category or '(missing)'}")
    return names


def _pair_titles(classes: Array) -> list[str]:
    """Name the first pairs of classes. Positive values favour the one named first."""
    labels = classes.tolist()
    if len(labels) == 1:
        return [""]
    if len(labels) == 2:
        return [f"{labels[1]} against {labels[0]}"]
    pairs = islice(combinations(labels, 2), MAX_PAIRS_SHOWN)
    return [f"{first} against {second}" for first, second in pairs]


def _pairwise_coef(svm: PrimalModel) -> Array:
    """Turn coefficients by class into those by pair, of shape (n_pairs, n_terms)."""
    by_class = svm.coef.T
    n_classes = len(svm.classes)
    if n_classes == 1:
        return by_class
    first, second = np.triu_indices(n_classes, 1)
    differences = by_class[first] - by_class[second]
    return np.asarray(libsvm_sign(n_classes) * differences / np.sqrt(2))
