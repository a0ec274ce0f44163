"""The fields of a report. Their names are the keys of report.json."""

import json
import platform
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any, ClassVar

import numpy as np

Metrics = dict[str, float | None]
Intervals = dict[str, tuple[float, float]]


@dataclass(kw_only=True)
class Traffic:
    """Counts of rows and bytes. Up is from a site to the server."""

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
    stage: str  # a phase, such as "set-up", "tuning", "training" or "validation"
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
    n_test_rows: int | None = None
    intervals: Intervals = field(default_factory=dict)
    undefined: dict[str, str] = field(default_factory=dict)


@dataclass(kw_only=True)
class CandidateReport:
    """One candidate of a search."""

    params: dict[str, float]
    score: float | None  # if it was pruned, its last score
    pruned_in: int | None  # the round of the search in which it was pruned


@dataclass(kw_only=True)
class TuningReport:
    """A search. `best_params` and `best_score` are None until it is over."""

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
        best = ", ".join(
            f"{name}={value:g}" for name, value in self.best_params.items()
        )
        return (
            f"{best} is the best of {len(self.candidates)} candidates, with "
            f"{self.scoring} {self.best_score:.3f} in {self.cv} folds"
        )


@dataclass(kw_only=True)
class MaskingReport:
    """Secure aggregation. The two counts are the smallest of any round."""

    masked: list[str] = field(default_factory=list)  # stages, and "scores"
    n_sites: int
    max_colluding: int = 0
    roster: str = ""  # the roster's fingerprint
    own_scores: list[str] = field(default_factory=list)  # the sites that showed theirs

    def __str__(self) -> str:
        text = (
            f"The sums of {listed(self.masked)} were masked: the server saw only "
            f"totals over {self.n_sites} sites, even if {self.max_colluding} of them "
            "sided with it."
        )
        if self.own_scores:
            text += f" {len(self.own_scores)} site(s) also sent their own scores."
        return text


@dataclass(kw_only=True, repr=False)
class ReportFields(Traffic):
    """The data of a `Report`, which describes each field.

    It stands apart so that the text and the page can read it, and `Report` call them.
    """

    # For `Report.load`. It applies to the nested dataclasses too.
    __pydantic_config__: ClassVar = {"extra": "forbid"}

    method: str
    task: str | None = None
    status: str
    privacy: str = ""
    converged: bool = False
    certified: bool = False
    missing_sites: list[str] = field(default_factory=list)
    rounds: int = 0
    n_sites: int | None = None
    n_rows: int | None = None
    cohort: dict[str, dict[str, Any]] = field(default_factory=dict)
    outcome: dict[str, Any] = field(default_factory=dict)
    min_count: int | None = None
    epsilon: float | None = None
    delta: float | None = None
    privacy_unit: str | None = None
    n_landmarks: int | None = None
    kernel_explained: float | None = None
    warnings: list[str] = field(default_factory=list)
    metrics: Metrics | None = None
    n_test_rows: int | None = None
    intervals: Intervals = field(default_factory=dict)
    undefined: dict[str, str] = field(default_factory=dict)
    positive: Any = None
    confusion: dict[str, list[Any]] | None = None
    curves: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, dict[str, float]] = field(default_factory=dict)
    validation: dict[str, Any] = field(default_factory=dict)
    n_folds: int | None = None
    is_nested: bool | None = None
    folds_by_person: bool | None = None
    subgroups: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)
    subgroup_source: str | None = None
    importance: dict[str, float] = field(default_factory=dict)
    importance_score: str | None = None
    importance_source: str | None = None
    tuning: TuningReport | None = None
    secure_aggregation: MaskingReport | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    failed_sites: dict[str, str] = field(default_factory=dict)
    per_round: list[RoundReport] = field(default_factory=list)
    per_site: dict[str, SiteReport] = field(default_factory=dict)


def listed(parts: Sequence[str]) -> str:
    """Join phrases as in "a, b and c"."""
    if len(parts) < 2:
        return "".join(parts)
    return f"{', '.join(parts[:-1])} and {parts[-1]}"


def as_plain_json(content: dict[str, Any]) -> dict[str, Any]:
    """Replace NumPy's arrays and numbers, and tuples, by what JSON would give back."""
    text = json.dumps(content, default=lambda value: np.asarray(value).tolist())
    return dict(json.loads(text))


@cache
def versions() -> dict[str, str]:
    """Return the versions on which a result may depend."""
    found = {"Python": platform.python_version()}
    for name in ("flwr-svm", "flwr", "scikit-learn", "numpy", "scipy", "pandas"):
        with suppress(PackageNotFoundError):  # Flower can run an app uninstalled.
            found[name] = version(name)
    return found
