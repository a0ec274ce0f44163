"""Regression, novelty detection, weights and sparse rows, against central fits."""

import numpy as np
import pandas as pd
import pytest
from helpers import Node, ask, blobs, run
from hypothesis import given, settings
from hypothesis import strategies as st
from masks import Consortium
from scipy import sparse
from sklearn import metrics
from sklearn.base import clone, is_classifier, is_regressor
from sklearn.compose import TransformedTargetRegressor
from sklearn.datasets import load_diabetes, make_friedman1
from sklearn.model_selection import GridSearchCV, KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

from flwr_svm import (
    FederatedOneClassSVM,
    FederatedSVC,
    FederatedSVR,
    FedSVM,
    Privacy,
    SitePolicy,
    Tuning,
    load_model,
)

ESTIMATORS = [
    SVC(class_weight="balanced"),
    SVC(kernel="linear"),
    NuSVC(nu=0.3),
    SVR(C=3, epsilon=0.5),
    SVR(kernel="linear", epsilon=0.8),
    NuSVR(nu=0.2, C=3),
    OneClassSVM(nu=0.1),
]


def fit_without_weightless(estimator, X, y, weights):
    if weights is None:
        return estimator.fit(X, y)
    kept = weights > 0
    return estimator.fit(X[kept], y[kept], sample_weight=weights[kept])


def federated(estimator, **options):
    kind = FederatedSVR if is_regressor(estimator) else FederatedOneClassSVM
    return (FederatedSVC if is_classifier(estimator) else kind)(estimator, **options)


def values(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def table(estimator, n_rows=400, seed=0):
    X, y = blobs(n_rows, seed=seed)
    noise = np.random.default_rng(seed).normal(0, 0.4, n_rows)
    return X, np.sin(X[:, 0]) + X[:, 1] + noise if is_regressor(estimator) else y


def widened(X, width=30_000):
    X = sparse.csr_array(np.where(np.abs(X) < 0.5, 0, X))
    return sparse.csr_array((X.data, X.indices * 7001, X.indptr), (X.shape[0], width))


@pytest.mark.parametrize(
    "case", ["even", "sorted", "weights", "duplicates", "sparse", "wide"]
)
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_exact_gives_the_central_values(estimator, case):
    estimator, (X, y) = clone(estimator).set_params(tol=1e-6), table(estimator)
    rng, sites, weights = np.random.default_rng(0), np.arange(400) % 4, None
    if case == "sorted":
        sites = np.argsort(np.argsort(y + X[:, 0] / 100)) // 100
    elif case == "weights":
        weights = rng.choice([0, 0.25, 1, 3.5], 400)
    elif case == "duplicates":
        X, y = X[rows := rng.integers(150, size=400)], y[rows]
    elif case == "sparse":
        X = sparse.csr_array(np.where(np.abs(X) < 1, 0, X))
    elif case == "wide":
        X = widened(X)
    model = federated(estimator).fit(X, y, sites=sites, sample_weight=weights)
    central = fit_without_weightless(estimator, X, y, weights)
    assert model.report_.certified
    assert model.report_.rows_disclosed < 0.9 * 400
    np.testing.assert_allclose(values(model, X), values(central, X), atol=1e-3)
    rows = X.toarray() if case == "sparse" else X  # A narrow model is a dense one.
    np.testing.assert_allclose(
        values(model.model_.to_sklearn(), rows), values(central, X), atol=5e-3
    )


@settings(max_examples=40)
@given(
    st.sampled_from(ESTIMATORS[:1] + ESTIMATORS[3:]),
    st.integers(30, 150),
    st.integers(1, 6),
    st.integers(0, 999),
    st.booleans(),
)
def test_any_split_with_any_weights(estimator, n_rows, n_sites, seed, is_sorted):
    estimator, rng = clone(estimator).set_params(tol=1e-6), np.random.default_rng(seed)
    X, y = table(estimator, n_rows, seed)
    X, y = X[rows := rng.integers(n_rows, size=n_rows)], y[rows]
    weights = rng.exponential(size=n_rows) * (rng.random(n_rows) > 0.2)
    order = np.argsort(np.argsort(y)) if is_sorted else rng.permutation(n_rows)
    model = federated(estimator).fit(
        X, y, sites=order * n_sites // n_rows, sample_weight=weights
    )
    central = fit_without_weightless(estimator, X, y, weights)
    np.testing.assert_allclose(values(model, X), values(central, X), atol=1e-3)


@pytest.mark.parametrize("method", ["exact", "pooling"])
def test_a_row_of_weight_zero_never_leaves(method):
    X, y = blobs(300, flip_y=0.3)
    weights = np.arange(300) % 3 / 2
    nodes = [
        Node(X[i::2], y[i::2], f"s{i}", sample_weight=weights[i::2]) for i in (0, 1)
    ]
    run(FedSVM(method=method), nodes)
    sent = {row for node in nodes for row in node.sent_rows()}
    assert len(sent) > 100
    assert sent.isdisjoint(map(tuple, X[weights == 0]))


@pytest.mark.parametrize("is_masked", [False, True])
def test_sums_weigh_rows_as_copies(is_masked, exact_sums):
    X, y = blobs(600)
    weights = np.where(y == 1, 4, 1)
    options = {"method": "sums", "secure_aggregation": is_masked, "random_state": 0}
    clf = FederatedSVC(SVC(kernel="linear"), **options)
    plain = clone(clf).fit(X, y).decision_function(X)
    copied = (
        clone(clf).fit(X.repeat(weights, 0), y.repeat(weights)).decision_function(X)
    )
    assert np.abs(copied - plain).mean() > 0.1
    np.testing.assert_allclose(
        clf.fit(X, y, sample_weight=weights).decision_function(X), copied, atol=0.1
    )


def test_private_takes_no_weights():
    X, y = blobs()
    privacy = Privacy(1, 1e-5, (-5, 5), [0, 1])
    with pytest.raises(ValueError, match="takes no sample weights"):
        FederatedSVC(method="private", privacy=privacy).fit(X, y, sample_weight=y + 1)
    nodes = [Node(X, y, name, sample_weight=y + 1) for name in "ab"]
    with pytest.raises(ValueError, match="takes no sample weights"):
        run(FedSVM(method="private", privacy=privacy), nodes)


@pytest.mark.parametrize("is_masked", [False, True])
@pytest.mark.parametrize("kernel", ["rbf", "linear"])
def test_regression_by_sums_is_near_the_central_fit(kernel, is_masked):
    X, y = make_friedman1(1500, 6, noise=1, random_state=0)
    y, svr = (
        1000 + 50 * y,
        TransformedTargetRegressor(SVR(kernel=kernel), transformer=StandardScaler()),
    )
    reg = FederatedSVR(svr, method="sums", secure_aggregation=is_masked, random_state=0)
    report = reg.fit(X[:1000], y[:1000], eval_set=(X[1000:], y[1000:])).report_
    central = make_pipeline(StandardScaler(), svr).fit(X[:1000], y[:1000])
    assert report.rows_disclosed == 0
    assert report.metrics["r2"] == pytest.approx(
        central.score(X[1000:], y[1000:]), abs=0.02
    )


def with_outliers(seed=0):
    rng = np.random.default_rng(seed)
    X = np.vstack([rng.normal(centre, 1, (600, 4)) for centre in (0, 4)])[
        rng.permutation(1200)
    ]
    return (
        X[:900],
        np.vstack([X[900:], rng.uniform(-2, 6, (60, 4))]),
        np.arange(360) >= 300,
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"method": "sums"}, {"method": "sums", "secure_aggregation": True}],
    ids=str,
)
def test_novelty_is_near_the_central_fit(options):
    X, T, is_new = with_outliers()
    model = FederatedOneClassSVM(
        OneClassSVM(nu=0.1, gamma=0.5), preprocess=True, random_state=0, **options
    )
    found = model.fit(X, eval_set=(T, is_new)).report_.metrics
    central = make_pipeline(StandardScaler(), model.estimator).fit(X)
    assert found["roc_auc"] == pytest.approx(
        metrics.roc_auc_score(is_new, -model.decision_function(T)), abs=1e-3
    )
    assert found["roc_auc"] == pytest.approx(
        metrics.roc_auc_score(is_new, -central.decision_function(T)), abs=0.02
    )
    assert found["outlier_share"] == pytest.approx(np.mean(model.predict(T) == -1))
    assert np.mean(model.predict(X) == -1) == pytest.approx(0.1, abs=0.03)


@pytest.mark.parametrize(
    ("labels", "positive"),
    [((1, -1), None), ((0, 1), None), (("ok", "fraud"), "fraud"), (None, None)],
)
def test_the_outliers_label_at_the_sites(labels, positive):
    X, T, is_new = with_outliers()
    truth = None if labels is None else np.array(labels)[is_new * 1]
    nodes = [
        Node(
            X[i::2],
            None,
            f"s{i}",
            eval_set=(T[i::2], None if truth is None else truth[i::2]),
        )
        for i in (0, 1)
    ]
    run(strategy := FedSVM(OneClassSVM(nu=0.1), positive=positive), nodes)
    report, model = strategy.report_, strategy.model_
    assert report.metrics["outlier_share"] == pytest.approx(
        np.mean(model.predict(T) < 0)
    )
    assert report.positive == (labels and labels[1])
    if labels:
        assert report.metrics["roc_auc"] == pytest.approx(
            metrics.roc_auc_score(is_new, -model.score_samples(T)), abs=1e-3
        )


@pytest.mark.parametrize("is_masked", [False, True])
def test_regression_scores_from_the_sites(is_masked, tmp_path):
    X, y = load_diabetes(return_X_y=True)
    nodes, options = [Node(X[i:300:3], y[i:300:3], f"s{i}") for i in range(3)], {}
    if is_masked:
        sites = Consortium(tmp_path, classes=[], test_sites=["s0", "s1", "s2"])
        nodes = sites.nodes(X[:300], y[:300])
        options = {"method": "sums", "secure_aggregation": True, "study": sites.study}
    for index, node in enumerate(nodes):
        node.options["eval_set"] = X[300 + index :: 3], y[300 + index :: 3]
    run(strategy := FedSVM(SVR(C=100), **options), nodes)
    pair = y[300:], strategy.model_.predict(X[300:])
    assert strategy.report_.metrics == pytest.approx(
        {
            "r2": metrics.r2_score(*pair),
            "mae": metrics.mean_absolute_error(*pair),
            "rmse": metrics.root_mean_squared_error(*pair),
        }
    )
    strategy.report_.save_html(page := tmp_path / "report.html")
    assert "Observed against predicted" in page.read_text(encoding="utf-8")


@pytest.mark.parametrize("method", ["exact", "sums"])
def test_regression_is_validated_out_of_fold(method):
    X, y = table(svr := SVR(C=10, gamma=1, epsilon=0.2), 600)
    X = StandardScaler().fit_transform(X)
    kinds = ["cv", "leave-one-site-out", "each-site-alone"]
    reg = FederatedSVR(svr, method=method, validation=kinds, n_sites=3, random_state=0)
    found = reg.fit(X, y).report_.validation
    expected = metrics.r2_score(
        y, cross_val_predict(svr, X, y, cv=KFold(5, shuffle=True, random_state=0))
    )
    assert found["cv"]["r2"] == pytest.approx(expected, abs=0.03)
    assert all(
        0.5 < found[kind]["site-0"]["r2"] < reg.score(X, y) for kind in kinds[1:]
    )


@pytest.mark.parametrize(
    ("method", "search"), [("exact", "sums"), ("exact", "exact"), ("sums", "sums")]
)
def test_tuning_svr_finds_a_candidate_near_the_best(method, search):
    X, y = table(SVR())
    X, grid = (
        StandardScaler().fit_transform(X),
        {"C": [0.01, 1, 100], "gamma": [0.1, 10]},
    )
    reg = FederatedSVR(
        method=method, tune=Tuning(grid, method=search), random_state=0
    ).fit(X, y)
    central = GridSearchCV(SVR(), grid, cv=3).fit(X, y).cv_results_
    score = central["mean_test_score"][central["params"].index(reg.best_params_)]
    assert score > central["mean_test_score"].max() - 0.02
    # A search by sums scores jittered rows, so its estimate may be low.
    leeway = 0.05 if search == "sums" else 0.03
    assert score - leeway < reg.report_.tuning.best_score < score + 0.03


@pytest.mark.parametrize("search", ["sums", "exact"])
@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision"])
def test_tuning_by_an_area(scoring, search):
    # On fewer rows, the jitter of a search by sums lowers its estimate by up to 0.04.
    X, y = blobs(2000, weights=[0.8], flip_y=0.1)
    grid = {"C": [1], "gamma": [0.2, 100]}
    clf = FederatedSVC(
        tune=Tuning(grid, scoring=scoring, method=search), random_state=0
    ).fit(X, y)
    central = GridSearchCV(SVC(), grid, scoring=scoring, cv=3).fit(X, y)
    assert clf.best_params_ == central.best_params_
    assert clf.report_.tuning.best_score == pytest.approx(central.best_score_, abs=0.04)


@pytest.mark.parametrize("method", ["exact", "sums"])
@pytest.mark.parametrize("estimator", [SVR(epsilon=0.5), OneClassSVM(nu=0.1)], ids=repr)
def test_a_run_resumes_and_its_model_is_saved(estimator, method, tmp_path):
    X, y = table(estimator)
    frame = pd.DataFrame(X).add_prefix("x").assign(ward=np.where(X[:, 2] > 0, "a", "b"))
    weights = 1 + np.arange(400) % 3

    def train(num_rounds=None, **options):
        strategy = FedSVM(
            clone(estimator).set_params(tol=1e-6),
            method=method,
            preprocess=True,
            **options,
        )
        run(
            strategy,
            [
                Node(frame[i::2], y[i::2], f"s{i}", sample_weight=weights[i::2])
                for i in (0, 1)
            ],
            num_rounds,
        )
        return strategy.model_

    train(5 if method == "sums" else 3, checkpoint=tmp_path / "checkpoint.npz")
    train(checkpoint=tmp_path / "checkpoint.npz").save(tmp_path / "model.npz")
    np.testing.assert_allclose(
        values(load_model(tmp_path / "model.npz"), frame),
        values(train(), frame),
        atol=1e-3,
    )


@pytest.mark.parametrize("preprocess", [False, True])
def test_wide_rows_stay_sparse_on_the_wire_and_in_the_file(preprocess, tmp_path):
    X, y = blobs(300)
    X = widened(X, 2**20)
    nodes = [Node(X[i::2], y[i::2], f"s{i}") for i in (0, 1)]
    run(
        strategy := FedSVM(
            svc := SVC(kernel="linear", tol=1e-6), preprocess=preprocess
        ),
        nodes,
    )
    strategy.model_.save(path := tmp_path / "model.npz")
    central = make_pipeline(
        StandardScaler(with_mean=False, with_std=preprocess), svc
    ).fit(X, y)
    model = load_model(path)
    for each in (model, model.to_sklearn()):
        np.testing.assert_allclose(
            each.decision_function(X), central.decision_function(X), atol=1e-3
        )
    assert type(model.support_vectors_) is type(model.coef_) is sparse.csr_array
    assert (
        max(strategy.report_.bytes_up, strategy.report_.bytes_down, path.stat().st_size)
        < 100_000
    )


def test_narrow_sparse_rows_give_the_file_of_dense_ones(tmp_path):
    X, y = blobs()
    X[np.abs(X) < 1] = 0
    files = []
    for rows in (X, sparse.csr_array(X)):
        FederatedSVC(random_state=0).fit(rows, y).model_.save(tmp_path / "model.npz")
        files.append(dict(np.load(tmp_path / "model.npz")))
    np.testing.assert_equal(*files)


def test_a_table_of_fifty_thousand_columns():
    X, y = np.random.default_rng(0).normal(size=(24, 50_000)), np.arange(24) % 2
    clf = FederatedSVC(svc := SVC(kernel="linear", tol=1e-6), n_sites=2).fit(X, y)
    np.testing.assert_allclose(clf.coef_, svc.fit(X, y).coef_, atol=1e-8)


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (SVR(), {"method": "pooling"}, r"SVR has the methods \['exact', 'sums'\]"),
        (OneClassSVM(), {"method": "private"}, "OneClassSVM has the methods"),
        (SVR(), {"probability": True}, r"not for SVR.*\['tune', 'validation'\]"),
        (OneClassSVM(), {"tune": True}, r"tune is not for OneClassSVM.*\['positive'\]"),
        (NuSVR(), {"method": "sums"}, "only SVR with the rbf or linear kernel"),
        (SVR(), {"tune": Tuning(scoring="f1_macro")}, "scoring must be one of.*r2"),
        (SVR(), {"tune": {"nu": [0.5]}}, "SVR has no such parameter"),
    ],
)
def test_what_a_task_lacks_is_refused_with_what_it_has(estimator, options, message):
    with pytest.raises(ValueError, match=message):
        FedSVM(estimator, **options)


def test_another_task_cannot_get_round_the_cap_on_rows():
    X, y = blobs(300, class_sep=2, flip_y=0)
    nodes = [
        Node(
            X[i::2],
            y[i::2],
            f"s{i}",
            policy=SitePolicy(allow_raw_rows=True, max_row_share=0.9),
        )
        for i in (0, 1)
    ]
    run(FedSVM(), nodes)
    request = {
        k: array for k, array in nodes[0].requests()[1].items() if k != "checksum"
    }
    reply = ask(nodes[0].svm_client(), request, task="novelty detection", seeds=[5])
    assert "changed after rows had left" in str(reply["refusal"])
