"""Flower's SuperLink and SuperNode, as child processes that end with their parent."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from . import certificates
from .addresses import LOOPBACK, Address
from .keys import write_secret

# The releases on which the tests of `flower_internals` have passed.
TESTED_FLOWER = ("1.42.0",)
LOG_NAME = "flower.log"

_SETTINGS = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "FLWR_LOG_LEVEL": "WARNING",
}
_START_SECONDS = 300
_STOP_SECONDS = 5
_POLL_SECONDS = 0.1


def check_flower_version() -> None:
    """Raise unless this Flower is one whose unpublished names are known to work."""
    installed = version("flwr")
    if installed not in TESTED_FLOWER:
        raise ValueError(
            f"serve and join are tested with Flower {' and '.join(TESTED_FLOWER)} "
            f"only, but this is {installed}; run pip install flwr=={TESTED_FLOWER[-1]}."
        )


def environment(home: Path) -> dict[str, str]:
    """Return a program's environment, without the user's settings for Flower."""
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("FLWR_")
    }
    return inherited | _SETTINGS | {"FLWR_HOME": str(home)}


class FlowerProgram:
    """One of Flower's programs, whose own port is on loopback.

    That port has TLS, and hands out tasks only to whoever knows `secret`. The program
    starts no app of its own accord.

    Parameters
    ----------
    name : {"flower-superlink", "flower-supernode"}
    log : Path
        The file to which its output is added.

    Attributes
    ----------
    address : Address
    authority : str
        The certificate that vouches for that port.
    secret : bytes
    folder : Path
        For its keys. Only the owner can open it, and it goes when the program ends.
    """

    def __init__(self, name: str, log: Path) -> None:
        credentials = certificates.issue(LOOPBACK)
        self.name = name
        self.log = log
        self.address = Address.free()
        self.authority = credentials.authority
        self.secret = secrets.token_bytes(32)
        self.folder = Path(tempfile.mkdtemp(prefix="flwr-svm-"))
        self._process: subprocess.Popen[bytes] | None = None
        write_secret(self.folder / "ca.pem", credentials.authority.encode())
        write_secret(self.folder / "tls.pem", credentials.server)
        write_secret(self.folder / "secret", self.secret)

    def start(self, arguments: Sequence[str | Path]) -> None:
        """Start the program with further arguments, and wait until its port is open."""
        folder = self.folder
        # With -P, no file in the working directory can stand in for a module.
        command: list[str | Path] = [sys.executable, "-P"]
        command += ["-m", f"{__package__}.launcher", folder, self.name, *arguments]
        command += ["--host", self.address.host, "--port", str(self.address.port)]
        command += ["--ssl-ca-certfile", folder / "ca.pem"]
        command += ["--ssl-certfile", folder / "tls.pem"]
        command += ["--ssl-keyfile", folder / "tls.pem"]
        command += ["--isolation", "process"]
        command += ["--superexec-auth-secret-file", folder / "secret"]
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(
                command,
                env=environment(folder),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for the parent to deal with.
            )
        self._wait_for_port()

    @property
    def is_running(self) -> bool:
        """Whether it has been started, and has not ended."""
        return self._process is not None and self._process.poll() is None

    def stop(self) -> None:
        """End the program. It keeps nothing that would need saving."""
        process = self._process
        if process is not None:
            assert process.stdin is not None
            process.stdin.close()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_SECONDS)
            process.kill()
            process.wait()
        shutil.rmtree(self.folder, ignore_errors=True)

    def failure(self) -> ConnectionError:
        """Return the error for a program that does not answer."""
        return ConnectionError(
            f"Flower's {self.name} does not answer on this machine; see {self.log} for "
            "the cause, and run the same command again to carry on."
        )

    def _wait_for_port(self) -> None:
        deadline = time.monotonic() + _START_SECONDS
        port = self.address.host, self.address.port
        while self.is_running and time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(port):
                return
            time.sleep(_POLL_SECONDS)
        raise self.failure()
