"""The account of a run: what left each site, how the model scored, what is certain."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

from ._files import replacing
from ._typing import StrPath

FORMAT_VERSION = 1

Metrics = dict[str, float | None]


@dataclass(kw_only=True)
class Traffic:
    """What travelled. Up is from a site to the server."""

    rows_disclosed: int = 0  # distinct rows that left their site for the first time
    rows_sent: int = 0  # rows in messages, repeats included
    bytes_up: int = 0
    bytes_down: int = 0

    def _add(self, other: "Traffic") -> None:
        self.rows_disclosed += other.rows_disclosed
        self.rows_sent += other.rows_sent
        self.bytes_up += other.bytes_up
        self.bytes_down += other.bytes_down


@dataclass(kw_only=True)
class RoundReport(Traffic):
    """One round, with the evaluation that followed it."""

    round: int
    stage: str  # "set-up" or "training"
    pool_size: int = 0
    n_support: int = 0
    metrics: Metrics | None = None
    failed_sites: dict[str, str] = field(default_factory=dict)
    per_site: dict[str, Traffic] = field(default_factory=dict)


@dataclass(kw_only=True)
class SiteReport(Traffic):
    """One site, over the whole run."""

    n_rows: int | None = None
    metrics: Metrics | None = None


@dataclass(kw_only=True, repr=False)
class Report(Traffic):
    """A run, as given by `report_`. docs/files.md describes every field."""

    method: str
    status: str
    privacy: str
    converged: bool
    certified: bool
    missing_sites: list[str]
    rounds: int = 0
    n_rows: int | None = None
    epsilon: float | None = None
    delta: float | None = None
    warnings: list[str] = field(default_factory=list)
    metrics: Metrics | None = None
    confusion: dict[str, list[Any]] | None = None
    failed_sites: dict[str, str] = field(default_factory=dict)
    per_round: list[RoundReport] = field(default_factory=list)
    per_site: dict[str, SiteReport] = field(default_factory=dict)

    def save(self, path: StrPath) -> None:
        """Write the report as JSON, under the same names. It holds no rows."""
        content = {"format_version": FORMAT_VERSION, **asdict(self)}
        with replacing(path) as file:
            file.write(json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")

    def __repr__(self) -> str:
        of_all = "" if self.n_rows is None else f" of {self.n_rows:,}"
        lines = [
            self.status,
            f"Method {self.method!r}, {len(self.per_site)} site(s), "
            f"{self.rounds} rounds.",
            f"Rows that left their site: {self.rows_disclosed:,}{of_all}. "
            f"Sent: {format_bytes(self.bytes_up)} up, "
            f"{format_bytes(self.bytes_down)} down.",
        ]
        lines += [self.privacy, *self.warnings]
        if self.metrics:
            lines.append(f"Test scores: {format_metrics(self.metrics)}.")
        lines += [
            f"Site {site!r} failed: {why}" for site, why in self.failed_sites.items()
        ]
        return "\n".join(lines)


def format_bytes(count: int) -> str:
    return f"{count / 1e6:.1f} MB" if count >= 1e6 else f"{count / 1e3:.1f} kB"


def format_metrics(metrics: Metrics) -> str:
    short = {"balanced_accuracy": "balanced", "cohen_kappa": "kappa", "f1_macro": "F1"}
    return ", ".join(
        f"{short.get(name, name)} {value:.3f}"
        for name, value in metrics.items()
        if value is not None
    )


def progress_line(report: Report) -> str:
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
    if last.n_support:
        parts.append(f"{last.n_support:,} support vectors")
    if last.metrics:
        parts.append(format_metrics(last.metrics))
    return f"round {last.round}: " + " | ".join(parts)
