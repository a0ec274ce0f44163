"""The scaling under which the sites take their sums, and bounds on those sums."""

from dataclasses import replace

import numpy as np

from ..._preprocessing.preprocessor import Preprocessor
from ..._preprocessing.sparse_scaler import SparseScaler
from ..._preprocessing.statistics import MAX_FEATURES, DataStatistics, standard_scale
from ..._svm.params import Params
from ..._svm.primal import UNBOUNDED, Scaling
from ..._utils.matrices import NARROW
from ..._utils.typing import Array


def standardised(
    statistics: DataStatistics, preprocessor: Preprocessor | None, rescale: bool = True
) -> tuple[Scaling, DataStatistics]:
    """Return the scaling that standardises the rows, and their census after it."""
    if statistics.n_features > MAX_FEATURES or isinstance(preprocessor, SparseScaler):
        raise ValueError(
            f"The rows have {statistics.n_features:,} columns, but sums are dense, and "
            f"take up to {MAX_FEATURES:,}; of a LIBSVM file, or sparse rows to "
            f"preprocess, {NARROW:,}. Use method='exact' and, to tune, the search "
            "'exact'."
        )
    zeros = np.zeros(statistics.n_features)
    mean, variance = zeros + statistics.mean, zeros + statistics.variance
    centre = mean
    scale = np.where(rescale, standard_scale(mean, variance, statistics.n_rows), 1.0)
    if preprocessor and preprocessor.imputes:  # One-hot features stay 0 or 1.
        centre, scale = zeros, zeros + 1
    scaling = Scaling(centre, scale, zeros - UNBOUNDED, zeros + UNBOUNDED)
    return scaling, rescaled(statistics, scaling)


def rescaled(statistics: DataStatistics, scaling: Scaling) -> DataStatistics:
    return replace(
        statistics,
        mean=(statistics.mean - scaling.centre) / scaling.scale,
        variance=(np.sqrt(statistics.variance) / scaling.scale) ** 2,
    )


def moment_bound(scaled: DataStatistics) -> float:
    """Bound any rows' sum of a scaled feature, or of a product of two."""
    return float(2 * scaled.n_rows * (1 + (scaled.variance + scaled.mean**2).max()))


def term_size(scaled: DataStatistics, params: Params) -> float:
    """Bound the root mean square length of the rows' orthonormal features."""
    if params.kernel == "rbf":
        return float(np.sqrt(2))
    square = 1 + (scaled.variance + scaled.mean**2).sum()
    # The longest row may bear all the weight.
    return float(np.sqrt(square * (1 if scaled.weights is None else scaled.n_rows)))


def gradient_bound(W: Array, weight: float, size: float) -> float:
    """Bound each entry of any rows' gradient at `W`, by Cauchy and Schwarz.

    `weight` is the rows' total weight, at the largest class weight, and `size` bounds
    the root mean square length of their orthonormal features.
    """
    if W.shape[-1] == 1:  # The slope of such a loss is at most 1, and so is nu.
        return 2 * weight * size
    score = size * np.linalg.norm(W, axis=-2).max()
    return float(2 * weight * size * (W.shape[-1] - 1) * (1 + np.sqrt(2) * score))
