"""Scoring on test rows, and handing the last model to the sites."""

from collections.abc import Callable, Collection, Iterable

from .._metrics.base import Predictions, Scorer, Scores
from .._model.model import model_to_message
from .._protocol.message import Message, compose
from .._report.fields import SiteReport
from .._report.report import Report
from .._utils.typing import Array
from .aggregator import Aggregator
from .envelope import Envelope
from .exchange import Exchange
from .stages.base import Run


class RunScorer:
    """The server's test rows score every round's model, and the sites' the last one.

    An exchange with real sites takes seconds, whatever it carries.
    """

    def __init__(self, run: Run, exchange: Exchange) -> None:
        self._run, self._exchange = run, exchange
        self._judged: tuple[object, list[Predictions]] = (
            None,
            [],
        )  # by the latest machine
        self._own: Scores | None = None  # on the server's test rows
        self._of_sites: Scores | None = None
        self._by_site: dict[str, Scores] = {}
        self._sums: Aggregator | None = None
        self._examiners: set[str] = set()  # the nodes that were asked for scores
        self._notes: list[str] = []

    def score(self) -> None:
        run = self._run
        if run.svm is None or not run.test_rows:
            return
        if self._judged[0] is not run.svm:
            parts = [Predictions.by(run.svm, *it) for it in run.test_rows.values()]
            self._judged = run.svm, parts
        scoring = self._scoring(is_masked=False)
        sums = Aggregator(scoring.spec)
        for name, predictions in zip(run.test_rows, self._judged[1], strict=True):
            sums.add(name, scoring.sums(predictions))
        self._own = scoring.evaluate(sums.total(), self._positive)
        run.history.latest.metrics = self._own.metrics

    def requests(
        self, nodes: Collection[str], sample: Collection[str]
    ) -> dict[str, list[Array]]:
        """Ask `sample` to score the last model, and give it to all who keep it."""
        run, roster = self._run, self._run.roster
        content = (
            run.preamble
            | model_to_message(run.model)
            | compose(purpose="scores", positive=self._named)
        )
        if run.keyring and sample and self._can_mask():
            self._sums = run.aggregator(self._scoring(is_masked=True).spec, "scores")
            self._examiners = set(roster.nodes.values())
            content |= compose(score=True, keep=True) | self._sums.request
            return self._exchange.send(
                dict.fromkeys(self._examiners, content), nodes, is_last=True
            )
        self._sums, requests = Aggregator(self._scoring(is_masked=False).spec), {}
        for site, node in roster.nodes.items():
            said = roster.introductions[site]
            score = said.has_test_rows and node in sample
            if (score or said.keeps_model) and node in nodes:
                requests[node] = content | compose(score=score, keep=said.keeps_model)
                self._examiners |= {node} if score else set()
        return self._exchange.send(requests, nodes, is_last=True)

    def receive(
        self, replies: Iterable[Envelope], why_silent: Callable[[str], str]
    ) -> Scores | None:
        """Return the scores over all the sites' test rows."""
        run, sums = self._run, self._sums
        assert sums is not None

        def read(node: str, reply: Message) -> None:
            if node in self._examiners:
                sums.add(run.roster.name_of(node), reply)

        self._exchange.read(replies, why_silent, read)
        if is_partial := len(sums.parts) < len(self._examiners):
            absent = sorted({*map(run.roster.name_of, self._examiners)} - {*sums.parts})
            self._notes.append(
                f"The test rows of {absent} were not scored. Score the saved model "
                "again with model-file, or flwr-svm evaluate."
            )
        if not sums.parts or sums.lacking or (is_partial and not run.accept_failures):
            return None
        scoring = self._scoring(is_masked=bool(run.keyring))
        self._of_sites = scoring.evaluate(sums.total(), self._positive)
        self._by_site = {
            site: scoring.evaluate(it, self._positive)
            for site, it in sums.parts.items()
            if it
        }
        run.history.latest.metrics = (self._own or self._of_sites).metrics
        return self._of_sites

    def fill(self, report: Report) -> None:
        report.warnings += self._notes
        if (svm := self._run.svm) and self._run.task.has_classes:
            place = (
                1
                if self._positive is None and len(svm.classes) == 2
                else self._positive
            )
            report.positive = None if place is None else svm.classes[place].item()
        for site, it in self._by_site.items():
            entry = report.per_site.setdefault(site, SiteReport())
            entry.metrics, entry.intervals = it.metrics, it.intervals
            entry.undefined, entry.n_test_rows = it.undefined, it.n_rows
        if not (result := self._own or self._of_sites) or not result.n_rows:
            return
        report.metrics, report.intervals = result.metrics, result.intervals
        report.undefined, report.confusion = result.undefined, result.confusion
        report.n_test_rows = result.n_rows
        if result.positive is not None:
            report.positive = result.positive
        if result.curves:  # They take the place of any from cross-validation.
            report.curves = {"source": "test"} | result.curves
        if result.confusion and svm:
            unknown = set(result.confusion["labels"]) - set(svm.classes.tolist())
            if unknown:
                report.warnings.append(
                    "The test rows have classes that the model lacks, such as "
                    f"{min(unknown)!r}. Their rows count as errors."
                )
        if result.n_lacking:
            report.warnings.append(
                f"The curves, their areas and the probabilities' scores lack "
                f"{result.n_lacking:,} test row(s), which sites withheld: for "
                "min_class_rows, or for max_row_share without allow_sums."
            )

    @property
    def _positive(self) -> int | None:
        assert self._run.svm is not None
        return self._run.positive_among(self._run.svm.classes)

    @property
    def _named(self) -> str:
        return "" if (positive := self._run.options.positive) is None else str(positive)

    def _scoring(self, is_masked: bool) -> Scorer:
        run = self._run
        assert run.svm is not None
        return run.task.scorer(run.svm, run.sigmoids, is_masked, self._named)

    def _can_mask(self) -> bool:
        run = self._run
        assert run.keyring is not None
        n_sites = len({*run.study.test_sites, *run.study.validators})
        if run.options.privacy or not n_sites:
            return False
        needed = run.keyring.key_list().max_colluding + 2
        if n_sites < needed:
            self._notes.append(
                f"The sites' test rows were not scored: the study lists {n_sites} "
                f"site(s) with any, and a masked total needs {needed}."
            )
        return n_sites >= needed
