"""All of a report's scores as one table, for a data frame and for scores.csv."""

import csv
import io
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from .._config.options import ALONE, CV, HOLDOUT, SITE_OUT, TEST
from .fields import ReportFields
from .findings import (
    FEDERATED,
    HELD_OUT,
    SCORES_OF_A_CLASS,
    ScoreSet,
    ranked_importance,
    site_scores,
)

if TYPE_CHECKING:
    import pandas as pd

_DTYPES = {
    "source": object,
    "site": object,
    "column": object,
    "category": object,
    "score": object,
    "positive": object,
    "value": float,
    "low": float,
    "high": float,
    "n_rows": "Int64",
    "undefined": object,
}
# Where a spreadsheet could see a formula begin: at the start of a cell, or after what
# some locales take for the end of one.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@])""")
_NUMBER = re.compile(r"[+-]?[0-9]+(\.[0-9]+)?")

Record = dict[str, Any]


def score_frame(report: ReportFields) -> "pd.DataFrame":
    """Return the table that `Report.to_frame` describes."""
    import pandas as pd  # It is slow to import.

    rows = [[record.get(name) for name in _DTYPES] for record in _records(report)]
    return pd.DataFrame(rows, columns=list(_DTYPES), dtype=object).astype(_DTYPES)


def score_csv(report: ReportFields) -> bytes:
    """Return the same table as CSV, with the byte order mark that Excel needs."""
    file = io.StringIO()
    writer = csv.DictWriter(file, _DTYPES)
    writer.writeheader()
    for record in _records(report):
        writer.writerow({name: _inert(cell) for name, cell in record.items()})
    return file.getvalue().encode("utf-8-sig", errors="replace")


def _inert(cell: object) -> object:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""
    if not isinstance(cell, str) or _NUMBER.fullmatch(cell):
        return cell
    return _FORMULA.sub(r"\1'", cell)


def _records(report: ReportFields) -> Iterator[Record]:
    """Yield the overall scores, the sites', the subgroups', and the importances."""
    yield from _scores(report, ScoreSet.from_test_rows(report), source=TEST)
    for kind in (HOLDOUT, CV):
        yield from _entry(report, report.validation.get(kind, {}), source=kind)
    yield from _site_records(report)
    source = report.subgroup_source
    for column, by_category in report.subgroups.items():
        for category, entry in by_category.items():
            yield from _entry(
                report, entry, source=source, column=column, category=category
            )
    for column, loss in ranked_importance(report).items():
        yield {
            "source": report.importance_source,
            "column": column,
            "score": f"{report.importance_score or 'score'}_importance",
            "value": loss,
        }


def _site_records(report: ReportFields) -> Iterator[Record]:
    for site, own in report.per_site.items():
        yield from _scores(report, ScoreSet.from_test_rows(own), source=TEST, site=site)
    for site, by_source in site_scores(report).items():
        for kind, source in [(HOLDOUT, HELD_OUT), (CV, FEDERATED)]:
            if source in by_source:
                yield from _scores(report, by_source[source], source=kind, site=site)
    for kind in (SITE_OUT, ALONE):
        for site, entry in report.validation.get(kind, {}).items():
            yield from _entry(report, entry, source=kind, site=site)


def _entry(report: ReportFields, entry: Record, **keys: str | None) -> Iterator[Record]:
    return _scores(report, ScoreSet.from_validation("", entry), **keys)


def _scores(
    report: ReportFields, scores: ScoreSet, **keys: str | None
) -> Iterator[Record]:
    for name, value in scores.metrics.items():
        low, high = scores.intervals.get(name, (None, None))
        yield keys | {
            "score": name,
            "positive": report.positive if name in SCORES_OF_A_CLASS else None,
            "value": value,
            "low": low,
            "high": high,
            "n_rows": scores.n_rows,
            "undefined": scores.undefined.get(name),
        }
