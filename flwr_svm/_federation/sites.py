"""What a program may know of the sites' data."""

from collections.abc import Iterable

import numpy as np

from .._metrics.base import Scores
from .._preprocessing.preprocessor import Preprocessor
from .._preprocessing.statistics import DataStatistics
from .._utils.typing import Array


class Sites:
    """The sites that have training rows. More can join between two steps.

    Parameters
    ----------
    sizes_are_secret : bool
        Whether the sites keep their own statistics to themselves. Each then counts no
        rows here, and `total` is known only if it was summed.

    Attributes
    ----------
    statistics : dict of str to DataStatistics
        By site, in the order of joining: those of the rows as they are trained on.
    summed : DataStatistics or None
        Those of all rows, if they came as one total.
    preprocessor : Preprocessor or None
    withholding_histograms : set of str
        The sites whose policy lets no histograms of scores out.
    min_count : int
        The smallest count that the report may show.
    own_scores : dict of str to dict
        Under masks: by site, the scores that it chose to show, by their source.
    """

    def __init__(self, sizes_are_secret: bool) -> None:
        self.sizes_are_secret = sizes_are_secret
        self.statistics: dict[str, DataStatistics] = {}
        self.summed: DataStatistics | None = None
        self.preprocessor: Preprocessor | None = None
        self.withholding_histograms: set[str] = set()
        self.min_count = 1
        self.own_scores: dict[str, dict[str, Scores]] = {}
        self._total: DataStatistics | None = None

    def enter(self, site: str, statistics: DataStatistics) -> None:
        self.statistics[site] = statistics
        self._total = None

    def remove(self, site: str) -> None:
        del self.statistics[site]
        self._total = None

    @property
    def total(self) -> DataStatistics:
        """The statistics of all sites' rows together."""
        if self._total is None:
            self._total = DataStatistics.total(self.statistics.values())
        return self.summed or self._total

    @property
    def visible(self) -> list[DataStatistics]:
        """The statistics of each site with rows whose own sums the server can read."""
        return [part for part in self.statistics.values() if part.n_rows]

    @property
    def with_rows(self) -> list[str]:
        """The sites that may have rows, sorted."""
        return [site for site in sorted(self.statistics) if self.have_rows([site])]

    def have_rows(self, sites: Iterable[str]) -> bool:
        """Tell whether any of these sites may have rows."""
        return any(self.sizes_are_secret or self.statistics[s].n_rows for s in sites)

    def own_scores_on(self, source: str) -> dict[str, Scores]:
        """Return, by site, those of `own_scores` from one source that have any rows."""
        return {
            site: by_source[source]
            for site, by_source in self.own_scores.items()
            if source in by_source and by_source[source].n_rows
        }

    def take_own_scores(self, by_site: dict[str, dict[str, Scores]]) -> None:
        """Add those of one exchange to `own_scores`."""
        for site, by_source in by_site.items():
            self.own_scores.setdefault(site, {}).update(by_source)

    def rank(self, site: str) -> int:
        """Return the number of sites that joined before this one."""
        return list(self.statistics).index(site)

    def first_folds(self, classes: Array) -> dict[str, Array]:
        """Count, for each site and class, the earlier sites that have the class."""
        parts = self.statistics.values()
        has_class = np.array([np.isin(classes, part.classes) for part in parts])
        n_earlier = np.cumsum(has_class, axis=0) - has_class
        return dict(zip(self.statistics, n_earlier, strict=True))
