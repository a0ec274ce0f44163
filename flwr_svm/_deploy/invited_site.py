"""A site that answers only what its invitation announced."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._algorithms.evaluation import FinalModel
from .._config.policy import check_sums_allowed
from .._config.privacy import public_columns
from .._federation.query import Query, Sends
from .._federation.request import Header
from .._metrics.base import Predictions, Scores
from .._preprocessing.cells import label_codes
from .._preprocessing.table import (
    Table,
    collected_notes,
    is_implied,
    match_names,
    select,
)
from .._privacy.mechanism import check_sampler
from .._protocol.message import Message, RefusalError
from .._protocol.spec import read_sums
from .._secagg.identity import Identity
from .._secagg.keys import MIN_HONEST_SITES
from .._site.outgoing import Outgoing, logged, refusal
from .._site.site import Site
from .._site.tables import GivenData, SiteTables
from .._tasks import TASKS, task_of
from .._utils.labels import Labels
from .._utils.text import printable
from .._utils.typing import Array
from .member import Member

ALL_ROWS = "all rows, training rows included"  # a source of a site's own scores


class InvitedSite(Site):
    """Reads a member's table once, checks it, and keeps it for the whole study.

    Attributes
    ----------
    table : Table
        Its training rows or, at a validator, its test rows.
    test_table : Table or None
        Its test rows. Beside training rows, they have no column that those lack.
    own_scores : dict of str to Scores
        By source, as they become known.
    """

    def __init__(self, member: Member) -> None:
        config = member.config
        X, y, eval_set = config.rows(member.run_config)
        if X is not None and eval_set:
            eval_set = _with_columns_of(X, eval_set[0]), eval_set[1]
        self.test_table = eval_set[0] if eval_set else None
        self._member = member
        self._invitation = member.invitation
        self._given = GivenData(X, y, eval_set)
        self._check_against_study()
        super().__init__(
            X, y, member.name, config.policy, eval_set, model_path=config.model_path
        )
        self.table: Table = self._given.eval_set[0] if X is None else X
        if member.sends is Sends.SUMS:
            check_sums_allowed(config.policy)
        self.own_scores: dict[str, Scores] = {}
        self.gate.on_own_scores = self.own_scores.update
        if self.gate.masking:
            self.gate.masking.run_config = member.run_config
            self._check_masks(self.gate.masking.identity)

    def reply_in_run(
        self, arrays: Sequence[Array], run_config: Mapping[str, Any]
    ) -> Outgoing:
        """Return the logged reply to a request of a run that has this config."""
        if run_config.get("invitation") == self._invitation.fingerprint:
            return self.reply(arrays)
        error = RefusalError("the run is not that of the invitation that it accepted")
        return logged(refusal(error), self._policy.send_log)

    def score_all_rows(self) -> Scores:
        """Score the saved classifier on all rows that have one of its classes.

        Under a budget no query computes a site's own scores, and these never leave.
        """
        from .._model.model import load_model  # It imports scikit-learn.

        model = load_model(self._member.folder.model_file)
        svm = model._svm
        codes = label_codes(self._given.y, svm.classes)
        rows = np.flatnonzero(codes >= 0)
        with collected_notes():
            X = model._features(self.table[rows])
        predictions = Predictions.by(svm, X, Labels(codes[rows], svm.classes))
        scorer = task_of(svm.params).scorer(svm, model._sigmoids, True, "")
        totals = read_sums(scorer.spec, scorer.sums(predictions))
        return scorer.evaluate_unseen(totals, self._positive_among(svm.classes))

    def _answer(self, header: Header, query: Query, request: Message) -> Outgoing:
        self._check_terms(header, query)
        return super()._answer(header, query, request)

    def _check_terms(self, header: Header, query: Query) -> None:
        """Refuse a request that the invitation does not cover.

        The gate sees to the budget and to the keys, by the invitation's study.
        """
        invitation = self._invitation
        study = invitation.study
        terms: dict[str, tuple[object, object]] = {
            "method": (header.method, invitation.method),
            "task": (header.task, invitation.task),
            "holdout": (header.holds_out, invitation.holds_out),
        }
        # By another id, a server could reuse that run's split. The finished model comes
        # with none, and nothing is released in reply.
        if self._member.allowance and type(query) is not FinalModel:
            terms["id"] = header.run, invitation.fingerprint
        served = json.loads(header.study)
        if served:  # With masks or noise, the server sends no study.
            agreed = json.loads(study.about_tables())
            for key in served | agreed:
                terms[key] = served.get(key), agreed.get(key)
        if header.masks:
            terms["roster"] = sorted(header.masks.sites), sorted(study.sites)
        for name, (asked, accepted) in terms.items():
            if asked != accepted:
                raise RefusalError(
                    f"the run's {printable(name[:50])} is {asked!r:.200}, but the "
                    f"invitation that it accepted has {accepted!r:.200}"
                )

    def _check_against_study(self) -> None:
        """Raise now, for the operator alone, what would later stop the whole study."""
        member = self._member
        study = self._invitation.study
        # Without a key, the tables refuse a value that the study does not list.
        policy = replace(member.config.policy, identity_key=None)
        task = TASKS[self._invitation.task]
        tables = SiteTables(member.name, self._given, study, policy, task)
        if member.sends is Sends.NOISY_SUMS:
            check_sampler()
            columns = public_columns(study.privacy())
            tables.per_record.count_columns(list(columns.names) if columns else [])
        elif not member.is_validator:
            _ = tables.all_rows

    def _check_masks(self, identity: Identity) -> None:
        n_sites = len(identity.roster.groups["training"])
        max_colluding = self._policy.max_colluding
        if n_sites < max_colluding + MIN_HONEST_SITES:
            raise ValueError(
                f"With max-colluding = {max_colluding}, masks need "
                f"{max_colluding + MIN_HONEST_SITES} sites, but the study has "
                f"{n_sites}; lower it, or decline the invitation."
            )
        record = identity.other_roster()
        if record and self._member.sends is Sends.SUMS:
            raise ValueError(
                "This key has sent sums under another roster, and the two totals would "
                "give away the sites in which they differ; if the data's controller "
                f"accepts that, delete {record}."
            )

    def _positive_among(self, classes: Array) -> int | None:
        positive = self._invitation.options.get("positive")
        if positive is None:
            return None
        return int(label_codes(np.array([positive], object), classes)[0])


def _with_columns_of(training: Table, test: Table) -> Table:
    """Keep only the test columns that are in use: a server's model can name any."""
    if test.is_sparse and not training.is_sparse:
        numbered = [name for name in training.columns if name.isdecimal()]
        return select(test, numbered)
    in_use = set(match_names(training.columns, test.columns).values())
    in_use |= {name for name in test.columns if is_implied(name, training.is_sparse)}
    return test.without(test.columns.keys() - in_use)
