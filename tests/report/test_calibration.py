"""Calibration and net benefit from histograms, against the rows themselves."""

import numpy as np
import pytest
from helpers import blobs, nodes_of, run
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_expit, logit
from scipy.stats import binomtest
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.svm import SVC

from flwr_svm import FederatedSVC, FedSVM

CASES = {
    "exact": {},
    "the first class": {"positive": 0},
    "a small C": {"estimator": SVC(C=1e-3)},
    "a narrow kernel": {"estimator": SVC(C=100, gamma=20)},
    "sums": {"method": "sums"},
}


@pytest.fixture(scope="module", params=CASES)
def scored(request):
    """Return a report on shifted test rows at the sites, their classes and chances."""
    X, y = blobs(900, flip_y=0.2)
    T = 1.3 * X[300:] + 0.2
    truth = y[300:]
    nodes = nodes_of(X[:300], y[:300])
    for index, node in enumerate(nodes):
        node.options["eval_set"] = T[index::3], truth[index::3]
    run(strategy := FedSVM(probability=True, **CASES[request.param]), nodes)
    report = strategy.report_
    proba = strategy.model_.predict_proba(T)[:, report.positive]
    return report, truth == report.positive, proba


def test_the_slope_is_that_of_a_logistic_regression(scored):
    report, is_positive, proba = scored
    logits = logit(proba)[:, None]
    central = LogisticRegression(C=1e12, tol=1e-10).fit(logits, is_positive)
    slope = central.coef_.item()
    fitted = central.predict_proba(logits)[:, 1]
    design = np.column_stack([logits, np.ones(len(logits))])
    covariance = np.linalg.inv(design.T @ np.diag(fitted * (1 - fitted)) @ design)
    radius = 1.96 * covariance[0, 0] ** 0.5
    assert report.metrics["calibration_slope"] == pytest.approx(slope, abs=1e-3)
    assert report.intervals["calibration_slope"] == pytest.approx(
        (slope - radius, slope + radius), abs=1e-3
    )


def test_the_intercept_is_the_likeliest_shift(scored):
    report, is_positive, proba = scored
    signs = np.where(is_positive, 1, -1)
    shift = minimize_scalar(lambda a: -log_expit(signs * (logit(proba) + a)).sum()).x
    fitted = expit(logit(proba) + shift)
    radius = 1.96 / (fitted @ (1 - fitted)) ** 0.5
    assert report.metrics["calibration_intercept"] == pytest.approx(shift, abs=1e-3)
    assert report.intervals["calibration_intercept"] == pytest.approx(
        (shift - radius, shift + radius), abs=1e-3
    )


def test_the_calibration_curve_has_wilsons_intervals(scored):
    report, is_positive, proba = scored
    [curve] = report.curves["calibration"].values()
    shares, means = calibration_curve(is_positive, proba, n_bins=10)
    sizes = np.histogram(proba, 10, (0, 1))[0]
    ends = [
        binomtest(round(share * size), size).proportion_ci(method="wilson")
        for share, size in zip(shares, sizes[sizes > 0], strict=True)
    ]
    found = [curve[key] for key in ("x", "y", "low", "high")]
    np.testing.assert_allclose(found, [means, shares, *np.transpose(ends)], atol=1e-5)


def test_net_benefit_is_that_of_the_rows(scored):
    report, is_positive, proba = scored

    def benefit(is_treated, threshold):
        harm = np.mean(is_treated & ~is_positive) * threshold / (1 - threshold)
        return np.mean(is_treated & is_positive) - harm

    lines = report.curves["net_benefit"]
    for index, threshold in enumerate(lines["Model"]["x"]):
        # A row within a bin of the threshold may fall on either side.
        one_row = max(1, threshold / (1 - threshold)) / len(proba)
        slack = one_row * np.sum(abs(proba - threshold) < 1e-4) + 1e-5
        expected = benefit(proba >= threshold, threshold)
        assert lines["Model"]["y"][index] == pytest.approx(expected, abs=slack)
        expected = benefit(True, threshold)
        assert lines["Treat all"]["y"][index] == pytest.approx(expected, abs=1e-5)
    for entry in report.curves["thresholds"]:
        expected = benefit(proba >= entry["probability"], entry["probability"])
        assert entry["net_benefit"] == pytest.approx(expected, abs=2 / len(proba))


def test_there_is_no_slope_where_it_would_mean_nothing():
    X, y = blobs(200, class_sep=6, flip_y=0)
    clf = FederatedSVC(probability=True, validation="cv", random_state=0)
    report = clf.fit(X, y, eval_set=(X, y)).report_
    assert "calibration_slope" not in report.validation["cv"]
    assert "do not overlap" in report.undefined["calibration_slope"]
    assert abs(report.metrics["calibration_intercept"]) < 1
    report = clf.fit(X, y, eval_set=(X[y == 1], y[y == 1])).report_
    assert "one class" in report.undefined["calibration_intercept"]
