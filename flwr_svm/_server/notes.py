"""What the report says of the data that left the sites, or that they withheld."""

from collections.abc import Mapping

from .._federation.handshake import Handshake
from .._federation.sites import Sites

LOST_STEP = (
    "A step was paid for but lost, since a site left or the run was resumed. The later "
    "steps shared what was left, so epsilon is as asked, and the model is noisier."
)
_WITHHELD = {
    "n_withheld": "classes",
    "n_rare_values": "categories and columns, as if they were missing,",
    "n_rare_test_classes": "from the scores the classes of test rows",
}


def withholding_notes(handshakes: Mapping[str, Handshake]) -> list[str]:
    """Name the sites that left out what they have too few rows of."""
    notes = []
    for key, what in _WITHHELD.items():
        counts = {site: getattr(handshakes[site], key) for site in sorted(handshakes)}
        sites = [f"{site} ({count})" for site, count in counts.items() if count]
        if sites:
            notes.append(
                f"Sites withheld {what} of which they have fewer than "
                f"min_class_rows rows: {', '.join(sites)}."
            )
    return notes


def exposure_notes(
    sites: Sites, n_sent: Mapping[str, int], when: str = ""
) -> list[str]:
    """Name the sites whose sums, `n_sent` numbers each, could determine their rows."""
    if not n_sent:
        return []
    n_features = sites.total.n_features
    if sites.summed:
        if sites.summed.n_rows * n_features >= max(n_sent.values()):
            return []
        return [
            f"Rows could be reconstructed from the totals{when}, which hold more "
            "numbers than all the tables together. Masks do not prevent that; "
            "method='private' does."
        ]
    exposed = [
        site
        for site in sorted(n_sent)
        if 0 < sites.statistics[site].n_rows * n_features < n_sent[site]
    ]
    if not exposed:
        return []
    return [
        f"Rows could be reconstructed at {len(exposed)} small site(s), which sent more "
        f"numbers{when} than their tables hold: {', '.join(exposed)}."
    ]
