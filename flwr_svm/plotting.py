"""Pictures of models and scores. These need the extra `plot` (Matplotlib)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ._report.findings import (
    CURVES,
    SOURCES,
    by_site,
    curve_names,
    main_score,
    name_of,
)
from ._report.report import Report
from ._utils.labels import check_labels
from ._utils.matrices import dense
from ._utils.typing import StrPath
from ._utils.validation import check_features

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.colors import to_rgb
except ImportError as error:
    raise ModuleNotFoundError(
        "flwr_svm.plotting needs Matplotlib. Install flwr-svm with the extra 'plot', "
        'as in pip install ".[plot]".',
        name=error.name,
    ) from error

__all__ = ["plot_curve", "plot_decision_regions", "plot_scores", "plot_sites"]

# Okabe and Ito's colours, which stay distinct under colour blindness. Each class
# has its own marker as well.
_COLOURS = (
    "#0072B2",
    "#E69F00",
    "#009E73",
    "#CC79A7",
    "#56B4E9",
    "#D55E00",
    "#F0E442",
    "#000000",
)
_MARKERS = "o^sDvPX*"
_DASHES = ("-", "--", ":", "-.")
_GRID = 400


def plot_decision_regions(
    model: Any, X: Any, y: Any, *, ax: Axes | None = None, title: str | None = None
) -> Axes:
    """Shade the plane by predicted class, and draw rows by their true class.

    Parameters
    ----------
    model : classifier
        Anything fitted on two features that has `predict` and `classes_`.
    X, y : array-like of shapes (n_samples, 2) and (n_samples,)
        The rows to draw, usually test rows. They set the limits of the axes.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.
    title : str, default=None
        The title.
    """
    names = getattr(X, "columns", ["Feature 1", "Feature 2"])
    X = dense(check_features(X))
    y = check_labels(y, len(X)).values()
    if X.shape[1] != 2:
        raise ValueError(
            f"X has shape {X.shape}, but regions can be drawn only for rows of 2 "
            "features. Train on two, for example after PCA."
        )
    classes = np.union1d(check_labels(model.classes_, len(model.classes_)).classes, y)
    if len(classes) > len(_COLOURS):
        raise ValueError(
            f"There are {len(classes)} classes, but only {len(_COLOURS)} colours can "
            "be told apart. Draw a model of fewer classes."
        )
    ax = _axes(ax, title)

    pad = 0.04 * np.where(np.ptp(X, axis=0) > 0, np.ptp(X, axis=0), 1)
    (left, bottom), (right, top) = X.min(axis=0) - pad, X.max(axis=0) + pad
    grid = np.meshgrid(np.linspace(left, right, _GRID), np.linspace(bottom, top, _GRID))
    predicted = model.predict(np.column_stack([axis.ravel() for axis in grid]))
    codes = classes.searchsorted(predicted).reshape(_GRID, _GRID)
    tints = 0.7 + 0.3 * np.array([to_rgb(colour) for colour in _COLOURS])
    ax.imshow(
        tints[codes], origin="lower", extent=(left, right, bottom, top), aspect="auto"
    )
    handles = [
        ax.scatter(
            X[y == label, 0],
            X[y == label, 1],
            s=12,
            color=colour,
            marker=marker,
            edgecolors="white",
            linewidths=0.3,
        )
        for label, colour, marker in zip(classes, _COLOURS, _MARKERS, strict=False)
    ]
    legend = ax.legend(
        handles,
        map(str, classes),
        title="Points: true class\nShading: predicted",
        loc="upper left",
        bbox_to_anchor=(1, 1),
        frameon=False,
        markerscale=2,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    ax.set_xlabel(str(names[0]), parse_math=False)
    ax.set_ylabel(str(names[1]), parse_math=False)
    return ax


def plot_scores(
    scores: Mapping[str, float],
    *,
    ax: Axes | None = None,
    title: str | None = None,
    metric: str = "Macro F1",
) -> Axes:
    """Draw one bar for each model's score.

    Parameters
    ----------
    scores : mapping of str to float
        Each model's name and its score, which is at most 1.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.
    title : str, default=None
        The title.
    metric : str, default="Macro F1"
        The name of the score.
    """
    ax = _axes(ax, title)
    places = np.arange(len(scores))
    bars = ax.barh(places, list(scores.values()), height=0.6, color=_COLOURS[0])
    ax.bar_label(bars, fmt="%.3f", padding=3)
    ax.set_yticks(places, list(scores), parse_math=False)
    ax.set_ylim(len(scores) - 0.5, -0.5)
    ax.set_xlim(min(0, *scores.values(), 0), 1)
    ax.set_xlabel(metric, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plot_curve(
    report: Report | StrPath, kind: str = "roc", *, ax: Axes | None = None
) -> Axes:
    """Draw one of a report's curves, as its page does.

    Parameters
    ----------
    report : Report, or the path of a report.json
        From a run with test rows or `validation="cv"`.
    kind : {"roc", "precision_recall", "calibration", "agreement"}, default="roc"
        "calibration" needs a run with `probability=True`. "agreement" is the one curve
        of regression: observed against predicted values.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.
    """
    report = _opened(report)
    curves = report.curves
    if kind not in (known := [it for it in CURVES if it in curves]):
        raise ValueError(
            f"The report has the curves {known}, but not {kind!r}. Curves need test "
            "rows or validation='cv', and 'calibration' needs probability=True too."
        )
    title, across, up = curve_names(report, kind)
    ax = _axes(ax, title)
    if kind != "precision_recall":
        start = next(iter(curves[kind].values()))["x"][0]
        ax.axline((start, start), slope=1, color="0.7", linewidth=1)
    for place, (label, points) in enumerate(curves[kind].items()):
        marker = _MARKERS[place] if kind in ("calibration", "agreement") else ""
        style: dict[str, Any] = {
            "color": _COLOURS[place],
            "linestyle": _DASHES[place % len(_DASHES)],
        }
        ax.plot(points["x"], points["y"], marker=marker, label=f" {label}", **style)
    ax.set_xlabel(across, parse_math=False)
    ax.set_ylabel(up, parse_math=False)
    if kind != "agreement":
        ax.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01), aspect="equal")
    if len(curves[kind]) > 1:
        for text in ax.legend(frameon=False).get_texts():
            text.set_parse_math(False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plot_sites(
    report: Report | StrPath, metric: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw a forest plot: each site's score and its interval, alone and federated.

    Parameters
    ----------
    report : Report, or the path of a report.json
        From a run with `validation`, or with test rows at the sites.
    metric : str, default=None
        A key of `report_.metrics`. None stands for "roc_auc", if the sites have one.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.
    """
    report = _opened(report)
    sites, metric = by_site(report), metric or main_score(report)
    points: dict[str, list[tuple[float, ...]]] = {}
    for row, own in enumerate(sites.values()):
        for it in own:
            found = points.setdefault(it.source, [])
            found += [(row, *point)] if (point := it.point(metric)) else []
    if not any(points.values()):
        raise ValueError(
            f"No site in the report has the score {metric!r}. Scores by site need "
            "validation, or test rows at the sites, in a run without masks."
        )
    ax = _axes(ax, None)
    for place, (source, found) in enumerate(points.items()):
        rows, values, low, high = np.reshape(found, (-1, 4)).T
        rows = rows + 0.7 * ((place + 0.5) / len(points) - 0.5)
        style = SOURCES.index(source)
        ax.hlines(rows, low, high, color=_COLOURS[style])
        ax.plot(values, rows, _MARKERS[style], color=_COLOURS[style], label=source)
    ax.set_yticks(range(len(sites)), list(sites), parse_math=False)
    ax.set_xlabel(name_of(_opened(report), metric), parse_math=False)
    ax.set(ylim=(len(sites) - 0.5, -0.5))
    ax.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _opened(report: Report | StrPath) -> Report:
    return report if isinstance(report, Report) else Report.load(report)


def _axes(ax: Axes | None, title: str | None) -> Axes:
    if ax is None:
        ax = plt.subplots(layout="constrained")[1]
    if title is not None:
        ax.set_title(title, parse_math=False)
    return ax
