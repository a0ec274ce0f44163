"""A report as plain text, for the terminal and the log."""

from .fields import Metrics, ReportFields
from .findings import (
    TEST_ROWS,
    format_score,
    importance_label,
    is_unconverged,
    main_score,
    overall_scores,
    ranked_importance,
    rows_of,
    score_label,
    subgroup_scores,
)

_SHORT_NAMES = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced",
    "cohen_kappa": "kappa",
    "f1_macro": "F1",
    "r2": "R²",
    "mae": "MAE",
    "rmse": "RMSE",
    "outlier_share": "outliers",
}
# These get a line each, with their interval. The others share one line.
_OWN_LINE = (
    "r2",
    "mae",
    "rmse",
    "roc_auc",
    "average_precision",
    "sensitivity",
    "specificity",
    "brier",
    "log_loss",
    "calibration_slope",
    "calibration_intercept",
)
_MAX_SUBGROUPS = 25
_MAX_IMPORTANCES = 5
UNCONVERGED = "The model is unfinished, and more training could change every score."


def format_bytes(count: int) -> str:
    """Format a size in kB or MB."""
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def format_metrics(metrics: Metrics) -> str:
    """Format the scores that have a short name, on one line."""
    parts = []
    for name, short_name in _SHORT_NAMES.items():
        value = metrics.get(name)
        if value is not None:
            parts.append(f"{short_name} {format_score(value)}")
    return ", ".join(parts)


def summary(report: ReportFields) -> str:
    """Say how the run ended, what left the sites, and how the model scored."""
    of_all = "" if report.n_rows is None else f" of {report.n_rows:,}"
    lines = [report.status]
    if is_unconverged(report):
        lines = [f"WARNING: {report.status}", UNCONVERGED, ""]
    lines += [
        method_line(report),
        f"Rows that left their site: {report.rows_disclosed:,}{of_all}. "
        f"Sent: {format_bytes(report.bytes_up)} up, "
        f"{format_bytes(report.bytes_down)} down.",
    ]
    if report.privacy:
        lines.append(report.privacy)
    if report.secure_aggregation:
        lines.append(str(report.secure_aggregation))
    if report.kernel_explained is not None:
        lines.append(landmarks_line(report))
    if report.tuning:
        lines.append(f"Tuning: {report.tuning}.")
    lines += score_lines(report)
    lines += _subgroup_lines(report)
    lines += _importance_lines(report)
    for site, reason in report.failed_sites.items():
        lines.append(f"Site {site!r} failed: {reason}")
    return "\n".join(lines)


def note_lines(report: ReportFields) -> list[str]:
    """List the report's warnings under a heading; no lines if it has none."""
    if not report.warnings:
        return []
    return ["Notes:", *(f"- {note}" for note in report.warnings)]


def score_lines(report: ReportFields) -> list[str]:
    """List the overall scores, and the reasons for any that are undefined."""
    lines = []
    for scores in overall_scores(report):
        title = "Test scores" if scores.source == TEST_ROWS else scores.source
        detailed = [name for name in _OWN_LINE if name in scores.defined]
        brief = format_metrics(
            {
                name: value
                for name, value in scores.metrics.items()
                if name not in detailed
            }
        )
        if brief:
            lines.append(f"{title}: {brief}.")
        elif detailed:
            lines.append(f"{title}:")
        for name in detailed:
            lines.append(f"  {score_label(report, name)} {scores.text(name)}")
        lines += [f"  {reason}" for reason in scores.reasons()]
    if lines and report.positive is not None:
        lines.append(f"The positive class is {report.positive!r}; intervals are 95%.")
    return lines


def _subgroup_lines(report: ReportFields) -> list[str]:
    """List the main score of each subgroup."""
    groups = subgroup_scores(report)
    if not groups:
        return []
    name = main_score(groups)
    source = rows_of(report.subgroup_source)
    lines = [f"{score_label(report, name)} by subgroup, on {source}:"]
    for group, by_source in list(groups.items())[:_MAX_SUBGROUPS]:
        (scores,) = by_source.values()
        lines.append(f"  {group}: {scores.text(name)}")
    if len(groups) > _MAX_SUBGROUPS:
        lines.append("  (the other subgroups are in the report)")
    return lines


def _importance_lines(report: ReportFields) -> list[str]:
    """Name the most important columns in one line, if any were measured."""
    largest = list(ranked_importance(report).items())[:_MAX_IMPORTANCES]
    if not largest:
        return []
    listed = ", ".join(f"{column} {format_score(loss)}" for column, loss in largest)
    return [f"{importance_label(report)} when a column is shuffled: {listed}."]


def progress_line(report: ReportFields) -> str:
    """Describe the latest round in one line."""
    last = report.per_round[-1]
    n_asked = len(last.per_site)
    parts = [f"{n_asked - len(last.failed_sites)}/{n_asked} sites"]
    if last.stage == "set-up" and report.n_rows:
        parts.append(f"set-up, {report.n_rows:,} rows in all")
    elif last.stage == "set-up":
        parts.append("set-up")
    elif report.epsilon is not None:
        parts.append(f"epsilon {report.epsilon:.3g} spent")
    elif not report.rows_disclosed:
        parts.append(f"{format_bytes(last.bytes_up)} up, no rows")
    else:
        parts.append(f"{report.rows_disclosed:,} rows out (+{last.rows_disclosed:,})")
    if last.stage in ("folds", "calibration", "validation", "holdout"):
        parts.append(last.stage)
    if last.stage == "tuning":
        parts.append(f"tuning: {report.tuning}")
    if last.n_support:
        parts.append(f"{last.n_support:,} support vectors")
    if last.metrics:
        parts.append(format_metrics(last.metrics))
    return f"round {last.round}: " + " | ".join(parts)


def method_line(report: ReportFields) -> str:
    """State the method, and the numbers of sites and rounds."""
    sites = f"{len(report.per_site):,} site(s)"
    if report.method == "evaluation":
        return f"{sites}."
    return f"Method {report.method!r}, {sites}, {report.rounds} rounds with set-up."


def landmarks_line(report: ReportFields) -> str:
    """State how much of the kernel the landmarks explain."""
    share = f"{report.kernel_explained:.0%}"
    return f"{report.n_landmarks:,} landmarks explain about {share} of the kernel."
