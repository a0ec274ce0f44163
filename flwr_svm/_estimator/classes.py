"""The federated classifier, regressor and novelty detector."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, OutlierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.svm import SVC, SVR, OneClassSVM
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._config.options import documented
from .._svm.params import CLASSIFICATION, NOVELTY, REGRESSION, asks_for_probabilities
from .._utils.labels import as_cells
from .._utils.typing import Array
from .base import BaseFederatedSVM, model_attribute

_with_shared_docs = documented(
    simulation="""\
n_sites : int, default=5
    The number of sites among which rows are split at random if `fit` is given no
    `sites`.
dp_hook : callable, default=None
    `hook(X, y) -> X`, applied once to each row that leaves a site, such as
    `GaussianNoise`. Only for "pooling"; it gives no formal guarantee.
policy : SitePolicy, default=None
    The policy of every site. None allows what the method needs.
random_state : int, RandomState instance or None, default=None
    Controls the random split among sites. It never seeds any noise.
verbose : bool, default=False
    Whether to print one line for each round.""",
    attributes="""\
model_ : Model
    The trained model, with `save` and `to_sklearn`.
report_ : Report
    What left each site, the scores, and whether the model is certified.
n_features_in_ : int
    The number of columns seen in `fit`.
feature_names_in_ : ndarray of shape (n_features,)
    Their names. Only if `X` had column names that are all strings.
support_ : ndarray of shape (n_SV,)
    The positions of the support vectors among the rows given to `fit`, counting
    rows of weight zero too. Only with "exact" and "pooling", and only if the model
    consists of unaltered rows.
support_vectors_ : {ndarray, sparse array} of shape (n_SV, n_features)
    The support vectors, after any preprocessing. Only with "exact" and "pooling",
    as are `dual_coef_` and `n_support_`.""",
)


@_with_shared_docs
class FederatedSVC(ClassifierMixin, BaseFederatedSVM):  # type: ignore[misc]
    """Support vector classification, trained across simulated sites in one process.

    It exchanges the same messages as `FedSVM` and `SVMClient` and ends at the same
    model, but needs neither Flower's runtime nor Ray. Use it to learn what a
    federation would score and disclose.

    With "exact", the fit time grows at least with the square of the number of support
    vectors, as for `SVC`, and is impractical beyond some tens of thousands of them.
    For larger problems, use `method="sums"`.

    Parameters
    ----------
    {options}
    {simulation}

    Attributes
    ----------
    {attributes}
    dual_coef_ : ndarray of shape (n_classes - 1, n_SV)
        The coefficients of the support vectors, laid out as in `SVC`.
    n_support_ : ndarray of shape (n_classes,)
        The number of support vectors in each class.
    coef_ : {ndarray, sparse array} of shape (n_pairs, n_features)
        The weights of the features, after any preprocessing, for each of the
        `n_classes * (n_classes - 1) / 2` pairs of classes. Only with the linear kernel.
    intercept_ : ndarray of shape (n_pairs,)
        The constants in the decision function.
    classes_ : ndarray of shape (n_classes,)
        The class labels, sorted.
    class_weight_ : ndarray of shape (n_classes,)
        Each class's factor on `C`.
    n_iter_ : ndarray of shape (n_pairs,)
        The iterations of the server's last fit or, from sums, the number of steps.
    best_params_ : dict
        With `tune`, the best candidate. `report_.tuning` has every candidate's score.

    See Also
    --------
    FederatedSVR : The same for regression.
    FederatedOneClassSVM : The same for novelty detection.
    FedSVM : The Flower strategy, for real sites.

    Examples
    --------
    Each site holds one species, and the model is still that of a central fit:

    >>> from sklearn.datasets import load_iris
    >>> from sklearn.svm import SVC
    >>> from flwr_svm import FederatedSVC
    >>> X, y = load_iris(return_X_y=True)
    >>> clf = FederatedSVC(SVC(C=10)).fit(X, y, sites=y)
    >>> clf.report_.certified
    True
    >>> central = SVC(C=10).fit(X, y)
    >>> bool((clf.predict(X) == central.predict(X)).all())
    True
    """

    _task = CLASSIFICATION
    _default_estimator_class = SVC

    class_weight_ = model_attribute("class_weight_")

    def fit(
        self,
        X: Any,
        y: Any,
        sites: Any = None,
        eval_set: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> Self:
        super().fit(X, y, sites, eval_set, sample_weight, groups)
        # A model holds labels in a native dtype. `SVC` keeps the dtype of `y`.
        has_objects = not isinstance(y, list | tuple) and as_cells(y).dtype == object
        classes = self.model_.classes_
        self.classes_ = classes.astype(object if has_objects else classes.dtype)
        return self

    fit.__doc__ = BaseFederatedSVM.fit.__doc__

    def predict(self, X: Any) -> Array:
        """Predict the class of each row.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, with the columns that `fit` was given.

        Returns
        -------
        y_pred : ndarray of shape (n_samples,)
            Labels from `classes_`.
        """
        y_pred = super().predict(X)
        return y_pred.astype(object) if self.classes_.dtype == object else y_pred

    def decision_function(self, X: Any) -> Array:
        """Compute decision values, with the shape and signs of `SVC`'s.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, with the columns that `fit` was given.

        Returns
        -------
        values : ndarray of shape (n_samples,) or (n_samples, n_classes)
            With two classes, one value a row, positive for `classes_[1]`. With more,
            a column for each class, or for each pair of classes if the estimator has
            `decision_function_shape="ovo"`.
        """
        return self._call_model("decision_function", X)

    def _check_has_probabilities(self) -> bool:
        if not self.probability and not asks_for_probabilities(self.estimator):
            raise AttributeError("predict_proba needs probability=True.")
        return True

    @available_if(_check_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """Estimate the probability of each class.

        This needs `FederatedSVC(probability=True)`. The sigmoids are fitted after the
        SVM, so the likeliest class need not be the one that `predict` gives.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, with the columns that `fit` was given.

        Returns
        -------
        proba : ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of `classes_`.

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from flwr_svm import FederatedSVC
        >>> X, y = load_iris(return_X_y=True)
        >>> clf = FederatedSVC(probability=True, random_state=0).fit(X, y)
        >>> clf.predict_proba(X[[0, -1]]).argmax(axis=1)
        array([0, 2])
        """
        return np.asarray(np.exp(self.predict_log_proba(X)))

    @available_if(_check_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Array:
        """Compute the logarithm of `predict_proba`.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, with the columns that `fit` was given.

        Returns
        -------
        log_proba : ndarray of shape (n_samples, n_classes)
            The log-probabilities, in the order of `classes_`.
        """
        check_is_fitted(self, "model_")
        if not hasattr(self.model_, "predict_log_proba"):
            raise NotFittedError(
                "It was fitted without probability=True. Fit it again."
            )
        return self._call_model("predict_log_proba", X)


@_with_shared_docs
class FederatedSVR(RegressorMixin, BaseFederatedSVM):  # type: ignore[misc]
    """Support vector regression, trained across simulated sites in one process.

    It trains `SVR` or `NuSVR` as `FederatedSVC` trains a classifier, with the method
    "exact" or "sums", and has the same limits of size.

    Parameters
    ----------
    {options}
    {simulation}

    Attributes
    ----------
    {attributes}
    dual_coef_ : ndarray of shape (1, n_SV)
        The coefficients of the support vectors.
    n_support_ : ndarray of shape (1,)
        The number of support vectors.
    coef_ : {ndarray, sparse array} of shape (1, n_features)
        The weights of the features, after any preprocessing. Only with the linear
        kernel.
    intercept_ : ndarray of shape (1,)
        The constant in the prediction.
    n_iter_ : int
        The iterations of the server's last fit or, from sums, the number of steps.
    best_params_ : dict
        With `tune`, the best candidate. `report_.tuning` has every candidate's score.

    See Also
    --------
    FederatedSVC : The same for classification.
    FedSVM : The Flower strategy, for real sites.

    Examples
    --------
    Each site holds one range of the target:

    >>> import numpy as np
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.svm import SVR
    >>> from flwr_svm import FederatedSVR
    >>> X, y = load_diabetes(return_X_y=True)
    >>> reg = FederatedSVR(SVR(C=100)).fit(X, y, sites=y // 100)
    >>> central = SVR(C=100).fit(X, y)
    >>> np.allclose(reg.predict(X), central.predict(X), atol=0.1)
    True
    """

    _task = REGRESSION
    _default_estimator_class = SVR


@_with_shared_docs
class FederatedOneClassSVM(OutlierMixin, BaseFederatedSVM):  # type: ignore[misc]
    """Novelty detection, trained across simulated sites in one process.

    It trains `OneClassSVM` as `FederatedSVC` trains a classifier, with the method
    "exact" or "sums", and has the same limits of size.

    Parameters
    ----------
    {options}
    {simulation}

    Attributes
    ----------
    {attributes}
    dual_coef_ : ndarray of shape (1, n_SV)
        The coefficients of the support vectors.
    n_support_ : ndarray of shape (1,)
        The number of support vectors.
    coef_ : {ndarray, sparse array} of shape (1, n_features)
        The weights of the features, after any preprocessing. Only with the linear
        kernel.
    intercept_ : ndarray of shape (1,)
        The constant in the decision function.
    offset_ : ndarray of shape (1,)
        `score_samples` less `decision_function`, which is `-intercept_`.
    n_iter_ : int
        The iterations of the server's last fit or, from sums, the number of steps.

    See Also
    --------
    FederatedSVC : The same for classification.
    FedSVM : The Flower strategy, for real sites.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.svm import OneClassSVM
    >>> from flwr_svm import FederatedOneClassSVM
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> detector = FederatedOneClassSVM(OneClassSVM(nu=0.05)).fit(X)
    >>> detector.predict([[0, 0], [5, 5]])
    array([ 1, -1])
    """

    _task = NOVELTY
    _default_estimator_class = OneClassSVM

    offset_ = model_attribute("offset_")

    def fit(
        self,
        X: Any,
        y: Any = None,
        sites: Any = None,
        eval_set: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> Self:
        """Split the rows among the sites, and train on them without labels.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows of all sites.
        y : Ignored
            Present for scikit-learn's conventions.
        sites : array-like of shape (n_samples,), default=None
            The name or number of each row's site. None splits the rows at random
            among `n_sites`.
        eval_set : tuple (X_test, y_test), default=None
            Test rows on which the report scores each round. `y_test` marks the
            outliers, as `positive` describes, and may be None.
        sample_weight : array-like of shape (n_samples,), default=None
            The weight of each row. A row of weight zero counts as absent.
        groups : array-like of shape (n_samples,), default=None
            The id of each row's person, whose rows share a site in a random split.

        Returns
        -------
        self : object
            The fitted estimator.
        """
        return super().fit(X, None, sites, eval_set, sample_weight, groups)

    def decision_function(self, X: Any) -> Array:
        """Compute the signed distance of each row from the boundary.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, with the columns that `fit` was given.

        Returns
        -------
        values : ndarray of shape (n_samples,)
            Positive for inliers, and negative for outliers.
        """
        return self._call_model("decision_function", X)

    def score_samples(self, X: Any) -> Array:
        """Compute the decision values without their offset.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The rows, with the columns that `fit` was given.

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            `decision_function(X) + offset_`. The lower, the more abnormal.
        """
        return self._call_model("score_samples", X)
