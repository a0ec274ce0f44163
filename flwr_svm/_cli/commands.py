"""What `flwr-svm train` and `flwr-svm predict` do."""

import csv
import filecmp
import re
import sys
import warnings
from argparse import Namespace
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.svm import SVC, NuSVC

from .._data.eval_set import EvalSets
from .._data.reader import Reader
from .._data.table import match_names
from .._methods.base import Options
from .._methods.search.grid import parse_tuning
from .._model.model import Model, load_model
from .._privacy.facts import Privacy, public_columns, read_privacy
from .._privacy.policy import SitePolicy, simulated_policy
from .._report.report import Report, format_bytes
from .._report.results import prepare_folder, save_results
from .._server.coordinator import Coordinator
from .._simulation.in_process import run_in_process
from .._simulation.splits import file_site_names, iid_split, site_name
from .._site.gate import Site
from .._utils.typing import Array
from .._utils.validation import check_count

_ESTIMATOR_OPTIONS = (
    *("kernel", "C", "nu", "gamma", "degree"),
    *("coef0", "tol", "max_iter", "class_weight"),
)
_MAX_SITES = 10_000
_SITES_SHOWN = 25
# An option's name between backticks, or else quoted text, which is passed over.
_OPTION = re.compile(
    r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
    r"|(?<= )`([a-z-]+)`(?![\w/\\]|\.\w)"
)
_PLAIN_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")


def say(line: str) -> None:
    """Write to standard error, with options spelt as they are typed here."""
    print(_OPTION.sub(_as_flag, line), file=sys.stderr, flush=True)


def train(args: Namespace) -> None:
    reader = _reader(
        args, label=args.label, drop=args.drop, categorical=args.categorical
    )
    privacy = read_privacy(args.method, args.privacy, "--privacy FILE")
    if (
        privacy
        and (columns := public_columns(privacy))
        and (both := match_names(args.drop, columns.names))
    ):
        raise ValueError(
            f"--drop names {min(both)!r}, but the privacy file lists it, and that file "
            "alone chooses the columns. Remove it there."
        )
    coordinator = Coordinator(
        _estimator(args),
        args.method,
        EvalSets(map(reader.test_rows, args.test)),
        Options(args.max_rounds, args.max_pool_size, privacy),
        tune=parse_tuning(
            {
                k.removeprefix("tune_"): v
                for k, v in vars(args).items()
                if k.startswith("tune")
            },
            "--tune-",
        ),
        preprocess=args.preprocess,
        log=say,
    )
    sites = list(_sites(args, reader, _policy(args, privacy)))
    prepare_folder(args.out)
    run_in_process(coordinator, sites)
    model, report = coordinator.model, coordinator.report
    if privacy:  # Such sites tell the server nothing by which to compare them.
        report.warnings += [
            f"{a} and {b} are the same table, so its rows count twice, and are not "
            "protected as stated. Check which files were given."
            for a, b in combinations([*args.files, *args.test], 2)
            if filecmp.cmp(a, b, shallow=False)
        ]
    report.settings["command"] = args.typed
    save_results(args.out, model, report)
    _summarise(model, report, args.out)


def predict(args: Namespace) -> None:
    model = load_model(args.model)
    names = getattr(model, "feature_names_in_", None)
    table = _reader(args).read(args.file, [] if names is None else names)
    X = model._features(table)
    machine = model._machine
    columns = {"prediction": _as_cells(model.classes_)[machine.predict_codes(X)]}
    if args.decision_values:
        values = machine.decision_function(X).reshape(len(X), -1)
        columns |= dict(zip(_decision_names(model), values.T, strict=True))
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(columns)
    writer.writerows(
        zip(*(column.tolist() for column in columns.values()), strict=True)
    )
    sys.stdout.flush()


def _as_flag(match: re.Match[str]) -> str:
    return f"--{match[1]}" if match[1] else match[0]


def _reader(args: Namespace, **options: Any) -> Reader:
    return Reader(
        names=args.names,
        encoding=args.encoding,
        decimal=args.decimal,
        sheet=args.sheet,
        log=say,
        **options,
    )


def _estimator(args: Namespace) -> Any:
    given = {k: v for k in _ESTIMATOR_OPTIONS if (v := getattr(args, k)) is not None}
    name = args.estimator or ("NuSVC" if "nu" in given else "SVC")
    if (other := "nu" if name == "SVC" else "C") in given:
        raise ValueError(
            f"{name} has no --{other}. Give --C for SVC or --nu for NuSVC."
        )
    return (SVC if name == "SVC" else NuSVC)(**given)


def _policy(args: Namespace, privacy: Privacy | None) -> SitePolicy | None:
    if args.min_class_rows is None:
        return simulated_policy(privacy)
    if args.method != "sums":
        raise ValueError(
            "--min-class-rows applies only to --method sums. Leave it out."
        )
    return SitePolicy(allow_sums=True, min_class_rows=args.min_class_rows)


def _sites(
    args: Namespace, reader: Reader, policy: SitePolicy | None
) -> Iterator[Site]:
    paths: list[Path] = args.files
    if args.sites is not None:
        if len(paths) > 1:
            raise ValueError(
                f"--sites splits one file, but {len(paths)} were given. Leave it out "
                "to make each file a site."
            )
        if check_count(args.sites, "--sites") > _MAX_SITES:
            raise ValueError(
                f"--sites may be at most {_MAX_SITES:,}; got {args.sites:,}."
            )
    unseen = set(reader.drop)
    for path, name in zip(paths, file_site_names(paths), strict=True):
        say(f"reading {path}")
        if args.privacy:  # It uses only the columns that its file lists.
            (table, y), unseen = reader.unchecked_rows(path), set()
        else:
            table, y, dropped = reader.training_rows(path)
            unseen -= dropped
        if unseen and path is paths[-1]:
            table.find(min(unseen), "to drop")
        if args.sites is None:
            yield Site(table, y, name, policy=policy)
            continue
        owner = iid_split(len(y), args.sites, check_count(args.seed, "--seed", 0))
        for index in range(args.sites):
            rows = np.flatnonzero(owner == index)
            yield Site(
                table[rows], y[rows], site_name(index, args.sites), policy=policy
            )


def _summarise(model: Model, report: Report, out: Path) -> None:
    print(f"\n{report}")
    if not report.metrics:
        print("No scores: give --test FILE for them.")
    elif report.confusion and (
        unknown := set(report.confusion["labels"]) - set(model.classes_.tolist())
    ):
        warnings.warn(
            f"The test file has classes that no site has, such as {min(unknown)!r}. "
            "Their rows count as errors.",
            stacklevel=1,
        )
    shown = dict(list(report.per_site.items())[:_SITES_SHOWN])
    width = max(4, *map(len, shown))
    print(f"\n{'site':{width}} {'rows':>10} {'rows out':>10} {'sent':>10}")
    for name, site in shown.items():
        n_rows = "not sent" if site.n_rows is None else f"{site.n_rows:,}"
        print(
            f"{name:{width}} {n_rows:>10} {site.rows_disclosed:10,} "
            f"{format_bytes(site.bytes_up):>10}"
        )
    if len(shown) < len(report.per_site):
        print("(the other sites are in the report)")
    classes = ", ".join(map(repr, model.classes_.tolist()))
    print(f"\nClasses: {classes}")
    print(f"Model:   {out / 'model.npz'}\nReport:  {out / 'report.html'}")


def _as_cells(classes: Array) -> Array:
    """Put a quote before any label that a spreadsheet would run as a formula."""
    return np.array(
        [
            f"'{text}"
            if text.lstrip().startswith(tuple("=+-@"))
            and not _PLAIN_NUMBER.fullmatch(text)
            else text
            for text in map(str, classes.tolist())
        ],
        object,
    )


def _decision_names(model: Model) -> list[str]:
    classes = model.classes_.tolist()
    if len(classes) == 2:
        return ["decision"]
    if model._machine.params.decision_function_shape == "ovr":
        return [f"decision_{label}" for label in classes]
    return [f"decision_{a}_vs_{b}" for a, b in combinations(classes, 2)]
