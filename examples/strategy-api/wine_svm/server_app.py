"""The server, with a `flwr.server.strategy.Strategy`."""

from flwr.server import ServerAppComponents, ServerConfig
from flwr.serverapp import ServerApp
from sklearn.svm import SVC

from flwr_svm import FedSVM
from wine_svm.task import load_test

app = ServerApp()


@app.main()
def main(grid, context):
    strategy = FedSVM(
        SVC(C=10),
        preprocess=True,
        eval_set=load_test(),
        min_available_clients=context.run_config["num-sites"],
    )
    config = ServerConfig(num_rounds=strategy.num_rounds, round_timeout=600)
    components = ServerAppComponents(strategy=strategy, config=config)
    ServerApp(server_fn=lambda context: components)(grid, context)
    strategy.model_.save(context.run_config["model-path"])
    print(strategy.report_)
