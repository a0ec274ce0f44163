"""Set-up under masks: a round for the keys, and then the census as one total."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._methods.base import ServerHalf
from ..._preprocessing.dense_statistics import (
    LEFT_OUT,
    DenseStatistics,
    check_listed,
    left_out_notes,
    with_moments,
)
from ..._preprocessing.preprocessor import Feature, Preprocessor
from ..._preprocessing.statistics import DataStatistics
from ..._preprocessing.summary import Summary, agree, preprocessed
from ..._preprocessing.table import match_names
from ..._protocol.message import Message, compose, nest, section
from ..._report.report import Report
from ..._svm.params import REGRESSION
from ..._utils.labels import one_class
from ..aggregator import Aggregator
from ..roster import PATIENCE
from .base import Run
from .setup import SetUp

_ALL = "all sites"


class MaskedSetUp(SetUp):
    """With noise the sites describe nothing, and so the keys take no further round."""

    def __init__(
        self, run: Run, method: ServerHalf, first: ServerHalf, eval_set: Any
    ) -> None:
        super().__init__(run, method, first, eval_set)
        self._needs_census = run.options.privacy is None
        self.max_rounds += 2 * PATIENCE * self._needs_census
        self._columns: Preprocessor | None = None  # once the census is asked for
        self._sums: Aggregator | None = None
        self._left_out = np.zeros(len(LEFT_OUT), np.int64)
        if self._needs_census and run.task.has_classes and not run.study.classes:
            raise ValueError(
                "Under masks no site names its classes, so secure_aggregation needs a "
                'study file that lists them, as in classes = ["ill", "well"], and the '
                "values of each text column under [categories]. Pass it as study "
                "(study-file in run config)."
            )

    def _invitation(self) -> Message:
        assert self.run.keyring is not None
        return super()._invitation() | self.run.keyring.request

    def request(self, site: str) -> Message | None:
        if self._columns is None:
            return None
        self._sums = self._sums or self.run.aggregator(self._lists.spec, self.name)
        lists = compose(classes=self._lists.classes, columns=self._columns.to_json())
        return lists | self._sums.request if self._sums.wants(site) else None

    def take(self, site: str, reply: Message) -> None:
        assert self._sums is not None
        self._sums.add(site, reply)

    def advance(self) -> None:
        if self._columns is None:
            super().advance()
        elif self.run.is_void(self._sums):
            self._sums = None
        elif self._sums and not self._sums.lacking:
            self._learn(self._sums.total(), self._columns)
            super()._conclude()

    def _check_sites(self) -> None:
        assert self.run.keyring is not None
        self.run.keyring.key_list()
        if not self._needs_census:
            super()._check_sites()

    def _conclude(self) -> None:
        if self._shape or not self._needs_census:
            super()._conclude()
            return
        sites = self.run.roster.introductions
        if summaries := {name: it.summary for name, it in sites.items() if it.summary}:
            columns = agree(summaries, dict.fromkeys(summaries, 0), False)
        else:
            width = max(it.statistics.n_features for it in sites.values())
            columns = Preprocessor(tuple(Feature(f"x{i}") for i in range(width)), False)
        listed = self.run.study.listed_categories if self.run.options.preprocess else {}
        found = match_names(columns.names, listed)
        features = [
            Feature(it, categories=listed.get(found.get(it, "")))
            for it in columns.names
        ]
        self._columns = replace(
            columns, features=tuple(features), imputes=self.run.options.preprocess
        )

    @property
    def _lists(self) -> DenseStatistics:
        assert self._columns is not None
        classes = (
            self.run.study.listed_classes
            if self.run.task.has_classes
            else one_class(0).classes
        )
        assert classes is not None
        return DenseStatistics(classes, self._columns.features)

    def _learn(self, total: Message, by: Preprocessor) -> None:
        """Fit the preprocessing as if one site had all the rows."""
        roster, self._left_out = self.run.roster, total["left_out"]
        check_listed(self._left_out)
        statistics, columns = self._lists.read(total, self.run.task.name == REGRESSION)
        if not statistics.n_rows:
            notes = " ".join(left_out_notes(self._left_out))
            raise ValueError(f"The sites together hold no rows to train on. {notes}")
        summaries = [it.summary for it in roster.introductions.values() if it.summary]
        if any(it.is_sparse for it in summaries):  # Their widths were rounded up.
            for name in reversed(list(columns)[1:]):
                if columns[name].mean or columns[name].variance:
                    break
                del columns[name]
        if summaries:
            summary = Summary(columns, False, by.units, by.conventions)
            roster.sites.preprocessor = agree(
                {_ALL: summary}, {_ALL: statistics.n_rows}, by.imputes
            )
        if by.imputes and roster.sites.preprocessor:
            statistics = preprocessed(
                _ALL, statistics, summary, roster.sites.preprocessor
            )
        else:
            statistics = with_moments(statistics, columns)
        roster.sites.masked_total = statistics

    def fill(self, report: Report) -> None:
        super().fill(report)
        report.warnings += left_out_notes(self._left_out)

    def state(self) -> Message:
        total = self.run.roster.sites.masked_total
        state = nest("total", total.to_message()) if total else {}
        return super().state() | state | compose(left_out=self._left_out)

    def restore(self, state: Message) -> None:
        super().restore(state)
        self._left_out = state["left_out"]
        if saved := section(state, "total"):
            self.run.roster.sites.masked_total = DataStatistics.from_message(saved)
