"""Scores and probabilities where values hardly vary, rows have weights, or few err."""

import numpy as np
import pytest
from scipy.stats import norm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.svm import SVC, NuSVR, OneClassSVM

from flwr_svm import FederatedOneClassSVM, FederatedSVC, FederatedSVR
from flwr_svm._metrics.bins import Ranking
from flwr_svm._metrics.intervals import auc_interval


def classes(sizes, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    return rng.normal(size=(len(y), 4)) + 1.5 * np.eye(4)[y], y


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "sums"}, {"method": "sums", "secure_aggregation": True}],
    ids=["exact", "sums", "masked"],
)
def test_calibration_weighs_the_rows(options):
    X, y = classes([300, 300])
    weights, linear = np.where(y, 0.5, 4.5), SVC(kernel="linear")
    clf = FederatedSVC(linear, probability=True, random_state=0, **options)
    clf.fit(X, y, sample_weight=weights)
    risk = np.average(clf.predict_proba(X)[:, 1], weights=weights)
    assert risk == pytest.approx(0.1, abs=0.015)


@pytest.mark.parametrize("kernel", ["rbf", "linear"])
@pytest.mark.parametrize("sizes", [[450, 150], [300, 200, 100]])
def test_calibration_at_a_small_penalty(sizes, kernel):
    X, y = classes(sizes)
    X, estimator = X + 50, SVC(C=1e-4, kernel=kernel, tol=1e-8)
    clf = FederatedSVC(estimator, probability=True, random_state=0).fit(X, y)
    central = CalibratedClassifierCV(estimator, ensemble=False).fit(X, y)
    ours, theirs = (log_loss(y, model.predict_proba(X)) for model in (clf, central))
    assert ours < theirs + 0.03


@pytest.mark.parametrize("method", ["exact", "sums"])
@pytest.mark.parametrize("C", [1e-7, 1])
@pytest.mark.parametrize("sizes", [[200, 100], [100, 100, 100], [140, 80, 50, 30]])
def test_the_auc_is_that_of_the_models_own_values(sizes, C, method):
    X_test, y_test = classes(sizes, seed=1)
    clf = FederatedSVC(SVC(C=C), method=method, random_state=0)
    clf.fit(*classes(sizes), eval_set=(X_test, y_test))
    truth = y_test if len(sizes) == 2 else np.eye(len(sizes))[y_test]
    expected = roc_auc_score(truth, clf.decision_function(X_test))
    assert clf.report_.metrics["roc_auc"] == pytest.approx(expected, abs=0.002)


@pytest.mark.parametrize("n_classes", [2, 3])
def test_no_interval_is_a_point_when_the_classes_separate(n_classes):
    y = np.arange(3 * n_classes) % n_classes
    test = 4 * np.eye(4)[y] + np.arange(len(y))[:, None] / 100
    clf = FederatedSVC().fit(*classes([60] * n_classes), eval_set=(test, y))
    assert clf.report_.metrics["roc_auc"] == 1
    assert all(low < 0.9 for low, _ in clf.report_.intervals.values())


@pytest.mark.parametrize(
    ("n_positive", "n_negative", "shift"),
    [(4, 4, 2), (12, 12, 3), (30, 200, 2), (50, 50, 3.5), (300, 300, 1)],
)
def test_the_interval_of_the_auc_holds_the_truth(n_positive, n_negative, shift):
    rng, truth, n_held = np.random.default_rng(0), norm.cdf(shift / 2**0.5), 0
    y = np.repeat([1, 0], [n_positive, n_negative])
    for _ in range(400):
        ranked = y[np.argsort(-rng.normal(shift * y))]
        low, high = auc_interval([Ranking(np.arange(len(y)), ranked, 1 - ranked)])
        n_held += low <= truth <= high
    assert 0.92 < n_held / 400 < 0.995


@pytest.mark.parametrize("nu", [1e-5, 1e-3])
def test_novelty_detection_at_a_small_nu_reaches_the_optimum(nu):
    X, _ = classes([1500])
    detector = FederatedOneClassSVM(OneClassSVM(nu=nu), random_state=0).fit(X[:400])
    optimum = OneClassSVM(nu=nu, tol=1e-12).fit(X[:400])
    for model in (detector, detector.model_.to_sklearn()):
        assert np.mean(model.predict(X[400:]) == optimum.predict(X[400:])) > 0.99


@pytest.mark.parametrize("seed", range(3))
def test_an_intercept_that_is_not_unique_is_the_middle_one(seed):
    """With all coefficients at a bound, rounding decides which one LIBSVM takes."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(100, 3))
    y = 3 * X[:, 0] + rng.normal(size=100)
    central = NuSVR(kernel="linear", C=0.01, nu=0.3, tol=1e-7).fit(X, y)
    residuals = np.sort(y - X @ central.coef_[0])  # 15 rows lie beyond each edge.
    middle = residuals[[14, 15, -16, -15]].mean()
    for split in range(3):
        reg = FederatedSVR(central, random_state=split).fit(X, y)
        assert reg.intercept_ == pytest.approx(middle, abs=1e-5)
        assert reg.coef_ == pytest.approx(central.coef_, abs=1e-5)
        assert "intercept is not unique" in reg.report_.warnings[0]
        exported = reg.model_.to_sklearn()
        assert exported.predict(X) == pytest.approx(reg.predict(X), abs=1e-4)
