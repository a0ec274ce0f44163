"""The first exchange with each site: an invitation, and what it says of itself."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np

from .._preprocessing.preprocessor import Feature, Preprocessor
from .._preprocessing.statistics import DataStatistics
from .._preprocessing.summary import Summary, preprocessed
from .._protocol.codec import INLINE
from .._protocol.message import MalformedError
from .._utils.labels import label_type
from .query import Query


@dataclass(frozen=True)
class Invitation(Query):
    """Asks a site to describe its data, as far as the run's method allows."""

    preprocess: bool = False
    moments: str = "none"  # or "cells", for all at once; or "features", for each
    only_scores: bool = False  # whether the run trains nothing
    masks_run: str = ""  # the run's id, if the site is to offer a key for masks
    tag_salt: str = ""  # so that the tags of its data in two runs cannot be compared
    # For noisy sums: the mu squared to set aside, and the public columns.
    cost: float = 0.0
    names: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Handshake:
    """A site's reply to an `Invitation`."""

    statistics: Annotated[DataStatistics, INLINE]
    summary: Summary | None = None  # None if its columns have no names
    notes: list[str] = field(default_factory=list)  # about its table
    checksum: int | None = None  # None if it may send nothing exact about its rows

    # For masks: its signed key, its roster's fingerprint, and a keyed hash of its data.
    key: str = ""
    roster: str = ""
    data_tag: str = ""

    has_groups: bool = False  # whether it knows whose each training row is
    has_test_rows: bool = False
    tests_on_training_rows: bool = False
    is_validator: bool = False  # whether it has nothing but test rows
    withholds_histograms: bool = False
    keeps_model: bool = False
    has_hook: bool = False
    is_wide: bool = False  # whether its rows stay sparse
    is_open_ended: bool = False  # whether they may end in more zeros, as in LIBSVM

    # How many classes, categories and columns, and classes of test rows it withholds.
    n_withheld: int = 0
    n_rare_values: int = 0
    n_rare_test_classes: int = 0
    min_class_rows: int = 5  # of its policy, for masked totals and for the report
    # Whether its figures take in rows of weight zero. Only a checkpoint's can.
    counts_weightless: bool = False

    def __post_init__(self) -> None:
        columns = self.summary.columns.values() if self.summary else ()
        if any(column.count > self.statistics.n_rows for column in columns):
            raise MalformedError("its summary of the columns is not valid")

    @property
    def form(self) -> str:
        """A description of what must be the same at every site that has rows."""
        columns = f"{self.statistics.n_features} features"
        if self.summary or self.is_open_ended:
            columns = "named columns"
        return f"{columns} and {label_type(self.statistics.classes)} labels"

    @property
    def by_column_number(self) -> DataStatistics:
        """Its statistics, with each column of a LIBSVM file at its number's index."""
        if self.summary is None:
            return self.statistics
        if not self.summary.is_sparse:
            raise ValueError(
                "Some sites have wide sparse rows, and others named columns. Give all "
                "the same form."
            )
        columns = self.summary.columns
        last = max(map(int, filter(str.isdecimal, columns)), default=0)
        has_statistics = any(column.count for column in columns.values())
        features = tuple(Feature(str(number)) for number in range(last + 1))
        preprocessor = Preprocessor(features, has_statistics)
        return preprocessed("", self.statistics, self.summary, preprocessor)

    def has_data_of(self, earlier: "Handshake") -> bool:
        """Tell whether a site that comes back has the rows that it had before."""
        if earlier.counts_weightless:
            own = self.statistics.totals
            before = earlier.statistics.totals[earlier.statistics.totals > 0]
            return len(own) == len(before) and np.allclose(own, before, rtol=1e-9)
        if self.data_tag != earlier.data_tag:
            return False
        if not self.statistics.matches(earlier.statistics):
            return False
        if earlier.checksum is None:
            return self.summary == earlier.summary
        return self.checksum == earlier.checksum and self._names == earlier._names

    @property
    def _names(self) -> set[str] | None:
        return set(self.summary.columns) if self.summary else None
