"""Under default settings, nothing leaves that its site did not allow."""

import numpy as np
import pandas as pd
import pytest
from flwr.app import RecordDict
from helpers import Node, ask, assert_same_model, blobs, nodes_of, run
from masks import write_study
from sklearn.svm import SVC

from flwr_svm import FederatedSVC, FedSVM, Privacy, SitePolicy, SVMClient
from flwr_svm._federation.handshake import Invitation
from flwr_svm._federation.request import (
    SET_UP,
    Header,
    encode_request,
)

X, Y = blobs(120)
BUDGET = {"epsilon": 1.0, "delta": 1e-5, "classes": [0, 1], "bounds": [-6, 6]}


@pytest.mark.parametrize(
    ("method", "line"),
    [
        ("exact", "policy=SitePolicy(allow_raw_rows=True)"),
        ("pooling", "policy=SitePolicy(allow_raw_rows=True)"),
        ("sums", "policy=SitePolicy(allow_sums=True)"),
        ("private", "policy=SitePolicy(max_epsilon="),
    ],
)
def test_a_client_without_a_policy_sends_only_the_line_to_add(method, line):
    privacy = Privacy(**BUDGET) if method == "private" else None
    nodes = nodes_of(X, Y, policy=None, eval_set=(X, Y))
    with pytest.raises(ValueError, match="No site could take part") as error:
        run(FedSVM(method=method, privacy=privacy), nodes)
    assert line in str(error.value)
    assert all(set(reply) == {"refusal"} for n in nodes for reply in n.replies())


def test_the_default_method_does_not_ignore_a_budget(tmp_path):
    study = write_study(tmp_path / "study.toml", **BUDGET)
    with pytest.raises(ValueError, match="Use method='private'"):
        FederatedSVC(study=study).fit(X, Y)
    with pytest.raises(ValueError, match="Use method='private'"):
        FedSVM(study=study)
    larger = Privacy(**BUDGET | {"epsilon": 2.0})
    with pytest.raises(ValueError, match="the study file allows 1"):
        FedSVM(method="private", privacy=larger, study=study)


@pytest.mark.parametrize("is_masked", [False, True])
def test_a_chosen_method_says_that_it_has_no_budget(is_masked, tmp_path):
    study = write_study(tmp_path / "study.toml", **BUDGET)
    options = {"method": "sums", "secure_aggregation": is_masked, "n_sites": 3}
    clf = FederatedSVC(SVC(kernel="linear"), study=study, **options).fit(X, Y)
    assert "has no differential privacy" in clf.report_.warnings[0]


def test_a_site_is_bound_by_the_budget_in_its_own_study(tmp_path):
    policy = SitePolicy(
        allow_raw_rows=True,
        max_epsilon=50,
        delta=1e-5,
        ledger=":memory:",
        study=write_study(tmp_path / "study.toml", **BUDGET),
    )
    for method in ("exact", "pooling", "sums"):
        with pytest.raises(ValueError, match="only in runs with method='private'"):
            run(FedSVM(method=method), nodes_of(X, Y, policy=policy))
    larger = FedSVM(method="private", privacy=Privacy(**BUDGET | {"epsilon": 2.0}))
    with pytest.raises(ValueError, match="more than the epsilon=1"):
        run(larger, nodes_of(X, Y, policy=policy))
    agreed = FedSVM(SVC(kernel="linear"), method="private", privacy=Privacy(**BUDGET))
    run(agreed, nodes_of(X, Y, policy=policy))
    assert (agreed.report_.epsilon, agreed.report_.failed_sites) == (1, {})

    client = SVMClient(X, Y, "a", state=RecordDict(), eval_set=(X, Y), policy=policy)
    reply = ask(
        client, encode_request(Header("private", SET_UP), Invitation(only_scores=True))
    )
    assert set(reply) == {"refusal"}
    assert "lets no unnoised sums out" in str(reply["refusal"])


@pytest.mark.parametrize("path", ["site.ledger", "data/site.ledger", "~/site.ledger"])
def test_a_ledger_needs_an_absolute_path(path):
    with pytest.raises(ValueError, match=r"absolute path.*site\.ledger"):
        SitePolicy(max_epsilon=1, delta=1e-5, ledger=path)


@pytest.mark.parametrize("method", ["exact", "pooling", "sums"])
@pytest.mark.parametrize("preprocess", [False, True])
def test_no_reply_depends_on_a_row_of_weight_zero(method, preprocess):
    weights = np.r_[0, 1 + np.arange(119) % 2]

    def replies(value, ward, label):
        frame, y = pd.DataFrame(X).add_prefix("x"), np.r_[label, Y[1:]]
        frame.loc[0, "x0"] = value
        if preprocess:
            frame["ward"] = [ward, *["north", "south", "east"] * 39, "east", "east"]
        nodes = [
            Node(frame[i::2], y[i::2], f"s{i}", sample_weight=weights[i::2])
            for i in range(2)
        ]
        estimator = SVC(kernel="linear", class_weight="balanced")
        run(FedSVM(estimator, method=method, preprocess=preprocess), nodes)
        return nodes[0].replies()

    np.testing.assert_equal(replies(1e6, "isolation", 7), replies(0.5, "north", 0))


def test_a_row_of_weight_zero_counts_as_absent():
    weights = np.arange(len(Y)) % 3
    kept, central = weights > 0, SVC(class_weight="balanced", tol=1e-6)
    clf = FederatedSVC(central).fit(X, Y, sample_weight=weights)
    assert_same_model(clf, central.fit(X[kept], Y[kept], weights[kept]), X)
    assert clf.report_.n_rows == kept.sum()
    assert set(clf.support_) == set(np.flatnonzero(kept)[central.support_])
