"""The app's server: train, then write model.npz and report.json."""

import logging
import time
from pathlib import Path

from flwr.app import Context
from flwr.server import ServerAppComponents, ServerConfig
from flwr.serverapp import Grid, ServerApp

from .._flower import logger
from .._flower.strategy import FedSVM
from .._privacy.noise import check_length
from .._validation import check_count
from .config import Config, estimator_from, noise_from, number, paths_from, privacy_from
from .task import load_test_rows

app = ServerApp()


def strategy_from(config: Config) -> FedSVM:
    eval_set = load_test_rows(config)
    has_files = bool(paths_from(config, "files"))
    noise = noise_from(config)
    if noise and eval_set and not has_files:  # Sites would refuse, but less legibly.
        check_length(noise, eval_set[0].shape[1])
    preprocess = has_files if config["preprocess"] == "auto" else config["preprocess"]
    return FedSVM(
        estimator_from(config),
        method=config["method"],
        privacy=privacy_from(config),
        preprocess=preprocess,
        max_rounds=check_count(config["max-rounds"], "max-rounds", least=0) or None,
        max_pool_size=check_count(config["max-pool-size"], "max-pool-size", 0) or None,
        eval_set=eval_set,
        fraction_fit=number(config, "fraction-fit"),
        min_available_clients=check_count(config["min-sites"], "min-sites"),
    )


def _count_nodes(grid: Grid) -> int:
    """Count the nodes once no more appear, as simulated ones do one by one."""
    count = -1
    while count < (count := len(list(grid.get_node_ids()))) or not count:
        time.sleep(0.5)
    return count


@app.main()
def main(grid: Grid, context: Context) -> None:
    strategy = strategy_from(context.run_config)
    # Made first, so that a bad path fails before any row has left its site.
    out_dir = Path(str(context.run_config["out-dir"])).expanduser().resolve()
    out_dir.mkdir(parents=True, exist_ok=True)

    n_nodes, n_files = _count_nodes(grid), len(paths_from(context.run_config, "files"))
    if n_files > 1 and n_nodes != n_files:
        raise ValueError(
            f"files names {n_files} files, but there are {n_nodes} nodes, and each "
            f"file is one site. Set num-supernodes={n_files}."
        )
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
