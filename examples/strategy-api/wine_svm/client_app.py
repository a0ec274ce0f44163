"""A site, as a `NumPyClient`."""

from flwr.clientapp import ClientApp

from flwr_svm import SitePolicy, SVMClient
from wine_svm.task import load_site


def client_fn(context):
    index = context.node_config["partition-id"]
    X, y = load_site(index)
    policy = SitePolicy(allow_raw_rows=True)
    client = SVMClient(X, y, f"vineyard-{index}", state=context.state, policy=policy)
    return client.to_client()


app = ClientApp(client_fn=client_fn)
