"""Counting what leaves against a site's `max_row_share`."""

import numpy as np

from .._config.policy import SitePolicy, check_row_share
from .._federation.dataset import Dataset
from .._federation.request import Header
from .._protocol.message import Message, RefusalError, compose
from .._utils.typing import Array

NO_IDS = np.empty(0, np.int64)


def count_against_cap(
    policy: SitePolicy,
    memory: Message,
    header: Header,
    dataset: Dataset,
    ids: Array = NO_IDS,
    rows_in_sums: float = 0.0,
) -> None:
    """Book rows or sums that are about to leave, or refuse them.

    The header can only add to the count, as it must after a restart.

    Parameters
    ----------
    policy : SitePolicy
    memory : dict of str to ndarray
        The site's state, which holds the count so far.
    header : Header
    dataset : Dataset
        All of the site's training rows.
    ids : ndarray of shape (n_rows,), default=none
        The distinct rows in the reply.
    rows_in_sums : float, default=0.0
        The numbers in the reply's sums, over those in a row.
    """
    in_sums = float(memory.get("in_sums", 0))
    if policy.allow_sums:
        rows_in_sums = 0.0
    else:
        in_sums = max(in_sums, header.in_sums)
    if policy.max_row_share == 1 or not len(dataset) or not (rows_in_sums or len(ids)):
        return
    in_sums += rows_in_sums
    told = NO_IDS if header.disclosed is None else header.disclosed
    disclosed = np.unique(np.concatenate([memory.get("disclosed", NO_IDS), told, ids]))
    n_disclosed = 0.0
    if len(disclosed):
        _check_same_columns(memory, header)
        multiplicity = dataset.rows(header.preprocessor, is_distinct=True).multiplicity
        n_disclosed = multiplicity[disclosed[disclosed < len(multiplicity)]].sum()
    check_row_share(policy, (n_disclosed + in_sums) / len(dataset), in_sums > 0)
    memory |= compose(disclosed=disclosed, in_sums=in_sums)


def _check_same_columns(memory: Message, header: Header) -> None:
    """Refuse other columns, which would merge other rows, and reuse the counted ids."""
    preprocessor = header.preprocessor.to_json() if header.preprocessor else ""
    part = "holdout" if header.holds_out else ""
    columns = np.array(header.study + header.task + preprocessor + part)
    if memory.setdefault("preprocessor", columns) != columns:
        raise RefusalError("the run's preprocessing changed after rows had left")
