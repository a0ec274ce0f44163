"""What "exact" asks of a site: first some seeds, then the rows that violate a model."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from ..._federation.local import LocalData
from ..._federation.query import Selection
from ..._protocol.codec import INLINE, ArrayOf, Floats, Naturals
from ..._protocol.message import compose
from ..._protocol.spec import Counts, Spec
from ..._svm.dual import DualModel
from ..._svm.params import Params
from ..._svm.rows import Rows
from ..._svm.solver import local_support
from ..._svm.violation_bounds import ModelStep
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
from ..pool import NewRows, first_of_each_class

# A site looks for its seeds in a sample of at most this size. It takes the sample's
# support vectors or, where many classes would make that fit slow, nearest rivals.
SEED_SAMPLE = 1000
MAX_FITTED_CLASSES = 3
SAMPLE_PER_RIVAL = 20
# A site scores rows until it has this many times its quota of violators to pick from.
OVERSAMPLING = 3
REPLY_BYTES = 2**27  # Further rows wait for the next round.


@dataclass(frozen=True)
class PoolModel:
    """The pool's solution, as a site needs it to find violators.

    Parameters
    ----------
    svm : DualModel
    slack : ndarray of shape (n_classes, n_classes) or (2,)
        How far a row may pass the margin of each pair, or the band of residuals.
    is_separable : bool
        Whether the classes hardly overlap.
    carriers : ndarray
        With nu, the classes of which the pool needs a row far outside the margin.
    step : ModelStep
    """

    svm: Annotated[DualModel, INLINE]
    slack: Annotated[Array, Floats()]
    is_separable: bool
    carriers: Annotated[Array, ArrayOf(None)]
    step: ModelStep

    def violators(
        self, rows: Rows, quota: int, bounds: Array | None = None
    ) -> tuple[Array, int]:
        """Choose rows that would change the model.

        Parameters
        ----------
        rows : Rows
            In random order.
        quota : int
            The most to choose, besides any carriers.
        bounds : ndarray of shape (n_rows,), default=None
            Upper bounds on the rows' violations. They are lowered in place.

        Returns
        -------
        chosen : ndarray
            Indices into `rows`.
        backlog : int
            An estimate of how many more there are.
        """
        if bounds is None:
            bounds = np.full(len(rows), np.inf)
        gaps = self._violations(rows, quota, bounds)
        found = np.flatnonzero(gaps > self.svm.params.tol)
        chosen = self._by_priority(found, gaps[found], quota)[:quota]
        backlog = len(found) * len(rows) // max(1, len(gaps)) - len(chosen)
        carried = rows.y.codes_in(self.carriers)
        for code in np.unique(carried[carried >= 0]):
            farthest = np.where(carried == code, gaps, np.inf).argmin()
            chosen = np.union1d(chosen, [farthest])
        return chosen, backlog

    def _violations(self, rows: Rows, quota: int, gaps: Array) -> Array:
        """Score the first rows, until there are enough violators to choose from."""
        params = self.svm.params
        enough = quota * OVERSAMPLING if self.is_separable else quota
        if params.nu is not None:
            enough = len(rows)
        end = 0
        while end < len(rows) and np.sum(gaps[:end] > params.tol) <= enough:
            start = end
            end += max(4 * start, 4 * enough + 1)
            index = start + np.flatnonzero(gaps[start:end] > params.tol)
            if len(index):
                part = rows[index]
                gaps[index] = task_of(params).violations(self.svm, self.slack, part)
        return gaps[:end]

    def _by_priority(self, found: Array, gaps: Array, quota: int) -> Array:
        if self.svm.params.nu is not None:  # The support vectors have the least margin.
            return np.asarray(found[np.argsort(-gaps, kind="stable")])
        # Where classes overlap, the worst rows are mostly noise, and bias the pool.
        if not self.is_separable or len(found) <= quota:
            return found
        # Draw with odds that grow as far as the decision boundary.
        odds = np.minimum(gaps, 1) if len(self.svm.classes) > 1 else gaps
        waits = np.random.default_rng(0).exponential(size=len(found))
        return np.asarray(found[np.argsort(waits / odds)])


@dataclass(frozen=True)
class Violators(NewRows):
    """Asks for up to `quota` rows that violate the pool's model."""

    model: Annotated[PoolModel, INLINE]
    quota: int

    def max_rows(self, n_ids: int) -> int:
        return self.quota + len(self.model.carriers)

    def reply_spec(self, n_ids: int) -> Spec:
        return {"backlog": Counts(())}

    def select(self, data: LocalData) -> Selection:
        rows = data.rows
        unsent = self.unsent(len(rows))
        fitting = max(1, REPLY_BYTES // max(1, bytes_of_a_row(rows.X)))
        quota = max(0, min(self.quota, fitting))
        all_bounds = data.dataset.violation_bounds.after(self.model.step, rows.X)
        bounds = all_bounds[unsent]
        chosen, backlog = self.model.violators(rows[unsent], quota, bounds)
        all_bounds[unsent] = bounds
        return Selection(unsent[chosen], compose(backlog=backlog))


@dataclass(frozen=True)
class Seeds(NewRows):
    """Asks for first rows, by class: those near another class, if there is one."""

    params: Params
    quotas: Annotated[Array, Naturals(None)]

    def max_rows(self, n_ids: int) -> int:
        return int(self.quotas.sum())

    def select(self, data: LocalData) -> Selection:
        rows = data.rows
        unsent = self.unsent(len(rows))
        needs_fair_draw = self.params.nu is not None
        if not needs_fair_draw and len(self.quotas) > 1 and self.quotas.any():
            is_far = np.ones(len(unsent), bool)
            is_far[self._near_other_classes(rows, unsent)] = False
            unsent = unsent[np.argsort(is_far, kind="stable")]
        return Selection(first_of_each_class(unsent, rows.y, self.quotas))

    def _near_other_classes(self, rows: Rows, unsent: Array) -> Array:
        """Return indices into `unsent`, found in a sample from its start."""
        is_fitted = len(self.quotas) <= MAX_FITTED_CLASSES
        size = SEED_SAMPLE
        if not is_fitted:
            size = min(size, SAMPLE_PER_RIVAL * int(self.quotas.sum()))
        sample = rows[unsent[:size]]
        sample = replace(sample, X=dense_if_narrow(sample.X))
        if not is_fitted:
            return _nearest_rivals(sample)
        support = local_support(self.params, sample)
        return np.empty(0, np.int64) if support is None else support


def _nearest_rivals(rows: Rows) -> Array:
    """Return, for each row, the index of the nearest one of another class."""
    X = rows.X
    X = narrowed(X, filled_columns(X)) if is_wide(X) else X - X.mean(axis=0)
    with np.errstate(over="ignore", invalid="ignore"):  # The server refuses such rows.
        distances = squared_lengths(X) - 2 * dense(X @ X.T)  # less a constant
    distances[rows.y.codes[:, None] == rows.y.codes] = np.inf
    return np.asarray(distances.argmin(axis=1))
