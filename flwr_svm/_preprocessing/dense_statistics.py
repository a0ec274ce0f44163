"""Set-up under masks: a site's statistics as sums of a fixed shape, and back."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from .._protocol.message import Message, compose
from .._protocol.spec import Counts, Fractions, Spec
from .._utils.labels import Labels, Values
from .._utils.typing import Array
from .preprocessor import Feature
from .statistics import DataStatistics, moments_of
from .summary import MAX_VARIANCE, ColumnSummary

# What a site leaves out, each with the report's words for the total.
LEFT_OUT = {
    "unlisted_rows": "row(s) have a label that the study file does not list",
    "unlisted_cells": "cell(s) have a category that the study file does not list",
    "withheld": "time(s), a site withheld a class of which it has fewer than "
    "min_class_rows rows",
    "rare_values": "time(s), a site withheld a category or column of which it has "
    "fewer than min_class_rows rows, as if it were missing",
}


@dataclass(frozen=True)
class DenseStatistics:
    """The public lists over which every site counts, whatever its own rows hold.

    Masks need all sites' replies to have one shape.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
    features : tuple of Feature
    """

    classes: Array
    features: tuple[Feature, ...]

    @property
    def spec(self) -> Spec:
        """The names and shapes of the sums."""
        n_categories = sum(len(feature.categories or ()) for feature in self.features)
        return {
            "counts": Counts(self.classes.shape),
            "filled": Counts((len(self._numeric),)),
            # Exact, or a variance would be lost in the square of a mean near 1e9.
            "moments": Fractions((len(self._numeric), 2)),
            "weights": Fractions(self.classes.shape),
            "target": Fractions((2,)),
            "categories": Counts((n_categories,)),
            "left_out": Counts((len(LEFT_OUT),)),
        }

    def sums(
        self,
        y: Labels,
        weights: Array | None,
        columns: Mapping[str, ColumnSummary],
        left_out: Mapping[str, int],
    ) -> Message:
        """Return one site's sums.

        Parameters
        ----------
        y : Labels
        weights : ndarray of shape (n_samples,) or None
        columns : mapping of str to ColumnSummary
            The site's summary of each listed column.
        left_out : mapping of str to int
            A count for each key of `LEFT_OUT`.

        Returns
        -------
        sums : Message
            The arrays of `spec`.
        """
        numbers = [columns[name] for name in self._numeric]
        target = ColumnSummary()
        if isinstance(y, Values) and len(y):
            target = ColumnSummary(len(y), *moments_of(y.numbers))
        codes = y.codes_in(self.classes)
        categories = [
            (columns[feature.name].categories or {}).get(category, 0)
            for feature in self.features
            for category in feature.categories or ()
        ]
        return compose(
            counts=np.bincount(codes, minlength=len(self.classes)),
            weights=np.bincount(codes, weights, len(self.classes)).astype(np.float64),
            target=_powers(target),
            filled=np.array([column.count for column in numbers], np.int64),
            moments=np.array(list(map(_powers, numbers)), object).reshape(-1, 2),
            categories=np.array(categories, np.int64),
            left_out=[left_out[name] for name in LEFT_OUT],
        )

    def read(
        self, total: Message, has_target: bool
    ) -> tuple[DataStatistics, dict[str, ColumnSummary]]:
        """Turn the total of the sites' sums into statistics.

        Parameters
        ----------
        total : Message
            The arrays of `spec`, added up over the sites.
        has_target : bool
            Whether the task is regression.

        Returns
        -------
        statistics : DataStatistics
            Of the classes that have rows, and without the columns' moments.
        columns : dict of str to ColumnSummary
        """
        numbers = zip(total["filled"].tolist(), total["moments"], strict=True)
        category_counts = iter(total["categories"].tolist())
        columns = {}
        for feature in self.features:
            if feature.categories is None:
                columns[feature.name] = _from_powers(*next(numbers))
                continue
            counts = {name: next(category_counts) for name in feature.categories}
            seen = {name: count for name, count in counts.items() if count}
            columns[feature.name] = ColumnSummary(sum(seen.values()), categories=seen)
        has_rows = total["counts"] > 0
        statistics = DataStatistics(
            len(columns), self.classes[has_rows], total["counts"][has_rows]
        )
        if (total["weights"] != total["counts"]).any():
            weights = total["weights"][has_rows].astype(np.float64)
            statistics = replace(statistics, weights=weights)
        if has_target:
            target = _from_powers(statistics.n_rows, total["target"])
            statistics = replace(
                statistics, target=np.array([target.mean, target.variance])
            )
        return statistics, columns

    @property
    def _numeric(self) -> list[str]:
        return [feature.name for feature in self.features if feature.categories is None]


def _powers(column: ColumnSummary) -> list[Fraction]:
    """Return the sum of the values, and that of their squares."""
    moments = np.nan_to_num([column.mean, column.variance], nan=MAX_VARIANCE)
    mean, variance = map(Fraction, moments.tolist())
    return [column.count * mean, column.count * (variance + mean**2)]


def _from_powers(count: int, powers: Array) -> ColumnSummary:
    """Undo `_powers`."""
    mean, mean_square = (total / max(count, 1) for total in powers)
    return ColumnSummary(count, float(mean), max(0.0, float(mean_square - mean**2)))


def with_moments(
    statistics: DataStatistics, columns: Mapping[str, ColumnSummary]
) -> DataStatistics:
    """Add the means and variances of numeric columns to the statistics."""
    mean = np.array([column.mean for column in columns.values()])
    variance = np.array([column.variance for column in columns.values()])
    return replace(statistics, n_features=len(columns), mean=mean, variance=variance)


def left_out_notes(total: Array) -> list[str]:
    """Return a sentence for each count of `LEFT_OUT` that is not zero."""
    pairs = zip(total.tolist(), LEFT_OUT.values(), strict=True)
    return [f"Over all sites, {count:,} {what}." for count, what in pairs if count]


def check_listed(total: Array) -> None:
    """Refuse unlisted values, as each site would for itself without masks."""
    is_unlisted = [name.startswith("unlisted") for name in LEFT_OUT]
    unlisted = left_out_notes(np.where(is_unlisted, total, 0))
    if unlisted:
        raise ValueError(
            f"{' '.join(unlisted)} `flwr-svm inspect --study FILE` names them at each "
            "site. List each as a value, as a spelling under [values], or as a mark "
            "under missing."
        )
