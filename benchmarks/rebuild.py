"""The share of rows that an honest but curious server rebuilds from an ordinary run.

Usage: python benchmarks/rebuild.py FOLDER [--no-noise] [CASE[:MODE] ...]

A CASE is a set, of which three sites get 100 rows each, or heart, with its four
hospitals. A MODE is one of sums, masked, narrow (unmasked, at C = 10 and four times the
default gamma), search and masked-search; the default is all.
The server keeps all that it is sent, and fits made-up rows to it by least squares:
those of the smallest site or, under masks, those of all. A better attack may rebuild
more. "By chance" counts the rows that lie as near to another real row. A fit takes
from seconds to several minutes.
"""

import sys
import warnings
from collections import defaultdict
from dataclasses import dataclass
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import heart, load
from equations import GradientEquations, KernelSumEquations, MomentEquations
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from flwr_svm import FederatedSVC, SitePolicy
from flwr_svm._algorithms.sums import batch, density
from flwr_svm._algorithms.sums.class_sums import ClassMoments, KernelSums
from flwr_svm._federation.program import federated_sum
from flwr_svm._federation.query import SumQuery
from flwr_svm._site import gate, jitter

NEAR = 0.05  # the root mean square error of a rebuilt row, in standard deviations
# The fit goes from coarse to fine: each floor lets in fainter directions of the sums.
FLOORS = (1e-1, 1e-2, 1e-3, 1e-4, 1e-6)
N_ITERATIONS = 300
N_STARTS = 2  # A row counts if any finds it.
N_SITES = 3
N_ROWS = 100
CASES = ["phoneme", "magic", "pendigits", "heart"]
MODES = ["sums", "masked", "narrow", "search", "masked-search"]


@dataclass
class Exchange:
    """A query, and the sums that the server read in reply."""

    query: SumQuery
    sums: dict


def sites_of(folder, case):
    """Return standardised rows, their classes and their sites, the smallest being 0."""
    if case == "heart":
        X, y, sites = heart(folder)
    else:
        sites = np.repeat(range(N_SITES), N_ROWS)
        X, _, y, _ = (part[: len(sites)] for part in load(folder, case))
    return (X - X.mean(axis=0)) / X.std(axis=0), np.unique_inverse(y)[1], sites


def recorded(X, y, sites, estimator, is_tuned, is_masked):
    """Run "sums", and return site 0's sums at each step or, under masks, the totals."""
    exchanges = []

    def recording_sum(query):
        replies = yield from federated_sum(query)
        sums = replies.totals if is_masked else replies.by_site["0"]
        exchanges.append(Exchange(query, dict(sums)))
        return replies

    clf = FederatedSVC(
        estimator, method="sums", tune=is_tuned, secure_aggregation=is_masked
    )
    with (
        patch.object(density, "federated_sum", recording_sum),
        patch.object(batch, "federated_sum", recording_sum),
    ):
        clf.fit(X, y, sites.astype(str))
    return exchanges


def equations_of(exchanges, codes):
    """Turn the sums into equations in rows of these classes."""
    equations = []
    steps = defaultdict(list)  # by phase and gamma
    folds = None
    for exchange in exchanges:
        query = exchange.query
        if isinstance(query, ClassMoments):
            own = codes * (not query.is_pooled)
            equations.append(MomentEquations(query.groups, exchange.sums, own))
        elif isinstance(query, KernelSums):
            equations += _kernel_sum_equations(exchange, codes * (not query.is_pooled))
        else:
            if folds is None:
                folds = _folds(exchange, codes)
            replies = query.split(exchange.sums)
            for trials, reply in zip(query.trials, replies, strict=True):
                key = query.objective.scoring, trials.feature_map.gamma
                steps[key].append((query.objective, trials, *reply))
    return equations + [
        _gradient_equations(own, codes, folds) for own in steps.values()
    ]


def _kernel_sum_equations(exchange, codes):
    """Return equations for each gamma and each class that has kernel sums."""
    query = exchange.query
    variance = exchange.sums["variances"][0]
    point_codes = np.repeat(range(len(query.sizes)), query.sizes)
    equations = []
    for gamma, sums in zip(query.gammas, exchange.sums["kernel_sums"], strict=True):
        for code in np.intersect1d(point_codes, codes):
            own = point_codes == code
            equations.append(
                KernelSumEquations(
                    query.points[own], gamma, codes == code, sums[own], variance
                )
            )
    return equations


def _folds(exchange, codes):
    """A search's confusion counts tell how many rows of each class each fold has."""
    folds = np.zeros(len(codes), int)
    if exchange.query.folds:
        n_folds = exchange.query.folds.n_folds
        fold_sizes = exchange.sums["0.counts"][:n_folds].sum(axis=2).T
        for code, sizes in enumerate(fold_sizes):
            folds[codes == code] = np.repeat(range(n_folds), sizes)
    return folds


def _gradient_equations(steps, codes, folds):
    """Return the equations of all the steps of all the models of one feature map."""
    objectives, trials, sums, deviations = zip(*steps, strict=True)
    held_out = np.concatenate([step.held_out_folds for step in trials])
    weights = objectives[0].class_weights[codes, None] * (folds[:, None] != held_out)
    return GradientEquations(
        trials[0].feature_map,
        codes,
        weights,
        np.concatenate([step.coef for step in trials]),
        np.concatenate([step["gradients"] for step in sums]),
        deviations[0]["gradients"] ** 2,
    )


def fitted_rows(equations, start):
    """Return the rows that best meet the equations, from one start."""

    def misfit(cells, floor):
        Z = cells.reshape(start.shape)
        parts = [equation.misfit(Z, floor) for equation in equations]
        errors, gradients = zip(*parts, strict=True)
        return sum(errors), sum(gradients).ravel()

    options = {"maxiter": N_ITERATIONS, "ftol": 0, "gtol": 0}
    cells = start.ravel()
    for floor in FLOORS:
        result = minimize(
            misfit, cells, (floor,), "L-BFGS-B", jac=True, options=options
        )
        cells = result.x
    return cells.reshape(start.shape)


def count_rebuilt(X, y, exchanges):
    """The attack knows the class sizes, and the features' means and variances."""
    rng = np.random.default_rng(0)
    equations = equations_of(exchanges, np.sort(y))
    starts = rng.normal(X.mean(axis=0), X.std(axis=0) / 2, (N_STARTS, *X.shape))
    guesses = np.vstack([fitted_rows(equations, start) for start in starts])
    return count_near(cdist(X, guesses), X.shape[1])


def count_near(distances, n_columns):
    """Count the rows of a table of distances that have a small one."""
    return int((distances.min(axis=1) < NEAR * np.sqrt(n_columns)).sum())


def measure(folder, case, mode):
    X, y, sites = sites_of(folder, case)
    is_masked = "masked" in mode
    estimator = SVC(C=10, gamma=4 / X.shape[1]) if mode == "narrow" else SVC()
    exchanges = recorded(X, y, sites, estimator, "search" in mode, is_masked)
    sizes = pd.Series(y).groupby([sites, y]).transform("size").to_numpy()
    is_seen = is_masked | (sites == 0) & (sizes >= SitePolicy().min_class_rows)
    n_rebuilt = count_rebuilt(X[is_seen], y[is_seen], exchanges)
    distances = cdist(X, X) + np.diag(np.full(len(X), np.inf))
    by_chance = count_near(distances[is_seen], X.shape[1])
    print(
        f"| {case} | {mode} | {is_seen.sum()} | {n_rebuilt} | {by_chance} |", flush=True
    )


def without_noise(self, query, sums, data):
    """Stand in for the gate's last step."""
    return sums | {"variances": np.zeros(len(query.deviations(data)))}


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    warnings.simplefilter("ignore")
    folder, *arguments = sys.argv[1:]
    if "--no-noise" in arguments:
        arguments.remove("--no-noise")
        patch.object(gate.Gate, "_perturbed", without_noise).start()
        patch.object(jitter.Jitter, "__call__", lambda self, X, size, scale: X).start()
    print("| Set | Run | Rows | Rebuilt | By chance |\n" + "|---" * 5 + "|")
    with threadpool_limits(1):
        for argument in arguments or CASES:
            case, _, mode = argument.partition(":")
            for own_mode in [mode] if mode else MODES:
                measure(folder, case, own_mode)
