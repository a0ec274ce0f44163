"""The driver, which carries a run from its first handshake to its last scores.

A transport repeats four calls until `done`: deliver `requests`, hand the replies to
`receive`, deliver `evaluation_requests`, and hand those replies to
`receive_evaluations`. Nodes are opaque strings.
"""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from sklearn.exceptions import NotFittedError

from .._config.options import Options
from .._federation.handshake import Handshake
from .._federation.request import SET_UP
from .._metrics.base import Scores
from .._model.model import Model
from .._protocol.message import MalformedError, Message, RefusalError
from .._report.report import Report
from .._report.text import progress_line
from .._utils.typing import Array, StrPath
from .checkpoint import Checkpoint, was_masked
from .envelope import Envelope
from .evaluation import Evaluation
from .exchange import Exchange, no_reply
from .headers import RequestWriter
from .history import Round
from .plan import plan, plan_evaluation
from .program import fit, publish_saved_model, rounds_by_phase
from .replies import read_handshake
from .reporting import build_report, round_figures
from .roster import ChangedDataError
from .runner import Runner
from .setup import HANDSHAKE_ROUNDS, has_enough_sites
from .verdicts import not_converged


class Driver:
    """Runs the top-level program over a changing set of nodes, and keeps the account.

    Parameters
    ----------
    options : Options
    eval_set : tuple (X_test, y_test), default=None
    accept_failures : bool, default=True
    checkpoint : path, default=None
    log : callable, default=None
        Gets a line about each round.
    model : Model, default=None
        With one, the sites only score it.
    run_id : str, default=None
        The name under which the sites' ledgers set a budget aside. By default each run
        that does not resume has a new one.

    Attributes
    ----------
    num_rounds : int
        The most rounds that the run can need.
    roster : Roster
    study : Study
    is_masked : bool
    """

    def __init__(
        self,
        options: Options,
        eval_set: Any = None,
        *,
        accept_failures: bool = True,
        checkpoint: StrPath | None = None,
        log: Callable[[str], None] | None = None,
        model: Model | None = None,
        run_id: str | None = None,
    ) -> None:
        if model:
            job = plan_evaluation(options, model)
        else:
            job = plan(options, eval_set, accept_failures, was_masked(checkpoint))
        if run_id and job.budget:
            job.budget.spending.run = run_id
        self._job = job
        self._log = log
        self._logged_privacy = ""
        self._runner: Runner | None = None  # once enough sites have shaken hands
        self._n_handshake_rounds = 0
        self._status = ""  # if the transport ended the run
        self._checkpoint = None if checkpoint is None else Checkpoint(checkpoint, job)
        if self._checkpoint and self._checkpoint.load() and log:
            log(f"resuming from {checkpoint}, after round {len(job.history.rounds)}")
        self._exchange = Exchange(job.roster, job.history)
        self._evaluation = Evaluation(job, self._exchange)
        self.roster = job.roster
        self.study = job.study
        self.is_masked = job.keyring is not None
        self.num_rounds = HANDSHAKE_ROUNDS + sum(rounds_by_phase(job).values())

    @property
    def done(self) -> bool:
        has_returned = self._runner is not None and self._runner.open_step is None
        return has_returned or bool(self._status)

    @property
    def has_model(self) -> bool:
        run = self._job.run
        if self._runner is None and run.progress.svm is None:
            publish_saved_model(self._job)  # It may take a fit, so only on demand.
        return run.progress.svm is not None

    @property
    def model(self) -> Model:
        if not self.has_model:
            raise NotFittedError(
                f"There is no model after {len(self._job.history.rounds)} round(s). "
                "Run with ServerConfig(num_rounds=strategy.num_rounds), here "
                f"{self.num_rounds}." + self.roster.missing_text()
            )
        return self._job.model

    @property
    def report(self) -> Report:
        status = self._status or "Not finished: the run has more rounds to go."
        return build_report(self._job, status, self._evaluation)

    @property
    def n_sites_needed(self) -> int:
        """The number of sites without which the run cannot begin, if that is known."""
        return len(self.study.sites) if self._job.sums_statistics else 0

    @property
    def is_under_way(self) -> bool:
        """Whether set-up is over."""
        if self._runner is None:
            return False
        return self._runner.open_step is None or self._job.run.phase != SET_UP

    @property
    def differences(self) -> list[str]:
        """What set-up found when it compared the sites' tables."""
        return [found.text for found in self._job.comparison.differences()]

    @property
    def coding(self) -> tuple[object, ...]:
        """The classes, their sizes and the columns' categories that set-up agreed."""
        sites = self._job.run.sites
        total = sites.total
        features = sites.preprocessor.features if sites.preprocessor else ()
        return (
            list(map(repr, total.classes.tolist())),
            total.counts.tolist(),
            total.n_features,
            {feature.name: feature.categories for feature in features},
        )

    def requests(
        self, nodes: Collection[str], sample: Collection[str] | None = None
    ) -> dict[str, list[Array]]:
        """Open a round among `nodes`; only `sample` of them, unless all are needed."""
        job = self._job
        job.history.rounds.append(Round(job.run.phase))
        # A node that has gone is expected all the same, so that it counts as failed.
        asked = {*nodes, *self.roster.nodes.values(), *self.roster.awaited}
        is_everyone = sample is None or len(sample) == len(nodes)
        if self._runner and self._runner.takes_sample(is_everyone):
            asked = set(sample or ())
        writer = RequestWriter(job)
        requests = {}
        for node in sorted(asked):
            request = self._request_for(node, writer)
            if request is not None:
                requests[node] = request
        return self._exchange.send(requests, nodes, may_skip=job.accept_failures)

    def receive(
        self, replies: Iterable[Envelope], why_silent: Callable[[str], str] = no_reply
    ) -> None:
        """Close a round. `why_silent` gives the reason for a node without a reply."""
        job = self._job
        record = job.history.latest
        self._read_round(replies, why_silent)
        if self._runner:
            self._runner.close_round()
        else:
            self._n_handshake_rounds += 1
            if has_enough_sites(job, self._n_handshake_rounds):
                self._runner = Runner(job, fit(job))
        if self.is_under_way:
            record.figures = round_figures(job)
            self._evaluation.score_at_server()
            self._save()

    def cut_short(self, reason: str) -> None:
        """End a run that is not done, so that its last model reaches the sites."""
        if not self.done:
            self._status = not_converged(f"Not converged: {reason}.").status

    def evaluation_requests(
        self, nodes: Collection[str], sample: Collection[str] | None = None
    ) -> dict[str, list[Array]]:
        """Send the last model to `sample` for scores, and to all who keep it."""
        requests = {}
        if self.done and self.is_under_way and self.has_model:
            requests = self._evaluation.requests(
                nodes, nodes if sample is None else sample
            )
        if not requests:
            self._announce()
        return requests

    def receive_evaluations(
        self, replies: Iterable[Envelope], why_silent: Callable[[str], str] = no_reply
    ) -> Scores | None:
        """Return the scores over all the sites' test rows."""
        scores = self._evaluation.receive(replies, why_silent)
        self._save()
        self._announce()
        return scores

    def _request_for(self, node: str, writer: RequestWriter) -> Message | None:
        if not self.roster.is_admitted(node):
            return writer.invitation()
        site = self.roster.name_of(node)
        runner = self._runner
        if runner is None or runner.open_step is None or site in self.roster.validators:
            return None
        query = runner.query_for(site)
        return None if query is None else writer.request(site, query, runner.open_step)

    def _read_round(
        self, replies: Iterable[Envelope], why_silent: Callable[[str], str]
    ) -> None:
        """Hold the replies to the open step, and admit the nodes that shook hands."""
        exchange = self._exchange
        failures = self._job.history.latest.failures
        try:
            heard = exchange.read(replies, why_silent, self._read)
            newcomers = {
                node: handshake for node, handshake in heard.items() if handshake
            }
            failures |= self.roster.admit(newcomers, exchange.alive, exchange.connected)
        except ChangedDataError as error:
            way_out = self._checkpoint.way_out if self._checkpoint else "Or run anew."
            raise ValueError(f"{error} {way_out}") from None
        self.roster.note(heard, failures)

    def _read(self, node: str, reply: Message) -> Handshake | None:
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
            return read_handshake(reply)
        assert self._runner is not None
        assert self._runner.open_step is not None
        self._runner.open_step.take(self.roster.name_of(node), reply)
        return None

    def _save(self) -> None:
        """Save once there is work to lose, or a private step is about to go out."""
        job = self._job
        has_work = any(record.phase != SET_UP for record in job.history.rounds)
        if self._checkpoint and (has_work or job.budget):
            self._checkpoint.save()

    def _announce(self) -> None:
        if self._log is None:
            return
        report = self.report
        for site, reason in report.per_round[-1].failed_sites.items():
            self._log(f"site {site!r} failed: {reason}")
        self._log(progress_line(report))
        if self.is_under_way and report.privacy != self._logged_privacy:
            self._logged_privacy = report.privacy
            self._log(report.privacy)
        if self.done:
            self._log(report.status)
