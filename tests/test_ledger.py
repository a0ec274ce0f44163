"""A site's budget across messages, runs, restarts and processes."""

import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, Node, blobs, run
from sklearn.svm import SVC

from flwr_svm import FedSVM, Privacy, SitePolicy, SVMClient
from flwr_svm._privacy.accounting import affordable_cost
from flwr_svm._privacy.ledger import Ledger
from flwr_svm._protocol.message import RefusalError, compose, pack, unpack

pytestmark = pytest.mark.filterwarnings("ignore:The data are too small")

X, y = blobs(50)
BUDGET = affordable_cost(1, 1e-5)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "site.ledger"


def ask(path, nonce, share=0.3):
    """Put one request to a client that is built anew and has no state."""
    request = compose(
        method="private",
        run=nonce,
        stage="spread",
        classes=[0, 1],
        costs=[share * BUDGET],
        scaling=np.outer([0, 1, -1, 1], np.ones(4)),
    )
    policy = SitePolicy(max_epsilon=1, delta=1e-5, ledger=path)
    return unpack(SVMClient(X, y, "a", policy=policy).fit(pack(request), {})[0])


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


def test_the_cap_is_at_the_sites_own_delta(path):
    with pytest.raises(ValueError, match=r"epsilon=2[12]\.\d+ at delta=1e-05"):
        train(path, epsilon=1, delta=0.9)


def test_a_repeat_gets_the_same_bytes_even_when_all_is_spent(path):
    first = [ask(path, nonce)["spread"].tobytes() for nonce in "abc"]
    assert len(set(first)) == 3
    assert "max_epsilon" in str(ask(path, "d")["refusal"])
    assert [ask(path, nonce)["spread"].tobytes() for nonce in "abc"] == first


@pytest.mark.parametrize("share", [0, -1, np.nan, np.inf, 1e-30, 1.01])
def test_no_cost_slips_through(path, share):
    assert list(ask(path, "a", share)) == ["refusal"]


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
        edit("PRAGMA user_version = 2"),
    ],
)
def test_a_damaged_ledger_stops_the_site(path, damage):
    ask(path, "a")
    damage(path)
    before = path.read_bytes()
    assert "its privacy ledger" in str(ask(path, "a")["refusal"])
    assert path.read_bytes() == before


def test_nothing_is_sent_that_cannot_be_recorded(tmp_path):
    assert list(ask(tmp_path / "no such folder" / "ledger", "a")) == ["refusal"]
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


def test_format_1_still_opens(path):
    shutil.copy(ROOT / "tests" / "formats" / "ledger-1.sqlite", path)
    assert Ledger(str(path), {}).spent() == pytest.approx(0.9 * BUDGET)
    assert "spread" in ask(path, "a")
    assert "refusal" in ask(path, "d")
