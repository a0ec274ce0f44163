"""Scoring each round's model, and handing the last one to the sites."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

from .._data.eval_set import EvalSets, check_eval_set
from .._data.preprocessor import to_features
from .._model.model import Model, model_to_message
from .._protocol.message import Message, compose
from .._protocol.reply import Reply
from .._svm.metrics import Confusion
from .._utils.labels import Labels, label_type
from .._utils.typing import Array
from .exchange import Exchange
from .logbook import Logbook
from .roster import Roster


class Scorer:
    """Uses the server's test rows if there are any, and the sites' besides."""

    def __init__(
        self, eval_set: Any, roster: Roster, logbook: Logbook, exchange: Exchange
    ) -> None:
        pairs = eval_set if isinstance(eval_set, EvalSets) else [eval_set]
        self._eval_sets = list(filter(None, map(check_eval_set, pairs)))
        self._roster, self._logbook, self._exchange = roster, logbook, exchange
        self.test_rows: dict[str, tuple[Array, Labels]] = {}  # by source
        self._examiners: set[str] = set()  # the nodes that were asked for scores
        self.is_current = False  # whether the sites have scored the latest model

    def prepare(self, classes: Array, n_features: int, are_public: bool) -> None:
        """Check the test rows against the model to come, before any row travels."""
        for number, (X, y) in enumerate(self._eval_sets, start=1):
            if are_public:  # Match the labels to the listed classes, as the sites do.
                from .._data.cells import label_codes

                if ((codes := label_codes(y.classes, classes)) >= 0).all():
                    y = Labels(codes[y.codes], classes)
            if label_type(y.classes) != label_type(classes):
                raise ValueError(
                    f"The test rows have {label_type(y.classes)} labels, but the sites "
                    f"have {label_type(classes)} ones. Label both in the same way."
                )
            name = (
                "the test rows" if len(self._eval_sets) == 1 else f"test file {number}"
            )
            features = to_features(X, self._roster.preprocessor, n_features, "eval_set")
            self.test_rows[name] = features, y

    def score(self, model: Model) -> None:
        page = self._logbook.page
        if self.is_current:
            previous = self._logbook.pages[-2]
            page.confusion = previous.confusion
            page.site_confusions = previous.site_confusions
        elif self.test_rows:
            machine = model._machine
            page.confusion = Confusion.total(
                [
                    Confusion.of(y, Labels(machine.predict_codes(X), model.classes_))
                    for X, y in self.test_rows.values()
                ]
            )

    def requests(
        self,
        model: Model,
        nodes: Collection[str],
        sample: Collection[str],
        is_final: bool,
    ) -> dict[str, list[Array]]:
        """Ask `sample` to score a new model, and give the last to all who keep it."""
        requests, content = {}, model_to_message(model)
        self._examiners = set()
        for site, node in self._roster.nodes.items():
            wishes = self._roster.introductions[site]
            score = wishes.has_test_rows and node in sample and not self.is_current
            keep = wishes.keeps_model and is_final
            if (score or keep) and node in nodes:
                requests[node] = content | compose(score=score, keep=keep)
                self._examiners |= {node} if score else set()
        return self._exchange.send(requests, nodes)

    def receive(
        self,
        replies: Iterable[Reply],
        why_silent: Callable[[str], str],
        classes: Array,
        accept_failures: bool,
    ) -> Confusion | None:
        """Add up the sites' confusion counts, and return the sum."""

        def read(node: str, reply: Message) -> Confusion | None:
            is_asked = node in self._examiners
            return Confusion.from_message(reply, classes) if is_asked else None

        parts = {
            self._roster.name_of(node): part
            for node, part in self._exchange.read(replies, why_silent, read).items()
            if part is not None
        }
        if not parts or (len(parts) < len(self._examiners) and not accept_failures):
            return None
        page, total = self._logbook.page, Confusion.total(list(parts.values()))
        page.site_confusions, self.is_current = parts, True
        if not self._eval_sets:
            page.confusion = total
        return total
