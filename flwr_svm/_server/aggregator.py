"""The one place where the sites' sums are checked and added up."""

from typing import Any, cast

from .._protocol.message import MalformedError, Message, compose, nest
from .._protocol.spec import DenseSpec, Spec, layout_to_json, read_sums
from .._secagg.fixed_point import Integers
from .._secagg.keys import KeyList


class Aggregator:
    """Holds the sites' answers to one request, until their total is wanted."""

    n_sharing = 1  # so many sites' noise adds up to one site's worth

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self.request: Message = {}  # what each site's request must carry besides
        self.parts: dict[str, dict[str, Any]] = {}  # by site

    def wants(self, site: str) -> bool:
        return site not in self.parts

    @property
    def lacking(self) -> set[str]:
        """The sites without which there is no total at all."""
        return set()

    def add(self, site: str, reply: Message) -> None:
        """Take in a site's sums, or raise `MalformedError` and take none."""
        self.parts[site] = read_sums(self._spec, reply)

    def total(self) -> dict[str, Any]:
        """Add in the order of the sites' names, so that rounding is always the same."""
        parts = [self.parts[site] for site in sorted(self.parts)]
        return {
            name: it.add([part[name] for part in parts])
            for name, it in self._spec.items()
            if parts
        }


class MaskedAggregator(Aggregator):
    """Asks for the sums under masks, which cancel once every listed site is in."""

    def __init__(self, spec: Spec, keys: KeyList) -> None:
        super().__init__(spec)
        self.keys, self.n_sharing = keys, keys.n_honest
        listed = keys.to_message() | compose(spec=layout_to_json(spec))
        self.request, self._lacking = nest("masks", listed), set(keys.sites)
        self._total = Integers(cast(DenseSpec, spec))

    def wants(self, site: str) -> bool:
        return site in self._lacking

    @property
    def lacking(self) -> set[str]:
        return self._lacking

    def add(self, site: str, reply: Message) -> None:
        if site not in self._lacking:
            raise MalformedError("it was not asked for masked sums")
        self._total.add_message(reply)
        self._lacking.remove(site)
        self.parts[site] = {}

    def total(self) -> dict[str, Any]:
        return self._total.decode(len(self.keys.keys))
