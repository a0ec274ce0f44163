"""A site: our handlers, on a `ClientApp` that may have others too."""

from flwr.clientapp import ClientApp

from cancer_svm.task import load_site
from flwr_svm import SitePolicy, SVMClient
from flwr_svm.clientapp import register_handlers


def client_fn(context):
    index = context.node_config["partition-id"]
    X, y, *eval_set = load_site(index, context.node_config["num-partitions"])
    policy = SitePolicy(allow_raw_rows=True)
    return SVMClient(
        X, y, f"clinic-{index}", state=context.state, eval_set=eval_set, policy=policy
    )


app = ClientApp()
register_handlers(app, client_fn)
