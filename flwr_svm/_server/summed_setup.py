"""Set-up under masks: the preprocessing is fitted as if one site had all the rows."""

from dataclasses import replace

from .._algorithms.statistics import ClassSizes, SummedStatistics
from .._federation.program import Program, federated_sum
from .._preprocessing.dense_statistics import check_listed, left_out_notes, with_moments
from .._preprocessing.preprocessor import Feature, Preprocessor
from .._preprocessing.summary import ColumnSummary, Summary, agree, preprocessed
from .._preprocessing.table import match_names
from .._svm.params import REGRESSION
from .._utils.labels import one_class
from .._utils.typing import Array
from .job import Job

_ALL = "all sites"


def sum_statistics(job: Job) -> Program[None]:
    """Learn the statistics of all rows, and the run's preprocessor, from one total."""
    run = job.run
    summaries = job.roster.summaries
    columns = _listed_columns(job, summaries)
    classes = job.study.listed_classes if run.task.has_classes else one_class(0).classes
    assert classes is not None
    yield from _leave_out_rare_classes(job, classes)
    query = SummedStatistics(classes, columns)
    replies = yield from federated_sum(query)

    check_listed(replies.totals["left_out"])
    job.state.notes += left_out_notes(replies.totals["left_out"])
    statistics, by_column = query.lists.read(
        replies.totals, run.task.name == REGRESSION
    )
    if not statistics.n_rows:
        raise ValueError(
            f"The sites together hold no rows to train on. {' '.join(job.state.notes)}"
        )
    if any(summary.is_sparse for summary in summaries.values()):
        _drop_padding(by_column)
    summary = Summary(by_column, False, columns.units, columns.conventions)
    job.state.columns = summary
    if summaries:
        run.sites.preprocessor = agree(
            {_ALL: summary}, {_ALL: statistics.n_rows}, columns.imputes
        )
    if columns.imputes and run.sites.preprocessor:
        run.sites.summed = preprocessed(
            _ALL, statistics, summary, run.sites.preprocessor
        )
    else:
        run.sites.summed = with_moments(statistics, by_column)


def _leave_out_rare_classes(job: Job, classes: Array) -> Program[None]:
    """Apply the strictest `min_class_rows` to each class's total.

    It takes a step of its own. Were a rare class in the first moments, and in no later
    ones, their difference would be its rows.
    """
    min_rows = job.roster.min_class_rows
    if min_rows <= 1:
        return
    replies = yield from federated_sum(ClassSizes(classes))
    sizes = replies.totals["sizes"]
    is_rare = (sizes > 0) & (sizes < min_rows)
    if not is_rare.any():
        return
    job.state.rare_classes = classes[is_rare]
    what = "All rows"
    if job.run.task.has_classes:
        what = f"The classes {classes[is_rare].tolist()}"
    job.state.notes.append(
        f"{what} were left out: they have fewer than min_class_rows={min_rows} rows "
        "over all sites."
    )


def _listed_columns(job: Job, summaries: dict[str, Summary]) -> Preprocessor:
    """Return the columns that the sites named, with the study's categories."""
    if summaries:
        columns = agree(summaries, dict.fromkeys(summaries, 0), False)
    else:
        handshakes = job.roster.handshakes.values()
        width = max(handshake.statistics.n_features for handshake in handshakes)
        columns = Preprocessor(tuple(Feature(f"x{i}") for i in range(width)), False)
    preprocess = job.run.options.preprocess
    listed = job.study.listed_categories if preprocess else {}
    found = match_names(columns.names, listed)
    features = tuple(
        Feature(name, categories=listed.get(found.get(name, "")))
        for name in columns.names
    )
    return replace(columns, features=features, imputes=preprocess)


def _drop_padding(columns: dict[str, ColumnSummary]) -> None:
    """Sites round up the width of a LIBSVM file, whose last column tells of a row."""
    for name in reversed(list(columns)[1:]):
        if columns[name].mean or columns[name].variance:
            return
        del columns[name]
