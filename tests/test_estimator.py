"""The federated estimators, as scikit-learn's estimators."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same_model, blobs
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, LinearSVC, NuSVC, NuSVR, OneClassSVM
from sklearn.utils.estimator_checks import parametrize_with_checks

from flwr_svm import (
    FederatedOneClassSVM,
    FederatedSVC,
    FederatedSVR,
    SitePolicy,
    load_model,
)

# The checks' tables are so small that the default would withhold their classes.
SUMS = {"method": "sums", "policy": SitePolicy(allow_sums=True, min_class_rows=1)}
EQUIVALENCE = [
    "check_sample_weight_equivalence_on_dense_data",
    "check_sample_weight_equivalence_on_sparse_data",
]


def expected_failures(estimator):
    if estimator.method == "exact":
        return {}
    reason = "the model depends on how the rows are split, and on their number"
    return dict.fromkeys(EQUIVALENCE, reason)


@parametrize_with_checks(
    [
        FederatedSVC(n_sites=3),
        FederatedSVC(method="pooling", n_sites=3),
        FederatedSVC(n_sites=3, **SUMS),
        FederatedSVR(n_sites=3),
        FederatedSVR(NuSVR(), n_sites=3),
        FederatedOneClassSVM(n_sites=3),
    ],
    expected_failed_checks=expected_failures,
)
def test_scikit_learn_checks(estimator, check):
    if check.func.__name__ in EQUIVALENCE:  # scikit-learn's own fail at the defaults.
        estimator = clone(estimator).set_params(
            estimator__gamma=0.1, estimator__tol=1e-10
        )
    check(estimator)


def test_grid_search_over_a_pipeline_scores_as_the_central_one():
    X, y = blobs(200)
    federated = GridSearchCV(
        make_pipeline(StandardScaler(), FederatedSVC(SVC(tol=1e-6))),
        {"federatedsvc__estimator__C": [0.1, 10]},
        cv=3,
    ).fit(X, y, federatedsvc__sites=np.arange(200) % 4)
    central = GridSearchCV(
        make_pipeline(StandardScaler(), SVC(tol=1e-6)), {"svc__C": [0.1, 10]}, cv=3
    ).fit(X, y)
    key = "mean_test_score"
    assert federated.cv_results_[key] == pytest.approx(central.cv_results_[key])


@pytest.mark.parametrize("container", [sparse.csr_matrix, sparse.coo_array])
def test_sparse_input_gives_the_dense_result(container):
    X, y = blobs()
    X[np.abs(X) < 1] = 0
    dense = FederatedSVC(random_state=0).fit(X, y)
    clf = FederatedSVC(random_state=0).fit(container(X), y)
    assert np.array_equal(
        clf.decision_function(container(X)), dense.decision_function(X)
    )


@pytest.mark.parametrize("method", ["exact", "pooling"])
@pytest.mark.parametrize(
    "labels",
    [
        pd.Series(["ill", "well", "größer"]),
        pd.Series(["a", "b"], dtype=object),
        pd.Series(["a", "b"], dtype="category"),
        pd.Series([True, False]),
        pd.Series([True, False], dtype="boolean"),
        pd.Series([-1, 3, 7]),
        pd.Series([-1, 3, 7], dtype="Int8"),
        pd.Series([2**62, 2**62 + 1]),
        pd.Series([1.0, 2.0], dtype="float32"),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_come_back_unchanged(labels, method, tmp_path):
    X, codes = blobs(120, len(labels), class_sep=3, flip_y=0)
    y = labels.iloc[codes]
    clf = FederatedSVC(SVC(C=100), method=method, random_state=0).fit(X, y)
    assert clf.predict(X).dtype == np.asarray(y).dtype
    clf.model_.save(tmp_path / "m.npz")
    for model in (clf, load_model(tmp_path / "m.npz"), clf.model_.to_sklearn()):
        assert model.predict(X).tolist() == y.tolist()


@pytest.mark.parametrize("method", ["exact", "pooling"])
def test_read_only_input_and_the_estimator_are_left_alone(method):
    X, y = blobs()
    sites = np.arange(300) % 3
    estimator = SVC(class_weight="balanced")
    for array in (X, y, sites):
        array.flags.writeable = False
    FederatedSVC(estimator, method=method).fit(X, y, sites=sites)
    assert vars(estimator) == vars(SVC(class_weight="balanced"))


@pytest.mark.parametrize("method", ["exact", "pooling"])
def test_more_sites_than_rows(method):
    X, y = blobs(8, flip_y=0)
    clf = FederatedSVC(SVC(tol=1e-6), method=method, n_sites=20).fit(X, y)
    assert len(clf.report_.per_site) == 20
    assert clf.score(X, y) > 0.7


@pytest.mark.skipif(
    "probability" not in SVC().get_params(), reason="scikit-learn has dropped it"
)
@pytest.mark.parametrize("probability", [False, True])
def test_the_probability_parameter_of_svc_is_honoured(probability):
    X, y = blobs()
    clf = FederatedSVC(SVC(probability=probability, tol=1e-6)).fit(X, y)
    assert hasattr(clf, "predict_proba") == probability
    assert hasattr(clf.model_, "predict_proba") == probability
    assert_same_model(clf, SVC(tol=1e-6).fit(X, y), X)


def test_verbose_prints_a_line_a_round(capsys):
    X, y = blobs()
    clf = FederatedSVC(verbose=True).fit(X, y, eval_set=(X, y))
    _, _, *rounds, verdict = capsys.readouterr().out.splitlines()
    assert len(rounds) == clf.report_.rounds - 1  # after set-up and its notice
    assert f"accuracy {clf.score(X, y):.3f}" in rounds[-1]
    assert verdict.startswith("Certified")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": LinearSVC()}, "must be scikit-learn's SVC or NuSVC"),
        ({"estimator": SVC}, "must be scikit-learn's SVC or NuSVC"),
        ({"estimator": SVC(kernel="precomputed")}, "kernel='precomputed'.*Use one of"),
        ({"estimator": SVC(kernel=np.dot)}, "is not supported"),
        ({"estimator": SVR()}, "SVR is for regression. Use FederatedSVR"),
        ({"estimator": SVC(C=-1)}, "'C' parameter.*Got -1"),
        ({"estimator": SVC(C=np.nan)}, "'C' parameter.*Got nan"),
        ({"estimator": SVC(gamma=np.inf)}, "'gamma' parameter"),
        ({"estimator": NuSVC(nu=np.nan)}, "'nu' parameter"),
        ({"estimator": SVC(class_weight={0: np.nan})}, "positive and finite"),
        ({"estimator": SVC(class_weight={"0": 2})}, r"names \['0'\].*are \[0, 1\]"),
        ({"estimator": SVC(break_ties=True, decision_function_shape="ovo")}, "'ovr'"),
        ({"method": "exakt"}, "one of.*got 'exakt'"),
        ({"max_rounds": 0}, "max_rounds must.*got 0"),
        ({"max_rounds": np.inf}, "max_rounds must.*got inf"),
        ({"n_sites": 2.5}, "n_sites must.*got 2.5"),
        ({"dp_hook": 1.0}, "dp_hook must be a function"),
    ],
)
def test_unsupported_options(options, message):
    with pytest.raises(ValueError, match=message):
        FederatedSVC(**options).fit(*blobs(40))


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_non_finite_features(value, word):
    X, y = blobs(40)
    clf = FederatedSVC().fit(X, y)
    X[7, 2] = value
    for call in (clf.predict, clf.model_.predict, lambda X: clf.fit(X, y)):
        with pytest.raises(ValueError, match=f"{word} in row 7, column 2.*Impute"):
            call(X)


def test_other_bad_data():
    X, y = blobs(40)
    for arguments, message in [
        ((X, np.ones(40, int)), "one class, 1, but.*two or more"),
        ((X, y[1:]), "one label for each of the 40 rows"),
        ((X, np.array([None, *"ab" * 19, "a"])), "missing labels"),
        ((X, [np.nan, *"ab" * 19, "a"]), "missing labels"),
        ((X, y, np.arange(39)), "site of each of the 40 rows"),
        ((X, y, [None] + ["a"] * 39), "missing value 'None'"),
        ((X, y, None, (X[:, :3], y)), "eval_set has 3 features.*have the 4"),
        ((X, y, None, (X, y.astype(str))), "text labels, but the sites have"),
        ((X, y, None, [(X, y)]), "one pair"),
        ((np.ones((600, 1)), np.arange(600) // 2), "at most 256 classes"),
        ((sparse.eye_array(40, 2**29, format="csr"), y), "Hash to fewer columns"),
    ]:
        with pytest.raises(ValueError, match=message):
            FederatedSVC().fit(*arguments)


def test_the_default_estimator_can_be_searched():
    X, y = blobs(200)
    search = GridSearchCV(FederatedSVC(), {"estimator__C": [0.01, 10]}, cv=2).fit(X, y)
    central = GridSearchCV(SVC(), {"C": [0.01, 10]}, cv=2).fit(X, y)
    assert central.best_params_["C"] == search.best_estimator_.estimator.C


def test_weights_in_the_place_of_sites_are_pointed_out():
    X, y = blobs(40)
    with pytest.raises(ValueError, match="sites holds fractions"):
        FederatedSVC().fit(X, y, np.where(y, 0.5, 2))
    assert len(FederatedSVC().fit(X, y, y * 1.0).report_.per_site) == 2


@pytest.mark.parametrize("preprocess", [False, True])
@pytest.mark.parametrize(
    "estimator",
    [
        FederatedSVC(SVC(tol=1e-6)),
        FederatedSVR(SVR(tol=1e-6)),
        FederatedOneClassSVM(OneClassSVM(tol=1e-6)),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_rows_of_weight_zero_do_not_decide_the_types_of_columns(estimator, preprocess):
    X, y = blobs(120)
    frame = pd.DataFrame(X).add_prefix("x")
    sites = np.arange(120) % 4
    weights = np.arange(120) % 3
    kept = np.flatnonzero(weights)
    with_words = frame.astype({"x0": object})
    with_words.loc[[0, 30], "x0"] = "pending"
    with_words.loc[60, "x1"] = np.inf
    estimator = clone(estimator).set_params(preprocess=preprocess)

    weighted = clone(estimator).fit(with_words, y, sites, sample_weight=weights)
    without = clone(estimator).fit(
        frame.iloc[kept], y[kept], sites[kept], sample_weight=weights[kept]
    )

    np.testing.assert_array_equal(weighted.predict(frame), without.predict(frame))
    np.testing.assert_array_equal(weighted.dual_coef_, without.dual_coef_)
    np.testing.assert_array_equal(weighted.support_, kept[without.support_])


def test_errors_count_rows_of_weight_zero_in_their_row_numbers():
    X, y = blobs(120)
    frame = pd.DataFrame(X).add_prefix("x").astype({"x0": object})
    frame.loc[50, "x0"] = "pending"
    with pytest.raises(ValueError, match=r"row 50\b"):
        FederatedSVC().fit(frame, y, sample_weight=np.arange(120) % 3)


@pytest.mark.parametrize("preprocess", [False, True])
def test_a_site_may_have_only_rows_of_weight_zero_but_not_every_site(preprocess):
    X, y = blobs(120)
    frame = pd.DataFrame(X).add_prefix("x")
    sites = np.arange(120) % 3
    clf = FederatedSVC(preprocess=preprocess)
    report = clf.fit(frame, y, sites, sample_weight=sites).report_
    assert len(report.per_site) == 3
    assert report.n_rows == 80
    with pytest.raises(ValueError, match="no rows whose weight is above zero"):
        clf.fit(frame, y, sites, sample_weight=0)


def test_an_eval_set_may_be_a_list_and_takes_the_training_columns_names():
    X, y = blobs(200)
    frame = pd.DataFrame(X).add_prefix("column ")
    scores = [
        FederatedSVC(preprocess=True, random_state=0)
        .fit(frame, y, eval_set=pair)
        .report_.to_frame()
        for pair in ((frame, y), (X, y), [X, y])
    ]
    pd.testing.assert_frame_equal(scores[1], scores[0])
    pd.testing.assert_frame_equal(scores[2], scores[0])
