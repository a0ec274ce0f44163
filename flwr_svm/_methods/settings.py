"""From options as text, on the command line or in a config, to objects.

`given` maps the names in `options` to values, and lacks those left unset.
"""

import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sklearn.svm import SVC, NuSVC

from .options import (
    COLUMN_FLAGS,
    ESTIMATOR_FLAGS,
    FILE_FLAGS,
    RUN_FLAGS,
    TUNING_FLAGS,
    Options,
)
from .search.grid import parse_tuning

if TYPE_CHECKING:
    from .._data.reader import Reader


def options_from(given: Mapping[str, Any], prefix: str, **others: Any) -> Options:
    """`prefix` is how the user's options begin: "--" for flags."""
    tuning = {key.removeprefix("tune_"): given.get(key) for key in TUNING_FLAGS}
    return Options(
        _estimator(given, prefix),
        tune=parse_tuning(tuning, f"{prefix}tune-"),
        **{key: given[key] for key in RUN_FLAGS if key in given},
        **others,
    )


def _estimator(given: Mapping[str, Any], prefix: str) -> Any:
    """scikit-learn checks the parameters when the run starts."""
    params = {key: given[key] for key in ESTIMATOR_FLAGS if key in given}
    means_nu = "nu" in params and (bool(prefix) or "C" not in params)
    name = params.pop("estimator", "NuSVC" if means_nu else "SVC")
    if (other := "nu" if name == "SVC" else "C") in params:
        advice = f"Give {prefix}C for SVC or {prefix}nu for NuSVC."
        if prefix:
            raise ValueError(f"{name} has no {prefix}{other}. {advice}")
        warnings.warn(
            f"{other}={params.pop(other)!r} has no effect on {name}. {advice}",
            stacklevel=2,
        )
    return (SVC if name == "SVC" else NuSVC)(**params)


def reader_from(given: Mapping[str, Any], **others: Any) -> "Reader":
    from .._data.reader import Reader  # pandas is needed only for files.

    flags = COLUMN_FLAGS | FILE_FLAGS
    return Reader(**{key: given[key] for key in flags if key in given}, **others)
