"""What a site refuses of a server that does not follow the protocol."""

from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
from grid import grid_of
from helpers import ask, blobs, opened, run
from hypothesis import given
from hypothesis import strategies as st
from masks import Consortium
from sklearn.svm import SVC

from flwr_svm import FederatedSVC, FedSVM, Privacy, serverapp
from flwr_svm._flower.records import from_content
from flwr_svm._privacy.ledger import Ledger
from flwr_svm._protocol.message import nest, section, unpack
from flwr_svm._protocol.spec import (
    Counts,
    Fractions,
    Noisy,
    Reals,
    layout_from_json,
    layout_to_json,
)
from flwr_svm._secagg.fixed_point import Integers, WrongTotalError
from flwr_svm._secagg.keys import KeyList
from flwr_svm._server.aggregator import MaskedAggregator
from flwr_svm._site import gate

X, Y = blobs(240)


class Begun:
    """Four sites in the middle of a run, and the request that they last answered."""

    def __init__(self, folder, is_private=False, n_rounds=3, **options):
        self.sites = Consortium(folder, 4)
        self.nodes = self.sites.nodes(X, Y, is_private=is_private)
        options |= {"method": "private" if is_private else "sums"}
        options |= {
            "privacy": Privacy(1, 1e-5, (-5, 5), [0, 1]) if is_private else None
        }
        linear, study = SVC(kernel="linear"), self.sites.study
        run(
            FedSVM(linear, secure_aggregation=True, study=study, **options),
            self.nodes,
            n_rounds,
        )
        self.request = self.nodes[0].requests()[-1]
        self.keys = KeyList.from_message(section(self.request, "masks"))

    def ask(self, index=0, keys=None, **changes):
        listed = nest("masks", (keys or self.keys).to_message())
        return ask(self.nodes[index].svm_client(), self.request | listed, **changes)

    def listing(self, *places):
        return replace(self.keys, keys=tuple(self.keys.keys[it] for it in places))

    def total(self, replies, layout=None):
        layout = layout or layout_from_json(str(self.request["masks.spec"]))
        sums = MaskedAggregator(layout, self.keys)
        for node, reply in zip(self.nodes, replies, strict=True):
            sums.add(node.site, reply)
        return sums.total()


@pytest.fixture
def exact(tmp_path):
    return Begun(tmp_path)


@pytest.fixture
def noisy(tmp_path):
    return Begun(tmp_path, is_private=True)


def test_changed_data_never_get_the_same_masks(exact, monkeypatch):
    assert "masked" in exact.ask()
    exact.nodes[0].X = exact.nodes[0].X + 1
    assert "changed" in exact.ask()
    # The reply's digest guards also where the data's own does not see the change.
    monkeypatch.setattr("flwr_svm._site.masking.Masking.has_changed", lambda *_: False)
    assert "its sums differ" in str(exact.ask()["refusal"])


def test_sites_that_were_told_different_things_have_no_total(exact):
    others = [exact.ask(index) for index in (1, 2, 3)]
    assert exact.total([exact.ask(ticket=99), *others])
    layout = str(exact.request["masks.spec"])
    changes = [
        {"unread": 1},
        {"masks.spec": layout + " "},
        {"keys": replace(exact.keys, max_colluding=2)},
    ]
    changes += [
        {name: np.nextafter(array, 9)}
        for name, array in exact.request.items()
        if array.dtype.kind == "f" and array.size
    ]
    for change in changes:
        with pytest.raises(WrongTotalError, match="did not cancel"):
            exact.total([exact.ask(**change), *others])


def test_run_config_is_bound_too(tmp_path):
    sites = Consortium(tmp_path)
    grid = grid_of(sites.nodes(X, Y))
    next(iter(grid.contexts.values())).run_config = {"decimal": ","}
    strategy = serverapp.FedSVM(
        method="sums", secure_aggregation=True, study=sites.study
    )
    with pytest.raises(ValueError, match="did not cancel"):
        strategy.start(grid)


def test_one_stream_covers_the_whole_reply(tmp_path):
    reply = Begun(tmp_path, n_rounds=2).ask()
    words = np.concatenate([reply["masked"], reply["masked_wide"].ravel()])
    # Were a mask used twice, two of these mostly small values would share their top.
    assert len(np.unique(words >> np.uint64(16))) == len(words) > 64


@pytest.mark.parametrize("is_private", [False, True])
def test_no_peer_can_be_invented_repeated_reflected_or_reordered(tmp_path, is_private):
    begun = Begun(tmp_path, is_private)
    own, second, *rest = begun.keys.keys
    lists = {
        "not in its roster": (
            own,
            second,
            *rest,
            replace(second, site="t", public=bytes(32)),
        ),
        "'s1' is not signed": (own, replace(second, public=bytes(range(32))), *rest),
        "'s3' is not signed": (own, second, rest[0], replace(rest[1], max_colluding=0)),
        "comes twice": (own, replace(own, site="s1"), *rest),
        "one comes twice": (own, second, second, *rest),
        "out of order": (second, own, *rest),
        "masks need 3": (own, second),
    }
    for reason, keys in lists.items():
        assert reason in str(begun.ask(keys=replace(begun.keys, keys=keys))["refusal"])
    assert "not signed for this run" in str(
        begun.ask(keys=replace(begun.keys, run="x"))
    )
    assert "fewer colluding" in str(
        begun.ask(keys=replace(begun.keys, max_colluding=0))
    )
    assert set(begun.ask(keys=begun.listing(1, 2, 3))) == {"lost_key", "ticket"}


def test_without_noise_only_the_whole_roster_is_answered(exact):
    assert "leaves out ['s3']" in str(exact.ask(keys=exact.listing(0, 1, 2))["refusal"])


def test_no_sum_leaves_without_masks(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    tuned = Begun(tmp_path / "a", tune={"C": [1, 2]})
    for begun in (tuned, Begun(tmp_path / "b", is_private=True)):
        for request in begun.nodes[0].requests():
            bare = {k: it for k, it in request.items() if not k.startswith("masks.")}
            reply = ask(begun.nodes[0].svm_client(), bare)
            assert "only masked sums" in str(reply["refusal"])
            if request["purpose"] != "set-up":  # A request for a key gets nothing more.
                reply = ask(begun.nodes[0].svm_client(), bare | {"masks.run": "x"})
                assert list(reply) == ["refusal"]
    assert "at most 10 folds" in str(tuned.ask(cv=11)["refusal"])
    assert str(tuned.ask(rank=1)["masked"]) != str(tuned.ask()["masked"])


def test_scores_need_masks_and_enough_sites_with_test_rows(tmp_path):
    sites = Consortium(tmp_path, test_sites=["s0", "s1"])
    nodes = sites.nodes(X, Y)
    for node in nodes:
        node.options["eval_set"] = X, Y
    lying = sites.other_study(test_sites=["s0", "s1", "s2"], sites={})
    strategy = FedSVM(method="sums", secure_aggregation=True, study=lying, max_rounds=1)
    run(strategy, nodes)
    assert strategy.report_.metrics is None
    assert "2 site(s) with test rows" in strategy.report_.failed_sites["s0"]
    request = opened(list(nodes[0].evaluations.values())[-1][0].parameters)
    bare = {k: it for k, it in request.items() if not k.startswith("masks.")}
    assert "only masked sums" in str(ask(nodes[0].svm_client(), bare)["refusal"])


def test_the_server_cannot_leave_sites_out_of_a_total(exact):
    moments = {"step": "class moments", "groups": [0, 0], "fewest_rows": [1000, 0]}
    layout = {"counts": Reals((2,), 1e3)} | dict.fromkeys(
        ["sums", "squares"], Reals((2, 4), 1e3)
    )

    def replies(layout):
        changes = moments | {"masks.spec": layout_to_json(layout)}
        return [exact.ask(index, **changes) for index in range(4)]

    assert exact.total(replies(layout), layout)["counts"].sum() == len(Y)
    # With a bound that some sites pass, even the other entries are noise.
    layout["counts"] = Reals((2,), 16)
    words = np.sum([it["masked"] for it in replies(layout)], axis=0)
    assert 0 < words[-1] <= 4
    assert len(np.unique(words[:-2] >> np.uint64(32))) == len(words) - 2
    honest = np.sum(
        [it["masked"] for it in replies(layout | {"counts": Reals((2,), 1e3)})], axis=0
    )
    assert not (words[2:-2] == honest[2:-2]).any()


def test_a_failure_on_the_rows_is_masked_too(exact):
    replies = [exact.ask(index, step="no such step") for index in range(4)]
    assert all("refusal" not in it for it in replies)
    with pytest.raises(WrongTotalError, match=r"4 site.*failed"):
        exact.total(replies)


def test_a_site_that_lacks_its_listed_test_rows_gives_no_zeros(tmp_path):
    sites = Consortium(tmp_path, test_sites=["s0", "s1", "s2"])
    nodes = sites.nodes(X, Y)
    nodes[0].options["eval_set"] = X, Y
    strategy = FedSVM(method="sums", secure_aggregation=True, study=sites.study)
    strategy._only_score(FederatedSVC().fit(X, Y).model_)
    run(strategy, nodes)
    assert strategy.report_.metrics is None
    assert "no test rows" in strategy.report_.failed_sites["s1"]


def test_the_tag_of_the_data_does_not_show_whether_a_mark_occurs(tmp_path):
    sites, tags = Consortium(tmp_path), set()
    for mark in ("63", "64", "64"):
        replies = []
        grid = grid_of(
            sites.nodes(X, Y),
            run_config={"missing": mark},
            network=lambda it, seen=replies: seen.extend(it) or it,
        )
        serverapp.FedSVM(
            method="sums", secure_aggregation=True, study=sites.study, max_rounds=1
        ).start(grid)
        tags.add(str(unpack(from_content(replies[0].content))["data_tag"]))
    assert len(tags) == 2


def ledger_of(begun):
    return Ledger(str(begun.sites.folder / "s0.ledger"), {})


def test_new_masks_get_new_noise_which_is_charged(noisy):
    before, cost = ledger_of(noisy).spent(), noisy.request["costs"].sum()
    assert (
        noisy.ask()["masked"].tobytes()
        == noisy.nodes[0].replies()[-1]["masked"].tobytes()
    )
    assert ledger_of(noisy).spent() == before
    assert "masked" in noisy.ask(keys=noisy.listing(0, 1, 2))
    assert ledger_of(noisy).spent() == pytest.approx(before + cost)


def test_a_crash_after_the_ledger_costs_nothing_twice(noisy, monkeypatch):
    lost = []
    with monkeypatch.context() as patch:
        patch.setattr(gate, "logged", lambda reply, _: lost.append(reply) or 1 / 0)
        with pytest.raises(ZeroDivisionError):
            noisy.ask(nonce=1)
    before = ledger_of(noisy).spent()
    assert noisy.ask(nonce=1)["masked"].tobytes() == lost[0].message["masked"].tobytes()
    assert ledger_of(noisy).spent() == before


def test_the_totals_noise_has_the_claimed_variance(tmp_path):
    noisy, size = Begun(tmp_path, is_private=True, n_rounds=5), 5000
    # With a basis of zeros every true sum is zero, and the total is all noise.
    changes = {"basis": np.zeros((5, size)), "W": np.zeros((size, 2)), "costs": [0.25]}
    replies = [noisy.ask(index, **changes) for index in range(4)]
    noise = noisy.total(replies, {"pull": Noisy((size, 2))})["pull"]
    # Any three of the four sites make up the variance of 4. Seven deviations wide.
    assert noise.var() == pytest.approx(4 * 4 / 3, rel=0.1)


@given(st.lists(st.floats(-1e30, 1e30), min_size=3, max_size=9), st.integers(0, 2**32))
def test_integers_add_up_exactly_under_any_masks(values, seed):
    n, bound = len(values), max(map(abs, values))
    layout = {
        "a": Counts(()),
        "b": Reals((), bound),
        "c": Fractions(()),
        "d": Reals(()),
    }
    total, rng = Integers(layout), np.random.default_rng(seed)
    streams = [rng.bytes(total.n_bytes) for _ in values]
    for index, value in enumerate(map(np.array, values)):
        own = Integers.encode(
            layout, dict.fromkeys("bcd", value) | {"a": np.array(index)}, n
        )
        own.add_stream(streams[index], subtract=False)
        own.add_stream(streams[index - 1], subtract=True)
        total.add_message(own.to_message())
    found, exact = total.decode(n), sum(map(Fraction, values))
    assert found["a"] == sum(range(n))
    assert abs(found["b"] - float(exact)) <= 1e-14 * bound + 1e-200
    assert abs(found["c"].item() - exact) < Fraction(n, 2**256)
    assert found["d"] == float(found["c"].item())
