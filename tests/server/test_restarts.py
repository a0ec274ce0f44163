"""Every program, resumed from each of its yields, ends with the same model."""

import shutil

import numpy as np
import pytest
from helpers import Node, blobs, nodes_of, run
from sklearn.svm import SVC, SVR, NuSVC, OneClassSVM
from stored import GRID, set_up

from flwr_svm import FedSVM, Privacy, Tuning
from flwr_svm._config.options import VALIDATIONS

X, Y = blobs(240, 3)
pytestmark = pytest.mark.filterwarnings("ignore:Not converged at max_rounds=[67]")
GRID_SEARCH = {"C": [0.01, 10], "gamma": [0.3]}
SUMS = {"method": "sums", "n_landmarks": 16, "max_rounds": 7}
PROGRAMS = {
    "exact": {"estimator": SVC(tol=1e-8)},
    "exact with nu": {"estimator": NuSVC(nu=0.3, tol=1e-8)},
    "exact regression": {"estimator": SVR(tol=1e-8)},
    "pooling": {"method": "pooling", "max_pool_size": 60},
    "sums": SUMS,
    "sums for regression": SUMS | {"estimator": SVR()},
    "linear sums to the end": {"method": "sums", "estimator": SVC(kernel="linear")},
    "sums for novelty": SUMS | {"estimator": OneClassSVM(nu=0.2)},
    "search by sums": SUMS | {"tune": Tuning(GRID_SEARCH, cv=2)},
    "search by Fourier features": {
        "estimator": SVC(tol=1e-8),
        "tune": Tuning(GRID_SEARCH, cv=2),
    },
    "search by exact": {
        "estimator": SVC(tol=1e-8),
        "tune": Tuning(GRID_SEARCH, cv=2, method="exact"),
    },
    "validation of a pool": {
        "estimator": SVC(tol=1e-8),
        "probability": True,
        "validation": "cv",
    },
    "validation by sums": SUMS | {"probability": True, "validation": VALIDATIONS},
    "private": {
        "estimator": SVC(kernel="linear"),
        "method": "private",
        "privacy": Privacy(8.0, 1e-5, (-6, 6), [0, 1, 2]),
        "probability": True,
        "max_rounds": 7,
    },
    "holdout by sums": SUMS | {"validation": "holdout"},
}


def checkpoints_of(options, nodes, folder):
    """Run to the end; return the strategy, and a copy of each round's checkpoint."""
    path = folder / "checkpoint.npz"
    copies = []

    class Copying(FedSVM):
        def aggregate_fit(self, server_round, results, failures):
            result = super().aggregate_fit(server_round, results, failures)
            if path.exists():
                copies.append(shutil.copy(path, folder / f"{server_round}.npz"))
            return result

    strategy = Copying(checkpoint=path, **options)
    run(strategy, nodes)
    return strategy, copies


def values(model, rows):
    for name in ("predict_proba", "decision_function", "predict"):
        if hasattr(model, name):
            return getattr(model, name)(rows)
    raise AssertionError("A model must predict.")


def assert_restarts_change_nothing(options, nodes, rows, folder):
    unbroken, copies = checkpoints_of(options, nodes, folder)
    expected = unbroken.report_
    n_set_up_rounds = 3 if expected.secure_aggregation else 1
    assert len(copies) >= expected.rounds - n_set_up_rounds - 1 >= 2
    for path in copies:
        resumed = FedSVM(checkpoint=path, **options)
        run(resumed, [Node(n.X, n.y, n.site, **n.options) for n in nodes])
        report = resumed.report_
        np.testing.assert_allclose(
            values(resumed.model_, rows), values(unbroken.model_, rows), atol=1e-5
        )
        assert report.status == expected.status
        assert report.warnings == expected.warnings
        assert report.tuning == expected.tuning
        assert report.epsilon == expected.epsilon
        assert report.rows_disclosed == expected.rows_disclosed
        assert report.validation.keys() == expected.validation.keys()


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_restart_at_any_yield_gives_the_same_model(name, tmp_path, noiseless):
    assert_restarts_change_nothing(PROGRAMS[name], nodes_of(X, Y), X, tmp_path)


def test_so_does_one_under_masks(tmp_path):
    options, nodes = set_up("masked", tmp_path)
    options |= {"max_rounds": 6, "probability": True}
    assert_restarts_change_nothing(options, nodes, GRID, tmp_path)
