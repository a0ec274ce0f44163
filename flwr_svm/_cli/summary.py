"""What `train` and `evaluate` print of a report."""

from itertools import islice

from .._report.findings import main_score, site_reasons, site_scores, site_table
from .._report.report import Report
from .._report.text import format_bytes, note_lines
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
