"""The sections of report.html on how good the model is. Each yields its elements."""

from collections.abc import Iterator
from typing import Any

from .._config.options import CV
from .charts import bar_chart, curve_chart, forest_plot
from .elements import Content, aside, shaded_cell, table, tag
from .fields import ReportFields
from .findings import (
    CURVES,
    FEDERATED,
    HELD_OUT,
    LEFT_OUT,
    OWN,
    SCORE_NAMES,
    TEST_ROWS,
    ScoreSet,
    curve_kinds,
    format_score,
    importance_label,
    labelled_curve,
    main_score,
    noisy_count,
    overall_scores,
    positive_label,
    ranked_importance,
    rows_of,
    score_label,
    site_estimates,
    site_reasons,
    site_scores,
    site_table,
    subgroup_scores,
)

N_TILES = 4
N_WEIGHTS = 20
MAX_SITES_DRAWN = 40
MAX_AXIS_LABEL = 38  # the characters that fit along a curve's axis

_CURVE_LAYOUTS = {1: "charts", 4: "charts square pairs"}  # by the number of charts
_SOURCE_MEANINGS = {
    OWN: "a model of the site's own rows, cross-validated there",
    FEDERATED: "the federation's out-of-fold score on the site's training rows",
    LEFT_OUT: "a model of the other sites' rows, as an estimate for a new site",
    TEST_ROWS: "the final model on the site's own test rows",
    HELD_OUT: "the final model on the rows that the site kept out of training",
}
_SUBGROUP_SCORES = ("sensitivity", "specificity", "mae", "r2")  # beside the main one
_THRESHOLD_COLUMNS = {
    "probability": "Probability",
    "decision_value": "Decision value",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
    "net_benefit": "Net benefit",
}


def headline(report: ReportFields) -> Iterator[Content]:
    """Yield tiles with the first few scores."""
    score_sets = overall_scores(report)
    if not score_sets:
        yield tag(
            "p",
            "There are no overall scores: the run had neither test rows, held-out rows "
            "nor cross-validation.",
        )
        return
    first = score_sets[0]
    tiles = [
        tag(
            "div",
            score_label(report, name),
            tag("b", format_score(value)),
            tag("small", first.interval_text(name)),
        )
        for name, value in first.defined.items()
    ]
    yield tag("div", *tiles[:N_TILES], class_="tiles")
    yield aside(f"{_heading(report, first)}, with 95% intervals.")


def scores(report: ReportFields) -> Iterator[Content]:
    """Yield the table of all overall scores."""
    score_sets = overall_scores(report)
    if not score_sets:
        return
    rows = []
    for name in SCORE_NAMES:
        if any(name in score_set.metrics for score_set in score_sets):
            texts = [
                score_set.text(name) if name in score_set.metrics else ""
                for score_set in score_sets
            ]
            rows.append([score_label(report, name), *texts])
    headings = [_heading(report, score_set) for score_set in score_sets]
    yield table(["", *headings], rows)
    for score_set in score_sets:
        yield from map(aside, score_set.reasons())
    if any("calibration_slope" in score_set.defined for score_set in score_sets):
        yield aside(
            "Calibrated probabilities have a slope of 1 and an intercept of 0. A lower "
            "slope means that they are too extreme, and a lower intercept too high."
        )


def curves(report: ReportFields) -> Iterator[Content]:
    """Yield a chart for each kind of curve."""
    kinds = curve_kinds(report)
    if not kinds:
        return
    source = rows_of(report.curves["source"])
    classes = list(report.curves[kinds[0]])
    if "agreement" in kinds:
        subject = (
            "the target's mean and spread in groups of five or more rows with "
            "similar predictions"
        )
    elif len(classes) == 1:
        subject = f"{classes[0]!r} against the rest"
    else:
        subject = "each class against the rest; of many, those with the lowest AUC"
    charts = []
    for kind in kinds:
        curve = labelled_curve(report, kind)
        if max(len(curve.x_label), len(curve.y_label)) > MAX_AXIS_LABEL:
            # The text above the charts names the class.
            curve = CURVES[kind]._replace(y_limits=curve.y_limits)
        charts.append(curve_chart(curve, report.curves[kind]))
    yield tag("h3", "Curves")
    yield aside(f"On {source}: {subject}.")
    yield tag("div", *charts, class_=_CURVE_LAYOUTS.get(len(charts), "charts square"))
    if any("low" in line for line in report.curves.get("calibration", {}).values()):
        yield aside("The calibration curve's bars are 95% intervals.")
    if "calibration" in kinds and report.curves["source"] == CV:
        yield aside(
            "The probabilities were fitted to these same values, which flatters their "
            "calibration."
        )
    if "net_benefit" in kinds:
        yield aside(
            "Net benefit is the share of rows that are true positives, less that of "
            "false positives times the threshold's odds."
        )


def thresholds(report: ReportFields) -> Iterator[Content]:
    """Yield the table of a binary classifier's rates at several thresholds."""
    entries: list[dict[str, Any]] = report.curves.get("thresholds", [])
    if not entries:
        return
    keys = [key for key in _THRESHOLD_COLUMNS if key in entries[0]]
    rows = [
        ["none" if entry[key] is None else f"{entry[key]:z.2f}" for key in keys]
        for entry in entries
    ]
    # Decision values fall down the table if the positive class is the first of the two.
    is_rising = entries[0]["decision_value"] < entries[-1]["decision_value"]
    side = "above" if is_rising else "below"
    yield tag("h3", "Thresholds")
    yield aside(
        f"A row counts as {positive_label(report)} if its decision value is at or "
        f"{side} the threshold. The model's own threshold is 0."
    )
    yield table([_THRESHOLD_COLUMNS[key] for key in keys], rows)


def scores_by_subgroup(report: ReportFields) -> Iterator[Content]:
    """Yield the forest plot of the subgroups' main score, and a table with more."""
    groups = subgroup_scores(report)
    if not groups:
        return
    main = main_score(groups)
    estimates = site_estimates(groups, main)
    (source,) = estimates
    by_group = {group: by_source[source] for group, by_source in groups.items()}
    defined = {name for own in by_group.values() for name in own.defined}
    names = [main, *(name for name in _SUBGROUP_SCORES if name in defined)]
    rows = [
        [group, f"{own.n_rows:,}" if own.n_rows else "", *map(own.text, names)]
        for group, own in by_group.items()
    ]
    yield tag("h3", "Scores by subgroup")
    yield aside(f"On {rows_of(report.subgroup_source)}, with 95% intervals.")
    if len(groups) <= MAX_SITES_DRAWN and estimates[source]:
        plot = forest_plot(SCORE_NAMES[main], list(groups), estimates, "subgroup")
        yield tag("div", plot, class_="forest")
    yield table(["", "n", *(score_label(report, name) for name in names)], rows)
    for group, own in by_group.items():
        yield from (aside(f"{group}. {reason}") for reason in own.reasons())


def scores_by_site(report: ReportFields) -> Iterator[Content]:
    """Yield the forest plot of the sites' main score, and the same as a table."""
    sites = site_scores(report)
    if not sites:
        return
    name = main_score(sites)
    estimates = site_estimates(sites, name)
    yield tag("h3", "Scores by site")
    if len(sites) <= MAX_SITES_DRAWN and any(estimates.values()):
        plot = forest_plot(SCORE_NAMES[name], list(sites), estimates)
        yield tag("div", plot, class_="forest")
    yield aside(
        " ".join(f"{source}: {_SOURCE_MEANINGS[source]}." for source in estimates)
    )
    header, *rows = site_table(sites, name)
    yield table(header, rows)
    yield from map(aside, site_reasons(sites, name))


def confusion(report: ReportFields) -> Iterator[Content]:
    """Yield the confusion matrix, shaded by each cell's share of its true class."""
    if not report.confusion:
        return
    labels = [str(label) for label in report.confusion["labels"]]
    rows: list[list[Content]] = []
    for label, counts in zip(labels, report.confusion["counts"], strict=True):
        support = max(1, sum(counts))
        cells = [shaded_cell(f"{count:,}", count / support) for count in counts]
        rows.append([label, *cells])
    yield tag("h3", "Confusion matrix")
    yield aside("Test rows, with true classes down and predicted ones across.")
    yield table(["True class", *labels], rows, "heat")


def importance(report: ReportFields) -> Iterator[Content]:
    """Yield a bar chart of the most important columns, and a table of all."""
    if not report.importance:
        return
    ranked = ranked_importance(report)
    label = importance_label(report)
    largest = dict(list(ranked.items())[:N_WEIGHTS])
    rows = [[column, format_score(loss)] for column, loss in ranked.items()]
    yield tag("h3", "Permutation importance")
    yield aside(
        f"How much worse the score on {rows_of(report.importance_source)} gets when "
        "one column is shuffled. It shows what the model uses, and not what causes the "
        "outcome. Columns that stand in for each other can all seem unimportant."
    )
    yield tag("div", bar_chart("Largest importances", largest, label), class_="charts")
    yield tag("details", tag("summary", "Every column"), table(["Column", label], rows))


def weights(report: ReportFields) -> Iterator[Content]:
    """Yield bar charts of a linear model's largest weights."""
    if not report.weights:
        return
    charts = []
    for title, by_feature in report.weights.items():
        largest = dict(list(by_feature.items())[:N_WEIGHTS])
        charts.append(bar_chart(title or "Largest weights", largest, "Weight"))
    effect = "raises the model's output"
    if any(report.weights):  # Only a classifier's weights have titles.
        effect = "favours the class that the title names first"
    yield tag("h3", "Weights of the features")
    yield aside(f"The largest, after any preprocessing. A positive weight {effect}.")
    yield tag("div", *charts, class_="charts")


def _heading(report: ReportFields, score_set: ScoreSet) -> str:
    if not score_set.n_rows:
        return score_set.source
    if score_set.source == HELD_OUT and report.epsilon is not None:
        return f"{HELD_OUT} ({noisy_count(report, score_set.n_rows)})"
    return f"{score_set.source} (n = {score_set.n_rows:,})"
