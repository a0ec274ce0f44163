"""The running record from which reports are made."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Annotated, Any

import numpy as np

from .._federation.program import Replies
from .._federation.request import TRAINING
from .._protocol.codec import JSON, Naturals
from .._report.fields import RoundReport, SiteReport, Traffic
from .._report.report import Report
from .._utils.typing import Array


@dataclass
class Round:
    """One round. It is kept by node, since a node may give its name only later."""

    phase: str
    traffic: dict[str, Traffic] = field(default_factory=dict)
    failures: dict[str, str] = field(default_factory=dict)
    figures: dict[str, Any] = field(default_factory=dict)  # fields of `RoundReport`
    metrics: dict[str, float | None] | None = None

    def traffic_of(self, node: str) -> Traffic:
        """Return a node's counts, which are entered if it has none."""
        return self.traffic.setdefault(node, Traffic())

    def renamed(self, new_name: Callable[[str], str]) -> "Round":
        """Return the round by sites in place of nodes, or the reverse."""
        failures = {new_name(node): why for node, why in self.failures.items()}
        result = replace(self, traffic={}, failures=failures)
        for node in sorted(self.traffic, key=new_name):
            result.traffic_of(new_name(node))._add(self.traffic[node])
        return result


@dataclass
class Steps:
    """What the steps of the programs came to, in earlier runs too.

    Attributes
    ----------
    n_steps : int
        The training steps that changed the model, which `max_rounds` limits.
    by_site : dict of str to int
        The training steps that used each site's reply.
    """

    n_steps: int = 0
    by_site: dict[str, int] = field(default_factory=dict)

    def count(self, phase: str, replies: Replies, is_new_model: bool) -> None:
        """Book one step."""
        if phase == TRAINING:
            self.n_steps += is_new_model
            for site in replies.sites:
                self.by_site[site] = self.by_site.get(site, 0) + 1


@dataclass
class History:
    """Counts what travels, round by round.

    Attributes
    ----------
    rounds : list of Round
    steps : Steps
    disclosed : dict of str to ndarray
        By site: the indices of its rows that have left.
    in_sums : dict of str to float
        By site: the numbers in its sums, in rows' worth.
    """

    rounds: Annotated[list[Round], JSON] = field(default_factory=list)
    steps: Annotated[Steps, JSON] = field(default_factory=Steps)
    disclosed: dict[str, Annotated[Array, Naturals(None)]] = field(default_factory=dict)
    in_sums: dict[str, float] = field(default_factory=dict)

    @property
    def latest(self) -> Round:
        return self.rounds[-1]

    def renamed(self, new_name: Callable[[str], str]) -> "History":
        """See `Round.renamed`."""
        return replace(
            self, rounds=[record.renamed(new_name) for record in self.rounds]
        )

    def count_rows(self, node: str, site: str, ids: Array, n_sent: int) -> None:
        """Book a reply's rows. Each of a site's own is disclosed only once."""
        traffic = self.latest.traffic_of(node)
        traffic.rows_sent += n_sent
        if len(ids):
            before = self.disclosed.get(site, ids[:0])
            self.disclosed[site] = np.union1d(before, ids)
            traffic.rows_disclosed += len(self.disclosed[site]) - len(before)

    def fill(self, report: Report, name_of: Callable[[str], str]) -> None:
        """Add the counts and the rounds' scores to a report."""
        per_site = defaultdict(SiteReport, report.per_site)
        for number, record in enumerate(self.renamed(name_of).rounds, start=1):
            entry = RoundReport(
                round=number,
                stage=record.phase,
                **record.figures,
                metrics=record.metrics,
                failed_sites=dict(sorted(record.failures.items())),
                per_site=record.traffic,
            )
            for site, traffic in record.traffic.items():
                for total in (entry, per_site[site], report):
                    total._add(traffic)
            report.per_round.append(entry)
            report.failed_sites |= entry.failed_sites
        report.rounds = len(self.rounds)
        report.per_site = dict(sorted(per_site.items()))
