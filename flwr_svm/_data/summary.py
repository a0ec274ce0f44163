"""What a site says about its columns, and the preprocessing that all agree on."""

import json
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from math import isfinite

import numpy as np

from .._protocol.message import MalformedError
from .._utils.validation import warn_of_twins
from .census import Census, moments_of, pooled_moments
from .preprocessor import Feature, Preprocessor
from .table import (
    MAX_COLUMNS,
    MISSING,
    Categories,
    Table,
    TableError,
    is_implied,
    match_names,
    suggest,
)

MAX_CATEGORIES = 1000
MAX_CATEGORY_LENGTH = 200
MAX_FEATURES = 20_000

_PERSONAL = re.compile(
    r"(?:^|[\W_])(?:id|(?:first|last|sur|full|user)?name|e?mail|phone|address|ssn|mrn)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class ColumnSummary:
    """Counts and moments of a column's numbers, or the count of each category."""

    count: int = 0  # of cells that have a value
    mean: float = 0.0
    variance: float = 0.0
    categories: dict[str, int] | None = None


@dataclass(frozen=True)
class Summary:
    """One site's columns. Without preprocessing, only their names are filled in."""

    columns: dict[str, ColumnSummary]
    is_sparse: bool

    @classmethod
    def of(cls, table: Table, with_statistics: bool) -> "Summary":
        columns = {}
        for name, column in table.columns.items():
            if not with_statistics:
                columns[name] = ColumnSummary()
            elif isinstance(column, Categories):
                columns[name] = _summarise_text(table, name, column)
            elif len(known := column[~np.isnan(column)]):
                columns[name] = ColumnSummary(len(known), *moments_of(known))
            else:
                columns[name] = ColumnSummary()
        return cls(columns, table.is_sparse)

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str, n_rows: int) -> "Summary":
        try:
            content = json.loads(text)
            columns = {k: ColumnSummary(**v) for k, v in content["columns"].items()}
            if len(columns) <= MAX_COLUMNS and all(
                _is_sound(column, n_rows) for column in columns.values()
            ):
                return cls(columns, content["is_sparse"] is True)
        except (
            ValueError,
            TypeError,
            KeyError,
            AttributeError,
            ArithmeticError,
            RecursionError,
        ):
            pass
        raise MalformedError("its summary of the columns is not valid")


def agree(
    summaries: Mapping[str, Summary], sizes: Mapping[str, int], preprocess: bool
) -> Preprocessor:
    """Fit the preprocessing that scikit-learn would on all sites' rows together."""
    sites = sorted(summaries)
    widest = max(sites, key=lambda site: len(summaries[site].columns))
    names = list(summaries[widest].columns)
    implied = {n for s in summaries.values() if s.is_sparse for n in s.columns}
    names += sorted(implied.difference(names))
    aligned = {s: _align(s, summaries[s], sizes[s], names, widest) for s in sites}
    if not preprocess:
        return Preprocessor(tuple(map(Feature, names)), imputes=False)
    features = []
    for name in names:
        parts = {site: aligned[site][name] for site in sites}
        features.append(_agree_on_column(name, parts, sizes))
    preprocessor = Preprocessor(tuple(features), imputes=True)
    if not 0 < preprocessor.n_features_out <= MAX_FEATURES:
        raise ValueError(
            f"The columns make {preprocessor.n_features_out:,} features, but there "
            f"must be 1 to {MAX_FEATURES:,}. Fill in empty columns, or drop those "
            "with the most categories."
        )
    return preprocessor


def preprocessed(
    site: str, census: Census, summary: Summary, by: Preprocessor
) -> Census:
    """Return the census that a site would give of its rows after preprocessing."""
    columns = _align(site, summary, census.n_rows, by.names, None)
    if not by.imputes:
        # Put the site's moments in the agreed order; an absent column is all zero.
        own = list(summary.columns)
        if len(census.mean) != len(own):  # They are of all its cells at once.
            share = len(own) / len(columns)
            variance = share * (census.variance + (1 - share) * census.mean**2)
            return replace(
                census,
                n_features=len(columns),
                mean=share * census.mean,
                variance=variance,
            )
        found, places = match_names(by.names, own), {n: i for i, n in enumerate(own)}
        order = [places[found[name]] if name in found else -1 for name in by.names]
        mean, variance = (
            np.append(census.mean, 0)[order],
            np.append(census.variance, 0)[order],
        )
        return replace(census, n_features=len(columns), mean=mean, variance=variance)
    n_rows, moments = census.n_rows, []
    for feature in by.in_output_order:
        column = columns[feature.name]
        if feature.categories is None:
            share = column.count / n_rows  # The other cells are imputed, as zero.
            offset = (column.mean - feature.centre) / feature.scale
            spread = column.variance / feature.scale**2 + (1 - share) * offset**2
            moments.append((share * offset, share * spread))
        counts = (column.categories or {}) | {MISSING: n_rows - column.count}
        for category in feature.categories or ():
            share = counts.get(category, 0) / n_rows
            moments.append((share, share * (1 - share)))
    mean, variance = np.array(moments).T
    return replace(census, n_features=by.n_features_out, mean=mean, variance=variance)


def _align(
    site: str, summary: Summary, n_rows: int, names: list[str], owner: str | None
) -> dict[str, ColumnSummary]:
    """Return a site's columns under the agreed names."""
    found = match_names(names, summary.columns)
    for name in names:
        if name not in found and not is_implied(name, summary.is_sparse):
            spare = [other for other in summary.columns if other not in found.values()]
            raise ValueError(
                f"Site {site!r} lacks the column {name!r}, which "
                f"{repr(owner) if owner else 'the model'} has, but all sites need the "
                "same columns. Add it, even empty, or drop it at every site."
                + (
                    f" Among its unmatched columns: {suggest(name, spare)}"
                    if spare
                    else ""
                )
            )
    zeros = ColumnSummary(n_rows)
    return {
        name: summary.columns[found[name]] if name in found else zeros for name in names
    }


def _agree_on_column(
    name: str, parts: Mapping[str, ColumnSummary], sizes: Mapping[str, int]
) -> Feature:
    filled = {site: part for site, part in parts.items() if part.count}
    if not filled:  # It yields no feature, as with SimpleImputer.
        return Feature(name, categories=())
    text = [site for site, part in filled.items() if part.categories is not None]
    if not text:
        table = np.array([(p.count, p.mean, p.variance) for p in filled.values()])
        mean, variance = pooled_moments(*table.T)
        # Imputed cells sit at the mean, so they dilute the variance.
        scale = np.sqrt(variance * table[:, 0].sum() / sum(sizes.values()))
        return Feature(name, float(mean), float(scale) or 1.0)
    if numbers := [site for site in filled if site not in text]:
        raise ValueError(
            f"The column {name!r} holds text at site {text[0]!r} but numbers at "
            f"{numbers[0]!r}, and a column has one type. Correct it, or make it "
            "categorical at every site."
        )
    categories = sorted({c for part in filled.values() for c in part.categories or ()})
    if len(categories) > MAX_CATEGORIES:
        raise ValueError(
            f"The column {name!r} has {len(categories):,} categories over all sites, "
            f"but the limit is {MAX_CATEGORIES:,}. Drop it, or merge categories."
        )
    warn_of_twins(categories, f"the column {name!r}")
    if any(part.count < sizes[site] for site, part in parts.items()):
        categories.append(MISSING)
    return Feature(name, categories=tuple(categories))


def _summarise_text(table: Table, name: str, column: Categories) -> ColumnSummary:
    """List a column's categories, unless they would identify people."""
    categories: Counter[str] = Counter()
    for category, count in zip(
        column.names, np.bincount(column.codes).tolist(), strict=False
    ):
        if count and category != MISSING:
            categories[category] += count
    count = categories.total()
    distinct = len(categories)
    has_personal_name = _PERSONAL.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    if (
        distinct > MAX_CATEGORIES
        or (distinct >= 8 and distinct > 0.8 * count)
        or (distinct >= 30 and distinct > 0.4 * count)
        or (has_personal_name and distinct > min(5, count / 2))
        or max(map(len, categories), default=0) > MAX_CATEGORY_LENGTH
    ):
        raise TableError(
            f"{table.source}: the column {name!r} looks like names, ids or free text "
            f"({distinct:,} different values in {count:,} cells). Its values would "
            f"leave the site as categories, of which a column may have up to "
            f"{MAX_CATEGORIES:,} short, recurring ones. Drop the column (option "
            "`drop`)."
        )
    return ColumnSummary(count, categories=dict(sorted(categories.items())))


def _is_sound(column: ColumnSummary, n_rows: int) -> bool:
    categories = column.categories
    return (
        isinstance(column.count, int)
        and 0 <= column.count <= n_rows
        and abs(column.mean) <= 1e150
        and isfinite(column.variance)
        and column.variance >= 0
        and (
            categories is None
            or (
                sum(categories.values()) == column.count
                and min(categories.values(), default=0) >= 0
                and len(categories) <= MAX_CATEGORIES
                and all(0 < len(c) <= MAX_CATEGORY_LENGTH for c in categories)
            )
        )
    )
