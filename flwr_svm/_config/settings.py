"""From options as text, on the command line or in a config, to objects.

`given` maps the names in `options` to values, and lacks those left unset.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from .._preprocessing.table import match_names, split_names, tidy
from .._svm.params import estimator_class
from .._utils.validation import check_count
from .options import (
    ESTIMATOR_FLAGS,
    PER_FILE,
    READING_FLAGS,
    RUN_FLAGS,
    TUNING_FLAGS,
    Flag,
    Options,
)
from .study import Study
from .tuning import parse_tuning

if TYPE_CHECKING:
    from .._io.reader import Reader

Config: TypeAlias = Mapping[str, Any]

# In a config, the comma before "b.csv=". Any other is part of a value.
_NEXT_FILE = re.compile(r",\s*(?=[^,=]+\.\w+=)")


def choice(config: Config, key: str, options: Collection[str]) -> str:
    if config[key] not in options:
        raise ValueError(f"{key} must be one of {list(options)}; got {config[key]!r}.")
    return str(config[key])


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
        elif name in PER_FILE:
            value = _NEXT_FILE.split(str(value))
        elif flag.type is str and name != "gamma":
            value = str(value)
        values[name] = value
    return values


def options_from(given: Mapping[str, Any], prefix: str, **others: Any) -> Options:
    """`prefix` is how the user's options begin: "--" for flags."""
    tuning = {key.removeprefix("tune_"): given.get(key) for key in TUNING_FLAGS}
    return Options(
        _estimator(given, prefix, others.get("preprocess") is True),
        tune=parse_tuning(tuning, f"{prefix}tune-"),
        **{key: given[key] for key in RUN_FLAGS if key in given},
        **others,
    )


def estimator_name(given: Mapping[str, Any]) -> str:
    return str(given.get("estimator", "NuSVC" if "nu" in given else "SVC"))


def _estimator(given: Mapping[str, Any], prefix: str, preprocess: bool) -> Any:
    """scikit-learn checks the parameters when the run starts."""
    kind = estimator_class(name := estimator_name(given))
    params = {
        key: given[key]
        for key in ESTIMATOR_FLAGS.keys() - {"estimator"}
        if key in given
    }
    known = kind().get_params()
    if "epsilon" in params and "epsilon" not in known:
        raise ValueError(
            f"{prefix}epsilon is the error that SVR ignores, and needs "
            f"{prefix}estimator SVR; got {name}. If you mean a privacy budget, put "
            f"epsilon in the study file, and use {prefix}method private."
        )
    for other in sorted(params.keys() - known.keys()):
        takes = " and ".join(
            prefix + it for it in ("C", "nu", "epsilon") if it in known
        )
        raise ValueError(
            f"{name} has no {prefix}{other.replace('_', '-')}. It takes {takes}; or "
            f"choose another {prefix}estimator."
        )
    if not (preprocess and name.endswith("SVR")):
        return kind(**params)
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.preprocessing import StandardScaler

    return TransformedTargetRegressor(kind(**params), transformer=StandardScaler())


def reader_from(
    given: Mapping[str, Any],
    files: Sequence[Path],
    study: Study | None = None,
    has_all: bool = True,
    **others: Any,
) -> "Reader":
    """Return the reader of `files`. The lists that are given add to the study's.

    Unless it `has_all` of a run's files, a setting for another is passed over.
    """
    from .._io.reader import Reader, per_file  # pandas is needed only for files.

    options = {key: given[key] for key in READING_FLAGS if key in given}
    for key in options.keys() & PER_FILE:
        options[key] = per_file(options[key], files, has_all)
    for key, agreed in (study.reading if study else {}).items():
        own = options.get(key, agreed)
        if key == "label" and not match_names([tidy(own)], [agreed]):
            raise ValueError(
                f"The option `label` is {own!r}, but the study file has {agreed!r}. "
                "Leave the option out, or change the file."
            )
        options[key] = [*dict.fromkeys(agreed + own)] if type(own) is list else agreed
    return Reader(**options, estimator=estimator_name(given), **others)


def study_path(study: Path | None, privacy: Path | None) -> Path | None:
    """A privacy file stands in for the study file if it has that file's other keys."""
    has_more = not study and Study.of(privacy).reading.keys() - {"categorical"}
    return privacy if has_more else study
