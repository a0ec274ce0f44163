"""After a search, the program that fits each fold's own winner by "sums".

The search's models only rank the candidates: they have more noise and few steps. And a
second gamma in the training's batch would raise the noise of the model itself.
"""

from dataclasses import replace

from ..._federation.program import Program
from ..._svm.primal import PrimalModel
from ..base import Run
from ..sums.batch import ModelSpec
from ..sums.method import TOL_FACTOR, Sums
from ..tuning.scoreboard import Candidate


def fit_by_sums(run: Run, winners: list[Candidate]) -> Program[list[PrimalModel]]:
    """Return, for each fold, its winner's model without that fold."""
    models: dict[int, PrimalModel] = {}
    for first, winner in enumerate(winners):
        if first not in models:
            folds = [fold for fold, other in enumerate(winners) if other is winner]
            own_run = replace(run, params=winner.applied_to(run.params))
            models |= yield from _fit_without(own_run, folds, len(winners))
    return [models[fold] for fold in range(len(winners))]


def _fit_without(
    run: Run, folds: list[int], n_folds: int
) -> Program[dict[int, PrimalModel]]:
    """Train as "sums" does, but only a model without each of these folds."""
    max_rounds = run.options.max_rounds or 0
    state = Sums(run.options, run.params).start(run)
    preparation = state.preparation
    assert preparation is not None
    batch = replace(state.batch, n_folds=n_folds)
    params = batch.objective.params
    yield from preparation.ask(params, max_rounds // 2)
    specs = [ModelSpec(params.C or 1.0, fold=fold) for fold in folds]
    preparation.add_family(batch, float(params.gamma), specs)
    while batch.families[0].active and preparation.n_steps + batch.n_steps < max_rounds:
        yield from batch.step()
        batch.retire(TOL_FACTOR * run.params.tol)
    return {member.spec.fold: batch.model(member) for member in batch.members}
