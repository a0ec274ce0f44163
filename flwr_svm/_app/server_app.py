"""The app's server: train, then write model.npz and report.json."""

import logging
from pathlib import Path

from flwr.app import Context
from flwr.server import ServerAppComponents, ServerConfig
from flwr.serverapp import Grid, ServerApp

from .._flower import logger
from .._flower.strategy import FedSVM
from .._validation import check_count
from .config import Config, estimator_from, number
from .task import load_test_rows

app = ServerApp()


def strategy_from(config: Config) -> FedSVM:
    return FedSVM(
        estimator_from(config),
        method=config["method"],
        max_rounds=check_count(config["max-rounds"], "max-rounds", least=0) or None,
        eval_set=load_test_rows(config),
        fraction_fit=number(config, "fraction-fit"),
        min_available_clients=check_count(config["min-sites"], "min-sites"),
    )


@app.main()
def main(grid: Grid, context: Context) -> None:
    strategy = strategy_from(context.run_config)
    # Made first, so that a bad path fails before any row has left its site.
    out_dir = Path(str(context.run_config["out-dir"])).expanduser().resolve()
    out_dir.mkdir(parents=True, exist_ok=True)

    components = ServerAppComponents(
        strategy=strategy, config=ServerConfig(num_rounds=strategy.num_rounds)
    )
    flower_logger = logging.getLogger("flwr")
    level = flower_logger.level
    flower_logger.setLevel(logging.WARNING)  # It prints five lines a round, even empty.
    try:
        ServerApp(server_fn=lambda _: components)(grid, context)
    finally:
        flower_logger.setLevel(level)

    strategy.model_.save(out_dir / "model.npz")
    strategy.report_.save(out_dir / "report.json")
    for line in str(strategy.report_).splitlines()[1:]:
        logger.info(line)
    logger.info("Wrote model.npz and report.json to %s", out_dir)
