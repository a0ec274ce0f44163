"""The models without a fold or a site."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..._federation.program import Program, gather
from ..._federation.query import Folds
from ..._metrics.calibration import N_FOLDS
from ..._preprocessing.statistics import DataStatistics
from ..._svm.dual import DualModel
from ..._svm.params import Params
from ..._svm.primal import PrimalModel
from ..._svm.rows import Rows, merge_repeats
from ..._utils.typing import Array
from ..base import Run
from ..exact.problem import Problem
from ..pool import outside_fold
from ..tuning.scoreboard import Candidate
from .nested import fit_by_sums
from .queries import PoolFolds

FOLDS = "folds"  # the phase for whatever the folds' models need
NO_FOLD_MODEL = (
    "Some folds gave no model, so their rows were judged by the model that was trained "
    "on them, which flatters it."
)

Models = list[DualModel | PrimalModel]


class HeldOutModels:
    """Those of a finished run of "sums".

    Parameters
    ----------
    run : Run
    winners : list of Candidate
        For each fold of a search, the candidate that is to score it. Empty if there was
        no search, or is no cross-validation.

    Attributes
    ----------
    svm : DualModel or PrimalModel
    is_nested : bool
        Whether `for_validation` gives the models of `winners`.
    notes : list of str
        For the report.
    """

    def __init__(self, run: Run, winners: list[Candidate]) -> None:
        assert run.progress.svm is not None
        self.svm = run.progress.svm
        self.is_nested = bool(winners)
        self.notes: list[str] = []
        self._run = run
        self._winners = winners
        self._nested_models: Models = []

    @property
    def willing_sites(self) -> list[str]:
        """The sites that have rows, and let histograms of their scores out."""
        sites = self._run.sites
        return [
            site for site in sites.with_rows if site not in sites.withholding_histograms
        ]

    def prepare_folds(self) -> Program[None]:
        """Ask the sites for whatever the folds' models need."""
        # A site that joined late may have a class that the model lacks.
        self.is_nested &= np.array_equal(
            self._run.sites.total.classes, self.svm.classes
        )
        if self.is_nested:
            models = yield from fit_by_sums(self._run, self._winners)
            self._nested_models = list(models)

    def for_calibration(self) -> Models:
        """Return the model without each fold, with the run's own parameters."""
        return list(self._run.progress.fold_models)

    def for_validation(self) -> Models:
        """Return a model for each fold, whose parameters that fold did not choose."""
        return self._nested_models or self.for_calibration()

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

    def _others(self, site: str) -> DataStatistics | None:
        statistics = self._run.sites.statistics
        others = DataStatistics.total(
            statistics[name] for name in statistics if name != site
        )
        return others if others.classes.tolist() == self.svm.classes.tolist() else None


class HeldOutOfPool(HeldOutModels):
    """Those that the server fits on its pool."""

    def __init__(self, run: Run, winners: list[Candidate]) -> None:
        super().__init__(run, winners)
        assert isinstance(self.svm, DualModel)
        self._params = replace(run.params, gamma=self.svm.params.gamma)
        # By the number of folds, and by site: each pooled row's share in each fold.
        self._shares: dict[int, dict[str, Array]] = {}
        self._plain_models: Models = []

    @property
    def willing_sites(self) -> list[str]:
        """A site whose folds are unknown has its rows in all the folds' models."""
        return [
            site
            for site in super().willing_sites
            if all(site in by_site for by_site in self._shares.values())
        ]

    def prepare_folds(self) -> Program[None]:
        run = self._run
        fold_counts = set()
        if run.options.probability or not self.is_nested:
            fold_counts.add(N_FOLDS)
        if self.is_nested:
            fold_counts.add(len(self._winners))
        counts = np.array(sorted(fold_counts))
        folds = Folds(N_FOLDS, self.svm.classes)
        queries = {
            site: PoolFolds(run.pool.ids(site), counts, folds=folds)
            for site in self.willing_sites
        }
        replies = yield from gather(queries)
        for n_folds in fold_counts:
            self._shares[n_folds] = {
                site: upload.figures[f"shares.{n_folds}"].reshape(-1, n_folds)
                for site, upload in replies.uploads.items()
            }

    def for_calibration(self) -> Models:
        if not self._plain_models:
            self._plain_models = self._fit_folds([self._params] * N_FOLDS)
        return self._plain_models

    def for_validation(self) -> Models:
        if not self.is_nested:
            return self.for_calibration()
        return self._fit_folds(
            [each.applied_to(self._params) for each in self._winners]
        )

    def without(self, site: str) -> DualModel | None:
        pool = self._run.pool
        others = self._others(site)
        if others is None or pool.by_site.keys() <= {site}:
            return None
        return self._fit(self._params, pool.rows(without=site), others)

    def _fit_folds(self, fold_params: Sequence[Params]) -> Models:
        """Fit the pool without each fold, with that fold's parameters."""
        n_folds = len(fold_params)
        pool = self._run.pool
        rows = pool.rows()
        known = self._shares[n_folds]
        shares = np.vstack(
            [
                known.get(site, np.zeros((len(pool.ids(site)), n_folds)))
                for site in sorted(pool.by_site)
            ]
        )
        total = self._run.sites.total.of_classes(self.svm.classes)
        unpooled = total.totals - _class_totals(rows, self.svm.classes)
        models: Models = []
        for fold, params in enumerate(fold_params):
            others = outside_fold(rows, shares[:, fold])
            totals = _class_totals(others, self.svm.classes)
            totals += unpooled * (1 - 1 / n_folds)
            counts = totals if total.weights is None else total.counts
            statistics = replace(total, counts=counts, weights=totals)
            model = self._fit(params, others, statistics) if others else None
            if model is None and NO_FOLD_MODEL not in self.notes:
                self.notes.append(NO_FOLD_MODEL)
            models.append(model or self.svm)
        return models

    def _fit(
        self, params: Params, rows: Rows, statistics: DataStatistics
    ) -> DualModel | None:
        assert isinstance(self.svm, DualModel)
        problem = Problem.of(params, earlier=self.svm)
        problem.fit(merge_repeats(rows)[0], statistics)
        if problem.solution is None:
            return None
        model = problem.solution.svm
        return (
            model.shortened() if len(model.classes) == len(self.svm.classes) else None
        )


def _class_totals(rows: Rows, classes: Array) -> Array:
    codes = rows.y.codes_in(classes)
    totals = np.bincount(codes[codes >= 0], rows.weights[codes >= 0], len(classes))
    return totals.astype(np.float64)
