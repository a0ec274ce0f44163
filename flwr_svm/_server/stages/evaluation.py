"""The only stage of a run that scores a saved model: it finds the sites."""

from ..._protocol.message import compose
from ..._report.report import Report
from ..introduction import withholding_notes
from .base import Run, Stage
from .setup import SETUP_ROUNDS


class Evaluation(Stage):
    name = "set-up"

    def __init__(self, run: Run) -> None:
        super().__init__(run, SETUP_ROUNDS)
        self._n_rounds = 0
        keys = run.keyring.request if run.keyring else {}
        run.invite = lambda: compose(purpose=self.name, only_scores=True) | keys

    def advance(self) -> None:
        roster, self._n_rounds = self.run.roster, self._n_rounds + 1
        self.is_done = not roster.missing or self._n_rounds >= SETUP_ROUNDS
        has_rows = any(it.has_test_rows for it in roster.introductions.values())
        if self.is_done and self.run.keyring:
            self.run.keyring.key_list()
        elif self.is_done and not has_rows:
            raise ValueError(f"No site has rows to score.{roster.missing_text()}")

    def fill(self, report: Report) -> None:
        report.method, report.status = "evaluation", "Scored a saved model."
        report.privacy = (
            "Only confusion counts and histograms of scores leave the sites."
        )
        report.warnings += withholding_notes(self.run.roster.introductions)
