"""Warnings of sites that seem to mean the same, but spell or measure it differently."""

import re
import unicodedata
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import suppress

import numpy as np

from .libsvm import compare_bases
from .summary import ColumnSummary, Summary

# A site with fewer values in a column says too little about its scale.
MIN_VALUES = 10
_SYNONYMS = {
    word: words[0]
    for words in (
        ("yes", "y", "true", "1", "ja", "oui", "si"),
        ("no", "n", "false", "0", "nein", "non"),
        ("female", "woman", "women", "weiblich"),
        ("male", "man", "men", "mannlich"),
    )
    for word in words
}


def differences(
    summaries: Mapping[str, Summary],
    classes: Mapping[str, Mapping[object, int]],
    is_named: Callable[[str], bool] = lambda column: False,
) -> list[str]:
    """Return all warnings. `classes` holds each site's number of rows by class.

    `is_named` tells the columns of whose scale another warning speaks already.
    """
    found = list(spellings(classes, "the label"))
    columns: dict[str, tuple[str, dict[str, ColumnSummary]]] = {}
    for site, summary in sorted(summaries.items()):
        for name, part in summary.columns.items():
            parts = columns.setdefault(name.casefold(), (name, {}))[1]
            if site in parts:  # Two of its columns differ only in case.
                parts = columns.setdefault(f"\0{name}", (name, {}))[1]
            parts[site] = part
    for name, parts in columns.values():
        texts = {s: it.categories for s, it in parts.items() if it.categories}
        found += spellings(texts, f"the column {name!r}")
        found += () if is_named(name) else far_sites(name, parts, classes)
    sparse = [(repr(s), it.columns) for s, it in summaries.items() if it.is_sparse]
    return [*found, note.text] if (note := compare_bases(*sparse)) else found


def spellings(values: Mapping[str, Collection[object]], where: str) -> Iterator[str]:
    """Name values that look like one another's spellings, and never meet at a site."""
    sites: dict[str, set[str]] = {}
    for site, own in values.items():
        for value in own:
            sites.setdefault(str(value), set()).add(site)
    groups: dict[str, list[str]] = {}
    for text in sorted(sites):
        groups.setdefault(_plain(text), []).append(text)
    pairs = {
        (min(a, b), max(a, b))
        for key, group in groups.items()
        for other in _short_forms(key)
        for a in group[:10]
        for b in groups.get(other, ())[:10]
        if sites[a].isdisjoint(sites[b])
    }
    if not pairs:
        return
    shown = "; ".join(
        f"{a!r} at {min(sites[a])!r} and {b!r} at {min(sites[b])!r}"
        for a, b in sorted(pairs)[:5]
    )
    way_out = "spell them alike, or list them under [values] in the study file"
    if any(_repaired(text) != text for pair in pairs for text in pair):
        way_out = "give each file its own `encoding`, as in a.csv=cp1252"
    yield (
        f"In {where}, some values look alike but never meet at a site, and count as "
        f"different: {shown}. If they mean the same, {way_out}."
    )


def far_sites(
    name: str,
    parts: Mapping[str, ColumnSummary],
    classes: Mapping[str, Mapping[object, int]],
) -> Iterator[str]:
    """Name the sites whose numbers lie far above or below those of the middle site."""
    sites = [
        s for s, it in parts.items() if it.count >= MIN_VALUES and not it.categories
    ]
    if len(sites) < 2:
        return
    sites.sort(key=lambda site: (parts[site].mean, parts[site].variance))
    middle = sites[len(sites) // 2]
    far = [
        site
        for site in sites
        if _is_far(parts[site], parts[middle], _overlap(classes, site, middle) >= 0.3)
    ]
    if far:
        shown = ", ".join(_shown(site, parts[site]) for site in far[:5])
        yield (
            f"The column {name!r} has mean and deviation {shown}, but "
            f"{_shown(middle, parts[middle])}. Check that the sites use one unit and "
            "one mark for missing values; convert the column, or drop it."
        )


def _is_far(a: ColumnSummary, b: ColumnSummary, have_like_classes: bool) -> bool:
    means, deviations = np.array([a.mean, b.mean]), np.sqrt([a.variance, b.variance])
    small, large = np.argsort(np.abs(means))
    # Another unit scales the mean and the deviation together. Classes can do so too,
    # but less, and a few outliers only by leaving the mean small beside the deviation.
    factor, steadiness = (4, 0.5) if have_like_classes else (15, 1.5)
    is_scaled = (
        deviations.min() > 0
        and abs(means[large]) > factor * abs(means[small])
        and deviations[large] > factor * deviations[small]
        and (np.abs(means) > steadiness * deviations).all()
    )
    if is_scaled or not have_like_classes or not deviations.any():
        return bool(is_scaled)
    is_shifted = abs(means[0] - means[1]) > 2 * np.hypot(*deviations)
    is_flag = (np.abs(means) <= 1).all() and (deviations <= 0.5).all()
    is_wider = (
        min(a.count, b.count) >= 30 and 0 < 50 * deviations.min() < deviations.max()
    )
    return bool((is_shifted and not is_flag) or is_wider)


def _overlap(classes: Mapping[str, Mapping[object, int]], *sites: str) -> float:
    """Return the share of rows in which two sites' mixes of classes agree."""
    a, b = (classes.get(site, {}) for site in sites)
    n_a, n_b = sum(a.values()), sum(b.values())
    if not n_a or not n_b:
        return 1
    return sum(min(n / n_a, b.get(label, 0) / n_b) for label, n in a.items())


def _shown(site: str, part: ColumnSummary) -> str:
    return f"{part.mean:.3g} ± {np.sqrt(part.variance):.3g} at {site!r}"


def _repaired(text: str) -> str:
    """Undo the reading of UTF-8 as Windows text."""
    with suppress(UnicodeError):
        return text.encode("cp1252").decode()
    return text


def _plain(text: str) -> str:
    """Strip case, accents, punctuation between words, and idle zeros."""
    text = unicodedata.normalize("NFKD", _repaired(text)).casefold()
    text = re.sub(r"[\u0300-\u036f\s_]|(?<=[^\W\d])[-.](?=\w)|\.$", "", text)
    return re.sub(r"^0+(?=\d)|(?<=\d)\.0+$", "", text)


def _short_forms(key: str) -> set[str]:
    """Return a value, its synonym, and its first letters if they could stand for it."""
    forms = {key, _SYNONYMS.get(key, key)}
    if key.isalpha() and len(key) > 2 and not re.fullmatch(r"[ivx]+[abc]?", key):
        forms |= {key[:n] for n in range(1, 5) if n < len(key) - 1}
    return forms
