"""What a query can read at a site."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from .._config.study import Study
from .._preprocessing.preprocessor import Preprocessor
from .._svm.rows import Rows
from .._utils.typing import Array
from .dataset import Dataset

if TYPE_CHECKING:
    from .query import Folds

NO_FOLD = -1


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
        Adds the gate's light noise to some of `rows.X`, for a sum that could single
        out a row.
    is_seen_alone : bool
        Whether the server can read this site's reply by itself.
    allows_histograms : bool
        Whether the policy lets histograms of scores out.
    """

    dataset: Dataset
    preprocessor: Preprocessor | None
    study: Study
    is_distinct: bool
    min_fold_rows: int
    rank: int
    first_folds: Array | int
    jitter: Callable[[Array], Array]
    is_seen_alone: bool
    allows_histograms: bool

    @property
    def rows(self) -> Rows:
        """The rows as the run trains on them."""
        return self.dataset.rows(self.preprocessor, self.is_distinct)

    def assign_folds(self, folds: "Folds") -> Array:
        """Return the fold of each of `rows`, or `NO_FOLD` for an unknown class."""
        codes = self.rows.y.codes_in(folds.classes)
        first_folds = np.broadcast_to(self.first_folds, folds.classes.shape)
        return assign_folds(codes, folds.n_folds, first_folds, self.min_fold_rows)


def assign_folds(
    codes: Array, n_folds: int, first_folds: Array, min_rows: int = 1
) -> Array:
    """Assign each sample to a stratified fold.

    Parameters
    ----------
    codes : ndarray of shape (n_samples,)
        Class indices; -1 for a sample that belongs in no fold.
    n_folds : int
        Number of folds.
    first_folds : ndarray of shape (n_classes,)
        Fold at which each class starts.
    min_rows : int, default=1
        A class is spread over only as many folds as can have so many of its samples.

    Returns
    -------
    folds : ndarray of shape (n_samples,)
    """
    folds = np.full(len(codes), NO_FOLD)
    rng = np.random.default_rng(0)
    for code, first_fold in enumerate(first_folds):
        members = rng.permutation(np.flatnonzero(codes == code))
        n_used = int(np.clip(len(members) // min_rows, 1, n_folds))
        folds[members] = (first_fold + np.arange(len(members)) % n_used) % n_folds
    return folds
