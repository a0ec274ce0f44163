"""FedSVM and SVMClient under Flower's own Server."""

import json
import threading

import numpy as np
import pandas as pd
import pytest
from flwr.server import SimpleClientManager
from helpers import Node, assert_same_model, blobs, nodes_of, run, together
from sklearn import metrics
from sklearn.exceptions import NotFittedError
from sklearn.svm import SVC, NuSVC

from flwr_svm import FederatedSVC, FedSVM, model_from_parameters


def sklearn_scores(y, predicted):
    return {
        "accuracy": metrics.accuracy_score(y, predicted),
        "balanced_accuracy": metrics.recall_score(
            y, predicted, labels=np.unique(y), average="macro"
        ),
        "cohen_kappa": metrics.cohen_kappa_score(y, predicted),
        "f1_macro": metrics.f1_score(y, predicted, average="macro"),
    }


@pytest.mark.parametrize("method", ["exact", "pooling"])
def test_flower_and_in_process_give_the_same_model_and_report(method):
    nodes = nodes_of(*blobs(400, 3), 5, "skewed")
    nodes = [node for node in nodes if len(node.y)]
    strategy = FedSVM(method=method)
    run(strategy, nodes)
    X, y = together(nodes)
    sites = [node.site for node in nodes for _ in node.y]
    clf = FederatedSVC(method=method).fit(X, y, sites=sites)
    assert_same_model(strategy.model_, clf, X, atol=0)
    assert strategy.report_ == clf.report_


@pytest.mark.parametrize("method", ["exact", "pooling"])
def test_the_order_of_replies_does_not_matter(method):
    class Reversed(FedSVM):
        def aggregate_fit(self, server_round, results, failures):
            ordered = sorted(results, key=lambda pair: pair[0].cid, reverse=True)
            return super().aggregate_fit(server_round, ordered, failures)

    X, y = blobs()
    first, second = FedSVM(method=method), Reversed(method=method)
    run(first, nodes_of(X, y))
    run(
        second,
        [Node(n.X, n.y, n.site, cid=str(-i)) for i, n in enumerate(nodes_of(X, y))],
    )
    assert_same_model(first.model_, second.model_, X, atol=0)


@pytest.mark.parametrize("method", ["exact", "pooling"])
def test_the_report_counts_what_was_on_the_wire(method):
    X, y = blobs(900, 3)
    nodes = nodes_of(X, y, 4, eval_set=blobs(30, 3, seed=1))
    strategy = FedSVM(method=method)
    run(strategy, nodes)
    report = strategy.report_
    for node in nodes:
        own, seen = set(map(tuple, node.X)), set()
        for entry in report.per_round:
            ins, result = node.fits[entry.round]
            up, down = result.parameters.tensors, ins.parameters.tensors
            if entry.round in node.evaluations:
                ins, result = node.evaluations[entry.round]
                up = up + [v for v in result.metrics.values() if isinstance(v, bytes)]
                down = down + ins.parameters.tensors
            sent = node.sent_rows([entry.round])
            assert vars(entry.per_site[node.site]) == {
                "rows_disclosed": len((set(sent) & own) - seen),
                "rows_sent": len(sent),
                "bytes_up": sum(map(len, up)),
                "bytes_down": sum(map(len, down)),
            }
            seen |= set(sent) & own
        assert report.per_site[node.site].rows_disclosed == len(seen)
    everything = [row for node in nodes for row in node.sent_rows()]
    assert report.rows_disclosed == len(set(everything))
    assert report.rows_sent == len(everything)
    assert report.bytes_up == sum(site.bytes_up for site in report.per_site.values())
    assert report.bytes_down == sum(entry.bytes_down for entry in report.per_round)
    if method == "exact":
        assert len(everything) == len(set(everything))  # No row travels twice.


def test_nothing_is_sent_or_evaluated_after_convergence():
    X, y = blobs()
    calls = []

    def evaluate_fn(server_round, arrays, config):
        calls.append(server_round)
        return 0.0, {"accuracy": np.mean(model_from_parameters(arrays).predict(X) == y)}

    nodes = nodes_of(X, y, eval_set=(X, y))
    strategy = FedSVM(evaluate_fn=evaluate_fn)
    history = run(strategy, nodes)
    report = strategy.report_
    assert report.certified
    assert report.rounds < strategy.num_rounds
    assert calls == list(range(2, report.rounds + 1))
    for node in nodes:
        assert list(node.fits) == list(range(1, report.rounds + 1))
        assert list(node.evaluations) == [report.rounds]
    for kind in (history.metrics_centralized, history.metrics_distributed):
        assert kind["accuracy"][-1][1] == pytest.approx(report.metrics["accuracy"])


@pytest.mark.parametrize("method", ["exact", "pooling"])
@pytest.mark.parametrize("estimator", [SVC(tol=1e-6), NuSVC(tol=1e-6)], ids=repr)
def test_sites_with_one_class_one_row_or_none(estimator, method):
    X, codes = blobs(200, flip_y=0)
    y = pd.Series(["ill", "well"]).iloc[codes]
    nodes = [
        Node(X[1:][codes[1:] == 0], y[1:][codes[1:] == 0], "one class"),
        Node(X[1:][codes[1:] == 1], y[1:][codes[1:] == 1], "other class"),
        Node(X[:1], y[:1], "one row"),
        Node(X[:0], y[:0], "no rows"),
        Node([], [], "empty lists"),
    ]
    strategy = FedSVM(estimator, method=method)
    run(strategy, nodes)
    assert not strategy.report_.failed_sites
    assert np.mean(strategy.model_.predict(X) == y) > 0.75
    if method == "exact":
        assert_same_model(strategy.model_, estimator.fit(X, y), X)


def test_1_and_1_point_0_are_one_class():
    X, y = blobs()
    strategy = FedSVM(SVC(tol=1e-6))
    run(strategy, [Node(X[:99], y[:99], "a"), Node(X[99:], y[99:].astype(float), "b")])
    assert_same_model(strategy.model_, SVC(tol=1e-6).fit(X, y), X)


def test_scores_come_from_summed_confusion_counts():
    X, y = blobs(600, 3, flip_y=0.3)
    T, truth = X[300:], y[300:].copy()
    truth[-3:] = 9  # a class that no site trains on
    nodes = nodes_of(X[:300], y[:300])
    nodes[0].options["eval_set"] = (T[truth == 0], truth[truth == 0])
    nodes[1].options["eval_set"] = (T[truth > 0], truth[truth > 0])
    strategy = FedSVM()
    run(strategy, nodes)
    report, predicted = strategy.report_, strategy.model_.predict(T)
    expected = sklearn_scores(truth, predicted)
    assert {name: report.metrics[name] for name in expected} == pytest.approx(expected)
    assert (
        report.confusion["counts"]
        == metrics.confusion_matrix(truth, predicted).tolist()
    )
    assert report.per_round[-1].metrics == report.metrics
    assert report.per_site["s0"].metrics["accuracy"] == pytest.approx(
        np.mean(predicted[truth == 0] == 0)
    )
    assert report.per_site["s2"].metrics is None
    assert not nodes[2].evaluations


def test_scores_on_a_server_test_set_and_the_report_file(tmp_path):
    X, y = blobs(400, 3)
    strategy = FedSVM(eval_set=(X[300:], y[300:]))
    run(strategy, nodes_of(X[:300], y[:300]))
    strategy.report_.save(tmp_path / "report.json")
    saved = json.loads((tmp_path / "report.json").read_text())
    expected = sklearn_scores(y[300:], strategy.model_.predict(X[300:]))
    assert {name: saved["metrics"][name] for name in expected} == pytest.approx(
        expected
    )
    assert saved["per_round"][-1]["metrics"] == saved["metrics"]
    for name in ("converged", "certified", "missing_sites", "rounds", "epsilon"):
        assert saved[name] == getattr(strategy.report_, name)


@pytest.mark.parametrize("eval_set", [None, blobs(20)])
def test_no_scores_without_test_rows_or_with_evaluation_off(eval_set):
    strategy = FedSVM(fraction_evaluate=0.0 if eval_set else 1.0)
    nodes = nodes_of(*blobs(), eval_set=eval_set)
    run(strategy, nodes)
    assert strategy.report_.metrics is None
    assert not any(node.evaluations for node in nodes)


@pytest.mark.parametrize("split", ["iid", "one-class"])
@pytest.mark.parametrize("estimator", [SVC(tol=1e-6), NuSVC(tol=1e-6)], ids=repr)
def test_fraction_fit_ends_with_a_round_of_all_sites(estimator, split):
    X, y = blobs(600)
    strategy = FedSVM(estimator, fraction_fit=0.25)
    run(strategy, nodes_of(X, y, 8, split))
    asked = [len(entry.per_site) for entry in strategy.report_.per_round]
    assert (asked[0], asked[1], asked[-1]) == (8, 2, 8)
    assert strategy.report_.certified
    assert_same_model(strategy.model_, estimator.fit(X, y), X)


def test_waits_for_min_available_clients():
    *early, late = nodes_of(*blobs())
    manager = SimpleClientManager()
    threading.Timer(0.2, manager.register, [late]).start()
    strategy = FedSVM(min_available_clients=3)
    run(strategy, early, manager=manager)
    assert len(strategy.report_.per_round[0].per_site) == 3


def test_config_and_metrics_functions_are_used():
    X, y = blobs()
    nodes = nodes_of(X, y, eval_set=(X[:10], y[:10]))
    strategy = FedSVM(
        on_fit_config_fn=lambda server_round: {"fit": server_round},
        on_evaluate_config_fn=lambda server_round: {"evaluate": server_round},
        fit_metrics_aggregation_fn=lambda pairs: {"n": sum(n for n, _ in pairs)},
        evaluate_metrics_aggregation_fn=lambda pairs: {"n": sum(n for n, _ in pairs)},
    )
    history = run(strategy, nodes)
    assert nodes[0].fits[2][0].config == {"fit": 2}
    assert nodes[0].evaluations[last := strategy.report_.rounds][0].config == {
        "evaluate": last
    }
    assert history.metrics_distributed_fit["n"][0] == (1, 300)
    assert history.metrics_distributed["n"] == [(last, 30)]


def test_a_run_too_short_for_a_model_names_num_rounds():
    strategy = FedSVM()
    run(strategy, nodes_of(*blobs()), num_rounds=1)
    assert not strategy.report_.converged
    with pytest.raises(NotFittedError, match="num_rounds"):
        strategy.model_  # noqa: B018


def test_a_strategy_can_run_again():
    strategy = FedSVM(SVC(tol=1e-6))
    run(strategy, nodes_of(*blobs(seed=1)))
    X, y = blobs(seed=2)
    run(strategy, nodes_of(X, y))
    assert_same_model(strategy.model_, SVC(tol=1e-6).fit(X, y), X)


def test_one_line_a_round_is_logged(caplog):
    strategy = FedSVM()
    run(strategy, nodes_of(*blobs()))
    lines = [line for line in caplog.messages if line.startswith("round ")]
    assert len(lines) == strategy.report_.rounds


@pytest.mark.parametrize("value", [np.nan, np.inf, -0.1, 1.5, "1"])
def test_bad_fractions(value):
    with pytest.raises(ValueError, match="fraction_fit must be a number from 0 to 1"):
        FedSVM(fraction_fit=value)


def test_parameters_that_hold_no_model():
    with pytest.raises(ValueError, match="hold no model"):
        model_from_parameters([])
