"""What makes the passes of "sums" fast changes none of their results."""

import gc

import numpy as np
import pytest
from helpers import assert_same_model, blobs
from sklearn.datasets import make_classification
from sklearn.metrics.pairwise import rbf_kernel

from flwr_svm import FederatedSVC
from flwr_svm._algorithms.sums import feature_map, passes
from flwr_svm._algorithms.sums.feature_map import FeatureMap
from flwr_svm._utils import block_cache
from flwr_svm._utils.block_cache import BlockCache

ROWS = np.arange(40.0).reshape(20, 2)
BLOCKS = [slice(start, start + 5) for start in range(0, 20, 5)]
BLOCK_BYTES = ROWS[:5].nbytes


def count_computed(cache, key=b"key", rows=ROWS):
    """Make a pass, check its values, and return how many blocks it had to compute."""
    calls = []

    def negated(block):
        calls.append(block)
        return -block

    for block, values in cache.map(key, negated, rows, BLOCKS):
        np.testing.assert_array_equal(values, -rows[block])
    return len(calls)


@pytest.fixture
def room(monkeypatch):
    """Leave the process room for six blocks."""
    gc.collect()
    in_use = sum(block_cache._kept_bytes.values())
    monkeypatch.setattr(block_cache, "MAX_BYTES", in_use + 6 * BLOCK_BYTES)


def test_blocks_are_kept_from_the_second_pass(room):
    cache = BlockCache()
    assert [count_computed(cache) for _ in range(3)] == [4, 4, 0]
    assert count_computed(cache, key=b"other") == 4
    assert count_computed(cache, rows=ROWS + 1) == 4


def test_the_sites_of_a_process_share_one_cap(room):
    first, second = BlockCache(), BlockCache()
    assert [count_computed(first) for _ in range(3)] == [4, 4, 0]
    assert [count_computed(second) for _ in range(3)] == [4, 4, 2]
    first.keep_only([])
    assert [count_computed(second) for _ in range(2)] == [2, 0]


def test_the_model_is_the_same_whatever_is_kept(monkeypatch):
    X, y = blobs(900)
    monkeypatch.setattr(passes, "BLOCK_CELLS", 1)
    models = []
    for cap in (0, 200_000, 2**30):
        monkeypatch.setattr(block_cache, "MAX_BYTES", cap)
        clf = FederatedSVC(method="sums", n_sites=3, random_state=0)
        models.append(clf.fit(X, y))
    assert_same_model(models[1], models[0], X, atol=0)
    assert_same_model(models[2], models[0], X, atol=0)


def test_a_fitted_estimator_holds_no_features():
    gc.collect()
    before = sum(block_cache._kept_bytes.values())
    clf = FederatedSVC(method="sums", n_sites=3, random_state=0).fit(*blobs(300))
    gc.collect()
    assert clf.report_.converged
    assert sum(block_cache._kept_bytes.values()) == before


@pytest.mark.parametrize(
    ("n_columns", "gamma", "dtype"),
    [
        (20, 0.05, np.float32),
        (20, 5.0, np.float32),
        (3, 0.1, np.float64),  # The landmarks all but span each other.
        (20, 1e5, np.float64),  # The exponent's terms cancel.
    ],
)
def test_single_precision_serves_only_where_it_is_ample(n_columns, gamma, dtype):
    rng = np.random.default_rng(0)
    landmarks = rng.normal(size=(600, n_columns))
    rows = np.vstack([rng.normal(size=(200, n_columns)), landmarks[:50]])
    rows[0] = 1e25
    rows[1, 0] = -500
    mapping = FeatureMap(gamma, landmarks)
    features = mapping.function()(rows)
    expected = np.column_stack([rbf_kernel(rows, landmarks, gamma), np.ones(len(rows))])
    errors = np.linalg.norm(mapping.whiten((features - expected).T), axis=0)
    assert features.dtype == dtype
    assert errors.max() < feature_map.MAX_ROUNDING


def test_single_precision_ends_at_the_model_of_double(monkeypatch, exact_sums):
    X, y = make_classification(1200, 12, random_state=0)
    clf = FederatedSVC(method="sums", n_sites=3, n_landmarks=512, random_state=0)
    single = clf.fit(X, y).model_
    landmarks = FeatureMap(single._svm.params.gamma, single._svm.landmarks)
    assert landmarks.function()(X).dtype == np.float32
    monkeypatch.setattr(feature_map, "MIN_SINGLE_LANDMARKS", np.inf)
    feature_map._whitening.cache_clear()
    double = clf.fit(X, y).model_
    feature_map._whitening.cache_clear()
    assert_same_model(single, double, X, atol=0.02)
