"""The share of rows that an honest but curious server rebuilds from an ordinary run.

Usage: python benchmarks/rebuild.py FOLDER [heart | SET:ROWS ...]

SET:ROWS stands for three sites of so many rows each. The server keeps what it is sent,
and fits made-up rows to it by least squares: those of the smallest site or, under
masks, those of all. A better attack may rebuild more. "By chance" counts the smallest
site's rows that lie as near to a row of another site. Three sites of 100 rows take
minutes, and larger ones far longer.
"""

import json
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import load
from equations import KernelSums, Moments, TrialGradients
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from flwr_svm import FederatedSVC, SitePolicy
from flwr_svm._methods.search.by_sums.server import SearchBySums
from flwr_svm._methods.sums.server import Sums
from flwr_svm._protocol.delta import unpacked
from flwr_svm._protocol.message import section, unpack
from flwr_svm._site.site import Site

NEAR = 0.05  # the root mean square error of a rebuilt row, in standard deviations
# The fit goes from coarse to fine: each stage hears fainter directions of the sums.
FLOORS, N_ITERATIONS = (1e-3, 1e-5, 1e-7, 1e-9, 1e-11), 400
N_STARTS = 3  # What one finds varies threefold. A row counts if any finds it.
CASES = ["magic:100", "phoneme:100"]


@dataclass
class Exchange:
    request: dict
    sums: dict


def sites_of(folder, case):
    """Return standardised rows, their classes and their sites, the smallest being 0."""
    if case == "heart":
        paths = Path(folder, "heart").glob("*.csv")
        tables = sorted((pd.read_csv(it, na_values="?") for it in paths), key=len)
        table = pd.concat(tables)
        y = table.pop("label").to_numpy()
        X = table.fillna(table.median()).to_numpy(float)
        sites = np.repeat(range(len(tables)), list(map(len, tables)))
    else:
        name, _, n_rows = case.partition(":")
        sites = np.repeat(range(3), int(n_rows))
        X, _, y, _ = (it[: len(sites)] for it in load(folder, name))
    return (X - X.mean(axis=0)) / X.std(axis=0), np.unique_inverse(y)[1], sites


def recorded(X, y, sites, half, is_masked):
    """Run the product, and return what its `half` of the server could read."""
    exchanges, kept, reply, update = [], {}, Site.reply, half.update
    purpose = "training" if half is Sums else "tuning"

    def keep_reply(site, arrays):
        nonlocal kept
        outgoing = reply(site, arrays)
        if not is_masked and site.name == "0":
            request, kept = unpacked(unpack(arrays), kept)
            if request["purpose"] == purpose:
                exchanges.append(Exchange(request, outgoing.message))
        return outgoing

    def keep_total(server, replies):
        if is_masked:
            exchanges.append(Exchange(server.request(""), dict(replies.sums)))
        return update(server, replies)

    clf = FederatedSVC(SVC(), method="sums", secure_aggregation=is_masked)
    with (
        patch.object(Site, "reply", keep_reply),
        patch.object(half, "update", keep_total),
    ):
        clf.set_params(tune=half is SearchBySums).fit(X, y, sites.astype(str))
    return exchanges


def equations_of(exchanges, codes):
    """Turn the sums into equations in rows of these classes."""
    found, gradients = [], []
    for it in exchanges:
        if "sums" in it.sums:
            found.append(Moments(it.request, it.sums, codes))
        elif "kernel_sums" in it.sums:
            found += _kernel_sums(it, codes)
        elif "gradient" in it.sums:
            gradients.append(it)
        else:  # Later rounds of a search add little but time.
            return found + _trials(it, codes)
    request = gradients[0].request
    gamma = json.loads(str(request["params"]))["gamma"]
    coef = np.array([it.request["coef"] for it in gradients])
    sums = np.array([it.sums["gradient"] for it in gradients])
    weights = np.tile(request["class_weights"][codes, None], len(coef))
    landmarks, count = request["landmarks"], int(request.get("n_directions", 0))
    return [*found, TrialGradients(landmarks, gamma, codes, weights, coef, sums, count)]


def _kernel_sums(exchange, codes):
    request = exchange.request
    owners = np.repeat(range(len(request["sizes"])), request["sizes"])
    return [
        KernelSums(request["stand_ins"][own], gamma, codes == code, sums[own])
        for gamma, sums in zip(
            request["gammas"], exchange.sums["kernel_sums"], strict=True
        )
        for code in np.unique(owners)
        if sums[own := owners == code].any()
    ]


def _trials(exchange, codes):
    """The confusion counts tell how many rows of each class are in each fold."""
    found, request, cv = [], exchange.request, int(exchange.request["cv"])
    folds = np.empty(len(codes), int)
    for code, sizes in enumerate(exchange.sums["0.counts"][:cv].sum(axis=2).T):
        folds[codes == code] = np.repeat(range(cv), sizes)
    for index, gamma in enumerate(request["gammas"]):
        points, sums = section(request, str(index)), exchange.sums[f"{index}.gradients"]
        coef = np.concatenate([points["coef"], 0 * sums[..., :1]], axis=2)
        sums = np.concatenate([sums, -sums.sum(axis=2, keepdims=True)], axis=2)
        weights = request["class_weights"][codes, None] * (
            folds[:, None] != points["folds"]
        )
        found.append(
            TrialGradients(points["landmarks"], gamma, codes, weights, coef, sums)
        )
    return found


def fitted_rows(equations, start):
    rows = start

    def misfit(values, floor):
        parts = [it.misfit(values.reshape(start.shape), floor) for it in equations]
        return sum(it[0] for it in parts), sum(it[1] for it in parts).ravel()

    for floor in FLOORS:
        options = {"maxiter": N_ITERATIONS, "ftol": 0, "gtol": 0}
        rows = minimize(
            misfit, rows.ravel(), (floor,), "L-BFGS-B", jac=True, options=options
        ).x
    return rows.reshape(start.shape)


def count_rebuilt(X, y, exchanges):
    """The attack knows the class sizes, and the features' means and variances."""
    rng, equations = np.random.default_rng(0), equations_of(exchanges, np.sort(y))
    starts = rng.normal(X.mean(axis=0), X.std(axis=0) / 2, (N_STARTS, *X.shape))
    guesses = np.vstack([fitted_rows(equations, start) for start in starts])
    return count_near(X, guesses)


def count_near(X, others):
    return int((cdist(X, others).min(axis=1) < NEAR * np.sqrt(X.shape[1])).sum())


def measure(folder, case):
    X, y, sites = sites_of(folder, case)
    sizes = pd.Series(y).groupby([sites, y]).transform("size").to_numpy()
    is_sent, cells = sizes >= SitePolicy().min_class_rows, []
    for half in (Sums, SearchBySums):
        for is_masked in (False, True):
            exchanges = recorded(X, y, sites, half, is_masked)
            seen = is_sent & ((sites == 0) | is_masked)
            cells.append(
                f"{count_rebuilt(X[seen], y[seen], exchanges)} of {seen.sum():,}"
            )
    cells.append(str(count_near(X[sites == 0], X[sites > 0])))
    print(f"| {case} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    warnings.simplefilter("ignore")
    print("| Sites | sums | sums, masked | search | search, masked | By chance |")
    print("|---" * 6 + "|")
    with threadpool_limits(1):
        for case in sys.argv[2:] or CASES:
            measure(sys.argv[1], case)
