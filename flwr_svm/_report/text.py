"""Parts of a report as text."""

from .fields import Metrics, ReportFields


def format_bytes(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def format_metrics(metrics: Metrics) -> str:
    short = {"balanced_accuracy": "balanced", "cohen_kappa": "kappa", "f1_macro": "F1"}
    return ", ".join(
        f"{short.get(name, name)} {value:.3f}"
        for name, value in metrics.items()
        if value is not None
    )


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
    if last.stage == "tuning":
        parts.append(f"tuning: {report.tuning}")
    if last.n_support:
        parts.append(f"{last.n_support:,} support vectors")
    if last.metrics:
        parts.append(format_metrics(last.metrics))
    return f"round {last.round}: " + " | ".join(parts)


def landmarks_line(report: ReportFields) -> str:
    share = f"{report.kernel_explained:.0%}"
    return f"{report.n_landmarks:,} landmarks explain about {share} of the kernel."
