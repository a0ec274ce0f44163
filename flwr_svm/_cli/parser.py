"""The command line's arguments."""

import argparse
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from .._config.options import (
    ESTIMATOR_FLAGS,
    FILE_FLAGS,
    PER_FILE,
    READING_FLAGS,
    RUN_FLAGS,
    TUNING_FLAGS,
    Flag,
    config_key,
)
from .._version import __version__

TRAIN_EXAMPLES = """\
examples:
  flwr-svm train zurich.csv basel.xlsx bern.csv --label diagnosis --out run
  flwr-svm train all.csv --label y --sites 10 --test test.csv --tune --out run
  flwr-svm train raw.data --names age,job,income --label income -C 10 --out run
  flwr-svm train a.csv b.csv --label days --estimator SVR --validation cv --out run
  flwr-svm train a.csv b.csv --method private --study study.toml --out run
"""
PREDICT_EXAMPLES = """\
examples:
  flwr-svm predict run/model.npz new.csv > predictions.csv
  flwr-svm predict run/model.npz new.xlsx --copy patient_id --decision-values
"""
EVALUATE_EXAMPLES = """\
examples:
  flwr-svm evaluate run/model.npz geneva.csv lugano.csv --label diagnosis
  flwr-svm evaluate run/model.npz new.csv --label y --positive ill --out scores
"""
INSPECT_EXAMPLES = """\
examples:
  flwr-svm inspect zurich.csv basel.xlsx --label diagnosis
  flwr-svm inspect a.csv b.csv --study study.toml --encoding a.csv=cp1252
"""
CHECK_EXAMPLES = """\
examples:
  flwr-svm check site.toml
  flwr-svm check site.toml --label diagnosis -C 10
"""
STUDY_EXAMPLES = """\
a study, from start to end:
  flwr-svm keygen zurich
  flwr-svm serve study.toml --method sums --address study.example.org:8443 --out run
  flwr-svm join invitation.toml zurich.csv --key zurich.key --out mine
"""
_WAIT_SECONDS = 24 * 3600

# The flags for a column's type, which apply to new rows as they do to training rows.
_TYPE_FLAGS = {name: READING_FLAGS[name] for name in ("categorical", "numeric")}
_LABEL_FLAGS = {name: READING_FLAGS[name] for name in ("label", "skip_unlabelled")}

_AddCommand = Callable[..., argparse.ArgumentParser]


def make_parser() -> argparse.ArgumentParser:
    """Build the parser of `flwr-svm`. It stores the command's name as `command`."""
    parser = argparse.ArgumentParser(
        prog="flwr-svm",
        description="Train a kernel SVM across sites' tables, and predict with it.",
        epilog=TRAIN_EXAMPLES
        + PREDICT_EXAMPLES.removeprefix("examples:\n")
        + STUDY_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    add_command = partial(
        commands.add_parser, formatter_class=parser.formatter_class, allow_abbrev=False
    )
    _add_train(add_command)
    _add_predict(add_command)
    _add_evaluate(add_command)
    _add_inspect(add_command)
    _add_check(add_command)
    _add_keygen(add_command)
    _add_serve(add_command)
    _add_join(add_command)
    return parser


def _add_train(add_command: _AddCommand) -> None:
    command = add_command(
        "train",
        help="train on one file a site",
        description="Run the federation on this machine, with each file as a site.",
        epilog=TRAIN_EXAMPLES,
    )
    add = command.add_argument
    _add_site_files(command)
    _add_out(command, "the model and the report")
    _add_test_files(command)
    add("--sites", type=int, metavar="N", help="split one file at random into N sites")
    add("--seed", type=int, default=0, help="the seed of that split (default: 0)")
    _add_flags(command, RUN_FLAGS)
    add(
        "--privacy",
        type=Path,
        metavar="FILE",
        help="for private: the budget and bounds, if --study has none",
    )
    add(
        "--min-class-rows",
        type=int,
        metavar="N",
        help="for sums: smaller classes are left out (default: 5)",
    )
    _add_model_flags(command)
    _add_reading(command, READING_FLAGS)


def _add_predict(add_command: _AddCommand) -> None:
    command = add_command(
        "predict",
        help="predict with a trained model",
        description="Write CSV to standard output, one row for each row of FILE.",
        epilog=PREDICT_EXAMPLES,
    )
    add = command.add_argument
    add("model", type=Path, metavar="MODEL", help="a model.npz")
    add("file", type=Path, metavar="FILE", help="a table with the model's columns")
    add("--decision-values", action="store_true", help="add the decision values")
    add("--probabilities", action="store_true", help="add each class's probability")
    copy = Flag(list, "columns to carry over, such as an id", "A,B")
    _add_flags(command, {"copy": copy})
    _add_reading(command, _TYPE_FLAGS | FILE_FLAGS)


def _add_evaluate(add_command: _AddCommand) -> None:
    command = add_command(
        "evaluate",
        help="score a trained model",
        description=(
            "Score a saved model on labelled files, each as a site, with no training."
        ),
        epilog=EVALUATE_EXAMPLES,
    )
    add = command.add_argument
    add("model", type=Path, metavar="MODEL", help="a model.npz")
    _add_site_files(command)
    _add_out(command, "the reports and scores.csv", required=False)
    _add_flags(command, {"positive": RUN_FLAGS["positive"]})
    _add_reading(command, _LABEL_FLAGS | _TYPE_FLAGS | FILE_FLAGS)


def _add_inspect(add_command: _AddCommand) -> None:
    command = add_command(
        "inspect",
        help="show how each column will be read",
        description=(
            "Show how each file's columns will be read, and where the sites differ."
        ),
        epilog=INSPECT_EXAMPLES,
    )
    _add_site_files(command)
    _add_flags(command, {"estimator": ESTIMATOR_FLAGS["estimator"]})
    _add_reading(command, READING_FLAGS)


def _add_check(add_command: _AddCommand) -> None:
    command = add_command(
        "check",
        help="show what would leave a site",
        description=(
            "Show a site's policy, columns and ledger, and what each method would send."
        ),
        epilog=CHECK_EXAMPLES,
    )
    add = command.add_argument
    add("config", type=Path, metavar="FILE", help="the site's node config, in TOML")
    add("--label", metavar="COLUMN", help="the run's label, if the site pins none")
    _add_flags(command.add_argument_group("the run's estimator"), ESTIMATOR_FLAGS)


def _add_keygen(add_command: _AddCommand) -> None:
    command = add_command(
        "keygen",
        help="make a site's key for studies",
        description="Write a site's secret key, and print its line for the study file.",
        epilog=STUDY_EXAMPLES,
    )
    add = command.add_argument
    add("name", metavar="NAME", help="the site's name in the study")
    add(
        "--key", type=Path, metavar="FILE", help="where to write it (default: NAME.key)"
    )


def _add_serve(add_command: _AddCommand) -> None:
    command = add_command(
        "serve",
        help="coordinate a study among real sites",
        description=(
            "Invite the study's sites, and train once all have joined. Run it again to "
            "resume."
        ),
        epilog=STUDY_EXAMPLES,
    )
    add = command.add_argument
    add("study", type=Path, metavar="STUDY", help="the study file, with [sites]")
    add("--address", required=True, metavar="HOST:PORT", help="where sites connect")
    add(
        "--listen",
        metavar="HOST:PORT",
        help="what to bind, such as 0.0.0.0:8443 behind a router (default: --address)",
    )
    _add_out(command, "the invitation, the model and the report")
    _add_wait(command, "for the sites to join, and for each reply")
    _add_test_files(command)
    method = "required, unless the study has a budget, which means private"
    validation = RUN_FLAGS["validation"]
    kinds = f"{validation.help}; or none (default: cv; for private, holdout)"
    own_flags = {
        "method": replace(RUN_FLAGS["method"], help=method),
        "validation": replace(validation, help=kinds),
    }
    _add_flags(command, RUN_FLAGS | own_flags)
    _add_model_flags(command)
    about = "--names, --encoding, --decimal and --sheet are for the --test files."
    _add_flags(command.add_argument_group("reading tables", about), READING_FLAGS)


def _add_join(add_command: _AddCommand) -> None:
    command = add_command(
        "join",
        help="take part in a study, as a site",
        description=(
            "Check the site's table, state what would leave it, ask for consent, and "
            "take part until the study ends."
        ),
        epilog=STUDY_EXAMPLES,
    )
    add = command.add_argument
    add("invitation", type=Path, metavar="INVITATION", help="the coordinator's file")
    add("table", type=Path, metavar="FILE", help="the site's table")
    add(
        "--key",
        type=Path,
        required=True,
        metavar="FILE",
        help="the site's key, from keygen",
    )
    _add_out(command, "the statement, the send log, the model and the site's scores")
    add("--accept", metavar="FINGERPRINT", help="consent to this invitation, unasked")
    about = "needed as well if the study's method sends rows"
    add("--allow-raw-rows", action="store_true", help=about)
    about = "the cap on all studies with this key (default: the first study's epsilon)"
    add("--max-epsilon", type=float, metavar="E", help=about)
    add(
        "--test",
        type=Path,
        metavar="FILE",
        help="the site's test rows, if the study lists it in test_sites",
    )
    add(
        "--config",
        type=Path,
        metavar="FILE",
        help="further keys of node config, such as max-row-share",
    )
    _add_wait(command, "for a server that has gone")
    flags = {name: flag for name, flag in READING_FLAGS.items() if name != "label"}
    _add_reading(command, flags)


def _add_site_files(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help="one table for each site"
    )


def _add_out(
    command: argparse.ArgumentParser, what: str, required: bool = True
) -> None:
    about = f"the folder for {what}"
    command.add_argument(
        "--out", type=Path, required=required, metavar="DIR", help=about
    )


def _add_wait(command: argparse.ArgumentParser, what: str) -> None:
    command.add_argument(
        "--wait",
        type=float,
        default=_WAIT_SECONDS,
        metavar="SECONDS",
        help=f"the longest wait {what} (default: a day)",
    )


def _add_test_files(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--test",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="labelled rows on which to score; repeat it for several files",
    )


def _add_model_flags(command: argparse.ArgumentParser) -> None:
    """Add the flags on preprocessing, the estimator and its search."""
    about = "do not impute, scale or encode"
    command.add_argument("--no-preprocess", action="store_true", help=about)
    group = command.add_argument_group("estimator (scikit-learn's names and defaults)")
    _add_flags(group, ESTIMATOR_FLAGS)
    group = command.add_argument_group("tuning (each option turns it on)")
    _add_flags(group, TUNING_FLAGS)


def _add_reading(command: argparse.ArgumentParser, flags: Mapping[str, Flag]) -> None:
    """Add the group of flags on reading files, with --study if labels are read."""
    group = command.add_argument_group(
        "reading files",
        "--encoding, --decimal and --sheet take FILE=VALUE for one file, and repeat.",
    )
    if "label" in flags:
        about = "what the sites agree on: label, drops, spellings, bounds and more"
        group.add_argument("--study", type=Path, metavar="FILE", help=about)
    _add_flags(group, flags)


def _add_flags(group: Any, flags: Mapping[str, Flag]) -> None:
    """Add flags to a parser or a group. One that is not typed has the value None."""
    for name, flag in flags.items():
        spellings = [f"--{config_key(name)}"]
        if len(name) == 1:
            spellings.append(f"-{name}")
        add = partial(group.add_argument, *spellings, help=flag.help)
        if flag.type is bool and flag.choices:
            add(action=argparse.BooleanOptionalAction)
        elif flag.type is bool:
            add(action="store_true", default=None)
        elif name == "names":  # A header is given whole, so a second one replaces it.
            add(type=_split_columns, metavar=flag.metavar)
        elif flag.type is list:
            add(type=_split_columns, metavar=flag.metavar, action="extend")
        elif name in PER_FILE:
            add(metavar=flag.metavar, action="append")
        elif name == "gamma":
            add(type=_parse_gamma)
        else:
            add(type=flag.type, metavar=flag.metavar, choices=flag.choices)


def _split_columns(text: str) -> list[str]:
    from .._preprocessing.table import split_names

    return split_names(text)


def _parse_gamma(text: str) -> str | float:
    if text in ("scale", "auto"):
        return text
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"must be a number, scale or auto; got {text!r}"
        ) from None
