"""The server's part in secure aggregation: it only passes the sites' keys around."""

import secrets
from collections import defaultdict

from .._config.study import Study
from .._protocol.message import Message, compose, nest
from .._protocol.spec import Spec
from .._report.fields import MaskingReport
from .._secagg.identity import roster_of
from .._secagg.keys import KeyList, SignedKey
from .aggregator import Aggregator, MaskedAggregator
from .roster import Roster


class Keyring:
    """Chooses the sites of each masked sum."""

    def __init__(self, roster: Roster, study: Study, needs_all: bool) -> None:
        self._roster, self._study, self._needs_all = roster, study, needs_all
        self._own = roster_of(study).fingerprint if study.sites else None
        self._run = secrets.token_hex(16)
        self.request: Message = nest("masks", compose(run=self._run))  # for a key
        self.report: MaskingReport | None = None

    def aggregator(self, spec: Spec, stage: str) -> MaskedAggregator:
        keys = self.key_list()
        before = self.report or MaskingReport(n_sites=len(keys.keys))
        self.report = MaskingReport(
            masked=list(dict.fromkeys([*before.masked, stage])),
            n_sites=min(before.n_sites, len(keys.keys)),
            max_colluding=min(keys.max_colluding, before.max_colluding)
            if self.report
            else keys.max_colluding,
            roster=self._roster.introductions[keys.sites[0]].roster,
        )
        return MaskedAggregator(spec, keys)

    def is_void(self, sums: Aggregator | None) -> bool:
        """Tell whether a masked total can no longer be completed."""
        if not isinstance(sums, MaskedAggregator):
            return False
        keys = self._keys()
        return any(
            keys.get(it.site) != it for it in sums.keys.keys if it.site in sums.lacking
        )

    def key_list(self) -> KeyList:
        """Return the keys for a new request, or raise if masks cannot be had."""
        roster, keys = self._roster, self._keys()
        self._compare_rosters(keys)
        if self._needs_all and (
            absent := {*self._study.sites, *roster.nodes} - set(keys)
        ):
            raise ValueError(
                f"The run stopped without {sorted(absent)}: masked sums need every "
                "site, as totals over two sets of sites would give away their "
                "difference. Start what is absent and run again; a run with a "
                "checkpoint resumes." + roster.missing_text()
            )
        limit = max((key.max_colluding for key in keys.values()), default=1)
        if len(keys) < limit + 2:
            raise ValueError(
                f"Secure aggregation has {len(keys)} site(s), but with max_colluding="
                f"{limit} it needs {limit + 2}, so that two stay honest. Add sites, "
                + "lower max_colluding in every site's policy, " * bool(limit)
                + "or train without masks."
                + roster.missing_text()
            )
        return KeyList(self._run, tuple(keys[site] for site in sorted(keys)), limit)

    def _keys(self) -> dict[str, SignedKey]:
        roster, awaited = self._roster, self._roster.awaited
        return {
            site: key
            for site, node in roster.nodes.items()
            if (key := roster.introductions[site].key) and node in awaited
        }

    def _compare_rosters(self, keys: dict[str, SignedKey]) -> None:
        holders = defaultdict(list)
        for site in sorted(keys):
            holders[self._roster.introductions[site].roster].append(repr(site))
        if self._own:
            holders[self._own].append("the server")
        if len(holders) > 1:
            copies = "; ".join(
                f"{it} at {', '.join(at[:5])}" for it, at in holders.items()
            )
            raise ValueError(
                f"The rosters differ: {copies}. Every copy of the study file must have "
                "the same [sites], test_sites and validators. `flwr-svm check` prints "
                "a site's fingerprint."
            )
