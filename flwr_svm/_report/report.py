"""The account of a run: what left each site, how the model scored, what is certain."""

import json
import platform
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np

from .._utils.files import replacing
from .._utils.typing import StrPath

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
    stage: str  # "set-up", "tuning" or "training"
    pool_size: int = 0
    n_support: int = 0
    loss: float | None = None  # what "sums" minimises
    epsilon: float | None = None  # spent so far
    metrics: Metrics | None = None
    failed_sites: dict[str, str] = field(default_factory=dict)
    per_site: dict[str, Traffic] = field(default_factory=dict)


@dataclass(kw_only=True)
class SiteReport(Traffic):
    """One site, over the whole run."""

    n_rows: int | None = None
    metrics: Metrics | None = None


@dataclass(kw_only=True)
class CandidateReport:
    """One cell of the grid."""

    params: dict[str, float]
    score: float | None  # for one that was pruned, its last
    pruned_in: int | None  # the round of the search


@dataclass(kw_only=True)
class TuningReport:
    """The search. The best of it is None until the search is over."""

    method: str
    scoring: str
    cv: int
    best_params: dict[str, float] | None
    best_score: float | None
    candidates: list[CandidateReport]

    def __str__(self) -> str:
        if self.best_params is None:
            n_left = sum(not candidate.pruned_in for candidate in self.candidates)
            return f"{n_left} of {len(self.candidates)} candidates left"
        best = ", ".join(f"{name}={it:g}" for name, it in self.best_params.items())
        return (
            f"{best} is the best of {len(self.candidates)} candidates, with "
            f"{self.scoring} {self.best_score:.3f} in {self.cv} folds"
        )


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
    tuning: TuningReport | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    failed_sites: dict[str, str] = field(default_factory=dict)
    per_round: list[RoundReport] = field(default_factory=list)
    per_site: dict[str, SiteReport] = field(default_factory=dict)

    def save(self, path: StrPath) -> None:
        """Write the report as JSON, under the same names. It holds no rows."""
        content = {"format_version": FORMAT_VERSION, **asdict(self)}
        with replacing(path) as file:
            file.write(json.dumps(content, indent=2, allow_nan=False).encode() + b"\n")

    def save_html(self, path: StrPath) -> None:
        """Write the report as one page that opens offline. It holds no rows."""
        from .html import render

        with replacing(path) as file:
            file.write(render(self).encode(errors="replace"))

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
        if self.tuning:
            lines.append(f"Tuning: {self.tuning}.")
        if self.metrics:
            lines.append(f"Test scores: {format_metrics(self.metrics)}.")
        lines += [
            f"Site {site!r} failed: {why}" for site, why in self.failed_sites.items()
        ]
        return "\n".join(lines)


def as_plain_json(content: dict[str, Any]) -> dict[str, Any]:
    """Replace NumPy's arrays and numbers, and tuples, by what JSON would give back."""
    return dict(
        json.loads(json.dumps(content, default=lambda it: np.asarray(it).tolist()))
    )


@cache
def versions() -> dict[str, str]:
    """Return the versions on which a result may depend."""
    found = {"Python": platform.python_version()}
    for name in ("flwr-svm", "flwr", "scikit-learn", "numpy", "scipy", "pandas"):
        with suppress(PackageNotFoundError):  # Flower can run an app uninstalled.
            found[name] = version(name)
    return found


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
    if last.stage == "tuning":
        parts.append(f"tuning: {report.tuning}")
    if last.n_support:
        parts.append(f"{last.n_support:,} support vectors")
    if last.metrics:
        parts.append(format_metrics(last.metrics))
    return f"round {last.round}: " + " | ".join(parts)
