"""The one gate through which anything leaves a site."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from os import fspath
from typing import TYPE_CHECKING

import numpy as np

from .._config.policy import (
    UNRESTRICTED,
    SitePolicy,
    check_row_share,
    check_rows_allowed,
    check_run_cost,
    check_spend,
    check_sums_allowed,
    in_force,
)
from .._config.study import Study
from .._preprocessing.preprocessor import read_preprocessor
from .._privacy.ledger import IN_MEMORY, Ledger
from .._privacy.mechanism import Release, check_sampler
from .._protocol.delta import LostError, unpacked
from .._protocol.message import (
    FLOATS,
    MalformedError,
    Message,
    RefusalError,
    compose,
    n_floats,
    nest,
    section,
    take,
    take_counts,
    take_text,
    unpack,
    write_labels,
    write_matrix,
)
from .._protocol.replies import NoisySumsReply, Reply, RowsReply, Sends, SumsReply
from .._protocol.spec import GRID
from .._svm.rows import Rows, stack, write_weights
from .._utils.matrices import dense
from .._utils.typing import Array, DPHook
from .data import SiteData
from .limits import check_size
from .outgoing import Outgoing, logged, logger, refusal

if TYPE_CHECKING:
    from .masking import Masking, Masks

_NO_IDS = np.empty(0, np.int64)
_ONLY_MASKED = (
    "it has an identity_key, and so sends only masked sums; the run must set "
    "secure_aggregation, with method='sums' or 'private'"
)


class Gate:
    """Applies a site's policy and hook to each reply, and records what leaves.

    `memory` holds what a hook made of each row, what counts against a cap, the run's
    secret key, the last request's large arrays, and any ledger that has no file.
    """

    def __init__(
        self,
        site: str,
        policy: SitePolicy,
        dp_hook: DPHook | None,
        keeps_memory: bool,
        study: Study,
    ) -> None:
        self._site, self._policy, self.dp_hook = site, policy, dp_hook
        self._study = study
        self.memory: Message = {}
        self._keeps_memory = keeps_memory
        self._ledger_path = fspath(policy.ledger or IN_MEMORY)
        self.masking: Masking | None = None
        self.masks: Masks | None = None  # for the request at hand
        self._is_key_request = False
        if policy.identity_key is not None:
            from .._secagg.identity import Identity
            from . import masking  # Most sites need no cryptography.

            identity = Identity(site, policy.identity_key, study)
            self.masking = masking.Masking(identity, study, policy.max_colluding)

    def respond(
        self, arrays: Sequence[Array], answer: Callable[[str, Message], Outgoing]
    ) -> Outgoing:
        """Return the logged reply to a request: a refusal, if anything fails."""
        kept = section(self.memory, "kept")
        self.memory = {
            k: v for k, v in self.memory.items() if not k.startswith("kept.")
        }
        try:
            request, keeps = unpacked(unpack(arrays), kept)
            purpose = take_text(request, "purpose")
            # These two stay out of the ledger, which must know a repeated request.
            del request["purpose"]
            ticket = {}
            if "ticket" in request:
                ticket["ticket"] = take_counts(request, "ticket")
                del request["ticket"]
            check_size(request)
            if self._open_masks(purpose, request):
                reply = answer(purpose, request)
            else:
                reply = Outgoing(compose(lost_key=True))
            # They may be other sites' rows, and no request builds on one for scores.
            if keeps and self._keeps_memory and purpose != "scores":
                self.memory |= nest("kept", keeps)
                ticket |= compose(keeps=True)
            if "method" in request:
                purpose = f"{request['method']}: {purpose}"
            reply = replace(reply, message=reply.message | ticket, purpose=purpose)
        except LostError:
            reply = Outgoing(compose(lost_arrays=True), purpose="lost arrays")
        except Exception as error:
            reply = refusal(error)
        return logged(reply, self._policy.send_log)

    def permit(self, sends: Sends, use: str = "", takes_hook: bool = True) -> None:
        """Refuse, before any work, a kind of reply that may not leave."""
        if self.dp_hook is not None and not takes_hook:
            raise RefusalError(
                f"it has a dp_hook, and {use} would send data without that noise; "
                "use method='pooling', untuned"
            )
        if self.masking and (
            sends is Sends.ROWS or not (self.masks or self._is_key_request)
        ):
            raise RefusalError(_ONLY_MASKED)
        if sends is Sends.NOISY_SUMS:
            check_sampler()
            check_spend(self._policy, 0)
        else:
            (check_rows_allowed if sends is Sends.ROWS else check_sums_allowed)(
                self._policy
            )

    def log_policy(self) -> None:
        is_made_up = self.masking and self.masking.identity.is_made_up
        is_simulated = self._policy is UNRESTRICTED or self._policy.ledger == IN_MEMORY
        if not is_simulated and not is_made_up:
            logger.info("Site %r has the policy %s", self._site, in_force(self._policy))

    def has_changed(self, data: SiteData, request: Message) -> bool:
        """The server keeps the checksum, unless a hook forbids anything so exact."""
        if self.dp_hook is not None:
            first = self.memory.setdefault("checksum", np.array(data.checksum))
            return int(first) != data.checksum
        return int(request.get("checksum", data.checksum)) != data.checksum

    def release_counts(
        self, reply: SumsReply, n_rows: int, groups: Collection[str] = ("training",)
    ) -> Outgoing:
        """Let out sums that no cap counts, over the rows of these `groups`."""
        self.permit(Sends.SUMS)
        message = compose(kind=Sends.SUMS)
        if not self.masking:
            return Outgoing(message | reply.sums | reply.facts, n_examples=n_rows)
        if not self.masks:
            raise RefusalError(_ONLY_MASKED)
        return Outgoing(
            message | self.masks.over_exact(reply.sums, groups), n_examples=1
        )

    def unless_failing(self, answer: Callable[[], Outgoing], group: str) -> Outgoing:
        """Under masks a failure is masked too: a refusal could depend on the rows."""
        try:
            return answer()
        except Exception as error:
            if not self.masks or isinstance(error, RefusalError):
                raise
            message = compose(kind=Sends.SUMS) | self.masks.over_exact(None, [group])
            return Outgoing(message, n_examples=1, error=error)

    def release_key(
        self, public: Message, request: Message, data: bytes | None
    ) -> Outgoing:
        """Let out a key for the run's masks, beside what is public anyway."""
        assert self.masking is not None
        offer = self.masking.offer_key(request, self.memory, data)
        return Outgoing(public | offer, n_examples=1)

    def release(
        self, reply: Reply, request: Message, data: SiteData, whole: SiteData
    ) -> Outgoing:
        """Let out rows or sums of `data`, which is all or part of the `whole` table."""
        preprocessor = read_preprocessor(request)
        if isinstance(reply, SumsReply):
            # The server chooses the features, so more of them must not make sums cheap.
            width = min(data.rows(preprocessor, False).X.shape[1], data.n_columns)
            self._count(request, whole, _NO_IDS, n_floats(reply.sums) / max(1, width))
            return self.release_counts(reply, len(data.y))
        assert isinstance(reply, RowsReply)
        self.permit(Sends.ROWS)
        own = data.rows(preprocessor, distinct=True)
        rows = own[reply.ids]
        self._count(request, whole, reply.ids, 0)
        if self.dp_hook is not None:
            # Echoed vectors stay: they are not this site's to noise.
            hook = partial(_apply, self.dp_hook, data.places_in(preprocessor))
            rows = replace(rows.once(), X=self._noised(hook, own, reply.ids))
        elif reply.echoed and (echoed := Rows.from_message(reply.echoed)):
            rows = stack([rows, echoed])
        message = compose(kind=Sends.ROWS) | reply.sums | reply.facts
        message |= compose(
            ids=reply.ids, multiplicity=rows.multiplicity.astype(np.int64)
        )
        message |= write_matrix("rows", rows.X) | write_weights(rows)
        message |= write_labels(rows.y.present())
        return Outgoing(message, data.row_numbers(reply.ids), len(data.y))

    def release_reservation(self, public: Message, request: Message) -> Outgoing:
        """Set a private run's budget aside, and let out what is public anyway."""
        if not 0 <= (cost := float(take(request, "cost", FLOATS))) < 1e6:
            raise MalformedError("its privacy cost is out of range")
        check_run_cost(self._study, cost)
        self._ledger().reserve(str(request.get("run", "")), cost)
        if self.masking:
            return self.release_key(public, request, None)
        return Outgoing(public, n_examples=1)

    def release_noisy(self, reply: NoisySumsReply, request: Message) -> Outgoing:
        """Nothing here may depend on a row, other than through `Release.noised`."""
        releases = {
            name: Release(values, sensitivity, float(cost))
            for (name, values), sensitivity, cost in zip(
                reply.sums.items(), reply.sensitivities, reply.costs, strict=True
            )
        }

        if self.masking and not self.masks:
            raise RefusalError(_ONLY_MASKED)
        masks, n_sharing = self.masks, self.masks.keys.n_honest if self.masks else 1

        def noised_sums() -> Message:
            for more in reply.more:
                for name, it in releases.items():
                    releases[name] = replace(it, values=more[name] + it.values)
            steps = {name: it.noised(n_sharing) for name, it in releases.items()}
            if masks:
                return masks.over_noisy(steps)
            return {name: it * GRID for name, it in steps.items()}

        cost = sum(release.cost for release in releases.values())
        is_last = "left" in request and int(take_counts(request, "left")) == 1
        # New masks need new noise, which is charged: the server may hold the old reply.
        key = compose(binding=masks.binding.hex()) if masks else request
        run, ledger = str(request.get("run", "")), self._ledger()
        sums = ledger.release(run, key, cost, noised_sums, is_last, n_sharing)
        return Outgoing(compose(kind=Sends.NOISY_SUMS) | sums, n_examples=1)

    def _open_masks(self, purpose: str, request: Message) -> bool:
        """Check a request's keys, if any. False means that this site's own is lost."""
        self.masks, self._is_key_request = None, False
        if not section(request, "masks"):
            return True
        if self.masking is None:
            raise RefusalError(
                "it cannot mask its sums: its policy must set identity_key, and a "
                "study file with the roster (identity-key and study in node config)"
            )
        if purpose == "set-up" and "masks.keys" not in request:
            self._is_key_request = True
            return True
        self.masks = self.masking.open(purpose, request, self.memory)
        return self.masks is not None

    def _ledger(self) -> Ledger:
        return Ledger(
            self._ledger_path, self.memory, partial(check_spend, self._policy)
        )

    def _count(
        self, request: Message, data: SiteData, ids: Array, worth: float
    ) -> None:
        """Count rows, and sums that are `worth` so many rows, against max_row_share.

        The server's word can only add to the count, as it must after a restart.
        """
        policy = self._policy
        if policy.max_row_share == 1:
            return
        worth *= not policy.allow_sums
        if not len(data.y) or not (worth or len(ids)):
            return
        told, in_sums = _NO_IDS, float(self.memory.get("in_sums", 0))
        if "disclosed" in request:
            told = take_counts(request, "disclosed", None)
        if "in_sums" in request and not policy.allow_sums:
            in_sums = max(in_sums, float(take(request, "in_sums", FLOATS)))
        earlier = self.memory.get("disclosed", _NO_IDS)
        disclosed, n_left = np.unique(np.concatenate([earlier, told, ids])), 0.0
        if len(disclosed):
            # Other columns would merge other rows, and give the same ids to new ones.
            preprocessor = read_preprocessor(request)
            told_of = [str(request.get(it, "")) for it in ("study", "task")]
            told_of.append(preprocessor.to_json() if preprocessor else "")
            columns = np.array("".join(told_of))
            if self.memory.setdefault("preprocessor", columns) != columns:
                raise RefusalError(
                    "the run's preprocessing changed after rows had left"
                )
            multiplicity = data.rows(preprocessor, distinct=True).multiplicity
            n_left = multiplicity[disclosed[disclosed < len(multiplicity)]].sum()
        in_sums += worth
        check_row_share(policy, (n_left + in_sums) / len(data.y), in_sums > 0)
        self.memory |= compose(disclosed=disclosed, in_sums=in_sums)

    def _noised(self, hook: DPHook, own: Rows, ids: Array) -> Array:
        """Hook each row once: fresh noise on a repeat could be averaged away."""
        known = self.memory.get("ids", _NO_IDS)
        noised = self.memory.get("rows", dense(own.X[:0]))
        if len(new := np.setdiff1d(ids, known)):
            rows = own[new]
            result = hook(dense(rows.X), rows.y.values())
            known, noised = np.append(known, new), np.concatenate([noised, result])
            order = np.argsort(known)
            known, noised = known[order], noised[order]
            self.memory |= compose(ids=known, rows=noised)
        return np.asarray(noised[known.searchsorted(ids)])


def _apply(hook: DPHook, places: Array, X: Array, y: Array) -> Array:
    """Run a hook on columns in the site's own order, which no server can change."""
    result = np.asarray(hook(X[:, places], y), np.float64)
    if result.shape != X.shape or not np.isfinite(result).all():
        raise RefusalError(
            "its dp_hook must return finite numbers in the shape of its X"
        )
    return result[:, np.argsort(places)]
