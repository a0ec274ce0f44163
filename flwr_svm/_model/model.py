"""The trained model that users hold, and its file."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.metaestimators import available_if

from .._data.preprocessor import (
    Preprocessor,
    read_preprocessor,
    to_features,
    write_preprocessor,
)
from .._protocol.message import FLOATS, INTEGERS, MalformedError, Message, compose, take
from .._svm.calibration import log_probabilities
from .._svm.expansion import Expansion
from .._svm.machine import Machine
from .._svm.params import Params
from .._svm.scores import grid_for, judge
from .._svm.solver import MAX_ERROR, origin_for, solve
from .._utils.files import replacing
from .._utils.labels import Labels
from .._utils.typing import Array, StrPath

FORMAT_VERSION = 2
NO_PROBABILITIES = (
    "This model has no probabilities: they are fitted on the training rows, and cannot "
    "be added later. Train again with probability=True, or --probability."
)


def _is_calibrated(model: "Model") -> bool:
    if model._sigmoids is None:
        raise AttributeError(NO_PROBABILITIES)
    return True


class Model:
    """A trained classifier, as given by `model_` and `load_model`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels, sorted.
    n_features_in_ : int
        The number of columns that a row must have.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they had any. A DataFrame's columns are then matched by
        name, and its other columns ignored.
    support_vectors_ : ndarray of shape (n_support, n_features)
        The sites' rows of which the model is made, after any preprocessing. Only
        with "exact" and "pooling".
    """

    def __init__(
        self,
        machine: Machine | Expansion,
        preprocessor: Preprocessor | None = None,
        sigmoids: Array | None = None,
    ) -> None:
        self._machine = machine
        self._preprocessor = preprocessor
        self._sigmoids = sigmoids

    @property
    def classes_(self) -> Array:
        return self._machine.classes

    @property
    def n_features_in_(self) -> int:
        if self._preprocessor:
            return len(self._preprocessor.features)
        return self._machine.n_features

    @property
    def feature_names_in_(self) -> Array:
        if self._preprocessor is None:
            raise AttributeError("This model was trained on columns without names.")
        return np.array(self._preprocessor.names, object)

    @property
    def support_vectors_(self) -> Array:
        if isinstance(self._machine, Expansion):
            raise AttributeError("A model trained from sums has no support vectors.")
        return self._machine.rows.X[self._machine.is_support]

    def __repr__(self) -> str:
        kernel = self._machine.params.kernel
        return f"<Model: {kernel} kernel, {len(self.classes_)} classes>"

    def predict(self, X: Any) -> Array:
        """Return the class of each row of `X`, of shape (n_samples, n_features)."""
        codes = self._machine.predict_codes(self._features(X))
        return Labels(codes, self.classes_).values()

    def decision_function(self, X: Any) -> Array:
        """Return decision values, with the shape and signs of the estimator's.

        The shape is (n_samples,) for two classes, positive for the second. For more
        it is (n_samples, n_classes), or one column for each pair of classes if the
        estimator had `decision_function_shape="ovo"`.
        """
        return self._machine.decision_function(self._features(X))

    @available_if(_is_calibrated)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """Return each class's probability, if the model was trained with `probability`.

        As with `SVC`, the likeliest class need not be the one that `predict` gives.
        """
        return np.asarray(np.exp(self.predict_log_proba(X)))

    @available_if(_is_calibrated)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`."""
        assert self._sigmoids is not None
        return log_probabilities(
            self._sigmoids, judge(self._machine, self._features(X))[1]
        )

    def save(self, path: StrPath) -> None:
        """Write the model to `path`. A failed write leaves an older file as it was.

        With "exact" and "pooling" it holds support vectors, the sites' records, and
        only its owner may read it.
        """
        arrays: dict[str, Any] = model_to_message(self)
        with replacing(path, holds_rows=isinstance(self._machine, Machine)) as file:
            np.savez(file, **arrays)

    def to_sklearn(self) -> Any:
        """Return the model as a fitted `SVC` or `NuSVC`.

        scikit-learn has no public way to set coefficients, so this refits on the
        support vectors. Decision values agree to about the estimator's `tol`.

        A model that preprocesses comes as the last step of a `Pipeline`, which takes
        clean DataFrames: exact column names, and NaN for missing values. So does an rbf
        model far from the origin, after a step that centres the rows for LIBSVM.
        """
        from sklearn.pipeline import make_pipeline  # Sites start often, and need none.
        from sklearn.preprocessing import StandardScaler

        if isinstance(self._machine, Expansion):
            raise ValueError(
                "A model from method='sums' or 'private' has no support vectors, so no "
                "SVC equals it. Use its own predict, or train with method='exact'."
            )
        params, rows = self._machine.params, self._machine.rows
        # A tighter refit adds little error of its own to that of the first fit.
        refit = solve(replace(params, tol=params.tol / 10), rows)
        other = np.isfinite(refit.margins)
        gap = np.abs(refit.margins[other] - self._machine.margins(rows)[other]).max()
        if gap > MAX_ERROR:
            warnings.warn(
                "The refit differs from the model by up to "
                f"{gap:.2g} in decision value, since this problem has no "
                "single, well-defined optimum. Predict with the model itself.",
                ConvergenceWarning,
                stacklevel=2,
            )
        estimator = refit.estimator.set_params(tol=params.tol, max_iter=params.max_iter)
        estimator.classes_, steps = self.classes_, [estimator]
        if (origin := origin_for(params, rows.X)) is not None:
            steps.insert(0, StandardScaler(with_std=False).fit([origin]))
        if self._preprocessor and self._preprocessor.imputes:
            steps.insert(0, self._preprocessor.to_sklearn())
        elif self._preprocessor:  # scikit-learn then refuses columns in another order.
            steps[0].feature_names_in_ = self.feature_names_in_
        return make_pipeline(*steps) if len(steps) > 1 else estimator

    def _features(self, X: Any) -> Array:
        return to_features(X, self._preprocessor, self.n_features_in_)


class _NewerFormatError(ValueError):
    pass


def model_to_message(model: Model) -> Message:
    content = model._machine.to_message() | write_preprocessor(model._preprocessor)
    content |= {} if model._sigmoids is None else compose(sigmoids=model._sigmoids)
    # What format 1 can hold is written in it, so that earlier releases read it.
    is_plain = model._preprocessor is None or model._preprocessor.is_plain
    is_new = bool({"label_codes", "sigmoids"} & content.keys()) or not is_plain
    return compose(format_version=1 + is_new) | content


def model_from_message(message: Message) -> Model:
    version = int(take(message, "format_version", INTEGERS))
    if version > FORMAT_VERSION:
        raise _NewerFormatError(
            f"model format {version}, but this flwr-svm reads formats up to "
            f"{FORMAT_VERSION}. Upgrade flwr-svm."
        )
    kind = Expansion if "landmarks" in message else Machine
    machine, preprocessor = kind.from_message(message), read_preprocessor(message)
    if preprocessor and preprocessor.n_features_out != machine.n_features:
        raise MalformedError("'preprocessor' does not fit 'rows'")
    if "sigmoids" not in message:
        return Model(machine, preprocessor)
    n_columns = grid_for(machine).n_columns
    return Model(machine, preprocessor, take(message, "sigmoids", FLOATS, n_columns, 2))


def load_model(path: StrPath) -> Model:
    """Read a model that `save` wrote. Nothing in the file is unpickled or run.

    Raises
    ------
    ValueError
        If the file is cut short, damaged, not a model, or from a newer release.
    """
    with Path(path).open("rb") as file:
        try:
            with np.load(file, allow_pickle=False) as archive:
                model = model_from_message(dict(archive))
            Params.from_estimator(model._machine.params.to_estimator())
        except _NewerFormatError as error:
            raise ValueError(f"{path} has {error}") from None
        except Exception as error:  # Damage can surface as nearly any error.
            raise ValueError(
                f"{path} is cut short, damaged or not a flwr-svm model. A model file "
                "must be whole, as `save` wrote it. Copy it again, or train anew."
            ) from error
    return model
