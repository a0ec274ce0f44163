"""The Gaussian hook and the estimates of sensitivity."""

import random

import numpy as np
import pytest
from helpers import APP_DEFAULTS, RAW_ROWS, blobs, nodes_of, run
from scipy import stats
from sklearn.base import clone

from flwr_svm import FederatedSVC, FedSVM, GaussianNoise, SVMClient
from flwr_svm._app.config import noise_from
from flwr_svm.sensitivity import (
    sample_sensitivity,
    support_vector_distance,
    variance_sensitivity,
)


@pytest.mark.parametrize("sensitivity", [2, [0.5, 3.0]])
def test_measured_spread_matches_the_formula(sensitivity):
    noise = GaussianNoise(sensitivity, 0.5, 1e-5, rng=np.random.default_rng(0))
    added = noise(np.full((100_000, 2), 7.0), np.zeros(100_000)) - 7
    sigma = np.multiply(sensitivity, 9.6896)  # sqrt(2 ln(125,000)) / 0.5
    assert added.std(axis=0) / sigma == pytest.approx([1, 1], abs=0.01)
    assert stats.kstest((added / sigma).ravel(), "norm").statistic < 0.005
    assert abs(np.corrcoef(added.T)[0, 1]) < 0.015


def test_no_seed_of_the_run_reaches_the_noise():
    clf = FederatedSVC(
        method="pooling", max_rounds=1, dp_hook=GaussianNoise(1, 1, 0.5), random_state=0
    )
    vectors = []
    for _ in range(2):
        np.random.seed(0)  # noqa: NPY002
        random.seed(0)
        vectors.append(set(clone(clf).fit(*blobs()).model_.support_vectors_.flat))
    assert not vectors[0] & vectors[1]


def test_the_log_and_the_report_call_it_a_heuristic(caplog):
    strategy = FedSVM(method="pooling")
    run(strategy, nodes_of(*blobs(), dp_hook=GaussianNoise(0.1, 0.9, 0.9)))
    assert strategy.report_.epsilon is None
    for text in (strategy.report_.privacy, str(strategy.report_), caplog.text):
        assert "heuristic, and gives no privacy guarantee" in text


@pytest.mark.parametrize("name", ["sensitivity", "epsilon", "delta"])
@pytest.mark.parametrize("value", [np.nan, np.inf, -1, 0, None, "0.5", [], [1, np.nan]])
def test_bad_settings(name, value):
    with pytest.raises(ValueError, match=f"{name} must"):
        GaussianNoise(**{"sensitivity": 1, "epsilon": 1, "delta": 0.1} | {name: value})


@pytest.mark.parametrize(("epsilon", "delta"), [(1.1, 0.5), (0.5, 1)])
def test_settings_out_of_range(epsilon, delta):
    with pytest.raises(ValueError, match=r"got 1"):
        GaussianNoise(1, epsilon, delta)


@pytest.mark.parametrize("length", [1, 3, 5])
def test_a_wrong_length_is_refused_before_anything_is_sent(length):
    with pytest.raises(ValueError, match=f"{length} value.*4 features"):
        SVMClient(
            *blobs(),
            "a",
            state={},
            policy=RAW_ROWS,
            dp_hook=GaussianNoise([1] * length, 1, 0.1),
        )


def test_noise_from_run_config():
    config = APP_DEFAULTS | {"method": "pooling", "noise-epsilon": 0.5}
    assert noise_from(config) is None
    for given, expected in [(2, 2), ("2", 2), ("0.6, 1.1", [0.6, 1.1])]:
        noise = noise_from(config | {"noise-sensitivity": given})
        assert noise == GaussianNoise(expected, 0.5, 0.9)
    with pytest.raises(ValueError, match="one for each feature"):
        noise_from(config | {"noise-sensitivity": "0.6;1.1"})


def sample_mean_sensitivity(**options):
    """One row moves the mean of 20 uniform numbers by |u - v| / 20."""
    X = np.random.default_rng(0).random((20_000, 1))
    return sample_sensitivity(
        lambda X, y: X.mean(), lambda a, b: abs(a - b), X, X[:, 0], n=20, **options
    )


def test_the_sampler_on_a_query_of_known_sensitivity():
    estimate = sample_mean_sensitivity(m=3000, random_state=0)
    assert 0.95 / 20 < estimate.sensitivity <= 1 / 20
    assert estimate.mean == pytest.approx(1 / 3 / 20, rel=0.05)


@pytest.mark.parametrize(
    "options", [{"m": 100}, {"gamma": 0.1}, {"m": 2000, "gamma": 0.3}]
)
def test_the_stated_confidence_holds(options):
    estimate = sample_mean_sensitivity(random_state=0, **options)
    covered = 1 - (1 - 20 * estimate.sensitivity) ** 2  # the law of |u - v|
    assert estimate.confidence <= covered
    if len(options) == 2:
        assert covered == pytest.approx(estimate.k / estimate.m, abs=0.03)
        assert covered < 0.8


@pytest.mark.parametrize("gamma", [0.05, 0.16, 0.5])
def test_m_and_gamma_agree_with_a_search_over_rho(gamma):
    rho = np.geomspace(1e-6, gamma, 100_000)[:-1]
    fewest = np.ceil(np.log(1 / rho) / (2 * (gamma - rho) ** 2)).min()
    assert sample_mean_sensitivity(gamma=gamma).m == fewest
    assert sample_mean_sensitivity(m=int(fewest)).confidence >= 1 - gamma
    assert sample_mean_sensitivity(m=int(fewest) - 1).confidence < 1 - gamma


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Give m"),
        ({"m": 0}, "m must be"),
        ({"gamma": np.nan}, "gamma must"),
        ({"gamma": 1e-5}, "the limit is"),
        ({"m": 100, "gamma": 0.05}, "no gamma below 0.1597"),
    ],
)
def test_bad_sampler_settings(options, message):
    with pytest.raises(ValueError, match=message):
        sample_mean_sensitivity(**options)


def test_distance_between_support_vector_sets():
    shared = [[100, 100]]
    assert support_vector_distance(shared, shared) == 0
    assert support_vector_distance(shared, [*shared, [0, 0]]) == 0
    assert support_vector_distance([*shared, [0, 0], [6, 8]], [[1, 1], *shared]) == 10


def test_variance_rule():
    assert variance_sensitivity([[0, 5], [2, 11]]).tolist() == [1, 9]
