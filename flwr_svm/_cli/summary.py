"""What `train`, `serve` and `evaluate` print of a report."""

from itertools import islice
from pathlib import Path

from .._model.model import Model
from .._report.findings import main_score, site_reasons, site_scores, site_table
from .._report.report import Report
from .._report.text import format_bytes, note_lines, summary
from .._tasks import task_of
from .terminal import show, show_table

_MAX_SITES_SHOWN = 25


def show_site_scores(report: Report) -> None:
    """Print a table of the sites' main score, if they have any."""
    sites = site_scores(report)
    if not sites:
        return
    name = main_score(sites)
    shown = dict(islice(sites.items(), _MAX_SITES_SHOWN))
    show("")
    show_table(site_table(shown, name))
    for reason in site_reasons(shown, name):
        show(f"  {reason}")


def show_traffic(report: Report) -> None:
    """Print a table of the rows and bytes that left each site."""
    shown = dict(islice(report.per_site.items(), _MAX_SITES_SHOWN))
    width = max(map(len, ["site", *shown]))
    print(f"\n{'site':{width}} {'rows':>10} {'rows out':>10} {'sent':>10}")
    for name, site in shown.items():
        n_rows = "not sent" if site.n_rows is None else f"{site.n_rows:,}"
        print(
            f"{name:{width}} {n_rows:>10} {site.rows_disclosed:10,} "
            f"{format_bytes(site.bytes_up):>10}"
        )
    if len(shown) < len(report.per_site):
        print("(the other sites are in the report)")


def show_notes(report: Report) -> None:
    """Print the report's warnings, if it has any."""
    lines = note_lines(report)
    if lines:
        show("\n".join(["", *lines]))


def show_results(model: Model, report: Report, out: Path) -> None:
    """Print the summary of a training, and where its files are."""
    task = task_of(model._svm.params)
    show(f"\n{summary(report)}")
    if not report.metrics and not report.validation:
        advice = "give --test FILE for them"
        if report.epsilon:
            advice += ", or --validation holdout, which costs no further epsilon"
        elif "validation" in task.options:
            advice += ", or --validation cv, which needs no test rows"
        print(f"No scores: {advice}.")
    show_site_scores(report)
    show_traffic(report)
    show_notes(report)
    print()
    if task.has_classes:
        print(f"Classes: {', '.join(map(repr, model.classes_.tolist()))}")
    print(f"Model:   {out / 'model.npz'}")
    print(f"Report:  {out / 'report.html'}")
    if report.metrics or report.validation:
        print(f"Scores:  {out / 'scores.csv'}")
