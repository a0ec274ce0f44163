"""The built-in data sets, and their split over simulated sites."""

from functools import cache

from sklearn.datasets import load_breast_cancer, load_digits, make_classification
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from .._splits import dirichlet_split, iid_split, one_class_split
from .._typing import Array
from .._validation import check_count
from .config import Config, choice, number


def load_test_rows(config: Config) -> tuple[Array, Array]:
    _, X, _, y = _load(*_data_keys(config))
    return X, y


def load_site_rows(config: Config, index: int, n_sites: int) -> tuple[Array, Array]:
    name, seed = _data_keys(config)
    X, _, y, _ = _load(name, seed)
    split = config["split"]
    if split == "iid":
        sites = iid_split(len(y), n_sites, seed)
    elif split == "dirichlet":
        sites = dirichlet_split(y, n_sites, number(config, "dirichlet-alpha"), seed)
    else:
        sites = one_class_split(y, n_sites, seed)
    return X[sites == index], y[sites == index]


def _data_keys(config: Config) -> tuple[str, int]:
    choice(config, "split", ("iid", "dirichlet", "one-class"))
    name = choice(config, "dataset", ("tutorial", "breast-cancer", "digits"))
    return name, check_count(config["seed"], "seed", least=0)


@cache
def _load(name: str, seed: int) -> tuple[Array, Array, Array, Array]:
    if name == "tutorial":
        X, y = make_classification(
            n_samples=10_000,
            n_features=2,
            n_redundant=0,
            n_classes=3,
            n_clusters_per_class=1,
            flip_y=0.1,
            class_sep=0.5,
            random_state=seed,
        )
    else:
        X, y = (load_digits if name == "digits" else load_breast_cancer)(
            return_X_y=True
        )
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, random_state=seed)
    if name == "breast-cancer":  # Its features differ in scale by a factor of 1e5.
        scaler = StandardScaler().fit(X)
        X, X_test = scaler.transform(X), scaler.transform(X_test)
    return X, X_test, y, y_test
