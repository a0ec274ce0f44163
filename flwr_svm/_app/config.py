"""Reading run config, whose values Flower does not check."""

from collections.abc import Callable
from pathlib import Path

from .._config import settings
from .._config.options import (
    ESTIMATOR_FLAGS,
    READING_FLAGS,
    RUN_FLAGS,
    TUNING_FLAGS,
    Options,
)
from .._config.privacy import Privacy
from .._config.settings import Config, given
from .._config.study import Study, read_privacy
from .._io.reader import Reader
from .._preprocessing.table import split_names
from .._privacy.noise import GaussianNoise


def number_from(config: Config, key: str) -> float:
    """Return the value of a key, which must be a number."""
    value = config[key]
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"{key} must be a number, without quotes; got {value!r}.")
    return float(value)


def options_from(config: Config, preprocess: bool) -> Options:
    """Return the options that say what to train."""
    values = given(config, RUN_FLAGS | ESTIMATOR_FLAGS | TUNING_FLAGS)
    return settings.options_from(
        values,
        prefix="",
        preprocess=preprocess,
        privacy=privacy_from(config),
        study=study_from(config),
    )


def noise_from(config: Config) -> GaussianNoise | None:
    """Build the `dp_hook`, if any. It has no seed, which the server would know."""
    sensitivity = config["noise-sensitivity"]
    if sensitivity == "none":
        return None
    if config["method"] != "pooling":
        raise ValueError(
            f"noise-sensitivity applies only to method='pooling'; got "
            f"{config['method']!r}. Change the method, or leave it out."
        )
    if isinstance(sensitivity, str):  # Run config has no lists.
        try:
            values = [float(part) for part in sensitivity.split(",")]
        except ValueError:
            raise ValueError(
                "noise-sensitivity must be a number, or one for each feature as in "
                f'"0.6, 1.1"; got {sensitivity!r}.'
            ) from None
        sensitivity = values if len(values) > 1 else values[0]
    return GaussianNoise(sensitivity, config["noise-epsilon"], config["noise-delta"])


def reader_from(config: Config, log: Callable[[str], None]) -> Reader:
    """Return the reader of the server's test files and of simulated sites' tables."""
    files = paths_from(config, "files")
    return settings.reader_from(
        given(config, READING_FLAGS | ESTIMATOR_FLAGS),
        [*files, *paths_from(config, "test-file")],
        Study.of(study_from(config)),
        has_all_files=bool(files),
        log=log,
    )


def paths_from(config: Config, key: str) -> list[Path]:
    """Return a key's files. Paths must be absolute, as the app runs elsewhere."""
    paths = [Path(name).expanduser() for name in split_names(str(config.get(key, "")))]
    for path in paths:
        if not path.is_absolute() or not path.is_file():
            raise ValueError(
                f"{key} names {str(path)!r}, but must give the absolute path of a file "
                "that exists."
            )
    return paths


def privacy_from(config: Config) -> Privacy | None:
    """Read the budget from the privacy file or, for "private", the study file."""
    privacy = _path_from(config, "privacy-file")
    study = _path_from(config, "study-file")
    return read_privacy(config["method"], privacy, study, "study-file or privacy-file")


def study_from(config: Config) -> Path | None:
    """Return the path of the file that serves as the study file, if there is one."""
    study = _path_from(config, "study-file")
    privacy = _path_from(config, "privacy-file")
    return settings.study_path(study, privacy)


def _path_from(config: Config, key: str) -> Path | None:
    paths = paths_from(config, key)
    return paths[0] if paths else None
