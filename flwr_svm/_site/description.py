"""What a site says of its data in a handshake."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from .._config.policy import (
    SitePolicy,
    allows_all_rows,
    allows_histograms,
    fewest_in_a_count,
)
from .._federation.dataset import Dataset
from .._federation.handshake import Handshake, Invitation
from .._federation.query import Sends
from .._federation.study_rules import check_pending
from .._preprocessing.preprocessor import plain_matrix
from .._preprocessing.statistics import MAX_FEATURES, DataStatistics
from .._preprocessing.summary import ColumnSummary, Summary
from .._preprocessing.table import MAX_NOTES, Categories, Table, select
from .._protocol.message import RefusalError
from .._utils.matrices import NARROW, is_wide
from .tables import SiteTables


def only_width(n_features: int) -> Handshake:
    """Return a handshake that tells nothing but the number of features."""
    return Handshake(DataStatistics(n_features, np.empty(0), np.empty(0, np.int64)))


def describe_rows(
    tables: SiteTables,
    sends: Sends,
    invitation: Invitation,
    policy: SitePolicy,
    has_hook: bool,
) -> Handshake:
    """Return the statistics of the training rows, and what the server must plan by.

    Parameters
    ----------
    tables : SiteTables
    sends : Sends
        What the run's method sends, which decides whether small classes count.
    invitation : Invitation
    policy : SitePolicy
    has_hook : bool
        Whether the site has a `dp_hook`. It then sends nothing exact about its cells.

    Returns
    -------
    handshake : Handshake
    """
    dataset = tables.training(sends)
    check_pending(tables.study, tables.all_rows.X, tables.all_rows.y)
    if invitation.preprocess and has_hook:
        raise RefusalError(
            "it has a dp_hook, and preprocessing would send its exact means and "
            "categories; prepare the data first, and set preprocess=False"
        )
    moments = "none" if has_hook else invitation.moments
    is_by_column = invitation.preprocess or moments == "features"
    if is_by_column and is_wide(dataset.matrix) and not allows_all_rows(policy):
        raise RefusalError(
            "its rows are wide and sparse, so a column's mean is often one row's "
            "cell; use method='exact' with no preprocessing, or let it allow raw "
            "rows with no cap"
        )
    handshake = _statistics(dataset, invitation.preprocess, moments)
    if not has_hook:
        notes = dataset.notes[:MAX_NOTES]
        handshake = replace(handshake, checksum=dataset.checksum, notes=notes)
    return replace(
        with_test_rows(handshake, tables, policy),
        has_groups=dataset.ids is not None,
        has_hook=has_hook,
        min_class_rows=policy.min_class_rows,
        n_withheld=dataset.left_out["withheld"],
        tests_on_training_rows=_are_equal(tables.all_rows, tables.test_rows),
    )


def with_test_rows(
    handshake: Handshake, tables: SiteTables, policy: SitePolicy
) -> Handshake:
    """Add what the server must know to plan the scores."""
    handshake = replace(handshake, withholds_histograms=not allows_histograms(policy))
    if not tables.test_rows:
        return handshake
    is_small = tables.test_rows.y.counts < fewest_in_a_count(policy)
    return replace(
        handshake,
        has_test_rows=not is_small.all(),
        n_rare_test_classes=int(is_small.sum()),
    )


def describe_columns(dataset: Dataset, preprocess: bool) -> Handshake:
    """Return the columns' names or number, and nothing about the rows."""
    has_names = preprocess or isinstance(dataset.X, Table)
    if dataset.n_columns > MAX_FEATURES or (has_names and is_wide(dataset.matrix)):
        raise RefusalError(
            "its rows have too many columns for sums; use method='exact'"
        )
    if not dataset.n_columns or not has_names:
        return only_width(dataset.n_columns)
    summary = Summary.of(dataset.table, False)
    if summary.is_sparse:  # Its last column is the last that some row has.
        last = max(map(int, filter(str.isdecimal, summary.columns)), default=1)
        spare = range(last + 1, min(NARROW + 1, 2 ** last.bit_length()))
        padding = dict.fromkeys(map(str, spare), ColumnSummary())
        summary = replace(summary, columns=summary.columns | padding)
    return replace(only_width(len(summary.columns)), summary=summary)


def _statistics(dataset: Dataset, preprocess: bool, moments: str) -> Handshake:
    """Return the class sizes and moments and, for named columns, a summary of each."""

    def statistics(matrix: np.ndarray, moments: str) -> DataStatistics:
        return DataStatistics.of(matrix, dataset.y, moments, dataset.weights)

    no_cells = np.empty((0, dataset.n_columns))
    is_table = isinstance(dataset.X, Table)
    if not len(dataset):
        return Handshake(statistics(no_cells, "none"))
    if dataset.matrix is not None and is_wide(dataset.matrix):
        own = statistics(dataset.matrix, "features" if preprocess else moments)
        return Handshake(own, is_wide=True, is_open_ended=is_table)
    if preprocess:
        table, n_rare = dataset.shown_table()
        if n_rare:  # Names and ids are refused, not withheld as rare.
            Summary.of(dataset.table, True)
        summary = Summary.of(table, True)
        return Handshake(statistics(no_cells, "none"), summary, n_rare_values=n_rare)
    if isinstance(dataset.X, Table):
        own = statistics(plain_matrix(dataset.X), moments)
        return Handshake(own, Summary.of(dataset.X, False))
    return Handshake(statistics(dataset.X, moments))


def _are_equal(training: Dataset, test: Dataset | None) -> bool:
    """Tell whether the test rows are the training rows."""
    if test is None or len(test) != len(training):
        return False
    own, X = training.X, test.X
    if isinstance(X, Table) != isinstance(own, Table):
        return False
    with suppress(ValueError):
        if isinstance(X, Table) and isinstance(own, Table) and own.columns:
            from .._preprocessing.cells import typed

            texts = {k for k, v in own.columns.items() if isinstance(v, Categories)}
            X = typed(select(X, list(own.columns)), texts)
        return Dataset(X, test.y, "", training.weights).checksum == training.checksum
    return False
