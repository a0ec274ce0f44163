"""Masked runs: their results, their wire, their failures and their errors."""

import json

import dp_accounting
import numpy as np
import pandas as pd
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from flwr.app import RecordDict
from grid import grid_of
from helpers import Node, assert_same_model, blobs, fails_in, run
from masks import Consortium, write_key
from scipy import stats
from sklearn.metrics import confusion_matrix
from sklearn.svm import SVC
from tables import patients

from flwr_svm import FederatedSVC, FedSVM, Privacy, SitePolicy, SVMClient, serverapp
from flwr_svm._privacy import mechanism
from flwr_svm._privacy.accounting import affordable_cost, epsilon_of
from flwr_svm._privacy.ledger import Ledger

X, Y = blobs(240)
LINEAR = SVC(kernel="linear")
FACTS = Privacy(1.0, 1e-5, (-5, 5), [0, 1])


@pytest.fixture
def sites(tmp_path):
    return Consortium(tmp_path)


def masked(sites, estimator=LINEAR, api=FedSVM, **options):
    options = {"method": "sums", "study": sites.study, "wait_timeout": 0.01} | options
    return api(estimator, secure_aggregation=True, rejoin_timeout=0, **options)


def private(sites, **options):
    return masked(sites, method="private", privacy=FACTS, **options)


def unbroken_model(sites):
    run(strategy := masked(sites), sites.nodes(X, Y))
    return strategy.model_


@pytest.mark.parametrize("offset", [0, 1e9])
@pytest.mark.parametrize(
    "options",
    [
        {"estimator": LINEAR},
        {"estimator": SVC(class_weight="balanced")},
        {"estimator": LINEAR, "tune": {"C": [0.01, 1]}},
    ],
    ids=["linear", "rbf", "tuned"],
)
def test_masks_change_nothing_and_add_two_rounds(options, offset, exact_sums):
    plain, hidden = (
        FederatedSVC(
            method="sums", secure_aggregation=is_masked, random_state=0, **options
        )
        for is_masked in (False, True)
    )
    hidden.fit(X + offset, Y)
    if options["estimator"].kernel == "linear":
        plain.fit(X + offset, Y)
        assert_same_model(hidden, plain, X + offset, atol=1e-4)
        assert hidden.report_.rounds == plain.report_.rounds + 2
    assert hidden.score(X + offset, Y) > 0.85
    report = hidden.report_
    assert (report.n_rows, report.secure_aggregation.n_sites) == (len(Y), 5)
    assert {site.n_rows for site in report.per_site.values()} == {None}
    assert "totals over 5 sites, even if 1 of them" in str(report)


def test_preprocessing_under_masks_is_the_unmasked_one(exact_sums):
    table = patients(300)
    y = table.pop("outcome")
    plain, hidden = (
        FederatedSVC(
            LINEAR,
            method="sums",
            preprocess=True,
            secure_aggregation=is_masked,
            random_state=0,
        ).fit(table, y)
        for is_masked in (False, True)
    )
    assert_same_model(hidden, plain, table, atol=1e-4)


@pytest.mark.parametrize("api", ["strategy", "message"])
def test_real_keys_with_either_api_and_scores_as_one_total(api, tmp_path):
    sites = Consortium(tmp_path, 4, test_sites=["s0", "s1", "s2"])
    nodes, (T, truth) = sites.nodes(X, Y), blobs(90, seed=1)
    for index, node in enumerate(nodes):  # The last is not listed, and so adds nothing.
        node.options["eval_set"] = T[index % 3 :: 3], truth[index % 3 :: 3]
    if api == "strategy":
        run(strategy := masked(sites), nodes)
    else:
        (strategy := masked(sites, api=serverapp.FedSVM)).start(grid_of(nodes))
    report = strategy.report_
    expected = confusion_matrix(truth, strategy.model_.predict(T))
    assert report.confusion["counts"] == expected.tolist()
    assert report.secure_aggregation.masked == ["set-up", "training", "scores"]
    assert [site.metrics for site in report.per_site.values()] == [None] * 4


@pytest.mark.filterwarnings("ignore:Not converged at max_rounds=3")
def test_the_wire_holds_only_uniform_words_and_the_same_for_any_data(tmp_path):
    sites = Consortium(tmp_path, test_sites=["s0", "s1", "s2"])
    nodes = sites.nodes(X, Y)
    nodes[0].X, nodes[0].y = X[Y == 0][:9], Y[Y == 0][:9]
    for node in nodes:
        node.options["eval_set"] = node.X[:3], node.y[:3]
    run(masked(sites, SVC(), tune={"C": [1, 10]}, max_rounds=3), nodes)
    outlines = []
    for node in nodes:
        first, *later = node.replies()
        assert not any(first[name].any() for name in ("counts", "mean", "variance"))
        assert (first["classes"].size, "checksum" in first) == (0, False)
        names = {name for reply in later for name in reply}
        assert names == {"masked", "masked_wide", "request_id", "keeps"}
        words = np.concatenate(
            [reply[k].ravel() for reply in later for k in ("masked", "masked_wide")]
        )
        assert words.dtype == np.uint64
        # The masks cannot be seeded, so chance fails this once in a billion runs.
        ones = np.unpackbits(words.view(np.uint8)).reshape(-1, 64).sum(axis=0)
        squares = ((ones - len(words) / 2) ** 2 / (len(words) / 4)).sum()
        assert stats.chi2.sf(squares, 64) > 1e-9
        results = [
            result for _, result in (*node.fits.values(), *node.evaluations.values())
        ]
        assert node.evaluations
        assert {result.num_examples for result in results} == {1}
        assert not any(
            result.loss or "accuracy" in result.metrics
            for _, result in node.evaluations.values()
        )
        outlines.append([reply["masked"].shape for reply in later])
    assert outlines[0] == outlines[1] == outlines[2]


def test_unlisted_values_are_counted_only_in_total(tmp_path):
    sites = Consortium(tmp_path, categories={"ward": ["north", "south", "west"]})
    table = pd.DataFrame(
        {"a": X[:, 0], "ward": np.where(X[:, 1] > 0, "north", "south")}
    )
    table.loc[:6, "ward"], y = "east", np.where(np.arange(len(Y)) >= 236, 7, Y)
    nodes = [
        Node(
            table[i::3],
            y[i::3],
            f"s{i}",
            policy=sites.policy(f"s{i}", min_class_rows=1),
        )
        for i in range(3)
    ]
    with pytest.raises(ValueError, match=r"4 row\(s\) have a label.*7 cell\(s\)"):
        run(masked(sites, preprocess=True), nodes)
    assert not any("east" in str(node.replies()) for node in nodes)


def forgets_in(node, server_round):
    def tamper(now, message):
        if now == server_round:
            node.state = RecordDict()

    node.tamper = tamper


@pytest.mark.parametrize("server_round", [1, 2, 4])
def test_a_site_that_loses_its_state_sends_a_new_key(sites, server_round):
    nodes = sites.nodes(X, Y)
    forgets_in(nodes[1], server_round)
    run(strategy := masked(sites), nodes)
    assert_same_model(strategy.model_, unbroken_model(sites), X, atol=1e-9)
    assert (
        len({str(reply["key"]) for reply in nodes[1].replies() if "key" in reply}) == 2
    )


def test_a_lost_reply_is_sent_again_byte_for_byte(sites):
    nodes, sent = sites.nodes(X, Y), {}

    def tamper(now, message):
        sent[now] = message
        fails_in([4])(now, message)

    nodes[0].tamper = tamper
    run(strategy := masked(sites), nodes)
    assert sent[4]["masked"].tobytes() == sent[5]["masked"].tobytes()
    assert_same_model(strategy.model_, unbroken_model(sites), X, atol=1e-9)


def test_without_noise_a_run_stops_for_an_absent_site_and_resumes(sites, tmp_path):
    nodes, checkpoint = sites.nodes(X, Y), tmp_path / "checkpoint.npz"
    nodes[2].tamper = fails_in(range(5, 99))
    with pytest.raises(ValueError, match=r"stopped without \['s2'\].*resumes"):
        run(masked(sites, checkpoint=checkpoint), nodes)
    secret = nodes[0].state["flwr-svm"]["masks.secret"].numpy().tobytes()
    assert secret not in checkpoint.read_bytes()
    with pytest.raises(ValueError, match="secure_aggregation=True"):
        FedSVM(LINEAR, method="sums", secure_aggregation=False, checkpoint=checkpoint)
    with pytest.raises(ValueError, match="'s0' has other data"):
        run(masked(sites, checkpoint=checkpoint), sites.nodes(X + (X > 2), Y))
    run(strategy := masked(sites, checkpoint=checkpoint), sites.nodes(X, Y))
    assert_same_model(strategy.model_, unbroken_model(sites), X, atol=1e-9)
    assert strategy.report_.n_rows == len(Y)


def spent(sites, site, **options):
    return Ledger(str(sites.folder / f"{site}.ledger"), {}).spent(**options)


def test_a_second_accountant_agrees_with_the_ledger(tmp_path, monkeypatch):
    sites, scales, sample = (
        Consortium(tmp_path, 4),
        [],
        mechanism._add_discrete_gaussian,
    )
    monkeypatch.setattr(
        mechanism,
        "_add_discrete_gaussian",
        lambda v, s: scales.append(s) or sample(v, s),
    )
    run(strategy := private(sites), sites.nodes(X, Y, is_private=True))
    assert strategy.report_.rounds == 14
    # One site's draws, over sensitivities of 1, √d, 1 and √d / 2 and then 1.
    own = [*scales[:3], *scales[12::4]] / np.array([1, 2, *[1] * 13]) * mechanism.GRID
    for n_honest, if_masks_fail, epsilon in ((3, False, 1), (1, True, 1.83)):
        accountant = dp_accounting.pld.PLDAccountant()
        for deviation in own * np.sqrt(n_honest) / mechanism.ROUNDING:
            accountant.compose(dp_accounting.GaussianDpEvent(deviation))
        recorded = epsilon_of(spent(sites, "s0", if_masks_fail=if_masks_fail), 1e-5)
        assert recorded == pytest.approx(accountant.get_epsilon(1e-5), rel=1e-3)
        assert recorded == pytest.approx(epsilon, abs=0.01)


@pytest.mark.parametrize("event", ["drops out", "forgets", "resumes", "drops out last"])
def test_with_noise_a_lost_step_is_paid_for_within_epsilon(event, tmp_path):
    sites, checkpoint = Consortium(tmp_path, 4), tmp_path / "checkpoint.npz"
    nodes = sites.nodes(X, Y, is_private=True)
    if event == "forgets":
        forgets_in(nodes[3], 6)
    elif event == "resumes":
        nodes[3].tamper = fails_in([6])
        run(private(sites, checkpoint=checkpoint), nodes, 6)
        nodes = sites.nodes(X, Y, is_private=True)
    else:
        nodes[3].tamper = fails_in(range(14 if "last" in event else 6, 99))
    run(strategy := private(sites, checkpoint=checkpoint), nodes)
    report = strategy.report_
    assert spent(sites, "s0") == pytest.approx(affordable_cost(1, 1e-5), rel=1e-6)
    assert spent(sites, "s0") <= affordable_cost(1, 1e-5)
    assert (report.epsilon, "paid for but lost" in str(report)) == (1, True)
    assert report.secure_aggregation.n_sites == 4 - (event == "drops out")


def test_no_secret_is_in_a_log_or_a_report(sites, tmp_path, caplog):
    nodes = sites.nodes(X, Y, send_log=tmp_path / "sent.jsonl")
    with caplog.at_level("DEBUG", "flwr"):
        run(strategy := masked(sites), nodes)
    strategy.report_.save(tmp_path / "report.json")
    text = caplog.text + "".join(
        (tmp_path / name).read_text() for name in ("sent.jsonl", "report.json")
    )
    secret = nodes[0].state["flwr-svm"]["masks.secret"].numpy().tobytes()
    assert "identity_key" in text
    for hidden in (secret.hex(), (tmp_path / "s0").read_text().splitlines()[2]):
        assert hidden not in text
    entries = map(json.loads, (tmp_path / "sent.jsonl").read_text().splitlines())
    assert {entry["num_examples"] for entry in entries} == {1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "exact"}, "sends rows, which cannot be added up"),
        ({"method": "pooling"}, "sends rows, which cannot be added up"),
        ({"method": "sums", "n_sites": 2}, "2 site.*needs 3.*Add sites"),
        ({"method": "sums", "secure_aggregation": "yes"}, "True or False"),
        (
            {"method": "sums", "policy": SitePolicy(allow_sums=True, max_colluding=4)},
            "max_colluding=4 it needs 6",
        ),
    ],
)
def test_what_cannot_be_masked_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        FederatedSVC(**{"secure_aggregation": True} | options).fit(X, Y)


def test_a_value_out_of_range_is_never_trained_on():
    with pytest.raises(ValueError, match="passed their public bound"):
        FederatedSVC(method="sums", secure_aggregation=True).fit(X * 1e60, Y)


def test_the_class_list_is_required(sites):
    with pytest.raises(ValueError, match="needs a study file that lists them"):
        masked(sites, study=None)
    nodes = sites.nodes(X, Y, study=sites.other_study(classes=[]))
    with pytest.raises(ValueError, match="its study file must list the classes"):
        run(masked(sites), nodes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"test_sites": ["s1"]},
            "rosters differ.*at 's0'; .* at 's1', 's2', the server",
        ),
        ({"classes": [0, 1, 2]}, "classes are not those of its study file"),
        ({"categories": {"unused": ["a"]}}, "masks did not cancel.*same study file"),
    ],
)
def test_study_files_that_differ_are_named(sites, changes, message):
    nodes = sites.nodes(X, Y)
    nodes[0].options["policy"] = sites.policy("s0", study=sites.other_study(**changes))
    with pytest.raises(ValueError, match=message):
        run(masked(sites), nodes)


def test_a_site_without_a_key_or_with_only_a_key_stops_the_run(sites):
    nodes = sites.nodes(X, Y)
    with pytest.raises(ValueError, match="sends only masked sums"):
        run(FedSVM(method="sums"), nodes)
    nodes[0].options["policy"] = None
    with pytest.raises(
        ValueError, match=r"(?s)without \['s0'\].*must set identity_key"
    ):
        run(masked(sites), nodes)


def test_a_site_must_have_the_rows_that_the_roster_counts_on(tmp_path):
    sites = Consortium(tmp_path, test_sites=["s0", "s1", "s2"])
    with pytest.raises(ValueError, match="no test rows that it may sum, but its study"):
        run(masked(sites), sites.nodes(X, Y))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (write_key, "not the one that the roster lists"),
        (
            lambda path: write_key(path, ec.generate_private_key(ec.SECP256R1())),
            "not an Ed25519",
        ),
        (lambda path: path.write_text(write_key(path)), "not an OpenSSH private key"),
        (lambda path: path.unlink(), "cannot be read"),
        (
            lambda path: write_key(
                path, None, serialization.BestAvailableEncryption(b"x")
            ),
            "has a passphrase.*ssh-keygen -p",
        ),
    ],
)
def test_a_wrong_key_is_named(sites, spoil, message):
    spoil(sites.folder / "s0")
    with pytest.raises(ValueError, match=message):
        SVMClient(X, Y, "s0", state=RecordDict(), policy=sites.policy("s0"))


def test_another_roster_needs_the_operators_consent(tmp_path):
    sites = Consortium(tmp_path, 4)
    run(masked(sites), sites.nodes(X, Y))
    del sites.roster["s3"]
    sites.study = sites.other_study()
    with pytest.raises(ValueError, match=r"another roster.*delete the \.roster file"):
        run(masked(sites), sites.nodes(X, Y)[:3])
    for record in tmp_path.glob("*.roster"):
        record.unlink()
    run(strategy := masked(sites), sites.nodes(X, Y)[:3])
    assert strategy.report_.secure_aggregation.n_sites == 3
