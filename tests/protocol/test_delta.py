"""A site gets only what it lacks, and the model is the same."""

import io
import zlib

import numpy as np
import pytest
from flwr.app import RecordDict
from helpers import RAW_ROWS, ask, assert_same_model, blobs, nodes_of, run
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.svm import SVC

from flwr_svm import FedSVM, Privacy, SVMClient
from flwr_svm._protocol import delta
from flwr_svm._protocol.delta import DeltaEncoder, apply_deltas

X, Y = blobs(1500, flip_y=0.2)


@settings(max_examples=30)
@given(st.integers(0, 999), st.sampled_from([float, int, str]), st.integers(1, 3))
def test_any_series_of_arrays_arrives_whole(seed, dtype, ndim):
    rng, believed, kept = np.random.default_rng(seed), {}, {}
    stock = rng.normal(0, 99, (900, 3, 2)[:ndim]).astype(dtype)
    for size in rng.choice([0, 5, 600, 900], 6):
        rows = stock if size == 900 else stock[rng.integers(900, size=size)]
        message, believed = DeltaEncoder().encode({"rows": rows}, believed)
        request, kept = apply_deltas(message, kept)
        np.testing.assert_array_equal(request["rows"], rows, strict=True)


def test_only_new_rows_and_no_zeros_take_room():
    rows = np.random.default_rng(0).normal(size=(1000, 50))
    old = {"rows": rows[:900], "basis": rows}
    new = {"rows": rows[100:], "basis": rows.copy(), "codes": 1.0 * (rows > 2)}
    message, _ = DeltaEncoder().encode(new, DeltaEncoder().encode(old, {})[1])
    assert message["rows@"].nbytes < rows[900:].nbytes + 500
    assert message["basis@"].nbytes == 64
    assert message["codes@"].nbytes < rows.nbytes / 25


@pytest.mark.parametrize(("n_new", "most_bytes"), [(0, 64), (100, 40_500)])
def test_a_delta_can_build_on_a_kept_array_of_another_section(n_new, most_bytes):
    stock = np.random.default_rng(0).normal(size=(1000, 50))
    first, believed = DeltaEncoder().encode({"svm.rows": stock[:900]}, {})
    _, kept = apply_deltas(first, {})
    rows = stock[n_new : 900 + n_new]
    second, _ = DeltaEncoder().encode({"models.0.rows": rows}, believed)
    assert second["models.0.rows@"].nbytes <= most_bytes
    request, kept = apply_deltas(second, kept)
    np.testing.assert_array_equal(request["models.0.rows"], rows, strict=True)
    assert set(kept) == {"models.0.rows", "models.0.rows@"}
    with pytest.raises(delta.MissingBaseError):
        apply_deltas(second, {})


@pytest.mark.parametrize("options", [{}, {"method": "sums"}], ids=str)
def test_a_client_without_state_gets_whole_requests_and_no_extra_round(options):
    run(lean := FedSVM(**options), nodes_of(X, Y))
    run(whole := FedSVM(**options), nodes_of(X, Y, state=None, policy=RAW_ROWS))
    assert lean.report_.rounds == whole.report_.rounds
    assert lean.report_.bytes_down < 0.8 * whole.report_.bytes_down
    assert not whole.report_.failed_sites
    np.testing.assert_array_equal(
        *(each.model_.decision_function(X) for each in (lean, whole))
    )


@pytest.mark.parametrize("rounds", [[3], range(99)], ids=["once", "always"])
@pytest.mark.parametrize("method", ["exact", "sums"])
def test_a_site_that_loses_its_state_is_sent_all_again(method, rounds):
    def forget(server_round, message):
        if server_round in rounds:
            nodes[0].state = RecordDict()

    nodes, svc = nodes_of(X, Y), SVC(tol=1e-6)
    nodes[0].tamper = forget
    run(strategy := FedSVM(svc, method=method, probability=True), nodes)
    run(steady := FedSVM(svc, method=method, probability=True), nodes_of(X, Y))
    assert 1 <= sum("lost_arrays" in reply for reply in nodes[0].replies()) <= 2
    assert not strategy.report_.missing_sites
    assert_same_model(strategy.model_, steady.model_, X)


def test_the_private_methods_landmarks_travel_once():
    privacy = Privacy(20, 1e-5, (-8, 8), [0, 1])
    run(strategy := FedSVM(method="private", privacy=privacy), nodes_of(X, Y))
    sizes = [record.bytes_down for record in strategy.report_.per_round]
    assert sum(sizes) < 3 * max(sizes)


@pytest.mark.parametrize("content", [b"", b"junk", zlib.compress(b"junk")])
def test_a_damaged_delta_is_refused(content):
    damaged = np.frombuffer(b"1" * 32 + bytes(32) + content, np.uint8)
    reply = ask(SVMClient(X, Y, "a"), {"rows@": damaged}, purpose="training")
    assert "damaged" in str(reply["refusal"])


def delta_of(rows, steps, base):
    stream = io.BytesIO()
    np.save(stream, rows)
    np.save(stream, steps)
    content = b"1" * 32 + base.tobytes() + zlib.compress(stream.getvalue())
    return np.frombuffer(content, np.uint8)


@pytest.mark.parametrize(
    ("rows", "steps", "cause"),
    [
        (np.ones((0, 1000)), np.zeros(500, "i4"), "limit"),
        (np.ones((0, 1000)), np.zeros((1, 500), "i4"), "limit"),
        (np.ones((500, 1000)), np.zeros(1, "i4"), "limit"),
        (np.ones((0, 1000), "U99"), np.zeros(100, "i4"), "damaged"),
        (np.ones((0, 1000)), np.zeros(9, "i1"), "damaged"),
    ],
)
def test_a_small_delta_cannot_swell_past_the_limit(rows, steps, cause, monkeypatch):
    monkeypatch.setattr(delta, "MAX_BYTES", 2**20)
    _, kept = apply_deltas(
        DeltaEncoder().encode({"rows": np.ones((1, 1000))}, {})[0], {}
    )
    with pytest.raises(ValueError, match=cause):
        apply_deltas({"rows@": delta_of(rows, steps, kept["rows@"])}, kept)


def test_the_limit_is_for_all_of_a_requests_deltas(monkeypatch):
    monkeypatch.setattr(delta, "MAX_BYTES", 2**20)
    message, _ = DeltaEncoder().encode(dict.fromkeys("abc", np.zeros(50_000)), {})
    reply = ask(SVMClient(X, Y, "a"), message, purpose="training")
    assert "unpack to over 1,048,576 bytes" in str(reply["refusal"])


def test_a_site_echoes_no_request_id_but_a_number():
    reply = ask(SVMClient(X, Y, "a"), purpose="set-up", request_id=np.arange(9))
    assert "'request_id' has shape" in str(reply["refusal"])


def n_kept(node):
    return sum(len(record) for record in node.state.array_records.values())


def test_a_site_keeps_nothing_of_a_request_that_it_refuses():
    run(FedSVM(), nodes := nodes_of(X, Y))
    assert n_kept(nodes[0])
    message, _ = DeltaEncoder().encode({"rows": X}, {})
    assert "refusal" in ask(nodes[0].svm_client(), message, purpose="training")
    assert not n_kept(nodes[0])


def test_the_scores_leave_no_row_of_another_site_in_a_sites_state():
    run(FedSVM(), nodes := nodes_of(X, Y, eval_set=(X[:50], Y[:50])))
    assert [n_kept(node) for node in nodes] == [0, 0, 0]
