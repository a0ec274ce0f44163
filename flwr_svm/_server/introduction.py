"""What a site says of itself at set-up."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np

from .._preprocessing.preprocessor import Feature, Preprocessor
from .._preprocessing.statistics import DataStatistics
from .._preprocessing.summary import Summary, preprocessed
from .._preprocessing.table import MAX_NOTES
from .._protocol.message import (
    BOOLEANS,
    INTEGERS,
    TEXT,
    Message,
    compose,
    take,
    take_text,
)
from .._secagg.keys import SignedKey
from .._utils.labels import LONG_LABEL, label_type
from .envelope import one_line


@dataclass(frozen=True)
class Introduction:
    statistics: DataStatistics
    summary: Summary | None  # None if its columns have no names
    notes: tuple[str, ...] = ()  # its warnings about its table
    # Under masks: its key, its roster's fingerprint, and a keyed hash of its data.
    key: SignedKey | None = None
    roster: str = ""
    data_tag: str = ""
    # The rest a site need not give.
    checksum: int | None = None  # None if it may send nothing exact about its rows
    has_test_rows: bool = False
    tests_on_training_rows: bool = False
    is_validator: bool = False  # whether it has nothing but test rows
    withholds_histograms: bool = False
    keeps_model: bool = False
    has_hook: bool = False
    # Up to format 2, a checkpoint's figures may take in rows of weight zero.
    counts_weightless: bool = False
    is_wide: bool = False  # whether its rows stay sparse,
    is_open_ended: bool = False  # and may end in more zeros, as in a LIBSVM file
    n_withheld: int = 0  # classes that it leaves out,
    n_rare_values: int = 0  # categories and columns,
    n_rare_test_classes: int = 0  # and classes of test rows

    @property
    def form(self) -> str:
        """Describe what must be the same at every site that has rows."""
        columns = (
            "named columns"
            if self.summary or self.is_open_ended
            else f"{self.statistics.n_features} features"
        )
        return f"{columns} and {label_type(self.statistics.classes)} labels"

    @property
    def numbered(self) -> DataStatistics:
        """Its census, with the columns of a LIBSVM file in their numbers' places."""
        if self.summary is None:
            return self.statistics
        if not self.summary.is_sparse:
            raise ValueError(
                "Some sites have wide sparse rows, and others named columns. Give all "
                "the same form."
            )
        last = max(map(int, filter(str.isdecimal, self.summary.columns)), default=0)
        has_statistics = any(it.count for it in self.summary.columns.values())
        columns = tuple(Feature(str(it)) for it in range(last + 1))
        return preprocessed(
            "", self.statistics, self.summary, Preprocessor(columns, has_statistics)
        )

    def has_data_of(self, earlier: "Introduction") -> bool:
        if earlier.counts_weightless:
            own, other = (it.statistics.totals for it in (self, earlier))
            other = other[other > 0]
            return len(own) == len(other) and np.allclose(own, other, rtol=1e-9)
        if (
            not self.statistics.matches(earlier.statistics)
            or self.data_tag != earlier.data_tag
        ):
            return False
        # A checkpoint of format 1 may have another checksum for long labels, and a
        # summary with rare values that are now withheld.
        if (
            earlier.checksum is None
            or self.statistics.classes.itemsize > 4 * LONG_LABEL
        ):
            return self.summary == earlier.summary
        names = [
            {*it.summary.columns} if it.summary else None for it in (self, earlier)
        ]
        return self.checksum == earlier.checksum and names[0] == names[1]

    @classmethod
    def from_message(cls, message: Message) -> "Introduction":
        statistics, summary = DataStatistics.from_message(message), None
        if "summary" in message and (statistics.n_rows or "roster" in message):
            summary = Summary.from_json(
                take_text(message, "summary"), statistics.n_rows
            )
        given = [it.name for it in fields(cls)[6:] if it.name in message]
        facts = {key: take(message, key, BOOLEANS + INTEGERS).item() for key in given}
        for name in {"roster", "data_tag"} & message.keys():
            facts[name] = one_line(take_text(message, name))
        if "key" in message:
            facts["key"] = SignedKey.parse(take_text(message, "key"))
        notes = take(message, "notes", TEXT, None) if "notes" in message else ()
        return cls(
            statistics, summary, tuple(map(one_line, notes[:MAX_NOTES])), **facts
        )

    def to_message(self) -> Message:
        facts = {
            key: it
            for key, it in vars(self).items()
            if isinstance(it, int | str) and it != ""
        }
        summary = {"summary": self.summary.to_json()} if self.summary else {}
        notes = {"notes": self.notes} if self.notes else {}
        return self.statistics.to_message() | compose(**facts, **summary, **notes)


def hook_text(introductions: Mapping[str, Introduction]) -> str | None:
    """Say what protects the rows, if any site has a DP hook."""
    sites = introductions.values()
    if n_hooked := sum(site.has_hook for site in sites):
        return (
            f"{n_hooked} of {len(sites)} sites add noise to the rows that they "
            "send. That is a heuristic, and gives no privacy guarantee."
        )
    return None


def withholding_notes(introductions: Mapping[str, Introduction]) -> list[str]:
    notes = []
    for key, what in (
        ("n_withheld", "classes"),
        ("n_rare_values", "categories and columns, as if they were missing,"),
        ("n_rare_test_classes", "from the scores the classes of test rows"),
    ):
        counts = {site: getattr(it, key) for site, it in introductions.items()}
        if sites := [f"{site} ({n})" for site, n in sorted(counts.items()) if n]:
            notes.append(
                f"Sites withheld {what} of which they have fewer than "
                f"min_class_rows rows: {', '.join(sites)}."
            )
    return notes
