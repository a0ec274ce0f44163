"""Flower's Message API in memory."""

from contextlib import suppress

from flwr.app import Context, RecordDict
from flwr.clientapp import ClientApp
from helpers import OPEN

from flwr_svm import SVMClient
from flwr_svm.clientapp import register_handlers

with suppress(ImportError):  # Newer Flowers make no Message outside a run.
    from flwr.supercore.task_identity import TaskIdentity

    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1


class MemoryGrid:
    """Gives one `ClientApp` a node for each node config.

    `network(replies)` may drop, repeat or reorder an exchange's replies.
    """

    def __init__(self, app, node_configs, run_config=None, network=list):
        self.app, self.run_config, self.network = app, run_config or {}, network
        self.contexts, self.sent, self.n_started = {}, [], 0
        for config in node_configs:
            self.start_node(config)

    def start_node(self, config):
        self.n_started += 1
        node = 2**64 - self.n_started  # Real ids overflow int64 too.
        self.contexts[node] = Context(1, node, config, RecordDict(), self.run_config)

    def get_node_ids(self):
        return list(self.contexts)

    def send_and_receive(self, messages, *, timeout):
        self.sent += messages
        return self.network(
            [
                self.app(message, self.contexts[message.metadata.dst_node_id])
                for message in messages
            ]
        )


def grid_of(nodes, app=None, **options):
    def client_fn(context):
        node = nodes[context.node_config["index"]]
        options = {"state": context.state, "policy": OPEN} | node.options
        return SVMClient(node.X, node.y, node.site, **options)

    app = app or ClientApp()
    register_handlers(app, client_fn)
    return MemoryGrid(app, [{"index": i} for i in range(len(nodes))], **options)
