"""Telling from noisy counts that the public bounds miss the data."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from ..._utils.typing import Array

# A run stops if more than this share of a column's cells lies outside its bounds.
MAX_SHARE_OUTSIDE = 0.5
_MIN_DEVIATIONS = 4
_FALSE_ALARMS = 1e-3  # the chance that noise alone stands out in any column
_MAX_NAMES_SHOWN = 10


class MissedBoundsError(ValueError):
    """Most of a column's cells lie outside its public bounds."""

    @classmethod
    def about(cls, names: Sequence[str]) -> "MissedBoundsError":
        """Make the error for these columns."""
        shown = ", ".join(map(repr, names[:_MAX_NAMES_SHOWN]))
        if len(names) > _MAX_NAMES_SHOWN:
            shown += f" and {len(names) - _MAX_NAMES_SHOWN:,} more"
        return cls(
            f"The run stopped after its first round: by a noisy count, most cells of "
            f"{shown} lie outside the public bounds, which would clip them. Check the "
            "units, and correct the bounds from a code book, never from the data. "
            "`flwr-svm check` gives a site's operator the exact counts."
        )


def missed_features(outside: Array, n_rows: float, deviation: float) -> list[int]:
    """Return the features whose cells lie mostly outside their bounds.

    Parameters
    ----------
    outside : ndarray of shape (n_features,)
        The noisy total of each row's flags, which were scaled to a length of at most 1.
    n_rows : float
        A positive estimate of the number of rows.
    deviation : float
        That of the noise in each entry.

    Returns
    -------
    indices : list of int
    """
    n_deviations = max(_MIN_DEVIATIONS, -ndtri(_FALSE_ALARMS / len(outside)))
    stands_out = outside > n_deviations * deviation
    # A row with m flags adds 1 / sqrt(m) to m entries, and so sqrt(m) to their sum.
    shrinkage = max(1.0, outside[stands_out].sum() / n_rows)
    is_missed = stands_out & (outside * shrinkage > MAX_SHARE_OUTSIDE * n_rows)
    return list(map(int, np.flatnonzero(is_missed)))
