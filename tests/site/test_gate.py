"""The gate goes by a query's base class, whatever the header says.

The requests come from real runs, so that none is refused merely for being malformed.
"""

import inspect
from dataclasses import fields, replace
from itertools import product

import numpy as np
import pytest
from flwr.app import RecordDict
from helpers import OPEN, ask, blobs, decoded_requests, nodes_of, run
from masks import Consortium
from sklearn.svm import SVC, SVR

from flwr_svm import FedSVM, Privacy, SitePolicy, SVMClient, Tuning, __version__
from flwr_svm._algorithms import METHODS
from flwr_svm._algorithms.evaluation import FinalModel
from flwr_svm._algorithms.private.queries import Cancellation, NoisyConfusion
from flwr_svm._algorithms.sums.feature_map import FeatureMap
from flwr_svm._algorithms.sums.objective import Objective, Trials
from flwr_svm._algorithms.validation.queries import OutOfFold
from flwr_svm._federation.handshake import Invitation
from flwr_svm._federation.query import (
    _REGISTRY,
    NoisySumQuery,
    RowQuery,
    SiteQuery,
    SumQuery,
)
from flwr_svm._federation.request import (
    CALIBRATION,
    SCORES,
    SET_UP,
    TRAINING,
    TUNING,
    VALIDATION,
    Header,
    encode_request,
)
from flwr_svm._protocol.message import PROTOCOL, pack, section, unpack
from flwr_svm._site.limits import _LIMITS
from flwr_svm._site.site import Site
from flwr_svm._svm.params import CLASSIFICATION

X, Y = blobs(180)
LINEAR = SVC(kernel="linear")
SUMS_ONLY = SitePolicy(allow_sums=True)
BUDGET_ONLY = SitePolicy(max_epsilon=100, delta=1e-5, ledger=":memory:")
PURPOSES = [SET_UP, TUNING, TRAINING, CALIBRATION, VALIDATION, SCORES, "unheard of"]

NO_ROWS = "lets no rows out"
NO_SUMS = "lets no unnoised sums out"
NO_BUDGET = "has no privacy budget"
ONLY_NOISY = "asks only for noisy sums"
ONLY_MASKED = "sends only masked sums"
NOT_ALONE = "no figure about itself alone"

ABSTRACT = [name for name, kind in _REGISTRY.items() if inspect.isabstract(kind)]
CONCRETE = [name for name in _REGISTRY if name not in ABSTRACT]


def names_of(*bases):
    return [name for name in CONCRETE if issubclass(_REGISTRY[name], bases)]


@pytest.fixture(scope="module")
def masked_node(tmp_path_factory):
    """A site with an identity key, which holds the secret of a masked run."""
    sites = Consortium(tmp_path_factory.mktemp("masked"))
    budget = {"max_epsilon": 100, "delta": 1e-5, "ledger": ":memory:"}
    nodes = sites.nodes(X, Y, allow_raw_rows=True, **budget)
    options = {"method": "sums", "secure_aggregation": True, "study": sites.study}
    run(FedSVM(LINEAR, **options), nodes, 3)
    return nodes[0]


@pytest.fixture(scope="module")
def examples(masked_node, tmp_path_factory):
    """A header and a query, by the name of the query."""
    found = decoded_requests(masked_node)
    model_path = tmp_path_factory.mktemp("model") / "model.npz"
    privacy = Privacy(8, 1e-5, (-5, 5), [0, 1])
    for options in [
        {"validation": "holdout"},
        {"method": "sums", "estimator": SVR(kernel="linear")},
        {"tune": Tuning({"C": [1, 2]}, method="exact"), "probability": True},
        {"method": "sums", "n_landmarks": 2, "validation": "each-site-alone"},
        {"method": "pooling", "max_rounds": 1},
        {"method": "sums", "n_landmarks": 2, "validation": "cv"},
        {"method": "private", "privacy": privacy, "validation": "holdout"},
        {"method": "private", "privacy": privacy, "probability": True},
    ]:
        nodes = nodes_of(X, Y, model_path=model_path, eval_set=(X, Y))
        run(FedSVM(**options), nodes)
        found += decoded_requests(nodes[0])
    by_name = {type(query).__name__: (header, query) for header, query in found}
    # These come only with three classes, and with bounds that miss the data.
    header, ranks = by_name["NoisyRanks"]
    common = ranks.classes, ranks.scaling
    by_name["NoisyConfusion"] = header, NoisyConfusion(*common, ranks.projection)
    by_name["Cancellation"] = replace(header, costs=np.empty(0)), Cancellation(*common)
    return {
        name: (replace(header, masks=None, checksum=None, task=CLASSIFICATION), query)
        for name, (header, query) in by_name.items()
    }


def site_with(policy, **options):
    return Site(X[::3], Y[::3], "s0", policy, eval_set=(X, Y), **options)


def reply_of(site, header, query):
    return site.reply(pack(encode_request(header, query))).message


def refusal_of(site, header, query):
    reply = reply_of(site, header, query)
    assert list(reply) == ["refusal"], (header.method, header.purpose)
    return str(reply["refusal"])


def assert_always_refused(site, header, query, reason, *other_reasons):
    """Check the refusal under every method and purpose.

    A method that the site refuses as such may give one of `other_reasons` first.
    """
    refusals = {
        refusal_of(site, replace(header, method=method, purpose=purpose), query)
        for method, purpose in product(METHODS, PURPOSES)
    }
    assert any(reason in refusal for refusal in refusals), refusals
    for refusal in refusals:
        assert any(text in refusal for text in (reason, *other_reasons))


def with_masks(node, header):
    """Return the node's site, and the header with the keys that the site accepts."""
    site = Site(node.X, node.y, node.site, node.options["policy"], eval_set=(X, Y))
    arrays = node.state["flwr-svm"]
    site.gate.memory |= {
        name: arrays[name].numpy() for name in ("masks.run", "masks.secret")
    }
    return site, replace(header, masks=decoded_requests(node)[-1][0].masks)


def test_every_query_has_an_example_and_one_base_class(examples):
    assert sorted(examples) == sorted(CONCRETE)
    by_base = [*names_of(RowQuery), *names_of(SumQuery), *names_of(NoisySumQuery)]
    assert sorted([*by_base, Invitation.__name__, FinalModel.__name__]) == sorted(
        CONCRETE
    )


@pytest.mark.parametrize("name", CONCRETE)
def test_a_site_that_allows_a_query_answers_it(name, examples, masked_node):
    header, query = examples[name]
    site = site_with(OPEN)
    if name in ("ClassSizes", "SummedStatistics"):  # answered only as part of a total.
        site, header = with_masks(masked_node, header)
    reply = reply_of(site, header, query)
    assert not reply.keys() & {"refusal", "changed", "lost_key"}
    assert bool(reply) == (name not in ("FinalModel", "Cancellation"))


@pytest.mark.parametrize("name", names_of(RowQuery))
def test_a_site_that_allows_only_sums_refuses_rows(name, examples):
    site = site_with(SUMS_ONLY)
    header, query = examples[name]
    assert_always_refused(site, header, query, NO_ROWS, NO_BUDGET)
    assert NO_ROWS in refusal_of(site, replace(header, method="sums"), query)


@pytest.mark.parametrize("name", names_of(OutOfFold))
def test_a_site_that_allows_only_sums_folds_no_rows_for_a_pools_model(name, examples):
    header, query = examples[name]
    query = replace(query, svm=examples["HoldoutScores"][1].svm)
    assert_always_refused(site_with(SUMS_ONLY), header, query, NO_ROWS, NO_BUDGET)


def test_a_site_takes_only_so_many_folds_models(examples):
    header, query = examples["FoldScores"]
    request = encode_request(header, query)
    name, array = next(iter(section(request, "fold_models.0").items()))
    request |= {f"fold_models.{index}.{name}": array for index in range(1001)}
    reply = site_with(OPEN).reply(pack(request)).message
    assert "1,001 folds' models" in str(reply["refusal"])


@pytest.mark.parametrize("name", names_of(SumQuery, RowQuery))
def test_a_site_with_only_a_budget_refuses_all_that_is_exact(name, examples):
    site = site_with(BUDGET_ONLY)
    assert_always_refused(site, *examples[name], NO_SUMS, NO_ROWS, ONLY_NOISY)


@pytest.mark.parametrize("name", names_of(NoisySumQuery))
def test_a_site_without_a_budget_refuses_noisy_sums(name, examples):
    site = site_with(SitePolicy(allow_raw_rows=True))
    assert_always_refused(site, *examples[name], NO_BUDGET)


@pytest.mark.parametrize(
    "name", names_of(SumQuery, NoisySumQuery, RowQuery, Invitation)
)
def test_a_site_with_the_default_policy_refuses_everything(name, examples):
    site = site_with(SitePolicy())
    assert_always_refused(site, *examples[name], NO_SUMS, NO_ROWS, NO_BUDGET)


@pytest.mark.parametrize("name", names_of(SumQuery, NoisySumQuery, RowQuery))
def test_a_site_with_a_hook_sends_no_training_data_without_it(name, examples):
    header, query = examples[name]
    site = site_with(OPEN, dp_hook=lambda X, y: X + 1)
    if name in ("SupportVectors", "FinalScores"):
        assert "refusal" not in reply_of(site, replace(header, method="pooling"), query)
    else:
        assert_always_refused(site, header, query, "it has a dp_hook")


@pytest.mark.parametrize(
    "name", names_of(SumQuery, NoisySumQuery, RowQuery, Invitation)
)
def test_a_site_with_a_key_refuses_all_that_has_no_masks(name, examples, masked_node):
    header, query = examples[name]
    site, _ = with_masks(masked_node, header)
    assert_always_refused(site, header, query, ONLY_MASKED)


@pytest.mark.parametrize("name", names_of(RowQuery))
def test_a_site_with_a_key_refuses_rows_even_with_masks(name, examples, masked_node):
    header, query = examples[name]
    site, header = with_masks(masked_node, header)
    assert_always_refused(site, header, query, ONLY_MASKED, ONLY_NOISY)


@pytest.mark.parametrize("name", names_of(SiteQuery))
def test_a_site_with_a_key_gives_no_figure_about_itself(name, examples, masked_node):
    header, query = examples[name]
    site, header = with_masks(masked_node, header)
    assert_always_refused(site, header, query, NOT_ALONE, ONLY_MASKED, ONLY_NOISY)


def test_a_site_with_a_key_is_not_held_out_of_a_gradient(examples, masked_node):
    header, query = examples["LossGradient"]
    site, header = with_masks(masked_node, header)
    assert "masked" in reply_of(site, header, query)
    trials = [
        replace(trials, held_out_sites=np.zeros(len(trials.coef), np.int64))
        for trials in query.trials
    ]
    query = replace(query, trials=trials)
    assert_always_refused(site, header, query, NOT_ALONE, ONLY_MASKED, ONLY_NOISY)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        *((name, "names only a kind of query") for name in ABSTRACT),
        *(
            (name, f"does not know the query {name!r}")
            for name in ("Query", "Header", "violators", "os.system", "")
        ),
    ],
)
def test_an_abstract_or_unknown_query_is_refused(name, reason):
    client = SVMClient(X, Y, "a", state=RecordDict(), policy=OPEN)
    request = encode_request(Header("exact", TRAINING), Invitation())
    reply = ask(client, request, query=name)
    assert list(reply) == ["refusal"]
    assert reason in str(reply["refusal"])


def test_every_size_limit_names_an_array_that_requests_have(examples):
    """The limits go by name, so renaming a field would silently lift one."""
    names = {
        key.rpartition(".")[2]
        for example in examples.values()
        for key in encode_request(*example)
    }
    # These have optional arrays that the examples lack.
    kinds = Objective, Trials, FeatureMap, OutOfFold
    names |= {field.name for kind in kinds for field in fields(kind)}
    assert {*_LIMITS, "held_out_folds", "labels"} - names == set()


def test_an_unknown_method_is_refused(examples):
    header, query = examples["Seeds"]
    refusal = refusal_of(site_with(OPEN), replace(header, method="other"), query)
    assert "does not know the method or task 'other'" in refusal


def test_a_request_from_another_version_is_refused_with_both_versions():
    names, *arrays = pack(encode_request(Header("exact", SET_UP), Invitation()))
    names = np.array(str(names).replace(PROTOCOL, "flwr-svm/0.0.1"))
    client = SVMClient(X, Y, "a", state=RecordDict(), policy=OPEN)
    reply = unpack(client.fit([names, *arrays], {})[0])
    assert list(reply) == ["refusal"]
    assert (
        f"it is from flwr-svm/0.0.1, but this is flwr-svm/{__version__}; install the "
        "same version"
    ) in str(reply["refusal"])
