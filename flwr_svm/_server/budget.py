"""The server's account of a run's privacy budget. Each site's ledger has its own."""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from math import ceil, floor, sqrt

import numpy as np

from .._config.privacy import Privacy, public_columns
from .._federation.program import Replies, Step
from .._federation.query import NoisyHoldoutQuery
from .._privacy.accounting import affordable_cost, epsilon_of
from .._utils.typing import Array

MIN_SCALE = 0.01  # A step with less of its planned budget would be all noise.
LOST_STEP = (
    "A step was paid for but lost, since a site left or the run was resumed. The later "
    "steps shared what was left, so epsilon is as asked, and the model is noisier."
)
_ROUNDING = 1e-9


@dataclass
class Spending:
    """The state of a `Budget`.

    Attributes
    ----------
    run : str
        The run's id, so that no site takes another run for a repeat of this one.
    mu_squared : float
        The cost of the steps before the open one.
    share_left : float
        The shares of the open step and of all later ones.
    open_share : float
        That of the open step; 0 before the first.
    budget_scale : float
        The part of its planned cost that a step gets, after lost ones.
    n_sites : int
        The number that gave the first sums.
    is_repeatable : bool
        Whether a resumed run asks for the open step in the same bytes, which a site's
        ledger answers at no cost.
    holdout_sites : list of str
        The sites among which the held-out people's counts were first masked.
    """

    run: str = field(default_factory=lambda: secrets.token_hex(16))
    mu_squared: float = 0.0
    share_left: float = 1.0
    open_share: float = 0.0
    budget_scale: float = 1.0
    n_sites: int = 0
    is_repeatable: bool = True
    holdout_sites: list[str] = field(default_factory=list)


class Budget:
    """Turns a program's shares into costs, and makes up for steps that are lost.

    The held-out people have a whole budget of their own, for one step. A site answers
    that step once and replays its answer, so it is never lost.

    Parameters
    ----------
    privacy : Privacy
    is_repeatable : bool
        See `Spending`.
    """

    def __init__(self, privacy: Privacy, is_repeatable: bool) -> None:
        self.privacy = privacy
        # A hair less than all, so that rounding cannot pass a cap of the same size.
        self.total = affordable_cost(privacy.epsilon, privacy.delta) * (1 - _ROUNDING)
        self.spending = Spending(is_repeatable=is_repeatable)
        columns = public_columns(privacy)
        self.column_names = list(columns.names) if columns else []
        self._is_asked = False  # whether the open step has gone out
        self._may_be_paid = True  # whether a site may have paid for it as it now is
        self._is_holdout = False  # whether the open step is about the held-out people
        self._holdout_cost = 0.0

    @property
    def is_spent(self) -> bool:
        """Whether steps that were lost have left too little for the others."""
        return self.spending.budget_scale < MIN_SCALE and not self._is_holdout

    @property
    def has_lost_steps(self) -> bool:
        return self.spending.budget_scale < 1

    @property
    def is_last_step(self) -> bool:
        share_to_come = self.spending.share_left - self.spending.open_share
        return self._is_holdout or share_to_come < _ROUNDING

    @property
    def reservation(self) -> float:
        """What a site that shakes hands must set aside."""
        spending = self.spending
        paid = spending.open_share if self._may_be_paid else 0.0
        return max(0.0, self._cost(spending.share_left - paid))

    @property
    def epsilon(self) -> float:
        """The most that any site has spent, at the run's delta."""
        cost = self._spent
        epsilon = ceil(epsilon_of(cost, self.privacy.delta) * 1e6) / 1e6
        if cost <= self.total * (1 + 1e-12):
            return min(epsilon, self.privacy.epsilon)
        return epsilon

    @property
    def balance(self) -> str:
        """A sentence on what a run that stops here has spent, and what is left."""
        left = epsilon_of(max(0.0, self.total - self._spent), self.privacy.delta)
        return (
            f"The run spent epsilon={ceil(self.epsilon * 1000) / 1000:g}; of its "
            f"{self.privacy.epsilon:g}, that leaves {floor(left * 1000) / 1000:g} for "
            "another."
        )

    def open(self, step: Step) -> None:
        """Note the step that a program has yielded."""
        if self._is_asked:  # The program has given up the step before.
            self.lose_step()
        self._is_holdout = isinstance(step.queries, NoisyHoldoutQuery)
        self.spending.open_share = 0.0 if self._is_holdout else sum(step.shares)

    def admits_holdout(self, sites: list[str]) -> bool:
        """Tell whether the held-out counts may be masked among these sites.

        The first list is kept. Among other sites, the counts would need new noise.
        """
        self.spending.holdout_sites = self.spending.holdout_sites or sites
        return sites == self.spending.holdout_sites

    def charge(self, shares: Sequence[float]) -> Array:
        """Return the cost of each sum of the open step, which is about to go out."""
        if self._is_holdout:
            self._holdout_cost = self.total * sum(shares)
            return np.array([self.total * share for share in shares])
        self._is_asked = True
        self._may_be_paid = True
        return np.array([self._cost(share) for share in shares])

    def settle(self, replies: Replies, n_sharing: int) -> Replies:
        """Close the open step.

        Parameters
        ----------
        replies : Replies
        n_sharing : int
            So many sites' noise adds up to one site's worth.

        Returns
        -------
        replies : Replies
            With their noise, and scaled to as many sites as gave the count of rows.
        """
        spending = self.spending
        n_sites = len(replies.sites)
        if self._is_holdout:
            return replace(replies, noise=sqrt(n_sites / n_sharing / self.total))
        spending.n_sites = spending.n_sites or n_sites
        spending.mu_squared += self._cost(spending.open_share)
        spending.share_left -= spending.open_share
        spending.open_share = 0.0
        self._is_asked = False
        factor = spending.n_sites / n_sites
        noise = factor * sqrt(n_sites / n_sharing / self._cost(1))
        totals = {name: factor * total for name, total in replies.totals.items()}
        return replace(replies, totals=totals, noise=noise)

    def lose_step(self) -> None:
        """Count the open step as paid, and share the rest among it and later ones."""
        if self._is_holdout:
            return
        spending = self.spending
        spending.mu_squared += self._cost(spending.open_share)
        self._is_asked = False
        self._may_be_paid = False
        left = max(0.0, self.total - spending.mu_squared)
        spending.budget_scale = left / (self.total * spending.share_left)

    def restore(self, spending: Spending) -> None:
        """Carry on from a checkpoint, after which the open step may have gone out."""
        self.spending = replace(spending, is_repeatable=self.spending.is_repeatable)
        if spending.open_share and not spending.is_repeatable and not self.is_spent:
            self.lose_step()

    @property
    def _spent(self) -> float:
        cost = self.spending.mu_squared
        if self._is_asked:  # A site may have answered even if nothing arrived.
            cost += self._cost(self.spending.open_share)
        return max(cost, self._holdout_cost)

    def _cost(self, share: float) -> float:
        return self.total * self.spending.budget_scale * share
