"""`flwr-svm train`: run a federation in this process, with each file as a site."""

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
from .._config.privacy import Privacy, listed_names
from .._config.settings import options_from, reader_from, study_path
from .._config.study import Study, read_privacy, unused_budget_note
from .._io.reader import Reader
from .._preprocessing.eval_set import EvalSets
from .._preprocessing.table import Table, match_names
from .._report.results import prepare_folder, save_results
from .._simulation.in_process import simulate
from .._simulation.splits import file_site_names, iid_split_by_person, site_name
from .._simulation.transport import Part
from .._utils.typing import Array
from .._utils.validation import check_count
from .columns import check_drops
from .summary import show_results
from .terminal import say, typed_options

_MAX_SITES = 10_000

_Rows: TypeAlias = tuple[Table, Array]


def run(args: Namespace) -> None:
    """Read the files, train, write the results to --out, and print a summary."""
    privacy = read_privacy(
        args.method, args.privacy, args.study, "--study FILE or --privacy FILE"
    )
    study = Study.of(study_path(args.study, args.privacy))
    notes = []
    if study.has_budget and args.method == "exact":  # It was typed, and is no default.
        notes.append(unused_budget_note(args.method))
        study = study.without_budget()
    typed = typed_options(args)
    reader = reader_from(typed, [*args.files, *args.test], study, log=say)
    if privacy:
        _check_none_dropped(privacy, reader.drop)
    options = options_from(
        typed, "--", privacy=privacy, study=study, preprocess=not args.no_preprocess
    )
    policy = _site_policy(args, privacy)
    _check_n_sites(args)
    names = file_site_names(args.files)

    tables, eval_sets, drop_notes = _read(args, reader, privacy)
    notes += drop_notes
    if privacy:  # The server cannot compare such sites.
        notes += _compare_files(args.files, args.test)
        notes += _table_notes(names, tables)
    prepare_folder(args.out)

    parts = list(_parts(args, names, tables))
    driver = simulate(options, parts, EvalSets(eval_sets), policy, log=say)
    model = driver.model
    report = driver.report
    report.warnings += notes
    report.settings["command"] = args.command_line
    save_results(args.out, model, report)
    show_results(model, report, args.out)


def _check_none_dropped(privacy: Privacy, drops: Sequence[str]) -> None:
    """Raise if a column to drop is one that the private run is told to use."""
    both = match_names(drops, listed_names(privacy))
    if both:
        raise ValueError(
            f"--drop names {min(both)!r}, but the privacy file lists it, and that file "
            "alone chooses the columns. Remove it there."
        )


def _site_policy(args: Namespace, privacy: Privacy | None) -> SitePolicy:
    if args.min_class_rows is None:
        return simulated_policy(privacy)
    if args.method != "sums":
        raise ValueError(
            "--min-class-rows applies only to --method sums. Leave it out."
        )
    return SitePolicy(
        allow_sums=True, allow_site_scores=True, min_class_rows=args.min_class_rows
    )


def _check_n_sites(args: Namespace) -> None:
    if args.sites is None:
        return
    if len(args.files) > 1:
        raise ValueError(
            f"--sites splits one file, but {len(args.files)} were given. Leave it out "
            "to make each file a site."
        )
    if check_count(args.sites, "--sites") > _MAX_SITES:
        raise ValueError(f"--sites may be at most {_MAX_SITES:,}; got {args.sites:,}.")


def _read(
    args: Namespace, reader: Reader, privacy: Privacy | None
) -> tuple[list[_Rows], list[_Rows], list[str]]:
    """Return the training rows, the test rows, and notes on the columns to drop.

    One error covers the problems of all files.
    """
    drops_by_table = []

    def training_rows(path: Path) -> _Rows:
        say(f"reading {path}")
        if privacy:  # The privacy file chooses the columns, so drops do not matter.
            return reader.per_record_rows(path, listed_names(privacy))
        table, y, dropped = reader.training_rows(path)
        drops_by_table.append((table, dropped))
        return table, y

    jobs = [partial(training_rows, path) for path in args.files]
    jobs += [partial(reader.test_rows, path) for path in args.test]
    rows = reader.each(call, jobs)
    notes = []
    if not privacy:
        notes = check_drops(reader.drop, args.drop or (), drops_by_table)
    n_files = len(args.files)
    return rows[:n_files], rows[n_files:], notes


def _compare_files(files: Sequence[Path], tests: Sequence[Path]) -> list[str]:
    """Refuse a file that is given twice. Return notes on training files in --test."""
    for first, second in [*combinations(files, 2), *combinations(tests, 2)]:
        if filecmp.cmp(first, second, shallow=False):
            raise ValueError(
                f"{first} and {second} are the same table, so each of its rows would "
                "count twice. Give it once."
            )
    return [
        f"The rows of {file} are test rows too, so they score too well, and their "
        "scores have no privacy."
        for file, test in product(files, tests)
        if filecmp.cmp(file, test, shallow=False)
    ]


def _table_notes(names: list[str], tables: list[_Rows]) -> list[str]:
    """Return the notes on the files, which sites under masks keep from the server."""
    return [
        f"Site {name!r}: {note.safe}."
        for name, (table, _) in zip(names, tables, strict=True)
        for note in table.notes
        if note.is_reported
    ]


def _parts(args: Namespace, names: list[str], tables: list[_Rows]) -> Iterator[Part]:
    """Yield each site's name and data, for `simulate`."""
    if args.sites is None:
        for name, (table, y) in zip(names, tables, strict=True):
            yield Part(name, table, y)
        return
    table, y = tables[0]
    table = replace(table, is_part=True)
    seed = check_count(args.seed, "--seed", least=0)
    sites = iid_split_by_person(table.ids, len(y), args.sites, seed)
    for index in range(args.sites):
        rows = np.flatnonzero(sites == index)
        yield Part(site_name(index, args.sites), table[rows], y[rows])
