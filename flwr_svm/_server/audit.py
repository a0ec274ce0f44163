"""Comparing what the sites said at set-up, for signs of a mistake."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping

import numpy as np
from scipy.sparse import issparse

from .._config.study import Study
from .._preprocessing.between_sites import Difference, differences
from .._preprocessing.checksum import checksum
from .._preprocessing.moments import Outlier, outliers
from .._preprocessing.preprocessor import Feature
from .._preprocessing.statistics import DataStatistics
from .._preprocessing.summary import align
from .._utils.labels import Labels
from .._utils.matrices import dense
from .._utils.typing import Array
from .roster import Roster

# In the other sites' deviations. A site this far from them ruins their scaling, so its
# rows must show that its moments are true.
ABSURD = 100
MIN_COPIED_ROWS = 10  # Smaller tables can be equal by chance.
MAX_NAMED = 5  # columns in one note
_ALL = "its cells as a whole"


def outlier_notes(roster: Roster) -> list[str]:
    """Name each site whose values in some column lie far from all the others'."""
    found = defaultdict(list)
    for site, column, outlier in _outliers(roster):
        found[site].append(f"{column.name} ({outlier.distance:.2g} deviations)")
    return [
        f"Site {site!r} has values far from the other sites' in "
        f"{', '.join(columns[:MAX_NAMED])}{' and more' * (len(columns) > MAX_NAMED)}. "
        "They are taken as they are, and set the scale for all."
        for site, columns in sorted(found.items())
    ]


def table_notes(roster: Roster) -> list[str]:
    """Pass on the sites' notes about their tables."""
    sites = dict(sorted(roster.introductions.items()))
    said = defaultdict(list)
    for site, it in sites.items():
        for note in it.notes:
            said[note].append(repr(site))
    return [
        f"{'Each of the sites' if len(names) > 1 else 'Site'} "
        f"{', '.join(names[:MAX_NAMED])}"
        f"{' and more' * (len(names) > MAX_NAMED)}: {note}."
        for note, names in said.items()
    ]


def compare_tables(roster: Roster, study: Study) -> list[Difference]:
    """Return in what the sites' labels and columns differ."""
    sites = dict(sorted(roster.introductions.items()))
    classes = {
        site: dict(zip(it.classes.tolist(), it.counts.tolist(), strict=True))
        for site, it in roster.sites.site_statistics.items()
    }
    summaries = {site: it.summary for site, it in sites.items() if it.summary}
    named = {column.name for _, column, _ in _outliers(roster)}  # by `outlier_notes`
    return differences(
        summaries, classes, study.listed, lambda name: repr(name) in named
    )


def unconfirmed(roster: Roster) -> list[str]:
    """Return the sites that claim absurd moments, but sent only ordinary rows."""
    sites = set()
    for site, column, outlier in _outliers(roster):
        if outlier.distance > ABSURD and site in roster.sites.pool.uploads:
            X = dense(roster.sites.pool.uploads[site].rows.X)
            values = X[:, outlier.column] if column.name != _ALL else X
            gaps = np.abs(values * column.scale + column.centre - outlier.centre)
            if gaps.max() < outlier.gap / 10:
                sites.add(site)
    return sorted(sites)


def find_copies(
    roster: Roster, tests: Mapping[str, tuple[Array, Labels]]
) -> list[Difference]:
    """Name the sites and the test files that seem to hold one and the same table."""
    groups: dict[Hashable, list[str]] = defaultdict(list)
    for site, it in sorted(roster.introductions.items()):
        for key in _keys(
            roster.sites.site_statistics.get(site, it.statistics), [it.checksum]
        ):
            groups[key].append(f"site {site!r}")
    for name, (X, y) in tests.items():
        checksums = [checksum([X], y)]  # as an array, and as a table
        checksums += [] if issparse(X) else [checksum(X.T, y)]
        for key in _keys(DataStatistics.of(X, y, "features"), checksums):
            groups[key].append(name)
    twins = [
        list(dict.fromkeys(names)) for names in groups.values() if len({*names}) > 1
    ]
    twins += [
        [f"site {site!r}", "its own test rows"]
        for site, it in sorted(roster.introductions.items())
        if it.tests_on_training_rows
    ]
    sizes = {f"site {s!r}": it.n_rows for s, it in roster.sites.site_statistics.items()}
    found = []
    for names in dict.fromkeys(map(tuple, twins)):
        if any({*names} < {*other} for other in twins):
            continue
        text = f"The same table is held by {' and '.join(names)}"
        n_sites = sum(sizes.get(name, 0) >= MIN_COPIED_ROWS for name in names)
        if n_sites > 1 or sum(name in tests for name in names) > 1:
            text += ", so each of its rows would count twice. Give it once."
            found.append(Difference(text, is_clash=True))
        elif any(name not in sizes for name in names):
            found.append(Difference(f"{text}, so the scores are on training rows."))
    return found


def _keys(
    statistics: DataStatistics, checksums: Iterable[int | None]
) -> Iterator[Hashable]:
    """Yield what equal tables share. Moments also know them in another order."""
    if not statistics.n_rows:
        return
    sizes = tuple(statistics.classes.tolist()), tuple(statistics.counts.tolist())
    yield from ((sizes, it) for it in checksums if it is not None)
    if len(statistics.mean) > 1 and statistics.variance.any():
        yield (
            sizes,
            (np.round([statistics.mean, statistics.variance], 8) + 0.0).tobytes(),
        )


def _outliers(roster: Roster) -> Iterator[tuple[str, Feature, Outlier]]:
    """Compare the numeric columns, in their own units."""
    site_statistics = {
        site: it
        for site, it in sorted(roster.sites.site_statistics.items())
        if it.n_rows
    }
    by = roster.sites.preprocessor
    if any(it.is_wide for it in roster.introductions.values()):
        return  # Most columns of sparse rows are in use at one site alone.
    if by and by.imputes and site_statistics:
        columns = [it for it in by.features if it.categories is None]
        table = []
        for site, statistics in site_statistics.items():
            summary = roster.introductions[site].summary
            assert summary is not None
            parts = align(site, summary, statistics.n_rows, by.names, None)
            own = [parts[column.name] for column in columns]
            table.append([(it.count, it.mean, it.variance) for it in own])
        counts, means, variances = np.moveaxis(
            np.reshape(table, (len(table), len(columns), 3)), 2, 0
        )
        columns = [Feature(repr(it.name), it.centre, it.scale) for it in columns]
    else:
        width = max((len(it.mean) for it in site_statistics.values()), default=0)
        site_statistics = {
            site: it for site, it in site_statistics.items() if len(it.mean) == width
        }
        counts = np.array([[it.n_rows] * width for it in site_statistics.values()])
        means = np.array([it.mean for it in site_statistics.values()])
        variances = np.array([it.variance for it in site_statistics.values()])
        names = map(repr, by.names) if by else (f"column {n}" for n in range(width))
        columns = list(map(Feature, names if width > 1 else [_ALL]))
    if len(site_statistics) > 1 and columns:
        for outlier in outliers(counts, means, variances):
            yield list(site_statistics)[outlier.site], columns[outlier.column], outlier
