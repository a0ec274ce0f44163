"""The sums method."""

import numpy as np
import pandas as pd
import pytest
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
from scipy.optimize import minimize
from scipy.special import huber
from scipy.stats import ortho_group
from sklearn.exceptions import ConvergenceWarning
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, NuSVC, OneClassSVM
from sklearn.utils.class_weight import compute_sample_weight
from tables import central_pipeline, patients

from flwr_svm import (
    FederatedOneClassSVM,
    FederatedSVC,
    FederatedSVR,
    FedSVM,
    SitePolicy,
    load_model,
)
from flwr_svm._algorithms.sums.noise import capped_weights

EVERY_ROW = SitePolicy(allow_sums=True, min_class_rows=1)


@pytest.mark.parametrize("n_sites", [1, 60], ids=["covariance", "diagonal"])
def test_without_noise_a_linear_model_is_the_optimum(n_sites, exact_sums):
    X, y = blobs(500, weights=[0.7])
    X = X * [1, 10, 100, 1] + 5
    Z = StandardScaler().fit_transform(X)
    weights = compute_sample_weight("balanced", y)

    def objective(w):
        gaps = np.maximum(0, 1 - (2 * y - 1) * (Z @ w[:-1] + w[-1]))
        return w[:-1] @ w[:-1] / 2 + 2 * 0.5 * weights @ huber(1, gaps)

    optimum = minimize(objective, np.zeros(5)).x
    estimator = SVC(kernel="linear", C=0.5, class_weight="balanced", tol=1e-6)
    clf = FederatedSVC(
        estimator, method="sums", secure_aggregation=False, policy=EVERY_ROW
    )
    clf.fit(X, y, sites=np.arange(len(y)) % n_sites)
    assert clf.report_.converged
    expected = Z @ optimum[:-1] + optimum[-1]
    np.testing.assert_allclose(clf.decision_function(X), expected, atol=0.01)


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("svc", [SVC(), SVC(C=10, gamma=2)], ids=str)
def test_small_unmasked_sites_get_nearly_the_central_model(split, svc, tmp_path):
    X, T, y, truth = train_test_split(*blobs(2600, 3), train_size=600, random_state=0)
    nodes = nodes_of(X, y, 6, split, policy=EVERY_ROW)
    run(strategy := FedSVM(svc, method="sums"), [*nodes, Node([], [], "empty")])
    strategy.model_.save(tmp_path / "model.npz")
    accuracy = np.mean(load_model(tmp_path / "model.npz").predict(T) == truth)
    central = make_pipeline(StandardScaler(), svc).fit(X, y)
    assert accuracy > central.score(T, truth) - 0.02
    report = strategy.report_
    assert (report.rows_disclosed, report.epsilon, report.certified) == (0, None, False)
    assert report.status.startswith("Converged")
    assert not report.failed_sites


def test_the_same_data_and_seed_give_the_same_model():
    X, y = blobs(200)
    first, second, other = (
        FederatedSVC(method="sums", random_state=seed).fit(X, y) for seed in (0, 0, 1)
    )
    assert_same_model(first, second, X, atol=0)
    assert (first.decision_function(X) != other.decision_function(X)).all()


def test_a_run_that_reaches_its_limit_is_plainly_not_converged(tmp_path):
    clf = FederatedSVC(method="sums", max_rounds=4, random_state=0)
    with pytest.warns(ConvergenceWarning, match="Not converged at max_rounds=4"):
        report = clf.fit(*blobs(200)).report_
    assert not report.converged
    assert "Not converged" in str(report).splitlines()[0]
    report.save_html(tmp_path / "report.html")
    body = (tmp_path / "report.html").read_text(encoding="utf-8").split("<body")[1]
    assert body.index("Not converged") < body.index("<h1")


def test_replies_have_one_size_and_hold_no_row_or_gram_matrix():
    X, y = blobs(1100)
    nodes = [Node(X[:100], y[:100], "small"), Node(X[100:], y[100:], "large")]
    run(FedSVM(method="sums", n_landmarks=100), nodes)
    small, large = (
        [sum(array.size for array in reply.values()) for reply in node.replies()]
        for node in nodes
    )
    assert small == large
    assert max(small) < 4 * 100 + 10


def curve(n_rows, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (n_rows, 2))
    return X, np.cos(2 * X[:, 0]) * X[:, 1] + rng.normal(0, 0.2, n_rows)


@pytest.mark.parametrize("wild", [-1e3, 1e7])
def test_a_wild_target_does_not_spoil_a_regression(wild):
    (X, y), (T, truth) = curve(400), curve(1000, seed=1)
    y = np.append(wild, y[1:] + 50)
    ours = FederatedSVR(method="sums", random_state=0).fit(X, y)
    central = make_pipeline(StandardScaler(), SVR()).fit(X, y)
    assert ours.score(T, truth + 50) > central.score(T, truth + 50) - 0.02


def test_a_target_that_is_nearly_always_zero_keeps_its_deviation(exact_sums):
    X, y = curve(400)
    y = np.where(X[:, 0] > 1.85, 5.0, 0)
    ours = FederatedSVR(SVR(C=10), method="sums", random_state=0).fit(X, y)
    central = make_pipeline(StandardScaler(), SVR(C=10)).fit(X, y)
    assert ours.score(X, y) > central.score(X, y) - 0.1


def test_very_uneven_weights_are_capped_and_the_report_says_so():
    (X, y), (T, truth) = curve(500), curve(1000, seed=1)
    weights = np.random.default_rng(2).lognormal(1, 2, len(y))
    ours = FederatedSVR(method="sums", random_state=0).fit(X, y, sample_weight=weights)
    central = SVR(gamma=0.5 / X.var()).fit(X, y, sample_weight=weights)
    assert ours.score(T, truth) > central.score(T, truth) - 0.03
    assert any("lowered the weights" in note for note in ours.report_.warnings)


def test_the_weights_of_a_sampled_stratum_are_not_capped():
    weights = np.array([30.0] * 5 + [1] * 195)
    np.testing.assert_array_equal(capped_weights(weights), weights)
    assert capped_weights(weights[1:]).max() == 4 * weights[1:].mean()


def test_a_linear_model_finds_a_signal_in_the_faintest_directions():
    rng = np.random.default_rng(3)
    hidden = rng.normal(size=(2500, 12))
    X = (hidden * np.logspace(0, -2, 12)) @ ortho_group.rvs(12, random_state=0)
    y = hidden[:, 8:].sum(axis=1) > 0
    svc = SVC(kernel="linear", C=10)
    ours = FederatedSVC(svc, method="sums", random_state=0).fit(X[:1500], y[:1500])
    central = make_pipeline(StandardScaler(), svc).fit(X[:1500], y[:1500])
    assert ours.score(X[1500:], y[1500:]) > central.score(X[1500:], y[1500:]) - 0.02


def test_noise_stays_out_of_a_wide_linear_model():
    X = np.random.default_rng(0).normal(size=(700, 1500))
    y = np.arange(700) % 2
    X[y == 1, :50] += 1
    svc = SVC(kernel="linear")
    ours = FederatedSVC(svc, method="sums", random_state=0).fit(X[:150], y[:150])
    central = make_pipeline(StandardScaler(), svc).fit(X[:150], y[:150])
    assert ours.score(X[150:], y[150:]) > central.score(X[150:], y[150:]) - 0.02


@pytest.mark.parametrize("seed", range(3))
def test_a_far_row_is_an_outlier_however_small_nu_is(seed):
    X = np.random.default_rng(seed).standard_cauchy((300, 3))
    detector = FederatedOneClassSVM(
        OneClassSVM(nu=0.005), method="sums", n_landmarks=64, random_state=0
    )
    assert detector.fit(X).predict([[1e9] * 3]) == -1
    assert np.mean(detector.predict(X) == -1) < 0.05


def test_landmarks_know_no_label_where_few_rows_are_held_out(exact_sums):
    X, y = blobs(240)

    def landmarks(labels, **options):
        nodes = [Node(X[i::2], labels[i::2], f"s{i}") for i in (0, 1)]
        run(FedSVM(method="sums", n_landmarks=20, **options), nodes)
        return nodes[0].requests()[3]["trials.0.landmarks"]

    assert not np.allclose(landmarks(y), landmarks(y[::-1]))
    np.testing.assert_allclose(
        landmarks(y, validation="cv"), landmarks(y[::-1], validation="cv"), atol=0.3
    )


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


def test_tables_in_any_column_order(exact_sums):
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
    in_order = FederatedSVC(method="sums", secure_aggregation=False).fit(
        A, y, np.arange(400) // 200
    )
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
    assert "min_class_rows rows: b (1)" in "".join(strategy.report_.warnings)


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
        FedSVM(method=method),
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
