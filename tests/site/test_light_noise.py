"""The light noise on the sums of "sums" and of its search."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import OPEN, Node, blobs, decoded_requests, nodes_of, run
from masks import Consortium
from scipy.stats import kstest
from sklearn.svm import SVC, SVR, OneClassSVM

from flwr_svm import FedSVM, Tuning
from flwr_svm._algorithms.sums import batch, class_sums
from flwr_svm._algorithms.sums.class_sums import ClassMoments, KernelSums
from flwr_svm._algorithms.sums.gradient import LossGradient
from flwr_svm._algorithms.sums.noise import typical_weight
from flwr_svm._federation.dataset import Dataset
from flwr_svm._federation.program import federated_sum
from flwr_svm._federation.request import encode_request
from flwr_svm._protocol.message import pack
from flwr_svm._site import gate, jitter
from flwr_svm._site.light_noise import perturb
from flwr_svm._site.site import Site
from flwr_svm._utils.labels import Labels

X, Y = blobs(240)
SUMS = {"method": "sums", "n_landmarks": 150}
pytestmark = pytest.mark.filterwarnings("ignore:Not converged")


def noise_of(values=0.0, deviation=1.0, key=b"key", query=0.0):
    sums = {"sum": np.full(5000, values)}
    asked = {"coef": np.array(query)}
    return (perturb(sums, {"sum": deviation}, key, asked)["sum"] - values) / deviation


def test_the_noise_is_gaussian_and_repeats():
    assert kstest(noise_of(deviation=0.3), "norm").pvalue > 0.01
    np.testing.assert_array_equal(noise_of(query=0.1), noise_of(query=0.1 + 1e-15))


@pytest.mark.parametrize(
    "change",
    [{"values": 0.01}, {"deviation": 1.01}, {"key": b"other"}, {"query": 1e-3}],
    ids=str,
)
def test_no_draw_lies_on_two_values_or_at_two_scales(change):
    assert abs(np.corrcoef(noise_of(), noise_of(**change))[0, 1]) < 0.05


def requests_of(**options):
    nodes = nodes_of(X, Y, 2)
    run(FedSVM(max_rounds=8, **options), nodes)
    return nodes[0], decoded_requests(nodes[0])


def added_noise(node, header, query):
    """Return, for each sum, what the gate added to it."""

    def reply():
        site = Site(node.X, node.y, node.site, OPEN)
        return site.reply(pack(encode_request(header, query))).message

    noisy = reply()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(gate, "perturb", lambda sums, *_: sums)
        true = reply()
    return {name: noisy[name] - true[name] for name in true}


@pytest.mark.parametrize(
    ("options", "sigma"),
    [
        (SUMS, 0.1),
        (SUMS | {"estimator": SVR()}, 0.1),
        (SUMS | {"estimator": OneClassSVM()}, 0.1),
        (SUMS | {"estimator": SVC(class_weight={0: 1, 1: 50})}, 5),
        ({"tune": {"C": [1, 10]}}, 0.3),
        (SUMS | {"estimator": SVR(), "tune": {"gamma": [0.1, 1]}}, 0.3),
    ],
    ids=["SVC", "SVR", "novelty", "class weights", "Fourier search", "SVR search"],
)
def test_every_real_sum_of_a_gradient_has_its_noise(options, sigma):
    node, requests = requests_of(**options)
    header, query = next(pair for pair in requests if isinstance(pair[1], LossGradient))
    noise = added_noise(node, header, query)
    assert noise["0.gradients"].std() == pytest.approx(sigma, rel=0.2)
    for name, values in noise.items():
        assert values.any() == (values.dtype.kind == "f" and name != "variances"), name


def test_kernel_sums_have_noise():
    node, requests = requests_of(**SUMS)
    [request] = [pair for pair in requests if isinstance(pair[1], KernelSums)]
    noise = added_noise(node, *request)["kernel_sums"]
    assert noise.std() == pytest.approx(0.1, rel=0.1)


def test_sampled_kernel_sums_keep_their_size_and_get_more_noise(monkeypatch):
    node, requests = requests_of(**SUMS)
    [request] = [pair for pair in requests if isinstance(pair[1], KernelSums)]

    def total():
        site = Site(node.X, node.y, node.site, OPEN)
        return site.reply(pack(encode_request(*request))).message["kernel_sums"].sum()

    of_all_rows = total()
    monkeypatch.setattr(class_sums, "MAX_KERNEL_ROWS", 40)  # of about 60 a class
    assert total() == pytest.approx(of_all_rows, rel=0.15)
    noise = added_noise(node, *request)["kernel_sums"]
    assert noise.std() == pytest.approx(0.2, rel=0.1)


def test_a_request_that_magnifies_the_rows_magnifies_the_noise():
    node, requests = requests_of(method="sums", estimator=SVC(kernel="linear"))
    header, query = requests[-1]
    [trials] = query.trials
    feature_map = replace(trials.feature_map, second_moments=1e-6 * np.eye(5))
    magnified = replace(query, trials=[replace(trials, feature_map=feature_map)])
    assert np.abs(added_noise(node, header, query)["0.gradients"]).max() < 1
    assert np.abs(added_noise(node, header, magnified)["0.gradients"]).max() > 50


def test_under_masks_the_sites_share_it_and_an_empty_one_too(tmp_path, monkeypatch):
    totals = []

    def recording_sum(query):
        replies = yield from federated_sum(query)
        totals.append(replies.totals)
        return replies

    monkeypatch.setattr(batch, "federated_sum", recording_sum)
    sites = Consortium(tmp_path, 5, validators=["s4"])
    nodes = sites.nodes(X, Y)
    nodes[4].options["eval_set"] = X, Y
    nodes[4].X, nodes[4].y = X[:0], Y[:0]
    options = {"study": sites.study, "secure_aggregation": True, "max_rounds": 4}
    run(FedSVM(**SUMS, **options), nodes)
    # Any four sites' shares make up the whole variance.
    assert totals[0]["variances"][1] == pytest.approx(0.1**2 * 5 / 4)


def moments_of(rows):
    """Return the query for the moments of one site's rows, and its reply."""
    node = Node(rows, Y, "s0")
    run(FedSVM(max_rounds=4, min_available_clients=1, **SUMS), [node])
    [(header, query)] = [
        pair for pair in decoded_requests(node) if isinstance(pair[1], ClassMoments)
    ]
    site = Site(rows, Y, "s0", OPEN)
    return query, site.reply(pack(encode_request(header, query))).message


def unfolded(triangle, size):
    products = np.zeros((size, size))
    products[np.triu_indices(size)] = triangle
    return products + np.triu(products, 1).T


def unjittered(self, X, size, scale):
    return X


@pytest.mark.parametrize("is_found", [True, False])
def test_products_do_not_give_the_one_row_that_has_a_flag(is_found, monkeypatch):
    if is_found:
        monkeypatch.setattr(jitter.Jitter, "__call__", unjittered)
    rows = np.column_stack([X, np.arange(len(X)) == 7])
    query, reply = moments_of(rows)
    scaling = query.scaling
    products = unfolded(reply["products"][query.groups[Y[7]]], 5)
    guess = scaling.scale[4] * products[4]
    guess += scaling.centre[4] * reply["product_sums"][Y[7]]
    error = np.sqrt(np.mean((guess - scaling(rows)[7])[:4] ** 2))
    assert error < 1e-9 if is_found else error > 0.3


def test_jitter_keeps_the_variance_of_a_narrow_direction():
    rows = np.column_stack([X, X[:, 0] + 1e-3 * np.sin(np.arange(len(X)))])
    query, reply = moments_of(rows)
    Z = query.scaling(rows)
    variances, axes = np.linalg.eigh(Z.T @ Z)
    products = unfolded(reply["products"].sum(axis=0), 5)
    np.testing.assert_allclose(np.diag(axes.T @ products @ axes), variances, rtol=0.15)


@pytest.mark.parametrize("kind", [KernelSums, LossGradient])
@pytest.mark.parametrize(
    ("n_rows", "gamma", "is_jittered"),
    [(200, 2, True), (200, "scale", False), (4400, 2, False)],
)
def test_a_narrow_kernel_sums_a_small_table_as_jittered(
    kind, n_rows, gamma, is_jittered, monkeypatch
):
    [node, _] = nodes = nodes_of(*blobs(n_rows), 2)
    run(FedSVM(SVC(gamma=gamma), max_rounds=6, **SUMS), nodes)
    *_, request = (pair for pair in decoded_requests(node) if isinstance(pair[1], kind))
    monkeypatch.setattr(gate, "perturb", lambda sums, *_: sums)

    def sums():
        site = Site(node.X, node.y, node.site, OPEN)
        reply = site.reply(pack(encode_request(*request))).message
        return reply["kernel_sums" if kind is KernelSums else "0.gradients"]

    sent = sums()
    monkeypatch.setattr(jitter.Jitter, "__call__", unjittered)
    assert (np.linalg.norm(sent - sums()) > 0.3) == is_jittered


def test_a_site_of_one_row_jitters_it_on_the_scale_of_the_run():
    row = np.zeros((1, 2000))
    dataset = Dataset(row, Labels.of(np.zeros(1)), "")
    jittered = jitter.Jitter(dataset, None)(row, 0.2, np.full(2000, 50.0))
    assert jittered.std() == pytest.approx(10, rel=0.1)


def test_a_search_ranks_jittered_rows(monkeypatch):
    tune = Tuning({"C": [1, 10]}, scoring="roc_auc")
    node, requests = requests_of(estimator=SVC(kernel="linear"), tune=tune)
    *_, request = (pair for pair in requests if isinstance(pair[1], LossGradient))

    def histograms():
        site = Site(node.X, node.y, node.site, OPEN)
        return site.reply(pack(encode_request(*request))).message["0.counts"]

    sent = histograms()
    np.testing.assert_array_equal(histograms(), sent)
    monkeypatch.setattr(jitter.Jitter, "__call__", unjittered)
    true = histograms()
    assert sent.sum() == true.sum()
    assert np.minimum(sent, true).sum() < 0.5 * true.sum()


@pytest.mark.parametrize("n_rows", [100, 10_000])
def test_a_few_heavy_rows_do_not_stand_out_of_the_noise(n_rows):
    weights = np.where(np.arange(n_rows) < 5, 1000.0, 1.0)
    assert typical_weight(weights) >= 1000 / 4


def test_the_variance_of_the_noise_is_no_exact_statistic():
    nodes = [Node(X[i::2], 59.929 * X[i::2, 0], f"s{i}") for i in (0, 1)]
    run(FedSVM(SVR(kernel="linear"), method="sums"), nodes)
    powers = np.log2(nodes[0].replies()[-1]["variances"][:2] / 0.1**2)
    assert powers.all()
    np.testing.assert_allclose(powers, np.rint(powers))
