"""The strategy and handlers for Flower's Message API."""

import numpy as np
import pytest
from flwr.app import Array, ArrayRecord, Error, Message, MetricRecord
from flwr.clientapp import ClientApp
from grid import MemoryGrid, grid_of
from helpers import RAW_ROWS, assert_same_model, blobs, nodes_of, run
from sklearn.exceptions import ConvergenceWarning
from sklearn.svm import SVC

import flwr_svm
from flwr_svm import Privacy, SVMClient, load_model, model_from_parameters
from flwr_svm.clientapp import register_handlers
from flwr_svm.serverapp import FedSVM

X, Y = blobs(400, 3)


@pytest.mark.parametrize("method", ["exact", "pooling", "sums"])
def test_both_apis_give_one_model_and_one_report(method):
    nodes = nodes_of(X, Y, 4, "skewed", eval_set=(X[:50], Y[:50]))
    legacy = flwr_svm.FedSVM(SVC(C=3), method=method)
    run(legacy, nodes)
    strategy = FedSVM(SVC(C=3), method=method)
    result = strategy.start(grid_of(nodes))
    assert_same_model(strategy.model_, legacy.model_, X, atol=0)
    assert_same_model(model_from_parameters(result.arrays), legacy.model_, X, atol=0)
    assert strategy.report_ == legacy.report_
    *_, scores = result.evaluate_metrics_clientapp.values()
    assert dict(scores) == legacy.report_.metrics


def test_private_training():
    X, y = blobs(3000)
    privacy = Privacy(4.0, 1e-5, (-6, 6), [0, 1])
    strategy = FedSVM(SVC(kernel="linear"), method="private", privacy=privacy)
    strategy.start(grid_of(nodes_of(X, y)))
    assert strategy.report_.epsilon == pytest.approx(4)
    central = SVC(kernel="linear").fit(X, y).score(X, y)
    assert np.mean(strategy.model_.predict(X) == y) > central - 0.05


def test_start_stops_at_convergence_and_calls_evaluate_fn():
    def evaluate_fn(server_round, arrays):
        hits = model_from_parameters(arrays).predict(X) == Y
        return MetricRecord({"accuracy": float(hits.mean())})

    strategy, grid = FedSVM(), grid_of(nodes_of(X, Y))
    result = strategy.start(grid, ArrayRecord(), 1000, evaluate_fn=evaluate_fn)
    rounds = strategy.report_.rounds
    assert strategy.report_.certified
    assert len(grid.sent) == 3 * rounds < 30
    assert list(result.evaluate_metrics_serverapp) == list(range(2, rounds + 1))
    last = result.evaluate_metrics_serverapp[rounds]["accuracy"]
    assert last == SVC().fit(X, Y).score(X, Y)


def test_initial_arrays_are_refused_not_ignored():
    with pytest.raises(ValueError, match="use checkpoint"):
        FedSVM().start(None, ArrayRecord({"w": Array(np.ones(2))}))


def test_the_apps_own_handlers_still_answer():
    app = ClientApp()
    app.train()(lambda message, context: Message(message.content, reply_to=message))
    grid, strategy = grid_of(nodes_of(X, Y), app), FedSVM()
    strategy.start(grid)
    assert strategy.report_.certified
    node, content = grid.get_node_ids()[0], grid.sent[0].content
    own = Message(content, dst_node_id=node, message_type="train")
    assert grid.send_and_receive([own], timeout=1)[0].content is content


def test_an_error_in_client_fn_stays_in_the_sites_log(caplog):
    def client_fn(context):
        site = context.node_config["site"]
        if site == "c":
            raise KeyError("patient Smith")
        rows = slice("ab".index(site), None, 2)
        return SVMClient(X[rows], Y[rows], site, policy=RAW_ROWS)

    register_handlers(app := ClientApp(), client_fn)
    strategy = FedSVM()
    strategy.start(MemoryGrid(app, [{"site": name} for name in "abc"]))
    assert "site's own log" in strategy.report_.failed_sites["c"]
    assert "Smith" in caplog.text
    assert "Smith" not in str(strategy.report_)


def test_flowers_error_is_put_down_to_the_right_site():
    def network(replies):
        if len(grid.sent) > 6:
            replies = [reply for reply in replies if reply.metadata.src_node_id != lost]
            last = [sent for sent in grid.sent if sent.metadata.dst_node_id == lost][-1]
            replies.append(Message(Error(4, "Node Unavailable"), reply_to=last))
        return replies

    grid, strategy = grid_of(nodes_of(X, Y), network=network), FedSVM()
    lost = grid.get_node_ids()[1]
    strategy.start(grid)
    assert strategy.report_.failed_sites == {"s1": "no reply (Node Unavailable)"}
    assert (strategy.report_.converged, strategy.report_.certified) == (True, False)


@pytest.mark.parametrize("fraction_evaluate", [0.0, 1.0])
def test_sites_keep_the_final_model(fraction_evaluate, tmp_path):
    nodes = nodes_of(X, Y)
    nodes[0].options = {"model_path": tmp_path / "a.npz"}
    nodes[1].options = {"model_path": tmp_path / "b.npz", "eval_set": (X, Y)}
    nodes[2].options = {"model_path": tmp_path / "absent" / "c.npz"}
    for api in (FedSVM, flwr_svm.FedSVM):
        strategy = api(fraction_evaluate=fraction_evaluate)
        strategy.start(grid_of(nodes)) if api is FedSVM else run(strategy, nodes)
        for path in (tmp_path / "a.npz", tmp_path / "b.npz"):
            assert_same_model(load_model(path), strategy.model_, X, atol=0)
            path.unlink()
        assert strategy.report_.certified
        assert "model_path" in strategy.report_.failed_sites["s2"]


@pytest.mark.parametrize(("method", "limit"), [("exact", 3), ("sums", 5)])
def test_a_run_cut_short_says_so_and_hands_out_its_model(method, limit, tmp_path):
    nodes, strategy = nodes_of(X, Y), FedSVM(method=method)
    nodes[0].options = {"model_path": tmp_path / "copy.npz"}
    with pytest.warns(ConvergenceWarning, match=f"num_rounds={limit}"):
        strategy.start(grid_of(nodes), num_rounds=limit)
    assert strategy.report_.status.startswith("Not converged")
    assert_same_model(load_model(tmp_path / "copy.npz"), strategy.model_, X, atol=0)
