"""The command line's arguments."""

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .. import __version__
from .._config.options import (
    ESTIMATOR_FLAGS,
    FILE_FLAGS,
    PER_FILE,
    READING_FLAGS,
    RUN_FLAGS,
    TUNING_FLAGS,
    Flag,
)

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


def parser() -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        prog="flwr-svm",
        description="Train a kernel SVM across sites' tables, and predict with it.",
        epilog=TRAIN_EXAMPLES + PREDICT_EXAMPLES.removeprefix("examples:\n"),
        formatter_class=layout,
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str, description: str, examples: str) -> Any:
        return commands.add_parser(
            name,
            help=summary,
            description=description,
            epilog=examples,
            formatter_class=layout,
            allow_abbrev=False,
        )

    train = command(
        "train",
        "train on one file a site",
        "Run the federation on this machine, with each file as a site.",
        TRAIN_EXAMPLES,
    )
    add = train.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="one table for each site")
    add("--out", type=Path, required=True, metavar="DIR", help="for model and report")
    add(
        "--test",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="labelled rows on which to score; repeat it for several files",
    )
    add("--sites", type=int, metavar="N", help="split one file at random into N sites")
    add("--seed", type=int, default=0, help="of that split (default: 0)")
    _add_flags(train, RUN_FLAGS)
    add("--privacy", type=Path, metavar="FILE", help="for private: budget and facts")
    add(
        "--min-class-rows",
        type=int,
        metavar="N",
        help="for sums: a site withholds smaller classes (default: 5)",
    )
    add("--no-preprocess", action="store_true", help="do not impute, scale or encode")
    for title, flags in (
        ("estimator (scikit-learn's names and defaults)", ESTIMATOR_FLAGS),
        ("tuning (each option turns it on)", TUNING_FLAGS),
    ):
        _add_flags(train.add_argument_group(title), flags)
    _add_reading(train, READING_FLAGS)

    predict = command(
        "predict",
        "predict with a trained model",
        "Write CSV to standard output, one row for each row of FILE.",
        PREDICT_EXAMPLES,
    )
    add = predict.add_argument
    add("model", type=Path, metavar="MODEL", help="a model.npz")
    add("file", type=Path, metavar="FILE", help="a table with the model's columns")
    add("--decision-values", action="store_true", help="add the decision values")
    add("--probabilities", action="store_true", help="add each class's probability")
    _add_flags(
        predict, {"copy": Flag(list, "columns to carry over, such as an id", "A,B")}
    )
    types = {key: READING_FLAGS[key] for key in ("categorical", "numeric")}
    _add_reading(predict, types | FILE_FLAGS)

    evaluate = command(
        "evaluate",
        "score a trained model",
        "Score a saved model on labelled files, each as a site, with no training.",
        EVALUATE_EXAMPLES,
    )
    add = evaluate.add_argument
    add("model", type=Path, metavar="MODEL", help="a model.npz")
    add("files", nargs="+", type=Path, metavar="FILE", help="one table for each site")
    add("--out", type=Path, metavar="DIR", help="for report.json and report.html")
    _add_flags(evaluate, {"positive": RUN_FLAGS["positive"]})
    labels = {key: READING_FLAGS[key] for key in ("label", "skip_unlabelled")}
    _add_reading(evaluate, labels | types | FILE_FLAGS)

    inspect = command(
        "inspect",
        "show how each column will be read",
        "Show how each file's columns will be read, and where the sites differ.",
        INSPECT_EXAMPLES,
    )
    add = inspect.add_argument
    add("files", nargs="+", type=Path, metavar="FILE", help="one table for each site")
    _add_flags(inspect, {"estimator": ESTIMATOR_FLAGS["estimator"]})
    _add_reading(inspect, READING_FLAGS)

    check = command(
        "check",
        "show what would leave a site",
        "Show a site's policy, columns and ledger, and what each method would send.",
        CHECK_EXAMPLES,
    )
    add = check.add_argument
    add("config", type=Path, metavar="FILE", help="the site's node config, in TOML")
    add("--label", metavar="COLUMN", help="the run's, if the site pins none")
    _add_flags(check.add_argument_group("the run's estimator"), ESTIMATOR_FLAGS)
    return parser


def _add_reading(command: Any, flags: Mapping[str, Flag]) -> None:
    group = command.add_argument_group(
        "reading files",
        "--encoding, --decimal and --sheet take FILE=VALUE for one file, and repeat.",
    )
    if "label" in flags:
        about = "what the sites agree on: label, drops, spellings, bounds and more"
        group.add_argument("--study", type=Path, metavar="FILE", help=about)
    _add_flags(group, flags)


def _add_flags(group: Any, flags: Mapping[str, Flag]) -> None:
    for key, flag in flags.items():
        names = [f"--{key.replace('_', '-')}", *([f"-{key}"] if len(key) == 1 else [])]
        kind: dict[str, Any] = {"type": flag.type, "metavar": flag.metavar}
        if flag.type is bool:
            kind = {"action": "store_true", "default": None}
        elif flag.type is list:  # Columns add up, but `names` are all of them at once.
            kind |= {
                "type": _columns,
                "action": "store" if key == "names" else "extend",
            }
        elif key in PER_FILE:
            kind |= {"action": "append"}
        else:
            kind |= {"choices": flag.choices} | (
                {"type": _gamma} if key == "gamma" else {}
            )
        group.add_argument(*names, help=flag.help, **kind)


def _columns(text: str) -> list[str]:
    from .._preprocessing.table import split_names

    return split_names(text)


def _gamma(text: str) -> str | float:
    if text in ("scale", "auto"):
        return text
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"must be a number, scale or auto; got {text!r}"
        ) from None
