"""A model as scikit-learn's own classes, which run without this package."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import SGDOneClassSVM
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import LinearSVC, LinearSVR

from .._preprocessing.preprocessor import Preprocessor
from .._svm.dual import DualModel
from .._svm.params import CLASSIFICATION, REGRESSION
from .._svm.primal import UNBOUNDED, PrimalModel, codes_and_values
from .._svm.rows import WeightedRows
from .._svm.solver import MAX_ERROR, Fit, origin_for
from .._tasks import task_of
from .._utils.labels import Values
from .._utils.matrices import SparseRows, is_wide
from .._utils.typing import Array


def to_sklearn(
    svm: DualModel | PrimalModel, by: Preprocessor | None, sigmoids: Array | None
) -> Any:
    steps = _refitted(svm) if isinstance(svm, DualModel) else _expanded(svm)
    if sigmoids is not None:
        steps[-1] = _calibrated(steps[-1], sigmoids)
    if by and by.imputes:
        steps.insert(0, by.to_sklearn())
    elif by and by.names:  # scikit-learn then refuses columns in another order.
        first = steps[0]
        if isinstance(first, CalibratedClassifierCV):
            first.estimator.feature_names_in_ = np.array(by.names, object)
        first.feature_names_in_ = np.array(by.names, object)
    return make_pipeline(*steps) if len(steps) > 1 else steps[0]


def _refitted(svm: DualModel) -> list[Any]:
    """There is no public way to set the coefficients of LIBSVM's estimators."""
    params, rows, task = svm.params, svm.rows, task_of(svm.params)
    # A tighter refit adds little error of its own to that of the first fit.
    refit = task.solve(replace(params, tol=params.tol / 10), rows)
    if task.has_classes:
        refit.estimator.classes_ = svm.classes
        own, new = (
            np.nan_to_num(it.margins(rows), posinf=0) for it in (svm, refit.svm)
        )
    else:
        own, new = (it.decision_function(rows.X) for it in (svm, refit.svm))
        if isinstance(rows.y, Values) and refit.leeway:
            shifted = _with_intercept(rows, refit, svm)
            refit = task.solve(replace(params, tol=params.tol / 10), shifted)
    if (gap := np.abs(new - own).max()) > MAX_ERROR * (
        params.target[1] if params.target else 1
    ):
        raise ValueError(
            f"scikit-learn's refit differs from the model by up to {gap:.2g} in "
            "decision value, since this problem has no single, well-defined optimum. "
            "Predict with the model itself, or train one that can be certified."
        )
    steps = [refit.estimator.set_params(tol=params.tol, max_iter=params.max_iter)]
    if (origin := origin_for(params, rows.X)) is not None:
        steps.insert(0, StandardScaler(with_std=False).fit([origin]))
    return steps


def _with_intercept(rows: WeightedRows, refit: Fit, svm: DualModel) -> WeightedRows:
    """Shift the targets, so that a refit lands on the machine's own intercept."""
    shift = svm.intercept.item() - refit.estimator.intercept_.item()
    return replace(rows, y=Values.of(rows.y.values() + shift))


def _expanded(svm: PrimalModel) -> list[Any]:
    params, coef = svm.params, svm.coef
    centre, scale, low, high = vars(svm.scaling).values()
    steps = []
    if (high < UNBOUNDED).any():  # Clip within 0 to 1, and then stretch that.
        steps.append(
            MinMaxScaler(clip=True).fit([centre + low * scale, centre + high * scale])
        )
        centre, scale = -low / (high - low), 1 / (high - low)
    steps.append(StandardScaler().fit([centre - scale, centre + scale]))
    if len(svm.landmarks):
        terms = Nystroem(
            gamma=params.gamma, n_components=len(svm.landmarks), random_state=0
        )
        steps.append(terms.fit(svm.landmarks))
        weights = np.linalg.solve(
            terms.normalization_.T, coef[terms.component_indices_]
        )
        coef = np.vstack([weights, coef[-1]])
    weights, offsets = np.split(codes_and_values(coef)[1], [-1])
    if params.task == CLASSIFICATION:
        head = LinearSVC()
        head.classes_, head.coef_, head.intercept_ = (
            svm.classes,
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


def _calibrated(svm: Any, sigmoids: Array) -> CalibratedClassifierCV:
    """Fit scikit-learn's calibration on blank rows, and put our sigmoids in place."""
    if hasattr(svm, "decision_function_shape"):
        svm.set_params(decision_function_shape="ovr")
    y = np.repeat(svm.classes_, 2)
    X = SparseRows((len(y), svm.n_features_in_))
    if not is_wide(getattr(svm, "support_vectors_", None)):
        X = X.toarray()
    calibrated = CalibratedClassifierCV(FrozenEstimator(svm), cv=2).fit(X, y)
    (pair,) = calibrated.calibrated_classifiers_
    calibrated.estimator = pair.estimator = svm  # ONNX knows no FrozenEstimator.
    for calibrator, (slope, offset) in zip(pair.calibrators, sigmoids, strict=True):
        calibrator.a_, calibrator.b_ = -slope, -offset
    return calibrated
