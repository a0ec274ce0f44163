"""Tuning: a search, whose winner the training then takes."""

from ..._methods.base import Method, Replies
from ..._methods.search.base import Search
from ..._protocol.message import Message, nest, section
from ..._report.fields import CandidateReport, TuningReport
from ..._report.report import Report
from .base import MethodStage, Run


class Tuning(MethodStage):
    name = "tuning"
    half: Search

    def __init__(self, run: Run, search: Method) -> None:
        super().__init__(run, search, search.max_rounds)

    def start(self) -> None:
        if not self.is_done:
            self.half.start()

    def advance(self) -> None:
        """Wait for stragglers: scores from different sets of sites do not compare."""
        roster, held, self.has_progress = self.run.roster, self._held, True
        awaited = roster.awaited if self.run.accept_failures else roster.nodes.values()
        wanted = {site for site, node in roster.nodes.items() if node in awaited}
        is_due = wanted - roster.validators <= held
        if self.run.keyring:
            is_due = self._has_masked_total()
        try:
            self.half.update(self._collect() if is_due else Replies([], {}, {}))
        except ValueError as error:
            raise ValueError(f"{error}{roster.missing_text()}") from None
        self._hand_over()

    def _hand_over(self) -> None:
        if self.half.is_finished:
            self.run.params, self.is_done = self.half.winner, True

    def fill(self, report: Report) -> None:
        super().fill(report)
        tuning = self.half.tuning
        candidates = [
            CandidateReport(params=params, score=score, pruned_in=pruned_in)
            for params, score, pruned_in in self.half.scoreboard()
        ]
        best = candidates[self.half.best] if self.is_done else None
        report.tuning = TuningReport(
            method=tuning.method,
            scoring=tuning.scoring,
            cv=tuning.cv,
            best_params=best.params if best else None,
            best_score=best.score if best else None,
            candidates=candidates,
        )

    def state(self) -> Message:
        return nest("search", self.half.state())

    def restore(self, state: Message) -> None:
        self.half.restore(section(state, "search"))
        self.has_progress = True
        self._hand_over()
