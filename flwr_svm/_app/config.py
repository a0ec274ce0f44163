"""Reading run config, whose values Flower does not check."""

import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from sklearn.svm import SVC, NuSVC

from .._data.table import split_names
from .._methods.search.grid import Tuning, parse_tuning
from .._privacy.facts import Privacy, read_privacy
from .._privacy.noise import GaussianNoise

if TYPE_CHECKING:
    from .._data.reader import Reader

Config: TypeAlias = Mapping[str, Any]

# The keys that say how to read a file, in run config or in a site's node config.
READING_DEFAULTS = {
    "names": "",
    "drop": "",
    "categorical": "",
    "encoding": "utf-8",
    "decimal": "",
    "sheet": "",
}


def choice(config: Config, key: str, options: Collection[str]) -> str:
    if config[key] not in options:
        raise ValueError(f"{key} must be one of {list(options)}; got {config[key]!r}.")
    return str(config[key])


def number(config: Config, key: str) -> float:
    value = config[key]
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"{key} must be a number, without quotes; got {value!r}.")
    return float(value)


def estimator_from(config: Config) -> Any:
    """Build the estimator. scikit-learn checks its parameters when the run starts."""
    shared = {key: config[key] for key in ("kernel", "gamma", "degree", "coef0", "tol")}
    if choice(config, "class-weight", ("none", "balanced")) == "balanced":
        shared["class_weight"] = "balanced"
    given = {key: config[key] for key in ("C", "nu") if config[key] != ""}
    name = choice(config, "estimator", ("", "SVC", "NuSVC"))
    name = name or ("NuSVC" if list(given) == ["nu"] else "SVC")
    if (other := "nu" if name == "SVC" else "C") in given:
        warnings.warn(
            f"{other}={given.pop(other)!r} has no effect, since the estimator is "
            f"{name}. Give C for SVC, or nu for NuSVC.",
            stacklevel=2,
        )
    return (SVC if name == "SVC" else NuSVC)(**given, **shared)


def tuning_from(config: Config) -> Tuning | None:
    """Build the search, if there is one. An empty value stands for the default."""
    if not isinstance(config["tune"], bool):
        raise ValueError(
            f"tune must be true or false, without quotes; got {config['tune']!r}."
        )
    options = {
        key.removeprefix("tune-"): None if value == "" else value
        for key, value in config.items()
        if key.startswith("tune")
    }
    return parse_tuning(options, "tune-")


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
    from .._data.reader import Reader  # pandas is needed only for files.

    lists = {
        key: split_names(str(config[key])) for key in ("names", "drop", "categorical")
    }
    return Reader(
        label=str(config["label"] or "label"),
        encoding=str(config["encoding"]),
        decimal=config["decimal"] or None,
        sheet=str(config["sheet"]) or None,
        **lists,  # type: ignore[arg-type]
    )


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
