"""Small studies for the tests of `keygen`, `serve` and `join`."""

import os
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
from deploy import LocalStudy
from helpers import blobs

from flwr_svm._config.study import Study
from flwr_svm._deploy.proposal import Proposal
from flwr_svm._deploy.server_folder import ServerFolder

X, Y = blobs(240, class_sep=2, flip_y=0.02)
FRAME = pd.DataFrame(X, columns=list("pqrs"))
SITES = ("a", "b", "c")
PLAIN = Study(label="ill", classes=[0, 1])
BUDGET = Study(
    label="ill",
    classes=[0, 1],
    epsilon=8.0,
    delta=1e-5,
    bounds={name: [-8, 8] for name in "pqrs"},
)
PATIENCE = 300  # in seconds, for a machine that is busy


def local_study(folder, study=PLAIN, sites=SITES):
    """Write the sites' tables and keys, and a study file that lists them."""
    tables = {site: folder / f"{site}.csv" for site in sites}
    for index, path in enumerate(tables.values()):
        FRAME.assign(ill=Y)[index::3].to_csv(path, index=False)
    return LocalStudy(folder / "run", tables, study)


def invite(study, is_masked=False, **options):
    """Write the invitation as `serve` would, with no server, and return it."""
    proposal = Proposal.of(Study.of(study.study_file), options)
    folder = ServerFolder(study.folder)
    invitation = folder.invitation(
        study.address, proposal.invited_options(is_masked), proposal.study
    )
    invitation.save(folder.invitation_file)
    study.fingerprint = invitation.fingerprint
    return invitation


def join_arguments(study, site="a"):
    """Return a site's command, without consent."""
    files = study.folder / "invitation.toml", study.tables[site]
    where = "--key", study.key_file(site), "--out", study.site_folder(site)
    return ["join", *map(str, [*files, *where])]


def output_of(study, site):
    return (study.site_folder(site) / "join.log").read_text(encoding="utf-8")


def read_until(study, server, text):
    """Return the server's output up to a line that holds `text`."""
    lines = []
    for line in study.follow(server):
        lines.append(line)
        if text in line:
            return "".join(lines)
    raise AssertionError(f"The server never said {text!r}:\n{''.join(lines)}")


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def descendants(process):
    """Return the ids of the live processes that stem from one."""
    parents = {pid: _parent_of(pid) for pid in _process_ids()}
    found = {process.pid}
    while True:
        children = {pid for pid, parent in parents.items() if parent in found}
        if children <= found:
            return found - {process.pid}
        found |= children


def is_alive(pid):
    return _parent_of(pid) is not None


def _process_ids():
    return [int(path.name) for path in Path("/proc").iterdir() if path.name.isdecimal()]


def _parent_of(pid):
    """Return None for a process that has ended, though it may not yet be reaped."""
    with suppress(OSError):
        stat = Path(f"/proc/{pid}/stat").read_text()
        state, parent, *_ = stat.rpartition(")")[2].split()
        return None if state == "Z" else int(parent)
    return None


class Trap:
    """A port on loopback that notes each connection's first bytes, and hangs up."""

    def __init__(self):
        self.heard = []
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.port = self._socket.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}"
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()
        self._thread.join()

    def _listen(self):
        with suppress(OSError):
            while True:
                connection, _ = self._socket.accept()
                with connection:
                    self.heard.append(connection.recv(200))


def use_proxy(monkeypatch, url):
    """Make `url` the environment's proxy for everything, with no exceptions."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.setenv(name, url)
        monkeypatch.setenv(name.upper(), url)
