"""What a site says about its columns, and the preprocessing that all agree on."""

import json
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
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
from .spelling import UNIT, as_digit, category_for, unit_key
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

_MAX_CONVENTIONS_LENGTH = 1_000_000


@dataclass(frozen=True)
class ColumnSummary:
    """Counts and moments of a column's numbers, or the count of each category."""

    count: int = 0  # of cells that have a value
    mean: float = 0.0
    variance: float = 0.0
    categories: dict[str, int] | None = None
    # The code of each category that is a value label, as in Stata.
    codes: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Summary:
    """One site's columns. Without preprocessing, only their names are filled in."""

    columns: dict[str, ColumnSummary]
    is_sparse: bool
    units: dict[str, str] = field(default_factory=dict)
    conventions: Conventions = field(default_factory=Conventions)
    is_file: bool = field(default=False, compare=False)
    is_part: bool = field(default=False, compare=False)  # see `Table`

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
        units = {name: it for name, it in table.units.items() if name in columns}
        rules = table.conventions.about(columns)
        return cls(columns, table.is_sparse, units, rules, table.is_file, table.is_part)

    def to_json(self) -> str:
        columns = {name: vars(column) for name, column in self.columns.items()}
        content: dict[str, Any] = {"columns": columns, "is_sparse": self.is_sparse}
        extras = {
            "units": self.units,
            "conventions": self.conventions.to_dict(),
            "is_file": self.is_file,
            "is_part": self.is_part,
        }
        return json.dumps(content | {key: it for key, it in extras.items() if it})

    @classmethod
    def from_json(cls, text: str, n_rows: int = 2**40) -> "Summary":
        try:
            content = json.loads(text)
            columns = {k: ColumnSummary(**v) for k, v in content["columns"].items()}
            units, rules = content.get("units", {}), content.get("conventions", {})
            if (
                len(columns) <= MAX_COLUMNS
                and all(_is_sound(column, n_rows) for column in columns.values())
                and all(k in columns and UNIT.fullmatch(v) for k, v in units.items())
                and len(json.dumps(rules)) <= _MAX_CONVENTIONS_LENGTH
            ):
                flags = {
                    key: content.get(key) is True
                    for key in ("is_sparse", "is_file", "is_part")
                }
                conventions = Conventions.of(rules)
                return cls(columns, units=units, conventions=conventions, **flags)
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
    compare_bases(
        *((repr(s), it.columns) for s, it in summaries.items() if it.is_sparse)
    )
    widest = max(sites, key=lambda site: len(summaries[site].columns))
    names = list(summaries[widest].columns)
    implied = {n for s in summaries.values() if s.is_sparse for n in s.columns}
    names += sorted(implied.difference(names))
    aligned = {s: align(s, summaries[s], sizes[s], names, widest) for s in sites}
    units = _agree_on_units(summaries, names)
    rules = reduce(or_, (summaries[site].conventions for site in sites))
    if not preprocess:
        return Preprocessor(tuple(map(Feature, names)), False, units, rules)
    features, codes = [], {}
    for name in names:
        parts = {site: aligned[site][name] for site in sites}
        features.append(_agree_on_column(name, _with_one_truth(parts), sizes))
        codes[name] = _agree_on_codes(parts.values())
    rules |= Conventions(values={name: own for name, own in codes.items() if own})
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
    dense = {site: it.columns for site, it in summaries.items() if not it.is_sparse}
    folded = {
        site: {name.casefold(): name for name in it} for site, it in dense.items()
    }
    keys = {site: frozenset(names) for site, names in folded.items()}
    if (usual := majority(list(keys.values()))) is None:
        return {}
    model = folded[min(site for site in keys if keys[site] == usual)]
    odd = {}
    for site, own in folded.items():
        extra = [own[key] for key in own if key not in model]
        if absent := [model[key] for key in model if key not in own]:
            advice = f" {suggest(absent[0], extra)}" if extra else ""
            odd[site] = (
                f"it lacks the column {absent[0]!r}, which the others have.{advice}"
                " Add it, even empty, or drop it at every site"
            )
        elif extra:
            odd[site] = (
                f"it has the column {extra[0]!r}, which the others lack; drop it"
            )
    alike = [site for site in dense if keys[site] == usual]
    for key, name in model.items():
        parts = {site: dense[site][folded[site][key]] for site in alike}
        kinds = {
            site: "numbers" if part.categories is None else "text"
            for site, part in _with_one_truth(parts).items()
            if part.count
        }
        kind = majority(list(kinds.values()))
        odd |= {
            site: f"its column {name!r} holds {own}, but the others' holds {kind}; "
            "correct it, or list the codes under [values] in the study file"
            for site, own in kinds.items()
            if kind not in (None, own)
        }
    return odd


def majority(values: Sequence[T]) -> T | None:
    """Return the value that over half of these have, if there is one."""
    common = Counter(values).most_common(1)
    return common[0][0] if common and 2 * common[0][1] > len(values) else None


def preprocessed(
    site: str, statistics: DataStatistics, summary: Summary, by: Preprocessor
) -> DataStatistics:
    """Return the census that a site would give of its rows after preprocessing."""
    columns = align(site, summary, statistics.n_rows, by.names, None)
    if not by.imputes:
        # Put the site's moments in the agreed order; an absent column is all zero.
        own = list(summary.columns)
        if len(statistics.mean) != len(own):  # They are of all its cells at once.
            return replace(statistics, n_features=len(own)).widened(len(columns))
        found, places = match_names(by.names, own), {n: i for i, n in enumerate(own)}
        order = [places[found[name]] if name in found else -1 for name in by.names]
        mean, variance = (
            np.append(statistics.mean, 0)[order],
            np.append(statistics.variance, 0)[order],
        )
        return replace(
            statistics, n_features=len(columns), mean=mean, variance=variance
        )
    n_rows, moments = statistics.n_rows, []
    for feature in by.in_output_order:
        column = columns[feature.name]
        if feature.categories is None:
            column = _as_numbers(column)
            share = column.count / n_rows  # The other cells are imputed, as zero.
            offset = (column.mean - feature.centre) / feature.scale
            spread = column.variance / feature.scale**2 + (1 - share) * offset**2
            moments.append((share * offset, share * spread))
        counts = Counter({MISSING: n_rows - column.count})
        known = set(feature.categories or ())
        for category, count in (column.categories or {}).items():
            counts[category_for(category, known)] += count
        for category in feature.categories or ():
            share = counts.get(category, 0) / n_rows
            moments.append((share, share * (1 - share)))
    mean, variance = np.array(moments).T
    return replace(
        statistics, n_features=by.n_features_out, mean=mean, variance=variance
    )


def align(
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


def _agree_on_units(
    summaries: Mapping[str, Summary], names: list[str]
) -> dict[str, str]:
    first: dict[str, tuple[str, str]] = {}
    for site, summary in sorted(summaries.items()):
        for name, own in match_names(names, summary.columns).items():
            if unit := summary.units.get(own):
                other, agreed = first.setdefault(name, (site, unit))
                if unit_key(unit) != unit_key(agreed):
                    raise ValueError(
                        f"The column {name!r} is in {agreed} at site {other!r} but in "
                        f"{unit} at {site!r}, and a column has one unit. Convert it, "
                        "or drop it at every site."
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


def _with_one_truth(parts: Mapping[str, ColumnSummary]) -> Mapping[str, ColumnSummary]:
    """Count TRUE and FALSE as 1 and 0, if that is what other sites have."""
    numbers = [it for it in parts.values() if it.count and it.categories is None]
    texts = {name for it in parts.values() for name in it.categories or ()}
    if not texts & {"True", "False"} or not texts <= {"True", "False", "1", "0"}:
        return parts
    if numbers:  # Zeros and ones have this variance.
        are_flags = all(
            np.isclose(it.variance, it.mean * (1 - it.mean)) for it in numbers
        )
        return {s: _as_numbers(it) for s, it in parts.items()} if are_flags else parts
    if texts <= {"True", "False"}:
        return parts
    return {s: replace(it, categories=_as_digits(it)) for s, it in parts.items()}


def _as_digits(part: ColumnSummary) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for name, count in (part.categories or {}).items():
        counts[as_digit(name)] += count
    return counts


def _as_numbers(part: ColumnSummary) -> ColumnSummary:
    if not part.categories:
        return part
    share = _as_digits(part).get("1", 0) / max(1, part.count)
    return ColumnSummary(part.count, share, share * (1 - share))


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
        n_rows = sum(sizes.values())
        scale = standard_scale(mean, variance * table[:, 0].sum() / n_rows, n_rows)
        return Feature(name, float(mean), float(scale))
    if numbers := [site for site in filled if site not in text]:
        raise ValueError(
            f"The column {name!r} holds text at site {text[0]!r} but numbers at "
            f"{numbers[0]!r}, and a column has one type. Correct it or, if the "
            "numbers are codes, list each one's meaning under [values] in the "
            "study file."
        )
    categories = sorted({c for part in filled.values() for c in part.categories or ()})
    if len(categories) > MAX_CATEGORIES:
        raise ValueError(
            f"The column {name!r} has {len(categories):,} categories over all sites, "
            f"but the limit is {MAX_CATEGORIES:,}. Drop it, or merge categories."
        )
    if any(part.count < sizes[site] for site, part in parts.items()):
        categories.append(MISSING)
    return Feature(name, categories=tuple(categories))


def _summarise_text(table: Table, name: str, column: Categories) -> ColumnSummary:
    """List a column's categories, unless they would identify people."""
    check_anonymous(table, name, column)
    counts = column.counts()
    known = table.codes.get(name, {})
    codes = {label: code for label, code in known.items() if label in counts}
    categories = dict(sorted(counts.items()))
    return ColumnSummary(counts.total(), categories=categories, codes=codes)


def _is_sound(column: ColumnSummary, n_rows: int) -> bool:
    categories = column.categories
    return (
        isinstance(column.count, int)
        and 0 <= column.count <= n_rows
        and abs(column.mean) <= 1e150
        and column.codes.keys() <= (categories or {}).keys()
        and all(
            len(code.strip()) <= MAX_CATEGORY_LENGTH for code in column.codes.values()
        )
        and 0 <= column.variance <= 1e300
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
