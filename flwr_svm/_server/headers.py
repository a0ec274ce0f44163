"""Writing a round's requests: a header about the run, before each query."""

from dataclasses import replace
from typing import Any

from .._config.options import HOLDOUT
from .._federation.handshake import Invitation
from .._federation.query import Query
from .._federation.request import SET_UP, Header, encode_request
from .._protocol.message import Message
from .._utils.typing import Array
from .job import Job
from .step import OpenStep


class RequestWriter:
    """Writes one batch of requests, and converts once whatever they share."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._memo: dict[int, Any] = {}
        self._first_folds: dict[str, Array] = {}
        # With masks or noise, a site goes by its own study file alone.
        study = "{}" if job.run.sites.sizes_are_secret else job.study.about_tables()
        self.header = Header(
            job.run.options.method,
            SET_UP,
            job.run.task.name,
            study,
            holds_out=HOLDOUT in job.run.options.validation,
        )

    def write(self, header: Header, query: Query) -> Message:
        """Return one request."""
        return encode_request(header, query, self._memo)

    def invitation(self) -> Message:
        """Return the request for any node that is not yet a site."""
        job = self._job
        header = self.header
        invitation = Invitation(
            masks_run=job.aggregation.run, tag_salt=job.roster.tag_salt
        )
        first = job.search or job.method
        if first is None:
            return self.write(header, replace(invitation, only_scores=True))
        preprocess = bool(job.run.options.preprocess)
        invitation = replace(invitation, preprocess=preprocess, moments=first.moments)
        if job.budget:
            header = replace(header, run=job.budget.spending.run)
            names = job.budget.column_names
            invitation = replace(invitation, cost=job.budget.reservation, names=names)
        return self.write(header, invitation)

    def request(self, site: str, query: Query, open_step: OpenStep) -> Message:
        """Return the request that puts a query of the open step to a site."""
        job = self._job
        header = replace(
            self.header,
            purpose=job.run.phase,
            preprocessor=job.run.sites.preprocessor,
            masks=open_step.sums.keys,
            rare_classes=job.state.rare_classes,
        )
        if job.budget:
            costs = job.budget.charge(open_step.step.shares)
            run = job.budget.spending.run
            header = replace(
                header, run=run, costs=costs, is_last=job.budget.is_last_step
            )
        if not job.run.sites.sizes_are_secret:
            header = self._about_site(header, site, query)
        return self.write(header, query)

    def _about_site(self, header: Header, site: str, query: Query) -> Header:
        """Add the fields about one site.

        Masked and private requests go without: masks cancel only if all sites get the
        same request, and a ledger knows a repeat by its bytes.
        """
        job = self._job
        header = replace(
            header,
            checksum=job.roster.handshakes[site].checksum,
            disclosed=job.history.disclosed.get(site),
            in_sums=job.history.in_sums.get(site, 0.0),
        )
        if query.folds is None:
            return header
        sites = job.run.sites
        self._first_folds = self._first_folds or sites.first_folds(query.folds.classes)
        return replace(
            header, rank=sites.rank(site), first_folds=self._first_folds[site]
        )
