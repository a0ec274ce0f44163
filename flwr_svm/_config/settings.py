"""Building objects from the options of the command line or of a Flower config."""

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
    Flag,
    Options,
    config_key,
)
from .study import Study
from .tuning import parse_tuning

if TYPE_CHECKING:
    from .._io.reader import Reader

Config: TypeAlias = Mapping[str, Any]

# The comma between two settings such as "a.csv=cp1252, b.csv=utf-8". Any other comma
# is part of a value.
_NEXT_FILE = re.compile(r",\s*(?=[^,=]+\.\w+=)")


def check_choice(config: Config, key: str, choices: Collection[str]) -> str:
    """Return the value of a key, which must be one of `choices`."""
    if config[key] not in choices:
        raise ValueError(f"{key} must be one of {list(choices)}; got {config[key]!r}.")
    return str(config[key])


def given(config: Config, flags: Mapping[str, Flag]) -> dict[str, Any]:
    """Read options from run config or node config.

    A config has no lists and no None. A list is text with commas, and an option is
    unset if it is "", or 0 for the counts among `RUN_FLAGS`.

    Parameters
    ----------
    config : dict
        The config, whose keys have hyphens.
    flags : dict of str to Flag
        The options to look for.

    Returns
    -------
    options : dict
        The options that are set, by their names in `flags`.
    """
    options: dict[str, Any] = {}
    for name, flag in flags.items():
        key = config_key(name)
        value = config.get(key, "")
        if value == "" or (key == "class-weight" and value == "none"):
            continue
        if flag.type is bool:
            options[name] = _check_switch(key, value, flag.choices or ())
            continue
        is_count = flag.type is int and name in RUN_FLAGS
        if is_count and check_count(value, key, least=0) == 0:
            continue
        if flag.choices:
            value = check_choice(config, key, flag.choices)
        elif flag.type is list:
            value = split_names(str(value))
        elif name in PER_FILE:
            value = _NEXT_FILE.split(str(value))
        elif flag.type is str and name != "gamma":
            value = str(value)
        options[name] = value
    return options


def _check_switch(key: str, value: Any, words: Collection[str]) -> Any:
    """Return the value of a key, which must be a bool or one of `words`."""
    if isinstance(value, bool) or value in words:
        return value
    others = "".join(f", or {word!r}" for word in words)
    raise ValueError(
        f"{key} must be true or false, without quotes{others}; got {value!r}."
    )


def options_from(options: Mapping[str, Any], prefix: str, **others: Any) -> Options:
    """Build the `Options` of a run, with its estimator and its search.

    Parameters
    ----------
    options : dict
        The options that are set, by name.
    prefix : str
        What precedes an option's name in an error: "--" for flags.
    **others
        The fields of `Options` that have no flag, such as `study`.

    Returns
    -------
    options : Options
    """
    preprocess = others.get("preprocess") is True
    return Options(
        _make_estimator(options, prefix, preprocess),
        tune=parse_tuning(options, prefix),
        **{name: options[name] for name in RUN_FLAGS if name in options},
        **others,
    )


def estimator_name(options: Mapping[str, Any]) -> str:
    """Return the name of the estimator's class: by default SVC, or NuSVC with `nu`."""
    default = "NuSVC" if "nu" in options else "SVC"
    return str(options.get("estimator", default))


def _make_estimator(options: Mapping[str, Any], prefix: str, preprocess: bool) -> Any:
    """Build the estimator. scikit-learn checks its values when the run starts."""
    name = estimator_name(options)
    svm_class = estimator_class(name)
    params = {key: options[key] for key in ESTIMATOR_FLAGS if key in options}
    params.pop("estimator", None)
    known = svm_class().get_params()
    unknown = params.keys() - known.keys()
    if "epsilon" in unknown:
        raise ValueError(
            f"{prefix}epsilon is the error that SVR ignores, and needs "
            f"{prefix}estimator SVR; got {name}. If you mean a privacy budget, put "
            f"epsilon in the study file, and use {prefix}method private."
        )
    if unknown:
        accepted = [prefix + key for key in ("C", "nu", "epsilon") if key in known]
        raise ValueError(
            f"{name} has no {prefix}{config_key(min(unknown))}. It takes "
            f"{' and '.join(accepted)}; or choose another {prefix}estimator."
        )
    estimator = svm_class(**params)
    if preprocess and name.endswith("SVR"):
        from sklearn.compose import TransformedTargetRegressor
        from sklearn.preprocessing import StandardScaler

        return TransformedTargetRegressor(estimator, transformer=StandardScaler())
    return estimator


def reader_from(
    options: Mapping[str, Any],
    files: Sequence[Path],
    study: Study | None = None,
    has_all_files: bool = True,
    **others: Any,
) -> "Reader":
    """Build the reader of some files.

    Parameters
    ----------
    options : dict
        The options that are set, by name.
    files : list of Path
        The files to which a setting of the form FILE=VALUE can refer.
    study : Study, default=None
        The study. Lists in `options` add to its lists, and the labels must agree.
    has_all_files : bool, default=True
        Whether `files` are all the files of the run. If so, a setting for another file
        is an error; if not, it is ignored.
    **others
        Further fields of `Reader`.

    Returns
    -------
    reader : Reader
    """
    from .._io.reader import Reader, per_file  # pandas is needed only for files.

    reading = {name: options[name] for name in READING_FLAGS if name in options}
    for name in PER_FILE:
        if name in reading:
            reading[name] = per_file(reading[name], files, has_all_files)
    study_options = study.reading if study else {}
    for name, agreed in study_options.items():
        own = reading.get(name, agreed)
        if name in ("label", "group") and not match_names([tidy(own)], [agreed]):
            raise ValueError(
                f"The option `{name}` is {own!r}, but the study file has {agreed!r}. "
                "Leave the option out, or change the file."
            )
        if isinstance(own, list):
            reading[name] = list(dict.fromkeys(agreed + own))
        else:
            reading[name] = agreed
    return Reader(**reading, estimator=estimator_name(options), **others)


def study_path(study: Path | None, privacy: Path | None) -> Path | None:
    """Return the study file, or else a privacy file that says how to read tables."""
    if study:
        return study
    # Any privacy file may list categories, so those do not make it a study file.
    if Study.of(privacy).reading.keys() - {"categorical"}:
        return privacy
    return None
