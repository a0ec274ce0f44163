"""Comparing what the sites said at set-up, for signs of a mistake."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping

import numpy as np
from scipy.sparse import issparse

from .._algorithms.pool import Pool
from .._config.study import Study
from .._preprocessing.between_sites import Difference, differences
from .._preprocessing.checksum import checksum
from .._preprocessing.moments import Outlier, outliers
from .._preprocessing.preprocessor import Feature, Preprocessor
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
MAX_NAMED = 5  # columns or sites in one note
_ALL = "its cells as a whole"
_WITHHELD = {
    "n_withheld": "classes",
    "n_rare_values": "categories and columns, as if they were missing,",
    "n_rare_test_classes": "from the scores the classes of test rows",
}


class Comparison:
    """Compares the sites' tables, anew after any handshake or further test rows.

    Parameters
    ----------
    roster : Roster
    study : Study
    test_rows : mapping of str to tuple
        The server's, by a name for messages.
    """

    def __init__(
        self,
        roster: Roster,
        study: Study,
        test_rows: Mapping[str, tuple[Array, Labels]],
    ) -> None:
        self._roster = roster
        self._study = study
        self._test_rows = test_rows
        self._version: tuple[int, int] | None = None  # of what `_found` is about
        self._found: list[Difference] = []

    def differences(self) -> list[Difference]:
        """Return what is amiss. Sites that hide their sizes say nothing to compare."""
        roster = self._roster
        version = roster.n_admissions, len(self._test_rows)
        if version != self._version and not roster.sites.summed:
            self._version = version
            far_out = list(_outliers(roster))
            noted = {column.name for _, column, _ in far_out}
            self._found = [
                *_copies(roster, self._test_rows),
                *map(Difference, _outlier_notes(far_out) + _table_notes(roster)),
                *_table_differences(roster, self._study, noted),
            ]
        return self._found


def unconfirmed(roster: Roster, pool: Pool) -> list[str]:
    """Return the sites that claim absurd moments, but sent only ordinary rows."""
    sites = set()
    for site, column, outlier in _outliers(roster):
        if outlier.distance > ABSURD and site in pool.by_site:
            X = dense(pool.by_site[site].rows.X)
            values = X if column.name == _ALL else X[:, outlier.column]
            gaps = np.abs(values * column.scale + column.centre - outlier.centre)
            if gaps.max() < outlier.gap / 10:
                sites.add(site)
    return sorted(sites)


def withholding_notes(roster: Roster) -> list[str]:
    """Name the sites that left out what they have too few rows of."""
    handshakes = roster.handshakes
    notes = []
    for key, what in _WITHHELD.items():
        counts = {site: getattr(handshakes[site], key) for site in sorted(handshakes)}
        sites = [f"{site} ({count})" for site, count in counts.items() if count]
        if sites:
            notes.append(
                f"Sites withheld {what} of which they have fewer than "
                f"min_class_rows rows: {', '.join(sites)}."
            )
    return notes


def _listed(names: list[str]) -> str:
    more = " and more" if len(names) > MAX_NAMED else ""
    return ", ".join(names[:MAX_NAMED]) + more


def _outlier_notes(far_out: list[tuple[str, Feature, Outlier]]) -> list[str]:
    """Name each site whose values in some column lie far from all the others'."""
    found = defaultdict(list)
    for site, column, outlier in far_out:
        found[site].append(f"{column.name} ({outlier.distance:.2g} deviations)")
    return [
        f"Site {site!r} has values far from the other sites' in {_listed(columns)}. "
        "They are taken as they are, and set the scale for all."
        for site, columns in sorted(found.items())
    ]


def _table_notes(roster: Roster) -> list[str]:
    """Pass on the sites' notes about their tables."""
    sites_by_note = defaultdict(list)
    for site in sorted(roster.handshakes):
        for note in roster.handshakes[site].notes:
            sites_by_note[note].append(repr(site))
    return [
        f"{'Each of the sites' if len(sites) > 1 else 'Site'} {_listed(sites)}: {note}."
        for note, sites in sites_by_note.items()
    ]


def _table_differences(
    roster: Roster, study: Study, noted: set[str]
) -> list[Difference]:
    """Return how the labels and columns differ. `noted` columns have outliers."""
    classes = {
        site: dict(zip(own.classes.tolist(), own.counts.tolist(), strict=True))
        for site, own in roster.sites.statistics.items()
    }
    summaries = dict(sorted(roster.summaries.items()))
    return differences(
        summaries, classes, study.listed, lambda name: repr(name) in noted
    )


def _copies(
    roster: Roster, tests: Mapping[str, tuple[Array, Labels]]
) -> list[Difference]:
    """Name the sites and the test files that seem to hold one and the same table."""
    sizes = {
        f"site {site!r}": own.n_rows for site, own in roster.sites.statistics.items()
    }
    groups = _holders_of_equal_tables(roster, tests)
    found = []
    for names in groups:
        if any(set(names) < set(other) for other in groups):
            continue
        text = f"The same table is held by {' and '.join(names)}"
        n_sites = sum(sizes.get(name, 0) >= MIN_COPIED_ROWS for name in names)
        n_tests = sum(name in tests for name in names)
        if n_sites > 1 or n_tests > 1:
            text += ", so each of its rows would count twice. Give it once."
            found.append(Difference(text, is_clash=True))
        elif any(name not in sizes for name in names):
            found.append(Difference(f"{text}, so the scores are on training rows."))
    return found


def _holders_of_equal_tables(
    roster: Roster, tests: Mapping[str, tuple[Array, Labels]]
) -> list[tuple[str, ...]]:
    holders: dict[Hashable, list[str]] = defaultdict(list)
    for site, handshake in sorted(roster.handshakes.items()):
        statistics = roster.sites.statistics.get(site, handshake.statistics)
        for key in _fingerprints(statistics, [handshake.checksum]):
            holders[key].append(f"site {site!r}")
        if handshake.tests_on_training_rows:
            holders[site] += [f"site {site!r}", "its own test rows"]
    for name, (X, y) in tests.items():
        checksums = [checksum([X], y)]
        if not issparse(X):  # A site may hold it as a table.
            checksums.append(checksum(X.T, y))
        for key in _fingerprints(DataStatistics.of(X, y, "features"), checksums):
            holders[key].append(name)
    groups = dict.fromkeys(tuple(dict.fromkeys(names)) for names in holders.values())
    return [names for names in groups if len(names) > 1]


def _fingerprints(
    statistics: DataStatistics, checksums: Iterable[int | None]
) -> Iterator[Hashable]:
    """Yield what equal tables share. Moments also know them in another order."""
    if not statistics.n_rows:
        return
    sizes = tuple(statistics.classes.tolist()), tuple(statistics.counts.tolist())
    yield from ((sizes, value) for value in checksums if value is not None)
    if len(statistics.mean) > 1 and statistics.variance.any():
        moments = np.round([statistics.mean, statistics.variance], 8) + 0.0  # no -0.0
        yield sizes, moments.tobytes()


def _outliers(roster: Roster) -> Iterator[tuple[str, Feature, Outlier]]:
    """Compare the numeric columns, in their own units."""
    if any(handshake.is_wide for handshake in roster.handshakes.values()):
        return  # Most columns of sparse rows are in use at one site alone.
    sites = {
        site: own for site, own in sorted(roster.sites.statistics.items()) if own.n_rows
    }
    if len(sites) < 2:
        return
    preprocessor = roster.sites.preprocessor
    if preprocessor and preprocessor.imputes:
        columns, moments = _moments_before(preprocessor, roster, sites)
    else:
        columns, moments = _plain_moments(preprocessor, sites)
    if len(moments) > 1 and columns:
        counts, means, variances = np.moveaxis(np.array(list(moments.values())), 2, 0)
        for outlier in outliers(counts, means, variances):
            yield list(moments)[outlier.site], columns[outlier.column], outlier


def _moments_before(
    preprocessor: Preprocessor, roster: Roster, sites: Mapping[str, DataStatistics]
) -> tuple[list[Feature], dict[str, Array]]:
    """Return the numeric columns, and each site's count, mean and variance of each."""
    numeric = [
        feature for feature in preprocessor.features if feature.categories is None
    ]
    moments = {}
    for site, statistics in sites.items():
        summary = roster.handshakes[site].summary
        assert summary is not None
        by_name = align(site, summary, statistics.n_rows, preprocessor.names, None)
        own = [by_name[feature.name] for feature in numeric]
        moments[site] = np.array(
            [(each.count, each.mean, each.variance) for each in own]
        )
    columns = [Feature(repr(each.name), each.centre, each.scale) for each in numeric]
    return columns, moments


def _plain_moments(
    preprocessor: Preprocessor | None, sites: Mapping[str, DataStatistics]
) -> tuple[list[Feature], dict[str, Array]]:
    """Do the same for rows that are not preprocessed."""
    width = max(len(own.mean) for own in sites.values())
    moments = {
        site: np.column_stack([np.full(width, own.n_rows), own.mean, own.variance])
        for site, own in sites.items()
        if len(own.mean) == width
    }
    names = [f"column {index}" for index in range(width)]
    if width <= 1:
        names = [_ALL]
    elif preprocessor:
        names = [repr(name) for name in preprocessor.names]
    return [Feature(name) for name in names], moments
