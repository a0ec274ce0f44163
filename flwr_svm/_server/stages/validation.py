"""Calibration and validation: one request each for sums over out-of-fold values."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

from ..._config.options import ALONE, CV, MAX_SITES_LEFT_OUT, SITE_OUT
from ..._methods.held_out.server import NO_MODEL
from ..._methods.held_out.site import alone_scoring
from ..._metrics.base import Scorer, Scores
from ..._metrics.bins import Bins
from ..._metrics.calibration import N_FOLDS, fit_sigmoids
from ..._metrics.classification import calibration_bins_for
from ..._model.model import model_to_message
from ..._protocol.message import Message, compose, nest, section
from ..._protocol.spec import Reals, Spec, nested, read_sums
from ..._report.report import Report
from ..._utils.typing import Array
from ..aggregator import Aggregator
from ..introduction import hook_text
from ..roster import PATIENCE
from .base import Run, Stage
from .training import Training

_WITHHELD = "its policy lets no histograms of its scores out; they need allow_sums"


def check_positive(run: Run, classes: Array) -> None:
    if (
        run.task.has_classes
        and run.options.positive is not None
        and run.positive_among(classes) is None
    ):
        raise ValueError(
            f"positive={run.options.positive!r} is none of the classes, "
            f"{classes.tolist()[:20]}. Name one of them."
        )


def check_folds(run: Run) -> None:
    """Refuse before any row travels what could not be had after the training."""
    options, roster = run.options, run.roster
    if options.privacy or not (options.probability or options.validation):
        return
    if hook_text(roster.introductions):
        raise ValueError(
            "probability and validation would send the rows' scores without the noise "
            "of the sites' dp_hook. Train without them, or without the hook."
        )
    if not _willing(run):
        raise ValueError(
            "probability and validation need histograms of the rows' scores, which a "
            "site with max_row_share sends only if it sets allow_sums too. None does."
        )
    statistics = roster.sites.total
    small = statistics.classes[statistics.counts < N_FOLDS].tolist()
    if options.probability and small:
        raise ValueError(
            f"The classes {small} have under {N_FOLDS} rows over all sites, but "
            f"probabilities are fitted on {N_FOLDS} folds, which need one each. Merge "
            "or drop those classes, or train without probability."
        )
    n_sites = len(roster.sites.site_statistics)
    if SITE_OUT in (options.validation or ()) and n_sites > MAX_SITES_LEFT_OUT:
        raise ValueError(
            f"{SITE_OUT!r} takes at most {MAX_SITES_LEFT_OUT} sites; got {n_sites:,}. "
            f"Use {CV!r}, which also scores each site."
        )


def _willing(run: Run) -> list[str]:
    sites = run.roster.sites
    return [
        site
        for site in sorted(sites.site_statistics)
        if sites.have_rows([site])
        and not run.roster.introductions[site].withholds_histograms
    ]


class _Judging(Stage):
    """Asks each site once, and waits a few rounds for the late ones."""

    def __init__(self, run: Run, training: Training) -> None:
        super().__init__(run, 2 * PATIENCE if run.keyring else PATIENCE)
        self._training, self._n_rounds = training, 0
        self._sums: Aggregator | None = None
        self._sites: list[str] = []
        self._model: Message = {}
        self._notes: list[str] = []

    def start(self) -> None:
        self.is_done = self.run.svm is None
        if not self.is_done:
            self._sites, self._model = (
                _willing(self.run),
                model_to_message(self.run.model),
            )

    def request(self, site: str) -> Message | None:
        self._sums = self._sums or self.run.aggregator(self._spec(), self.name)
        if site not in self._sites or not self._sums.wants(site):
            return None
        return self._model | self._request(site) | self._sums.request

    def take(self, site: str, reply: Message) -> None:
        assert self._sums is not None
        self._sums.add(site, reply)

    def advance(self) -> None:
        self._n_rounds += 1
        if self.run.is_void(self._sums):
            self._sums = None
        sums, sites = self._sums, self.run.roster.sites
        awaited = self.run.roster.awaited_trainers.intersection(self._sites)
        is_last = self._n_rounds >= self.max_rounds
        if not is_last and (sums is None or awaited - sums.parts.keys()):
            return
        if sums is None or sums.lacking or not sums.parts:
            raise ValueError(
                f"The sites did not answer for the {self.name}. Run again; a run with "
                f"a checkpoint resumes there.{self.run.roster.missing_text()}"
            )
        if absent := [
            it
            for it in sorted(sites.site_statistics)
            if it not in sums.parts and sites.have_rows([it])
        ]:
            self._notes.append(
                f"The {self.name} lacks the rows of {absent}, which did not answer, or "
                "have max_row_share without allow_sums."
            )
        self._conclude(sums)
        self.is_done = True

    def _too_small(self) -> str | None:
        statistics = self.run.roster.sites.total
        if small := statistics.classes[statistics.counts < N_FOLDS].tolist():
            return f"the classes {small} have too few rows for {N_FOLDS} folds"
        return None

    @abstractmethod
    def _spec(self) -> Spec: ...

    @abstractmethod
    def _request(self, site: str) -> Message: ...

    @abstractmethod
    def _conclude(self, sums: Aggregator) -> None: ...

    def figures(self) -> dict[str, Any]:
        return self._training.figures()

    def fill(self, report: Report) -> None:
        notes = self._training.held_out.notes if self._model else []
        report.warnings += [
            it for it in notes + self._notes if it not in report.warnings
        ]


class Calibration(_Judging):
    name = "calibration"

    @cached_property
    def _grid(self) -> Bins:
        return calibration_bins_for(self._training.held_out.svm)

    def _spec(self) -> Spec:
        shape = self._grid.n_columns, 2, self._grid.n_bins
        bound = 2 * float(self.run.roster.sites.total.totals.sum())
        return {"histograms": Reals(shape, bound, is_signed=False)}

    def _request(self, site: str) -> Message:
        return self._training.held_out.request(site)

    def _conclude(self, sums: Aggregator) -> None:
        held_out, total = self._training.held_out, sums.total()["histograms"]
        for site, it in held_out.pooled.items():
            if site in sums.parts:  # Its rows in the pool alone are the hardest ones.
                codes = it.y.codes_in(held_out.svm.classes)
                total = total + self._grid.histograms(it.values, codes, it.weights)
        self.run.sigmoids = fit_sigmoids(self._grid, total)


class Validation(_Judging):
    name = "validation"

    def __init__(self, run: Run, training: Training) -> None:
        super().__init__(run, training)
        self._kinds: list[str] = run.options.validation
        self._others: dict[str, Scorer | None] = {}
        self._requests: dict[str, Message] = {}
        self._results: dict[str, Any] = {}
        self._overall: Scores | None = None

    @property
    def _scorings(self) -> dict[str, Scorer]:
        svm = self._training.held_out.svm
        wanted = {
            "cv": ({CV, ALONE}, self.run.task.scorer(svm, self.run.sigmoids)),
            "others": ({SITE_OUT}, self.run.task.scorer(svm)),
            "alone": ({ALONE}, alone_scoring(svm)),
        }
        return {
            key: it for key, (kinds, it) in wanted.items() if kinds & {*self._kinds}
        }

    def _spec(self) -> Spec:
        layouts = (nested(key, it.spec) for key, it in self._scorings.items())
        return {name: kind for spec in layouts for name, kind in spec.items()}

    def _request(self, site: str) -> Message:
        if site in self._requests:
            return self._requests[site]
        held_out, request = self._training.held_out, compose()
        if "cv" in self._scorings:
            request |= held_out.request(site) | compose(with_cv=True)
        if SITE_OUT in self._kinds:
            model = held_out.without(site)
            self._others[site] = self.run.task.scorer(model) if model else None
            request |= compose(with_others=True)
            request |= nest("others", model.to_message() if model else {})
        if ALONE in self._kinds:
            request |= compose(own_params=self.run.params.to_json())
        self._requests[site] = request
        return request

    def _conclude(self, sums: Aggregator) -> None:
        scorings, held_out = self._scorings, self._training.held_out
        positive = self.run.positive_among(held_out.svm.classes)
        by_site: dict[str, Scores] = {}
        if cv := scorings.get("cv"):
            parts = {site: [section(it, "cv")] for site, it in sums.parts.items() if it}
            for site in parts.keys() & held_out.pooled.keys():
                parts[site].append(read_sums(cv.spec, cv.sums(held_out.pooled[site])))
            everyone = [it for own in parts.values() for it in own]
            total = _added(cv.spec, everyone or [section(sums.total(), "cv")])
            self._overall = cv.evaluate(total, positive)
            by_site = {
                k: cv.evaluate(_added(cv.spec, it), positive) for k, it in parts.items()
            }
            if reason := self._too_small():
                self._overall, by_site = (
                    self._null(reason),
                    dict.fromkeys(by_site, self._null(reason)),
                )
        if CV in self._kinds and self._overall:
            self._results[CV] = self._overall.as_dict()
            self._results[CV]["sites"] = {
                k: it.as_dict() for k, it in sorted(by_site.items())
            }
        sites = self.run.roster.sites
        for site in sorted(it for it in sites.site_statistics if sites.have_rows([it])):
            own = sums.parts.get(site)
            silent = self._null(
                "it did not answer" if site in self._sites else _WITHHELD
            )
            if SITE_OUT in self._kinds:
                result = self._null(NO_MODEL) if own else silent
                if own and (scoring := self._others[site]):
                    result = scoring.evaluate(section(own, "others"), positive)
                self._results.setdefault(SITE_OUT, {})[site] = result.as_dict()
            if ALONE in self._kinds:
                result = (
                    scorings["alone"].evaluate(section(own, "alone"), positive)
                    if own
                    else silent
                )
                if own and not result.n_rows:
                    result = self._null(
                        f"it has one class, or one too small for {N_FOLDS} folds"
                        if self.run.task.has_classes
                        else f"it has too few rows for {N_FOLDS} folds"
                    )
                federated = {"federated": by_site.get(site, silent).as_dict()}
                self._results.setdefault(ALONE, {})[site] = result.as_dict() | federated
        if sites.total.weights is not None:
            self._notes.append("The scores count each row once, whatever its weight.")
        if self.run.options.tune:
            self._notes.append(
                "The validation is optimistic: the tuning chose its settings on the "
                "same rows."
            )

    def _null(self, reason: str) -> Scores:
        result = Scores()
        result.leave_out(reason, *self.run.task.scores)
        return result

    def fill(self, report: Report) -> None:
        super().fill(report)
        report.validation = self._results
        if CV in self._results and self._overall and self._overall.curves:
            report.curves = {"source": CV} | self._overall.curves


def _added(spec: Spec, parts: list[dict[str, Any]]) -> dict[str, Any]:
    return {name: kind.add([it[name] for it in parts]) for name, kind in spec.items()}
