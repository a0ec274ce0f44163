"""The app's data, built in or from files, and its split over simulated sites."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.datasets import (
    load_breast_cancer,
    load_diabetes,
    load_digits,
    make_classification,
)
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

from .._config.options import ESTIMATOR_FLAGS
from .._config.privacy import listed_names
from .._config.settings import Config, check_choice, estimator_name, given
from .._config.study import Study
from .._flower import logger
from .._preprocessing.eval_set import EvalSets
from .._preprocessing.table import Table
from .._protocol.message import RefusalError
from .._simulation.made_up import made_up_study
from .._simulation.splits import (
    by_person,
    dirichlet_split,
    file_site_names,
    iid_split,
    one_class_split,
    site_name,
)
from .._svm.params import estimator_class
from .._utils.typing import Array
from .._utils.validation import check_count
from .config import number_from, paths_from, privacy_from, reader_from, study_from

if TYPE_CHECKING:
    from .._simulation.transport import Part

_SPLITS = ("iid", "dirichlet", "one-class")
_LOADERS = {
    "breast-cancer": load_breast_cancer,
    "digits": load_digits,
    "diabetes": load_diabetes,
}
_TEST_SHARE = 0.2


def has_tables(config: Config) -> bool:
    """Return whether the run is on users' tables, and not on a built-in data set."""
    return bool(config["label"] or config["files"] or config.get("study-file"))


def may_have_tables(config: Config) -> bool:
    """Like `has_tables`, but allow for `OneClassSVM`, which needs no `label`."""
    return has_tables(config) or config["estimator"] == "OneClassSVM"


def load_test_rows(config: Config) -> Any:
    """Return the server's test rows, having checked the keys that the sites read."""
    dataset, seed = _check_data_keys(config)
    if not may_have_tables(config):
        _, X_test, _, y_test = _load_dataset(dataset, seed)
        return X_test, y_test
    reader = reader_from(config, logger.warning)
    return EvalSets(reader.each(reader.test_rows, paths_from(config, "test-file")))


def load_site_rows(
    config: Config,
    index: int,
    n_sites: int,
    log: Callable[[str], None] = lambda note: None,
) -> tuple[Any, Array, str]:
    """Load the training rows of one simulated site.

    With several `files`, each is a site. One file, or a built-in data set, is split.

    Parameters
    ----------
    config : dict
        The run config.
    index : int
        The site's index, from 0.
    n_sites : int
        The number of sites.
    log : callable, default=does nothing
        Called with the text of each note on a table.

    Returns
    -------
    X : Table, or ndarray of shape (n_samples, n_features)
        The site's features.
    y : ndarray of shape (n_samples,)
        Its labels.
    name : str
        Its name.
    """
    dataset, seed = _check_data_keys(config)
    paths = paths_from(config, "files")
    X: Any
    if len(paths) > 1:
        X, y = _read_table(config, paths[index], log)
        return X, y, file_site_names(paths)[index]
    if paths:
        X, y = _read_table(config, paths[0], log)
        X = replace(X, is_part=True)
    elif has_tables(config):
        raise RefusalError(
            "it is simulated, so with label or study-file, run config must set files"
        )
    else:
        X, _, y, _ = _load_dataset(dataset, seed)
    ids = X.ids if isinstance(X, Table) else None
    sites = by_person(ids, len(y), lambda rows: _split(config, y[rows], n_sites, seed))
    rows = np.flatnonzero(sites == index)
    return X[rows], y[rows], site_name(index, n_sites)


def _read_table(
    config: Config, path: Path, log: Callable[[str], None]
) -> tuple[Table, Array]:
    reader = reader_from(config, log)
    if config["method"] == "private":
        privacy = privacy_from(config)
        return reader.per_record_rows(path, listed_names(privacy) if privacy else ())
    X, y, _ = reader.training_rows(path)
    return X, y


def _split(config: Config, y: Array, n_sites: int, seed: int) -> Array:
    """Return the index of each row's site, of shape (n_samples,)."""
    if config["split"] == "iid" or n_sites == 1:
        return iid_split(len(y), n_sites, seed)
    if config["split"] == "dirichlet":
        return dirichlet_split(y, n_sites, number_from(config, "dirichlet-alpha"), seed)
    return one_class_split(y, n_sites, seed)


def simulated_parts(config: Config, n_sites: int) -> Iterator["Part"]:
    """Yield each simulated site's name and data. The sites log the notes on them."""
    from .._simulation.transport import Part  # A site has no use for the driver.

    for index in range(n_sites):
        X, y, name = load_site_rows(config, index, n_sites)
        yield Part(name, X, y)


def simulated_study(config: Config, n_sites: int) -> Study:
    """Make up the study that a simulation with secure aggregation needs.

    Parameters
    ----------
    config : dict
        The run config. Classes and categories that its study lacks come from the data.
    n_sites : int
        The number of sites, which get made-up keys.

    Returns
    -------
    study : Study
    """
    return _cached_study(tuple(sorted(config.items())), n_sites)


@lru_cache(maxsize=2)
def _cached_study(items: tuple[tuple[str, Any], ...], n_sites: int) -> Study:
    config = dict(items)
    paths = paths_from(config, "files")
    if len(paths) > 1:
        names = file_site_names(paths)
    else:
        names = [site_name(index, n_sites) for index in range(n_sites)]
    # A private run may take no fact from the data.
    n_tables = 0 if config["method"] == "private" else max(1, len(paths))
    tables = (load_site_rows(config, index, n_sites=1)[:2] for index in range(n_tables))
    study = Study.of(study_from(config))
    svm_class = estimator_class(estimator_name(given(config, ESTIMATOR_FLAGS)))
    return made_up_study(study, names, tables, svm_class())


def _check_data_keys(config: Config) -> tuple[str, int]:
    """Check `split`, `dataset` and `seed`, and return the last two."""
    check_choice(config, "split", _SPLITS)
    dataset = check_choice(config, "dataset", ("tutorial", *_LOADERS))
    seed = check_count(config["seed"], "seed", least=0)
    return dataset, seed


@cache
def _load_dataset(name: str, seed: int) -> tuple[Array, Array, Array, Array]:
    """Return a built-in data set as `X_train, X_test, y_train, y_test`."""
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
        X, y = _LOADERS[name](return_X_y=True)
    X_train, X_test, y_train, y_test = train_test_split(
        X, y, test_size=_TEST_SHARE, random_state=seed
    )
    if name == "breast-cancer":  # Its features differ in scale by a factor of 1e5.
        scaler = StandardScaler()
        X_train = scaler.fit_transform(X_train)
        X_test = scaler.transform(X_test)
    return X_train, X_test, y_train, y_test
