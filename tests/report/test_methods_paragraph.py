"""The paragraph of methods says what the run did, and nothing else."""

import pytest
from helpers import FORMATS, Node, blobs, nodes_of, run
from sklearn.svm import SVC, NuSVR

from flwr_svm import (
    FederatedOneClassSVM,
    FederatedSVC,
    FederatedSVR,
    FedSVM,
    Privacy,
    Report,
)
from flwr_svm._report.html import render
from flwr_svm._report.methods import methods_paragraph

X, Y = blobs(150)
PRIVACY = Privacy(2.0, 1e-5, (-6, 6), [0, 1])


@pytest.mark.parametrize(
    ("estimator", "said", "unsaid"),
    [
        (
            FederatedSVC(tune={"C": [3, 3.0001]}, probability=True, validation="cv"),
            [
                "C = 3",
                "150 rows at 3 sites",
                "of 150 rows",
                "best of 2 candidates",
                "Platt",
                "by 3-fold",
                "best on the others",
                "no formal",
                "pooled rows",
            ],
            ["No row left", "secure aggregation", "standardised"],
        ),
        (
            FederatedSVC(method="sums", secure_aggregation=True),
            ["Nyström", "No row left", "at least 3 sites", "no formal"],
            ["differentially", "Platt", "Performance", "pooled rows"],
        ),
        (
            FederatedSVC(SVC(kernel="linear"), method="private", privacy=PRIVACY),
            ["linear kernel", "at 3 sites", "ε = 2 and δ = 1e-05"],
            ["no formal", "150", "γ", "C = ", "converged"],
        ),
        (
            FederatedSVR(NuSVR(nu=0.3), preprocess=True, validation="cv"),
            ["regressor", "ν = 0.3", "standardised", "normal approximation"],
            ["Newcombe", "positive", "one-hot", "missing"],
        ),
        (
            FederatedOneClassSVM(method="sums", secure_aggregation=False),
            ["one-class", "ν = 0.5"],
            ["secure aggregation", "C = "],
        ),
    ],
    ids=["exact", "masked", "private", "regression", "novelty"],
)
def test_it_follows_the_run(estimator, said, unsaid):
    estimator.set_params(n_sites=3, random_state=0)
    text = methods_paragraph(estimator.fit(X, Y).report_)
    assert [phrase for phrase in said if phrase not in text] == []
    assert [phrase for phrase in unsaid if phrase in text] == []


def test_a_site_that_only_validates_is_not_counted_as_training():
    outside = Node(None, None, "outside", eval_set=(X[:40], Y[:40]))
    run(strategy := FedSVM(), [*nodes_of(X, Y, 2), outside])
    text = methods_paragraph(strategy.report_)
    assert "at 2 sites" in text
    assert "on 40 test rows" in text


def test_a_private_holdout_has_a_rough_size_in_people(noiseless):
    clf = FederatedSVC(method="private", privacy=PRIVACY, validation="holdout")
    report = clf.fit(*blobs(900), groups=[row // 3 for row in range(900)]).report_
    size = f"about {report.validation['holdout']['n_rows']} people"
    assert f"on {size} that the sites kept out" in methods_paragraph(report)
    assert f"Held-out rows ({size})" in render(report)
    assert report.validation["holdout"]["n_rows"] == pytest.approx(60, abs=45)


def test_an_earlier_releases_run_is_not_described_by_todays_methods():
    assert "<h2>Methods" not in render(Report.load(FORMATS / "report-2.json"))
