"""Reading run config, whose values Flower does not check."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from .._data.table import split_names
from .._methods import settings
from .._methods.options import (
    COLUMN_FLAGS,
    ESTIMATOR_FLAGS,
    FILE_FLAGS,
    RUN_FLAGS,
    TUNING_FLAGS,
    Flag,
)
from .._privacy.facts import Privacy
from .._privacy.noise import GaussianNoise
from .._privacy.study import read_privacy
from .._utils.validation import check_count

if TYPE_CHECKING:
    from .._data.reader import Reader

Config: TypeAlias = Mapping[str, Any]

# The keys that say how to read a file, in run config or in a site's node config.
READING_KEYS = tuple(key.replace("_", "-") for key in COLUMN_FLAGS | FILE_FLAGS)


def choice(config: Config, key: str, options: Collection[str]) -> str:
    if config[key] not in options:
        raise ValueError(f"{key} must be one of {list(options)}; got {config[key]!r}.")
    return str(config[key])


def number(config: Config, key: str) -> float:
    value = config[key]
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"{key} must be a number, without quotes; got {value!r}.")
    return float(value)


def given(config: Config, flags: Mapping[str, Flag]) -> dict[str, Any]:
    """Return the options that are set. A config has no lists, and no None."""
    values: dict[str, Any] = {}
    for name, flag in flags.items():
        value = config.get(key := name.replace("_", "-"), "")
        if value == "" or (key, value) == ("class-weight", "none"):
            continue
        if flag.type is bool and not isinstance(value, bool):
            raise ValueError(
                f"{key} must be true or false, without quotes; got {value!r}."
            )
        if flag.type is int and name in RUN_FLAGS and not check_count(value, key, 0):
            continue
        if flag.choices:
            value = choice(config, key, flag.choices)
        elif flag.type is list:
            value = split_names(str(value))
        elif flag.type is str and name != "gamma":
            value = str(value)
        values[name] = value
    return values


def options_from(config: Config, preprocess: bool) -> dict[str, Any]:
    """Return the strategy's arguments that say what to train."""
    values = given(config, RUN_FLAGS | ESTIMATOR_FLAGS | TUNING_FLAGS)
    privacy = privacy_from(config)
    return vars(
        settings.options_from(values, "", privacy=privacy, preprocess=preprocess)
    )


def noise_from(config: Config) -> GaussianNoise | None:
    """Build the hook, if there is one. No key seeds it: the server must not."""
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


def reader_from(config: Config) -> "Reader":
    return settings.reader_from(given(config, COLUMN_FLAGS | FILE_FLAGS))


def paths_from(config: Config, key: str) -> list[Path]:
    """Read a list of files. The app does not run in the user's folder."""
    paths = [Path(name).expanduser() for name in split_names(str(config[key]))]
    for path in paths:
        if not path.is_absolute() or not path.is_file():
            raise ValueError(
                f"{key} names {str(path)!r}, but must give the absolute path of a file "
                "that exists."
            )
    return paths


def privacy_from(config: Config) -> Privacy | None:
    path = next(iter(paths_from(config, "privacy-file")), None)
    return read_privacy(config["method"], path, "privacy-file")
