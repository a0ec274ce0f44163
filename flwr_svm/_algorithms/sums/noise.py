"""How much light noise a sum needs, so that rows cannot be fitted to it.

`benchmarks/rebuild.py` is the attack against which these were chosen.
"""

import numpy as np

from ..._federation.local import LocalData
from ..._utils.typing import Array

# The deviation in each entry, where a row's term has a length of 1.
SIGMA = 0.1
SEARCH_SIGMA = 0.3  # A search's many models all see the same rows.
JITTER = 0.2  # on rows, times their spread in every direction
# Sums over more cells have too few equations for a fit, and get no jitter.
MAX_JITTERED_CELLS = 4096
MAX_WEIGHT = 4  # times the mean
N_HEAVIEST = 5


def jitter_size(
    data: LocalData, n_rows: int, gamma: float, is_histogram: bool = False
) -> float:
    """Return how much to jitter the rows behind a gradient or a kernel sum.

    It stays under half the usual gap between neighbouring rows, which is enough to
    confuse them, and too little to blur much of what a model could learn.

    Parameters
    ----------
    data : LocalData
    n_rows : int
        How many of the site's rows are in the sum.
    gamma : float
        0 for the linear kernel, and infinite in a search. The jitter sets in between
        the default for standardised rows and twice that.
    is_histogram : bool, default=False
        Whether their scores are counted finely, which no number of rows hides.

    Returns
    -------
    size : float
    """
    n_columns = data.rows.X.shape[1]
    n_rows *= data.n_sharing
    if not n_rows or (n_rows * n_columns > MAX_JITTERED_CELLS and not is_histogram):
        return 0.0
    narrowness = np.clip(round(gamma * n_columns - 1, 6), 0, 1)
    return float(narrowness * min(JITTER, n_rows ** (-1 / n_columns) / 2))


def capped_weights(weights: Array) -> Array:
    """Lower the few weights that would make their rows stand out of the noise.

    A weight that several rows reach, as in a sampled stratum, stays as it is.
    """
    if not len(weights):
        return weights
    n_lighter = max(0, len(weights) - N_HEAVIEST)
    shared = np.partition(weights, n_lighter)[n_lighter]
    return np.asarray(np.minimum(weights, max(shared, MAX_WEIGHT * weights.mean())))


def typical_weight(weights: Array) -> float:
    """Return the root mean square, or more if a few heavy rows would stand out."""
    if not len(weights):
        return 1.0
    return float(max(np.sqrt(np.mean(weights**2)), weights.max() / MAX_WEIGHT))


def coarse(size: float) -> float:
    """Round to a power of the root of 2, as the server learns the noise's variance."""
    return float(2 ** (np.rint(2 * np.log2(size)) / 2)) if size else 0.0
