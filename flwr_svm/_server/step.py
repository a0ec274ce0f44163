"""A step that a program has yielded, while its replies come in."""

from collections.abc import Mapping

from .._federation.program import Question, Replies, Step
from .._federation.query import NoisySumQuery, RowQuery, SumQuery, Upload
from .._federation.sites import Sites
from .._protocol.message import Message
from .._protocol.spec import Spec
from .aggregator import Aggregation, Aggregator
from .replies import read_upload


class OpenStep:
    """Knows whom a step has yet to ask, and holds the replies until they are due.

    Parameters
    ----------
    step : Step
    phase : str
    sites : Sites
    aggregation : Aggregation
    """

    def __init__(
        self, step: Step, phase: str, sites: Sites, aggregation: Aggregation
    ) -> None:
        self.step = step
        self._phase = phase
        self._sites = sites
        self._aggregation = aggregation
        self._sums: Aggregator | None = None  # once the step has gone out
        self._uploads: dict[str, Upload] = {}

    @property
    def sums(self) -> Aggregator:
        """What takes the sums. Under masks, its first use fixes the sites."""
        if self._sums is None:
            query = self._any_query()
            spec: Spec = {}
            if isinstance(query, SumQuery | NoisySumQuery):
                spec = query.reply_spec()
            self._sums = self._aggregation.aggregator(spec, self._phase)
        return self._sums

    @property
    def answered(self) -> set[str]:
        return self._sums.sites if self._sums else set()

    def query_for(self, site: str) -> Question | None:
        """Return what a site is still to answer, if anything."""
        step = self.step
        if step.sites is not None and site not in step.sites:
            return None
        if not self.sums.wants(site):
            return None
        return step.queries[site] if isinstance(step.queries, Mapping) else step.queries

    def take(self, site: str, reply: Message) -> None:
        """Hold a site's reply, or raise `MalformedError`."""
        query = self.query_for(site)
        if isinstance(query, RowQuery):
            statistics = self._sites.statistics[site]
            upload = read_upload(query, reply, statistics, self._sites.total.classes)
            if self.step.check:
                self.step.check(site, upload)
            self._uploads[site] = upload
        self.sums.add(site, reply)

    def renew_if_expired(self) -> bool:
        """Drop replies whose masks can no longer cancel, and tell whether it did."""
        if self._sums is None or not self._aggregation.has_expired(self._sums):
            return False
        self._sums = None
        return True

    @property
    def has_total(self) -> bool:
        """Whether the replies so far add up to sums over some rows."""
        sums = self._sums
        if sums is None or sums.lacking:
            return False
        return self._sites.have_rows(sums.sites)

    def replies(self, is_complete: bool) -> Replies:
        """Return what has come in."""
        sums = self.sums
        self._sites.take_own_scores(sums.own_scores)
        uploads = dict(sorted(self._uploads.items()))
        return Replies(
            sorted(sums.sites), sums.total(), sums.by_site, uploads, is_complete
        )

    def _any_query(self) -> Question | None:
        queries = self.step.queries
        if isinstance(queries, Mapping):
            return next(iter(queries.values()), None)
        return queries
