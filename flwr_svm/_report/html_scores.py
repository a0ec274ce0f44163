"""The sections of report.html that judge the model."""

from collections.abc import Iterator

from .charts import bar_chart, curve_chart, forest_plot
from .elements import Content, aside, shaded, table, tag
from .fields import ReportFields
from .findings import (
    CURVES,
    FEDERATED,
    LEFT_OUT,
    OWN,
    SCORE_NAMES,
    TEST_ROWS,
    ScoreSet,
    by_site,
    curve_names,
    figure,
    main_score,
    name_of,
    of_class,
    overall,
)

N_TILES, N_WEIGHTS, MAX_SITES_DRAWN = 4, 20, 40
_SOURCES = {
    OWN: "a model of the site's own rows, cross-validated there",
    FEDERATED: "the federation's out-of-fold score on the site's training rows",
    LEFT_OUT: "a model of the other sites' rows, an estimate of how it travels",
    TEST_ROWS: "the final model on the site's own test rows",
}
_COLUMNS = {
    "probability": "Probability",
    "decision_value": "Decision value",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "Positive predictive value",
    "npv": "Negative predictive value",
}


def headline(report: ReportFields) -> Iterator[Content]:
    if not (found := overall(report)):
        yield tag(
            "p",
            "There are no overall scores: the run had neither test rows nor "
            "cross-validation.",
        )
        return
    first = found[0]
    known = [name for name, value in first.metrics.items() if value is not None]
    tiles = (
        tag(
            "div",
            name_of(report, name),
            tag("b", figure(first.metrics[name] or 0)),
            tag("small", first.interval(name)),
        )
        for name in known[:N_TILES]
    )
    yield tag("div", *tiles, class_="tiles")
    yield aside(f"{_source(first)}, with 95% intervals.")


def scores(report: ReportFields) -> Iterator[Content]:
    if not (found := overall(report)):
        return
    names = [name for name in SCORE_NAMES if any(name in it.metrics for it in found)]
    yield tag("h2", "Scores")
    yield table(
        ["", *map(_source, found)],
        ([name_of(report, name), *(it.text(name) for it in found)] for name in names),
    )
    for it in found:
        yield from map(aside, it.reasons())


def curves(report: ReportFields) -> Iterator[Content]:
    if not (kinds := [kind for kind in CURVES if kind in report.curves]):
        return
    charts = (
        curve_chart(
            curve_names(report, kind),
            {
                k: list(zip(it["x"], it["y"], strict=True))
                for k, it in report.curves[kind].items()
            },
            has_diagonal=kind != "precision_recall",
            has_dots=kind in ("calibration", "agreement"),
            are_shares=kind != "agreement",
        )
        for kind in kinds
    )
    classes = list(report.curves[kinds[0]])
    source = "test rows" if report.curves["source"] == "test" else "out-of-fold values"
    which = (
        f"{classes[0]!r} against the rest"
        if len(classes) == 1
        else "each class against the rest; of many, those with the lowest AUC"
    )
    if "agreement" in kinds:
        which = (
            "the target's mean and spread in groups of five or more rows with like "
            "predictions"
        )
    yield tag("h2", "Curves")
    yield aside(f"On {source}: {which}.")
    yield tag("div", *charts, class_="charts square")
    if lines := report.curves.get("thresholds"):
        keys = [key for key in _COLUMNS if key in lines[0]]
        yield tag("h2", "Thresholds")
        yield aside(
            "A row counts as positive from the threshold on. The model's own is a "
            "decision value of 0."
        )
        cells = (
            ["none" if it[k] is None else f"{it[k]:.2f}" for k in keys] for it in lines
        )
        header = [
            _COLUMNS[key]
            if key == "decision_value"
            else of_class(report, _COLUMNS[key])
            for key in keys
        ]
        yield table(header, cells)


def sites(report: ReportFields) -> Iterator[Content]:
    if not (found := by_site(report)):
        return
    name = main_score(report)
    sources = list(dict.fromkeys(it.source for own in found.values() for it in own))
    points = {
        site: {it.source: it.point(name) for it in own} for site, own in found.items()
    }
    yield tag("h2", "Scores by site")
    if len(points) <= MAX_SITES_DRAWN and any(
        any(it.values()) for it in points.values()
    ):
        yield tag("div", forest_plot(SCORE_NAMES[name], points), class_="forest")
    yield aside(" ".join(f"{source}: {_SOURCES[source]}." for source in sources))
    texts = {
        site: {it.source: it.text(name) for it in own} for site, own in found.items()
    }
    lines = (
        [site, *(own.get(it, "") for it in sources)] for site, own in texts.items()
    )
    yield table([SCORE_NAMES[name], *sources], lines)
    for site, own in found.items():
        for it in own:
            if name in it.undefined:
                yield aside(f"{site}, {it.source.lower()}: {it.undefined[name]}.")


def weights(report: ReportFields) -> Iterator[Content]:
    if not report.weights:
        return
    yield tag("h2", "Weights of the features")
    yield aside(
        "The largest, after any preprocessing. A positive one raises the prediction, "
        "or speaks for the class that is named first."
    )
    charts = (
        bar_chart(title or "All rows", dict(list(own.items())[:N_WEIGHTS]))
        for title, own in report.weights.items()
    )
    yield tag("div", *charts, class_="charts")


def confusion(report: ReportFields) -> Iterator[Content]:
    if not report.confusion:
        return
    labels = list(map(str, report.confusion["labels"]))
    lines: Iterator[list[Content]] = (
        [label, *(shaded(f"{count:,}", count / max(1, sum(row))) for count in row)]
        for label, row in zip(labels, report.confusion["counts"], strict=True)
    )
    yield tag("h2", "Confusion matrix")
    yield aside("Test rows, with true classes down and predicted ones across.")
    yield table(["True class", *labels], lines, "heat")


def _source(scores: ScoreSet) -> str:
    return (
        f"{scores.source} (n = {scores.n_rows:,})" if scores.n_rows else scores.source
    )
