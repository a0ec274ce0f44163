"""Seconds an exchange in a real deployment: `serve` and `join`, beside `flwr run`.

Both train "exact" on the four heart hospitals, with TLS and node keys, on 127.0.0.1.
The time is that from the server's line on its first round to that on its last, over
the rounds between them. Usage: python benchmarks/exchanges.py DATA_FOLDER
"""

import re
import sys
import tempfile
import time
from pathlib import Path

import common  # noqa: F401
from deploy import LocalStudy
from flower_servers import APP, Deployment

TARGET = 0.45


class RoundClock:
    """Notes when each of a server's lines on a round appears."""

    def __init__(self):
        self.times = []
        self.lines = []

    def read(self, line):
        self.lines.append(line)
        if re.search(r"round \d+: 4/4 sites", line):
            self.times.append(time.monotonic())

    def seconds_an_exchange(self, has_succeeded):
        if not has_succeeded:
            raise RuntimeError("\n".join(self.lines))
        return (self.times[-1] - self.times[0]) / (len(self.times) - 1)


def by_serve_and_join(tables):
    clock = RoundClock()
    with tempfile.TemporaryDirectory() as folder, LocalStudy(folder, tables) as study:
        options = "--method", "exact", "--validation", "none"
        return clock.seconds_an_exchange(study.run(*options, log=clock.read))


def by_flwr_run(tables):
    clock = RoundClock()
    with tempfile.TemporaryDirectory() as folder, Deployment(folder) as deployment:
        deployment.start_superlink()
        for site, path in tables.items():
            config = {"site": site, "data-path": str(path), "allow-raw-rows": True}
            deployment.start_supernode(site, config)
        config = {"label": "label", "min-sites": len(tables), "out-dir": folder}
        for line in deployment.run(APP, config):
            clock.read(line)
        return clock.seconds_an_exchange(deployment.has_succeeded())


if __name__ == "__main__":
    files = sorted(Path(sys.argv[1], "heart").resolve().glob("*.csv"))
    tables = {path.stem: path for path in files}
    ours = by_serve_and_join(tables)
    stock = by_flwr_run(tables)
    print(
        f"An exchange: serve and join {ours:.1f} s; Flower's programs as they come "
        f"{stock:.1f} s; ratio {ours / stock:.2f} (at most {TARGET} is the aim)"
    )
