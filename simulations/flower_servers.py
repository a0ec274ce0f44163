"""Flower's programs as they come, on 127.0.0.1, for tests and benchmarks of `flwr run`.

`Deployment` takes the steps of docs/app.md, and needs openssl and ssh-keygen.
"""

import loopback  # noqa: F401

# isort: split
import json
import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

APP = Path(__file__).resolve().parents[1]
NEW_CERTIFICATE = "openssl req -x509 -newkey rsa:2048 -nodes -days 1"


class Servers:
    """Runs Flower's programs in a folder, and stops them all on leaving `with`."""

    def __init__(self, folder):
        self.folder, self.port = Path(folder), free_port()
        self.env = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "FLWR_HOME": str(folder),
            "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(self.port),
        }
        self.processes = {}

    def __enter__(self):
        return self

    def __exit__(self, *error):
        for name in reversed(list(self.processes)):
            self.stop(name)

    def call(self, *command):
        result = subprocess.run(
            command, cwd=self.folder, env=self.env, capture_output=True, text=True
        )
        if result.returncode:
            raise RuntimeError(f"{command[0]} failed: {result.stdout}{result.stderr}")
        return result.stdout

    def start(self, name, *command):
        with (self.folder / f"{name}.log").open("a") as log:
            self.processes[name] = subprocess.Popen(
                command,
                cwd=self.folder,
                env=self.env,
                stdout=log,
                stderr=log,
                start_new_session=True,
                umask=0o077,  # The folder holds keys.
            )

    def stop(self, name):
        """Ask a program to end, then kill what is left of it and its children."""
        process = self.processes.pop(name)
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def start_superlink(self, *options):
        address = f"--host 127.0.0.1 --port {self.port}"
        self.start("superlink", "flower-superlink", *address.split(), *options)
        deadline = time.monotonic() + 120
        while (
            self.processes["superlink"].poll() is None and time.monotonic() < deadline
        ):
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return
            time.sleep(0.1)
        log = (self.folder / "superlink.log").read_text()
        raise RuntimeError(f"The SuperLink did not start:\n{log}")

    def run(self, app, run_config, *options):
        """Submit an app, and yield the lines that its server logs."""
        overrides = (
            ["--run-config", self.write("run", run_config)] if run_config else []
        )
        with subprocess.Popen(
            ["flwr", "run", app, *options, "--stream", *overrides],
            cwd=self.folder,
            env=self.env | {"PYTHONUNBUFFERED": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            try:
                yield from process.stdout
            finally:
                process.terminate()

    def write(self, name, config):
        """Save a config as TOML, which needs no quoting for a command line."""
        path = self.folder / f"{name}.toml"
        lines = [
            f"{k} = {json.dumps(v, ensure_ascii=False)}" for k, v in config.items()
        ]
        path.write_text("\n".join(lines), encoding="utf-8")
        return path


class Deployment(Servers):
    """A SuperLink with TLS, which admits only the SuperNodes that it has keys for.

    It gets no `--database`, so messages and their rows stay in its memory.
    """

    def start_superlink(self):
        self.call(
            *f"{NEW_CERTIFICATE} -subj /CN=flwr-svm-ca -keyout ca.key -out ca.crt "
            "-addext keyUsage=critical,keyCertSign".split()
        )
        self.call(
            *f"{NEW_CERTIFICATE} -subj /CN=localhost -keyout link.key -out link.crt "
            "-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE "
            "-addext subjectAltName=IP:127.0.0.1".split()
        )
        (self.folder / "config.toml").write_text(
            '[superlink]\ndefault = "sites"\n[superlink.sites]\n'
            f'address = "127.0.0.1:{self.port}"\n'
            f"root-certificates = {json.dumps(str(self.folder / 'ca.crt'))}\n"
        )
        super().start_superlink(
            *("--ssl-ca-certfile", "ca.crt", "--ssl-certfile", "link.crt"),
            *("--ssl-keyfile", "link.key", "--enable-supernode-auth"),
        )

    def start_supernode(self, name, node_config):
        """Start a SuperNode; if it has run before, with the same key."""
        if not (self.folder / name).exists():
            self.call("ssh-keygen", "-t", "ecdsa", "-b", "384", "-N", "", "-f", name)
            self.call("flwr", "supernode", "register", f"{name}.pub")
        self.start(
            name,
            *("flower-supernode", "--superlink", f"127.0.0.1:{self.port}"),
            *("--root-certificates", "ca.crt", "--auth-supernode-private-key", name),
            *("--host", "127.0.0.1", "--port", str(free_port())),
            *("--node-config", self.write(name, node_config)),
        )

    def agree_on(self, study, sites):
        """Do what sites do before a masked run: make keys, and list the public halves.

        Returns what to add to each site's node config, and to run config.
        """
        lines, configs = [Path(study).read_text(encoding="utf-8-sig"), "[sites]"], {}
        path = self.folder / "agreed.toml"
        for index, site in enumerate(sites):
            key = self.folder / f"identity-{index}"
            self.call("ssh-keygen", "-t", "ed25519", "-N", "", "-f", key)
            public = key.with_suffix(".pub").read_text().strip()
            lines.append(
                f"{json.dumps(site, ensure_ascii=False)} = {json.dumps(public)}"
            )
            configs[site] = {"study": str(path), "identity-key": str(key)}
        path.write_text("\n".join(lines), encoding="utf-8")
        return configs, {"secure-aggregation": True, "study-file": str(path)}

    def has_succeeded(self):
        """Ask how the last run ended: `flwr run` exits with 0 even if it failed."""
        runs = json.loads(self.call("flwr", "ls", "--format", "json"))["runs"]
        return bool(runs) and runs[0]["status"] == "finished:completed"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
