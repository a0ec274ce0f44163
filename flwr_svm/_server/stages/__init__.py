"""The stages of a run, and the list of them that the user's options call for."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from ..._config.options import CV, VALIDATIONS, Options
from ..._config.privacy import Privacy
from ..._config.study import Study, unused_budget_note
from ..._config.tuning import as_tuning, fitted_to
from ..._methods.registry import METHODS, SEARCHES
from ..._model.model import Model
from ..._protocol.replies import Sends
from ..._report.fields import as_plain_json
from ..._secagg.keys import MAX_MASKED_FOLDS
from ..._svm.params import REGRESSION, Params, asks_for_probabilities
from ..._tasks import TASKS, task_of
from ..._utils.validation import check_count
from ..roster import Roster
from .base import Run, Stage
from .evaluation import Evaluation
from .setup import SetUp
from .training import Training
from .tuning import Tuning
from .validation import Calibration, Validation, check_positive


def plan(
    options: Options, eval_set: Any, accept_failures: bool
) -> tuple[Run, list[Stage]]:
    """Check the user's choices, and return the stages with what they share."""
    study = Study.of(options.study)
    params = Params.from_estimator(options.estimator)
    _check_task(options, params, study)
    options = _checked(options, study)
    if options.tune:
        options = replace(options, tune=fitted_to(options.tune, params))
    method, is_masked = METHODS[options.method], options.secure_aggregation
    is_noisy = method.sends is Sends.NOISY_SUMS
    roster = Roster(sizes_are_secret=is_noisy or is_masked, is_masked=is_masked)
    run, setup = Run(options, params, roster, accept_failures, study), SetUp
    if study.has_budget and not is_noisy:
        run.notes.append(unused_budget_note(options.method))
    if params.nu is not None and getattr(options.estimator, "class_weight", None):
        run.notes.append(
            "class_weight has no effect on NuSVC, here as in scikit-learn. Use SVC to "
            "weight classes."
        )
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
        {"method": options.method, **params.as_dict(), **training.half.settings}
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
    stages: list[Stage] = [setup(run, training.half, later[0].half, eval_set), *later]
    if options.probability and not is_noisy:  # That pays for it from its own budget.
        stages.append(Calibration(run, training))
    if options.validation:
        stages.append(Validation(run, training))
    return run, stages


def plan_evaluation(options: Options, model: Model) -> tuple[Run, list[Stage]]:
    """Return a run that trains nothing, and so ends with the scores of `model`."""
    is_masked, study = options.secure_aggregation, Study.of(options.study)
    roster = Roster(sizes_are_secret=is_masked, is_masked=is_masked)
    options = replace(options, privacy=None)
    if options.positive is None and "positive" in model._facts:
        options = replace(options, positive=str(model._facts["positive"]))
    run = Run(options, model._svm.params, roster, True, study)
    run.svm, run.sigmoids = model._svm, model._sigmoids
    roster.sites.preprocessor = model._preprocessor
    if is_masked:
        from ..keyring import Keyring

        run.keyring = Keyring(roster, study, needs_all=True)
    check_positive(run, model._svm.classes)
    return run, [Evaluation(run)]


def _check_task(options: Options, params: Params, study: Study) -> None:
    task, name = task_of(params), params.kind.__name__
    if (
        isinstance(options.method, str)
        and options.method in METHODS.keys() - task.methods
    ):
        raise ValueError(
            f"{name} has the methods {list(task.methods)}; got {options.method!r}. Use "
            "one of those."
        )
    for option in sorted(
        {it for other in TASKS.values() for it in other.options} - {*task.options}
    ):
        value = getattr(options, option)
        if value is not None and (option == "positive" or value not in (False, [], ())):
            raise ValueError(
                f"{option} is not for {name}. Of the options that depend on the task, "
                f"it has {list(task.options)}. Leave {option} out."
            )
    if params.task == REGRESSION and study.classes:
        raise ValueError(
            f"The study file lists classes, but {name} predicts a number. Remove them, "
            "or use SVC."
        )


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
    for option in ("preprocess", "secure_aggregation", "probability"):
        if not isinstance(value := vars(options)[option], bool | np.bool_):
            raise ValueError(f"{option} must be True or False; got {value!r}.")
    tune = as_tuning(options.tune)
    if options.secure_aggregation:
        _check_maskable(name, tune)
    if name == "private" and options.privacy is None and study:
        options = replace(options, privacy=study.privacy())
    _check_budget(options, study)
    if options.max_pool_size is not None:
        check_count(options.max_pool_size, "max_pool_size", 2)
    limit = (
        METHODS[name].max_rounds if options.max_rounds is None else options.max_rounds
    )
    return replace(
        options,
        tune=tune,
        probability=options.probability or asks_for_probabilities(options.estimator),
        validation=_validations(options),
        max_rounds=check_count(limit, "max_rounds"),
    )


def _check_budget(options: Options, study: Study) -> None:
    """Refuse to pass over the study's budget, unless the method was chosen for that."""
    if study.epsilon is None:
        return
    if options.method == "exact":
        raise ValueError(
            f"The study file has a privacy budget, epsilon={study.epsilon}, but the "
            "default method, 'exact', would ignore it and send raw rows. Use "
            "method='private' (--method private). To train without that guarantee, "
            "remove epsilon and delta from the file."
        )
    asked = options.privacy
    if not isinstance(asked, Privacy) or study.delta is None:
        return
    if asked.epsilon > study.epsilon or asked.delta > study.delta:
        raise ValueError(
            f"The run has epsilon={asked.epsilon:g} and delta={asked.delta:g}, but the "
            f"study file allows {study.epsilon:g} and {study.delta:g}. Ask for no "
            "more than that, or change the file."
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


def _validations(options: Options) -> list[str]:
    given = options.validation
    kinds = [given] if isinstance(given, str) or not np.iterable(given) else list(given)
    kinds = [] if given is None else kinds
    if any(it not in VALIDATIONS for it in kinds):
        raise ValueError(f"validation takes any of {list(VALIDATIONS)}; got {given!r}.")
    if kinds and options.method == "private":
        raise ValueError(
            "validation is refused with method='private': it would send figures about "
            "single sites, or the training rows' scores, without noise. Score on test "
            "rows at the server or at an outside validator."
        )
    if options.secure_aggregation and (own := [it for it in kinds if it != CV]):
        raise ValueError(
            f"validation={own[0]!r} gives figures about single sites, which "
            f"secure_aggregation is there to hide. Use {CV!r}."
        )
    return kinds
