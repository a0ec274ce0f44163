"""Who takes part. A site is known by its name; its node may change."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ._census import Census
from ._data.preprocessor import Preprocessor
from ._data.summary import Summary, agree, preprocessed
from ._message import BOOLEANS, Message, take, take_counts, take_text
from ._validation import label_type

# A site that fails this many requests in a row is still asked, but not waited for.
PATIENCE = 3


@dataclass(frozen=True)
class Introduction:
    """A site's reply at set-up."""

    census: Census
    has_test_rows: bool
    has_hook: bool
    n_withheld: int  # classes that it leaves out
    summary: Summary | None  # None if its columns have no names

    @property
    def form(self) -> str:
        """Describe what must be the same at every site that has rows."""
        columns = (
            "named columns" if self.summary else f"{self.census.n_features} features"
        )
        return f"{columns} and {label_type(self.census.classes)} labels"

    @classmethod
    def from_message(cls, message: Message) -> "Introduction":
        census, summary = Census.from_message(message), None
        if "summary" in message and census.n_rows:
            summary = Summary.from_json(take_text(message, "summary"), census.n_rows)
        return cls(
            census,
            bool(take(message, "has_test_rows", BOOLEANS)),
            bool(take(message, "has_hook", BOOLEANS)),
            int(take_counts(message, "n_withheld")),
            summary,
        )


class Roster:
    """The sites of a run, their nodes, and their failures."""

    def __init__(self) -> None:
        self.censuses: dict[str, Census] = {}  # of the rows as they are trained on
        self.preprocessor: Preprocessor | None = None
        self.latecomers: list[str] = []  # sites whose rows it was not fitted on
        self.introductions: dict[str, Introduction] = {}
        self.nodes: dict[str, str] = {}  # admitted site -> its present node
        self.names: dict[str, str] = {}  # node -> the name that it gave
        self._failures: dict[str, list[str]] = {}  # node -> reasons since last heard

    def name_of(self, node: str) -> str:
        return self.names.get(node, f"node {node}")

    def is_admitted(self, node: str) -> bool:
        return self.nodes.get(self.name_of(node)) == node

    def admit(
        self, newcomers: Mapping[str, Introduction], alive: Collection[str]
    ) -> dict[str, str]:
        """Admit nodes that introduced themselves; return why any were turned away.

        `alive` are the nodes that answered this round. Raises if there is no telling
        which of two sites is at fault.
        """
        for name, count in Counter(map(self.name_of, alive)).items():
            if count > 1:
                raise ValueError(
                    f"{count} nodes call themselves {name!r}, but each site needs a "
                    "name of its own. Give them different `site` values."
                )
        form = self._common_form(newcomers)
        refused = {}
        for node, introduction in newcomers.items():
            name, census = self.name_of(node), introduction.census
            if census.n_rows and introduction.form != form:
                refused[node] = (
                    f"it has {introduction.form}, but the other sites have {form}; "
                    "give every site the same columns and type of label"
                )
                continue
            earlier = self.introductions.get(name)
            if earlier and not (
                census.matches(earlier.census)
                and introduction.summary == earlier.summary
            ):
                raise ValueError(
                    f"Site {name!r} came back with other data, but a site's rows must "
                    "stay the same during a run. Start a new run."
                )
            try:
                census = self._as_trained(name, introduction)
            except ValueError as error:
                refused[node] = str(error)
                continue
            if (
                self.preprocessor
                and self.preprocessor.imputes
                and census.n_rows
                and not earlier
            ):
                self.latecomers.append(name)
            self._failures.pop(self.nodes.get(name, node), None)
            self.nodes[name] = node
            self.censuses[name] = census
            self.introductions[name] = introduction
        return refused

    def agree_on_columns(self, preprocess: bool) -> None:
        """Fix the order of named columns and, if wanted, their preprocessing."""
        summaries = {
            n: it.summary for n, it in self.introductions.items() if it.summary
        }
        if summaries:
            sizes = {name: self.censuses[name].n_rows for name in summaries}
            self.preprocessor = agree(summaries, sizes, preprocess)
        for name, introduction in self.introductions.items():
            self.censuses[name] = self._as_trained(name, introduction)

    def _as_trained(self, name: str, introduction: Introduction) -> Census:
        census, summary = introduction.census, introduction.summary
        if self.preprocessor and summary:
            return preprocessed(name, census, summary, self.preprocessor)
        return census

    def note(self, heard: Collection[str], failures: Mapping[str, str]) -> None:
        """Record how a round's requests ended, by node."""
        for node, reason in failures.items():
            if self.is_admitted(node) or self.name_of(node) not in self.nodes:
                self._failures.setdefault(node, []).append(reason)
        for node in set(heard) - set(failures):
            self._failures.pop(node, None)

    @property
    def missing(self) -> dict[str, str]:
        """The sites whose latest request failed, each with the reason."""
        return dict(
            sorted(
                (self.name_of(node), why[-1]) for node, why in self._failures.items()
            )
        )

    @property
    def awaited(self) -> set[str]:
        """The nodes that a run should hear from before it ends."""
        return {
            node
            for node in (*self.nodes.values(), *self._failures)
            if len(self._failures.get(node, ())) < PATIENCE
        }

    def _common_form(self, newcomers: Mapping[str, Introduction]) -> str | None:
        """Return the form of the admitted sites' data, or else of most newcomers'."""
        for introduction in self.introductions.values():
            if introduction.census.n_rows:
                return introduction.form
        forms = {
            self.name_of(node): introduction.form
            for node, introduction in newcomers.items()
            if introduction.census.n_rows
        }
        if not forms:
            return None
        form, count = Counter(forms.values()).most_common(1)[0]
        if 2 * count <= len(forms):
            examples = {form: name for name, form in sorted(forms.items())}
            raise ValueError(
                "Every site must have the same columns and type of label, but "
                + " while ".join(
                    f"{name!r} has {form}" for form, name in examples.items()
                )
                + ". Prepare the sites' data in the same way."
            )
        return form
