"""The `flwr-svm` command: its arguments, and how errors reach the user."""

import argparse
import io
import os
import shlex
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

TRAIN_EXAMPLES = """\
examples:
  flwr-svm train zurich.csv basel.xlsx bern.csv --label diagnosis --out run
  flwr-svm train all.csv --label y --sites 10 --test test.csv --tune --out run
  flwr-svm train raw.data --names age,job,income --label income -C 10 --out run
  flwr-svm train a.csv b.csv --method private --privacy facts.toml --out run
"""
PREDICT_EXAMPLES = """\
examples:
  flwr-svm predict run/model.npz new.csv > predictions.csv
  flwr-svm predict run/model.npz new.xlsx --decision-values
"""


def main(argv: Sequence[str] | None = None) -> int:
    args = _parser().parse_args(argv)
    args.typed = shlex.join(["flwr-svm", *(sys.argv[1:] if argv is None else argv)])
    from . import commands  # Slow to import, and --help does without it.

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *_, **__: commands.say(
                f"warning: {message}"
            )
            (commands.train if args.command == "train" else commands.predict)(args)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (ValueError, OSError, MemoryError) as error:
        commands.say(f"error: {error or 'out of memory'}")
        return 1
    except KeyboardInterrupt:
        commands.say("interrupted")
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        prog="flwr-svm",
        description="Train a kernel SVM across sites' tables, and predict with it.",
        epilog=TRAIN_EXAMPLES + PREDICT_EXAMPLES.removeprefix("examples:\n"),
        formatter_class=layout,
    )
    parser.add_argument("--version", action="version", version=version("flwr-svm"))
    commands = parser.add_subparsers(dest="command", required=True)

    train = commands.add_parser(
        "train",
        help="train on one file a site",
        description="Run the federation on this machine, with each file as a site.",
        epilog=TRAIN_EXAMPLES,
        formatter_class=layout,
        allow_abbrev=False,
    )
    add = train.add_argument
    add(
        "files",
        nargs="+",
        type=Path,
        metavar="FILE",
        help="CSV, TSV, Excel, Parquet or LIBSVM",
    )
    add("--label", default="label", metavar="COLUMN", help="the class (default: label)")
    add(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="for the model and the report",
    )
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
    add(
        "--method",
        choices=["exact", "pooling", "sums", "private"],
        default="exact",
        help="(default: exact)",
    )
    add(
        "--privacy",
        type=Path,
        metavar="FILE",
        help="for private: TOML with the budget and public facts",
    )
    add(
        "--min-class-rows",
        type=int,
        metavar="N",
        help="for sums: a site withholds smaller classes (default: 5)",
    )
    add("--max-rounds", type=int, metavar="N", help="the most training rounds")
    add(
        "--max-pool-size",
        type=int,
        metavar="N",
        help="the most rows to pool (exact: 50,000)",
    )
    add(
        "--no-preprocess",
        dest="preprocess",
        action="store_false",
        help="do not impute, standardise or encode",
    )
    add = train.add_argument_group(
        "estimator (scikit-learn's names and defaults)"
    ).add_argument
    add(
        "--estimator",
        choices=["SVC", "NuSVC"],
        help="(default: NuSVC with --nu, else SVC)",
    )
    add("--kernel", choices=["linear", "poly", "rbf", "sigmoid"])
    add("--C", "-C", type=float, help="the penalty, for SVC")
    add("--nu", type=float, help="the least share of support vectors, for NuSVC")
    add("--gamma", type=_gamma, help="a number, scale or auto")
    add("--degree", type=int)
    add("--coef0", type=float)
    add("--tol", type=float)
    add("--max-iter", type=int)
    add("--class-weight", choices=["balanced"])
    add = train.add_argument_group("tuning (each option turns it on)").add_argument
    add(
        "--tune",
        action="store_true",
        help="choose C or nu, and gamma, by cross-validation",
    )
    add("--tune-C", metavar="A,B", help="(default: 0.1,1,10,100)")
    add("--tune-nu", metavar="A,B", help="(default: four feasible values)")
    add("--tune-gamma", metavar="A,B", help="(default: 1/4 to 16 times scale)")
    add(
        "--tune-scoring",
        metavar="SCORE",
        help="accuracy (default), balanced_accuracy, cohen_kappa or f1_macro",
    )
    add("--tune-cv", type=int, metavar="N", help="folds (default: 3)")
    add(
        "--tune-method",
        choices=["sums", "exact"],
        help="exact sends most rows (default: sums)",
    )
    add = _add_file_options(train).add_argument
    columns = {"type": _columns, "action": "extend", "default": [], "metavar": "A,B"}
    add("--drop", help="columns to leave out", **columns)  # type: ignore[arg-type]
    add("--categorical", help="columns whose values are codes", **columns)  # type: ignore[arg-type]

    predict = commands.add_parser(
        "predict",
        help="predict with a trained model",
        description="Write CSV to standard output, one row for each row of FILE.",
        epilog=PREDICT_EXAMPLES,
        formatter_class=layout,
        allow_abbrev=False,
    )
    add = predict.add_argument
    add("model", type=Path, metavar="MODEL", help="a model.npz")
    add("file", type=Path, metavar="FILE", help="a table with the model's columns")
    add("--decision-values", action="store_true", help="add the decision values")
    _add_file_options(predict)
    return parser


def _add_file_options(parser: argparse.ArgumentParser) -> "argparse._ArgumentGroup":
    group = parser.add_argument_group("reading files")
    add = group.add_argument
    add(
        "--names",
        type=_columns,
        default=[],
        metavar="A,B",
        help="for files with no header",
    )
    add("--encoding", default="utf-8", help="such as cp1252 (default: utf-8)")
    add(
        "--decimal",
        choices=[".", ","],
        metavar="MARK",
        help=". or , where it is ambiguous",
    )
    add("--sheet", help="the Excel sheet, where several could be meant")
    return group


def _columns(text: str) -> list[str]:
    from .._data.table import split_names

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
