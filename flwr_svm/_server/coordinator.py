"""Walking through a run's stages, round by round.

A carrier repeats four steps until `done`: deliver `requests`, hand the replies to
`receive`, deliver `evaluation_requests`, and hand those replies to
`receive_evaluations`. Nodes are opaque strings.
"""

import warnings
from collections.abc import Callable, Collection, Iterable
from typing import Any

from sklearn.exceptions import ConvergenceWarning, NotFittedError

from .._config.options import Options
from .._metrics.base import Scores
from .._model.model import Model
from .._preprocessing.preprocessor import write_preprocessor
from .._protocol.message import (
    MalformedError,
    Message,
    RefusalError,
    compose,
    nest,
    section,
)
from .._report.fields import versions
from .._report.report import Report
from .._report.text import progress_line
from .._utils.typing import Array, StrPath
from .checkpoint import Checkpoint
from .envelope import Envelope
from .exchange import Exchange, no_reply
from .history import Round
from .introduction import Introduction
from .roster import ChangedDataError
from .scorer import RunScorer
from .stages import plan, plan_evaluation


class Coordinator:
    """Runs the stages over a changing set of nodes, and keeps the account."""

    def __init__(
        self,
        options: Options,
        eval_set: Any = None,
        *,
        accept_failures: bool = True,
        checkpoint: StrPath | None = None,
        log: Callable[[str], None] | None = None,
        model: Model | None = None,
    ) -> None:
        """With a `model`, the sites only score it."""
        self._run, self._stages = (
            plan_evaluation(options, model)
            if model
            else plan(options, eval_set, accept_failures)
        )
        self._stage = self._stages[0]
        self.roster, self._history = self._run.roster, self._run.history
        self.num_rounds = sum(stage.max_rounds for stage in self._stages)
        self._exchange = Exchange(self.roster, self._history)
        self._scorer = RunScorer(self._run, self._exchange)
        self._log, self._logged_privacy = log, ""
        self._status = ""  # if the carrier ended the run
        self._checkpoint = None
        if checkpoint is not None:
            self._checkpoint = Checkpoint(checkpoint, self._run.settings)
            if self._checkpoint.load(self._restore) and log:
                n_done = len(self._history.rounds)
                log(f"resuming from {checkpoint}, after round {n_done}")

    @property
    def done(self) -> bool:
        return bool(self._status) or self._stages[-1].is_done

    @property
    def has_model(self) -> bool:
        return self._run.svm is not None

    @property
    def model(self) -> Model:
        if self._run.svm is None:
            raise NotFittedError(
                f"There is no model after {len(self._history.rounds)} round(s). "
                "Run with ServerConfig(num_rounds=strategy.num_rounds), here "
                f"{self.num_rounds}." + self.roster.missing_text()
            )
        return self._run.model

    @property
    def report(self) -> Report:
        report = Report(
            method=self._run.options.method,
            status=self._status or "Not finished: the run has more rounds to go.",
            settings=dict(self._run.settings),
            versions=dict(versions()),
            missing_sites=list(self.roster.missing),
            warnings=list(self._run.notes),
        )
        for stage in self._stages:
            stage.fill(report)
        report.secure_aggregation = (
            keyring.report if (keyring := self._run.keyring) else None
        )
        self._scorer.fill(report)
        self._history.fill(report, self.roster.name_of)
        return report

    def requests(
        self, nodes: Collection[str], sample: Collection[str] | None = None
    ) -> dict[str, list[Array]]:
        """Open a round among `nodes`; only `sample` of them, unless all are needed."""
        self._history.rounds.append(Round(self._stage.name))
        # A node that has gone is expected all the same, so that it counts as failed.
        asked = {*nodes, *self.roster.nodes.values(), *self.roster.awaited}
        if self._stage.takes_sample(sample is None or len(sample) == len(nodes)):
            asked = set(sample or ())
        requests = {
            node: self._run.preamble | request
            for node in sorted(asked)
            if (request := self._request_for(node)) is not None
        }
        return self._exchange.send(requests, nodes, self._run.accept_failures)

    def receive(
        self, replies: Iterable[Envelope], why_silent: Callable[[str], str] = no_reply
    ) -> None:
        """Close a round. `why_silent` gives the reason for a node without a reply."""
        exchange, record = self._exchange, self._history.latest
        try:
            read = exchange.read(replies, why_silent, self._read)
            newcomers = {node: it for node, it in read.items() if it}
            record.failures |= self.roster.admit(
                newcomers, exchange.alive, exchange.connected
            )
        except ChangedDataError as error:
            way_out = self._checkpoint.way_out if self._checkpoint else "Or run anew."
            raise ValueError(f"{error} {way_out}") from None
        self.roster.note(read, record.failures)
        self._stage.advance()
        for stage in self._stages[self._stages.index(self._stage) + 1 :]:
            if self._stage.is_done:
                self._stage = stage
                stage.start()
        record.figures = self._stage.figures()
        if self._is_under_way:
            self._scorer.score()
        self._save()

    def cut_short(self, reason: str) -> None:
        """End a run that is not done, so that its last model reaches the sites."""
        if not self.done:
            self._status = f"Not converged: {reason}."
            warnings.warn(self._status, ConvergenceWarning, stacklevel=2)

    def evaluation_requests(
        self, nodes: Collection[str], sample: Collection[str] | None = None
    ) -> dict[str, list[Array]]:
        """Send the last model to `sample` for scores, and to all who keep it."""
        requests = {}
        if self.has_model and self.done and self._is_under_way:
            requests = self._scorer.requests(nodes, nodes if sample is None else sample)
        if not requests:
            self._announce()
        return requests

    def receive_evaluations(
        self, replies: Iterable[Envelope], why_silent: Callable[[str], str] = no_reply
    ) -> Scores | None:
        """Return the scores over all the sites' test rows."""
        total = self._scorer.receive(replies, why_silent)
        self._save()
        self._announce()
        return total

    @property
    def _is_under_way(self) -> bool:
        return self._stages[0].is_done

    def _request_for(self, node: str) -> Message | None:
        if not self.roster.is_admitted(node):
            return self._run.invite()
        site, history = self.roster.name_of(node), self._history
        if self.roster.introductions[site].is_validator:
            return None
        if (request := self._stage.request(site)) is None:
            return None
        request |= compose(purpose=self._stage.name)
        request |= write_preprocessor(self.roster.sites.preprocessor)
        if self._run.keyring:  # Masks cancel only if all requests are the same.
            return request
        # These tell a site that has lost its state where it stood.
        if (checksum := self.roster.introductions[site].checksum) is not None:
            request |= compose(checksum=checksum)
        if len(history.disclosed[site]):
            request |= compose(disclosed=history.disclosed[site])
        if site in history.in_sums:
            request |= compose(in_sums=history.in_sums[site])
        return request

    def _read(self, node: str, reply: Message) -> Introduction | None:
        if node not in self.roster.names:
            raise MalformedError("it gave no valid site name")
        if "changed" in reply:
            raise ChangedDataError(self.roster.name_of(node))
        if "lost_key" in reply:
            self.roster.keyless.add(node)
            raise RefusalError(
                "it has lost its key for this run, and will send a new one"
            )
        if not self.roster.is_admitted(node):
            return Introduction.from_message(reply)
        self._stage.take(self.roster.name_of(node), reply)
        return None

    def _announce(self) -> None:
        if self._log is None:
            return
        report = self.report
        for site, reason in report.per_round[-1].failed_sites.items():
            self._log(f"site {site!r} failed: {reason}")
        self._log(progress_line(report))
        if self._is_under_way and report.privacy != self._logged_privacy:
            self._logged_privacy = report.privacy
            self._log(report.privacy)
        if self.done:
            self._log(report.status)

    def _save(self) -> None:
        if self._checkpoint and any(stage.has_progress for stage in self._stages):
            state = nest("logbook", self._history.state(self.roster.name_of))
            for stage in self._stages:
                state |= stage.state()
            self._checkpoint.save(state)

    def _restore(self, state: Message) -> None:
        for stage in self._stages:
            stage.restore(state)
        self._history.restore(section(state, "logbook"), self.roster.former_node)
