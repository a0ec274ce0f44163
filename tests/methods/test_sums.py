"""The sums method."""

import numpy as np
import pandas as pd
import pytest
from flwr.common import parameters_to_ndarrays
from helpers import (
    DATA,
    SPLITS,
    Node,
    assert_same_model,
    blobs,
    fails_in,
    needs_data,
    nodes_of,
    run,
)
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC, NuSVC
from tables import central_pipeline, patients

from flwr_svm import FederatedSVC, FedSVM, SitePolicy, load_model
from flwr_svm._algorithms.sums import feature_map

EVERY_ROW = SitePolicy(allow_sums=True, min_class_rows=1)


def test_two_classes_and_a_linear_kernel_solve_liblinears_problem():
    X, y = blobs(500, weights=[0.7])
    X = X * [1, 10, 100, 1] + 5
    estimator = SVC(kernel="linear", C=0.5, class_weight="balanced")
    clf = FederatedSVC(estimator, method="sums", max_rounds=50, random_state=0).fit(
        X, y
    )
    central = make_pipeline(
        StandardScaler(), LinearSVC(C=0.5, class_weight="balanced", tol=1e-8)
    )
    assert clf.report_.converged
    assert_same_model(clf, central.fit(X, y), X, atol=0.05)


@pytest.mark.parametrize("split", SPLITS)
def test_the_split_and_the_transport_do_not_matter(split, tmp_path, monkeypatch):
    monkeypatch.setattr(feature_map, "NEEDED_SHARE", 2)  # No site projects its rows.
    X, y = blobs(600, 3)
    nodes, strategy = nodes_of(X, y, 6, split, policy=EVERY_ROW), FedSVM(method="sums")
    run(strategy, [*nodes, Node([], [], "empty")])
    strategy.model_.save(tmp_path / "model.npz")
    one_site = FederatedSVC(method="sums", n_sites=1).fit(X, y)
    assert_same_model(load_model(tmp_path / "model.npz"), one_site, X, atol=1e-4)
    assert one_site.score(X, y) >= SVC().fit(X, y).score(X, y) - 0.02
    report = strategy.report_
    assert (report.rows_disclosed, report.epsilon, report.certified) == (0, None, False)
    assert report.rounds <= 15
    assert not report.failed_sites


def test_replies_have_one_size_and_hold_no_row_or_gram_matrix():
    X, y = blobs(2200)
    nodes = [Node(X[:200], y[:200], "small"), Node(X[200:], y[200:], "large")]
    run(FedSVM(method="sums"), nodes)
    sizes = [
        [
            sum(a.size for a in parameters_to_ndarrays(r.parameters))
            for _, r in n.fits.values()
        ]
        for n in nodes
    ]
    assert sizes[0] == sizes[1]
    assert max(sizes[0]) < 513 * 2 + 10


def test_a_small_sites_gradients_hold_only_the_leading_directions():
    X, y = blobs(2200)
    nodes = [Node(X[:200], y[:200], "small"), Node(X[200:], y[200:], "large")]
    run(strategy := FedSVM(method="sums"), nodes)
    landmarks = nodes[0].requests()[-1]["trials.0.landmarks"]
    _, vectors = np.linalg.eigh(rbf_kernel(landmarks, gamma=1 / 4))
    others = vectors[:, : -X[:200].size // 8]
    replies = nodes[0].replies()[1:]
    gradients = np.hstack([reply["0.gradients"][0, :-1] for reply in replies])
    assert np.abs(others.T @ gradients).max() < 1e-8 < 1 < np.abs(gradients).max()
    assert "which masks (secure aggregation" in strategy.report_.warnings[-1]


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("svc", [SVC(), SVC(C=10, gamma=2)], ids=str)
def test_small_sites_get_nearly_the_model_of_one_large_site(split, svc):
    X, y = blobs(600, 3)
    strategy = FedSVM(svc, method="sums")
    run(strategy, nodes_of(X, y, 6, split, policy=EVERY_ROW))
    one_site = FederatedSVC(svc, method="sums", n_sites=1).fit(X, y)
    assert np.mean(strategy.model_.predict(X) == one_site.predict(X)) > 0.95


def test_a_class_that_only_small_sites_hold_is_not_lost():
    X, y = blobs(6000, flip_y=0.05, class_sep=0.7)
    common, rare = X[:3000][y[:3000] == 0], X[:3000][y[:3000] == 1][:200]
    train, sites = np.vstack([common, rare]), [4] * len(common) + [0, 1, 2, 3] * 50
    labels, svc = np.less(sites, 4), SVC(C=10, class_weight="balanced")
    ours = FederatedSVC(svc, method="sums").fit(train, labels, sites)
    central = make_pipeline(StandardScaler(), svc).fit(train, labels)
    recall, expected = (
        model.predict(X[3000:][y[3000:] == 1]).mean() for model in (ours, central)
    )
    assert recall == pytest.approx(expected, abs=0.05)


def test_landmarks_that_the_user_chose_are_used_in_full():
    def is_projected(**options):
        nodes = nodes_of(*blobs(300))
        run(FedSVM(method="sums", **options), nodes)
        return any("trials.0.n_directions" in sent for sent in nodes[0].requests())

    assert is_projected()
    assert not is_projected(n_landmarks=200)


def test_tables_in_any_column_order():
    X = patients(400)
    y = X.pop("outcome").to_numpy()
    strategy = FedSVM(method="sums", preprocess=True)
    run(
        strategy,
        [Node(X[:200], y[:200], "a"), Node(X[200:].iloc[:, ::-1], y[200:], "b")],
    )
    assert (
        np.mean(strategy.model_.predict(X) == central_pipeline().fit(X, y).predict(X))
        > 0.95
    )
    A = X[["age", "dose"]].fillna(0)
    strategy = FedSVM(method="sums")
    run(
        strategy,
        [Node(A[:200], y[:200], "a"), Node(A[200:].iloc[:, ::-1], y[200:], "b")],
    )
    in_order = FederatedSVC(method="sums").fit(A, y, np.arange(400) // 200)
    assert_same_model(strategy.model_, in_order, A)


def test_a_site_withholds_a_class_of_which_it_has_few_rows():
    X, y = blobs(400)
    plain = [Node(X[:200], y[:200], "a"), Node(X[200:], y[200:], "b")]
    rare = Node(np.vstack([X[200:], X[:4] + 9]), np.append(y[200:], [7] * 4), "b")
    without, strategy = FedSVM(method="sums"), FedSVM(method="sums")
    run(without, plain)
    run(strategy, [plain[0], rare])
    for (_, ours), (_, theirs) in zip(
        *(list(n.fits.values())[1:] for n in (rare, plain[1])), strict=True
    ):
        assert ours == theirs
    withheld, cut = strategy.report_.warnings
    assert "min_class_rows rows: b (1)" in withheld
    assert "asked for fewer sums" in cut


def test_a_site_that_dies_or_sends_nonsense_does_not_stop_the_run():
    X, y = blobs(900)
    nodes = nodes_of(X, y, 4)
    nodes[0].tamper = fails_in(range(5, 99))
    nodes[1].tamper = lambda _, message: message.update({"0.gradients": np.ones(3)})
    strategy = FedSVM(method="sums")
    run(strategy, nodes)
    assert strategy.report_.missing_sites == ["s0", "s1"]
    assert "'0.gradients' has shape" in strategy.report_.failed_sites["s1"]
    assert np.mean(strategy.model_.predict(X) == y) > SVC().fit(X, y).score(X, y) - 0.02


@pytest.mark.parametrize("estimator", [NuSVC(), SVC(kernel="poly")], ids=repr)
def test_refusals(estimator):
    with pytest.raises(ValueError, match="only SVC with the rbf or linear kernel"):
        FedSVM(estimator, method="sums")
    with pytest.raises(ValueError, match="fraction_fit must be 1"):
        FedSVM(method="sums", fraction_fit=0.5)


@pytest.mark.parametrize(
    ("policy", "allowed"),
    [
        (SitePolicy(), []),
        (SitePolicy(allow_sums=True), ["sums"]),
        (SitePolicy(allow_raw_rows=True), ["exact", "pooling", "sums"]),
    ],
)
@pytest.mark.parametrize("method", ["exact", "pooling", "sums"])
def test_the_policy_decides_what_leaves(policy, allowed, method):
    X, y = blobs(100)
    strict, strategy = (
        Node(X, y, "strict", policy=policy),
        FedSVM(method=method, max_rounds=9),
    )
    run(strategy, [Node(X + 0.1, y, "open"), strict])
    reason = strategy.report_.failed_sites.get("strict")
    assert (reason is None) == (method in allowed)
    if reason:
        assert ("allow_sums" if method == "sums" else "allow_raw_rows") in reason
        assert {len(r.parameters.tensors) for _, r in strict.fits.values()} == {2}


@needs_data
@pytest.mark.parametrize("name", ["phoneme", "pendigits", "htru2"])
def test_within_two_points_of_a_central_svc(name):
    table = pd.read_csv(DATA / f"{name}.csv.gz")
    y = table.pop("label").to_numpy()
    X, T, y, truth = train_test_split(
        table, y, test_size=0.2, random_state=0, stratify=y
    )
    clf = FederatedSVC(method="sums").fit(X, y, sites=SPLITS["skewed"](y, 20))
    central = make_pipeline(StandardScaler(), SVC()).fit(X, y)
    assert clf.score(T, truth) >= central.score(T, truth) - 0.02
