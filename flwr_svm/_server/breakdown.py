"""Which subgroups and importances a run measures, and on which rows."""

from dataclasses import replace

import numpy as np

from .._config.options import CV, HOLDOUT, Options
from .._metrics.breakdown import Breakdown
from .._metrics.importance import MAX_COLUMNS, Importance
from .._metrics.subgroups import MAX_SUBGROUPS, Subgroups
from .._preprocessing.preprocessor import Feature, Preprocessor
from .._preprocessing.table import match_names, suggest
from .job import Job

AT_SERVER = "the server's test rows"
AT_SITES = "the sites' test rows"


def with_rows_to_score(options: Options, has_test_rows: bool) -> Options:
    """Add "cv" to checked options, if subgroups or importance would have no rows."""
    if not is_asked(options) or has_test_rows or options.privacy:
        return options
    if CV in options.validation or HOLDOUT in options.validation:
        return options
    return replace(options, validation=[*options.validation, CV])


def is_asked(options: Options) -> bool:
    """Tell whether the user wants subgroups or importance."""
    return bool(options.subgroups or options.importance)


def source_of(job: Job) -> str | None:
    """Return the rows on which subgroups and importance are measured, if any."""
    options = job.run.options
    if job.eval_sets:
        return AT_SERVER
    if _sites_score_test_rows(job):
        return AT_SITES
    if job.budget:
        return None
    return next((kind for kind in (HOLDOUT, CV) if kind in options.validation), None)


def breakdown_on(job: Job, source: str) -> Breakdown:
    """Return what to measure on these rows: nothing, unless they are `source_of`."""
    if not is_asked(job.run.options) or source != source_of(job):
        return Breakdown()
    svm = job.run.progress.svm
    assert svm is not None
    return plan_breakdown(job, svm.n_features, len(svm.classes))


def plan_breakdown(job: Job, n_features: int, n_classes: int) -> Breakdown:
    """Find the columns among a model's features, or raise ValueError."""
    options = job.run.options
    if not is_asked(options):
        return Breakdown()
    if "validation" not in job.run.task.options:
        raise ValueError(
            f"subgroups and importance are not for {job.run.params.kind.__name__}, "
            "which is trained without labels. Leave them out."
        )
    columns = _columns(job.run.sites.preprocessor, n_features, bool(options.importance))
    subgroups = [_subgroups(name, columns) for name in options.subgroups]
    if not options.importance:
        return Breakdown(subgroups)
    names = [column.name for column in columns]
    widths = np.array([column.width for column in columns], np.int64)
    return Breakdown(subgroups, Importance(names, widths, n_classes))


def check_source(job: Job) -> None:
    """Refuse a run that has no rows on which to measure subgroups or importance."""
    if not is_asked(job.run.options) or source_of(job):
        return
    if job.budget:
        raise ValueError(
            "subgroups and importance need test rows with method='private', whose "
            "budget does not pay for them. Give test rows to the server or to an "
            "outside validator, or leave them out."
        )
    raise ValueError(
        "subgroups and importance need rows to score, but the study's test_sites "
        f"have none. Give them test rows, or set validation={CV!r}."
    )


def _sites_score_test_rows(job: Job) -> bool:
    if job.keyring:
        return not job.budget and bool(job.study.test_sites or job.study.validators)
    return any(handshake.has_test_rows for handshake in job.roster.handshakes.values())


def _columns(
    preprocessor: Preprocessor | None, n_features: int, shuffles: bool
) -> list[Feature]:
    """Return the columns in the order of their features."""
    named = preprocessor.in_output_order if preprocessor else []
    n_columns = len(named) or n_features
    if shuffles and n_columns > MAX_COLUMNS:
        raise ValueError(
            f"importance takes at most {MAX_COLUMNS} columns; got {n_columns:,}. Leave "
            "it out. With the linear kernel, the report has the features' weights."
        )
    if named:
        return named
    return [Feature(f"x{index}") for index in range(min(n_features, MAX_COLUMNS))]


def _subgroups(name: str, columns: list[Feature]) -> Subgroups:
    names = [column.name for column in columns]
    spelling = match_names([name], names).get(name)
    if spelling is None:
        raise ValueError(
            f"subgroups names {name!r}, which is none of the model's columns. "
            + suggest(name, names)
        )
    place = names.index(spelling)
    categories = columns[place].categories
    if not categories:
        raise ValueError(
            f"subgroups takes categorical columns, but {spelling!r} has no categories. "
            "If its numbers are codes, list it under `categorical` or give it the "
            "dtype 'category', and train with preprocess=True."
        )
    if len(categories) > MAX_SUBGROUPS:
        raise ValueError(
            f"The column {spelling!r} has {len(categories):,} categories, but "
            f"subgroups takes at most {MAX_SUBGROUPS}. Merge some, or leave it out."
        )
    start = sum(column.width for column in columns[:place])
    return Subgroups(spelling, start, list(categories))
