"""Dealing a site's people into stratified folds."""

import numpy as np

from .._utils.typing import Array

NO_FOLD = -1


def assign_folds(
    codes: Array,
    n_folds: int,
    first_folds: Array,
    min_rows: int = 1,
    groups: Array | None = None,
) -> Array:
    """Assign each sample to a stratified fold, and one person's all to the same.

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
    groups : ndarray of shape (n_samples,), default=None
        Each sample's person. None stands for a person to each sample.

    Returns
    -------
    folds : ndarray of shape (n_samples,)
    """
    folds = np.full(len(codes), NO_FOLD)
    known = np.flatnonzero(codes >= 0)
    if not len(known):
        return folds
    codes = codes[known]
    people = np.arange(len(known))
    if groups is not None:
        _, people = np.unique(groups[known], return_inverse=True)
    strata = _rarest_classes(codes, people)
    sizes = np.bincount(people, codes == strata[people])

    # People of several classes can leave a fold with too few samples of their others.
    for max_folds in range(min(n_folds, len(strata)), 0, -1):
        turns = _deal(strata, sizes, max_folds, min_rows)
        folds[known] = ((np.take(first_folds, strata) + turns) % n_folds)[people]
        if not _splits_too_finely(codes, folds[known], min_rows):
            return folds
    folds[known] = first_folds[strata[0]] % n_folds
    return folds


def _rarest_classes(codes: Array, people: Array) -> Array:
    """Return, for each person, the rarest of the classes of their samples."""
    by_rarity = np.argsort(np.bincount(codes), kind="stable")
    ranks = np.argsort(by_rarity)
    lowest = np.full(people.max() + 1, len(ranks))
    np.minimum.at(lowest, people, ranks[codes])
    return np.asarray(by_rarity[lowest])


def _deal(strata: Array, sizes: Array, max_folds: int, min_rows: int) -> Array:
    """Shuffle each stratum, and return its people's folds, counted from its first."""
    turns = np.empty(len(strata), np.int64)
    rng = np.random.default_rng(0)
    for stratum in np.unique(strata):
        members = rng.permutation(np.flatnonzero(strata == stratum))
        places = np.arange(len(members))
        n_used = int(np.clip(sizes[members].sum() // min_rows, 1, max_folds))
        while n_used > 1:
            if np.bincount(places % n_used, sizes[members]).min() >= min_rows:
                break
            n_used -= 1
        turns[members] = places % n_used
    return turns


def _splits_too_finely(codes: Array, folds: Array, min_rows: int) -> bool:
    """Tell whether a fold has some of a class's samples, but fewer than `min_rows`."""
    cells, counts = np.unique(folds * (codes.max() + 1) + codes, return_counts=True)
    class_sizes = np.bincount(codes)[cells % (codes.max() + 1)]
    return bool((counts < np.minimum(min_rows, class_sizes)).any())
