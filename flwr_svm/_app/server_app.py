"""The app's server: train, then write the model and the report."""

import time
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from .._config.settings import Config
from .._flower import logger
from .._flower.message_strategy import FedSVM
from .._model.model import Model, load_model
from .._privacy.noise import check_length
from .._report.results import prepare_folder, save_results
from .._utils.validation import NO_WEIGHTS, check_count, check_fraction, check_seconds
from .config import noise_from, options_from, paths_from
from .task import has_tables, load_test_rows, may_have_tables, simulated_study

app = ServerApp()


def strategy_from(
    config: Config, checkpoint: Path | None = None, model: Model | None = None
) -> FedSVM:
    """With a `model`, the sites only score it."""
    eval_set = load_test_rows(config)
    if model and config["test-file"]:
        raise ValueError(
            "model-file scores the sites' rows, and so takes no test-file. For that "
            "file, use flwr-svm evaluate."
        )
    if (
        model
        and (kind := model._svm.params.kind.__name__) not in ("SVC", "NuSVC")
        and config["estimator"] != kind
    ):
        raise ValueError(
            f"model-file holds a model of {kind}, and the sites must know that to read "
            f"their tables. Set estimator={kind!r}."
        )
    if config["weight"] and config["method"] == "private":
        raise ValueError(f"{NO_WEIGHTS}.")
    noise = noise_from(config)
    if noise and eval_set and not has_tables(config):  # Sites refuse less legibly.
        check_length(noise, eval_set[0].shape[1])
    preprocess = config["preprocess"]
    options = options_from(
        config, may_have_tables(config) if preprocess == "auto" else preprocess
    )
    if options["secure_aggregation"] and _is_simulated(config):
        options["study"] = simulated_study(config, 0)
    if model:
        options |= {"method": "sums", "estimator": None, "tune": False, "privacy": None}
    strategy = FedSVM(
        **options,
        eval_set=eval_set,
        checkpoint=checkpoint,
        fraction_train=check_fraction(config["fraction-fit"], "fraction-fit"),
        min_available_nodes=check_count(config["min-sites"], "min-sites"),
        wait_timeout=check_seconds(config["wait-timeout"], "wait-timeout"),
        rejoin_timeout=check_seconds(config["rejoin-timeout"], "rejoin-timeout"),
    )
    if model:
        strategy._only_score(model)
    return strategy


def _is_simulated(config: Config) -> bool:
    return bool(config["files"]) or not has_tables(config)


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
    saved = [load_model(path) for path in paths_from(config, "model-file")[:1]]
    prepare_folder(out_dir, has_model=not saved)
    checkpoint = out_dir / "checkpoint.npz"
    strategy = strategy_from(config, None if saved else checkpoint, *saved)

    n_files = len(paths_from(config, "files"))
    if _is_simulated(config):
        n_nodes = _count_nodes(grid)
        if n_files > 1 and n_nodes != n_files:
            raise ValueError(
                f"files names {n_files} files, but there are {n_nodes} nodes, and each "
                f"file is one site. Set num-supernodes={n_files}."
            )
    strategy.start(grid, timeout=timeout)

    report = strategy.report_
    report.settings["run_config"] = {k: v for k, v in config.items() if v != ""}
    save_results(out_dir, None if saved else strategy.model_, report)
    for line in str(report).splitlines()[1:]:
        logger.info(line)
    if report.method == "exact" and (report.missing_sites or not report.converged):
        logger.info("A new run with this out-dir will resume from %s", checkpoint.name)
    elif not saved:
        checkpoint.unlink(missing_ok=True)
    files = "model.npz, " * (not saved) + "report.json and report.html"
    logger.info("Wrote %s to %s", files, out_dir)
