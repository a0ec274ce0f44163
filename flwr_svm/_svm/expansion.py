"""The model of "sums" and "private": class scores from kernels on made-up landmarks."""

from collections.abc import Iterator
from dataclasses import dataclass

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
from .._utils.typing import Array
from .kernels import blocks, kernel_against
from .params import Params

UNBOUNDED = 1e150
MAX_LANDMARKS = 8192


@dataclass(frozen=True)
class Scaling:
    """Standardises and clips each feature. All arrays have shape (n_features,)."""

    centre: Array
    scale: Array
    low: Array
    high: Array

    def __call__(self, X: Array) -> Array:
        """Scale rows. A value that is missing is put at the centre."""
        with np.errstate(all="ignore"):
            Z = np.nan_to_num((X - self.centre) / self.scale, copy=False)
        return np.asarray(np.clip(Z, self.low, self.high, out=Z))

    def to_message(self) -> Message:
        return compose(scaling=[self.centre, self.scale, self.low, self.high])

    @classmethod
    def from_message(cls, message: Message) -> "Scaling":
        return cls(*take(message, "scaling", FLOATS, 4, None))


@dataclass(frozen=True)
class Expansion:
    """Scores `[k(scaling(x), landmarks), 1] @ coef`; the highest names the class.

    With the linear kernel there are no landmarks, and the features stand in for k.
    """

    params: Params  # with gamma as a number
    classes: Array  # (n_classes,), sorted
    scaling: Scaling
    landmarks: Array  # (n_landmarks, n_features)
    coef: Array  # (n_terms, n_classes)

    @property
    def n_features(self) -> int:
        return len(self.scaling.centre)

    def blocks(self, X: Array) -> Iterator[tuple[slice, Array]]:
        """Yield each block's place in `X`, and its terms, of shape (size, n_terms)."""
        kernel = (
            kernel_against(self.landmarks, self.params) if len(self.landmarks) else None
        )
        for block in blocks(len(X), max(len(self.coef), self.n_features)):
            Z = self.scaling(X[block])
            terms = np.ones((len(Z), len(self.coef)))
            terms[:, :-1] = kernel(Z) if kernel else Z
            yield block, terms

    def scores(self, X: Array) -> Array:
        return np.concatenate([terms @ self.coef for _, terms in self.blocks(X)])

    def predict_codes(self, X: Array) -> Array:
        return np.asarray(self.scores(X).argmax(axis=1))

    def decision_function(self, X: Array) -> Array:
        """Return decision values with the shape and signs of `SVC`'s."""
        scores = self.scores(X) / np.sqrt(2)
        if len(self.classes) == 2:
            return np.asarray(scores[:, 1] - scores[:, 0])
        if self.params.decision_function_shape == "ovr":
            return np.asarray(scores)
        first, second = np.triu_indices(len(self.classes), 1)
        return np.asarray(scores[:, first] - scores[:, second])

    def to_message(self) -> Message:
        return self.scaling.to_message() | compose(
            params=self.params.to_json(),
            classes=self.classes,
            landmarks=self.landmarks,
            coef=self.coef,
        )

    @classmethod
    def from_message(cls, message: Message) -> "Expansion":
        scaling = Scaling.from_message(message)
        classes = take(message, "classes", LABELS, None)
        if len(classes) < 2 or (classes[1:] <= classes[:-1]).any():
            raise MalformedError("'classes' must hold two or more labels, in order")
        landmarks = take(message, "landmarks", FLOATS, None, len(scaling.centre))
        n_terms = (len(landmarks) or len(scaling.centre)) + 1
        coef = take(message, "coef", FLOATS, n_terms, len(classes))
        params = Params.from_json(take_text(message, "params"))
        return cls(params, classes, scaling, landmarks, coef)


def check_params(params: Params, method: str) -> None:
    """Refuse an estimator that has no counterpart among expansions."""
    if params.nu is not None or params.kernel not in ("rbf", "linear"):
        given = "NuSVC" if params.nu is not None else f"kernel={params.kernel!r}"
        raise ValueError(
            f"method={method!r} takes only SVC with the rbf or linear kernel; got "
            f"{given}. Use one of those, or method='exact'."
        )


def orthonormal_basis(params: Params, landmarks: Array) -> Array:
    """Return the matrix that turns terms into orthonormal features, the last being 1.

    In those features, the squared length of the weights is the SVM's regulariser.
    """
    if not len(landmarks):
        return np.eye(landmarks.shape[1] + 1)
    values, vectors = np.linalg.eigh(kernel_against(landmarks, params)(landmarks))
    kept = values > 1e-6 * values[-1]
    basis = np.zeros((len(landmarks) + 1, kept.sum() + 1))
    basis[:-1, :-1] = vectors[:, kept] / np.sqrt(values[kept])
    basis[-1, -1] = 1
    return basis


def hinge(scores: Array, codes: Array) -> tuple[Array, Array]:
    """Return each row's squared hinge loss, and its residual, one entry for each class.

    This is Weston and Watkins's loss; the residual is minus half its gradient.
    """
    own = np.arange(len(codes)), codes
    gaps = np.maximum(0, 1 - (scores[own][:, None] - scores) / np.sqrt(2))
    gaps[own] = 0
    residuals = -gaps / np.sqrt(2)
    residuals[own] = -residuals.sum(axis=1)
    return (gaps * gaps).sum(axis=1), residuals
