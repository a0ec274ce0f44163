"""The model of "sums" and "private": a linear function of kernels on landmarks."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from .._protocol.message import (
    FLOATS,
    LABELS,
    MalformedError,
    Message,
    compose,
    take,
    take_text,
)
from .._utils.matrices import dense
from .._utils.typing import Array
from .dual import N_PROBES
from .kernels import blocks, gram_matrix, kernel_against
from .params import NOVELTY, Params

UNBOUNDED = 1e150  # the limit of a feature that is not clipped
MAX_LANDMARKS = 8192
# Directions whose eigenvalue is below this share of the largest are dropped.
_MIN_EIGENVALUE_SHARE = 1e-6


@dataclass(frozen=True)
class Scaling:
    """Standardises each feature, and then clips it.

    Attributes
    ----------
    centre, scale : ndarray of shape (n_features,)
        What is subtracted, and what the difference is divided by.
    low, high : ndarray of shape (n_features,)
        The limits of the standardised values.
    """

    centre: Array
    scale: Array
    low: Array
    high: Array

    def __call__(self, X: Array) -> Array:
        """Return scaled, dense rows. A missing value is put at the centre."""
        with np.errstate(all="ignore"):
            Z = (dense(X) - self.centre) / self.scale
        Z[np.isnan(Z)] = 0
        return np.asarray(np.clip(Z, self.low, self.high, out=Z))

    def to_message(self) -> Message:
        return compose(scaling=[self.centre, self.scale, self.low, self.high])

    @classmethod
    def from_message(cls, message: Message) -> "Scaling":
        return cls(*take(message, "scaling", FLOATS, 4, None))


@dataclass(frozen=True)
class PrimalModel:
    """A model whose scores are `[k(scaling(x), landmarks), 1] @ coef`.

    The class with the highest score is predicted. A task without classes has one score,
    which is the model's value. With the linear kernel there are no landmarks, and the
    scaled features take the place of the kernel values.

    Attributes
    ----------
    params : Params
        The estimator's parameters, resolved.
    classes : ndarray of shape (n_classes,)
        The labels, sorted. Without classes there is one placeholder.
    scaling : Scaling
        Applied to rows before the kernel.
    landmarks : ndarray of shape (n_landmarks, n_features)
        Points in the scaled space, none of which is a site's row.
    coef : ndarray of shape (n_terms, n_classes)
        A row for each landmark, or else each feature, and last the intercept.
    """

    params: Params
    classes: Array
    scaling: Scaling
    landmarks: Array
    coef: Array

    @property
    def n_features(self) -> int:
        return len(self.scaling.centre)

    def blocks(self, X: Array) -> Iterator[tuple[slice, Array]]:
        """Compute the features that `coef` multiplies, a block of rows at a time.

        Parameters
        ----------
        X : {ndarray, SparseRows} of shape (n_rows, n_features)
            Rows, not yet scaled.

        Yields
        ------
        block : slice
            The block's rows in `X`.
        features : ndarray of shape (block_size, n_terms)
            The last column is 1.
        """
        kernel = None
        if len(self.landmarks):
            kernel = kernel_against(self.landmarks, self.params)
        for block in blocks(len(X), max(len(self.coef), self.n_features)):
            Z = self.scaling(X[block])
            features = np.ones((len(Z), len(self.coef)))
            features[:, :-1] = kernel(Z) if kernel else Z
            yield block, features

    def scores(self, X: Array) -> Array:
        """Return the scores, of shape (n_rows, n_classes)."""
        return np.concatenate([features @ self.coef for _, features in self.blocks(X)])

    def predict_codes(self, X: Array) -> Array:
        """Return each row's predicted class index, of shape (n_rows,)."""
        return np.asarray(self.scores(X).argmax(axis=1))

    def predict_with_values(self, X: Array) -> tuple[Array, Array]:
        """Return class indices and decision values; see `codes_and_values`."""
        return codes_and_values(self.scores(X))

    def typical_values(self) -> Array:
        """Return a few rows of decision values, spread about as real rows' are."""
        if len(self.landmarks):
            kernel = kernel_against(self.landmarks, self.params)
            scores = kernel(self.landmarks[:N_PROBES]) @ self.coef[:-1] + self.coef[-1]
            return codes_and_values(scores)[1]
        weights = codes_and_values(self.coef)[1]
        length = np.linalg.norm(weights[:-1], axis=0)
        return np.array([weights[-1] - length, weights[-1] + length])

    def shortened(self) -> "PrimalModel":
        """Return the model itself. Unlike a `DualModel`, it has no shorter form."""
        return self

    def decision_function(self, X: Array) -> Array:
        """Return decision values with the shape and signs of `SVC`'s."""
        _, values = self.predict_with_values(X)
        if len(self.classes) <= 2:
            return values[:, 0]
        if self.params.decision_function_shape == "ovr":
            return values
        first, second = np.triu_indices(len(self.classes), 1)
        return np.asarray(values[:, first] - values[:, second])

    def to_message(self) -> Message:
        return self.scaling.to_message() | compose(
            params=self.params.to_json(),
            classes=self.classes,
            landmarks=self.landmarks,
            coef=self.coef,
        )

    @classmethod
    def from_message(cls, message: Message) -> "PrimalModel":
        scaling = Scaling.from_message(message)
        classes = take(message, "classes", LABELS, None)
        params = Params.from_json(take_text(message, "params"))
        if (
            not params.allows_n_classes(len(classes))
            or (classes[1:] <= classes[:-1]).any()
        ):
            raise MalformedError("'classes' must hold the model's labels, in order")
        landmarks = take(message, "landmarks", FLOATS, None, len(scaling.centre))
        n_terms = (len(landmarks) or len(scaling.centre)) + 1
        coef = take(message, "coef", FLOATS, n_terms, len(classes))
        return cls(params, classes, scaling, landmarks, coef)


def codes_and_values(scores: Array) -> tuple[Array, Array]:
    """Turn a `PrimalModel`'s scores into predictions and decision values.

    Parameters
    ----------
    scores : ndarray of shape (n_rows, n_classes)
        Scores. The values are linear in them, so coefficients can be passed too.

    Returns
    -------
    codes : ndarray of shape (n_rows,)
        The index of each row's highest score.
    values : ndarray of shape (n_rows, n_columns)
        A column for each of three or more classes. Otherwise one column, which with two
        classes is positive for the second.
    """
    n_classes = scores.shape[1]
    # On this scale, the margin between two classes is where their values differ by 1.
    values = scores / (np.sqrt(2) if n_classes > 1 else 1)
    if n_classes == 2:
        values = np.diff(values)
    return scores.argmax(axis=1), values


def lacks_primal(params: Params) -> str | None:
    """Name the estimator or kernel that no `PrimalModel` can stand for, if any."""
    if params.nu is not None and params.task != NOVELTY:
        return str(params.kind.__name__)
    if params.kernel not in _supported_kernels(params.task):
        return f"kernel={params.kernel!r}"
    return None


def _supported_kernels(task: str) -> tuple[str, ...]:
    """Return the kernels that a `PrimalModel` for this task can have."""
    # Among standardised rows, no plane sets the novel ones apart.
    return ("rbf",) if task == NOVELTY else ("rbf", "linear")


def check_params(params: Params, method: str) -> None:
    """Raise unless `method`, which trains a `PrimalModel`, supports this estimator."""
    unsupported = lacks_primal(params)
    if unsupported:
        estimator = replace(params, nu=None).kind.__name__
        kernels = " or ".join(_supported_kernels(params.task))
        raise ValueError(
            f"method={method!r} takes only {estimator} with the {kernels} kernel; "
            f"got {unsupported}. Use that, or method='exact'."
        )


def orthonormal_basis(params: Params, landmarks: Array) -> Array:
    """Compute Nyström's map from a `PrimalModel`'s features to orthonormal ones.

    In those, the squared length of the weights is the SVM's regulariser.

    Parameters
    ----------
    params : Params
        The kernel, with `gamma` as a number.
    landmarks : ndarray of shape (n_landmarks, n_features)
        With no landmarks, the map is the identity.

    Returns
    -------
    basis : ndarray of shape (n_terms, n_components + 1)
        Multiplies features from the right. The last feature stays the constant 1.
    """
    if not len(landmarks):
        return np.eye(landmarks.shape[1] + 1)
    eigenvalues, eigenvectors = np.linalg.eigh(gram_matrix(landmarks, params))
    kept = eigenvalues > _MIN_EIGENVALUE_SHARE * eigenvalues[-1]
    basis = np.zeros((len(landmarks) + 1, kept.sum() + 1))
    basis[:-1, :-1] = eigenvectors[:, kept] / np.sqrt(eigenvalues[kept])
    basis[-1, -1] = 1
    return basis
