"""Converting a model to scikit-learn's own classes, which run without this package."""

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
from .._svm.primal import UNBOUNDED, PrimalModel, Scaling, codes_and_values
from .._svm.solver import MAX_ERROR, origin_for
from .._tasks import task_of
from .._utils.labels import Values
from .._utils.matrices import SparseRows, is_wide
from .._utils.typing import Array

# A refit divides tol by this, so that it adds little error to that of the first fit.
_TOL_DIVISOR = 10


def to_sklearn(
    svm: DualModel | PrimalModel,
    preprocessor: Preprocessor | None,
    sigmoids: Array | None,
) -> Any:
    """Build the result of `Model.to_sklearn`.

    Parameters
    ----------
    svm : DualModel or PrimalModel
        The trained SVM.
    preprocessor : Preprocessor or None
        What turns columns into the SVM's features.
    sigmoids : ndarray of shape (n_columns, 2) or None
        The slope and offset that calibrate each column of decision values.

    Returns
    -------
    estimator : estimator or Pipeline
        A pipeline only if there is more than one step.
    """
    steps = _dual_steps(svm) if isinstance(svm, DualModel) else _primal_steps(svm)
    if sigmoids is not None:
        steps[-1] = _calibrated(steps[-1], sigmoids)
    if preprocessor and preprocessor.imputes:
        steps.insert(0, preprocessor.to_sklearn())
    elif preprocessor and preprocessor.names:
        _set_feature_names(steps[0], preprocessor.names)
    return make_pipeline(*steps) if len(steps) > 1 else steps[0]


def _set_feature_names(step: Any, names: list[str]) -> None:
    """Make scikit-learn refuse columns that have other names, or another order."""
    step.feature_names_in_ = np.array(names, object)
    if isinstance(step, CalibratedClassifierCV):
        _set_feature_names(step.estimator, names)


def _dual_steps(svm: DualModel) -> list[Any]:
    """Refit on the model's rows: LIBSVM's coefficients cannot be set in public."""
    params = svm.params
    rows = svm.rows
    task = task_of(params)
    refit_params = replace(params, tol=params.tol / _TOL_DIVISOR)
    refit = task.solve(refit_params, rows)
    _check_same_function(svm, refit.svm)
    if task.has_classes:
        refit.estimator.classes_ = svm.classes
    elif isinstance(rows.y, Values) and refit.leeway:
        # Many intercepts are optimal. Shift the targets so that LIBSVM picks ours.
        shift = svm.intercept.item() - refit.estimator.intercept_.item()
        shifted = replace(rows, y=Values.of(rows.y.numbers + shift))
        refit = task.solve(refit_params, shifted)

    estimator = refit.estimator.set_params(tol=params.tol, max_iter=params.max_iter)
    origin = origin_for(params, rows.X)
    if origin is None:
        return [estimator]
    return [StandardScaler(with_std=False).fit([origin]), estimator]


def _check_same_function(svm: DualModel, refitted: DualModel) -> None:
    """Raise if the two models' decision values differ on the rows of the first."""

    def values(model: DualModel) -> Array:
        if svm.params.task == CLASSIFICATION:
            return np.nan_to_num(model.margins(svm.rows), posinf=0)
        return model.decision_function(svm.rows.X)

    gap = np.abs(values(refitted) - values(svm)).max()
    scale = svm.params.target[1] if svm.params.target else 1
    if gap > MAX_ERROR * scale:
        raise ValueError(
            f"scikit-learn's refit differs from the model by up to {gap:.2g} in "
            "decision value, since this problem has no single, well-defined optimum. "
            "Predict with the model itself, or train one that can be certified."
        )


def _primal_steps(svm: PrimalModel) -> list[Any]:
    """Return scalers, `Nystroem` if there are landmarks, and a linear model."""
    steps = _scalers(svm.scaling)
    coef = svm.coef
    if len(svm.landmarks):
        nystroem = Nystroem(
            gamma=svm.params.gamma, n_components=len(svm.landmarks), random_state=0
        )
        steps.append(nystroem.fit(svm.landmarks))
        # `Nystroem` shuffles the landmarks and whitens their kernel values.
        weights = np.linalg.solve(
            nystroem.normalization_.T, coef[nystroem.component_indices_]
        )
        coef = np.vstack([weights, coef[-1]])
    return [*steps, _linear_model(svm, coef)]


def _scalers(scaling: Scaling) -> list[Any]:
    """Return steps that standardise and clip, each fitted on two made-up rows."""
    steps = []
    centre = scaling.centre
    scale = scaling.scale
    if (scaling.high < UNBOUNDED).any():
        # Only `MinMaxScaler` clips. It maps to [0, 1], which the next step stretches.
        limits = [centre + scaling.low * scale, centre + scaling.high * scale]
        steps.append(MinMaxScaler(clip=True).fit(limits))
        width = scaling.high - scaling.low
        centre = -scaling.low / width
        scale = 1 / width
    steps.append(StandardScaler().fit([centre - scale, centre + scale]))
    return steps


def _linear_model(svm: PrimalModel, coef: Array) -> Any:
    """Return the task's linear estimator, with `coef` of shape (n_terms, n_classes)."""
    _, value_coef = codes_and_values(coef)
    weights = value_coef[:-1]
    intercept = value_coef[-1]
    if svm.params.task == CLASSIFICATION:
        estimator = LinearSVC()
        estimator.classes_ = svm.classes
        estimator.coef_ = weights.T
        estimator.intercept_ = intercept
    elif svm.params.task == REGRESSION:
        estimator = LinearSVR()
        estimator.coef_ = weights[:, 0]
        estimator.intercept_ = intercept
    else:
        estimator = SGDOneClassSVM()
        estimator.coef_ = weights[:, 0]
        estimator.offset_ = -intercept
    estimator.n_features_in_ = len(weights)
    return estimator


def _calibrated(classifier: Any, sigmoids: Array) -> CalibratedClassifierCV:
    """Fit scikit-learn's calibration on blank rows, and put our sigmoids in place."""
    if hasattr(classifier, "decision_function_shape"):
        classifier.set_params(decision_function_shape="ovr")
    n_folds = 2
    y = np.repeat(classifier.classes_, n_folds)
    X = SparseRows((len(y), classifier.n_features_in_))
    if not is_wide(getattr(classifier, "support_vectors_", None)):
        X = X.toarray()
    calibrated = CalibratedClassifierCV(FrozenEstimator(classifier), cv=n_folds)
    (member,) = calibrated.fit(X, y).calibrated_classifiers_
    # skl2onnx cannot convert a FrozenEstimator.
    calibrated.estimator = classifier
    member.estimator = classifier
    for calibrator, (slope, offset) in zip(member.calibrators, sigmoids, strict=True):
        calibrator.a_ = -slope
        calibrator.b_ = -offset
    return calibrated
