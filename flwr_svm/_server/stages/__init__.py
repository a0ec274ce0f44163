"""The stages of a run, and the list of them that the user's options call for."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ..._methods.options import Options
from ..._methods.registry import METHODS, SEARCHES
from ..._methods.search.grid import as_tuning
from ..._privacy.study import Study
from ..._protocol.keys import MAX_MASKED_FOLDS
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
    study = Study.of(options.study)
    params, options = Params.from_estimator(options.estimator), _checked(options, study)
    method, is_masked = METHODS[options.method], options.secure_aggregation
    is_noisy = method.sends is Sends.NOISY_SUMS
    roster = Roster(sizes_are_secret=is_noisy or is_masked, is_masked=is_masked)
    run, setup = Run(options, params, roster, accept_failures, study), SetUp
    if is_masked:
        from ..keyring import Keyring
        from .masked_setup import MaskedSetUp

        run.keyring = Keyring(
            roster, study, needs_all=not (is_noisy and accept_failures)
        )
        setup = MaskedSetUp
    later: list[Tuning | Training] = [training := Training(run, method)]
    if options.tune:
        later.insert(0, Tuning(run, SEARCHES[options.tune.method]))
    run.settings = as_plain_json(
        {"method": options.method, **asdict(params), **training.half.settings}
        | {
            "tune": options.tune and asdict(options.tune),
            "preprocess": options.preprocess,
        }
        # Checkpoints from before these options lack them, so they count only if set.
        | {
            key: it
            for key in ("n_landmarks", "secure_aggregation")
            if (it := vars(options)[key])
        }
    )
    return run, [setup(run, training.half, later[0].half, eval_set), *later]


def _checked(options: Options, study: Study) -> Options:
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
    for option in ("preprocess", "secure_aggregation"):
        if not isinstance(value := vars(options)[option], bool | np.bool_):
            raise ValueError(f"{option} must be True or False; got {value!r}.")
    tune = as_tuning(options.tune)
    if options.secure_aggregation:
        _check_maskable(name, tune)
    if name == "private" and options.privacy is None and study:
        options = replace(options, privacy=study.privacy())
    if options.max_pool_size is not None:
        check_count(options.max_pool_size, "max_pool_size", 2)
    limit = (
        METHODS[name].max_rounds if options.max_rounds is None else options.max_rounds
    )
    return replace(
        options,
        tune=tune,
        max_rounds=check_count(limit, "max_rounds"),
    )


def _check_maskable(method: str, tune: Any) -> None:
    if METHODS[method].sends is Sends.ROWS:
        raise ValueError(
            f"method={method!r} sends rows, which cannot be added up, so it takes no "
            "secure_aggregation. Use method='sums' or 'private'."
        )
    if tune and (
        SEARCHES[tune.method].sends is Sends.ROWS or tune.cv > MAX_MASKED_FOLDS
    ):
        raise ValueError(
            f"With secure_aggregation, tuning takes the search 'sums' and at most "
            f"{MAX_MASKED_FOLDS} folds; got {tune.method!r} and {tune.cv}."
        )
