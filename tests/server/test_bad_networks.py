"""Seeded schedules of lost, repeated and reordered replies, and a faulty site."""

import random

import numpy as np
import pytest
from grid import grid_of
from helpers import OPEN, assert_same_model, blobs, fails_in, nodes_of, run, together
from sklearn.svm import SVC, NuSVC

import flwr_svm
from flwr_svm import Privacy, SitePolicy
from flwr_svm._flower.records import from_content, to_content
from flwr_svm._protocol.message import pack, unpack
from flwr_svm.serverapp import FedSVM

X, Y = blobs(400, 3)
PRIVATE = {
    "estimator": SVC(kernel="linear"),
    "method": "private",
    "privacy": Privacy(50.0, 1e-5, (-6, 6), [0, 1, 2]),
}
BUDGET = SitePolicy(max_epsilon=50, delta=1e-5, ledger=":memory:")


class BadNetwork:
    """Drops, repeats and shuffles replies, and delivers some again much later."""

    def __init__(self, seed):
        self.rng, self.past, self.rows = random.Random(seed), [], set()

    def __call__(self, replies):
        late = self.rng.sample(self.past, min(2, len(self.past)))
        self.past += replies
        arriving = late + [
            reply
            for reply in replies
            for _ in range(self.rng.choices([0, 1, 2], [15, 60, 25])[0])
        ]
        self.rng.shuffle(arriving)
        for reply in arriving:
            for key, array in reply.content["arrays"].items():
                if key.endswith(":rows"):
                    self.rows |= set(map(tuple, array.numpy()))
        return arriving


@pytest.mark.parametrize(
    "estimator", [SVC(tol=1e-6), NuSVC(nu=0.3, tol=1e-6)], ids=repr
)
@pytest.mark.parametrize("seed", range(15))
def test_a_bad_network_never_gives_a_wrong_certificate(seed, estimator):
    nodes, network = nodes_of(X, Y, 4, "skewed"), BadNetwork(seed)
    strategy = FedSVM(estimator)
    strategy.start(grid_of(nodes, network=network))
    report = strategy.report_
    assert report.converged
    assert report.certified == (not report.missing_sites)
    assert report.rows_disclosed == len(network.rows)
    if report.certified:
        assert_same_model(strategy.model_, estimator.fit(*together(nodes)), X)


def test_a_bad_network_only_slows_sums_that_wait_for_every_site():
    nodes, network = nodes_of(X, Y), BadNetwork(0)
    options = {"method": "sums", "max_rounds": 200, "accept_failures": False}
    clean, shaken = FedSVM(**options), FedSVM(**options)
    clean.start(grid_of(nodes))
    grid = grid_of(
        nodes,
        network=lambda replies: network(replies) if len(grid.sent) > 3 else replies,
    )
    shaken.start(grid)
    assert shaken.report_.rounds > clean.report_.rounds
    assert_same_model(shaken.model_, clean.model_, X, atol=0)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("method", ["sums", "private"])
def test_sums_end_at_the_right_model_or_name_who_is_missing(method, seed, noiseless):
    options = PRIVATE if method == "private" else {"method": method}
    policy = BUDGET if method == "private" else OPEN
    clean, shaken = FedSVM(**options), FedSVM(**options)
    nodes, network = nodes_of(X, Y, 4, "one-class", policy=policy), BadNetwork(seed)
    clean.start(grid_of(nodes))
    # Sums agree on their landmarks at set-up, so they get a clean one.
    is_calm = lambda: method == "sums" and len(grid.sent) <= 4  # noqa: E731
    grid = grid_of(
        nodes, network=lambda replies: replies if is_calm() else network(replies)
    )
    shaken.start(grid)
    assert shaken.report_.epsilon == clean.report_.epsilon
    assert not any("max_epsilon" in why for why in shaken.report_.failed_sites.values())
    if shaken.report_.status == clean.report_.status:
        # A step without some site takes another path, to the optimum within its noise.
        steps = shaken._run._job.history.steps
        is_whole = set(steps.by_site.values()) == {steps.n_steps}
        assert_same_model(shaken.model_, clean.model_, X, 1e-6 if is_whole else 0.5)
    else:
        assert "['s" in shaken.report_.status


def test_private_steps_that_lack_a_site_are_not_called_converged(noiseless):
    nodes = nodes_of(X, Y, 4)
    nodes[1].tamper = fails_in(range(6, 9))
    run(strategy := flwr_svm.FedSVM(**PRIVATE), nodes)
    report = strategy.report_
    assert (report.converged, report.epsilon) == (False, 50)
    assert "some steps lack the sums of ['s1']" in report.status
    assert np.mean(strategy.model_.predict(X) == Y) > 0.75


FAULTS = {
    "a feature more": ("n_features", lambda n: n + 1),
    "no features": ("n_features", lambda n: n * 0 - 1),
    "text labels": ("classes", lambda classes: classes.astype(str)),
    "huge moments": ("mean", lambda mean: mean + 1e300),
    "huge rows": ("rows", lambda rows: rows * 1e200),
    "a short gradient": ("residuals", lambda sums: sums[1:]),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("method", "fault"),
    [
        *(("exact", fault) for fault in list(FAULTS)[:5]),
        *(("private", fault) for fault in ("a feature more", "no features")),
        ("private", "a short gradient"),
        ("pooling", "huge rows"),
    ],
)
def test_one_faulty_site_is_the_one_named(method, fault, seed, noiseless):
    name, change = FAULTS[fault]
    nodes, network = nodes_of(X, Y, 5), BadNetwork(seed)

    def spoil(replies):
        for reply in replies:
            config, message = (
                reply.content["config"],
                unpack(from_content(reply.content)),
            )
            if config["site"] == "s0" and name in message:
                message[name] = np.asarray(change(message[name]))
                reply.content = to_content(pack(message), config)
        return network(replies)

    estimator = SVC(tol=1e-6)
    strategy = (
        FedSVM(**PRIVATE) if method == "private" else FedSVM(estimator, method=method)
    )
    strategy.start(grid_of(nodes, network=spoil))
    report = strategy.report_
    assert "'s0'" in report.status
    assert not report.certified
    blamed = {k for k, why in report.failed_sites.items() if "no reply" not in why}
    assert blamed <= {"s0"}
    if method == "exact" and report.missing_sites == ["s0"]:
        assert_same_model(strategy.model_, estimator.fit(*together(nodes[1:])), X)


def test_a_faulty_site_that_answers_first_does_not_set_the_rule():
    nodes = nodes_of(X, Y)
    nodes[0].X = nodes[0].X[:, :3]
    nodes[1].tamper = nodes[2].tamper = fails_in({1})
    run(strategy := flwr_svm.FedSVM(), nodes)
    assert strategy.report_.missing_sites == ["s0"]
