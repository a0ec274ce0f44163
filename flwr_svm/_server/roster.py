"""Who takes part. A site is known by its name; its node may change."""

import secrets
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Annotated

from .._federation.handshake import Handshake
from .._federation.sites import Sites
from .._preprocessing.preprocessor import Preprocessor
from .._preprocessing.statistics import DataStatistics
from .._preprocessing.summary import Summary
from .._protocol.codec import INLINE
from .._secagg.keys import SignedKey
from .agreement import Agreement, summaries_of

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


@dataclass(frozen=True)
class SavedRoster:
    """The part of a `Roster` that outlives its nodes."""

    handshakes: dict[str, Handshake]
    latecomers: list[str]
    preprocessor: Annotated[Preprocessor | None, INLINE]
    summed: DataStatistics | None
    tag_salt: str = ""


class Roster:
    """The sites of a run, their nodes, and their failures.

    Parameters
    ----------
    sizes_are_secret : bool
        See `Sites`.
    needs_keys : bool
        Whether a site must offer a key for masks.

    Attributes
    ----------
    sites : Sites
    handshakes : dict of str to Handshake
    keys : dict of str to SignedKey
    nodes : dict of str to str
        The present node of each admitted site.
    names : dict of str to str
        The name that each node gave.
    validators : set of str
        The sites that have nothing but test rows.
    latecomers : list of str
        The sites without which the preprocessing was fitted.
    keyless : set of str
        The nodes that have lost their key, and must shake hands again.
    n_admissions : int
        The number of handshakes accepted, a returning site's included.
    tag_salt : str
        For the tags of the sites' data. It outlives a resume, and no other run has it.
    """

    def __init__(self, sizes_are_secret: bool, needs_keys: bool) -> None:
        self.sites = Sites(sizes_are_secret)
        self.handshakes: dict[str, Handshake] = {}
        self.keys: dict[str, SignedKey] = {}
        self.nodes: dict[str, str] = {}
        self.names: dict[str, str] = {}
        self.validators: set[str] = set()
        self.latecomers: list[str] = []
        self.keyless: set[str] = set()
        self.n_admissions = 0
        self.tag_salt = secrets.token_hex(16) if needs_keys else ""
        self._needs_keys = needs_keys
        self._agreement = Agreement(self.sites)
        self._failures: dict[str, list[str]] = {}  # by node: reasons since last heard

    def name_of(self, node: str) -> str:
        return self.names.get(node, f"node {node}")

    def is_admitted(self, node: str) -> bool:
        return self.nodes.get(self.name_of(node)) == node and node not in self.keyless

    def admit(
        self,
        newcomers: Mapping[str, Handshake],
        alive: Collection[str],
        connected: Collection[str],
    ) -> dict[str, str]:
        """Admit the nodes that shook hands.

        Parameters
        ----------
        newcomers : mapping of str to Handshake
            By node.
        alive : collection of str
            The nodes that answered this round.
        connected : collection of str

        Returns
        -------
        refused : dict of str to str
            Why each of the others was turned away.
        """
        for name, count in Counter(map(self.name_of, alive)).items():
            if count > 1:
                raise ValueError(
                    f"{count} nodes call themselves {name!r}, but each site needs a "
                    "name of its own. Give them different `site` values."
                )
        refused = {}
        for node, handshake in newcomers.items():
            objection = self._admit(node, handshake, connected)
            if objection:
                refused[node] = objection
        return refused

    def vote(self) -> dict[str, str]:
        """Leave out the sites whose data differ from most; return why, by node."""
        refused = {}
        for site, objection in self._agreement.vote(self.handshakes).items():
            refused[self.nodes.pop(site)] = objection
            del self.handshakes[site]
            if site not in self.validators:
                self.sites.remove(site)
        self._enter_all()
        self.note((), refused)
        return refused

    def agree_on_columns(self, preprocess: bool) -> None:
        """Fix the order of named columns and, if wanted, their preprocessing."""
        self.sites.preprocessor = self._agreement.preprocessor(
            self.handshakes, preprocess
        )
        self._enter_all()

    def note(self, heard: Collection[str], failures: Mapping[str, str]) -> None:
        """Record how a round's requests ended, by node."""
        for node, reason in failures.items():
            if self.nodes.get(self.name_of(node), node) == node:
                self._failures.setdefault(node, []).append(reason)
        # Why a site's new node failed says more than the silence of its old one.
        for node, reason in failures.items():
            earlier = self.nodes.get(self.name_of(node), node)
            if earlier in failures and not reason.startswith(NO_REPLY):
                self._failures[earlier][-1] = reason
        for node in set(heard) - set(failures):
            self._failures.pop(node, None)

    @property
    def summaries(self) -> dict[str, Summary]:
        """The summary of each site whose columns have names."""
        return summaries_of(self.handshakes)

    @property
    def min_class_rows(self) -> int:
        """That of the strictest site, and so the smallest count in the report."""
        return max(handshake.min_class_rows for handshake in self.handshakes.values())

    @property
    def n_hooked(self) -> int:
        """The number of sites that have a `dp_hook`."""
        return sum(handshake.has_hook for handshake in self.handshakes.values())

    @property
    def missing(self) -> dict[str, str]:
        """The sites whose latest request failed, each with the reason."""
        latest = [(self.name_of(node), why[-1]) for node, why in self._failures.items()]
        return dict(sorted(latest))

    def missing_text(self) -> str:
        """Return a line about each missing site, to end a message."""
        missing = self.missing.items()
        return "".join(f"\nSite {site!r} failed: {reason}" for site, reason in missing)

    @property
    def awaited(self) -> set[str]:
        """The nodes that a run should hear from before it ends."""
        nodes = {*self.nodes.values(), *self._failures}
        return {node for node in nodes if len(self._failures.get(node, ())) < PATIENCE}

    @property
    def awaited_trainers(self) -> set[str]:
        """The sites, by name, whose sums or rows a step should wait for."""
        return set(map(self.name_of, self.awaited)) - self.validators

    @property
    def resting(self) -> dict[str, str]:
        """The silent nodes that are not to be asked now, each with its last failure."""
        return {
            node: reasons[-1]
            for node, reasons in self._failures.items()
            if reasons[-1].startswith(NO_REPLY)
            and len(reasons) >= PATIENCE
            and len(reasons) % RETRY_EVERY
        }

    @property
    def unreturned(self) -> list[str]:
        """The sites of a resumed run that have not been heard since."""
        return [site for site, node in self.nodes.items() if node == f"former {site}"]

    def former_node(self, site: str) -> str:
        """Return a name for the node that a site had in an earlier run."""
        node = f"former {site}"
        self.names[node] = site
        return node

    def saved(self) -> SavedRoster:
        """Return its part of a checkpoint. Keys are for one run only."""
        handshakes = {
            site: replace(handshake, key="")
            for site, handshake in self.handshakes.items()
        }
        return SavedRoster(
            handshakes,
            self.latecomers,
            self.sites.preprocessor,
            self.sites.summed,
            self.tag_salt,
        )

    def restore(self, saved: SavedRoster) -> None:
        """Undo `saved`. Each site is awaited, and must shake hands from a new node."""
        self.handshakes = saved.handshakes
        self.latecomers = saved.latecomers
        self.tag_salt = saved.tag_salt
        self.sites.preprocessor = saved.preprocessor
        self.sites.summed = saved.summed
        self.nodes = {site: self.former_node(site) for site in self.handshakes}
        self._agreement.restore(self.handshakes)
        self._enter_all()

    def _admit(
        self, node: str, handshake: Handshake, connected: Collection[str]
    ) -> str | None:
        """Admit one node, or return the objection."""
        site = self.name_of(node)
        objection = self._agreement.objection(site, handshake)
        if objection:
            return objection
        key = SignedKey.parse(handshake.key) if handshake.key else None
        if self._needs_keys and (key is None or key.site != site):
            return "it gave no key in its own name"
        earlier = self.handshakes.get(site)
        if earlier and not handshake.has_data_of(earlier):
            raise ChangedDataError(site)
        try:
            statistics = self._enter(site, handshake)
        except ValueError as error:
            return str(error)
        preprocessor = self.sites.preprocessor
        if not earlier and statistics.n_rows and preprocessor and preprocessor.imputes:
            self.latecomers.append(site)
        if not earlier and node not in self._failures:
            self._claim_lost_node(site, connected)
        self._failures = {
            other: reasons
            for other, reasons in self._failures.items()
            if self.name_of(other) != site
        }
        self.handshakes[site] = handshake
        self.nodes[site] = node
        self.keyless.discard(node)
        self.n_admissions += 1
        if key:
            self.keys[site] = key
        return None

    def _claim_lost_node(self, site: str, connected: Collection[str]) -> None:
        """Assume that a new site is a restart of a node that left without a name.

        Otherwise the report would list that node as one more missing site.
        """
        for node in self._failures:
            if node not in self.names and node not in connected:
                self.names[node] = site
                return

    def _enter(self, site: str, handshake: Handshake) -> DataStatistics:
        statistics = self._agreement.as_trained(site, handshake)
        if handshake.is_validator:
            self.validators.add(site)
        else:
            self.validators.discard(site)
            self.sites.enter(site, statistics)
        self.sites.withholding_histograms.discard(site)
        if handshake.withholds_histograms:
            self.sites.withholding_histograms.add(site)
        return statistics

    def _enter_all(self) -> None:
        for site, handshake in self.handshakes.items():
            self._enter(site, handshake)
