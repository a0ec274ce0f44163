"""Neither the task, nor weights, nor wide rows get round a site's policy."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import RAW_ROWS, Node, ask, blobs, command_line, nodes_of, run
from masks import Consortium, write_study
from scipy import sparse
from sklearn.datasets import dump_svmlight_file
from sklearn.svm import SVC, OneClassSVM

from flwr_svm import FedSVM, SitePolicy, SVMClient, load_model
from flwr_svm._federation.request import (
    decode_request,
    encode_request,
)

X, Y = blobs(120)
WIDE = sparse.hstack(
    [sparse.csr_array(X), sparse.csr_array((120, 19_999)), X[:, :1]], "csr"
)


def test_a_study_with_classes_is_for_classification_alone(tmp_path):
    study = write_study(tmp_path / "study.toml", classes=[0, 1])
    nodes = nodes_of(X, Y, 2, policy=SitePolicy(allow_sums=True, study=study))
    with pytest.raises(ValueError, match="takes no part in novelty detection"):
        run(FedSVM(OneClassSVM(), method="sums"), nodes)


def test_rows_of_no_weight_hide_nobody_under_masks(tmp_path):
    sites = Consortium(tmp_path)
    nodes = sites.nodes(X, Y)
    for node in nodes[1:]:
        node.options["sample_weight"] = np.zeros(40)
    with pytest.raises(ValueError, match="no training rows that it may sum"):
        run(FedSVM(method="sums", secure_aggregation=True, study=sites.study), nodes)


@pytest.mark.parametrize(
    ("rules", "options"),
    [
        ({"allow_sums": True}, {"method": "sums"}),
        ({"allow_raw_rows": True, "max_row_share": 0.9}, {"preprocess": True}),
    ],
)
def test_the_means_of_wide_columns_count_as_rows(rules, options):
    nodes = [
        Node(WIDE[i::2], Y[i::2], f"s{i}", policy=SitePolicy(**rules)) for i in (0, 1)
    ]
    with pytest.raises(ValueError, match="often one row's cell"):
        run(FedSVM(SVC(kernel="linear"), **options), nodes)


def test_a_site_refuses_a_method_that_the_task_lacks():
    run(FedSVM(method="pooling"), nodes := nodes_of(X, Y, 2))
    client = SVMClient(
        X,
        X[:, 0],
        "a",
        dp_hook=lambda X, y: X + 1,
        state=nodes[0].state,
        policy=RAW_ROWS,
    )
    header, query = decode_request(nodes[0].requests()[0])
    reply = ask(client, encode_request(replace(header, task="regression"), query))
    assert "regression has no method 'pooling'" in str(reply["refusal"])


def test_a_dropped_column_of_a_wide_file_stays_at_the_site(tmp_path):
    dump_svmlight_file(WIDE, Y, str(tmp_path / "wide.svm"), zero_based=False)
    command_line(
        ["train", f"{tmp_path}/wide.svm", "--drop", "3", "--out", str(tmp_path)]
    )
    used = load_model(tmp_path / "model.npz").support_vectors_.indices
    assert set(used) == {1, 2, 4, 20_004}
