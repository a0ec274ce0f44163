"""What the server makes of the sites' moments: a scaling, and made-up rows."""

from dataclasses import replace

import numpy as np

from ..._data.census import Census, standard_scale
from ..._data.preprocessor import Preprocessor
from ..._svm.expansion import UNBOUNDED, Scaling
from ..._svm.params import Params
from ..._utils.typing import Array

N_LANDMARKS = 512
N_DRAWS = 4000


def standardised(
    census: Census, preprocessor: Preprocessor | None, rescale: bool = True
) -> tuple[Scaling, Census]:
    """Return the scaling that standardises the rows, and their census after it."""
    mean, deviation = _moments(census)
    centre = mean
    scale = np.where(rescale, standard_scale(mean, deviation**2, census.n_rows), 1.0)
    if preprocessor and preprocessor.imputes:  # One-hot features stay 0 or 1.
        centre, scale = np.zeros_like(mean), np.ones_like(mean)
    bound = np.full(len(mean), UNBOUNDED)
    return Scaling(centre, scale, -bound, bound), replace(
        census, mean=(mean - centre) / scale, variance=(deviation / scale) ** 2
    )


def made_up_rows(
    census: Census, scaling: Scaling, params: Params
) -> tuple[Array, Array]:
    """Return rows with the true moments, and the landmarks that the first of them give.

    They stand in for the true Gram matrix, from which a site's rows could be rebuilt.
    """
    mean, deviation = _moments(census)
    draws = mean + deviation * np.random.default_rng(0).normal(
        size=(N_DRAWS, len(mean))
    )
    return draws, scaling(draws[: N_LANDMARKS if params.kernel == "rbf" else 0])


def term_size(scaling: Scaling, census: Census, params: Params) -> float:
    """Bound the root mean square length of the rows' orthonormal features."""
    if params.kernel == "rbf":
        return float(np.sqrt(2))
    mean, deviation = _moments(census)
    squares = (deviation**2 + (mean - scaling.centre) ** 2) / scaling.scale**2
    return float(np.sqrt(1 + squares.sum()))


def _moments(census: Census) -> tuple[Array, Array]:
    zeros = np.zeros(census.n_features)
    return zeros + census.mean, zeros + np.sqrt(census.variance)
