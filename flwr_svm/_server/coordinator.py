"""The server's side of a run, whatever carries its messages.

A carrier repeats four steps until `done`: deliver `requests`, hand the replies to
`receive`, deliver `evaluation_requests`, and hand those replies to
`receive_evaluations`. Nodes are opaque strings.
"""

import json
import warnings
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning, NotFittedError

from .._data.census import Census
from .._data.preprocessor import write_preprocessor
from .._methods.base import Options, Sends
from .._model.model import Model
from .._protocol.message import MalformedError, Message, compose, nest, section
from .._protocol.reply import Reply
from .._report.report import Report, as_plain_json, progress_line, versions
from .._svm.metrics import Confusion
from .._utils.typing import Array, StrPath
from .._utils.validation import warn_of_twins
from . import audit
from .checkpoint import Checkpoint
from .exchange import Exchange, no_reply
from .logbook import Logbook, Page
from .plan import Plan
from .roster import PATIENCE, ChangedDataError, Introduction, Roster
from .scorer import Scorer
from .verdict import UNFINISHED, Verdict, at_convergence, at_dead_end, at_last_round

SETUP_ROUNDS = 2  # The second is only for sites that failed in the first.


class Coordinator:
    """Runs one method over a changing set of nodes, and keeps the account."""

    def __init__(
        self,
        estimator: Any,
        method: str,
        eval_set: Any,
        options: Options,
        *,
        tune: Any = False,
        preprocess: bool = False,
        accept_failures: bool = True,
        checkpoint: StrPath | None = None,
        log: Callable[[str], None] | None = None,
    ) -> None:
        self.roster, self._logbook = Roster(), Logbook()
        self._plan = Plan(estimator, method, options, tune, self.roster.censuses)
        self._method = self._plan.method
        self.takes_samples = self._method.sends is Sends.ROWS
        self.roster.sizes_are_secret = self._method.sends is Sends.NOISY_SUMS
        # A step of sums waits for replies that were lost, and may take several rounds.
        self._tries = 1 if self.takes_samples else PATIENCE
        spare_rounds = (self._tries - 1) * self._method.max_rounds
        self.num_rounds = SETUP_ROUNDS + self._plan.max_rounds + spare_rounds
        self._last_page: int | None = None
        self._exchange = Exchange(self.roster, self._logbook)
        self._scorer = Scorer(eval_set, self.roster, self._logbook, self._exchange)
        if not isinstance(preprocess, bool | np.bool_):
            raise ValueError(f"preprocess must be True or False; got {preprocess!r}.")
        self._preprocess = preprocess
        self._accept_failures = accept_failures
        self._log = log

        self._verdict = UNFINISHED
        self._shape: tuple[Array, int] | None = None  # classes, number of features
        self._n_setups = 0
        self._is_set_up = False
        self._n_steps = 0  # rounds that changed the model, in earlier runs too
        self._steps_of: Counter[str] = Counter()  # by site: training replies used
        self._rounds_left = 0
        self._audit: tuple[int, list[str]] = 0, []  # the number of sites, and notes
        self._is_closing = False  # a sample of the sites had nothing to add
        self._asked_everyone = False
        self._held: dict[str, Any] = {}  # by site: not yet given to the method
        self._content: set[str] = set()  # sites with nothing to add to this model
        self._announced_privacy = ""

        self._settings = as_plain_json(self._plan.settings | {"preprocess": preprocess})
        self._checkpoint = None
        if checkpoint is not None:
            self._checkpoint = Checkpoint(checkpoint, self._settings)
            if self._checkpoint.load(self._restore) and log:
                done = len(self._logbook.pages)
                log(f"resuming from {checkpoint}, after round {done}")

    @property
    def done(self) -> bool:
        return self._verdict is not UNFINISHED

    @property
    def has_model(self) -> bool:
        return self._method.machine is not None

    @property
    def model(self) -> Model:
        if (machine := self._method.machine) is None:
            raise NotFittedError(
                f"There is no model after {len(self._logbook.pages)} round(s). "
                "Run with ServerConfig(num_rounds=strategy.num_rounds), here "
                f"{self.num_rounds}." + self.roster.missing_text()
            )
        return Model(machine, self.roster.preprocessor)

    @property
    def report(self) -> Report:
        report = Report(
            method=self._plan.name,
            status=self._verdict.status,
            privacy=self.roster.hook_text() or self._plan.privacy(),
            tuning=self._plan.search.report if self._plan.search else None,
            settings=self._settings | {"max_rounds": self._method.max_rounds},
            versions=dict(versions()),
            warnings=self._notes(),
            epsilon=self._method.epsilon(),
            delta=self._method.delta(),
            converged=self._verdict.converged,
            certified=self._verdict.certified,
            missing_sites=list(self.roster.missing),
        )
        sizes = {site: census.n_rows for site, census in self.roster.censuses.items()}
        return self._logbook.fill(
            report,
            self.roster.name_of,
            None if self.roster.sizes_are_secret else sizes,
            [site for site in report.missing_sites if not self._steps_of[site]],
        )

    def end_within(self, n_rounds: int) -> None:
        """Stop after this many more rounds, whether or not the run is over."""
        self._last_page, self._round_limit = (
            len(self._logbook.pages) + n_rounds,
            n_rounds,
        )

    def requests(
        self, nodes: Collection[str], sample: Collection[str] | None = None
    ) -> dict[str, list[Array]]:
        """Open a round among `nodes`; only `sample` of them, unless all are needed."""
        stage = "tuning" if self._plan.is_tuning else "training"
        self._logbook.pages.append(Page(stage if self._is_set_up else "set-up"))
        is_late = 2 * self._rounds_left <= self._method.max_rounds + SETUP_ROUNDS
        self._asked_everyone = (
            sample is None
            or len(sample) == len(nodes)
            or self._logbook.page.stage != "training"
            or self._is_closing
            or bool(self._held)
            or (is_late and self._method.certifies)
        )
        # A node that has gone is expected all the same, so that it counts as failed.
        everyone = {*nodes, *self.roster.nodes.values(), *self.roster.awaited}
        requests = {
            node: compose(method=self._plan.name) | request
            for node in sorted(everyone if self._asked_everyone else sample or ())
            if (request := self._request_for(node)) is not None
        }
        return self._exchange.send(requests, nodes, self._accept_failures)

    def receive(
        self, replies: Iterable[Reply], why_silent: Callable[[str], str] = no_reply
    ) -> None:
        """Close a round. `why_silent` gives the reason for a node without a reply."""
        try:
            self._hold(self._exchange.read(replies, why_silent, self._read))
        except ChangedDataError as error:
            way_out = self._checkpoint.way_out if self._checkpoint else "Or run anew."
            raise ValueError(f"{error} {way_out}") from None
        if not self._is_set_up:
            self._finish_setup()
        elif self._plan.is_tuning:
            self._tune()
        else:
            self._rounds_left -= 1
            if self._can_advance():
                self._advance()
        is_out = self._rounds_left <= 0 or self._n_steps >= self._method.max_rounds
        if not self.done and self._is_set_up and is_out:
            self._stop(at_last_round(self._method, self.roster, self._patchy))
        if not self.done and len(self._logbook.pages) == self._last_page:
            self._stop(
                at_dead_end(
                    f"the run stopped at num_rounds={self._round_limit}, but may need "
                    f"{self.num_rounds}. Leave num_rounds out"
                )
            )
        self._logbook.page.figures = self._plan.stage.figures()
        if self.has_model and self._is_set_up:
            self._scorer.score(self.model)
        self._save()

    def evaluation_requests(
        self, nodes: Collection[str], sample: Collection[str] | None = None
    ) -> dict[str, list[Array]]:
        """Send a new model to `sample` for scores, and the last to all who keep it."""
        requests = {}
        if self.has_model and self._is_set_up:
            examiners = nodes if sample is None else sample
            requests = self._scorer.requests(self.model, nodes, examiners, self.done)
        if not requests:
            self._announce()
        return requests

    def receive_evaluations(
        self, replies: Iterable[Reply], why_silent: Callable[[str], str] = no_reply
    ) -> Confusion | None:
        """Add up the sites' confusion counts, and return the sum."""
        total = self._scorer.receive(
            replies, why_silent, self.model.classes_, self._accept_failures
        )
        self._save()
        self._announce()
        return total

    def _request_for(self, node: str) -> Message | None:
        if not self.roster.is_admitted(node):
            return self._method.setup_request() | compose(
                setup=True,
                preprocess=self._preprocess,
                moments=self._plan.moments,
            )
        site = self.roster.name_of(node)
        if not self._is_set_up or site in self._held or site in self._content:
            return None
        if self._accept_failures and not self._method.may_ask(site):
            return None
        request = self._plan.stage.request(site)
        request |= write_preprocessor(self.roster.preprocessor)
        # These tell a site that has lost its state where it stood.
        if (checksum := self.roster.introductions[site].checksum) is not None:
            request |= compose(checksum=checksum)
        if len(disclosed := self._logbook.disclosed[site]):
            request |= compose(disclosed=disclosed)
        if not self.roster.sizes_are_secret and (n := self._logbook.in_sums.get(site)):
            request |= compose(in_sums=n)
        return request

    def _read(self, node: str, reply: Message) -> Any:
        if node not in self.roster.names:
            raise MalformedError("it gave no valid site name")
        if "changed" in reply:
            raise ChangedDataError(self.roster.name_of(node))
        if not self.roster.is_admitted(node):
            return Introduction.from_message(reply)
        return self._plan.stage.read(self.roster.name_of(node), reply)

    def _hold(self, read: dict[str, Any]) -> None:
        """Admit the nodes that introduced themselves, and keep the others' uploads."""
        failures = self._logbook.page.failures
        newcomers = {n: it for n, it in read.items() if isinstance(it, Introduction)}
        failures |= self.roster.admit(
            newcomers, self._exchange.alive, self._exchange.connected
        )
        self.roster.note(read, failures)
        sites = self.roster.introductions
        self._method.forgetful = {site for site in sites if sites[site].is_forgetful}
        self._held |= {
            self.roster.name_of(n): it for n, it in read.items() if n not in newcomers
        }

    def _finish_setup(self) -> None:
        roster = self.roster
        self._n_setups += 1
        has_failures = bool(roster.awaited - {*roster.nodes.values()})
        can_retry = has_failures and self._n_setups < SETUP_ROUNDS
        # Preprocessing is fixed once, so it should have every site's rows.
        is_minority = 2 * len(roster.nodes) <= len(roster.awaited)
        if can_retry and (self._preprocess or is_minority or not self._accept_failures):
            return
        if self._shape is None:
            try:
                self._logbook.page.failures |= roster.vote()
            except ValueError:
                if can_retry:
                    return  # The sites that failed may break the tie.
                raise
        if roster.missing and not self._accept_failures:
            raise ValueError(
                "Some sites could not take part, and accept_failures=False needs all. "
                f"Mend them, or set it to True.{roster.missing_text()}"
            )
        if self._shape is None:
            try:
                self._method.check(Census.total(roster.censuses.values()))
            except ValueError as error:
                if can_retry:
                    return  # The sites that failed may yet supply what is lacking.
                cause = error if roster.nodes else "No site could take part."
                notes = "".join(f" {note}" for note in self._notes())
                raise ValueError(f"{cause}{notes}{roster.missing_text()}") from None
            self._shape = self._start()
        elif self._plan.search and self._plan.is_tuning:
            self._plan.search.resume(roster.preprocessor)
        self._scorer.prepare(*self._shape, self._method.sends is Sends.NOISY_SUMS)
        self._is_set_up = True
        self._rounds_left = self._tries * (self._method.max_rounds - self._n_steps)
        if self._method.is_finished:  # The checkpoint was of a run's end.
            self._stop(at_convergence(self._method, self.roster, self._patchy))

    def _start(self) -> tuple[Array, int]:
        roster = self.roster
        if self._plan.search and roster.hook_text():
            raise ValueError(
                "Tuning would send data without the noise of the sites' dp_hook. Train "
                "without one of the two."
            )
        roster.agree_on_columns(self._preprocess)
        roster.preprocessor = roster.preprocessor or self._method.public_preprocessor()
        census = self._plan.start(roster.preprocessor)
        warn_of_twins(census.classes.tolist(), "the labels")
        return census.classes, census.n_features

    def _tune(self) -> None:
        """Wait for stragglers: scores from different sets of sites do not compare."""
        roster, uploads = self.roster, {}
        awaited = roster.awaited if self._accept_failures else roster.nodes.values()
        if all(site in self._held for site, n in roster.nodes.items() if n in awaited):
            uploads, self._held = dict(sorted(self._held.items())), {}
        try:
            self._plan.tune(uploads, roster.preprocessor)
        except ValueError as error:
            raise ValueError(f"{error}{roster.missing_text()}") from None
        if not self._plan.is_tuning:
            self._held = {}

    @property
    def _patchy(self) -> list[str]:
        steps = {} if self.takes_samples else self._steps_of
        return sorted(site for site, n in steps.items() if 0 < n < self._n_steps)

    def _can_advance(self) -> bool:
        """Sums over fewer sites are of another problem, so they wait for the rest."""
        if not self._accept_failures:
            return not self.roster.missing
        steps_left = self._method.max_rounds - self._n_steps
        if self.takes_samples or self._rounds_left < steps_left:
            return True
        awaited = set(map(self.roster.name_of, self.roster.awaited))
        return not any(map(self._method.may_ask, awaited - self._held.keys()))

    def _advance(self) -> None:
        """Give the round's uploads to the method, and decide whether to go on."""
        uploads, self._held = dict(sorted(self._held.items())), {}
        self._steps_of.update(uploads.keys())
        if self._method.update(uploads):
            self._n_steps += 1
            self._content.clear()
            self._scorer.is_current = False
            if self._method.is_finished:
                self._stop(at_convergence(self._method, self.roster, self._patchy))
            elif reason := self._method.dead_end:
                self._stop(at_dead_end(reason))
        elif not self._asked_everyone:
            self._is_closing = True
        else:
            self._content |= uploads.keys()
            if self._content >= set(map(self.roster.name_of, self.roster.awaited)):
                if not self.takes_samples:  # Its sums stopped only as its sites did.
                    raise ValueError(
                        f"No site answers any more.{self.roster.missing_text()}"
                    )
                self._stop(at_convergence(self._method, self.roster, self._patchy))

    def _stop(self, verdict: Verdict) -> None:
        self._verdict = verdict
        if verdict.is_alarming:
            warnings.warn(verdict.status, ConvergenceWarning, stacklevel=2)

    def _announce(self) -> None:
        if self._log is None:
            return
        report = self.report
        for site, reason in report.per_round[-1].failed_sites.items():
            self._log(f"site {site!r} failed: {reason}")
        self._log(progress_line(report))
        if self._is_set_up and report.privacy != self._announced_privacy:
            self._announced_privacy = report.privacy
            self._log(report.privacy)
        if self.done:
            self._log(report.status)

    def _notes(self) -> list[str]:
        roster = self.roster
        if self._is_set_up and self._audit[0] != len(roster.censuses):
            twins = audit.twin_notes(roster, self._scorer.test_rows)
            self._audit = len(roster.censuses), twins + audit.outlier_notes(roster)
        notes = self._audit[1] + roster.withholding_notes() + self._plan.notes()
        if gone := [it for it in roster.unreturned if it in roster.missing]:
            notes.append(
                f"This run resumed without {gone}, but the checkpoint and the model "
                "still hold the rows or sums that came from there. To withdraw a site, "
                "delete the checkpoint and train anew."
            )
        return notes

    def _save(self) -> None:
        # Sites know a repeated private request by the run's name, so that is saved
        # before the first. Other methods have nothing to lose until their first step.
        has_begun = self._n_steps or self._method.sends is Sends.NOISY_SUMS
        has_begun = has_begun or any(it.stage == "tuning" for it in self._logbook.pages)
        if not (self._checkpoint and self._shape and has_begun):
            return
        is_over = self._verdict.converged or self._method.is_finished
        self._checkpoint.save(
            compose(classes=self._shape[0], n_features=self._shape[1])
            | compose(
                n_steps=self._n_steps, is_over=is_over and not self._method.certifies
            )
            | compose(steps_of=json.dumps(self._steps_of))
            | nest("roster", self.roster.state())
            | nest("logbook", self._logbook.state(self.roster.name_of))
            | self._plan.state()
        )

    def _restore(self, state: Message) -> None:
        """Take up a saved run. A set-up round then finds each site's new node."""
        self._shape = state["classes"], int(state["n_features"])
        self._n_steps = int(state["n_steps"])
        self.roster.restore(section(state, "roster"))
        everyone = json.dumps(dict.fromkeys(self.roster.nodes, self._n_steps))
        self._steps_of = Counter(json.loads(str(state.get("steps_of", everyone))))
        self._logbook.restore(section(state, "logbook"), self.roster.former_node)
        self._plan.restore(state)
        self._method.is_finished = bool(state["is_over"])
