"""Set-up: the sites introduce themselves, and the run agrees on columns and classes."""

from typing import Any

from ..._methods.base import ServerHalf
from ..._preprocessing.between_sites import Difference
from ..._preprocessing.class_spellings import check_test_labels, labels_like
from ..._preprocessing.eval_set import EvalSets, check_eval_set
from ..._preprocessing.preprocessor import to_features
from ..._preprocessing.table import Table, collected_notes
from ..._protocol.message import Message, compose, nest, section
from ..._report.fields import SiteReport
from ..._report.report import Report
from ..._utils.labels import Labels
from ..._utils.typing import Array
from .. import audit
from ..introduction import hook_text, withholding_notes
from .base import Run, Stage
from .validation import check_folds, check_positive

SETUP_ROUNDS = 2  # The second is only for sites that failed in the first.


class SetUp(Stage):
    """In a resumed run, this only finds each site's new node."""

    name = "set-up"

    def __init__(
        self, run: Run, method: ServerHalf, first: ServerHalf, eval_set: Any
    ) -> None:
        """`method` will train the model, and `first` is the first to need the sites."""
        super().__init__(run, SETUP_ROUNDS)
        self._method, self._first, self._n_rounds = method, first, 0
        pairs = eval_set if isinstance(eval_set, EvalSets) else [eval_set]
        self._eval_sets = [
            rows for it in pairs if (rows := check_eval_set(it, run.task.test_targets))
        ]
        self._shape: tuple[Array, int] | None = None  # classes, number of features
        self._audit: tuple[int, list[Difference]] = 0, []  # for so many sites
        run.invite = self._invitation

    def _invitation(self) -> Message:
        request = compose(purpose=self.name, preprocess=self.run.options.preprocess)
        return request | compose(moments="none") | self._first.setup_request

    def advance(self) -> None:
        run, roster = self.run, self.run.roster
        self._n_rounds += 1
        has_failures = bool(roster.awaited - {*roster.nodes.values()})
        can_retry = has_failures and self._n_rounds < SETUP_ROUNDS
        is_minority = 2 * len(roster.nodes) <= len(roster.awaited)
        # Preprocessing is fixed once, so it should have every site's rows.
        wants_all = run.options.preprocess or run.keyring or not run.accept_failures
        if can_retry and (wants_all or is_minority):
            return
        try:
            self._check()
        except ValueError as error:
            if can_retry:
                return  # The sites that failed may break a tie, or supply what lacks.
            cause = (
                error
                if roster.nodes or not run.accept_failures
                else "No site could take part."
            )
            notes = "".join(f" {it}" for it in withholding_notes(roster.introductions))
            raise ValueError(f"{cause}{notes}{roster.missing_text()}") from None
        self._conclude()

    def _conclude(self) -> None:
        is_resumed = self._shape is not None
        self._shape = self._shape or self._agree()
        self._prepare_test_rows(*self._shape)
        clashes = [found.text for found in self._compare() if found.is_clash]
        if clashes and not is_resumed:
            raise ValueError("\n".join(clashes))
        check_positive(self.run, self._shape[0])
        check_folds(self.run)
        self.is_done = True

    def _check(self) -> None:
        run = self.run
        if self._shape is None:
            run.history.latest.failures |= run.roster.vote()
        if run.roster.missing and not run.accept_failures:
            raise ValueError(
                "Some sites could not take part, and accept_failures=False needs all. "
                "Mend them, or set it to True."
            )
        self._check_sites()

    def _check_sites(self) -> None:
        if self._shape is None:
            self._method.agree()

    def _agree(self) -> tuple[Array, int]:
        roster = self.run.roster
        if self.run.options.tune and hook_text(roster.introductions):
            raise ValueError(
                "Tuning would send data without the noise of the sites' dp_hook. Train "
                "without one of the two."
            )
        if not self.run.keyring:
            roster.agree_on_columns(self.run.options.preprocess)
        statistics = self._method.agree()
        return statistics.classes, statistics.n_features

    def _prepare_test_rows(self, classes: Array, n_features: int) -> None:
        """Check the test rows against the model to come, before any row travels."""
        for number, (X, y) in enumerate(self._eval_sets, start=1):
            y = (
                self._spelt_as(classes, y, isinstance(X, Table))
                if self.run.task.has_classes
                else y
            )
            name = (
                "the test rows" if len(self._eval_sets) == 1 else f"test file {number}"
            )
            with collected_notes() as notes:
                features = to_features(
                    X, self.run.roster.sites.preprocessor, n_features, "eval_set"
                )
            self.run.notes += [f"Of {name}: {note.safe}." for note in notes]
            self.run.test_rows[name] = features, y

    def _spelt_as(self, classes: Array, y: Labels, is_table: bool) -> Labels:
        if self.run.options.privacy or self.run.study.classes:  # as the sites do
            from ..._preprocessing.cells import label_codes

            if ((codes := label_codes(y.classes, classes)) >= 0).all():
                y = Labels(codes[y.codes], classes)
        elif is_table:
            y = labels_like(y, classes)
        check_test_labels(y, classes)
        return y

    def _compare(self) -> list[Difference]:
        """Compare the sites' tables, anew whenever one has joined."""
        run, roster = self.run, self.run.roster
        n_sites = len(roster.sites.site_statistics)
        if self._audit[0] != n_sites and not run.keyring:
            notes = audit.outlier_notes(roster) + audit.table_notes(roster)
            found = audit.find_copies(roster, run.test_rows)
            found += map(Difference, notes)
            found += audit.compare_tables(roster, run.study)
            self._audit = n_sites, found
        return self._audit[1]

    def fill(self, report: Report) -> None:
        roster = self.run.roster
        site_statistics = roster.sites.site_statistics
        if self.is_done:
            report.warnings += [found.text for found in self._compare()]
        report.warnings += withholding_notes(roster.introductions)
        if not roster.sizes_are_secret:
            report.per_site = {
                k: SiteReport(n_rows=it.n_rows) for k, it in site_statistics.items()
            }

    def state(self) -> Message:
        assert self._shape is not None
        shape = compose(classes=self._shape[0], n_features=self._shape[1])
        return shape | nest("roster", self.run.roster.state())

    def restore(self, state: Message) -> None:
        self._shape = state["classes"], int(state["n_features"])
        self.run.roster.restore(section(state, "roster"))
