"""From the user's options to a job, or to an error that says what is wrong."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from .._algorithms import METHODS, SEARCHES
from .._algorithms.base import Method, Progress, Run
from .._config.options import HOLDOUT, VALIDATIONS, Options
from .._config.privacy import Privacy
from .._config.study import Study, unused_budget_note
from .._config.tuning import as_tuning, fitted_to
from .._federation.query import Sends
from .._model.model import Model
from .._preprocessing.eval_set import EvalSets, check_eval_set
from .._preprocessing.table import tidy
from .._report.fields import as_plain_json
from .._svm.params import REGRESSION, Params, asks_for_probabilities
from .._tasks import TASKS, task_of
from .._utils.labels import Labels
from .._utils.validation import check_count
from .breakdown import with_rows_to_score
from .budget import Budget
from .job import Job, Schema
from .mask_choice import Consortium, choose_masks, choose_masks_for_scores
from .program import State
from .roster import Roster
from .setup import check_options_against


def plan(
    options: Options, eval_set: Any, accept_failures: bool, was_masked: bool | None
) -> Job:
    """Check the user's choices, and return the job that they call for.

    `was_masked` is what the checkpoint says, if the run resumes.
    """
    options = checked_options(options)
    study = options.study
    params = Params.from_estimator(options.estimator)
    eval_sets = _checked_eval_sets(eval_set, params)
    options = with_rows_to_score(options, bool(eval_sets or study.test_sites))
    consortium = Consortium.of(study, task_of(params).has_classes)
    choice = choose_masks(options, consortium, was_masked)
    options = replace(options, secure_aggregation=choice.is_masked)
    method = METHODS[options.method](options, params)
    is_noisy = method.sends is Sends.NOISY_SUMS
    job = _new_job(options, params, study, may_lose_sites=is_noisy and accept_failures)
    job.method = method
    job.accept_failures = accept_failures
    job.settings = _settings(options, params, method)
    if options.tune:
        if is_noisy:
            raise ValueError(
                "Tuning is refused with method='private': each candidate would spend "
                "privacy budget, and validation counts are not noised. Tune on public "
                "or made-up data of the same kind, and set gamma from that."
            )
        job.search = SEARCHES[options.tune.method](options, params)
    if options.privacy:
        job.budget = Budget(options.privacy, is_repeatable=job.keyring is None)
    elif study.has_budget:
        job.notes.append(unused_budget_note(options.method))
    if params.nu is not None and getattr(options.estimator, "class_weight", None):
        job.notes.append(
            "class_weight has no effect on NuSVC, here as in scikit-learn. Use SVC to "
            "weight classes."
        )
    job.notes += choice.notes
    job.eval_sets = eval_sets
    if job.sums_statistics and job.run.task.has_classes and not study.classes:
        raise ValueError(
            "Under masks no site names its classes, so secure_aggregation needs a "
            'study file that lists them, as in classes = ["ill", "well"], and the '
            "values of each text column under [categories]. Pass it as study "
            "(study-file in run config)."
        )
    return job


def checked_options(options: Options) -> Options:
    """Return the options with their defaults, and with the study file read."""
    study = Study.of(options.study)
    params = Params.from_estimator(options.estimator)
    _check_task(options, params, study)
    options = _checked(options, study)
    if options.tune:
        options = replace(options, tune=fitted_to(options.tune, params))
    return replace(options, study=study)


def plan_evaluation(options: Options, model: Model) -> Job:
    """Return a job that trains nothing, and so ends with the scores of `model`."""
    study = Study.of(options.study)
    choice = choose_masks_for_scores(options, Consortium.of(study, needs_classes=False))
    options = replace(options, privacy=None, secure_aggregation=choice.is_masked)
    options = replace(options, validation=[], subgroups=_subgroups(options))
    if options.positive is None and "positive" in model._facts:
        options = replace(options, positive=str(model._facts["positive"]))
    job = _new_job(options, model._svm.params, study, may_lose_sites=False)
    job.notes += choice.notes
    job.run.progress = Progress(
        model._svm,
        model._sigmoids,
        n_iter=model._facts.get("n_iter"),
        class_weight=model._facts.get("class_weight"),
    )
    job.run.sites.preprocessor = model._preprocessor
    check_options_against(job, Schema(model._svm.classes, model._svm.n_features))
    return job


def _checked_eval_sets(eval_set: Any, params: Params) -> list[tuple[Any, Labels]]:
    pairs = eval_set if isinstance(eval_set, EvalSets) else [eval_set]
    checked = [check_eval_set(pair, task_of(params).test_targets) for pair in pairs]
    return [rows for rows in checked if rows]


def _new_job(
    options: Options, params: Params, study: Study, may_lose_sites: bool
) -> Job:
    is_masked = bool(options.secure_aggregation)
    sizes_are_secret = is_masked or options.privacy is not None
    roster = Roster(sizes_are_secret, needs_keys=is_masked)
    job = Job(Run(options, params, roster.sites), study, roster, State())
    if is_masked:
        from .keyring import Keyring  # Most runs need no cryptography.

        job.keyring = Keyring(roster, study, needs_all=not may_lose_sites)
    return job


def _settings(options: Options, params: Params, method: Method[Any]) -> dict[str, Any]:
    """Return what a resumed run must share with this one, as a checkpoint stores it."""
    settings = {"method": options.method, **params.as_dict(), **method.settings}
    settings["tune"] = options.tune and asdict(options.tune)
    settings["preprocess"] = options.preprocess
    if options.n_landmarks:
        settings["n_landmarks"] = options.n_landmarks
    if options.secure_aggregation:
        settings["secure_aggregation"] = options.secure_aggregation
    if HOLDOUT in options.validation:
        settings["holdout"] = True
    plain: dict[str, Any] = as_plain_json(settings)
    return plain


def _check_task(options: Options, params: Params, study: Study) -> None:
    task = task_of(params)
    name = params.kind.__name__
    if (
        isinstance(options.method, str)
        and options.method in METHODS.keys() - task.methods
    ):
        raise ValueError(
            f"{name} has the methods {list(task.methods)}; got {options.method!r}. Use "
            "one of those."
        )
    by_task = {option for other in TASKS.values() for option in other.options}
    for option in sorted(by_task - set(task.options)):
        value = getattr(options, option)
        is_unset = value is None or (option != "positive" and value in (False, [], ()))
        if not is_unset:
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
        owners = [
            key for key, method in METHODS.items() if option in method.own_options
        ]
        if value is not None and owners and name not in owners:
            raise ValueError(
                f"{option} applies only to method={' or '.join(map(repr, owners))}; "
                f"got method={name!r}. Change the method, or leave it out."
            )
    for option in ("preprocess", "probability", "importance"):
        value = getattr(options, option)
        if not isinstance(value, bool | np.bool_):
            raise ValueError(f"{option} must be True or False; got {value!r}.")
    tune = as_tuning(options.tune)
    if METHODS[name].sends is Sends.NOISY_SUMS and options.privacy is None and study:
        options = replace(options, privacy=study.privacy())
    _check_budget(options, study)
    if options.max_pool_size is not None:
        check_count(options.max_pool_size, "max_pool_size", 2)
    max_rounds = options.max_rounds
    if max_rounds is None:
        max_rounds = METHODS[name].max_rounds
    return replace(
        options,
        tune=tune,
        probability=options.probability or asks_for_probabilities(options.estimator),
        validation=_validations(options),
        subgroups=_subgroups(options),
        max_rounds=check_count(max_rounds, "max_rounds"),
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


def _validations(options: Options) -> list[str]:
    given = options.validation
    kinds = _as_list(given)
    if any(kind not in VALIDATIONS for kind in kinds):
        raise ValueError(f"validation takes any of {list(VALIDATIONS)}; got {given!r}.")
    if set(kinds) - {HOLDOUT} and METHODS[options.method].sends is Sends.NOISY_SUMS:
        raise ValueError(
            f"This validation is refused with method='private'; got {given!r}. It "
            "would send figures about single sites, or the training rows' scores, "
            "without noise. Use validation='holdout', which costs no further epsilon."
        )
    return kinds


def _subgroups(options: Options) -> list[str]:
    given = options.subgroups
    names = _as_list(given)
    if not all(isinstance(name, str) for name in names):
        raise ValueError(f"subgroups must be names of columns; got {given!r}.")
    return list(dict.fromkeys(map(tidy, names)))


def _as_list(given: Any) -> list[Any]:
    """Read an option that takes None, one value or several."""
    if given is None:
        return []
    if isinstance(given, str) or not np.iterable(given):
        return [given]
    return list(given)
