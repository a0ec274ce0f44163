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


def gradient_bound(
    weights: Array, class_weights: Array, scaled: DataStatistics, params: Params
) -> float:
    """Bound each entry of any rows' gradient, by Cauchy and Schwarz.

    Parameters
    ----------
    weights : ndarray of shape (n_models, n_features, n_classes)
        The points at which the gradient is taken, in an orthonormal basis.
    class_weights : ndarray of shape (n_classes,)
    scaled : DataStatistics
    params : Params

    Returns
    -------
    bound : float
    """
    length = _feature_length(scaled, params)
    bound = 2 * class_weights.max() * scaled.totals.sum() * length
    n_rivals = weights.shape[-1] - 1
    if not n_rivals:  # The slope of such a loss is at most 1, and so is nu.
        return float(bound)
    score = length * np.linalg.norm(weights, axis=-2).max()
    return float(bound * n_rivals * (1 + np.sqrt(2) * score))


def _feature_length(scaled: DataStatistics, params: Params) -> float:
    """Bound the root mean square length of the rows' orthonormal features."""
    if params.kernel == "rbf":
        return float(np.sqrt(2))
    square = 1 + (scaled.variance + scaled.mean**2).sum()
    if scaled.weights is not None:  # The longest row may bear all the weight.
        square *= scaled.n_rows
    return float(np.sqrt(square))
