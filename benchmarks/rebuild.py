"""The share of rows that an honest but curious server rebuilds from an ordinary run.

Usage: python benchmarks/rebuild.py FOLDER [heart | SET:ROWS ...]

SET:ROWS stands for three sites of so many rows each. The server keeps what it is sent,
and fits made-up rows to it by least squares: those of the smallest site or, under
masks, those of all. A better attack may rebuild more. "By chance" counts the smallest
site's rows that lie as near to a row of another site. Three sites of 100 rows take
minutes, and larger ones far longer.
"""

import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import load
from equations import GradientEquations, KernelSumEquations, MomentEquations
from scipy.optimize import minimize
from scipy.spatial.distance import cdist
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

from flwr_svm import FederatedSVC, SitePolicy
from flwr_svm._algorithms.sums import batch, selection
from flwr_svm._algorithms.sums.class_sums import ClassMoments, KernelSums
from flwr_svm._federation.program import federated_sum
from flwr_svm._federation.query import SumQuery

NEAR = 0.05  # the root mean square error of a rebuilt row, in standard deviations
# The fit goes from coarse to fine: each floor lets in fainter directions of the sums.
FLOORS = (1e-3, 1e-5, 1e-7, 1e-9, 1e-11)
N_ITERATIONS = 400
N_STARTS = 3  # What one finds varies threefold. A row counts if any finds it.
N_SITES = 3
CASES = ["magic:100", "phoneme:100"]


@dataclass
class Exchange:
    """A query, and the sums that the server read in reply."""

    query: SumQuery
    sums: dict


def sites_of(folder, case):
    """Return standardised rows, their classes and their sites, the smallest being 0."""
    if case == "heart":
        paths = Path(folder, "heart").glob("*.csv")
        tables = sorted((pd.read_csv(path, na_values="?") for path in paths), key=len)
        table = pd.concat(tables)
        y = table.pop("label").to_numpy()
        X = table.fillna(table.median()).to_numpy(float)
        sites = np.repeat(range(len(tables)), list(map(len, tables)))
    else:
        name, _, n_rows = case.partition(":")
        sites = np.repeat(range(N_SITES), int(n_rows))
        X, _, y, _ = (part[: len(sites)] for part in load(folder, name))
    return (X - X.mean(axis=0)) / X.std(axis=0), np.unique_inverse(y)[1], sites


def recorded(X, y, sites, is_tuned, is_masked):
    """Run "sums", and return site 0's sums at each step or, under masks, the totals."""
    exchanges = []

    def recording_sum(query):
        replies = yield from federated_sum(query)
        sums = replies.totals if is_masked else replies.by_site["0"]
        exchanges.append(Exchange(query, dict(sums)))
        return replies

    clf = FederatedSVC(
        SVC(), method="sums", tune=is_tuned, secure_aggregation=is_masked
    )
    with (
        patch.object(selection, "federated_sum", recording_sum),
        patch.object(batch, "federated_sum", recording_sum),
    ):
        clf.fit(X, y, sites.astype(str))
    return exchanges


def equations_of(exchanges, codes):
    """Turn the sums into equations in rows of these classes."""
    equations = []
    training = []
    for exchange in exchanges:
        query = exchange.query
        if isinstance(query, ClassMoments):
            equations.append(MomentEquations(query.groups, exchange.sums, codes))
        elif isinstance(query, KernelSums):
            equations += _kernel_sum_equations(exchange, codes)
        elif query.objective.scoring:  # Later rounds of a search add little but time.
            return equations + _search_equations(exchange, codes)
        else:
            training.append(exchange)
    return [*equations, _training_equations(training, codes)]


def _kernel_sum_equations(exchange, codes):
    """Return equations for each gamma and each class that has kernel sums."""
    query = exchange.query
    point_codes = np.repeat(range(len(query.sizes)), query.sizes)
    equations = []
    for gamma, sums in zip(query.gammas, exchange.sums["kernel_sums"], strict=True):
        for code in np.unique(point_codes):
            own = point_codes == code
            if sums[own].any():
                points = query.points[own]
                equations.append(
                    KernelSumEquations(points, gamma, codes == code, sums[own])
                )
    return equations


def _training_equations(exchanges, codes):
    """Return the equations of all the steps of one model."""
    query = exchanges[0].query
    coef = np.concatenate([step.query.trials[0].coef for step in exchanges])
    sums = np.concatenate([step.sums["0.gradients"] for step in exchanges])
    weights = np.tile(query.objective.class_weights[codes, None], len(coef))
    return GradientEquations(query.trials[0].feature_map, codes, weights, coef, sums)


def _search_equations(exchange, codes):
    """Return the equations of one step of a search, for each gamma."""
    query = exchange.query
    n_folds = query.folds.n_folds
    # The confusion counts tell how many rows of each class are in each fold.
    fold_sizes = exchange.sums["0.counts"][:n_folds].sum(axis=2).T
    folds = np.empty(len(codes), int)
    for code, sizes in enumerate(fold_sizes):
        folds[codes == code] = np.repeat(range(n_folds), sizes)
    equations = []
    for index, trials in enumerate(query.trials):
        # A search leaves out the last class, which follows from the others.
        sums = exchange.sums[f"{index}.gradients"]
        coef = np.concatenate([trials.coef, np.zeros_like(sums[..., :1])], axis=2)
        sums = np.concatenate([sums, -sums.sum(axis=2, keepdims=True)], axis=2)
        is_trained_on = folds[:, None] != trials.held_out_folds
        weights = query.objective.class_weights[codes, None] * is_trained_on
        equations.append(
            GradientEquations(trials.feature_map, codes, weights, coef, sums)
        )
    return equations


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
    return count_near(X, guesses)


def count_near(X, others):
    """Count the rows of `X` that lie near one of `others`."""
    return int((cdist(X, others).min(axis=1) < NEAR * np.sqrt(X.shape[1])).sum())


def measure(folder, case):
    X, y, sites = sites_of(folder, case)
    sizes = pd.Series(y).groupby([sites, y]).transform("size").to_numpy()
    is_sent = sizes >= SitePolicy().min_class_rows
    cells = []
    for is_tuned in (False, True):
        for is_masked in (False, True):
            exchanges = recorded(X, y, sites, is_tuned, is_masked)
            is_seen = is_sent & ((sites == 0) | is_masked)
            n_rebuilt = count_rebuilt(X[is_seen], y[is_seen], exchanges)
            cells.append(f"{n_rebuilt} of {is_seen.sum():,}")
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
