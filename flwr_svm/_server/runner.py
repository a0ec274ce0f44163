"""Running a program: when each of its steps is due, and how many rounds it may take."""

from collections.abc import Callable
from functools import partial

from .._algorithms.private.bounds import MissedBoundsError
from .._federation.program import (
    BudgetSpentError,
    OutOfRoundsError,
    Program,
    Question,
    Step,
)
from .._federation.query import NoisyHoldoutQuery
from .._federation.request import TRAINING, TUNING
from .job import Job
from .program import rounds_by_phase
from .step import OpenStep


class Runner:
    """Moves a program on, round by round. Constructing it runs to the first yield.

    Attributes
    ----------
    open_step : OpenStep or None
        None once the program has returned.
    """

    def __init__(self, job: Job, program: Program[None]) -> None:
        self.open_step: OpenStep | None = None
        self._job = job
        self._program = program
        self._rounds_left = rounds_by_phase(job, job.history.steps.n_steps)
        # For steps with a version: the sites that have answered it, whether this round
        # asks all sites, and whether a sample of them once had nothing to add.
        self._up_to_date: set[str] = set()
        self._asks_everyone = True
        self._is_closing = False
        self._resume(partial(next, program))
        self._enforce_limits()

    def takes_sample(self, is_everyone: bool) -> bool:
        """Open a round, and tell whether a sample of the sites will do for it."""
        assert self.open_step is not None
        assert self._job.method is not None
        is_late = 2 * self._rounds_left[TRAINING] <= self._job.max_rounds + 2
        self._asks_everyone = (
            is_everyone
            or self.open_step.step.version is None
            or bool(self.open_step.answered)
            or self._is_closing
            or (is_late and self._job.method.certifies)
        )
        return not self._asks_everyone

    def query_for(self, site: str) -> Question | None:
        """Return what a site is to answer in this round, if anything."""
        if self.open_step is None or site in self._up_to_date:
            return None
        return self.open_step.query_for(site)

    def close_round(self) -> None:
        """Hand the replies to the program if they are due."""
        job = self._job
        open_step = self.open_step
        assert open_step is not None
        self._rounds_left[job.run.phase] -= 1
        if open_step.renew_if_expired():
            if job.budget:  # Some sites may have paid for it.
                job.budget.lose_step()
        elif open_step.step.version is not None:
            if job.accept_failures or not job.roster.missing:
                self._deliver_version(open_step)
        elif self._is_due(open_step):
            self._deliver_total(open_step)
        self._enforce_limits()

    def _is_due(self, open_step: OpenStep) -> bool:
        """Sums over fewer sites are of another problem, so they wait for the rest."""
        job = self._job
        if open_step.sums.keys:
            return open_step.has_total
        if not job.accept_failures and job.roster.missing:
            return False
        if self._awaited(open_step) <= open_step.answered:
            return True
        phase = job.run.phase
        n_steps_to_come = {TRAINING: self._training_steps_left, TUNING: 0}.get(phase, 1)
        return open_step.has_total and self._rounds_left[phase] < n_steps_to_come

    def _awaited(self, open_step: OpenStep) -> set[str]:
        """Only the training has the rounds to wait for a site's handshake."""
        roster = self._job.roster
        awaited = roster.awaited_trainers
        if self._job.run.phase != TRAINING:
            awaited &= roster.nodes.keys()
        sites = open_step.step.sites
        return awaited if sites is None else awaited.intersection(sites)

    def _deliver_total(self, open_step: OpenStep) -> None:
        job = self._job
        if not open_step.has_total:
            if job.run.phase == TRAINING:
                raise ValueError(
                    f"No site answers any more.{job.roster.missing_text()}"
                )
            self._rounds_left[job.run.phase] = 0
            return
        replies = open_step.replies(is_complete=True)
        job.history.steps.count(job.run.phase, replies, is_new_model=True)
        if job.budget:
            replies = job.budget.settle(replies, open_step.sums.n_sharing)
        self._resume(partial(self._program.send, replies))

    def _deliver_version(self, open_step: OpenStep) -> None:
        job = self._job
        answered = self._up_to_date | open_step.answered
        is_complete = self._asks_everyone and job.roster.awaited_trainers <= answered
        replies = open_step.replies(is_complete)
        self._up_to_date = set()
        self._resume(partial(self._program.send, replies))

        version = self.open_step.step.version if self.open_step else None
        is_new_model = version not in (None, open_step.step.version)
        job.history.steps.count(TRAINING, replies, is_new_model)
        if version == open_step.step.version:
            if self._asks_everyone:
                self._up_to_date = answered
            else:
                self._is_closing = True

    @property
    def _training_steps_left(self) -> int:
        return self._job.max_rounds - self._job.history.steps.n_steps

    def _enforce_limits(self) -> None:
        """Throw into the program for as long as its next step may not be taken."""
        job = self._job
        while self.open_step:
            phase = job.run.phase
            error: Exception = OutOfRoundsError()
            has_steps = phase != TRAINING or self._training_steps_left > 0
            if job.budget and job.budget.is_spent:
                error = BudgetSpentError()
            elif has_steps and self._rounds_left[phase] > 0 and self._is_paid_for():
                return
            self._up_to_date = set()
            self._resume(partial(self._program.throw, error))

    def _is_paid_for(self) -> bool:
        """Tell whether the budget covers the open step, among the present sites."""
        job = self._job
        open_step = self.open_step
        assert open_step is not None
        if job.budget is None or job.keyring is None:
            return True
        if not isinstance(open_step.step.queries, NoisyHoldoutQuery):
            return True
        assert open_step.sums.keys is not None
        return job.budget.admits_holdout(open_step.sums.keys.sites)

    def _resume(self, advance: Callable[[], Step]) -> None:
        job = self._job
        try:
            step = advance()
        except StopIteration:
            self.open_step = None
            return
        except MissedBoundsError as error:
            assert job.budget is not None
            raise ValueError(f"{error} {job.budget.balance}") from None
        except OutOfRoundsError:
            raise ValueError(
                f"The sites did not answer for the {job.run.phase}. Run again; a run "
                f"with a checkpoint resumes there.{job.roster.missing_text()}"
            ) from None
        self.open_step = OpenStep(step, job.run.phase, job.run.sites, job.aggregation)
        if job.budget:
            job.budget.open(step)
