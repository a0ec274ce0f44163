"""The scaling under which the sites take their sums, and bounds on those sums."""

from dataclasses import replace

import numpy as np

from ..._preprocessing.preprocessor import Preprocessor
from ..._preprocessing.sparse_scaler import SparseScaler
from ..._preprocessing.statistics import MAX_FEATURES, DataStatistics, standard_scale
from ..._svm.primal import UNBOUNDED, Scaling
from ..._utils.matrices import NARROW
from ..._utils.typing import Array

MAX_WHITENING = 1e3  # the most by which it stretches a row


def standardised(
    statistics: DataStatistics, preprocessor: Preprocessor | None, rescale: bool = True
) -> tuple[Scaling, DataStatistics]:
    """Return the scaling that standardises the rows, and their statistics after it."""
    if statistics.n_features > MAX_FEATURES or isinstance(preprocessor, SparseScaler):
        raise ValueError(
            f"The rows have {statistics.n_features:,} columns, but sums are dense, and "
            f"take up to {MAX_FEATURES:,}; of a LIBSVM file, or sparse rows to "
            f"preprocess, {NARROW:,}. Use method='exact' and, to tune, the search "
            "'exact'."
        )
    centre = np.zeros(statistics.n_features)
    scale = np.ones(statistics.n_features)
    if not (preprocessor and preprocessor.imputes):  # One-hot features stay 0 or 1.
        centre += statistics.mean
        if rescale:
            variance = np.broadcast_to(statistics.variance, centre.shape)
            scale *= standard_scale(centre, variance, statistics.n_rows)
    limit = np.full(statistics.n_features, UNBOUNDED)
    scaling = Scaling(centre, scale, -limit, limit)
    return scaling, rescaled(statistics, scaling)


def rescaled(statistics: DataStatistics, scaling: Scaling) -> DataStatistics:
    """Return the statistics of the rows after a scaling."""
    return replace(
        statistics,
        mean=(statistics.mean - scaling.centre) / scaling.scale,
        variance=(np.sqrt(statistics.variance) / scaling.scale) ** 2,
    )


def moment_bound(scaled: DataStatistics) -> float:
    """Bound any rows' sum of a scaled feature, or of a product of two."""
    return float(2 * scaled.n_rows * (1 + (scaled.variance + scaled.mean**2).max()))


def jittered_bound(scaled: DataStatistics) -> float:
    """Bound the same of jittered rows, whose noise grows with their largest z-score."""
    return moment_bound(scaled) * (10 + 4 * scaled.n_features)


def gradient_bound(class_weights: Array, scaled: DataStatistics) -> float:
    """Bound each entry of any rows' whitened gradient, and its noise, loosely."""
    longest_row = np.sqrt(moment_bound(scaled) * scaled.n_features)
    total_weight = class_weights.max() * (1 + scaled.totals.sum())
    return float(MAX_WHITENING * longest_row * len(scaled.classes) * total_weight)
