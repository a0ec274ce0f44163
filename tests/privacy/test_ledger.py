"""A site's budget across messages, runs, restarts and processes."""

import os
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import helpers
import numpy as np
import pytest
from helpers import FORMATS, Node, blobs, run
from sklearn.svm import SVC

from flwr_svm import FedSVM, Privacy, SitePolicy, SVMClient
from flwr_svm._algorithms.private.queries import NoisySpread
from flwr_svm._federation.handshake import Invitation
from flwr_svm._federation.request import (
    SET_UP,
    TRAINING,
    Header,
    encode_request,
)
from flwr_svm._privacy.accounting import affordable_cost
from flwr_svm._privacy.ledger import Ledger
from flwr_svm._protocol.message import RefusalError, compose
from flwr_svm._svm.primal import Scaling

X, y = blobs(50)
BUDGET = affordable_cost(1, 1e-5)
SCALING = np.outer([0, 1, -1, 1], np.ones(4))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "site.ledger"


def ask(path, nonce, share=0.3):
    """Put one request to a client that is built anew and has no state."""
    header = Header(
        "private", TRAINING, run=str(nonce), costs=np.array([share * BUDGET])
    )
    request = encode_request(header, NoisySpread(np.array([0, 1]), Scaling(*SCALING)))
    policy = SitePolicy(max_epsilon=1, delta=1e-5, ledger=path)
    return helpers.ask(SVMClient(X, y, "a", policy=policy), request)


def train(path, epsilon=1, delta=1e-5):
    privacy = Privacy(epsilon, delta, (-5, 5), [0, 1])
    strategy = FedSVM(
        SVC(kernel="linear"), method="private", privacy=privacy, min_available_clients=1
    )
    run(
        strategy,
        [Node(X, y, "a", policy=SitePolicy(max_epsilon=1.5, delta=1e-5, ledger=path))],
    )


def test_the_cap_outlives_runs_and_a_refused_run_spends_nothing(path):
    train(path)
    train(path)
    with pytest.raises(
        ValueError, match=r"Site 'a' failed.*epsilon=1\.8.*max_epsilon=1\.5"
    ):
        train(path)
    assert Ledger(str(path), {}).spent() == pytest.approx(2 * BUDGET)


def test_a_run_that_has_begun_keeps_its_budget_from_another(path, monkeypatch):
    def strategy(**options):
        privacy = Privacy(1, 1e-5, (-5, 5), [0, 1])
        return FedSVM(
            method="private", privacy=privacy, min_available_clients=1, **options
        )

    def nodes():
        return [
            Node(X, y, "a", policy=SitePolicy(max_epsilon=1.2, delta=1e-5, ledger=path))
        ]

    checkpoint = path.with_name("checkpoint.npz")
    for n_rounds in (1, 3):  # after set-up alone, and after two releases
        run(strategy(checkpoint=checkpoint), nodes(), n_rounds)
        with pytest.raises(ValueError, match=r"another run has reserved.*lapses at"):
            run(strategy(), nodes())
    run(first := strategy(checkpoint=checkpoint), nodes())
    assert (first.report_.converged, first.report_.failed_sites) == (True, {})
    assert Ledger(str(path), {}).spent() == pytest.approx(BUDGET)


def test_an_abandoned_reservation_lapses(path, monkeypatch):
    policy = SitePolicy(max_epsilon=1, delta=1e-5, ledger=path)
    invitation = encode_request(
        Header("private", SET_UP, run="old"), Invitation(cost=0.9 * BUDGET)
    )
    assert "refusal" not in helpers.ask(SVMClient(X, y, "a", policy=policy), invitation)
    assert "reserved" in str(ask(path, "new")["refusal"])
    monkeypatch.setattr(time, "time", lambda now=time.time(): now + 601)  # noqa: B008
    assert "spread" in ask(path, "new")


@pytest.mark.parametrize("share", [1.01, 1e-30, 0.3])
def test_no_row_is_touched_for_a_refusal_or_a_repeat(path, share, monkeypatch):
    ask(path, "a")
    sizes, compute = [], NoisySpread.compute

    def spy(query, rows):
        sizes.append(len(rows))
        return compute(query, rows)

    monkeypatch.setattr(NoisySpread, "compute", spy)
    ask(path, "a", share)
    assert sizes == [0]
    ask(path, "b")
    assert sizes == [0, 0, len(X)]


def test_a_ledger_needs_no_hard_link_nor_uri_and_syncs_its_folder(
    tmp_path, monkeypatch
):
    statements, connect = [], sqlite3.connect

    def spy(*arguments, **options):
        assert "uri" not in options  # SQLite refuses a Windows share's host in one.
        database = connect(*arguments, **options)
        database.set_trace_callback(statements.append)
        return database

    monkeypatch.setattr(sqlite3, "connect", spy)
    monkeypatch.setattr(os, "link", None)
    assert "spread" in ask(tmp_path / "a?b#c %41.ledger", "a")
    assert [file.name for file in tmp_path.iterdir()] == ["a?b#c %41.ledger"]
    assert "PRAGMA synchronous = EXTRA" in statements


def test_the_cap_is_at_the_sites_own_delta(path):
    with pytest.raises(ValueError, match=r"epsilon=2[12]\.\d+ at delta=1e-05"):
        train(path, epsilon=1, delta=0.9)


def test_a_repeat_gets_the_same_bytes_even_when_all_is_spent(path):
    first = [ask(path, nonce)["spread"].tobytes() for nonce in "abc"]
    assert len(set(first)) == 3
    assert "max_epsilon" in str(ask(path, "d")["refusal"])
    assert [ask(path, nonce)["spread"].tobytes() for nonce in "abc"] == first


@pytest.mark.parametrize(
    ("share", "reason"),
    [
        (0, "cost"),
        (-1, "cost"),
        (np.nan, "'costs' holds NaN"),
        (np.inf, "'costs' holds NaN or infinity"),
        (1e-30, "cost"),
        (1.01, "max_epsilon"),
    ],
)
def test_no_cost_slips_through(path, share, reason):
    reply = ask(path, "a", share)
    assert list(reply) == ["refusal"]
    assert reason in str(reply["refusal"])


def test_runs_at_once_cannot_overspend(path):
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda nonce: ask(path, nonce), range(16)))
    assert sum("spread" in reply for reply in replies) == 3
    assert sum("max_epsilon" in str(reply) for reply in replies) == 13


def edit(statement):
    def damage(path):
        with closing(sqlite3.connect(path, isolation_level=None)) as database:
            database.execute(statement)

    return damage


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(b""),
        lambda path: path.write_bytes(b"junk" * 99),
        lambda path: path.write_bytes(path.read_bytes()[:5000]),
        edit("DELETE FROM releases"),
        edit("UPDATE releases SET cost = 0"),
        edit("UPDATE releases SET reply = x'00'"),
        edit("PRAGMA user_version = 3"),
        edit("PRAGMA user_version = 4"),
    ],
)
def test_a_damaged_ledger_stops_the_site(path, damage):
    ask(path, "a")
    damage(path)
    before = path.read_bytes()
    assert "its privacy ledger" in str(ask(path, "a")["refusal"])
    assert path.read_bytes() == before


def test_nothing_is_sent_that_cannot_be_recorded(tmp_path):
    reply = ask(tmp_path / "no such folder" / "ledger", "a")
    assert list(reply) == ["refusal"]
    assert "its privacy ledger" in str(reply["refusal"])
    with pytest.raises(RefusalError):
        Ledger(str(tmp_path), {}).spent()


def test_a_budget_needs_somewhere_to_last():
    with pytest.raises(ValueError, match="needs ledger"):
        SitePolicy(max_epsilon=1, delta=1e-5)
    with pytest.raises(ValueError, match="needs `state`"):
        SVMClient(
            X,
            y,
            "a",
            policy=SitePolicy(max_epsilon=1, delta=1e-5, ledger=Path(":memory:")),
        )
    with pytest.raises(ValueError, match="max_epsilon must"):
        SitePolicy(max_epsilon=np.nan, delta=1e-5, ledger="a")
    with pytest.raises(ValueError, match="True or False"):
        SitePolicy(allow_raw_rows="false")


def format_of(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


def test_format_1_still_opens(path):
    shutil.copy(FORMATS / "ledger-1.sqlite", path)
    assert Ledger(str(path), {}).spent() == pytest.approx(0.9 * BUDGET)
    # A request that the file holds, in the arrays of the version that wrote it.
    recorded = compose(
        method="private",
        run="a",
        stage="spread",
        classes=[0, 1],
        costs=[0.3 * BUDGET],
        scaling=SCALING,
    )
    assert "spread" in Ledger(str(path), {}).release(
        "a", recorded, 0.3 * BUDGET, dict, False
    )
    assert "max_epsilon" in str(ask(path, "d")["refusal"])
    assert format_of(path) == 1  # No release was added.


@pytest.mark.parametrize("n_sharing", [1, 4])
@pytest.mark.parametrize(
    ("stored", "share", "share_if_masks_fail"),
    [(None, 0, 0), ("ledger-1.sqlite", 0.9, 0.9), ("ledger-2.sqlite", 0.95, 1.1)],
)
def test_a_release_leaves_any_ledger_in_format_2_with_its_spend_whole(
    path, stored, share, share_if_masks_fail, n_sharing
):
    if stored:
        shutil.copy(FORMATS / stored, path)
    ledger = Ledger(str(path), {})
    assert ledger.spent() == pytest.approx(share * BUDGET)
    assert format_of(path) == (1 if stored == "ledger-1.sqlite" else 2)

    request = {"request": np.array(1)}
    ledger.release("run", request, 0.01 * BUDGET, dict, True, n_sharing)
    assert format_of(path) == 2
    assert ledger.spent() == pytest.approx((share + 0.01) * BUDGET)
    assert ledger.spent(if_masks_fail=True) == pytest.approx(
        (share_if_masks_fail + 0.01 * n_sharing) * BUDGET
    )
