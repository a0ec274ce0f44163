"""The training rows as the report describes them, from what set-up has learnt."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from .._preprocessing.preprocessor import Feature, Preprocessor
from .._preprocessing.sparse_scaler import SparseScaler
from .._preprocessing.spelling import as_digit, category_for
from .._preprocessing.statistics import DataStatistics
from .._preprocessing.summary import ColumnSummary, Summary, align
from .._preprocessing.table import MISSING
from .._report.cohort import describe
from .job import Job

MAX_COLUMNS = 500  # A wider table is not described.

Columns = dict[str, ColumnSummary]


def describe_outcome(job: Job, sites: Mapping[str, DataStatistics]) -> dict[str, Any]:
    """Return `Report.outcome`, from the statistics of the sites that have rows."""
    classes = job.run.sites.total.classes.tolist()
    parts = {}
    for site, own in sites.items():
        if job.run.task.has_classes:
            counts = dict(zip(own.classes.tolist(), own.counts.tolist(), strict=True))
            categories = {str(label): counts.get(label, 0) for label in classes}
            parts[site] = ColumnSummary(own.n_rows, categories=categories)
        elif own.target is not None:
            parts[site] = ColumnSummary(own.n_rows, *own.target.tolist())
        else:
            return {}
    return describe(parts, _sizes(sites), job.roster.min_class_rows)


def describe_columns(
    job: Job, sites: Mapping[str, DataStatistics]
) -> dict[str, dict[str, Any]]:
    """Return `Report.cohort`. It is empty unless each site told of its columns."""
    by_site = {site: _columns(job, site, own) for site, own in sites.items()}
    if not all(by_site.values()):
        return {}
    sizes = _sizes(sites)
    min_count = job.roster.min_class_rows
    return {
        name: describe({site: by_site[site][name] for site in sites}, sizes, min_count)
        for name in next(iter(by_site.values()))
    }


def _sizes(sites: Mapping[str, DataStatistics]) -> dict[str, int]:
    return {site: own.n_rows for site, own in sites.items()}


def _columns(job: Job, site: str, statistics: DataStatistics) -> Columns:
    """Return a site's columns in their own units, under the agreed names."""
    preprocessor = job.run.sites.preprocessor
    width = preprocessor.n_features_in if preprocessor else statistics.n_features
    if isinstance(preprocessor, SparseScaler) or width > MAX_COLUMNS:
        return {}
    if preprocessor is None or not preprocessor.imputes:
        return _from_moments(statistics, preprocessor)
    if job.run.sites.summed:
        summary = job.state.columns
    else:
        summary = job.roster.handshakes[site].summary
    if summary is None:
        return {}
    return _from_summary(site, summary, statistics.n_rows, preprocessor)


def _from_moments(
    statistics: DataStatistics, preprocessor: Preprocessor | None
) -> Columns:
    """Describe rows that are not preprocessed, if their moments came by column."""
    width = statistics.n_features
    has_no_moments = width == 1 and not statistics.variance.any()
    if len(statistics.mean) != width or has_no_moments:
        return {}
    names = [f"x{index}" for index in range(width)]
    if preprocessor:
        names = preprocessor.names
    moments = zip(statistics.mean.tolist(), statistics.variance.tolist(), strict=True)
    return {
        name: ColumnSummary(statistics.n_rows, mean, variance)
        for name, (mean, variance) in zip(names, moments, strict=True)
    }


def _from_summary(
    site: str, summary: Summary, n_rows: int, preprocessor: Preprocessor
) -> Columns:
    columns = align(site, summary, n_rows, preprocessor.names, None)
    return {
        feature.name: _as_agreed(columns[feature.name], feature)
        for feature in preprocessor.features
    }


def _as_agreed(column: ColumnSummary, feature: Feature) -> ColumnSummary:
    """Give a site's column the type and the spellings that the model has."""
    own = column.categories or {}
    if feature.categories is not None:
        known = set(feature.categories)
        counts = Counter(dict.fromkeys(feature.categories, 0))
        for category, count in own.items():
            counts[category_for(category, known)] += count
        del counts[MISSING]
        return ColumnSummary(counts.total(), categories=dict(counts))
    if not own:
        return ColumnSummary(column.count, column.mean, column.variance)
    # It holds TRUE and FALSE, where other sites have 1 and 0.
    n_true = sum(count for text, count in own.items() if as_digit(text) == "1")
    share = n_true / max(1, column.count)
    return ColumnSummary(column.count, share, share * (1 - share))
