"""Running a study, from its invitation to its results."""

import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from .._federation.query import Sends
from .._model.model import Model
from .._protocol.message import MalformedError, RefusalError, take_counts
from .._report.report import Report
from .._report.results import save_results
from .._report.text import progress_line
from .._server.driver import Driver
from .._server.envelope import Envelope, one_line
from .._server.roster import PATIENCE
from . import Log
from .addresses import Address, ip_address, is_loopback
from .hub import Hub, open_hub
from .invitation import StudyInvitation
from .proposal import Proposal
from .server_folder import ServerFolder
from .status import Stage

_RESUME = "run the same serve command again, which resumes"


@dataclass(frozen=True)
class Coordinator:
    """The server of one study. It trains with the whole roster, or stops.

    Parameters
    ----------
    proposal : Proposal
    folder : ServerFolder
    address : Address
        Where the sites reach the server.
    listen : Address
        What the server binds.
    wait : float
        The seconds to wait for the sites to join, and for each of their replies.
    eval_set : EvalSets
        The server's own test rows.
    command : str
        The command line, for the report.
    log : callable
        Called with each line of progress.
    """

    proposal: Proposal
    folder: ServerFolder
    address: Address
    listen: Address
    wait: float
    eval_set: Any
    command: str
    log: Log

    def run(self) -> tuple[Model, Report]:
        """Invite the sites, train or resume, and save the results."""
        _check_reachable(self.address)
        draft = Driver(self.proposal.options, self.eval_set)
        options = self.proposal.invited_options(draft.is_masked)
        with self.listen.bind() as port:
            invitation = self.folder.invitation(
                self.address, options, self.proposal.study
            )
            self.folder.remove_drafts()
            driver = Driver(
                self.proposal.options,
                self.eval_set,
                checkpoint=self.folder.checkpoint,
                run_id=invitation.fingerprint,
            )
            with open_hub(invitation, port, self.folder.tls_file, self.log) as hub:
                invitation.save(self.folder.invitation_file)
                self._show_invitation(invitation, driver, port.getsockname()[0])
                try:
                    results = self._conduct(driver, hub)
                except (ValueError, OSError):
                    hub.announce(Stage.STOPPED)
                    raise
                hub.announce(Stage.FINISHED)
        return results

    def _show_invitation(
        self, invitation: StudyInvitation, driver: Driver, bound_host: str
    ) -> None:
        report = driver.report
        if invitation.sends is not Sends.ROWS and not invitation.is_masked:
            self.log(
                "warning: the sums will not be masked, so the server sees each site's. "
                "If you expected masks, `secure-aggregation` says what they lack."
            )
        if is_loopback(bound_host):
            self.log(f"note: only this machine can reach {self.listen}.")
        self.log(f"Invitation:  {self.folder.invitation_file} (send it to each site)")
        self.log(f"Fingerprint: {invitation.fingerprint}")
        if report.rounds:
            self.log(f"resuming after round {report.rounds}")
        self.log(f"waiting for {', '.join(invitation.study.sites)}")

    def _conduct(self, driver: Driver, hub: Hub) -> tuple[Model, Report]:
        absent = hub.wait_for_sites(self.wait)
        if absent:
            raise TimeoutError(
                f"{', '.join(absent)} did not join within {self.wait:g} s; have each "
                "run flwr-svm join, and run the same serve command again, with a "
                "longer `wait` if need be."
            )
        hub.status.stage = Stage.RUNNING
        self._train(driver, hub)
        model = driver.model
        report = driver.report
        report.settings["command"] = self.command
        report.settings["invitation"] = hub.status.invitation
        save_results(self.folder.path, model, report)
        self.folder.remove_working_files()
        return model, report

    def _train(self, driver: Driver, hub: Hub) -> None:
        """Make the driver's four calls until it is done. Each node is a site's name."""
        sites = list(self.proposal.study.sites)
        start = time.monotonic()
        n_failures: Counter[str] = Counter()
        while not driver.done:
            requests = driver.requests(sites)
            replies = hub.exchange(requests, self.wait)
            self._check_all_answered(requests, replies)
            driver.receive(replies)
            report = driver.report
            failures = report.per_round[-1].failed_sites
            for site, reason in failures.items():
                self.log(f"{site} is asked again: {reason}")
            self.log(_progress(report, replies, time.monotonic() - start))
            for site in requests:
                n_failures[site] = n_failures[site] + 1 if site in failures else 0
                # In either case the driver would go on without the site.
                is_left_out = driver.is_under_way and site not in driver.roster.nodes
                if site in failures and (is_left_out or n_failures[site] == PATIENCE):
                    raise _stopped_by(site, failures[site])
        # A site that misses the last model must not cost the others theirs.
        requests = driver.evaluation_requests(sites)
        if requests:
            driver.receive_evaluations(hub.exchange(requests, self.wait))

    def _check_all_answered(
        self, asked: Iterable[str], replies: list[Envelope]
    ) -> None:
        """Raise if a site has refused, or has not replied."""
        for reply in replies:
            try:
                with suppress(MalformedError):  # The driver deals with that.
                    reply.open()
            except RefusalError as error:
                raise _stopped_by(reply.node, one_line(str(error))) from None
        silent = sorted(set(asked) - {reply.node for reply in replies})
        if silent:
            raise TimeoutError(
                f"No reply has come from {', '.join(silent)}; have each run its join "
                f"command again, and {_RESUME}."
            )


def _check_reachable(address: Address) -> None:
    host = ip_address(address.host)
    if host is not None and host.is_unspecified:
        raise ValueError(
            f"No site can reach {address}; give `address` this machine's name, and "
            f"give {address} to `listen` instead."
        )


def _stopped_by(site: str, reason: str) -> ValueError:
    return ValueError(
        f"The site {site!r} cannot go on: {reason}. Once that is mended, {_RESUME}."
    )


def _progress(report: Report, replies: list[Envelope], seconds: float) -> str:
    """Describe the latest round, how far there is to go, and the time so far."""
    parts = [progress_line(report)]
    loss = report.per_round[-1].loss
    if loss is not None:
        parts.append(f"loss {loss:.5g}")
    backlogs = []
    for reply in replies:
        with suppress(MalformedError):
            backlogs.append(int(take_counts(reply.open(), "backlog")))
    if backlogs:
        parts.append(f"{sum(backlogs):,} rows still to come")
    parts.append(str(timedelta(seconds=round(seconds))))
    return " | ".join(parts)
