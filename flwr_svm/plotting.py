"""Plots of models, scores and reports. These need the extra `plot` (Matplotlib)."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ._report.findings import (
    curve_kinds,
    labelled_curve,
    main_score,
    score_label,
    site_estimates,
    site_scores,
)
from ._report.report import Report
from ._report.styles import SOURCE_STYLES, STYLES
from ._utils.labels import check_labels
from ._utils.matrices import dense
from ._utils.typing import Array, StrPath
from ._utils.validation import check_features

try:
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.colors import to_rgb
    from matplotlib.legend import Legend
except ImportError as error:
    raise ModuleNotFoundError(
        "flwr_svm.plotting needs Matplotlib. Install flwr-svm with the extra 'plot', "
        'as in pip install ".[plot]".',
        name=error.name,
    ) from error

__all__ = ["plot_curve", "plot_decision_regions", "plot_scores", "plot_sites"]

_RESOLUTION = 400  # points along each axis, at which the model predicts
_MARGIN = 0.04  # around the rows, as a share of their range
_TINT = 0.3  # the share of a class's colour in its region; the rest is white
_SITE_HEIGHT = 0.7  # the share of a site's row over which its intervals spread
_SHARE_LIMITS = (-0.01, 1.01)  # They keep a line along the edge visible.


def plot_decision_regions(
    model: Any, X: Any, y: Any, *, ax: Axes | None = None, title: str | None = None
) -> Axes:
    """Shade the plane by predicted class, and draw rows by their true class.

    Parameters
    ----------
    model : classifier
        Anything fitted on two features that has `predict` and `classes_`. It may have
        up to eight classes.
    X : array-like of shape (n_samples, 2)
        The rows to draw, usually test rows. They set the limits of the axes, and a
        DataFrame's columns name them.
    y : array-like of shape (n_samples,)
        The rows' true classes.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.
    title : str, default=None
        The title of the axes.

    Returns
    -------
    ax : matplotlib Axes
        The axes with the plot.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from sklearn.datasets import make_moons
    >>> from flwr_svm import FederatedSVC
    >>> from flwr_svm.plotting import plot_decision_regions
    >>> X, y = make_moons(100, noise=0.2, random_state=0)
    >>> clf = FederatedSVC(n_sites=2).fit(X, y)
    >>> ax = plot_decision_regions(clf, X, y, title="Two sites")
    >>> plt.close(ax.figure)
    """
    feature_names = getattr(X, "columns", ["Feature 1", "Feature 2"])
    X = dense(check_features(X))
    y = check_labels(y, len(X)).values()
    if X.shape[1] != 2:
        raise ValueError(
            f"X has shape {X.shape}, but regions can be drawn only for rows of 2 "
            "features. Train on two, for example after PCA."
        )
    classes = np.union1d(check_labels(model.classes_, len(model.classes_)).classes, y)
    if len(classes) > len(STYLES):
        raise ValueError(
            f"There are {len(classes)} classes, but only {len(STYLES)} colours can "
            "be told apart. Draw a model of fewer classes."
        )
    ax = _make_axes(ax, title)
    _shade_regions(ax, model, X, classes)
    handles = [
        ax.scatter(
            X[y == label, 0],
            X[y == label, 1],
            s=12,
            color=style.colour,
            marker=style.marker,
            edgecolors="white",
            linewidths=0.3,
        )
        for label, style in zip(classes, STYLES, strict=False)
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
    _keep_text_literal(legend)
    ax.set_xlabel(str(feature_names[0]), parse_math=False)
    ax.set_ylabel(str(feature_names[1]), parse_math=False)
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
    scores : dict of str to float
        Each model's name and its score, which is at most 1.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.
    title : str, default=None
        The title of the axes.
    metric : str, default="Macro F1"
        The name of the score, for the x axis.

    Returns
    -------
    ax : matplotlib Axes
        The axes with the plot.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from flwr_svm.plotting import plot_scores
    >>> ax = plot_scores({"One site": 0.71, "Federated": 0.84}, metric="Accuracy")
    >>> plt.close(ax.figure)
    """
    ax = _make_axes(ax, title)
    values = list(scores.values())
    rows = np.arange(len(scores))
    bars = ax.barh(rows, values, height=0.6, color=STYLES[0].colour)
    ax.bar_label(bars, fmt="%.3f", padding=3)
    _label_rows(ax, list(scores))
    ax.set_xlim(min([0, *values]), 1)
    ax.set_xlabel(metric, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plot_curve(
    report: Report | StrPath, kind: str = "roc", *, ax: Axes | None = None
) -> Axes:
    """Draw one of a report's curves, as report.html does.

    Parameters
    ----------
    report : Report, str or path-like
        The report, or the path of its report.json, of a run with test rows, or with
        the `validation` "holdout" or "cv".
    kind : {"roc", "precision_recall", "calibration", "net_benefit", "agreement"}, \
default="roc"
        "calibration", which has 95% intervals, needs a run with the option
        `probability`. So does "net_benefit", the decision curve of two classes.
        "agreement" is the one curve of regression: observed against predicted values.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    ax : matplotlib Axes
        The axes with the plot. With over two classes it has a line for each, up to six.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from sklearn.datasets import make_moons
    >>> from flwr_svm import FederatedSVC
    >>> from flwr_svm.plotting import plot_curve
    >>> X, y = make_moons(100, noise=0.3, random_state=0)
    >>> clf = FederatedSVC(n_sites=2, validation="cv").fit(X, y)
    >>> ax = plot_curve(clf.report_, "roc")
    >>> ax.get_ylabel()
    'Sensitivity for class 1'
    >>> plt.close(ax.figure)
    """
    report = _as_report(report)
    kinds = curve_kinds(report)
    if kind not in kinds:
        raise ValueError(
            f"The report has the curves {kinds}, but not {kind!r}. Curves need test "
            "rows or validation='cv', and 'calibration' and 'net_benefit' need "
            "probability=True too."
        )
    curve = labelled_curve(report, kind)
    series = report.curves[kind]
    ax = _make_axes(ax, curve.title)
    if curve.has_diagonal:
        # Through a point of the data, so that the line does not widen the limits.
        start = next(iter(series.values()))["x"][0]
        ax.axline((start, start), slope=1, color="0.7", linewidth=1)
    for (label, points), style in zip(series.items(), STYLES, strict=False):
        ax.plot(
            points["x"],
            points["y"],
            color=style.colour,
            marker=style.marker if curve.has_markers else "",
            dashes=style.dashes,
            label=f" {label}",  # Matplotlib would hide a label that begins with "_".
        )
        if "low" in points:
            ends = points["low"], points["high"]
            ax.vlines(points["x"], *ends, color=style.colour, linewidth=1)
    ax.set_xlabel(curve.x_label, parse_math=False)
    ax.set_ylabel(curve.y_label, parse_math=False)
    if curve.y_limits:
        ax.set(xlim=_SHARE_LIMITS, ylim=curve.y_limits, box_aspect=1)
    elif curve.is_of_class:
        ax.set(xlim=_SHARE_LIMITS, ylim=_SHARE_LIMITS, aspect="equal")
    if len(series) > 1:
        _keep_text_literal(ax.legend(frameon=False))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def plot_sites(
    report: Report | StrPath, metric: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """Draw a forest plot: each site's score with its 95% interval.

    A site has a point for each source that the report has: alone, federated, left out,
    on its held-out rows, and on its own test rows.

    Parameters
    ----------
    report : Report, str or path-like
        The report, or the path of its report.json, of a run with `validation` or with
        test rows at the sites.
    metric : str, default=None
        A score's name, as in `Report.metrics`. None stands for the first of "roc_auc",
        "accuracy", "rmse" and "outlier_share" that the sites have.
    ax : matplotlib Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    ax : matplotlib Axes
        The axes with the plot.

    Examples
    --------
    >>> import matplotlib.pyplot as plt
    >>> from sklearn.datasets import make_moons
    >>> from flwr_svm import FederatedSVC
    >>> from flwr_svm.plotting import plot_sites
    >>> X, y = make_moons(150, noise=0.3, random_state=0)
    >>> clf = FederatedSVC(n_sites=3, validation="each-site-alone", random_state=0)
    >>> ax = plot_sites(clf.fit(X, y).report_, "accuracy")
    >>> [line.get_label() for line in ax.lines]
    ['Alone', 'Federated']
    >>> plt.close(ax.figure)
    """
    report = _as_report(report)
    sites = site_scores(report)
    metric = metric or main_score(sites)
    estimates = site_estimates(sites, metric)
    if not any(estimates.values()):
        raise ValueError(
            f"No site in the report has the score {metric!r}. Scores by site need "
            "validation, or test rows at the sites. Masks hide them, unless the sites "
            "send their own."
        )
    ax = _make_axes(ax, title=None)
    for index, (source, by_site) in enumerate(estimates.items()):
        offset = _SITE_HEIGHT * ((index + 0.5) / len(estimates) - 0.5)
        rows = np.array(list(by_site)) + offset
        values, low, high = np.reshape(list(by_site.values()), (-1, 3)).T
        style = SOURCE_STYLES[source]
        ax.hlines(rows, low, high, color=style.colour)
        ax.plot(values, rows, style.marker, color=style.colour, label=source)
    _label_rows(ax, list(sites))
    ax.set_xlabel(score_label(report, metric), parse_math=False)
    ax.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _as_report(report: Report | StrPath) -> Report:
    return report if isinstance(report, Report) else Report.load(report)


def _make_axes(ax: Axes | None, title: str | None) -> Axes:
    """Return `ax`, or the axes of a new figure, with the title set."""
    if ax is None:
        _, ax = plt.subplots(layout="constrained")
    if title is not None:
        ax.set_title(title, parse_math=False)
    return ax


def _shade_regions(ax: Axes, model: Any, X: Array, classes: Array) -> None:
    """Fill the rectangle around `X` with a tint of the predicted class's colour."""
    spread = np.ptp(X, axis=0)
    margin = _MARGIN * np.where(spread > 0, spread, 1)
    left, bottom = X.min(axis=0) - margin
    right, top = X.max(axis=0) + margin
    xx, yy = np.meshgrid(
        np.linspace(left, right, _RESOLUTION), np.linspace(bottom, top, _RESOLUTION)
    )
    predicted = model.predict(np.column_stack([xx.ravel(), yy.ravel()]))
    codes = classes.searchsorted(predicted).reshape(xx.shape)
    tints = 1 - _TINT + _TINT * np.array([to_rgb(style.colour) for style in STYLES])
    ax.imshow(
        tints[codes], origin="lower", extent=(left, right, bottom, top), aspect="auto"
    )


def _label_rows(ax: Axes, names: list[str]) -> None:
    """Name the rows 0, 1, ... of the y axis, from the top down."""
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.set_ylim(len(names) - 0.5, -0.5)


def _keep_text_literal(legend: Legend) -> None:
    """Stop Matplotlib from reading dollar signs in class names as mathematics."""
    for text in legend.get_texts():
        text.set_parse_math(False)
