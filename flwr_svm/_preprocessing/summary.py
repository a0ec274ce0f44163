"""What a site says about its columns, and the preprocessing that all agree on."""

import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import or_
from typing import Any, TypeVar

import numpy as np

from .._protocol.message import MalformedError
from .column_bases import compare_bases
from .conventions import Conventions
from .ids import MAX_CATEGORIES, MAX_CATEGORY_LENGTH, check_anonymous
from .preprocessor import Feature, Preprocessor
from .spelling import MAX_FEATURE_VALUE, TRUTHS, UNIT, as_digit, category_for, unit_key
from .statistics import (
    MAX_FEATURES,
    DataStatistics,
    moments_of,
    pooled_moments,
    standard_scale,
)
from .table import (
    MAX_COLUMNS,
    MISSING,
    Categories,
    Table,
    is_implied,
    match_names,
    suggest,
)

T = TypeVar("T")

MAX_VARIANCE = 1e300  # the square of MAX_FEATURE_VALUE
_MAX_ROWS = 2**40
_MAX_CONVENTIONS_LENGTH = 1_000_000
# What JSON of the wrong structure can raise on its way to a `Summary`.
_PARSING_ERRORS = (
    ValueError,
    TypeError,
    KeyError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)


@dataclass(frozen=True)
class ColumnSummary:
    """The moments of a column's numbers, or the count of each of its categories.

    Attributes
    ----------
    count : int
        Number of cells that have a value.
    mean, variance : float
    categories : dict of str to int or None
        None for a column of numbers.
    codes : dict of str to str
        The code of each category that is a value label, as in Stata.
    """

    count: int = 0
    mean: float = 0.0
    variance: float = 0.0
    categories: dict[str, int] | None = None
    codes: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Summary:
    """One site's columns. Without preprocessing, only their names are filled in.

    The other attributes are those of its `Table`.
    """

    columns: dict[str, ColumnSummary]
    is_sparse: bool
    units: dict[str, str] = field(default_factory=dict)
    conventions: Conventions = field(default_factory=Conventions)
    is_file: bool = field(default=False, compare=False)
    is_part: bool = field(default=False, compare=False)

    @classmethod
    def of(cls, table: Table, with_statistics: bool) -> "Summary":
        """Summarise a typed table. With statistics, this refuses names and ids."""
        columns = dict.fromkeys(table.columns, ColumnSummary())
        if with_statistics:
            columns = {name: _summarise_column(table, name) for name in table.columns}
        units = {name: unit for name, unit in table.units.items() if name in columns}
        rules = table.conventions.about(columns)
        return cls(columns, table.is_sparse, units, rules, table.is_file, table.is_part)

    def to_json(self) -> str:
        """Return all fields as JSON, leaving out the optional ones that are empty."""
        columns = {name: vars(column) for name, column in self.columns.items()}
        content: dict[str, Any] = {"columns": columns, "is_sparse": self.is_sparse}
        optional = {
            "units": self.units,
            "conventions": self.conventions.to_dict(),
            "is_file": self.is_file,
            "is_part": self.is_part,
        }
        return json.dumps(
            content | {key: value for key, value in optional.items() if value}
        )

    @classmethod
    def from_json(cls, text: str) -> "Summary":
        """Undo `to_json`, and refuse a summary that no table could have."""
        with suppress(*_PARSING_ERRORS):
            content = json.loads(text)
            columns = {
                name: ColumnSummary(**fields)
                for name, fields in content["columns"].items()
            }
            units = content.get("units", {})
            rules = content.get("conventions", {})
            if (
                len(columns) <= MAX_COLUMNS
                and all(map(_is_valid, columns.values()))
                and units.keys() <= columns.keys()
                and all(map(UNIT.fullmatch, units.values()))
                and len(json.dumps(rules)) <= _MAX_CONVENTIONS_LENGTH
            ):
                return cls(
                    columns,
                    is_sparse=content.get("is_sparse") is True,
                    units=units,
                    conventions=Conventions.of(rules),
                    is_file=content.get("is_file") is True,
                    is_part=content.get("is_part") is True,
                )
        raise MalformedError("its summary of the columns is not valid")


def agree(
    summaries: Mapping[str, Summary], sizes: Mapping[str, int], preprocess: bool
) -> Preprocessor:
    """Fit the preprocessing that scikit-learn would on all sites' rows together.

    Parameters
    ----------
    summaries : mapping of site to Summary
    sizes : mapping of site to int
        Each site's number of rows.
    preprocess : bool
        If False, the sites agree only on the columns' names and order.

    Returns
    -------
    preprocessor : Preprocessor
    """
    sites = sorted(summaries)
    sparse = {site: own.columns for site, own in summaries.items() if own.is_sparse}
    compare_bases(*((repr(site), columns) for site, columns in sparse.items()))
    widest = max(sites, key=lambda site: len(summaries[site].columns))
    names = list(summaries[widest].columns)
    implied = {name for columns in sparse.values() for name in columns}
    names += sorted(implied.difference(names))
    aligned = {
        site: align(site, summaries[site], sizes[site], names, widest) for site in sites
    }
    units = _agree_on_units(summaries, names)
    rules = reduce(or_, (summaries[site].conventions for site in sites))
    if not preprocess:
        return Preprocessor(tuple(map(Feature, names)), False, units, rules)

    features = []
    spellings = {}
    for name in names:
        parts = {site: aligned[site][name] for site in sites}
        features.append(_agree_on_column(name, _with_booleans_alike(parts), sizes))
        codes = _agree_on_codes(parts.values())
        if codes:
            spellings[name] = codes
    rules |= Conventions(values=spellings)
    preprocessor = Preprocessor(tuple(features), True, units, rules)
    if not 0 < preprocessor.n_features_out <= MAX_FEATURES:
        raise ValueError(
            f"The columns make {preprocessor.n_features_out:,} features, but there "
            f"must be 1 to {MAX_FEATURES:,}. Fill in empty columns, or drop those "
            "with the most categories."
        )
    return preprocessor


def odd_sites(summaries: Mapping[str, Summary]) -> dict[str, str]:
    """Return the sites whose columns are not those of most, each with the reason."""
    # By site and case-folded name, the site's own spelling of a column.
    names = {
        site: {name.casefold(): name for name in summary.columns}
        for site, summary in summaries.items()
        if not summary.is_sparse
    }
    usual_keys = majority([frozenset(own) for own in names.values()])
    if usual_keys is None:
        return {}
    usual_sites = [site for site, own in names.items() if own.keys() == usual_keys]
    usual = names[min(usual_sites)]
    odd = {
        site: _how_names_differ(own, usual)
        for site, own in names.items()
        if own.keys() != usual_keys
    }
    for key, name in usual.items():
        parts = {
            site: summaries[site].columns[names[site][key]] for site in usual_sites
        }
        kinds = {
            site: "numbers" if part.categories is None else "text"
            for site, part in _with_booleans_alike(parts).items()
            if part.count
        }
        usual_kind = majority(list(kinds.values()))
        for site, kind in kinds.items():
            if usual_kind not in (None, kind):
                odd[site] = (
                    f"its column {name!r} holds {kind}, but the others' holds "
                    f"{usual_kind}; correct it, or list the codes under [values] in "
                    "the study file"
                )
    return odd


def majority(values: Sequence[T]) -> T | None:
    """Return the value that over half of these have, if there is one."""
    common = Counter(values).most_common(1)
    return common[0][0] if common and 2 * common[0][1] > len(values) else None


def preprocessed(
    site: str, statistics: DataStatistics, summary: Summary, by: Preprocessor
) -> DataStatistics:
    """Return the statistics that a site would give of its rows after preprocessing.

    Parameters
    ----------
    site : str
        The site's name, for messages.
    statistics : DataStatistics
        What it gave at set-up.
    summary : Summary
        Its columns.
    by : Preprocessor

    Returns
    -------
    statistics : DataStatistics
    """
    n_rows = statistics.n_rows
    columns = align(site, summary, n_rows, by.names, None)
    if not by.imputes:
        return _reordered(statistics, list(summary.columns), by.names)
    moments = []
    for feature in by.in_output_order:
        moments += _encoded_moments(columns[feature.name], feature, n_rows)
    mean, variance = np.array(moments).T
    return replace(
        statistics, n_features=by.n_features_out, mean=mean, variance=variance
    )


def align(
    site: str, summary: Summary, n_rows: int, names: list[str], owner: str | None
) -> dict[str, ColumnSummary]:
    """Return a site's columns under the agreed names, or raise if it lacks one.

    Parameters
    ----------
    site : str
        The site's name, for messages.
    summary : Summary
    n_rows : int
        Its number of rows.
    names : list of str
        The agreed names.
    owner : str or None
        The site that they come from, or None if they are a model's.

    Returns
    -------
    columns : dict of str to ColumnSummary
    """
    found = match_names(names, summary.columns)
    columns = {}
    for name in names:
        if name in found:
            columns[name] = summary.columns[found[name]]
        elif is_implied(name, summary.is_sparse):
            columns[name] = ColumnSummary(n_rows)
        else:
            text = (
                f"Site {site!r} lacks the column {name!r}, which "
                f"{repr(owner) if owner else 'the model'} has, but all sites need the "
                "same columns. Add it, even empty, or drop it at every site."
            )
            spare = [other for other in summary.columns if other not in found.values()]
            if spare:
                text += f" Among its unmatched columns: {suggest(name, spare)}"
            raise ValueError(text)
    return columns


def _how_names_differ(own: dict[str, str], usual: dict[str, str]) -> str:
    """Name a column that a site lacks or has in excess. The keys are case-folded."""
    extra = [name for key, name in own.items() if key not in usual]
    absent = [name for key, name in usual.items() if key not in own]
    if not absent:
        return f"it has the column {extra[0]!r}, which the others lack; drop it"
    text = f"it lacks the column {absent[0]!r}, which the others have."
    if extra:
        text += f" {suggest(absent[0], extra)}"
    return f"{text} Add it, even empty, or drop it at every site"


def _reordered(
    statistics: DataStatistics, own_names: list[str], names: list[str]
) -> DataStatistics:
    """Put a site's moments in the agreed order. An absent column is all zero."""
    if len(statistics.mean) != len(own_names):  # They are of all its cells at once.
        return replace(statistics, n_features=len(own_names)).widened(len(names))
    found = match_names(names, own_names)
    places = {name: place for place, name in enumerate(own_names)}
    order = [places[found[name]] if name in found else -1 for name in names]
    mean = np.append(statistics.mean, 0)[order]
    variance = np.append(statistics.variance, 0)[order]
    return replace(statistics, n_features=len(names), mean=mean, variance=variance)


def _encoded_moments(
    column: ColumnSummary, feature: Feature, n_rows: int
) -> list[tuple[float, float]]:
    """Return the mean and variance of each feature that a site's column becomes."""
    if feature.categories is None:
        column = _as_numbers(column)
        share = column.count / n_rows  # The other cells are imputed, as zero.
        offset = (column.mean - feature.centre) / feature.scale
        spread = column.variance / feature.scale**2 + (1 - share) * offset**2
        return [(share * offset, share * spread)]
    counts = Counter({MISSING: n_rows - column.count})
    known = set(feature.categories)
    for category, count in (column.categories or {}).items():
        counts[category_for(category, known)] += count
    shares = [counts[category] / n_rows for category in feature.categories]
    return [(share, share * (1 - share)) for share in shares]


def _agree_on_units(
    summaries: Mapping[str, Summary], names: list[str]
) -> dict[str, str]:
    """Return the unit of each column that has one, and refuse two for one column."""
    first: dict[str, tuple[str, str]] = {}
    for site, summary in sorted(summaries.items()):
        for name, own_name in match_names(names, summary.columns).items():
            unit = summary.units.get(own_name)
            if not unit:
                continue
            first_site, first_unit = first.setdefault(name, (site, unit))
            if unit_key(unit) != unit_key(first_unit):
                raise ValueError(
                    f"The column {name!r} is in {first_unit} at site {first_site!r} "
                    f"but in {unit} at {site!r}, and a column has one unit. Convert "
                    "it, or drop it at every site."
                )
    return {name: first[name][1] for name in names if name in first}


def _agree_on_codes(parts: Collection[ColumnSummary]) -> dict[str, list[str]]:
    """Return each value label's code, if no site uses that code for another value."""
    categories = {name for part in parts for name in part.categories or ()}
    pairs = sorted({pair for part in parts for pair in part.codes.items()})
    meanings = Counter(code for _, code in pairs)
    if max(meanings.values(), default=0) > 1 or categories & meanings.keys():
        return {}
    return {label: [code] for label, code in pairs}


def _with_booleans_alike(
    parts: Mapping[str, ColumnSummary],
) -> Mapping[str, ColumnSummary]:
    """Count TRUE and FALSE as 1 and 0, if that is what other sites have."""
    texts = {name for part in parts.values() for name in part.categories or ()}
    if not texts & {"True", "False"} or not texts <= TRUTHS:
        return parts
    numeric = [
        part for part in parts.values() if part.count and part.categories is None
    ]
    if numeric:
        if not all(map(_may_be_binary, numeric)):
            return parts
        return {site: _as_numbers(part) for site, part in parts.items()}
    if texts <= {"True", "False"}:
        return parts
    return {
        site: replace(part, categories=_as_digits(part)) for site, part in parts.items()
    }


def _may_be_binary(part: ColumnSummary) -> bool:
    """Tell whether a column has the variance of zeros and ones."""
    return bool(np.isclose(part.variance, part.mean * (1 - part.mean)))


def _as_digits(part: ColumnSummary) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for name, count in (part.categories or {}).items():
        counts[as_digit(name)] += count
    return counts


def _as_numbers(part: ColumnSummary) -> ColumnSummary:
    """Summarise a column of TRUE and FALSE as one of ones and zeros."""
    if not part.categories:
        return part
    share = _as_digits(part).get("1", 0) / max(1, part.count)
    return ColumnSummary(part.count, share, share * (1 - share))


def _agree_on_column(
    name: str, parts: Mapping[str, ColumnSummary], sizes: Mapping[str, int]
) -> Feature:
    """Return a column's scaling or categories, from its summary at each site."""
    filled = {site: part for site, part in parts.items() if part.count}
    if not filled:  # It yields no feature, as with SimpleImputer.
        return Feature(name, categories=())
    text_sites = [site for site, part in filled.items() if part.categories is not None]
    number_sites = [site for site, part in filled.items() if part.categories is None]
    if text_sites and number_sites:
        raise ValueError(
            f"The column {name!r} holds text at site {text_sites[0]!r} but numbers at "
            f"{number_sites[0]!r}, and a column has one type. Correct it or, if the "
            "numbers are codes, list each one's meaning under [values] in the "
            "study file."
        )
    if number_sites:
        rows = [(part.count, part.mean, part.variance) for part in filled.values()]
        counts, means, variances = np.array(rows).T
        mean, variance = pooled_moments(counts, means, variances)
        # Imputed cells sit at the mean, so they dilute the variance.
        n_rows = sum(sizes.values())
        scale = standard_scale(mean, variance * counts.sum() / n_rows, n_rows)
        return Feature(name, float(mean), float(scale))
    categories = sorted(
        {category for part in filled.values() for category in part.categories or ()}
    )
    if len(categories) > MAX_CATEGORIES:
        raise ValueError(
            f"The column {name!r} has {len(categories):,} categories over all sites, "
            f"but the limit is {MAX_CATEGORIES:,}. Drop it, or merge categories."
        )
    if any(part.count < sizes[site] for site, part in parts.items()):
        categories.append(MISSING)
    return Feature(name, categories=tuple(categories))


def _summarise_column(table: Table, name: str) -> ColumnSummary:
    """Summarise a column, unless its categories would identify people."""
    column = table.columns[name]
    if not isinstance(column, Categories):
        known = column[~np.isnan(column)]
        if not len(known):
            return ColumnSummary()
        return ColumnSummary(len(known), *moments_of(known))
    check_anonymous(table, name, column)
    counts = column.counts()
    all_codes = table.codes.get(name, {})
    codes = {label: code for label, code in all_codes.items() if label in counts}
    categories = dict(sorted(counts.items()))
    return ColumnSummary(counts.total(), categories=categories, codes=codes)


def _is_valid(column: ColumnSummary) -> bool:
    """Tell whether a column could have this summary."""
    categories = column.categories
    has_valid_moments = (
        isinstance(column.count, int)
        and 0 <= column.count <= _MAX_ROWS
        and abs(column.mean) <= MAX_FEATURE_VALUE
        and 0 <= column.variance <= MAX_VARIANCE
    )
    has_valid_codes = column.codes.keys() <= (categories or {}).keys() and all(
        len(code.strip()) <= MAX_CATEGORY_LENGTH for code in column.codes.values()
    )
    has_valid_categories = categories is None or (
        sum(categories.values()) == column.count
        and min(categories.values(), default=0) >= 0
        and len(categories) <= MAX_CATEGORIES
        and all(0 < len(category) <= MAX_CATEGORY_LENGTH for category in categories)
    )
    return has_valid_moments and has_valid_codes and has_valid_categories
