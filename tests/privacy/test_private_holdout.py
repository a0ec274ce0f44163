"""The holdout under "private": what a site pays for it, and how true its scores are."""

import shutil
import sqlite3
from contextlib import closing
from dataclasses import replace

import dp_accounting
import numpy as np
import pandas as pd
import pytest
from helpers import FORMATS, Node, ask, blobs, decoded_requests, fails_in, run
from hypothesis import given, settings
from hypothesis import strategies as st
from masks import Consortium
from scipy.stats import norm
from sklearn.metrics import accuracy_score, recall_score, roc_auc_score
from sklearn.svm import SVC

from flwr_svm import FederatedSVC, FedSVM, Privacy, SitePolicy
from flwr_svm._algorithms.private import queries
from flwr_svm._algorithms.private.noisy_scores import scores_from_histograms
from flwr_svm._federation.request import TRAINING, Header, encode_request
from flwr_svm._io.reader import Reader
from flwr_svm._preprocessing.people import person_keys
from flwr_svm._preprocessing.preprocessor import Feature, Preprocessor, as_table
from flwr_svm._privacy import mechanism
from flwr_svm._privacy.accounting import affordable_cost
from flwr_svm._privacy.ledger import HELD_OUT, RETAINED, Ledger, TablePart
from flwr_svm._protocol.message import RefusalError, compose, pack
from flwr_svm._site.holdout import toss_coins
from flwr_svm._site.per_record import PerRecordData
from flwr_svm._site.site import Site
from flwr_svm._svm.primal import Scaling

X, Y = blobs(600)
BUDGET = affordable_cost(1, 1e-5)
OPTIONS = {
    "estimator": SVC(kernel="linear"),
    "method": "private",
    "privacy": Privacy(1.0, 1e-5, (-5, 5), [0, 1]),
    "validation": "holdout",
    "max_rounds": 5,
}
HOLDOUT_ROUND = 7  # after the handshakes and five steps


@pytest.fixture
def path(tmp_path):
    return tmp_path / "site.ledger"


def policy_for(path, max_epsilon=1):
    return SitePolicy(max_epsilon=max_epsilon, delta=1e-5, ledger=path)


def spent(path):
    return Ledger(str(path), {}).spent()


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        return database.execute(statement).fetchall()


def train(path, X=X, y=Y, **options):
    strategy = FedSVM(min_available_clients=1, **OPTIONS | options)
    epsilon = (OPTIONS | options)["privacy"].epsilon
    run(strategy, [Node(X, y, "a", policy=policy_for(path, epsilon))])
    return strategy


def test_each_part_spends_the_whole_epsilon_by_dp_accounting(path, monkeypatch):
    multipliers, noised = [], mechanism.Release.noised

    def spy(release, n_sharing):
        multipliers.append(release.deviation / mechanism.ROUNDING / release.sensitivity)
        return noised(release, n_sharing)

    monkeypatch.setattr(mechanism.Release, "noised", spy)
    report = train(path).report_
    for part in (multipliers[:-1], multipliers[-1:]):
        accountant = dp_accounting.pld.PLDAccountant()
        for multiplier in part:
            accountant.compose(dp_accounting.GaussianDpEvent(multiplier))
        assert 0.999 < accountant.get_epsilon(1e-5) <= report.epsilon == 1
    assert spent(path) == pytest.approx(BUDGET)
    assert report.validation["holdout"]["accuracy"] is not None


@pytest.mark.parametrize("n_classes", [2, 3])
def test_without_noise_the_scores_are_those_of_the_held_out(n_classes, path, noiseless):
    X, y = blobs(3000, n_classes)
    privacy = Privacy(8.0, 1e-5, (-5, 5), list(range(n_classes)))
    strategy = train(path, X, y, privacy=privacy)
    [[seed]] = execute(path, "SELECT DISTINCT seed FROM releases")
    is_out = toss_coins(person_keys(as_table(X, "X"), y, None), bytes.fromhex(seed))
    X, y = X[is_out], y[is_out]
    scores = strategy.report_.validation["holdout"]
    predicted = strategy.model_.predict(X)
    assert scores["n_rows"] == len(y) == pytest.approx(600, abs=130)
    assert scores["accuracy"] == pytest.approx(accuracy_score(y, predicted))
    average = "binary" if n_classes == 2 else "macro"
    recall = recall_score(y, predicted, average=average)
    assert scores["sensitivity"] == pytest.approx(recall)
    if n_classes == 2:
        auc = roc_auc_score(y, strategy.model_.decision_function(X))
        assert scores["roc_auc"] == pytest.approx(auc, abs=0.02)


@pytest.mark.parametrize("epsilon", [1, 4])
@pytest.mark.parametrize("n_rows", [1000, 10_000])
def test_intervals_hold_the_auc_of_two_normal_classes(n_rows, epsilon):
    rng = np.random.default_rng(0)
    deviation = np.sqrt(1.25 / affordable_cost(epsilon, 1e-5))  # five masked sites
    edges = np.array([-np.inf, *np.linspace(-2.5, 2.5, 15), np.inf])
    shares = np.diff(norm.cdf(edges, [[-0.8], [0.8]]))
    intervals = []
    for _ in range(200):
        counts = rng.normal(rng.poisson(shares * n_rows / 10), deviation)
        scores = scores_from_histograms(counts, 8, deviation, None)
        intervals.append(scores.intervals["roc_auc"])
    low, high = np.transpose(intervals)
    truth = norm.cdf(1.6 / np.sqrt(2))
    assert np.mean((low <= truth) & (truth <= high)) >= 0.9
    assert n_rows < 10_000 or np.max(high - low) <= 0.06


def test_scores_that_drown_in_the_noise_are_left_out():
    privacy = Privacy(0.001, 1e-5, (-5, 5), [0, 1])
    clf = FederatedSVC(**OPTIONS | {"privacy": privacy}, n_sites=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mechanism, "_add_discrete_gaussian", lambda steps, _: steps)
        scores = clf.fit(X, Y).report_.validation["holdout"]
    assert scores["roc_auc"] is None
    assert "too few for the noise" in scores["undefined"]["roc_auc"]


N_PEOPLE = 30
REQUESTS = st.tuples(
    st.sampled_from(["whole", "retained", "held out", "cancel"]),
    st.sampled_from("ab"),  # the run
    st.sampled_from([0.1, 0.3, 0.6]),  # the share of the budget
    st.sampled_from([1.0, 2.0]),  # what tells two queries apart
    st.booleans(),  # whether it is the last
    st.sampled_from([(), ("3",)]),  # the marks of missing values in run config
)


@settings(max_examples=60)
@given(st.lists(REQUESTS, min_size=2, max_size=10))
def test_no_order_of_requests_releases_more_of_anyone_than_is_paid(requests):
    """Each draw of noise is charged to the people whose rows were summed for it."""
    table = as_table(pd.DataFrame({"x": np.arange(N_PEOPLE)}), "X")
    columns = Preprocessor((Feature("x"),), imputes=False)
    memory, summed, released = {}, [], np.zeros(N_PEOPLE)
    chunks, noised = PerRecordData.chunks, mechanism.Release.noised

    def spy_on_rows(*arguments):
        [rows] = chunks(*arguments)
        summed.append(rows.multiplicity)
        return [rows]

    def spy_on_noise(release, n_sharing):
        released[:] += release.cost * summed[-1]
        return noised(release, n_sharing)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PerRecordData, "chunks", spy_on_rows)
        patch.setattr(mechanism.Release, "noised", spy_on_noise)
        for kind, run_id, share, scale, is_last, marks in requests:
            common = np.arange(2), Scaling(*np.array([[0], [scale], [-1], [1]]))
            model = queries.Projection(np.empty((0, 1)), 1.0, np.eye(2))
            query = {
                "held out": queries.NoisyConfusion(*common, model),
                "cancel": queries.Cancellation(*common),
            }.get(kind, queries.NoisySpread(*common))
            header = Header(
                "private",
                TRAINING,
                preprocessor=columns,
                holds_out=kind != "whole",
                run=run_id,
                costs=np.full(len(query.sensitivities()), share * BUDGET),
                is_last=is_last,
            )
            rules = replace(table.conventions, missing=marks)
            read = replace(table, conventions=rules)
            site = Site(read, np.zeros(N_PEOPLE), "a", policy_for(":memory:"))
            site.gate.memory = memory
            reply = site.reply(pack(encode_request(header, query))).message
            if "refusal" in reply:
                assert "epsilon" in str(reply["refusal"])
            paid = Ledger(":memory:", memory).spent()
            assert released.max() <= paid * (1 + 1e-9) <= BUDGET * (1 + 1e-6)


def test_each_way_to_read_a_file_has_its_own_split(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("patient_id,family,x,y\nMüller,1,2,0\n", encoding="utf-8")
    names = ["patient_id", "family", "x", "y"]
    changes = [
        {},
        {"encoding": "cp1252"},
        {"group": "family"},
        {"label": "x"},
        {"missing": ["2"]},
        {"decimal": ","},
        {"names": names},
        {"names": [names[1], names[0], *names[2:]]},
    ]
    tables = [Reader(**{"label": "y"} | it).per_record_rows(path) for it in changes]
    readings = {PerRecordData(X, y, "a", X.ids).reading for X, y in tables}
    assert len(readings) == len(changes)


def test_the_held_out_are_scored_for_one_model_and_never_as_the_whole_table(path):
    node = Node(X, Y, "a", policy=policy_for(path, 10))
    run(FedSVM(min_available_clients=1, **OPTIONS), [node])
    header, query = decoded_requests(node)[HOLDOUT_ROUND - 1]
    first = node.replies()[HOLDOUT_ROUND - 1]["counts"]

    def reply(header, query):
        return ask(node.svm_client(), encode_request(header, query))

    np.testing.assert_array_equal(reply(header, query)["counts"], first)
    other = replace(query, edges=query.edges + 1)
    assert "already scored" in str(reply(header, other)["refusal"])
    assert "holds none" in str(
        reply(replace(header, holds_out=False), query)["refusal"]
    )
    assert spent(path) == pytest.approx(BUDGET)
    assert "counts" in reply(replace(header, run="another"), query)
    assert spent(path) == pytest.approx(2 * BUDGET)


def masked(sites, **options):
    options |= {"study": sites.study, "wait_timeout": 0.01, "rejoin_timeout": 0}
    return FedSVM(secure_aggregation=True, **OPTIONS, **options)


def test_after_a_restart_the_same_counts_are_masked_anew_at_no_cost(tmp_path):
    sites, checkpoint = Consortium(tmp_path), tmp_path / "checkpoint.npz"
    reports, replies = [], []
    for _ in range(2):
        nodes = sites.nodes(X, Y, is_private=True, max_epsilon=1)
        run(strategy := masked(sites, checkpoint=checkpoint), nodes)
        reports.append(strategy.report_)
        reply = nodes[0].replies()[-1]
        replies.append(
            [reply[name].tobytes() for name in reply.keys() - {"request_id"}]
        )
    assert reports[0].validation["holdout"]["accuracy"] is not None
    assert reports[0].validation == reports[1].validation
    assert set(replies[0]) != set(replies[1])
    assert spent(tmp_path / "s0.ledger") == pytest.approx(BUDGET)
    assert reports[1].epsilon == 1


def test_the_counts_are_never_masked_among_other_sites(tmp_path):
    sites = Consortium(tmp_path, 4)
    nodes = sites.nodes(X, Y, is_private=True)
    nodes[3].tamper = fails_in(range(HOLDOUT_ROUND, 99))
    run(strategy := masked(sites), nodes)
    scores = strategy.report_.validation["holdout"]
    assert "further epsilon" in scores["undefined"]["roc_auc"]
    assert strategy.model_ is not None

    header, query = decoded_requests(nodes[0])[HOLDOUT_ROUND - 1]
    fewer = replace(header.masks, keys=header.masks.keys[:3])
    more_colluding = replace(header.masks, max_colluding=2)
    for keys in (fewer, more_colluding):
        request = encode_request(replace(header, masks=keys), query)
        assert "already scored" in str(ask(nodes[0].svm_client(), request)["refusal"])
    assert spent(tmp_path / "s0.ledger") == pytest.approx(BUDGET)


def release(ledger, name, share, side, split="split"):
    """Return the seed under which a release on a part was made."""
    reply = ledger.release(
        "run",
        compose(name=name),
        share * BUDGET,
        lambda seed: compose(seed=seed.hex()),
        is_last=False,
        part=TablePart(split, side),
    )
    return str(reply["seed"])


@pytest.mark.parametrize(
    ("stored", "share"),
    [(None, 0), ("ledger-1.sqlite", 0.9), ("ledger-2.sqlite", 0.95)],
)
def test_any_ledger_pays_for_the_dearer_part_of_each_split(path, stored, share):
    if stored:
        shutil.copy(FORMATS / stored, path)
    ledger = Ledger(str(path), {})
    steps = [(0.2, RETAINED, 0.2), (0.3, HELD_OUT, 0.3), (0.2, RETAINED, 0.4)]
    seeds = set()
    for index, (cost, side, total) in enumerate(steps):
        seeds.add(release(ledger, index, cost, side))
        assert ledger.spent() == pytest.approx((share + total) * BUDGET)
    assert len(seeds) == 1
    assert release(ledger, 3, 0.1, HELD_OUT, "another") not in seeds
    assert ledger.spent() == pytest.approx((share + 0.5) * BUDGET)
    assert execute(path, "PRAGMA user_version") == [(3,)]


def test_format_3_opens_with_its_seed(path):
    """It holds 0.1 on the whole table, 0.2 on the retained and 0.5 on the held-out."""
    shutil.copy(FORMATS / "ledger-3.sqlite", path)
    ledger = Ledger(str(path), {})
    assert ledger.spent() == pytest.approx(0.6 * BUDGET)
    assert release(ledger, "new", 0.2, RETAINED) == release(ledger, "b", 0.5, HELD_OUT)
    assert ledger.spent() == pytest.approx(0.6 * BUDGET)


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE releases SET seed = '00' WHERE part = 'held out'",
        "UPDATE releases SET split = 'other' WHERE part = 'held out'",
        "UPDATE releases SET part = 'retained' WHERE part = 'held out'",
        "PRAGMA user_version = 2",
    ],
)
def test_the_split_is_sealed(path, statement):
    shutil.copy(FORMATS / "ledger-3.sqlite", path)
    execute(path, statement)
    with pytest.raises(RefusalError, match="damaged"):
        spent(path)
