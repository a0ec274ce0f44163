"""Scoring on test rows, and handing the last model to the sites."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

from .._algorithms.evaluation import FinalModel, FinalScores
from .._config.options import TEST
from .._federation.request import SCORES
from .._metrics.base import Predictions, Scores
from .._metrics.breakdown import BreakdownScores
from .._metrics.scored_rows import ScoredRows
from .._protocol.message import Message
from .._protocol.spec import add_sums, read_sums
from .._report.fields import SiteReport
from .._report.report import Report
from .._secagg.fixed_point import WrongTotalError
from .._secagg.keys import MIN_HONEST_SITES
from .._svm.rows import single_rows
from .._utils.typing import Array
from .aggregator import Aggregator
from .breakdown import AT_SERVER, AT_SITES, breakdown_on
from .envelope import Envelope
from .exchange import Exchange
from .headers import RequestWriter
from .job import Job


class Evaluation:
    """The server's test rows score every round's model, and the sites' the last one.

    An exchange with real sites takes seconds, whatever it carries.

    Attributes
    ----------
    breakdown : BreakdownScores or None
        The last model's subgroups and importance, if they come from test rows.
    """

    def __init__(self, job: Job, exchange: Exchange) -> None:
        self.breakdown: BreakdownScores | None = None
        self._job = job
        self._exchange = exchange
        self._scored_svm: object = None
        self._predictions: list[Predictions] = []  # for the server's test rows
        self._at_server: Scores | None = None
        self._at_sites: Scores | None = None
        self._by_site: dict[str, Scores] = {}
        self._sums = Aggregator({})
        self._asked: set[str] = set()  # the nodes that are to send scores
        self._notes: list[str] = []

    def score_at_server(self) -> None:
        """Score the latest model on the server's test rows."""
        job = self._job
        svm = job.run.progress.svm
        if svm is None or not job.test_rows:
            return
        if self._scored_svm is not svm:
            self._scored_svm = svm
            self._predictions = [
                Predictions.by(svm, X, y) for X, y in job.test_rows.values()
            ]
        scorer = self._query(is_dense=False).scorer
        parts = [
            read_sums(scorer.spec, scorer.sums(part)) for part in self._predictions
        ]
        total = add_sums(scorer.spec, parts)
        self._at_server = scorer.evaluate_unseen(total, self._positive)
        job.history.latest.metrics = self._at_server.metrics
        if job.is_finished:
            self._break_down_at_server()

    def requests(
        self, nodes: Collection[str], sample: Collection[str]
    ) -> dict[str, list[Array]]:
        """Ask `sample` to score the last model, and give it to all who keep it."""
        job = self._job
        roster = job.roster
        query = self._query(is_dense=job.keyring is not None)
        if sample and self._can_mask():
            self._sums = job.aggregation.aggregator(query.reply_spec(), SCORES)
            self._asked = set(roster.nodes.values())
        else:
            self._sums = Aggregator(query.reply_spec())
            with_rows = {
                node
                for site, node in roster.nodes.items()
                if roster.handshakes[site].has_test_rows
            }
            self._asked = with_rows.intersection(sample, nodes)

        writer = RequestWriter(job)
        preprocessor = job.run.sites.preprocessor
        header = replace(writer.header, purpose=SCORES, preprocessor=preprocessor)
        only_model = writer.write(
            header, FinalModel(query.svm, query.sigmoids, query.facts)
        )
        requests = {
            node: only_model
            for site, node in roster.nodes.items()
            if roster.handshakes[site].keeps_model and node in nodes
        }
        with_scores = writer.write(replace(header, masks=self._sums.keys), query)
        requests |= dict.fromkeys(self._asked, with_scores)
        return self._exchange.send(requests, nodes, is_last=True)

    def receive(
        self, replies: Iterable[Envelope], why_silent: Callable[[str], str]
    ) -> Scores | None:
        """Return the scores over all the sites' test rows."""
        job = self._job
        sums = self._sums
        self._exchange.read(replies, why_silent, self._read)
        absent = sorted({job.roster.name_of(node) for node in self._asked} - sums.sites)
        if absent:
            self._notes.append(
                f"The test rows of {absent} were not scored. Score the saved model "
                "again with model-file, or flwr-svm evaluate."
            )
        if not sums.sites or sums.lacking or (absent and not job.accept_failures):
            return None
        try:
            total = sums.total()
        except WrongTotalError as error:  # The model is sound, and must not be lost.
            self._notes.append(f"The sites' test rows were not scored. {error}")
            return None
        query = self._query(is_dense=sums.keys is not None)
        scorer = query.scorer
        self._at_sites = scorer.evaluate_unseen(total, self._positive)
        if query.breakdown:
            self._break_down(query, total)
        job.run.sites.take_own_scores(sums.own_scores)
        self._by_site = job.run.sites.own_scores_on(TEST)
        for site, own in sums.by_site.items():
            self._by_site[site] = scorer.evaluate_unseen(own, self._positive)
        job.history.latest.metrics = (self._at_server or self._at_sites).metrics
        return self._at_sites

    def fill(self, report: Report) -> None:
        """Add the scores to a report."""
        run = self._job.run
        svm = run.progress.svm
        report.warnings += self._notes
        if svm and run.task.has_classes:
            positive = self._positive
            if positive is None and len(svm.classes) == 2:
                positive = 1
            report.positive = None if positive is None else svm.classes[positive].item()
        for site, own in self._by_site.items():
            entry = report.per_site.setdefault(site, SiteReport())
            entry.metrics = own.metrics
            entry.intervals = own.intervals
            entry.undefined = own.undefined
            entry.n_test_rows = own.n_rows
        scores = self._at_server or self._at_sites
        if svm and scores and scores.n_rows:
            _add_scores(report, scores, svm.classes)

    @property
    def _positive(self) -> int | None:
        run = self._job.run
        assert run.progress.svm is not None
        return run.positive_among(run.progress.svm.classes)

    def _query(self, is_dense: bool) -> FinalScores:
        model = self._job.model
        positive = self._job.run.options.positive
        named = "" if positive is None else str(positive)
        return FinalScores(
            model._svm,
            model._sigmoids,
            model._facts,
            named,
            is_dense,
            self._positive,
            breakdown_on(self._job, AT_SITES),
        )

    def _break_down_at_server(self) -> None:
        breakdown = breakdown_on(self._job, AT_SERVER)
        if not breakdown:
            return
        query = replace(self._query(is_dense=True), breakdown=breakdown)
        spec = breakdown.spec(query.dense_scorer)
        parts = []
        for X, y in self._job.test_rows.values():
            scored = ScoredRows(single_rows(X, y), query.svm)
            sums = breakdown.sums(query.dense_scorer, scored, min_count=1)
            parts.append(read_sums(spec, sums))
        self._break_down(query, add_sums(spec, parts))

    def _break_down(self, query: FinalScores, total: Mapping[str, Any]) -> None:
        self.breakdown = query.breakdown.evaluate(
            query.dense_scorer, total, self._positive, self._job.roster.min_class_rows
        )

    def _read(self, node: str, reply: Message) -> None:
        if node in self._asked:
            self._sums.add(self._job.roster.name_of(node), reply)

    def _can_mask(self) -> bool:
        """Tell whether enough sites have test rows for a masked total."""
        job = self._job
        n_sites = len({*job.study.test_sites, *job.study.validators})
        if job.keyring is None or job.budget or not n_sites:
            return False
        needed = job.keyring.key_list().max_colluding + MIN_HONEST_SITES
        if n_sites < needed:
            self._notes.append(
                f"The sites' test rows were not scored: the study lists {n_sites} "
                f"site(s) with any, and a masked total needs {needed}."
            )
        return n_sites >= needed


def _add_scores(report: Report, scores: Scores, classes: Array) -> None:
    report.metrics = scores.metrics
    report.intervals = scores.intervals
    report.undefined = scores.undefined
    report.confusion = scores.confusion
    report.n_test_rows = scores.n_rows
    if scores.positive is not None:
        report.positive = scores.positive
    if scores.curves:  # They take the place of any from cross-validation.
        report.curves = {"source": "test"} | scores.curves
    labels = scores.confusion["labels"] if scores.confusion else []
    unknown = set(labels) - set(classes.tolist())
    if unknown:
        report.warnings.append(
            "The test rows have classes that the model lacks, such as "
            f"{min(unknown)!r}. Their rows count as errors."
        )
    if scores.n_lacking:
        report.warnings.append(
            f"The curves, their areas and the probabilities' scores lack "
            f"{scores.n_lacking:,} test row(s), which sites withheld: for "
            "min_class_rows, or for max_row_share without allow_sums."
        )
