"""The one place where the sites' sums are checked and added up."""

from typing import Any, cast

from .._metrics.base import Scores
from .._protocol.message import MalformedError, Message
from .._protocol.spec import DenseSpec, Spec, add_sums, read_sums
from .._secagg.fixed_point import Integers
from .._secagg.keys import KeyList
from .replies import read_shown_scores


class Aggregator:
    """Holds the sites' answers to one request, until their total is wanted.

    Attributes
    ----------
    sites : set of str
        Those that have answered.
    by_site : dict of str to dict
        Their own sums, if these can be read.
    own_scores : dict of str to dict
        Under masks: by site, the scores that it chose to show, by their source.
    lacking : set of str
        The sites without which there is no total at all.
    keys : KeyList or None
        For each request's header.
    n_sharing : int
        So many sites' noise adds up to one site's worth.
    """

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self.sites: set[str] = set()
        self.by_site: dict[str, dict[str, Any]] = {}
        self.own_scores: dict[str, dict[str, Scores]] = {}
        self.lacking: set[str] = set()
        self.keys: KeyList | None = None
        self.n_sharing = 1

    def wants(self, site: str) -> bool:
        """Tell whether a site is still to be asked."""
        return site not in self.sites

    def add(self, site: str, reply: Message) -> None:
        """Take in a site's sums, or raise `MalformedError` and take none."""
        self.by_site[site] = read_sums(self._spec, reply)
        self.sites.add(site)

    def total(self) -> dict[str, Any]:
        """Add in the order of the sites' names, so that rounding is always the same."""
        parts = [self.by_site[site] for site in sorted(self.sites)]
        return add_sums(self._spec, parts) if parts else {}


class MaskedAggregator(Aggregator):
    """Takes sums under masks, which cancel once every listed site is in."""

    def __init__(self, spec: Spec, keys: KeyList) -> None:
        super().__init__(spec)
        self.keys = keys
        self.lacking = set(keys.sites)
        self.n_sharing = keys.n_honest
        self._total = Integers(cast(DenseSpec, spec))

    def wants(self, site: str) -> bool:
        return site in self.lacking

    def add(self, site: str, reply: Message) -> None:
        if site not in self.lacking:
            raise MalformedError("it was not asked for masked sums")
        own_scores = read_shown_scores(reply)
        self._total.add_message(reply)
        if own_scores:
            self.own_scores[site] = own_scores
        self.lacking.remove(site)
        self.sites.add(site)

    def total(self) -> dict[str, Any]:
        return self._total.decode(len(self.sites))


class Aggregation:
    """Adding up sums that the server can read. `Keyring` does it under masks."""

    run = ""  # the id for which the sites are to offer keys

    def aggregator(self, spec: Spec, phase: str) -> Aggregator:
        """Return what takes the replies to one request."""
        return Aggregator(spec)

    def has_expired(self, aggregator: Aggregator) -> bool:
        """Tell whether a request must be made anew; raise if it cannot be."""
        return False

    def check_sites(self) -> None:
        """Raise ValueError if these sites can give no total."""
