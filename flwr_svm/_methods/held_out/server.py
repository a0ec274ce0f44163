"""The server half: the models without a fold or a site, and the pool's own values."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from ..._metrics.base import Predictions
from ..._metrics.calibration import N_FOLDS
from ..._preprocessing.statistics import DataStatistics
from ..._protocol.message import Message, compose, nest
from ..._svm.dual import DualModel
from ..._svm.params import Params
from ..._svm.primal import PrimalModel
from ..._svm.rows import Rows, merge_repeats, stack
from ..base import Federation, Progress
from ..exact.problem import Problem
from ..search.folds import fold_request
from .site import deal

NO_MODEL = "the other sites' rows give no model of all the classes"


class HeldOut:
    """The folds' models were trained beside the main one, and the sites use them."""

    def __init__(self, progress: Progress, params: Params, sites: Federation) -> None:
        assert progress.svm is not None
        self.svm, self._progress = progress.svm, progress
        self._params, self._sites = params, sites
        self.notes: list[str] = []

    def request(self, site: str) -> Message:
        """Return what a site needs, beside the model, for its out-of-fold values."""
        request = fold_request(self._sites, site, self.svm.classes, N_FOLDS)
        for index, model in enumerate(self._progress.fold_models):
            request |= nest(f"fold.{index}", compose(coef=model.coef))
        return request

    @cached_property
    def pooled(self) -> dict[str, Predictions]:
        """By site: the out-of-fold values of the rows that the server holds."""
        return {}

    def without(self, site: str) -> DualModel | PrimalModel | None:
        """Return the model of all other sites, if they have every class."""
        return self._progress.site_models.get(site) if self._others(site) else None

    def _others(self, site: str) -> DataStatistics | None:
        others = DataStatistics.total(
            it for k, it in self._sites.site_statistics.items() if k != site
        )
        has_all = (
            others.classes[others.totals > 0].tolist() == self.svm.classes.tolist()
        )
        return others if has_all else None


class HeldOutOfPool(HeldOut):
    def request(self, site: str) -> Message:
        return compose(known=self._sites.pool.ids(site))

    @cached_property
    def pooled(self) -> dict[str, Predictions]:
        uploads, statistics = (
            sorted(self._sites.pool.uploads.items()),
            self._sites.total,
        )
        rows = stack(upload.rows for _, upload in uploads)
        statistics = statistics.of_classes(self.svm.classes)
        predictions = Predictions.of_rows(self.svm, rows)
        folds, absent = (
            deal(rows.y, N_FOLDS),
            statistics.totals - rows.class_totals()[2],
        )
        for fold in np.unique(folds[folds >= 0]):
            rest = rows[folds != fold]
            totals = rest.class_totals()[2] + absent * (1 - 1 / N_FOLDS)
            counts = totals if statistics.weights is None else statistics.counts
            if model := self._fit(
                rest, replace(statistics, counts=counts, weights=totals)
            ):
                predictions.put(folds == fold, model, rows.X)
            elif not self.notes:
                self.notes.append(
                    "Some folds gave no model, so their rows were judged by the model "
                    "that was trained on them, which flatters it."
                )
        ends = np.cumsum([len(upload.ids) for _, upload in uploads])
        places = np.split(np.arange(len(rows)), ends[:-1])
        return {
            site: predictions[at] for (site, _), at in zip(uploads, places, strict=True)
        }

    def without(self, site: str) -> DualModel | None:
        uploads = sorted(self._sites.pool.uploads.items())
        parts, others = [it.rows for k, it in uploads if k != site], self._others(site)
        return self._fit(stack(parts), others) if parts and others else None

    def _fit(self, rows: Rows, statistics: DataStatistics) -> DualModel | None:
        assert isinstance(self.svm, DualModel)
        problem = Problem.of(replace(self._params, gamma=self.svm.params.gamma))
        problem.earlier = self.svm
        problem.fit(merge_repeats(rows)[0], statistics)
        model = problem.solution.svm if problem.solution else None
        return model if model and len(model.classes) == len(self.svm.classes) else None
