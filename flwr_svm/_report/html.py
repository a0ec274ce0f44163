"""report.html: its top, and the order of its sections."""

import re
from collections.abc import Iterator
from xml.etree.ElementTree import tostring

from . import html_run, html_scores
from .elements import Content, aside, section, tag
from .fields import ReportFields
from .findings import is_unconverged
from .html_cohort import cohort
from .methods import methods_paragraph
from .stylesheet import STYLESHEET
from .text import UNCONVERGED, landmarks_line, method_line

# Even if some text did become markup, it could neither run nor fetch anything.
CONTENT_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_FRAME_STYLE = "width:100%;height:44rem;border:1px solid #dde3ea;resize:vertical"


def render(report: ReportFields) -> str:
    """Return the whole page. Everything in it comes from the report."""
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content=CONTENT_POLICY),
        tag("title", "flwr-svm report"),
        tag("style", STYLESHEET),
    )
    body = tag(
        "body",
        *_top(report),
        *section(
            "What was found",
            *html_scores.headline(report),
            *html_scores.scores(report),
            *html_scores.curves(report),
            *html_scores.thresholds(report),
            *html_scores.confusion(report),
        ),
        *section("Who was studied", *cohort(report)),
        *section(
            "Subgroups and sites",
            *html_scores.scores_by_subgroup(report),
            *html_scores.scores_by_site(report),
        ),
        *section(
            "Importance", *html_scores.importance(report), *html_scores.weights(report)
        ),
        *section("What left the sites", *html_run.disclosure(report)),
        *section("Notes", *_notes(report)),
        *section(
            "The run",
            *html_run.convergence(report),
            *html_run.tuning(report),
            *html_run.settings(report),
        ),
        *section("Methods", *_methods(report)),
    )
    page = tag("html", head, body, lang="en")
    return f"<!DOCTYPE html>\n{tostring(page, 'unicode', method='html')}\n"


def render_framed(report: ReportFields) -> str:
    """Return the page in a frame, which keeps its styles apart from a notebook's."""
    frame = tag(
        "iframe",
        srcdoc=render(report),
        sandbox="",
        title="flwr-svm report",
        style=_FRAME_STYLE,
    )
    # Unlike "html", the method "xml" escapes angle brackets in attributes too.
    return tostring(frame, "unicode", method="xml", short_empty_elements=False)


def _top(report: ReportFields) -> Iterator[Content]:
    """Yield the title, and all that must be known before any score is read."""
    is_evaluation = report.method == "evaluation"
    is_alarming = is_unconverged(report)
    if is_alarming:
        heading = tag("b", "Training did not converge.")
        yield tag("p", heading, f" {UNCONVERGED} {report.status}", class_="alert")
    yield tag("h1", "Evaluation report" if is_evaluation else "Training report")
    if is_alarming:
        yield tag("p", method_line(report))
    elif report.converged or is_evaluation:
        yield tag("p", f"{method_line(report)} {report.status}")
    else:
        yield tag("p", f"{method_line(report)} {report.status}", class_="warning")
    yield html_run.verdict_on_rows(report)
    if report.kernel_explained is not None:
        yield aside(landmarks_line(report))
    for site, reason in report.failed_sites.items():
        verb = "is missing" if site in report.missing_sites else "failed at least once"
        yield tag("p", f"Site {site!r} {verb}: {reason}.", class_="warning")
    if report.warnings:
        yield aside(f"Read the {len(report.warnings):,} note(s) below the results.")


def _notes(report: ReportFields) -> Iterator[Content]:
    if report.warnings:
        yield tag("ul", *(tag("li", *_with_code(note)) for note in report.warnings))


def _with_code(text: str) -> Iterator[Content]:
    """Set an option's name, which stands between backticks, as code."""
    for index, part in enumerate(re.split(r"`([a-z-]+)`", text)):
        yield tag("code", part) if index % 2 else part


def _methods(report: ReportFields) -> Iterator[Content]:
    # A report of format 1 or 2 has no task, and was trained in other ways.
    if report.task:
        yield tag("p", methods_paragraph(report), class_="methods")
