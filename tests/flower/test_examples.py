"""The example projects run as their READMEs say, and end at the central model."""

import re
import subprocess
from importlib import import_module

import pandas as pd
import pytest
from flower_servers import Servers
from helpers import ROOT, assert_same_model
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from flwr_svm import load_model


@pytest.mark.simulation
@pytest.mark.parametrize(
    ("name", "package", "arguments"),
    [("strategy-api", "wine_svm", ()), ("message-api", "cancer_svm", (3,))],
)
def test_example(name, package, arguments, tmp_path, monkeypatch):
    folder = ROOT / "examples" / name
    command = re.search(
        r"^flwr run .*?\n(?=```)", (folder / "README.md").read_text(), re.M | re.S
    )
    with Servers(tmp_path) as servers:
        servers.start_superlink("--insecure", "--simulation")
        subprocess.run(
            command[0].replace("$PWD", str(tmp_path)),
            shell=True,
            cwd=folder,
            env=servers.env,
            check=True,
            timeout=600,
        )
    monkeypatch.syspath_prepend(folder)
    task = import_module(f"{package}.task")
    parts = [task.load_site(index, *arguments)[:2] for index in range(3)]
    X, y = (pd.concat(part) for part in zip(*parts, strict=True))
    central = make_pipeline(StandardScaler(), SVC(C=10)).fit(X, y)
    assert_same_model(load_model(tmp_path / "model.npz"), central, X, atol=0.01)
