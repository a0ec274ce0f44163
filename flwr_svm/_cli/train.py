"""`flwr-svm train`."""

import filecmp
import warnings
from argparse import Namespace
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations, product
from operator import call
from pathlib import Path
from typing import TypeAlias

import numpy as np

from .._data.eval_set import EvalSets
from .._data.reader import Reader
from .._data.table import Table, match_names, suggest
from .._methods.settings import options_from, reader_from, study_path
from .._model.model import Model
from .._privacy.facts import Privacy, public_columns
from .._privacy.policy import SitePolicy, simulated_policy
from .._privacy.study import Study, read_privacy
from .._report.report import Report
from .._report.results import prepare_folder, save_results
from .._report.text import format_bytes
from .._simulation.in_process import simulate
from .._simulation.splits import file_site_names, iid_split, site_name
from .._svm.tasks import task_of
from .._utils.typing import Array
from .._utils.validation import check_count
from .evaluate import show_site_scores
from .terminal import given, say, show

_MAX_SITES = 10_000
_SITES_SHOWN = 25

_Rows: TypeAlias = tuple[Table, Array]


def run(args: Namespace) -> None:
    budget = args.privacy or (args.study if args.method == "private" else None)
    privacy = read_privacy(args.method, budget, "--study FILE or --privacy FILE")
    study, files = study_path(args.study, args.privacy), [*args.files, *args.test]
    reader = reader_from(given(args), files, Study.of(study), log=say)
    if (
        privacy
        and (columns := public_columns(privacy))
        and (both := match_names(reader.drop, columns.names))
    ):
        raise ValueError(
            f"--drop names {min(both)!r}, but the privacy file lists it, and that file "
            "alone chooses the columns. Remove it there."
        )
    options = options_from(
        given(args),
        "--",
        privacy=privacy,
        study=study,
        preprocess=not args.no_preprocess,
    )
    policy, names = _policy(args, privacy), _site_names(args)
    tables, tests = _read(args, reader, is_private=privacy is not None)
    prepare_folder(args.out)
    parts = list(_parts(args, names, tables))
    coordinator = simulate(options, parts, EvalSets(tests), policy, log=say)
    model, report = coordinator.model, coordinator.report
    if privacy:  # Such sites tell the server nothing by which to compare them.
        report.warnings += _twins(args.files, args.test)
    report.settings["command"] = args.typed
    save_results(args.out, model, report)
    _summarise(model, report, args.out)


def _twins(files: Sequence[Path], tests: Sequence[Path]) -> Iterator[str]:
    advice = "and are not protected as stated. Check which files were given."
    for a, b in combinations(files, 2):
        if filecmp.cmp(a, b, shallow=False):
            yield f"{a} and {b} are the same table, so its rows count twice, {advice}"
    for a, b in product(files, tests):
        if filecmp.cmp(a, b, shallow=False):
            yield f"The rows of {a} are test rows too, so score too well, {advice}"
    for a, b in combinations(tests, 2):
        if filecmp.cmp(a, b, shallow=False):
            yield f"The test files {a} and {b} are the same, so each row counts twice."


def _policy(args: Namespace, privacy: Privacy | None) -> SitePolicy | None:
    if args.min_class_rows is None:
        return simulated_policy(privacy)
    if args.method != "sums":
        raise ValueError(
            "--min-class-rows applies only to --method sums. Leave it out."
        )
    return SitePolicy(allow_sums=True, min_class_rows=args.min_class_rows)


def _site_names(args: Namespace) -> list[str]:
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
    return file_site_names(paths)


def _read(
    args: Namespace, reader: Reader, is_private: bool
) -> tuple[list[_Rows], list[_Rows]]:
    """Return the sites' rows and the test rows, or raise with all files' problems."""
    drops = []

    def site_rows(path: Path) -> _Rows:
        say(f"reading {path}")
        if is_private:  # It uses only the columns that its file lists.
            return reader.unchecked_rows(path)
        table, y, dropped = reader.training_rows(path)
        drops.append((table, dropped))
        return table, y

    jobs = [partial(site_rows, path) for path in args.files]
    jobs += [partial(reader.test_rows, path) for path in args.test]
    rows = reader.each(call, jobs)
    if drops:
        check_drops(args, reader, drops)
    return rows[: len(args.files)], rows[len(args.files) :]


def check_drops(
    args: Namespace, reader: Reader, tables: Sequence[tuple[Table, set[str]]]
) -> None:
    """Name a drop that no table had. The study's may be meant for sites elsewhere."""
    columns = list(dict.fromkeys(it for table, _ in tables for it in table.columns))
    for name in sorted(set(reader.drop).difference(*(had for _, had in tables))):
        if name in (args.drop or ()):
            whose = "The file has" if len(tables) == 1 else "The files have"
            hint = suggest(name, columns, "The features")
            raise ValueError(f"{whose} no column {name!r} to drop. {hint}")
        warnings.warn(
            f"The study drops {name!r}, which no file has. "
            + suggest(name, columns, "The features"),
            stacklevel=1,
        )


def _parts(
    args: Namespace, names: list[str], tables: list[_Rows]
) -> Iterator[tuple[str, Table, Array, None]]:
    for name, (table, y) in zip(names, tables, strict=True):
        if args.sites is None:
            yield name, table, y, None
            continue
        owner = iid_split(len(y), args.sites, check_count(args.seed, "--seed", 0))
        for index in range(args.sites):
            rows = np.flatnonzero(owner == index)
            yield site_name(index, args.sites), table[rows], y[rows], None


def _summarise(model: Model, report: Report, out: Path) -> None:
    task = task_of(model._machine.params)
    show(f"\n{report}")
    if not report.metrics and not report.validation:
        own_rows = (
            ""
            if report.epsilon or "validation" not in task.options
            else ", or --validation cv, which needs no test rows"
        )
        print(f"No scores: give --test FILE for them{own_rows}.")
    elif report.confusion and (
        unknown := set(report.confusion["labels"]) - set(model.classes_.tolist())
    ):
        warnings.warn(
            f"The test file has classes that no site has, such as {min(unknown)!r}. "
            "Their rows count as errors.",
            stacklevel=1,
        )
    show_site_scores(report)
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
    print()
    if task.has_classes:
        print(f"Classes: {', '.join(map(repr, model.classes_.tolist()))}")
    print(f"Model:   {out / 'model.npz'}\nReport:  {out / 'report.html'}")
