"""The one gate through which anything leaves a site.

It alone refuses, counts, masks and adds noise. Each `release_*` method serves one base
class of query, and no query's own code can get round it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from os import fspath
from typing import TYPE_CHECKING

import numpy as np

from .._config.policy import (
    SitePolicy,
    allows_histograms,
    check_rows_allowed,
    check_run_cost,
    check_spend,
    check_sums_allowed,
    fewest_in_a_count,
)
from .._config.study import Study
from .._federation.dataset import Dataset
from .._federation.handshake import Handshake, Invitation
from .._federation.local import LocalData
from .._federation.own_scores import describe_scores, write_own_scores
from .._federation.query import (
    NoisyHoldoutQuery,
    NoisySumQuery,
    PerturbedSumQuery,
    Query,
    RowQuery,
    Sends,
    SumQuery,
)
from .._federation.request import Header, encode_request
from .._federation.study_rules import OtherStudyError, check_classes, check_columns
from .._metrics.base import Scores
from .._privacy.ledger import HELD_OUT, IN_MEMORY, RETAINED, Ledger, TablePart
from .._privacy.mechanism import Release, check_sampler
from .._protocol.codec import encode
from .._protocol.message import (
    MalformedError,
    Message,
    RefusalError,
    compose,
    digest,
    n_floats,
    write_labels,
    write_matrix,
)
from .._protocol.spec import GRID
from .._secagg.keys import MAX_MASKED_FOLDS, KeyList
from .._svm.rows import stack, write_weights
from .._utils.labels import Labels
from .._utils.typing import Array, DPHook
from . import description
from .cap import count_against_cap
from .holdout import toss_coins
from .hook import hooked_rows
from .jitter import Jitter
from .light_noise import perturb
from .outgoing import ChangedDataError, Outgoing, logger
from .per_record import no_rows
from .tables import SiteTables

if TYPE_CHECKING:
    from .masking import Masking, Masks

MAX_RUN_COST = 1e6
_ONLY_MASKED = (
    "it has an identity_key, and so sends only masked sums; the run must have the "
    "study file and method='sums' or 'private', and secure_aggregation=True says what "
    "else it lacks"
)
_NO_MASKS = (
    "it cannot mask its sums: its policy must set identity_key, and a study file with "
    "the roster (identity-key and study in node config); or the run must set "
    "secure_aggregation=False"
)


class Gate:
    """Applies a site's policy, hook, masks and noise to each reply.

    Parameters
    ----------
    site : str
    policy : SitePolicy
    dp_hook : callable or None
    study : Study
        The site's own study file.

    Attributes
    ----------
    memory : dict of str to ndarray
        What must outlive a request: hooked rows, the count against a cap, the run's
        secret key, the last request's large arrays, and any ledger that has no file.
    masking : Masking or None
        None unless the policy has an identity key.
    on_own_scores : callable or None
        Gets the scores on the site's own rows, by source, for its operator.
    """

    def __init__(
        self, site: str, policy: SitePolicy, dp_hook: DPHook | None, study: Study
    ) -> None:
        self.memory: Message = {}
        self.masking: Masking | None = None
        self.on_own_scores: Callable[[dict[str, Scores]], None] | None = None
        self._site = site
        self._policy = policy
        self._dp_hook = dp_hook
        self._study = study
        self._masks: Masks | None = None  # for the request at hand
        self._has_masks = False  # whether that request has masks, or asks for a key
        if policy.identity_key is not None:
            from .._secagg.identity import Identity
            from . import masking  # Most sites need no cryptography.

            identity = Identity(site, policy.identity_key, study)
            self.masking = masking.Masking(identity, study, policy)

    def open(self, header: Header, query: Query, request: Message) -> None:
        """Begin a request, and check its keys if it has any."""
        self._masks = None
        is_key_request = isinstance(query, Invitation) and bool(query.masks_run)
        self._has_masks = is_key_request or header.masks is not None
        if not self._has_masks:
            return
        if self.masking is None:
            raise RefusalError(_NO_MASKS)
        if header.masks is not None:
            self._masks = self.masking.open(header.masks, request, self.memory)
        if query.folds and query.folds.n_folds > MAX_MASKED_FOLDS:
            raise RefusalError(f"under masks it takes at most {MAX_MASKED_FOLDS} folds")

    def permit(self, sends: Sends, use: str = "", accepts_dp_hook: bool = True) -> None:
        """Refuse, before any work, a kind of reply that may not leave."""
        if self._dp_hook is not None and not accepts_dp_hook:
            raise RefusalError(
                f"it has a dp_hook, and {use} would send data without that noise; "
                "use method='pooling', untuned"
            )
        if self.masking and (sends is Sends.ROWS or not self._has_masks):
            raise RefusalError(_ONLY_MASKED)
        if sends is Sends.ROWS:
            check_rows_allowed(self._policy)
        elif sends is Sends.SUMS:
            check_sums_allowed(self._policy)
        else:
            check_sampler()
            check_spend(self._policy, 0)

    def check_unchanged(self, header: Header, tables: SiteTables, sends: Sends) -> None:
        """Raise `ChangedDataError` if the rows are not those of the handshake."""
        if self.masking:
            _check_classes_listed(tables)
            has_changed = self.masking.has_changed(self.memory, tables.digest)
        else:
            checksum = tables.training(sends).checksum
            earlier = header.checksum
            if self._dp_hook is not None:  # It sent no checksum, so it keeps one.
                earlier = int(self.memory.setdefault("checksum", np.array(checksum)))
            has_changed = earlier not in (None, checksum)
        if has_changed:
            raise ChangedDataError

    def release_handshake(
        self, header: Header, invitation: Invitation, tables: SiteTables, sends: Sends
    ) -> tuple[Handshake, int]:
        """Return what may leave about the training rows, and a count for Flower."""
        self.permit(sends)
        if sends is Sends.NOISY_SUMS:
            width = tables.per_record.count_columns(invitation.names)
            self._reserve(header.run, invitation.cost)
            has_groups = tables.per_record.ids is not None
            handshake = replace(description.only_width(width), has_groups=has_groups)
            return self._with_key(handshake, invitation, None), 1
        if self.masking:
            self._check_maskable(tables)
            columns = description.describe_columns(
                tables.all_rows, invitation.preprocess
            )
            columns = replace(columns, has_groups=tables.all_rows.ids is not None)
            return self._with_key(columns, invitation, tables.digest), 1
        self.check_unchanged(header, tables, sends)
        has_hook = self._dp_hook is not None
        handshake = description.describe_rows(
            tables, sends, invitation, self._policy, has_hook
        )
        return handshake, handshake.statistics.n_rows

    def release_validator(
        self, invitation: Invitation, tables: SiteTables
    ) -> tuple[Handshake, int]:
        """Do the same for a site that only scores, and so needs to allow only sums."""
        self.permit(Sends.SUMS)
        handshake = replace(description.only_width(0), is_validator=True)
        if self.masking:
            return self._with_key(handshake, invitation, None), 1
        return description.with_test_rows(handshake, tables, self._policy), 0

    def release_rows(
        self, header: Header, query: RowQuery, tables: SiteTables
    ) -> Outgoing:
        """Copy the rows that a query chooses, and let them out."""
        self._permit_query(Sends.ROWS, header, query)
        dataset = tables.all_rows
        data = self._local_data(header, query, tables, dataset, Sends.ROWS)
        selection = query.select(data)
        ids = selection.ids
        count_against_cap(self._policy, self.memory, header, dataset, ids=ids)
        rows = data.rows[ids]
        if self._dp_hook is not None:  # It echoes no rows: they would lack its noise.
            X = hooked_rows(
                self._dp_hook, self.memory, dataset, header.preprocessor, ids
            )
            rows = replace(rows.once(), X=X)
        elif selection.echoed:
            rows = stack([rows, selection.echoed])
        message = selection.figures | write_matrix("rows", rows.X)
        message |= compose(ids=ids, multiplicity=rows.multiplicity.astype(np.int64))
        message |= write_weights(rows) | write_labels(rows.y.present())
        return Outgoing(message, dataset.row_numbers(ids), len(dataset))

    def release_sums(
        self, header: Header, query: SumQuery, tables: SiteTables
    ) -> Outgoing:
        """Let out exact sums: counted against any cap, and masked if need be."""
        self._permit_query(query.sends, header, query)
        if query.group == "holdout":  # These are rows of the table that a hook guards.
            self.permit(Sends.SUMS, header.purpose, accepts_dp_hook=False)
        self._check_listed(tables, _roster_group(query))
        if self.masking:
            return self._release_masked(header, query, tables)
        dataset = self._dataset_for(query, tables)
        data = self._local_data(header, query, tables, dataset, query.sends)
        sums = self._counted_sums(header, query, tables, data)
        if self.on_own_scores:
            self.on_own_scores(query.own_scores(data))
        loss, metrics = query.metrics(sums)
        return Outgoing(sums, n_examples=len(dataset), loss=loss, metrics=metrics)

    def release_noisy(
        self, header: Header, query: NoisySumQuery, tables: SiteTables, request: Message
    ) -> Outgoing:
        """Pay for sums, and let them out with noise.

        Nothing here may depend on a row, other than through `Release.noised`. So the
        query is answered on no rows first, and whatever can go wrong does so there:
        work on the rows that ended in a refusal would let the server time it for free.
        """
        self._permit_query(Sends.NOISY_SUMS, header, query)
        with np.errstate(all="ignore"):  # Even a warning would depend on a row.
            return self._release_noisy(header, query, tables, request)

    @property
    def _n_sharing(self) -> int:
        """The fewest sites whose noise adds up in what the server can read."""
        return self._masks.keys.n_honest if self._masks else 1

    def _permit_query(self, sends: Sends, header: Header, query: Query) -> None:
        self.permit(sends, header.purpose, query.accepts_dp_hook)
        if query.sends_histograms and not allows_histograms(self._policy):
            raise RefusalError(
                f"{header.purpose} sends histograms of its rows' scores, which its cap "
                "cannot count; it must set allow_sums (allow-sums=true in node config)"
            )

    def _release_noisy(
        self, header: Header, query: NoisySumQuery, tables: SiteTables, request: Message
    ) -> Outgoing:
        data = tables.per_record
        data.is_quiet = not query.is_first
        check_classes(tables.study, query.classes)
        if header.preprocessor:
            check_columns(tables.study, header.preprocessor.features, with_bounds=True)
        data.check(header.preprocessor, query.classes, query.n_features)
        is_about_held_out = isinstance(query, NoisyHoldoutQuery)
        if is_about_held_out and not header.holds_out:
            raise MalformedError("it asks about held-out rows, but holds none out")
        releases = _blank_releases(query, header)
        if not releases:
            self._ledger().cancel(header.run)
            return Outgoing(self._for_the_wire({}), n_examples=1)
        part = None
        if header.holds_out:
            side = HELD_OUT if is_about_held_out else RETAINED
            part = TablePart(_split_name(header, tables), side)

        def noised_steps(seed: bytes) -> Message:
            is_wanted: Array | bool = True
            if part is not None:
                is_wanted = toss_coins(data.keys, seed) == is_about_held_out
            sums = {name: release.values for name, release in releases.items()}
            for rows in data.chunks(
                header.preprocessor, query.classes, query.n_features, is_wanted
            ):
                own = query.compute(rows)
                sums = {name: sums[name] + own[name] for name in own}
            return {
                name: replace(release, values=sums[name]).noised(self._n_sharing)
                for name, release in releases.items()
            }

        pay_for = partial(
            self._ledger().release,
            header.run,
            cost=sum(release.cost for release in releases.values()),
            is_last=header.is_last,
            n_sharing=self._n_sharing,
            part=part,
        )
        if is_about_held_out:
            # It could not be paid for twice, so the ledger keeps it without its masks.
            steps = pay_for(_whatever_the_keys(header, query), make_reply=noised_steps)
            return Outgoing(self._for_the_wire(steps), n_examples=1)
        # New masks need new noise, which is charged: the server may hold the old reply.
        key = compose(binding=self._masks.binding.hex()) if self._masks else request
        reply = pay_for(
            key, make_reply=lambda seed: self._for_the_wire(noised_steps(seed))
        )
        return Outgoing(reply, n_examples=1)

    def _for_the_wire(self, steps: Message) -> Message:
        """Return noised steps as they travel: under masks, or else as numbers."""
        if self._masks:
            return self._masks.mask_noisy(steps)
        return {name: values * GRID for name, values in steps.items()}

    def _release_masked(
        self, header: Header, query: SumQuery, tables: SiteTables
    ) -> Outgoing:
        """Mask the sums, and any failure or refusal that could depend on the rows."""
        assert self.masking is not None
        assert self._masks is not None
        if not query.is_maskable:
            raise RefusalError("under masks it gives no figure about itself alone")
        self._masks.check_roster(_roster_group(query))
        spec = query.reply_spec()
        # With these the server could move a cap, and find the site's size by bisection.
        header = replace(header, disclosed=None, in_sums=0.0)
        try:
            dataset = self._dataset_for(query, tables)
            for group, table in tables.summed_tables(query.group, dataset).items():
                self.masking.commit_to_table(table, group)
            dataset = dataset.without_classes(header.rare_classes)
            data = self._local_data(header, query, tables, dataset, query.sends)
            sums = self._counted_sums(header, query, tables, data)
            values = self._masks.encode_exact(spec, sums)
            own_scores = self._own_scores(query, data)
        except OtherStudyError:
            raise
        except Exception as error:
            message = self._masks.mask_exact(self._masks.encode_exact(spec, None))
            return Outgoing(message, n_examples=1, error=error)
        return Outgoing(self._masks.mask_exact(values) | own_scores, n_examples=1)

    def _own_scores(self, query: SumQuery, data: LocalData) -> Message:
        """Log the site's own scores, and return what of them may leave unmasked."""
        assert self.masking is not None
        by_source = query.own_scores(data)
        if self.on_own_scores:
            self.on_own_scores(by_source)
        if not self.masking.identity.is_made_up:
            for source, scores in by_source.items():
                logger.info(
                    "Site %r has these scores on %d of its own rows (%s): %s.",
                    self._site,
                    scores.n_rows,
                    source,
                    describe_scores(scores),
                )
        if by_source and self._policy.allow_site_scores:
            return write_own_scores(by_source)
        return {}

    def _counted_sums(
        self, header: Header, query: SumQuery, tables: SiteTables, data: LocalData
    ) -> Message:
        sums = query.compute(data)
        if query.is_capped:
            # The server chooses the features, so more of them must not make sums cheap.
            width = min(data.rows.X.shape[1], data.dataset.n_columns)
            worth = n_floats(sums) / max(1, width)
            count_against_cap(
                self._policy, self.memory, header, tables.all_rows, rows_in_sums=worth
            )
        if isinstance(query, PerturbedSumQuery):
            return self._perturbed(query, sums, data)
        return sums

    def _perturbed(
        self, query: PerturbedSumQuery, sums: Message, data: LocalData
    ) -> Message:
        """Add light noise; under masks this site's share, even if it has no rows."""
        key = data.dataset.digest
        asked = encode(query)
        share = float(len(data.dataset) > 0)
        if self._masks:
            share = 1 / self._n_sharing
            asked |= _participants(self._masks.keys)
            if not len(data.dataset):
                key = self._masks.identity.key.private_bytes_raw()
        deviations = {
            name: deviation * np.sqrt(share)
            for name, deviation in query.deviations(data).items()
        }
        variances = np.square(list(deviations.values()))
        return perturb(sums, deviations, key, asked) | compose(variances=variances)

    def _dataset_for(self, query: SumQuery, tables: SiteTables) -> Dataset:
        """Return the rows that a query may sum."""
        if query.group == "training":
            return tables.training(query.sends)
        if query.group == "holdout":  # The split leaves no class too few rows.
            return tables.held_out_rows or _no_dataset()
        test_rows = tables.test_rows
        if self.masking:  # Masks hide small counts, so every listed row is in.
            if test_rows and self._site in self.masking.identity.roster.groups["test"]:
                return test_rows
            return _no_dataset()
        if test_rows is None:
            raise RefusalError("it has no test rows")
        shown = test_rows.without_rare(fewest_in_a_count(self._policy), 1)
        if not len(shown):
            raise RefusalError("no class of its test rows has min_class_rows rows")
        return shown

    def _local_data(
        self,
        header: Header,
        query: Query,
        tables: SiteTables,
        dataset: Dataset,
        sends: Sends,
    ) -> LocalData:
        rank = header.rank
        first_folds = 0 if header.first_folds is None else header.first_folds
        min_fold_rows = 1 if sends is Sends.ROWS else self._policy.min_class_rows
        if self._masks:  # A fold that held one site's rows would show its own sums.
            rank = self._masks.rank
            first_folds = self._masks.first_folds(query.folds) if query.folds else 0
            min_fold_rows = 1
        return LocalData(
            dataset,
            header.preprocessor,
            tables.study,
            is_distinct=sends is Sends.ROWS,
            min_fold_rows=min_fold_rows,
            rank=rank,
            first_folds=first_folds,
            jitter=Jitter(dataset, header.preprocessor),
            n_sharing=self._n_sharing,
            is_seen_alone=self._masks is None,
            allows_histograms=allows_histograms(self._policy),
            min_count=fewest_in_a_count(self._policy),
        )

    def _check_maskable(self, tables: SiteTables) -> None:
        """Refuse to offer a key for data that the study file does not describe."""
        assert self.masking is not None
        _check_classes_listed(tables)
        self._check_listed(tables, "training")
        self._check_listed(tables, "test")
        if not self.masking.identity.is_made_up:
            for note in tables.all_rows.notes:
                logger.warning("Site %r: %s.", self._site, note)

    def _check_listed(self, tables: SiteTables, group: str) -> None:
        """Refuse to send zeros where other sites count on its rows to hide theirs."""
        if not self.masking or self.masking.identity.is_made_up:
            return
        rows = tables.test_rows if group == "test" else tables.training(Sends.SUMS)
        if not rows and self._site in self.masking.identity.roster.groups[group]:
            raise RefusalError(
                f"it has no {group} rows that it may sum, but its study file counts on "
                "them; correct test_sites and validators at every site"
            )

    def _with_key(
        self, handshake: Handshake, invitation: Invitation, data: bytes | None
    ) -> Handshake:
        if self.masking is None:
            return handshake
        if not invitation.masks_run:
            raise RefusalError(_ONLY_MASKED)
        return self.masking.offer_key(handshake, invitation, self.memory, data)

    def _reserve(self, run: str, cost: float) -> None:
        if not 0 <= cost < MAX_RUN_COST:
            raise MalformedError("its privacy cost is out of range")
        check_run_cost(self._study, cost)
        self._ledger().reserve(run, cost)

    def _ledger(self) -> Ledger:
        path = fspath(self._policy.ledger or IN_MEMORY)
        return Ledger(path, self.memory, partial(check_spend, self._policy))


def _roster_group(query: SumQuery) -> str:
    """Return which of the roster's sites have the rows that a query is about."""
    return "test" if query.group == "test" else "training"


def _no_dataset() -> Dataset:
    return Dataset(np.empty((0, 0)), Labels.of(np.empty(0)), "")


def _check_classes_listed(tables: SiteTables) -> None:
    if tables.task.has_classes and not tables.study.classes:
        raise RefusalError("under masks its study file must list the classes")


def _split_name(header: Header, tables: SiteTables) -> str:
    """Name all that could move a person to the other part, were the seed the same."""
    reading = tables.per_record.reading
    return digest(header.run, tables.study.about_tables(), reading).hex()


def _whatever_the_keys(header: Header, query: Query) -> Message:
    """Return a request with the sites' names in place of their keys for the run.

    The same noisy sums, masked anew among the same sites, give only the same total.
    """
    request = encode_request(replace(header, masks=None), query)
    if header.masks is None:
        return request
    return request | _participants(header.masks)


def _participants(keys: KeyList) -> Message:
    """Return what of a list of keys is the same in every run among those sites."""
    return compose(sites=keys.sites, max_colluding=keys.max_colluding)


def _blank_releases(query: NoisySumQuery, header: Header) -> dict[str, Release]:
    """Answer a query on no rows, and give each sum its sensitivity and its cost."""
    sums = query.compute(no_rows(query.n_features, query.classes))
    if header.costs is None or len(header.costs) != len(sums):
        raise MalformedError("it must give a cost for each sum")
    sensitivities = query.sensitivities()
    return {
        name: Release(values, sensitivities[name], float(cost))
        for (name, values), cost in zip(sums.items(), header.costs, strict=True)
    }
