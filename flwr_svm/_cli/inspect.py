"""`flwr-svm inspect`: show how files will be read, and where the sites differ."""

from argparse import Namespace
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

from .._algorithms.private.bounds import MAX_SHARE_OUTSIDE
from .._config.policy import UNRESTRICTED
from .._config.settings import reader_from
from .._config.study import Study
from .._io.roles import Examined
from .._preprocessing.between_sites import differences
from .._preprocessing.class_spellings import common_classes, labels_like
from .._preprocessing.summary import Summary, agree, odd_sites
from .._preprocessing.table import Table, TableError
from .._simulation.splits import file_site_names
from .._site.tables import GivenData, SiteTables
from .._svm.params import TASK_OF
from .._tasks import TASKS
from .._utils.labels import Labels, check_labels, label_type
from .._utils.validation import DataError
from .columns import check_drops, show_columns, show_outside
from .terminal import show, typed_options


def run(args: Namespace) -> None:
    """Show all that can be read, and then fail if training would."""
    study = Study.of(args.study)
    reader = reader_from(typed_options(args), args.files, study)
    names = dict(zip(args.files, file_site_names(args.files), strict=True))
    sites: dict[str, Examined] = {}
    n_outside: Counter[str] = Counter()

    def read(path: Path) -> None:
        examined = reader.examine(path)
        sites[names[path]] = examined
        show(f"{path}: {len(examined.table):,} rows")
        show_columns(examined)
        for outside in show_outside(examined.table, study):
            n_outside[outside.column] += outside.n_cells
        show("")
        if examined.problems:
            raise TableError("", parts=examined.problems)
        try:
            _apply_study(examined, names[path], study, reader.estimator)
        except DataError as error:
            text = str(error).removeprefix(f"{path}: ")
            raise TableError(f"{path}: {text}") from None

    try:
        reader.each(read, args.files)
    except TableError:
        _compare(sites, study, are_complete=False)
        raise
    tables = [(examined.table, examined.dropped) for examined in sites.values()]
    for note in check_drops(reader.drop, args.drop or (), tables):
        show(f"note: {note}")
    _compare(sites, study, are_complete=True)
    n_rows = sum(len(examined.table) for examined in sites.values())
    missed = [name for name, n in n_outside.items() if n > MAX_SHARE_OUTSIDE * n_rows]
    if missed and study.has_budget:
        raise ValueError(
            f"Most cells of {missed} lie outside the study's bounds, so a private run "
            "would stop. Check the units, and correct the columns or their bounds."
        )


def _apply_study(examined: Examined, site: str, study: Study, estimator: str) -> None:
    """Hold a table to the study's classes and categories, in place, as a site would."""
    task = TASKS[TASK_OF[estimator]]
    data = GivenData(examined.table, examined.y)
    rows = SiteTables(site, data, study, UNRESTRICTED, task).all_rows
    assert isinstance(rows.X, Table)
    examined.table = rows.X
    examined.y = rows.y.values() if task.has_classes else rows.y.codes


def _compare(sites: Mapping[str, Examined], study: Study, are_complete: bool) -> None:
    """Print how the sites differ, and raise for differences that would stop training.

    Unless the tables `are_complete`, with no column refused, it only prints.
    """
    summaries = {
        site: Summary.of(examined.table, True) for site, examined in sites.items()
    }
    labels = _labels_by_site(sites)
    class_counts = {
        site: dict(zip(y.classes.tolist(), y.counts.tolist(), strict=True))
        for site, y in labels.items()
    }
    found = differences(summaries, class_counts, study.listed)
    errors = []
    for difference in found:
        if difference.is_clash and are_complete:
            errors.append(difference.text)
        else:
            show(f"note: {difference.text}")
    if not are_complete:
        return

    for site, reason in odd_sites(summaries).items():
        errors.append(f"Site {site!r}: {reason}.")
    site_by_type = {label_type(y.classes): site for site, y in labels.items()}
    if len(site_by_type) > 1:
        errors.append(
            f"The label holds text at {site_by_type['text']!r} but numbers at "
            f"{site_by_type['numeric']!r}. Spell the classes alike, or list their "
            "spellings under [values] in the study file."
        )
    if errors:
        raise ValueError("\n".join(errors))
    sizes = {site: len(examined.table) for site, examined in sites.items()}
    agree(summaries, sizes, True)  # It raises if the columns cannot be merged.
    if len(sites) > 1 and not found:
        show("The sites agree on their columns, and no spelling or scale stands out.")


def _labels_by_site(sites: Mapping[str, Examined]) -> dict[str, Labels]:
    """Return the labels of each site that has any, spelt alike if possible."""
    labels = {
        site: check_labels(examined.y, len(examined.y))
        for site, examined in sites.items()
        if len(examined.y)
    }
    classes = common_classes([y.classes for y in labels.values()])
    if classes is None:
        return labels
    return {site: labels_like(y, classes) for site, y in labels.items()}
