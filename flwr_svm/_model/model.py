"""The trained model that users hold, and its file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from .._metrics.calibration import log_probabilities
from .._metrics.classification import plain_bins_for
from .._preprocessing.preprocessor import (
    Preprocessor,
    read_preprocessor,
    to_features,
    write_preprocessor,
)
from .._protocol.message import (
    FLOATS,
    INTEGERS,
    MalformedError,
    Message,
    compose,
    nest,
    section,
    take,
)
from .._svm.dual import DualModel
from .._svm.params import CLASSIFICATION, NOVELTY, REGRESSION, Params
from .._svm.primal import PrimalModel
from .._tasks import task_of
from .._utils.files import replacing
from .._utils.matrices import for_users
from .._utils.typing import Array, StrPath
from . import attributes

FORMAT_VERSION = 3
NO_PROBABILITIES = (
    "This model has no probabilities: they are fitted on the training rows, and cannot "
    "be added later. Train again with probability=True, or --probability."
)


def _is_calibrated(model: "Model") -> bool:
    if model._sigmoids is None:
        raise AttributeError(NO_PROBABILITIES)
    return True


def _only_in(*tasks: str) -> Callable[["Model"], bool]:
    def check(model: "Model") -> bool:
        if (task := model._svm.params.task) not in tasks:
            raise AttributeError(f"A model for {task} has no such attribute.")
        return True

    return check


class Model:
    """A trained model, as given by `model_` and `load_model`.

    scikit-learn takes it for a fitted estimator. Its methods and attributes are those
    of the estimator that it was trained as, with the same shapes and signs.

    Attributes
    ----------
    classes_, class_weight_ : ndarray of shape (n_classes,)
        A classifier's labels, sorted, and each one's factor on `C`.
    n_features_in_ : int
        The number of columns that a row must have.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if they had any. A DataFrame's columns are then matched by
        name, and its other columns ignored.
    coef_, intercept_ : ndarray of shapes (n_pairs, n_features) and (n_pairs,)
        The weights of the features after any preprocessing, with the linear kernel,
        and the constants.
    support_vectors_, dual_coef_, n_support_ : ndarray
        The sites' rows of which the model is made, after any preprocessing, their
        coefficients, and their number in each class. Equal rows are one vector. Only
        with "exact" and "pooling".
    n_iter_ : int or ndarray of shape (n_pairs,)
        The iterations of the server's last fit or, from sums, the number of steps.
    offset_ : ndarray of shape (1,)
        In novelty detection, `score_samples` less `decision_function`.
    """

    def __init__(
        self,
        svm: DualModel | PrimalModel,
        preprocessor: Preprocessor | None = None,
        sigmoids: Array | None = None,
        facts: Message | None = None,
    ) -> None:
        self._svm = svm
        self._preprocessor = preprocessor
        self._sigmoids = sigmoids
        self._facts = facts or {}  # what only the training knew

    @property
    def classes_(self) -> Array:
        _only_in(CLASSIFICATION)(self)
        return self._svm.classes

    @property
    def n_features_in_(self) -> int:
        by = self._preprocessor
        return by.n_features_in if by else self._svm.n_features

    @property
    def feature_names_in_(self) -> Array:
        if not (self._preprocessor and self._preprocessor.names):
            raise AttributeError("This model was trained on columns without names.")
        return np.array(self._preprocessor.names, object)

    @property
    def support_vectors_(self) -> Any:
        return for_users(self._of_rows.rows.X[self._of_rows.is_support])

    @property
    def dual_coef_(self) -> Array:
        return attributes.dual_coef(self._of_rows)

    @property
    def n_support_(self) -> Array:
        codes = attributes.support_codes(self._of_rows)
        return np.bincount(codes, minlength=len(self._svm.classes)).astype(np.int32)

    @property
    def coef_(self) -> Any:
        return for_users(attributes.coef(self._svm))

    @property
    def intercept_(self) -> Array:
        return attributes.intercept(self._svm)

    @property
    def offset_(self) -> Array:
        _only_in(NOVELTY)(self)
        return -self.intercept_

    @property
    def class_weight_(self) -> Array:
        _only_in(CLASSIFICATION)(self)
        return self._fact("class_weight")

    @property
    def n_iter_(self) -> Array | int:
        count = self._fact("n_iter")
        if (n_classes := len(self._svm.classes)) == 1:
            return int(count)
        return np.full(n_classes * (n_classes - 1) // 2, count)

    def __repr__(self) -> str:
        params, n_classes = self._svm.params, len(self._svm.classes)
        what = f"{n_classes} classes" if n_classes > 1 else params.task
        return f"<Model: {params.kernel} kernel, {what}>"

    def __sklearn_tags__(self) -> Any:
        return self._svm.params.kind().__sklearn_tags__()

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def fit(self, X: Any, y: Any = None) -> NoReturn:
        """Raise. scikit-learn looks for this method, but a model is already trained."""
        raise TypeError(
            "A Model cannot be trained again. Where scikit-learn would refit it, wrap "
            "it in FrozenEstimator."
        )

    def predict(self, X: Any) -> Array:
        """Return each row's class or target; or 1 if an inlier, and else -1."""
        return task_of(self._svm.params).predict(self._svm, self._features(X))

    @available_if(_only_in(CLASSIFICATION, REGRESSION))  # type: ignore[untyped-decorator]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy or, in regression, R²."""
        from sklearn.metrics import accuracy_score, r2_score

        score = r2_score if self._svm.params.task == REGRESSION else accuracy_score
        return float(score(y, self.predict(X), sample_weight=sample_weight))

    @available_if(_only_in(CLASSIFICATION, NOVELTY))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Array:
        """Return decision values, with the shape and signs of the estimator's.

        The shape is (n_samples,) for two classes, positive for the second. For more
        it is (n_samples, n_classes), or one column for each pair of classes if the
        estimator had `decision_function_shape="ovo"`.
        """
        return self._svm.decision_function(self._features(X))

    @available_if(_only_in(NOVELTY))  # type: ignore[untyped-decorator]
    def score_samples(self, X: Any) -> Array:
        """Return the decision values without their offset."""
        return np.asarray(self.decision_function(X) + self.offset_)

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
            self._sigmoids, self._svm.predict_with_values(self._features(X))[1]
        )

    def save(self, path: StrPath) -> None:
        """Write the model to `path`. A failed write leaves an older file as it was.

        With "exact" and "pooling" it holds support vectors, the sites' records, and
        only its owner may read it.
        """
        arrays: dict[str, Any] = model_to_message(self)
        with replacing(path, holds_rows=isinstance(self._svm, DualModel)) as file:
            np.savez(file, **arrays)

    def to_sklearn(self) -> Any:
        """Return the model in scikit-learn's own classes, to run without this package.

        A model of rows is refitted on its support vectors, **and so holds those rows**.
        Its values agree to about the estimator's `tol`. A model from sums becomes
        scalers, `Nystroem` and a linear model.

        With probabilities the last step is a `CalibratedClassifierCV`, which predicts
        the likeliest class. A `Pipeline` that preprocesses takes clean DataFrames, with
        exact column names and NaN for missing values, or arrays if training did.
        """
        from .export import to_sklearn  # Sites start often, and need none of it.

        return to_sklearn(self._svm, self._preprocessor, self._sigmoids)

    @property
    def _of_rows(self) -> DualModel:
        if isinstance(self._svm, PrimalModel):
            raise AttributeError("A model trained from sums has no support vectors.")
        return self._svm

    def _fact(self, name: str) -> Array:
        if name not in self._facts:
            raise AttributeError(f"This model was saved without {name}_.")
        return self._facts[name]

    def _features(self, X: Any) -> Array:
        return to_features(X, self._preprocessor, self.n_features_in_)


class _NewerFormatError(ValueError):
    pass


def model_to_message(model: Model) -> Message:
    content = model._svm.to_message() | write_preprocessor(model._preprocessor)
    content |= {} if model._sigmoids is None else compose(sigmoids=model._sigmoids)
    content |= nest("facts", model._facts)
    return compose(format_version=FORMAT_VERSION) | content


def model_from_message(message: Message) -> Model:
    version = int(take(message, "format_version", INTEGERS))
    if version > FORMAT_VERSION:
        raise _NewerFormatError(
            f"model format {version}, but this flwr-svm reads formats up to "
            f"{FORMAT_VERSION}. Upgrade flwr-svm."
        )
    kind = PrimalModel if "landmarks" in message else DualModel
    svm, preprocessor = kind.from_message(message), read_preprocessor(message)
    if preprocessor and preprocessor.n_features_out != svm.n_features:
        raise MalformedError("'preprocessor' does not fit 'rows'")
    sigmoids = None
    if "sigmoids" in message:
        sigmoids = take(message, "sigmoids", FLOATS, plain_bins_for(svm).n_columns, 2)
    return Model(svm, preprocessor, sigmoids, section(message, "facts"))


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
            Params.from_estimator(model._svm.params.to_estimator())
        except _NewerFormatError as error:
            raise ValueError(f"{path} has {error}") from None
        except Exception as error:  # Damage can surface as nearly any error.
            raise ValueError(
                f"{path} is cut short, damaged or not a flwr-svm model. A model file "
                "must be whole, as `save` wrote it. Copy it again, or train anew."
            ) from error
    return model
