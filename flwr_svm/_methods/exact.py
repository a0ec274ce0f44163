"""The exact method: grow a working set until no row anywhere violates its model.

A row outside the margin has no part in an SVM. So once every row that stayed at its
site lies outside the margin of the pool's model, that model meets the optimality
conditions of the central problem.
"""

from collections.abc import Mapping
from math import ceil

import numpy as np

from .._census import Census
from .._machine import Machine
from .._message import (
    FLOATS,
    LABELS,
    MalformedError,
    Message,
    compose,
    nest,
    section,
    take,
    take_counts,
    take_text,
)
from .._params import Params
from .._rows import Rows, merge_repeats, stack
from .._solver import NoMarginError, Solution, local_support, solve
from .._typing import Array
from . import nu
from .base import Answer, Options
from .pool import PoolMethod, Upload, first_of_each_class, read_ids, read_rows

# The size of the first pool, unless that is more than this share of a class.
SEED_ROWS = 200
SEED_SHARE = 0.1
# A site looks for its seeds among the support vectors of a sample of this size.
SEED_SAMPLE = 1000
# Under a poor early model most rows look like violators, so a round may add only
# this many rows for each support vector, or else double the pool. Fewer would cost
# rounds; more, rows. NuSVC knows from nu how many it needs, and adds to that slowly.
GROWTH = 2
NU_GROWTH = 0.3
MIN_QUOTA = 5


class Exact(PoolMethod):
    """The problem is always posed over the sites that have rows in the pool."""

    default_max_rounds = 50
    stopping_rule = "no site has a row left inside the margin"
    certifies = True

    def __init__(
        self, params: Params, sites: Mapping[str, Census], options: Options
    ) -> None:
        super().__init__(params, sites, options)
        if params.gamma == "scale" and params.kernel != "linear":
            self.moments = "cells"
        self._pool: dict[str, Upload] = {}
        self._violators: dict[str, int] = {}
        self._round = 0
        self._census = Census.total([])
        self._obstacle: str | None = None  # why there is no solution
        # For NuSVC: the classes that lack a sound carrier, whether the model is a
        # first estimate, and whether the pool was too poor to give any model.
        self._overloaded: Array = np.empty(0, bool)
        self._is_estimate = False
        self._lacks_margin = False
        self._earlier: Machine | None = None  # the model that chose the carriers

    @property
    def machine(self) -> Machine | None:
        return self.solution.machine if self.solution else None

    def request(self, site: str) -> Message:
        known = self._pool[site].ids if site in self._pool else np.empty(0, np.int64)
        request = compose(round=self._round, known=known)
        if site not in self._pool or self.solution is None:
            everyone = Census.total(self.sites.values())
            params = self.params.resolved(everyone.n_features, everyone.cell_variance)
            return request | compose(
                params=params.to_json(), seeds=self._seed_quotas(site)
            )
        return (
            request
            | self.solution.machine.to_message()
            | compose(
                slack=self.solution.slack,
                quota=self._quota(site),
                carriers=self._census.classes[self._overloaded],
            )
        )

    def read(self, site: str, reply: Message) -> Upload:
        census, known = self.sites[site], self._pool.get(site)
        if known is None or self.solution is None:
            limit = int(self._seed_quotas(site).sum())
        else:
            limit = self._quota(site) + int(self._overloaded.sum())
        ids = read_ids(reply, census)
        rows = read_rows(reply, census.n_features, census.classes, limit)
        if len(rows) != len(ids):
            raise MalformedError(f"it holds {len(rows)} rows but {len(ids)} ids")
        if known is not None and np.isin(ids, known.ids).any():
            raise MalformedError("it repeats rows that the pool already has")
        if census.n_rows:
            sent = [rows] if known is None else [known.rows, rows]
            totals = stack(sent).class_totals()[2] if any(sent) else np.empty(0)
            if len(totals) < len(census.counts) or (totals > census.counts).any():
                raise MalformedError("its rows do not match the site's class counts")
        return Upload(ids, rows, int(take_counts(reply, "backlog")))

    def update(self, uploads: Mapping[str, Upload]) -> bool:
        self._round += 1
        for site, new in uploads.items():
            self._violators[site] = len(new.rows) + new.backlog
            if new.rows:
                old = self._pool.get(site)
                self._pool[site] = (
                    Upload(np.append(old.ids, new.ids), stack([old.rows, new.rows]))
                    if old
                    else new
                )
        if not self._is_estimate and not any(new.rows for new in uploads.values()):
            return False
        if self.params.nu is not None:
            self._earlier = self.machine
        self._fit()
        return True

    def state(self) -> Message:
        violators = [self._violators[site] for site in self._pool]
        state = compose(round=self._round, sites=list(self._pool), violators=violators)
        for index, upload in enumerate(self._pool.values()):
            part = upload.rows.to_message() | compose(ids=upload.ids)
            state |= nest(str(index), part)
        if self._earlier:
            state |= nest("earlier", self._earlier.to_message())
        return state

    def restore(self, state: Message) -> None:
        self._round = int(state["round"])
        for index, site in enumerate(state["sites"].tolist()):
            part = section(state, str(index))
            self._pool[site] = Upload(part["ids"], Rows.from_message(part))
            self._violators[site] = int(state["violators"][index])
        if earlier := section(state, "earlier"):
            self._earlier = Machine.from_message(earlier)
        self._fit()

    def doubt(self) -> str | None:
        if self.solution is None:
            return self._obstacle
        if not self.params.is_convex:
            return f"this {self.params.kernel} kernel is not positive semi-definite"
        if self._overloaded.any():
            return "the pool lacks a row outside the margin in some class"
        if not self.solution.is_accurate:
            return (
                f"the margins are off by up to {self.solution.error:.2g}, "
                "so no one model is the central one; scale the features, lower tol, "
                f"or {'raise nu' if self.params.nu else 'lower C'}"
            )
        return None

    @staticmethod
    def answer(rows: Rows, request: Message) -> Answer:
        unsent = np.setdiff1d(np.arange(len(rows)), take_counts(request, "known", None))
        # Which rows go first is random but repeatable; it is no secret.
        rng = np.random.default_rng(take_counts(request, "round").item())
        unsent = rng.permutation(unsent)
        if "seeds" in request:
            return Answer(_seeds(rows, unsent, request), extra=compose(backlog=0))
        chosen, backlog = _violators(rows[unsent], request)
        return Answer(unsent[chosen], extra=compose(backlog=backlog))

    def _fit(self) -> None:
        sites = sorted(self._pool)
        self._census = census = Census.total(self.sites[site] for site in sites)
        pool, _ = merge_repeats(stack(self._pool[site].rows for site in sites))
        self.pool_size = len(pool)
        earlier, self.solution = self._earlier, None
        self._overloaded = np.zeros(len(census.classes), bool)
        self._is_estimate = self._lacks_margin = False
        try:
            census.check_trainable(self.params)
        except ValueError as error:  # Sites that are yet to send may mend this.
            self._obstacle = str(error)
            return
        params = self.params.resolved(census.n_features, census.cell_variance)
        if params.nu is None:
            factors = self.params.class_weights(census.classes, census.counts)
            self.solution = _solve_weighted(params, pool, factors)
            return
        try:
            if earlier and len(earlier.classes) == len(census.classes):
                self.solution, self._overloaded = nu.solve_with_carriers(
                    params, pool, census.counts, earlier.margins(pool)
                )
            else:
                self.solution = nu.solve_as_sample(params, pool, census.counts)
                self._is_estimate = True
        except NoMarginError as error:
            self._obstacle, self._lacks_margin = str(error), True

    def _seed_quotas(self, site: str) -> Array:
        """Return how many rows of each of its classes a site should send unscored."""
        census, everyone = self.sites[site], Census.total(self.sites.values())
        if not census.n_rows or (site in self._pool and not self._lacks_margin):
            return np.zeros(len(census.classes), np.int64)
        totals = everyone.counts[everyone.classes.searchsorted(census.classes)]
        share = np.minimum(SEED_ROWS / len(everyone.classes) / totals, SEED_SHARE)
        if self.params.nu is not None:
            share = np.maximum(share, SEED_SHARE * self.params.nu)
        if self._lacks_margin:
            share = np.maximum(share, self.pool_size / everyone.n_rows)
        return np.asarray(np.ceil(share * census.counts), np.int64)

    def _quota(self, site: str) -> int:
        """Return a site's part of the rows that this round may add."""
        assert self.solution is not None
        census, n_support = self.sites[site], len(self.solution.machine.rows)
        if self.params.nu is None:
            budget: float = max(GROWTH * n_support, self.pool_size)
        elif self._is_estimate:
            least = nu.least_support_shares(self.params.nu, self._census.counts)
            own = least[self._census.classes.searchsorted(census.classes)]
            return ceil((1 + NU_GROWTH) * float(own @ census.counts))
        else:
            budget = NU_GROWTH * n_support
        share = max(
            census.n_rows / self._census.n_rows,
            self._violators[site] / max(1, sum(self._violators.values())),
        )
        return max(MIN_QUOTA, ceil(budget * share))


def _solve_weighted(params: Params, pool: Rows, factors: Array) -> Solution:
    """Fit an `SVC`, with `factors` on each class's C."""
    _, codes, _ = pool.class_totals()
    solution = solve(params, pool.reweighted(pool.weights * factors[codes]))
    if solution.loose.any() and pool.weights.max() > 1:
        # Many intercepts are optimal, and rounding decides which LIBSVM takes. To
        # round as a central fit does, give it repeated rows one by one.
        copies = np.repeat(np.arange(len(pool)), pool.weights.astype(np.int64))
        solution = solve(params, pool[copies].reweighted(factors[codes[copies]]))
    return solution


def _seeds(rows: Rows, unsent: Array, request: Message) -> Array:
    """Choose first rows: local support vectors if there are any, else any rows."""
    params = Params.from_json(take_text(request, "params"))
    quotas = take_counts(request, "seeds", None)
    if params.nu is None and quotas.any():  # NuSVC wants a fair sample instead.
        support = local_support(params, rows[unsent[:SEED_SAMPLE]])
        if support is not None:
            is_other = ~np.isin(np.arange(len(unsent)), support)
            unsent = unsent[np.argsort(is_other, kind="stable")]
    return first_of_each_class(unsent, rows.y, quotas)


def _violators(rows: Rows, request: Message) -> tuple[Array, int]:
    """Choose rows that would change the model; count those left for a later round."""
    machine = Machine.from_message(request)
    n_classes = len(machine.classes)
    slack = take(request, "slack", FLOATS, n_classes, n_classes)
    margins = machine.margins(rows) - slack[machine.classes.searchsorted(rows.y)]
    least = margins.min(axis=1)
    violators = np.flatnonzero(least < 1 - machine.params.tol)
    if machine.params.nu is not None:
        # nu fixes how many rows are support vectors: those with the least margins.
        # Under a fixed C the worst rows are mostly noise, and would bias the pool.
        violators = violators[np.argsort(least[violators], kind="stable")]
    chosen = violators[: int(take_counts(request, "quota"))]
    backlog = len(violators) - len(chosen)
    for label in take(request, "carriers", LABELS, None):
        if (rows.y == label).any():
            farthest = np.where(rows.y == label, least, -np.inf).argmax()
            chosen = np.union1d(chosen, [farthest])
    return chosen, backlog
