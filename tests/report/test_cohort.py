"""The cohort table, against pandas on the pooled rows."""

import numpy as np
import pandas as pd
import pytest
from helpers import Node, blobs, run
from sklearn.svm import SVC

from flwr_svm import FederatedSVC, FederatedSVR, FedSVM, Privacy, SitePolicy
from flwr_svm._report.cohort import hidden_cells

SITES = np.repeat(["a", "b", "c"], 120)


def patients():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": rng.normal(60, 10, 360) + 5 * (SITES == "b"),
            "ward": rng.choice(["east", "north", "west"], 360),
            "smokes": rng.integers(2, size=360),
        }
    )
    y = np.where(frame["age"] + rng.normal(0, 8, 360) > 62, "ill", "well")
    frame.loc[::10, "age"] = np.nan
    frame.loc[::12, "ward"] = None
    return frame, pd.Series(y)


def assert_describes(entry, column):
    assert entry["n_rows"] == len(column)
    assert entry["n_missing"] == column.isna().sum()
    assert entry["missing_share"] == pytest.approx(column.isna().mean())
    if "mean" in entry:
        assert entry["mean"] == pytest.approx(column.mean(), rel=1e-9)
        assert entry["std"] == pytest.approx(column.std(), rel=1e-9)
    else:
        counts = column.value_counts()
        assert entry["counts"] == counts.to_dict()
        assert entry["shares"] == pytest.approx((counts / len(column)).to_dict())


@pytest.mark.parametrize("method", ["exact", "pooling", "sums"])
def test_the_cohort_is_that_of_the_pooled_rows_and_of_each_site(method):
    frame, y = patients()
    clf = FederatedSVC(method=method, preprocess=True, secure_aggregation=False)
    report = clf.fit(frame, y, sites=SITES).report_
    assert list(report.cohort) == list(frame)
    described = [(report.cohort[name], frame[name]) for name in frame]
    for entry, column in [(report.outcome, y), *described]:
        assert_describes(entry, column)
        for site in "abc":
            assert_describes(entry["sites"][site], column[site == SITES])


def test_under_masks_only_the_total_is_described():
    X, _ = blobs(360)
    y = 100 + X[:, 0]
    reg = FederatedSVR(method="sums", secure_aggregation=True)
    report = reg.fit(X, y, sites=SITES).report_
    assert_describes(report.outcome, pd.Series(y))
    assert_describes(report.cohort["x2"], pd.Series(X[:, 2]))
    assert report.outcome["sites"] == report.cohort["x2"]["sites"] == {}


def test_under_masks_a_preprocessed_table_is_described_in_its_own_units():
    frame, y = patients()
    clf = FederatedSVC(method="sums", preprocess=True, secure_aggregation=True)
    report = clf.fit(frame, y, sites=SITES).report_
    for name in frame:
        assert_describes(report.cohort[name], frame[name])
        assert report.cohort[name]["sites"] == {}


@pytest.mark.parametrize("is_masked", [False, True])
def test_the_sites_own_min_class_rows_hides_counts(is_masked):
    frame, y = patients()
    frame.loc[:11, "smokes"] = np.nan
    clf = FederatedSVC(
        method="sums",
        preprocess=True,
        secure_aggregation=is_masked,
        policy=SitePolicy(allow_sums=True, min_class_rows=13),
    )
    report = clf.fit(frame, y, sites=SITES).report_
    assert (report.min_count, report.cohort["smokes"]["n_missing"]) == (13, None)


def test_columns_of_which_set_up_told_nothing_are_not_described():
    X, y = blobs(200)
    for columns, gamma in [(X, "scale"), (X[:, :1], 1.0)]:
        report = FederatedSVC(SVC(gamma=gamma), n_sites=2).fit(columns, y).report_
        assert report.cohort == {}
        assert_describes(report.outcome, pd.Series(y.astype(str)))
    privacy = Privacy(2.0, 1e-5, (-6, 6), [0, 1])
    report = FederatedSVC(method="private", privacy=privacy).fit(X, y).report_
    assert report.cohort == report.outcome == {}


def test_true_and_false_count_as_the_other_sites_ones_and_zeros():
    frame, y = patients()
    first = frame[:120].astype({"smokes": bool}).astype({"smokes": str})
    nodes = [Node(first, y[:120], "a"), Node(frame[120:], y[120:], "b")]
    run(strategy := FedSVM(preprocess=True), nodes)
    assert_describes(strategy.report_.cohort["smokes"], frame["smokes"])


def test_a_small_count_is_hidden_and_does_not_follow_from_the_others(tmp_path):
    frame, y = patients()
    frame.loc[[1, 2, 3, *range(121, 131)], "ward"] = "south"
    frame.loc[4:119, "age"] = np.nan  # Three are left at the first site.
    frame.loc[:119, "smokes"] = [1, 1] + [0] * 118
    report = FederatedSVC(preprocess=True).fit(frame, y, sites=SITES).report_
    ward, age, smokes = (report.cohort[name] for name in ("ward", "age", "smokes"))
    assert ward["counts"]["south"] == 13
    assert [ward["sites"][site]["counts"]["south"] for site in "abc"] == [None, None, 0]
    assert ward["sites"]["a"]["shares"]["south"] is None
    assert ward["sites"]["a"]["n_missing"] is age["sites"]["a"]["n_missing"] is None
    for entry in (age, smokes):
        assert entry["sites"]["a"]["mean"] is entry["sites"]["a"]["std"] is None
        assert sum(own["mean"] is None for own in entry["sites"].values()) == 2
    assert age["mean"] == pytest.approx(frame["age"].mean())
    report.save_html(tmp_path / "report.html")
    assert "fewer than 5 rows" in (tmp_path / "report.html").read_text("utf-8")


def test_no_total_gives_a_hidden_count_away():
    rng = np.random.default_rng(0)
    for _ in range(200):
        by_site = rng.choice([0, 2, 7, 30, 90], rng.integers(2, 6, size=2))
        counts = np.vstack([by_site.sum(axis=0), by_site])
        is_hidden = hidden_cells(counts, 5)
        assert is_hidden[(counts > 0) & (counts < 5)].all()
        assert 1 not in {*is_hidden.sum(axis=0), *is_hidden.sum(axis=1)}
    assert not hidden_cells(np.array([[5, 0, 30]]), 5).any()
