"""What a site lets out, and what it records of that."""

import json
from dataclasses import replace

import numpy as np
import pytest
from flwr.app import RecordDict
from flwr.common import parameters_to_ndarrays
from helpers import Node, ask, blobs, nodes_of, run

from flwr_svm import FederatedSVC, FedSVM, GaussianNoise, SitePolicy, SVMClient
from flwr_svm._federation.request import (
    decode_request,
    encode_request,
)
from flwr_svm._protocol.message import unpack

X, Y = blobs(600)


def capped(share):
    return SitePolicy(allow_raw_rows=True, max_row_share=share)


@pytest.mark.parametrize("is_stateless", [False, True])
@pytest.mark.parametrize("method", ["exact", "pooling"])
def test_the_cap_on_rows_holds_even_across_restarts(method, is_stateless):
    nodes = nodes_of(X, Y)
    nodes[0].options = {"policy": capped(0.15)}
    if is_stateless:
        nodes[0].tamper = lambda *_: setattr(nodes[0], "state", RecordDict())
    run(strategy := FedSVM(method=method), nodes)
    assert len(set(nodes[0].sent_rows())) <= 0.15 * len(nodes[0].y)
    assert "max_row_share=0.15" in strategy.report_.failed_sites["s0"]
    assert not strategy.report_.certified


def test_a_server_that_lies_about_what_it_has_gets_no_more():
    nodes = nodes_of(X, Y)
    run(FedSVM(), nodes, 2)
    header, query = decode_request(nodes[0].requests()[1])
    site, seen = Node(nodes[0].X, nodes[0].y, "s0", policy=capped(0.3)), set()
    for seed in range(30):  # Each seed draws other rows.
        reply = ask(
            site.svm_client(), encode_request(header, replace(query, seed=seed))
        )
        seen |= set(map(tuple, reply.get("rows", [])))
    assert 0.15 * len(site.y) < len(seen) <= 0.3 * len(site.y)


def test_a_repeated_row_counts_with_its_multiplicity():
    rows, y = np.repeat(X[:2], 100, axis=0), np.repeat([0, 1], 100)
    with pytest.raises(ValueError, match=r"Site 'site-0' .* max_row_share"):
        FederatedSVC(n_sites=1, policy=capped(0.9)).fit(rows, y)


def test_a_cap_that_is_not_reached_changes_nothing():
    run(strategy := FedSVM(), nodes_of(X, Y, policy=capped(0.9)))
    assert strategy.report_.certified


@pytest.mark.parametrize("share", [-0.1, 20, np.nan, "0.5", True])
def test_a_cap_that_is_no_share(share):
    with pytest.raises(ValueError, match="max_row_share must be"):
        capped(share)


def test_a_cap_needs_state():
    with pytest.raises(ValueError, match="needs `state`"):
        SVMClient(X, Y, "a", policy=capped(0.5))


def test_the_send_log_agrees_with_the_wire(tmp_path):
    policy = SitePolicy(allow_raw_rows=True, send_log=tmp_path / "sent.jsonl")
    rows, y = np.vstack([X[:1], X[:200]]), np.append(Y[0], Y[:200])
    node = Node(rows, y, "a", policy=policy, eval_set=(X, Y))
    run(strategy := FedSVM(), [node, Node(X[200:], Y[200:], "b")])
    entries = list(map(json.loads, policy.send_log.read_text().splitlines()))
    assert len(entries) == len(node.fits) + len(node.evaluations)
    assert [
        tuple(rows[i]) for entry in entries for i in entry["rows"]
    ] == node.sent_rows()
    assert (
        sum(entry["bytes"] for entry in entries)
        == strategy.report_.per_site["a"].bytes_up
    )


def test_what_cannot_be_logged_does_not_leave(tmp_path):
    nodes = nodes_of(X, Y)
    nodes[0].options = {"policy": SitePolicy(allow_raw_rows=True, send_log=tmp_path)}
    run(strategy := FedSVM(), nodes)
    assert "send_log" in strategy.report_.failed_sites["s0"]
    assert not nodes[0].sent_rows()


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("exact", {}),
        ("sums", {}),
        ("pooling", {"dp_hook": GaussianNoise(0.1, 0.9, 0.9)}),
    ],
)
@pytest.mark.parametrize("change", ["cell", "label", "order"])
def test_data_that_change_mid_run_stop_it(change, method, options):
    nodes = nodes_of(X.copy(), Y.copy(), **options)
    node = nodes[1]

    def edit(server_round, message):
        if server_round == 2 and change == "cell":
            node.X[7, 2] += 1e-9
        elif server_round == 2 and change == "label":
            node.y[7] = 1 - node.y[7]
        elif server_round == 2:
            node.X, node.y = node.X[::-1], node.y[::-1]

    node.tamper = edit
    with pytest.raises(ValueError, match="Site 's1' has other data than before"):
        run(FedSVM(method=method), nodes)
    assert not node.sent_rows([3])
    setup = unpack(parameters_to_ndarrays(node.fits[1][1].parameters))
    assert ("checksum" in setup) == (not options)
