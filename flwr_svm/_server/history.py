"""The running record from which reports are made."""

import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from .._metrics.confusion import Confusion
from .._protocol.message import Message, compose, section, take_text
from .._report.fields import Metrics, RoundReport, SiteReport, Traffic
from .._report.report import Report
from .._utils.typing import Array


@dataclass
class Round:
    """One round. It is kept by node, since a node may give its name only later."""

    stage: str
    traffic: dict[str, Traffic] = field(default_factory=lambda: defaultdict(Traffic))
    failures: dict[str, str] = field(default_factory=dict)
    figures: dict[str, Any] = field(default_factory=dict)  # fields of `RoundReport`
    metrics: Metrics | None = None


class History:
    """Counts what travels, round by round."""

    def __init__(self) -> None:
        self.rounds: list[Round] = []
        self.disclosed: dict[str, Array] = defaultdict(lambda: np.empty(0, np.int64))
        # By site: the numbers in its sums, in rows' worth.
        self.in_sums: dict[str, float] = defaultdict(float)

    @property
    def latest(self) -> Round:
        return self.rounds[-1]

    def count_rows(self, node: str, site: str, ids: Array, n_sent: int) -> None:
        """Book a reply's rows. Each of a site's own is disclosed only once."""
        before = len(self.disclosed[site])
        if len(ids):
            self.disclosed[site] = np.union1d(self.disclosed[site], ids)
        traffic = self.latest.traffic[node]
        traffic.rows_disclosed += len(self.disclosed[site]) - before
        traffic.rows_sent += n_sent

    def fill(self, report: Report, name_of: Callable[[str], str]) -> None:
        """Add the counts and the rounds' scores to a report."""
        per_site = defaultdict(SiteReport, report.per_site)
        for number, record in enumerate(self.rounds, start=1):
            entry = RoundReport(
                round=number,
                stage=record.stage,
                **record.figures,
                metrics=record.metrics,
                failed_sites=dict(
                    sorted(
                        (name_of(node), why) for node, why in record.failures.items()
                    )
                ),
            )
            for node in sorted(record.traffic, key=name_of):
                site = name_of(node)
                in_round = entry.per_site.setdefault(site, Traffic())
                for total in (in_round, entry, per_site[site], report):
                    total._add(record.traffic[node])
            report.per_round.append(entry)
            report.failed_sites |= entry.failed_sites
        report.rounds = len(self.rounds)
        report.per_site = dict(sorted(per_site.items()))

    def state(self, name_of: Callable[[str], str]) -> Message:
        rounds = [
            {
                "stage": record.stage,
                "traffic": [(name_of(n), asdict(t)) for n, t in record.traffic.items()],
                "failures": {name_of(n): why for n, why in record.failures.items()},
                "figures": record.figures,
                "metrics": record.metrics,
            }
            for record in self.rounds
        ]
        state = compose(pages=json.dumps(rounds), sites=list(self.disclosed))
        state |= compose(in_sums=json.dumps(self.in_sums))
        for index, ids in enumerate(self.disclosed.values()):
            state[f"ids.{index}"] = ids
        return state

    def restore(self, state: Message, node_of: Callable[[str], str]) -> None:
        self.in_sums |= json.loads(str(state.get("in_sums", "{}")))
        for index, site in enumerate(state["sites"].tolist()):
            self.disclosed[site] = state[f"ids.{index}"]
        for index, saved in enumerate(json.loads(take_text(state, "pages"))):
            record = Round(saved["stage"], figures=saved["figures"])
            record.failures = {node_of(s): why for s, why in saved["failures"].items()}
            for site, counts in saved["traffic"]:
                record.traffic[node_of(site)]._add(Traffic(**counts))
            record.metrics = saved.get("metrics")
            if scores := section(state, f"scores.{index}"):  # as format 1 has them
                record.metrics = Confusion.from_message(
                    scores, scores["labels"]
                ).scores()
            self.rounds.append(record)
