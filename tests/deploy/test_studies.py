"""Whole studies, by real processes on 127.0.0.1. Each is costly, so it shows much."""

import json
import re
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, assert_same_model, command_line
from studies import (
    BUDGET,
    FRAME,
    PATIENCE,
    SITES,
    Trap,
    Y,
    descendants,
    is_alive,
    local_study,
    output_of,
    read_until,
    use_proxy,
    wait_until,
)

from flwr_svm import Report, load_model
from flwr_svm._privacy.accounting import epsilon_of
from flwr_svm._privacy.ledger import Ledger

pytestmark = pytest.mark.deployment
WAIT = "--wait", str(PATIENCE)


def train(study, out, *options):
    """Return the model and the report of `flwr-svm train` on the same files."""
    files = [*study.tables.values(), "--study", study.study_file, "--out", out]
    assert command_line(["train", *map(str, files), *options]) == 0
    return load_model(out / "model.npz"), Report.load(out / "report.json")


def kill(process):
    """Kill a command outright, and see its children follow."""
    children = descendants(process)
    assert children
    process.kill()
    process.wait()
    wait_until(lambda: not any(map(is_alive, children)))


def run_with_two_kills(study, options, on_server_killed=lambda: None):
    """Kill and restart a site, then the server; return both servers' output."""
    server = study.serve(*options, *WAIT)
    read_until(study, server, "Fingerprint")
    invitation = (study.folder / "invitation.toml").read_bytes()
    sites = {site: study.join(site, *WAIT) for site in SITES}
    output = read_until(study, server, "round 2:")
    kill(sites["b"])
    sites["b"] = study.join("b", *WAIT)
    output += read_until(study, server, "b is back")
    output += read_until(study, server, "3/3 sites")
    kill(server)
    on_server_killed()

    server = study.serve(*options, *WAIT)
    output += read_until(study, server, "sites |")
    children = set().union(*map(descendants, [server, *sites.values()]))
    output += server.stdout.read()
    assert server.wait() == 0, output
    for site, process in sites.items():
        assert process.wait(PATIENCE) == 0, output_of(study, site)
    assert not any(map(is_alive, children))
    assert "resuming after round" in output
    assert (study.folder / "invitation.toml").read_bytes() == invitation
    return output


def test_exact_outlasts_kills_passes_no_proxy_and_leaves_no_row(tmp_path, monkeypatch):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setenv("HOME", str(scratch))
    options = "--method", "exact", "--tol", "1e-6"
    checkpoints = []

    def leave_a_draft():
        checkpoints.append((study.folder / "checkpoint.npz").read_bytes())
        (study.folder / ".checkpoint.npz.0123abcd.tmp").write_bytes(checkpoints[0])

    with Trap() as proxy, local_study(tmp_path) as study:
        use_proxy(monkeypatch, proxy.url)
        output = run_with_two_kills(study, options, leave_a_draft)
    assert proxy.heard == []
    assert re.search(r"round \d+: .* rows still to come \| 0:\d\d:\d\d", output)

    model = load_model(study.folder / "model.npz")
    report = Report.load(study.folder / "report.json")
    expected, simulated = train(study, tmp_path / "train", *options, "--validation=cv")
    assert report.certified
    assert_same_model(model, expected, FRAME, atol=0)
    for score in ("accuracy", "roc_auc"):
        value = simulated.validation["cv"][score]
        assert report.validation["cv"][score] == pytest.approx(value)

    kept = {path.name: path for path in study.folder.iterdir() if path.is_file()}
    assert kept.keys() == {
        *("invitation.toml", "flower.log", "model.npz"),
        *("report.json", "report.html", "scores.csv"),
    }
    assert list(scratch.iterdir()) == []
    del kept["model.npz"]
    stored = b"".join(path.read_bytes() for path in kept.values())
    rows = [*model.support_vectors_, *FRAME.to_numpy()]
    assert any(row.tobytes() in checkpoints[0] for row in rows)  # The search can find.
    assert not any(row.tobytes() in stored for row in rows)
    assert not any(repr(cell).encode() in stored for cell in FRAME.p.tolist())

    for site in SITES:
        folder = study.site_folder(site)
        assert_same_model(load_model(folder / "model.npz"), model, FRAME, atol=0)
        n_rows = report.per_site[site].rows_disclosed
        last_line = output_of(study, site).splitlines()[-1]
        assert f"with {n_rows} of its 80 rows. Agreed: raw rows" in last_line
        own = pd.read_csv(folder / "own-scores.csv", index_col=["source", "score"])
        assert own.loc[("cv", "accuracy"), "n_rows"] == 80

    before = (study.folder / "model.npz").read_bytes()
    with study:
        again = study.serve(*options)
        assert "finished study" in again.stdout.read()
        assert again.wait() == 1
    assert (study.folder / "model.npz").read_bytes() == before


def test_private_outlasts_kills_and_spends_what_was_asked(tmp_path):
    options = "--kernel", "linear", "--max-rounds", "6"
    with local_study(tmp_path, BUDGET) as study:
        run_with_two_kills(study, options)
    report = Report.load(study.folder / "report.json")
    assert (report.method, report.epsilon) == ("private", BUDGET.epsilon)
    assert report.secure_aggregation.n_sites == len(SITES)
    assert list(report.validation) == ["holdout"]
    assert report.rows_disclosed == 0
    for site in SITES:
        cost = Ledger(f"{study.key_file(site)}.ledger", {}).spent()
        assert epsilon_of(cost, BUDGET.delta) <= BUDGET.epsilon
        last_line = output_of(study, site).splitlines()[-1]
        assert "with 0 of its 80 rows, at epsilon 8. Agreed: masked sums" in last_line
        assert (study.site_folder(site) / "own-scores.csv").exists()
    # The noise is drawn afresh, so the two models can only be about as good.
    simulated, _ = train(study, tmp_path / "train", "--method", "private", *options)
    for model in (load_model(study.folder / "model.npz"), simulated):
        assert np.mean(model.predict(FRAME) == Y) > 0.7


def test_sums_are_masked_and_give_the_model_of_train(tmp_path):
    study = local_study(tmp_path)
    out = tmp_path / "rehearsal"
    options = "--method", "sums", "--kernel", "linear", "--max-rounds", "3"
    command = [
        sys.executable,
        ROOT / "simulations" / "deploy.py",
        *study.tables.values(),
    ]
    command += ["--study", study.study_file, "--out", out, *options, *WAIT]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert re.search(r"round \d+: .*\| loss [\d.]+ \|", result.stdout)
    report = Report.load(out / "report.json")
    assert report.secure_aggregation.n_sites == len(SITES)
    assert list(report.validation) == ["cv"]
    expected, _ = train(study, tmp_path / "train", *options, "--validation=cv")
    model = load_model(out / "model.npz")
    assert np.mean(model.predict(FRAME) == expected.predict(FRAME)) > 0.95
    entries = (out / "sites" / "a.csv" / "sent.jsonl").read_text().splitlines()
    assert not any(json.loads(entry)["rows"] for entry in entries)
    assert (out / "sites" / "a.csv" / "own-scores.csv").exists()


def test_ctrl_c_leaves_no_process_and_an_absent_site_is_named(tmp_path):
    with local_study(tmp_path) as study:
        server = study.serve("--method", "sums", *WAIT)
        read_until(study, server, "Fingerprint")
        site = study.join("a")
        read_until(study, server, "a has joined (1 of 3)")
        for process in (site, server):
            children = descendants(process)
            assert children
            process.send_signal(signal.SIGINT)
            assert process.wait(PATIENCE) == 130
            assert not any(map(is_alive, children))
        assert "Traceback" not in server.stdout.read() + output_of(study, "a")

        server = study.serve("--method", "sums", "--wait", "0.5")
        last_line = server.stdout.read().splitlines()[-1]
        assert server.wait() == 1
    assert last_line.startswith("error: a, b, c did not join within 0.5 s; have each")


def test_a_refusal_stops_both_sides_with_its_reason(tmp_path):
    (tmp_path / "site.toml").write_text("max-row-share = 0.01")
    with local_study(tmp_path, sites=["a"]) as study:
        server = study.serve("--method", "exact", "--validation", "none", *WAIT)
        read_until(study, server, "Fingerprint")
        site = study.join("a", "--config", tmp_path / "site.toml")
        last_line = server.stdout.read().splitlines()[-1]
        assert (server.wait(), site.wait(PATIENCE)) == (1, 1)
    assert re.match(r"error: The site 'a' cannot go on: .*max-row-share", last_line)
    assert "with 0 of its 80 rows. Agreed: raw rows, up to 1%" in output_of(study, "a")
    assert not (study.folder / "model.npz").exists()
