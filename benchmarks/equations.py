"""The sums of a run as equations in the rows, for rebuild.py.

Each `misfit(Z, floor)` returns the squared error of the rows `Z`, and its gradient.
"""

import numpy as np
from sklearn.metrics.pairwise import rbf_kernel

from flwr_svm._svm.losses import hinge

N_DRAWS = 1200


class MomentEquations:
    """Each class's sums and squares, and the products of each group of classes."""

    def __init__(self, groups, sums, codes):
        self._sums = sums
        self._members = (codes == np.arange(len(sums["counts"]))[:, None]) * 1.0
        self._members *= sums["counts"][:, None] > 0
        self._groups = [
            ((groups == group) & (sums["product_counts"] > 0))[codes]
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
    """Equations in the kernel between the rows and some landmarks.

    Errors are whitened, since nearby landmarks give nearly the same kernel. If the sums
    were projected, `basis` spans the directions that they kept.
    """

    def __init__(self, landmarks, gamma, basis=None):
        self._landmarks = landmarks
        self._gamma = gamma
        if basis is None:
            basis = np.eye(len(landmarks))
        size = N_DRAWS, landmarks.shape[1]
        features = self.features(np.random.default_rng(1).normal(size=size))
        _, roots, directions = np.linalg.svd(features @ basis, full_matrices=False)
        self._directions = directions @ basis.T
        self._variances = roots[:, None] ** 2 / N_DRAWS

    def features(self, Z):
        """Return the kernel between each row and each landmark."""
        landmarks = self._landmarks
        squares = (landmarks**2).sum(axis=1)
        left = np.column_stack([2 * Z, -(Z**2).sum(axis=1), -np.ones(len(Z))])
        right = np.column_stack([landmarks, np.ones(len(landmarks)), squares])
        return np.exp(self._gamma * left @ right.T)

    def by_rows(self, Z, features, by_features):
        """Turn a gradient by the features, which is overwritten, into one by rows."""
        by_features *= features
        totals = by_features.sum(axis=1, keepdims=True)
        return 2 * self._gamma * (by_features @ self._landmarks - totals * Z)

    def whitened(self, errors, floor):
        """Return the whitened errors' squared length, and its gradient."""
        parts = self._directions @ errors
        scaled = parts / (self._variances + floor * len(self._landmarks))
        return np.vdot(parts, scaled), 2 * self._directions.T @ scaled


class KernelSumEquations(_AtLandmarks):
    """The kernel at some synthetic points, summed over the rows that `is_counted`."""

    def __init__(self, points, gamma, is_counted, sums):
        super().__init__(points, gamma)
        self._is_counted = is_counted
        self._sums = sums

    def misfit(self, Z, floor):
        own = Z[self._is_counted]
        features = self.features(own)
        errors = features.sum(axis=0) - self._sums
        value, slope = self.whitened(errors[:, None], floor)
        by_features = np.tile(slope.T, (len(own), 1))
        gradient = np.zeros_like(Z)
        gradient[self._is_counted] = self.by_rows(own, features, by_features)
        return value, gradient


class GradientEquations(_AtLandmarks):
    """The loss's gradient at several models that share a feature map.

    Parameters
    ----------
    feature_map : FeatureMap
        One with landmarks.
    codes : ndarray of shape (n_rows,)
        Class indices.
    weights : ndarray of shape (n_rows, n_models)
        Each row's weight in each model's loss.
    coef, sums : ndarray of shape (n_models, n_landmarks + 1, n_classes)
        The models, and the gradients that came back.
    """

    def __init__(self, feature_map, codes, weights, coef, sums):
        landmarks = feature_map.landmarks
        basis = None
        if feature_map.n_directions:
            _, vectors = np.linalg.eigh(rbf_kernel(landmarks, gamma=feature_map.gamma))
            basis = vectors[:, -feature_map.n_directions :]
            coef = coef.copy()
            coef[:, :-1] = basis @ (basis.T @ coef[:, :-1])
        super().__init__(landmarks, feature_map.gamma, basis)
        self._codes = np.repeat(codes, len(coef))
        self._n_classes = coef.shape[2]
        unit = -2 * weights.max() * np.sqrt(len(coef))
        self._weights = -2 * weights.reshape(-1, 1) / unit
        self._coef = np.hstack(list(coef))
        self._sums = np.hstack(list(sums))[:-1] / unit

    def misfit(self, Z, floor):
        by_class = (-1, self._n_classes)
        features = self.features(Z)
        scores = features @ self._coef[:-1] + self._coef[-1]
        residuals = hinge(scores.reshape(by_class), self._codes)[1]
        weighted = (self._weights * residuals).reshape(len(Z), -1)
        value, slope = self.whitened(features.T @ weighted - self._sums, floor)
        # The residuals move with the scores wherever a row is inside a margin.
        by_residuals = self._weights * (features @ slope).reshape(by_class)
        own = np.arange(len(by_residuals)), self._codes
        by_scores = (residuals < 0) * (by_residuals[own][:, None] - by_residuals) / 2
        by_scores[own] = -by_scores.sum(axis=1)
        by_features = (
            np.hstack([weighted, by_scores.reshape(len(Z), -1)])
            @ np.hstack([slope, self._coef[:-1]]).T
        )
        return value, self.by_rows(Z, features, by_features)
