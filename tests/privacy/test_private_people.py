"""What one person can do to a private site's replies, and bounds that miss the data."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from helpers import Node, blobs, nodes_of, run
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.svm import SVC

from flwr_svm import FederatedSVC, FedSVM, Privacy, SitePolicy
from flwr_svm._algorithms.private import queries
from flwr_svm._algorithms.private.bounds import missed_features
from flwr_svm._algorithms.private.method import FIRST_SHARES
from flwr_svm._federation.request import TRAINING, Header, encode_request
from flwr_svm._preprocessing.people import _text_key, person_keys
from flwr_svm._preprocessing.preprocessor import as_table
from flwr_svm._privacy import ledger, mechanism
from flwr_svm._privacy.accounting import affordable_cost
from flwr_svm._protocol.message import pack
from flwr_svm._site.site import Site
from flwr_svm._svm.primal import Scaling

LINEAR = SVC(kernel="linear")
FACTS = Privacy(1.0, 1e-5, (-5, 5), [0, 1])
POLICY = SitePolicy(max_epsilon=10, delta=1e-5, ledger=":memory:")

RNG = np.random.default_rng(0)
COMMON = np.arange(2), Scaling(*np.outer([0, 1, -1, 1], np.ones(2)))
MODEL = queries.Projection(RNG.normal(size=(4, 2)), 0.5, RNG.normal(size=(5, 2)))
RETAINED = [
    queries.NoisyCentre(*COMMON),
    queries.NoisySpread(*COMMON),
    queries.NoisyGram(*COMMON, MODEL, np.ones(2), 2),
    queries.NoisyGradient(*COMMON, MODEL, np.ones(2), RNG.normal(size=(2, 2))),
    queries.NoisyHistograms(*COMMON, MODEL),
]
HELD_OUT = [
    queries.NoisyRanks(*COMMON, MODEL, np.linspace(-2, 2, 15)),
    queries.NoisyConfusion(*COMMON, MODEL),
]
ODD_CELLS = [
    *(None, np.nan, np.inf, 1e308, -0.0, 10**400, True, 1j, Decimal("sNaN"), pd.NaT),
    *("", "NA", "1,5", "Smith", "a\0b", "\ud800", b"\xff", (1, 2)),
]
CELLS = st.sampled_from([*ODD_CELLS, 0, 1, 1.0, "1", -3.5, 9])
RECORDS = st.tuples(CELLS, CELLS, st.sampled_from([0, 1]) | CELLS)


def as_objects(rows, width):
    table = np.empty((len(rows), width), object)
    for index, row in enumerate(rows):
        for place, cell in enumerate(row):
            table[index, place] = cell
    return table


def true_sums(table, has_ids, seed):
    """Return each query's sums, from the gate of a site that has no noise."""
    sums = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(mechanism, "_add_discrete_gaussian", lambda steps, _: steps)
        patch.setattr(ledger.secrets, "token_hex", lambda _: f"{seed:064x}")
        groups = table[:, 3] if has_ids else None
        site = Site(table[:, :2], table[:, 2], "a", POLICY, groups=groups)
        for index, query in enumerate(RETAINED + HELD_OUT):
            costs = np.full(len(query.sensitivities()), 1e-3)
            header = Header(
                "private", TRAINING, holds_out=True, run=str(index), costs=costs
            )
            sums.append(site.reply(pack(encode_request(header, query))).message)
    return sums


@settings(max_examples=60)
@given(
    seed=st.integers(0, 10**6),
    records=st.lists(RECORDS, min_size=1, max_size=6),
    kind=st.sampled_from(["no ids", "empty id", "new id"]),
    new_id=st.sampled_from(["007", "\ud800", 10**400, 7.5, "a\0b", (1, 2)]),
)
def test_a_person_moves_the_sums_of_one_part_within_their_sensitivity(
    seed, records, kind, new_id
):
    rng = np.random.default_rng(seed)
    # The others have equal records, some ids that recur, and some that are missing.
    others = rng.choice([0, 1], (40, 4)).astype(object)
    others[:, 3] = rng.choice(np.array(["7", "8", "9", "10", "", None], object), 40)
    if kind == "new id":
        added = as_objects([(*record, new_id) for record in records], 4)
    else:
        added = as_objects([(*records[0], "")], 4)
    more = rng.permutation(np.vstack([others, added]))

    before, after = (true_sums(it, kind != "no ids", seed) for it in (others, more))
    moves = []
    for query, old, new in zip(RETAINED + HELD_OUT, before, after, strict=True):
        assert old.keys() == new.keys() == query.sensitivities().keys()
        shares = [
            np.linalg.norm(new[name] - old[name]) / sensitivity
            for name, sensitivity in query.sensitivities().items()
        ]
        moves.append(max(shares))
    assert max(moves) <= 1 + 1e-6
    assert min(max(moves[: len(RETAINED)]), max(moves[len(RETAINED) :])) < 1e-6


def test_copies_of_a_persons_row_count_as_one_row():
    X, y = blobs(60)
    table = np.column_stack([X[:, :2], y, np.arange(60)])
    copied = table.repeat(np.arange(60) % 4 + 1, axis=0)
    for old, new in zip(
        *(true_sums(it, True, 0) for it in (table, copied)), strict=True
    ):
        for name in old:
            np.testing.assert_allclose(new[name], old[name], atol=1e-6)
            assert old[name].any()


@pytest.mark.parametrize("word", [0, 1])
def test_no_number_passes_for_a_text_and_renumbers_other_records(word):
    number = float(_text_key("north").view(np.float64)[word])
    X = np.array([[number], ["north"], ["north"]], object)
    y = np.zeros(3)
    others = person_keys(as_table(X[1:], "X"), y[1:], None)
    assert person_keys(as_table(X, "X"), y, None)[1:] == others


@pytest.mark.parametrize(("n_with_ids", "unit"), [(3, "person"), (2, "row")])
def test_epsilon_is_for_a_person_only_if_every_site_knows_its_people(n_with_ids, unit):
    nodes = nodes_of(*blobs())
    for node in nodes[:n_with_ids]:
        node.options["groups"] = np.arange(len(node.y)) // 3
    run(strategy := FedSVM(LINEAR, method="private", privacy=FACTS), nodes)
    assert strategy.report_.privacy_unit == unit
    assert f"Each {unit} has differential privacy" in strategy.report_.privacy


def test_bounds_that_miss_cost_one_round_and_leave_the_rest_for_another_run(tmp_path):
    X, y = blobs(2000)
    X[:, 2] = 100 + 18 * X[:, 2]
    path = tmp_path / "ledger"
    policy = SitePolicy(max_epsilon=1, delta=1e-5, ledger=path)

    def train(privacy):
        options = {"method": "private", "privacy": privacy, "min_available_clients": 1}
        run(strategy := FedSVM(LINEAR, **options), [Node(X, y, "a", policy=policy)])
        return strategy.model_

    with pytest.raises(ValueError, match=r"cells of 'x2' lie.*leaves 0\.966") as error:
        train(FACTS)
    assert "spent epsilon=0.216" in str(error.value)
    spent = ledger.Ledger(str(path), {}).spent()
    assert spent == pytest.approx(sum(FIRST_SHARES) * affordable_cost(1, 1e-5))
    bounds = [-5, -5, 0, -5], [5, 5, 200, 5]
    assert train(Privacy(0.966, 1e-5, bounds, [0, 1])).score(X, y) > 0.75


def test_columns_that_all_miss_are_all_named():
    X, y = blobs(3000)
    clf = FederatedSVC(LINEAR, method="private", privacy=FACTS, n_sites=3)
    with pytest.raises(ValueError, match="'x0', 'x1', 'x2', 'x3' lie outside"):
        clf.fit(X + 50, y)


def test_cells_on_a_bound_or_missing_or_a_minority_outside_stop_no_run(noiseless):
    X, y = blobs(1000)
    X[:, 0] = 0.1 + 0.2
    X[:900, 1] = np.nan
    X[:450, 2:] = 99
    privacy = Privacy(8.0, 1e-5, ([0.1 + 0.2, -5, -5, -5], 5), [0, 1])
    clf = FederatedSVC(LINEAR, method="private", privacy=privacy, n_sites=1)
    assert clf.fit(X, y).report_.converged


@pytest.mark.parametrize("n_features", [2, 30, 500])
def test_noise_alone_stops_about_one_run_in_a_thousand_at_most(n_features):
    """The rows are so few that half of them is no obstacle."""
    noise = np.random.default_rng(0).normal(0, 100, (5000, n_features))
    n_stopped = sum(bool(missed_features(counts, 20, 100)) for counts in noise)
    assert n_stopped <= 12
