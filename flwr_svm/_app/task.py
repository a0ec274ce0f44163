"""The app's data, built in or from files, and its split over simulated sites."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import numpy as np
from sklearn import svm
from sklearn.datasets import (
    load_breast_cancer,
    load_diabetes,
    load_digits,
    make_classification,
)
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from .._config.options import ESTIMATOR_FLAGS
from .._config.settings import Config, check_choice, estimator_name, given
from .._config.study import Study
from .._flower import logger
from .._preprocessing.eval_set import EvalSets
from .._protocol.message import RefusalError
from .._simulation.splits import (
    dirichlet_split,
    file_site_names,
    iid_split,
    one_class_split,
    site_name,
)
from .._utils.typing import Array
from .._utils.validation import check_count
from .config import number, paths_from, reader_from, study_from


def has_tables(config: Config) -> bool:
    """Tell users' tables from a built-in set, which has no use for `label`."""
    return bool(config["label"] or config["files"] or config.get("study-file"))


def may_have_tables(config: Config) -> bool:
    """Real sites can train `OneClassSVM` with no `label`."""
    return has_tables(config) or config["estimator"] == "OneClassSVM"


def load_test_rows(config: Config) -> Any:
    """Return the server's test rows, having checked the keys that the sites read."""
    data = _data_keys(config)
    if not may_have_tables(config):
        _, X, _, y = _load(*data)
        return X, y
    reader = reader_from(config, logger.warning)
    return EvalSets(reader.each(reader.test_rows, paths_from(config, "test-file")))


def load_site_rows(
    config: Config,
    index: int,
    n_sites: int,
    log: Callable[[str], None] = logger.warning,
) -> tuple[Any, Array, str]:
    """Return a simulated site's rows, labels and name."""
    name, seed = _data_keys(config)
    paths = paths_from(config, "files")
    X: Any
    if paths:
        reader, path = reader_from(config, log), paths[index if len(paths) > 1 else 0]
        is_private = config["method"] == "private"
        X, y, *_ = (reader.per_record_rows if is_private else reader.training_rows)(
            path
        )
        if len(paths) > 1:
            return X, y, file_site_names(paths)[index]
        X = replace(X, is_part=True)
    elif has_tables(config):
        raise RefusalError(
            "it is simulated, so with label or study-file, run config must set files"
        )
    else:
        X, _, y, _ = _load(name, seed)
    if config["split"] == "iid" or n_sites == 1:
        sites = iid_split(len(y), n_sites, seed)
    elif config["split"] == "dirichlet":
        sites = dirichlet_split(y, n_sites, number(config, "dirichlet-alpha"), seed)
    else:
        sites = one_class_split(y, n_sites, seed)
    rows = np.flatnonzero(sites == index)
    return X[rows], y[rows], site_name(index, n_sites)


def simulated_study(config: Config, n_sites: int) -> Study:
    """Return the study of a masked simulation: with keys, and lists from the data."""
    return _simulated_study(tuple(sorted(config.items())), n_sites)


@lru_cache(maxsize=2)
def _simulated_study(items: tuple[tuple[str, Any], ...], n_sites: int) -> Study:
    from .._simulation.made_up import made_up_study

    config = dict(items)
    paths = paths_from(config, "files")
    names = [site_name(index, n_sites) for index in range(n_sites)]
    names = file_site_names(paths) if len(paths) > 1 and n_sites else names
    tables = (
        load_site_rows(config, index, 1, lambda line: None)[:2]
        for index in range(0 if config["method"] == "private" else max(1, len(paths)))
    )
    return made_up_study(
        Study.of(study_from(config)),
        names,
        tables,
        getattr(svm, estimator_name(given(config, ESTIMATOR_FLAGS)))(),
    )


def _data_keys(config: Config) -> tuple[str, int]:
    check_choice(config, "split", ("iid", "dirichlet", "one-class"))
    name = check_choice(
        config, "dataset", ("tutorial", "breast-cancer", "digits", "diabetes")
    )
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
        loaders = {
            "breast-cancer": load_breast_cancer,
            "digits": load_digits,
            "diabetes": load_diabetes,
        }
        X, y = loaders[name](return_X_y=True)
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, random_state=seed)
    if name == "breast-cancer":  # Its features differ in scale by a factor of 1e5.
        scaler = StandardScaler().fit(X)
        X, X_test = scaler.transform(X), scaler.transform(X_test)
    return X, X_test, y, y_test
