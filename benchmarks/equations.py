"""The sums of a run as equations in the rows, for rebuild.py.

Each `misfit(Z, floor)` returns the squared error of the rows `Z`, and its gradient.
"""

import numpy as np

from flwr_svm._svm.losses import HuberHinge, hinge

N_DRAWS = 1200
MISFIT = 0.05  # the share of a sum's variance that a good guess leaves unexplained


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

    Errors are weighed along the features' principal axes, since nearby landmarks give
    nearly the same kernel. An axis whose variance is below the noise counts for little.

    Parameters
    ----------
    landmarks : ndarray of shape (n_landmarks, n_columns)
    gamma : float
    whiten : callable
        Maps columns of kernel values to the space in which the sums are.
    noise : float
        The variance of the noise in a sum, for each row in it.
    """

    def __init__(self, landmarks, gamma, whiten, noise):
        self._landmarks = landmarks
        self._gamma = gamma
        self._least_floor = noise / MISFIT
        size = N_DRAWS, landmarks.shape[1]
        features = whiten(self.kernel(np.random.default_rng(1).normal(size=size)).T)
        axes, roots, _ = np.linalg.svd(features, full_matrices=False)
        is_heard = roots**2 / N_DRAWS > self._least_floor / 1000
        self._axes = axes[:, is_heard]
        self._variances = roots[is_heard, None] ** 2 / N_DRAWS
        self._to_axes = whiten(np.eye(len(landmarks))).T @ self._axes

    def kernel(self, Z):
        """Return the kernel between each row and each landmark."""
        landmarks = self._landmarks
        squares = (landmarks**2).sum(axis=1)
        left = np.column_stack([2 * Z, -(Z**2).sum(axis=1), -np.ones(len(Z))])
        right = np.column_stack([landmarks, np.ones(len(landmarks)), squares])
        return np.exp(self._gamma * left @ right.T)

    def by_rows(self, Z, kernel, by_kernel):
        """Turn a gradient by the kernel, which is overwritten, into one by rows."""
        by_kernel *= kernel
        totals = by_kernel.sum(axis=1, keepdims=True)
        return 2 * self._gamma * (by_kernel @ self._landmarks - totals * Z)

    def weighed(self, errors, floor):
        """Return the weighted square of errors along the axes, and its gradient."""
        floor = max(floor * self._variances.sum(), self._least_floor)
        scaled = errors / (self._variances + floor)
        return np.vdot(errors, scaled), 2 * scaled


class KernelSumEquations(_AtLandmarks):
    """The kernel at some synthetic points, summed over the rows that `is_counted`."""

    def __init__(self, points, gamma, is_counted, sums, variance):
        super().__init__(points, gamma, np.asarray, variance / is_counted.sum())
        self._is_counted = is_counted
        self._sums = sums @ self._axes

    def misfit(self, Z, floor):
        own = Z[self._is_counted]
        kernel = self.kernel(own)
        errors = kernel.sum(axis=0) @ self._to_axes - self._sums
        value, slope = self.weighed(errors[:, None], floor)
        by_kernel = np.tile((self._to_axes @ slope).T, (len(own), 1))
        gradient = np.zeros_like(Z)
        gradient[self._is_counted] = self.by_rows(own, kernel, by_kernel)
        return value, gradient


class GradientEquations(_AtLandmarks):
    """The loss's whitened gradient at several models that share a feature map.

    Parameters
    ----------
    feature_map : FeatureMap
        One with landmarks.
    codes : ndarray of shape (n_rows,)
        Class indices.
    weights : ndarray of shape (n_rows, n_models)
        Each row's weight in each model's loss.
    coef, sums : ndarray of shape (n_models, n_landmarks + 1, n_classes - 1)
        The models, and the gradients that came back.
    variance : float
        That of the noise in each entry of a gradient.
    """

    def __init__(self, feature_map, codes, weights, coef, sums, variance):
        def whiten(kernel):
            return feature_map.whiten(np.pad(kernel, ((0, 1), (0, 0))))[:-1]

        noise = variance / weights.sum()
        super().__init__(feature_map.landmarks, feature_map.gamma, whiten, noise)
        self._codes = np.repeat(codes, len(coef))
        self._contrasts = HuberHinge(coef.shape[2] + 1).contrasts
        unit = np.sqrt(len(coef))
        self._weights = -weights.reshape(-1, 1) / unit
        self._coef = np.hstack(list(coef))
        self._sums = self._axes.T @ np.hstack(list(sums))[:-1] / unit

    def misfit(self, Z, floor):
        kernel = self.kernel(Z)
        features = kernel @ self._to_axes
        outputs = kernel @ self._coef[:-1] + self._coef[-1]
        squares, residuals = hinge(self._by_class(outputs), self._codes)
        lengths = np.maximum(np.sqrt(squares), 1)[:, None]
        slopes = self._by_output(self._weights / lengths * residuals, len(Z))
        value, slope = self.weighed(features.T @ slopes - self._sums, floor)

        # The residuals move with the scores wherever a row is inside a margin, and
        # beyond a length of 1 only their direction counts.
        by_residuals = self._weights / lengths * self._by_class(features @ slope)
        own = np.arange(len(by_residuals)), self._codes
        by_scores = (residuals < 0) * (by_residuals[own][:, None] - by_residuals) / -2
        by_scores[own] = -by_scores.sum(axis=1)
        along = (by_residuals * residuals).sum(axis=1, keepdims=True)
        by_scores = (lengths > 1) * along / lengths**2 * residuals - by_scores
        by_kernel = slopes @ slope.T @ self._to_axes.T
        by_kernel += self._by_output(by_scores, len(Z)) @ self._coef[:-1].T
        return value, self.by_rows(Z, kernel, by_kernel)

    def _by_class(self, outputs):
        """Give a row for each row and model, and a column for each class."""
        return outputs.reshape(-1, len(self._contrasts)) @ self._contrasts

    def _by_output(self, scores, n_rows):
        return (scores @ self._contrasts.T).reshape(n_rows, -1)
