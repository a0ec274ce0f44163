"""The app's server: train, then write the model and the report."""

import time
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from .._flower import logger
from .._flower.message_strategy import FedSVM
from .._methods.settings import Config
from .._privacy.noise import check_length
from .._report.results import prepare_folder, save_results
from .._utils.validation import check_count, check_fraction, check_seconds
from .config import noise_from, options_from, paths_from
from .task import has_tables, load_test_rows

app = ServerApp()


def strategy_from(config: Config, checkpoint: Path | None = None) -> FedSVM:
    eval_set = load_test_rows(config)
    noise = noise_from(config)
    if noise and eval_set and not has_tables(config):  # Sites refuse less legibly.
        check_length(noise, eval_set[0].shape[1])
    preprocess = config["preprocess"]
    return FedSVM(
        **options_from(
            config, has_tables(config) if preprocess == "auto" else preprocess
        ),
        eval_set=eval_set,
        checkpoint=checkpoint,
        fraction_train=check_fraction(config["fraction-fit"], "fraction-fit"),
        min_available_nodes=check_count(config["min-sites"], "min-sites"),
        wait_timeout=check_seconds(config["wait-timeout"], "wait-timeout"),
        rejoin_timeout=check_seconds(config["rejoin-timeout"], "rejoin-timeout"),
    )


def _count_nodes(grid: Grid) -> int:
    """Count the nodes once no more appear, as simulated ones do one by one."""
    counts = [-1, len(list(grid.get_node_ids()))]
    while (counts[-1] > counts[-2] or not counts[-1]) and len(counts) < 60:
        time.sleep(0.5)
        counts.append(len(list(grid.get_node_ids())))
    return counts[-1]


@app.main()
def main(grid: Grid, context: Context) -> None:
    config = context.run_config
    timeout = check_seconds(config["round-timeout"], "round-timeout")
    out_dir = Path(str(config["out-dir"])).expanduser().resolve()
    prepare_folder(out_dir)
    checkpoint = out_dir / "checkpoint.npz"
    strategy = strategy_from(config, checkpoint)

    n_files = len(paths_from(config, "files"))
    if n_files or not has_tables(config):  # The sites are simulated.
        n_nodes = _count_nodes(grid)
        if n_files > 1 and n_nodes != n_files:
            raise ValueError(
                f"files names {n_files} files, but there are {n_nodes} nodes, and each "
                f"file is one site. Set num-supernodes={n_files}."
            )
    strategy.start(grid, timeout=timeout)

    report = strategy.report_
    report.settings["run_config"] = {k: v for k, v in config.items() if v != ""}
    save_results(out_dir, strategy.model_, report)
    for line in str(report).splitlines()[1:]:
        logger.info(line)
    if report.method == "exact" and (report.missing_sites or not report.converged):
        logger.info("A new run with this out-dir will resume from %s", checkpoint.name)
    else:
        checkpoint.unlink(missing_ok=True)
    logger.info("Wrote model.npz, report.json and report.html to %s", out_dir)
