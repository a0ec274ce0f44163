"""`flwr-svm train`."""

import filecmp
import warnings
from argparse import Namespace
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import numpy as np

from .._data.eval_set import EvalSets
from .._data.reader import Reader
from .._data.table import match_names
from .._methods.settings import options_from, reader_from
from .._model.model import Model
from .._privacy.facts import Privacy, public_columns
from .._privacy.policy import SitePolicy, simulated_policy
from .._privacy.study import read_privacy
from .._report.report import Report
from .._report.results import prepare_folder, save_results
from .._report.text import format_bytes
from .._server.coordinator import Coordinator
from .._simulation.in_process import run_in_process
from .._simulation.splits import file_site_names, iid_split, site_name
from .._site.site import Site
from .._utils.validation import check_count
from .terminal import given, say

_MAX_SITES = 10_000
_SITES_SHOWN = 25


def run(args: Namespace) -> None:
    reader = reader_from(given(args), log=say)
    privacy = read_privacy(args.method, args.privacy, "--privacy FILE")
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
        given(args), "--", privacy=privacy, preprocess=not args.no_preprocess
    )
    coordinator = Coordinator(
        options, EvalSets(map(reader.test_rows, args.test)), log=say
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
