"""Published figures, and the bounds on rounds and disclosure, on public data."""

import numpy as np
import pandas as pd
import pytest
from helpers import DATA, SPLITS, needs_data
from sklearn.datasets import load_svmlight_files
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC

from flwr_svm import FederatedSVC, Tuning

pytestmark = needs_data


def libsvm_set(name):
    return load_svmlight_files([DATA / "libsvm" / name, DATA / "libsvm" / f"{name}.t"])


@pytest.mark.parametrize("split", SPLITS)
def test_svmguide1(split):
    X, y, T, truth = libsvm_set("svmguide1")
    scaler = MinMaxScaler((-1, 1)).fit(X.toarray())
    X, T = scaler.transform(X.toarray()), scaler.transform(T.toarray())
    clf = FederatedSVC(SVC(C=2, gamma=2)).fit(X, y, sites=SPLITS[split](y, 10))
    assert np.sum(clf.predict(T) == truth) == 3875  # 96.875%


@pytest.mark.parametrize("split", SPLITS)
def test_a1a(split):
    X, y, T, truth = libsvm_set("a1a")
    clf = FederatedSVC(SVC(gamma=1 / 119)).fit(X, y, sites=SPLITS[split](y, 10))
    assert abs(np.sum(clf.predict(T) == truth) - 25_875) <= 2  # 83.586%


def test_flamby_heart_disease():
    parts = []
    for path in sorted((DATA / "heart").glob("*.csv")):
        table = pd.read_csv(path, na_values="?")
        table = table.drop(columns=["slope", "ca", "thal"]).dropna()
        labels = table["label"] if table["label"].value_counts().min() > 2 else None
        train, _ = train_test_split(
            table.index,
            train_size=0.66,
            test_size=1 - 0.66,
            random_state=43,
            stratify=labels,
        )
        parts.append(table.assign(site=path.stem, train=table.index.isin(train)))
    table = pd.concat(parts)
    y, sites, train = (
        table.pop(name).to_numpy() for name in ("label", "site", "train")
    )
    X = pd.get_dummies(table, columns=["cp", "restecg"], drop_first=True).to_numpy(
        float
    )
    X = StandardScaler().fit(X[train]).transform(X)
    clf = FederatedSVC().fit(
        X[train], y[train], sites=sites[train], eval_set=(X[~train], y[~train])
    )
    assert (train.sum(), len(clf.report_.per_site)) == (486, 4)
    assert clf.report_.metrics["accuracy"] == pytest.approx(0.807, abs=5e-4)


@pytest.mark.parametrize(
    ("name", "C"),
    [
        ("phoneme", 1),
        ("pendigits", 10),
        ("magic", 1),
        ("htru2", 1),
        ("shuttle", 10),
        ("skin", 10),
    ],
)
def test_rounds_and_disclosure(name, C):
    table = pd.read_csv(DATA / f"{name}.csv.gz")
    y = table.pop("label").to_numpy()
    X, T, y, _ = train_test_split(table, y, test_size=0.2, random_state=0, stratify=y)
    scaler = StandardScaler().fit(X)
    X, T = scaler.transform(X), scaler.transform(T[:2000])
    clf = FederatedSVC(SVC(C=C), n_sites=20, random_state=0).fit(X, y)
    central = SVC(C=C).fit(X, y)
    assert clf.report_.certified
    assert clf.report_.rounds <= 10
    assert clf.report_.rows_disclosed <= len(central.support_) + len(X) / 4
    assert np.mean(clf.predict(T) == central.predict(T)) >= 0.999


@pytest.mark.parametrize("search", ["sums", "exact"])
def test_tuning_on_unscaled_svmguide1(search):
    X, y, T, truth = libsvm_set("svmguide1")
    clf = FederatedSVC(tune=Tuning(method=search))
    assert clf.fit(X, y, sites=SPLITS["skewed"](y, 5)).score(T, truth) >= 0.965
