"""report.html."""

import json
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from helpers import Node, blobs, command_line, fails_in, run
from sklearn.exceptions import ConvergenceWarning

from flwr_svm import FederatedSVC, FedSVM, Privacy

X, Y = blobs(600)


class Page(HTMLParser):
    def __init__(self, path=None):
        super().__init__()
        self.elements = []
        self.tags = set()
        self.attributes = set()
        self.text = ""
        if path:
            self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.elements.append((tag, dict(attrs)))
        self.attributes |= set(dict(attrs))

    def handle_data(self, data):
        self.text += f"{data}\n"


def test_the_command_line_writes_a_page_that_agrees_with_the_report(tmp_path):
    frame = pd.DataFrame(X.round(5)).add_prefix("x").assign(label=Y)
    file = tmp_path / "all.csv"
    frame.to_csv(file, index=False)
    options = (
        f"--sites 3 --tune-C 1,10 --tune-gamma 0.1,1 --test {file} --out {tmp_path}"
    )
    assert command_line(["train", str(file), *options.split()]) == 0
    report = json.loads((tmp_path / "report.json").read_text())
    page = Page(tmp_path / "report.html")
    expected = [
        f"{report['rows_disclosed']} of 600 rows",
        "No privacy is guaranteed",
        "What was found",
        f"{report['metrics']['accuracy']:.3f}",
        "Confusion matrix",
        "Who was studied",
        "Outcome",
        "What left the sites",
        "Convergence",
        "γ = 0.1",
        "--tune-C 1,10",
        f"scikit-learn {report['versions']['scikit-learn']}",
        "Methods",
    ]
    places = [page.text.index(text) for text in expected]
    assert places == sorted(places)
    assert page.attributes.isdisjoint({"src", "href"})
    assert not any(f"{value:.5f}" in page.text for value in np.abs(X).ravel())


def test_names_stay_text(tmp_path):
    trap = '</style></td><script>alert("x")</script>&amp;'
    y = np.array([trap, "<img src=x>"])[Y]
    frame = pd.DataFrame(X).add_prefix(trap)
    nodes = [
        Node(frame, y, trap, eval_set=(frame, y)),
        Node(frame[1:], y[1:], "<b onclick=x>"),
    ]
    nodes[1].tamper = fails_in({3})
    strategy = FedSVM(preprocess=True)
    run(strategy, nodes)
    strategy.report_.save_html(tmp_path / "report.html")
    page = Page(tmp_path / "report.html")
    assert page.tags.isdisjoint({"script", "img"})
    assert "onclick" not in page.attributes
    # A site in four places, a class in three, and four columns.
    assert page.text.count(trap) == 11


@pytest.mark.parametrize(
    ("positive", "side", "axis"),
    [
        ("ill", "below", "Recall for 'ill'"),
        ("well, with no sign of any disease at all", "above", "Recall"),
    ],
)
def test_curves_and_thresholds_say_which_class_they_mean(
    positive, side, axis, tmp_path
):
    y = np.array(["ill", "well, with no sign of any disease at all"])[Y]
    clf = FederatedSVC(n_sites=2, positive=positive).fit(X, y, eval_set=(X, y))
    clf.report_.save_html(tmp_path / "report.html")
    text = Page(tmp_path / "report.html").text
    assert axis in text.splitlines()
    assert f"{positive!r} against the rest" in text
    assert f"{positive!r} if its decision value is at or {side}" in text


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        (
            {"method": "sums"},
            ["No row left", "No privacy is guaranteed", "Training loss"],
        ),
        (
            {"method": "private", "privacy": Privacy(2.0, 1e-5, (-6, 6), [0, 1])},
            ["protected at ε = 2", "ε spent", "not sent"],
        ),
    ],
)
def test_runs_without_rows_or_scores(options, phrases, tmp_path):
    FederatedSVC(n_sites=2, **options).fit(X, Y).report_.save_html(tmp_path / "r.html")
    text = Page(tmp_path / "r.html").text
    for phrase in [*phrases, "neither test rows"]:
        assert phrase in text


def body_of(report, folder):
    report.save_html(folder / "report.html")
    elements = Page(folder / "report.html").elements
    return elements[elements.index(("body", {})) + 1 :]


@pytest.mark.parametrize("method", ["exact", "sums"])
def test_only_rows_that_left_raise_an_alert_and_before_any_score(method, tmp_path):
    clf = FederatedSVC(n_sites=2, method=method).fit(X, Y, eval_set=(X, Y))
    body = body_of(clf.report_, tmp_path)
    top = body[: body.index(("h2", {}))]
    assert (("p", {"class": "alert"}) in top) == (method == "exact")


def test_a_run_that_did_not_converge_says_so_first(tmp_path):
    with pytest.warns(ConvergenceWarning):
        report = FederatedSVC(n_sites=3, max_rounds=1).fit(X, Y).report_
    assert body_of(report, tmp_path)[0] == ("p", {"class": "alert"})
    text = Page(tmp_path / "report.html").text
    assert text.index("Training did not converge") < text.index("Training report")
    assert "stopped before it had converged" in text
    assert str(report).startswith("WARNING: Not converged at max_rounds=1")


def test_a_notebook_gets_the_same_page_in_a_frame_that_runs_nothing(tmp_path):
    y = np.array(['"></iframe><script>', "&lt;"])[Y]
    report = FederatedSVC(n_sites=2).fit(X, y, eval_set=(X, y)).report_
    report.save_html(tmp_path / "report.html")
    cell = Page()
    cell.feed(report._repr_html_())
    [(name, attributes)] = cell.elements
    assert (name, attributes["sandbox"]) == ("iframe", "")
    assert attributes["srcdoc"] == (tmp_path / "report.html").read_text("utf-8")
