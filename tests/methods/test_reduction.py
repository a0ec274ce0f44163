"""Keeping the pool within a limit."""

import numpy as np
import pytest
from helpers import assert_same_model, blobs
from sklearn.svm import SVC, NuSVC

from flwr_svm import FederatedSVC, GaussianNoise
from flwr_svm._algorithms.pooling.reduction import Membership, cluster_by_class
from flwr_svm._federation.query import Upload
from flwr_svm._svm.rows import Rows, single_rows
from flwr_svm._utils.labels import Labels


@pytest.mark.parametrize("estimator", [SVC(), NuSVC()], ids=repr)
def test_ten_noisy_rounds_stay_within_the_limit_and_lose_little(estimator):
    X, y = blobs(2600, 3, flip_y=0.2)
    reports = [
        FederatedSVC(
            estimator,
            method="pooling",
            max_rounds=10,
            max_pool_size=limit,
            dp_hook=GaussianNoise(0.3, 0.9, 0.9, rng=np.random.default_rng(0)),
            random_state=0,
        )
        .fit(X[:600], y[:600], eval_set=(X[600:], y[600:]))
        .report_
        for limit in (150, None)
    ]
    reduced, full = (max(r.pool_size for r in report.per_round) for report in reports)
    assert reduced <= 150 < full / 2
    assert reports[0].metrics["accuracy"] >= reports[1].metrics["accuracy"] - 0.02


def test_a_limit_never_reached_changes_nothing():
    X, y = blobs(300, 3)
    options = {"estimator": SVC(tol=1e-6), "method": "pooling", "random_state": 0}
    limited = FederatedSVC(max_pool_size=1000, **options).fit(X, y)
    assert_same_model(limited, FederatedSVC(**options).fit(X, y), X)


def test_centres_keep_each_classs_weight_and_mean():
    X, y = blobs(300, 3, weights=[0.9, 0.09, 0.01], flip_y=0)
    rows = Rows(X, Labels.of(y), np.arange(1.0, 301))
    centres, centre_of = cluster_by_class(rows, 20)
    assert len(centres) <= 20
    assert np.array_equal(centres.y.values()[centre_of], y)
    for label in range(3):
        before, after = rows[y == label], centres[centres.y.values() == label]
        assert after.multiplicity.sum() == before.multiplicity.sum()
        assert after.multiplicity @ after.X == pytest.approx(
            before.multiplicity @ before.X
        )


def test_a_row_sent_again_is_not_counted_again():
    X, y = blobs(50)
    rows = single_rows(X, Labels.of(y))
    uploads = {"a": Upload(np.arange(50), rows)}
    membership = Membership()
    centres = membership.add(rows[:0], uploads, 10)
    is_kept = np.arange(len(centres)) % 2 == 0
    membership.keep(is_kept)
    assert 0 < centres[is_kept].multiplicity.sum() < 50
    assert membership.add(centres[is_kept], uploads, 10).multiplicity.sum() == 50


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"max_pool_size": 100, "method": "sums"},
            "only to method='exact' or 'pooling'",
        ),
        ({"max_pool_size": 2, "method": "pooling"}, "3 classes needs a centre"),
        ({"max_pool_size": np.nan, "method": "pooling"}, "whole number"),
    ],
)
def test_bad_limits(options, message):
    with pytest.raises(ValueError, match=message):
        FederatedSVC(**options).fit(*blobs(60, 3))
