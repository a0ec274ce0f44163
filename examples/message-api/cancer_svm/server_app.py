"""The server, with a `flwr.serverapp.strategy.Strategy`."""

from flwr.serverapp import ServerApp
from sklearn.svm import SVC

from flwr_svm.serverapp import FedSVM

app = ServerApp()


@app.main()
def main(grid, context):
    n_sites = context.run_config["num-sites"]
    strategy = FedSVM(SVC(C=10), preprocess=True, min_available_nodes=n_sites)
    strategy.start(grid, timeout=600)
    strategy.model_.save(context.run_config["model-path"])
    print(strategy.report_)
