"""A report's scores and curves with their labels, for the text, the page and plots."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._config.options import ALONE, CV, HOLDOUT, SITE_OUT, TEST
from .fields import Intervals, Metrics, ReportFields, SiteReport

# In the order in which scores are shown.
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
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
}
SCORES_OF_A_CLASS = (
    "sensitivity",
    "specificity",
    "average_precision",
    "calibration_intercept",
)
_PROPER_NAMES = ("cohen_kappa", "brier")
_MAIN_SCORES = ("roc_auc", "accuracy", "rmse", "outlier_share")
_ERRORS = ("mae", "rmse", "brier", "log_loss")  # Lower is better.

# The sources of a site's scores.
FEDERATED = "Federated"
OWN = "Alone"
LEFT_OUT = "Left out"
TEST_ROWS = "Test rows"
HELD_OUT = "Held-out rows"
SOURCES = (FEDERATED, OWN, LEFT_OUT, TEST_ROWS, HELD_OUT)

# The rows that overall scores can come from, by their keys in a report.
_ROWS = {TEST: "test rows", HOLDOUT: "held-out rows", CV: "out-of-fold values"}

_NO_DECIMALS_FROM = 1000
_THREE_DECIMALS = (5e-4, 10)  # the sizes for which three decimals are enough
_LEAST_BENEFIT_SHOWN = 0.01


class Curve(NamedTuple):
    """How one kind of curve is labelled and drawn."""

    title: str
    x_label: str
    y_label: str
    has_diagonal: bool = True
    has_markers: bool = False
    is_of_class: bool = True  # Its axes are then shares, from 0 to 1.
    y_limits: tuple[float, float] | None = None  # if lines are to be cut off there


CURVES = {
    "roc": Curve("ROC curve", "1 - specificity", "Sensitivity"),
    "precision_recall": Curve(
        "Precision and recall", "Recall", "Precision", has_diagonal=False
    ),
    "calibration": Curve(
        "Calibration", "Predicted probability", "Observed share", has_markers=True
    ),
    "net_benefit": Curve(
        "Decision curve", "Threshold probability", "Net benefit", has_diagonal=False
    ),
    "agreement": Curve(
        "Observed against predicted",
        "Predicted",
        "Observed",
        has_markers=True,
        is_of_class=False,
    ),
}


class Estimate(NamedTuple):
    """A score and the ends of its interval, which equal the score if it has none."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class ScoreSet:
    """The scores on one set of rows.

    Parameters
    ----------
    source : str
        Which rows and which model, such as one of `SOURCES`.
    n_rows : int or None
        The number of rows, if it is known.
    metrics, intervals, undefined : dict
        As in `Report`. `metrics` is in the order of `SCORE_NAMES`.
    """

    source: str
    n_rows: int | None
    metrics: Metrics
    intervals: Intervals
    undefined: dict[str, str]

    @classmethod
    def from_validation(cls, source: str, entry: dict[str, Any]) -> "ScoreSet":
        """Read one entry of `Report.validation` or `Report.subgroups`."""
        return cls(
            source,
            entry.get("n_rows"),
            _in_order(entry),
            entry.get("intervals", {}),
            entry.get("undefined", {}),
        )

    @classmethod
    def from_test_rows(cls, report: ReportFields | SiteReport) -> "ScoreSet":
        """Read the test scores of a run, or of one site."""
        metrics = _in_order(report.metrics or {})
        return cls(
            TEST_ROWS, report.n_test_rows, metrics, report.intervals, report.undefined
        )

    @property
    def defined(self) -> dict[str, float]:
        """The scores that have a value."""
        return {
            name: value for name, value in self.metrics.items() if value is not None
        }

    def estimate(self, name: str) -> Estimate | None:
        """Return a score with its interval, or None if the score has no value."""
        value = self.metrics.get(name)
        if value is None:
            return None
        low, high = self.intervals.get(name, (value, value))
        return Estimate(value, low, high)

    def text(self, name: str) -> str:
        """Format a score with its interval, as in "0.816 (0.790 to 0.840)"."""
        value = self.metrics.get(name)
        if value is None:
            return "none"
        return f"{format_score(value)} {self.interval_text(name)}".strip()

    def interval_text(self, name: str) -> str:
        """Format a score's interval; "" if it has none."""
        if name not in self.intervals:
            return ""
        low, high = self.intervals[name]
        return f"({format_score(low)} to {format_score(high)})"

    def reasons(self) -> list[str]:
        """Return a sentence for each reason why some scores have no value."""
        by_reason: dict[str, list[str]] = {}
        for name, reason in self.undefined.items():
            by_reason.setdefault(reason, []).append(name_in_a_sentence(name))
        return [
            f"No {', '.join(names)}: {reason}." for reason, names in by_reason.items()
        ]


# By site, or by subgroup, and then by source.
SiteScores = Mapping[str, Mapping[str, ScoreSet]]


def _in_order(scores: Mapping[str, Any]) -> Metrics:
    return {name: scores[name] for name in SCORE_NAMES if name in scores}


def name_in_a_sentence(name: str) -> str:
    """Return a score's name without a capital that only begins it."""
    label = SCORE_NAMES.get(name, "score")
    if name in _PROPER_NAMES or not label[1].islower():
        return label
    return label[0].lower() + label[1:]


def format_score(value: float) -> str:
    """Format with three decimals, or with enough digits for a large or tiny error."""
    if abs(value) >= _NO_DECIMALS_FROM:
        return f"{value:,.0f}"
    smallest, largest = _THREE_DECIMALS
    if value == 0 or smallest <= abs(value) < largest:
        return f"{value:.3f}"
    return f"{value:.4g}"


def is_unconverged(report: ReportFields) -> bool:
    """Tell whether training was meant to converge, and stopped short of it."""
    return not report.converged and report.status.startswith("Not converged")


def disclosed_rows(report: ReportFields) -> str:
    """Count the rows that left their site, as in "672 of 920 rows (73%)"."""
    if not report.n_rows:
        return f"{report.rows_disclosed:,} rows"
    share = report.rows_disclosed / report.n_rows
    percentage = "under 1%" if share < 0.01 else f"{share:.0%}"
    return f"{report.rows_disclosed:,} of {report.n_rows:,} rows ({percentage})"


def protected_unit(report: ReportFields) -> str:
    """Say what ε protects: "row" or "person"."""
    return report.privacy_unit or "row"


def positive_label(report: ReportFields) -> str:
    """Name the positive class, as in 'ill' or, for a number, class 1."""
    if isinstance(report.positive, str):
        return repr(report.positive)
    return f"class {report.positive}"


def score_label(report: ReportFields, name: str) -> str:
    """Return a score's label, with the positive class if the score depends on it."""
    label = SCORE_NAMES[name]
    if name not in SCORES_OF_A_CLASS:
        return label
    if report.positive is None:
        return f"{label}, mean of the classes"
    return f"{label} for {positive_label(report)}"


def curve_kinds(report: ReportFields) -> list[str]:
    """Return the keys of `CURVES` for which the report has points."""
    return [kind for kind in CURVES if kind in report.curves]


def labelled_curve(report: ReportFields, kind: str) -> Curve:
    """Return a kind of curve. Its axes name the class if it has only one line."""
    curve = CURVES[kind]
    if kind == "net_benefit":  # It has no floor, and what is far below 0 is of no use.
        highest = max(max(line["y"]) for line in report.curves[kind].values())
        highest = max(highest, _LEAST_BENEFIT_SHOWN)
        return curve._replace(
            x_label=f"Threshold for {positive_label(report)}",
            y_limits=(-0.1 * highest, 1.05 * highest),
        )
    if not curve.is_of_class or len(report.curves[kind]) > 1 or report.positive is None:
        return curve
    return curve._replace(
        x_label=f"{curve.x_label} for {positive_label(report)}",
        y_label=f"{curve.y_label} for {positive_label(report)}",
    )


def overall_scores(report: ReportFields) -> list[ScoreSet]:
    """Return the scores on test rows, on held-out rows and by cross-validation."""
    score_sets = []
    if report.metrics:
        score_sets.append(ScoreSet.from_test_rows(report))
    for kind, source in [(HOLDOUT, HELD_OUT), (CV, "Cross-validation")]:
        if kind in report.validation:
            score_sets.append(ScoreSet.from_validation(source, report.validation[kind]))
    return score_sets


def noisy_count(report: ReportFields, n_held_out: int) -> str:
    """Word the size of a private holdout, in which a person's rows count as one."""
    return f"about {n_held_out:,} {'people' if report.folds_by_person else 'rows'}"


def subgroup_scores(report: ReportFields) -> SiteScores:
    """Return each subgroup's scores, under a name such as "sex = female"."""
    sources = {TEST: TEST_ROWS, HOLDOUT: HELD_OUT}
    source = sources.get(str(report.subgroup_source), FEDERATED)
    return {
        f"{column} = {category or '(missing)'}": {
            source: ScoreSet.from_validation(source, entry)
        }
        for column, by_category in report.subgroups.items()
        for category, entry in by_category.items()
    }


def ranked_importance(report: ReportFields) -> dict[str, float]:
    """Return the columns' importances, the largest first."""
    return dict(sorted(report.importance.items(), key=lambda item: -item[1]))


def importance_label(report: ReportFields) -> str:
    """Say what an importance is, as in "Fall in ROC AUC"."""
    name = str(report.importance_score)
    change = "Rise" if name in _ERRORS else "Fall"
    return f"{change} in {name_in_a_sentence(name)}"


def rows_of(source: str | None) -> str:
    """Say which rows a source such as "cv" stands for."""
    return _ROWS.get(str(source), _ROWS[HOLDOUT])


def site_scores(report: ReportFields) -> SiteScores:
    """Return each site's scores by source. Sites without any are left out."""
    alone = report.validation.get(ALONE, {})
    left_out = report.validation.get(SITE_OUT, {})
    out_of_fold = report.validation.get(CV, {}).get("sites", {})
    held_out = report.validation.get(HOLDOUT, {}).get("sites", {})
    sites = {}
    for site in sorted({*report.per_site, *alone, *left_out, *out_of_fold, *held_out}):
        site_report = report.per_site.get(site, SiteReport())
        own = alone.get(site)
        entries = {
            OWN: own,
            FEDERATED: own["federated"] if own else out_of_fold.get(site),
            LEFT_OUT: left_out.get(site),
            HELD_OUT: held_out.get(site),
        }
        by_source = {
            source: ScoreSet.from_validation(source, entry)
            for source, entry in entries.items()
            if entry
        }
        if site_report.metrics:
            by_source[TEST_ROWS] = ScoreSet.from_test_rows(site_report)
        if by_source:
            sites[site] = by_source
    return sites


def sources_of(sites: SiteScores) -> list[str]:
    """Return the sources that any site has, in order of appearance."""
    sources = [source for by_source in sites.values() for source in by_source]
    return list(dict.fromkeys(sources))


def main_score(sites: SiteScores) -> str:
    """Return the name of the score by which to compare the sites."""
    defined: set[str] = set()
    for by_source in sites.values():
        for scores in by_source.values():
            defined.update(scores.defined)
    for name in _MAIN_SCORES:
        if name in defined:
            return name
    return "accuracy"


def site_estimates(sites: SiteScores, name: str) -> dict[str, dict[int, Estimate]]:
    """Return one score for a forest plot: by source, and then by the site's index."""
    estimates: dict[str, dict[int, Estimate]] = {
        source: {} for source in sources_of(sites)
    }
    for index, by_source in enumerate(sites.values()):
        for source, scores in by_source.items():
            estimate = scores.estimate(name)
            if estimate:
                estimates[source][index] = estimate
    return estimates


def site_table(sites: SiteScores, name: str) -> list[list[str]]:
    """Tabulate one score under a header, with sites down and sources across."""
    sources = sources_of(sites)
    rows = [[SCORE_NAMES[name], *sources]]
    for site, by_source in sites.items():
        texts = {source: scores.text(name) for source, scores in by_source.items()}
        rows.append([site, *(texts.get(source, "") for source in sources)])
    return rows


def site_reasons(sites: SiteScores, name: str) -> list[str]:
    """Return a sentence for each cell of `site_table` that has no value."""
    return [
        f"{site}, {source.lower()}: {scores.undefined[name]}."
        for site, by_source in sites.items()
        for source, scores in by_source.items()
        if name in scores.undefined
    ]
