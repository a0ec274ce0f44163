"""The models without a fold or a site, and the values of the pool's own rows."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ..._federation.local import NO_FOLD
from ..._federation.query import Folds
from ..._metrics.base import Predictions
from ..._metrics.calibration import N_FOLDS
from ..._preprocessing.statistics import DataStatistics
from ..._svm.dual import DualModel
from ..._svm.primal import PrimalModel
from ..._svm.rows import Rows, merge_repeats
from ..base import Run
from ..exact.problem import Problem
from .local import stratified_folds


class HeldOutModels:
    """Those that were trained beside the model of a finished run.

    Attributes
    ----------
    svm : DualModel or PrimalModel
    notes : list of str
        For the report.
    """

    def __init__(self, run: Run) -> None:
        assert run.progress.svm is not None
        self.svm = run.progress.svm
        self.notes: list[str] = []
        self._run = run

    @property
    def willing_sites(self) -> list[str]:
        """The sites that have rows, and let histograms of their scores out."""
        sites = self._run.sites
        return [
            site for site in sites.with_rows if site not in sites.withholding_histograms
        ]

    def fields_for(self, site: str) -> dict[str, Any]:
        """Return the fields of an `OutOfFold` query."""
        folds = Folds(N_FOLDS, self.svm.classes)
        return {
            "svm": self.svm,
            "known": None,
            "fold_coef": self._fold_coef,
            "folds": folds,
        }

    @cached_property
    def pooled(self) -> dict[str, Predictions]:
        """By site: the out-of-fold values of the rows that the server holds."""
        return {}

    def without(self, site: str) -> DualModel | PrimalModel | None:
        """Return the model of all other sites, if they have every class."""
        return self._run.progress.site_models.get(site) if self._others(site) else None

    def note_absent(self, answered: list[str]) -> None:
        """Name in a note the sites whose rows are not in a step."""
        absent = sorted(set(self._run.sites.with_rows) - set(answered))
        if absent:
            self.notes.append(
                f"The {self._run.phase} lacks the rows of {absent}, which did not "
                "answer, or have max_row_share without allow_sums."
            )

    @cached_property
    def _fold_coef(self) -> np.ndarray | None:
        models = self._run.progress.fold_models
        return np.array([model.coef for model in models]) if models else None

    def _others(self, site: str) -> DataStatistics | None:
        statistics = self._run.sites.statistics
        others = DataStatistics.total(
            statistics[name] for name in statistics if name != site
        )
        return others if others.classes.tolist() == self.svm.classes.tolist() else None


class HeldOutOfPool(HeldOutModels):
    """Those that the server fits on its pool."""

    def fields_for(self, site: str) -> dict[str, Any]:
        return {"svm": self.svm, "known": self._run.pool.ids(site), "fold_coef": None}

    @cached_property
    def pooled(self) -> dict[str, Predictions]:
        pool = self._run.pool
        rows = pool.rows()
        total = self._run.sites.total.of_classes(self.svm.classes)
        absent = total.totals - rows.class_totals()[2]
        predictions = Predictions.of_rows(self.svm, rows)
        folds = stratified_folds(rows.y, N_FOLDS)
        lacks_models = False
        for fold in np.unique(folds[folds != NO_FOLD]):
            others = rows[folds != fold]
            totals = others.class_totals()[2] + absent * (1 - 1 / N_FOLDS)
            counts = totals if total.weights is None else total.counts
            model = self._fit(others, replace(total, counts=counts, weights=totals))
            if model:
                predictions.put(folds == fold, model, rows.X)
            else:
                lacks_models = True
        if lacks_models:
            self.notes.append(
                "Some folds gave no model, so their rows were judged by the model "
                "that was trained on them, which flatters it."
            )
        sites = sorted(pool.by_site)
        ends = np.cumsum([len(pool.ids(site)) for site in sites])
        parts = np.split(np.arange(len(rows)), ends[:-1])
        return {
            site: predictions[part] for site, part in zip(sites, parts, strict=True)
        }

    def without(self, site: str) -> DualModel | None:
        pool = self._run.pool
        others = self._others(site)
        if others is None or pool.by_site.keys() <= {site}:
            return None
        return self._fit(pool.rows(without=site), others)

    def _fit(self, rows: Rows, statistics: DataStatistics) -> DualModel | None:
        assert isinstance(self.svm, DualModel)
        params = replace(self._run.params, gamma=self.svm.params.gamma)
        problem = Problem.of(params, earlier=self.svm)
        problem.fit(merge_repeats(rows)[0], statistics)
        if problem.solution is None:
            return None
        model = problem.solution.svm
        return model if len(model.classes) == len(self.svm.classes) else None
