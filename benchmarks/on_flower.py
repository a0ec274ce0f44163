"""The wall time of `flwr run` on 20 virtual nodes, beside an app that does nothing."""

import json
import tempfile
import time
from pathlib import Path

import common  # noqa: F401
from flower_servers import APP, Servers

NODES = "--federation-config", "num-supernodes=20 client-resources-num-cpus=1"
IDLE_PROJECT = """
[project]
name = "idle"
version = "1.0.0"
[tool.flwr.app]
publisher = "flwr-svm"
components = { serverapp = "idle:server", clientapp = "idle:client" }
config = { rounds = 1 }
"""
IDLE_CODE = """
import time
from flwr.app import Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

client = ClientApp()
server = ServerApp()
client.train()(lambda message, context: Message(RecordDict(), reply_to=message))

@server.main()
def main(grid, context):
    while len(list(grid.get_node_ids())) < 20:
        time.sleep(0.1)
    nodes = list(grid.get_node_ids())
    for _ in range(context.run_config["rounds"]):
        batch = [Message(RecordDict(), node, "train") for node in nodes]
        assert not any(reply.has_error() for reply in grid.send_and_receive(batch))
    print("Finished idling")
"""


def wall_seconds(servers, app, config, last_words):
    start = time.monotonic()
    log = "".join(servers.run(app, config, *NODES))
    if last_words not in log:
        raise RuntimeError(log)
    return time.monotonic() - start


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, Servers(folder) as servers:
        idle = Path(folder, "idle")
        idle.mkdir()
        (idle / "pyproject.toml").write_text(IDLE_PROJECT)
        (idle / "idle.py").write_text(IDLE_CODE)
        servers.start_superlink("--insecure", "--simulation")
        ours = wall_seconds(servers, APP, {"out-dir": folder}, "Wrote model.npz")
        rounds = json.loads(Path(folder, "report.json").read_text())["rounds"]
        floor = wall_seconds(servers, idle, {"rounds": rounds}, "Finished idling")
    print(
        f"flwr run, 20 nodes, {rounds} rounds: {ours:.0f} s; an idle app {floor:.0f} "
        f"s; ratio {ours / floor:.2f}"
    )
