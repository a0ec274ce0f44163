"""What a query can read at a site."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from .._config.study import Study
from .._preprocessing.preprocessor import Preprocessor
from .._svm.rows import Rows
from .._utils.matrices import row_keys
from .._utils.typing import Array
from .dataset import Dataset
from .folds import NO_FOLD, assign_folds

if TYPE_CHECKING:
    from .query import Folds


@dataclass(frozen=True)
class LocalData:
    """A site's data, as far as its policy lets one query see them.

    Parameters
    ----------
    dataset : Dataset
        The training or the test rows, without any classes that the site withholds.
    preprocessor : Preprocessor or None
        The run's.
    study : Study
        The site's own study file, or else the server's.
    is_distinct : bool
        Whether `rows` merges equal rows, as the methods that send rows need.
    min_fold_rows : int
        The fewest rows of a class that the site puts in a fold.
    rank : int
        The site's place among those of the run.
    first_folds : ndarray of shape (n_classes,) or int
        The fold at which each class starts. It differs between sites, so that rare
        classes reach every fold.
    jitter : callable
        `jitter(X, size, scale)` adds the gate's light noise to some of `rows.X`, for a
        sum that could single out a row.
    n_sharing : int
        The fewest sites whose sums the server reads only together; 1 without masks.
    is_seen_alone : bool
        Whether the server can read this site's reply by itself.
    allows_histograms : bool
        Whether the policy lets histograms of scores out.
    min_count : int, default=1
        The fewest rows of a class in any figure that the server can read by itself.
    """

    dataset: Dataset
    preprocessor: Preprocessor | None
    study: Study
    is_distinct: bool
    min_fold_rows: int
    rank: int
    first_folds: Array | int
    jitter: Callable[[Array, float, Array], Array]
    n_sharing: int
    is_seen_alone: bool
    allows_histograms: bool
    min_count: int = 1

    @property
    def rows(self) -> Rows:
        """The rows as the run trains on them."""
        return self.dataset.rows(self.preprocessor, self.is_distinct)

    @cached_property
    def single_rows(self) -> Rows:
        """One for each row of the table, even where `rows` merges equal ones."""
        if len(self.rows) == len(self.dataset):
            return self.rows
        return self.dataset.rows(self.preprocessor, is_distinct=False)

    @property
    def min_count_in_sums(self) -> int:
        """The fewest rows of a class in a sum. Masks hide small counts."""
        return self.min_count if self.is_seen_alone else 1

    def assign_folds(self, folds: "Folds") -> Array:
        """Return the fold of each of `single_rows`; `NO_FOLD` for an unknown class."""
        codes = self.single_rows.y.codes_in(folds.classes)
        first_folds = np.broadcast_to(self.first_folds, folds.classes.shape)
        return assign_folds(
            codes, folds.n_folds, first_folds, self.min_fold_rows, self.dataset.groups
        )

    def fold_shares(self, folds: "Folds") -> Array:
        """Return the share of each of `rows` that is in each fold, by weight.

        A row that stands for several people's equal rows may be in several folds.

        Parameters
        ----------
        folds : Folds

        Returns
        -------
        shares : ndarray of shape (n_rows, n_folds)
        """
        assigned = self.assign_folds(folds)
        has_fold = assigned != NO_FOLD
        weights = np.zeros((len(self.rows), folds.n_folds))
        cells = self._places[has_fold], assigned[has_fold]
        np.add.at(weights, cells, self.single_rows.weights[has_fold])
        totals = weights.sum(axis=1, keepdims=True)
        return np.asarray(weights / np.where(totals > 0, totals, 1))

    @cached_property
    def _places(self) -> Array:
        """For each of `single_rows`, the index of the equal one among `rows`."""
        single = self.single_rows
        if len(single) == len(self.rows):
            return np.arange(len(single))
        # `rows` are in the order of their first occurrence.
        place_of: dict[tuple[bytes, float], int] = {}
        keys = zip(row_keys(single.X), single.y.keys().tolist(), strict=True)
        return np.array([place_of.setdefault(key, len(place_of)) for key in keys])
