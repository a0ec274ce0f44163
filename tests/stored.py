"""The runs that wrote the checkpoints in tests/formats, and their sites."""

import numpy as np
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from helpers import Node
from masks import write_key, write_study
from sklearn.svm import SVC

from flwr_svm import Privacy, SitePolicy, Tuning

GRID = np.mgrid[:16, :16].reshape(2, -1).T.astype(float)  # the same on any machine
SIDE = (GRID @ [1, 0.7] > 12.55).astype(int)
WEIGHTS = np.arange(len(GRID)) // 3 % 3  # A third of each site's rows weigh nothing.

LINEAR = SVC(kernel="linear", tol=1e-6)
SUMS = {"method": "sums", "n_landmarks": 8}
PRIVATE = {
    "estimator": LINEAR,
    "method": "private",
    "privacy": Privacy(50.0, 1e-5, (0, 16), [0, 1]),
}
MASKED = {"secure_aggregation": True}
CANDIDATES = {"C": [1, 10]}

# By name: the strategy's options, and the round after which the run was stopped.
RUNS = {
    "masked": (SUMS | MASKED, 6),
    "masked-private": (PRIVATE | MASKED, 6),
    "landmarks": (SUMS, 2),
    "private": (PRIVATE, 6),
    "pooling": ({"estimator": LINEAR, "method": "pooling", "probability": True}, 2),
    "search-sums": ({"estimator": LINEAR, "tune": CANDIDATES}, 3),
    "search-exact": (
        {"estimator": LINEAR, "tune": Tuning(CANDIDATES, method="exact")},
        3,
    ),
    "weighted": ({"estimator": LINEAR}, 2),
    "masked-weighted": (SUMS | MASKED, 6),
}


def set_up(name, folder):
    """Return a run's options and its three sites, whose files go into `folder`."""
    options, _ = RUNS[name]
    sites = ["s0", "s1", "s2"]
    if "masked" in name:
        keys = [Ed25519PrivateKey.from_private_bytes(32 * bytes([i])) for i in range(3)]
        roster = {s: write_key(folder / s, k) for s, k in zip(sites, keys, strict=True)}
        study = write_study(folder / "study.toml", classes=[0, 1], sites=roster)
        options = options | {"study": study}
    nodes = []
    for index, site in enumerate(sites):
        rules = {"allow_raw_rows": True}
        if "private" in name:
            ledger = folder / f"{site}.sqlite"
            rules = {"max_epsilon": 50, "delta": 1e-5, "ledger": ledger}
        if "masked" in name:
            rules |= {"study": study, "identity_key": folder / site}
        rows = slice(index, None, 3)
        node = Node(GRID[rows], SIDE[rows], site, policy=SitePolicy(**rules))
        if "weighted" in name:
            node.options["sample_weight"] = WEIGHTS[rows]
        nodes.append(node)
    return options, nodes
