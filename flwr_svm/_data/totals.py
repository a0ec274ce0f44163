"""Set-up under masks: a site's census as dense sums, and their total as a census."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from .._protocol.layout import Counts, Fractions, Layout
from .._protocol.message import Message, compose
from .._utils.labels import Labels
from .._utils.typing import Array
from .census import Census
from .preprocessor import Feature
from .summary import ColumnSummary

# What a site leaves out, each with the report's words for the total.
LEFT_OUT = {
    "unlisted_rows": "row(s) have a label that the study file does not list, and are "
    "left out",
    "unlisted_cells": "cell(s) have a category that the study file does not list, and "
    "count as missing",
    "withheld": "time(s), a site withheld a class of which it has fewer than "
    "min_class_rows rows",
    "rare_values": "time(s), a site withheld a category or column of which it has "
    "fewer than min_class_rows rows, as if it were missing",
}


@dataclass(frozen=True)
class DenseCensus:
    """The public lists over which every site counts, whatever its own rows hold."""

    classes: Array
    features: tuple[Feature, ...]

    @property
    def layout(self) -> Layout:
        n_categories = sum(len(it.categories or ()) for it in self.features)
        return {
            "counts": Counts(self.classes.shape),
            "filled": Counts((len(self._numeric),)),
            # Exact, or a variance would be lost in the square of a mean near 1e9.
            "moments": Fractions((len(self._numeric), 2)),
            "categories": Counts((n_categories,)),
            "left_out": Counts((len(LEFT_OUT),)),
        }

    def sums(
        self,
        y: Labels,
        columns: Mapping[str, ColumnSummary],
        left_out: Mapping[str, int],
    ) -> Message:
        numbers = [columns[name] for name in self._numeric]
        moments = np.empty((len(numbers), 2), object)
        for index, it in enumerate(numbers):
            mean, variance = np.nan_to_num([it.mean, it.variance], nan=1e300).tolist()
            square = Fraction(variance) + Fraction(mean) ** 2
            moments[index] = it.count * Fraction(mean), it.count * square
        categories = [
            (columns[feature.name].categories or {}).get(category, 0)
            for feature in self.features
            for category in feature.categories or ()
        ]
        return compose(
            counts=np.bincount(y.codes_in(self.classes), minlength=len(self.classes)),
            filled=np.array([it.count for it in numbers], np.int64),
            moments=moments,
            categories=np.array(categories, np.int64),
            left_out=[left_out[name] for name in LEFT_OUT],
        )

    def read(self, total: Message) -> tuple[Census, dict[str, ColumnSummary]]:
        """Return the classes that have rows, and each column's statistics."""
        numbers = zip(total["filled"].tolist(), total["moments"], strict=True)
        counts, columns = iter(total["categories"].tolist()), {}
        for feature in self.features:
            if feature.categories is None:
                count, (first, second) = next(numbers)
                mean, square = first / max(count, 1), second / max(count, 1)
                variance = max(0.0, float(square - mean**2))
                columns[feature.name] = ColumnSummary(count, float(mean), variance)
            else:
                seen = {it: n for it in feature.categories if (n := next(counts))}
                columns[feature.name] = ColumnSummary(
                    sum(seen.values()), categories=seen
                )
        has_rows = total["counts"] > 0
        census = Census(len(columns), self.classes[has_rows], total["counts"][has_rows])
        return census, columns

    @property
    def _numeric(self) -> list[str]:
        return [it.name for it in self.features if it.categories is None]


def with_moments(census: Census, columns: Mapping[str, ColumnSummary]) -> Census:
    mean, variance = np.array([(it.mean, it.variance) for it in columns.values()]).T
    return replace(census, n_features=len(columns), mean=mean, variance=variance)


def left_out_notes(total: Array) -> list[str]:
    pairs = zip(total.tolist(), LEFT_OUT.values(), strict=True)
    return [f"Over all sites, {n:,} {what}." for n, what in pairs if n]
