"""Training: a method's steps, until it has converged or can go no further."""

import json
import warnings
from collections import Counter
from functools import cached_property

from sklearn.exceptions import ConvergenceWarning

from ..._methods.base import Method, Progress
from ..._methods.held_out.server import HeldOut, HeldOutOfPool
from ..._model.attributes import largest_weights
from ..._protocol.message import Message, compose, nest, section
from ..._protocol.replies import Sends
from ..._report.report import Report
from .. import audit
from ..introduction import hook_text
from ..roster import PATIENCE
from .base import MethodStage, Run


class Training(MethodStage):
    name = "training"

    def __init__(self, run: Run, method: Method) -> None:
        self._sends_rows, self._max_steps = (
            method.sends is Sends.ROWS,
            run.options.max_rounds or 0,
        )
        # A step of sums waits for replies that were lost, and may take several rounds.
        self._tries = 1 if self._sends_rows else PATIENCE
        super().__init__(run, method, self._tries * self._max_steps)
        self._n_steps = 0  # rounds that changed the model, in earlier runs too
        self._steps_of: Counter[str] = Counter()  # by site: replies that were used
        self._rounds_left = 0
        self._is_begun = self._was_over = False
        self._is_closing = False  # a sample of the sites had nothing to add
        self._asks_everyone = False
        self._content: set[str] = set()  # sites with nothing to add to this model
        self._status, self._converged, self._certified = "", False, False

    def start(self) -> None:
        if not self._is_begun:
            self.half.params, self._is_begun = self.run.params, True
            self.half.start()
            self._publish(self.half.progress())
        # Sites know a repeated private request by the run's name, so save that first.
        self.has_progress |= self.method.sends is Sends.NOISY_SUMS
        self._rounds_left = self._tries * (self._max_steps - self._n_steps)
        if self._was_over or self._is_spent:
            self._finish(self.half.progress())
        elif self._rounds_left <= 0:
            self._run_out()

    def takes_sample(self, is_everyone: bool) -> bool:
        is_late = self.method.certifies and 2 * self._rounds_left <= self._max_steps + 2
        self._asks_everyone = (
            is_everyone or self._is_closing or is_late or bool(self._held)
        )
        return not self._asks_everyone

    def request(self, site: str) -> Message | None:
        if site in self._content:
            return None
        return super().request(site)

    def advance(self) -> None:
        self._rounds_left -= 1
        if self._is_due():
            self._step()
        elif self._is_spent:
            self._finish(self.half.progress())
        if not self.is_done and (
            self._rounds_left <= 0 or self._n_steps >= self._max_steps
        ):
            self._run_out()

    @property
    def _is_spent(self) -> bool:
        """Whether requests that were lost have used up what was left of a budget."""
        return (
            self.method.sends is Sends.NOISY_SUMS and self.half.progress().is_finished
        )

    @cached_property
    def held_out(self) -> HeldOut:
        """The source of out-of-fold values, once the training is done."""
        kind = HeldOutOfPool if self._sends_rows else HeldOut
        return kind(self.half.progress(), self.run.params, self.run.roster.sites)

    def _is_due(self) -> bool:
        """Sums over fewer sites are of another problem, so they wait for the rest."""
        if self.run.keyring:
            return self._has_masked_total()
        if not self.run.accept_failures:
            return not self.run.roster.missing
        if self._sends_rows or self._rounds_left < self._max_steps - self._n_steps:
            return True
        return self.run.roster.awaited_trainers <= self._held

    def _step(self) -> None:
        replies = self._collect()
        self._steps_of.update(replies.sites)
        has_changed, progress = self.half.update(replies), self.half.progress()
        if has_changed:
            self._n_steps, self.has_progress, self._content = (
                self._n_steps + 1,
                True,
                set(),
            )
            self._publish(progress)
            if progress.is_finished:
                self._finish(progress)
            elif progress.why_stuck:
                self._end(f"Not converged: {progress.why_stuck}.", warn=True)
        elif not self._asks_everyone:
            self._is_closing = True
        else:
            self._content.update(replies.sites)
            if self._content >= self.run.roster.awaited_trainers:
                if not self._sends_rows:  # Its sums stopped only as its sites did.
                    missing = self.run.roster.missing_text()
                    raise ValueError(f"No site answers any more.{missing}")
                self._finish(progress)

    def _publish(self, progress: Progress) -> None:
        run = self.run
        facts = {"n_iter": progress.n_iter, "class_weight": progress.class_weight}
        if run.options.positive is not None:
            facts |= compose(positive=str(run.options.positive))
        run.svm, run.sigmoids = progress.svm, progress.sigmoids
        run.facts = {name: it for name, it in facts.items() if it is not None}

    def _finish(self, progress: Progress) -> None:
        roster, reason = self.run.roster, progress.why_uncertified
        if progress.svm is None:
            raise ValueError(f"{reason or 'No model fits.'}{roster.missing_text()}")
        self.run.sigmoids = progress.sigmoids
        self._was_over, self._converged = not self.method.certifies, True
        if self.method.certifies:
            if sites := audit.unconfirmed(roster):
                reason = (
                    f"the means and variances of {sites} are far from the others', "
                    "and the rows sent do not bear them out"
                )
            if roster.latecomers:
                reason = (
                    f"{roster.latecomers} joined after the preprocessing was agreed"
                )
            if roster.missing:
                reason = f"the rows of {list(roster.missing)} could not be checked"
            self._certified = not reason
            self._end(
                f"Converged, but not certified: {reason}."
                if reason
                else "Certified: this is the model that central training gives."
            )
        elif self._patchy and self.method.sends is Sends.NOISY_SUMS:
            self._converged = False  # It has no spare steps in which to recover.
            self._end(
                f"Finished{self._without}, but some steps lack the sums of "
                f"{self._patchy}, so the model may be worse than this budget allows."
            )
        else:
            self._end(f"Converged{self._without}: {self.method.stopping_rule}.")

    def _run_out(self) -> None:
        limit, caveat = (
            f"max_rounds={self._max_steps}",
            "may differ from the central one",
        )
        if self.method.certifies:
            self._end(
                f"Not converged at {limit}: the last model {caveat}. Raise max_rounds."
                + self.run.roster.missing_text(),
                warn=True,
            )
        else:
            gaps = f" Some steps lack {self._patchy}." if self._patchy else ""
            self._end(f"Finished at {limit}{self._without}.{gaps} The model {caveat}.")

    def _end(self, status: str, warn: bool = False) -> None:
        self._status, self.is_done = status, True
        if warn:
            warnings.warn(status, ConvergenceWarning, stacklevel=2)

    @property
    def _patchy(self) -> list[str]:
        """The sites whose sums are in some steps, but not in all."""
        steps = {} if self._sends_rows else self._steps_of
        return sorted(site for site, n in steps.items() if 0 < n < self._n_steps)

    @property
    def _without(self) -> str:
        missing = list(self.run.roster.missing)
        return f" without {missing}" if missing else ""

    def fill(self, report: Report) -> None:
        super().fill(report)
        roster, missing = self.run.roster, report.missing_sites
        report.privacy = hook_text(roster.introductions) or report.privacy
        report.status = self._status or report.status
        report.converged, report.certified = self._converged, self._certified
        report.settings["max_rounds"] = self._max_steps
        if self.is_done and self.run.svm and self.run.params.kernel == "linear":
            report.weights = largest_weights(self.run.model)
        if roster.sites.masked_total:
            report.n_rows = roster.sites.masked_total.n_rows
        elif not roster.sizes_are_secret:
            report.n_rows = sum(
                statistics.n_rows
                for site, statistics in roster.sites.site_statistics.items()
                if self._steps_of[site] or site not in missing
            )
        if self.is_done and self.method.sends is Sends.NOISY_SUMS:
            report.warnings += [
                "The model has no probabilities: the budget for them was lost."
            ] * (self.run.options.probability and self.run.sigmoids is None)
        if gone := [site for site in roster.unreturned if site in missing]:
            report.warnings.append(
                f"This run resumed without {gone}, but the checkpoint and the model "
                "still hold the rows or sums that came from there. To withdraw a site, "
                "delete the checkpoint and train anew."
            )

    def state(self) -> Message:
        steps = compose(n_steps=self._n_steps, steps_of=json.dumps(self._steps_of))
        saved = nest("method", self.half.state() if self._is_begun else {})
        return steps | compose(is_over=self._was_over) | saved

    def restore(self, state: Message) -> None:
        self._n_steps, self._was_over = int(state["n_steps"]), bool(state["is_over"])
        self._steps_of = Counter(json.loads(str(state["steps_of"])))
        if saved := section(state, "method"):
            self.half.params, self._is_begun = self.run.params, True
            self.half.restore(saved)
            self._publish(self.half.progress())
            self.has_progress = True
