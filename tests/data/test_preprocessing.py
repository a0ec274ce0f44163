"""Preprocessing agreed across sites, against one pipeline fitted on all rows."""

import re

import numpy as np
import pandas as pd
import pytest
from flwr.common import parameters_to_ndarrays
from flwr.server import SimpleClientManager
from helpers import FORMATS, RAW_ROWS, Node, assert_same_model, blobs, fails_in, run
from sklearn.model_selection import cross_val_score
from sklearn.svm import SVC
from tables import central_pipeline, patients

from flwr_svm import FederatedSVC, FedSVM, GaussianNoise, SVMClient, load_model

X = patients(240)
y = X.pop("outcome").to_numpy()
ESTIMATOR = SVC(tol=1e-6)


def sites(X=X, change=lambda part: part):
    """Three sites, of which the last has changed its table."""
    parts = [X[:80], X[80:160], change(X[160:])]
    return [
        Node(part, y[80 * i : 80 * i + 80], f"s{i}") for i, part in enumerate(parts)
    ]


def train(nodes, **options):
    strategy = FedSVM(ESTIMATOR, **{"preprocess": True} | options)
    run(strategy, nodes)
    return strategy


def wire(node):
    return str([parameters_to_ndarrays(r.parameters) for _, r in node.fits.values()])


@pytest.mark.filterwarnings("ignore:Skipping features")
def test_equals_the_central_pipeline(tmp_path):
    table = X.assign(constant=0.1, empty=np.nan, far=X["age"] % 7 + 1e9)
    table.loc[160:, ["dose", "ward"]] = np.nan  # One site never recorded these.
    nodes = sites(table, lambda part: part.iloc[:, ::-1].rename(columns=str.upper))
    nodes.append(Node(table[:0], y[:0], "no rows"))
    nodes[0].options["eval_set"] = (table, y)
    strategy = train(nodes)
    strategy.model_.save(tmp_path / "model.npz")
    model, central = load_model(tmp_path / "model.npz"), central_pipeline(tol=1e-6)
    central.fit(table, y)
    assert strategy.report_.certified
    assert strategy.report_.per_round[1].rows_disclosed  # One round of set-up.
    assert strategy.report_.metrics["accuracy"] == pytest.approx(
        central.score(table, y)
    )
    assert_same_model(model, central, table.iloc[:, ::-1].assign(note="ignored"))
    assert_same_model(model.to_sklearn(), central, table)


def test_the_classifier_takes_dataframes():
    clf = FederatedSVC(ESTIMATOR, preprocess=True)
    expected = cross_val_score(central_pipeline(tol=1e-6), X, y, cv=3)
    assert cross_val_score(clf, X, y, cv=3) == pytest.approx(expected)
    clf.fit(X, y, eval_set=(X, y))
    assert list(clf.feature_names_in_) == list(clf.model_.feature_names_in_) == list(X)
    assert_same_model(clf, central_pipeline(tol=1e-6).fit(X, y), X)
    assert np.array_equal(clf.predict(X.to_numpy()), clf.predict(X))


def test_arrays_with_nan_can_be_preprocessed():
    A = X[["age", "dose"]].to_numpy()
    clf = FederatedSVC(ESTIMATOR, preprocess=True).fit(A, y, eval_set=(A, y))
    central = central_pipeline(tol=1e-6).fit(pd.DataFrame(A), y)
    assert clf.decision_function(A) == pytest.approx(
        central.decision_function(pd.DataFrame(A)), abs=1e-3
    )


def test_without_preprocessing_columns_are_matched_but_left_as_they_are():
    table = pd.DataFrame(blobs(240)[0], columns=["a", "A", "b", "c"])
    strategy = train(sites(table, lambda part: part.iloc[:, ::-1]), preprocess=False)
    assert_same_model(strategy.model_, ESTIMATOR.fit(table, y), table)
    with pytest.raises(ValueError, match=r"'dose' holds missing.*preprocess=True"):
        FederatedSVC().fit(X, y)


def test_a_category_dtype_makes_codes_categories():
    table = X.assign(age=(X["age"] // 30 * 1.0).astype("category"))
    model = train(sites(table)).model_
    assert_same_model(model, central_pipeline(tol=1e-6).fit(table, y), table)
    assert_same_model(model.to_sklearn(), model, table)
    assert np.array_equal(
        model.predict(table.astype({"age": float})), model.predict(table)
    )


@pytest.mark.parametrize("twin", ["North", "north.", "\uff4eorth"])
def test_categories_that_sites_spell_almost_alike_are_refused(twin):
    with pytest.raises(ValueError, match=f"'ward', some values look alike.*'{twin}'"):
        train(sites(change=lambda part: part.replace("north", twin)))


def test_a_new_category_is_counted_in_a_warning():
    model, new = train(sites()).model_, X[:7].assign(ward="east")
    with pytest.warns(UserWarning, match=r"7 row\(s\).*'ward'.*'east'"):
        assert_same_model(model, central_pipeline(tol=1e-6).fit(X, y), new)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.drop(columns="dose"), "lacks the column 'dose'"),
        (lambda t: t.rename(columns={"dose": "dosis"}), "Did you mean 'dosis'"),
        (lambda t: t.assign(extra=1), "the column 'extra'"),
        (lambda t: t.assign(ward=1), "'ward' holds"),
    ],
)
def test_a_site_with_other_columns_is_left_out_or_stops_a_tie(change, message):
    *healthy, odd = sites(change=change)
    with pytest.raises(ValueError, match=message):
        train([healthy[0], odd])
    assert not healthy[0].sent_rows()
    report = train([*healthy, odd]).report_
    assert (report.missing_sites, report.n_rows) == (["s2"], 160)
    assert message in report.failed_sites["s2"]
    assert (report.converged, report.certified, odd.sent_rows()) == (True, False, [])


@pytest.mark.parametrize(
    ("name", "n_values"), [("remark", 240), ("remark", 40), ("PatientID", 20)]
)
def test_names_and_ids_never_leave(name, n_values):
    nodes = sites(X.assign(**{name: [f"Smith{i % n_values}" for i in range(240)]}))
    with pytest.raises(ValueError, match=f"'{name}' looks like names.*Drop the column"):
        train(nodes)
    assert not any("Smith" in wire(node) for node in nodes)


def test_categories_that_a_site_does_not_use_stay_there():
    table = X.astype(
        {"ward": pd.CategoricalDtype(["north", "south, old", "Zürich", "Smith"])}
    )
    nodes = sites(table)
    train(nodes)
    assert not any("Smith" in wire(node) for node in nodes)


def test_a_stray_word_and_its_row_stay_in_the_sites_log(caplog):
    with pytest.raises(ValueError, match="column 'x' holds") as caught:
        SVMClient(pd.DataFrame({"x": [1, 2, "Smith"]}), [0, 1, 0], "a", policy=RAW_ROWS)
    assert not re.search("Smith|row 2", str(caught.value))
    assert "row 2: column 'x' holds 'Smith'" in caplog.text


def test_a_hooked_site_sends_no_statistics():
    clf = FederatedSVC(
        method="pooling", preprocess=True, dp_hook=GaussianNoise(1, 1, 0.5)
    )
    with pytest.raises(ValueError, match="exact means"):
        clf.fit(X, y)


@pytest.mark.parametrize(
    "text",
    ["", "[]", '{"columns": {"age": {"count": 1, "mean": NaN}}, "is_sparse": false}'],
)
def test_a_malformed_summary_is_refused(text):
    nodes = sites()
    nodes[2].tamper = lambda _, message: message.update(summary=np.array(text))
    report = train(nodes).report_
    assert "summary" in report.failed_sites["s2"]
    assert report.converged


def test_set_up_waits_for_a_site_that_stumbles():
    nodes = sites()
    nodes[1].tamper = fails_in({1})
    strategy = train(nodes)
    assert strategy.report_.certified
    assert_same_model(strategy.model_, central_pipeline(tol=1e-6).fit(X, y), X)


def test_a_site_that_joins_after_set_up_voids_the_certificate():
    *early, late = sites()
    manager = SimpleClientManager()

    def join(*_):
        manager.register(late)

    strategy = FedSVM(preprocess=True, evaluate_fn=join)
    run(strategy, early, manager=manager)
    assert "['s2'] joined after" in strategy.report_.status
    assert not strategy.report_.certified


def test_format_1_with_preprocessing_still_opens():
    table = pd.read_csv(FORMATS / "patients.csv")
    central = central_pipeline(tol=1e-6).fit(table.iloc[:, :-1], table["outcome"])
    model = load_model(FORMATS / "model-1-table.npz")
    assert_same_model(model, central, table)


def test_a_hook_sees_the_columns_in_its_own_sites_order():
    table = pd.DataFrame(blobs(240)[0], columns=list("abcd"))
    nodes = sites(table, lambda part: part[list("cdba")])
    nodes[2].options["dp_hook"] = lambda X, y: X + np.array([1000, 0, 0, 0])
    train(nodes, preprocess=False, method="pooling")
    is_shifted = np.mean(nodes[2].sent_rows(), axis=0) > 500
    assert is_shifted.tolist() == [False, False, True, False]


def test_booleans_are_numbers_without_preprocessing():
    table = X[["age", "smoker"]]
    clf = FederatedSVC(ESTIMATOR).fit(table, y)
    for model in (clf, clf.model_, clf.model_.to_sklearn()):
        assert_same_model(model, SVC(tol=1e-6).fit(table, y), table)
    with pytest.raises(ValueError, match="same order"):
        clf.model_.to_sklearn().predict(table.iloc[:, ::-1])


def test_a_second_set_up_round_costs_no_training_round():
    nodes = sites()
    nodes[1].tamper = fails_in(range(99))
    report = train(nodes, method="pooling", max_rounds=2).report_
    has_rows = [bool(entry.rows_sent) for entry in report.per_round]
    assert has_rows == [False, False, True, True]
