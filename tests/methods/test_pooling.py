"""Classic pooling against a direct transcription of the method, and the DP hook."""

import numpy as np
import pytest
from flwr.common import parameters_to_ndarrays
from helpers import SPLITS, Node, assert_same_model, blobs, nodes_of, run
from sklearn.base import clone
from sklearn.svm import SVC, NuSVC

from flwr_svm import FederatedSVC, FedSVM, SVMClient
from flwr_svm._protocol.message import unpack


def classic(estimator, tables, n_rounds):
    """Each table has the class as its last column."""

    def fit(*parts):
        rows = np.unique(np.vstack(parts), axis=0)
        model = clone(estimator).fit(rows[:, :-1], rows[:, -1])
        return model, rows[model.support_]

    vectors, uploaded = tables[0][:0], 0
    for _ in range(n_rounds):
        sent = [fit(table, vectors)[1] for table in tables]
        uploaded += sum(map(len, sent))
        model, vectors = fit(vectors, *sent)
    return model, uploaded


@pytest.mark.parametrize("n_rounds", [1, 3])
@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize(
    "estimator", [SVC(), SVC(kernel="poly", class_weight="balanced"), NuSVC()], ids=repr
)
def test_follows_the_classic_method(estimator, n_classes, n_rounds):
    estimator = clone(estimator).set_params(tol=1e-7, decision_function_shape="ovo")
    X, y = blobs(400, n_classes)
    sites = np.arange(400) % 4
    clf = FederatedSVC(estimator, method="pooling", max_rounds=n_rounds)
    clf.fit(X, y, sites=sites)
    tables = [np.column_stack([X, y])[sites == site] for site in range(4)]
    expected, uploaded = classic(estimator, tables, clf.report_.rounds - 1)
    assert clf.report_.converged or clf.report_.rounds == n_rounds + 1
    assert_same_model(clf, expected, X)
    assert_same_model(clf.model_.to_sklearn(), expected, X)
    assert clf.report_.rows_sent == uploaded
    assert not clf.report_.certified


@pytest.mark.parametrize("kernel", ["linear", "poly", "rbf", "sigmoid"])
@pytest.mark.parametrize("estimator", [SVC(), NuSVC()], ids=repr)
def test_one_class_a_site_never_breaks_a_run(estimator, kernel):
    X, y = blobs(300, 3, class_sep=2, flip_y=0)
    estimator = clone(estimator).set_params(kernel=kernel)
    clf = FederatedSVC(estimator, method="pooling")
    clf.fit(X, y, sites=SPLITS["one-class"](y, 6))
    assert clf.score(X, y) > 0.8
    assert not clf.report_.failed_sites


def test_stops_once_the_support_vectors_settle():
    clf = FederatedSVC(SVC(gamma=0.2), method="pooling", max_rounds=30, random_state=0)
    report = clf.fit(*blobs()).report_
    assert report.converged
    assert report.rounds < 10


def jitter(X, y):
    return X + np.random.default_rng().normal(scale=0.01, size=X.shape)


def test_a_hooked_site_sends_each_row_noised_once_and_nothing_else():
    hooked = []

    def hook(X, y):
        hooked.extend(map(tuple, X))
        return jitter(X, y)

    X, y = blobs()
    nodes = nodes_of(X, y, dp_hook=hook)
    strategy = FedSVM(method="pooling", max_rounds=4)
    run(strategy, nodes)
    sent = [set(node.sent_rows()) for node in nodes]
    assert not set.union(*sent) & set(map(tuple, X))
    assert len(hooked) == len(set(hooked)) == strategy.report_.rows_disclosed
    # Rows were sent again, but as the same numbers, and no site echoed another's.
    assert strategy.report_.rows_sent > sum(map(len, sent)) == len(hooked)
    assert strategy.report_.epsilon is None
    for node in nodes:
        setup = unpack(parameters_to_ndarrays(node.fits[1][1].parameters))
        assert not setup["mean"].any()
        assert not setup["variance"].any()


def test_a_hook_that_works_in_place_leaves_the_data_alone():
    def hook(X, y):
        X += 100
        y[:] = 0
        return X

    X, y = blobs()
    before = X.copy()
    clf = FederatedSVC(method="pooling", dp_hook=hook, max_rounds=1).fit(X, y)
    assert np.array_equal(X, before)
    assert clf.model_.support_vectors_.min() > 50


def test_a_hooked_site_refuses_the_exact_method():
    X, y = blobs()
    shy = Node(X, y, "shy", dp_hook=jitter)
    strategy = FedSVM()
    run(strategy, [*nodes_of(X, y), shy])
    assert not shy.sent_rows()
    assert "use method='pooling'" in strategy.report_.failed_sites["shy"]
    assert not strategy.report_.certified
    with pytest.raises(ValueError, match="use method='pooling'"):
        FederatedSVC(dp_hook=jitter).fit(X, y)


def test_a_hook_needs_state_because_clients_are_rebuilt():
    with pytest.raises(ValueError, match=r"state=context\.state"):
        SVMClient(*blobs(), site="a", dp_hook=jitter)


@pytest.mark.parametrize("hook", [lambda X, y: X[1:], lambda X, y: X * np.nan])
def test_a_broken_hook_is_an_error(hook):
    with pytest.raises(ValueError, match="finite numbers in the shape"):
        FederatedSVC(method="pooling", dp_hook=hook).fit(*blobs())
