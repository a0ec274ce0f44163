"""Parts of a report as text."""

from .fields import Metrics, ReportFields
from .findings import TEST_ROWS, figure, name_of, overall

_SHORT = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced",
    "cohen_kappa": "kappa",
    "f1_macro": "F1",
    "r2": "R²",
    "mae": "MAE",
    "rmse": "RMSE",
    "outlier_share": "outliers",
}
_WITH_INTERVALS = (
    "r2",
    "mae",
    "rmse",
    "roc_auc",
    "average_precision",
    "sensitivity",
    "specificity",
    "brier",
    "log_loss",
)


def format_bytes(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def format_metrics(metrics: Metrics) -> str:
    return ", ".join(
        f"{short} {figure(value)}"
        for name, short in _SHORT.items()
        if (value := metrics.get(name)) is not None
    )


def summary(report: ReportFields) -> str:
    """Say how the run ended, what left the sites, and how the model scored."""
    of_all = "" if report.n_rows is None else f" of {report.n_rows:,}"
    lines = [
        report.status,
        method_line(report),
        f"Rows that left their site: {report.rows_disclosed:,}{of_all}. "
        f"Sent: {format_bytes(report.bytes_up)} up, "
        f"{format_bytes(report.bytes_down)} down.",
    ]
    lines += map(str, filter(None, [report.privacy, report.secure_aggregation]))
    if report.kernel_explained is not None:
        lines.append(landmarks_line(report))
    if report.tuning:
        lines.append(f"Tuning: {report.tuning}.")
    lines += score_lines(report)
    for site, reason in report.failed_sites.items():
        lines.append(f"Site {site!r} failed: {reason}")
    return "\n".join(lines)


def note_lines(report: ReportFields) -> list[str]:
    if not report.warnings:
        return []
    return ["Notes:", *(f"- {note}" for note in report.warnings)]


def score_lines(report: ReportFields) -> list[str]:
    """Give the scores on test rows and by cross-validation, with what is lacking."""
    lines = []
    for it in overall(report):
        title = "Test scores" if it.source == TEST_ROWS else it.source
        shown = [name for name in _WITH_INTERVALS if it.metrics.get(name) is not None]
        brief = format_metrics({k: v for k, v in it.metrics.items() if k not in shown})
        if brief or shown:
            lines.append(f"{title}: {brief}." if brief else f"{title}:")
        lines += [f"  {name_of(report, name)} {it.text(name)}" for name in shown]
        lines += [f"  {reason}" for reason in it.reasons()]
    if lines and report.positive is not None:
        lines.append(f"The positive class is {report.positive!r}; intervals are 95%.")
    return lines


def progress_line(report: ReportFields) -> str:
    """Describe the latest round in one line."""
    last = report.per_round[-1]
    asked = len(last.per_site)
    parts = [f"{asked - len(last.failed_sites)}/{asked} sites"]
    if last.stage == "set-up":
        parts.append(
            f"set-up, {report.n_rows:,} rows in all" if report.n_rows else "set-up"
        )
    elif report.epsilon is not None:
        parts.append(f"epsilon {report.epsilon:.3g} spent")
    elif not report.rows_disclosed:
        parts.append(f"{format_bytes(last.bytes_up)} up, no rows")
    else:
        parts.append(f"{report.rows_disclosed:,} rows out (+{last.rows_disclosed:,})")
    if last.stage in ("calibration", "validation"):
        parts.append(last.stage)
    if last.stage == "tuning":
        parts.append(f"tuning: {report.tuning}")
    if last.n_support:
        parts.append(f"{last.n_support:,} support vectors")
    if last.metrics:
        parts.append(format_metrics(last.metrics))
    return f"round {last.round}: " + " | ".join(parts)


def method_line(report: ReportFields) -> str:
    sites = f"{len(report.per_site):,} site(s)"
    if report.method == "evaluation":
        return f"{sites}."
    return f"Method {report.method!r}, {sites}, {report.rounds} rounds with set-up."


def landmarks_line(report: ReportFields) -> str:
    share = f"{report.kernel_explained:.0%}"
    return f"{report.n_landmarks:,} landmarks explain about {share} of the kernel."
