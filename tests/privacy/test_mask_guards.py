"""What a site refuses of a server that does not follow the protocol."""

from collections import defaultdict
from copy import deepcopy
from dataclasses import replace
from fractions import Fraction
from itertools import starmap

import numpy as np
import pandas as pd
import pytest
from grid import grid_of
from helpers import ask, blobs, decoded_requests, run
from hypothesis import given
from hypothesis import strategies as st
from masks import Consortium
from sklearn.svm import SVC

from flwr_svm import FederatedSVC, FedSVM, Privacy, serverapp
from flwr_svm._algorithms.private.queries import NoisyGradient
from flwr_svm._algorithms.sums.class_sums import ClassMoments, KernelSums
from flwr_svm._federation.handshake import Invitation
from flwr_svm._federation.local import assign_folds
from flwr_svm._federation.request import (
    encode_request,
)
from flwr_svm._privacy.ledger import Ledger
from flwr_svm._protocol.spec import Counts, Fractions, Reals
from flwr_svm._secagg.fixed_point import Integers, WrongTotalError
from flwr_svm._server.aggregator import MaskedAggregator
from flwr_svm._site import site
from flwr_svm._svm.primal import Scaling

X, Y = blobs(240)
CLASSES = np.array([0, 1])


class RunInProgress:
    """Four sites in the middle of a run, and the request that they last answered."""

    def __init__(self, folder, is_private=False, n_rounds=None, **options):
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
            n_rounds or (4 if is_private else 5),
        )
        self.header, self.query = decoded_requests(self.nodes[0])[-1]
        self.keys = self.header.masks

    def ask(self, index=0, query=None, arrays=(), **changes):
        """Repeat the request, with another query, header fields or raw arrays."""
        request = encode_request(replace(self.header, **changes), query or self.query)
        return ask(self.nodes[index].svm_client(), request | dict(arrays))

    def ask_all(self, query, **changes):
        return [self.ask(index, query, **changes) for index in range(len(self.nodes))]

    def listing(self, *places):
        return replace(self.keys, keys=tuple(self.keys.keys[place] for place in places))

    def total(self, replies, query=None):
        sums = MaskedAggregator((query or self.query).reply_spec(), self.keys)
        for node, reply in zip(self.nodes, replies, strict=True):
            sums.add(node.site, reply)
        return sums.total()


def scaled_by(*scales):
    """Return a scaling that divides each column, and clips nothing."""
    ones = np.ones(len(scales))
    return Scaling(0 * ones, np.array(scales, float), -1e9 * ones, 1e9 * ones)


def class_moments(scaling):
    return ClassMoments(CLASSES, False, scaling, bound=1e3, groups=np.array([-1, -1]))


@pytest.fixture
def exact(tmp_path):
    return RunInProgress(tmp_path)


@pytest.fixture
def noisy(tmp_path):
    return RunInProgress(tmp_path, is_private=True)


def test_changed_data_never_get_the_same_masks(exact, monkeypatch):
    assert "masked" in exact.ask()
    exact.nodes[0].X = exact.nodes[0].X + 1
    assert "changed" in exact.ask()
    # The reply's digest guards also where the data's own does not see the change.
    monkeypatch.setattr("flwr_svm._site.masking.Masking.has_changed", lambda *_: False)
    assert "its sums differ" in str(exact.ask()["refusal"])


def test_sites_that_were_told_different_things_have_no_total(exact):
    others = [exact.ask(index) for index in (1, 2, 3)]
    assert exact.total([exact.ask(arrays={"request_id": 99}), *others])
    [trials] = exact.query.trials
    changes = [
        {"arrays": {"unread": 1}},
        {"purpose": "tuning"},
        {
            "query": replace(
                exact.query, trials=[replace(trials, bound=4 * trials.bound)]
            )
        },
        {"masks": replace(exact.keys, max_colluding=2)},
    ]
    nudged = [
        {"arrays": {name: np.nextafter(array, 9)}}
        for name, array in encode_request(exact.header, exact.query).items()
        if array.dtype.kind == "f" and array.size
    ]
    assert nudged
    for change in changes + nudged:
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


def test_run_config_is_bound_under_the_strategy_api(tmp_path):
    sites = Consortium(tmp_path)
    nodes = sites.nodes(X, Y)
    nodes[0].options["run_config"] = {"decimal": ","}
    with pytest.raises(ValueError, match="did not cancel"):
        summed(sites, nodes)
    nodes[0].options["run_config"] = None
    with pytest.raises(ValueError, match=r"run_config=context\.run_config"):
        summed(sites, nodes)


def test_one_stream_covers_the_whole_reply(tmp_path):
    reply = RunInProgress(tmp_path, n_rounds=3).ask()
    words = np.concatenate([reply["masked"], reply["masked_wide"].ravel()])
    # Were a mask used twice, two of these mostly small values would share their top.
    assert len(np.unique(words >> np.uint64(16))) == len(words) > 64


@pytest.mark.parametrize("is_private", [False, True])
def test_no_peer_can_be_invented_repeated_reflected_or_reordered(tmp_path, is_private):
    started = RunInProgress(tmp_path, is_private)
    own, second, *rest = started.keys.keys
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
        assert reason in str(
            started.ask(masks=replace(started.keys, keys=keys))["refusal"]
        )
    assert "not signed for this run" in str(
        started.ask(masks=replace(started.keys, run="x"))
    )
    assert "fewer colluding" in str(
        started.ask(masks=replace(started.keys, max_colluding=0))
    )
    reply = started.ask(arrays={"request_id": 9}, masks=started.listing(1, 2, 3))
    assert set(reply) == {"lost_key", "request_id"}


def test_without_noise_only_the_whole_roster_is_answered(exact):
    assert "leaves out ['s3']" in str(
        exact.ask(masks=exact.listing(0, 1, 2))["refusal"]
    )


def without_masks(header, query):
    """Return a request that neither lists keys nor asks for one."""
    if isinstance(query, Invitation):
        query = replace(query, masks_run="")
    return encode_request(replace(header, masks=None), query)


def test_no_sum_leaves_without_masks(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    tuned = RunInProgress(tmp_path / "a", tune={"C": [1, 2]})
    for started in (tuned, RunInProgress(tmp_path / "b", is_private=True)):
        node = started.nodes[0]
        invitation, *requests = starmap(without_masks, decoded_requests(node))
        for request in (invitation, *requests):
            assert "only masked sums" in str(ask(node.svm_client(), request)["refusal"])
        for request in requests:  # A request for a key gets nothing more.
            reply = ask(node.svm_client(), request, masks_run="x")
            assert list(reply) == ["refusal"]
            assert "only masked sums" in str(reply["refusal"])


def test_the_server_cannot_choose_the_folds_under_masks(tmp_path):
    tuned = RunInProgress(tmp_path, tune={"C": [1, 2]})
    many_folds = replace(tuned.query, folds=replace(tuned.query.folds, n_folds=11))
    assert "at most 10 folds" in str(tuned.ask(query=many_folds)["refusal"])
    assert str(tuned.ask(rank=1)["masked"]) != str(tuned.ask()["masked"])
    shifted = tuned.ask_all(tuned.query, rank=1, first_folds=np.array([1, 2]))
    np.testing.assert_equal(
        tuned.total(shifted), tuned.total(tuned.ask_all(tuned.query))
    )


def test_scores_need_masks_and_enough_sites_with_test_rows(tmp_path):
    sites = Consortium(tmp_path, test_sites=["s0", "s1"])
    nodes = sites.nodes(X, Y)
    for node in nodes:
        node.options["eval_set"] = X, Y
    lying = sites.other_study(test_sites=["s0", "s1", "s2"], sites={})
    strategy = FedSVM(
        method="sums", secure_aggregation=True, study=lying, n_landmarks=8
    )
    run(strategy, nodes)
    assert strategy.report_.metrics is None
    assert "2 site(s) with test rows" in strategy.report_.failed_sites["s0"]
    header, query = decoded_requests(nodes[0])[-1]
    assert query.group == "test"
    reply = ask(nodes[0].svm_client(), without_masks(header, query))
    assert "only masked sums" in str(reply["refusal"])


def test_the_server_cannot_leave_sites_out_of_a_total(exact):
    moments = class_moments(scaled_by(1, 1, 1, 1))
    assert exact.total(exact.ask_all(moments), moments)["counts"].sum() == len(Y)
    # With so small a gamma the kernel is 1, and its sums count the rows.
    kernel_sums = KernelSums(
        CLASSES,
        False,
        moments.scaling,
        bound=1e3,
        params=replace(exact.query.objective.params, kernel="rbf"),
        gammas=np.array([1e-12]),
        points=np.zeros((2, 4)),
        sizes=np.array([1, 1]),
    )
    total = exact.total(exact.ask_all(kernel_sums), kernel_sums)
    assert total["kernel_sums"][0] == pytest.approx(np.bincount(Y), abs=0.5)


def test_one_sum_beyond_its_bound_turns_the_others_to_noise(exact):
    def total_words(scaling):
        replies = exact.ask_all(class_moments(scaling))
        return np.sum([reply["masked"] for reply in replies], axis=0)

    honest = total_words(scaled_by(1, 1, 1, 1))
    words = total_words(scaled_by(1e-3, 1, 1, 1))
    assert honest[-1] == 0 < words[-1] <= 4  # the sites that were out of range
    assert len(np.unique(words[:-2] >> np.uint64(32))) == len(words) - 2
    assert not (words[:-2] == honest[:-2]).any()


def test_a_failure_on_the_rows_is_masked_too(exact):
    too_narrow = class_moments(scaled_by(1, 1, 1))
    replies = exact.ask_all(too_narrow)
    assert all("refusal" not in reply for reply in replies)
    with pytest.raises(WrongTotalError, match=r"4 site.*failed"):
        exact.total(replies, too_narrow)


def test_a_site_that_lacks_its_listed_test_rows_gives_no_zeros(tmp_path):
    sites = Consortium(tmp_path, test_sites=["s0", "s1", "s2"])
    nodes = sites.nodes(X, Y)
    nodes[0].options["eval_set"] = X, Y
    strategy = FedSVM(method="sums", secure_aggregation=True, study=sites.study)
    strategy._only_score(FederatedSVC().fit(X, Y).model_)
    run(strategy, nodes)
    assert strategy.report_.metrics is None
    assert "no test rows" in strategy.report_.failed_sites["s1"]


def test_the_tag_of_the_data_does_not_show_whether_a_mark_occurs(exact):
    header, invitation = decoded_requests(exact.nodes[0])[0]
    tags = set()
    for mark in ("63", "64", "64"):
        exact.nodes[0].options["run_config"] = {"missing": mark}
        reply = ask(exact.nodes[0].svm_client(), encode_request(header, invitation))
        tags.add(str(reply["data_tag"]))
    assert len(tags) == 2


def test_the_tags_of_two_runs_cannot_be_compared(tmp_path):
    runs = [RunInProgress(tmp_path, n_rounds=1) for _ in "ab"]
    tags = {str(started.nodes[0].replies()[0]["data_tag"]) for started in runs}
    assert len(tags) == 2


def summed(sites, nodes):
    strategy = FedSVM(SVC(kernel="linear"), method="sums", study=sites.study)
    run(strategy, nodes)
    return strategy.report_


def changed(sites, rows, shift=0.0):
    """Return the sites, of which the first has only some rows, one of them moved."""
    nodes = sites.nodes(X, Y)
    nodes[0].X, nodes[0].y = nodes[0].X[rows].copy(), nodes[0].y[rows]
    nodes[0].X[0] += shift
    return nodes


@pytest.mark.parametrize(
    ("rows", "shift"),
    [(slice(1, None), 0), (slice(4, None), 0), (slice(None), 1)],
    ids=["one withdrew", "four withdrew", "one was corrected"],
)
def test_a_slightly_changed_table_needs_the_operators_consent(
    rows, shift, tmp_path, caplog
):
    sites = Consortium(tmp_path)
    summed(sites, sites.nodes(X, Y))
    nodes = changed(sites, rows, shift)
    with pytest.raises(WrongTotalError, match=r"1 site.*changed by a few rows"):
        summed(sites, nodes)
    assert not any("refusal" in reply for reply in nodes[0].replies())
    record = tmp_path / "s0.tables"
    assert f"to accept that, delete {record}" in caplog.text
    record.unlink()
    assert summed(sites, changed(sites, rows, shift)).converged


def test_a_table_is_compared_with_every_earlier_one(tmp_path):
    sites = Consortium(tmp_path)
    for n_gone in (0, 5, 10, 0):
        assert summed(sites, changed(sites, slice(n_gone, None))).n_rows == 240 - n_gone
    assert summed(sites, sites.nodes(X[:, :3], Y)).n_rows == 240
    with pytest.raises(WrongTotalError):
        summed(sites, changed(sites, slice(11, None)))


def test_slightly_changed_test_rows_are_not_scored_again(tmp_path):
    sites = Consortium(tmp_path, test_sites=["s0", "s1", "s2"])
    nodes = sites.nodes(X, Y)
    for node in nodes:
        node.options["eval_set"] = X, Y
    assert summed(sites, nodes).n_test_rows == 3 * len(Y)
    nodes[0].options["eval_set"] = X[1:], Y[1:]
    report = summed(sites, nodes)
    assert (report.converged, report.metrics) == (True, None)
    assert "test rows were not scored. The sums of 1 site(s)" in str(report)


def test_a_refusal_while_preparing_rows_names_no_site(tmp_path):
    sites = Consortium(tmp_path)
    frame = pd.DataFrame(X, columns=list("abcd")).assign(ward=X[:, 0])
    nodes = sites.nodes(frame, Y)
    strategy = FedSVM(method="sums", study=sites.study, preprocess=True)
    nodes[0].X = nodes[0].X.assign(a=[np.nan, *nodes[0].X.a[1:]])
    run(strategy, nodes, 4)
    header, query = decoded_requests(nodes[0])[-1]
    no_imputing = replace(header.preprocessor, imputes=False)
    request = encode_request(replace(header, preprocessor=no_imputing), query)
    assert set(ask(nodes[0].svm_client(), request)) == {"masked", "masked_wide"}

    nodes = sites.nodes(frame, Y)
    nodes[1].X = nodes[1].X.assign(ward=np.where(nodes[1].X.ward > 0, "north", "south"))
    (tmp_path / "s0.tables").unlink()
    (tmp_path / "s1.tables").unlink()
    with pytest.raises(WrongTotalError, match=r"1 site.*\[categories\]"):
        run(strategy, nodes)


def test_the_server_cannot_bisect_a_capped_sites_size(exact):
    exact.nodes[0].options["policy"] = exact.sites.policy(
        "s0", allow_sums=False, allow_raw_rows=True, max_row_share=0.1
    )
    moments = class_moments(scaled_by(1, 1, 1, 1))
    # These sums are worth 4.5 of the 6 rows that the cap allows.
    replies = exact.ask_all(moments, in_sums=1e6, disclosed=np.arange(60))
    assert exact.total(replies, moments)["counts"].sum() == len(Y)
    replies = exact.ask_all(moments)
    assert all("refusal" not in reply for reply in replies)
    with pytest.raises(WrongTotalError, match=r"1 site.*max_row_share"):
        exact.total(replies, moments)


def test_no_model_may_leave_out_a_site(exact):
    [trials] = exact.query.trials
    without_first = replace(trials, held_out_sites=np.array([0]))
    for reply in exact.ask_all(replace(exact.query, trials=[without_first])):
        assert "no figure about itself alone" in str(reply["refusal"])


def test_a_state_that_was_not_saved_gives_no_second_reply(exact):
    """Flower saves the state after the reply has left, so a kill can undo it."""
    node = exact.nodes[0]
    moments = class_moments(scaled_by(1, 1, 1, 1))
    saved = deepcopy(node.state)
    assert "masked" in exact.ask(query=moments)
    node.state = saved
    # With the same rows, its operator now lets fewer of them count.
    node.options["policy"] = exact.sites.policy(
        "s0", allow_sums=False, allow_raw_rows=True, max_row_share=0.01
    )
    assert "its sums differ" in str(exact.ask(query=moments)["refusal"])


def test_a_record_that_was_cut_short_does_no_harm(exact):
    for name in ("s0.replies", "s0.tables"):
        with (exact.sites.folder / name).open("a") as file:
            file.write("\ntraining 0a 1b 5")
    assert "masked" in exact.ask(arrays={"nonce": 1})
    assert exact.total(exact.ask_all(exact.query))


def dealt_folds(folder, seed, monkeypatch):
    """Return, by a site's number of cases, their folds in each request of a run."""
    folder.mkdir()
    sites = Consortium(folder, seed=seed)
    nodes = sites.nodes(X, Y)
    for node, n_cases in zip(nodes, (6, 9, 7), strict=True):
        node.y = (np.arange(len(node.y)) < n_cases).astype(int)
    dealt = defaultdict(set)

    def recording(codes, *arguments):
        folds = assign_folds(codes, *arguments)
        dealt[np.sum(codes == 1)].add(tuple(folds[codes == 1]))
        return folds

    monkeypatch.setattr("flwr_svm._federation.local.assign_folds", recording)
    options = {"method": "sums", "study": sites.study, "validation": "cv"}
    for n_rounds in (5, None):  # The second run resumes.
        strategy = FedSVM(SVC(kernel="linear"), checkpoint=folder / "c.npz", **options)
        run(strategy, nodes, n_rounds)
    return dealt


def test_few_cases_are_dealt_over_all_folds_from_a_secret_offset(tmp_path, monkeypatch):
    dealt = dealt_folds(tmp_path / "a", 0, monkeypatch)
    assert sorted(dealt) == [6, 7, 9]
    for [folds] in dealt.values():  # the same in every request
        assert set(np.bincount(folds, minlength=5)) == {1, 2}
    # The server knows the sites' names and ranks, which are the same here.
    assert dealt_folds(tmp_path / "b", 1, monkeypatch) != dealt


def ledger_of(started):
    return Ledger(str(started.sites.folder / "s0.ledger"), {})


def test_new_masks_get_new_noise_which_is_charged(noisy):
    before, cost = ledger_of(noisy).spent(), noisy.header.costs.sum()
    assert (
        noisy.ask()["masked"].tobytes()
        == noisy.nodes[0].replies()[-1]["masked"].tobytes()
    )
    assert ledger_of(noisy).spent() == before
    assert "masked" in noisy.ask(masks=noisy.listing(0, 1, 2))
    assert ledger_of(noisy).spent() == pytest.approx(before + cost)


def test_a_crash_after_the_ledger_costs_nothing_twice(noisy, monkeypatch):
    lost = []
    with monkeypatch.context() as patch:
        patch.setattr(site, "logged", lambda reply, _: lost.append(reply) or 1 / 0)
        with pytest.raises(ZeroDivisionError):
            noisy.ask(arrays={"nonce": 1})
    before = ledger_of(noisy).spent()
    assert (
        noisy.ask(arrays={"nonce": 1})["masked"].tobytes()
        == lost[0].message["masked"].tobytes()
    )
    assert ledger_of(noisy).spent() == before


def test_the_totals_noise_has_the_claimed_variance(tmp_path):
    noisy, size = RunInProgress(tmp_path, is_private=True, n_rounds=5), 5000
    # With a basis of zeros every true sum is zero, and the total is all noise.
    assert isinstance(noisy.query, NoisyGradient)
    projection = replace(noisy.query.projection, basis=np.zeros((5, size)))
    query = replace(noisy.query, projection=projection, W=np.zeros((size, 2)))
    replies = noisy.ask_all(query, costs=np.array([0.25]))
    noise = noisy.total(replies, query)["residuals"]
    # Any three of the four sites make up the variance of 4. Seven deviations wide.
    assert noise.var() == pytest.approx(4 * 4 / 3, rel=0.1)


@given(st.lists(st.floats(-1e30, 1e30), min_size=3, max_size=9), st.integers(0, 2**32))
def test_integers_add_up_exactly_under_any_masks(values, seed):
    n, bound = len(values), max(map(abs, values))
    spec = {
        "a": Counts(()),
        "b": Reals((), bound),
        "c": Fractions(()),
        "d": Reals(()),
    }
    total, rng = Integers(spec), np.random.default_rng(seed)
    streams = [rng.bytes(total.n_bytes) for _ in values]
    for index, value in enumerate(map(np.array, values)):
        own = Integers.encode(
            spec, dict.fromkeys("bcd", value) | {"a": np.array(index)}, n
        )
        own.add_stream(streams[index], subtract=False)
        own.add_stream(streams[index - 1], subtract=True)
        total.add_message(own.to_message())
    found, exact = total.decode(n), sum(map(Fraction, values))
    assert found["a"] == sum(range(n))
    assert abs(found["b"] - float(exact)) <= 1e-14 * bound + 1e-200
    assert abs(found["c"].item() - exact) < Fraction(n, 2**256)
    assert found["d"] == float(found["c"].item())
