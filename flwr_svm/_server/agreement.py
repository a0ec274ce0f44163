"""What the sites' tables must have in common: columns, and the spelling of labels."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from .._federation.handshake import Handshake
from .._federation.sites import Sites
from .._preprocessing.class_spellings import common_classes, statistics_like
from .._preprocessing.preprocessor import Preprocessor
from .._preprocessing.sparse_scaler import SparseScaler
from .._preprocessing.statistics import DataStatistics
from .._preprocessing.summary import Summary, agree, majority, odd_sites, preprocessed
from .._utils.typing import Array


class Agreement:
    """Holds the form that most sites' data have, and measures each site against it."""

    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self._form: str | None = None  # once the sites have been heard
        self._classes: Array | None = None  # if tables spell their labels differently
        self._odd: dict[str, tuple[Summary, str]] = {}  # by site: its columns, and why

    def vote(self, handshakes: Mapping[str, Handshake]) -> dict[str, str]:
        """Return the objection to each site that differs from most.

        Raises ValueError if there is no telling which sites are at fault.
        """
        summaries = summaries_of(handshakes)
        self._classes = common_classes(
            [handshakes[site].statistics.classes for site in summaries]
        )
        forms = self._forms(handshakes)
        self._form = majority(list(forms.values()))
        if forms and self._form is None:
            examples = {form: site for site, form in sorted(forms.items())}
            listed = " while ".join(
                f"{site!r} has {form}" for form, site in examples.items()
            )
            raise ValueError(
                "Every site must have the same columns and type of label, but "
                f"{listed}. Prepare the sites' data in the same way."
            )
        for site, reason in odd_sites(summaries).items():
            self._odd[site] = summaries[site], reason
        objections = {
            site: self.objection(site, handshakes[site]) for site in handshakes
        }
        return {site: objection for site, objection in objections.items() if objection}

    def restore(self, handshakes: Mapping[str, Handshake]) -> None:
        """Take the agreement of an earlier run, from its sites and its preprocessor."""
        preprocessor = self._sites.preprocessor
        if preprocessor and preprocessor.classes:
            self._classes = np.array(preprocessor.classes)
        self._form = majority(list(self._forms(handshakes).values()))

    def objection(self, site: str, handshake: Handshake) -> str | None:
        """Say why a site cannot take part, if it cannot."""
        form = self._form_of(handshake)
        if form and self._form not in (None, form):
            return (
                f"it has {form}, but the other sites have {self._form}; "
                "give every site the same columns and type of label"
            )
        if site in self._odd and self._odd[site][0] == handshake.summary:
            return self._odd[site][1]
        return None

    def preprocessor(
        self, handshakes: Mapping[str, Handshake], preprocess: bool
    ) -> Preprocessor | None:
        """Return what orders named columns and, if wanted, preprocesses them."""
        with_rows = [
            handshake
            for handshake in handshakes.values()
            if handshake.statistics.n_rows
        ]
        is_open_ended = any(handshake.is_open_ended for handshake in with_rows)
        is_wide = any(handshake.is_wide for handshake in with_rows)
        if is_open_ended or (is_wide and preprocess):
            return SparseScaler.fitted(
                [handshake.by_column_number for handshake in with_rows], preprocess
            )
        summaries = summaries_of(handshakes)
        if not summaries:
            return None
        sizes = {site: handshakes[site].statistics.n_rows for site in summaries}
        classes = () if self._classes is None else tuple(self._classes.tolist())
        return replace(agree(summaries, sizes, preprocess), classes=classes)

    def as_trained(self, site: str, handshake: Handshake) -> DataStatistics:
        """Return a site's statistics after the preprocessing, or raise ValueError."""
        preprocessor = self._sites.preprocessor
        if not handshake.statistics.n_rows:
            return handshake.statistics
        if isinstance(preprocessor, SparseScaler):
            return preprocessor.statistics_after(handshake.by_column_number)
        statistics = statistics_like(handshake.statistics, self._classes)
        if preprocessor and handshake.summary:
            return preprocessed(site, statistics, handshake.summary, preprocessor)
        return statistics

    def _forms(self, handshakes: Mapping[str, Handshake]) -> dict[str, str]:
        forms = {
            site: self._form_of(handshake) for site, handshake in handshakes.items()
        }
        return {site: form for site, form in forms.items() if form}

    def _form_of(self, handshake: Handshake) -> str | None:
        statistics = statistics_like(handshake.statistics, self._classes)
        may_have_rows = self._sites.sizes_are_secret and statistics.n_features
        if not statistics.n_rows and not may_have_rows:
            return None
        return replace(handshake, statistics=statistics).form


def summaries_of(handshakes: Mapping[str, Handshake]) -> dict[str, Summary]:
    """Return the summary of each site whose columns have names."""
    return {
        site: handshake.summary
        for site, handshake in handshakes.items()
        if handshake.summary
    }
