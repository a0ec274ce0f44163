"""The cohort table of report.html: columns down, and all rows and each site across."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

from .elements import Content, aside, table, tag
from .fields import ReportFields

MAX_COLUMNS = 60
MAX_CATEGORIES = 12
MAX_SITES = 12
HIDDEN = "*"
_NO_DECIMALS_FROM = 1000

Entry = dict[str, Any]


def cohort(report: ReportFields) -> Iterator[Content]:
    """Yield the table that describes the training rows."""
    entries = list(islice(report.cohort.items(), MAX_COLUMNS))
    if report.outcome:
        entries.insert(0, ("Outcome", report.outcome))
    if not entries:
        return
    first = entries[0][1]
    sites = list(first["sites"]) if len(first["sites"]) <= MAX_SITES else []
    header = ["", _heading("All rows", first)]
    header += [_heading(site, first["sites"][site]) for site in sites]
    rows: list[list[Content]] = []
    for name, entry in entries:
        rows += _rows(name, [entry, *(entry["sites"][site] for site in sites)])
    yield aside(
        "The training rows: mean (standard deviation), or count (share of the rows)."
    )
    yield table(header, rows, "cohort")
    if any(HIDDEN in row[1:] for row in rows):
        yield aside(
            f"{HIDDEN} Not shown: it rests on fewer than {report.min_count} rows, or "
            "would give such a figure by subtraction."
        )
    is_abridged = (
        len(report.cohort) > MAX_COLUMNS
        or len(first["sites"]) > MAX_SITES
        or any(len(entry.get("counts", ())) > MAX_CATEGORIES for _, entry in entries)
    )
    if is_abridged:
        yield aside("This table is abridged. The whole is in report.json.")


def _heading(name: str, entry: Entry) -> Content:
    return tag("span", name, tag("small", f"n = {entry['n_rows']:,}"))


def _rows(name: str, entries: list[Entry]) -> Iterator[list[Content]]:
    """Yield the lines of one column, given its entry overall and at each site."""
    overall = entries[0]
    if "counts" in overall:
        yield [name, *[""] * len(entries)]
        for category in _commonest(overall["counts"]):
            cells = [_count(entry["counts"][category], entry) for entry in entries]
            yield [tag("span", category), *cells]
    else:
        yield [name, *map(_moments, entries)]
    if overall["n_missing"] != 0:
        cells = [_count(entry["n_missing"], entry) for entry in entries]
        yield [tag("span", tag("i", "missing")), *cells]


def _commonest(counts: dict[str, int | None]) -> list[str]:
    """Return the categories that are shown, in their own order."""
    by_size = sorted(counts, key=lambda category: -(counts[category] or 0))
    shown = set(by_size[:MAX_CATEGORIES])
    return [category for category in counts if category in shown]


def _count(count: int | None, entry: Entry) -> str:
    if count is None:
        return HIDDEN
    return f"{count:,} ({count / entry['n_rows']:.1%})" if count else "0"


def _moments(entry: Entry) -> str:
    if entry["n_missing"] == entry["n_rows"]:
        return "none"
    if entry["mean"] is None:
        return HIDDEN
    return f"{_number(entry['mean'])} ({_number(entry['std'])})"


def _number(value: float) -> str:
    """Format with three significant digits, or with all before the decimal point."""
    if abs(value) >= _NO_DECIMALS_FROM - 0.5:
        return f"{value:,.0f}"
    return f"{value:#.3g}".rstrip(".") if value else "0"
