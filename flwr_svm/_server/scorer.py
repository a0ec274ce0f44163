"""Scoring each round's model, and handing the last one to the sites."""

from collections.abc import Callable, Collection, Iterable
from functools import partial

from .._model.model import Model, model_to_message
from .._protocol.aggregator import Aggregator
from .._protocol.layout import Counts, Keyed
from .._protocol.message import Message, compose
from .._svm.metrics import Confusion
from .._svm.tasks import task_of
from .._utils.typing import Array
from .envelope import Envelope
from .exchange import Exchange
from .stages.base import Run


class Scorer:
    """Uses the server's test rows if there are any, and the sites' besides."""

    def __init__(self, run: Run, exchange: Exchange) -> None:
        self._run, self._exchange = run, exchange
        self._examiners: set[str] = set()  # the nodes that were asked for scores
        self._masked: Aggregator | None = None
        self.notes: list[str] = []
        self._scored: object = None  # the latest model that the sites have scored

    def score(self) -> None:
        run, record = self._run, self._run.history.latest
        if run.machine and run.machine is self._scored:
            previous = run.history.rounds[-2]
            record.confusion = previous.confusion
            record.site_confusions = previous.site_confusions
        elif run.machine and run.test_rows:
            score = partial(task_of(run.params).score, run.machine)
            record.confusion = Confusion.total(
                [score(*it) for it in run.test_rows.values()]
            )

    def requests(
        self,
        model: Model,
        nodes: Collection[str],
        sample: Collection[str],
        is_final: bool,
    ) -> dict[str, list[Array]]:
        """Ask `sample` to score a new model, and give the last to all who keep it."""
        requests, content = {}, model_to_message(model) | compose(purpose="scores")
        roster, is_new = self._run.roster, self._run.machine is not self._scored
        self._examiners, self._masked = set(), None
        content |= self._run.preamble
        if self._run.keyring and is_new and sample and self._can_mask():
            classes = self._run.study.listed_classes
            assert classes is not None
            layout = {"confusion": Counts((len(classes) + 1, len(classes)))}
            self._masked = self._run.aggregator(layout, "scores")
            content |= (
                compose(listed=classes, score=True, keep=is_final)
                | self._masked.request
            )
            self._examiners = set(roster.nodes.values())
            return self._exchange.send(dict.fromkeys(self._examiners, content), nodes)
        for site, node in roster.nodes.items():
            score = (
                roster.introductions[site].has_test_rows and node in sample and is_new
            )
            keep = roster.introductions[site].keeps_model and is_final
            if (score or keep) and node in nodes:
                requests[node] = content | compose(score=score, keep=keep)
                self._examiners |= {node} if score else set()
        return self._exchange.send(requests, nodes)

    def _can_mask(self) -> bool:
        run = self._run
        assert run.keyring is not None
        n_sites = len({*run.study.test_sites, *run.study.validators})
        if run.options.privacy or not n_sites:
            return False
        return n_sites >= run.keyring.key_list().max_colluding + 2

    def receive(
        self,
        replies: Iterable[Envelope],
        why_silent: Callable[[str], str],
        classes: Array,
    ) -> Confusion | None:
        """Return the total of the sites' confusion counts."""
        run, parse = self._run, partial(Confusion.from_message, classes=classes)
        sums = self._masked or Aggregator({"scores": Keyed(parse, Confusion.total)})

        def read(node: str, reply: Message) -> None:
            if node in self._examiners:
                sums.add(run.roster.name_of(node), reply)

        self._exchange.read(replies, why_silent, read)
        if self._masked:
            if sums.lacking:
                return None
            listed = run.study.listed_classes
            assert listed is not None
            masked = Confusion(listed, sums.total()["confusion"][:-1])
            self._scored = run.machine
            if not run.test_rows:
                run.history.latest.confusion = masked
            return masked
        is_partial = len(sums.parts) < len(self._examiners)
        if not sums.parts or (is_partial and not run.accept_failures):
            return None
        record, self._scored = run.history.latest, run.machine
        record.site_confusions = {site: it["scores"] for site, it in sums.parts.items()}
        total: Confusion = sums.total()["scores"]
        record.confusion = record.confusion if run.test_rows else total
        return total
