"""What the search "exact" asks of a site."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from ..._federation.local import LocalData
from ..._federation.query import Folds, Selection
from ..._metrics.base import Predictions
from ..._metrics.classification import AREAS, plain_bins_for
from ..._protocol.codec import Naturals
from ..._protocol.message import MalformedError, compose
from ..._protocol.spec import Counts, Reals, Spec
from ..._svm.dual import DualModel
from ..._svm.params import Params
from ..._svm.rows import Rows
from ..._utils.typing import Array
from ..exact.queries import PoolModel
from ..pool import NewRows
from ..score_counts import ScoreCounts


@dataclass(frozen=True)
class FoldViolators(NewRows):
    """Asks, for each model, for its fold's counts and the rows that would change it.

    Parameters
    ----------
    params : Params
    scoring : str
    models : list of PoolModel
    held_out_folds : ndarray of shape (n_models,)
    seed_share : float
        The share of each class and fold to send unscored.
    quota : int
        The most violators of one model.
    room : int
        The most rows in all.
    """

    params: Params
    scoring: str
    models: list[PoolModel]
    held_out_folds: Annotated[Array, Naturals(None)]
    seed_share: float
    quota: int
    room: int

    def __post_init__(self) -> None:
        if self.folds is None or len(self.models) != len(self.held_out_folds):
            raise MalformedError("it must name the folds, and one for each model")
        if (self.held_out_folds >= self.folds.n_folds).any():
            raise MalformedError("it holds out a fold that there is not")

    @property
    def _folds(self) -> Folds:
        assert self.folds is not None
        return self.folds

    @cached_property
    def _score_counts(self) -> ScoreCounts:
        return ScoreCounts.of(self.scoring, self.params, len(self._folds.classes))

    @property
    def sends_histograms(self) -> bool:
        return self.scoring in AREAS

    def max_rows(self, n_ids: int) -> int:
        return self.room

    def reply_spec(self, n_ids: int) -> Spec:
        n_cells = self._folds.n_folds * len(self._folds.classes)
        return {
            "wanted": Counts((len(self.models),)),  # the rows that would change each
            "counts": self._score_counts.spec(len(self.models)),
            "sizes": Reals((n_cells,), is_signed=False),  # of each fold's classes
            "shares": Reals((n_ids * self._folds.n_folds,), is_signed=False),
            "backlog": Counts(()),  # the rows for which there was no room
        }

    def select(self, data: LocalData) -> Selection:
        rows = data.rows
        codes = rows.y.codes_in(self._folds.classes)
        folds = data.assign_folds(self._folds)
        shares = data.fold_shares(self._folds)
        unsent = self.unsent(len(rows))
        strata = codes * self._folds.n_folds + shares.argmax(axis=1)
        chosen = self._seeds(unsent, strata)
        wanted = np.zeros(len(self.models), np.int64)
        counts = self._score_counts.zeros(len(self.models))
        for index, model in enumerate(self.models if rows else []):
            fold = self.held_out_folds[index]
            counts[index] = self._count(model.svm, data.single_rows[folds == fold])
            is_known = rows.y.codes_in(model.svm.classes) >= 0
            others = unsent[(is_known & (shares[:, fold] < 1))[unsent]]
            violators, backlog = model.violators(rows[others], max(0, self.quota))
            chosen.append(others[violators])
            wanted[index] = len(violators) + backlog

        ids = np.unique(np.concatenate([np.empty(0, np.int64), *chosen]))
        n_left_out = max(0, len(ids) - self.room)
        if n_left_out:
            ids = _in_turns(unsent[np.isin(unsent, ids)], codes)[:-n_left_out]
        sizes = np.zeros((len(self._folds.classes), self._folds.n_folds))
        np.add.at(sizes, codes, shares * rows.weights[:, None])
        figures = compose(
            wanted=wanted,
            counts=counts,
            sizes=sizes.T.ravel(),
            shares=shares[ids].ravel(),
            backlog=n_left_out,
        )
        return Selection(ids, figures)

    def _seeds(self, unsent: Array, strata: Array) -> list[Array]:
        """Return the first of the unsent rows of each class and fold."""
        names, sizes = np.unique(strata, return_counts=True)
        quotas = np.ceil(self.seed_share * sizes).astype(np.int64)
        return [
            unsent[strata[unsent] == stratum][:quota]
            for stratum, quota in zip(names, quotas, strict=True)
        ]

    def _count(self, svm: DualModel, held_out: Rows) -> Array:
        classes = self._folds.classes
        y = held_out.y.among(classes)
        predictions = Predictions.by(svm, held_out.X, y, held_out.multiplicity)
        codes = classes.searchsorted(svm.classes)
        predictions.predicted[:] = codes[predictions.predicted]
        bins = plain_bins_for(svm)
        return self._score_counts.count(predictions, bins.intercept, bins.are_votes)


def _in_turns(ids: Array, codes: Array) -> Array:
    """Order rows so that the classes take turns."""
    turns = np.empty(len(ids), np.int64)
    for code in np.unique(codes[ids]):
        is_own = codes[ids] == code
        turns[is_own] = np.arange(is_own.sum())
    return np.asarray(ids[np.argsort(turns, kind="stable")])
