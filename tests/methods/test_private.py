"""The private method: its accounting, its sensitivity, its noise and its silence."""

from dataclasses import replace
from decimal import Decimal

import dp_accounting
import numpy as np
import pandas as pd
import pytest
import tutorial_data
from flwr.app import RecordDict
from flwr.common import parameters_to_ndarrays
from helpers import FORMATS, Node, ask, blobs, command_line, fails_in, nodes_of, run
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import balanced_accuracy_score
from sklearn.svm import SVC
from tables import patients

from flwr_svm import FederatedSVC, FedSVM, Privacy, SitePolicy, SVMClient, load_model
from flwr_svm._algorithms.evaluation import FinalScores
from flwr_svm._algorithms.private.method import MIN_GRAM_SIZE
from flwr_svm._algorithms.private.queries import (
    NoisyCentre,
    NoisyConfusion,
    NoisyGradient,
    NoisyGram,
    NoisyHistograms,
    NoisyRanks,
    NoisySpread,
    Projection,
)
from flwr_svm._federation.request import (
    SCORES,
    TRAINING,
    Header,
    decode_request,
    encode_request,
)
from flwr_svm._preprocessing.cells import as_numbers_by_cell
from flwr_svm._preprocessing.preprocessor import Feature, Preprocessor
from flwr_svm._preprocessing.table import Table
from flwr_svm._privacy import mechanism
from flwr_svm._privacy.accounting import affordable_cost, epsilon_of
from flwr_svm._protocol.message import compose, pack
from flwr_svm._site import per_record
from flwr_svm._site.per_record import PerRecordData
from flwr_svm._site.site import Site
from flwr_svm._svm.primal import Scaling
from flwr_svm._svm.rows import single_rows
from flwr_svm._utils.labels import Labels

FACTS = Privacy(1.0, 1e-5, (-5, 5), [0, 1])
LINEAR = SVC(kernel="linear")
POLICY = SitePolicy(max_epsilon=1, delta=1e-5, ledger=":memory:")
EXTREMES = [0.0, 1e-310, 1e-150, 1e150, -1e154, 1e308, -1e308]
QUERIES = [
    NoisyCentre,
    NoisySpread,
    NoisyGram,
    NoisyGradient,
    NoisyHistograms,
    NoisyConfusion,
    NoisyRanks,
]


def seeded_sampler(monkeypatch, factor=1.0):
    rng = np.random.default_rng(0)

    def sample(steps, scale):
        return steps + np.rint(rng.normal(0, factor * scale, steps.shape)).astype(
            np.int64
        )

    monkeypatch.setattr(mechanism, "_add_discrete_gaussian", sample)


@pytest.mark.parametrize(("epsilon", "delta"), [(0.3, 1e-6), (1, 1e-5), (8, 1e-3)])
def test_epsilon_agrees_with_dp_accounting(epsilon, delta, monkeypatch):
    multipliers, noised = [], mechanism.Release.noised

    def spy(release, n_sharing):
        multipliers.append(release.deviation / mechanism.ROUNDING / release.sensitivity)
        return noised(release, n_sharing)

    monkeypatch.setattr(mechanism.Release, "noised", spy)
    privacy = Privacy(epsilon, delta, (-5, 5), [0, 1])
    clf = FederatedSVC(LINEAR, method="private", privacy=privacy, n_sites=1).fit(
        *blobs()
    )
    accountant = dp_accounting.pld.PLDAccountant()
    for multiplier in multipliers:
        accountant.compose(dp_accounting.GaussianDpEvent(multiplier))
    assert len(multipliers) == 15
    assert clf.report_.epsilon == pytest.approx(accountant.get_epsilon(delta), rel=1e-3)
    assert accountant.get_epsilon(delta) <= clf.report_.epsilon <= epsilon


@pytest.mark.parametrize(("n_runs", "total"), [(2, 1.47), (5, 2.44), (10, 3.62)])
def test_runs_compose(n_runs, total):
    assert epsilon_of(n_runs * affordable_cost(1, 1e-5), 1e-5) == pytest.approx(
        total, abs=0.01
    )


def noisy_query(kind, arrays, gram_size):
    """Return a query about three classes, from as many of the arrays as it takes."""
    common = np.arange(3), Scaling(*arrays["scaling"])
    projection = Projection(
        arrays["landmarks"], float(arrays["gamma"]), arrays["basis"]
    )
    if kind is NoisyGram:
        return kind(*common, projection, arrays["class_weights"], gram_size)
    if kind is NoisyGradient:
        return kind(*common, projection, arrays["class_weights"], arrays["W"])
    model = replace(projection, basis=projection.basis[:, :3])
    if kind in (NoisyHistograms, NoisyConfusion):
        return kind(*common, model)
    if kind is NoisyRanks:
        return kind(*common, model, arrays["W"].ravel())  # edges in no order
    return kind(*common)


@settings(max_examples=525)
@given(
    seed=st.integers(0, 10**6),
    kind=st.sampled_from(QUERIES),
    row=st.lists(st.floats(), min_size=3, max_size=3),
    n_landmarks=st.sampled_from([0, 9]),
    wild=st.dictionaries(
        st.sampled_from(
            ["scaling", "landmarks", "gamma", "basis", "W", "class_weights"]
        ),
        st.sampled_from(EXTREMES) | st.floats(-100, 100),
    ),
    cancels=st.booleans(),
)
def test_one_row_moves_no_sum_beyond_its_sensitivity(
    seed, kind, row, n_landmarks, wild, cancels
):
    rng = np.random.default_rng(seed)
    arrays = compose(
        scaling=[[0.0] * 3, [1.0] * 3, [-1e300] * 3, [1e300] * 3],
        landmarks=rng.normal(size=(n_landmarks, 3)),
        gamma=0.3,
        basis=rng.normal(size=((n_landmarks or 3) + 1, 5)),
        W=rng.normal(size=(5, 3)),
        class_weights=[1.0] * 3,
    )
    for name, value in wild.items():
        arrays[name] = np.where(
            rng.random(arrays[name].shape) < 0.6, value, arrays[name]
        )
    if (
        cancels
    ):  # Equal features with opposite weights leave nothing but rounding error.
        arrays["landmarks"][:] = arrays["landmarks"][:1]
        arrays["basis"][-1] = arrays["basis"][0] = 0
        arrays["basis"][0] = np.nan_to_num(-arrays["basis"].clip(-1e9, 1e9).sum(axis=0))
    query = noisy_query(kind, arrays, gram_size=1 + seed % 5)
    X, y, place = rng.normal(size=(37, 3)), rng.integers(3, size=37), rng.integers(37)
    fewer = single_rows(X, Labels(y, np.arange(3)))
    more = single_rows(
        np.insert(X, place, row, axis=0),
        Labels(np.insert(y, place, seed % 3), np.arange(3)),
    )
    with np.errstate(all="ignore"):  # as at the gate
        before, after = query.compute(fewer), query.compute(more)
    assert after.keys() == query.sensitivities().keys()
    for name, sensitivity in query.sensitivities().items():
        moved = np.linalg.norm(after[name] - before[name])
        assert moved <= sensitivity * (1 + 1e-6)


def test_measured_noise_matches_the_calibration():
    # These draws cannot be seeded, so the bounds are over seven deviations wide.
    release = mechanism.Release(np.full(30_000, 5.0), 2.0, affordable_cost(1, 1e-5))
    noise = (release.noised() * mechanism.GRID - 5) / (2 * 3.731)
    assert noise.std() == pytest.approx(1, abs=0.035)
    assert stats.kstest(noise, "norm").statistic < 0.025


@pytest.mark.parametrize(("factor", "passes"), [(1.0, True), (0.1, False)])
def test_an_audit_stays_within_epsilon_and_catches_weak_noise(
    factor, passes, monkeypatch
):
    """A server spends the whole budget on telling whether one row is there."""
    seeded_sampler(monkeypatch, factor)
    request = encode_request(
        Header("private", TRAINING, costs=np.array([affordable_cost(1, 1e-5)])),
        NoisySpread(
            np.array([0, 1]), Scaling(*np.array([[0.0], [1.0], [-1.0], [1.0]]))
        ),
    )
    n_trials, hits = 400, []
    for X in (np.ones((1, 1)), np.ones((2, 1))):
        site, count = Site(X, np.zeros(len(X), int), "a", policy=POLICY), 0
        for _ in range(n_trials):
            site.gate.memory.clear()
            count += site.reply(pack(request)).message["spread"][0] > 0.85
        hits.append(stats.binomtest(int(count), n_trials).proportion_ci(0.99))
    lower_bound = np.log((hits[1].low - 1e-5) / hits[0].high)
    assert (lower_bound <= 1) == passes


def test_all_but_the_noised_sums_is_the_same_for_any_data(caplog):
    X, y = blobs(50)
    bad_X, bad_y = X.astype(object), y.astype(object)
    bad_X[0], bad_y[1], bad_y[2] = [np.nan, np.inf, "Smith", 1e300], "Smith", None
    nodes = [
        Node(X, y, "a", policy=POLICY, eval_set=(X, y)),
        Node(bad_X[:9], bad_y[:9], "b", policy=POLICY),
        Node(X[:0], y[:0], "c", policy=POLICY),
    ]
    strategy = FedSVM(LINEAR, method="private", privacy=FACTS)
    run(strategy, nodes)

    def outline(node):
        results = [result for _, result in node.fits.values()]
        shapes = [
            [a.shape for a in parameters_to_ndarrays(r.parameters)] for r in results
        ]
        return results[0].parameters, shapes, [r.num_examples for r in results]

    assert outline(nodes[0]) == outline(nodes[1]) == outline(nodes[2])
    report = strategy.report_
    assert (report.converged, report.failed_sites, report.epsilon) == (True, {}, 1)
    assert (report.n_rows, report.metrics, report.rows_disclosed) == (None, None, 0)
    assert not nodes[0].evaluations
    assert "At site 'b', 2 row(s) have no listed label" in caplog.text


@pytest.mark.parametrize(
    "cell", [True, "1,5", "1,000", [], 1j, "1e999", Decimal("sNaN")]
)
def test_no_cell_changes_how_the_others_are_read(cell):
    X = np.empty((5, 1), object)
    X[:, 0] = [cell, 1, "1.000", "2,5", np.inf]
    [rows] = PerRecordData(X, [0] * 5, "a").chunks(None, np.array([0, 1]), 1)
    np.testing.assert_array_equal(rows.X[1:, 0], [1, 1, 2.5, np.nan])


def test_stored_numbers_and_text_that_looks_the_same_are_read_apart():
    table = Table("t", {"x": np.array(["1.234", 1.234, "1,500"], object)}, np.arange(3))
    np.testing.assert_array_equal(
        as_numbers_by_cell(table, "x"), [1.234, 1.234, np.nan]
    )
    table = replace(table, decimal=",")
    assert as_numbers_by_cell(table, "x").tolist() == [1234, 1.234, 1.5]


@pytest.mark.parametrize("width", [0, 1, 2, 3])
@pytest.mark.parametrize(
    "features",
    [
        (),
        (Feature("x0"),),
        (Feature("x0"), Feature("x0", categories=("1",))),
        (Feature("x0", np.nan, 0),),
    ],
)
def test_no_preprocessor_makes_a_reply_depend_on_a_row(features, width):
    header = Header(
        "private",
        TRAINING,
        preprocessor=Preprocessor(features, True),
        costs=np.full(3, 1e-6),
    )
    request = encode_request(
        header, NoisyCentre(np.array(["rare"]), Scaling(*np.ones((4, width))))
    )
    outlines = []
    for last in ("well", "rare"):
        client = SVMClient(
            np.ones((2, 1)), ["well", last], "a", state=RecordDict(), policy=POLICY
        )
        reply = ask(client, request)
        outlines.append({name: array.shape for name, array in reply.items()})
    assert outlines[0] == outlines[1]
    if features == (Feature("x0"),):
        assert ("counts" in outlines[0]) == (width == 1)


def test_chunks_add_up_to_the_same_sums(monkeypatch):
    X, y = blobs()
    values = []
    for cells in (10**6, 50):
        seeded_sampler(monkeypatch)
        monkeypatch.setattr(per_record, "CHUNK_CELLS", cells)
        clf = FederatedSVC(
            LINEAR, method="private", privacy=FACTS, n_sites=1, random_state=0
        )
        values.append(clf.fit(X, y).decision_function(X))
    assert values[0] == pytest.approx(values[1], abs=1e-5)


@pytest.mark.parametrize("bounds", [(-4, 4), {"b": (-4, 4), "a": (-4, 4)}])
def test_columns_and_boolean_labels_keep_their_meaning(bounds, monkeypatch):
    seeded_sampler(monkeypatch)
    X = pd.DataFrame(
        np.random.default_rng(0).normal(size=(1000, 2)), columns=["a", "b"]
    )
    y, privacy = X["a"] > 0, Privacy(8, 1e-5, bounds, [0, 1])
    clf = FederatedSVC(
        LINEAR, method="private", privacy=privacy, n_sites=2, random_state=0
    )
    clf.fit(X, y, eval_set=(X[["b", "a"]], y.astype(str)))
    assert clf.report_.metrics["accuracy"] == clf.score(X.to_numpy(), y) > 0.9


def test_a_private_site_refuses_all_else():
    X, y = blobs()
    client = SVMClient(X, y, "a", state=RecordDict(), eval_set=(X, y), policy=POLICY)
    svm = FederatedSVC().fit(X, y).model_._svm
    scores = FinalScores(svm, sigmoids=None, facts={}, positive="", is_dense=False)
    reply = ask(client, encode_request(Header("private", SCORES), scores))
    assert "allow_sums" in str(reply["refusal"])
    with pytest.raises(ValueError, match="allow_raw_rows"):
        run(FedSVM(), nodes_of(X, y, policy=POLICY))
    with pytest.raises(ValueError, match="no privacy budget"):
        run(
            FedSVM(method="private", privacy=FACTS), nodes_of(X, y, policy=SitePolicy())
        )


def test_random_state_does_not_reach_the_noise():
    X, y = blobs()
    clf = FederatedSVC(LINEAR, method="private", privacy=FACTS, random_state=0)
    assert not np.allclose(*(clf.fit(X, y).decision_function(X) for _ in range(2)))


def test_accuracy_on_the_tutorials_data(monkeypatch):
    seeded_sampler(monkeypatch)
    privacy, scores = Privacy(1, 1e-5, (-6, 6), [0, 1, 2]), []
    for seed in range(5):
        X, T, y, truth = tutorial_data.load(seed)
        clf = FederatedSVC(
            method="private", privacy=privacy, n_sites=20, random_state=seed
        )
        scores.append(balanced_accuracy_score(truth, clf.fit(X, y).predict(T)))
    assert np.mean(scores) >= 0.75


def test_the_gram_matrix_keeps_its_size_when_a_site_is_lost_before_it():
    X, y = blobs(4500, 2)
    nodes = nodes_of(X, y, 3)
    nodes[2].tamper = fails_in(range(4, 99))
    privacy = Privacy(8.0, 1e-5, (-6, 6), [0, 1])
    run(strategy := FedSVM(method="private", privacy=privacy, max_rounds=6), nodes)
    queries = [decode_request(request)[1] for request in nodes[0].requests()]
    gram = next(query for query in queries if isinstance(query, NoisyGram))
    assert MIN_GRAM_SIZE < gram.size < gram.projection.basis.shape[1]
    assert strategy.model_.score(X, y) > SVC().fit(X, y).score(X, y) - 0.05


def test_small_data_get_a_note():
    clf = FederatedSVC(LINEAR, method="private", privacy=FACTS, n_sites=20)
    clf.fit(*blobs(40))
    assert "raise epsilon" in clf.report_.warnings[0]


def test_tables_from_the_command_line(tmp_path, monkeypatch, capsys):
    seeded_sampler(monkeypatch)
    monkeypatch.chdir(tmp_path)
    frame = patients(3000)
    frame.assign(name="Smith").replace({"age": {50: "fifty"}}).to_csv(
        "a.csv", sep=";", decimal=","
    )
    command = [
        "train",
        "a.csv",
        "--label=outcome",
        "--method=private",
        "--out=out",
        "--sites=2",
    ]
    assert command_line(command) == 1
    example = capsys.readouterr().err.split("For example:\n")[1]
    facts = example.replace('"ill", "well"', "0, 1").replace(
        "age", "dose = [0, 12]\nage"
    )
    (tmp_path / "facts.toml").write_text(facts)
    assert command_line([*command, "--privacy=facts.toml"]) == 0
    assert "epsilon=1," in capsys.readouterr().out
    north = frame[frame["ward"] == "north"]
    model = load_model("out/model.npz")
    assert balanced_accuracy_score(north["outcome"], model.predict(north)) > 0.7
    assert list(model.feature_names_in_) == ["dose", "age", "ward"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        *(({"epsilon": v}, "epsilon must") for v in (np.nan, np.inf, 0, -1, "1")),
        *(({"delta": v}, "delta must") for v in (np.nan, 0, 1)),
        ({"bounds": None}, "bounds must be given.*Privacy"),
        ({"classes": None}, "classes must be given.*Privacy"),
        *(
            ({"classes": v}, "two or more different")
            for v in ([1, 1], ["1", "1.0"], ["a", "NA"])
        ),
        *(
            ({"bounds": v}, "finite pair")
            for v in [(1, 0), (0, np.inf), (np.nan, 1), 3]
        ),
        ({"bounds": {"a": (0, 1)}, "categories": {"b": "xy"}}, "must be a list"),
        ({"bounds": (0, [1, 1])}, "2 value.*4 features"),
    ],
)
def test_bad_public_facts(changes, message):
    given = {"epsilon": 1, "delta": 1e-5, "bounds": (0, 1), "classes": [0, 1]} | changes
    with pytest.raises(ValueError, match=message):
        FederatedSVC(method="private", privacy=Privacy(**given)).fit(*blobs())


def test_facts_are_required_and_belong_to_this_method_alone():
    with pytest.raises(ValueError, match=r"Pass privacy=Privacy\("):
        FedSVM(method="private")
    with pytest.raises(ValueError, match="privacy applies only to method='private'"):
        FedSVM(privacy=FACTS)


def test_format_1_with_landmarks_still_opens():
    table = pd.read_csv(FORMATS / "patients.csv")
    model = load_model(FORMATS / "model-1-sums.npz")
    assert np.mean(model.predict(table) == table["outcome"]) >= 0.9
