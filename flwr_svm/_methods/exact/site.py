"""The site half: first some seeds, and then the rows that violate the pool's model."""

from dataclasses import replace

import numpy as np

from ..._protocol.message import (
    BOOLEANS,
    FLOATS,
    LABELS,
    Message,
    compose,
    take,
    take_counts,
    take_text,
)
from ..._protocol.replies import RowsReply
from ..._svm.dual import DualModel
from ..._svm.params import Params
from ..._svm.rows import Rows
from ..._svm.solver import local_support
from ..._tasks import task_of
from ..._utils.matrices import (
    bytes_of_a_row,
    dense,
    dense_if_narrow,
    filled_columns,
    is_wide,
    narrowed,
    squared_lengths,
)
from ..._utils.typing import Array
from ..pool import first_of_each_class, unsent_rows

# A site looks for its seeds in a sample of at most this size. It takes the sample's
# support vectors or, where many classes would make that fit slow, nearest rivals.
SEED_SAMPLE = 1000
MAX_FITTED_CLASSES = 3
# A site scores rows until it has this many times its quota of violators to pick from.
OVERSAMPLING = 3
REPLY_BYTES = 2**27  # Further rows wait for the next round.


def answer(rows: Rows, request: Message) -> RowsReply:
    unsent = unsent_rows(len(rows), request)
    if "seeds" in request:
        return RowsReply(_seeds(rows, unsent, request), facts=compose(backlog=0))
    most = max(1, REPLY_BYTES // max(1, bytes_of_a_row(rows.X)))
    quota = min(most, int(take_counts(request, "quota")))
    chosen, backlog = violators(rows[unsent], request, quota)
    return RowsReply(unsent[chosen], facts=compose(backlog=backlog))


def violators(rows: Rows, problem: Message, quota: int) -> tuple[Array, int]:
    """Choose rows that would change the model; estimate how many more there are.

    `rows` must be in random order.
    """
    svm = DualModel.from_message(problem)
    n_classes, is_nu = len(svm.classes), svm.params.nu is not None
    slack = take(
        problem, "slack", FLOATS, *((n_classes,) * 2 if n_classes > 1 else (2,))
    )
    is_separable = bool(take(problem, "is_separable", BOOLEANS))
    enough = len(rows) if is_nu else quota * (OVERSAMPLING if is_separable else 1)
    task, gaps, found = task_of(svm.params), np.empty(0), np.empty(0, np.int64)
    while len(gaps) < len(rows) and len(found) <= enough:
        size = max(4 * len(gaps), 4 * enough + 1)
        part = rows[len(gaps) : len(gaps) + size]
        gaps = np.append(gaps, task.violations(svm, slack, part))
        found = np.flatnonzero(gaps > svm.params.tol)
    # Where classes overlap, the worst rows are mostly noise and would bias the pool.
    if is_nu:  # nu fixes how many rows are support vectors: those of least margin.
        found = found[np.argsort(-gaps[found], kind="stable")]
    elif is_separable and len(found) > quota:
        # Draw with odds that grow as far as the decision boundary.
        waits = np.random.default_rng(0).exponential(size=len(found))
        found = found[
            np.argsort(waits / np.minimum(gaps[found], 1 if n_classes > 1 else np.inf))
        ]
    chosen = found[:quota]
    backlog = len(found) * len(rows) // max(1, len(gaps)) - len(chosen)
    carried = rows.y.codes_in(take(problem, "carriers", LABELS, None))
    for code in np.unique(carried[carried >= 0]):
        farthest = np.where(carried == code, gaps, np.inf).argmin()
        chosen = np.union1d(chosen, [farthest])
    return chosen, backlog


def _seeds(rows: Rows, unsent: Array, request: Message) -> Array:
    """Choose first rows: those near another class if there is one, else any rows."""
    params = Params.from_json(take_text(request, "params"))
    quotas = take_counts(request, "seeds", None)
    if params.nu is None and len(quotas) > 1 and quotas.any():  # nu needs a fair draw.
        is_fitted = len(quotas) <= MAX_FITTED_CLASSES
        sample = rows[
            unsent[: SEED_SAMPLE if is_fitted else min(SEED_SAMPLE, 20 * quotas.sum())]
        ]
        sample = replace(sample, X=dense_if_narrow(sample.X))
        near = local_support(params, sample) if is_fitted else _nearest_rivals(sample)
        is_other = np.ones(len(unsent), bool)
        is_other[[] if near is None else near] = False
        unsent = unsent[np.argsort(is_other, kind="stable")]
    return first_of_each_class(unsent, rows.y, quotas)


def _nearest_rivals(rows: Rows) -> Array:
    """Return, for each row, the index of the nearest one of another class."""
    X = rows.X
    X = narrowed(X, filled_columns(X)) if is_wide(X) else X - X.mean(axis=0)
    with np.errstate(over="ignore", invalid="ignore"):  # The server refuses such rows.
        distances = squared_lengths(X) - 2 * dense(X @ X.T)  # less a constant
    distances[rows.y.codes[:, None] == rows.y.codes] = np.inf
    return np.asarray(distances.argmin(axis=1))
