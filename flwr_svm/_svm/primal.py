"""The model of "sums" and "private": class scores from kernels on made-up landmarks."""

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
from .kernels import blocks, kernel_against
from .params import CLASSIFICATION, NOVELTY, Params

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
            Z = np.nan_to_num((dense(X) - self.centre) / self.scale, copy=False)
        return np.asarray(np.clip(Z, self.low, self.high, out=Z))

    def to_message(self) -> Message:
        return compose(scaling=[self.centre, self.scale, self.low, self.high])

    @classmethod
    def from_message(cls, message: Message) -> "Scaling":
        return cls(*take(message, "scaling", FLOATS, 4, None))


@dataclass(frozen=True)
class PrimalModel:
    """Scores `[k(scaling(x), landmarks), 1] @ coef`; the highest names the class.

    A task without classes has one score, which is the model's value.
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

    def predict_with_values(self, X: Array) -> tuple[Array, Array]:
        """Return `predict_codes`, and one-against-the-rest values."""
        return codes_and_values(self.scores(X))

    def typical_values(self) -> Array:
        """Return decision values that are spread about as real rows' are."""
        if len(self.landmarks):
            kernel = kernel_against(self.landmarks, self.params)
            scores = kernel(self.landmarks[:N_PROBES]) @ self.coef[:-1] + self.coef[-1]
            return codes_and_values(scores)[1]
        weights = codes_and_values(self.coef)[1]
        length = np.linalg.norm(weights[:-1], axis=0)
        return np.array([weights[-1] - length, weights[-1] + length])

    def shortened(self) -> "PrimalModel":
        return self

    def decision_function(self, X: Array) -> Array:
        """Return decision values with the shape and signs of `SVC`'s."""
        scores = self.predict_with_values(X)[1]
        if len(self.classes) <= 2:
            return scores[:, 0]
        if self.params.decision_function_shape == "ovr":
            return scores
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
    def from_message(cls, message: Message) -> "PrimalModel":
        scaling = Scaling.from_message(message)
        classes = take(message, "classes", LABELS, None)
        params = Params.from_json(take_text(message, "params"))
        is_sound = (
            len(classes) > 1 if params.task == CLASSIFICATION else len(classes) == 1
        )
        if not is_sound or (classes[1:] <= classes[:-1]).any():
            raise MalformedError("'classes' must hold the model's labels, in order")
        landmarks = take(message, "landmarks", FLOATS, None, len(scaling.centre))
        n_terms = (len(landmarks) or len(scaling.centre)) + 1
        coef = take(message, "coef", FLOATS, n_terms, len(classes))
        return cls(params, classes, scaling, landmarks, coef)


def codes_and_values(scores: Array) -> tuple[Array, Array]:
    values = scores / (np.sqrt(2) if scores.shape[1] > 1 else 1)
    return scores.argmax(axis=1), np.diff(values) if scores.shape[1] == 2 else values


def lacks_primal(params: Params) -> str | None:
    """Name what rules out a counterpart of this estimator among expansions."""
    if params.nu is not None and params.task != NOVELTY:
        return str(params.kind.__name__)
    # Among standardised rows, no plane sets the novel ones apart.
    kernels = ("rbf",) if params.task == NOVELTY else ("rbf", "linear")
    return None if params.kernel in kernels else f"kernel={params.kernel!r}"


def check_params(params: Params, method: str) -> None:
    if given := lacks_primal(params):
        takes = f"{replace(params, nu=None).kind.__name__} with the rbf"
        raise ValueError(
            f"method={method!r} takes only "
            f"{takes}{' or linear' * (params.task != NOVELTY)} kernel; got {given}. "
            "Use that, or method='exact'."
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
