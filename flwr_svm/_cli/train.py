"""`flwr-svm train`."""

import difflib
import filecmp
from argparse import Namespace
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations, product
from operator import call
from pathlib import Path
from typing import TypeAlias

import numpy as np

from .._config.policy import SitePolicy, simulated_policy
from .._config.privacy import Privacy, public_columns
from .._config.settings import options_from, reader_from, study_path
from .._config.study import Study, read_privacy, unused_budget_note
from .._io.reader import Reader
from .._model.model import Model
from .._preprocessing.eval_set import EvalSets
from .._preprocessing.table import Table, match_names, suggest
from .._report.report import Report
from .._report.results import prepare_folder, save_results
from .._report.text import format_bytes, summary
from .._simulation.in_process import simulate
from .._simulation.splits import file_site_names, iid_split, site_name
from .._tasks import task_of
from .._utils.typing import Array
from .._utils.validation import check_count
from .evaluate import show_notes, show_site_scores
from .terminal import given, say, show

_MAX_SITES = 10_000
_SITES_SHOWN = 25

_Rows: TypeAlias = tuple[Table, Array]


def run(args: Namespace) -> None:
    budget = args.privacy or (args.study if args.method == "private" else None)
    privacy = read_privacy(args.method, budget, "--study FILE or --privacy FILE")
    study = Study.of(study_path(args.study, args.privacy))
    notes = []
    if study.has_budget and args.method == "exact":  # It was typed, and is no default.
        notes.append(unused_budget_note(args.method))
        study = study.without_budget()
    reader = reader_from(given(args), [*args.files, *args.test], study, log=say)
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
    tables, tests = _read(args, reader, notes, is_private=privacy is not None)
    if privacy or options.secure_aggregation:  # The server cannot compare such sites.
        notes += _compare_files(args.files, args.test)
        notes += _table_notes(names, tables)
    prepare_folder(args.out)
    parts = list(_parts(args, names, tables))
    driver = simulate(options, parts, EvalSets(tests), policy, log=say)
    model, report = driver.model, driver.report
    report.warnings += notes
    report.settings["command"] = args.typed
    save_results(args.out, model, report)
    _summarise(model, report, args.out)


def _compare_files(files: Sequence[Path], tests: Sequence[Path]) -> list[str]:
    """Refuse a file that would count twice, and return notes on other copies."""
    for a, b in [*combinations(files, 2), *combinations(tests, 2)]:
        if filecmp.cmp(a, b, shallow=False):
            raise ValueError(
                f"{a} and {b} are the same table, so each of its rows would count "
                "twice. Give it once."
            )
    return [
        f"The rows of {a} are test rows too, so they score too well, and their scores "
        "have no privacy."
        for a, b in product(files, tests)
        if filecmp.cmp(a, b, shallow=False)
    ]


def _table_notes(names: list[str], tables: list[_Rows]) -> list[str]:
    """Return the notes on the files, which sites under masks keep from the server."""
    return [
        f"Site {name!r}: {note.safe}."
        for name, (table, _) in zip(names, tables, strict=True)
        for note in table.notes
        if note.is_reported
    ]


def _policy(args: Namespace, privacy: Privacy | None) -> SitePolicy:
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
    args: Namespace, reader: Reader, notes: list[str], is_private: bool
) -> tuple[list[_Rows], list[_Rows]]:
    """Return the sites' rows and the test rows, or raise with all files' problems."""
    drops = []

    def site_rows(path: Path) -> _Rows:
        say(f"reading {path}")
        if is_private:  # It uses only the columns that its file lists.
            return reader.per_record_rows(path)
        table, y, dropped = reader.training_rows(path)
        drops.append((table, dropped))
        return table, y

    jobs = [partial(site_rows, path) for path in args.files]
    jobs += [partial(reader.test_rows, path) for path in args.test]
    rows = reader.each(call, jobs)
    if drops:
        notes += check_drops(args, reader, drops)
    return rows[: len(args.files)], rows[len(args.files) :]


def check_drops(
    args: Namespace, reader: Reader, tables: Sequence[tuple[Table, set[str]]]
) -> list[str]:
    """Refuse a misspelt drop. Return notes on the study's drops for sites elsewhere."""
    notes = []
    columns = list(dict.fromkeys(it for table, _ in tables for it in table.columns))
    for name in sorted(set(reader.drop).difference(*(had for _, had in tables))):
        if name in (args.drop or ()):
            whose = "The file has" if len(tables) == 1 else "The files have"
            hint = suggest(name, columns, "The features")
            raise ValueError(f"{whose} no column {name!r} to drop. {hint}")
        near = difflib.get_close_matches(name, columns, 1, cutoff=0.85)
        if near:
            raise ValueError(
                f"The study drops {name!r}, which no file has, but one has "
                f"{near[0]!r}. Correct the study file, or remove that drop."
            )
        notes.append(f"The study drops {name!r}, which no file has.")
    return notes


def _parts(
    args: Namespace, names: list[str], tables: list[_Rows]
) -> Iterator[tuple[str, Table, Array, None]]:
    for name, (table, y) in zip(names, tables, strict=True):
        if args.sites is None:
            yield name, table, y, None
            continue
        table = replace(table, is_part=True)
        owner = iid_split(len(y), args.sites, check_count(args.seed, "--seed", 0))
        for index in range(args.sites):
            rows = np.flatnonzero(owner == index)
            yield site_name(index, args.sites), table[rows], y[rows], None


def _summarise(model: Model, report: Report, out: Path) -> None:
    task = task_of(model._svm.params)
    show(f"\n{summary(report)}")
    if not report.metrics and not report.validation:
        own_rows = (
            ""
            if report.epsilon or "validation" not in task.options
            else ", or --validation cv, which needs no test rows"
        )
        print(f"No scores: give --test FILE for them{own_rows}.")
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
    show_notes(report)
    print()
    if task.has_classes:
        print(f"Classes: {', '.join(map(repr, model.classes_.tolist()))}")
    print(f"Model:   {out / 'model.npz'}\nReport:  {out / 'report.html'}")
