"""A model as scikit-learn's own classes, which run without this package."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.ensemble import StackingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression, SGDOneClassSVM
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import LinearSVC, LinearSVR

from .._data.preprocessor import Preprocessor
from .._svm.expansion import UNBOUNDED, Expansion, judge_scores
from .._svm.machine import Machine
from .._svm.params import CLASSIFICATION, REGRESSION
from .._svm.solver import MAX_ERROR, origin_for
from .._svm.tasks import task_of
from .._utils.matrices import SparseRows, is_wide
from .._utils.typing import Array


def to_sklearn(
    machine: Machine | Expansion, by: Preprocessor | None, sigmoids: Array | None
) -> Any:
    steps = _refitted(machine) if isinstance(machine, Machine) else _expanded(machine)
    if sigmoids is not None:
        steps[-1] = _calibrated(steps[-1], sigmoids)
    if by and by.imputes:
        steps.insert(0, by.to_sklearn())
    elif by and by.names:  # scikit-learn then refuses columns in another order.
        first = (
            steps[0].estimators_[0]
            if isinstance(steps[0], StackingClassifier)
            else steps[0]
        )
        first.feature_names_in_ = np.array(by.names, object)
    return make_pipeline(*steps) if len(steps) > 1 else steps[0]


def _refitted(machine: Machine) -> list[Any]:
    """There is no public way to set the coefficients of LIBSVM's estimators."""
    params, rows, task = machine.params, machine.rows, task_of(machine.params)
    # A tighter refit adds little error of its own to that of the first fit.
    refit = task.solve(replace(params, tol=params.tol / 10), rows)
    if task.has_classes:
        refit.estimator.classes_ = machine.classes
        own, new = (
            np.nan_to_num(it.margins(rows), posinf=0) for it in (machine, refit.machine)
        )
    else:
        own, new = (it.decision_function(rows.X) for it in (machine, refit.machine))
    if (gap := np.abs(new - own).max()) > MAX_ERROR * (
        params.target[1] if params.target else 1
    ):
        warnings.warn(
            f"The refit differs from the model by up to {gap:.2g} in decision value, "
            "since this problem has no single, well-defined optimum. Predict with the "
            "model itself.",
            ConvergenceWarning,
            stacklevel=4,
        )
    steps = [refit.estimator.set_params(tol=params.tol, max_iter=params.max_iter)]
    if (origin := origin_for(params, rows.X)) is not None:
        steps.insert(0, StandardScaler(with_std=False).fit([origin]))
    return steps


def _expanded(machine: Expansion) -> list[Any]:
    params, coef = machine.params, machine.coef
    centre, scale, low, high = vars(machine.scaling).values()
    steps = []
    if (high < UNBOUNDED).any():  # Clip within 0 to 1, and then stretch that.
        steps.append(
            MinMaxScaler(clip=True).fit([centre + low * scale, centre + high * scale])
        )
        centre, scale = -low / (high - low), 1 / (high - low)
    steps.append(StandardScaler().fit([centre - scale, centre + scale]))
    if len(machine.landmarks):
        terms = Nystroem(
            gamma=params.gamma, n_components=len(machine.landmarks), random_state=0
        )
        steps.append(terms.fit(machine.landmarks))
        weights = np.linalg.solve(
            terms.normalization_.T, coef[terms.component_indices_]
        )
        coef = np.vstack([weights, coef[-1]])
    weights, offsets = np.split(judge_scores(coef)[1], [-1])
    if params.task == CLASSIFICATION:
        head = LinearSVC()
        head.classes_, head.coef_, head.intercept_ = (
            machine.classes,
            weights.T,
            offsets[0],
        )
    elif params.task == REGRESSION:
        head = LinearSVR()
        head.coef_, head.intercept_ = weights[:, 0], offsets[0]
    else:
        head = SGDOneClassSVM()
        head.coef_, head.offset_ = weights[:, 0], -offsets[0]
    head.n_features_in_ = len(weights)
    return [*steps, head]


def _calibrated(svm: Any, sigmoids: Array) -> StackingClassifier:
    """Stack a sigmoid for each class on the decision values.

    `CalibratedClassifierCV` does the same, but keeps its sigmoids in private classes.
    """
    if hasattr(svm, "decision_function_shape"):
        svm.set_params(decision_function_shape="ovr")
    final = OneVsRestClassifier(LogisticRegression())
    stack = StackingClassifier(
        [("svm", svm)], final, cv="prefit", stack_method="decision_function"
    )
    y = np.repeat(svm.classes_, 3)
    X = SparseRows((len(y), svm.n_features_in_))
    stack.fit(X if is_wide(getattr(svm, "support_vectors_", None)) else X.toarray(), y)
    lines = stack.final_estimator_.estimators_
    for line, slopes, (slope, offset) in zip(
        lines, np.eye(len(lines)), sigmoids, strict=True
    ):
        line.coef_, line.intercept_ = slope * slopes[None], np.array([offset])
    return stack
