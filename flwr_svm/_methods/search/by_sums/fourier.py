"""Random Fourier features, which follow a narrow kernel wherever the rows may lie."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import ndtri

from ...._preprocessing.statistics import DataStatistics
from ...._svm.params import Params
from ...._utils.typing import Array
from ...sums.stand_ins import blind_rows, own_kernel

# Each frequency gives a sine and a cosine. A smooth kernel does with the first few.
MIN_FREQUENCIES, MAX_FREQUENCIES = 128, 1024
PRECONDITIONER_ROWS, PRECONDITIONER_RANK = 256, 32


class FourierSpace:
    """The terms count as orthonormal. Made-up rows give their leading directions."""

    def __init__(
        self, params: Params, frequencies: Array, scaled: DataStatistics
    ) -> None:
        sample = blind_rows(scaled, PRECONDITIONER_ROWS)
        values = np.linalg.eigvalsh(own_kernel(sample, params))
        rank = np.count_nonzero(values > 1e-4 * values[-1])
        self.n_terms = 2 * int(np.clip(4 * rank, MIN_FREQUENCIES, MAX_FREQUENCIES)) + 1
        terms_of = fourier_terms(frequencies, float(params.gamma), self.n_terms)
        terms = terms_of(sample).astype(np.float64)
        values, mixes = np.linalg.eigh(terms @ terms.T)
        kept = np.flatnonzero(values > 1e-12 * values[-1])[-PRECONDITIONER_RANK:]
        self._values = values[kept, None] / len(terms)
        self._vectors = terms.T @ mixes[:, kept] / np.sqrt(values[kept])

    def coef(self, W: Array) -> Array:
        return W

    def gradient(self, by_coef: Array) -> Array:
        return by_coef

    def solve(self, curvature: float, gradient: Array) -> Array:
        """Beyond the leading directions, take the curvature of the least of them."""
        along = 1 + curvature * self._values
        excess = (1 - along[0] / along) * (self._vectors.T @ gradient)
        return np.asarray((gradient - self._vectors @ excess) / along[0])


def draw_frequencies(n_features: int) -> Array:
    """Draw normal vectors that are spread more evenly than random ones."""
    from scipy.stats import qmc

    uniform = qmc.Sobol(n_features, seed=0).random(MAX_FREQUENCIES)
    return np.asarray(ndtri(np.clip(uniform, 1e-9, 1 - 1e-9)).T)


def fourier_terms(
    frequencies: Array, gamma: float, n_terms: int
) -> Callable[[Array], Array]:
    """Return the function that turns scaled rows into terms, the last of them 1."""
    used = np.sqrt(2 * gamma) * frequencies[:, : n_terms // 2]
    return partial(_terms, used.T.astype(np.float32))


def _terms(frequencies: Array, Z: Array) -> Array:
    """Single precision is several times faster, and ample for a ranking."""
    phases = frequencies @ Z.T.astype(np.float32)
    size = len(phases)
    terms = np.empty((2 * size + 1, len(Z)), np.float32)
    np.cos(phases, out=terms[:size])
    np.sin(phases, out=terms[size:-1])
    terms[:-1] *= np.float32(size**-0.5)
    terms[-1] = 1
    return terms.T
