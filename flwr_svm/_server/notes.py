"""What the report says of the data that the sites withheld, and of lost steps."""

from collections.abc import Mapping

from .._federation.handshake import Handshake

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
