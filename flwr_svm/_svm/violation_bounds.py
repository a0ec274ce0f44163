"""Sparing a site the rows that a model has not moved far enough to reach.

Under the rbf kernel a row's features have a length of 1. So from one model to the next,
its margin changes by at most the norm of the change in the weights, plus the change in
the intercept.
"""

from dataclasses import dataclass

import numpy as np

from .._protocol.message import compose, digest, message_fields
from .._utils.typing import Array
from .solver import Fit


@dataclass(frozen=True)
class ModelStep:
    """How a model follows from the one before.

    Parameters
    ----------
    model_id : int
        A hash of the model and its slack.
    earlier_id : int, default=-1
        That of the one before, or -1 if nothing is known of the distance.
    distance : float, default=0.0
        The most by which any row's violation can have grown since.
    """

    model_id: int
    earlier_id: int = -1
    distance: float = 0.0

    @classmethod
    def between(cls, earlier: Fit | None, fit: Fit) -> "ModelStep":
        """Describe a fit, and the one from which it was refitted, if any."""
        if earlier is None or fit.distance is None:
            return cls(_id_of(fit))
        distance = fit.distance + np.abs(fit.slack - earlier.slack).max()
        return cls(_id_of(fit), _id_of(earlier), float(distance))


def _id_of(fit: Fit) -> int:
    arrays = fit.svm.to_message() | compose(slack=fit.slack)
    return int.from_bytes(digest(*message_fields(arrays))[:8]) >> 1


class ViolationBounds:
    """A site's memory of how far each of its rows was from violating the last model."""

    def __init__(self) -> None:
        self._rows: object = None
        self._model_id: int | None = None
        self._bounds: Array = np.empty(0)

    def after(self, step: ModelStep, X: Array) -> Array:
        """Return upper bounds on the violations under a model, for the caller to lower.

        Parameters
        ----------
        step : ModelStep
        X : {ndarray, SparseRows} of shape (n_rows, n_features)
            All the site's rows.

        Returns
        -------
        bounds : ndarray of shape (n_rows,)
            Infinite where nothing is known.
        """
        is_known = self._model_id in (step.model_id, step.earlier_id)
        if X is not self._rows or not is_known:
            self._bounds = np.full(len(X), np.inf)
        elif self._model_id != step.model_id:
            self._bounds += step.distance
        self._rows = X
        self._model_id = step.model_id
        return self._bounds
