"""Sites that fail, misbehave or do not fit in."""

import traceback

import numpy as np
import pytest
from flwr.common import parameters_to_ndarrays
from flwr.server import SimpleClientManager
from helpers import (
    RAW_ROWS,
    Node,
    assert_same_model,
    blobs,
    fails_in,
    nodes_of,
    run,
    together,
)
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.svm import SVC, NuSVC

from flwr_svm import FedSVM, SitePolicy, SVMClient
from flwr_svm._server import envelope

ESTIMATOR = SVC(tol=1e-6, class_weight="balanced")


def assert_central(strategy, nodes, estimator=ESTIMATOR):
    X, y = together(nodes)
    assert_same_model(strategy.model_, estimator.fit(X, y), X)


def changing(name, change):
    def tamper(server_round, message):
        if name in message:
            message[name] = np.asarray(change(message[name]))

    return tamper


@pytest.mark.parametrize("method", ["exact", "pooling"])
@pytest.mark.parametrize(
    ("tamper", "reason"),
    [
        (changing("rows", lambda X: X[:, 1:]), "'rows' has shape"),
        (changing("rows", np.ravel), "'rows' has shape"),
        (changing("rows", lambda X: X.astype(str)), "'rows' has type"),
        (changing("rows", lambda X: X.astype(complex)), "'rows' has type"),
        (changing("rows", lambda X: X * np.nan), "NaN or infinity"),
        (changing("multiplicity", lambda n: np.tile(n, 500)), "but the limit was"),
        (changing("rows", lambda X: np.tile(X, (500, 1))), "'rows' has shape"),
        (changing("labels", lambda y: y + 7), "unknown class"),
        (changing("labels", lambda y: y.astype(str)), "unknown class"),
        (changing("labels", lambda y: y[1:]), "'labels' has shape"),
        (changing("ids", lambda ids: ids * 0), "at most once"),
        (changing("ids", lambda ids: ids + 10**6), "at most once"),
        (
            changing("multiplicity", lambda multiplicity: multiplicity * 0),
            "counts of 1 or more",
        ),
        (changing("counts", np.negative), "counts of 1 or more"),
        (changing("classes", lambda classes: classes * 0), "in order"),
        (changing("mean", lambda moments: moments + np.inf), "NaN or infinity"),
        (lambda server_round, message: message.clear(), "is missing"),
    ],
)
def test_a_malformed_reply_is_refused_under_its_sites_name(tamper, reason, method):
    *good, bad = nodes_of(*blobs(200), 4)
    bad.tamper = tamper
    strategy = FedSVM(ESTIMATOR, method=method)
    run(strategy, [*good, bad])
    report = strategy.report_
    assert report.missing_sites == list(report.failed_sites) == ["s3"]
    assert reason in report.failed_sites["s3"]
    assert not report.certified
    assert not set(map(tuple, strategy.model_.support_vectors_)) & set(
        map(tuple, bad.X)
    )
    if method == "exact":
        assert report.converged
        assert_central(strategy, good)


@pytest.mark.parametrize("tensors", [[], [b"junk"], [b"\x93NUMPY\x01\x00"]])
def test_bytes_that_are_no_message(tensors):
    class Garbled(Node):
        def fit(self, ins, timeout, group_id):
            result = super().fit(ins, timeout, group_id)
            result.parameters.tensors = tensors
            return result

    strategy = FedSVM()
    run(strategy, [*nodes_of(*blobs()), Garbled(*blobs(), "garbled")])
    assert "not a whole flwr-svm message" in strategy.report_.failed_sites["garbled"]


def test_an_oversized_reply_is_refused(monkeypatch):
    monkeypatch.setattr(envelope, "MAX_REPLY_BYTES", 50_000)
    nodes = nodes_of(*blobs())
    nodes[0].tamper = lambda server_round, message: message.update(x=np.ones(10**4))
    strategy = FedSVM()
    run(strategy, nodes)
    assert "the limit is 50,000" in strategy.report_.failed_sites["s0"]


def test_rows_in_a_refused_reply_count_as_disclosed():
    nodes = nodes_of(*blobs())
    nodes[0].tamper = changing("labels", lambda y: y + 7)
    strategy = FedSVM()
    run(strategy, nodes)
    assert strategy.report_.per_site["s0"].rows_disclosed == len(
        set(nodes[0].sent_rows())
    )


@pytest.mark.parametrize("accept_failures", [True, False])
@pytest.mark.parametrize("estimator", [ESTIMATOR, NuSVC(tol=1e-6)], ids=repr)
@pytest.mark.parametrize("failing_round", range(1, 8))
def test_one_lost_reply_still_ends_at_the_central_model(
    failing_round, estimator, accept_failures
):
    nodes = nodes_of(*blobs(300, 3), 3, "one-class")
    nodes[1].tamper = fails_in({failing_round})
    strategy = FedSVM(estimator, accept_failures=accept_failures)
    run(strategy, nodes)
    assert strategy.report_.certified
    assert not strategy.report_.missing_sites
    assert list(strategy.report_.per_site) == ["s0", "s1", "s2"]
    assert_central(strategy, nodes, estimator)
    for node in nodes:
        assert len(node.sent_rows()) == len(set(node.sent_rows()))


def test_a_site_that_dies_is_named_and_not_certified():
    nodes = nodes_of(*blobs())
    nodes[1].tamper = fails_in(range(3, 99))
    strategy = FedSVM()
    run(strategy, nodes)
    report = strategy.report_
    assert (report.converged, report.certified) == (True, False)
    assert report.missing_sites == ["s1"]
    assert report.failed_sites == {"s1": "no reply (the line is down)"}


def test_without_accept_failures_no_round_is_aggregated():
    nodes = nodes_of(*blobs())
    nodes[1].tamper = fails_in(range(2, 99))
    strategy = FedSVM(accept_failures=False, max_rounds=5)
    with pytest.warns(ConvergenceWarning):
        run(strategy, nodes)
    assert list(nodes[0].fits) == [1, 2]
    with pytest.raises(NotFittedError, match="Site 's1' failed"):
        strategy.model_  # noqa: B018


def after_round(number, action):
    """Make an evaluate_fn that acts between two rounds."""
    return lambda server_round, *_: action() if server_round == number else None


@pytest.mark.parametrize("returns", [True, False])
def test_a_site_that_leaves_and_perhaps_returns_on_a_new_node(returns):
    nodes, manager = nodes_of(*blobs(600)), SimpleClientManager()
    reborn = Node(nodes[0].X, nodes[0].y, nodes[0].site, cid="new")

    def restart():
        manager.unregister(nodes[0])
        if returns:
            manager.register(reborn)

    strategy = FedSVM(ESTIMATOR, evaluate_fn=after_round(3, restart), rejoin_timeout=0)
    run(strategy, nodes, manager=manager)
    assert strategy.report_.certified == returns
    assert strategy.report_.missing_sites == ([] if returns else ["s0"])
    sent = nodes[0].sent_rows() + reborn.sent_rows()
    assert strategy.report_.per_site["s0"].rows_disclosed == len(sent)
    if returns:
        assert_central(strategy, nodes)


def test_a_site_that_joins_late_with_a_new_class():
    *early, late = nodes = nodes_of(*blobs(450, 3), 3, "one-class")
    manager = SimpleClientManager()

    def join():
        manager.register(late)

    strategy = FedSVM(ESTIMATOR, evaluate_fn=after_round(2, join))
    run(strategy, early, manager=manager)
    assert strategy.report_.certified
    assert_central(strategy, nodes)


def test_two_sites_with_one_name():
    X, y = blobs()
    with pytest.raises(ValueError, match="2 nodes call themselves 'a'"):
        run(FedSVM(), [Node(X, y, "a", cid="1"), Node(X, y, "a", cid="2")])


def test_a_site_with_other_features_is_left_out_or_stops_a_tie():
    X, y = blobs()
    nodes, odd = nodes_of(X, y), Node(X[:, :3], y, "odd")
    strategy = FedSVM(ESTIMATOR)
    run(strategy, [*nodes, odd])
    assert "has 3 features" in strategy.report_.failed_sites["odd"]
    assert not odd.sent_rows()
    assert_central(strategy, nodes)
    with pytest.raises(ValueError, match=r"'odd' has 3 features.*'s0' has 4 features"):
        run(FedSVM(), [nodes[0], odd])


def test_one_class_in_all_is_an_error_before_any_row_leaves():
    nodes = nodes_of(blobs()[0], np.full(300, "ill"))
    with pytest.raises(ValueError, match="one class, 'ill'"):
        run(FedSVM(), nodes)
    assert not any(node.sent_rows() for node in nodes)


def test_no_site_at_all_gives_the_sites_reasons():
    X, y = blobs()
    with pytest.raises(ValueError, match=r"(?s)No site could take part.*holds NaN"):
        run(FedSVM(), nodes_of(X * np.nan, y))


def test_a_site_whose_test_rows_do_not_fit_still_trains():
    X, y = blobs()
    nodes = nodes_of(X, y, eval_set=(X, y))
    nodes[0].options["eval_set"] = (X[:, :2], y)
    strategy = FedSVM()
    run(strategy, nodes)
    assert strategy.report_.certified
    assert "eval_set has 2 features" in strategy.report_.failed_sites["s0"]


@pytest.mark.parametrize(
    ("X", "y"),
    [
        ([[1.0, "Smith"]], [0]),
        ([31415.0, 2.0], [0, 1]),
        ([[31415.0, 2.0], [3.0]], [0, 1]),
        ([[31415.0, np.nan]], [0]),
        ([[31415j]], [0]),
        ([[1.0], [2.0]], [31415.5, np.nan]),
        ([[1.0], [2.0]], ["Smith", None]),
    ],
)
def test_errors_about_bad_data_hold_none_of_it(X, y):
    with pytest.raises(ValueError, match=r"[Ss]ite 'zurich'") as caught:
        SVMClient(X, y, site="zurich", policy=RAW_ROWS)
    text = "".join(traceback.format_exception(caught.value))  # as Flower sends it
    assert "Smith" not in text
    assert "31415" not in text


def test_an_error_while_answering_stays_in_the_sites_log(caplog):
    def hook(X, y):
        raise RuntimeError("patient Smith")

    X, y = blobs()
    broken = Node(X, y, "broken", dp_hook=hook)
    strategy = FedSVM(method="pooling")
    run(strategy, [*nodes_of(X, y), broken])
    assert "site's own log" in strategy.report_.failed_sites["broken"]
    assert "Smith" in caplog.text
    for _, result in broken.fits.values():
        assert "Smith" not in str(parameters_to_ndarrays(result.parameters))


def test_a_lost_site_is_waited_for_once(monkeypatch):
    nodes, manager = nodes_of(*blobs(600)), SimpleClientManager()
    reborn, naps = Node(nodes[0].X, nodes[0].y, "s0", cid="new"), []

    def sleep(seconds):
        naps.append(seconds)
        if len(naps) == 5:
            manager.register(reborn)

    monkeypatch.setattr("time.sleep", sleep)
    leave = after_round(3, lambda: manager.unregister(nodes[0]))
    run(strategy := FedSVM(ESTIMATOR, evaluate_fn=leave), nodes, manager=manager)
    assert len(naps) == 5
    assert strategy.report_.certified


@pytest.mark.parametrize("fault", ["refusal", "silence"])
def test_a_site_that_restarts_before_it_was_admitted(fault):
    nodes, manager = nodes_of(*blobs()), SimpleClientManager()
    reborn = Node(nodes[0].X, nodes[0].y, "s0", cid="new")
    if fault == "refusal":
        nodes[0].options = {"policy": SitePolicy()}
    else:
        nodes[0].tamper = fails_in({1, 2})

    def restart():
        manager.unregister(nodes[0])
        manager.register(reborn)

    strategy = FedSVM(ESTIMATOR, evaluate_fn=after_round(2, restart))
    run(strategy, nodes, manager=manager)
    assert strategy.report_.certified
    assert list(strategy.report_.per_site) == ["s0", "s1", "s2"]
    assert_central(strategy, nodes)


def test_a_silent_site_is_asked_less_often():
    nodes, asked = nodes_of(*blobs()), []

    def hang(server_round, message):
        if server_round > 1:
            asked.append(server_round)
            raise TimeoutError

    nodes[0].tamper = hang
    run(FedSVM(method="sums", max_rounds=12), nodes)
    assert asked == [2, 3, 4, 7, 12]


def test_sums_name_a_late_class_that_the_model_lacks():
    *early, late = nodes_of(*blobs(450, 3), 3, "one-class")
    manager = SimpleClientManager()

    def join():
        manager.register(late)

    strategy = FedSVM(method="sums", evaluate_fn=after_round(4, join))
    run(strategy, early, manager=manager)
    assert "lacks the classes [2]" in "".join(strategy.report_.warnings)
