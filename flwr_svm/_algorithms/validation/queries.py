"""What calibration and validation ask of a site."""

from abc import ABC
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated

import numpy as np

from ..._config.options import ALONE, CV, HOLDOUT
from ..._federation.local import LocalData
from ..._federation.query import Folds, RowQuery, Selection, Sends, SiteQuery, SumQuery
from ..._metrics.base import Predictions, Scores
from ..._metrics.bins import Bins
from ..._metrics.breakdown import Breakdown
from ..._metrics.classification import calibration_bins_for
from ..._metrics.people import PersonScorer
from ..._metrics.scored_rows import ScoredRows
from ..._preprocessing.table import collected_notes
from ..._protocol.codec import Floats, Naturals
from ..._protocol.message import MalformedError, Message, compose, nest
from ..._protocol.spec import Reals, Spec, nested
from ..._svm.dual import DualModel
from ..._svm.params import Params
from ..._svm.primal import PrimalModel
from ..._utils.typing import Array
from ..evaluation import no_predictions, person_scorer
from .local import cross_val_predict, local_scorer

MAX_FOLD_COUNTS = 2  # that of the calibration, and that of a search


@dataclass(frozen=True)
class PoolFolds(RowQuery):
    """Asks for no row, but for the folds of those that the server has.

    Parameters
    ----------
    known : ndarray of shape (n_known,)
        The indices of those rows.
    fold_counts : ndarray of shape (n_counts,)
        The numbers of folds to assign them to; see `LocalData.fold_shares`.
    """

    known: Annotated[Array, Naturals(None)]
    fold_counts: Annotated[Array, Naturals(None)]

    def __post_init__(self) -> None:
        if self.folds is None or len(self.fold_counts) > MAX_FOLD_COUNTS:
            raise MalformedError("it must name the folds, in at most two numbers")

    @property
    def sends_histograms(self) -> bool:
        """The folds go by the rows' classes, and a cap cannot count them either."""
        return True

    def max_rows(self, n_ids: int) -> int:
        return 0

    def reply_spec(self, n_ids: int) -> Spec:
        return {
            f"shares.{n_folds}": Reals((len(self.known) * n_folds,), is_signed=False)
            for n_folds in self.fold_counts.tolist()
        }

    def select(self, data: LocalData) -> Selection:
        assert self.folds is not None
        figures = {}
        for n_folds in self.fold_counts.tolist():
            shares = data.fold_shares(Folds(n_folds, self.folds.classes))
            figures[f"shares.{n_folds}"] = shares[self.known].ravel()
        return Selection(np.empty(0, np.int64), figures)


@dataclass(frozen=True)
class OutOfFold(SumQuery, ABC):
    """Sums over the out-of-fold values of the training rows.

    Parameters
    ----------
    svm : DualModel or PrimalModel
    fold_models : list of DualModel or PrimalModel
        The model without each of `folds`.
    """

    svm: DualModel | PrimalModel
    fold_models: list[DualModel | PrimalModel]

    is_capped = False

    def __post_init__(self) -> None:
        if len(self.fold_models) != (self.folds.n_folds if self.folds else 0):
            raise MalformedError("it must have a model for each fold")

    @property
    def sends(self) -> Sends:
        """The folds must be assigned over the rows that the method trained on."""
        return Sends.ROWS if isinstance(self.svm, DualModel) else Sends.SUMS

    @property
    def sends_histograms(self) -> bool:
        return True

    def _out_of_fold(self, data: LocalData) -> ScoredRows:
        folds = data.assign_folds(self.folds) if self.folds else None
        groups = data.dataset.groups
        return ScoredRows(data.single_rows, self.svm, groups, self.fold_models, folds)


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
        predictions = self._out_of_fold(data).predictions
        codes = predictions.y.codes_in(self.svm.classes)
        known = predictions[codes >= 0]
        histograms = self.bins.histograms(
            known.values, codes[codes >= 0], known.weights
        )
        return compose(histograms=histograms)


@dataclass(frozen=True)
class FoldScores(OutOfFold):
    """Asks for the sums from which cross-validated scores follow.

    Parameters
    ----------
    sigmoids : ndarray of shape (n_columns, 2) or None
    positive : int or None
        The index of the class of interest.
    breakdown : Breakdown
    own_params : Params or None
        With these, the site cross-validates a model of its own rows too.
    """

    sigmoids: Annotated[Array, Floats(None, 2)] | None
    positive: int | None
    breakdown: Breakdown
    own_params: Params | None

    @cached_property
    def scorer(self) -> PersonScorer:
        return person_scorer(self.svm, self.sigmoids)

    def reply_spec(self) -> Spec:
        return {**nested(CV, self.scorer.spec), **self.breakdown.spec(self.scorer)}

    def compute(self, data: LocalData) -> Message:
        scored = self._out_of_fold(data)
        sums = nest(CV, self.scorer.sums(scored.predictions))
        return sums | self.breakdown.sums(self.scorer, scored, data.min_count_in_sums)

    def own_scores(self, data: LocalData) -> dict[str, Scores]:
        scored = self._out_of_fold(data).without_small_classes(data.min_count)
        totals = self.scorer.totals(scored.predictions)
        by_source = {CV: self.scorer.evaluate(totals, self.positive)}
        if self.own_params:
            scorer, own = self._alone(scored, self.own_params)
            by_source[ALONE] = scorer.evaluate(scorer.totals(own), self.positive)
        return by_source

    def _alone(
        self, scored: ScoredRows, params: Params
    ) -> tuple[PersonScorer, Predictions]:
        """Cross-validate a model of these rows alone. Too few give no predictions."""
        rows = scored.rows
        own = None
        if rows:
            if isinstance(self.svm, PrimalModel):
                rows = replace(rows, X=self.svm.scaling(rows.X))
            own = cross_val_predict(rows, scored.groups, params, self.svm.classes)
        return local_scorer(self.svm, own), own or no_predictions(self.svm)


@dataclass(frozen=True)
class SiteScores(FoldScores, SiteQuery):
    """Asks for the sums of up to three sets of scores on one site's rows.

    They are those of `FoldScores`, if there are `folds`; of `others`; and, with
    `own_params`, of the site's own model.

    Parameters
    ----------
    with_others : bool
        Whether to send those of `others`.
    others : DualModel, PrimalModel or None
        The model of all other sites. Without one, the sums are zero.
    """

    with_others: bool
    others: DualModel | PrimalModel | None

    @cached_property
    def scorer_of_others(self) -> PersonScorer:
        return person_scorer(self.others or self.svm)

    def reply_spec(self) -> Spec:
        spec = dict(super().reply_spec()) if self.folds else {}
        if self.with_others:
            spec |= nested("others", self.scorer_of_others.spec)
        if self.own_params:
            spec |= nested("alone", local_scorer(self.svm).spec)
        return spec

    def compute(self, data: LocalData) -> Message:
        sums = super().compute(data) if self.folds else {}
        scored = ScoredRows(data.single_rows, self.svm, data.dataset.groups)
        if self.with_others:
            predictions = no_predictions(self.svm)
            if self.others:
                predictions = replace(scored, svm=self.others).predictions
            sums |= nest("others", self.scorer_of_others.sums(predictions))
        if self.own_params:
            scorer, own = self._alone(scored, self.own_params)
            sums |= nest("alone", scorer.sums(own))
        return sums


@dataclass(frozen=True)
class HoldoutScores(SumQuery):
    """Asks for the sums over the rows that were kept out of training.

    The parameters are as for `FoldScores`.
    """

    svm: DualModel | PrimalModel
    sigmoids: Annotated[Array, Floats(None, 2)] | None
    positive: int | None
    breakdown: Breakdown

    group = "holdout"
    is_capped = False

    @property
    def sends_histograms(self) -> bool:
        return True

    @cached_property
    def scorer(self) -> PersonScorer:
        return person_scorer(self.svm, self.sigmoids)

    def reply_spec(self) -> Spec:
        return {**nested(HOLDOUT, self.scorer.spec), **self.breakdown.spec(self.scorer)}

    def compute(self, data: LocalData) -> Message:
        scored = self._held_out(data)
        sums = nest(HOLDOUT, self.scorer.sums(scored.predictions))
        return sums | self.breakdown.sums(self.scorer, scored, data.min_count_in_sums)

    def own_scores(self, data: LocalData) -> dict[str, Scores]:
        scored = self._held_out(data).without_small_classes(data.min_count)
        totals = self.scorer.totals(scored.predictions)
        return {HOLDOUT: self.scorer.evaluate_unseen(totals, self.positive)}

    def _held_out(self, data: LocalData) -> ScoredRows:
        with collected_notes():  # Some categories are bound to be new to the model.
            return ScoredRows(data.single_rows, self.svm, data.dataset.groups)
