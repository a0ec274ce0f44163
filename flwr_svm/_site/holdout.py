"""Which of a site's people are kept out of training."""

import hmac
from collections.abc import Iterable

import numpy as np

from .._federation.dataset import Dataset
from .._utils.typing import Array

ONE_IN = 5  # of the people is held out
# For the methods without a guarantee. It is the same everywhere, so that a run can be
# repeated, and a person who has one id at two sites is on one side at both.
PUBLIC_SEED = b"flwr-svm holdout"


def toss_coins(keys: Iterable[bytes], seed: bytes) -> Array:
    """Tell for each of `person_keys` whether that person is held out."""
    draws = (int.from_bytes(hmac.digest(seed, key, "sha256")) for key in keys)
    return np.array([draw % ONE_IN == 0 for draw in draws], bool)


def without_small_parts(is_held_out: Array, dataset: Dataset, min_rows: int) -> Array:
    """Return to training the people of each class that is split too finely.

    Sums over the whole table, less those over one part, are the other part's. So a
    class is split only if both parts have `min_rows` of its rows.

    Parameters
    ----------
    is_held_out : ndarray of shape (n_samples,)
    dataset : Dataset
    min_rows : int

    Returns
    -------
    is_held_out : ndarray of shape (n_samples,)
    """
    y = dataset.y
    people = np.arange(len(y)) if dataset.groups is None else dataset.groups
    while True:
        n_held_out = y[is_held_out].counts
        is_small = np.minimum(n_held_out, y.counts - n_held_out) < min_rows
        returning = people[is_held_out & is_small[y.codes]]
        if not len(returning):
            return is_held_out
        is_held_out = is_held_out & ~np.isin(people, returning)
