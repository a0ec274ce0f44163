"""Sites that seem to mean the same, but spell or measure it differently."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from .column_bases import compare_bases
from .lookalikes import find_twins, lookalike_pairs, repaired
from .summary import ColumnSummary, Summary
from .table import match_names

# A site with fewer values in a column says too little about its scale.
MIN_VALUES = 10
# Sites whose mixes of classes agree in this share of rows should have like columns.
MIN_OVERLAP = 0.3
# Another unit multiplies both the mean and the deviation by at least the first number,
# and leaves the mean at least the second number of deviations from zero.
_UNIT_LIMITS = (4, 0.5)
_UNIT_LIMITS_FOR_UNLIKE_CLASSES = (15, 1.5)
_MIN_STANDARD_ERRORS = 8  # between a mean and zero
_MIN_GAP = 2  # between two means that lie apart, in deviations of their difference
# Among so many values, one column is far wider if its deviation is so many times more.
_MIN_VALUES_FOR_WIDTH = 30
_MIN_WIDTH_RATIO = 50
_MAX_SHOWN = 5  # values or sites, in one message


@dataclass(frozen=True)
class Difference:
    """Something in which the sites differ. A clash would probably spoil the model."""

    text: str
    is_clash: bool = False


def differences(
    summaries: Mapping[str, Summary],
    classes: Mapping[str, Mapping[object, int]],
    listed: Collection[str | None] = (),
    has_scale_note: Callable[[str], bool] = lambda column: False,
) -> list[Difference]:
    """Compare the sites' labels and columns.

    Parameters
    ----------
    summaries : mapping of site to Summary
        The sites that have tables.
    classes : mapping of site to mapping of label to int
        Each site's number of rows by class.
    listed : collection of str or None, default=()
        The columns whose values the study file lists; None stands for the label.
    has_scale_note : callable, default=never
        Given a column's name, tells whether its scale has been reported already. If
        so, only a clash is reported again.

    Returns
    -------
    differences : list of Difference
    """
    # The parts of one table differ by chance, and that table was checked whole.
    are_separate = bool(summaries) and not any(
        summary.is_part for summary in summaries.values()
    )
    found: list[Difference] = []
    if None not in listed:
        found += _spellings(classes, "the label", "classes", are_separate)
    listed_columns = [name for name in listed if name is not None]
    for name, parts in _by_column(summaries):
        texts = {site: part.categories or {} for site, part in parts.items()}
        if not match_names([name], listed_columns):
            codes = {pair for part in parts.values() for pair in part.codes.items()}
            where = f"the column {name!r}"
            found += _spellings(texts, where, "[categories]", are_separate, codes)
        may_clash = are_separate and all(
            summary.is_file and not match_names([name], summary.conventions.numeric)
            for summary in summaries.values()
        )
        for difference in _scales(name, parts, classes, may_clash):
            if difference.is_clash or not has_scale_note(name):
                found.append(difference)
    sparse = [
        (repr(site), summary.columns)
        for site, summary in summaries.items()
        if summary.is_sparse
    ]
    note = compare_bases(*sparse)
    if note:
        found.append(Difference(note.text))
    return found


def _by_column(
    summaries: Mapping[str, Summary],
) -> Collection[tuple[str, dict[str, ColumnSummary]]]:
    """Return each column's name, with its summary at each site."""
    columns: dict[str, tuple[str, dict[str, ColumnSummary]]] = {}
    for site, summary in sorted(summaries.items()):
        for name, part in summary.columns.items():
            parts = columns.setdefault(name.casefold(), (name, {}))[1]
            if site in parts:  # Two of its columns differ only in case.
                parts = columns.setdefault(f"\0{name}", (name, {}))[1]
            parts[site] = part
    return columns.values()


def _spellings(
    values: Mapping[str, Collection[object]],
    where: str,
    study_key: str,
    may_clash: bool,
    codes: Collection[tuple[str, str]] = (),
) -> Iterator[Difference]:
    """Name values that look like one another's spellings, or a label and its code."""
    sites: dict[str, set[str]] = {}
    for site, own in values.items():
        for value in own:
            sites.setdefault(str(value), set()).add(site)
    pairs = [
        (a, b)
        for a, b in sorted({*lookalike_pairs(sites), *codes})
        if a in sites and b in sites and sites[a].isdisjoint(sites[b])
    ]
    if not pairs:
        twins = find_twins(sites)
        if twins:
            both = "{!r} and {!r}".format(*twins)
            yield Difference(f"{both} both occur in {where}, and count as different.")
        return
    shown = "; ".join(
        f"{a!r} at {min(sites[a])!r} and {b!r} at {min(sites[b])!r}"
        for a, b in pairs[:_MAX_SHOWN]
    )
    advice = "spell them alike, or list them under [values] in the study file"
    if any(repaired(text) != text for pair in pairs for text in pair):
        advice = "give each file its own `encoding`, as in a.csv=cp1252"
    text = f"In {where}, some values look alike but never meet at a site: {shown}."
    if may_clash:
        text += (
            f" If they mean the same, {advice}. If they differ, list all values under "
            f"{study_key} in the study file."
        )
    else:
        text += " They count as different."
    yield Difference(text, may_clash)


def _scales(
    name: str,
    parts: Mapping[str, ColumnSummary],
    classes: Mapping[str, Mapping[object, int]],
    may_clash: bool,
) -> Iterator[Difference]:
    """Name the sites whose numbers lie far above or below those of the middle site."""
    sites = [
        site
        for site, part in parts.items()
        if part.count >= MIN_VALUES and not part.categories
    ]
    if len(sites) < 2:
        return
    sites.sort(key=lambda site: (parts[site].mean, parts[site].variance))
    middle = sites[len(sites) // 2]
    scaled = []
    shifted = []
    for site in sites:
        have_like_classes = _overlap(classes, site, middle) >= MIN_OVERLAP
        if _is_scaled(parts[site], parts[middle], have_like_classes):
            scaled.append(site)
        elif have_like_classes and _is_shifted(parts[site], parts[middle]):
            shifted.append(site)
    if not scaled and not shifted:
        return
    shown = ", ".join(
        _shown(site, parts[site]) for site in (scaled + shifted)[:_MAX_SHOWN]
    )
    text = (
        f"The column {name!r} has mean and deviation {shown}, but "
        f"{_shown(middle, parts[middle])}."
    )
    if scaled and may_clash:
        advice = (
            "If the units differ, convert the column or list it under the option "
            "`drop`. If the numbers are right, list it under `numeric`."
        )
        yield Difference(f"{text} {advice}", is_clash=True)
    else:
        yield Difference(f"{text} The numbers are taken as they are.")


def _is_scaled(a: ColumnSummary, b: ColumnSummary, have_like_classes: bool) -> bool:
    """Tell whether one column looks like the other in another unit."""
    sizes = np.abs([a.mean, b.mean])
    deviations = np.sqrt([a.variance, b.variance])
    small, large = np.argsort(sizes)
    # Another unit scales the mean and the deviation together. Classes can do so too,
    # but less, and a few outliers only by leaving the mean small beside the deviation.
    limits = _UNIT_LIMITS if have_like_classes else _UNIT_LIMITS_FOR_UNLIKE_CLASSES
    factor, min_size = limits
    # In a few rows of a long-tailed column, so can chance.
    min_size = max(min_size, _MIN_STANDARD_ERRORS / np.sqrt(min(a.count, b.count)))
    return bool(
        deviations.min() > 0
        and sizes[large] > factor * sizes[small]
        and deviations[large] > factor * deviations[small]
        and (sizes > min_size * deviations).all()
    )


def _is_shifted(a: ColumnSummary, b: ColumnSummary) -> bool:
    """Tell whether two columns hardly overlap, or one is far wider."""
    deviations = np.sqrt([a.variance, b.variance])
    if not deviations.any():
        return False
    is_apart = abs(a.mean - b.mean) > _MIN_GAP * np.hypot(*deviations)
    may_be_binary = max(abs(a.mean), abs(b.mean)) <= 1 and deviations.max() <= 0.5
    if is_apart and not may_be_binary:
        return True
    if min(a.count, b.count) < _MIN_VALUES_FOR_WIDTH:
        return False
    return bool(0 < _MIN_WIDTH_RATIO * deviations.min() < deviations.max())


def _overlap(
    classes: Mapping[str, Mapping[object, int]], site: str, other: str
) -> float:
    """Return the share of rows in which two sites' mixes of classes agree."""
    counts = classes.get(site, {})
    other_counts = classes.get(other, {})
    n_rows = sum(counts.values())
    n_other_rows = sum(other_counts.values())
    if not n_rows or not n_other_rows:
        return 1
    return sum(
        min(count / n_rows, other_counts.get(label, 0) / n_other_rows)
        for label, count in counts.items()
    )


def _shown(site: str, part: ColumnSummary) -> str:
    return f"{part.mean:.3g} ± {np.sqrt(part.variance):.3g} at {site!r}"
