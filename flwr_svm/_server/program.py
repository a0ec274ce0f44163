"""The top-level program of a run: its state, its phases, and their rounds."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any

from .._algorithms.base import Method, Outcome
from .._algorithms.exact.method import ExactState
from .._algorithms.pooling.method import PoolingState
from .._algorithms.private.holdout import score_privately
from .._algorithms.private.method import PrivateState
from .._algorithms.sums.method import SumsState
from .._algorithms.tuning.base import Search
from .._algorithms.tuning.by_exact import ExactSearchState
from .._algorithms.tuning.by_sums import SumsSearchState
from .._algorithms.tuning.scoreboard import MAX_STEPS
from .._algorithms.validation import (
    FOLDS,
    HeldOutModels,
    HeldOutOfPool,
    calibrate,
    score_holdout,
    validate,
)
from .._config.options import ALONE, CV, HOLDOUT
from .._federation.program import BudgetSpentError, OutOfRoundsError, Program
from .._federation.query import Sends
from .._federation.request import CALIBRATION, SET_UP, TRAINING, TUNING, VALIDATION
from .._preprocessing.summary import Summary
from .._protocol.codec import ArrayOf
from .._svm.params import Params
from .._utils.typing import Array
from . import verdicts
from .breakdown import breakdown_on
from .job import Job, Schema, Verdict
from .roster import PATIENCE
from .setup import set_up


@dataclass
class State:
    """What must outlive a yield. Its fields are part of the checkpoint's format."""

    schema: Schema | None = None
    columns: Summary | None = None  # of all rows, if set-up was under masks
    notes: list[str] = field(default_factory=list)  # for the report
    tuning: SumsSearchState | ExactSearchState | None = None
    training: ExactState | PoolingState | SumsState | PrivateState | None = None
    rare_classes: Annotated[Array, ArrayOf(None)] | None = None  # left out under masks


def fit(job: Job) -> Program[None]:
    """Train from `job.state` on, once the sites have shaken hands.

    Calibration and validation are not saved: a resumed run may have more sites, and so
    another model.
    """
    run = job.run
    if job.method is None:
        return
    yield from set_up(job)
    if job.search:
        run.phase = TUNING
        run.params = yield from _tune(job, job.search)
    run.phase = TRAINING
    job.verdict = yield from _train(job, job.method)
    if run.progress.svm is not None:
        yield from _assess(job, job.method)
    job.is_finished = True


def rounds_by_phase(job: Job, n_steps_done: int = 0) -> dict[str, int]:
    """Return the most rounds that each phase of `fit` may take."""
    if job.method is None:
        return {}
    # A lone step waits for late sites; under masks it may have to begin again.
    one_step = 2 * PATIENCE if job.keyring else PATIENCE
    tries = 1 if job.method.sends is Sends.ROWS else PATIENCE
    return {
        SET_UP: 2 * one_step if job.sums_statistics else 0,
        TUNING: MAX_STEPS if job.search else 0,
        TRAINING: tries * (job.max_rounds - n_steps_done),
        FOLDS: _rounds_for_folds(job, job.method, one_step),
        CALIBRATION: one_step if job.calibrates else 0,
        VALIDATION: one_step if _validates_on_training_rows(job) else 0,
        HOLDOUT: one_step if HOLDOUT in job.run.options.validation else 0,
    }


def publish_saved_model(job: Job) -> None:
    """Publish the model of a restored state, as a method does before its first step."""
    state = job.state
    if job.method is None or state.training is None:
        return
    if state.tuning and state.tuning.board.best:
        job.run.params = state.tuning.board.best.applied_to(job.run.params)
    next(job.method.fit(job.run, state.training), None)


def _tune(job: Job, search: Search[Any]) -> Program[Params]:
    if job.state.tuning is None:
        job.state.tuning = search.start(job.run)
    try:
        return (yield from search.tune(job.run, job.state.tuning))
    except ValueError as error:
        raise ValueError(f"{error}{job.roster.missing_text()}") from None


def _train(job: Job, method: Method[Any]) -> Program[Verdict]:
    if job.state.training is None:
        job.state.training = method.start(job.run)
    try:
        outcome = yield from method.fit(job.run, job.state.training)
    except OutOfRoundsError:
        return verdicts.out_of_rounds(job, method)
    except BudgetSpentError:
        outcome = Outcome()
    return verdicts.finished(job, method, outcome)


def _assess(job: Job, method: Method[Any]) -> Program[None]:
    """Calibrate and validate the trained model."""
    run = job.run
    if job.budget:  # "private" has calibrated, and can pay only for the holdout.
        if HOLDOUT in run.options.validation:
            run.phase = HOLDOUT
            job.validation.enter(HOLDOUT, (yield from score_privately(run)), {})
        return
    run.sites.min_count = job.roster.min_class_rows
    kind = HeldOutOfPool if method.sends is Sends.ROWS else HeldOutModels
    winners = []
    if job.state.tuning and _nests_its_search(job):
        winners = job.state.tuning.board.fold_winners
    held_out = kind(run, winners)
    if run.options.needs_folds:
        run.phase = FOLDS
        yield from held_out.prepare_folds()
    if job.calibrates:
        run.phase = CALIBRATION
        sigmoids = yield from calibrate(run, held_out)
        run.progress = replace(run.progress, sigmoids=sigmoids)
    if _validates_on_training_rows(job):
        run.phase = VALIDATION
        yield from validate(run, held_out, breakdown_on(job, CV), job.validation)
    if HOLDOUT in run.options.validation:
        run.phase = HOLDOUT
        breakdown = breakdown_on(job, HOLDOUT)
        yield from score_holdout(run, held_out, breakdown, job.validation)
    job.notes += held_out.notes
    if run.options.validation and run.sites.total.weights is not None:
        job.notes.append("The scores count each row once, whatever its weight.")


def _rounds_for_folds(job: Job, method: Method[Any], one_step: int) -> int:
    options = job.run.options
    if method.sends is Sends.ROWS:
        return one_step if options.needs_folds else 0
    if not _nests_its_search(job):
        return 0
    # At worst, each fold has a winner of its own to train.
    n_trainings: int = options.tune.cv + PATIENCE
    return n_trainings * job.max_rounds + one_step


def _nests_its_search(job: Job) -> bool:
    kinds = job.run.options.validation
    return job.search is not None and (CV in kinds or ALONE in kinds)


def _validates_on_training_rows(job: Job) -> bool:
    return any(kind != HOLDOUT for kind in job.run.options.validation)
