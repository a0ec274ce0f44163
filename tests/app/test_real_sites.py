"""The app with sites that have files and policies of their own."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flower_servers import Deployment
from flwr.app import Context, RecordDict
from grid import MemoryGrid
from helpers import (
    APP_DEFAULTS,
    CLIENT_APP,
    ROOT,
    SERVER_APP,
    assert_same_model,
    blobs,
    command_line,
)
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR, OneClassSVM

from flwr_svm import load_model
from flwr_svm._privacy import mechanism
from flwr_svm._site.site import Site

X, Y = blobs(120, class_sep=2, flip_y=0)
FRAME = pd.DataFrame(X, columns=list("pqrs"))
ROWS = {"allow-raw-rows": True}
FACTS = "epsilon = 50\ndelta = 1e-5\nclasses = [0, 1]\n[bounds]\n" + "\n".join(
    f"{name} = [-8, 8]" for name in "pqrs"
)


@pytest.fixture
def sites(tmp_path):
    """Three node configs, which allow nothing."""
    (tmp_path / "facts.toml").write_text(FACTS)
    for index, name in enumerate("abc"):
        FRAME.assign(ill=Y)[index::3].to_csv(tmp_path / f"{name}.csv", index=False)
    return [{"site": n, "data-path": str(tmp_path / f"{n}.csv")} for n in "abc"]


@pytest.fixture
def train(tmp_path):
    def train(node_configs, run_config=()):
        config = APP_DEFAULTS | {"label": "ill", "out-dir": str(tmp_path / "out")}
        config |= dict(run_config)
        if config["method"] == "private":
            config |= {"privacy-file": str(tmp_path / "facts.toml"), "kernel": "linear"}
        grid = MemoryGrid(CLIENT_APP, node_configs, config)
        SERVER_APP(grid, Context(1, 0, {}, RecordDict(), config))
        report = json.loads((tmp_path / "out" / "report.json").read_text())
        return load_model(tmp_path / "out" / "model.npz"), report

    return train


def budget(site, folder):
    return site | {
        "max-epsilon": 50,
        "delta": 1e-5,
        "ledger": str(folder / site["site"]),
    }


@pytest.mark.parametrize("method", ["exact", "pooling", "sums"])
def test_the_model_is_that_of_the_command_line(method, sites, train, tmp_path):
    model, report = train([site | ROWS for site in sites], {"method": method})
    files = [site["data-path"] for site in sites]
    options = ["--label", "ill", "--method", method, "--out", str(tmp_path / "cli")]
    options.append("--no-secure-aggregation")  # These sites have no keys.
    assert command_line(["train", *files, *options]) == 0
    assert_same_model(model, load_model(tmp_path / "cli" / "model.npz"), FRAME, atol=0)
    assert report["metrics"] is None
    assert not (tmp_path / "out" / "checkpoint.npz").exists()


def test_private_sites_spend_their_budget_once(sites, train, tmp_path):
    sites = [budget(site, tmp_path) for site in sites]
    model, report = train(sites, {"method": "private"})
    assert report["epsilon"] == 50
    assert (model.predict(FRAME) == Y).mean() > 0.8
    with pytest.raises(ValueError, match=r"Site 'a' failed: .*max-epsilon"):
        train(sites, {"method": "private"})


@pytest.mark.parametrize(
    ("policy", "run_config", "setting"),
    [
        ({}, {}, "allow-raw-rows=true"),
        ({}, {"allow-raw-rows": True}, "allow-raw-rows=true"),
        ({"allow-sums": True}, {}, "allow-raw-rows=true"),
        (
            {},
            {"method": "pooling", "noise-sensitivity": 1.0, "preprocess": False},
            "raw",
        ),
        ({}, {"method": "sums"}, "allow-sums=true"),
        (ROWS, {"method": "private"}, "max-epsilon"),
        (ROWS | {"max-row-share": 0.01}, {}, "max-row-share"),
        (ROWS | {"max_row_share": 0.01}, {}, "it must be 'max-row-share'"),
        ({"allow-raw-rows": "false"}, {}, "must be True or False"),
        ({"max-epsilon": 1, "delta": 1e-5, "ledger": "here"}, {}, "absolute path"),
        (ROWS | {"drop": "ill"}, {}, "drops 'ill'"),
        (ROWS | {"drop": "nmae"}, {}, "no column 'nmae' to drop"),
        (ROWS | {"data-path": "absent.csv"}, {}, "No such file"),
        (ROWS, {"label": ""}, "must set label"),
        (ROWS, {"label": "il"}, "no column 'il'"),
    ],
)
def test_a_refusal_names_the_site_and_the_setting(
    policy, run_config, setting, sites, train
):
    with pytest.raises(ValueError, match=f"Site 'b' failed: .*{setting}"):
        train([site | policy for site in sites], run_config)


def test_one_refusal_leaves_the_others_model_and_a_checkpoint(sites, train):
    _, report = train(
        [sites[0] | ROWS, sites[1] | ROWS, sites[2]], {"preprocess": False}
    )
    assert (report["missing_sites"], report["certified"]) == (["c"], False)
    assert report["per_site"]["c"]["rows_disclosed"] == 0
    model, resumed = train([site | ROWS for site in sites], {"preprocess": False})
    assert resumed["certified"]
    assert resumed["per_round"][: report["rounds"]] == report["per_round"]
    assert_same_model(model, SVC().fit(FRAME, Y), FRAME, atol=0.01)


def test_a_real_site_ignores_the_runs_data_and_keeps_its_own_drops(
    sites, train, tmp_path
):
    FRAME.assign(ill=1 - Y).to_csv(other := tmp_path / "other.csv", index=False)
    own = ROWS | {"drop": "p", "test-path": str(other)}
    copy = {"model-path": str(tmp_path / "copy.npz")}
    nodes = [sites[0] | own | copy, sites[1] | own, sites[2] | own]
    model, report = train(
        nodes, {"files": str(other), "drop": "q", "names": "r,q,p,s,ill", "sheet": "x"}
    )
    assert list(model.feature_names_in_) == ["r", "s"]
    assert report["n_rows"] == 120
    assert report["metrics"]["accuracy"] == pytest.approx(
        (model.predict(FRAME) != Y).mean()
    )
    assert_same_model(load_model(tmp_path / "copy.npz"), model, FRAME, atol=0)


@pytest.mark.parametrize(
    "probe",
    [
        {"method": "exact"},
        {"method": "private", "encoding": "ascii"},
        {"method": "private", "label": "Müller"},
    ],
)
def test_run_config_cannot_probe_a_private_sites_rows(probe, sites, train, tmp_path):
    def outcome(last_row):
        path = tmp_path / "probed.csv"
        FRAME.assign(ill=Y).to_csv(path, index=False)
        path.write_text(path.read_text() + last_row, encoding="utf-8")
        (folder := tmp_path / str(len(last_row))).mkdir()
        nodes = [budget(site, folder) | {"data-path": str(path)} for site in sites]
        try:
            return train(nodes, probe)[1]["failed_sites"]
        except ValueError as error:
            return str(error)

    assert outcome("") == outcome("Müller,2,3,4,\n")


LIBSVM = "".join(f"{y} 1:{row[0]} 2:{row[1]}\n" for row, y in zip(X, Y, strict=True))
CSV = FRAME.assign(ill=Y).to_csv(index=False)


@pytest.mark.parametrize("place", [1, 60, 121])
@pytest.mark.parametrize(
    ("text", "row"),
    [
        (CSV, b"1,2,3,4,\xff"),
        (CSV, b"1,2,3"),
        (CSV, b"1," * 40),
        (CSV, b'1,"2,3,4,1'),
        (CSV, b"p,q,r,s,ill"),
        (CSV, b"1 1:1 2:2"),
        (CSV, b"\0" + b"9" * 200_000),
        (LIBSVM, b"7 1:1 20000:1"),
        (LIBSVM, b"7 9:1"),
        (LIBSVM, b"7 2:x 1:\xff, oh"),
    ],
    ids=lambda value: repr(value[:9]),
)
def test_a_broken_row_changes_nothing_under_private(
    text, row, place, sites, train, tmp_path, monkeypatch
):
    monkeypatch.setattr(mechanism, "_add_discrete_gaussian", lambda steps, _: steps)
    if text is LIBSVM:
        (tmp_path / "facts.toml").write_text(
            FACTS.split("p =")[0] + "1 = [-8, 8]\n2 = [-8, 8]"
        )
    lines, outcomes = text.encode().splitlines(), []
    for rows in (lines, [*lines[:place], row, *lines[place:]]):
        (folder := tmp_path / str(len(rows))).mkdir()
        (folder / "data").write_bytes(b"\n".join(rows))
        site = budget(sites[0], folder) | {"data-path": str(folder / "data")}
        model, _ = train([site], {"method": "private", "min-sites": 1, "max-rounds": 4})
        outcomes.append(model.decision_function(X[:, : model.n_features_in_]))
    assert outcomes[0] == pytest.approx(outcomes[1], abs=1e-6)


@pytest.mark.parametrize(
    ("text", "label"),
    [
        ("name,x,ill\nJones,1,0\nSmith,Smithson,1\nBrown,2,0\n", "Smith"),
        ("x,ill\n1,0\n2,1\n3,0\nSmithson,1\n", "ill"),
        ("x,ill\n1,0\n2,1\n3,0\nSmithson,\n", "ill"),
        ("x,ill\n1,0\n2,1\n3,0\nSmithson,1,2\n", "ill"),
    ],
)
def test_a_refusal_holds_no_cell_path_or_row(text, label, train, tmp_path, caplog):
    (tmp_path / "hiv-ward.csv").write_text(text)
    log = tmp_path / "sent.jsonl"
    site = ROWS | {"site": "a", "data-path": str(tmp_path / "hiv-ward.csv")}
    with pytest.raises(ValueError, match="Site 'a' failed") as caught:
        train([site | {"send-log": str(log)}], {"label": label, "min-sites": 1})
    reason = str(caught.value).split("failed: ")[1]
    assert not re.search(r"Smithson|hiv|/|\d", reason)
    assert "hiv-ward.csv" in caplog.text
    assert json.loads(log.read_text().splitlines()[-1])["refusal"] == reason


def test_only_a_pinned_label_finds_a_header_below_a_wide_title(sites, train, tmp_path):
    for site in sites:
        path = Path(site["data-path"])
        path.write_text("Ward 7,export,of May,2026,\n" + path.read_text())
    assert train([site | ROWS | {"label": "ill"} for site in sites])[1]["certified"]
    with pytest.raises(ValueError, match="pins label to 'ill'"):
        train([site | ROWS | {"label": "ill"} for site in sites], {"label": "p"})


def test_a_sheet_may_be_named_by_a_number(sites, train, tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        FRAME.assign(ill=Y).to_excel(book, sheet_name="2023", index=False)
        FRAME.assign(ill=Y)[:50].to_excel(book, sheet_name="2024", index=False)
    site = ROWS | {"site": "a", "data-path": str(tmp_path / "a.xlsx"), "sheet": 2024}
    assert train([site], {"min-sites": 1})[1]["n_rows"] == 50


def test_sites_score_a_saved_model(sites, train, tmp_path):
    model, _ = train([site | ROWS for site in sites])
    config = APP_DEFAULTS | {"label": "ill", "out-dir": str(tmp_path / "scores")}
    config["model-file"] = str(tmp_path / "out" / "model.npz")
    nodes = [site | {"allow-sums": True} for site in sites]
    grid = MemoryGrid(CLIENT_APP, nodes, config)
    SERVER_APP(grid, Context(1, 0, {}, RecordDict(), config))
    report = json.loads((tmp_path / "scores" / "report.json").read_text())
    accuracy = np.mean(model.predict(FRAME) == Y)
    assert report["metrics"]["accuracy"] == pytest.approx(accuracy)
    assert report["rows_disclosed"] == 0
    assert not (tmp_path / "scores" / "model.npz").exists()


def test_waiting_for_sites_has_a_limit(sites, train):
    with pytest.raises(TimeoutError, match=r"3 site\(s\) .* needs 4.*wait-timeout"):
        train(sites, {"min-sites": 4, "wait-timeout": 0})


REPLAY = """
import json, sys
import numpy as np
from flwr.app import Context, RecordDict
from flwr_svm._app.node import real_client
from flwr_svm._protocol.message import unpack

node_config, run_config = json.loads(sys.argv[1])
client = real_client(Context(1, 0, node_config, RecordDict(), run_config))
for path in sys.argv[2:]:
    reply = unpack(client.fit(list(np.load(path).values()), {})[0])
    assert "request_id" in reply, reply
print(*sys.modules)
"""


@pytest.mark.parametrize("method", ["exact", "sums"])
def test_a_site_that_fits_nothing_imports_nothing_heavy(
    method, sites, train, tmp_path, monkeypatch
):
    requests, reply = [], Site.reply

    def recording_reply(site, arrays):
        site._keeps_memory = False  # so that each request is whole
        requests.extend([arrays] * (site.name == "a"))
        return reply(site, arrays)

    monkeypatch.setattr(Site, "reply", recording_reply)
    train([site | ROWS for site in sites], {"method": method})
    paths = [tmp_path / "first.npz", tmp_path / "last.npz"]
    np.savez(paths[0], *requests[0])
    np.savez(paths[1], *requests[-1])
    configs = json.dumps([sites[0] | ROWS, APP_DEFAULTS | {"label": "ill"}])
    command = [sys.executable, "-c", REPLAY, configs, *paths]
    loaded = subprocess.check_output(command, text=True).split()
    heavy = {"matplotlib", "ray", "opendp", "sklearn", "scipy.optimize"}
    assert heavy.isdisjoint(loaded)


@pytest.mark.deployment
def test_a_real_deployment_survives_a_restart(sites, tmp_path):
    sites = [site | ROWS | {"send-log": f"{site['site']}.jsonl"} for site in sites]
    sites[1]["model-path"] = str(tmp_path / "copy.npz")
    config = {"label": "ill", "min-sites": 3, "out-dir": str(tmp_path / "out")}
    config |= {"tol": 1e-6, "round-timeout": 90, "rejoin-timeout": 120}
    was_restarted = False
    with Deployment(tmp_path) as deployment:
        deployment.start_superlink()
        for site in sites:
            deployment.start_supernode(site["site"], site)
        for line in deployment.run(ROOT, config):
            print(line, end="")
            if "round 2:" in line:
                deployment.stop("b")
                deployment.start_supernode("b", sites[1])
                was_restarted = True
        assert deployment.has_succeeded()
    assert was_restarted
    results = ("model.npz", "copy.npz")
    files = [file for file in tmp_path.rglob("*") if file.name not in results]
    stored = b"".join(file.read_bytes() for file in files if file.is_file())
    vectors = load_model(tmp_path / "copy.npz").support_vectors_
    assert b"SQLite format 3" not in [
        file.read_bytes()[:15] for file in files if file.is_file()
    ]
    assert not any(row.tobytes() in stored for row in vectors)

    central = make_pipeline(StandardScaler(), SVC(tol=1e-6)).fit(FRAME, Y)
    for path in ("out/model.npz", "copy.npz"):
        assert_same_model(load_model(tmp_path / path), central, FRAME)
    report = json.loads((tmp_path / "out" / "report.json").read_text())
    assert (report["certified"], report["n_rows"]) == (True, 120)
    entries = map(json.loads, (tmp_path / "a.jsonl").read_text().splitlines())
    sent = [row for entry in entries for row in entry["rows"]]
    assert len(sent) == report["per_site"]["a"]["rows_disclosed"]


@pytest.mark.deployment
def test_a_real_masked_deployment_survives_a_restart(sites, train, tmp_path):
    config = {"method": "sums", "kernel": "linear", "max-rounds": 2}
    sites = [site | {"allow-sums": True} for site in sites]
    with pytest.warns(ConvergenceWarning):  # Each further round takes 10 seconds.
        unmasked, _ = train(sites, config)
    config |= {"label": "ill", "min-sites": 3, "out-dir": str(tmp_path / "masked")}
    config |= {"round-timeout": 90, "rejoin-timeout": 120}
    (study := tmp_path / "study.toml").write_text("classes = [0, 1]")
    was_restarted = False
    with Deployment(tmp_path) as deployment:
        keys, masks = deployment.agree_on(study, "abc")
        deployment.start_superlink()
        for site in sites:
            deployment.start_supernode(site["site"], site | keys[site["site"]])
        for line in deployment.run(ROOT, config | masks):
            print(line, end="")
            if "round 2:" in line:
                deployment.stop("b")
                deployment.start_supernode("b", sites[1] | keys["b"])
                was_restarted = True
        assert deployment.has_succeeded()
    assert was_restarted
    masked = load_model(tmp_path / "masked" / "model.npz")
    # Masked sites share the light noise, so the two runs draw it differently.
    assert np.mean(masked.predict(FRAME) == unmasked.predict(FRAME)) > 0.95
    report = json.loads((tmp_path / "masked" / "report.json").read_text())
    assert report["secure_aggregation"]["n_sites"] == 3


def test_only_the_site_names_its_column_of_weights(sites, train):
    for site in sites:
        frame = pd.read_csv(site["data-path"])
        frame.assign(w=1 + 4 * frame.ill).to_csv(site["data-path"], index=False)
    config = {"weight": "w", "tol": 1e-6}
    with pytest.raises(ValueError, match="its node config must set weight"):
        train([site | ROWS for site in sites], config)
    model, _ = train([site | ROWS | {"weight": "w"} for site in sites], config)
    central = make_pipeline(StandardScaler(), SVC(tol=1e-6))
    assert_same_model(model, central.fit(FRAME, Y, svc__sample_weight=1 + 4 * Y), FRAME)


@pytest.mark.parametrize("estimator", [SVR(tol=1e-6), OneClassSVM(tol=1e-6)], ids=repr)
def test_the_other_tasks_at_real_sites(estimator, sites, train):
    name, features = type(estimator).__name__, FRAME[list("pqr")]
    config = {"estimator": name, "tol": 1e-6, "drop": "ill", "label": "s"}
    if name == "SVR":
        estimator = TransformedTargetRegressor(estimator, transformer=StandardScaler())
    else:
        config |= {"label": "", "drop": "ill, s"}
    model, report = train([site | ROWS for site in sites], config)
    central = make_pipeline(StandardScaler(), estimator).fit(features, FRAME.s)
    method = "predict" if name == "SVR" else "decision_function"
    assert report["certified"]
    assert getattr(model, method)(features) == pytest.approx(
        getattr(central, method)(features), abs=1e-3
    )
