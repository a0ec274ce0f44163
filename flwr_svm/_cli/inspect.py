"""`flwr-svm inspect`."""

from argparse import Namespace
from collections.abc import Mapping
from pathlib import Path

from .._config.policy import UNRESTRICTED
from .._config.settings import reader_from
from .._config.study import Study
from .._io.roles import Examined
from .._preprocessing.between_sites import differences
from .._preprocessing.class_spellings import common_classes, labels_like
from .._preprocessing.summary import Summary, agree, odd_sites
from .._preprocessing.table import Table, TableError
from .._simulation.splits import file_site_names
from .._site.holdings import Holdings
from .._svm.params import TASK_OF
from .._tasks import TASKS
from .._utils.labels import check_labels, label_type
from .._utils.validation import DataError
from .columns import show_columns
from .terminal import given, show
from .train import check_drops


def run(args: Namespace) -> None:
    """Show all that can be read, and then fail if training would."""
    study = Study.of(args.study)
    reader = reader_from(given(args), args.files, study)
    names = dict(zip(args.files, file_site_names(args.files), strict=True))
    sites: dict[str, Examined] = {}
    task = TASKS[TASK_OF[reader.estimator]]

    def read(path: Path) -> None:
        found = sites[names[path]] = reader.examine(path)
        show(f"{path}: {len(found.table):,} rows")
        show_columns(found)
        show("")
        if found.problems:
            raise TableError("", parts=found.problems)
        try:  # The study's lists bind the classes and categories.
            rows = Holdings(
                names[path],
                (found.table, found.y, None, None),
                study,
                UNRESTRICTED,
                task,
            ).all_rows
        except DataError as error:
            text = str(error).removeprefix(f"{path}: ")
            raise TableError(f"{path}: {text}") from None
        assert isinstance(rows.X, Table)
        found.table, found.y = (
            rows.X,
            rows.y.values() if task.has_classes else rows.y.codes,
        )

    try:
        reader.each(read, args.files)
    except TableError:
        _compare(sites, study, are_whole=False)
        raise
    drops = [(found.table, found.dropped) for found in sites.values()]
    for note in check_drops(args, reader, drops):
        show(f"note: {note}")
    _compare(sites, study, are_whole=True)


def _compare(sites: Mapping[str, Examined], study: Study, are_whole: bool) -> None:
    """Print the differences. If no column was refused, raise where the sites clash."""
    summaries = {site: Summary.of(it.table, True) for site, it in sites.items()}
    labels = {s: check_labels(it.y, len(it.y)) for s, it in sites.items() if len(it.y)}
    if (common := common_classes([it.classes for it in labels.values()])) is not None:
        labels = {site: labels_like(y, common) for site, y in labels.items()}
    counts = {
        site: dict(zip(y.classes.tolist(), y.counts.tolist(), strict=True))
        for site, y in labels.items()
    }
    found = differences(summaries, counts, study.listed)
    for difference in found:
        if not (difference.is_clash and are_whole):
            show(f"note: {difference.text}")
    if not are_whole:
        return
    clashes = [difference.text for difference in found if difference.is_clash]
    clashes += [f"Site {s!r}: {why}." for s, why in odd_sites(summaries).items()]
    kinds = {label_type(y.classes): site for site, y in labels.items()}
    if len(kinds) > 1:
        clashes.append(
            f"The label holds text at {kinds['text']!r} but numbers at "
            f"{kinds['numeric']!r}. Spell the classes alike, or list their spellings "
            "under [values] in the study file."
        )
    if clashes:
        raise ValueError("\n".join(clashes))
    agree(summaries, {site: len(it.table) for site, it in sites.items()}, True)
    if len(sites) > 1 and not found:
        show("The sites agree on their columns, and no spelling or scale stands out.")
