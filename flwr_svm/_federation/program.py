"""The two verbs of a program.

A program is a generator that reads from top to bottom, and talks to the sites with
``yield from federated_sum(query)`` and ``yield from gather(queries)``. The driver sees
to handshakes, late sites, retries, masks and privacy charges.

The driver saves the program's state at each yield, and resumes by calling the program
again. So whatever must outlive a yield is in that state, or follows from it.
"""

from collections.abc import Callable, Collection, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias, TypeVar

from .query import NoisySumQuery, RowQuery, SumQuery, Upload

T = TypeVar("T")
Question: TypeAlias = SumQuery | NoisySumQuery | RowQuery


class OutOfRoundsError(Exception):
    """Thrown into a program whose phase may take no further round."""


class BudgetSpentError(Exception):
    """Thrown into a program once lost steps have used up its privacy budget."""


@dataclass(frozen=True)
class Step:
    """What a program yields; the verbs describe the fields."""

    queries: Question | Mapping[str, Question]  # one for all sites, or by site
    sites: Collection[str] | None = None
    shares: Sequence[float] = ()
    check: Callable[[str, Upload], None] | None = None
    version: int | None = None


@dataclass(frozen=True)
class Replies:
    """What came of a step.

    Attributes
    ----------
    sites : list of str
        The sites that answered, sorted.
    totals : dict of str to ndarray
        Their sums, added up.
    by_site : dict of str to dict
        Each site's own sums, if the server can read them.
    uploads : dict of str to Upload
        Each site's rows, for a `RowQuery`.
    is_complete : bool
        Whether every site that is still awaited has answered this `version`.
    noise : float
        For noisy sums: the deviation that a total of sensitivity 1 would have, if it
        had the whole budget to itself.
    """

    sites: list[str]
    totals: dict[str, Any] = field(default_factory=dict)
    by_site: dict[str, dict[str, Any]] = field(default_factory=dict)
    uploads: dict[str, Upload] = field(default_factory=dict)
    is_complete: bool = True
    noise: float = 0.0


Program: TypeAlias = Generator[Step, Replies, T]


def federated_sum(
    query: SumQuery | NoisySumQuery,
    *,
    sites: Collection[str] | None = None,
    shares: Sequence[float] = (),
) -> Program[Replies]:
    """Put one query to the sites, and wait for the total.

    Parameters
    ----------
    query : SumQuery or NoisySumQuery
    sites : collection of str, default=None
        The sites to ask; None for all.
    shares : sequence of float, default=()
        For noisy sums, each one's share of the run's budget. Those of a whole program
        add up to 1.

    Returns
    -------
    replies : Replies
    """
    return (yield Step(query, sites=sites, shares=shares))


def gather(
    queries: Mapping[str, SumQuery | RowQuery],
    *,
    check: Callable[[str, Upload], None] | None = None,
    version: int | None = None,
) -> Program[Replies]:
    """Put its own query to each site, and collect the replies.

    Parameters
    ----------
    queries : mapping of str to SumQuery or RowQuery
        By site. Sums must all have one `reply_spec`.
    check : callable, default=None
        `check(site, upload)` raises `MalformedError` for rows that must not be used.
    version : int, default=None
        By default, the step waits for every site. With a version, which numbers the
        model that the queries are about, it takes whatever one round brings. No site
        is asked twice about one version.

    Returns
    -------
    replies : Replies
    """
    return (yield Step(queries, sites=queries.keys(), check=check, version=version))
