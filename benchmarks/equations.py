"""The sums of a run as equations in the rows, for rebuild.py.

Each `misfit(Z, floor)` returns the squared error of the rows `Z`, and its gradient.
"""

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel

from flwr_svm._svm.losses import hinge

N_DRAWS = 1200


class Moments:
    """Each class's sums and squares, and the products of each group of classes."""

    def __init__(self, request, sums, codes):
        self._sums = sums
        self._members = (codes == np.arange(len(sums["counts"]))[:, None]) * 1.0
        self._members *= sums["counts"][:, None] > 0
        self._groups = [
            ((request["groups"] == group + 1) & (sums["product_counts"] > 0))[codes]
            for group in range(len(sums.get("products", ())))
        ]

    def misfit(self, Z, floor):
        first = self._members @ Z - self._sums["sums"]
        second = self._members @ Z**2 - self._sums["squares"]
        value = (first**2).sum() + (second**2).sum()
        gradient = 2 * self._members.T @ first + 4 * Z * (self._members.T @ second)
        upper = np.triu_indices(Z.shape[1])
        for group, own in enumerate(self._groups):
            error = np.triu(Z[own].T @ Z[own])
            error[upper] -= self._sums["products"][group]
            value += (error**2).sum()
            gradient[own] += 2 * Z[own] @ (error + error.T)
        return value, gradient


class _AtLandmarks:
    """Errors are whitened, since nearby landmarks give nearly the same kernel."""

    def __init__(self, landmarks, gamma, basis=None):
        """`basis` spans all that the sums say, if that is less than every term."""
        self._landmarks, self._gamma = landmarks, gamma
        basis = np.eye(len(landmarks)) if basis is None else basis
        size = N_DRAWS, landmarks.shape[1]
        terms = self.terms(np.random.default_rng(1).normal(size=size))
        _, roots, directions = np.linalg.svd(terms @ basis, full_matrices=False)
        self._directions = directions @ basis.T
        self._variances = roots[:, None] ** 2 / N_DRAWS

    def terms(self, Z):
        L, gamma = self._landmarks, self._gamma
        left = np.column_stack([2 * Z, -(Z**2).sum(axis=1), -np.ones(len(Z))])
        right = np.column_stack([L, np.ones(len(L)), (L**2).sum(axis=1)])
        return np.exp(gamma * left @ right.T)

    def by_rows(self, Z, terms, by_terms):
        """Carry a gradient by the terms back to the rows."""
        by_terms *= terms
        pull = by_terms @ self._landmarks - by_terms.sum(axis=1, keepdims=True) * Z
        return 2 * self._gamma * pull

    def weighed(self, errors, floor):
        """Return the whitened errors' squared length, and its gradient."""
        parts = self._directions @ errors
        scaled = parts / (self._variances + floor * len(self._landmarks))
        return np.vdot(parts, scaled), 2 * self._directions.T @ scaled


class KernelSums(_AtLandmarks):
    def __init__(self, stand_ins, gamma, is_counted, sums):
        super().__init__(stand_ins, gamma)
        self._is_counted, self._sums = is_counted, sums

    def misfit(self, Z, floor):
        terms, gradient = self.terms(own := Z[self._is_counted]), np.zeros_like(Z)
        value, slope = self.weighed((terms.sum(axis=0) - self._sums)[:, None], floor)
        gradient[self._is_counted] = self.by_rows(
            own, terms, np.tile(slope.T, (len(own), 1))
        )
        return value, gradient


class TrialGradients(_AtLandmarks):
    """`coef` and `sums` are by model, term and class; `weights` by row and model."""

    def __init__(self, landmarks, gamma, codes, weights, coef, sums, n_directions=None):
        basis = None
        if n_directions:
            basis = np.linalg.eigh(rbf_kernel(landmarks, gamma=gamma))[1]
            basis, coef = basis[:, -n_directions:], coef.copy()
            coef[:, :-1] = basis @ (basis.T @ coef[:, :-1])
        super().__init__(landmarks, gamma, basis)
        self._codes, self._n_classes = np.repeat(codes, len(coef)), coef.shape[2]
        unit = -2 * weights.max() * np.sqrt(len(coef))
        self._weights = -2 * weights.reshape(-1, 1) / unit
        self._coef, self._sums = (
            np.hstack(list(coef)),
            np.hstack(list(sums))[:-1] / unit,
        )

    def misfit(self, Z, floor):
        terms, by_class = self.terms(Z), (-1, self._n_classes)
        scores = terms @ self._coef[:-1] + self._coef[-1]
        residuals = hinge(scores.reshape(by_class), self._codes)[1]
        weighted = (self._weights * residuals).reshape(len(Z), -1)
        value, slope = self.weighed(terms.T @ weighted - self._sums, floor)
        # The residuals move with the scores wherever a row is inside a margin.
        push = self._weights * (terms @ slope).reshape(by_class)
        own = np.arange(len(push)), self._codes
        by_scores = (residuals < 0) * (push[own][:, None] - push) / 2
        by_scores[own] = -by_scores.sum(axis=1)
        by_terms = (
            np.hstack([weighted, by_scores.reshape(len(Z), -1)])
            @ np.hstack([slope, self._coef[:-1]]).T
        )
        return value, self.by_rows(Z, terms, by_terms)
