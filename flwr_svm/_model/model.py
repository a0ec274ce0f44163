"""The trained model that users hold, and its file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from .._metrics.bins import n_value_columns
from .._metrics.calibration import log_probabilities
from .._preprocessing.preprocessor import Preprocessor, read_preprocessor, to_features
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


def _check_is_calibrated(model: "Model") -> bool:
    """Raise AttributeError unless the model has probabilities, for `available_if`."""
    if model._sigmoids is None:
        raise AttributeError(NO_PROBABILITIES)
    return True


def _requires_task(*tasks: str) -> Callable[["Model"], bool]:
    """Return a check, for `available_if`, that a model is for one of these tasks."""

    def check(model: "Model") -> bool:
        model._check_task(*tasks)
        return True

    return check


class Model:
    """A trained support vector machine, with its preprocessing.

    Get one from `model_` after training, or from `load_model`; the constructor is not
    public. scikit-learn takes it for a fitted estimator. Its methods and attributes are
    those of the estimator that it was trained as, with the same shapes and signs.

    Below, `n_pairs` is `n_classes * (n_classes - 1) / 2`. In regression and novelty
    detection, `n_pairs`, `n_classes` and `n_classes - 1` all stand for 1.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        A classifier's labels, sorted.
    class_weight_ : ndarray of shape (n_classes,)
        A classifier's factor on `C` for each class.
    n_features_in_ : int
        The number of columns that a row must have.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, if they had any. A DataFrame's columns are then matched by
        name, and its other columns ignored.
    coef_ : {ndarray, sparse array} of shape (n_pairs, n_features)
        The weights of the features, after any preprocessing. Only with the linear
        kernel.
    intercept_ : ndarray of shape (n_pairs,)
        The constants in the decision function.
    support_vectors_ : {ndarray, sparse array} of shape (n_SV, n_features)
        The sites' rows of which the model is made, after any preprocessing. Equal rows
        are one vector. Only with "exact" and "pooling", as are the next two.
    dual_coef_ : ndarray of shape (n_classes - 1, n_SV)
        The coefficients of the support vectors, laid out as in `SVC`.
    n_support_ : ndarray of shape (n_classes,)
        The number of support vectors in each class.
    n_iter_ : int or ndarray of shape (n_pairs,)
        The iterations of the server's last fit or, from sums, the number of steps.
        An array only for a classifier.
    offset_ : ndarray of shape (1,)
        In novelty detection, `score_samples` less `decision_function`.

    See Also
    --------
    load_model : Read a model from a file.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from flwr_svm import FederatedSVC
    >>> X, y = load_iris(return_X_y=True)
    >>> model = FederatedSVC(random_state=0).fit(X, y).model_
    >>> model
    <Model: rbf kernel, 3 classes>
    >>> model.predict([[5.0, 3.5, 1.5, 0.2]])
    array([0])
    >>> round(model.score(X, y), 2)
    0.97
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
        # Arrays that prediction does not need: "n_iter", "class_weight", "positive".
        self._facts = facts or {}

    @property
    def classes_(self) -> Array:
        """A classifier's labels, sorted."""
        self._check_task(CLASSIFICATION)
        return self._svm.classes

    @property
    def n_features_in_(self) -> int:
        """The number of columns that a row must have."""
        if self._preprocessor:
            return self._preprocessor.n_features_in
        return self._svm.n_features

    @property
    def feature_names_in_(self) -> Array:
        """The names of the columns, if the training rows had any."""
        if not (self._preprocessor and self._preprocessor.names):
            raise AttributeError("This model was trained on columns without names.")
        return np.array(self._preprocessor.names, object)

    @property
    def support_vectors_(self) -> Any:
        """The support vectors, after any preprocessing."""
        svm = self._dual_model
        return for_users(svm.rows.X[svm.is_support])

    @property
    def dual_coef_(self) -> Array:
        """The coefficients of the support vectors."""
        return attributes.dual_coef(self._dual_model)

    @property
    def n_support_(self) -> Array:
        """The number of support vectors in each class."""
        codes = attributes.support_codes(self._dual_model)
        return np.bincount(codes, minlength=len(self._svm.classes)).astype(np.int32)

    @property
    def coef_(self) -> Any:
        """The weights of the features, with the linear kernel."""
        return for_users(attributes.coef(self._svm))

    @property
    def intercept_(self) -> Array:
        """The constants in the decision function."""
        return attributes.intercept(self._svm)

    @property
    def offset_(self) -> Array:
        """In novelty detection, `score_samples` less `decision_function`."""
        self._check_task(NOVELTY)
        return -self.intercept_

    @property
    def class_weight_(self) -> Array:
        """A classifier's factor on `C` for each class."""
        self._check_task(CLASSIFICATION)
        return self._training_fact("class_weight")

    @property
    def n_iter_(self) -> Array | int:
        """The iterations of the last fit or, from sums, the number of steps."""
        n_iter = self._training_fact("n_iter")
        n_classes = len(self._svm.classes)
        if n_classes == 1:
            return int(n_iter)
        return np.full(n_classes * (n_classes - 1) // 2, n_iter)

    def __repr__(self) -> str:
        params = self._svm.params
        n_classes = len(self._svm.classes)
        problem = f"{n_classes} classes" if n_classes > 1 else params.task
        return f"<Model: {params.kernel} kernel, {problem}>"

    def __sklearn_tags__(self) -> Any:
        return self._svm.params.kind().__sklearn_tags__()

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_clone__(self) -> Self:
        return self

    def fit(self, X: Any, y: Any = None) -> NoReturn:
        """Refuse to train. The method exists because scikit-learn's tools look for it.

        Parameters
        ----------
        X : Ignored
            Present for scikit-learn's conventions.
        y : Ignored
            Present for scikit-learn's conventions.

        Raises
        ------
        TypeError
            Always. Where scikit-learn would refit the model, as in
            `CalibratedClassifierCV`, wrap it in `FrozenEstimator`.
        """
        raise TypeError(
            "A Model cannot be trained again. Where scikit-learn would refit it, wrap "
            "it in FrozenEstimator."
        )

    def predict(self, X: Any) -> Array:
        """Predict for each row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, before any preprocessing.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            Class labels or regression targets. In novelty detection, 1 for an inlier
            and -1 for an outlier.
        """
        return task_of(self._svm.params).predict(self._svm, self._features(X))

    @available_if(_requires_task(CLASSIFICATION, REGRESSION))  # type: ignore[untyped-decorator]
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the accuracy of a classifier, or the R² of a regressor.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, before any preprocessing.
        y : array-like of shape (n_samples,)
            Their true labels or targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights in the score.

        Returns
        -------
        score : float
            The score of `predict(X)` against `y`. The best is 1.
        """
        from sklearn.metrics import accuracy_score, r2_score

        score = r2_score if self._svm.params.task == REGRESSION else accuracy_score
        return float(score(y, self.predict(X), sample_weight=sample_weight))

    @available_if(_requires_task(CLASSIFICATION, NOVELTY))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Array:
        """Compute decision values, with the shape and signs of scikit-learn's.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, before any preprocessing.

        Returns
        -------
        values : ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, one value a row, positive for `classes_[1]`; in novelty
            detection, positive for inliers. With more classes, a column for each, or
            for each pair if the estimator had `decision_function_shape="ovo"`.
        """
        return self._svm.decision_function(self._features(X))

    @available_if(_requires_task(NOVELTY))  # type: ignore[untyped-decorator]
    def score_samples(self, X: Any) -> Array:
        """Compute the decision values of novelty detection, without their offset.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, before any preprocessing.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            `decision_function(X) + offset_`. The lower, the more abnormal.
        """
        return np.asarray(self.decision_function(X) + self.offset_)

    @available_if(_check_is_calibrated)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """Estimate the probability of each class.

        The run must have had the option `probability`. The sigmoids are fitted after
        the SVM, so the likeliest class need not be the one that `predict` gives.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, before any preprocessing.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.
        """
        return np.asarray(np.exp(self.predict_log_proba(X)))

    @available_if(_check_is_calibrated)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Array:
        """Compute the logarithm of `predict_proba`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, before any preprocessing.

        Returns
        -------
        log_proba : ndarray of shape (n_samples, n_classes)
            The log-probabilities, in the order of `classes_`.
        """
        assert self._sigmoids is not None
        _, values = self._svm.predict_with_values(self._features(X))
        return log_probabilities(self._sigmoids, values)

    def save(self, path: StrPath) -> None:
        """Write the model to a file, which `load_model` reads.

        With "exact" and "pooling" the file holds support vectors, which are the sites'
        records, so only its owner may read it. A failed write leaves an older file as
        it was.

        Parameters
        ----------
        path : str or path-like
            The file, in a folder that exists. It is a NumPy `.npz` archive, but no
            suffix is added.
        """
        arrays: dict[str, Any] = model_to_message(self)
        with replacing(path, holds_rows=isinstance(self._svm, DualModel)) as file:
            np.savez(file, **arrays)

    def to_sklearn(self) -> Any:
        """Convert the model to scikit-learn's own classes, to run without this package.

        A model from "exact" or "pooling" is refitted on its support vectors, **and so
        holds those rows**. Its values agree to about the estimator's `tol`. A model
        from sums becomes scalers, `Nystroem` and a linear model.

        Returns
        -------
        estimator : estimator or Pipeline
            Already fitted. With probabilities the last step is a
            `CalibratedClassifierCV`, which predicts the likeliest class. A `Pipeline`
            that preprocesses takes clean DataFrames, with exact column names and NaN
            for missing values, or arrays if training did.

        Raises
        ------
        ValueError
            If the refit ends at another model, as it may with a kernel that is not
            positive semi-definite.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from flwr_svm import FederatedSVC
        >>> X, y = load_iris(return_X_y=True)
        >>> model = FederatedSVC(random_state=0).fit(X, y).model_
        >>> svc = model.to_sklearn()
        >>> type(svc).__name__
        'SVC'
        >>> bool((svc.predict(X) == model.predict(X)).all())
        True
        """
        from .export import to_sklearn  # Slow to import, and sites never need it.

        return to_sklearn(self._svm, self._preprocessor, self._sigmoids)

    @property
    def _dual_model(self) -> DualModel:
        """The SVM, if it is made of support vectors."""
        if isinstance(self._svm, PrimalModel):
            raise AttributeError("A model trained from sums has no support vectors.")
        return self._svm

    def _check_task(self, *tasks: str) -> None:
        """Raise AttributeError unless the model is for one of these tasks."""
        task = self._svm.params.task
        if task not in tasks:
            raise AttributeError(f"A model for {task} has no such attribute.")

    def _training_fact(self, name: str) -> Array:
        """Return an array that was recorded in training, which older files may lack."""
        if name not in self._facts:
            raise AttributeError(f"This model was saved without {name}_.")
        return self._facts[name]

    def _features(self, X: Any) -> Array:
        """Check and preprocess rows, to give the matrix that the SVM takes."""
        return to_features(X, self._preprocessor, self.n_features_in_)


class _NewerFormatError(ValueError):
    """The model was written by a later release."""


def model_to_message(model: Model) -> Message:
    """Return the named arrays in which a model is saved and sent."""
    message = compose(format_version=FORMAT_VERSION)
    message |= model._svm.to_message()
    if model._preprocessor:
        message |= model._preprocessor.to_message()
    if model._sigmoids is not None:
        message |= compose(sigmoids=model._sigmoids)
    return message | nest("facts", model._facts)


def model_from_message(message: Message) -> Model:
    """Check and read what `model_to_message` wrote, in this format or an older one."""
    version = int(take(message, "format_version", INTEGERS))
    if version > FORMAT_VERSION:
        raise _NewerFormatError(
            f"model format {version}, but this flwr-svm reads formats up to "
            f"{FORMAT_VERSION}. Upgrade flwr-svm."
        )
    svm_class = PrimalModel if "landmarks" in message else DualModel
    svm = svm_class.from_message(message)
    preprocessor = read_preprocessor(message)
    if preprocessor and preprocessor.n_features_out != svm.n_features:
        raise MalformedError("'preprocessor' does not fit 'rows'")
    sigmoids = None
    if "sigmoids" in message:
        n_columns = n_value_columns(len(svm.classes))
        sigmoids = take(message, "sigmoids", FLOATS, n_columns, 2)
    return Model(svm, preprocessor, sigmoids, section(message, "facts"))


def load_model(path: StrPath) -> Model:
    """Read a model that `Model.save` wrote, in this release or an earlier one.

    Nothing in the file is unpickled or run.

    Parameters
    ----------
    path : str or path-like
        The model's file.

    Returns
    -------
    model : Model
        The model, with its preprocessing and any probabilities.

    Raises
    ------
    ValueError
        If the file is cut short, damaged, not a model, or from a newer release.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from sklearn.datasets import load_iris
    >>> from flwr_svm import FederatedSVC, load_model
    >>> X, y = load_iris(return_X_y=True)
    >>> clf = FederatedSVC(random_state=0).fit(X, y)
    >>> with TemporaryDirectory() as folder:
    ...     clf.model_.save(Path(folder, "model.npz"))
    ...     model = load_model(Path(folder, "model.npz"))
    >>> model.predict(X[[0, -1]])
    array([0, 2])
    """
    with Path(path).open("rb") as file:
        try:
            with np.load(file, allow_pickle=False) as archive:
                model = model_from_message(dict(archive))
            # Let scikit-learn check the stored parameters.
            Params.from_estimator(model._svm.params.to_estimator())
        except _NewerFormatError as error:
            raise ValueError(f"{path} has {error}") from None
        except Exception as error:  # Damage can surface as nearly any error.
            raise ValueError(
                f"{path} is cut short, damaged or not a flwr-svm model. A model file "
                "must be whole, as `save` wrote it. Copy it again, or train anew."
            ) from error
    return model
