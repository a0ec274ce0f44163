"""The sections of report.html on the run itself. Each yields its elements."""

import json
from collections.abc import Iterator, Sequence
from itertools import accumulate
from xml.etree.ElementTree import Element

from .charts import line_chart
from .elements import Content, aside, shaded_cell, table, tag
from .fields import CandidateReport, ReportFields, RoundReport
from .findings import SCORE_NAMES, disclosed_rows, protected_unit
from .text import format_bytes

_SCORES_BY_ROUND = ("accuracy", "f1_macro", "r2", "outlier_share")
# The shading of candidates spans at most this many times the gap from the median score
# to the best, so that one hopeless candidate cannot leave all others the same colour.
_MAX_SHADED_GAPS = 4


def verdict_on_rows(report: ReportFields, details: str = "") -> Element:
    """Say whether rows left and what is guaranteed. If any left, it is an alert."""
    guarantee = "No privacy is guaranteed."
    if report.epsilon is not None:
        unit = protected_unit(report)
        guarantee = f"Each {unit} is protected at ε = {report.epsilon:.3g}."
    if report.rows_disclosed:
        text = f"{disclosed_rows(report)} left their site. {guarantee}"
        return tag("p", tag("b", text), f" {details}", class_="alert")
    text = f"No row left its site. {guarantee}"
    return tag("p", tag("b", text), f" {details}", class_="lead")


def disclosure(report: ReportFields) -> Iterator[Content]:
    """Yield what left the sites, and a table of each one's rows and bytes."""
    yield verdict_on_rows(report, f"{report.privacy} {report.secure_aggregation or ''}")
    if not report.per_site:
        return
    if report.method == "evaluation":
        sent = [
            [name, format_bytes(site.bytes_up)]
            for name, site in report.per_site.items()
        ]
        yield table(["Site", "Sent"], sent)
        return
    rows: list[list[Content]] = []
    for name, site in report.per_site.items():
        n_rows = "not sent" if site.n_rows is None else f"{site.n_rows:,}"
        disclosed = tag("span", f"{site.rows_disclosed:,}")
        if report.rows_disclosed:
            disclosed.append(_share_bar(site.rows_disclosed / (site.n_rows or 1)))
        rows.append([name, n_rows, disclosed, format_bytes(site.bytes_up)])
    yield table(["Site", "Training rows", "Disclosed", "Sent"], rows)


def _share_bar(share: float) -> Element:
    fill = f"linear-gradient(90deg,#d55e00 {share:.0%},#dde3ea {share:.0%})"
    return tag("span", class_="bar", style=f"background:{fill}")


def convergence(report: ReportFields) -> Iterator[Content]:
    """Yield charts of the run by round, and a table of every round."""
    rounds = report.per_round
    if len(rounds) < 2:
        return
    metrics = {entry.round: entry.metrics for entry in rounds if entry.metrics}
    latest = metrics[max(metrics)] if metrics else {}
    names = [name for name in _SCORES_BY_ROUND if name in latest]
    scores = {
        SCORE_NAMES[name]: {number: metrics[number][name] or 0 for number in metrics}
        for name in names
    }
    totals = accumulate(entry.rows_disclosed for entry in rounds)
    disclosed = {number: total for number, total in enumerate(totals, start=1) if total}
    n_support = _by_round(rounds, "n_support")
    charts = [
        line_chart("Test scores", scores),
        line_chart("Rows", {"Disclosed": disclosed, "Support vectors": n_support}),
        line_chart("Training loss", {"": _by_round(rounds, "loss")}),
        line_chart("ε spent", {"": _by_round(rounds, "epsilon")}),
    ]
    yield tag("h3", "Convergence")
    yield tag("div", *charts, class_="charts")
    yield tag("details", tag("summary", "Every round"), _round_table(rounds, names[:1]))


def _by_round(rounds: Sequence[RoundReport], field: str) -> dict[int, float]:
    """Return a field's values by round, without those that are None or zero."""
    values = {entry.round: getattr(entry, field) for entry in rounds}
    return {number: value for number, value in values.items() if value}


def _round_table(rounds: Sequence[RoundReport], score_names: Sequence[str]) -> Element:
    header = ["Round", "Stage", "Sites", "Rows out", "Up", "Down"]
    header += [SCORE_NAMES[name] for name in score_names]
    rows = []
    for entry in rounds:
        n_asked = len(entry.per_site)
        row = [
            str(entry.round),
            entry.stage,
            f"{n_asked - len(entry.failed_sites)} of {n_asked}",
            f"{entry.rows_disclosed:,}",
            format_bytes(entry.bytes_up),
            format_bytes(entry.bytes_down),
        ]
        for name in score_names:
            row.append(_three_decimals(entry.metrics[name]) if entry.metrics else "")
        rows.append(row)
    return table(header, rows)


def tuning(report: ReportFields) -> Iterator[Content]:
    """Yield a heat map of the candidates, with C or nu down and gamma across."""
    search = report.tuning
    if not search or not search.candidates:
        return
    penalty = next(iter(search.candidates[0].params))
    lowest, highest = _shaded_range(search.candidates)
    rows: dict[float, list[Content]] = {}
    for candidate in search.candidates:
        text = _three_decimals(candidate.score)
        css_class = ""
        if candidate.pruned_in:
            text = f"({text})"
            css_class = "pruned"
        elif candidate.params == search.best_params:
            css_class = "best"
        strength = max(0, (candidate.score or 0) - lowest) / (highest - lowest or 1)
        value = candidate.params[penalty]
        row = rows.setdefault(value, [f"{penalty} = {value:g}"])
        row.append(shaded_cell(text, strength, css_class))
    gammas = dict.fromkeys(
        candidate.params.get("gamma") for candidate in search.candidates
    )
    header = ["Score" if gamma is None else f"γ = {gamma:g}" for gamma in gammas]
    caveats = []
    if any(candidate.pruned_in for candidate in search.candidates):
        caveats.append("A score in brackets is the last of a pruned candidate.")
    if search.method == "sums":
        caveats.append("The search by sums gives estimates.")
    yield tag("h3", "Tuning")
    yield tag("p", f"{search}.")
    if caveats:
        yield aside(" ".join(caveats))
    yield table(["", *header], rows.values(), "heat")


def _shaded_range(candidates: Sequence[CandidateReport]) -> tuple[float, float]:
    """Return the scores that get the lightest and the darkest shade."""
    scores = sorted(
        candidate.score for candidate in candidates if candidate.score is not None
    )
    if not scores:
        return 0, 0
    best = scores[-1]
    median = scores[len(scores) // 2]
    return max(scores[0], best - _MAX_SHADED_GAPS * (best - median)), best


def settings(report: ReportFields) -> Iterator[Content]:
    shown = dict(report.settings)
    if report.tuning and report.tuning.best_params:
        for name, value in report.tuning.best_params.items():
            shown[name] = f"{value:g}, by tuning"
    yield tag("h3", "To repeat this run")
    command = shown.pop("command", None)
    if command:
        yield tag("pre", command)
    rows = []
    for name, setting in shown.items():
        if isinstance(setting, str):
            rows.append([name, setting])
        elif setting is not None:
            rows.append([name, json.dumps(setting, ensure_ascii=False)])
    yield table([], rows, "plain")
    versions = [f"{name} {version}" for name, version in report.versions.items()]
    yield aside(", ".join(versions))


def _three_decimals(score: float | None) -> str:
    return "none" if score is None else f"{score:.3f}"
