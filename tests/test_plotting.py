"""The Matplotlib plots."""

import importlib
import io
import sys

import numpy as np
import pytest
from helpers import blobs
from matplotlib.figure import Figure
from sklearn.svm import SVC

from flwr_svm import FederatedSVC
from flwr_svm.plotting import plot_curve, plot_decision_regions, plot_scores, plot_sites


def test_regions_are_shaded_like_their_classs_points():
    X = np.array([[0, 0], [9, 0], [0, 1], [9, 1]])
    y = ["$\\low$", "$\\low$", "_high", "_high"]  # Matplotlib would interpret both.
    model = FederatedSVC(SVC(kernel="linear", C=100)).fit(X, y).model_
    ax = Figure().subplots()
    assert plot_decision_regions(model, X, y, ax=ax, title="Title") is ax
    ax.figure.savefig(io.BytesIO())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == y[1:3]
    image = ax.images[0].get_array()
    for points, row in zip(ax.collections, (image[0], image[-1]), strict=True):
        assert np.allclose(row, 0.7 + 0.3 * points.get_facecolor()[0, :3])


def test_regions_need_two_features():
    with pytest.raises(ValueError, match="rows of 2 features"):
        plot_decision_regions(None, np.ones((2, 3)), [0, 1])


def test_scores_become_labelled_bars():
    ax = plot_scores({"central": 0.7, "noisy": 0.2}, ax=Figure().subplots())
    assert [bar.get_width() for bar in ax.patches] == [0.7, 0.2]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["central", "noisy"]


def test_a_curve_has_a_distinct_line_for_each_class():
    report = FederatedSVC(n_sites=2, validation="cv").fit(*blobs(200, 3)).report_
    ax = plot_curve(report, "precision_recall", ax=Figure().subplots())
    ax.figure.savefig(io.BytesIO())
    curves = report.curves["precision_recall"].values()
    for line, points in zip(ax.lines, curves, strict=True):
        assert line.get_ydata().tolist() == points["y"]
    assert len({line.get_color() for line in ax.lines}) == 3
    with pytest.raises(ValueError, match="but not 'calibration'"):
        plot_curve(report, "calibration")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    monkeypatch.delitem(sys.modules, "flwr_svm.plotting")
    with pytest.raises(ImportError, match="extra 'plot'"):
        importlib.import_module("flwr_svm.plotting")


def test_a_kind_of_score_looks_the_same_in_every_forest_plot():
    def styles(validation):
        report = FederatedSVC(n_sites=2, validation=validation).fit(*blobs(200)).report_
        lines = plot_sites(report, ax=Figure().subplots()).lines
        return {
            line.get_label(): (line.get_color(), line.get_marker()) for line in lines
        }

    some = styles("leave-one-site-out")
    every = styles(["cv", "leave-one-site-out"])
    assert some["Left out"] == every["Left out"] != every["Federated"]


def test_calibration_has_error_bars_and_the_decision_curve_a_floor():
    clf = FederatedSVC(n_sites=2, validation="cv", probability=True, random_state=0)
    report = clf.fit(*blobs(200)).report_
    ax = plot_curve(report, "calibration", ax=Figure().subplots())
    curve = report.curves["calibration"]["1"]
    ends = np.array(ax.collections[0].get_segments())[:, :, 1]
    assert ends.T.tolist() == [curve["low"], curve["high"]]
    ax = plot_curve(report, "net_benefit", ax=Figure().subplots())
    ax.figure.savefig(io.BytesIO())
    assert len(ax.lines) == 3
    bottom, top = ax.get_ylim()
    assert -0.1 < bottom < 0 < max(report.curves["net_benefit"]["Model"]["y"]) < top
