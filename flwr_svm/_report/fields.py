"""The account of a run, as data: what left each site, and how the model scored."""

import json
import platform
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import numpy as np

Metrics = dict[str, float | None]
Intervals = dict[str, tuple[float, float]]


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
    stage: str  # "set-up", "tuning", "training", "calibration" or "validation"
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


@dataclass(kw_only=True)
class MaskingReport:
    """Secure aggregation, at its weakest over the run."""

    masked: list[str] = field(default_factory=list)  # stages, and "scores"
    n_sites: int
    max_colluding: int = 0
    roster: str = ""  # its fingerprint

    def __str__(self) -> str:
        return (
            f"The sums of {', '.join(self.masked)} were masked: the server saw only "
            f"totals over {self.n_sites} sites, even if {self.max_colluding} of them "
            "sided with it."
        )


@dataclass(kw_only=True, repr=False)
class ReportFields(Traffic):
    method: str
    status: str
    privacy: str = ""
    converged: bool = False
    certified: bool = False
    missing_sites: list[str] = field(default_factory=list)
    rounds: int = 0
    n_rows: int | None = None
    epsilon: float | None = None
    delta: float | None = None
    n_landmarks: int | None = None  # of "sums" with the rbf kernel
    kernel_explained: float | None = None  # the share of k(x, x) that they span
    warnings: list[str] = field(default_factory=list)
    metrics: Metrics | None = None
    n_test_rows: int | None = None
    intervals: Intervals = field(default_factory=dict)
    undefined: dict[str, str] = field(default_factory=dict)  # why a score is None
    positive: Any = None
    confusion: dict[str, list[Any]] | None = None
    curves: dict[str, Any] = field(default_factory=dict)
    weights: dict[str, dict[str, float]] = field(default_factory=dict)  # if linear
    validation: dict[str, Any] = field(default_factory=dict)
    tuning: TuningReport | None = None
    secure_aggregation: MaskingReport | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    failed_sites: dict[str, str] = field(default_factory=dict)
    per_round: list[RoundReport] = field(default_factory=list)
    per_site: dict[str, SiteReport] = field(default_factory=dict)


def with_parts(content: dict[str, Any]) -> dict[str, Any]:
    """Turn the nested parts of a report's JSON back into objects."""

    def with_pairs(entry: dict[str, Any]) -> dict[str, Any]:
        pairs = {name: tuple(it) for name, it in entry.get("intervals", {}).items()}
        return entry | {"intervals": pairs}

    parts: dict[str, Any] = {
        "per_site": {
            k: SiteReport(**with_pairs(it)) for k, it in content["per_site"].items()
        },
        "per_round": [
            RoundReport(
                **it
                | {"per_site": {k: Traffic(**v) for k, v in it["per_site"].items()}}
            )
            for it in content["per_round"]
        ],
    }
    if tuning := content["tuning"]:
        candidates = [CandidateReport(**it) for it in tuning["candidates"]]
        parts["tuning"] = TuningReport(**tuning | {"candidates": candidates})
    if masking := content.get("secure_aggregation"):
        parts["secure_aggregation"] = MaskingReport(**masking)
    return with_pairs(content) | parts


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
