"""The top-level program of a run."""

from dataclasses import replace
from typing import Any

from .._algorithms.base import Method, Outcome
from .._algorithms.tuning.base import Search
from .._algorithms.validation import HeldOutModels, HeldOutOfPool, calibrate, validate
from .._federation.program import BudgetSpentError, OutOfRoundsError, Program
from .._federation.query import Sends
from .._federation.request import CALIBRATION, TRAINING, TUNING, VALIDATION
from .._svm.params import Params
from . import verdicts
from .job import Job, Verdict
from .setup import set_up


def fit(job: Job) -> Program[None]:
    """Train from `job.state` on, once the sites have shaken hands.

    Calibration and validation take one step each, and are not saved: a resumed run may
    have more sites, and so another model.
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
    if run.progress.svm is None:
        return

    kind = HeldOutOfPool if job.method.sends is Sends.ROWS else HeldOutModels
    held_out = kind(run)
    if job.calibrates:
        run.phase = CALIBRATION
        sigmoids = yield from calibrate(run, held_out)
        run.progress = replace(run.progress, sigmoids=sigmoids)
    if run.options.validation:
        run.phase = VALIDATION
        job.validation = yield from validate(run, held_out)
    job.notes += held_out.notes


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
