"""Applying a site's `dp_hook` to the rows that leave."""

import numpy as np

from .._federation.dataset import Dataset
from .._preprocessing.preprocessor import Preprocessor
from .._preprocessing.table import match_names
from .._protocol.message import Message, RefusalError, compose
from .._utils.matrices import NARROW, dense, is_wide
from .._utils.typing import Array, DPHook


def hooked_rows(
    hook: DPHook,
    memory: Message,
    dataset: Dataset,
    preprocessor: Preprocessor | None,
    ids: Array,
) -> Array:
    """Return rows as the hook changes them.

    Each row is hooked once, since fresh noise on a repeat could be averaged away.

    Parameters
    ----------
    hook : callable
    memory : dict of str to ndarray
        The site's state, which holds the rows that were hooked before.
    dataset : Dataset
    preprocessor : Preprocessor or None
    ids : ndarray of shape (n_rows,)
        Indices among the distinct rows.

    Returns
    -------
    X : ndarray of shape (n_rows, n_features)
    """
    order = _own_order(dataset, preprocessor)
    rows = dataset.rows(preprocessor, is_distinct=True)
    known = memory.get("ids", np.empty(0, np.int64))
    noised = memory.get("rows", dense(rows.X[:0]))
    new = np.setdiff1d(ids, known)
    if len(new):
        X = dense(rows.X[new])
        result = np.asarray(hook(X[:, order], rows.y[new].values()), np.float64)
        if result.shape != X.shape or not np.isfinite(result).all():
            raise RefusalError(
                "its dp_hook must return finite numbers in the shape of its X"
            )
        known = np.append(known, new)
        noised = np.concatenate([noised, result[:, np.argsort(order)]])
        by_id = np.argsort(known)
        known = known[by_id]
        noised = noised[by_id]
        memory |= compose(ids=known, rows=noised)
    return np.asarray(noised[known.searchsorted(ids)])


def _own_order(dataset: Dataset, preprocessor: Preprocessor | None) -> Array:
    """Return the index of each of the site's own columns among the run's features.

    The hook gets the columns in the site's order, which no server can change.
    """
    if is_wide(dataset.matrix):
        raise RefusalError(
            f"it has a dp_hook, which takes no sparse rows of over {NARROW:,} columns"
        )
    if preprocessor is None or not len(dataset):
        return np.arange(dataset.n_columns)
    own = list(dataset.table.columns)
    found = match_names(own, preprocessor.names)
    is_reordering = len(found) == len(own) == len(preprocessor.features)
    if preprocessor.imputes or not is_reordering:
        raise RefusalError("it has a dp_hook, so it takes no change to its columns")
    indices = {name: index for index, name in enumerate(preprocessor.names)}
    return np.array([indices[found[name]] for name in own])
