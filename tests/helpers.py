"""Data, splits, and a Flower federation in memory whose wire can be read."""

import tomllib
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
from flwr.app import RecordDict
from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
from flwr.server import Server, SimpleClientManager
from flwr.server.client_proxy import ClientProxy
from sklearn.datasets import make_classification

from flwr_svm import SitePolicy, SVMClient
from flwr_svm._federation.request import decode_request
from flwr_svm._protocol.delta import apply_deltas
from flwr_svm._protocol.message import pack, unpack
from flwr_svm._simulation.splits import dirichlet_split, iid_split, one_class_split

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
APP_DEFAULTS = PROJECT["tool"]["flwr"]["app"]["config"]
# The command and the app, as pyproject.toml names them.
command_line = resolve_name(PROJECT["project"]["scripts"]["flwr-svm"])
SERVER_APP, CLIENT_APP = map(
    resolve_name, PROJECT["tool"]["flwr"]["app"]["components"].values()
)
FORMATS = ROOT / "tests" / "formats"
DATA = ROOT.parent / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="no public data sets here")

RAW_ROWS = SitePolicy(allow_raw_rows=True)
OPEN = SitePolicy(allow_raw_rows=True, max_epsilon=100, delta=1e-5, ledger=":memory:")
SPLITS = {
    "iid": lambda y, n: iid_split(len(y), n, 0),
    "skewed": lambda y, n: dirichlet_split(y, n, 0.3, 0),
    "one-class": lambda y, n: one_class_split(y, n, 0),
}


def blobs(n=300, n_classes=2, seed=0, **options):
    return make_classification(
        n,
        n_features=4,
        n_informative=3,
        n_redundant=0,
        n_classes=n_classes,
        n_clusters_per_class=1,
        random_state=seed,
        **{"flip_y": 0.05} | options,
    )


def assert_same_model(model, central, X, atol=1e-3):
    np.testing.assert_allclose(
        model.decision_function(X), central.decision_function(X), rtol=0, atol=atol
    )


class Node(ClientProxy):
    """Rebuilds its client for every message, as Flower does, and records the wire.

    `tamper(server_round, message)` may change a reply in place, or raise.
    """

    def __init__(self, X, y, site, tamper=None, cid=None, **options):
        super().__init__(cid or f"id-{site}")
        self.X, self.y, self.site, self.options = X, y, site, options
        self.tamper = tamper
        self.state = RecordDict()
        self.fits, self.evaluations = {}, {}  # round -> (request, reply)

    def svm_client(self):
        options = {"state": self.state, "policy": OPEN, "run_config": {}} | self.options
        return SVMClient(self.X, self.y, self.site, **options)

    def client(self):
        return self.svm_client().to_client()

    def fit(self, ins, timeout, group_id):
        result = self.client().fit(ins)
        if self.tamper:
            message = unpack(parameters_to_ndarrays(result.parameters))
            self.tamper(group_id, message)
            result.parameters = ndarrays_to_parameters(pack(message))
        self.fits[group_id] = (ins, result)
        return result

    def evaluate(self, ins, timeout, group_id):
        self.evaluations[group_id] = (ins, self.client().evaluate(ins))
        return self.evaluations[group_id][1]

    get_properties = get_parameters = reconnect = None

    def requests(self):
        """Return them whole, as the site read them."""
        requests, kept = [], {}
        for ins, _ in self.fits.values():
            request, kept = apply_deltas(opened(ins.parameters), kept)
            requests.append(request)
        return requests

    def replies(self):
        return [opened(result.parameters) for _, result in self.fits.values()]

    def sent_rows(self, rounds=None):
        """Find rows on the wire as an auditor would: as float matrices."""
        found = [
            array
            for number, (_, result) in self.fits.items()
            if rounds is None or number in rounds
            for array in parameters_to_ndarrays(result.parameters)
            if array.ndim == 2 and array.dtype.kind == "f"
        ]
        return [tuple(row) for array in found for row in array]


def opened(parameters):
    return unpack(parameters_to_ndarrays(parameters))


def ask(client, request=(), **changes):
    """Put a request of one's own making to a client, and return its reply by name."""
    arrays = {
        name: np.asarray(value) for name, value in (dict(request) | changes).items()
    }
    return unpack(client.fit(pack(arrays), {})[0])


def nodes_of(X, y, n_sites=3, split="iid", **options):
    sites = SPLITS[split](y, n_sites)
    return [
        Node(X[sites == i], y[sites == i], f"s{i}", **options) for i in range(n_sites)
    ]


def fails_in(rounds):
    def tamper(server_round, message):
        if server_round in rounds:
            raise ConnectionError("the line is down")

    return tamper


def run(strategy, nodes, num_rounds=None, manager=None):
    """Run Flower's own Server, and return its history."""
    manager = SimpleClientManager() if manager is None else manager
    for node in nodes:
        manager.register(node)
    server = Server(client_manager=manager, strategy=strategy)
    server.set_max_workers(1)
    return server.fit(num_rounds or strategy.num_rounds, None)[0]


def together(nodes):
    return np.vstack([n.X for n in nodes]), np.concatenate([n.y for n in nodes])


def decoded_requests(node):
    """Return the header and query of each request to a node, to fit or to evaluate."""
    exchanges = [*node.fits.items(), *node.evaluations.items()]
    decoded, kept = [], {}
    for _, (ins, _) in sorted(exchanges, key=lambda exchange: exchange[0]):
        request, kept = apply_deltas(opened(ins.parameters), kept)
        decoded.append(decode_request(request))
    return decoded
