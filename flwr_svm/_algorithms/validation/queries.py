"""What calibration and validation ask of a site."""

from abc import ABC
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from ..._federation.local import NO_FOLD, LocalData
from ..._federation.query import Sends, SiteQuery, SumQuery
from ..._metrics.base import Predictions, Scorer
from ..._metrics.bins import Bins
from ..._metrics.classification import calibration_bins_for
from ..._protocol.codec import Floats, Naturals
from ..._protocol.message import Message, compose, nest
from ..._protocol.spec import Reals, Spec, nested
from ..._svm.dual import DualModel
from ..._svm.params import Params
from ..._svm.primal import PrimalModel
from ..._tasks import task_of
from ..._utils.typing import Array
from ..evaluation import no_predictions
from .local import cross_val_predict, local_scorer


@dataclass(frozen=True)
class OutOfFold(SumQuery, ABC):
    """Sums over the out-of-fold values of the training rows.

    Parameters
    ----------
    svm : DualModel or PrimalModel
    known : ndarray of shape (n_known,) or None
        The rows that the server holds, and so judges itself. To leave out all but one
        would show it, so only a site that allows rows takes this.
    fold_coef : ndarray of shape (n_folds, n_terms, n_classes) or None
        The coefficients of a `PrimalModel` without each fold.
    """

    svm: DualModel | PrimalModel
    known: Annotated[Array, Naturals(None)] | None
    fold_coef: Annotated[Array, Floats(None, None, None)] | None

    is_capped = False

    @property
    def sends(self) -> Sends:
        return Sends.SUMS if self.known is None else Sends.ROWS

    @property
    def sends_histograms(self) -> bool:
        return True

    def _out_of_fold(self, data: LocalData) -> Predictions:
        rows = data.rows
        if self.known is not None:
            rows = rows[~np.isin(np.arange(len(rows)), self.known)]
            return Predictions.of_rows(self.svm, rows)
        predictions = Predictions.of_rows(self.svm, rows)
        if (
            self.folds
            and self.fold_coef is not None
            and isinstance(self.svm, PrimalModel)
        ):
            folds = data.assign_folds(self.folds)
            for fold in np.unique(folds[folds != NO_FOLD]):
                model = replace(self.svm, coef=self.fold_coef[fold])
                predictions.put(folds == fold, model, rows.X)
        return predictions


@dataclass(frozen=True)
class CalibrationHistograms(OutOfFold):
    """Asks for the rows' weight by class and decision value, each at most `bound`."""

    bound: float

    @cached_property
    def bins(self) -> Bins:
        return calibration_bins_for(self.svm)

    def reply_spec(self) -> Spec:
        shape = self.bins.n_columns, 2, self.bins.n_bins
        return {"histograms": Reals(shape, self.bound, is_signed=False)}

    def compute(self, data: LocalData) -> Message:
        return compose(histograms=self.histograms(self._out_of_fold(data)))

    def histograms(self, predictions: Predictions) -> Array:
        """Return those of the rows whose class the model has."""
        codes = predictions.y.codes_in(self.svm.classes)
        known = predictions[codes >= 0]
        return self.bins.histograms(known.values, codes[codes >= 0], known.weights)


@dataclass(frozen=True)
class FoldScores(OutOfFold):
    """Asks for the sums from which cross-validated scores follow."""

    sigmoids: Annotated[Array, Floats(None, 2)] | None

    @cached_property
    def scorer(self) -> Scorer:
        return task_of(self.svm.params).scorer(self.svm, self.sigmoids)

    def reply_spec(self) -> Spec:
        return nested("cv", self.scorer.spec)

    def compute(self, data: LocalData) -> Message:
        return nest("cv", self.scorer.sums(self._out_of_fold(data)))


@dataclass(frozen=True)
class SiteScores(FoldScores, SiteQuery):
    """Asks for any of three sets of scores on one site's rows.

    Parameters
    ----------
    with_folds : bool
        Whether to send those of `FoldScores`.
    with_others : bool
        Whether to send those of `others`.
    others : DualModel, PrimalModel or None
        The model of all other sites. Without one, the sums are zero.
    own_params : Params or None
        With these, it cross-validates a model of its own rows.
    """

    with_folds: bool
    with_others: bool
    others: DualModel | PrimalModel | None
    own_params: Params | None

    @cached_property
    def scorer_of_others(self) -> Scorer:
        return task_of(self.svm.params).scorer(self.others or self.svm)

    def reply_spec(self) -> Spec:
        spec = dict(super().reply_spec()) if self.with_folds else {}
        if self.with_others:
            spec |= nested("others", self.scorer_of_others.spec)
        if self.own_params:
            spec |= nested("alone", local_scorer(self.svm).spec)
        return spec

    def compute(self, data: LocalData) -> Message:
        sums = super().compute(data) if self.with_folds else {}
        rows = data.rows
        if self.with_others:
            predictions = no_predictions(self.svm)
            if self.others:
                predictions = Predictions.of_rows(self.others, rows)
            sums |= nest("others", self.scorer_of_others.sums(predictions))
        if self.own_params:
            if isinstance(self.svm, PrimalModel) and rows:
                rows = replace(rows, X=self.svm.scaling(rows.X))
            own = cross_val_predict(rows, self.own_params, self.svm.classes)
            scorer = local_scorer(self.svm, own)
            sums |= nest("alone", scorer.sums(own or no_predictions(self.svm)))
        return sums
