"""The stages of a run, and the list of them that the user's options call for."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ..._methods.options import Options
from ..._methods.registry import METHODS, SEARCHES
from ..._methods.search.grid import as_tuning
from ..._protocol.replies import Sends
from ..._report.fields import as_plain_json
from ..._svm.params import Params
from ..._utils.validation import check_count
from ..roster import Roster
from .base import Run, Stage
from .setup import SetUp
from .training import Training
from .tuning import Tuning


def plan(
    options: Options, eval_set: Any, accept_failures: bool
) -> tuple[Run, list[Stage]]:
    """Check the user's choices, and return the stages with what they share."""
    params, options = Params.from_estimator(options.estimator), _checked(options)
    method = METHODS[options.method]
    roster = Roster(sizes_are_secret=method.sends is Sends.NOISY_SUMS)
    run = Run(options, params, roster, accept_failures)
    later: list[Tuning | Training] = [training := Training(run, method)]
    if options.tune:
        later.insert(0, Tuning(run, SEARCHES[options.tune.method]))
    run.settings = as_plain_json(
        {"method": options.method, **asdict(params), **training.half.settings}
        | {
            "tune": options.tune and asdict(options.tune),
            "preprocess": options.preprocess,
        }
    )
    return run, [SetUp(run, training.half, later[0].half, eval_set), *later]


def _checked(options: Options) -> Options:
    """Return the options with the method's defaults, and `tune` as None or a search."""
    name = options.method
    if not isinstance(name, str) or name not in METHODS:
        raise ValueError(f"method must be one of {list(METHODS)}; got {name!r}.")
    for option, value in vars(options).items():
        owners = [key for key, it in METHODS.items() if option in it.options]
        if value is not None and owners and name not in owners:
            raise ValueError(
                f"{option} applies only to method={' or '.join(map(repr, owners))}; "
                f"got method={name!r}. Change the method, or leave it out."
            )
    if not isinstance(options.preprocess, bool | np.bool_):
        raise ValueError(
            f"preprocess must be True or False; got {options.preprocess!r}."
        )
    if options.max_pool_size is not None:
        check_count(options.max_pool_size, "max_pool_size", 2)
    limit = (
        METHODS[name].max_rounds if options.max_rounds is None else options.max_rounds
    )
    return replace(
        options,
        tune=as_tuning(options.tune),
        max_rounds=check_count(limit, "max_rounds"),
    )
