"""The app's server: train, then write the model and the report."""

import time
from dataclasses import replace
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from .._config.policy import simulated_policy
from .._config.settings import Config
from .._flower import logger
from .._flower.message_strategy import FedSVM
from .._model.model import Model, load_model
from .._privacy.noise import check_length
from .._report.results import prepare_folder, save_results
from .._simulation.rehearsal import with_masks_chosen
from .._utils.validation import NO_WEIGHTS, check_count, check_fraction, check_seconds
from .config import noise_from, options_from, paths_from
from .task import has_tables, load_test_rows, may_have_tables, simulated_parts

_POLL_SECONDS = 0.5
_MAX_POLLS = 58

app = ServerApp()


def strategy_from(
    config: Config,
    checkpoint: Path | None = None,
    model: Model | None = None,
    n_simulated: int = 0,
) -> FedSVM:
    """Check run config, and build the strategy that it describes.

    Parameters
    ----------
    config : dict
        The run config.
    checkpoint : Path, default=None
        The file in which the run saves its state, and from which it resumes.
    model : Model, default=None
        A saved model. If it is given, the sites only score it.
    n_simulated : int, default=0
        The number of simulated sites, if the run has those.

    Returns
    -------
    strategy : FedSVM
    """
    eval_set = load_test_rows(config)
    if model:
        _check_can_score(config, model)
    if config["weight"] and config["method"] == "private":
        raise ValueError(f"{NO_WEIGHTS}.")
    noise = noise_from(config)
    if noise and eval_set and not has_tables(config):
        # The sites would refuse too, but with a less helpful message.
        check_length(noise, eval_set[0].shape[1])
    preprocess = config["preprocess"]
    if preprocess == "auto":
        preprocess = may_have_tables(config)
    options = options_from(config, preprocess)
    if model:
        options = replace(
            options, method="sums", estimator=None, tune=False, privacy=None
        )
    elif n_simulated:
        parts = simulated_parts(config, n_simulated)
        policy = simulated_policy(options.privacy)
        options = with_masks_chosen(options, parts, eval_set, policy, checkpoint)
    strategy = FedSVM(
        **vars(options),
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


def _check_can_score(config: Config, model: Model) -> None:
    """Raise if run config does not suit scoring this saved model."""
    if config["test-file"]:
        raise ValueError(
            "model-file scores the sites' rows, and so takes no test-file. For that "
            "file, use flwr-svm evaluate."
        )
    kind = model._svm.params.kind.__name__
    if kind not in ("SVC", "NuSVC") and config["estimator"] != kind:
        raise ValueError(
            f"model-file holds a model of {kind}, and the sites must know that to read "
            f"their tables. Set estimator={kind!r}."
        )


def _is_simulated(config: Config) -> bool:
    """Return whether run config gives the sites their rows, as files or built in."""
    return bool(config["files"]) or not has_tables(config)


def _count_nodes(grid: Grid) -> int:
    """Count the nodes once no more appear. Simulated ones appear one by one."""
    n_nodes = len(list(grid.get_node_ids()))
    for _ in range(_MAX_POLLS):
        time.sleep(_POLL_SECONDS)
        n_before = n_nodes
        n_nodes = len(list(grid.get_node_ids()))
        if 0 < n_nodes <= n_before:
            break
    return n_nodes


def _wait_for_simulated_nodes(grid: Grid, config: Config) -> int:
    """Count the nodes, and raise unless several files have one node each."""
    n_files = len(paths_from(config, "files"))
    n_nodes = _count_nodes(grid)
    if n_files > 1 and n_nodes != n_files:
        raise ValueError(
            f"files names {n_files} files, but there are {n_nodes} nodes, and each "
            f"file is one site. Set num-supernodes={n_files}."
        )
    return n_nodes


@app.main()
def main(grid: Grid, context: Context) -> None:
    """Train, or score the model in `model-file`, and write the results to `out-dir`."""
    config = context.run_config
    timeout = check_seconds(config["round-timeout"], "round-timeout")
    out_dir = Path(str(config["out-dir"])).expanduser().resolve()
    model_files = paths_from(config, "model-file")
    saved_model = load_model(model_files[0]) if model_files else None
    is_training = saved_model is None
    prepare_folder(out_dir, has_model=is_training)
    checkpoint = out_dir / "checkpoint.npz"
    n_simulated = 0
    if _is_simulated(config):
        n_simulated = _wait_for_simulated_nodes(grid, config)
    strategy = strategy_from(
        config, checkpoint if is_training else None, saved_model, n_simulated
    )
    strategy.start(grid, timeout=timeout)

    report = strategy.report_
    report.settings["run_config"] = {
        key: value for key, value in config.items() if value != ""
    }
    save_results(out_dir, strategy.model_ if is_training else None, report)
    for line in str(report).splitlines()[1:]:  # The strategy has logged the status.
        logger.info(line)
    if report.method == "exact" and (report.missing_sites or not report.converged):
        logger.info("A new run with this out-dir will resume from %s", checkpoint.name)
    elif is_training:
        checkpoint.unlink(missing_ok=True)
    files = "report.json, report.html and scores.csv"
    if is_training:
        files = f"model.npz, {files}"
    logger.info("Wrote %s to %s", files, out_dir)
