"""The running record from which reports are made."""

import json
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from .._protocol.message import Message, compose, nest, section, take_text
from .._report.report import Report, RoundReport, SiteReport, Traffic
from .._svm.metrics import Confusion
from .._utils.typing import Array


@dataclass
class Page:
    """One round. It is kept by node, since a node may give its name only later."""

    stage: str
    traffic: dict[str, Traffic] = field(default_factory=lambda: defaultdict(Traffic))
    failures: dict[str, str] = field(default_factory=dict)
    figures: dict[str, Any] = field(default_factory=dict)  # fields of `RoundReport`
    confusion: Confusion | None = None
    site_confusions: dict[str, Confusion] = field(default_factory=dict)


class Logbook:
    """Counts what travels, round by round."""

    def __init__(self) -> None:
        self.pages: list[Page] = []
        self.disclosed: dict[str, Array] = defaultdict(lambda: np.empty(0, np.int64))
        # By site: the numbers in its sums, in rows' worth.
        self.in_sums: dict[str, float] = defaultdict(float)

    @property
    def page(self) -> Page:
        return self.pages[-1]

    def count_rows(self, node: str, site: str, ids: Array, n_sent: int) -> None:
        """Book a reply's rows. Each of a site's own is disclosed only once."""
        before = len(self.disclosed[site])
        if len(ids):
            self.disclosed[site] = np.union1d(self.disclosed[site], ids)
        traffic = self.page.traffic[node]
        traffic.rows_disclosed += len(self.disclosed[site]) - before
        traffic.rows_sent += n_sent

    def fill(
        self,
        report: Report,
        name_of: Callable[[str], str],
        sizes: Mapping[str, int] | None,
        unused: Collection[str],
    ) -> Report:
        """Add the counts and scores to a report that has only its verdict."""
        per_site: dict[str, SiteReport] = defaultdict(SiteReport)
        for number, page in enumerate(self.pages, start=1):
            entry = RoundReport(
                round=number,
                stage=page.stage,
                **page.figures,
                metrics=page.confusion.scores() if page.confusion else None,
                failed_sites=dict(
                    sorted((name_of(node), why) for node, why in page.failures.items())
                ),
            )
            for node in sorted(page.traffic, key=name_of):
                site = name_of(node)
                in_round = entry.per_site.setdefault(site, Traffic())
                for total in (in_round, entry, per_site[site], report):
                    total._add(page.traffic[node])
            report.per_round.append(entry)
            report.failed_sites |= entry.failed_sites
        for site, size in (sizes or {}).items():
            per_site[site].n_rows = size
        if self.pages and self.page.confusion:
            report.metrics = self.page.confusion.scores()
            report.confusion = {
                "labels": self.page.confusion.labels.tolist(),
                "counts": self.page.confusion.counts.tolist(),
            }
            for site, confusion in self.page.site_confusions.items():
                per_site[site].metrics = confusion.scores()
        report.rounds = len(self.pages)
        if sizes is not None:
            report.n_rows = sum(n for site, n in sizes.items() if site not in unused)
        report.per_site = dict(sorted(per_site.items()))
        return report

    def state(self, name_of: Callable[[str], str]) -> Message:
        pages = [
            {
                "stage": page.stage,
                "traffic": [(name_of(n), asdict(t)) for n, t in page.traffic.items()],
                "failures": {name_of(n): why for n, why in page.failures.items()},
                "figures": page.figures,
            }
            for page in self.pages
        ]
        state = compose(pages=json.dumps(pages), sites=list(self.disclosed))
        state |= compose(in_sums=json.dumps(self.in_sums))
        for index, ids in enumerate(self.disclosed.values()):
            state[f"ids.{index}"] = ids
        for index, page in enumerate(self.pages):
            if page.confusion:
                state |= nest(f"scores.{index}", page.confusion.to_message())
        return state

    def restore(self, state: Message, node_of: Callable[[str], str]) -> None:
        self.in_sums |= json.loads(str(state.get("in_sums", "{}")))
        for index, site in enumerate(state["sites"].tolist()):
            self.disclosed[site] = state[f"ids.{index}"]
        for index, saved in enumerate(json.loads(take_text(state, "pages"))):
            page = Page(saved["stage"], figures=saved["figures"])
            page.failures = {node_of(s): why for s, why in saved["failures"].items()}
            for site, counts in saved["traffic"]:
                page.traffic[node_of(site)]._add(Traffic(**counts))
            if scores := section(state, f"scores.{index}"):
                page.confusion = Confusion.from_message(scores, scores["labels"])
            self.pages.append(page)
