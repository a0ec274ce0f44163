"""The repository as a Flower app."""

import json
import subprocess
import sys

import numpy as np
import pytest
from flower_servers import Servers
from helpers import APP_DEFAULTS, ROOT, assert_same_model
from sklearn.svm import SVC, NuSVC

from flwr_svm import load_model
from flwr_svm._app.config import options_from
from flwr_svm._app.server_app import strategy_from
from flwr_svm._app.task import load_site_rows, load_test_rows


def estimator_from(config):
    return options_from(config, preprocess=False).estimator


@pytest.mark.simulation
def test_flwr_run_trains_breast_cancer_on_the_simulation_engine(tmp_path):
    changes = {"dataset": "breast-cancer", "split": "dirichlet", "tol": 1e-6, "C": 5}
    overrides = changes | {"out-dir": str(tmp_path / "out")}
    nodes = "num-supernodes=4 client-resources-num-cpus=1"
    with Servers(tmp_path) as servers:
        servers.start_superlink("--insecure", "--simulation")
        print(*servers.run(ROOT, overrides, "--federation-config", nodes))
    config = APP_DEFAULTS | changes
    parts = [load_site_rows(config, index, 4)[:2] for index in range(4)]
    central = SVC(C=5, tol=1e-6).fit(*map(np.concatenate, zip(*parts, strict=True)))
    T, truth = load_test_rows(config)
    assert_same_model(load_model(tmp_path / "out" / "model.npz"), central, T)
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert (report["certified"], len(report["per_site"])) == (True, 4)
    assert report["metrics"]["accuracy"] == pytest.approx(central.score(T, truth))


@pytest.mark.parametrize("split", ["iid", "dirichlet", "one-class"])
@pytest.mark.parametrize(
    ("dataset", "n_rows"),
    [("tutorial", 8000), ("breast-cancer", 455), ("digits", 1437)],
)
def test_splits_assign_every_row_once(dataset, n_rows, split):
    config = APP_DEFAULTS | {"dataset": dataset, "split": split}
    parts = [load_site_rows(config, index, 20)[:2] for index in range(20)]
    assert len(np.unique(np.vstack([X for X, _ in parts]), axis=0)) == n_rows
    assert sum(len(y) for _, y in parts) == n_rows
    if split == "one-class":
        assert all(len(set(y)) == 1 for _, y in parts)


def test_run_config_sets_the_estimator():
    assert estimator_from(APP_DEFAULTS).get_params() == SVC().get_params()
    changes = {"estimator": "NuSVC", "nu": 0.2, "kernel": "poly", "gamma": 0.5}
    changes["max-iter"] = 900
    expected = NuSVC(nu=0.2, kernel="poly", gamma=0.5, max_iter=900)
    assert estimator_from(APP_DEFAULTS | changes).get_params() == expected.get_params()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("dataset", "iris"),
        ("split", "skew"),
        ("estimator", "svc"),
        ("C", "1"),
        ("min-sites", 0),
        ("fraction-fit", "all"),
        ("method", "fast"),
        ("noise-sensitivity", 1.0),
    ],
)
def test_bad_run_config_stops_the_server_before_the_run(key, value):
    with pytest.raises(ValueError, match=key):
        strategy_from(APP_DEFAULTS | {key: value})


def test_help_imports_no_slow_library():
    code = (
        "import sys; from flwr_svm._cli.parser import make_parser; "
        "make_parser().format_help(); "
        "sys.exit(bool({'numpy', 'pydantic', 'sklearn'} & set(sys.modules)))"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


def test_predicting_and_training_in_process_never_import_flower():
    code = "import sys; from flwr_svm import FederatedSVC, load_model; "
    subprocess.run(
        [sys.executable, "-c", code + "sys.exit('flwr' in sys.modules)"], check=True
    )


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"nu": 0.2}, NuSVC(nu=0.2)),
        ({"estimator": "NuSVC"}, NuSVC()),
        ({"C": 3}, SVC(C=3)),
    ],
)
def test_nu_alone_chooses_its_estimator(changes, expected):
    assert repr(estimator_from(APP_DEFAULTS | changes)) == repr(expected)


@pytest.mark.parametrize(
    ("config", "message"),
    [({"nu": 0.2, "C": 3}, "NuSVC has no C"), ({"epsilon": 1}, "a privacy budget")],
)
def test_a_parameter_that_the_estimator_lacks_is_refused(config, message):
    with pytest.raises(ValueError, match=message):
        estimator_from(APP_DEFAULTS | config)
