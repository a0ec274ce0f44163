"""How a run ended, and what can be claimed for its model."""

from dataclasses import dataclass
from typing import Any

from .._methods.base import Method, Sends
from . import audit
from .roster import Roster


@dataclass(frozen=True)
class Verdict:
    status: str
    converged: bool = False
    certified: bool = False
    is_alarming: bool = False  # whether the user gets a warning too


UNFINISHED = Verdict("Not finished: the run has more rounds to go.")


def at_convergence(method: Method[Any], roster: Roster, patchy: list[str]) -> Verdict:
    """`patchy` are the sites that took part in some steps, but not in all."""
    doubt = method.doubt()
    if method.machine is None:
        raise ValueError(f"{doubt or 'No model fits.'}{roster.missing_text()}")
    if not method.certifies:
        if (
            patchy and method.sends is Sends.NOISY_SUMS
        ):  # It has no steps to recover in.
            return Verdict(
                f"Finished{_without(roster)}, but some steps lack the sums of {patchy}, "
                "so the model may be worse than this budget allows."
            )
        status = f"Converged{_without(roster)}: {method.stopping_rule}."
        return Verdict(status, converged=True)
    if sites := audit.unconfirmed(roster, method.rows_of):
        doubt = (
            f"the means and variances of {sites} are far from the other sites', and "
            "the rows sent do not bear them out"
        )
    if late := roster.latecomers:
        doubt = f"{late} joined after the preprocessing was agreed"
    if missing := list(roster.missing):
        doubt = f"the rows of {missing} could not be checked"
    if doubt:
        return Verdict(f"Converged, but not certified: {doubt}.", converged=True)
    status = "Certified: this is the model that central training gives."
    return Verdict(status, converged=True, certified=True)


def at_dead_end(reason: str) -> Verdict:
    return Verdict(f"Not converged: {reason}.", is_alarming=True)


def at_last_round(method: Method[Any], roster: Roster, patchy: list[str]) -> Verdict:
    limit = f"max_rounds={method.max_rounds}"
    if not method.certifies:
        gaps = f" Some steps lack {patchy}." if patchy else ""
        return Verdict(
            f"Finished at {limit}{_without(roster)}.{gaps} The model may differ from "
            "the central one."
        )
    return Verdict(
        f"Not converged at {limit}: the last model may differ from the central one. "
        f"Raise max_rounds.{roster.missing_text()}",
        is_alarming=True,
    )


def _without(roster: Roster) -> str:
    return f" without {list(roster.missing)}" if roster.missing else ""
