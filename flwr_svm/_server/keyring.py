"""The server's part in secure aggregation: it only passes the sites' keys around."""

import secrets
from collections import defaultdict

from .._config.study import Study
from .._protocol.spec import Spec
from .._report.fields import MaskingReport
from .._secagg.identity import roster_of
from .._secagg.keys import MIN_HONEST_SITES, KeyList, SignedKey
from .aggregator import Aggregation, Aggregator, MaskedAggregator
from .roster import Roster


class Keyring(Aggregation):
    """Chooses the sites of each masked sum.

    Parameters
    ----------
    roster : Roster
    study : Study
    needs_all : bool
        Whether every sum must be over all sites. Only noise can hide a difference.

    Attributes
    ----------
    report : MaskingReport or None
        The weakest terms under which any sum was masked.
    """

    def __init__(self, roster: Roster, study: Study, needs_all: bool) -> None:
        self.run = secrets.token_hex(16)
        self.report: MaskingReport | None = None
        self._roster = roster
        self._study = study
        self._needs_all = needs_all

    def aggregator(self, spec: Spec, phase: str) -> MaskedAggregator:
        keys = self.key_list()
        before = self.report or MaskingReport(
            n_sites=len(keys.keys), max_colluding=keys.max_colluding
        )
        self.report = MaskingReport(
            masked=list(dict.fromkeys([*before.masked, phase])),
            n_sites=min(before.n_sites, len(keys.keys)),
            max_colluding=min(before.max_colluding, keys.max_colluding),
            roster=self._roster.handshakes[keys.sites[0]].roster,
        )
        return MaskedAggregator(spec, keys)

    def has_expired(self, aggregator: Aggregator) -> bool:
        """A total cannot be completed once a site that it lacks has lost its key."""
        assert aggregator.keys is not None
        present = self._keys()
        wanted = [key for key in aggregator.keys.keys if key.site in aggregator.lacking]
        if all(present.get(key.site) == key for key in wanted):
            return False
        self.check_sites()
        return True

    def check_sites(self) -> None:
        self.key_list()

    def key_list(self) -> KeyList:
        """Return the keys for a new request, or raise if masks cannot be had."""
        roster = self._roster
        keys = self._keys()
        self._compare_rosters(keys)
        absent = {*self._study.sites, *roster.nodes} - set(keys)
        if self._needs_all and absent:
            raise ValueError(
                f"The run stopped without {sorted(absent)}: masked sums need every "
                "site, as totals over two sets of sites would give away their "
                "difference. Start what is absent and run again; a run with a "
                "checkpoint resumes." + roster.missing_text()
            )
        limit = max((key.max_colluding for key in keys.values()), default=1)
        n_needed = limit + MIN_HONEST_SITES
        if len(keys) < n_needed:
            lower = "lower max_colluding in every site's policy, " if limit else ""
            raise ValueError(
                f"Secure aggregation has {len(keys)} site(s), but with max_colluding="
                f"{limit} it needs {n_needed}, so that two stay honest. Add sites, "
                f"{lower}or train without masks.{roster.missing_text()}"
            )
        return KeyList(self.run, tuple(keys[site] for site in sorted(keys)), limit)

    def _keys(self) -> dict[str, SignedKey]:
        roster = self._roster
        awaited = roster.awaited
        return {
            site: key
            for site, key in roster.keys.items()
            if roster.nodes.get(site) in awaited
        }

    def _compare_rosters(self, keys: dict[str, SignedKey]) -> None:
        holders = defaultdict(list)
        for site in sorted(keys):
            holders[self._roster.handshakes[site].roster].append(repr(site))
        if self._study.sites:
            holders[roster_of(self._study).fingerprint].append("the server")
        if len(holders) > 1:
            copies = "; ".join(
                f"{fingerprint} at {', '.join(names[:5])}"
                for fingerprint, names in holders.items()
            )
            raise ValueError(
                f"The rosters differ: {copies}. Every copy of the study file must have "
                "the same [sites], test_sites and validators. `flwr-svm check` prints "
                "a site's fingerprint."
            )
