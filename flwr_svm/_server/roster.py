"""Who takes part. A site is known by its name; its node may change."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from .._methods.base import Federation
from .._preprocessing.class_spellings import common_classes, statistics_like
from .._preprocessing.preprocessor import read_preprocessor, write_preprocessor
from .._preprocessing.sparse_scaler import SparseScaler
from .._preprocessing.statistics import DataStatistics
from .._preprocessing.summary import Summary, agree, majority, odd_sites, preprocessed
from .._protocol.message import Message, compose, nest, section
from .._utils.typing import Array
from .introduction import Introduction

# A site that fails this many requests in a row no longer holds up the run. If it is
# silent, each request costs a whole timeout, so it is then asked only now and again.
PATIENCE = 3
RETRY_EVERY = 5
NO_REPLY = "no reply"


class ChangedDataError(ValueError):
    """A site's rows are not those that it had at set-up."""

    def __init__(self, site: str) -> None:
        super().__init__(
            f"Site {site!r} has other data than before, but a site's rows and their "
            "order must stay the same during a run, and no other site may have its "
            "name. Restore the data, or rename one site."
        )


class Roster:
    """The sites of a run, their nodes, and their failures."""

    def __init__(self, sizes_are_secret: bool, is_masked: bool) -> None:
        self.sites, self.sizes_are_secret = Federation(is_masked), sizes_are_secret
        self.keyless: set[str] = set()  # nodes that must introduce themselves again
        self._form: str | None = None  # that of most sites, once they have been heard
        self._classes: Array | None = None  # if tables spell their labels differently
        self._odd: dict[str, tuple[Summary | None, str]] = {}  # left out by `vote`
        self.latecomers: list[str] = []  # the preprocessing was fitted without them
        self.introductions: dict[str, Introduction] = {}
        self.nodes: dict[str, str] = {}  # admitted site -> its present node
        self.names: dict[str, str] = {}  # node -> the name that it gave
        self._failures: dict[str, list[str]] = {}  # node -> reasons since last heard

    def name_of(self, node: str) -> str:
        return self.names.get(node, f"node {node}")

    def is_admitted(self, node: str) -> bool:
        return self.nodes.get(self.name_of(node)) == node and node not in self.keyless

    def admit(
        self,
        newcomers: Mapping[str, Introduction],
        alive: Collection[str],
        connected: Collection[str],
    ) -> dict[str, str]:
        """Admit nodes that introduced themselves; return why any were turned away.

        `alive` are the nodes that answered this round.
        """
        for name, count in Counter(map(self.name_of, alive)).items():
            if count > 1:
                raise ValueError(
                    f"{count} nodes call themselves {name!r}, but each site needs a "
                    "name of its own. Give them different `site` values."
                )
        refused = {}
        for node, introduction in newcomers.items():
            name, statistics = self.name_of(node), introduction.statistics
            if objection := self._objection(name, introduction):
                refused[node] = objection
                continue
            if self.sites.is_masked and getattr(introduction.key, "site", None) != name:
                refused[node] = "it gave no key in its own name"
                continue
            earlier = self.introductions.get(name)
            if earlier and not introduction.has_data_of(earlier):
                raise ChangedDataError(name)
            try:
                statistics = self._as_trained(name, introduction)
            except ValueError as error:
                refused[node] = str(error)
                continue
            by = self.sites.preprocessor
            if by and by.imputes and statistics.n_rows and not earlier:
                self.latecomers.append(name)
            # A node that left without giving its name is taken for this one's past.
            lost = [
                n for n in self._failures if n not in self.names and n not in connected
            ]
            if lost and not earlier and node not in self._failures:
                self.names[lost[0]] = name
            self._failures = {
                n: why for n, why in self._failures.items() if self.name_of(n) != name
            }
            self.nodes[name] = node
            self.keyless.discard(node)
            if not introduction.is_validator:
                self.sites.enter(name, statistics)
            self.introductions[name] = introduction
        return refused

    def vote(self) -> dict[str, str]:
        """Leave out the sites whose data differ from most; return why, by node.

        Raises if there is no telling which sites are at fault.
        """
        sites = self.introductions
        tables = [it.statistics.classes for it in sites.values() if it.summary]
        self._classes = common_classes(tables)
        forms = {name: it for name in sites if (it := self._form_of(sites[name]))}
        self._form = majority(list(forms.values()))
        if forms and self._form is None:
            examples = {form: name for name, form in sorted(forms.items())}
            raise ValueError(
                "Every site must have the same columns and type of label, but "
                + " while ".join(f"{name!r} has {it}" for it, name in examples.items())
                + ". Prepare the sites' data in the same way."
            )
        odd = odd_sites({name: it.summary for name, it in sites.items() if it.summary})
        self._odd |= {name: (sites[name].summary, why) for name, why in odd.items()}
        refused = {}
        for name in list(sites):
            if objection := self._objection(name, sites[name]):
                refused[self.nodes.pop(name)] = objection
                if not sites.pop(name).is_validator:
                    self.sites.remove(name)
        for name, site in sites.items() if self._classes is not None else ():
            if not site.is_validator:
                self.sites.enter(name, statistics_like(site.statistics, self._classes))
        self.note((), refused)
        return refused

    def agree_on_columns(self, preprocess: bool) -> None:
        """Fix the order of named columns and, if wanted, their preprocessing."""
        summaries = {
            n: it.summary for n, it in self.introductions.items() if it.summary
        }
        sites = [it for it in self.introductions.values() if it.statistics.n_rows]
        if any(it.is_open_ended or (it.is_wide and preprocess) for it in sites):
            self.sites.preprocessor = SparseScaler.fitted(
                [it.numbered for it in sites], preprocess
            )
        elif summaries:
            sizes = {
                name: self.sites.site_statistics[name].n_rows for name in summaries
            }
            classes = () if self._classes is None else tuple(self._classes.tolist())
            agreed = agree(summaries, sizes, preprocess)
            self.sites.preprocessor = replace(agreed, classes=classes)
        self._count_as_trained()

    def _count_as_trained(self) -> None:
        for name, introduction in self.introductions.items():
            if not introduction.is_validator:
                self.sites.enter(name, self._as_trained(name, introduction))

    def _as_trained(self, name: str, introduction: Introduction) -> DataStatistics:
        statistics, summary = introduction.statistics, introduction.summary
        if isinstance(self.sites.preprocessor, SparseScaler) and statistics.n_rows:
            return self.sites.preprocessor.statistics_after(introduction.numbered)
        if self.sites.preprocessor and summary and not self.sites.is_masked:
            statistics = statistics_like(statistics, self._classes)
            return preprocessed(name, statistics, summary, self.sites.preprocessor)
        return statistics

    def note(self, heard: Collection[str], failures: Mapping[str, str]) -> None:
        """Record how a round's requests ended, by node."""
        for node, reason in failures.items():
            if self.nodes.get(self.name_of(node), node) == node:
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

    @property
    def validators(self) -> set[str]:
        return {site for site, it in self.introductions.items() if it.is_validator}

    @property
    def awaited_trainers(self) -> set[str]:
        """The sites, by name, whose sums or rows a step should wait for."""
        return set(map(self.name_of, self.awaited)) - self.validators

    @property
    def resting(self) -> dict[str, str]:
        """The silent nodes that are not to be asked now, each with its last failure."""
        return {
            node: why[-1]
            for node, why in self._failures.items()
            if why[-1].startswith(NO_REPLY)
            and len(why) >= PATIENCE
            and len(why) % RETRY_EVERY
        }

    def missing_text(self) -> str:
        missing = self.missing.items()
        return "".join(f"\nSite {site!r} failed: {reason}" for site, reason in missing)

    @property
    def unreturned(self) -> list[str]:
        """The sites of a resumed run that have not been heard since."""
        return [site for site, node in self.nodes.items() if node == f"former {site}"]

    def former_node(self, site: str) -> str:
        """Return a stand-in for the node that a site had in an earlier run."""
        node = f"former {site}"
        self.names[node] = site
        return node

    def state(self) -> Message:
        state = compose(sites=list(self.introductions), latecomers=self.latecomers)
        for index, introduction in enumerate(self.introductions.values()):
            state |= nest(str(index), introduction.to_message())
        return state | write_preprocessor(self.sites.preprocessor)

    def restore(self, state: Message) -> None:
        self.sites.preprocessor = read_preprocessor(state)
        if self.sites.preprocessor and self.sites.preprocessor.classes:
            self._classes = np.array(self.sites.preprocessor.classes)
        self.latecomers = state["latecomers"].tolist()
        for index, site in enumerate(state["sites"].tolist()):
            saved = section(state, str(index))
            self.introductions[site] = Introduction.from_message(saved)
            self.nodes[site] = self.former_node(site)
        forms = map(self._form_of, self.introductions.values())
        self._form = majority([form for form in forms if form])
        self._count_as_trained()

    def _form_of(self, introduction: Introduction) -> str | None:
        statistics = statistics_like(introduction.statistics, self._classes)
        has_form = statistics.n_rows or (
            self.sizes_are_secret and statistics.n_features
        )
        return replace(introduction, statistics=statistics).form if has_form else None

    def _objection(self, name: str, introduction: Introduction) -> str | None:
        if (form := self._form_of(introduction)) and self._form not in (None, form):
            return (
                f"it has {form}, but the other sites have {self._form}; "
                "give every site the same columns and type of label"
            )
        summary, reason = self._odd.get(name, (None, ""))
        return reason if summary and summary == introduction.summary else None
