"""What must not leave a site: rows by way of sums, cells in errors, lone counts."""

import json
import logging
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from flwr.app import RecordDict
from helpers import OPEN, RAW_ROWS, Node, ask, blobs, nodes_of, run
from sklearn.svm import SVC
from tables import patients

from flwr_svm import FederatedSVC, FedSVM, SitePolicy, SVMClient
from flwr_svm._federation.request import (
    decode_request,
    encode_request,
)

X, Y = blobs(600)
CAPPED = SitePolicy(allow_raw_rows=True, max_row_share=0.5)
SUMS_ONLY = SitePolicy(allow_sums=True)


@pytest.mark.parametrize("options", [{"method": "sums"}, {"tune": {"C": [1, 10]}}])
def test_sums_count_against_a_cap_unless_they_are_allowed(options):
    with pytest.raises(ValueError, match=r"max_row_share=0\.5.*must set allow_sums"):
        FederatedSVC(policy=CAPPED, **options).fit(X, Y)
    for policy in (
        SitePolicy(allow_raw_rows=True),
        SitePolicy(allow_raw_rows=True, allow_sums=True, max_row_share=0.9),
    ):
        clf = FederatedSVC(policy=policy, n_sites=2, random_state=0, **options)
        assert clf.fit(X, Y).score(X, Y) > 0.8


@pytest.mark.parametrize("is_stateless", [False, True])
def test_a_rows_worth_of_numbers_counts_as_a_row(is_stateless):
    nodes = nodes_of(X, Y)
    nodes[0].options = {"policy": SitePolicy(allow_raw_rows=True, max_row_share=0.1)}
    if is_stateless:
        nodes[0].tamper = lambda *_: setattr(nodes[0], "state", RecordDict())
    run(FedSVM(SVC(kernel="linear", C=100), method="sums"), nodes)
    # The cap is 20 rows of 4 features: 38 moments, then 7 sums and 3 variances a step.
    assert sum("0.losses" in reply for reply in nodes[0].replies()) == 4


def test_other_preprocessing_cannot_give_counted_ids_to_new_rows():
    frame = pd.DataFrame(X, columns=list("abcd"))
    nodes = nodes_of(frame, Y, policy=CAPPED)
    run(FedSVM(), nodes, 2)
    header, query = decode_request(nodes[0].requests()[1])
    fewer = replace(header.preprocessor, features=header.preprocessor.features[:-1])
    request = encode_request(replace(header, preprocessor=fewer), query)
    reply = ask(nodes[0].svm_client(), request)
    assert "preprocessing changed" in str(reply["refusal"])


@pytest.mark.parametrize(
    ("arrays", "what"),
    [
        ({"landmarks": np.zeros((8193, 4))}, "8,193 landmarks"),
        ({"classes": np.arange(257)}, "257 classes"),
        ({"gammas": np.ones(1001)}, "1,001 candidates"),
        (
            {f"trials.{index}.held_out_folds": np.zeros(600) for index in (0, 1)},
            "1,200 candidates",
        ),
        ({"0.labels": np.arange(300)}, "300 classes"),
        ({"basis": np.zeros((5, 10_000))}, "10,000 features"),
    ],
)
@pytest.mark.parametrize("method", ["exact", "sums", "private"])
def test_an_oversized_request_is_refused_before_it_is_read(method, arrays, what):
    reply = ask(
        SVMClient(X, Y, "a", state=RecordDict(), policy=OPEN),
        arrays,
        method=method,
        purpose="training",
    )
    assert re.search(f"{what}.*the limit is", str(reply["refusal"]))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_clients_error_has_no_row_number_but_the_log_and_the_estimator_do(
    bad, caplog
):
    rows = X.copy()
    rows[417, 2] = bad
    with pytest.raises(ValueError, match="holds NaN or infinity") as caught:
        SVMClient(rows, Y, "a", policy=RAW_ROWS)
    assert "417" not in str(caught.value)
    assert "row 417" in caplog.text
    with pytest.raises(ValueError, match="row 417"):
        FederatedSVC().fit(rows, Y)


def rare_values(policy):
    frame = patients(240)
    y, frame = frame.pop("outcome"), frame.assign(lab=np.nan)
    frame.loc[0, ["ward", "lab"]] = "leprosy", 31415.0
    nodes = [Node(frame[i::2], y[i::2], f"s{i}", policy=policy) for i in range(2)]
    run(strategy := FedSVM(method="sums", preprocess=True), nodes)
    return strategy.report_, str(nodes[0].replies()[0]["summary"])


def test_a_site_that_allows_no_rows_withholds_a_lone_category_or_number():
    report, summary = rare_values(SUMS_ONLY)
    assert not re.search("leprosy|31415", summary)
    assert "north" in summary
    assert (report.n_rows, report.failed_sites) == (240, {})
    assert any(
        re.search(r"withheld categories.*s0 \(2\)", warning)
        for warning in report.warnings
    )
    assert "leprosy" in rare_values(SitePolicy(allow_raw_rows=True))[1]


def test_a_site_that_allows_no_rows_withholds_few_test_rows():
    nodes = nodes_of(X, Y, policy=SUMS_ONLY)
    mostly_one = [*np.flatnonzero(Y == 1)[:9], np.flatnonzero(Y == 0)[0]]
    nodes[0].options["eval_set"] = X[:1], Y[:1]
    nodes[1].options["eval_set"] = X[mostly_one], Y[mostly_one]
    run(strategy := FedSVM(method="sums"), nodes)
    report = strategy.report_
    assert not nodes[0].evaluations
    assert (np.sum(report.confusion["counts"]), report.failed_sites) == (9, {})
    assert any(
        re.search(r"test rows.*s0 \(1\), s1 \(1\)", warning)
        for warning in report.warnings
    )


def test_every_reply_is_logged_with_all_that_it_holds(tmp_path):
    log = tmp_path / "sent.jsonl"
    nodes = nodes_of(X.copy(), Y, eval_set=(X, Y))
    nodes[0].options["policy"] = SitePolicy(allow_sums=True, send_log=log)
    run(FedSVM(), nodes)
    refusals = list(map(json.loads, log.read_text().splitlines()))
    assert [entry["refusal"] for entry in refusals] == [
        str(reply["refusal"]) for reply in nodes[0].replies()
    ]

    log.unlink()
    run(FedSVM(method="sums"), nodes)
    scores = json.loads(log.read_text().splitlines()[-1])
    [(_, result)] = nodes[0].evaluations.values()
    nodes[0].tamper = lambda number, _: number == 4 and nodes[0].X.fill(0)
    with pytest.raises(ValueError, match="other data"):
        run(FedSVM(method="sums"), nodes)
    changed = json.loads(log.read_text().splitlines()[-1])
    assert (scores["loss"], scores["num_examples"]) == (result.loss, 600)
    assert scores["metrics"]["accuracy"] == result.metrics["accuracy"]
    assert "changed" in changed["arrays"]
    assert log.stat().st_mode & 0o077 == 0


def test_a_site_logs_its_policy_with_the_limits_that_it_lacks(caplog):
    with caplog.at_level(logging.INFO, "flwr.svm"):
        run(FedSVM(), nodes_of(X, Y, policy=SitePolicy(allow_raw_rows=True)))
    [line] = [
        text for text in caplog.messages if text.startswith("Site 's0' has the policy")
    ]
    assert "allow_raw_rows=True, allow_sums=False" in line
    assert "max_row_share=1.0" in line
