"""Which of the user's rows the support vectors are."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._model.model import Model
from .._preprocessing.table import Table
from .._svm.dual import DualModel
from .._svm.kernels import blocks
from .._utils.labels import Labels, Values
from .._utils.matrices import dense_if_narrow, is_wide, row_keys
from .._utils.typing import Array


@dataclass(frozen=True)
class Support:
    """A model holds equal rows as one vector. Here they share its coefficients."""

    indices: Array  # among the user's rows, in scikit-learn's order
    places: Array  # of each among the machine's rows
    shares: Array

    @classmethod
    def of(
        cls, model: Model, X: Table | Array, y: Any, weights: Array | None
    ) -> "Support | None":
        """Return None unless every vector is one of these rows."""
        if not isinstance(svm := model._svm, DualModel):
            return None
        weights = np.ones(len(X)) if weights is None else weights
        used = np.flatnonzero(weights)
        if len(used) < len(X):
            X, y, weights = X[used], y[used], weights[used]
        X, vectors = model._features(X), np.flatnonzero(svm.is_support)
        own = svm.rows[vectors]
        known = dict(zip(_keys(own.X, own.y, svm), vectors.tolist(), strict=True))
        places = np.array(
            [
                known.get(key, -1)
                for block in blocks(len(X), 1 if is_wide(X) else X.shape[1])
                for key in _keys(X[block], y[block], svm)
            ]
        )
        indices = np.flatnonzero(places >= 0)
        indices = indices[np.argsort(svm.rows.y.codes[places[indices]], kind="stable")]
        places, weights = places[indices], weights[indices]
        if len(np.unique(places)) < len(vectors):
            return None
        return cls(
            used[indices], places, weights / np.bincount(places, weights)[places]
        )

    def spread(self, model: Model) -> Model:
        """Return the same function, with a vector for each of the user's rows."""
        svm = model._of_rows
        if not len(self.places):
            return model
        alpha = svm.alpha[self.places] * self.shares[:, None]
        return Model(
            replace(svm, rows=svm.rows[self.places], alpha=alpha),
            facts=model._facts,
        )


def _keys(X: Array, y: Labels, svm: DualModel) -> list[tuple[bytes, Any]]:
    targets = y.numbers if isinstance(y, Values) else y.codes_in(svm.classes)
    return list(zip(row_keys(dense_if_narrow(X)), targets.tolist(), strict=True))
