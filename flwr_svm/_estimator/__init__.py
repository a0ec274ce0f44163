"""The federation as scikit-learn's estimators, with all sites in one process."""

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
from .base import Federated, of_model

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
    Controls the random split. It never reaches any noise.
verbose : bool, default=False
    Whether to print one line a round.""",
    attributes="""\
Attributes
----------
model_ : Model
    The trained model, with `save` and `to_sklearn`. The estimator has its attributes
    too, such as `coef_` and `dual_coef_`.
report_ : Report
    What left each site, the scores, and whether the model is certified.
best_params_ : dict
    With `tune`, the winner. `report_.tuning` has every candidate's score.
support_ : ndarray of shape (n_support,)
    The support vectors' places among the rows that `fit` was given.""",
)


@_with_shared_docs
class FederatedSVC(ClassifierMixin, Federated):  # type: ignore[misc]
    """A support vector classifier trained across simulated sites, in one process.

    It exchanges the same messages as `FedSVM` and `SVMClient` and ends at the same
    model, but needs neither Flower's runtime nor Ray. Use it to learn what a
    federation would score and disclose.

    Time grows with the square of the number of support vectors or faster, as for
    `SVC`, and is impractical beyond some tens of thousands of them.

    Parameters
    ----------
    {options}
    {simulation}

    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> clf = FederatedSVC(SVC(C=10)).fit(X, y, sites=y)  # one species a site
    >>> clf.report_.certified
    True
    >>> bool((clf.predict(X) == SVC(C=10).fit(X, y).predict(X)).all())
    True
    """

    _task, _default = CLASSIFICATION, SVC
    class_weight_ = of_model("class_weight_")

    def fit(
        self,
        X: Any,
        y: Any,
        sites: Any = None,
        eval_set: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        super().fit(X, y, sites, eval_set, sample_weight)
        is_object = as_cells(y).dtype == object and not isinstance(y, list | tuple)
        self.classes_ = self.model_.classes_.astype(
            object if is_object else self.model_.classes_.dtype
        )
        return self

    fit.__doc__ = Federated.fit.__doc__

    def predict(self, X: Any) -> Array:
        """Return the class of each row of `X`."""
        predicted = super().predict(X)
        return predicted.astype(object) if self.classes_.dtype == object else predicted

    def decision_function(self, X: Any) -> Array:
        """Return decision values, with the shape and signs of the estimator's."""
        return self._ask("decision_function", X)

    def _has_probabilities(self) -> bool:
        if not self.probability and not asks_for_probabilities(self.estimator):
            raise AttributeError("predict_proba needs probability=True.")
        return True

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """Return each class's probability, of shape (n_samples, n_classes)."""
        return np.asarray(np.exp(self.predict_log_proba(X)))

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`."""
        check_is_fitted(self, "model_")
        if not hasattr(self.model_, "predict_log_proba"):
            raise NotFittedError(
                "It was fitted without probability=True. Fit it again."
            )
        return self._ask("predict_log_proba", X)


@_with_shared_docs
class FederatedSVR(RegressorMixin, Federated):  # type: ignore[misc]
    """`SVR` or `NuSVR`, trained across simulated sites as `FederatedSVC` is.

    Parameters
    ----------
    {options}
    {simulation}

    {attributes}

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> X, y = load_diabetes(return_X_y=True)
    >>> reg = FederatedSVR(SVR(C=100)).fit(X, y, sites=y // 100)
    >>> bool(np.allclose(reg.predict(X), SVR(C=100).fit(X, y).predict(X), atol=0.1))
    True
    """

    _task, _default = REGRESSION, SVR


@_with_shared_docs
class FederatedOneClassSVM(OutlierMixin, Federated):  # type: ignore[misc]
    """`OneClassSVM`, trained across simulated sites as `FederatedSVC` is.

    Parameters
    ----------
    {options}
    {simulation}

    {attributes}

    Examples
    --------
    >>> X = np.random.default_rng(0).normal(size=(500, 2))
    >>> FederatedOneClassSVM(OneClassSVM(nu=0.05)).fit(X).predict([[0, 0], [5, 5]])
    array([ 1, -1])
    """

    _task, _default = NOVELTY, OneClassSVM
    offset_ = of_model("offset_")

    def fit(
        self,
        X: Any,
        y: Any = None,
        sites: Any = None,
        eval_set: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Train as `FederatedSVC.fit` does. `y` is ignored; `y_test` may be None."""
        return super().fit(X, None, sites, eval_set, sample_weight)

    def decision_function(self, X: Any) -> Array:
        """Return values that are positive for inliers, and negative for outliers."""
        return self._ask("decision_function", X)

    def score_samples(self, X: Any) -> Array:
        """Return the decision values without their offset."""
        return self._ask("score_samples", X)
