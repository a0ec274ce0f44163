"""What a reader wants of a report, for its text, its page and its plots alike."""

from dataclasses import dataclass
from typing import Any

from .._config.options import ALONE, CV, SITE_OUT
from .fields import Intervals, Metrics, ReportFields

SCORE_NAMES = {
    "r2": "R²",
    "mae": "MAE",
    "rmse": "RMSE",
    "outlier_share": "Share of outliers",
    "roc_auc": "ROC AUC",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "average_precision": "Average precision",
    "f1_macro": "Macro F1",
    "cohen_kappa": "Cohen's kappa",
    "brier": "Brier score",
    "log_loss": "Log loss",
}
OF_A_CLASS = ("sensitivity", "specificity", "average_precision")
# Of a site's scores. Each has the same colour and mark in every report.
FEDERATED, OWN, LEFT_OUT, TEST_ROWS = "Federated", "Alone", "Left out", "Test rows"
SOURCES = (FEDERATED, OWN, LEFT_OUT, TEST_ROWS)
# Each kind of curve: its title, and the names of its axes.
CURVES = {
    "roc": ("ROC curve", "1 - specificity", "Sensitivity"),
    "precision_recall": ("Precision and recall", "Recall", "Precision"),
    "calibration": ("Calibration", "Predicted probability", "Observed share"),
    "agreement": ("Observed against predicted", "Predicted", "Observed"),
}


@dataclass(frozen=True)
class ScoreSet:
    """Scores on one set of rows, in the order in which to show them."""

    source: str
    n_rows: int | None
    metrics: Metrics
    intervals: Intervals
    undefined: dict[str, str]

    @classmethod
    def of(cls, source: str, entry: dict[str, Any]) -> "ScoreSet":
        metrics = {name: entry[name] for name in SCORE_NAMES if name in entry}
        return cls(
            source, entry["n_rows"], metrics, entry["intervals"], entry["undefined"]
        )

    def text(self, name: str) -> str:
        """Give a score with its interval."""
        if (value := self.metrics.get(name)) is None:
            return "none"
        return f"{figure(value)} {self.interval(name)}".strip()

    def interval(self, name: str) -> str:
        return (
            "({} to {})".format(*map(figure, it))
            if (it := self.intervals.get(name))
            else ""
        )

    def point(self, name: str) -> tuple[float, float, float] | None:
        """Give a score and its interval's ends, if there is one."""
        if (value := self.metrics.get(name)) is None:
            return None
        return value, *self.intervals.get(name, (value, value))

    def reasons(self) -> list[str]:
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.undefined.items():
            by_reason.setdefault(reason, []).append(SCORE_NAMES[name])
        return [f"No {', '.join(names)}: {why}." for why, names in by_reason.items()]


def name_of(report: ReportFields, score: str) -> str:
    """Return a score's label, which names the positive class if it has one."""
    return (
        of_class(report, SCORE_NAMES[score])
        if score in OF_A_CLASS
        else SCORE_NAMES[score]
    )


def of_class(report: ReportFields, label: str) -> str:
    """Add to the label of a figure the class that it is about."""
    if report.positive is None:
        return f"{label}, mean of the classes"
    return f"{label} for {report.positive!r}"


def curve_names(report: ReportFields, kind: str) -> tuple[str, str, str]:
    """Return a curve's title, and the names of its axes."""
    title, across, up = CURVES[kind]
    if kind == "agreement" or len(report.curves[kind]) > 1 or report.positive is None:
        return title, across, up  # A legend names the curves.
    return title, of_class(report, across), of_class(report, up)


def figure(value: float) -> str:
    """Give three decimals or, for an error in the target's units, enough digits."""
    if abs(value) >= 1000:
        return f"{value:,.0f}"
    return (
        f"{value:.4g}" if abs(value) >= 10 or 0 < abs(value) < 5e-4 else f"{value:.3f}"
    )


def overall(report: ReportFields) -> list[ScoreSet]:
    """Return the scores on test rows and by cross-validation, where there are any."""
    found = [_on_test_rows(report)] if report.metrics else []
    if CV in report.validation:
        found.append(ScoreSet.of("Cross-validation", report.validation[CV]))
    return found


def by_site(report: ReportFields) -> dict[str, list[ScoreSet]]:
    """Return each site's scores: alone, federated, left out, and on its test rows."""
    validation, sites = report.validation, {}
    for site, own in report.per_site.items():
        alone = validation.get(ALONE, {}).get(site)
        joint = (
            alone["federated"]
            if alone
            else validation.get(CV, {}).get("sites", {}).get(site)
        )
        entries = {
            OWN: alone,
            FEDERATED: joint,
            LEFT_OUT: validation.get(SITE_OUT, {}).get(site),
        }
        found = [ScoreSet.of(source, it) for source, it in entries.items() if it]
        if found := found + ([_on_test_rows(own)] if own.metrics else []):
            sites[site] = found
    return sites


def main_score(report: ReportFields) -> str:
    """Name the score by which to compare the sites."""
    known = {
        name
        for scores in by_site(report).values()
        for it in scores
        for name, value in it.metrics.items()
        if value is not None
    }
    preferred = ("roc_auc", "accuracy", "rmse", "outlier_share")
    return next((it for it in preferred if it in known), "accuracy")


def _on_test_rows(fields: Any) -> ScoreSet:
    extras = {"intervals": fields.intervals, "undefined": fields.undefined}
    return ScoreSet.of(
        TEST_ROWS, fields.metrics | extras | {"n_rows": fields.n_test_rows}
    )
