"""The sections of report.html. Everything in it comes from the report."""

import json
import re
from collections.abc import Iterator
from itertools import accumulate
from xml.etree.ElementTree import tostring

from . import html_scores
from .charts import line_chart
from .elements import Content, aside, shaded, table, tag
from .fields import ReportFields, TuningReport
from .findings import SCORE_NAMES
from .text import format_bytes, landmarks_line, method_line

STYLE = """
:root { color-scheme: light }
body { font: 16px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff;
  max-width: 58rem; margin: auto; padding: 1rem 1rem 3rem; overflow-wrap: anywhere }
h1 { margin: .5rem 0 0 } h2 { margin: 2.2rem 0 .4rem; font-size: 1.25rem }
.aside { color: #55606e; margin: .3rem 0 .6rem }
.tiles, .charts { display: grid; gap: .75rem; margin: 1rem 0 }
.tiles { grid-template-columns: repeat(auto-fit, minmax(9.5rem, 1fr)) }
.charts { grid-template-columns: repeat(auto-fill, minmax(min(20rem, 100%), 1fr)) }
.tiles div { background: #eef4f9; border-radius: 6px; padding: .6rem .9rem }
.tiles b { display: block; font-size: 1.9rem; line-height: 1.2 }
.lead, .warning { border-left: 4px solid #0072b2; padding: .4rem .9rem;
  margin: .7rem 0 }
.warning { border-color: #d55e00; background: #fff6ee }
figure { margin: 0 } figcaption span { margin-left: .9rem; white-space: nowrap }
.key { height: .9rem; margin: 0 .3rem -.1rem 0 } figcaption span { display: inline-block
} .square { grid-template-columns: repeat(auto-fill, minmax(min(17rem, 100%), 1fr));
  align-items: end } .forest { max-width: 44rem } svg .guide { stroke: #9aa5b1 }
.tiles small { color: #55606e }
svg text { font-size: 13px; fill: #55606e; text-anchor: middle }
svg .end { text-anchor: end } svg line { stroke: #dde3ea }
svg polyline { fill: none; stroke-width: 2 }
.scroll { overflow-x: auto } table { border-collapse: collapse }
th, td { padding: .3rem .7rem; text-align: right; border-bottom: 1px solid #dde3ea;
  font-variant-numeric: tabular-nums; overflow-wrap: break-word; max-width: 16rem }
td { white-space: nowrap } tr > :first-child { text-align: left; padding-left: 0 }
tbody th { font-weight: 500 }
.bar { display: inline-block; width: 4.5rem; height: .6rem; margin-left: .5rem }
.heat td { border: 2px solid #fff; text-align: center; min-width: 2rem }
.heat thead th + th { text-align: center }
.heat .best { font-weight: 700; outline: 3px solid #e69f00; outline-offset: -3px }
.heat .pruned { font-style: italic }
.plain td { text-align: left; white-space: normal; overflow-wrap: anywhere;
  max-width: none }
pre { white-space: pre-wrap; background: #f4f6f8; padding: .7rem; border-radius: 6px }
summary { cursor: pointer; color: #0072b2 }
@media (max-width: 30rem) { th, td { padding: .3rem .35rem; font-size: .85rem }
  .bar { width: 1.5rem } figcaption b { display: block } }
"""
# Even if some text did become markup, it could neither run nor fetch anything.
CONTENT_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def render(report: ReportFields) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=CONTENT_POLICY),
        tag("title", "flwr-svm report"),
        tag("style", STYLE),
    )
    body = tag(
        "body",
        *_summary(report),
        *html_scores.scores(report),
        *_notes(report),
        *html_scores.curves(report),
        *html_scores.sites(report),
        *html_scores.confusion(report),
        *html_scores.weights(report),
        *_sites(report),
        *_convergence(report),
        *(_tuning(report.tuning) if report.tuning else ()),
        *_settings(report),
    )
    page = tag("html", head, body, lang="en")
    return f"<!DOCTYPE html>\n{tostring(page, 'unicode', method='html')}\n"


def _score(value: float | None) -> str:
    return "none" if value is None else f"{value:.3f}"


def _summary(report: ReportFields) -> Iterator[Content]:
    is_evaluation = report.method == "evaluation"
    yield tag("h1", "Evaluation report" if is_evaluation else "Training report")
    yield from html_scores.headline(report)
    yield tag("p", f"{method_line(report)} {report.status}")
    left = "No row left its site."
    if report.rows_disclosed and report.n_rows:
        left = (
            f"{report.rows_disclosed:,} of {report.n_rows:,} rows "
            f"({report.rows_disclosed / report.n_rows:.0%}) left their site."
        )
    promise = "No privacy is guaranteed."
    if report.epsilon is not None:
        promise = f"Each row is protected at ε = {report.epsilon:.3g}."
    details = f" {report.privacy} {report.secure_aggregation or ''}"
    yield tag("p", tag("b", f"{left} {promise}"), details, class_="lead")
    if report.kernel_explained is not None:
        yield aside(landmarks_line(report))
    for site, reason in report.failed_sites.items():
        verb = "is missing" if site in report.missing_sites else "failed at least once"
        yield tag("p", f"Site {site!r} {verb}: {reason}.", class_="warning")


def _notes(report: ReportFields) -> Iterator[Content]:
    if report.warnings:
        yield tag("h2", "Notes")
        yield tag("ul", *(tag("li", *_with_code(note)) for note in report.warnings))


def _with_code(text: str) -> Iterator[Content]:
    """Set an option's name, which stands between backticks, as code."""
    for index, part in enumerate(re.split(r"`([a-z-]+)`", text)):
        yield tag("code", part) if index % 2 else part


def _convergence(report: ReportFields) -> Iterator[Content]:
    if len(rounds := report.per_round) < 2:
        return
    totals = list(accumulate(it.rows_disclosed for it in rounds))
    last = next((it.metrics for it in reversed(rounds) if it.metrics), {})
    names = [it for it in ("accuracy", "f1_macro", "r2", "outlier_share") if it in last]
    scores = {
        SCORE_NAMES[name]: {
            it.round: it.metrics[name] or 0 for it in rounds if it.metrics
        }
        for name in names
    }
    rows = {
        "Disclosed": {number: n for number, n in enumerate(totals, start=1) if n},
        "Support vectors": {it.round: it.n_support for it in rounds if it.n_support},
    }
    charts = (
        line_chart("Test scores", scores),
        line_chart("Rows", rows),
        line_chart(
            "Training loss", {"": {it.round: it.loss for it in rounds if it.loss}}
        ),
        line_chart(
            "ε spent", {"": {it.round: it.epsilon for it in rounds if it.epsilon}}
        ),
    )
    yield tag("h2", "Convergence")
    yield tag("div", *charts, class_="charts")
    header = ["Round", "Stage", "Sites", "Rows out", "Up", "Down", *list(scores)[:1]]
    lines = (
        (
            str(it.round),
            it.stage,
            f"{len(it.per_site) - len(it.failed_sites)} of {len(it.per_site)}",
            f"{it.rows_disclosed:,}",
            format_bytes(it.bytes_up),
            format_bytes(it.bytes_down),
            *(_score(it.metrics[name]) if it.metrics else "" for name in names[:1]),
        )
        for it in rounds
    )
    yield tag("details", tag("summary", "Every round"), table(header, lines))


def _sites(report: ReportFields) -> Iterator[Content]:
    lines: list[list[Content]] = []
    for name, site in report.per_site.items():
        bar = None
        if report.rows_disclosed:
            end = f"{site.rows_disclosed / (site.n_rows or 1):.0%}"
            fill = f"background:linear-gradient(90deg,#d55e00 {end},#dde3ea {end})"
            bar = tag("span", class_="bar", style=fill)
        lines.append(
            [
                name,
                "not sent" if site.n_rows is None else f"{site.n_rows:,}",
                tag("span", f"{site.rows_disclosed:,}", bar),
                format_bytes(site.bytes_up),
            ]
        )
    yield tag("h2", "What left each site")
    if report.epsilon is not None or report.secure_aggregation:
        yield aside("In this run, no site sends its own size or any score of its own.")
    if report.method == "evaluation":
        yield table(["Site", "Sent"], ([line[0], line[-1]] for line in lines))
    else:
        yield table(["Site", "Training rows", "Disclosed", "Sent"], lines)


def _tuning(tuning: TuningReport) -> Iterator[Content]:
    if not tuning.candidates:
        return
    penalty = next(iter(tuning.candidates[0].params))
    scores = sorted(it.score for it in tuning.candidates if it.score is not None) or [0]
    # One hopeless candidate must not leave all the others the same colour.
    low = max(scores[0], scores[-1] - 4 * (scores[-1] - scores[len(scores) // 2]))
    lines: dict[float, list[Content]] = {}
    for it in tuning.candidates:
        strength = max(0, (it.score or 0) - low) / (scores[-1] - low or 1)
        text, kind = _score(it.score), "best" * (it.params == tuning.best_params)
        if it.pruned_in:
            text, kind = f"({text})", "pruned"
        lines.setdefault(it.params[penalty], []).append(shaded(text, strength, kind))
    gammas = dict.fromkeys(it.params.get("gamma") for it in tuning.candidates)
    yield tag("h2", "Tuning")
    yield tag("p", f"{tuning}.")
    yield aside(
        "Scores in brackets are the last of a candidate that was pruned."
        + " The search by sums gives estimates." * (tuning.method == "sums")
    )
    yield table(
        ["", *("Score" if it is None else f"γ = {it:g}" for it in gammas)],
        ([f"{penalty} = {value:g}", *cells] for value, cells in lines.items()),
        "heat",
    )


def _settings(report: ReportFields) -> Iterator[Content]:
    settings = dict(report.settings)
    if report.tuning and (best := report.tuning.best_params):
        settings |= {name: f"{value:g}, by tuning" for name, value in best.items()}
    yield tag("h2", "To repeat this run")
    if command := settings.pop("command", None):
        yield tag("pre", command)
    lines = (
        (
            name,
            value if isinstance(value, str) else json.dumps(value, ensure_ascii=False),
        )
        for name, value in settings.items()
        if value is not None
    )
    yield table((), lines, "plain")
    yield aside(", ".join(f"{name} {it}" for name, it in report.versions.items()))
