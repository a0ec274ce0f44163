"""The status with which the training ends."""

import warnings
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from .._algorithms.base import Method, Outcome
from .._federation.query import Sends
from . import audit
from .job import Job, Verdict

_CAVEAT = "may differ from the central one"


def finished(job: Job, method: Method[Any], outcome: Outcome) -> Verdict:
    """Judge a method whose program has returned."""
    if outcome.why_stuck:
        return not_converged(f"Not converged: {outcome.why_stuck}.")
    if job.run.progress.svm is None:
        cause = outcome.why_uncertified or "No model fits."
        raise ValueError(f"{cause}{job.roster.missing_text()}")
    if method.certifies:
        reason = _why_uncertified(job) or outcome.why_uncertified
        if reason:
            return Verdict(f"Converged, but not certified: {reason}.", converged=True)
        status = "Certified: this is the model that central training gives."
        return Verdict(status, converged=True, certified=True)
    partial = _partial_sites(job, method)
    if partial and job.budget:  # It has no spare steps in which to recover.
        return Verdict(
            f"Finished{_without(job)}, but some steps lack the sums of {partial}, so "
            "the model may be worse than this budget allows."
        )
    return Verdict(f"Converged{_without(job)}: {method.stopping_rule}.", converged=True)


def out_of_rounds(job: Job, method: Method[Any]) -> Verdict:
    """Judge a method that may take no further round."""
    limit = f"max_rounds={job.max_rounds}"
    if method.certifies:
        return not_converged(
            f"Not converged at {limit}: the last model {_CAVEAT}. Raise max_rounds."
            + job.roster.missing_text()
        )
    partial = _partial_sites(job, method)
    gaps = f" Some steps lack {partial}." if partial else ""
    if not method.must_converge:
        return Verdict(
            f"Finished at {limit}{_without(job)}.{gaps} The model {_CAVEAT}."
        )
    return not_converged(
        f"Not converged at {limit}{_without(job)}: the model may be far from the "
        f"optimum.{gaps} Raise max_rounds."
    )


def not_converged(status: str) -> Verdict:
    """Warn, as scikit-learn does."""
    warnings.warn(status, ConvergenceWarning, stacklevel=2)
    return Verdict(status)


def _why_uncertified(job: Job) -> str | None:
    roster = job.roster
    if roster.missing:
        return f"the rows of {list(roster.missing)} could not be checked"
    if roster.latecomers:
        return f"{roster.latecomers} joined after the preprocessing was agreed"
    unconfirmed = audit.unconfirmed(roster, job.run.pool)
    if unconfirmed:
        return (
            f"the means and variances of {unconfirmed} are far from the others', and "
            "the rows sent do not bear them out"
        )
    return None


def _partial_sites(job: Job, method: Method[Any]) -> list[str]:
    """Return the sites whose sums are in some steps, but not in all."""
    if method.sends is Sends.ROWS:
        return []
    steps = job.history.steps
    return sorted(site for site, n in steps.by_site.items() if n < steps.n_steps)


def _without(job: Job) -> str:
    missing = list(job.roster.missing)
    return f" without {missing}" if missing else ""
